//! A request that a native proxy sends on unprotected. The engine may be observing it, and a client
//! that leaves takes it along.

use engine::Event;
use policy::headers::Headers;

use super::relay::unanswered;
use crate::history::{Message, RequestId};
use crate::world::World;
use crate::world::backend::Upstream;
use crate::world::download::Ending;

impl World {
    pub(super) fn pass(&mut self, id: RequestId) {
        self.depart(id, None);
        let (delay, upstream) = self.route(id);
        self.on(self.history.requests[id].worker, delay, move |world| {
            if !world.streams[id].closed {
                world.end_pass(id, upstream);
            }
        });
    }

    fn end_pass(&mut self, id: RequestId, upstream: Upstream) {
        match upstream {
            Upstream::Local(failure) => {
                self.tell(id, Event::Cancelled(unanswered(failure.witness()).0));
                let (headers, body) = (Headers::default(), "no response".into());
                self.finish(id, Message { status: 502, headers, body });
            }
            Upstream::Response { response, ending } => {
                self.tell(id, Event::ResponseHead(engine::Fate::Answered, &response.head()));
                if ending == Ending::CutOff {
                    return self.close(id);
                }
                self.tell(id, Event::ResponseChunk(&response.body));
                self.tell(id, Event::ResponseEnd);
                self.finish(id, response);
            }
            Upstream::Filter(_) => {
                unreachable!("nothing stands between this proxy and its backend")
            }
        }
    }
}
