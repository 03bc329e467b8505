//! A host and its ledger, in front of the shared backend. The configuration's mode says whether the
//! host is Envoy or `idempotency-proxy`.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use testkit::Postgres;

use crate::host::assert_discreet;
use crate::upstream::Upstream;
use crate::{Backend, Envoy, EnvoyConfig, FaultProxy, Host, Ledger, Proxies};

/// The PostgreSQL cluster that the tests share. A test that stops one starts its own.
pub fn postgres() -> &'static Postgres {
    static POSTGRES: LazyLock<Postgres> =
        LazyLock::new(|| Postgres::with_settings(&["max_connections=400"]));
    &POSTGRES
}

pub struct Stack {
    front: Front,
    ledger: Mutex<Ledger>,
    proxy: Option<FaultProxy>,
}

enum Front {
    Envoy(Box<Mutex<Envoy>>),
    Proxies(Box<Mutex<Proxies>>),
}

impl Stack {
    /// The host calls the ledger directly.
    pub fn start(config: EnvoyConfig, ledger: Ledger) -> Self {
        Self::join(config, ledger, None, Envoy::WORKERS)
    }

    /// The host calls the ledger through a [`FaultProxy`].
    pub fn with_fault_proxy(config: EnvoyConfig, ledger: Ledger) -> Self {
        let proxy = FaultProxy::start(ledger.port);
        Self::join(config, ledger, Some(proxy), Envoy::WORKERS)
    }

    /// The same with one worker, which therefore meets every request.
    pub fn with_one_worker(config: EnvoyConfig, ledger: Ledger) -> Self {
        let proxy = FaultProxy::start(ledger.port);
        Self::join(config, ledger, Some(proxy), 1)
    }

    /// Like [`Self::start`], on a new process, which reads `config` as its bootstrap file.
    pub fn spawn(mut config: EnvoyConfig, ledger: Ledger) -> Self {
        if config.mode().is_proxy() {
            return Self::start(config, ledger);
        }
        config.point("backend", Backend::shared().http1_port);
        config.point("ledger", ledger.port);
        let mut envoy = Envoy::spawn(config);
        envoy.wait_until_ready();
        Self::of(envoy, ledger)
    }

    /// An Envoy whose clusters the caller has set up.
    pub fn of(envoy: Envoy, ledger: Ledger) -> Self {
        Self {
            front: Front::Envoy(Box::new(envoy.into())),
            ledger: Mutex::new(ledger),
            proxy: None,
        }
    }

    fn join(
        mut config: EnvoyConfig,
        ledger: Ledger,
        proxy: Option<FaultProxy>,
        workers: u64,
    ) -> Self {
        config.point("backend", Backend::shared().http1_port);
        config.point("ledger", proxy.as_ref().map_or(ledger.port, |proxy| proxy.port));
        let front = if config.mode().is_proxy() {
            Front::Proxies(Box::new(Proxies::start(config, workers).into()))
        } else {
            Front::Envoy(Box::new(Envoy::start_with_workers(config, workers).into()))
        };
        Self { front, ledger: Mutex::new(ledger), proxy }
    }

    pub fn host(&self) -> MutexGuard<'_, dyn Host + 'static> {
        match &self.front {
            Front::Envoy(envoy) => lock::<dyn Host>(&**envoy),
            Front::Proxies(proxies) => lock::<dyn Host>(&**proxies),
        }
    }

    #[track_caller]
    pub fn envoy(&self) -> MutexGuard<'_, Envoy> {
        let Front::Envoy(envoy) = &self.front else { panic!("this stack has no Envoy") };
        lock(envoy)
    }

    #[track_caller]
    pub fn proxies(&self) -> MutexGuard<'_, Proxies> {
        let Front::Proxies(proxies) = &self.front else { panic!("this stack has an Envoy") };
        lock(proxies)
    }

    /// Where a client connects to reach this upstream.
    pub fn port_before(&self, upstream: Upstream) -> u16 {
        match &self.front {
            Front::Envoy(envoy) => lock(envoy).port,
            Front::Proxies(proxies) => lock(proxies).port_before(upstream),
        }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub fn proxy(&self) -> &FaultProxy {
        self.proxy.as_ref().expect("this stack has no fault proxy: use the pool FAULTY")
    }

    /// Fails if the host has failed, or if a log holds anything private.
    pub fn assert_sound(&self) {
        let ledger_log = self.ledger().process.log();
        self.host().assert_sound();
        assert!(!ledger_log.contains("panicked"), "the ledger panicked");
        assert_discreet(&ledger_log);
    }

    pub fn show_logs(&self) {
        self.host().show_logs();
        self.ledger().process.show_log();
    }
}

/// One test's failure must not fail the others that share its stack, so poison is ignored.
fn lock<T: ?Sized>(part: &Mutex<T>) -> MutexGuard<'_, T> {
    part.lock().unwrap_or_else(PoisonError::into_inner)
}
