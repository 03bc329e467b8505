//! What happened in a run, as seen from outside the engine: at the clients, at the backend, on the
//! wire to the ledgers, and in the store. The checkers see nothing else.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use ledger_core::record::{Record, State};
use ledger_protocol::{Command, Outcome, Token};
use policy::headers::Headers;
use policy::reply::REPLAYED;

use crate::caller::{Guard, User};
use crate::fault::Fault;
use crate::policy::{Placement, Policy};

/// Virtual milliseconds: since the run began, or a span.
pub type Ms = u64;
/// An index into [`History::requests`].
pub type RequestId = usize;
/// An index into [`History::workers`].
pub type WorkerId = usize;
/// The hash that a guard's row is stored under.
pub type GuardId = [u8; 32];

/// The response header in which the backend names the request that it ran.
pub const EXECUTION: &str = "x-execution";
/// The one in which it declares an outcome.
pub const DECLARED: &str = "idempotency-outcome";
/// The one that marks its answer to a lookup.
pub const LOOKED_UP: &str = "x-looked-up";
/// The status of the stub's own response.
pub const STUB_STATUS: u16 = 599;

#[derive(Default)]
pub struct History {
    pub requests: Vec<Request>,
    pub by_key: BTreeMap<Key, Vec<RequestId>>,
    pub by_guard: BTreeMap<Guard, Vec<RequestId>>,
    pub tokens: BTreeMap<Token, RequestId>,
    pub writes: BTreeMap<Key, Vec<Write>>,
    pub guard_writes: BTreeMap<GuardId, Vec<GuardWrite>>,
    /// The records of the batches that met a crash, or a store that failed or was slow.
    pub troubled: BTreeSet<Key>,
    /// The reserves that had won their record, and were on their way to its guard, when their ledger
    /// crashed or its store failed.
    pub cut_between_reservations: u64,
    pub workers: Vec<Life>,
    pub lookups: Vec<Asked>,
    pub faults: BTreeMap<Fault, u64>,
    /// Whether events were still coming long after the last fault.
    pub restless: bool,
    pub ended_at: Ms,
}

/// What has one record: a key on one route, under one credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub user: User,
    /// How often the user has renewed its token.
    pub credential: usize,
    /// The tenant, on a route whose `scope.with` names its header.
    pub scoped_tenant: Option<usize>,
    pub route: usize,
    pub text: usize,
}

/// What a client asks for, in each of its tries.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Intent {
    pub key: Key,
    /// The cookie of an anonymous visitor.
    pub visitor: usize,
    pub tenant: usize,
    pub amount: usize,
    /// The backend no longer accepts its token, and answers 401.
    pub expired: bool,
}

/// A request as the filter sees it. Each of the router's tries at a client's request is one.
pub struct Request {
    pub intent: Intent,
    /// The router's first try at the same client request, which may be this one.
    pub first_try: RequestId,
    pub placement: Placement,
    pub worker: WorkerId,
    pub policy: Policy,
    /// Sent after everything had time to settle.
    pub probe: bool,
    pub sent_at: Ms,
    /// The guard that its reserve asked for.
    pub guard_row: Option<GuardId>,
    pub forwarded: Option<Forwarded>,
    /// The backend's response, if it ran this request.
    pub execution: Option<Message>,
    /// From when a lookup finds that execution, if it had an effect.
    pub visible_at: Option<Ms>,
    /// What settles its record, and when its proxy had that. A response that comes in pieces does so
    /// with its headers, or with its end if its body is to be stored.
    pub witnessed: Option<(Ms, Witness)>,
    pub streamed: Option<Streamed>,
    pub reading: Option<Reading>,
    /// That response reached the proxy to its end.
    pub received_whole: bool,
    /// It ended with a chunk that is too large for Envoy to pause.
    pub unpausable_end: bool,
    /// The bytes that the worker took on when its detached call ended.
    pub charged: usize,
    /// For an upload that never ends: from when until when the filter held it.
    pub hogged: Option<(Ms, Ms)>,
    /// When the filter refused it for want of room.
    pub crowded_out_at: Option<Ms>,
    pub delivery: Delivery,
    /// A try that the router has given up has `Answer::None`.
    pub answer: Option<(Ms, Answer)>,
    /// Every copy of its operations that reached a ledger.
    pub exchanges: Vec<Exchange>,
    /// The outcomes that got back to the proxy.
    pub heard: Vec<(Ms, Verb, Outcome)>,
}

