//! Judges each key's history against the promise. Its executions count across all of its client's
//! tokens. Each token has a record of its own, so what a retry must find goes by the token.
//!
//! A response counts as acknowledged if it is a replay, or if the client had it less than
//! `ledger.timeout` after the backend sent it: the filter holds it that long for the ledger. A
//! later one may be lost, but only to a kill of the host that still had it to write. A retry that
//! joined a stream is held just as the first client is, and is judged alike.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::history::{Attempt, Blow, BlowKind, History, Seen};
use crate::host::HostKind;
use crate::site::LEDGER_TIMEOUT;

/// How long after an attempt its host may still owe the ledger a write: the slowest execution,
/// and then the longest outage.
const OWING: Duration = Duration::from_secs(10);

/// The ledger's cause for a reservation that nobody settled.
const LAPSED: &str = "the lease ended";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Answered,
    /// A streamed response was cut off, or inline its client left, so only the status is kept.
    AnsweredWithoutBody,
    Unknown {
        why: Why,
        ran: bool,
    },
    /// A client had the response, the ledger had not acknowledged it, and its host was killed.
    UnacknowledgedResponseLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    HostKilled,
    BackendConnectionCut,
    InlineClientLeft,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    DoubleExecution,
    /// A client got a response that is not the one that this key's execution gave, or was told that
    /// it ran when it had not.
    ResponseDiffers,
    /// A client got `other-caller` although no other token of its own could have held the key.
    HonestRetryRefused,
    AcknowledgedResponseLost,
    UnacknowledgedResponseLostWithoutKill,
    UnknownWithoutReason,
    NeverSettled,
}

pub fn judge(history: &History, blows: &[Blow]) -> Result<Ending, Violation> {
    let History { executions, attempts, .. } = history;
    let reran = executions
        .array_windows()
        .any(|[first, second]| first.receipt.is_some() || second.began < first.answered);
    if reran {
        return Err(Violation::DoubleExecution);
    }
    let receipt = executions.last().and_then(|execution| execution.receipt);
    let answered = || attempts.iter().filter(|attempt| attempt.seen.receipt().is_some());
    let invented = receipt.is_none() && attempts.iter().any(|it| it.seen == Seen::NotStored);
    if invented || answered().any(|attempt| attempt.seen.receipt() != receipt) {
        return Err(Violation::ResponseDiffers);
    }
    if attempts.iter().any(|it| it.seen == Seen::OtherCaller && !has_rival(history, it)) {
        return Err(Violation::HonestRetryRefused);
    }
    let missed = |retry: &Attempt| {
        matches!(retry.seen, Seen::InFlight | Seen::Unknown(_) | Seen::NotStored)
            && answered().any(|first| {
                first.token == retry.token && first.ended <= retry.sent && !is_late(history, first)
            })
    };
    if attempts.iter().any(missed) {
        return Err(Violation::AcknowledgedResponseLost);
    }

    let tokens: BTreeSet<_> = attempts.iter().map(|attempt| attempt.token).collect();
    let mut endings = Vec::new();
    for token in tokens {
        let own: Vec<_> = attempts.iter().filter(|attempt| attempt.token == token).collect();
        if own.last().is_some_and(|last| last.seen != Seen::OtherCaller) {
            endings.push(ending(history, &own, blows)?);
        }
    }
    // Without an ending, each token is refused for the other's sake.
    endings.into_iter().max().ok_or(Violation::HonestRetryRefused)
}

/// Whether another token of the same client may have held the key when `refused` was answered.
fn has_rival(history: &History, refused: &Attempt) -> bool {
    let mut effects = history.executions.iter().filter(|it| it.receipt.is_some());
    let holds_it = effects.any(|it| it.token == refused.token && it.began <= refused.sent);
    !holds_it
        && history.attempts.iter().any(|it| it.token != refused.token && it.sent <= refused.ended)
}

/// How the record of one token has ended, by the attempts with that token.
fn ending(history: &History, attempts: &[&Attempt], blows: &[Blow]) -> Result<Ending, Violation> {
    let (last, earlier) = attempts.split_last().ok_or(Violation::NeverSettled)?;
    let struck = |kind, attempt: &Attempt| {
        let exposed = attempt.sent..attempt.ended + OWING;
        blows
            .iter()
            .any(|it| (it.kind, it.host) == (kind, attempt.host) && exposed.contains(&it.at))
    };
    let suffered = |kind| earlier.iter().any(|attempt| struck(kind, attempt));
    let left = earlier.iter().any(|it| it.host.kind == HostKind::Inline && it.seen == Seen::HungUp);
    let mut streamed = earlier.iter().filter(|attempt| attempt.host.kind != HostKind::Routed);
    let cut_stream = streamed.any(|attempt| struck(BlowKind::CutFromBackend, attempt));
    let cut = suffered(BlowKind::CutFromBackend);
    let ran = history.executions.iter().any(|execution| execution.receipt.is_some());
    let unknown = |why| Ok(Ending::Unknown { why, ran });
    match (&last.seen, attempts.iter().find(|attempt| attempt.seen.receipt().is_some())) {
        (seen, _) if seen.receipt().is_some() => Ok(Ending::Answered),
        (seen, _) if !seen.is_final() => Err(Violation::NeverSettled),
        (_, Some(late)) if struck(BlowKind::Killed, late) => Ok(Ending::UnacknowledgedResponseLost),
        (_, Some(_)) => Err(Violation::UnacknowledgedResponseLostWithoutKill),
        (Seen::NotStored, _) if left || cut_stream => Ok(Ending::AnsweredWithoutBody),
        (Seen::Unknown(Some(cause)), _) => match cause.starts_with(LAPSED) {
            true if suffered(BlowKind::Killed) => unknown(Why::HostKilled),
            false if left && cause.contains("client left") => unknown(Why::InlineClientLeft),
            false if cut => unknown(Why::BackendConnectionCut),
            _ => Err(Violation::UnknownWithoutReason),
        },
        _ => Err(Violation::UnknownWithoutReason),
    }
}

/// Whether the filter may have handed over this response without an acknowledgement.
pub fn is_late(history: &History, attempt: &Attempt) -> bool {
    matches!(attempt.seen, Seen::Fresh(_) | Seen::Joined(_))
        && history.executions.last().is_some_and(|it| attempt.ended >= it.answered + LEDGER_TIMEOUT)
}
