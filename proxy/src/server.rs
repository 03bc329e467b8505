//! Starts the proxy, runs it until a signal, and drains it.
//!
//! The first thread accepts connections and runs the ledger inside, and is a worker as well. So with
//! one thread, a request wakes no other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use clap::CommandFactory;
use ledger_service::cli::{StopSignals, variables};
use ledger_service::http::server::{HEADER_TIMEOUT, MAX_CONNECTIONS, accept, bind, serve};
use policy::config::proxy;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::client::Origin;
use crate::config::{self, Checked};
use crate::connection::Accepted;
use crate::flags::Flags;
use crate::worker::{self, LedgerPlace, Shared};
use crate::{admin, logging};

/// How long unprotected requests get to finish, once the listener has closed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the last protected responses get to leave their sockets.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The first of these that is set holds the token for `--ledger`.
const TOKEN_VARIABLES: [&str; 2] = ["LEDGER_TOKEN", "IDEMPOTENCY_LEDGER_TOKEN"];

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    flags.log.install();
    logging::include_the_engine();
    variables::check(&Flags::command(), &TOKEN_VARIABLES)?;
    allow_all_open_files();
    let mut signals = StopSignals::listen()?;
    let upstream = Origin::without_path(&flags.upstream).context("cannot use --upstream")?;
    let remote = flags.ledger.as_deref().map(Origin::without_path).transpose();
    let remote = remote.context("cannot use --ledger")?;
    let checked = Checked::load(flags.config.as_deref(), config_flags(&flags, remote.as_ref()))?;
    let (config, _) = watch::channel(Arc::new(checked));
    let tls = flags.service.security.tls()?;
    let verifier = flags.jwt.start().await?;
    let ledger = tokio::select! {
        ledger = find_ledger(&flags, remote) => ledger?,
        () = signals.next() => return Ok(()),
    };

    let (listener, admin) = (bind(flags.listen)?, bind(flags.admin_listen)?);
    let shared = Arc::new(Shared {
        upstream: upstream.into(),
        ledger,
        verifier,
        tls,
        trusted_hops: flags.trusted_hops.unwrap_or(0).into(),
        live_responses: Default::default(),
        metrics: Default::default(),
        is_draining: AtomicBool::new(false),
        stop: Default::default(),
        connections: Default::default(),
        busy_engines: Default::default(),
    });
    let threads = match flags.threads {
        Some(threads) => threads.get().into(),
        None => std::thread::available_parallelism()?.get(),
    };
    let workers = worker::start(threads, &shared, &config.subscribe())?;
    tracing::info!(
        listen = %listener.local_addr()?, admin_listen = %admin.local_addr()?,
        upstream = %shared.upstream, ledger = %shared.ledger, threads, tls = shared.tls.is_some(),
        version = env!("CARGO_PKG_VERSION"), "listening",
    );
    let routes = admin::routes(Arc::clone(&shared));
    tokio::spawn(serve(admin, shared.tls.clone(), routes, HEADER_TIMEOUT, std::future::pending()));
    let accepting = spawn_local(distribute(listener, workers, Arc::clone(&shared)));
    if let Some(file) = flags.config {
        spawn_local(config::follow(file, config.clone()));
    }
    if let LedgerPlace::Inside(service) = &shared.ledger {
        let service = Arc::clone(service);
        spawn_local(async move { flags.service.maintain(&service).await });
    }

    signals.next().await;
    tracing::info!("stopping");
    shared.is_draining.store(true, Ordering::Relaxed);
    let drain = async {
        sleep(flags.drain_delay).await;
        accepting.abort();
        // No request begins from here on, so a later change to the file cannot matter.
        let limit = config.borrow().longest_request + DRAIN_TIMEOUT;
        tracing::info!(limit_seconds = limit.as_secs(), "draining");
        timeout(limit, drain(&shared)).await.is_ok()
    };
    let drained = tokio::select! { drained = drain => drained, () = signals.next() => false };
    let is_idle = shared.busy_engines.is_empty();
    anyhow::ensure!(drained || is_idle, "stopped with protected requests still in progress");
    tracing::info!(connections_cut = shared.connections.len(), "stopped");
    Ok(())
}

fn config_flags(flags: &Flags, ledger: Option<&Origin>) -> proxy::Flags {
    let is_set = |name: &&str| ledger.is_some() && std::env::var_os(name).is_some();
    proxy::Flags {
        verifies_jwts: flags.jwt.jwks.is_some(),
        knows_addresses: flags.trusted_hops.is_some(),
        ledger_authority: ledger.map(|origin| origin.authority().to_string()),
        token_env: TOKEN_VARIABLES.into_iter().find(is_set).map(String::from),
    }
}

async fn find_ledger(flags: &Flags, remote: Option<Origin>) -> anyhow::Result<LedgerPlace> {
    let Some(store) = &flags.store else {
        return Ok(LedgerPlace::Remote(remote.context("pass --store or --ledger")?.into()));
    };
    Ok(LedgerPlace::Inside(flags.service.start(store, &flags.tuning).await?))
}

/// An open stream takes two sockets, and many systems begin with a limit of 1,024.
fn allow_all_open_files() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, limit = limit.current, "cannot raise the limit on open files");
    }
}

/// Gives each new connection to the next worker in turn.
async fn distribute(listener: TcpListener, workers: Vec<worker::Handle>, shared: Arc<Shared>) {
    for worker in workers.iter().cycle() {
        let (stream, peer) = accept(&listener).await;
        if shared.connections.len() >= MAX_CONNECTIONS {
            shared.metrics.refused_connections.inc();
        } else if let Ok(stream) = stream.into_std() {
            let _ = worker.send(Accepted { stream, peer, _open: shared.connections.token() });
        }
    }
}

/// Ends once every protected request is settled, also those whose clients have left.
async fn drain(shared: &Shared) {
    shared.stop.cancel();
    shared.connections.close();
    shared.busy_engines.close();
    let _ = timeout(DRAIN_TIMEOUT, shared.connections.wait()).await;
    if !shared.busy_engines.is_empty() {
        shared.busy_engines.wait().await;
        let _ = timeout(FLUSH_TIMEOUT, shared.connections.wait()).await;
    }
    // An operator's change is logged only once the store has answered.
    if let LedgerPlace::Inside(service) = &shared.ledger {
        service.admission.idle().await;
    }
}
