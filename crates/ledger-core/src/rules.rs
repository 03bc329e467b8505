//! The life of a record, as pure functions of the live record, a command and the store's time.
//!
//! Invariant: a reserve wins only where no attempt can have had an effect, where the backend says so
//! of the very attempt that the record is at, or where the caller asked to take over an ended lease.

mod caller;
pub mod copy;
mod lookup;
pub mod operator;
#[cfg(test)]
mod simulated;
#[cfg(test)]
mod tests;

use ledger_protocol::{Command, Outcome, Reserve, Response, Token};

use crate::record::{HeldGuard, Millis, Record, Reservation, State, millis};
use crate::store::StoredPayload;

/// How long a key without a record remembers its released tokens. It must outlast a reserve that
/// is stuck on its way, which would otherwise win and block the key as unknown.
pub const TOMBSTONE_TTL: Millis = 10 * 60 * 1000;

/// Barred tokens that one record remembers. Past it, the oldest is forgotten.
pub const MAX_BARRED_TOKENS: usize = 64;

const MAX_EARLIER_REQUEST_IDS: usize = 4;

#[derive(Debug, PartialEq, Eq)]
pub struct Decision {
    /// The record that must replace the current one before the outcome is given.
    pub write: Option<Record>,
    pub outcome: Outcome,
}

fn answer(outcome: Outcome) -> Decision {
    Decision { write: None, outcome }
}

fn write(record: Record, outcome: Outcome) -> Decision {
    Decision { write: Some(record), outcome }
}

/// `current` is `None` when the record is missing or has expired.
pub fn decide(current: Option<&Record>, command: &Command, now: Millis) -> Decision {
    match command {
        Command::Reserve(request) => reserve(current, request, now),
        Command::Check => answer(current.map_or(Outcome::Absent, |it| describe(it, true, now))),
        Command::Release { token } => release(current, *token, now),
        Command::Renew { token, lease } => as_owner(current, *token, |record, reservation| {
            if reservation.cause.is_some() {
                return answer(Outcome::NotOwner);
            }
            let expires_at = now + millis(*lease) + reservation.unknown_ttl;
            write(Record { expires_at, ..record.clone() }, Outcome::Done)
        }),
        // `Change::Complete` is this same transition, made by a store without a read.
        Command::Complete { token, response, ttl } => {
            as_owner(current, *token, |record, reservation| {
                let payload = response.payload.clone().map(StoredPayload::Loaded);
                let state = State::Completed {
                    reservation: reservation.clone(),
                    status: response.status,
                    payload,
                };
                let barred = record.barred.clone();
                write(Record { state, expires_at: now + millis(*ttl), barred }, Outcome::Done)
            })
        }
        Command::Abandon { token, cause } => as_owner(current, *token, |record, reservation| {
            if reservation.cause.is_some() {
                return answer(Outcome::Done);
            }
            let (cause, unused_lease) =
                (Some(cause.clone()), reservation.lease_end(record.expires_at) - now);
            let state = State::Reserved(Reservation { cause, unused_lease, ..reservation.clone() });
            write(Record { state, ..record.clone() }, Outcome::Done)
        }),
        Command::Confirm { token, attempt, response, ttl } => {
            lookup::confirm(current, *token, *attempt, response, millis(*ttl), now)
        }
    }
}

/// Applies `change` to a reservation that `token` owns. Nothing changes a completed record.
fn as_owner(
    current: Option<&Record>,
    token: Token,
    change: impl FnOnce(&Record, &Reservation) -> Decision,
) -> Decision {
    let Some(record) = current else { return answer(Outcome::NotOwner) };
    match &record.state {
        State::Reserved(reservation) if reservation.owner == Some(token) => {
            change(record, reservation)
        }
        State::Completed { reservation, .. } if reservation.owner == Some(token) => {
            answer(Outcome::Done)
        }
        _ => answer(Outcome::NotOwner),
    }
}

fn describe(record: &Record, want_payload: bool, now: Millis) -> Outcome {
    match &record.state {
        State::Tombstone => Outcome::Absent,
        State::Reserved(reservation) if reservation.in_flight(record.expires_at, now) => {
            Outcome::InFlight
        }
        State::Reserved(_) => Outcome::Unknown,
        State::Completed { status, payload, .. } => {
            let payload = match payload.as_ref().filter(|_| want_payload) {
                None => None,
                Some(StoredPayload::Loaded(bytes)) => Some(bytes.clone()),
                Some(StoredPayload::Withheld(_)) => return Outcome::Deferred,
            };
            Outcome::Completed(Response { status: *status, payload })
        }
    }
}

