//! The engine under a host that streams: two engines of one process, with the ledger inside, on a
//! virtual clock. The host knows nothing but the actions that it gets.

mod cases {
    mod ending;
    mod joining;
    mod property;
    mod readers;
}

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use engine::stats::{self, Counter, Usage};
use engine::{
    Action, Arrival, CallEnd, CallId, Engine, Event, Fate, LiveResponses, Piece, Reader,
    StreamAction, StreamId, TICK, Time,
};
use ledger_core::plan::{Job, Plan};
use ledger_core::store::memory::{Capacity, Table};
use ledger_protocol::{Operation, Outcome};
use policy::config::proxy::{self, Flags};
use policy::config::testing::{Attributes, env, headers};
use policy::headers::Headers;
use policy::reply::{self, REPLAYED, Reply};
use serde_json::{Value, json};

const BODY: &[u8] = br#"{"id":1,"amount":1}"#;
const USUAL_HEADERS: Pairs = &[
    (":method", "POST"),
    (":authority", "shop.example"),
    (":path", "/orders"),
    ("content-type", "application/json"),
    ("authorization", "Bearer token"),
    ("idempotency-key", "order-1"),
];
const OK: Pairs = &[(":status", "200")];
const SECOND: Duration = Duration::from_secs(1);

type Pairs<'a> = &'a [(&'a str, &'a str)];
/// An index into [`Host::clients`], and the number of that client's stream.
type ClientId = usize;

struct Host {
    engines: [Engine; 2],
    store: Table,
    now: Time,
    clients: Vec<Client>,
    /// For each engine that the ledger keeps waiting, the calls that it has made meanwhile.
    stalled_calls: [Option<Vec<LedgerCall>>; 2],
    counted: Vec<(Counter, u32)>,
}

type LedgerCall = (u64, Vec<Operation>);

/// One request, and what its client has of the response.
#[derive(Default)]
struct Client {
    engine: usize,
    has_run: bool,
    has_left: bool,
    head: Option<Reply>,
    body: Vec<u8>,
    trailers: Headers,
    end: Option<End>,
    reader: Option<Reader>,
    /// Present while the reader has nothing for it.
    alarm: Option<Arc<Alarm>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Whole,
    Broken,
}

#[derive(Default)]
struct Alarm(AtomicBool);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Client {
    /// Takes one piece, and returns whether more may be at hand.
    fn read_piece(&mut self) -> bool {
        let Some(reader) = self.reader.as_mut().filter(|_| self.end.is_none()) else {
            return false;
        };
        let was_asleep = self.alarm.take().is_some_and(|it| !it.0.load(Ordering::Relaxed));
        let alarm = Arc::<Alarm>::default();
        let waker = Waker::from(Arc::clone(&alarm));
        let Poll::Ready(piece) = reader.poll_piece(&mut Context::from_waker(&waker)) else {
            self.alarm = Some(alarm);
            return false;
        };
        assert!(!was_asleep, "a piece came, and its reader was not woken");
        match piece {
            Piece::Data(data) => {
                assert!(!data.is_empty(), "an empty piece would be read for ever");
                self.body.extend_from_slice(&data);
            }
            Piece::Trailers(trailers) => self.trailers = trailers,
            Piece::End => self.end = Some(End::Whole),
            Piece::Broken => self.end = Some(End::Broken),
        }
        true
    }

    /// The body so far, and how it has ended.
    fn got(&self) -> (&str, Option<End>) {
        (str::from_utf8(&self.body).unwrap(), self.end)
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.as_ref()?.headers.get(name).map(|value| str::from_utf8(value).unwrap())
    }

    fn is_replayed(&self) -> bool {
        self.header(REPLAYED).is_some() && !self.has_run
    }

    fn problem_code(&self) -> String {
        let problem: Value = serde_json::from_slice(&self.body).expect("a refusal");
        problem["code"].as_str().unwrap().to_owned()
    }
}

impl Host {
    fn new(defaults: Value) -> Self {
        Self::configured(&json!({ "defaults": defaults }))
    }

    fn configured(document: &Value) -> Self {
        let (live, document) = (LiveResponses::default(), document.to_string());
        let start = |seed| match proxy::parse(document.as_bytes(), &env, &Flags::default()) {
            Ok((config, _)) => Engine::streaming(config, [seed; 32], live.clone()),
            Err(mistakes) => panic!("{}", mistakes[0]),
        };
        Self {
            engines: [1, 2].map(start),
            store: Table::new(Capacity::UNLIMITED),
            now: Time::ZERO,
            clients: Vec::new(),
            stalled_calls: [None, None],
            counted: Vec::new(),
        }
    }

    /// Sends the usual request.
    fn send(&mut self, engine: usize) -> ClientId {
        self.send_with(engine, &[], BODY)
    }

    /// `changes` replace the usual headers, and one with an empty value removes its header.
    fn send_with(&mut self, engine: usize, changes: Pairs, body: &[u8]) -> ClientId {
        let mut head = headers(USUAL_HEADERS);
        for (name, value) in changes {
            head.remove_where(|it| it == *name);
            if !value.is_empty() {
                head.push(name, *value);
            }
        }
        let (id, now) = (self.clients.len(), self.now);
        self.clients.push(Client { engine, ..Client::default() });
        let (engine, stream) = (&mut self.engines[engine], StreamId(id as u32));
        let route = engine.route(stream, &mut head, || now).unwrap();
        let arrival = Arrival { reply_waits: true, ..Arrival::default() };
        engine.begin(stream, route, head, arrival, &Attributes::default(), now);
        self.tell(id, Event::RequestChunk(body.into()));
        self.tell(id, Event::RequestEnd { trailers: Headers::default() });
        id
    }

