//! Proxies, their workers, and the callbacks in which Envoy enters a worker's filter.

use std::ops::Range;
use std::time::Duration;

use engine::stats::Usage;
use engine::{CallEnd, Engine, LiveResponses, TICK, Time};
use idempotency_filter::envoy::{CallId, Callback, Command, Filter, StandIns, StreamCommand};

use super::World;
use super::native::Native;
use crate::dice::Dice;
use crate::history::{Answer, Life, Ms, RequestId, WorkerId};
use crate::policy::{Placement, Setup};

#[derive(Default)]
pub struct Proxy {
    /// Those that take new requests. Earlier ones finish what they have.
    workers: Range<WorkerId>,
    /// Present in a native proxy, where all workers share them.
    live_responses: Option<LiveResponses>,
    pub paused_until: Ms,
    pub cut_off_until: Ms,
}

pub struct Worker {
    pub proxy: usize,
    pub setup: Setup,
    pub open_streams: usize,
    /// Absent once it has crashed or drained.
    program: Option<Program>,
    ticking: bool,
}

/// What runs a worker's engine.
pub enum Program {
    Filter(Box<Filter>),
    Native(Box<Native>),
}

impl Proxy {
    /// Half of the runs have only Envoys. In the others, any proxy may be a native one.
    pub fn roll_all(dice: &mut Dice) -> Vec<Self> {
        let (count, percent_native) = (2 + dice.below(3), dice.pick(&[0, 60]));
        let roll = |_| {
            let live_responses = dice.percent(percent_native).then(LiveResponses::default);
            Self { live_responses, ..Self::default() }
        };
        (0..count).map(roll).collect()
    }
}

impl Worker {
    pub fn program(&mut self) -> &mut Program {
        self.program.as_mut().expect("a stopped worker gets no events")
    }

    fn filter(&mut self) -> &mut Filter {
        match self.program() {
            Program::Filter(filter) => filter,
            Program::Native(_) => unreachable!("a native proxy has no filter"),
        }
    }

    fn engine(&self) -> &Engine {
        match self.program.as_ref().expect("a stopped worker has no engine") {
            Program::Filter(filter) => &filter.engine,
            Program::Native(native) => &native.engine,
        }
    }

    pub fn is_running(&self) -> bool {
        self.program.is_some()
    }

    pub fn counted_bytes(&self) -> usize {
        self.engine().usage().bytes
    }

    pub fn is_busy(&self) -> bool {
        self.is_running() && (!self.is_drained() || self.engine().usage() != Usage::default())
    }

    fn is_drained(&self) -> bool {
        self.open_streams == 0 && self.engine().is_idle()
    }

    /// What the worker makes of it waits for [`World::obey`], or for a callback that is under way.
    pub fn call_ended(&mut self, call: CallId, end: CallEnd, now: Time) {
        match self.program() {
            Program::Filter(filter) => filter.call_ended(call, end, now),
            Program::Native(native) => native.call_ended(call, end, now),
        }
    }
}

