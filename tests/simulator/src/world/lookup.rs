//! The backend's books, and its lookup. It keeps the promise that a lookup rests on, and no more:
//! an effect may stay unseen until the route's horizon.

use engine::{Call, CallEnd};
use idempotency_filter::envoy::CallId;
use policy::headers::Headers;
use policy::reply::LOCAL_REPLY;

use super::World;
use super::backend::call_end;
use crate::caller::{self, TENANT};
use crate::fault::Fault;
use crate::history::{Asked, DECLARED, Message, Ms, RequestId, WorkerId};
use crate::policy::LOOKUP_TIMEOUT;

/// Every answer of the backend's has this, and none that Envoy makes for a call.
pub const SERVED: (&str, &str) = ("x-envoy-upstream-service-time", "1");

impl World {
    /// By when a request's effect must show.
    fn horizon(&self, id: RequestId) -> Option<Ms> {
        let request = &self.history.requests[id];
        Some(request.forwarded?.at + request.policy.horizon?)
    }

    /// A proxy that was paused has sent the request so late that the backend drops it.
    pub(super) fn is_past_horizon(&self, id: RequestId) -> bool {
        self.horizon(id).is_some_and(|horizon| self.now >= horizon)
    }

    pub(super) fn commit(&mut self, id: RequestId) {
        let Some(horizon) = self.horizon(id) else { return };
        let mut at = self.now;
        if self.strikes(Fault::LateCommit) {
            at += self.dice.up_to(horizon - at);
        }
        if self.strikes(Fault::StaleReplica) {
            at = horizon - self.dice.span(horizon - at);
        }
        let request = &mut self.history.requests[id];
        request.visible_at = request.had_effect().then_some(at);
    }

    /// The books are read at once, so the longer the answer takes, the staler it is.
    pub(super) fn look_up(&mut self, worker: WorkerId, number: u64, call: &Call) {
        let about: RequestId = call.headers.number("x-request-id").expect("it names an attempt");
        let intent = self.history.requests[about].intent;
        let key = intent.key;
        let path = format!("/route-{}/by-key/{}", key.route, caller::key_text(key.text));
        assert_eq!(call.headers.get(":method"), Some(&b"GET"[..]));
        assert_eq!(call.headers.get(":path"), Some(path.as_bytes()), "it asks about another key");
        let mut caller = Headers::default();
        caller::introduce(intent, &mut caller);
        let by_its_caller =
            ["authorization", TENANT].iter().all(|name| call.headers.get(name) == caller.get(name));

        let lookup = self.workers[worker].setup.routes[key.route].lookup;
        let by_status = lookup.expect("the route has a lookup").by_status;
        let slow = self.strikes(Fault::LookupSlow);
        let delay = if slow { self.dice.span(LOOKUP_TIMEOUT + 500) } else { self.dice.up_to(5) };
        let (answer, end) = if delay >= LOOKUP_TIMEOUT {
            ("no answer", bare(504, &[]))
        } else if self.strikes(Fault::LookupFails) {
            ("no answer", self.misleading_answer(by_status))
        } else {
            self.read_books(about, by_status)
        };
        let delay = delay.min(LOOKUP_TIMEOUT);
        let (at, ends_at) = (self.now, self.now + delay);
        self.history.lookups.push(Asked { worker, about, by_its_caller, at, ends_at, answer });
        self.on(worker, delay, move |world| {
            let now = world.clock();
            world.workers[worker].call_ended(CallId::Lookup(number), end, now);
            world.obey(worker);
        });
    }

    fn read_books(&mut self, about: RequestId, by_status: bool) -> (&'static str, CallEnd) {
        let declares = !by_status || self.dice.percent(30);
        let lost = &self.history.requests[about];
        let found = self.history.requests_for(lost.intent.key).find(|(_, request)| {
            lost.repeats(request)
                && lost.has_caller_of(request)
                && request.visible_at.is_some_and(|at| at <= self.now)
        });
        let (answer, mut message) = match found.map(|(_, request)| request.finding()) {
            Some(Some(found)) => ("executed", found),
            Some(None) => {
                return ("executed", bare(200, &[SERVED, (DECLARED, "executed-no-store")]));
            }
            None => ("not-executed", empty(404, &[])),
        };
        message.headers.push(SERVED.0, SERVED.1);
        if declares {
            message.headers.push(DECLARED, answer);
        }
        (answer, call_end(message))
    }

    fn misleading_answer(&mut self, by_status: bool) -> CallEnd {
        match self.dice.below(if by_status { 5 } else { 7 }) {
            0 => CallEnd::Reset,
            1 => bare(self.dice.pick(&[401, 500, 503]), &[SERVED]),
            2 => bare(self.dice.pick(&[200, 404]), &[SERVED, (DECLARED, "unknown")]),
            3 | 4 => bare(404, &[SERVED, (LOCAL_REPLY, "0 0 route_not_found")]),
            // Another handler, which the settings must then not believe.
            _ => bare(self.dice.pick(&[200, 404]), &[SERVED]),
        }
    }
}

fn empty(status: u16, headers: &[(&str, &str)]) -> Message {
    Message { status, headers: Headers::from_iter(headers.iter().copied()), body: "".into() }
}

fn bare(status: u16, headers: &[(&str, &str)]) -> CallEnd {
    call_end(empty(status, headers))
}
