//! All that lies past the filter: later filters, the router, and a backend that runs whatever
//! reaches it and never gives the same response twice.

use bytes::Bytes;
use engine::{Call, CallEnd, StreamId};
use idempotency_filter::envoy::CallId;
use policy::headers::Headers;
use policy::reply::{ATTEMPT, LOCAL_REPLY};

use super::World;
use super::download::Ending;
use crate::fault::Fault;
use crate::history::{DECLARED, EXECUTION, Forwarded, Message, Ms, RequestId, Witness};
use crate::policy::Placement;

const STATUSES: [u16; 19] =
    [200, 200, 200, 201, 201, 201, 204, 303, 307, 400, 402, 408, 429, 429, 499, 500, 502, 503, 503];

/// A response that Envoy makes itself.
#[derive(Clone, Copy)]
pub struct LocalReply {
    status: u16,
    attempts: u64,
    sent: bool,
    details: &'static str,
}

/// A failure before any byte of the request has left.
const fn unsent(status: u16, attempts: u64, details: &'static str) -> LocalReply {
    LocalReply { status, attempts, sent: false, details }
}

const fn sent(status: u16, attempts: u64, details: &'static str) -> LocalReply {
    LocalReply { status, attempts, sent: true, details }
}

const CONNECTION_FAILED: &str = "upstream_reset_before_response_started{remote_connection_failure}";
const REFUSED_STREAM: &str = "upstream_reset_before_response_started{remote_refused_stream_reset}";
/// The first is a later filter's, so it cannot come after the router.
const UNREACHABLE: [LocalReply; 5] = [
    unsent(403, 0, "rbac_access_denied"),
    unsent(503, 1, "no_healthy_upstream"),
    unsent(503, 1, CONNECTION_FAILED),
    sent(503, 1, REFUSED_STREAM),
    // The route's timeout, while the request is queued for a connection.
    unsent(504, 1, "response_timeout"),
];
const RESETS: [LocalReply; 2] = [
    sent(503, 1, "upstream_reset_before_response_started{connection_termination}"),
    // The router tried again after a reset, and then could not connect.
    sent(503, 2, CONNECTION_FAILED),
];
const TIMEOUT: LocalReply = sent(504, 1, "response_timeout");
const LATER_FILTER: &str = "lua_response";

pub enum Upstream {
    Local(LocalReply),
    Response {
        response: Message,
        ending: Ending,
    },
    /// From a later filter, which did the work.
    Filter(Message),
}

impl World {
    pub(super) fn go_inline(&mut self, id: RequestId) {
        let stream = &mut self.streams[id];
        stream.went_inline = true;
        self.history.requests[id].delivery.reached_backend_without_body = stream.emptied;
        let attempt = self.downstream(id).headers.number(ATTEMPT);
        self.depart(id, attempt);
        let worker = self.history.requests[id].worker;
        // A later filter may hold it for a while.
        let delay = self.dice.span(20);
        self.on(worker, delay, move |world| {
            if world.streams[id].closed {
                return;
            }
            let (delay, upstream) = world.route(id);
            let stream = &mut world.streams[id];
            (stream.attempts, stream.connected) = match upstream {
                Upstream::Local(reply) => (reply.attempts, reply.sent),
                Upstream::Response { .. } => (1, true),
                Upstream::Filter(_) => (0, false),
            };
            world.on(worker, delay, move |world| world.end_inline(id, upstream));
        });
    }

    fn end_inline(&mut self, id: RequestId, upstream: Upstream) {
        if self.streams[id].closed {
            return;
        }
        let is_in_stand_in = self.history.requests[id].placement == Placement::StandIn;
        let (witness, details, response, ending) = match upstream {
            // The stub's listener has made this reply, so to the filter it comes from upstream.
            Upstream::Local(reply) if is_in_stand_in => {
                (Witness::Nothing, "via_upstream", reply.message(), Ending::Whole)
            }
            Upstream::Local(reply) => {
                (reply.witness(), reply.details, reply.message(), Ending::Whole)
            }
            Upstream::Response { response, ending } => {
                (Witness::Status, "via_upstream", response, ending)
            }
            Upstream::Filter(response) => (Witness::Status, LATER_FILTER, response, Ending::Whole),
        };
        self.history.requests[id].witnessed = Some((self.now, witness));
        self.streams[id].details = details;
        let parts = self.response_parts(&response, ending);
        self.start_download(id, response, parts);
    }

