//! One request's dealings with its record, from the reserve to the last acknowledged write.
//!
//! Invariant: a token that may have reached the ledger always ends in a write (complete, release or
//! abandon), unless the ledger has said that it lost and every reserve was tentative.

mod inquiry;
mod lease_end;
mod reserving;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::time::Duration;

use ledger_protocol::{
    Attempt, Command, Difference, Failure, Operation, Outcome, RecordId, Reserve, Response,
};

use self::inquiry::Inquiry;
pub(crate) use self::lease_end::LeaseEnd;
use super::action::Time;
use super::budget::Charge;
use super::coalesce::ReplayKey;
use super::lookups::LookupRequest;
use super::report::{Report, Topic, note};
use super::settle::Settlement;
use crate::stats::{Event, Histogram};

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_millis(320);
/// How long a failing write is repeated before the record is left to become unknown.
const WRITE_PATIENCE: Duration = Duration::from_secs(60 * 60);

/// What a request asks of its record.
#[derive(Clone)]
pub(super) struct Terms {
    pub record: RecordId,
    pub reserve: Reserve,
    pub ttl: Duration,
    /// How long to keep asking while another attempt is in flight.
    pub wait: Duration,
    /// The client request of which this is one of the proxy's tries.
    pub request: Option<u64>,
    pub is_later_try: bool,
    /// Present if the backend can be asked about an attempt that is unknown.
    pub lookup: Option<Rc<LookupRequest>>,
    pub place: Rc<Charge>,
    /// Present if others go by the lease, in which case the claim keeps it up to date.
    pub lease_end: Option<LeaseEnd>,
}

impl Terms {
    /// What the request asks for, if it would take a stored response.
    pub fn replay_key(&self) -> Option<ReplayKey> {
        let Self { record, reserve, .. } = self;
        if !reserve.want_payload {
            return None;
        }
        let (fingerprint, digest) = (reserve.fingerprint.clone(), reserve.digest.clone());
        Some(ReplayKey { record: record.clone(), fingerprint, digest })
    }
}

pub(super) struct Claim {
    pub turn: Turn,
    terms: Terms,
    state: State,
    /// Failed tries in a row.
    failures: u32,
}

/// Where the claim's next operation is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// Due now, and not yet in the batcher's queue.
    Due,
    Queued,
    Sent {
        call: u64,
    },
    Resting {
        until: Time,
    },
    /// It waits for the answer to another claim, as a follower in [`super::coalesce`].
    Following,
    Finished,
}

enum State {
    Reserving(Reserving),
    /// The backend is working. The next operation is a renewal.
    Owned,
    Settling {
        settlement: Settlement,
        give_up_at: Time,
    },
}

struct Reserving {
    timeout: Duration,
    deadline: Time,
    wait_until: Time,
    /// How often the ledger has said that another attempt is in flight.
    polls: u32,
    /// The ledger has put off a stored response, named an unknown attempt or shed the call, so it works.
    ledger_works: bool,
    /// The tries that the ledger is to blame for.
    blamed: u32,
    /// A copy of the reserve may have won, or may yet, so even a loss ends in a release.
    in_doubt: bool,
    inquiry: Inquiry,
}

/// The ledger's answer to an operation, or why none came.
pub(super) type Answer = Result<Outcome, NoAnswer>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NoAnswer {
    LedgerFailed,
    /// The ledger works, and turned the call away.
    LedgerBusy,
    /// The worker itself may be the cause.
    Unexplained,
}

impl Reserving {
    /// Whether another attempt is known to be in flight, and this one may go on waiting for it.
    fn is_waiting(&self, now: Time) -> bool {
        self.polls > 0 && now < self.wait_until
    }
}

/// What a claim tells its flight.
pub(super) enum Ruling {
    Won {
        attempt: u32,
    },
    /// If it is `releasing` a reserve that may have won, `Written` follows.
    Lost {
        loss: Loss,
        releasing: bool,
    },
    /// The claim waits to learn about this attempt. The engine sees to that, and not the flight.
    Unsettled(Rc<LookupRequest>, Attempt),
    /// The last write is acknowledged, or has been given up.
    Written,
}

pub(super) enum Loss {
    InFlight,
    Unknown,
    /// The earlier attempt is lost, and may take effect for this long yet.
    TooEarly(Duration),
    /// The earlier attempt is lost, and the lookup got no answer. The next one may.
    LookupFailed,
    Mismatch,
    OtherCaller(Difference),
    Completed(Response),
    /// It is completed, and this request may learn only the status.
    StatusOnly(u16),
    /// The ledger works, but cannot serve this request. It must not run under any policy.
    Unusable,
    /// No answer came in time, and nothing shows that the ledger is to blame.
    Unanswered,
    LedgerFailed,
}

