//! Finds the primary among a URL's hosts. Names, passwords and certificates are read afresh each time.

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use tokio_postgres::config::SslMode;

use super::session::{Session, explain};
use super::url::{Host, Target};
use crate::store::StoreError;
use crate::store::pool::Driver;
use crate::store::race::first_of;

/// If a host or address is silent for this long, the next one is tried in parallel.
const STAGGER: Duration = Duration::from_secs(1);

const STRICT_DEFAULT: &str = "For a host that is not loopback, sslmode is verify-full by default. \
    Name the server's authority with sslrootcert=FILE, or choose another sslmode, such as disable \
    where a mesh encrypts the connection";

/// Asks whether the server is a standby, is read-only, has a default isolation above read committed,
/// and lets this role call `pg_logical_emit_message`.
const INSPECT: &str = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::bool,
    current_setting('default_transaction_isolation') <> 'read committed',
    NOT EXISTS (SELECT FROM pg_proc WHERE proname = 'pg_logical_emit_message'
        AND proargtypes[2] = 'text'::regtype AND NOT has_function_privilege(oid, 'EXECUTE'))";

#[async_trait]
impl Driver for Target {
    type Connection = Session;

    async fn connect(&self) -> Result<Session, StoreError> {
        first_of(self.hosts.iter().map(|host| self.connect_to(host)).collect(), STAGGER).await
    }

    async fn interrupt(session: Session) {
        session.interrupt().await;
    }
}

impl Target {
    async fn connect_to(&self, host: &Host) -> Result<Session, StoreError> {
        let connect = async {
            let addresses = match host.address {
                None if !host.is_socket() => {
                    let found = tokio::net::lookup_host((&*host.name, host.port)).await;
                    found.map_err(StoreError::unavailable)?.map(|it| Some(it.ip())).collect()
                }
                given => vec![given],
            };
            let log_in = |address| async move {
                let session = self.log_in(host, address).await;
                session.map_err(|error| StoreError::unavailable(explain(&error)))
            };
            first_of(addresses.into_iter().map(log_in).collect(), STAGGER).await
        };
        let cause = match tokio::time::timeout(self.connect_timeout, connect).await {
            Ok(Ok(session)) => return Ok(session),
            Ok(Err(error)) => error.detail,
            Err(_) => format!("no answer within {:?}", self.connect_timeout),
        };
        Err(StoreError::unavailable(format!("PostgreSQL at {}:{}: {cause}", host.name, host.port)))
    }

    async fn log_in(&self, host: &Host, address: Option<IpAddr>) -> anyhow::Result<Session> {
        let mut config = self.config.clone();
        config.host(&host.name).port(host.port);
        if let Some(address) = address {
            config.hostaddr(address);
        }
        if let Some(password) = self.password(host)? {
            config.password(password);
        }
        let mode = if host.is_socket() { SslMode::Disable } else { host.tls.ssl_mode() };
        let tls = host.tls.connector(mode)?;
        let connected = match config.ssl_mode(mode).connect(tls.clone()).await {
            Ok(connected) => connected,
            Err(error) if host.tls.is_strict_by_default && !is_unrelated_to_tls(&error) => {
                bail!("{}. {STRICT_DEFAULT}", explain(&error.into()))
            }
            Err(error) => return Err(error.into()),
        };
        let mut session = Session::start(connected, tls, self.is_pooled.clone());
        let server = session.client.query_typed(INSPECT, &[]).await?.pop().context("no answer")?;
        let is_standby: bool = server.try_get(0)?;
        let is_read_only: bool = server.try_get(1)?;
        ensure!(!is_standby, "this server is a standby; the ledger needs the primary");
        ensure!(!(self.needs_writes && is_read_only), "this server is read-only");
        session.is_strict = server.try_get(2)?;
        session.may_emit = server.try_get(3)?;
        Ok(session)
    }
}

/// Whether the server or the network refused the connection, so that advice on TLS would mislead.
fn is_unrelated_to_tls(error: &tokio_postgres::Error) -> bool {
    let io_error = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    error.as_db_error().is_some() || io_error.and_then(io::Error::raw_os_error).is_some()
}
