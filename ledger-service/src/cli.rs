//! The command line of `idempotency-ledger`.

mod copy;
mod encryption_keys;
mod follow;
mod keys;
mod logging;
mod security;
mod serve;
mod service;
mod signals;
mod tokens;
pub mod variables;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use indicatif::{ProgressBar, ProgressStyle};

pub use self::follow::follow;
pub use self::logging::LogOptions;
pub use self::service::ServiceOptions;
pub use self::signals::StopSignals;
use crate::store::{self, Priority, Store, StoreOptions};

/// Records which requests have run, for the idempotency filter.
#[derive(Parser)]
#[command(name = "idempotency-ledger", version)]
enum Command {
    /// Run the ledger
    Serve(Box<serve::Serve>),
    /// Find, show and settle records, through a running ledger
    Keys(Box<keys::Keys>),
    /// Bring the store's schema and indexes up to date, and exit
    Migrate {
        #[command(flatten)]
        store: StoreOptions,
        #[command(flatten)]
        log: LogOptions,
    },
    /// Copy every record to another store. Run it again to resume, or to catch up
    Copy(Box<copy::Copy>),
    /// Count the stored responses that need each encryption key
    EncryptionKeys(Box<encryption_keys::EncryptionKeys>),
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(serve) => block_on(serve.threads, serve.run()),
        Command::Keys(keys) => keys.run(),
        Command::Migrate { store, log } => block_on(1, async {
            log.install();
            check_variables()?;
            let opened = store::open(&store).await?;
            // A ledger serves without an index, so the lack of one must not stop a release.
            if let Err(error) = opened.index(Priority::Foreground).await {
                tracing::warn!(%error, "cannot index the records, so searches may read them all");
            }
            tracing::info!(store = %store.store, "the schema is up to date");
            Ok(())
        }),
        Command::Copy(copy) => block_on(1, copy.run()),
        Command::EncryptionKeys(count) => block_on(1, count.run()),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn check_variables() -> anyhow::Result<()> {
    variables::check(&Command::command(), &[])
}

fn block_on(threads: u8, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads.into())
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // A blocked disk write or name lookup must not keep the process from ending.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

/// Makes the progress bar for a pass over a whole store. It shows on a terminal only.
async fn progress_bar(store: &dyn Store) -> anyhow::Result<ProgressBar> {
    let style = "{wide_bar} {human_pos} of about {human_len} records, {eta} left";
    // A user may lack the right to count.
    let bar = ProgressBar::new(store.estimate().await.unwrap_or(0));
    Ok(bar.with_style(ProgressStyle::with_template(style)?))
}

pub(crate) fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text.trim())?;
    anyhow::ensure!(!duration.is_zero(), "it must be longer than zero");
    Ok(duration)
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.trim().to_ascii_lowercase().replace("localhost:", "127.0.0.1:");
    address
        .parse()
        .map_err(|_| "give an IP address and a port, such as 127.0.0.1:7070 or [::]:7070")
}
