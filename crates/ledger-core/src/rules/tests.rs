//! Properties of any history of one record: calls in any order, at any pace, from a few tokens.

use std::collections::BTreeSet;
use std::time::Duration;

use ledger_protocol::{Operation, RecordId};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::simulated::SimulatedLedger;
use super::*;

/// Batches, each with the time that passes before it.
type History = Vec<(Millis, Vec<Command>)>;

const LEASE: Duration = Duration::from_millis(10);
const FOREVER: u64 = 1 << 30;

fn command(lifetime: u64, take_over: bool) -> impl Strategy<Value = Command> {
    let ttl = Duration::from_millis(lifetime);
    (0..10, 0..5u8, 0..8u8).prop_map(move |(kind, owner, variant)| {
        let token = Token([owner; 16]);
        let response = Response { status: 201, payload: Some(vec![owner, variant].into()) };
        match kind {
            0 => Command::Renew { token, lease: LEASE },
            1 => Command::Complete { token, response, ttl },
            2 | 3 => Command::Release { token },
            4 => Command::Abandon { token, cause: "reset".into() },
            5 => Command::Check,
            _ => Command::Reserve(Reserve {
                token,
                fingerprint: vec![variant / 7].into(),
                lease: LEASE,
                unknown_ttl: ttl,
                take_over: take_over && variant % 2 == 0,
                tentative: variant == 3,
                inquire: false,
                disproved: None,
                digest: None,
                guard: None,
                caller: None,
                want_payload: true,
                key_hash: None,
                route: String::new(),
                request_id: owner.to_string(),
                labels: Default::default(),
            }),
        }
    })
}

fn history(lifetime: u64, take_over: bool) -> impl Strategy<Value = History> {
    vec((0..15i64, vec(command(lifetime, take_over), 1..5)), 1..12)
}

fn id() -> RecordId {
    RecordId { namespace: "default".into(), hash: [0; 32] }
}

fn execute(ledger: &mut SimulatedLedger, batch: &[Command], now: Millis) -> Vec<Outcome> {
    let operation = |command: &Command| Operation::new(id(), command.clone());
    ledger.execute(batch.iter().map(operation).collect(), now)
}

/// Every command of a history, with its time and its outcome.
fn play(history: History) -> Vec<(Millis, Command, Outcome)> {
    let (mut ledger, mut now, mut events) = (SimulatedLedger::default(), 0, Vec::new());
    for (pause, batch) in history {
        now += pause;
        let outcomes = execute(&mut ledger, &batch, now);
        events.extend(batch.into_iter().zip(outcomes).map(|(command, it)| (now, command, it)));
    }
    events
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn a_second_token_wins_only_after_the_first_is_released(history in history(FOREVER, false)) {
        let (mut winner, mut released) = (None, BTreeSet::new());
        for (_, command, outcome) in play(history) {
            match (command, outcome) {
                (Command::Release { token }, _) => _ = released.insert(token),
                (Command::Reserve(Reserve { token, .. }), Outcome::Won { .. }) => {
                    prop_assert!(!released.contains(&token));
                    prop_assert!(winner.is_none_or(|it| it == token || released.contains(&it)));
                    winner = Some(token);
                }
                _ => {}
            }
        }
    }

    #[test]
    fn a_takeover_waits_for_the_lease_and_is_numbered(history in history(FOREVER, true)) {
        let (mut owner, mut lease_end, mut attempts) = (None, 0, 0);
        for (now, command, outcome) in play(history) {
            match (command, outcome) {
                (Command::Reserve(request), Outcome::Won { attempt, .. }) => {
                    if owner != Some(request.token) {
                        prop_assert!(attempts == 0 || request.take_over && now >= lease_end);
                        attempts += 1;
                    }
                    prop_assert_eq!(attempt, attempts);
                    (owner, lease_end) = (Some(request.token), now + millis(LEASE));
                }
                (Command::Renew { .. }, Outcome::Done) => lease_end = now + millis(LEASE),
                (Command::Release { token }, _) if owner == Some(token) => {
                    // Only the release of a first attempt shows that nothing ran.
                    (lease_end, attempts) = (now, if attempts == 1 { 0 } else { attempts });
                }
                _ => {}
            }
        }
    }

    #[test]
    fn the_first_accepted_response_is_the_only_answer(history in history(FOREVER, true)) {
        let mut stored = None;
        for (_, command, outcome) in play(history) {
            match (command, outcome) {
                (Command::Complete { response, .. }, Outcome::Done) => _ = stored.get_or_insert(response),
                (_, Outcome::Completed(response)) => prop_assert_eq!(Some(&response), stored.as_ref()),
                (Command::Check, _) | (_, Outcome::Won { .. } | Outcome::InFlight | Outcome::Unknown) => {
                    prop_assert_eq!(&stored, &None);
                }
                _ => {}
            }
        }
    }

    #[test]
    fn a_repeated_command_changes_nothing(history in history(20, true)) {
        let (mut ledger, mut now) = (SimulatedLedger::default(), 0);
        for (pause, batch) in history {
            now += pause;
            for one in batch.chunks(1) {
                let mut run = || (execute(&mut ledger, one, now), ledger.record(&id(), now));
                prop_assert_eq!(run(), run());
            }
        }
    }

    /// This holds plans, the stores' shortcuts, the stored format and sweeps to the rules alone.
    #[test]
    fn a_batch_does_what_the_rules_do_in_turn(history in history(20, true)) {
        let (mut ledger, mut record, mut now) = (SimulatedLedger::default(), None::<Record>, 0);
        for (pause, batch) in history {
            now += pause;
            if pause % 2 == 0 {
                ledger.sweep(now);
            }
            record.take_if(|record| record.expires_at <= now);
            for (command, outcome) in batch.iter().zip(execute(&mut ledger, &batch, now)) {
                let decision = decide(record.as_ref(), command, now);
                prop_assert_eq!(outcome, decision.outcome);
                record = decision.write.or(record);
            }
            prop_assert_eq!(&ledger.record(&id(), now), &record);
        }
    }
}
