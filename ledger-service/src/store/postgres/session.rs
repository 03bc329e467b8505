//! One connection. No setting outlives a transaction, so a pooler in transaction mode is safe.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OnceCell, oneshot};
use tokio::time::{sleep, timeout};
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Connection, Socket, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Answer;
use crate::store::pool::Fault;

/// The server ends a transaction whose ledger has stalled, so that its locks do not stall others.
macro_rules! begin {
    ($settings:literal) => {
        concat!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
            SET LOCAL idle_in_transaction_session_timeout = '10s';
            SET LOCAL statement_timeout = '60s';",
            $settings
        )
    };
}

/// An abandoned statement gets this many cancel requests, a second apart. After that the server is
/// assumed to be frozen, and the connection is closed so that a new one may reach a new primary.
const MAX_CANCEL_REQUESTS: usize = 5;
const SECOND: Duration = Duration::from_secs(1);

const UNREPLICATED: &str = "the wait for a synchronous standby was cancelled";

/// PostgreSQL checks the right to call a function even in a branch that is not taken. For a role
/// without that right, the call in `apply.sql` is replaced by one that fails with an explanation. The
/// replacement must be volatile too, or the planner would drop it.
const EMIT: &str = "pg_logical_emit_message(true, 'idempotency', '')";
const CANNOT_EMIT: &str = "set_config('with a synchronous standby, the ledger needs EXECUTE on \
    pg_logical_emit_message', '', true)";

pub type Parameter<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

pub fn parameter<'a>(value: impl ToSql + Send + Sync + 'a, kind: Type) -> Parameter<'a> {
    (Box::new(value), kind)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Requests,
    /// The readiness probe's writes, which are rolled back.
    Trial,
    /// Scans and sweeps. They use indexes whatever the statistics say, and wait for no standby.
    Housekeeping,
}

pub struct Session {
    pub client: Client,
    /// The database's default isolation is stricter than the statements are made for.
    pub is_strict: bool,
    /// The role may call `pg_logical_emit_message`.
    pub may_emit: bool,
    /// The one statement of [`Purpose::Requests`]. Planning it would cost half as much as a small batch.
    prepared: OnceCell<Statement>,
    /// All sessions share this. It is set once a pooler has lost a session's prepared statement.
    is_pooled: Arc<AtomicBool>,
    tls: MakeRustlsConnect,
    wait_was_cancelled: Arc<AtomicBool>,
    /// Dropping this ends the task that drives the connection.
    _alive: oneshot::Sender<()>,
}

