//! `idempotency-ledger serve`: start, run until a signal, and drain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clap::value_parser;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::tokens::FilterTokens;
use super::{LogOptions, ServiceOptions, StopSignals, address, check_variables};
use crate::http::server::{HEADER_TIMEOUT, bind, serve};
use crate::http::{admin_routes, operation_routes};
use crate::store::StoreOptions;

/// How long the calls in progress get to finish once the listener has closed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Serve {
    /// Where filters connect
    #[arg(long, env = "IDEMPOTENCY_LEDGER_LISTEN", value_name = "ADDR")]
    #[arg(default_value = "127.0.0.1:7070", value_parser = address)]
    listen: SocketAddr,
    /// Where health, metrics and the operator's routes are served
    #[arg(long, env = "IDEMPOTENCY_LEDGER_ADMIN_LISTEN", value_name = "ADDR")]
    #[arg(default_value = "127.0.0.1:7071", value_parser = address)]
    admin_listen: SocketAddr,
    /// Threads that serve calls. One is quickest, until it fills a core
    #[arg(long, env = "IDEMPOTENCY_LEDGER_THREADS", value_name = "COUNT")]
    #[arg(default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    pub(super) threads: u8,
    /// How long to keep serving after SIGTERM, while /readyz fails, so that proxies move away
    #[arg(long, env = "IDEMPOTENCY_LEDGER_DRAIN_DELAY", value_name = "DURATION")]
    #[arg(default_value = "0s", value_parser = humantime::parse_duration)]
    drain_delay: Duration,
    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    service: ServiceOptions,
    #[command(flatten)]
    filters: FilterTokens,
    #[command(flatten)]
    log: LogOptions,
}

impl Serve {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.log.install();
        check_variables()?;
        self.service.security.sources.filters = Some(self.filters);
        let tls = self.service.security.tls()?;
        let mut signals = StopSignals::listen()?;
        let service = tokio::select! {
            service = self.service.start(&self.store.store, &self.store.tuning) => service?,
            () = signals.next() => return Ok(()),
        };
        let encryption_keys = self.service.security.keys()?.ids().join(",");

        let (listener, admin) = (bind(self.listen)?, bind(self.admin_listen)?);
        tracing::info!(
            listen = %listener.local_addr()?, admin_listen = %admin.local_addr()?,
            store = %self.store.store, tls = tls.is_some(), encryption_keys,
            version = env!("CARGO_PKG_VERSION"), "listening",
        );
        let close = Arc::new(Notify::new());
        let closed = Arc::clone(&close).notified_owned();
        let operations = operation_routes(Arc::clone(&service));
        let served = tokio::spawn(serve(listener, tls.clone(), operations, HEADER_TIMEOUT, closed));
        let routes = admin_routes(Arc::clone(&service));
        tokio::spawn(serve(admin, tls, routes, HEADER_TIMEOUT, std::future::pending()));
        tokio::select! {
            () = signals.next() => {}
            () = self.service.maintain(&service) => {}
        }

        tracing::info!("stopping");
        service.draining.store(true, Ordering::Relaxed);
        let drain = async {
            sleep(self.drain_delay).await;
            close.notify_waiters();
            let finish = async {
                let _ = served.await;
                service.admission.idle().await;
            };
            tokio::time::timeout(DRAIN_TIMEOUT, finish).await.is_ok()
        };
        let drained = tokio::select! { drained = drain => drained, () = signals.next() => false };
        anyhow::ensure!(drained, "stopped with calls still in progress");
        tracing::info!("stopped");
        Ok(())
    }
}