/// A backend's response that reached a native proxy in pieces.
#[derive(Clone, Copy)]
pub struct Streamed {
    pub began_at: Ms,
    /// Absent if the proxy crashed first.
    pub ended_at: Option<Ms>,
    /// It was cut off, or the call timed out.
    pub broke_off: bool,
}

/// A response that a native proxy sent to its client in pieces.
pub struct Reading {
    pub began_at: Ms,
    /// As far as the client has read it.
    pub got: Message,
    /// The proxy broke it off.
    pub is_broken: bool,
}

/// The way that a request and its answer took through Envoy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delivery {
    pub reached_stub: bool,
    pub reached_backend_without_body: bool,
    pub is_local_reply: bool,
    /// While its reply waited for the stub's body: the size of that reply, and the bytes that the
    /// worker was counting.
    pub waited_in_vm: Option<(usize, usize)>,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Forwarded {
    /// When the filter decided to.
    pub at: Ms,
    /// The filter has owned up to forwarding it without a reservation.
    pub unprotected: bool,
    /// What `Idempotency-Attempt` says, or 1.
    pub attempt: u32,
}

/// What the proxy learned of a forwarded request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Witness {
    NeverSent,
    Status,
    Nothing,
}

#[derive(Clone)]
pub struct Message {
    pub status: u16,
    pub headers: Headers,
    pub body: Bytes,
}

pub enum Answer {
    /// The client hung up, or was cut off.
    None,
    /// One of the filter's refusals, by its code.
    Problem(String),
    Replay(Message),
    Fresh(Message),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Reserve,
    Renew,
    Complete { with_body: bool },
    Release,
    Abandon,
    Confirm,
}

pub struct Exchange {
    pub verb: Verb,
    pub arrived_at: Ms,
    /// Absent if the ledger crashed first.
    pub outcome: Option<(Ms, Outcome)>,
}

/// One lookup.
pub struct Asked {
    pub worker: WorkerId,
    /// The attempt that it names.
    pub about: RequestId,
    /// Whether it came with the credentials and the tenant of that attempt.
    pub by_its_caller: bool,
    pub at: Ms,
    pub ends_at: Ms,
    pub answer: &'static str,
}

/// One commit in the store.
pub struct Write {
    pub at: Ms,
    /// Absent if there was no record, or it had expired.
    pub before: Option<Record>,
    pub after: Record,
    pub author: Author,
}

/// One commit of a guard's row.
pub struct GuardWrite {
    pub at: Ms,
    /// The record that it names.
    pub holder: Key,
    /// The request that took it, until that one is settled.
    pub owner: Option<RequestId>,
    pub expires_at: Ms,
}

/// A record that is neither released nor expired, from one write to the next.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub from: Ms,
    pub until: Ms,
    pub record: &'a Record,
    /// The request that reserved it last.
    pub request: RequestId,
}

pub enum Author {
    /// A ledger, while it ran these commands on the record.
    Batch(Vec<Command>),
    Operator,
}

/// One engine: a proxy's worker under one configuration.
#[derive(Default)]
pub struct Life {
    pub proxy: usize,
    pub crashed: bool,
    /// The spans in which it was paused, or a ledger call of its own was slow or failed.
    pub troubles: Vec<(Ms, Ms)>,
    /// The spans of the calls that the ledger, its store or the way there failed or delayed.
    pub ledger_failures: Vec<(Ms, Ms)>,
    pub max_requests: usize,
    /// It still held something when the run ended.
    pub busy_at_end: bool,
}

