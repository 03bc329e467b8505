//! The ledger as its callers see it: operations in, outcomes out.
//!
//! Once an operation is queued it runs to its end, whether or not its caller still waits.

mod changes;
mod operator;
mod queue;
mod replay;
mod timed;
mod unknown;

use std::sync::Arc;
use std::time::Duration;

pub use changes::OperatorCommand;
use ledger_protocol::limits::MAX_BATCH_BYTES;
use ledger_protocol::{Command, Failure, Invalid, Operation, Outcome};
pub use operator::{Entry, Listing, Phase, Query};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use self::queue::Queue;
use self::replay::Reader;
use self::timed::TimedStore;
use self::unknown::UnknownCounts;
use crate::metrics::{Metrics, command_name, outcome_name};
use crate::plan::{Job, Verdict};
use crate::seal::KeyRing;
use crate::store::{LossCause, Priority, Store, StoreError};

/// Payload bytes that one call may read before it knows their sizes, shared among its readers.
/// A larger payload costs a second round trip, which counts against [`Settings::reply_bytes`].
const OPTIMISTIC_READ_BYTES: usize = 2 << 20;

pub struct Settings {
    /// How long an operation may wait in the queue, and then for each answer of the store.
    pub store_timeout: Duration,
    /// Calls that may wait for the store. Further callers wait to join them.
    pub queued_calls: usize,
    /// Bytes of large payloads that replies may hold at once. Further ones are deferred.
    pub reply_bytes: usize,
    pub keys: KeyRing,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            store_timeout: Duration::from_secs(5),
            queued_calls: 256,
            reply_bytes: 128 << 20,
            keys: KeyRing::default(),
        }
    }
}

pub struct Ledger {
    store: Arc<TimedStore>,
    queue: Queue,
    keys: KeyRing,
    reply_bytes: Arc<Semaphore>,
    metrics: Arc<Metrics>,
    /// When the last probe began, and what it found.
    last_probe: Mutex<Option<(Instant, Result<(), StoreError>)>>,
    scans_rested_at: Mutex<Instant>,
    unknown: UnknownCounts,
}

/// The outcomes of one call, in the order of its operations.
pub struct Answers {
    pub outcomes: Vec<Outcome>,
    /// Accounts for the large payloads among the outcomes, until it is dropped.
    pub memory: Option<OwnedSemaphorePermit>,
}

impl Ledger {
    /// Starts the tasks that feed the store. They end when the ledger is dropped.
    pub fn start(store: Arc<dyn Store>, settings: Settings) -> Self {
        let metrics = Arc::new(Metrics::default());
        let store = Arc::new(TimedStore::new(store, settings.store_timeout, Arc::clone(&metrics)));
        Self {
            queue: Queue::start(&store, settings.queued_calls),
            store,
            keys: settings.keys,
            reply_bytes: Arc::new(Semaphore::new(settings.reply_bytes.max(MAX_BATCH_BYTES))),
            metrics,
            last_probe: Mutex::default(),
            scans_rested_at: Mutex::new(Instant::now()),
            unknown: UnknownCounts::default(),
        }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Runs validated operations. Those on one record apply in order; each fails alone.
    pub async fn execute(&self, items: Vec<Result<Operation, Invalid>>) -> Answers {
        let readers: Vec<_> = items.iter().enumerate().filter_map(Reader::of).collect();
        let share = OPTIMISTIC_READ_BYTES / readers.len().max(1);
        let mut names = Vec::with_capacity(items.len());
        let mut jobs = Vec::with_capacity(items.len());
        let mut refusals = Vec::new();
        for (index, item) in items.into_iter().enumerate() {
            let name = item.as_ref().map_or("malformed", |it| command_name(&it.command));
            let routed = item.as_ref().ok().filter(|it| !it.route().is_empty());
            let route = routed.map(|it| self.metrics.routes.id(&it.record.namespace, it.route()));
            names.push((name, route));
            match self.prepare(item, share) {
                Ok(job) => jobs.push(job),
                Err(error) => refusals.push((index, error)),
            }
        }
        let mut verdicts = self.queue.submit(jobs).await;
        for (index, error) in refusals {
            verdicts.insert(index, Verdict::from(error));
        }
        let answers = self.attach_payloads(verdicts, &readers).await;
        for ((name, route), outcome) in names.into_iter().zip(&answers.outcomes) {
            self.metrics.operation(name, outcome_name(outcome)).inc();
            if let Some(route) = route {
                self.metrics.routes.count(route, name, outcome_name(outcome));
            }
            if let Outcome::Failed { failure, detail } = outcome {
                self.store.report(*failure, detail);
            }
        }
        answers
    }

    fn prepare(&self, item: Result<Operation, Invalid>, share: usize) -> Result<Job, StoreError> {
        let mut operation = item.map_err(|error| StoreError::new(Failure::Invalid, error))?;
        if let Command::Complete { response, .. } | Command::Confirm { response, .. } =
            &mut operation.command
        {
            self.metrics.payload_bytes.observe(response.payload_len() as f64);
            self.keys.seal(&operation.record, response)?;
        }
        let payload_limit = if replay::wants_payload(&operation.command) { share } else { 0 };
        Ok(Job { operation, payload_limit })
    }

    /// Fails from the moment that a lane has ended. A lane is a task that sends batches to the store.
    pub fn check_lanes(&self) -> Result<(), StoreError> {
        if !self.queue.has_all_lanes() {
            return Err(StoreError::unavailable(
                "a lane to the store has ended: restart the ledger",
            ));
        }
        Ok(())
    }

    /// Succeeds when the store takes a write. Callers need no token, so those that arrive during one
    /// probe share the next, and all of them together hold one connection.
    pub async fn probe(&self) -> Result<(), StoreError> {
        self.check_lanes().inspect_err(|error| self.store.report(error.failure, &error.detail))?;
        let asked = Instant::now();
        let mut last = self.last_probe.lock().await;
        match &*last {
            Some((began, found)) if *began > asked => found.clone(),
            _ => last.insert((Instant::now(), self.store.probe().await)).1.clone(),
        }
    }

    /// Makes the store's indexes whole, however long that takes.
    pub async fn index(&self) -> Result<(), StoreError> {
        self.store.inner.index(Priority::Background).await
    }

    /// Describes the risk and its cure, if the store can forget records for this cause.
    pub async fn loss_risk(&self, cause: LossCause) -> Result<Option<String>, StoreError> {
        self.store.timed(self.store.inner.loss_risk(cause)).await
    }

    /// Deletes at most `limit` expired records, and returns how many.
    pub async fn sweep(&self, limit: usize) -> Result<usize, StoreError> {
        self.store.timed(self.store.inner.sweep(limit)).await
    }
}