impl Claim {
    pub fn new(terms: Terms, timeout: Duration, now: Time) -> Self {
        let state = State::Reserving(Reserving {
            timeout,
            deadline: now + timeout,
            wait_until: now + terms.wait,
            polls: 0,
            ledger_works: false,
            blamed: 0,
            in_doubt: false,
            inquiry: if terms.lookup.is_some() { Inquiry::Possible } else { Inquiry::None },
        });
        Self { turn: Turn::Due, terms, state, failures: 0 }
    }

    pub fn operation(&self) -> Operation {
        let Terms { record, reserve, ttl, .. } = &self.terms;
        let token = reserve.token;
        let command = match &self.state {
            State::Reserving(reserving) => {
                let reserve = Reserve { tentative: !reserving.in_doubt, ..reserve.clone() };
                reserving.inquiry.command(reserve, *ttl)
            }
            State::Owned => Command::Renew { token, lease: reserve.lease },
            State::Settling { settlement, .. } => match settlement {
                Settlement::Complete { response, .. } => {
                    Command::Complete { token, response: response.clone(), ttl: *ttl }
                }
                Settlement::Release => Command::Release { token },
                Settlement::Abandon { cause } => Command::Abandon { token, cause: cause.clone() },
            },
        };
        let guard = reserve.guard.filter(|_| matches!(command, Command::Complete { .. }));
        let (route, guard) = (reserve.route.clone(), guard.map(|guard| guard.hash));
        Operation { record: record.clone(), command, route, guard }
    }

    /// The request has had its effect, or has not, or nobody knows.
    pub fn settle(&mut self, settlement: Settlement, now: Time, report: &mut Report) {
        if let State::Owned = self.state {
            self.count(&settlement, now, report);
            self.write(settlement, now);
        }
    }

    /// The request will not be forwarded under this reservation after all.
    pub fn withdraw(&mut self, now: Time) {
        let State::Reserving(reserving) = &self.state else { return };
        if reserving.in_doubt || matches!(self.turn, Turn::Sent { .. }) {
            self.write(Settlement::Release, now);
        } else {
            self.turn = Turn::Finished;
        }
    }

