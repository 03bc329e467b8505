//! Starts a ledger and keeps it in order, for `serve` and for a program that has one inside.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::value_parser;

use super::positive_duration;
use super::security::Security;
use crate::http::{Admission, Service};
use crate::ledger::{Ledger, Settings};
use crate::store::{self, DataLossPolicy, Location, Tuning};
use crate::sweeper::{
    count_unknown_forever, index_forever, probe_forever, sweep_forever, watch_durability_forever,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Ledger")]
pub struct ServiceOptions {
    /// HTTP calls to the ledger that may be in progress at once. Further ones get 503
    #[arg(long, env = "IDEMPOTENCY_LEDGER_MAX_CONCURRENCY", value_name = "COUNT")]
    #[arg(default_value_t = 512, value_parser = value_parser!(u16).range(1..))]
    max_concurrency: u16,
    /// Memory for request bodies, and as much again for large replays. At least 32 MiB
    #[arg(long, env = "IDEMPOTENCY_LEDGER_MAX_BUFFER_BYTES", value_name = "BYTES")]
    #[arg(default_value_t = 128 << 20, value_parser = value_parser!(u32).range(32 << 20..))]
    max_buffer_bytes: u32,
    /// How long to wait for each answer of the store
    #[arg(long, env = "IDEMPOTENCY_LEDGER_STORE_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "5s", value_parser = positive_duration)]
    store_timeout: Duration,
    /// How often to delete expired records, count unknown ones and check the store
    #[arg(long, env = "IDEMPOTENCY_LEDGER_SWEEP_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = positive_duration)]
    sweep_interval: Duration,
    #[command(flatten)]
    data_loss: DataLossPolicy,
    #[command(flatten)]
    pub security: Security,
}

impl ServiceOptions {
    /// Checks the secrets, opens the store, and refuses one that can forget.
    pub async fn start(&self, store: &Location, tuning: &Tuning) -> anyhow::Result<Arc<Service>> {
        let tokens = self.security.sources.at_start()?;
        let bytes = self.max_buffer_bytes as usize;
        let settings = Settings {
            store_timeout: self.store_timeout,
            queued_calls: self.max_concurrency.into(),
            reply_bytes: bytes,
            keys: self.security.keys()?,
        };
        let tuning = Tuning { lock_timeout: self.store_timeout, ..tuning.clone() };
        let store = store::open_at(store, &tuning).await?;
        self.data_loss.enforce(&*store).await?;
        Ok(Arc::new(Service {
            ledger: Ledger::start(store, settings),
            tokens: tokens.into(),
            admission: Admission::new(self.max_concurrency, bytes),
            draining: AtomicBool::new(false),
        }))
    }

    /// Does the ledger's periodic work, and never ends.
    pub async fn maintain(&self, service: &Service) {
        let (ledger, interval) = (&service.ledger, self.sweep_interval);
        let forbidden = self.data_loss.forbidden();
        tokio::join!(
            self.security.sources.follow(&service.tokens),
            sweep_forever(ledger, interval),
            index_forever(ledger, interval),
            probe_forever(ledger, interval),
            watch_durability_forever(ledger, &forbidden, interval),
            count_unknown_forever(ledger, interval),
        );
    }
}
