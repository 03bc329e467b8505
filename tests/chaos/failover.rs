//! A run in which only the store fails: its primary is replaced again and again, or it grows. No
//! proxy dies and no client leaves an inline request, so every key must end answered.

mod patroni;
mod redis;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, sleep};
use std::time::Duration;

use crate::audit::{self, Ending};
use crate::clients::{Caller, Order};
use crate::history::{History, now};
use crate::host::ENVOYS;
use crate::run::{final_pass, show_failures, tally};
use crate::site::{Access, Site};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    /// PostgreSQL with a synchronous standby. One ledger lists both hosts, and one is behind PgBouncer
    Patroni,
    /// The same, with both ledgers behind PgBouncer
    PatroniPooled,
    /// A Redis primary, a replica and three Sentinels
    Sentinel,
    /// Three Redis primaries, each with a replica
    Cluster,
    /// Three Redis primaries. Each fault adds one, and moves slots to it
    GrowingCluster,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "patroni")]
    store: Kind,
    /// Settings of a Redis URL, such as wait_replicas=1. Without them, failovers fail the audit
    #[arg(long, default_value = "")]
    settings: String,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The least number of keys
    #[arg(long, default_value_t = 100_000)]
    keys: u64,
    /// Promotions, or new shards
    #[arg(long, default_value_t = 21)]
    faults: u64,
    /// Clients at work at once
    #[arg(long, default_value_t = 96)]
    clients: usize,
    /// Fail if the run takes longer
    #[arg(long, default_value_t = 60)]
    minutes: u64,
}

trait Replicated: Send {
    fn access(&self) -> Access;

    /// Inflicts the fault of this number, mends it, and names it.
    fn strike(&mut self, number: usize) -> String;
}

pub fn run(options: &Options) -> bool {
    let &Options { store, ref settings, seed, clients, minutes, .. } = options;
    crate::limit_time(minutes);
    println!("failover on {store:?} with seed {seed} and settings {settings:?}");
    let store: Box<dyn Replicated> = match store {
        Kind::Patroni => Box::new(patroni::Pair::start(false)),
        Kind::PatroniPooled => Box::new(patroni::Pair::start(true)),
        Kind::Sentinel => Box::new(redis::Watched::start(settings)),
        Kind::Cluster => Box::new(redis::Sharded::start(settings)),
        Kind::GrowingCluster => Box::new(redis::Growing::start(settings)),
    };
    let access = store.access();
    let site = Site::around(store, &access, ENVOYS, |_| ());
    let (mut histories, faults) = load(&site, options);
    let loaded = now();
    final_pass(&site, seed, clients, &mut histories);
    site.assert_sound();
    println!("  load: {loaded:.0?}, final pass: {:.0?}", now() - loaded);
    println!("  keys: {}", histories.len());
    println!("  requests: {}", histories.iter().map(|it| it.attempts.len()).sum::<usize>());
    tally("faults", faults.iter());

    let verdicts: Vec<_> = histories.iter().map(|it| audit::judge(it, &[])).collect();
    tally("endings", verdicts.iter().flatten());
    tally("violations", verdicts.iter().filter_map(|verdict| verdict.err()));
    let failed = histories.iter().zip(verdicts).filter(|(_, it)| *it != Ok(Ending::Answered));
    show_failures(failed)
}

/// A fault strikes after each equal share of the keys. Clients never slow down, so each fault meets
/// writes in progress.
fn load(site: &Site<Box<dyn Replicated>>, options: &Options) -> (Vec<History>, Vec<String>) {
    let &Options { seed, keys, faults, clients, .. } = options;
    let (issued, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let wait_for_share = |number: u64| {
        // The clients must also have come back from the last fault.
        let due = (keys * number / (faults + 1)).max(issued.load(Relaxed) + 4 * clients as u64);
        while issued.load(Relaxed) < due {
            sleep(Duration::from_millis(10));
        }
    };
    let call = || {
        let (mut caller, mut histories) = (Caller::new(site), Vec::new());
        while !is_over.load(Relaxed) {
            histories.push(caller.place(Order::new(seed, issued.fetch_add(1, Relaxed)), true));
        }
        histories
    };
    let strike = |number: u64| {
        wait_for_share(number + 1);
        let name = site.store.lock().unwrap().strike(number as usize);
        eprintln!("  {:.1?}, key {}: {name}", now(), issued.load(Relaxed));
        name
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..clients).map(|_| scope.spawn(call)).collect();
        let names = (0..faults).map(strike).collect();
        wait_for_share(faults + 1);
        is_over.store(true, Relaxed);
        (clients.into_iter().flat_map(|client| client.join().unwrap()).collect(), names)
    })
}
