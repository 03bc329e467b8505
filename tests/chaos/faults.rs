//! The faults. Each one mends what it broke before it returns.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use e2e::{Change, Envoy, Exchange, Request, neighbour};
use fastrand::Rng;
use testkit::Signal;

use crate::history::{Blow, BlowKind, now};
use crate::host::{Host, HostKind};
use crate::site::{LEASE, LEDGER_TIMEOUT, Site, assert_ledger_sound};
use crate::store::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    RestartLedger,
    Reload(Change),
    /// Each host in turn is drained, stopped and started.
    RollHosts,
    KillHost,
    KillLedger,
    KillStore,
    PauseHost,
    PauseLedger,
    PauseStore,
    CutBackend,
    CutLedger,
    CutStore,
    /// The one way to lose a response that a client has had.
    PauseStoreThenKillHost,
    /// One caller keeps workers busy for longer than `ledger.timeout`.
    StallWorkers,
    /// One caller opens more uploads than the workers have places, and sends no body.
    Hog,
}

impl Kind {
    /// A proxy calls no other ledger, and has no VM, no stub and no filter beside it.
    pub fn can_strike(self, host: HostKind) -> bool {
        let needs_envoy = matches!(
            self,
            Self::RestartLedger
                | Self::KillLedger
                | Self::PauseLedger
                | Self::CutLedger
                | Self::Reload(Change::Vm | Change::Inner)
                | Self::StallWorkers
        );
        host != HostKind::Proxy || !needs_envoy
    }
}

/// What an operator does on purpose. These must leave no key unknown.
pub const GRACEFUL: [Kind; 5] = [
    Kind::RestartLedger,
    Kind::Reload(Change::Plugin),
    Kind::Reload(Change::Vm),
    Kind::Reload(Change::Inner),
    Kind::RollHosts,
];

pub const HARSH: [Kind; 10] = [
    Kind::KillHost,
    Kind::KillLedger,
    Kind::KillStore,
    Kind::PauseHost,
    Kind::PauseLedger,
    Kind::PauseStore,
    Kind::CutBackend,
    Kind::CutLedger,
    Kind::CutStore,
    Kind::PauseStoreThenKillHost,
];

/// What happens in a proxy whose ledger is sound. These must let no request pass, and must have no
/// other caller refused for want of room.
pub const CROWDING: [Kind; 3] = [Kind::StallWorkers, Kind::Hog, Kind::PauseHost];
/// `limits.max_requests` meanwhile.
pub const PLACES: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    /// Which of the two hosts or ledgers.
    target: usize,
    /// Which node of a cluster.
    node: usize,
    /// Some pauses outlast a lease.
    pause: Duration,
}

/// Deals the kinds like cards, so that all come up before any comes again. It leaves out those that
/// can strike neither host, and deals at least one round.
pub fn schedule(
    kinds: &[Kind],
    hosts: [HostKind; 2],
    count: usize,
    random: &mut Rng,
) -> Vec<Fault> {
    let mut kinds = kinds.to_vec();
    kinds.retain(|kind| hosts.iter().any(|host| kind.can_strike(*host)));
    let (count, mut deck) = (count.max(kinds.len()), Vec::new());
    let deal = |_| {
        if deck.is_empty() {
            deck = kinds.clone();
            random.shuffle(&mut deck);
        }
        let pause = LEASE.mul_f64(0.1 + 1.2 * random.f64());
        let (target, node) = (random.usize(..2), random.usize(..Store::NODES));
        let kind = deck.pop().unwrap();
        let target = if kind.can_strike(hosts[target]) { target } else { 1 - target };
        Fault { kind, target, node, pause }
    };
    (0..count).map(deal).collect()
}

impl Fault {
    pub fn inflict(self, site: &Site, blows: &Mutex<Vec<Blow>>) {
        let (id, host) = (site.ids[self.target], || site.hosts[self.target].lock().unwrap());
        let ledger = || site.ledgers[self.target].lock().unwrap();
        let store = || site.store.lock().unwrap();
        let note = |kind| blows.lock().unwrap().push(Blow { kind, host: id, at: now() });
        let hog =
            || Request::new(site.ports[self.target], "POST", "/orders").bearer("hog").key("hog");
        let kill = |host: &mut Host| {
            host.assert_sound();
            host.program().process().kill();
            note(BlowKind::Killed);
        };
        // A ledger exits if it cannot reach its store as it starts, and so does a proxy with one
        // inside. A supervisor would start it again, so here it waits for the store's fault to end.
        let restart = |host: &mut Host| {
            let _sound_store = matches!(host, Host::Proxy(_)).then(store);
            host.program().restart();
        };
        match self.kind {
            Kind::RestartLedger | Kind::KillLedger => {
                let mut ledger = ledger();
                assert_ledger_sound(&mut ledger);
                if self.kind == Kind::RestartLedger {
                    assert!(ledger.process.stop().success(), "the ledger did not stop cleanly");
                }
                ledger.process.kill();
                let _sound_store = store();
                ledger.restart();
            }
            Kind::Reload(change) => {
                host().reload(match change {
                    // A cluster has no drain time, so after the router a new module needs a restart.
                    Change::Vm if id.kind != HostKind::Inline => Change::Front,
                    // The inline Envoy has no stub.
                    Change::Inner if id.kind == HostKind::Inline => Change::Front,
                    _ => change,
                });
            }
            Kind::RollHosts => {
                for host in &site.hosts {
                    let mut host = host.lock().unwrap();
                    host.drain_and_stop();
                    restart(&mut host);
                }
            }
            Kind::KillHost => {
                let mut host = host();
                kill(&mut host);
                restart(&mut host);
            }
            Kind::KillStore => store().crash_and_recover(self.node),
            Kind::PauseHost => {
                self.pause(&*host().program().process(), |it, signal| it.signal(signal))
            }
            Kind::PauseLedger => self.pause(&*ledger(), |it, signal| it.process.signal(signal)),
            Kind::PauseStore => self.pause(&*store(), |it, signal| it.signal(self.node, signal)),
            Kind::CutBackend => repeatedly(|| {
                site.to_backend[self.target].cut();
                note(BlowKind::CutFromBackend);
            }),
            Kind::CutLedger => repeatedly(|| site.to_ledgers.iter().for_each(|relay| relay.cut())),
            Kind::CutStore => repeatedly(|| store().cut_connections(self.node)),
            Kind::StallWorkers => {
                let stall = (3 * LEDGER_TIMEOUT / 2).as_millis().to_string();
                for answer in hog().without_key().header(neighbour::STALL, stall).race(2) {
                    answer.join().unwrap().assert_problem(400, "key-missing");
                }
            }
            Kind::Hog => {
                let connection = |_| Exchange::burst(vec![hog().json("{}"); PLACES + 1]);
                let _uploads: Vec<_> = (0..2 * Envoy::WORKERS).map(connection).collect();
                sleep(self.pause);
            }
            Kind::PauseStoreThenKillHost => {
                let (mut host, store) = (host(), store());
                store.signal(self.node, Signal::STOP);
                sleep(2 * LEDGER_TIMEOUT);
                kill(&mut host);
                store.signal(self.node, Signal::CONT);
                drop(store);
                restart(&mut host);
            }
        }
    }

    fn pause<T>(self, target: &T, signal: impl Fn(&T, Signal)) {
        signal(target, Signal::STOP);
        sleep(self.pause);
        signal(target, Signal::CONT);
    }
}

/// Retries are cut too.
fn repeatedly(cut: impl Fn()) {
    for _ in 0..5 {
        cut();
        sleep(Duration::from_millis(50));
    }
}
