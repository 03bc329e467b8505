//! Collects a request's body, and turns the whole request into the terms of a claim.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ledger_protocol::{CallerDigest, CallerHash, Guard, KeyHash, Labels, Reserve, Token};
use policy::config::{Duplicate, LedgerFailure, Missing, Settings, UnknownOutcome};
use policy::fingerprint::Fingerprint;
use policy::grpc;
use policy::headers::Headers;
use policy::identity::{self, Identity};
use policy::key::Key;
use policy::key_header::Renaming;
use policy::problem::Problem;
use policy::record;
use policy::replay::Recipient;
use policy::reply;
use policy::route::{Route, Target};
use policy::scope::{self, Scope};

use super::action::{Arrival, Call, StreamAction, Time, Try};
use super::admission::{Exit, KeySource, without_key};
use super::budget::Charge;
use super::claim::Terms;
use super::lookups::LookupRequest;
use super::report::note;

pub(super) struct Intake {
    /// For the headers and the body.
    pub charge: Charge,
    /// The values of `forward.headers`, which only the filter's own calls carry.
    pub peer_headers: Headers,
    pub labels: Labels,
    route: Route,
    scope: Scope,
    key: KeySource,
    headers: Headers,
    body: Vec<u8>,
    place: Charge,
    began_at: Time,
}

/// A request that has been read, as it waits for its reservation.
pub(super) struct Held {
    pub target: Target,
    /// The request itself, if the filter is to make the call. Otherwise the proxy has it.
    pub call: Option<Box<Call>>,
    /// For the proxy's copy of the request, if that goes on.
    pub renaming: Renaming,
    pub charge: Charge,
}

impl Intake {
    /// Refuses a body that is declared too large, before any of it is read.
    pub fn new(
        route: Route,
        scope: Scope,
        key: KeySource,
        headers: Headers,
        place: Charge,
        charge: Charge,
        now: Time,
    ) -> Result<Box<Self>, Exit> {
        let it = Self {
            route,
            scope,
            key,
            headers,
            peer_headers: Headers::default(),
            labels: Labels::default(),
            body: Vec::new(),
            place,
            charge,
            began_at: now,
        };
        it.check_length(it.headers.number("content-length").filter(|_| it.needs_body()))?;
        Ok(Box::new(it))
    }

    /// Tells the backend and the client of a key that the filter has made up.
    pub fn announce_key(&self, attempt: Try) -> Vec<StreamAction> {
        use StreamAction::{SetRequestHeader, SetResponseHeader};
        let settings = &self.route.settings.key;
        let Some(name) = settings.headers.first() else { return Vec::new() };
        match &self.key {
            KeySource::Generated(key) => [SetRequestHeader, SetResponseHeader]
                .map(|set| set(name.clone(), key.as_str().into()))
                .into(),
            // An earlier try may have put it there.
            KeySource::Sent(key)
                if attempt != Try::First && settings.missing == Missing::Generate =>
            {
                vec![SetResponseHeader(name.clone(), key.as_str().into())]
            }
            _ => Vec::new(),
        }
    }

    pub fn needs_body(&self) -> bool {
        let settings = &self.route.settings;
        settings.reads_body() || settings.forward.is_detached() || self.is_grpc()
    }

    /// Whether the request may go on down the proxy's chain, protected or not.
    pub fn may_forward(&self) -> bool {
        let settings = &self.route.settings;
        !settings.forward.is_detached()
            || settings.ledger_failure == LedgerFailure::Pass
            || (settings.key.in_body() && settings.key.missing != Missing::Reject)
    }

    fn is_grpc(&self) -> bool {
        self.route.settings.is_grpc(&self.headers)
    }

    pub fn age(&self, now: Time) -> Duration {
        now.saturating_sub(self.began_at)
    }

    pub fn add(&mut self, chunk: Vec<u8>) -> Result<(), Problem> {
        self.check_length(Some((self.body.len() + chunk.len()) as u64))?;
        if !self.charge.add_request(chunk.len()) {
            return Err(Problem::OVERLOADED);
        }
        if self.body.is_empty() {
            self.body = chunk;
        } else {
            self.body.extend_from_slice(&chunk);
        }
        if self.is_grpc() { grpc::check_partial_body(&self.body) } else { Ok(()) }
    }

    fn check_length(&self, length: Option<u64>) -> Result<(), Problem> {
        let limit = self.route.settings.max_request_bytes;
        if length > Some(limit as u64) {
            return Err(Problem::request_too_large(limit));
        }
        Ok(())
    }

