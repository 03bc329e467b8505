//! Asks the backend about attempts whose outcome is unknown, for the claims that have met them. A
//! record has one lookup out at most, and then a cooldown, so that a storm of retries reaches no backend.
//!
//! Invariant: a finding is about one attempt, and "it did not run" counts only if that attempt was
//! old enough before the question left.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ledger_protocol::{Attempt, AttemptId, RecordId, Response};
use policy::declared::Declared;
use policy::grpc;
use policy::headers::Headers;
use policy::key::Key;
use policy::lookup::Query;
use policy::replay::Recipient;
use policy::route::Route;

use super::action::{Action, Call, CallEnd, CallId, Fate, StreamId, Time};
use super::budget::Charge;
use super::capture::Capture;
use super::report::{Report, Topic, note};
use super::settle::Settlement;
use crate::stats::Event;

/// From the end of one lookup of a record to the start of the next.
const COOLDOWN: Duration = Duration::from_secs(1);

/// A request, as far as a lookup on its behalf needs it.
pub(super) struct LookupRequest {
    pub record: RecordId,
    pub route: Route,
    pub key: Key,
    pub headers: Headers,
    pub cluster: String,
    /// A lookup that outlasts its client still counts against the worker's limits.
    pub place: Rc<Charge>,
}

/// What a lookup has shown.
#[derive(Clone)]
pub(super) enum Finding {
    /// The charge is for the payload, if there is one.
    Ran {
        response: Response,
        charge: Option<Rc<Charge>>,
    },
    NotRun,
    /// It had not run, but may yet for this long.
    TooEarly(Duration),
    /// No answer came, so another lookup may yet tell.
    Failed,
    /// The backend has answered, and its answer settles nothing.
    Nothing,
}

struct PendingLookup {
    request: Rc<LookupRequest>,
    query: Query,
    attempt: AttemptId,
    /// From this time on, the attempt is old enough for "it did not run" to be believed.
    absent_from: Time,
}

struct Sent {
    lookup: Rc<PendingLookup>,
    at: Time,
    is_repeat: bool,
}

/// Why a lookup has settled nothing.
struct Unsettled {
    finding: Finding,
    /// The cause, for the operator.
    cause: String,
}

#[derive(Default)]
pub(super) struct Lookups {
    waiting: BTreeMap<StreamId, Rc<PendingLookup>>,
    out: BTreeMap<u64, Sent>,
    /// Until when each record may not be asked about.
    closed: BTreeMap<RecordId, Time>,
    next_call: u64,
}

impl Lookups {
    /// Has `stream` wait for a finding on `attempt`. Returns whether one will come.
    pub fn ask(
        &mut self,
        stream: StreamId,
        request: Rc<LookupRequest>,
        attempt: Attempt,
        now: Time,
    ) -> bool {
        let LookupRequest { route, key, headers, .. } = &*request;
        let request_id = note(attempt.request_id.as_bytes());
        let Some(query) = Query::new(route, key, headers, &request_id) else { return false };
        let absent_from = now + route.settings.absent_after().saturating_sub(attempt.age);
        self.waiting.insert(
            stream,
            Rc::new(PendingLookup { request, query, attempt: attempt.id, absent_from }),
        );
        true
    }

    pub fn leave(&mut self, stream: StreamId) {
        self.waiting.remove(&stream);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.closed.is_empty()
    }

    /// Adds the calls whose turn has come to `calls`.
    pub fn start(&mut self, now: Time, calls: &mut Vec<Action>) {
        self.closed.retain(|_, until| now < *until);
        let mut due = Vec::new();
        for lookup in self.waiting.values() {
            if let Entry::Vacant(entry) = self.closed.entry(lookup.request.record.clone()) {
                entry.insert(Time::MAX);
                due.push(Sent { lookup: Rc::clone(lookup), at: now, is_repeat: false });
            }
        }
        calls.extend(due.into_iter().map(|sent| self.send(sent)));
    }

    fn send(&mut self, sent: Sent) -> Action {
        let PendingLookup { request, query, .. } = &*sent.lookup;
        let call = Call {
            cluster: request.cluster.clone(),
            headers: query.headers.clone(),
            body: Bytes::new(),
            trailers: Headers::default(),
            timeout: request.route.settings.lookup.timeout,
        };
        self.next_call += 1;
        self.out.insert(self.next_call, sent);
        Action::Call(CallId::Lookup(self.next_call), Box::new(call))
    }

    /// Makes a lookup once more if its connection broke, and returns that call. A backend that has
    /// just answered 500 often closes the very connection that the lookup then takes.
    pub fn repeat(&mut self, call: u64, fate: &Fate, now: Time) -> Option<Action> {
        let sent = self.out.get(&call)?;
        let has_timed_out = now >= sent.at + sent.lookup.request.route.settings.lookup.timeout / 2;
        if *fate == Fate::Answered || sent.is_repeat || has_timed_out {
            return None;
        }
        let lookup = self.out.remove(&call)?.lookup;
        Some(self.send(Sent { lookup, at: now, is_repeat: true }))
    }

