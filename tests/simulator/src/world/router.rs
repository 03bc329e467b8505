//! Envoy's router. In front of a stand-in it may try a client's request several times, one try after
//! another or side by side. All tries share the request's headers and its filter state.

use std::collections::BTreeMap;

use bytes::Bytes;
use policy::headers::Headers;

use super::World;
use super::client::Client;
use super::stream::Stream;
use crate::caller::Guard;
use crate::dice::Dice;
use crate::history::{Delivery, Intent, Ms, Request, RequestId, WorkerId};
use crate::policy::Placement;

/// The longest that the router waits before it tries again.
const LONGEST_BACKOFF: Ms = 25;

/// A route's retries, which follow a status from 500 up, or a timeout.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    retries: usize,
    per_try_timeout: Option<Ms>,
    /// A try that has timed out goes on beside the next.
    hedges: bool,
}

/// One request of a client's, with all the tries at it.
pub struct Downstream {
    /// The client is here until it has had its answer, or has left.
    pub client: Option<Client>,
    pub headers: Headers,
    /// Without a body, the upload never ends.
    pub body: Option<Bytes>,
    pub filter_state: BTreeMap<String, Bytes>,
    pub tries: Vec<RequestId>,
    /// The router has yet to choose the try whose response the client gets.
    pub is_routing: bool,
    retry: RetryPolicy,
    /// A try waits for its backoff to pass.
    is_backing_off: bool,
}

impl RetryPolicy {
    pub const NONE: Self = Self { retries: 0, per_try_timeout: None, hedges: false };

    pub fn roll(dice: &mut Dice) -> Self {
        if dice.percent(50) {
            return Self::NONE;
        }
        Self {
            retries: 1 + dice.below(3),
            per_try_timeout: dice.pick(&[None, Some(3), Some(10), Some(50), Some(400)]),
            hedges: dice.percent(50),
        }
    }
}

impl World {
    /// A client's request reaches a proxy. Returns the first try.
    pub(super) fn accept(
        &mut self,
        proxy: usize,
        intent: Intent,
        client: Client,
        headers: Headers,
        body: Option<Bytes>,
        mut retry: RetryPolicy,
    ) -> RequestId {
        let worker = self.choose_worker(proxy);
        // A filter before the router sees each request once.
        if self.workers[worker].setup.placement != Placement::StandIn {
            retry = RetryPolicy::NONE;
        }
        self.downstreams.push(Downstream {
            client: Some(client),
            headers,
            body,
            filter_state: BTreeMap::new(),
            tries: Vec::new(),
            is_routing: retry.retries > 0,
            retry,
            is_backing_off: false,
        });
        self.start_try(self.downstreams.len() - 1, worker, intent)
    }

    pub(super) fn downstream(&mut self, id: RequestId) -> &mut Downstream {
        &mut self.downstreams[self.streams[id].downstream]
    }

    /// The headers of a response have passed the filter. Returns whether the client is to get it.
    pub(super) fn route_response(&mut self, id: RequestId, status: u16) -> bool {
        let downstream = self.downstream(id);
        if !downstream.is_routing {
            return true;
        }
        if status >= 500 && !self.streams[id].is_hedged {
            self.retry(id);
        }
        if status >= 500 && self.has_other_tries(id) {
            self.close(id);
            return false;
        }
        self.end_routing_with(id);
        true
    }

    /// The client gets the response to `id`, so the router resets every other try.
    pub(super) fn end_routing_with(&mut self, id: RequestId) {
        for other in self.downstream(id).tries.clone() {
            if other != id {
                self.close(other);
            }
        }
        self.downstream(id).is_routing = false;
    }

    /// Whether a try other than `id` is open, or is about to start.
    pub(super) fn has_other_tries(&self, id: RequestId) -> bool {
        let downstream = &self.downstreams[self.streams[id].downstream];
        let is_open = |other: &RequestId| *other != id && !self.streams[*other].closed;
        downstream.is_backing_off || downstream.tries.iter().any(is_open)
    }

    fn start_try(&mut self, index: usize, worker: WorkerId, intent: Intent) -> RequestId {
        let id = self.history.requests.len();
        let (downstream, setup) = (&mut self.downstreams[index], &self.workers[worker].setup);
        downstream.tries.push(id);
        let per_try_timeout = downstream.retry.per_try_timeout;
        let request = Request {
            intent,
            first_try: downstream.tries[0],
            placement: setup.placement,
            worker,
            policy: setup.routes[intent.key.route],
            probe: downstream.client.is_some_and(|client| client.is_probe),
            sent_at: self.now,
            guard_row: None,
            forwarded: None,
            execution: None,
            visible_at: None,
            witnessed: None,
            streamed: None,
            reading: None,
            received_whole: false,
            unpausable_end: false,
            charged: 0,
            hogged: None,
            crowded_out_at: None,
            delivery: Delivery::default(),
            answer: None,
            exchanges: Vec::new(),
            heard: Vec::new(),
        };
        self.history.by_key.entry(intent.key).or_default().push(id);
        if let Some(guard) = Guard::of(&request) {
            self.history.by_guard.entry(guard).or_default().push(id);
        }
        self.history.requests.push(request);
        self.streams.push(Stream::new(index));
        self.workers[worker].open_streams += 1;
        self.on(worker, 0, move |world| {
            world.start_upload(id);
            if let Some(timeout) = per_try_timeout {
                world.on(worker, timeout, move |world| world.time_out(id));
            }
        });
        id
    }

    fn time_out(&mut self, id: RequestId) {
        if self.streams[id].closed || !self.downstream(id).is_routing {
            return;
        }
        self.retry(id);
        if self.downstream(id).retry.hedges {
            self.streams[id].is_hedged = true;
        } else {
            self.close(id);
        }
    }

    /// Starts the try after `id`, if the route allows one more and none is about to start.
    fn retry(&mut self, id: RequestId) {
        let downstream = self.downstream(id);
        if downstream.retry.retries == 0 || downstream.is_backing_off {
            return;
        }
        downstream.retry.retries -= 1;
        downstream.is_backing_off = true;
        let Request { worker, intent, .. } = self.history.requests[id];
        // The request keeps its worker's configuration alive meanwhile.
        self.workers[worker].open_streams += 1;
        let backoff = self.dice.span(LONGEST_BACKOFF);
        self.on(worker, backoff, move |world| {
            world.workers[worker].open_streams -= 1;
            world.downstream(id).is_backing_off = false;
            if world.downstream(id).is_routing {
                world.start_try(world.streams[id].downstream, worker, intent);
            }
        });
    }
}
