//! A run in phases, each under load and each audited.
//! The seed fixes the requests and the order of the faults, which are the same with a lookup and
//! without. Timing is the machine's.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

use e2e::{EnvoyConfig, neighbour};
use fastrand::Rng;
use serde_json::json;

use crate::audit::{self, Ending};
use crate::clients::{Caller, Order};
use crate::faults::{self, CROWDING, Fault, GRACEFUL, HARSH, PLACES};
use crate::history::{Attempt, Blow, History, Seen, now};
use crate::host::HostKind;
use crate::site::{Site, add_lookup};
use crate::store::StoreKind;

const FAULTS_AT_ONCE: usize = 2;
/// Once there are keys enough, clients slow down, so that a fast machine has no more to audit.
const SURPLUS_PAUSE: Duration = Duration::from_millis(400);
/// Among this many keys, dozens of clients drop a stream of a proxy and retry at once.
const KEYS_FOR_A_JOIN: usize = 2000;
const SHOWN_VIOLATIONS: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    store: StoreKind,
    /// The two hosts, separated by a comma
    #[arg(long, value_delimiter = ',', default_value = "routed,inline")]
    hosts: Vec<HostKind>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The phases to run, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "graceful,harsh,lookup,crowded")]
    phases: Vec<Temper>,
    /// The least number of keys in the harsh phase and the lookup's. The others have a tenth as many
    #[arg(long, default_value_t = 100_000)]
    keys: u64,
    /// Faults in each of those two. The others have a tenth as many, and each kind at least once
    #[arg(long, default_value_t = 105)]
    faults: usize,
    /// Clients at work at once
    #[arg(long, default_value_t = 96)]
    clients: usize,
    /// Fail if the run takes longer
    #[arg(long, default_value_t = 60)]
    minutes: u64,
}

struct Phase<'a> {
    site: &'a Site,
    seed: u64,
    clients: usize,
    keys: u64,
    faults: Vec<Fault>,
    temper: Temper,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Temper {
    /// Restarts and reloads, which must leave no key unknown
    Graceful,
    /// Every fault
    Harsh,
    /// Callers crowd a proxy that is set to pass requests when its ledger fails
    Crowded,
    /// Every fault, with a lookup, which must leave no key unknown
    Lookup,
}

impl Temper {
    fn is_harsh(self) -> bool {
        matches!(self, Self::Harsh | Self::Lookup)
    }

    fn allows(self, ending: Ending) -> bool {
        match ending {
            Ending::Answered => true,
            Ending::AnsweredWithoutBody => self.is_harsh(),
            _ => self == Self::Harsh,
        }
    }
}

pub fn run(options: &Options) -> bool {
    let &Options { store, seed, keys, faults, clients, minutes, ref phases, ref hosts } = options;
    let hosts = <[HostKind; 2]>::try_from(&hosts[..]).expect("--hosts must name two");
    crate::limit_time(minutes);
    println!("chaos on {store:?} with the hosts {hosts:?} and seed {seed}");
    let mut passed = true;
    for &temper in phases {
        let all = [&GRACEFUL[..], &HARSH].concat();
        let (site, kinds) = match temper {
            Temper::Graceful => (Site::start(store, hosts, |_| ()), &GRACEFUL[..]),
            Temper::Harsh => (Site::start(store, hosts, |_| ()), &all[..]),
            Temper::Lookup => (Site::start(store, hosts, add_lookup), &all[..]),
            // This store never waits for a disk, which would rightly count as a failure.
            Temper::Crowded => {
                (Site::start(StoreKind::VolatileRedis, hosts, crowded), &CROWDING[..])
            }
        };
        let part = if temper.is_harsh() { 1 } else { 10 };
        let faults = faults::schedule(kinds, hosts, faults / part, &mut Rng::with_seed(seed));
        let keys = keys / part as u64;
        passed &= Phase { site: &site, seed, clients, keys, faults, temper }.run();
    }
    passed
}

fn crowded(config: &mut EnvoyConfig) {
    neighbour::add_staller(config);
    // The caller who takes every place does so over a few connections.
    config.manager("front")["http2_protocol_options"] =
        json!({ "max_concurrent_streams": 2 * PLACES });
    config.edit_filter(|filter| {
        filter["defaults"]["ledger_failure"] = json!("pass");
        filter["limits"] = json!({ "max_requests": PLACES });
    });
}

