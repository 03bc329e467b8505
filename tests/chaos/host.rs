//! The programs that run the engine, and what an operator does to one.

use std::process::Command;
use std::time::Duration;

use e2e::{Change, EnvoyConfig, Mode, Proxies, Reloadable, paths};
use serde_json::json;
use testkit::wait_for;

use crate::clients::SLOWEST_WORK_MS;

/// As in production, longer than a connection's lifetime plus any request.
const DRAIN: Duration = Duration::from_millis(4 * SLOWEST_WORK_MS);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum HostKind {
    /// Envoy with `envoy/envoy.yaml`
    Routed,
    /// Envoy with `envoy/inline.yaml`
    Inline,
    /// `idempotency-proxy` with the ledger inside
    Proxy,
}

pub const ENVOYS: [HostKind; 2] = [HostKind::Routed, HostKind::Inline];

/// One of a site's two hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostId {
    pub index: usize,
    pub kind: HostKind,
}

pub enum Host {
    Envoy(Box<Reloadable>),
    Proxy(Box<Proxies>),
}

impl HostKind {
    pub fn mode(self) -> Mode {
        match self {
            Self::Routed => Mode::ROUTED,
            Self::Inline => Mode::INLINE,
            Self::Proxy => Mode::PROXY,
        }
    }
}

impl Host {
    pub fn start(mut config: EnvoyConfig) -> Self {
        if config.mode().is_proxy() {
            Self::Proxy(Proxies::start(config, e2e::Envoy::WORKERS).into())
        } else {
            Self::Envoy(Reloadable::start(config, DRAIN).into())
        }
    }

    pub fn program(&mut self) -> &mut dyn e2e::Host {
        match self {
            Self::Envoy(reloadable) => &mut reloadable.envoy,
            Self::Proxy(proxies) => &mut **proxies,
        }
    }

    /// A proxy has only its file to change, whatever `change` says.
    pub fn reload(&mut self, change: Change) {
        match self {
            Self::Envoy(reloadable) => {
                reloadable.reload(change);
                reloadable.wait_until_drained();
            }
            Self::Proxy(proxies) => {
                let proxy = proxies.main();
                let changes = || proxy.process.log().matches("configuration has changed").count();
                let (before, text) = (changes(), std::fs::read(&proxy.config).unwrap());
                let mut file: serde_json::Value = serde_json::from_slice(&text).unwrap();
                let ttl = if file["defaults"]["ttl"] == "25h" { "26h" } else { "25h" };
                file["defaults"]["ttl"] = json!(ttl);
                std::fs::write(&proxy.config, file.to_string()).unwrap();
                wait_for("the proxy to take the file", || (changes() > before).then_some(()));
            }
        }
    }

    /// As a platform does it: with SIGTERM, and for Envoy the shipped pre-stop hook before that.
    pub fn drain_and_stop(&mut self) {
        if let Self::Envoy(reloadable) = self {
            let admin = format!("127.0.0.1:{}", reloadable.envoy.admin_port);
            let mut drain = Command::new(paths::repository("envoy/drain"));
            let output = drain.args([&admin, "70", "1"]).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        self.assert_sound();
        let status = self.program().process().stop();
        if let Self::Proxy(proxies) = self {
            proxies.main().assert_sound();
            assert!(status.success(), "the proxy did not stop cleanly");
        }
    }

    /// To be called before a restart, which drops the log.
    pub fn assert_sound(&mut self) {
        crate::site::assert_running_and_discreet(self.program().process());
        self.program().assert_sound();
    }
}
