//! Opens the store that the command-line flags name.

use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use ledger_core::store::memory::Capacity;

use super::memory::MemoryStore;
use super::{Location, Store};
use crate::cli::positive_duration;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// Where records live: sqlite://PATH, postgres://…, redis://…, mssql://… or memory
    #[arg(long, env = "IDEMPOTENCY_LEDGER_STORE", hide_env_values = true, value_name = "URL")]
    #[arg(default_value = "sqlite://idempotency-ledger.db")]
    pub store: Location,
    #[command(flatten)]
    pub tuning: Tuning,
}

/// The flags that stores read.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Store")]
pub struct Tuning {
    /// Batches in flight to a database server at once, each on its own connection
    #[arg(long, env = "IDEMPOTENCY_LEDGER_STORE_CONNECTIONS", value_name = "COUNT")]
    #[arg(default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub store_connections: u16,
    /// Replace a connection to the store at this age, to follow changes of address and password
    #[arg(long, env = "IDEMPOTENCY_LEDGER_STORE_CONNECTION_LIFETIME", value_name = "DURATION")]
    #[arg(default_value = "5m", value_parser = positive_duration)]
    pub store_connection_lifetime: Duration,
    /// Build no index for the `keys` commands. Fresh keys cost less, and searches read every record
    #[arg(long, env = "IDEMPOTENCY_LEDGER_NO_INDEX", value_parser = BoolishValueParser::new())]
    pub no_index: bool,
    /// Use a Redis that may evict records, although their requests can then run twice
    #[arg(long, env = "IDEMPOTENCY_LEDGER_ALLOW_EVICTION")]
    #[arg(value_parser = BoolishValueParser::new())]
    pub allow_eviction: bool,
    /// The memory store refuses new keys at this many records
    #[arg(long, env = "IDEMPOTENCY_LEDGER_MAX_RECORDS", value_name = "COUNT")]
    #[arg(default_value_t = 1_000_000)]
    pub max_records: usize,
    /// The memory store holds at most this many bytes
    #[arg(long, env = "IDEMPOTENCY_LEDGER_MAX_MEMORY_BYTES", value_name = "BYTES")]
    #[arg(default_value_t = 1 << 30)]
    pub max_memory_bytes: usize,
    /// How long SQL Server lets a statement wait for a lock. `serve` sets it to `--store-timeout`.
    #[arg(skip = Duration::from_secs(5))]
    pub lock_timeout: Duration,
    /// How often a Redis server's eviction policy and role are read again. It has no flag.
    #[arg(skip = Duration::from_secs(5))]
    pub recheck_interval: Duration,
}

/// Connects to a store and brings its schema up to date.
pub async fn open(options: &StoreOptions) -> anyhow::Result<Arc<dyn Store>> {
    open_at(&options.store, &options.tuning).await
}

pub async fn open_at(location: &Location, tuning: &Tuning) -> anyhow::Result<Arc<dyn Store>> {
    connect(location, tuning).await.map_err(|error| {
        let cause = location.mask(&format!("{error:#}"));
        anyhow::anyhow!("cannot open the store {location}: {cause}")
    })
}

async fn connect(location: &Location, tuning: &Tuning) -> anyhow::Result<Arc<dyn Store>> {
    let kind = match location.scheme().as_str() {
        "postgresql" => "postgres".to_owned(),
        scheme if scheme.starts_with("redis") || scheme.starts_with("valkey") => "redis".to_owned(),
        scheme => scheme.to_owned(),
    };
    Ok(match kind.as_str() {
        "memory" => {
            tracing::warn!("the memory store forgets every record when this process ends");
            let (records, bytes) = (tuning.max_records, tuning.max_memory_bytes);
            Arc::new(MemoryStore::new(Capacity { records, bytes }))
        }
        #[cfg(feature = "mssql")]
        "mssql" => Arc::new(super::mssql::MssqlStore::open(location, tuning).await?),
        #[cfg(feature = "postgres")]
        "postgres" => Arc::new(super::postgres::PostgresStore::open(location, tuning).await?),
        #[cfg(feature = "redis")]
        "redis" => Arc::new(super::redis::RedisStore::open(location, tuning).await?),
        #[cfg(feature = "sqlite")]
        "sqlite" => Arc::new(super::sqlite::SqliteStore::open(location.path(), tuning).await?),
        kind if ["mssql", "postgres", "redis", "sqlite"].contains(&kind) => {
            anyhow::bail!("this ledger was built without the feature `{kind}`")
        }
        _ => anyhow::bail!(
            "a store is sqlite://PATH, postgres://…, redis://…, mssql://… or memory. An endpoint \
             alone, a JDBC string or a list of NAME=VALUE must be written as such a URL"
        ),
    })
}
