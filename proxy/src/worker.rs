//! One thread that serves clients, with an engine and connection pools of its own.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use engine::LiveResponses;
use ledger_service::http::Service;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::client::{Origin, Pool};
use crate::config::Checked;
use crate::connection::{self, Accepted};
use crate::driver::Driver;
use crate::jwt::Verifier;
use crate::metrics::Metrics;

/// What all threads have in common.
pub struct Shared {
    pub upstream: Arc<Origin>,
    pub ledger: LedgerPlace,
    pub verifier: Option<Arc<Verifier>>,
    pub tls: Option<TlsAcceptor>,
    pub trusted_hops: usize,
    pub live_responses: LiveResponses,
    pub metrics: Metrics,
    /// Set by the first signal.
    pub is_draining: AtomicBool,
    /// Tells connections to take no further request.
    pub stop: CancellationToken,
    /// Counts the clients' connections.
    pub connections: TaskTracker,
    /// Counts the engines that have something in progress.
    pub busy_engines: TaskTracker,
}

pub enum LedgerPlace {
    Inside(Arc<Service>),
    Remote(Arc<Origin>),
}

impl fmt::Display for LedgerPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inside(_) => f.write_str("inside"),
            Self::Remote(origin) => origin.fmt(f),
        }
    }
}

pub struct Worker {
    pub shared: Arc<Shared>,
    pub upstream: Rc<Pool>,
    /// For new requests. One that it has replaced lives on until its own requests are settled.
    driver: RefCell<Rc<Driver>>,
}

/// The limit on connections bounds this queue.
pub type Handle = mpsc::UnboundedSender<Accepted>;

/// Starts a worker on this thread, and each further one on a thread of its own.
pub fn start(
    count: usize,
    shared: &Arc<Shared>,
    config: &watch::Receiver<Arc<Checked>>,
) -> anyhow::Result<Vec<Handle>> {
    let mut handles = Vec::new();
    for index in 0..count {
        let (handle, accepted) = mpsc::unbounded_channel();
        let (shared, config) = (Arc::clone(shared), config.clone());
        if index == 0 {
            spawn_local(run(shared, config, accepted));
        } else {
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(|| {
                match crate::new_runtime() {
                    Ok(runtime) => runtime.block_on(run(shared, config, accepted)),
                    Err(error) => fail(error.into()),
                }
            })?;
        }
        handles.push(handle);
    }
    Ok(handles)
}

/// A worker that cannot start would lose its share of the connections.
fn fail(error: anyhow::Error) -> ! {
    eprintln!("error: cannot start a worker: {error:#}");
    std::process::exit(1)
}

/// It never ends, so that its calls go on while the process drains.
async fn run(
    shared: Arc<Shared>,
    mut config: watch::Receiver<Arc<Checked>>,
    mut accepted: mpsc::UnboundedReceiver<Accepted>,
) {
    let upstream = Pool::for_service(Arc::clone(&shared.upstream));
    let new_driver = |checked: &Checked| {
        let config = checked.compile().unwrap_or_else(|error| fail(error));
        Driver::new(config, Arc::clone(&shared), Rc::clone(&upstream))
    };
    let driver = RefCell::new(new_driver(&config.borrow_and_update()));
    let worker =
        Rc::new(Worker { shared: Arc::clone(&shared), upstream: Rc::clone(&upstream), driver });
    loop {
        tokio::select! {
            biased;
            Ok(()) = config.changed() => {
                worker.driver.replace(new_driver(&config.borrow_and_update()));
            }
            Some(accepted) = accepted.recv() => {
                spawn_local(connection::serve(Rc::clone(&worker), accepted));
            }
            else => std::future::pending().await,
        }
    }
}

impl Worker {
    pub fn driver(&self) -> Rc<Driver> {
        Rc::clone(&self.driver.borrow())
    }
}
