//! The engine as an Envoy filter. The engine decides what happens to a request. This module knows
//! how to make Envoy do that, and how to read what Envoy did.
//!
//! Each of Envoy's callbacks has a method on [`Filter`]. It shows the engine what the engine has asked
//! to see, and then gives the event to the stream's state machine in `stream`. Afterwards the caller
//! carries out [`Filter::next_command`] until there is none. Nothing here imports the SDK, so the
//! simulator runs the same code.
//!
//! A comment on a workaround names its cause in Envoy's source (`source/...`) or in
//! proxy-wasm-cpp-host. It holds for Envoy 1.36 to 1.40, unless it names other versions.

mod fate;
mod hold;
mod host;
mod peer;
mod placement;
mod restore;
mod scheduler;
mod stand_ins;
mod stream;
mod stub;
mod tail;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use bytes::Bytes;
use engine::stats::Counter;
use engine::{
    Action, CallEnd, Engine, Event, Fate, Interest, LedgerHttp, ResponseEnd, Stage, StreamAction,
    StreamId, Time,
};
use policy::config::Config;
use policy::headers::Headers;
use policy::reply;

use self::hold::{Hold, Upload};
pub use self::host::{CallId, Command, Flow, Host, StreamCommand};
use self::peer::EnvoyPeer;
pub use self::peer::Properties;
use self::placement::{Obstacle, Placement};
pub use self::scheduler::Callback;
use self::scheduler::Scheduler;
pub use self::stand_ins::StandIns;
use self::stream::{Input, Notice, Output, Stream};

/// The filter state in which access logs, and the router's later tries, find a disposition.
pub const OUTCOME: &str = "idempotency.outcome";
/// The filter state in which access logs find the record's id.
const RECORD: &str = "idempotency.record";

/// With these headers a client could make the router repeat the request after the filter, or report
/// a timeout as a success (`source/common/router/retry_state_impl.cc` and `router.cc`).
const ROUTER_HEADERS: [&str; 5] = [
    "x-envoy-retry-on",
    "x-envoy-retry-grpc-on",
    "x-envoy-max-retries",
    "x-envoy-hedge-on-per-try-timeout",
    "x-envoy-upstream-rq-timeout-alt-response",
];

/// One configuration of the filter on one Envoy worker.
pub struct Filter {
    pub engine: Engine,
    ledger: LedgerHttp,
    hold: Hold,
    placement: Placement,
    /// The streams whose callbacks the filter still needs.
    streams: BTreeMap<StreamId, Stream>,
    scheduler: Scheduler,
}

impl Filter {
    /// All the filters of a VM must be given the same `stand_ins`.
    pub fn new(config: Config, seed: [u8; 32], stand_ins: &StandIns) -> Self {
        Self {
            ledger: LedgerHttp::new(&config.ledger),
            hold: Hold::new(config.hold),
            placement: Placement::new(&config, stand_ins),
            streams: BTreeMap::new(),
            scheduler: Scheduler::default(),
            engine: Engine::new(config, seed),
        }
    }

    /// Whether the filter needs this stream's further callbacks. Once false, it stays false.
    pub fn follows(&self, id: StreamId) -> bool {
        self.streams.contains_key(&id)
    }

    /// The next thing that Envoy must be told before `callback` returns.
    pub fn next_command(&mut self, callback: &mut Callback) -> Option<Command> {
        loop {
            if let Some(command) = self.scheduler.pop() {
                return Some(command);
            }
            let Some(id) = self.scheduler.next_turn(callback, &self.streams) else {
                return self.scheduler.pop();
            };
            self.feed(id, Input::Turn);
        }
    }