    pub(super) fn call_backend(&mut self, id: RequestId, call: &Call) {
        let body = self.downstream(id).body.as_ref();
        assert_eq!(Some(&call.body), body, "request {id} has another body");
        let request = &mut self.history.requests[id];
        let is_direct = request.placement == Placement::StandIn;
        // The filter may repeat a call that reached no host.
        let is_repeat = matches!(request.witnessed.take(), Some((_, Witness::NeverSent)));
        if !is_repeat {
            self.depart(id, call.headers.number(ATTEMPT));
        }
        let (delay, upstream) = self.route(id);
        let (witness, end) = match upstream {
            Upstream::Local(reply) if is_direct => reply.of_direct_call(),
            // The caller's own timeout, which the inner listener has not marked.
            Upstream::Local(reply) if reply.status == TIMEOUT.status && reply.sent => {
                (Witness::Nothing, call_end(reply.message()))
            }
            Upstream::Local(reply @ LocalReply { attempts, sent, details, .. }) => {
                let mut message = reply.message();
                let bytes_sent = if sent { 200 } else { 0 };
                message.headers.push(LOCAL_REPLY, format!("{attempts} {bytes_sent} {details}"));
                (reply.witness(), call_end(message))
            }
            Upstream::Filter(mut response) => {
                response.headers.push(LOCAL_REPLY, format!("0 0 {LATER_FILTER}"));
                (Witness::Status, call_end(response))
            }
            Upstream::Response { ending: Ending::CutOff, .. } => (Witness::Nothing, CallEnd::Reset),
            Upstream::Response { mut response, .. } => {
                response.headers.push("x-envoy-upstream-service-time", "1");
                (Witness::Status, call_end(response))
            }
        };
        let worker = self.history.requests[id].worker;
        self.on(worker, delay, move |world| {
            let request = &mut world.history.requests[id];
            request.witnessed = Some((world.now, witness));
            request.received_whole = witness == Witness::Status;
            let (call, now) = (CallId::Backend(StreamId(id as u32)), world.clock());
            world.history.requests[id].charged = world.drive(worker, |filter| {
                let before = filter.engine.usage().bytes;
                filter.call_ended(call, end, now);
                filter.engine.usage().bytes.saturating_sub(before)
            });
        });
    }

    pub(super) fn depart(&mut self, id: RequestId, attempt: Option<u32>) {
        let (at, unprotected) = self.streams[id].decision.unwrap_or((self.now, false));
        let forwarded = Forwarded { at, unprotected, attempt: attempt.unwrap_or(1) };
        let earlier = self.history.requests[id].forwarded.replace(forwarded);
        assert!(earlier.is_none(), "request {id} is forwarded twice");
    }

