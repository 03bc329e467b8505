//! Logging in to SQL Server, and what its errors mean.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use tiberius::error::Error;
use tiberius::{Row, ToSql};
use tokio::net::{TcpStream, lookup_host};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::url::Target;
use crate::store::StoreError;
use crate::store::pool::{Driver, Fault};
use crate::store::race::first_of;

pub type Client = tiberius::Client<Compat<TcpStream>>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

const DEADLOCK_VICTIM: u32 = 1205;
/// The database has become a secondary replica, readable or not.
const NO_LONGER_PRIMARY: [u32; 3] = [976, 983, 3906];
/// The first two codes mean a full filegroup, the third a full log, and the last Azure's size quota.
const OUT_OF_ROOM: [u32; 4] = [1101, 1105, 9002, 40544];

/// With `XACT_ABORT`, any error undoes the whole transaction and ends the statement's batch.
const SESSION: &str = "
    SET NOCOUNT ON; SET XACT_ABORT ON; SET IMPLICIT_TRANSACTIONS OFF;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    IF CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20)) <> N'READ_WRITE'
        THROW 50000, 'this database is read-only; the ledger needs the primary', 1;
    IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND delayed_durability = 2)
        THROW 50000, 'this database forces delayed durability, so a crash can lose commits', 1;";

#[async_trait]
impl Driver for Target {
    type Connection = Client;

    async fn connect(&self) -> Result<Client, StoreError> {
        let connect = async {
            let mut client = match self.log_in(&self.host, self.port).await {
                // Azure's gateway hands each client on to the database's own node.
                Err(Error::Routing { host, port }) => {
                    self.log_in(host.split('\\').next().unwrap_or(&host), port).await?
                }
                client => client?,
            };
            let lock_timeout = self.lock_timeout.as_millis().min(i32::MAX as u128);
            let session = format!("SET LOCK_TIMEOUT {lock_timeout}; {SESSION}");
            client.simple_query(session).await?.into_results().await?;
            Ok(client)
        };
        let client = tokio::time::timeout(CONNECT_TIMEOUT, without_panics(connect)).await;
        let late = |_| StoreError::unavailable("SQL Server did not answer within 15 s");
        client.map_err(late)?.map_err(|error| StoreError::unavailable(explain(&error)))
    }
}

impl Target {
    async fn log_in(&self, host: &str, port: u16) -> tiberius::Result<Client> {
        // An availability group's listener has an address in each subnet. Only the primary's address answers.
        let dial =
            async |address| TcpStream::connect(address).await.map_err(StoreError::unavailable);
        let dials = lookup_host((host, port)).await?.map(dial).collect();
        let stream = first_of(dials, Duration::ZERO).await.map_err(std::io::Error::other)?;
        stream.set_nodelay(true)?;
        let mut config = self.config().map_err(|it| std::io::Error::other(format!("{it:#}")))?;
        config.host(host);
        config.port(port);
        Client::connect(config, stream.compat_write()).await
    }
}

/// The driver's error for a refused certificate advises on its Rust API. This names the URL's settings.
fn explain(error: &Error) -> String {
    if let Error::Tls(message) = error
        && let Some((cause, _)) = message.split_once(" To connect anyway")
    {
        return format!(
            "{cause} Name its authority in the URL with ca=FILE, or accept any certificate with \
             trust_server_certificate=true"
        );
    }
    error.to_string()
}

/// Reads to the end of the answer, so an error after the rows is still an error.
pub async fn run(
    client: &mut Client,
    sql: &str,
    values: &[&dyn ToSql],
) -> Result<Vec<Row>, (Fault, String)> {
    let rows = without_panics(async { client.query(sql, values).await?.into_first_result().await });
    rows.await.map_err(|error| (classify(&error), error.to_string()))
}

fn classify(error: &Error) -> Fault {
    match error {
        // A full `tempdb` has the same codes, and may strike after the commit.
        Error::Server(it)
            if OUT_OF_ROOM.contains(&it.code()) && !it.message().contains("tempdb") =>
        {
            Fault::Full
        }
        Error::Server(it) if it.code() == DEADLOCK_VICTIM => Fault::DeadlockVictim,
        Error::Server(it) if NO_LONGER_PRIMARY.contains(&it.code()) => Fault::Stale,
        Error::Io { .. } => Fault::Stale,
        _ => Fault::Final,
    }
}

/// The driver panics at an answer that it does not know, and on a machine without root certificates.
async fn without_panics<T>(call: impl Future<Output = tiberius::Result<T>>) -> tiberius::Result<T> {
    let panicked = |_| Err(Error::Protocol("the driver gave up; see standard error".into()));
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(panicked)
}
