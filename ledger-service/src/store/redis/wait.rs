//! Waiting for replicas, or for the log on disk, before an answer counts.

use std::time::Duration;

use redis::{Pipeline, Value};

use super::connections::{failed, read};
use super::url::Address;
use crate::store::StoreError;

#[derive(Clone, Copy)]
pub struct Wait {
    pub replicas: u16,
    /// The primary and those replicas must also have synced their logs.
    pub aof: bool,
    pub timeout: Duration,
}

impl Default for Wait {
    /// The timeout is longer than the second between the syncs of `appendfsync everysec`.
    fn default() -> Self {
        Self { replicas: 0, aof: false, timeout: Duration::from_secs(2) }
    }
}

impl Wait {
    pub fn is_needed(&self) -> bool {
        self.replicas > 0 || self.aof
    }

    /// Ends a batch with the commands that wait for it. Only the last one's answer counts.
    ///
    /// Each command asks the replicas once how far they are, and a replica answers before it syncs
    /// its log. `WAITAOF` alone would therefore last until the report that a replica makes every
    /// second. After a `WAIT`, its question comes late enough.
    pub fn append_to(&self, batch: &mut Pipeline) {
        let milliseconds = self.timeout.as_millis() as u64;
        if self.replicas > 0 {
            batch.cmd("WAIT").arg(self.replicas).arg(milliseconds);
        }
        if self.aof {
            batch.cmd("WAITAOF").arg(1).arg(self.replicas).arg(milliseconds);
        }
    }

    pub fn check(&self, server: &Address, answer: Option<Value>) -> Result<(), StoreError> {
        let (logged, replicas): (bool, u16) = match answer {
            Some(Value::ServerError(error)) => return Err(self.refused(server, error)),
            answer if self.aof => read(server, answer)?,
            answer => (true, read(server, answer)?),
        };
        let Self { replicas: wanted, timeout, .. } = *self;
        match (logged, replicas >= wanted) {
            (true, true) => Ok(()),
            (false, _) => Err(failed(server, format!("its log was not synced within {timeout:?}"))),
            (_, false) => Err(failed(
                server,
                format!("{replicas} of {wanted} replicas confirmed a write within {timeout:?}"),
            )),
        }
    }

    pub fn refused(&self, server: &Address, error: impl std::fmt::Display) -> StoreError {
        let need = if self.aof {
            "wait_aof needs WAITAOF (Valkey, or Redis 7.2) and appendonly"
        } else {
            "wait_replicas needs WAIT"
        };
        failed(server, format!("{need}: {error}"))
    }
}
