//! Runs one engine: gives it events and the time, and carries out its actions.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::task::{Poll, Waker};

use engine::stats::Usage;
use engine::{Action, Arrival, CallId, Engine, Event, Fate, StreamAction, StreamId, TICK, Time};
use policy::config::Config;
use policy::headers::Headers;
use policy::peer::Peer;
use policy::route::Route;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use crate::calls::{self, LedgerClient};
use crate::client::Pool;
use crate::worker::Shared;

/// All engines count time from here, since each reads the ends of the others' leases.
static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Driver {
    pub upstream: Rc<Pool>,
    pub ledger: LedgerClient,
    engine: RefCell<Engine>,
    shared: Arc<Shared>,
    /// The actions that each open stream has yet to take.
    inboxes: RefCell<HashMap<StreamId, Inbox>>,
    next_stream: Cell<u32>,
    is_ticking: Cell<bool>,
    has_flush_timer: Cell<bool>,
}

#[derive(Default)]
struct Inbox {
    actions: VecDeque<StreamAction>,
    waker: Option<Waker>,
}

/// One request, as the engine knows it. Dropping this tells the engine that the client is gone.
pub struct Stream {
    driver: Rc<Driver>,
    id: StreamId,
}

impl Driver {
    pub fn new(config: Config, shared: Arc<Shared>, upstream: Rc<Pool>) -> Rc<Self> {
        let ledger = LedgerClient::new(&shared.ledger, &config.ledger);
        let mut engine = Engine::streaming(config, rand::random(), shared.live_responses.clone());
        if matches!(ledger, LedgerClient::Inside { .. }) {
            engine.send_eagerly();
        }
        shared.metrics.show_routes(engine.route_counters());
        Rc::new(Self {
            upstream,
            ledger,
            engine: engine.into(),
            shared,
            inboxes: RefCell::default(),
            next_stream: Cell::new(0),
            is_ticking: Cell::new(false),
            has_flush_timer: Cell::new(false),
        })
    }

    /// The route that protects a request, and the edits that it needs even if there is none.
    pub fn route(self: &Rc<Self>, head: &mut Headers) -> (Option<Route>, Vec<Action>) {
        let mut engine = self.engine.borrow_mut();
        let route = engine.route(StreamId(self.next_stream.get()), head, || STARTED.elapsed());
        self.keep_time(&engine);
        (route, engine.take_actions())
    }

    pub fn begin(
        self: &Rc<Self>,
        route: Route,
        head: Headers,
        has_body: bool,
        peer: &dyn Peer,
    ) -> Stream {
        let id = StreamId(self.next_stream.replace(self.next_stream.get().wrapping_add(1)));
        self.inboxes.borrow_mut().insert(id, Inbox::default());
        let arrival = Arrival { end: !has_body, reply_waits: true, ..Arrival::default() };
        self.with_engine(|engine, now| engine.begin(id, route, head, arrival, peer, now));
        Stream { driver: Rc::clone(self), id }
    }

    pub fn tell(self: &Rc<Self>, stream: StreamId, event: Event<'_>) {
        self.with_engine(|engine, now| engine.handle(stream, event, now));
    }

    /// Calls the engine, and carries out what it asks for.
    pub fn with_engine(self: &Rc<Self>, call: impl FnOnce(&mut Engine, Time)) {
        let actions = {
            let mut engine = self.engine.borrow_mut();
            call(&mut engine, STARTED.elapsed());
            self.keep_time(&engine);
            engine.take_actions()
        };
        for action in actions {
            self.carry_out(action);
        }
    }

    fn carry_out(self: &Rc<Self>, action: Action) {
        match action {
            Action::Stream(stream, action) => {
                if let Some(inbox) = self.inboxes.borrow_mut().get_mut(&stream) {
                    inbox.actions.push_back(action);
                    if let Some(waker) = inbox.waker.take() {
                        waker.wake();
                    }
                }
            }
            Action::Call(CallId::Backend(stream), call) => {
                spawn_local(calls::backend(Rc::clone(self), stream, call));
            }
            Action::Call(CallId::Lookup(id), call) => {
                spawn_local(calls::lookup(Rc::clone(self), id, call));
            }
            Action::Ledger { call, operations } => {
                spawn_local(calls::ledger(Rc::clone(self), call, operations));
            }
            // The task runs after all that are ready now, whose operations then share its call.
            Action::Wake => {
                let driver = Rc::clone(self);
                spawn_local(async move { driver.with_engine(Engine::flush) });
            }
        }
    }

    /// Starts whichever timers the engine needs and lacks.
    fn keep_time(self: &Rc<Self>, engine: &Engine) {
        if !self.is_ticking.get() && !engine.is_idle() {
            self.is_ticking.set(true);
            self.shared.busy_engines.spawn_local(Rc::clone(self).tick_until_idle());
        }
        if let Some(due) = engine.flush_due().filter(|_| !self.has_flush_timer.get()) {
            self.has_flush_timer.set(true);
            let driver = Rc::clone(self);
            spawn_local(async move {
                sleep_until(*STARTED + due).await;
                driver.has_flush_timer.set(false);
                driver.with_engine(Engine::flush);
            });
        }
    }

    async fn tick_until_idle(self: Rc<Self>) {
        let mut published = Usage::default();
        loop {
            sleep(TICK).await;
            self.with_engine(Engine::tick);
            let mut engine = self.engine.borrow_mut();
            self.shared.metrics.publish(engine.take_stats(), published, engine.usage());
            published = engine.usage();
            if engine.is_idle() {
                self.is_ticking.set(false);
                return;
            }
        }
    }
}

impl Stream {
    pub fn tell(&self, event: Event<'_>) {
        self.driver.tell(self.id, event);
    }

    /// The engine's next action for this stream, if it has one now.
    pub fn try_next(&self) -> Option<StreamAction> {
        self.driver.inboxes.borrow_mut().get_mut(&self.id)?.actions.pop_front()
    }

    pub async fn next(&self) -> StreamAction {
        poll_fn(|context| {
            if let Some(action) = self.try_next() {
                return Poll::Ready(action);
            }
            if let Some(inbox) = self.driver.inboxes.borrow_mut().get_mut(&self.id) {
                inbox.waker = Some(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.driver.inboxes.borrow_mut().remove(&self.id);
        self.tell(Event::Cancelled(Fate::Lost("the stream ended before its response".into())));
    }
}