    /// A hedge can overtake the first try, which must then wait for it just as long.
    pub fn share_wait<'a>(&self, others: impl Iterator<Item = &'a mut Self>) {
        let State::Reserving(ours) = &self.state else { return };
        if !self.terms.is_later_try {
            return;
        }
        for other in others.filter(|it| it.terms.request == self.terms.request) {
            if let State::Reserving(theirs) = &mut other.state {
                theirs.wait_until = theirs.wait_until.max(ours.wait_until);
            }
        }
    }

    /// The client request of which this is a retry or hedge by the router, if it is one.
    pub fn later_try_of(&self) -> Option<u64> {
        self.terms.request.filter(|_| self.terms.is_later_try)
    }

    /// Another try of `request` has had a replay. So the request has run, and if this is one of its
    /// tries it must not pass unprotected, whatever becomes of its own reserve.
    pub fn forbid_pass(&mut self, request: u64) {
        if let State::Reserving(reserving) = &mut self.state
            && self.terms.request == Some(request)
        {
            reserving.ledger_works = true;
        }
    }

    /// What it is asking for, if another claim's replay would do and it owes no release.
    pub fn replay_key(&self) -> Option<ReplayKey> {
        let State::Reserving(reserving) = &self.state else { return None };
        if reserving.in_doubt { None } else { self.terms.replay_key() }
    }

    /// Waits for another claim's replay. That there is one shows that the ledger works, and that the
    /// request has run.
    pub fn follow(&mut self) {
        if let State::Reserving(reserving) = &mut self.state {
            reserving.ledger_works = true;
            self.turn = Turn::Following;
        }
    }

    pub fn restart_timeout(&mut self, now: Time) {
        if let State::Reserving(reserving) = &mut self.state {
            reserving.deadline = now + reserving.timeout;
        }
    }

    pub fn tick(&mut self, now: Time) -> Option<Ruling> {
        if matches!(self.turn, Turn::Resting { until } if now >= until) {
            self.turn = Turn::Due;
        }
        match &self.state {
            State::Reserving(reserving) if now >= reserving.deadline => {
                Some(self.lose(Loss::Unanswered, now))
            }
            _ => None,
        }
    }

    /// Takes the ledger's answer to the operation that left at `sent_at`.
    pub fn hear(
        &mut self,
        outcome: Answer,
        sent_at: Time,
        now: Time,
        report: &mut Report,
    ) -> Option<Ruling> {
        if let Ok(Outcome::Failed { failure, detail }) = &outcome {
            let (record, detail) = (&self.terms.record, note(detail.as_bytes()));
            let message = format_args!("the ledger failed on {record}: {failure:?}: {detail}");
            report.warn_of(Topic::LedgerItem, &detail, now, message);
        }
        if outcome == Ok(Outcome::NotOwner) && !matches!(self.state, State::Reserving(_)) {
            report.stats.event(Event::OwnershipLost);
            let message =
                format_args!("record {} was taken over or has expired", self.terms.record);
            report.warn(Topic::OwnershipLost, now, message);
        }
        match self.state {
            State::Reserving(_) => self.hear_reserve(outcome, sent_at, now, report),
            State::Owned => {
                self.hear_renewal(outcome.ok(), sent_at, now, report);
                None
            }
            State::Settling { .. } => self.hear_write(outcome.ok(), now, report),
        }
    }

    fn hear_renewal(
        &mut self,
        outcome: Option<Outcome>,
        sent_at: Time,
        now: Time,
        report: &mut Report,
    ) {
        match outcome {
            Some(Outcome::Done) => {
                report.stats.event(Event::LeaseRenewed);
                self.rest_until_renewal(sent_at);
            }
            Some(Outcome::NotOwner) => {
                self.show_lease_end(Time::ZERO);
                self.turn = Turn::Resting { until: Time::MAX };
            }
            _ => self.retry(now),
        }
    }

    fn hear_write(
        &mut self,
        outcome: Option<Outcome>,
        now: Time,
        report: &mut Report,
    ) -> Option<Ruling> {
        let State::Settling { settlement, give_up_at } = &mut self.state else { return None };
        let refused = matches!(outcome, Some(Outcome::Failed { failure: Failure::Invalid, .. }));
        let full = matches!(outcome, Some(Outcome::Failed { failure: Failure::Full, .. }));
        match (outcome, settlement) {
            (Some(Outcome::Done | Outcome::NotOwner), _) => {}
            // That the request ran matters more than what it answered.
            (_, Settlement::Complete { response, charge })
                if response.payload.is_some() && (refused || full) =>
            {
                (response.payload, *charge) = (None, None);
                report.stats.event(Event::WriteRetried);
                self.retry(now);
                return None;
            }
            _ if refused || now >= *give_up_at => {
                report.stats.event(Event::WriteDropped);
                let message = format_args!("gave up settling record {}", self.terms.record);
                report.warn(Topic::WriteDropped, now, message);
            }
            _ => {
                report.stats.event(Event::WriteRetried);
                self.retry(now);
                return None;
            }
        }
        self.turn = Turn::Finished;
        Some(Ruling::Written)
    }

    fn write(&mut self, settlement: Settlement, now: Time) {
        self.state = State::Settling { settlement, give_up_at: now + WRITE_PATIENCE };
        self.failures = 0;
        if self.turn != Turn::Queued {
            self.turn = Turn::Due;
        }
    }

    /// The lease began no earlier than its operation left, and survives two lost renewals.
    fn rest_until_renewal(&mut self, sent_at: Time) {
        self.failures = 0;
        self.show_lease_end(sent_at + self.terms.reserve.lease);
        self.turn = Turn::Resting { until: sent_at + self.terms.reserve.lease / 3 };
    }

    fn show_lease_end(&self, end: Time) {
        if let Some(lease_end) = &self.terms.lease_end {
            lease_end.set(end);
        }
    }

    /// The first retry leaves at once, because the usual cause is one closed connection.
    fn retry(&mut self, now: Time) {
        self.turn = match self.failures {
            0 => Turn::Due,
            failures => Turn::Resting { until: now + backoff(failures) },
        };
        self.failures = self.failures.saturating_add(1);
    }

    fn count(&self, settlement: &Settlement, now: Time, report: &mut Report) {
        let event = match settlement {
            Settlement::Complete { response: Response { payload: Some(payload), .. }, .. } => {
                report.stats.sample(Histogram::StoredSize, payload.len());
                Event::Completed
            }
            Settlement::Complete { .. } => Event::CompletedWithoutBody,
            Settlement::Release => Event::Released,
            Settlement::Abandon { cause } => {
                let message =
                    format_args!("the outcome of {} is unknown: {cause}", self.terms.record);
                report.warn_of(Topic::OutcomeUnknown, cause, now, message);
                Event::Abandoned
            }
        };
        report.stats.event(event);
    }
}

/// The pause before try number `tries + 1`.
fn backoff(tries: u32) -> Duration {
    FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(tries.saturating_sub(1))).min(MAX_BACKOFF)
}
