//! The command line.

use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgGroup, CommandFactory, FromArgMatches, Parser};
use ledger_service::cli::{LogOptions, ServiceOptions, address};
use ledger_service::store::{Location, Tuning};

use crate::jwt::JwtOptions;

/// Makes a retried request run once, and lets it join a response that is still streaming.
#[derive(Parser)]
#[command(name = "idempotency-proxy", version)]
#[command(group = ArgGroup::new("records").args(["store", "ledger"]).required(true))]
pub struct Flags {
    /// The service: http://HOST:PORT, https://HOST:PORT, or h2c://HOST:PORT for HTTP/2 without TLS
    #[arg(long, env = "IDEMPOTENCY_PROXY_UPSTREAM", hide_env_values = true, value_name = "URL")]
    pub upstream: String,
    /// Run the ledger inside, on sqlite://PATH, postgres://…, redis://…, mssql://… or memory
    #[arg(long, env = "IDEMPOTENCY_LEDGER_STORE", hide_env_values = true, value_name = "URL")]
    pub store: Option<Location>,
    /// Use the ledger at this URL. Its token is in LEDGER_TOKEN, unless --config names another
    #[arg(long, env = "IDEMPOTENCY_PROXY_LEDGER", hide_env_values = true, value_name = "URL")]
    pub ledger: Option<String>,
    /// The filter's JSON. It is read again when it changes. Without it, every POST and PATCH is
    /// protected
    #[arg(long, env = "IDEMPOTENCY_PROXY_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where clients connect, with HTTP/1.1 or HTTP/2
    #[arg(long, env = "IDEMPOTENCY_PROXY_LISTEN", value_name = "ADDR")]
    #[arg(default_value = "127.0.0.1:8080", value_parser = address)]
    pub listen: SocketAddr,
    /// Where probes and metrics are served, and with --store the operator's routes and the console
    #[arg(long, env = "IDEMPOTENCY_PROXY_ADMIN_LISTEN", value_name = "ADDR")]
    #[arg(default_value = "127.0.0.1:7071", value_parser = address)]
    pub admin_listen: SocketAddr,
    /// Threads that serve clients, each with its own `limits` [default: the number of cores]
    #[arg(long, env = "IDEMPOTENCY_PROXY_THREADS", value_name = "COUNT")]
    pub threads: Option<NonZeroU8>,
    /// How many proxies before this one add to X-Forwarded-For. The source `ip` needs it
    #[arg(long, env = "IDEMPOTENCY_PROXY_TRUSTED_HOPS", value_name = "COUNT")]
    pub trusted_hops: Option<u8>,
    /// How long to keep serving after SIGTERM, while /readyz fails, so that gateways move away
    #[arg(long, env = "IDEMPOTENCY_PROXY_DRAIN_DELAY", value_name = "DURATION")]
    #[arg(default_value = "0s", value_parser = humantime::parse_duration)]
    pub drain_delay: Duration,
    #[command(flatten)]
    pub jwt: JwtOptions,
    #[command(flatten)]
    pub tuning: Tuning,
    #[command(flatten)]
    pub service: ServiceOptions,
    #[command(flatten)]
    pub log: LogOptions,
}

/// The headings of the flags that belong to the ledger inside.
const LEDGER_HEADINGS: [&str; 3] = ["Store", "Ledger", "Security"];

impl Flags {
    /// Ends the process if the command line is wrong.
    pub fn read() -> Self {
        let mut command = Self::command();
        let matches = command.get_matches_mut();
        let flags = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        // Whoever passes an encryption key counts on its effect. TLS is for the proxy's listeners.
        let idle_flag = command.get_arguments().find_map(|argument| {
            let (heading, flag) = argument.get_help_heading().zip(argument.get_long())?;
            let is_given =
                matches.value_source(argument.get_id().as_str()) == Some(ValueSource::CommandLine);
            let is_the_ledgers = LEDGER_HEADINGS.contains(&heading) && !flag.starts_with("tls-");
            (is_given && is_the_ledgers && flags.store.is_none()).then(|| flag.to_owned())
        });
        if let Some(flag) = idle_flag {
            let message = format!("--{flag} has no effect with --ledger: pass it to that ledger");
            command.error(ErrorKind::ArgumentConflict, message).exit();
        }
        flags
    }
}
