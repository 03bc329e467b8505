use ledger_protocol::{Command, Operation, RecordId, Reserve};

use super::*;
use crate::rules::simulated::SimulatedLedger;

const LEASE: Duration = Duration::from_millis(30);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// One record, on which the token 1 has won at the time 0.
struct Rig(SimulatedLedger);

impl Rig {
    fn new() -> Self {
        let mut rig = Self(SimulatedLedger::default());
        assert_eq!(rig.run(0, reserve(1, None)), Outcome::Won { attempt: 1, guarded: false });
        rig
    }

    fn run(&mut self, now: Millis, command: Command) -> Outcome {
        let record = RecordId { namespace: "default".into(), hash: [0; 32] };
        self.0.execute(vec![Operation::new(record, command)], now).remove(0)
    }

    fn inquire(&mut self, now: Millis) -> Attempt {
        match self.run(now, reserve(99, None)) {
            Outcome::Unsettled(attempt) => attempt,
            other => panic!("{other:?}"),
        }
    }
}

fn token(owner: u8) -> Token {
    Token([owner; 16])
}

fn reserve(owner: u8, disproved: Option<AttemptId>) -> Command {
    Command::Reserve(Reserve {
        token: token(owner),
        fingerprint: "f".into(),
        lease: LEASE,
        unknown_ttl: DAY,
        take_over: false,
        tentative: false,
        inquire: true,
        disproved,
        digest: None,
        guard: None,
        want_payload: true,
        key_hash: None,
        caller: None,
        route: String::new(),
        request_id: owner.to_string(),
        labels: Default::default(),
    })
}

fn abandon(owner: u8) -> Command {
    Command::Abandon { token: token(owner), cause: "reset".into() }
}

fn response(status: u16) -> Response {
    Response { status, payload: Some("paid".into()) }
}

fn complete(owner: u8) -> Command {
    Command::Complete { token: token(owner), response: response(201), ttl: DAY }
}

fn confirm(owner: u8, attempt: AttemptId) -> Command {
    Command::Confirm { token: token(owner), attempt, response: response(200), ttl: DAY }
}

#[test]
fn an_attempt_ages_from_when_it_was_given_up_or_else_from_the_end_of_its_lease() {
    assert_eq!(Rig::new().run(29, reserve(2, None)), Outcome::InFlight);
    assert_eq!(Rig::new().inquire(100).age.as_millis(), 70);
    for abandoned_at in [10, 60] {
        let mut rig = Rig::new();
        rig.run(abandoned_at, abandon(1));
        let Attempt { age, request_id, .. } = rig.inquire(100);
        assert_eq!((age.as_millis() as Millis, &*request_id), (100 - abandoned_at, "1"));
    }
}

#[test]
fn one_racer_takes_over_and_its_release_frees_the_key() {
    let mut rig = Rig::new();
    let lost = Some(rig.inquire(100).id);
    // A loser's release is no sign of life from the attempt.
    rig.run(100, Command::Release { token: token(4) });
    assert_eq!(rig.run(100, reserve(2, lost)), Outcome::Won { attempt: 2, guarded: false });
    assert_eq!(rig.run(100, reserve(3, lost)), Outcome::InFlight);
    assert_eq!(rig.run(100, complete(1)), Outcome::NotOwner);
    rig.run(101, Command::Release { token: token(2) });
    assert_eq!(rig.run(101, Command::Check), Outcome::Absent);
}

#[test]
fn the_first_of_a_late_answer_and_a_confirm_wins() {
    let mut rig = Rig::new();
    let lost = rig.inquire(100).id;
    assert_eq!(rig.run(100, complete(1)), Outcome::Done);
    assert_eq!(rig.run(100, confirm(2, lost)), Outcome::NotOwner);
    assert_eq!(rig.run(100, reserve(2, Some(lost))), Outcome::Completed(response(201)));

    let mut rig = Rig::new();
    for _copy in 0..2 {
        assert_eq!(rig.run(100, confirm(2, lost)), Outcome::Done);
    }
    assert_eq!(rig.run(100, complete(1)), Outcome::NotOwner);
    for owner in [1, 2] {
        rig.run(100, Command::Release { token: token(owner) });
    }
    assert_eq!(rig.run(100, reserve(2, None)), Outcome::Completed(response(200)));
}

#[test]
fn an_answer_about_an_attempt_that_has_stirred_since_changes_nothing() {
    let lost = Rig::new().inquire(100).id;
    for since in [
        vec![Command::Renew { token: token(1), lease: LEASE }],
        vec![reserve(1, None)],
        vec![abandon(1)],
        vec![reserve(2, Some(lost))],
        vec![Command::Release { token: token(1) }, reserve(2, None)],
    ] {
        let mut rig = Rig::new();
        since.iter().for_each(|command| drop(rig.run(100, command.clone())));
        assert_eq!(rig.run(500, confirm(3, lost)), Outcome::NotOwner, "{since:?}");
        assert!(matches!(rig.run(500, reserve(3, Some(lost))), Outcome::Unsettled(_)), "{since:?}");
    }
}
