//! Guarded reserves, with their rounds in every order that matters.

use std::time::Duration;

use ledger_protocol::{Command, Difference, Guard, Reserve, Response, Token};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::record::{Millis, Record};
use crate::rules::TOMBSTONE_TTL;
use crate::store::memory::{Capacity, Table};

const GUARD: GuardHash = GuardHash([0xff; 32]);
const LEASE: Millis = 30_000;
const TTL: Millis = 3_600_000;
const UNKNOWN_TTL: Millis = 7 * TTL;
const WON: Outcome = Outcome::Won { attempt: 1, guarded: true };
const REFUSED: Outcome = Outcome::OtherCaller(Difference::Credential);

fn duration(millis: Millis) -> Duration {
    Duration::from_millis(millis.cast_unsigned())
}

/// The record of the request under one credential.
fn id(credential: u8) -> RecordId {
    RecordId { namespace: "default".into(), hash: [credential; 32] }
}

fn reserve_with(credential: u8, token: u8, change: impl FnOnce(&mut Reserve)) -> Operation {
    let mut reserve = Reserve {
        token: Token([token; 16]),
        fingerprint: "f".into(),
        digest: None,
        guard: Some(Guard { hash: GUARD, ttl: duration(TTL) }),
        lease: duration(LEASE),
        unknown_ttl: duration(UNKNOWN_TTL),
        take_over: false,
        tentative: false,
        inquire: false,
        disproved: None,
        want_payload: false,
        key_hash: None,
        caller: None,
        route: String::new(),
        request_id: String::new(),
        labels: Default::default(),
    };
    change(&mut reserve);
    Operation::new(id(credential), Command::Reserve(reserve))
}

fn reserve(credential: u8, token: u8) -> Operation {
    reserve_with(credential, token, |_| ())
}

fn release(credential: u8, token: u8) -> Operation {
    Operation::new(id(credential), Command::Release { token: Token([token; 16]) })
}

fn complete(credential: u8, token: u8) -> Operation {
    let response = Response { status: 201, payload: None };
    let complete = Command::Complete { token: Token([token; 16]), response, ttl: duration(TTL) };
    Operation { guard: Some(GUARD), ..Operation::new(id(credential), complete) }
}

struct Batch {
    plan: Plan,
    outcomes: Vec<Option<Outcome>>,
}

impl Batch {
    fn of(operations: impl IntoIterator<Item = Operation>) -> Self {
        let job = |operation| Job { operation, payload_limit: 0 };
        let jobs: Vec<_> = operations.into_iter().map(job).collect();
        Self { outcomes: vec![None; jobs.len()], plan: Plan::new(jobs) }
    }

    fn is_answered(&self) -> bool {
        self.outcomes.iter().all(Option::is_some)
    }
}

struct Store {
    table: Table,
    now: Millis,
}

impl Store {
    fn new() -> Self {
        Self { table: Table::new(Capacity::UNLIMITED), now: 0 }
    }

    fn round(&mut self, batch: &mut Batch) {
        let steps = batch.plan.steps();
        assert!(steps.is_sorted_by(|a, b| a.id < b.id), "two steps are on one row");
        let replies = steps.iter().map(|step| self.table.apply(step, self.now)).collect();
        let settle =
            |job: usize, verdict: Verdict| batch.outcomes[job] = Some(verdict.into_outcome());
        batch.plan.advance(Ok(replies), settle);
    }

    /// Returns how many rounds that took.
    fn finish(&mut self, batch: &mut Batch) -> usize {
        let mut rounds = 0;
        while !batch.plan.steps().is_empty() {
            self.round(batch);
            rounds += 1;
        }
        rounds
    }

    fn run(&mut self, operation: Operation) -> Outcome {
        let mut batch = Batch::of([operation]);
        self.finish(&mut batch);
        batch.outcomes.remove(0).unwrap()
    }

    fn owner(&self, credential: u8) -> Option<Token> {
        Record::from_row(self.table.row(&id(credential))?, self.now).unwrap()?.reservation()?.owner
    }

    fn guard_expiry(&self) -> Millis {
        self.table.row(&guard_id(&id(0), GUARD)).unwrap().expires_at
    }
}

#[test]
fn a_fresh_key_waits_for_one_more_round() {
    let mut store = Store::new();
    let mut reserving = Batch::of([reserve(1, 1)]);
    assert_eq!((store.finish(&mut reserving), reserving.outcomes), (2, vec![Some(WON)]));
    let mut completing = Batch::of([complete(1, 1)]);
    store.round(&mut completing);
    assert!(completing.is_answered());
    assert_eq!(store.finish(&mut completing), 1);
}

