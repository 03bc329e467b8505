//! Sends one Envoy every kind of request, abandoned ones included, and compares its memory once
//! warm with its memory at the end.
//!
//! Envoy's heap and the rest of its writable memory, which holds the Wasm heaps, are judged apart, so
//! that a fall in one cannot hide a leak in the other. The allocator's spare memory and the resident
//! size are only printed. They rise without any leak, because the allocator grows by 2 MiB at each new
//! peak of load and keeps what it has got.

use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use e2e::plain::{self, Client};
use e2e::{Envoy, Ledger, Mode};

use crate::clients::uuid;
use crate::site::{self, assert_envoy_sound};

const CLIENTS: usize = 512;
const ROUNDS: u64 = 10;
/// Envoy's heap swings by several MiB from round to round, so the lowest of this many readings counts.
const READINGS: usize = 3;
/// In a run of a million requests, this is about seven bytes for each one between the readings.
const ALLOWED_GROWTH_KIB: i64 = 4096;
/// Connections to the backend close after a second without a request, and only then free their memory.
const SETTLING_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    requests: u64,
    /// Run envoy/inline.yaml in place of envoy/envoy.yaml
    #[arg(long)]
    inline: bool,
    /// Fail if the run takes longer
    #[arg(long, default_value_t = 60)]
    minutes: u64,
}

pub fn run(options: &Options) -> bool {
    crate::limit_time(options.minutes);
    let backend = plain::serve(|headers, _| {
        if headers.get("x-slow").is_some() {
            thread::sleep(Duration::from_millis(30));
        }
        plain::message("HTTP/1.1 201 Created", &[], &[b'r'; 512])
    });
    let room = ["--max-records=100000000", "--max-memory-bytes=8000000000"];
    let ledger = Ledger::start_with("memory", |command| command.args(room));
    let mode = if options.inline { Mode::INLINE } else { Mode::ROUTED };
    let mut config = site::config(mode, backend, ledger.port);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = "30s".into());
    let mut envoy = Envoy::spawn(config);
    envoy.wait_until_ready();

    println!(" requests  Envoy's heap KiB  other writable KiB  spare KiB  resident KiB");
    let started = Instant::now();
    let sent = AtomicU64::new(0);
    let (mut heap_readings, mut other_readings) = (Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        let until = options.requests * round / ROUNDS;
        let next = || sent.fetch_update(Relaxed, Relaxed, |it| (it < until).then_some(it + 1)).ok();
        thread::scope(|scope| {
            for _ in 0..CLIENTS {
                scope.spawn(|| call(Client::new(envoy.port), next));
            }
        });
        envoy.wait_until_idle();
        thread::sleep(SETTLING_TIME);
        let heap = Heap::of(&envoy);
        let other = status_kib(&envoy, "VmData:") - heap.reserved_kib;
        println!(
            "{until:>9} {:>17} {other:>19} {:>10} {:>13}   at {:.0?}",
            heap.allocated_kib,
            heap.reserved_kib - heap.allocated_kib,
            status_kib(&envoy, "VmRSS:"),
            started.elapsed()
        );
        heap_readings.push(heap.allocated_kib);
        other_readings.push(other);
    }
    assert_envoy_sound(&mut envoy);
    let counts =
        envoy.admin("/stats?usedonly&type=Counters&filter=wasmcustom|front.downstream_rq_total");
    print!("{counts}");
    let (heap_growth, other_growth) = (growth_kib(&heap_readings), growth_kib(&other_readings));
    println!(
        "growth once warm: {heap_growth} KiB of Envoy's heap and {other_growth} KiB of other \
         writable memory, of {ALLOWED_GROWTH_KIB} allowed for each"
    );
    heap_growth <= ALLOWED_GROWTH_KIB && other_growth <= ALLOWED_GROWTH_KIB
}

/// Compares the last rounds with those that follow the first, which only warms Envoy up.
fn growth_kib(readings: &[u64]) -> i64 {
    let lowest = |readings: &[u64]| *readings.iter().min().expect("a reading") as i64;
    lowest(&readings[readings.len() - READINGS..]) - lowest(&readings[1..=READINGS])
}

/// Of 20 requests, 3 are abandoned, and the rest are new, repeated, changed or refused for their key.
fn call(mut client: Client, next: impl Fn() -> Option<u64>) {
    let mut answered = None;
    while let Some(number) = next() {
        let mut exchange = |request: Vec<u8>, status: u16| {
            let response =
                client.send(&request).and_then(|()| client.receive()).expect("an answer");
            assert_eq!(response.status, status, "{response:?}");
        };
        match (number % 20, answered) {
            (kind @ 0..3, _) => {
                let request = request(number, "x-slow: yes", 0);
                // In mid-body, while it reserves, and while the backend works.
                let (unsent, patience) = [(5, 1), (0, 0), (0, 25)][kind as usize];
                client.send(&request[..request.len() - unsent]).expect("send a request");
                thread::sleep(Duration::from_millis(patience));
                client.hang_up();
            }
            (3, _) => exchange(request(number, "x-idempotency-key: another", 0), 400),
            (4, Some(earlier)) => exchange(request(earlier, "accept: */*", 1), 422),
            (5..12, Some(earlier)) => exchange(request(earlier, "accept: */*", 0), 201),
            _ => {
                exchange(request(number, "accept: */*", 0), 201);
                answered = Some(number);
            }
        }
    }
}

fn request(key: u64, header: &str, amount: u8) -> Vec<u8> {
    let caller = format!("authorization: Bearer user-{}", key % 1000);
    let key = format!("idempotency-key: {}", uuid(key.into()));
    let headers = ["host: shop.test", "content-type: application/json", &caller, &key, header];
    let body = format!(r#"{{"amount":{amount},"note":"{:200}"}}"#, "");
    plain::message("POST /orders HTTP/1.1", &headers, body.as_bytes())
}

fn status_kib(envoy: &Envoy, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", envoy.process.pid())).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).expect("a field");
    value.trim_end_matches("kB").trim().parse().expect("a size")
}

/// What Envoy's own allocator reports. The Wasm heaps are mapped apart from it.
struct Heap {
    allocated_kib: u64,
    reserved_kib: u64,
}

impl Heap {
    fn of(envoy: &Envoy) -> Self {
        let memory: serde_json::Value = serde_json::from_str(&envoy.admin("/memory")).unwrap();
        let kib = |field: &str| {
            let bytes = memory[field].as_str().and_then(|bytes| bytes.parse::<u64>().ok());
            bytes.expect("a size") / 1024
        };
        Self { allocated_kib: kib("allocated"), reserved_kib: kib("heap_size") }
    }
}