    /// `headers` includes the pseudo-headers.
    pub fn request_headers(
        &mut self,
        id: StreamId,
        mut headers: Headers,
        end_of_stream: bool,
        host: &dyn Host,
    ) -> Flow {
        let mark = take_headers(&mut headers, &[stub::MARK]);
        let Some(route) = self.engine.route(id, &mut headers, || host.now()) else {
            self.remove_request_headers(id, mark);
            self.dispatch();
            return Flow::Continue;
        };
        let for_router = take_headers(&mut headers, &ROUTER_HEADERS);
        let now = host.now();

        let site = self.placement.locate(&route.settings, &headers, self.hold, host);
        let arrival = site.arrival(end_of_stream, host);
        let upload = Upload::new(headers.byte_size(), now);
        self.streams.insert(id, Stream::new(upload, site.stub, arrival.attempt));
        self.engine.begin(id, route, headers, arrival, &EnvoyPeer(host), now);
        self.dispatch();

        if self.interest(id).holds {
            self.remove_request_headers(id, for_router);
            match site.obstacle {
                Some(Obstacle::Misconfigured(cause)) => self.tell(id, Event::Unheld(cause), host),
                Some(Obstacle::HostUnusable) => self.tell(id, Event::HostUnusable, host),
                None => self.refuse_on_error(id, self.hold.check_gate(host), host),
            }
        }
        let flow = self.feed(id, Input::RequestHeaders { end_of_stream, hold: self.hold });
        // In a stand-in the mark may be that of a hedged try, which shares these headers and is on its
        // way to the stub. A request that is held there sets or removes the mark when its turn comes.
        if flow == Flow::Continue || site.stub.is_none() {
            self.remove_request_headers(id, mark);
        }
        flow
    }

    /// `size` is that of Envoy's buffer, which still has whatever the filter has paused.
    pub fn request_body(
        &mut self,
        id: StreamId,
        size: usize,
        end_of_stream: bool,
        host: &dyn Host,
    ) -> Flow {
        if self.check_request_part(id, host) {
            let seen = self.streams.get(&id).map_or(0, Stream::buffered_request_bytes);
            self.tell(id, Event::RequestChunk(host.request_body(seen..size)), host);
            if end_of_stream {
                self.tell(id, Event::RequestEnd { trailers: Headers::default() }, host);
            }
        }
        self.feed(id, Input::RequestChunk { size, end_of_stream })
    }

    pub fn request_trailers(&mut self, id: StreamId, trailers: Headers, host: &dyn Host) -> Flow {
        if self.check_request_part(id, host) {
            self.tell(id, Event::RequestEnd { trailers }, host);
        }
        self.feed(id, Input::RequestTrailers)
    }

    /// `headers` includes `:status`.
    pub fn response_headers(
        &mut self,
        id: StreamId,
        mut headers: Headers,
        end_of_stream: bool,
        host: &dyn Host,
    ) -> Flow {
        let interest = self.interest(id);
        if interest.stage == Stage::Sent {
            if interest.holds {
                for name in take_headers(&mut headers, &fate::MARKS) {
                    self.feed(id, Input::EditResponse { name: name.into(), value: None });
                }
            }
            let fate = self.fate_of(id, || fate::of_response(&headers, host));
            self.tell(id, Event::ResponseHead(fate, &headers), host);
            if end_of_stream || ResponseEnd::after(&headers).is_reached() {
                self.tell(id, Event::ResponseEnd, host);
            }
        } else {
            // If the engine is still at work on the request, Envoy has answered the client itself.
            self.cancel(id, host);
        }
        let input = Input::ResponseHeaders { headers, end_of_stream, hold: self.hold };
        self.feed_response(id, input, host)
    }

    /// `size` is that of Envoy's buffer, which still has whatever the filter has paused.
    pub fn response_body(
        &mut self,
        id: StreamId,
        size: usize,
        end_of_stream: bool,
        host: &dyn Host,
    ) -> Flow {
        let mut chunk = Bytes::new();
        if let Some(seen) = self.streams.get(&id).and_then(Stream::buffered_response_bytes) {
            chunk = host.response_body(seen..size).into();
            self.tell(id, Event::ResponseChunk(&chunk), host);
            if end_of_stream {
                self.tell(id, Event::ResponseEnd, host);
            }
        }
        let input = Input::ResponseChunk { chunk, size, end_of_stream, filter_state: host };
        self.feed_response(id, input, host)
    }

    pub fn response_trailers(&mut self, id: StreamId, trailers: Headers, host: &dyn Host) -> Flow {
        let mut renamed = Headers::default();
        reply::add_trailers(&mut renamed, trailers);
        self.tell(id, Event::ResponseTrailers(&renamed), host);
        self.tell(id, Event::ResponseEnd, host);
        self.feed_response(id, Input::ResponseTrailers, host)
    }

    /// The stream is over, whether it was answered or its client left.
    pub fn stream_ended(&mut self, id: StreamId, host: &dyn Host) {
        self.cancel(id, host);
        self.forget(id);
    }

    /// The stream is gone, and no callback said so.
    ///
    /// Envoy 1.36 shows an upstream filter the headers of a try that a circuit breaker has already
    /// ended, and nothing after them (`acceptHeadersFromRouter` in
    /// `source/common/router/upstream_request.cc`).
    pub fn stream_vanished(&mut self, id: StreamId, now: Time) {
        self.forget(id);
        self.engine.handle(id, Event::Cancelled(Fate::NeverSent), now);
        self.dispatch();
    }

