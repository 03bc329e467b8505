//! A pool of connections to a SQL server. A connection returns to the pool only after a complete
//! answer, so none needs a ping, and none is ever reused in the middle of a transaction.
//!
//! Invariant: a slot is taken for as long as the server may be working for it, so a stalled server
//! sees no more connections than a healthy one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ledger_protocol::Failure;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{StoreError, Tuning};

/// The pool has this many connections beyond `--store-connections`, so that probes and housekeeping
/// do not hold up requests.
const SPARE_CONNECTIONS: usize = 2;

/// The most times that one statement is sent.
const MAX_ATTEMPTS: usize = 3;

#[async_trait]
pub trait Driver: Send + Sync + 'static {
    type Connection: Send + 'static;

    async fn connect(&self) -> Result<Self::Connection, StoreError>;

    /// Makes the server stop work that nobody waits for, where closing the connection would not.
    async fn interrupt(_connection: Self::Connection) {}
}

/// What the failure of a statement says about repeating it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing was written, for lack of room.
    Full,
    /// The connection is dead, or leads to a server that is no longer the primary.
    Stale,
    /// The server undid the statement to let another through.
    #[cfg(feature = "mssql")]
    DeadlockVictim,
    /// Repeating the statement would not help.
    Final,
}

struct Pooled<C> {
    connection: C,
    opened: Instant,
}

pub struct Pool<D: Driver> {
    driver: D,
    /// The most recently used connection comes last, and is taken first.
    idle: Mutex<Vec<Pooled<D::Connection>>>,
    slots: Arc<Semaphore>,
    lifetime: Duration,
}

impl<D: Driver> Pool<D> {
    pub fn new(driver: D, tuning: &Tuning) -> Self {
        let slots = usize::from(tuning.store_connections) + SPARE_CONNECTIONS;
        let lifetime = tuning.store_connection_lifetime;
        Self { driver, idle: Mutex::default(), slots: Arc::new(Semaphore::new(slots)), lifetime }
    }

    /// Waits for a slot.
    pub async fn checkout(&self) -> Result<Checkout<'_, D>, StoreError> {
        let slot =
            Arc::clone(&self.slots).acquire_owned().await.map_err(StoreError::unavailable)?;
        let mut idle = self.idle();
        idle.retain(|it| it.opened.elapsed() < self.lifetime);
        let held = idle.pop();
        Ok(Checkout { pool: self, slot: Some(slot), reused: held.is_some(), held, attempt: 1 })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Pooled<D::Connection>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One caller's use of a slot, for work that is safe to repeat. Dropping it interrupts that work.
pub struct Checkout<'a, D: Driver> {
    pool: &'a Pool<D>,
    slot: Option<OwnedSemaphorePermit>,
    held: Option<Pooled<D::Connection>>,
    reused: bool,
    attempt: usize,
}

impl<D: Driver> Checkout<'_, D> {
    pub async fn connection(&mut self) -> Result<&mut D::Connection, StoreError> {
        let held = match self.held.take() {
            Some(held) => held,
            None => {
                Pooled { connection: self.pool.driver.connect().await?, opened: Instant::now() }
            }
        };
        Ok(&mut self.held.insert(held).connection)
    }

    /// Takes the result of an attempt. It returns `None` if the caller should try again, which then
    /// happens on a new connection.
    pub fn conclude<T>(
        &mut self,
        result: Result<T, (Fault, String)>,
    ) -> Option<Result<T, StoreError>> {
        let held = self.held.take();
        let (fault, detail) = match result {
            Ok(answer) => {
                if let Some(held) = held {
                    self.pool.idle().push(held);
                }
                return Some(Ok(answer));
            }
            Err(failed) => failed,
        };
        let worth_repeating = match fault {
            // After an earlier attempt it is no longer certain that nothing was written.
            Fault::Full if self.attempt == 1 => {
                return Some(Err(StoreError::new(Failure::Full, detail)));
            }
            // The idle connections lead to the same server, so they are stale too.
            Fault::Stale => {
                self.pool.idle().clear();
                self.reused
            }
            #[cfg(feature = "mssql")]
            Fault::DeadlockVictim => true,
            Fault::Full | Fault::Final => false,
        };
        self.reused = false;
        self.attempt += 1;
        if worth_repeating && self.attempt <= MAX_ATTEMPTS {
            return None;
        }
        Some(Err(StoreError::unavailable(detail)))
    }

    /// Closes a connection whose work has ended, but whose session must not be reused.
    pub fn close(mut self) {
        self.held = None;
    }
}

impl<D: Driver> Drop for Checkout<'_, D> {
    fn drop(&mut self) {
        if let (Some(held), slot) = (self.held.take(), self.slot.take())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                D::interrupt(held.connection).await;
                drop(slot);
            });
        }
    }
}