#[test]
fn a_loser_leaves_no_record_and_may_ask_again() {
    let mut store = Store::new();
    assert_eq!(store.run(reserve(1, 1)), WON);
    assert_eq!((store.run(reserve(2, 2)), store.owner(2)), (Outcome::GuardInFlight, None));
    store.run(release(1, 1));
    assert_eq!(store.run(reserve(2, 2)), WON);
    store.run(complete(2, 2));
    assert_eq!((store.run(reserve(1, 3)), store.owner(1)), (REFUSED, None));
}

#[test]
fn a_guard_is_free_once_its_holders_key_is_used_for_another_request() {
    let mut store = Store::new();
    store.run(reserve(1, 1));
    store.run(release(1, 1));
    let other = Some(Guard { hash: GuardHash([0xfe; 32]), ttl: duration(TTL) });
    assert_eq!(store.run(reserve_with(1, 2, |it| it.guard = other)), WON);
    assert_eq!(store.run(reserve(2, 3)), WON);
}

#[test]
fn a_takeover_that_loses_its_guard_leaves_the_earlier_attempt_unknown() {
    let mut store = Store::new();
    // The ledger dies between the two reservations.
    store.round(&mut Batch::of([reserve(1, 1)]));
    assert_eq!(store.run(reserve(2, 2)), WON);
    store.now = LEASE;
    assert_eq!(store.run(reserve_with(1, 3, |it| it.take_over = true)), REFUSED);
    assert_eq!(store.run(reserve(1, 4)), Outcome::Unknown);
    assert_eq!(store.owner(1), Some(Token([1; 16])));
}

#[test]
fn a_guard_lasts_as_long_as_its_record_and_not_much_longer() {
    let mut store = Store::new();
    store.run(reserve(1, 1));
    let renew = Command::Renew { token: Token([1; 16]), lease: duration(LEASE) };
    while store.now < 2 * (UNKNOWN_TTL + TTL) {
        store.now += LEASE / 3;
        assert_eq!(store.run(Operation::new(id(1), renew.clone())), Outcome::Done);
    }
    // It is completed at the last moment, and the ledger dies before it comes to the guard.
    store.now += LEASE + UNKNOWN_TTL - 1;
    let mut completing = Batch::of([complete(1, 1)]);
    store.round(&mut completing);
    assert!(store.guard_expiry() >= store.now + TTL);
    store.finish(&mut completing);
    assert_eq!(store.guard_expiry(), store.now + TTL);

    store.now += TTL - 1;
    assert_eq!(store.run(reserve(2, 2)), REFUSED);
    store.now += 1;
    assert_eq!(store.run(reserve(2, 2)), WON);
    store.run(release(2, 2));
    assert_eq!(store.guard_expiry(), store.now + TOMBSTONE_TTL);
}

#[test]
fn many_credentials_in_one_batch_take_few_rounds() {
    let (mut store, mut batch) = (Store::new(), Batch::of((1..=200).map(|n| reserve(n, n))));
    assert_eq!(store.finish(&mut batch), 5);
    let count = |outcome| batch.outcomes.iter().flatten().filter(|it| **it == outcome).count();
    assert_eq!((count(WON), count(Outcome::GuardInFlight)), (1, 199));
}

/// Three copies of each reserve race with those of other credentials, and with the release of the
/// first holder. Any copy may be the one that its filter believes.
#[test]
fn in_any_order_one_credential_wins_and_keeps_its_record() {
    for seed in 0..3000 {
        let (mut random, mut store) = (StdRng::seed_from_u64(seed), Store::new());
        store.run(reserve(1, 9));
        let racers = [1, 1, 1, 2, 2, 2, 3, 3, 3];
        let mut batches = Vec::from(racers.map(|n| Batch::of([reserve(n, n)])));
        batches.push(Batch::of([release(1, 9)]));
        loop {
            let mut busy: Vec<_> =
                batches.iter_mut().filter(|batch| !batch.plan.steps().is_empty()).collect();
            if busy.is_empty() {
                break;
            }
            let next = random.random_range(0..busy.len());
            store.round(busy[next]);
        }
        let mut winners = Vec::new();
        for (credential, batch) in racers.into_iter().zip(&batches) {
            if batch.outcomes[0] == Some(WON) {
                assert_eq!(store.owner(credential), Some(Token([credential; 16])), "seed {seed}");
                assert!(store.guard_expiry() > UNKNOWN_TTL + TTL, "seed {seed}");
                winners.push(credential);
            }
        }
        winners.dedup();
        assert!(winners.len() <= 1, "seed {seed}: {winners:?} have won");
    }
}