    /// The root context has had the callback that [`Command::Wake`] asked for.
    pub fn woken(&mut self, now: Time) {
        self.scheduler.woken();
        self.flush(now);
    }

    /// Starts the calls that are due. Only the root context may do so, since Envoy drops the response
    /// to a call whose stream has ended (`~Context` in `source/extensions/common/wasm/context.cc`).
    pub fn flush(&mut self, now: Time) {
        self.engine.flush(now);
        self.dispatch();
        let placement = &self.placement;
        for call in self.scheduler.take_calls_to(|cluster| placement.is_stand_in(cluster)) {
            self.call_ended(call, CallEnd::Misconfigured(placement::CALLS_STAND_IN.into()), now);
        }
    }

    pub fn call_ended(&mut self, call: CallId, mut end: CallEnd, now: Time) {
        match call {
            CallId::Ledger(number) => {
                self.engine.ledger_call_ended(number, self.ledger.read(end), now);
            }
            CallId::Backend(id) => {
                let fate = fate::of_call(&mut end, self.placement.call_path());
                self.engine.handle(id, Event::CallEnded(fate, end), now);
            }
            CallId::Lookup(number) => {
                let fate = fate::of_lookup(&mut end);
                self.engine.lookup_ended(number, &fate, end, now);
            }
        }
        self.dispatch();
    }

    /// Returns the streams that are due for [`Self::check_upload`], or [`Self::stream_vanished`].
    pub fn tick(&mut self, now: Time) -> Vec<StreamId> {
        self.engine.tick(now);
        self.dispatch();
        let mut due = Vec::new();
        for (id, stream) in &mut self.streams {
            if stream.upload().is_some_and(|upload| upload.take_due_check(now)) {
                due.push(*id);
            }
        }
        due
    }

    /// Refuses a request whose body Envoy has received and is not showing.
    pub fn check_upload(&mut self, id: StreamId, host: &dyn Host) {
        let Some(upload) = self.streams.get_mut(&id).and_then(Stream::upload) else { return };
        let checked = self.hold.check_upload(upload, host);
        self.refuse_on_error(id, checked, host);
    }

    /// Checks that a chunk, or the trailers, came while the request was held as the engine asked.
    /// Returns whether the engine is reading the request.
    fn check_request_part(&mut self, id: StreamId, host: &dyn Host) -> bool {
        let Interest { stage, holds } = self.interest(id);
        if holds {
            let checked = self.hold.check_part(stage, host);
            self.refuse_on_error(id, checked, host);
        }
        matches!(stage, Stage::Reading { .. })
    }

    fn refuse_on_error(&mut self, id: StreamId, checked: hold::Checked, host: &dyn Host) {
        if let Err(cause) = checked {
            self.tell(id, Event::Unheld(cause), host);
        }
    }

    /// Tells the engine that the stream will get nothing more from it.
    fn cancel(&mut self, id: StreamId, host: &dyn Host) {
        let Interest { stage, holds } = self.interest(id);
        let fate = match stage {
            Stage::Over => return,
            Stage::Sent => self.fate_of(id, || fate::of_hang_up(host)),
            _ => Fate::NeverSent,
        };
        if holds && matches!(stage, Stage::Reading { .. }) {
            self.hold.check_departure(host);
        }
        self.tell(id, Event::Cancelled(fate), host);
    }

    /// The fate of a request that the engine has forwarded. If it is still queued, Envoy's attributes
    /// need not be asked.
    fn fate_of(&self, id: StreamId, ask_envoy: impl FnOnce() -> Fate) -> Fate {
        let is_queued = self.streams.get(&id).is_some_and(Stream::is_queued);
        if is_queued { Fate::NeverSent } else { ask_envoy() }
    }

    fn interest(&self, id: StreamId) -> Interest {
        self.streams.get(&id).map_or(Interest::NONE, Stream::interest)
    }

    fn forget(&mut self, id: StreamId) {
        self.streams.remove(&id);
        self.scheduler.dequeue(id);
    }

    fn remove_request_headers(&mut self, id: StreamId, names: Vec<&'static str>) {
        for name in names {
            self.scheduler.command(id, StreamCommand::RemoveRequestHeader(name.into()));
        }
    }

