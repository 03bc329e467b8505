use super::*;
use crate::history::{Execution, Habit, Receipt};
use crate::host::HostId;

const ROUTED: HostId = HostId { index: 0, kind: HostKind::Routed };
const INLINE: HostId = HostId { index: 1, kind: HostKind::Inline };
const PROXY: HostId = HostId { index: 0, kind: HostKind::Proxy };
const FIRST: Receipt = Receipt(1);
const OTHER: Receipt = Receipt(2);
const PROMPT: u64 = 10;
const LATE: u64 = 10 + LEDGER_TIMEOUT.as_millis() as u64;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn execution(began: u64, receipt: Option<Receipt>) -> Execution {
    Execution { token: 0, began: ms(began), answered: ms(began + 5), receipt }
}

/// One execution, an attempt on the routed Envoy that ends at `ended`, and the final pass.
fn history(seen: Seen, ended: u64, last: Seen) -> History {
    let attempts = vec![
        Attempt { token: 0, host: ROUTED, sent: ms(0), ended: ms(ended), seen },
        Attempt { token: 0, host: INLINE, sent: ms(90_000), ended: ms(90_001), seen: last },
    ];
    let executions = vec![execution(1, Some(FIRST))];
    History { key: 0, habit: Habit::Steady, executions, attempts }
}

fn sound() -> History {
    history(Seen::Fresh(FIRST), PROMPT, Seen::Replay(FIRST))
}

fn unknown(cause: &str) -> Seen {
    Seen::Unknown(Some(cause.into()))
}

fn kill(host: HostId, at: u64) -> [Blow; 1] {
    [Blow { kind: BlowKind::Killed, host, at: ms(at) }]
}

#[test]
fn only_a_finished_decline_allows_a_second_execution() {
    let after = |first| {
        let executions = vec![first, execution(8, Some(FIRST))];
        judge(&History { executions, ..sound() }, &kill(ROUTED, 7))
    };
    assert_eq!(after(execution(1, None)), Ok(Ending::Answered));
    assert_eq!(after(execution(4, None)), Err(Violation::DoubleExecution));
    assert_eq!(after(execution(1, Some(OTHER))), Err(Violation::DoubleExecution));
}

#[test]
fn every_response_must_be_the_executions_own() {
    for wrong in [
        history(Seen::Fresh(FIRST), PROMPT, Seen::Replay(OTHER)),
        history(Seen::Fresh(OTHER), PROMPT, Seen::Replay(FIRST)),
        History { executions: Vec::new(), ..sound() },
        History { executions: Vec::new(), ..history(Seen::HungUp, PROMPT, Seen::NotStored) },
    ] {
        assert_eq!(judge(&wrong, &[]), Err(Violation::ResponseDiffers));
    }
}

#[test]
fn no_kill_excuses_the_loss_of_an_acknowledged_response() {
    for (seen, ended) in [(Seen::Fresh(FIRST), PROMPT), (Seen::Replay(FIRST), LATE)] {
        for last in [unknown(LAPSED), Seen::NotStored] {
            let lost = history(seen.clone(), ended, last);
            assert_eq!(judge(&lost, &kill(ROUTED, LATE)), Err(Violation::AcknowledgedResponseLost));
        }
    }
}

#[test]
fn an_acknowledged_response_may_not_go_missing_even_for_a_while() {
    let with_retry_at = |sent| {
        let mut history = sound();
        let retry =
            Attempt { token: 0, host: INLINE, sent: ms(sent), ended: ms(20), seen: Seen::InFlight };
        history.attempts.insert(1, retry);
        judge(&history, &[])
    };
    assert_eq!(with_retry_at(PROMPT - 1), Ok(Ending::Answered));
    assert_eq!(with_retry_at(PROMPT), Err(Violation::AcknowledgedResponseLost));
}

#[test]
fn a_late_response_may_be_lost_only_if_its_own_host_is_killed_soon_after() {
    let lost = history(Seen::Fresh(FIRST), LATE, unknown(LAPSED));
    assert_eq!(judge(&lost, &kill(ROUTED, LATE + 1)), Ok(Ending::UnacknowledgedResponseLost));
    for blows in [&[][..], &kill(INLINE, LATE + 1), &kill(ROUTED, 60_000)] {
        assert_eq!(judge(&lost, blows), Err(Violation::UnacknowledgedResponseLostWithoutKill));
    }
}

