//! One filter on one Envoy worker, and the SDK calls for its commands.

use std::collections::BTreeMap;

use engine::{CallEnd, StreamId, Time};
use policy::config::Config;
use policy::headers::Headers;
use policy::reply;
use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};

use super::gate::{self, MissedFlag};
use super::host::{self, Current};
use super::metrics::Metrics;
use super::timer::Timer;
use crate::envoy::{CallId, Callback, Command, Filter, StandIns, StreamCommand};

thread_local! {
    static STAND_INS: StandIns = StandIns::default();
}

pub struct Worker {
    pub filter: Filter,
    pub missed_gate: MissedFlag,
    pub root: u32,
    /// Enqueueing here is the quickest way into the root context, where calls outlive streams.
    queue: u32,
    calls: BTreeMap<u32, CallId>,
    metrics: Metrics,
    timer: Timer,
}

impl Worker {
    pub fn start(root: u32, config: Config, source: &[u8]) -> Result<Self, String> {
        let mut seed = [0; 32];
        let mut queue_name = [0; 16];
        getrandom::fill(&mut seed)
            .and_then(|()| getrandom::fill(&mut queue_name))
            .map_err(|error| format!("the host gives no random numbers: {error}"))?;
        // All workers share their queues, and context ids repeat across workers, so the name is random.
        let queue = hostcalls::register_shared_queue(&hex::encode(queue_name))
            .map_err(|status| format!("the host gives no queue: {status:?}"))?;
        let filter = STAND_INS.with(|stand_ins| Filter::new(config, seed, stand_ins));
        Ok(Self {
            metrics: Metrics::define(filter.engine.route_counters()),
            filter,
            missed_gate: MissedFlag::new(source),
            root,
            queue,
            calls: BTreeMap::new(),
            timer: Timer::default(),
        })
    }

    pub fn woken(&mut self) {
        while let Ok(Some(_)) = hostcalls::dequeue_shared_queue(self.queue) {}
        self.filter.woken(host::now());
        self.carry_out(Callback::ROOT);
    }

    pub fn call_ended(&mut self, token: u32, headers: usize, body_size: usize, trailers: usize) {
        let Some(call) = self.calls.remove(&token) else { return };
        // A call that was reset has no header map to read.
        let end = if headers == 0 {
            CallEnd::Reset
        } else {
            let mut headers = host::headers(MapType::HttpCallResponseHeaders);
            let trailers = match trailers {
                0 => Headers::default(),
                _ => host::headers(MapType::HttpCallResponseTrailers),
            };
            reply::add_trailers(&mut headers, trailers);
            let body = host::buffer(BufferType::HttpCallResponseBody, 0..body_size).into();
            CallEnd::Response { headers, body }
        };
        self.filter.call_ended(call, end, host::now());
        self.carry_out(Callback::ROOT);
    }

    pub fn timer_fired(&mut self) {
        let now = host::now();
        // The timer can fire before its tick, and must not stop with a gauge unpublished.
        if self.timer.fired(now) || self.filter.engine.is_idle() {
            self.tick(now);
        }
        if self.filter.engine.is_idle() {
            self.timer.stop();
        }
        if self.filter.engine.flush_due().is_some() {
            self.filter.flush(now);
        }
        self.carry_out(Callback::ROOT);
    }

    fn tick(&mut self, now: Time) {
        let mut context = Context(self.root);
        for stream in self.filter.tick(now) {
            if context.enter(stream.0) {
                let current = Current { stream, missed_gate: &self.missed_gate };
                self.filter.check_upload(stream, &current);
            } else {
                self.filter.stream_vanished(stream, now);
            }
        }
        context.enter(self.root);
        self.metrics.publish(self.filter.engine.take_stats(), self.filter.engine.usage());
    }

    /// Envoy has dropped this configuration. Once it has dropped all those of a VM, it destroys the
    /// VM without waiting or warning, so nothing may be left to say later.
    pub fn retire(&mut self) {
        self.metrics.publish(self.filter.engine.take_stats(), self.filter.engine.usage());
        self.metrics.leave_gauges();
        let unfinished = self.filter.engine.usage().requests;
        if unfinished > 0 {
            log::warn!(
                "idempotency: {unfinished} requests have outlasted their configuration; if Envoy \
                 is stopping or replacing the VM, their outcomes will be unknown"
            );
        }
    }

    /// Carries out the filter's commands, and returns to the context whose `callback` is running.
    pub fn carry_out(&mut self, mut callback: Callback) {
        let home = match callback {
            Callback::Stream(stream) => stream.0,
            Callback::Root { .. } => self.root,
        };
        let mut context = Context(home);
        while let Some(command) = self.filter.next_command(&mut callback) {
            self.perform(command, &mut context);
        }
        context.enter(home);
        if !self.filter.engine.is_idle() {
            self.timer.run(self.filter.engine.flush_due());
        }
    }

    fn perform(&mut self, command: Command, context: &mut Context) {
        match command {
            Command::Wake => {
                let _ = hostcalls::enqueue_shared_queue(self.queue, Some(&[0]));
            }
            Command::Call(id, call) => {
                context.enter(self.root);
                match host::dispatch(&call) {
                    Ok(token) => {
                        self.calls.insert(token, id);
                    }
                    Err(end) => self.filter.call_ended(id, end, host::now()),
                }
            }
            Command::Stream(stream, command) => {
                if context.enter(stream.0) {
                    perform_on(stream, command, context);
                } else {
                    self.filter.stream_vanished(stream, host::now());
                }
            }
        }
    }
}

fn perform_on(stream: StreamId, command: StreamCommand, context: &mut Context) {
    // Only the instance that has paused the request's headers can still change them.
    let header_holder = || gate::holder(stream).unwrap_or(stream.0);
    match command {
        StreamCommand::RemoveRequestHeader(name) => {
            if context.enter(header_holder()) {
                let _ = hostcalls::remove_map_value(MapType::HttpRequestHeaders, &name);
            }
        }
        StreamCommand::SetRequestHeader(name, value) => {
            if context.enter(header_holder()) {
                let _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, &name, Some(&value));
            }
        }
        StreamCommand::SetResponseHeaders(headers) => {
            host::set_headers(MapType::HttpResponseHeaders, &headers);
        }
        StreamCommand::SetFilterState(name, value) => {
            let _ = hostcalls::set_property(vec![&name], Some(&value));
        }
        StreamCommand::ResumeRequest => {
            let _ = hostcalls::resume_http_request();
            if gate::holder(stream).is_some_and(|gate| context.enter(gate)) {
                let _ = hostcalls::resume_http_request();
            }
        }
        StreamCommand::ResumeResponse => {
            let _ = hostcalls::resume_http_response();
        }
        StreamCommand::SendLocalReply(reply) => host::reply(&reply),
    }
}

/// The context that host calls act on, tracked to save needless switches.
struct Context(u32);

impl Context {
    /// Returns false if that context no longer exists.
    fn enter(&mut self, id: u32) -> bool {
        if self.0 != id && host::switch_to(id) {
            self.0 = id;
        }
        self.0 == id
    }
}
