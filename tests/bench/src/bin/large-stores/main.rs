//! The benchmark behind `make bench-stores`: what searches cost in a large store, and what its indexes
//! cost fresh keys. Each ratio is of rounds that take turns within one run.

mod stores;
mod traffic;

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use e2e::{Ledger, paths};
use serde_json::Deserializer;
use testkit::Signal;

use crate::stores::{Kind, Twins, ledger};
use crate::traffic::{Ending, during};

const UNKNOWN_RECORDS: [u64; 3] = [30_000, 100_000, 300_000];

/// Measures searches and indexes in large stores
#[derive(Parser)]
struct Options {
    #[arg(long, value_delimiter = ',', default_value = "postgres,redis,sqlite")]
    stores: Vec<Kind>,
    /// By default 10 million on PostgreSQL, and a million elsewhere
    #[arg(long)]
    records: Option<u64>,
    /// Pairs of measurements for each ratio
    #[arg(long, default_value_t = 41)]
    rounds: usize,
    /// The length of one measurement
    #[arg(long, default_value_t = 400)]
    millis: u64,
}

fn main() {
    testkit::exit_on_panic();
    let options = Options::parse();
    for &kind in &options.stores {
        let usual = if kind == Kind::Postgres { 10_000_000 } else { 1_000_000 };
        let records = options.records.unwrap_or(usual);
        println!("{kind:?} with {records} records");
        let twins = Twins::fill(kind, records);
        let before = traffic::keys_sent();
        measure(kind, &twins, &options);
        println!("  records added while measuring: {}", traffic::keys_sent() - before);
    }
}

fn measure(kind: Kind, twins: &Twins, options: &Options) {
    let span = Duration::from_millis(options.millis);
    let plain = ledger(&twins.plain, &["--no-index"]);
    let migrate = || {
        timed(|| run(Command::new(paths::ledger()).args(["migrate", "--store", &twins.indexed])))
    };
    if kind == Kind::Sqlite {
        println!("  building the index, during which writes wait: {:.1?}", migrate());
    } else {
        let serving = ledger(&twins.indexed, &["--no-index"]);
        let (longest, took) = traffic::longest_call_during(&serving, migrate);
        println!("  building the index: {took:.1?}; the longest call meanwhile: {longest:.0?}");
    }
    let indexed = ledger(&twins.indexed, &[]);
    let rate = |ledger: &Ledger, work: &dyn Fn()| during(ledger, work).0.keys_per_second;
    // The other ledger's housekeeping must not count against this one.
    let alone = |ledger: &Ledger, other: &Ledger| {
        other.process.signal(Signal::STOP);
        let rate = rate(ledger, &|| sleep(span));
        other.process.signal(Signal::CONT);
        rate
    };
    let cost = ratio(options.rounds, || alone(&indexed, &plain), || alone(&plain, &indexed));
    println!("  fresh keys with the index, against without: {cost}");
    drop((plain, indexed));

    // Its own count of unknown records would otherwise be in every baseline.
    let indexed = ledger(&twins.indexed, &["--sweep-interval", "1h"]);
    let find = || assert!(keys(&indexed, &["find", "--key", &twins.key]).contains("completed"));
    let report_finds = || {
        let mut times = during(&indexed, || [(); 21].map(|()| timed(find))).1;
        times.sort();
        println!("  keys find under traffic: median {:.0?}, longest {:.0?}", times[10], times[20]);
    };
    let quiet = || rate(&indexed, &|| sleep(span));
    let busy = |step: &mut dyn FnMut()| {
        let started = Instant::now();
        let work = || {
            while started.elapsed() < span {
                step();
            }
        };
        during(&indexed, work).0.keys_per_second
    };
    report_finds();
    let finding = ratio(options.rounds, || busy(&mut || (find(), sleep(span / 4)).0), quiet);
    println!("  traffic during four finds a second: {finding}");

    let mut stored = 0;
    for wanted in UNKNOWN_RECORDS {
        traffic::store(&indexed, wanted - stored, Ending::Unknown);
        stored = wanted;
        sleep(Duration::from_secs(2));
        let mut listed = 0;
        let list = ["list", "--state", "unknown", "--limit", "1000000"];
        let took = timed(|| listed = keys(&indexed, &list).lines().count() - 1);
        println!("  keys list of {listed} unknown records: {took:.2?}");
    }
    report_finds();
    for (title, query) in
        [("unknown records", "state=unknown"), ("every record", "scan=true&state=unreadable")]
    {
        let mut cursor = String::new();
        let mut page = || {
            let page = indexed.admin("GET", &format!("/v1/records?{query}{cursor}")).send();
            assert_eq!(page.status, 200, "{}", page.text());
            // Only the page's end is parsed, so that the client takes little from the traffic.
            let text = page.text();
            let rest = text.rsplit_once(r#""next":"#).expect("a cursor").1;
            let mut values = Deserializer::from_str(rest).into_iter::<Option<String>>();
            let next = values.next().expect("a value").expect("a string or null");
            cursor = next.map_or_else(String::new, |next| format!("&cursor={next}"));
        };
        println!(
            "  traffic during a scan of {title}: {}",
            ratio(options.rounds, || busy(&mut page), quiet)
        );
    }
}

/// The median of the rounds' ratios, with the quartiles and the median rate of the baseline.
fn ratio(
    rounds: usize,
    mut subject: impl FnMut() -> f64,
    mut baseline: impl FnMut() -> f64,
) -> String {
    let round = |number: usize| match number % 2 {
        0 => (subject(), baseline()),
        _ => {
            let first = baseline();
            (subject(), first)
        }
    };
    let pairs: Vec<_> = (0..rounds).map(round).collect();
    let quartiles = |pick: fn(&(f64, f64)) -> f64| {
        let mut values: Vec<_> = pairs.iter().map(pick).collect();
        values.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
    };
    let ([low, median, high], [_, rate, _]) = (quartiles(|it| it.0 / it.1), quartiles(|it| it.1));
    format!("{median:.2} ({low:.2} to {high:.2}) of {rate:.0} keys a second")
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

fn keys(ledger: &Ledger, arguments: &[&str]) -> String {
    run(ledger.keys().args(arguments))
}

fn run(command: &mut Command) -> String {
    let output = command.output().expect("start the ledger");
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !log.contains("cannot index"), "{command:?}: {log}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
