//! The filter's core, one per worker and configuration. It does no I/O and knows no proxy: events
//! and the time go in, and [`Action`]s come out. A host carries them out.
//!
//! Invariant: under `enforce`, a request moves towards the backend only after the ledger has said
//! that it won, or where a `"pass"` setting allows it.
//!
//! After every event the proxy must carry out [`Engine::take_actions`], in order. Calls are made
//! only by [`Engine::flush`], so that they belong to no stream and outlive their clients.
//!
//! This crate runs inside the filter, so nothing in it may panic.
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod action;
mod admission;
mod batcher;
mod budget;
mod capture;
mod claim;
mod claims;
mod coalesce;
mod flight;
mod handler;
mod health;
mod intake;
mod ledger_http;
mod lookups;
mod observe;
mod report;
mod response_end;
mod retried;
mod settle;
pub mod stats;
mod streaming;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ledger_protocol::{Outcome, Token};
use policy::config::{Config, LedgerFailure, Missing, Mode};
use policy::headers::Headers;
use policy::key_header::{self, Renaming};
use policy::labels;
use policy::peer::Peer;
use policy::problem::Problem;
use policy::route::Route;
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

pub use self::action::*;
use self::admission::{Exit, KeySource};
pub use self::budget::Charge;
use self::budget::{Account, Budget};
use self::claim::{Claim, Ruling};
use self::claims::Claims;
use self::flight::Flight;
use self::handler::{Context, Handler, Input, Step};
use self::intake::Intake;
pub use self::ledger_http::LedgerHttp;
use self::lookups::{Finding, Lookups};
pub use self::report::note;
use self::report::{Report, Topic};
pub use self::response_end::ResponseEnd;
use self::retried::KeptReplies;
use self::streaming::Streamer;
pub use self::streaming::{LiveResponses, Piece, Reader};
use crate::stats::{RouteCounter, RouteName, RouteNames, Stats, Usage};

/// How often [`Engine::tick`] is due. Only leases, retries and deadlines depend on it; a request
/// that meets no fault never waits for a tick.
pub const TICK: Duration = Duration::from_millis(20);

pub struct Engine {
    config: Config,
    random: ChaCha12Rng,
    budget: Budget,
    /// Each request's handler, and the route that it is counted under.
    flights: BTreeMap<StreamId, (Box<dyn Handler>, Arc<RouteName>)>,
    route_names: RouteNames,
    claims: Claims,
    lookups: Lookups,
    kept_replies: KeptReplies,
    /// Present if the host can stream the response to the filter's own call.
    live_responses: Option<LiveResponses>,
    /// The bytes to which replays may still be unpacked, until the proxy has taken those that were.
    room_to_unpack: usize,
    report: Report,
    actions: Vec<Action>,
    /// Calls to the backend, which wait for the next flush.
    calls: Vec<Action>,
    waking: bool,
}

impl Engine {
    /// `seed` must be secret and unique to this engine: owners' tokens are drawn from it.
    pub fn new(config: Config, seed: [u8; 32]) -> Self {
        Self {
            random: ChaCha12Rng::from_seed(seed),
            budget: Budget::new(&config.limits),
            flights: BTreeMap::new(),
            route_names: RouteNames::new(&config.routes),
            claims: Claims::new(&config.ledger),
            lookups: Lookups::default(),
            kept_replies: KeptReplies::default(),
            live_responses: None,
            room_to_unpack: config.limits.max_buffered_bytes,
            report: Report::default(),
            actions: Vec::new(),
            calls: Vec::new(),
            waking: false,
            config,
        }
    }

    /// An engine for a host that shows it the response to a call piece by piece, and can send a
    /// client's response in the same way. Engines that share `live_responses` let retries join each
    /// other's, and must be given the time by one clock.
    pub fn streaming(config: Config, seed: [u8; 32], live_responses: LiveResponses) -> Self {
        Self { live_responses: Some(live_responses), ..Self::new(config, seed) }
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        self.room_to_unpack = self.config.limits.max_buffered_bytes;
        std::mem::take(&mut self.actions)
    }

