//! What an operator may do to a record. A resolve or a delete bars the owner, so its late writes fail.

use std::time::Duration;

use ledger_protocol::{Labels, Response};

use super::{bar, tombstone};
use crate::record::{Millis, Record, Reservation, State, millis};
use crate::store::{Row, StoreError, StoredPayload};

/// The shortest default life of a record that was resolved as executed.
const RESOLVED_TTL: Millis = 24 * 60 * 60 * 1000;

#[derive(Clone, Debug)]
pub enum Intervention {
    /// The request had no effect, so a retry may run.
    NotExecuted,
    /// The request had its effect. Without `ttl` the record keeps its expiry, or a day if longer.
    Executed { response: Response, ttl: Option<Duration>, reason: String },
    /// Forgets the record. Only `force` deletes one that is in flight or unreadable.
    Delete { force: bool },
    /// Drops the stored response and the labels. The record keeps its state.
    Redact,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such record; it may have expired or been released")]
    Absent,
    #[error("the request is still in flight: its lease is live")]
    InFlight,
    #[error("the record is already completed")]
    Completed,
    #[error("the record holds no response")]
    NothingStored,
    #[error(
        "the record is now at attempt {attempt}, with the request id {request_id:?}, which is not \
         the attempt that was judged: learn whether that one ran, and name it"
    )]
    AttemptChanged { attempt: u32, request_id: String },
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The attempt that an operator looked into. A key that was released starts again at attempt 1, so
/// only the other fields tell those two apart.
#[derive(Clone, Debug, Default)]
pub struct ExpectedAttempt {
    pub attempt: Option<u32>,
    pub request_id: Option<String>,
    pub reserved_at: Option<Millis>,
}

impl ExpectedAttempt {
    pub fn check(&self, reservation: &Reservation) -> Result<(), Refusal> {
        let Reservation { attempt, request_id, reserved_at, .. } = reservation;
        let is_same = self.attempt.is_none_or(|judged| judged == *attempt)
            && self.request_id.as_ref().is_none_or(|judged| judged == request_id)
            && self.reserved_at.is_none_or(|judged| judged == *reserved_at);
        if !is_same {
            let request_id = request_id.clone();
            return Err(Refusal::AttemptChanged { attempt: *attempt, request_id });
        }
        Ok(())
    }
}

/// The record that replaces the one in `row`.
pub fn intervene(row: &Row, action: &Intervention, now: Millis) -> Result<Record, Refusal> {
    let forced = matches!(action, Intervention::Delete { force: true });
    let record = match Record::from_row(row, now) {
        Err(_) if forced => return Ok(tombstone(bar(None, row.owner), now)),
        decoded => decoded?.ok_or(Refusal::Absent)?,
    };
    let reservation = match (&record.state, action) {
        (State::Tombstone, _) => return Err(Refusal::Absent),
        (State::Reserved(reservation), _)
            if reservation.in_flight(record.expires_at, now) && !forced =>
        {
            return Err(Refusal::InFlight);
        }
        (_, Intervention::Redact) => return redacted(&record).ok_or(Refusal::NothingStored),
        (State::Reserved(reservation), _) => reservation,
        (State::Completed { reservation, .. }, Intervention::Delete { .. }) => reservation,
        (State::Completed { .. }, _) => return Err(Refusal::Completed),
    };
    let barred = bar(Some(&record), reservation.owner);
    let Intervention::Executed { response, ttl, reason } = action else {
        return Ok(tombstone(barred, now));
    };
    let state = State::Completed {
        reservation: Reservation {
            owner: None,
            resolution: Some(reason.clone()),
            ..reservation.clone()
        },
        status: response.status,
        payload: response.payload.clone().map(StoredPayload::Loaded),
    };
    let kept = record.expires_at.max(now + RESOLVED_TTL);
    Ok(Record { state, expires_at: ttl.map_or(kept, |ttl| now + millis(ttl)), barred })
}

/// The record without its response and its labels, or `None` if it has neither.
fn redacted(record: &Record) -> Option<Record> {
    let reservation = record.reservation()?;
    if record.payload().is_none() && reservation.labels.is_empty() {
        return None;
    }
    let reservation = Reservation { labels: Labels::default(), ..reservation.clone() };
    let state = match record.state {
        State::Completed { status, .. } => State::Completed { reservation, status, payload: None },
        State::Reserved(_) | State::Tombstone => State::Reserved(reservation),
    };
    Some(Record { state, expires_at: record.expires_at, barred: record.barred.clone() })
}
