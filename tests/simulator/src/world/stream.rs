//! Envoy's side of one try at a request: what it shows the filter, and how it obeys. A command that
//! would corrupt a real stream, or crash Envoy, is a panic here.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use engine::{StreamId, Time};
use idempotency_filter::envoy::{Callback, Filter, Flow, Host, OUTCOME, Properties, StreamCommand};
use policy::headers::Headers;

use super::World;
use super::download::Download;
use super::native::Exchange;
use crate::fault::Fault;
use crate::history::{Answer, Message, Ms, RequestId, Witness};
use crate::policy::Placement;

#[derive(Default)]
pub struct Stream {
    /// An index into `World::downstreams`.
    pub downstream: usize,
    pub closed: bool,
    /// What a native proxy keeps in place of Envoy's buffers and attributes.
    pub exchange: Exchange,
    /// The router has started another try beside this one.
    pub is_hedged: bool,
    pub download: Option<Download>,
    /// `upstream.request_attempt_count`, for a filter before the router.
    pub attempts: u64,
    /// The pool has given the request a connection.
    pub connected: bool,
    /// `response.code_details`.
    pub details: &'static str,
    /// When the filter logged its decision to forward, and whether that was unprotected.
    pub decision: Option<(Ms, bool)>,
    pub went_inline: bool,
    /// The filter has taken some of the body out of Envoy's buffer.
    pub emptied: bool,
    /// The filter has paused the end of a request whose headers had gone on.
    pub holds_request_end: bool,
    /// What the filter has paused of the request's body.
    buffer: Vec<u8>,
    /// The parts that Envoy does not show until the filter resumes the request.
    unshown: VecDeque<Part>,
    has_sent_headers: bool,
    at_gate: bool,
    is_refused: bool,
    has_local_reply: bool,
}

/// One callback's worth of a message.
pub enum Part {
    Headers { headers: Headers, end: bool },
    Chunk { bytes: Bytes, end: bool },
    Trailers,
}

/// A stream as the filter may ask about it during one callback.
struct View<'a> {
    now: Time,
    placement: Placement,
    /// It stands in for the time at which the client's request arrived.
    first_try: RequestId,
    filter_state: BTreeMap<String, Bytes>,
    buffer: &'a [u8],
    attempts: u64,
    connected: bool,
    details: &'static str,
    at_gate: bool,
}

impl Stream {
    pub fn new(downstream: usize) -> Self {
        Self { downstream, ..Self::default() }
    }
}

impl Part {
    pub fn is_last(&self) -> bool {
        matches!(
            self,
            Self::Headers { end: true, .. } | Self::Chunk { end: true, .. } | Self::Trailers
        )
    }
}

impl World {
    /// Starts to show the filter a try, with the headers as earlier tries have left them.
    pub(super) fn start_upload(&mut self, id: RequestId) {
        if self.streams[id].closed {
            return;
        }
        let downstream = self.downstream(id);
        let (mut headers, body) = (downstream.headers.clone(), downstream.body.clone());
        // Real tries share this too. Here it tells the ledger's records and lookups apart.
        headers.push("x-request-id", id.to_string());
        if self.history.requests[id].placement == Placement::Native {
            return self.begin_exchange(id, headers, body);
        }
        let parts = match body {
            Some(body) => self.split(headers, body),
            None => [Part::Headers { headers, end: false }].into(),
        };
        self.upload(id, parts);
    }

    /// Cuts a message into events in one of the ways that Envoy does.
    pub(super) fn split(&mut self, headers: Headers, mut body: Bytes) -> VecDeque<Part> {
        let mut parts = VecDeque::from([Part::Headers { headers, end: false }]);
        if body.len() > 1 && self.dice.percent(30) {
            let bytes = body.split_to(1 + self.dice.span(body.len() as Ms - 2) as usize);
            parts.push_back(Part::Chunk { bytes, end: false });
        }
        if !body.is_empty() {
            parts.push_back(Part::Chunk { bytes: body, end: false });
        }
        match (self.dice.below(10), parts.back_mut()) {
            (0, _) => parts.push_back(Part::Trailers),
            (4.., Some(Part::Headers { end, .. } | Part::Chunk { end, .. })) => *end = true,
            _ => parts.push_back(Part::Chunk { bytes: Bytes::new(), end: true }),
        }
        parts
    }