impl History {
    pub fn requests_for(&self, key: Key) -> impl Iterator<Item = (RequestId, &Request)> {
        self.by_key[&key].iter().map(|id| (*id, &self.requests[*id]))
    }

    /// The router's tries at the same client request as `id`, that one included.
    pub fn tries_with(&self, id: RequestId) -> impl Iterator<Item = (RequestId, &Request)> {
        let Request { intent, first_try, .. } = self.requests[id];
        self.requests_for(intent.key).filter(move |(_, it)| it.first_try == first_try)
    }

    pub fn writes_to(&self, key: Key) -> &[Write] {
        self.writes.get(&key).map_or(&[], Vec::as_slice)
    }

    pub fn versions(&self, key: Key) -> impl Iterator<Item = Version<'_>> {
        let writes = self.writes_to(key);
        writes.iter().enumerate().filter_map(|(index, Write { at, after, .. })| {
            let replaced_at = writes.get(index + 1).map_or(Ms::MAX, |next| next.at);
            Some(Version {
                from: *at,
                until: replaced_at.min(after.expires_at.cast_unsigned()),
                record: after,
                request: after.reservation()?.request_id.parse().expect("a request id"),
            })
        })
    }

    /// Whether the record of `key` was there all the time from `from` to `until`.
    pub fn stood(&self, key: Key, from: Ms, until: Ms) -> bool {
        let writes = self.writes_to(key);
        let Some(last) = writes.iter().rfind(|write| write.at <= until) else { return false };
        let is_live = |record: &Record| record.state != State::Tombstone;
        let mut meanwhile = writes.iter().filter(|write| (from..=until).contains(&write.at));
        is_live(&last.after)
            && until.cast_signed() < last.after.expires_at
            && meanwhile.all(|write| {
                let goes_on = write.before.as_ref().is_some_and(is_live) && !write.starts_anew();
                (goes_on || write.at == from) && is_live(&write.after)
            })
    }

    /// Whether the record under which request `id` was forwarded must still hold its guard at `time`.
    ///
    /// That is so for the life which `id` gave it, and for the life of a completion within that. A
    /// lookup's completion is written before its guard, so it counts only if no fault came between.
    pub fn is_guarded(&self, id: RequestId, time: Ms) -> bool {
        let request = &self.requests[id];
        let (key, Some(forwarded)) = (request.intent.key, request.protected()) else {
            return false;
        };
        let writes = || self.writes_to(key).iter().filter(|write| write.at <= time);
        let Some(own) = writes().rfind(|write| self.owner(&write.after) == Some(id)) else {
            return false;
        };
        let own_end = own.after.expires_at.cast_unsigned();
        let completes_in_time = |write: &Write| {
            matches!(write.after.state, State::Completed { .. })
                && (forwarded.at..own_end).contains(&write.at)
                && !(write.confirms() && self.troubled.contains(&key))
        };
        self.stood(key, forwarded.at, time) && (time < own_end || writes().any(completes_in_time))
    }

    /// The records whose requests have had this guard.
    pub fn keys_sharing(&self, guard: Option<Guard>) -> BTreeSet<Key> {
        let sharers = guard.iter().flat_map(|guard| &self.by_guard[guard]);
        sharers.map(|id| self.requests[*id].intent.key).collect()
    }

    /// When an operator first deleted the completed record of `key`, from `from` on.
    pub fn deleted_at(&self, key: Key, from: Ms) -> Option<Ms> {
        let mut writes = self.writes_to(key).iter();
        writes.find(|write| write.at >= from && write.deletes()).map(|write| write.at)
    }

    pub fn lookups_of(&self, key: Key) -> impl Iterator<Item = &Asked> {
        self.lookups.iter().filter(move |it| self.requests[it.about].intent.key == key)
    }

    /// When `id` joined another request's response, and whose. That is a replay which began before any
    /// ledger had been sent that response.
    pub fn joined(&self, id: RequestId) -> Option<(Ms, RequestId)> {
        let Reading { began_at, got, .. } = self.requests[id].reading.as_ref()?;
        let source = got.source()?;
        let is_replay = got.headers.contains(REPLAYED) && !got.headers.contains(LOOKED_UP);
        let mut exchanges = self.requests[source].exchanges.iter();
        let was_sent = exchanges
            .any(|it| matches!(it.verb, Verb::Complete { .. }) && it.arrived_at <= *began_at);
        (is_replay && !was_sent).then_some((*began_at, source))
    }

    /// The request whose token owns `record`.
    pub fn owner(&self, record: &Record) -> Option<RequestId> {
        Some(self.tokens[&record.reservation()?.owner?])
    }
}

