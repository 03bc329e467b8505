//! Which of two versions of a record a copy between stores keeps.
//!
//! Invariant: a reservation gives way to a tombstone only if that tombstone bars its owner, and a response
//! to no reservation that could be older. So copying again, at any time, lets no key run twice.

#[cfg(test)]
mod tests;

use crate::guard::GuardRow;
use crate::record::{Millis, Record, State};

/// Two copies of one reservation differ in their times by no more than the two pages that moved them took.
const CLEARLY_LATER: Millis = 5 * 60 * 1000;

/// Whether `source` is later than `target`, which differs from it.
pub fn supersedes(source: &Record, target: &Record) -> bool {
    match (&source.state, &target.state) {
        _ if follows(target, source) => false,
        _ if follows(source, target) => true,
        (State::Tombstone, State::Tombstone) => source.expires_at > target.expires_at,
        _ if is_redaction_of(source, target) => true,
        _ if is_redaction_of(target, source) => false,
        (State::Tombstone, _) | (_, State::Completed { .. }) => false,
        (_, State::Tombstone) | (State::Completed { .. }, _) => true,
        // A renewal moves the lease, and an abandon adds a cause.
        (State::Reserved(ours), State::Reserved(theirs)) => {
            source.expires_at > target.expires_at
                || (ours.owner == theirs.owner && ours.cause.is_some() && theirs.cause.is_none())
        }
    }
}

/// Whether the guard `source` is later than `target`. The generation starts again once a guard's row
/// has expired, so it decides only between guards that were taken at about the same time.
pub fn guard_supersedes(source: &GuardRow, target: &GuardRow) -> bool {
    let has_started_again =
        source.generation == target.generation && source.holder != target.holder;
    if has_started_again || (source.taken_at - target.taken_at).abs() > CLEARLY_LATER {
        return source.taken_at > target.taken_at;
    }
    (source.generation, source.expires_at) > (target.generation, target.expires_at)
}

/// Whether `later` is the same attempt in the same state as `earlier`, less its response or labels.
fn is_redaction_of(later: &Record, earlier: &Record) -> bool {
    let (ours, theirs) = match (&later.state, &earlier.state) {
        (State::Completed { reservation: ours, .. }, State::Completed { reservation, .. }) => {
            (ours, reservation)
        }
        // A ledger that knows no labels drops them when it renews or abandons, which is no redaction.
        (State::Reserved(ours), State::Reserved(theirs))
            if ours.cause == theirs.cause
                && (later.expires_at - earlier.expires_at).abs() <= CLEARLY_LATER =>
        {
            (ours, theirs)
        }
        _ => return false,
    };
    let is_bare = later.payload().is_none() && ours.labels.is_empty();
    let had_more = earlier.payload().is_some() || !theirs.labels.is_empty();
    is_bare && had_more && ours.owner == theirs.owner && ours.fingerprint == theirs.fingerprint
}

/// Whether `later` shows that the reservation in `earlier` has ended.
fn follows(later: &Record, earlier: &Record) -> bool {
    let Some(ended) = earlier.reservation() else { return false };
    let owner = match &earlier.state {
        // Resolving it barred its owner, and a version that is not resolved comes after a delete.
        State::Completed { .. } if later.reservation().is_none_or(|it| it.owner.is_some()) => {
            ended.owner.or(earlier.barred.last().copied())
        }
        _ => ended.owner,
    };
    owner.is_some_and(|it| later.barred.contains(&it))
        || later.reservation().is_some_and(|it| it.reserved_at > ended.reserved_at + CLEARLY_LATER)
}