    fn upload(&mut self, id: RequestId, mut parts: VecDeque<Part>) {
        let Some(part) = parts.pop_front() else { return };
        let stream = &mut self.streams[id];
        if stream.closed || stream.has_local_reply {
            return;
        }
        // Envoy shows what is paused again, with the new chunk after it.
        let mut buffer = std::mem::take(&mut stream.buffer);
        if let Part::Chunk { bytes, .. } = &part {
            buffer.extend_from_slice(bytes);
        }
        let flow = self.show(id, &buffer, |filter, stream, host| match &part {
            Part::Headers { headers, end } => {
                filter.request_headers(stream, headers.clone(), *end, host)
            }
            Part::Chunk { end, .. } => filter.request_body(stream, buffer.len(), *end, host),
            Part::Trailers => filter.request_trailers(stream, Headers::default(), host),
        });
        if parts.is_empty() && self.strikes(Fault::WorkerStall) {
            self.stall(self.history.requests[id].worker);
        }
        let stream = &mut self.streams[id];
        let is_endless = parts.is_empty() && !part.is_last();
        if is_endless && !stream.is_refused && matches!(flow, Flow::Pause | Flow::PauseAtGate) {
            self.history.requests[id].hogged = Some((self.now, Ms::MAX));
        }
        let goes_on = matches!(flow, Flow::Continue | Flow::ContinueWith(_));
        stream.holds_request_end = stream.has_sent_headers && part.is_last() && !goes_on;
        stream.emptied |= matches!(flow, Flow::Discard | Flow::ContinueWith(_));
        match flow {
            Flow::PauseAll => {
                stream.unshown = parts;
                return;
            }
            Flow::Pause => stream.buffer = buffer,
            Flow::PauseAtGate => stream.at_gate = true,
            Flow::Discard => {}
            Flow::Continue | Flow::ContinueWith(_) if stream.at_gate || stream.has_sent_headers => {
            }
            Flow::Continue | Flow::ContinueWith(_) => self.send_headers(id),
            Flow::EndWith(..) | Flow::PauseWith(_) | Flow::Reset => {
                unreachable!("{flow:?} is for a response")
            }
        }
        self.upload_later(id, parts);
    }

    fn upload_later(&mut self, id: RequestId, parts: VecDeque<Part>) {
        let delay = self.dice.up_to(1);
        self.on(self.history.requests[id].worker, delay, move |world| world.upload(id, parts));
    }

    /// The request goes on past the filter, with its headers as they are at this moment.
    fn send_headers(&mut self, id: RequestId) {
        let stream = &mut self.streams[id];
        assert!(!stream.has_sent_headers && !stream.has_local_reply, "request {id} goes on twice");
        stream.has_sent_headers = true;
        stream.buffer.clear();
        if self.history.requests[id].placement == Placement::StandIn {
            self.send_to_stub(id);
        } else {
            self.go_inline(id);
        }
    }

    /// Gives the filter one of this stream's callbacks. `buffer` is Envoy's buffer of the body.
    pub(super) fn show(
        &mut self,
        id: RequestId,
        buffer: &[u8],
        event: impl FnOnce(&mut Filter, StreamId, &dyn Host) -> Flow,
    ) -> Flow {
        let Stream { downstream, mut attempts, connected, details, at_gate, .. } = self.streams[id];
        let (request, downstream) = (&self.history.requests[id], &self.downstreams[downstream]);
        if request.placement == Placement::StandIn {
            attempts = downstream.tries.len() as u64;
        }
        let view = View {
            now: self.clock(),
            placement: request.placement,
            first_try: request.first_try,
            filter_state: downstream.filter_state.clone(),
            buffer,
            attempts,
            connected,
            details,
            at_gate,
        };
        let stream = StreamId(id as u32);
        self.enter(request.worker, Callback::Stream(stream), |filter| event(filter, stream, &view))
    }

