//! Logs go to standard error, one event a line.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Text,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogOptions {
    /// error, warn, info or debug
    #[arg(
        long,
        env = "IDEMPOTENCY_LEDGER_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: Level,
    /// Text on a terminal and JSON elsewhere, unless this says otherwise
    #[arg(long, env = "IDEMPOTENCY_LEDGER_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    log_format: Option<Format>,
}

impl LogOptions {
    pub fn install(&self) {
        // Drivers log connection settings and statements, so only our own events pass.
        let ours = ["ledger_service", "idempotency_proxy"].map(|name| (name, self.log_level));
        let ours = Targets::new().with_targets(ours);
        let registry = tracing_subscriber::registry().with(ours);
        let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
        let fitting = if stderr().is_terminal() { Format::Text } else { Format::Json };
        match self.log_format.unwrap_or(fitting) {
            Format::Json => registry.with(lines.json().flatten_event(true)).init(),
            Format::Text => registry.with(lines).init(),
        }
    }
}