fn reserve(current: Option<&Record>, request: &Reserve, now: Millis) -> Decision {
    let win = |reservation: Reservation, barred| {
        // A guard is a row of its own, which the plan takes next.
        let outcome = Outcome::Won { attempt: reservation.attempt, guarded: false };
        let expires_at = now + millis(request.lease) + reservation.unknown_ttl;
        write(Record { state: State::Reserved(reservation), expires_at, barred }, outcome)
    };
    let Some(record) = current else { return win(first_reservation(request, now), Vec::new()) };
    if let Some(refusal) =
        record.reservation().and_then(|reservation| caller::refusal(reservation, request))
    {
        return answer(refusal);
    }
    if record.barred.contains(&request.token) {
        return answer(Outcome::Absent);
    }
    match &record.state {
        // This may be a late copy of a reserve that lost to the released attempt.
        State::Tombstone if request.tentative => answer(Outcome::Absent),
        State::Tombstone => win(first_reservation(request, now), record.barred.clone()),
        State::Reserved(reservation) if reservation.owner == Some(request.token) => {
            match reservation.cause {
                // The lease starts again, since the caller is only now about to forward.
                None => {
                    // A ledger that knows no guards may have taken the first copy.
                    let mut reservation = reservation.clone();
                    let guard = request.guard.map(|guard| HeldGuard::of(guard, request.lease));
                    reservation.guard = reservation.guard.or(guard);
                    win(reservation, record.barred.clone())
                }
                Some(_) => answer(Outcome::Unknown),
            }
        }
        State::Reserved(reservation) if request.take_over => {
            if now < reservation.lease_end(record.expires_at) {
                return answer(Outcome::InFlight);
            }
            win(next_reservation(reservation, request), bar(current, reservation.owner))
        }
        State::Reserved(reservation) if lookup::is_at(record, request.disproved, now) => win(
            Reservation { cleared: true, ..next_reservation(reservation, request) },
            bar(current, reservation.owner),
        ),
        State::Reserved(reservation)
            if request.inquire && !reservation.in_flight(record.expires_at, now) =>
        {
            answer(Outcome::Unsettled(lookup::attempt(reservation, record.expires_at, now)))
        }
        State::Completed { reservation, status, payload: Some(_) }
            if caller::gets_status_only(reservation, request) =>
        {
            answer(Outcome::StatusOnly(*status))
        }
        _ => answer(describe(record, request.want_payload, now)),
    }
}

fn first_reservation(request: &Reserve, now: Millis) -> Reservation {
    Reservation {
        owner: Some(request.token),
        fingerprint: request.fingerprint.clone(),
        digest: request.digest.clone(),
        guard: request.guard.map(|guard| HeldGuard::of(guard, request.lease)),
        attempt: 1,
        reserved_at: now,
        unknown_ttl: millis(request.unknown_ttl),
        key_hash: request.key_hash,
        caller: request.caller,
        route: request.route.clone(),
        request_id: request.request_id.clone(),
        labels: request.labels.clone(),
        earlier_request_ids: Vec::new(),
        cause: None,
        unused_lease: 0,
        cleared: false,
        resolution: None,
    }
}

fn next_reservation(earlier: &Reservation, request: &Reserve) -> Reservation {
    let request_ids = earlier.earlier_request_ids.iter().chain([&earlier.request_id]);
    let next = first_reservation(request, earlier.reserved_at);
    Reservation {
        // The earlier attempt stays protected, even if this one comes from an older filter.
        digest: next.digest.or_else(|| earlier.digest.clone()),
        guard: next.guard.or(earlier.guard),
        labels: if next.labels.is_empty() { earlier.labels.clone() } else { next.labels },
        attempt: earlier.attempt.saturating_add(1),
        earlier_request_ids: request_ids.take(MAX_EARLIER_REQUEST_IDS).cloned().collect(),
        ..next
    }
}

fn release(current: Option<&Record>, token: Token, now: Millis) -> Decision {
    let barred = bar(current, Some(token));
    let Some(record) = current else { return write(tombstone(barred, now), Outcome::Done) };
    let released = match &record.state {
        _ if record.barred.contains(&token) => return answer(Outcome::Done),
        State::Completed { .. } => return answer(Outcome::Done),
        State::Reserved(reservation) if reservation.owner != Some(token) => {
            Record { barred, ..record.clone() }
        }
        // This attempt had no effect, but an earlier one still may have.
        State::Reserved(reservation) if reservation.attempt > 1 && !reservation.cleared => {
            let cause = Some("an earlier attempt is unknown; the latest was released".to_owned());
            let state = State::Reserved(Reservation {
                owner: None,
                cause,
                unused_lease: 0,
                ..reservation.clone()
            });
            Record {
                state,
                expires_at: record.expires_at.min(now + reservation.unknown_ttl),
                barred,
            }
        }
        State::Reserved(_) | State::Tombstone => tombstone(barred, now),
    };
    write(released, Outcome::Done)
}

pub(crate) fn tombstone(barred: Vec<Token>, now: Millis) -> Record {
    Record { state: State::Tombstone, expires_at: now + TOMBSTONE_TTL, barred }
}

/// The barred tokens of `current`, and `token` with them.
fn bar(current: Option<&Record>, token: Option<Token>) -> Vec<Token> {
    let earlier = current.map_or(&[][..], |record| &record.barred);
    let mut barred: Vec<_> = earlier.iter().copied().chain(token).collect();
    barred.drain(..barred.len().saturating_sub(MAX_BARRED_TOKENS));
    barred
}