    pub fn take_stats(&mut self) -> Stats {
        std::mem::take(&mut self.report.stats)
    }

    /// Holds back no call to the ledger for the sake of a larger one. That suits a ledger in the same
    /// process.
    pub fn send_eagerly(&mut self) {
        self.claims.send_eagerly();
    }

    /// The counters that a host exports as zero from the start, so that a route which never matches
    /// shows. The others of [`Stats::by_route`] begin when they first count.
    pub fn route_counters(&self) -> &[RouteCounter] {
        &self.route_names.zeros
    }

    pub fn usage(&self) -> Usage {
        self.budget.usage()
    }

    /// Whether nothing is in progress or unpublished, so that ticks, or the engine, may stop.
    pub fn is_idle(&self) -> bool {
        self.flights.is_empty()
            && self.claims.is_idle()
            && self.lookups.is_idle()
            && self.budget.usage().bytes == 0
            && self.report.stats.is_empty()
    }

    /// The route that protects a request, whose `headers` include the pseudo-headers.
    ///
    /// A host must show every request here, protected or not, so that none keeps a header that
    /// only the filter may set.
    pub fn route(
        &mut self,
        stream: StreamId,
        headers: &mut Headers,
        now: impl FnOnce() -> Time,
    ) -> Option<Route> {
        for name in admission::take_forged(headers) {
            self.actions
                .push(Action::Stream(stream, StreamAction::RemoveRequestHeader(name.into())));
        }
        admission::route(&self.config, headers, &mut self.report, now)
    }

    /// Takes on a request for `route`.
    pub fn begin(
        &mut self,
        stream: StreamId,
        mut route: Route,
        mut headers: Headers,
        arrival: Arrival,
        peer: &dyn Peer,
        now: Time,
    ) {
        let handler = self.handler_for(&mut route, &headers);
        let is_grpc = route.settings.is_grpc(&headers);
        self.clear_key_header(stream, &mut route, &mut headers, arrival.attempt);
        let route_name = self.route_names.of(&route);
        let admitted = self.admit(stream, route, headers, peer, now);
        self.flights.insert(stream, (handler, route_name));
        self.feed(stream, Input::Admitted { admitted, arrival, is_grpc }, now);
    }

    /// The answer to a stream whose reply the proxy turns out to be unable to deliver.
    pub fn misconfigured(&mut self, cause: &str, now: Time) -> Problem {
        self.report.misconfigured(cause, now)
    }

    /// Logs a failure of the host's own, at the rate of the engine's warnings. `cause` must hold no
    /// key, credential or body.
    pub fn warn(&mut self, cause: &str, now: Time) {
        self.report.host_failure(cause, now);
    }

    pub fn handle(&mut self, stream: StreamId, event: Event<'_>, now: Time) {
        if let Event::RequestChunk(chunk) = &event
            && let Some(upload) =
                self.flights.get(&stream).and_then(|(handler, _)| handler.upload())
        {
            let (account, own) = (upload.charge.account().clone(), upload.charge.bytes());
            self.make_room(
                Some(stream),
                &account,
                own,
                Usage { requests: 0, bytes: chunk.len() },
                now,
            );
        }
        self.feed(stream, Input::Host(event), now);
    }

    /// When a ledger call that is being held back should leave, by a [`Self::flush`].
    pub fn flush_due(&self) -> Option<Time> {
        self.claims.send_due().filter(|_| !self.waking)
    }

    /// Answers [`Action::Wake`].
    pub fn flush(&mut self, now: Time) {
        self.waking = false;
        while self.claims.can_send(now) {
            if let Some((call, operations)) = self.claims.send(now) {
                self.actions.push(Action::Ledger { call, operations });
            }
        }
        self.actions.append(&mut self.calls);
    }

    pub fn ledger_call_ended(
        &mut self,
        call: u64,
        answer: Result<Vec<Outcome>, LedgerError>,
        now: Time,
    ) {
        let rulings = self.claims.call_ended(call, answer, now, &mut self.report);
        self.announce(rulings, now);
    }

