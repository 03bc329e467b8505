//! What the ledger knows about one key. Every time here is on the store's clock.

mod codec;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use ledger_protocol::{
    AttemptId, CallerDigest, CallerHash, Guard, GuardHash, KeyHash, Labels, Token,
};

pub(crate) use self::codec::FORMAT;
use crate::store::StoredPayload;

/// Milliseconds: since the Unix epoch for a time, or else a span.
pub type Millis = i64;

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub state: State,
    pub expires_at: Millis,
    /// Tokens that can no longer win, oldest first.
    pub barred: Vec<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// Counts as absent, and exists only to remember the barred tokens.
    Tombstone,
    Reserved(Reservation),
    Completed {
        reservation: Reservation,
        status: u16,
        payload: Option<StoredPayload>,
    },
}

/// Who reserved a record, and for which request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// There is no owner after a takeover was released, or after an operator resolved the record.
    pub owner: Option<Token>,
    pub fingerprint: Bytes,
    /// The records of releases before 0.3.0 have no digest.
    pub digest: Option<CallerDigest>,
    pub guard: Option<HeldGuard>,
    pub attempt: u32,
    /// When the first attempt won.
    pub reserved_at: Millis,
    /// A reserved record expires this long after its lease ends.
    pub unknown_ttl: Millis,
    pub key_hash: Option<KeyHash>,
    pub caller: Option<CallerHash>,
    pub route: String,
    pub request_id: String,
    /// The records of releases before 0.4.0 have none.
    pub labels: Labels,
    /// The request ids of the first few attempts that were taken over.
    pub earlier_request_ids: Vec<String>,
    /// Why the attempt was abandoned, if it was.
    pub cause: Option<String>,
    /// What was left of the lease at that moment. It is negative if the lease had ended.
    pub unused_lease: Millis,
    /// Whether the backend has said that no earlier attempt had an effect.
    pub cleared: bool,
    /// Why it was declared executed, by an operator or after a lookup.
    pub resolution: Option<String>,
}

/// The guard that a record holds for as long as it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeldGuard {
    pub hash: GuardHash,
    /// How long the guard outlasts a record that is still reserved.
    pub margin: Millis,
}

impl HeldGuard {
    /// The margin covers one more renewal, and then a completion at the last moment.
    pub fn of(guard: Guard, lease: Duration) -> Self {
        Self { hash: guard.hash, margin: millis(lease) + millis(guard.ttl) }
    }
}

impl Reservation {
    /// The lease is stored only as its distance from the expiry, so one write moves both.
    pub fn lease_end(&self, expires_at: Millis) -> Millis {
        expires_at.saturating_sub(self.unknown_ttl)
    }

    pub fn in_flight(&self, expires_at: Millis, now: Millis) -> bool {
        self.cause.is_none() && now < self.lease_end(expires_at)
    }

    /// When the attempt was abandoned, or else when its lease ends. Its request left before then.
    pub fn lost_at(&self, expires_at: Millis) -> Millis {
        self.lease_end(expires_at).saturating_sub(self.unused_lease)
    }

    /// The id differs for another owner, and changes when this one renews, reserves again or abandons.
    pub fn attempt_id(&self, expires_at: Millis) -> AttemptId {
        let abandoned = self.cause.is_some().into();
        let numbers = [self.attempt.into(), self.reserved_at, expires_at, abandoned];
        let owner = self.owner.map_or([0; 16], |token| token.0);
        AttemptId::of(&[&owner[..], numbers.map(Millis::to_be_bytes).as_flattened()].concat())
    }
}

impl Record {
    pub fn reservation(&self) -> Option<&Reservation> {
        match &self.state {
            State::Tombstone => None,
            State::Reserved(reservation) | State::Completed { reservation, .. } => {
                Some(reservation)
            }
        }
    }

    pub fn payload(&self) -> Option<&StoredPayload> {
        match &self.state {
            State::Completed { payload, .. } => payload.as_ref(),
            State::Tombstone | State::Reserved(_) => None,
        }
    }
}