impl Phase<'_> {
    fn run(&self) -> bool {
        println!("\n{:?} phase", self.temper);
        let started = now();
        let (mut histories, blows) = self.load();
        let loaded = now();
        final_pass(self.site, self.seed, self.clients, &mut histories);
        self.site.assert_sound();
        println!("  load: {:.0?}, final pass: {:.0?}", loaded - started, now() - loaded);
        self.report(&histories, &blows)
    }

    /// The faults are spread evenly over the keys, and the load goes on until the last has ended.
    fn load(&self) -> (Vec<History>, Vec<Blow>) {
        let (issued, begun, ended) = (AtomicU64::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
        let blows = Mutex::default();
        let inflict = || {
            loop {
                let index = begun.fetch_add(1, Relaxed);
                let Some(fault) = self.faults.get(index) else { return };
                let due = self.keys * (index as u64 + 1) / (self.faults.len() as u64 + 1);
                while issued.load(Relaxed) < due {
                    thread::sleep(Duration::from_millis(10));
                }
                eprintln!("  {:.1?}, key {}: {fault:.1?}", now(), issued.load(Relaxed));
                fault.inflict(self.site, &blows);
                ended.fetch_add(1, Relaxed);
            }
        };
        let call = || {
            let (mut caller, mut histories) = (Caller::new(self.site), Vec::new());
            while issued.load(Relaxed) < self.keys || ended.load(Relaxed) < self.faults.len() {
                let order = Order::new(self.seed, issued.fetch_add(1, Relaxed));
                histories.push(caller.place(order, !self.temper.is_harsh()));
                if issued.load(Relaxed) >= self.keys {
                    thread::sleep(SURPLUS_PAUSE);
                }
            }
            histories
        };
        let histories = thread::scope(|scope| {
            for _ in 0..FAULTS_AT_ONCE {
                scope.spawn(inflict);
            }
            let clients: Vec<_> = (0..self.clients).map(|_| scope.spawn(call)).collect();
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        (histories, blows.into_inner().unwrap())
    }

    fn report(&self, histories: &[History], blows: &[Blow]) -> bool {
        let sum = |count: fn(&History) -> usize| histories.iter().map(count).sum::<usize>();
        println!("  keys: {}", histories.len());
        println!("  requests: {}", sum(|it| it.attempts.len()));
        println!("  executions: {}", sum(|it| it.executions.len()));
        let declined = sum(|it| it.executions.iter().filter(|it| it.receipt.is_none()).count());
        println!("  executions that declined with 401 or 429: {declined}");
        tally("keys by their client's habit", histories.iter().map(|it| it.habit));
        let refused =
            sum(|it| it.attempts.iter().filter(|it| it.seen == Seen::OtherCaller).count());
        println!("  requests with another token that got other-caller: {refused}");
        let ran_renewed = |it: &History| it.executions.iter().filter(|it| it.token > 0).count();
        println!("  executions under a renewed token: {}", sum(ran_renewed));
        let joined =
            sum(|it| it.attempts.iter().filter(|it| matches!(it.seen, Seen::Joined(_))).count());
        println!("  retries that joined a stream: {joined}");
        let late = sum(|it| it.attempts.iter().filter(|one| audit::is_late(it, one)).count());
        println!("  responses that took ledger.timeout, so perhaps unacknowledged: {late}");
        let looked_up = self.site.backend.looked_up.lock().unwrap().clone();
        tally(
            "keys looked up",
            looked_up.values().map(|found| if *found { "found" } else { "absent" }),
        );
        let status =
            |it: &Attempt| if let Seen::Status(code) = it.seen { Some(code) } else { None };
        tally("other statuses", histories.iter().flat_map(|it| &it.attempts).filter_map(status));
        tally("faults", self.faults.iter().map(|fault| fault.kind));

        let verdicts: Vec<_> = histories.iter().map(|it| audit::judge(it, blows)).collect();
        tally("endings", verdicts.iter().flatten());
        tally("violations", verdicts.iter().filter_map(|verdict| verdict.err()));
        let crowded_out = |it: &History| it.attempts.iter().any(|one| one.seen == Seen::Overloaded);
        println!(
            "  keys that were refused for want of room: {}",
            histories.iter().filter(|it| crowded_out(it)).count()
        );
        let failed = histories.iter().zip(&verdicts).filter(|(history, verdict)| match verdict {
            Ok(_) if self.temper == Temper::Crowded && crowded_out(history) => true,
            Ok(ending) => !self.temper.allows(*ending),
            Err(_) => true,
        });
        let has_proxy = self.site.ids.iter().any(|id| id.kind == HostKind::Proxy);
        let lacks_joins = has_proxy && histories.len() >= KEYS_FOR_A_JOIN && joined == 0;
        if lacks_joins {
            println!("  no retry joined a stream, although many tried");
        }
        show_failures(failed) && !lacks_joins
    }
}

/// Prints the first few keys that failed the audit, and returns whether there were none.
pub fn show_failures<'a>(failed: impl Iterator<Item = (&'a History, impl Debug)>) -> bool {
    let mut passed = true;
    for (history, verdict) in failed.take(SHOWN_VIOLATIONS) {
        println!("  {verdict:?}: {history:.3?}");
        passed = false;
    }
    passed
}

/// Asks for every key once more with each of its tokens, when no host has work left, and adds what the backend saw.
pub fn final_pass<S: Send>(site: &Site<S>, seed: u64, clients: usize, histories: &mut [History]) {
    for host in &site.hosts {
        host.lock().unwrap().program().wait_until_idle();
    }
    thread::scope(|scope| {
        for share in histories.chunks_mut(histories.len().div_ceil(clients)) {
            scope.spawn(|| {
                let mut caller = Caller::new(site);
                for history in share {
                    history.attempts.extend(caller.confirm(&Order::new(seed, history.key), site));
                }
            });
        }
    });
    for history in histories {
        history.executions = site.backend.executions(history.key);
    }
}

pub fn tally<T: Ord + Debug>(title: &str, items: impl Iterator<Item = T>) {
    let mut counts = BTreeMap::<T, usize>::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    println!("  {title}: {}", counts.values().sum::<usize>());
    for (item, count) in counts {
        println!("    {count:>7} {item:?}");
    }
}