    /// The fate is that of the response, if the call has one.
    pub fn lookup_ended(&mut self, call: u64, fate: &Fate, end: CallEnd, now: Time) {
        if let Some(again) = self.lookups.repeat(call, fate, now) {
            self.calls.push(again);
            return self.wake(now);
        }
        let ended = self.lookups.call_ended(call, fate, end, now, &mut self.report);
        let Some((finding, streams)) = ended else { return };
        let learn = |stream| Some((stream, self.claims.learn(stream, finding.clone(), now)?));
        let rulings = streams.into_iter().filter_map(learn).collect();
        self.announce(rulings, now);
    }

    pub fn tick(&mut self, now: Time) {
        let rulings = self.claims.tick(now);
        self.announce(rulings, now);
        let overdue = self.flights.iter().filter(|(_, (handler, _))| handler.is_overdue(now));
        for stream in overdue.map(|(stream, _)| *stream).collect::<Vec<_>>() {
            self.feed(stream, Input::Overdue, now);
        }
        self.budget.close_empty_accounts();
        self.report.tick(now);
    }

    /// A new flight, in the layer that its mode and its host need.
    fn handler_for(&self, route: &mut Route, request: &Headers) -> Box<dyn Handler> {
        if route.settings.mode == Mode::Observe {
            return observe::handler(&mut route.settings, self.live_responses.is_some());
        }
        let flight = Flight::new(Rc::clone(&route.settings));
        match &self.live_responses {
            Some(live) => {
                let is_unserved_grpc =
                    policy::grpc::is_related(request) && !route.settings.is_grpc(request);
                Box::new(Streamer::new(flight, live.clone(), self.config.limits, is_unserved_grpc))
            }
            None => Box::new(flight),
        }
    }

    /// Leaves nothing in `forward.key_header` but what the filter puts there.
    fn clear_key_header(
        &mut self,
        stream: StreamId,
        route: &mut Route,
        headers: &mut Headers,
        attempt: Try,
    ) {
        let was_forwarded = attempt != Try::First && key_header::restore(&route.settings, headers);
        // A key that is made of parts may have lost one to the renaming. It must not pass for no key.
        if was_forwarded && route.settings.key.missing == Missing::Pass {
            Rc::make_mut(&mut route.settings).key.missing = Missing::Reject;
        }
        for name in key_header::take_forged(&route.settings, headers) {
            // The earlier try shares this header, and may not have been sent yet.
            let is_in_use =
                was_forwarded && route.settings.forward.key_header.as_ref() == Some(&name);
            if !is_in_use {
                self.actions.push(Action::Stream(stream, StreamAction::RemoveRequestHeader(name)));
            }
        }
    }

    fn admit(
        &mut self,
        stream: StreamId,
        route: Route,
        mut headers: Headers,
        peer: &dyn Peer,
        now: Time,
    ) -> Result<Box<Intake>, Exit> {
        let (report, random) = (&mut self.report, &mut self.random);
        let (scope, key) = admission::check(&route, &mut headers, peer, random, report, now)?;
        let account = self.budget.account(&scope, peer);
        let peer_headers = route.settings.forward.headers.read(peer);
        let need = Usage { requests: 1, bytes: headers.byte_size() + peer_headers.byte_size() };
        self.make_room(None, &account, 0, need, now);
        if let Some((place, charge)) = account.admit(need.bytes) {
            let labels = labels::of(&route.settings, &headers, peer);
            let mut intake = Intake::new(route, scope, key, headers, place, charge, now)?;
            intake.peer_headers = peer_headers;
            intake.labels = labels;
            return Ok(intake);
        }
        // Writes that wait for a dead ledger fill the worker, and that is a ledger failure too.
        if route.settings.ledger_failure == LedgerFailure::Pass && self.claims.has_failed(now) {
            if let (KeySource::Sent(key) | KeySource::Generated(key), Mode::Enforce) =
                (&key, route.settings.mode)
            {
                let edits = StreamAction::rename_key(Renaming::new(&route.settings, key));
                self.actions.extend(edits.map(|edit| Action::Stream(stream, edit)));
            }
            return Err(Exit::LedgerFailed);
        }
        let message = format_args!("refusing requests at the limits: {:?}", self.budget.usage());
        self.report.warn(Topic::Overloaded, now, message);
        Err(Problem::OVERLOADED.into())
    }