    /// The finding, with the streams that it is for.
    pub fn call_ended(
        &mut self,
        call: u64,
        fate: &Fate,
        end: CallEnd,
        now: Time,
        report: &mut Report,
    ) -> Option<(Finding, Vec<StreamId>)> {
        let Sent { lookup: asked, at: asked_at, .. } = self.out.remove(&call)?;
        let record = asked.request.record.clone();
        self.closed.insert(record.clone(), now + COOLDOWN);
        let finding =
            asked.read(fate, end, asked_at, now).unwrap_or_else(|Unsettled { finding, cause }| {
                let message = format_args!("the lookup of {record} settled nothing: {cause}");
                report.warn_of(Topic::Lookup, &cause, now, message);
                finding
            });
        report.stats.event(match finding {
            Finding::Ran { .. } => Event::LookupFound,
            Finding::NotRun => Event::LookupAbsent,
            Finding::TooEarly(_) => Event::LookupTooEarly,
            Finding::Failed | Finding::Nothing => Event::LookupFailed,
        });
        let answered = self.waiting.extract_if(.., |_, question| {
            question.request.record == record && question.attempt == asked.attempt
        });
        let streams = answered.map(|(stream, _)| stream).collect();
        Some((finding, streams))
    }
}

impl Unsettled {
    fn failed(cause: impl Into<String>) -> Self {
        Self { finding: Finding::Failed, cause: cause.into() }
    }

    fn for_good(cause: impl Into<String>) -> Self {
        Self { finding: Finding::Nothing, cause: cause.into() }
    }

    /// These statuses say that the same request may succeed later.
    fn by_status(status: u16, cause: String) -> Self {
        if matches!(status, 408 | 429 | 500 | 502..=504) {
            Self::failed(cause)
        } else {
            Self::for_good(cause)
        }
    }
}

impl PendingLookup {
    fn read(
        &self,
        fate: &Fate,
        end: CallEnd,
        asked_at: Time,
        now: Time,
    ) -> Result<Finding, Unsettled> {
        let (head, body) = match end {
            CallEnd::Response { headers, body } => (headers, body),
            CallEnd::Reset => return Err(Unsettled::failed("its response was cut off")),
            CallEnd::NotSent => return Err(Unsettled::for_good("lookup.cluster is unknown")),
            CallEnd::Misconfigured(cause) => return Err(Unsettled::for_good(&cause)),
            CallEnd::Unreachable(cause) => return Err(Unsettled::failed(cause)),
            CallEnd::NoRoom => {
                return Err(Unsettled::failed("lookup.cluster has no healthy host or no room"));
            }
        };
        let status: u16 = head.number(":status").unwrap_or_default();
        if *fate != Fate::Answered {
            let cause = format!("the proxy answered in the backend's place, with status {status}");
            return Err(Unsettled::by_status(status, cause));
        }
        let settings = &self.request.route.settings.lookup;
        let stored = settings.status.unwrap_or(status);
        match self.query.read(&head, settings) {
            Declared::Executed => self.found(stored, head, body),
            Declared::ExecutedNoStore => Ok(without_body(stored)),
            Declared::NotExecuted if asked_at >= self.absent_from => Ok(Finding::NotRun),
            Declared::NotExecuted => Ok(Finding::TooEarly(self.absent_from.saturating_sub(now))),
            Declared::Unknown => {
                let cause = format!("status {status}, and no Idempotency-Outcome that tells");
                Err(Unsettled::by_status(status, cause))
            }
        }
    }

    fn found(&self, status: u16, head: Headers, body: Bytes) -> Result<Finding, Unsettled> {
        let LookupRequest { route: Route { settings, .. }, headers, place, .. } = &*self.request;
        let is_grpc = settings.is_grpc(headers);
        let status = if is_grpc { 200 } else { status };
        let head = if is_grpc { grpc::as_response(head, &body, headers) } else { Some(head) };
        let Some(head) = head.filter(|_| body.len() <= settings.max_response_bytes) else {
            return Ok(without_body(status));
        };
        // Unlike a first response, this one can be had again when there is room.
        if place.account().hold_response(head.byte_size() + body.len()).is_none() {
            return Err(Unsettled::failed("the worker has no room for its response"));
        }
        // No signature goes with it: the retry's was made for another request, so nothing verified it.
        let capture = Capture::start(&head, settings, &Recipient::default(), place.account());
        Ok(match capture.whole(body).0 {
            Settlement::Complete { response, charge } => {
                Finding::Ran { response: Response { status, ..response }, charge }
            }
            _ => without_body(status),
        })
    }
}

fn without_body(status: u16) -> Finding {
    Finding::Ran { response: Response { status, payload: None }, charge: None }
}
