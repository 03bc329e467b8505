//! One request in a native proxy: it is shown to the engine, and gets what the engine says.

use bytes::Bytes;
use engine::stats::Counter;
use engine::{Arrival, Event, Interest, Reader, StreamAction, StreamId};
use policy::headers::Headers;
use policy::peer::{CertificateName, Peer};
use policy::reply::Reply;

use super::lost;
use crate::history::{Message, Ms, RequestId};
use crate::world::World;

#[derive(Default)]
pub struct Exchange {
    /// Absent until the engine has named one.
    interest: Option<Interest>,
    /// The engine has answered the request, or has let it go on.
    has_verdict: bool,
    /// A client that has vanished keeps this for ever.
    pub(super) reader: Option<Reader>,
}

/// A connection that tells nothing of its caller.
struct Stranger;

impl World {
    pub(in crate::world) fn begin_exchange(
        &mut self,
        id: RequestId,
        mut headers: Headers,
        body: Option<Bytes>,
    ) {
        self.with_engine(self.history.requests[id].worker, |engine, now| {
            let stream = StreamId(id as u32);
            let route = engine.route(stream, &mut headers, || now).expect("the route is protected");
            let arrival = Arrival { reply_waits: true, ..Arrival::default() };
            engine.begin(stream, route, headers, arrival, &Stranger, now);
        });
        let Exchange { interest, has_verdict, .. } = self.streams[id].exchange;
        if has_verdict {
            return;
        }
        if !interest.is_some_and(|it| it.holds) {
            self.pass(id);
        } else if body.is_none() {
            self.history.requests[id].hogged = Some((self.now, Ms::MAX));
        }
        if let Some(body) = body {
            self.read_request(id, body);
        }
    }

    fn read_request(&mut self, id: RequestId, mut body: Bytes) {
        let delay = self.dice.up_to(1);
        self.on(self.history.requests[id].worker, delay, move |world| {
            if world.streams[id].closed {
                return;
            }
            if body.is_empty() {
                return world.tell(id, Event::RequestEnd { trailers: Headers::default() });
            }
            let size = world.dice.pick(&[body.len().div_ceil(2), body.len(), body.len()]);
            world.tell(id, Event::RequestChunk(body.split_to(size).into()));
            world.read_request(id, body);
        });
    }

    pub(super) fn take_action(&mut self, id: RequestId, action: StreamAction) {
        use StreamAction::{Forward, Log, Reply, Respond};
        let stream = &mut self.streams[id];
        if stream.closed {
            return;
        }
        if matches!(action, Forward | Reply(_) | Respond(..)) {
            let had_verdict = std::mem::replace(&mut stream.exchange.has_verdict, true);
            assert!(!had_verdict, "request {id} is answered twice");
        }
        let worker = self.history.requests[id].worker;
        match action {
            StreamAction::Interest(interest) => stream.exchange.interest = Some(interest),
            Log(Counter::Enforced(outcome), _) => self.note_outcome(id, outcome.name().as_bytes()),
            Forward => self.pass(id),
            Reply(reply) => self.on(worker, 0, move |world| world.finish(id, message(reply))),
            Respond(head, reader) => {
                self.start_reading(id, message(head), reader);
                // The host lets go of the engine's stream as soon as it has a response to send.
                self.on(worker, 0, move |world| world.tell(id, Event::Cancelled(lost())));
            }
            _ => {}
        }
    }

    /// The client has a whole response.
    pub(super) fn finish(&mut self, id: RequestId, message: Message) {
        self.receive(id, message);
        self.close(id);
    }

    /// The client's connection has closed.
    pub(in crate::world) fn end_exchange(&mut self, id: RequestId) {
        self.streams[id].exchange.reader = None;
        self.tell(id, Event::Cancelled(lost()));
    }
}

fn message(Reply { status, headers, body }: Reply) -> Message {
    Message { status, headers, body }
}

impl Peer for Stranger {
    fn claim(&self, _: &str, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn certificate_name(&self) -> Option<CertificateName> {
        None
    }

    fn address(&self) -> Option<std::net::IpAddr> {
        None
    }

    fn arrival_time(&self) -> Option<std::time::SystemTime> {
        None
    }

    fn attribute(&self, _: &str) -> Option<Vec<u8>> {
        None
    }
}
