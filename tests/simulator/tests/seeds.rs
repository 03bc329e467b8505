//! The quick slice of `make simulate`.

use simulator::{Fault, Tally};

const SEEDS: u64 = 16;

fn run(seed: u64) -> Tally {
    simulator::run(seed).unwrap_or_else(|failure| panic!("\n{failure}"))
}

#[test]
fn the_promise_holds_through_every_kind_of_fault() {
    let mut total = Tally::default();
    (0..SEEDS).for_each(|seed| total.add(&run(seed)));

    for fault in Fault::ALL {
        assert!(total.faults.contains_key(fault), "no run met: {}", fault.name());
    }
    for event in [
        "answer: replay",
        "answer: in-flight",
        "answer: outcome-unknown",
        "answer: fingerprint-mismatch",
        "answer: response-not-stored",
        "answer: ledger-unavailable",
        "answer: overloaded",
        "answer: other-caller",
        "execution: inline",
        "execution: detached",
        "execution: streamed",
        "execution: takeover",
        "execution: after a lookup",
        "joiner: ends with answer: replay",
        "joiner: on another engine than its response",
        "request: broken off in mid-response",
        "request: a retry or hedge of the router",
        "request: answered through the stub",
        "reserve: cut off between record and guard",
        "record: completed by a lookup",
        "record: resolved by an operator",
        "record: deleted by an operator",
    ] {
        assert!(total.events.get(event).is_some_and(|count| *count > 0), "no run met: {event}");
    }
}

#[test]
fn a_seed_decides_the_whole_run() {
    let first = run(1);
    assert_eq!(first, run(1));
    assert_ne!(first.digest, run(2).digest);
}