#[test]
fn an_unknown_outcome_needs_a_fault_that_fits_its_cause() {
    let cut = [Blow { kind: BlowKind::CutFromBackend, host: ROUTED, at: ms(3) }];
    let judged = |host, cause, blows: &[Blow]| {
        let mut history = history(Seen::HungUp, PROMPT, unknown(cause));
        history.attempts[0].host = host;
        judge(&history, blows)
    };
    let because = |why| Ok(Ending::Unknown { why, ran: true });
    assert_eq!(judged(ROUTED, LAPSED, &kill(ROUTED, 3)), because(Why::HostKilled));
    assert_eq!(judged(ROUTED, "reset", &cut), because(Why::BackendConnectionCut));
    assert_eq!(judged(INLINE, "the client left", &[]), because(Why::InlineClientLeft));
    for unexplained in [
        judged(ROUTED, LAPSED, &cut),
        judged(ROUTED, "reset", &kill(ROUTED, 3)),
        judged(ROUTED, "the client left", &[]),
        judge(&history(Seen::HungUp, PROMPT, Seen::NotStored), &cut),
    ] {
        assert_eq!(unexplained, Err(Violation::UnknownWithoutReason));
    }
}

#[test]
fn a_proxy_may_lose_a_body_to_a_cut_but_not_to_a_client_that_leaves() {
    let mut left = history(Seen::HungUp, PROMPT, Seen::NotStored);
    left.attempts[0].host = PROXY;
    let cut = [Blow { kind: BlowKind::CutFromBackend, host: PROXY, at: ms(3) }];
    assert_eq!(judge(&left, &cut), Ok(Ending::AnsweredWithoutBody));
    for blows in [&[][..], &kill(PROXY, 3)] {
        assert_eq!(judge(&left, blows), Err(Violation::UnknownWithoutReason));
    }
}

#[test]
fn a_joined_response_is_judged_as_the_first_clients_is() {
    let judged = |receipt, ended| {
        let mut history = history(Seen::Joined(receipt), ended, unknown(LAPSED));
        history.attempts[0].host = PROXY;
        judge(&history, &kill(PROXY, ended + 1))
    };
    assert_eq!(judged(OTHER, PROMPT), Err(Violation::ResponseDiffers));
    assert_eq!(judged(FIRST, PROMPT), Err(Violation::AcknowledgedResponseLost));
    assert_eq!(judged(FIRST, LATE), Ok(Ending::UnacknowledgedResponseLost));
}

#[test]
fn a_key_must_settle_once_the_faults_stop() {
    for last in [Seen::InFlight, Seen::Status(503), Seen::Nothing] {
        let stuck = history(Seen::Nothing, PROMPT, last);
        assert_eq!(judge(&stuck, &kill(ROUTED, 3)), Err(Violation::NeverSettled));
    }
}

/// Adds a last attempt, with a renewed token.
fn renewed(mut history: History, sent: u64, seen: Seen) -> History {
    history.attempts.push(Attempt {
        token: 1,
        host: INLINE,
        sent: ms(sent),
        ended: ms(95_000),
        seen,
    });
    history
}

#[test]
fn a_renewed_token_is_refused_and_does_not_run() {
    assert_eq!(judge(&renewed(sound(), 91_000, Seen::OtherCaller), &[]), Ok(Ending::Answered));
    let stuck = renewed(sound(), 91_000, Seen::InFlight);
    assert_eq!(judge(&stuck, &[]), Err(Violation::NeverSettled));

    let mut twice = renewed(sound(), 91_000, Seen::Fresh(OTHER));
    twice.executions.push(Execution { token: 1, ..execution(91_001, Some(OTHER)) });
    assert_eq!(judge(&twice, &[]), Err(Violation::DoubleExecution));
}

#[test]
fn other_caller_needs_another_token_that_may_hold_the_key() {
    let never_ran =
        History { executions: Vec::new(), ..history(Seen::HungUp, 1, Seen::OtherCaller) };
    for refused in [
        // As when a stranger with the same plain key came first.
        never_ran.clone(),
        renewed(never_ran, 2, Seen::OtherCaller),
        renewed(history(Seen::Fresh(FIRST), PROMPT, Seen::OtherCaller), 2, Seen::Replay(FIRST)),
    ] {
        assert_eq!(judge(&refused, &[]), Err(Violation::HonestRetryRefused));
    }
}