    /// Ends the stream, whatever state it is in. This cancels an inline request.
    pub(super) fn close(&mut self, id: RequestId) {
        let stream = &mut self.streams[id];
        if stream.closed {
            return;
        }
        stream.closed = true;
        let request = &mut self.history.requests[id];
        request.let_go(self.now);
        if stream.went_inline {
            // Envoy shows that a request is queued only if its next stop has an IP address.
            let is_seen_queued = stream.attempts == 1
                && !stream.connected
                && request.placement != Placement::StandIn;
            let witness = if is_seen_queued { Witness::NeverSent } else { Witness::Nothing };
            request.witnessed.get_or_insert((self.now, witness));
        }
        self.workers[request.worker].open_streams -= 1;
        if request.placement == Placement::Native {
            self.end_exchange(id);
        } else {
            self.show(id, &[], |filter, stream, host| {
                filter.stream_ended(stream, host);
                Flow::Continue
            });
        }
        if !self.has_other_tries(id) {
            self.downstream(id).is_routing = false;
        }
        self.conclude(id, Answer::None);
    }

    pub(super) fn perform_on(&mut self, id: RequestId, command: StreamCommand) {
        let worker = self.history.requests[id].worker;
        let stream = &mut self.streams[id];
        if stream.closed {
            return;
        }
        match command {
            StreamCommand::SetRequestHeader(name, value) => {
                let headers = &mut self.downstream(id).headers;
                headers.remove_where(|candidate| candidate == name);
                headers.push(&name, value);
            }
            StreamCommand::RemoveRequestHeader(name) => {
                self.downstream(id).headers.remove_where(|candidate| candidate == name);
            }
            StreamCommand::SetResponseHeaders(headers) => {
                // This Envoy alters no local reply, so only a download has headers to change.
                stream.download.as_mut().expect("a response has begun").set_headers(headers);
            }
            StreamCommand::SetFilterState(name, value) => {
                if name == OUTCOME {
                    self.note_outcome(id, &value);
                }
                self.downstream(id).filter_state.insert(name, value);
            }
            StreamCommand::ResumeRequest => {
                let parts = std::mem::take(&mut stream.unshown);
                self.send_headers(id);
                self.upload_later(id, parts);
            }
            StreamCommand::ResumeResponse => self.on(worker, 0, move |world| world.resume(id)),
            StreamCommand::SendLocalReply(reply) => {
                let is_first = !stream.has_local_reply && !stream.went_inline;
                assert!(is_first, "request {id} is answered twice");
                stream.has_local_reply = true;
                let message =
                    Message { status: reply.status, headers: reply.headers, body: reply.body };
                self.on(worker, 0, move |world| world.reply_locally(id, message));
            }
        }
    }

    /// The filter has told the access log what it does with a request.
    pub(super) fn note_outcome(&mut self, id: RequestId, outcome: &[u8]) {
        let (stream, request) = (&mut self.streams[id], &mut self.history.requests[id]);
        match outcome {
            b"forwarded" | b"passed" => stream.decision = Some((self.now, outcome == b"passed")),
            _ if outcome == b"replayed" || outcome.starts_with(b"observed-") => {}
            _ => {
                stream.is_refused = true;
                request.let_go(self.now);
                if outcome == b"overloaded" && request.forwarded.is_none() {
                    request.crowded_out_at = Some(self.now);
                }
            }
        }
    }
}

impl Properties for View<'_> {
    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        let number = |value: u64| Some(value.to_le_bytes().into());
        let is_in_stand_in = self.placement == Placement::StandIn;
        match path {
            ["request", "time"] => number(self.first_try as u64),
            ["response", "code_details"] => Some(self.details.into()),
            ["upstream", "request_attempt_count"] => number(self.attempts),
            ["upstream", "address"] if is_in_stand_in => Some("envoy://idempotency-stub/".into()),
            ["xds", "cluster_name"] if is_in_stand_in => Some("stand-in".into()),
            ["upstream", "port"] if !is_in_stand_in => number(80),
            ["upstream", "local_address"] if self.connected => Some("127.0.0.1:1".into()),
            [name] => self.filter_state.get(*name).map(|value| value.to_vec()),
            _ => None,
        }
    }
}

impl Host for View<'_> {
    fn now(&self) -> Time {
        self.now
    }

    fn request_body(&self, range: Range<usize>) -> Vec<u8> {
        self.buffer[range].to_vec()
    }

    fn response_body(&self, range: Range<usize>) -> Vec<u8> {
        self.buffer[range].to_vec()
    }

    fn has_gate(&self) -> bool {
        true
    }

    fn held_at_gate(&self) -> bool {
        self.at_gate
    }

    fn note_missed_gate(&self) {
        panic!("the filter misses a gate that is there");
    }
}