impl World {
    pub(super) fn clock(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    /// Starts an Envoy's one worker, or a native proxy's two or three.
    pub(super) fn start_workers(&mut self, proxy: usize, setup: Setup) {
        let live = self.proxies[proxy].live_responses.clone();
        let (setup, count) = match live {
            Some(_) => (setup.for_native_proxy(), 2 + self.dice.below(2)),
            None => (setup, 1),
        };
        self.proxies[proxy].workers = self.workers.len()..self.workers.len() + count;
        for _ in 0..count {
            let (config, seed) = (setup.to_config(), self.dice.seed());
            let program = Some(match live.clone() {
                Some(live) => Program::Native(Native::new(config, seed, live).into()),
                None => Program::Filter(Filter::new(config, seed, &StandIns::default()).into()),
            });
            self.workers.push(Worker { proxy, setup, open_streams: 0, program, ticking: false });
            let life = Life { proxy, max_requests: setup.max_requests, ..Life::default() };
            self.history.workers.push(life);
        }
    }

    /// The worker that takes a new request.
    pub(super) fn choose_worker(&mut self, proxy: usize) -> WorkerId {
        let workers = &self.proxies[proxy].workers;
        workers.start + self.dice.below(workers.len())
    }

    pub(super) fn crash_proxy(&mut self, proxy: usize) {
        for worker in self.running_on(proxy) {
            self.workers[worker].program = None;
            self.history.workers[worker].crashed = true;
        }
        for id in 0..self.streams.len() {
            if self.workers[self.history.requests[id].worker].proxy == proxy {
                self.downstream(id).is_routing = false;
                self.conclude(id, Answer::None);
            }
        }
        self.proxies[proxy].paused_until = 0;
        self.start_workers(proxy, self.workers[self.proxies[proxy].workers.start].setup);
    }

    pub(super) fn pause_proxy(&mut self, proxy: usize, until: Ms) {
        let paused_until = &mut self.proxies[proxy].paused_until;
        *paused_until = until.max(*paused_until);
        for worker in self.running_on(proxy) {
            self.history.workers[worker].troubles.push((self.now, until));
        }
    }

    /// A request that is costly for some filter keeps the whole worker from its events.
    pub(super) fn stall(&mut self, worker: WorkerId) {
        let until =
            self.now + self.dice.span(2 * self.workers[worker].setup.routes[0].ledger_timeout);
        self.pause_proxy(self.workers[worker].proxy, until);
    }

    fn running_on(&self, proxy: usize) -> Vec<WorkerId> {
        let runs = |id: &_| {
            let worker: &Worker = &self.workers[*id];
            worker.proxy == proxy && worker.is_running()
        };
        (0..self.workers.len()).filter(runs).collect()
    }

    /// Carries out whatever a worker is asking for.
    pub(super) fn obey(&mut self, worker: WorkerId) {
        if self.workers[worker].setup.placement == Placement::Native {
            self.with_engine(worker, |_, _| ());
        } else {
            self.drive(worker, |_| ());
        }
    }

    /// A callback of the root context.
    pub(super) fn drive<T>(&mut self, worker: WorkerId, event: impl FnOnce(&mut Filter) -> T) -> T {
        self.enter(worker, Callback::ROOT, event)
    }

    /// Gives the filter an event in `callback`, and carries out its commands. As in Envoy, a stream is
    /// resumed or answered only once the callback has made all its edits and has returned.
    pub(super) fn enter<T>(
        &mut self,
        worker: WorkerId,
        mut callback: Callback,
        event: impl FnOnce(&mut Filter) -> T,
    ) -> T {
        use StreamCommand::{ResumeRequest, ResumeResponse, SendLocalReply};
        let result = event(self.workers[worker].filter());
        let mut deferred = Vec::new();
        while let Some(command) = self.workers[worker].filter().next_command(&mut callback) {
            match command {
                Command::Stream(id, it @ (ResumeRequest | ResumeResponse | SendLocalReply(_))) => {
                    if let Callback::Stream(own) = callback {
                        let is_safe = id == own && matches!(it, SendLocalReply(_));
                        assert!(is_safe, "the callback of {own:?} lets {id:?} go");
                    }
                    deferred.push((id.0 as RequestId, it));
                }
                command => self.perform(worker, command),
            }
        }
        for (id, command) in deferred {
            self.perform_on(id, command);
        }
        self.keep_ticking(worker);
        result
    }

    pub(super) fn keep_ticking(&mut self, worker: WorkerId) {
        if !self.workers[worker].ticking && !self.workers[worker].engine().is_idle() {
            self.workers[worker].ticking = true;
            self.on(worker, TICK.as_millis() as Ms, move |world| world.tick(worker));
        }
    }

    fn tick(&mut self, id: WorkerId) {
        let now = self.clock();
        self.workers[id].ticking = false;
        if self.workers[id].setup.placement == Placement::Native {
            self.with_engine(id, |engine, now| {
                engine.tick(now);
                engine.take_stats();
            });
        } else {
            self.drive(id, |filter| {
                filter.tick(now);
                filter.engine.take_stats();
            });
        }
        let worker = &mut self.workers[id];
        let replaced = !self.proxies[worker.proxy].workers.contains(&id);
        if replaced && worker.is_drained() {
            self.history.workers[id].busy_at_end = worker.is_busy();
            worker.program = None;
        }
    }

    fn perform(&mut self, worker: WorkerId, command: Command) {
        match command {
            Command::Wake => {
                let delay = Ms::from(self.dice.percent(20));
                self.on(worker, delay, move |world| {
                    let now = world.clock();
                    world.drive(worker, |filter| filter.woken(now));
                });
            }
            Command::Call(CallId::Ledger(number), call) => self.call_ledger(worker, number, *call),
            Command::Call(CallId::Backend(stream), call) => {
                self.call_backend(stream.0 as RequestId, &call);
            }
            Command::Call(CallId::Lookup(number), call) => self.look_up(worker, number, &call),
            Command::Stream(stream, command) => self.perform_on(stream.0 as RequestId, command),
        }
    }
}