impl Request {
    /// How it was forwarded, if that was under a reservation.
    pub fn protected(&self) -> Option<Forwarded> {
        self.forwarded.filter(|it| !it.unprotected && !self.policy.observe)
    }

    /// A backend that releases a key has done nothing, whether or not its proxy hears of it.
    pub fn had_effect(&self) -> bool {
        self.execution.as_ref().is_some_and(|it| !self.policy.releases(it))
    }

    /// Whether its policy is to store the backend's response, with the body.
    pub fn keeps_body(&self) -> bool {
        let fits = |it: &Message| it.body.len() <= self.policy.max_response_bytes;
        self.execution.as_ref().is_some_and(|it| self.policy.stores(it) && fits(it))
    }

    /// What a lookup that finds it answers, if it had an effect that may be shown again.
    pub fn finding(&self) -> Option<Message> {
        let mut found = self.execution.clone().filter(|_| self.had_effect())?;
        if found.headers.get(DECLARED) == Some(b"executed-no-store") {
            return None;
        }
        found.headers.remove_where(|name| ![EXECUTION, "set-cookie"].contains(&name));
        found.headers.push(LOOKED_UP, "true");
        Some(Message { status: 200, ..found })
    }

    /// When its proxy saw a status that releases the key.
    pub fn released_by_status(&self) -> Option<Ms> {
        let (at, _) = self.witnessed.filter(|(_, witness)| *witness == Witness::Status)?;
        self.policy.releases(self.execution.as_ref()?).then_some(at)
    }

    /// The operations that a ledger granted: each with its arrival and the time of its outcome.
    pub fn granted(&self) -> impl Iterator<Item = (Verb, Ms, Ms)> {
        self.exchanges.iter().filter_map(|exchange| match exchange.outcome {
            Some((at, Outcome::Won { .. } | Outcome::Done)) => {
                Some((exchange.verb, exchange.arrived_at, at))
            }
            _ => None,
        })
    }

    /// The earliest that its lease can end, by the grants made up to `time`.
    pub fn lease_end(&self, time: Ms) -> Ms {
        let grants = self
            .granted()
            .filter(|(verb, _, at)| matches!(verb, Verb::Reserve | Verb::Renew) && *at <= time);
        grants.map(|(_, arrived_at, _)| arrived_at + self.policy.lease).max().unwrap_or(0)
    }

    /// When a ledger first acknowledged its response.
    pub fn completed_at(&self) -> Option<Ms> {
        let completes = self.granted().filter(|(verb, ..)| matches!(verb, Verb::Complete { .. }));
        completes.map(|(.., at)| at).min()
    }

    /// The earliest that its stored response can expire, if it ever sent one.
    pub fn response_expiry(&self) -> Option<Ms> {
        let first = self.exchanges.iter().find(|it| matches!(it.verb, Verb::Complete { .. }))?;
        Some(first.arrived_at + self.policy.ttl)
    }