    /// Gives the engine an event, and acts on what it says.
    fn tell(&mut self, id: StreamId, event: Event<'_>, host: &dyn Host) {
        self.engine.handle(id, event, host.now());
        self.dispatch();
    }

    /// Turns each of the engine's actions into a command, or into an input of its stream.
    fn dispatch(&mut self) {
        for action in self.engine.take_actions() {
            match action {
                Action::Stream(id, action) => self.dispatch_to(id, action),
                Action::Ledger { call, operations } => {
                    let request = Box::new(self.ledger.request(&operations));
                    self.scheduler.call(CallId::Ledger(call), request);
                }
                Action::Call(id, mut call) => {
                    // The router would take a timeout from these, in place of the call's own.
                    call.headers.remove_where(|name| name.starts_with("x-envoy-upstream-"));
                    self.scheduler.call(id.into(), call);
                }
                Action::Wake => self.scheduler.wake(),
            }
        }
    }

    fn dispatch_to(&mut self, id: StreamId, action: StreamAction) {
        let input = match action {
            StreamAction::Interest(interest) => Input::Interest(interest),
            StreamAction::Forward => Input::Forward,
            StreamAction::KeepCharge(charge) => Input::KeepCharge(charge),
            StreamAction::Reply(reply) => Input::Reply(reply),
            StreamAction::Deliver => Input::Deliver,
            StreamAction::SetResponseHeader(name, value) => {
                Input::EditResponse { name, value: Some(value) }
            }
            StreamAction::RemoveResponseHeader(name) => Input::EditResponse { name, value: None },
            StreamAction::SetRequestHeader(name, value) => {
                Input::EditRequest { name, value: Some(value) }
            }
            StreamAction::RemoveRequestHeader(name) if self.follows(id) => {
                Input::EditRequest { name, value: None }
            }
            // An unprotected request has no state, and only loses the headers that its client forged.
            StreamAction::RemoveRequestHeader(name) => {
                self.scheduler.command(id, StreamCommand::RemoveRequestHeader(name));
                return;
            }
            StreamAction::Log(counter, record) => {
                self.log(id, counter, record.map(|record| record.to_string()));
                return;
            }
            // This is for a host that streams the response to the filter's own call.
            StreamAction::Respond(..) => return,
        };
        self.feed(id, input);
    }

    /// Puts a request's disposition and record where access logs can read them.
    fn log(&mut self, id: StreamId, counter: Counter, record: Option<String>) {
        let Some(outcome) = counter.disposition_name() else { return };
        let outcome = Bytes::from(outcome.into_owned());
        self.scheduler.command(id, StreamCommand::SetFilterState(OUTCOME.into(), outcome));
        if let Some(record) = record {
            self.scheduler.command(id, StreamCommand::SetFilterState(RECORD.into(), record.into()));
        }
    }

    /// Gives a stream an input that is not part of a response.
    fn feed(&mut self, id: StreamId, input: Input<'_>) -> Flow {
        let (flow, _) = self.advance(id, input);
        flow
    }

    /// Gives a stream a part of its response, and acts on what the stream has noticed in it.
    fn feed_response(&mut self, id: StreamId, input: Input<'_>, host: &dyn Host) -> Flow {
        let (flow, notice) = self.advance(id, input);
        match notice {
            Some(Notice::EndEscaped) => self.tell(id, Event::Escaped, host),
            Some(Notice::NotTheStub) => self.placement.distrust_stub(host.now()),
            Some(Notice::StubSentNoBody) => {
                self.engine.misconfigured(stub::NO_BODY, host.now());
            }
            None => {}
        }
        flow
    }

    fn advance(&mut self, id: StreamId, input: Input<'_>) -> (Flow, Option<Notice>) {
        let Some(stream) = self.streams.get_mut(&id) else { return (Flow::Continue, None) };
        let Output { flow, commands, notice } = stream.handle(id, input);
        for command in commands {
            self.scheduler.command(id, command);
        }
        if stream.is_queued() {
            self.scheduler.enqueue(id);
        } else {
            self.scheduler.dequeue(id);
        }
        if stream.is_finished() {
            self.streams.remove(&id);
        }
        (flow, notice)
    }
}

/// Removes these headers, and returns the names of those that were there.
fn take_headers(headers: &mut Headers, names: &[&'static str]) -> Vec<&'static str> {
    let present: Vec<_> = names.iter().copied().filter(|name| headers.contains(name)).collect();
    if !present.is_empty() {
        headers.remove_where(|name| present.contains(&name));
    }
    present
}