    /// Sends the usual request to the first engine, and has the backend begin its response.
    fn begin_response(&mut self, head: Pairs) -> ClientId {
        let id = self.send(0);
        self.respond(id, head);
        id
    }

    fn respond(&mut self, id: ClientId, head: Pairs) {
        assert!(self.clients[id].has_run, "request {id} has not reached the backend");
        self.tell(id, Event::ResponseHead(Fate::Answered, &headers(head)));
    }

    fn write(&mut self, id: ClientId, chunk: impl AsRef<[u8]>) {
        self.tell(id, Event::ResponseChunk(chunk.as_ref()));
    }

    fn write_trailers(&mut self, id: ClientId, trailers: Pairs) {
        let mut named = Headers::default();
        reply::add_trailers(&mut named, headers(trailers));
        self.tell(id, Event::ResponseTrailers(&named));
    }

    fn end(&mut self, id: ClientId) {
        self.tell(id, Event::ResponseEnd);
    }

    fn break_off(&mut self, id: ClientId) {
        self.tell(id, Event::CallEnded(Fate::Lost("reset".into()), CallEnd::Reset));
    }

    fn respond_at_once(&mut self, id: ClientId, body: &[u8]) {
        let end = CallEnd::Response { headers: headers(OK), body: body.to_vec().into() };
        self.tell(id, Event::CallEnded(Fate::Answered, end));
    }

    fn hang_up(&mut self, id: ClientId) {
        (self.clients[id].has_left, self.clients[id].reader) = (true, None);
        self.tell(id, Event::Cancelled(Fate::Lost("the client left".into())));
    }

    /// Lets a client read all that it can.
    fn read(&mut self, id: ClientId) -> &Client {
        while self.clients[id].read_piece() {}
        &self.clients[id]
    }

    fn tell(&mut self, id: ClientId, event: Event<'_>) {
        let engine = self.clients[id].engine;
        self.engines[engine].handle(StreamId(id as u32), event, self.now);
        self.carry_out(engine);
    }

    fn wait(&mut self, time: Duration) {
        let until = self.now + time;
        while self.now < until {
            self.now += TICK;
            for engine in 0..self.engines.len() {
                self.engines[engine].tick(self.now);
                self.carry_out(engine);
            }
        }
    }

    fn stall_ledger(&mut self, engine: usize) {
        self.stalled_calls[engine].get_or_insert_default();
    }

    fn resume_ledger(&mut self, engine: usize) {
        for call in self.stalled_calls[engine].take().unwrap_or_default() {
            self.call_ledger(engine, call);
        }
        self.carry_out(engine);
    }

    fn count(&self, event: stats::Event) -> u32 {
        self.counted.iter().filter(|it| it.0 == Counter::Event(event)).map(|it| it.1).sum()
    }

    /// Checks that every place and every byte has come back, although no client has dropped its reader.
    #[track_caller]
    fn assert_empty(&mut self) {
        self.wait(TICK);
        for engine in &self.engines {
            assert_eq!(engine.usage(), Usage::default());
            assert!(engine.is_idle());
        }
    }

    fn carry_out(&mut self, engine: usize) {
        loop {
            self.counted.extend(self.engines[engine].take_stats().counters);
            let actions = self.engines[engine].take_actions();
            if actions.is_empty() {
                return;
            }
            for action in actions {
                match action {
                    Action::Stream(stream, action) => self.act(stream.0 as ClientId, action),
                    Action::Wake => self.engines[engine].flush(self.now),
                    Action::Ledger { call, operations } => {
                        self.call_ledger(engine, (call, operations));
                    }
                    Action::Call(CallId::Backend(stream), _) => {
                        self.clients[stream.0 as ClientId].has_run = true;
                    }
                    Action::Call(CallId::Lookup(_), _) => panic!("no route has a lookup"),
                }
            }
        }
    }

    fn act(&mut self, id: ClientId, action: StreamAction) {
        let client = &mut self.clients[id];
        let head = match action {
            _ if client.has_left => return,
            StreamAction::Reply(reply) => {
                (client.body, client.end) = (reply.body.to_vec(), Some(End::Whole));
                reply
            }
            StreamAction::Respond(head, reader) => {
                client.reader = Some(reader);
                head
            }
            StreamAction::Forward => panic!("request {id} goes on unprotected"),
            _ => return,
        };
        assert!(client.head.replace(head).is_none(), "request {id} is answered twice");
    }

    fn call_ledger(&mut self, engine: usize, (call, operations): LedgerCall) {
        if let Some(calls) = &mut self.stalled_calls[engine] {
            return calls.push((call, operations));
        }
        let mut outcomes = vec![Outcome::Deferred; operations.len()];
        let job = |operation| Job { operation, payload_limit: usize::MAX };
        let (mut plan, now) = (Plan::new(operations.into_iter().map(job)), self.now.as_millis());
        while !plan.steps().is_empty() {
            let replies =
                plan.steps().iter().map(|step| self.store.apply(step, now as i64)).collect();
            plan.advance(Ok(replies), |job, verdict| outcomes[job] = verdict.into_outcome());
        }
        self.engines[engine].ledger_call_ended(call, Ok(outcomes), self.now);
    }
}
