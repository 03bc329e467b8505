//! Fresh keys, sent straight to a ledger as fast as it takes them. With no proxy in front, nothing
//! dilutes what a store costs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use e2e::plain::{self, Client};
use e2e::{LEDGER_TOKEN, Ledger};
use ledger_protocol::{
    Command, KeyHash, Operation, Outcome, Payload, RecordId, Reserve, Response, Token, wire,
};

const CALLERS: usize = 4;
const KEYS_PER_CALL: u64 = 32;
const DAY: Duration = Duration::from_secs(24 * 3600);

static NEXT_KEY: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Completed,
    Unknown,
}

pub struct Rate {
    pub keys_per_second: f64,
    pub longest_call: Duration,
}

/// Stores this many further keys, and returns the first of them.
pub fn store(ledger: &Ledger, count: u64, ending: Ending) -> String {
    let first = NEXT_KEY.load(Relaxed);
    send(ledger, ending, 512, &|| NEXT_KEY.load(Relaxed) < first + count);
    first.to_string()
}

/// The rate of fresh keys for as long as `work` takes.
pub fn during<T>(ledger: &Ledger, work: impl FnOnce() -> T) -> (Rate, T) {
    beside(ledger, KEYS_PER_CALL, Duration::ZERO, work)
}

/// The longest call of a trickle of fresh keys, which leaves the store near its size.
pub fn longest_call_during<T>(ledger: &Ledger, work: impl FnOnce() -> T) -> (Duration, T) {
    let (rate, result) = beside(ledger, 4, Duration::from_millis(20), work);
    (rate.longest_call, result)
}

/// Sends fresh keys until `work` returns.
fn beside<T>(
    ledger: &Ledger,
    per_call: u64,
    pause: Duration,
    work: impl FnOnce() -> T,
) -> (Rate, T) {
    let is_over = AtomicBool::new(false);
    let goes_on = || {
        thread::sleep(pause);
        !is_over.load(Relaxed)
    };
    thread::scope(|scope| {
        let rate = scope.spawn(|| send(ledger, Ending::Completed, per_call, &goes_on));
        let result = work();
        is_over.store(true, Relaxed);
        (rate.join().unwrap(), result)
    })
}

pub fn keys_sent() -> u64 {
    NEXT_KEY.load(Relaxed)
}

fn send(
    ledger: &Ledger,
    ending: Ending,
    per_call: u64,
    goes_on: &(dyn Fn() -> bool + Sync),
) -> Rate {
    let (started, before, port) = (Instant::now(), NEXT_KEY.load(Relaxed), ledger.port);
    let caller = || {
        let (mut client, mut longest) = (Client::new(port), Duration::ZERO);
        while goes_on() {
            let first = NEXT_KEY.fetch_add(per_call, Relaxed);
            let keys = (first..first + per_call).map(|key| KeyHash::of(&key.to_string()));
            let keys: Vec<_> = keys.collect();
            let reserves = keys.iter().map(|key| operation(key, reserve(key, ending)));
            longest = longest.max(call(
                &mut client,
                reserves,
                &Outcome::Won { attempt: 1, guarded: false },
            ));
            if ending == Ending::Completed {
                let payload = Payload { headers: Vec::new(), body: vec![b'x'; 256].into() };
                let response = Response { status: 201, payload: Some(payload.to_bytes()) };
                let completes = keys.iter().map(|key| {
                    let response = response.clone();
                    operation(key, Command::Complete { token: Token(key.0), response, ttl: DAY })
                });
                longest = longest.max(call(&mut client, completes, &Outcome::Done));
            }
        }
        longest
    };
    let longest_call = thread::scope(|scope| {
        [(); CALLERS].map(|()| scope.spawn(caller)).map(|it| it.join().unwrap()).into_iter().max()
    });
    let keys_per_second =
        (NEXT_KEY.load(Relaxed) - before) as f64 / started.elapsed().as_secs_f64();
    Rate { keys_per_second, longest_call: longest_call.unwrap_or_default() }
}

/// 32 bytes as random as the key's hash, and in another order.
fn spread(key: &KeyHash) -> [u8; 32] {
    std::array::from_fn(|index| key.0[15 - index % 16])
}

fn operation(key: &KeyHash, command: Command) -> Operation {
    Operation::new(RecordId { namespace: "default".into(), hash: spread(key) }, command)
}

fn reserve(key: &KeyHash, ending: Ending) -> Command {
    Command::Reserve(Reserve {
        token: Token(key.0),
        fingerprint: Bytes::copy_from_slice(&spread(key)),
        lease: Duration::from_secs(if ending == Ending::Unknown { 1 } else { 30 }),
        unknown_ttl: 7 * DAY,
        take_over: false,
        tentative: true,
        inquire: false,
        disproved: None,
        digest: None,
        guard: None,
        caller: None,
        want_payload: true,
        key_hash: Some(*key),
        route: "POST /orders".into(),
        request_id: "00000000-0000-4000-8000-000000000000".into(),
        labels: Default::default(),
    })
}

fn call(
    client: &mut Client,
    items: impl Iterator<Item = Operation>,
    expected: &Outcome,
) -> Duration {
    let mut batch = Vec::new();
    items.for_each(|item| wire::put_operation(&mut batch, &item));
    let headers = [
        "host: ledger",
        &format!("authorization: Bearer {LEDGER_TOKEN}"),
        &format!("content-type: {}", wire::CONTENT_TYPE),
    ];
    let (line, started) = (format!("POST {} HTTP/1.1", wire::BATCH_PATH), Instant::now());
    client.send(&plain::message(&line, &headers, &batch)).expect("send a batch");
    let reply = client.receive().expect("an answer");
    let took = started.elapsed();
    for outcome in wire::read_outcomes(reply.body.into()).expect("outcomes") {
        assert_eq!(outcome.as_ref(), Ok(expected));
    }
    took
}