    /// All that the record id and the fingerprint depend on has arrived.
    pub fn finish(
        mut self,
        trailers: Headers,
        arrival: &Arrival,
    ) -> Result<(Box<Terms>, Held, Recipient), Exit> {
        let (is_grpc, body) = (self.is_grpc(), Bytes::from(std::mem::take(&mut self.body)));
        if is_grpc {
            grpc::check_body(&body)?;
        }
        let Self {
            route, scope, key, mut headers, peer_headers, mut labels, place, charge, ..
        } = self;
        let settings = &route.settings;
        let key = match key {
            KeySource::Sent(key) | KeySource::Generated(key) => Some(key),
            KeySource::Body => None,
        };
        let Identity { key, fingerprint, recipient } =
            identity::of(settings, key, &headers, &scope, &body)?
                .ok_or_else(|| without_key(settings))?;
        let record = record::id(&route, &scope, &key);
        // A client may send its key in a label's header too, and a key is never stored.
        labels.values.retain(|_, value| value != key.as_str());
        let mut reserve = reserve(&route, &scope, &key, fingerprint, &headers, labels);
        let renaming = Renaming::new(settings, &key);
        let target = Target::of(&headers);
        let place = Rc::new(place);
        settings.forward.headers.apply(peer_headers, &mut headers);

        let mut lookup = None;
        if settings.lookup.path.is_some() && arrival.attempt == Try::AfterARun {
            // The router's own retry is owed the answer to its earlier try, so it asks nobody, and
            // must not take over in place of asking.
            reserve.take_over = false;
        } else if let Some(cluster) = lookup_cluster(settings) {
            lookup = Some(Rc::new(LookupRequest {
                record: record.clone(),
                route: route.clone(),
                key,
                headers: headers.clone(),
                cluster: cluster.clone(),
                place: Rc::clone(&place),
            }));
        }

        // Every end-to-end header goes along, trace context included.
        let call = settings.forward.cluster.clone().map(|cluster| {
            headers.remove_where(|name| reply::is_per_hop(name) || name == "expect");
            renaming.apply(&mut headers);
            if is_grpc {
                grpc::detach(&mut headers, settings.forward.timeout);
            }
            Box::new(Call { cluster, headers, body, trailers, timeout: settings.forward.timeout })
        });
        let terms = Terms {
            record,
            reserve,
            ttl: settings.ttl,
            wait: wait(settings, arrival.attempt),
            request: arrival.request,
            is_later_try: arrival.attempt != Try::First,
            lookup,
            place,
            lease_end: None,
        };
        Ok((Box::new(terms), Held { target, call, renaming, charge }, recipient))
    }
}

/// The first reserve for a request. The engine draws its token.
fn reserve(
    route: &Route,
    scope: &Scope,
    key: &Key,
    fingerprint: Fingerprint,
    headers: &Headers,
    labels: Labels,
) -> Reserve {
    let settings = &route.settings;
    let Fingerprint { whole, without_cookies } = fingerprint;
    let guard = scope::guard(route, scope, key, without_cookies.as_ref().unwrap_or(&whole));
    let without_cookies = without_cookies.map(|digest| digest.to_vec());
    Reserve {
        token: Token([0; 16]),
        fingerprint: whole,
        digest: Some(CallerDigest { without_cookies, ..scope.digest().clone() }),
        guard: guard.map(|hash| Guard { hash, ttl: settings.ttl }),
        lease: settings.lease,
        unknown_ttl: settings.unknown_ttl,
        take_over: settings.unknown_outcome == UnknownOutcome::Retry,
        tentative: true,
        inquire: false,
        disproved: None,
        caller: if scope.is_empty() { None } else { Some(CallerHash::of(scope.as_bytes())) },
        want_payload: settings.duplicate == Duplicate::Replay,
        key_hash: Some(KeyHash::of(key.as_str())),
        route: route.label(),
        request_id: request_id(settings, key, headers),
        labels,
    }
}

/// The request's id is stored and logged, which a key may never be. So it is left out if it is the key.
fn request_id(settings: &Settings, key: &Key, headers: &Headers) -> String {
    const HEADER: &str = "x-request-id";
    let id = headers.get(HEADER).unwrap_or_default();
    if settings.key.headers.iter().any(|name| name == HEADER) || id == key.as_str().as_bytes() {
        return String::new();
    }
    note(id)
}

/// The cluster to ask about an unknown attempt, if the route has a lookup.
fn lookup_cluster(settings: &Settings) -> Option<&String> {
    settings.lookup.path.as_ref()?;
    settings.lookup.cluster.as_ref().or(settings.forward.cluster.as_ref())
}

/// How long a request waits for an attempt that is in flight.
fn wait(settings: &Settings, attempt: Try) -> Duration {
    if attempt == Try::First || !settings.forward.is_detached() {
        return settings.wait;
    }
    // That attempt may be an earlier try of this very request, whose write follows its call.
    settings.wait.max(settings.forward.timeout + settings.lease)
}
