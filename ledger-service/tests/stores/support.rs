//! A ledger on a real store, and short ways to talk to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use clap::Parser;
use ledger_protocol::{
    Command, Failure, KeyHash, Operation, Outcome, RecordId, Reserve, Response, Token,
};
use ledger_service::ledger::{Entry, Ledger, OperatorCommand, Phase, Query, Settings};
use ledger_service::rules::operator::{ExpectedAttempt, Intervention, Refusal};
use ledger_service::store::{self, Store, StoreOptions};
use testkit::DEADLINE;

/// Outlasts every test.
pub const LONG: Duration = Duration::from_secs(3600);
/// Is over by the time a test has waited for it.
pub const BRIEF: Duration = Duration::from_millis(1);

pub const WON: Outcome = Outcome::Won { attempt: 1, guarded: false };

/// The options of `serve --store URL FLAGS`.
pub fn options(url: &str, flags: &[&str]) -> StoreOptions {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        options: StoreOptions,
    }
    Flags::parse_from(["test", "--store", url].iter().chain(flags)).options
}

/// Opens a store as `serve --store URL FLAGS` would.
pub async fn try_open(url: &str, flags: &[&str]) -> anyhow::Result<Arc<dyn Store>> {
    store::open(&options(url, flags)).await
}

/// One ledger replica. Its records are in a namespace of their own, so tests can share a store.
pub struct Replica {
    pub ledger: Ledger,
    pub store: Arc<dyn Store>,
    pub namespace: Arc<str>,
    url: String,
}

impl Replica {
    pub async fn open(url: &str) -> Self {
        Self::open_with(url, &[], patient()).await
    }

    pub async fn open_with(url: &str, flags: &[&str], settings: Settings) -> Self {
        Self::on(try_open(url, flags).await.unwrap(), url, settings)
    }

    pub fn on(store: Arc<dyn Store>, url: &str, settings: Settings) -> Self {
        let namespace = format!("test-{:x}", rand::random::<u64>()).into();
        Self {
            ledger: Ledger::start(Arc::clone(&store), settings),
            store,
            namespace,
            url: url.into(),
        }
    }

    /// Another replica on the same records, with its own connections.
    pub async fn peer(&self, settings: Settings) -> Self {
        let store = match self.url.as_str() {
            "memory" => Arc::clone(&self.store),
            url => try_open(url, &[]).await.unwrap(),
        };
        let ledger = Ledger::start(Arc::clone(&store), settings);
        Self { ledger, store, namespace: Arc::clone(&self.namespace), url: self.url.clone() }
    }

    pub fn id(&self, key: u32) -> RecordId {
        let mut hash = [0xa5; 32];
        hash[..4].copy_from_slice(&key.to_le_bytes());
        RecordId { namespace: Arc::clone(&self.namespace), hash }
    }

    pub async fn batch(&self, items: impl IntoIterator<Item = (u32, Command)>) -> Vec<Outcome> {
        let item = |(key, command)| Ok(Operation::new(self.id(key), command));
        self.ledger.execute(items.into_iter().map(item).collect()).await.outcomes
    }

    pub async fn run(&self, key: u32, command: impl Into<Command>) -> Outcome {
        self.batch([(key, command.into())]).await.remove(0)
    }

    /// Runs each command on record 0 in a call of its own, and checks its outcome.
    pub async fn expect(&self, script: impl IntoIterator<Item = (Command, Outcome)>) {
        for (line, (command, outcome)) in script.into_iter().enumerate() {
            assert_eq!(self.run(0, command.clone()).await, outcome, "line {line}: {command:?}");
        }
    }

    /// Repeats a command until it has this outcome.
    pub async fn until(&self, key: u32, command: Command, outcome: Outcome) {
        let started = Instant::now();
        loop {
            let seen = self.run(key, command.clone()).await;
            if seen == outcome {
                return;
            }
            assert!(started.elapsed() < DEADLINE, "still {seen:?}, not {outcome:?}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Changes record 0, and gives the phase that it was in.
    pub async fn intervene(
        &self,
        action: Intervention,
        expected: ExpectedAttempt,
    ) -> Result<Phase, Refusal> {
        let order = OperatorCommand { id: self.id(0), action, expected };
        self.ledger.intervene(vec![order], false).await.remove(0).map(|before| before.phase)
    }

    /// Every record of this namespace that meets the query, once, by id.
    pub async fn list(&self, query: Query) -> Vec<Entry> {
        let query = Query { namespace: Some(self.namespace.to_string()), ..query };
        let (mut entries, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.ledger.list(&query, cursor.as_deref()).await.unwrap();
            entries.extend(page.entries);
            cursor = page.next;
            if cursor.is_none() {
                entries.sort_by(|a, b| a.id.cmp(&b.id));
                entries.dedup_by(|a, b| a.id == b.id);
                return entries;
            }
        }
    }
}

/// Settings that a loaded machine cannot time out.
pub fn patient() -> Settings {
    Settings { store_timeout: DEADLINE, ..Settings::default() }
}

pub fn token(owner: u32) -> Token {
    Token(u128::from(owner).to_le_bytes())
}

/// A reserve with long times, changed by `change`.
pub fn reserve_with(owner: u32, change: impl FnOnce(&mut Reserve)) -> Command {
    let mut reserve = Reserve {
        token: token(owner),
        fingerprint: Bytes::from_static(b"\0print\xff"),
        lease: LONG,
        unknown_ttl: LONG,
        take_over: false,
        tentative: false,
        inquire: false,
        disproved: None,
        digest: None,
        guard: None,
        caller: None,
        want_payload: true,
        key_hash: Some(KeyHash::of("key")),
        route: "POST /orders".into(),
        request_id: format!("request-{owner}"),
        labels: Default::default(),
    };
    change(&mut reserve);
    Command::Reserve(reserve)
}

pub fn reserve(owner: u32) -> Command {
    reserve_with(owner, |_| {})
}

pub fn take_over(owner: u32) -> Command {
    reserve_with(owner, |it| it.take_over = true)
}

pub fn renew(owner: u32, lease: Duration) -> Command {
    Command::Renew { token: token(owner), lease }
}

pub fn response(payload: impl AsRef<[u8]>) -> Response {
    Response { status: 201, payload: Some(Bytes::copy_from_slice(payload.as_ref())) }
}

pub fn complete(owner: u32, payload: impl AsRef<[u8]>) -> Command {
    Command::Complete { token: token(owner), response: response(payload), ttl: LONG }
}

pub fn replay(payload: impl AsRef<[u8]>) -> Outcome {
    Outcome::Completed(response(payload))
}

pub fn release(owner: u32) -> Command {
    Command::Release { token: token(owner) }
}

pub fn abandon(owner: u32) -> Command {
    Command::Abandon { token: token(owner), cause: "reset".into() }
}

pub fn failure(outcome: &Outcome) -> Option<Failure> {
    match outcome {
        Outcome::Failed { failure, .. } => Some(*failure),
        _ => None,
    }
}

/// Checks that a store does not open, that the error names `cause`, and that it holds no `s3cret`.
pub async fn expect_refusal(url: &str, cause: &str) {
    let Err(error) = try_open(url, &[]).await else { panic!("{url} was opened") };
    let error = format!("{error:#}");
    assert!(error.contains(cause) && !error.contains("s3cret"), "{url}: {error}");
}
