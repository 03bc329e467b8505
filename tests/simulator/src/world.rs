//! The clock and its queue of events. A run is a storm, a calm in which everything must settle, and
//! then a few probes, some of them days later.

mod backend;
mod client;
mod download;
mod ledger;
mod lookup;
mod native;
mod network;
mod operator;
mod proxy;
mod router;
mod stream;
mod stub;

use std::collections::BTreeMap;

use ledger_core::store::memory::{Capacity, Table};
use ledger_protocol::RecordId;

use self::ledger::Replica;
use self::native::Alarms;
use self::network::Call;
use self::proxy::{Proxy, Worker};
use self::router::Downstream;
use self::stream::Stream;
use crate::dice::Dice;
use crate::fault::{Fault, Weather};
use crate::history::{History, Key, Ms, WorkerId};
use crate::policy::{DAY, DEFAULT_LEASE, LONGEST_DOUBT, LONGEST_LEASE, Setup};

/// How long new keys and faults keep coming.
const STORM: Ms = 6000;
/// Far longer than any retry, delay or timeout in a run.
const SETTLING_TIME: Ms = 5 * 60 * 1000;
const WEATHER_PERIOD: Ms = 100;
const LONGEST_OUTAGE: Ms = 3000;

type Event = Box<dyn FnOnce(&mut World)>;

pub struct World {
    now: Ms,
    /// By time, and then in the order of scheduling.
    queue: BTreeMap<(Ms, u64), Event>,
    scheduled: u64,
    dice: Dice,
    weather: Weather,
    history: History,
    setup: Setup,
    proxies: Vec<Proxy>,
    workers: Vec<Worker>,
    /// One for each request that a client has sent.
    downstreams: Vec<Downstream>,
    /// One for each of the router's tries, at the same index as its entry in the history.
    streams: Vec<Stream>,
    alarms: Alarms,
    calls: Vec<Call>,
    replicas: Vec<Replica>,
    table: Table,
    store_down_until: Ms,
    store_full_until: Ms,
    /// The records that proxies have asked for.
    keys: BTreeMap<RecordId, Key>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        Self {
            now: 0,
            queue: BTreeMap::new(),
            scheduled: 0,
            weather: Weather::roll(&mut dice),
            history: History::default(),
            setup: Setup::roll(&mut dice),
            proxies: Proxy::roll_all(&mut dice),
            workers: Vec::new(),
            downstreams: Vec::new(),
            streams: Vec::new(),
            alarms: Alarms::default(),
            calls: Vec::new(),
            replicas: vec![Replica::default(); 1 + dice.below(3)],
            table: Table::new(Capacity::UNLIMITED),
            store_down_until: 0,
            store_full_until: 0,
            keys: BTreeMap::new(),
            dice,
        }
    }

    pub fn run(mut self) -> History {
        for proxy in 0..self.proxies.len() {
            self.start_workers(proxy, self.setup);
        }
        self.plan_clients();
        for at in (0..STORM).step_by(WEATHER_PERIOD as usize) {
            self.after(at, Self::change_weather);
        }
        self.settle();
        for intent in self.choose_probes() {
            self.now += DEFAULT_LEASE + LONGEST_DOUBT;
            if self.dice.percent(40) {
                self.now += self.dice.span(8 * DAY);
                self.table.sweep(usize::MAX, self.now.cast_signed());
            }
            self.probe(intent);
            self.settle();
        }
        for (life, worker) in self.history.workers.iter_mut().zip(&self.workers) {
            life.busy_at_end |= worker.is_busy();
        }
        self.history.ended_at = self.now;
        self.history
    }

    fn settle(&mut self) {
        let deadline = self.now + SETTLING_TIME;
        while !self.history.restless
            && let Some(((at, _), event)) = self.queue.pop_first()
        {
            self.now = at;
            self.history.restless = at > deadline;
            event(self);
        }
    }

    fn change_weather(&mut self) {
        let proxy = self.dice.below(self.proxies.len());
        let until = self.now + self.dice.span(LONGEST_OUTAGE);
        if self.strikes(Fault::ProxyCrash) {
            self.crash_proxy(proxy);
        }
        if self.strikes(Fault::ProxyPause) {
            self.pause_proxy(proxy, until);
        }
        if self.strikes(Fault::ProxyPartition) {
            self.proxies[proxy].cut_off_until = until;
        }
        if self.strikes(Fault::Hog) {
            self.hog(proxy, until - self.now);
        }
        if self.strikes(Fault::Reload) {
            let setup = self.setup.revise(&mut self.dice);
            self.start_workers(proxy, setup);
        }
        if self.strikes(Fault::LedgerCrash) {
            let replica = self.dice.below(self.replicas.len());
            self.replicas[replica].crash(until);
        }
        if self.strikes(Fault::StoreDown) {
            self.store_down_until = until;
        }
        if self.strikes(Fault::StoreFull) {
            self.store_full_until = until;
        }
        if self.dice.percent(10) {
            self.table.sweep(usize::MAX, self.now.cast_signed());
        }
        self.operate();
    }

    fn strikes(&mut self, fault: Fault) -> bool {
        let strikes = self.now < STORM && self.weather.brings(fault, &mut self.dice);
        if strikes {
            *self.history.faults.entry(fault).or_default() += 1;
        }
        strikes
    }

    /// The time that one hop takes, which is long if `fault` strikes.
    fn latency(&mut self, fault: Fault) -> Ms {
        if self.strikes(fault) { self.long_delay() } else { self.dice.up_to(2) }
    }

    /// Up to longer than any timeout or lease.
    fn long_delay(&mut self) -> Ms {
        5 + self.dice.span(2 * LONGEST_LEASE)
    }

    fn after(&mut self, delay: Ms, event: impl FnOnce(&mut Self) + 'static) {
        self.schedule(self.now + delay, Box::new(event));
    }

    fn schedule(&mut self, at: Ms, event: Event) {
        self.scheduled += 1;
        self.queue.insert((at, self.scheduled), event);
    }

    /// An event inside a proxy. It is lost in a crash, and after a pause comes in any order.
    fn on(&mut self, worker: WorkerId, delay: Ms, event: impl FnOnce(&mut Self) + 'static) {
        self.after(delay, move |world| {
            let paused_until = world.proxies[world.workers[worker].proxy].paused_until;
            if world.now < paused_until {
                let delay = paused_until - world.now + world.dice.up_to(2);
                world.on(worker, delay, event);
            } else if world.workers[worker].is_running() {
                event(world);
            }
        });
    }
}
