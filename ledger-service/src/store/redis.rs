//! Rows in Redis or Valkey: standalone, behind Sentinels, or in a cluster. A row is one key, which
//! the server expires. A batch is one round trip to each server that it touches.
//!
//! Every step is safe to repeat, because it names the revision that it writes.

mod connections;
mod data_loss;
mod discovery;
mod index;
mod layout;
mod requirements;
mod router;
mod scan;
mod script;
mod url;
mod value;
mod wait;

use std::sync::Arc;

use async_trait::async_trait;
use ledger_protocol::{Failure, RecordId};
use redis::{Value, cmd, pipe};

use self::index::Index;
use self::router::Router;
use self::url::Url;
use self::wait::Wait;
use super::{
    Change, Location, LossCause, Page, Priority, Reply, Scope, Step, Store, StoreError, Tuning,
    trial_write,
};

pub struct RedisStore {
    router: Arc<Router>,
    index: Option<Arc<Index>>,
    wait: Wait,
    lanes: usize,
}

impl RedisStore {
    pub async fn open(location: &Location, tuning: &Tuning) -> anyhow::Result<Self> {
        let url = Url::parse(location)?;
        let wait = url.wait;
        let router = Arc::new(Router::open(url, tuning).await?);
        try_out(&router, wait).await?;
        let index = (!tuning.no_index).then(|| Index::start(Arc::clone(&router)));
        Ok(Self { router, index, wait, lanes: tuning.store_connections.into() })
    }
}

/// Checks every primary, and that the script may run on several keys. It needs no replica.
async fn try_out(router: &Router, wait: Wait) -> Result<(), StoreError> {
    let id = |byte| RecordId { namespace: "readiness".into(), hash: [byte; 32] };
    let reads = [0, 1].map(|byte| Step { id: id(byte), change: Change::None, payload_limit: 0 });
    let hasty = Wait { timeout: std::time::Duration::from_millis(1), ..wait };
    for server in router.layout().servers() {
        // Any command makes a connection check its server. This one names no key, so every server takes it.
        let mut commands = pipe();
        commands.cmd("TIME");
        hasty.append_to(&mut commands);
        if let [_, .., Value::ServerError(error)] =
            &router.connections.send(server, &commands).await?[..]
        {
            return Err(wait.refused(server, error));
        }
    }
    router.take(&reads, Wait::default()).await.into_iter().try_for_each(|reply| match reply {
        Reply::Failed(error) => Err(error),
        _ => Ok(()),
    })
}

#[async_trait]
impl Store for RedisStore {
    async fn apply(&self, steps: &[Step]) -> Result<Vec<Reply>, StoreError> {
        let replies = self.router.take(steps, self.wait).await;
        if let Some(index) = &self.index {
            index.note(steps, &replies);
        }
        Ok(replies)
    }

    async fn scan(
        &self,
        scope: Scope,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page, StoreError> {
        if let Some(index) = &self.index
            && let Some(page) = index.page(scope, cursor, limit).await?
        {
            return Ok(page);
        }
        scan::page(&self.router, scope, cursor, limit).await
    }

    /// The server deletes expired keys itself.
    async fn sweep(&self, _limit: usize) -> Result<usize, StoreError> {
        Ok(0)
    }

    /// A server at its `maxmemory` still completes what is in flight.
    async fn probe(&self) -> Result<(), StoreError> {
        // Always the same key, so that one dead primary of a cluster does not make it flap.
        let id = RecordId { namespace: "readiness".into(), hash: [0; 32] };
        match self.router.take(&[Step { id, ..trial_write() }], self.wait).await.pop() {
            Some(Reply::Failed(error)) if error.failure != Failure::Full => Err(error),
            _ => Ok(()),
        }
    }

    async fn index(&self, priority: Priority) -> Result<(), StoreError> {
        let Some(index) = &self.index else { return Ok(()) };
        index.repair(priority).await
    }

    async fn loss_risk(&self, cause: LossCause) -> Result<Option<String>, StoreError> {
        for server in self.router.layout().servers() {
            let risk = data_loss::risk(&self.router.connections, server, self.wait, cause).await?;
            if risk.is_some() {
                return Ok(risk);
            }
        }
        Ok(None)
    }

    async fn estimate(&self) -> Result<u64, StoreError> {
        let mut keys = 0;
        for server in self.router.layout().servers() {
            keys += self.router.connections.ask::<u64>(server, cmd("DBSIZE")).await?;
        }
        Ok(keys)
    }

    fn lanes(&self) -> usize {
        self.lanes
    }
}