    /// Runs the request, or fails to. Returns what the proxy will get, and after how long.
    pub(super) fn route(&mut self, id: RequestId) -> (Ms, Upstream) {
        let has_later_filters = self.history.requests[id].placement.has_later_filters();
        if self.strikes(Fault::BackendUnreachable) {
            let replies = if has_later_filters { &UNREACHABLE[..] } else { &UNREACHABLE[1..] };
            return (self.dice.span(50), Upstream::Local(self.dice.pick(replies)));
        }
        let policy = self.history.requests[id].policy;
        let slow = self.strikes(Fault::BackendSlow);
        let delay = if slow { self.dice.up_to(2500) } else { self.dice.span(150) };
        let lost = policy.horizon.is_some()
            && (self.is_past_horizon(id) || self.strikes(Fault::RequestLost));
        let reset = lost || self.strikes(Fault::BackendReset);
        let mut response = self.execute(id);
        // With this, whoever answers says that it has turned the request away.
        let refuses = matches!(response.status, 401 | 429);
        let by_filter = has_later_filters && !refuses && self.strikes(Fault::LaterFilterWorks);
        if !refuses && !by_filter && self.strikes(Fault::BackendMimics) {
            // An inner listener need not remove it. Only a 408 or a 503 could then pass for Envoy's own.
            let marks = ["0 0 x", "1 0 no_healthy_upstream"];
            let choices = if matches!(response.status, 408 | 503) { 1 } else { 2 };
            response.headers.push(LOCAL_REPLY, self.dice.pick(&marks[..choices]));
        }
        // Nothing tells the proxy whether a reset came before the backend read the request.
        if !lost && (!reset || self.dice.percent(70)) {
            self.history.requests[id].execution = Some(response.clone());
            self.commit(id);
        }
        if delay >= policy.backend_timeout {
            (policy.backend_timeout, Upstream::Local(TIMEOUT))
        } else if reset {
            (delay, Upstream::Local(self.dice.pick(&RESETS)))
        } else if by_filter {
            (delay, Upstream::Filter(response))
        } else {
            let ending =
                if self.strikes(Fault::ResponseCut) { Ending::CutOff } else { Ending::Whole };
            (delay, Upstream::Response { response, ending })
        }
    }

    fn execute(&mut self, id: RequestId) -> Message {
        let expired = self.history.requests[id].intent.expired;
        let status = if expired { 401 } else { self.dice.pick(&STATUSES) };
        let repeats = match self.dice.below(40) {
            _ if status == 204 => 0,
            0..4 => 0,
            // Past the size at which the filter holds back a byte instead of a chunk.
            4 => 3000,
            5..9 => 20,
            _ => 1,
        };
        let body = Bytes::from(format!("order {id:04};").repeat(repeats));
        let mut headers = Headers::from_iter([("link", "</b>"), ("link", "</a>")]);
        headers.push(EXECUTION, id.to_string());
        headers.push("set-cookie", format!("session={id}"));
        if status != 204 && self.dice.percent(60) {
            headers.push("content-length", body.len().to_string());
        }
        if status == 307 {
            let route = self.history.requests[id].intent.key.route;
            headers.push("location", format!("/route-{route}/{}", self.dice.pick(&["", "", "1"])));
        }
        if status == 503 && self.dice.percent(50) {
            headers.push("retry-after", "1");
        }
        if self.dice.percent(15) {
            let words = ["executed", "executed-no-store", "not-executed", "unknown", "perhaps"];
            headers.push(DECLARED, self.dice.pick(&words));
        }
        Message { status, headers, body }
    }
}

impl LocalReply {
    pub fn witness(self) -> Witness {
        if self.sent && self.details != REFUSED_STREAM {
            Witness::Nothing
        } else {
            Witness::NeverSent
        }
    }

    /// How the failure ends a call that goes straight to the backend's cluster, and so has no mark.
    fn of_direct_call(self) -> (Witness, CallEnd) {
        let reset = self.details.strip_prefix("upstream_reset_before_response_started{");
        let (witness, wording) = match reset {
            Some(reason) => {
                let retried = if self.attempts > 1 { "retried and the latest " } else { "" };
                let reason = reason.trim_end_matches('}').replace('_', " ");
                (self.witness(), format!("reset before headers. {retried}reset reason: {reason}"))
            }
            None if self.details == "no_healthy_upstream" => {
                return (Witness::NeverSent, CallEnd::NoRoom);
            }
            // Envoy words a timeout the same whether or not the call had left its queue.
            None => (Witness::Nothing, "upstream request timeout".to_owned()),
        };
        let (status, headers) = (self.status, Headers::default());
        (witness, call_end(Message { status, headers, body: wording.into() }))
    }

    fn message(self) -> Message {
        let headers = Headers::from_iter([("content-length", self.details.len().to_string())]);
        Message { status: self.status, headers, body: self.details.into() }
    }
}

pub(super) fn call_end(Message { status, mut headers, body }: Message) -> CallEnd {
    headers.push(":status", status.to_string());
    CallEnd::Response { headers, body }
}