    pub fn let_go(&mut self, now: Ms) {
        self.hogged = self.hogged.map(|(from, until)| (from, until.min(now)));
    }

    pub fn asked(&self, verb: Verb) -> bool {
        self.exchanges.iter().any(|exchange| exchange.verb == verb)
    }

    /// Whether its route must take `other` for the same request.
    pub fn repeats(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.intent, other.intent);
        ours.key == theirs.key && (ours.amount == theirs.amount || !self.policy.fingerprint)
    }

    /// Whether nothing that names a caller differs between it and `other`.
    pub fn has_caller_of(&self, other: &Self) -> bool {
        let caller = |it: Intent| (it.key.user, it.key.credential, it.tenant, it.visitor);
        caller(self.intent) == caller(other.intent)
    }
}

impl Version<'_> {
    /// Whether it was completed or unknown at some time up to `time`.
    pub fn is_settled_by(&self, time: Ms) -> bool {
        let State::Reserved(reservation) = &self.record.state else { return true };
        let lease_end = self.record.expires_at - reservation.unknown_ttl;
        reservation.cause.is_some() || lease_end <= self.until.min(time).cast_signed()
    }
}

impl Write {
    /// Whether an operator deletes a completed record.
    pub fn deletes(&self) -> bool {
        let before = self.before.as_ref().map(|record| &record.state);
        matches!((&self.author, before), (Author::Operator, Some(State::Completed { .. })))
            && self.after.state == State::Tombstone
    }

    /// Whether it holds both the release of a record and the first attempt of the next. A batch that has
    /// the two writes no tombstone between them.
    fn starts_anew(&self) -> bool {
        let before = self.before.as_ref().and_then(Record::reservation);
        let (Author::Batch(commands), Some(before), Some(after)) =
            (&self.author, before, self.after.reservation())
        else {
            return false;
        };
        let mut sent = commands.iter().map(Verb::of);
        let is_released =
            sent.any(|(verb, token)| verb == Verb::Release && Some(token) == before.owner);
        is_released && after.attempt == 1 && after.owner != before.owner
    }

    /// Whether it stores what a lookup found.
    pub fn confirms(&self) -> bool {
        let is_resolved =
            self.after.reservation().is_some_and(|reservation| reservation.resolution.is_some());
        is_resolved && !matches!(self.author, Author::Operator)
    }

    /// Whether it is of an attempt that took over because a lookup found nothing.
    pub fn follows_disproof(&self) -> bool {
        self.after.reservation().is_some_and(|reservation| reservation.cleared)
    }
}

impl Message {
    /// Its headers with its status, as a host shows them.
    pub fn head(&self) -> Headers {
        let mut head = self.headers.clone();
        head.push(":status", self.status.to_string());
        head
    }

    /// The request whose execution made this response.
    pub fn source(&self) -> Option<RequestId> {
        self.headers.number(EXECUTION)
    }
}

impl Verb {
    pub fn of(command: &Command) -> (Self, Token) {
        match command {
            Command::Reserve(reserve) => (Self::Reserve, reserve.token),
            Command::Renew { token, .. } => (Self::Renew, *token),
            Command::Complete { token, response, .. } => {
                (Self::Complete { with_body: response.payload.is_some() }, *token)
            }
            Command::Release { token } => (Self::Release, *token),
            Command::Abandon { token, .. } => (Self::Abandon, *token),
            Command::Confirm { token, .. } => (Self::Confirm, *token),
            Command::Check => unreachable!("the filter never checks"),
        }
    }
}

/// Whether the ledger says with `outcome` that another attempt has the key.
pub fn is_refusal(outcome: &Outcome) -> bool {
    matches!(
        outcome,
        Outcome::InFlight
            | Outcome::GuardInFlight
            | Outcome::Unknown
            | Outcome::Unsettled(_)
            | Outcome::Mismatch
            | Outcome::OtherCaller(_)
            | Outcome::Completed(_)
    )
}