impl Session {
    pub fn start(
        (client, mut connection): (
            Client,
            Connection<Socket, impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
        ),
        tls: MakeRustlsConnect,
        is_pooled: Arc<AtomicBool>,
    ) -> Self {
        let wait_was_cancelled = Arc::new(AtomicBool::new(false));
        let (flag, (_alive, dropped)) = (Arc::clone(&wait_was_cancelled), oneshot::channel());
        // A notice is seen here before the answer that follows it is passed on.
        let read_messages = async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|it| connection.poll_message(it)).await
            {
                if matches!(&message, AsyncMessage::Notice(notice) if ends_a_wait(notice)) {
                    flag.store(true, Ordering::SeqCst);
                }
            }
        };
        // The driver gets a second to close the connection in good order.
        let session_dropped = async {
            let _ = dropped.await;
            sleep(SECOND).await;
        };
        tokio::spawn(async {
            tokio::select! { () = read_messages => {}, () = session_dropped => {} }
        });
        Self {
            client,
            is_strict: false,
            may_emit: true,
            prepared: OnceCell::new(),
            is_pooled,
            tls,
            wait_was_cancelled,
            _alive,
        }
    }

    pub async fn run(
        &self,
        purpose: Purpose,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Answer, (Fault, String)> {
        let sql = if self.may_emit { sql } else { &sql.replace(EMIT, CANNOT_EMIT) };
        let rows = self.transact(purpose, sql, parameters).await;
        let rows = rows.map_err(|error| (classify(&error), explain(&error.into())))?;
        if self.wait_was_cancelled.load(Ordering::SeqCst) {
            return Err((Fault::Final, UNREPLICATED.into()));
        }
        Ok(rows)
    }

    async fn transact(
        &self,
        purpose: Purpose,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Answer, tokio_postgres::Error> {
        let values: Vec<(&(dyn ToSql + Sync), _)> =
            parameters.iter().map(|(value, kind)| (&**value as _, kind.clone())).collect();
        let (begin, end) = match purpose {
            Purpose::Requests if !self.is_strict => return self.request(sql, &values).await,
            Purpose::Requests => (begin!(""), "COMMIT"),
            Purpose::Trial => (begin!(""), "ROLLBACK"),
            Purpose::Housekeeping => (
                begin!(
                    "SET LOCAL synchronous_commit = local; SET LOCAL jit = off;
                    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
                    SET LOCAL enable_sort = off; SET LOCAL max_parallel_workers_per_gather = 0"
                ),
                "COMMIT",
            ),
        };
        self.client.batch_execute(begin).await?;
        let rows = self.client.query_typed(sql, &values).await?;
        self.client.batch_execute(end).await?;
        Ok(rows)
    }

    async fn request(
        &self,
        sql: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Answer, tokio_postgres::Error> {
        if !self.is_pooled.load(Ordering::Relaxed) {
            let (bare, kinds): (Vec<_>, Vec<_>) = values.iter().cloned().unzip();
            let by_name = async {
                let prepare = || self.client.prepare_typed(sql, &kinds);
                self.client.query(self.prepared.get_or_try_init(prepare).await?, &bare).await
            };
            match by_name.await {
                // The statement is missing, or its name is taken. Nothing has run.
                Err(error)
                    if matches!(error.code().map(SqlState::code), Some("26000" | "42P05")) =>
                {
                    if !self.is_pooled.swap(true, Ordering::Relaxed) {
                        tracing::info!(
                            "a pooler is in transaction mode, so no statement is prepared"
                        );
                    }
                }
                result => return result,
            }
        }
        self.client.query_typed(sql, values).await
    }

    /// Cancels the running statement. A server process that waits for a standby does not notice
    /// that its client has gone.
    pub async fn interrupt(self) {
        let cancel = async {
            for _ in 0..MAX_CANCEL_REQUESTS {
                let request = self.client.cancel_token();
                let request = timeout(SECOND, request.cancel_query(self.tls.clone()));
                let _ = tokio::join!(request, sleep(SECOND));
            }
        };
        // The answer to this empty statement shows that the abandoned one has ended.
        tokio::select! { _ = self.client.batch_execute("") => {}, () = cancel => {} }
    }
}

/// When a wait for the standby is cancelled, `SyncRepWaitForLSN` in PostgreSQL's `syncrep.c` only
/// warns, and the commit reports success. The warning's text is translated, but the routine's name is not.
fn ends_a_wait(notice: &DbError) -> bool {
    *notice.code() == SqlState::WARNING
        && notice.routine().is_none_or(|routine| routine == "SyncRepWaitForLSN")
}

fn classify(error: &tokio_postgres::Error) -> Fault {
    match error.code().map(SqlState::code) {
        Some("53100") => Fault::Full,
        // The server or a pooler has ended the session, or the server has become a standby.
        None | Some("57P01" | "57P02" | "57P05" | "08P01" | "25006" | "P0001") => Fault::Stale,
        Some(_) => Fault::Final,
    }
}

/// Describes an error. A server's error is given without its detail, which may quote a row.
pub fn explain(error: &anyhow::Error) -> String {
    match error.chain().find_map(|cause| cause.downcast_ref::<DbError>()) {
        Some(refusal) => refusal.message().to_owned(),
        None => format!("{error:#}"),
    }
}