    /// Turns away uploads that must yield to `account`, until `need` fits beside the `own` bytes of
    /// the request on `stream`. The heaviest caller's go first, and of those the oldest.
    fn make_room(
        &mut self,
        stream: Option<StreamId>,
        account: &Account,
        own: usize,
        need: Usage,
        now: Time,
    ) {
        while !account.has_room(own, need) {
            let yielding = self.flights.iter().filter_map(|(id, (handler, _))| {
                let upload = handler.upload().filter(|_| Some(*id) != stream)?;
                let theirs = upload.charge.account();
                theirs.yields(upload.age(now), account).then(|| (*id, theirs.load()))
            });
            let Some((id, _)) = yielding.rev().max_by(|a, b| a.1.total_cmp(&b.1)) else { return };
            self.feed(id, Input::Displaced, now);
        }
    }

    fn announce(&mut self, rulings: Vec<(StreamId, Ruling)>, now: Time) {
        for (stream, ruling) in rulings {
            let ruling = match ruling {
                Ruling::Unsettled(lookup, attempt) => {
                    if self.lookups.ask(stream, lookup, attempt, now) {
                        continue;
                    }
                    self.claims.learn(stream, Finding::Nothing, now)
                }
                ruling => Some(ruling),
            };
            if let Some(ruling) = ruling {
                self.feed(stream, Input::Ledger(ruling), now);
            }
        }
        self.lookups.start(now, &mut self.calls);
        self.wake(now);
    }

    /// Gives a flight one input, and takes the steps that it asks for.
    fn feed(&mut self, stream: StreamId, input: Input<'_>, now: Time) {
        let Some((handler, route_name)) = self.flights.get_mut(&stream) else { return };
        let route_name = Arc::clone(route_name);
        let timeout = self.config.ledger.timeout;
        let mut context = Context {
            now,
            ledger_timeout: timeout,
            body_timeout: self.config.limits.body_timeout,
            report: &mut self.report,
            kept_replies: &mut self.kept_replies,
            room_to_unpack: &mut self.room_to_unpack,
            steps: Vec::new(),
        };
        let interest = handler.interest();
        handler.handle(input, &mut context);
        if handler.interest() != interest {
            context.steps.push(Step::Act(StreamAction::Interest(handler.interest())));
        }
        if handler.is_over() {
            self.flights.remove(&stream);
        }
        for step in context.steps {
            match step {
                Step::Reserve(mut terms) => {
                    let mut token = Token([0; 16]);
                    self.random.fill_bytes(&mut token.0);
                    terms.reserve.token = token;
                    self.claims.open(stream, Claim::new(*terms, timeout, now));
                }
                Step::Withdraw => {
                    self.lookups.leave(stream);
                    self.claims.withdraw(stream, now);
                }
                Step::Settle(how) => self.claims.settle(stream, how, now, &mut self.report),
                Step::Call(call) => self.calls.push(Action::Call(CallId::Backend(stream), call)),
                Step::Count(counter, record) => {
                    self.report.stats.count_on(&route_name, counter);
                    self.actions.push(Action::Stream(stream, StreamAction::Log(counter, record)));
                }
                Step::Act(action) => self.actions.push(Action::Stream(stream, action)),
            }
        }
        self.wake(now);
    }

    /// Asks for a flush if a call could leave.
    fn wake(&mut self, now: Time) {
        if !self.waking && (!self.calls.is_empty() || self.claims.can_send(now)) {
            self.waking = true;
            self.actions.push(Action::Wake);
        }
    }
}
