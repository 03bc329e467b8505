//! A native proxy's call to the backend. The response comes in one piece or in several, and may be
//! cut off, or overtaken by the call's timeout, between any two.

use std::collections::VecDeque;

use bytes::Bytes;
use engine::{Call, CallEnd, Event, Fate};
use policy::headers::Headers;
use policy::reply::{self, ATTEMPT};

use super::lost;
use crate::fault::Fault;
use crate::history::{Message, Ms, RequestId, Streamed, Witness};
use crate::world::backend::{Upstream, call_end};
use crate::world::download::Ending;
use crate::world::{STORM, World};

const MOST_CHUNKS: usize = 5;

enum Frame {
    Chunk(Bytes),
    Trailers,
    End,
}

/// A response whose headers have come.
struct Relay {
    id: RequestId,
    /// If the last is not the end, the response is cut off.
    frames: VecDeque<Frame>,
    /// The longest pause between two of them.
    pace: Ms,
    deadline: Ms,
    /// What is still to come of a stated length.
    missing: Option<usize>,
}

impl World {
    pub(super) fn relay(&mut self, id: RequestId, call: &Call) {
        let body = self.downstream(id).body.as_ref();
        assert_eq!(Some(&call.body), body, "request {id} has another body");
        self.depart(id, call.headers.number(ATTEMPT));
        let deadline = self.now + call.timeout.as_millis() as Ms;
        let (delay, upstream) = self.route(id);
        self.on(self.history.requests[id].worker, delay, move |world| match upstream {
            Upstream::Local(failure) => {
                let (fate, end) = unanswered(failure.witness());
                world.history.requests[id].witnessed = Some((world.now, failure.witness()));
                world.tell(id, Event::CallEnded(fate, end));
            }
            Upstream::Response { response, ending: Ending::Whole } if world.dice.percent(25) => {
                let request = &mut world.history.requests[id];
                request.witnessed = Some((world.now, Witness::Status));
                request.received_whole = true;
                let worker = request.worker;
                let before = world.workers[worker].counted_bytes();
                world.tell(id, Event::CallEnded(Fate::Answered, call_end(response)));
                let after = world.workers[worker].counted_bytes();
                world.history.requests[id].charged = after.saturating_sub(before);
            }
            Upstream::Response { response, ending } => {
                world.begin_relay(id, &response, ending, deadline);
            }
            Upstream::Filter(_) => {
                unreachable!("nothing stands between this proxy and its backend")
            }
        });
    }

    fn begin_relay(&mut self, id: RequestId, response: &Message, ending: Ending, deadline: Ms) {
        let (mut frames, mut body) = (VecDeque::new(), response.body.clone());
        while !body.is_empty() {
            let is_last = frames.len() + 1 == MOST_CHUNKS;
            let size = if is_last { body.len() } else { 1 + self.dice.below(body.len()) };
            frames.push_back(Frame::Chunk(body.split_to(size)));
        }
        frames.extend(self.dice.percent(10).then_some(Frame::Trailers));
        frames.push_back(Frame::End);
        if ending == Ending::CutOff {
            frames.truncate(self.dice.below(frames.len()));
        }
        let pace =
            if self.strikes(Fault::BackendSlow) { 1500 } else { self.dice.pick(&[1, 30, 300]) };
        let request = &mut self.history.requests[id];
        request.streamed = Some(Streamed { began_at: self.now, ended_at: None, broke_off: false });
        if !request.keeps_body() {
            request.witnessed = Some((self.now, Witness::Status));
        }
        self.tell(id, Event::ResponseHead(Fate::Answered, &response.head()));
        if self.now < STORM && self.dice.percent(30) {
            self.pursue(id, pace * frames.len() as Ms / 2);
        }
        let missing = response.headers.number("content-length");
        self.await_frame(Relay { id, frames, pace, deadline, missing });
    }

    fn await_frame(&mut self, mut relay: Relay) {
        let request = &mut self.history.requests[relay.id];
        request.received_whole = relay.missing == Some(0);
        let time_left = relay.deadline.saturating_sub(self.now);
        let delay = self.dice.up_to(relay.pace).min(time_left);
        if delay == time_left {
            relay.frames.clear();
        }
        let worker = request.worker;
        self.on(worker, delay, move |world| world.relay_frame(relay));
    }

    fn relay_frame(&mut self, mut relay: Relay) {
        match relay.frames.pop_front() {
            Some(Frame::Chunk(chunk)) => {
                relay.missing = relay.missing.map(|bytes| bytes - chunk.len());
                self.tell(relay.id, Event::ResponseChunk(&chunk));
            }
            Some(Frame::Trailers) => {
                let mut trailers = Headers::default();
                reply::add_trailers(&mut trailers, Headers::from_iter([("x-checksum", "1")]));
                self.tell(relay.id, Event::ResponseTrailers(&trailers));
            }
            Some(Frame::End) => return self.end_relay(relay.id, Ending::Whole),
            None => return self.end_relay(relay.id, Ending::CutOff),
        }
        self.await_frame(relay);
    }

    fn end_relay(&mut self, id: RequestId, ending: Ending) {
        let (request, broke_off) = (&mut self.history.requests[id], ending == Ending::CutOff);
        request.streamed =
            request.streamed.map(|it| Streamed { ended_at: Some(self.now), broke_off, ..it });
        request.received_whole |= !broke_off;
        request.witnessed.get_or_insert((self.now, Witness::Status));
        self.tell(
            id,
            if broke_off { Event::CallEnded(lost(), CallEnd::Reset) } else { Event::ResponseEnd },
        );
    }
}

/// How the engine is told of a request that got no response.
pub fn unanswered(witness: Witness) -> (Fate, CallEnd) {
    match witness {
        Witness::NeverSent => (Fate::NeverSent, CallEnd::Unreachable("refused".into())),
        Witness::Nothing | Witness::Status => (lost(), CallEnd::Reset),
    }
}
