//! `idempotency-proxy`: a host that runs a streaming engine with no filter around it. It makes every
//! protected call itself, and has no router that could repeat one.

mod exchange;
mod pass;
mod reader;
mod relay;

use engine::{Action, CallEnd, Engine, Fate, LedgerHttp, LiveResponses, StreamId, Time};
use idempotency_filter::envoy::CallId;
use policy::config::Config;
use policy::reply::LOCAL_REPLY;

pub use self::exchange::Exchange;
pub use self::reader::Alarms;
use super::World;
use super::lookup::SERVED;
use super::proxy::Program;
use crate::history::{Ms, RequestId, WorkerId};

pub struct Native {
    pub engine: Engine,
    ledger: LedgerHttp,
    has_flush_timer: bool,
}

impl Native {
    pub fn new(config: Config, seed: [u8; 32], live: LiveResponses) -> Self {
        let ledger = LedgerHttp::new(&config.ledger);
        Self { engine: Engine::streaming(config, seed, live), ledger, has_flush_timer: false }
    }

    pub fn call_ended(&mut self, call: CallId, end: CallEnd, now: Time) {
        match (call, &end) {
            (CallId::Ledger(number), _) => {
                self.engine.ledger_call_ended(number, self.ledger.read(end), now);
            }
            (CallId::Lookup(number), CallEnd::Response { headers, .. })
                if headers.contains(SERVED.0) && !headers.contains(LOCAL_REPLY) =>
            {
                self.engine.lookup_ended(number, &Fate::Answered, end, now);
            }
            // Where Envoy makes a response of its own, this host has none.
            (CallId::Lookup(number), _) => {
                self.engine.lookup_ended(number, &lost(), CallEnd::Reset, now);
            }
            (CallId::Backend(_), _) => unreachable!("a backend's response is relayed"),
        }
    }
}

fn lost() -> Fate {
    Fate::Lost("the connection has closed".into())
}

impl World {
    /// Calls a worker's engine, and carries out what it asks for.
    pub(super) fn with_engine(&mut self, worker: WorkerId, event: impl FnOnce(&mut Engine, Time)) {
        let now = self.clock();
        event(&mut self.native(worker).engine, now);
        loop {
            let actions = self.native(worker).engine.take_actions();
            if actions.is_empty() {
                break;
            }
            for action in actions {
                self.carry_out(worker, action);
            }
        }
        self.wake_readers();
        self.keep_ticking(worker);
        let native = self.native(worker);
        if let Some(due) = native.engine.flush_due().filter(|_| !native.has_flush_timer) {
            native.has_flush_timer = true;
            let delay = due.saturating_sub(now).as_micros().div_ceil(1000) as Ms;
            self.on(worker, delay, move |world| {
                world.native(worker).has_flush_timer = false;
                world.with_engine(worker, Engine::flush);
            });
        }
    }

    fn tell(&mut self, id: RequestId, event: engine::Event<'_>) {
        let worker = self.history.requests[id].worker;
        self.with_engine(worker, |engine, now| engine.handle(StreamId(id as u32), event, now));
    }

    fn carry_out(&mut self, worker: WorkerId, action: Action) {
        match action {
            Action::Stream(stream, action) => self.take_action(stream.0 as RequestId, action),
            Action::Call(engine::CallId::Backend(stream), call) => {
                self.relay(stream.0 as RequestId, &call);
            }
            Action::Call(engine::CallId::Lookup(number), call) => {
                self.look_up(worker, number, &call);
            }
            Action::Ledger { call, operations } => {
                let request = self.native(worker).ledger.request(&operations);
                self.call_ledger(worker, call, request);
            }
            Action::Wake => {
                let delay = Ms::from(self.dice.percent(20));
                self.on(worker, delay, move |world| world.with_engine(worker, Engine::flush));
            }
        }
    }

    fn native(&mut self, worker: WorkerId) -> &mut Native {
        match self.workers[worker].program() {
            Program::Native(native) => native,
            Program::Filter(_) => unreachable!("worker {worker} is Envoy's"),
        }
    }
}
