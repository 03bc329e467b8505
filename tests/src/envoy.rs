//! A real Envoy that runs the module under test.

mod server;
mod spare;
pub(crate) mod xds;

use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use testkit::{Scratch, free_port};

pub use self::server::Server;
use crate::envoy_config::loopback;
use crate::{EnvoyConfig, paths};

/// It dereferences to its process, a [`Server`].
pub struct Envoy {
    /// The port of the listener `front`.
    pub port: u16,
    /// Absent only while this is dropped.
    server: Option<Server>,
    /// Present if the process may serve another test after this one.
    spare: Option<spare::Settings>,
}

impl Envoy {
    pub const WORKERS: u64 = 3;

    /// Gives `config` to a spare process, and waits until it is served. This is the quick way.
    pub fn start(config: EnvoyConfig) -> Self {
        Self::start_with_workers(config, Self::WORKERS)
    }

    pub fn start_with_workers(mut config: EnvoyConfig, workers: u64) -> Self {
        Self::start_spare(&mut config, workers, Duration::ZERO)
    }

    /// Leaves `config` as Envoy has it.
    pub(crate) fn start_spare(config: &mut EnvoyConfig, workers: u64, drain: Duration) -> Self {
        let settings = spare::Settings::of(config, workers, drain);
        let server = spare::take(&settings);
        let port = localize(config, &server.folder);
        spare::configure(&server, &settings, config);
        Self { port, server: Some(server), spare: Some(settings) }
    }

    /// Starts a new process on `config`, which takes seconds, and does not wait for it. This is for a
    /// test of how Envoy starts or stops, or of its admin listener.
    pub fn spawn(config: EnvoyConfig) -> Self {
        Self::spawn_with(config, |_, _| ())
    }

    /// Like [`Self::spawn`], with a last word on the configuration and the command line.
    pub fn spawn_with(
        mut config: EnvoyConfig,
        adjust: impl FnOnce(&mut EnvoyConfig, &mut Command),
    ) -> Self {
        let folder = Scratch::new();
        let port = localize(&mut config, &folder);
        let mut command = Command::new(paths::envoy());
        adjust(&mut config, &mut command);
        if !command.get_args().any(|argument| argument == "--concurrency") {
            command.args(["--concurrency", &Self::WORKERS.to_string()]);
        }
        Self { port, server: Some(Server::spawn(config.0, command, folder)), spare: None }
    }

    /// One of the filter's counters, by its short name.
    #[track_caller]
    pub fn counter(&self, name: &str) -> u64 {
        self.stat(&format!("wasmcustom.idempotency.{name}"))
    }

    /// Waits for one of the filter's counters to reach `value`, which it must not pass.
    #[track_caller]
    pub fn wait_for_counter(&self, name: &str, value: u64) {
        crate::host::wait_for_counter(|name| self.counter(name), name, value);
    }

    /// Waits until the filter has no request in progress and holds no byte.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        crate::host::wait_until_idle(|name| self.counter(name));
    }
}

/// Gives `front` a free port, which it returns, and each plugin the module under test.
fn localize(config: &mut EnvoyConfig, folder: &Scratch) -> u16 {
    let port = free_port();
    config.listener("front")["address"] = loopback(port);
    for plugin in config.plugins() {
        let module = plugin.pointer_mut("/vm_config/code/local/filename");
        if let Some(module) = module.filter(|path| *path == "dist/idempotency_filter.wasm") {
            *module = json!(paths::filter());
        }
    }
    // The access log keeps its format but moves to a file, so that it does not bury the errors.
    if let Some(log) = config.manager("front").pointer_mut("/access_log/0") {
        log["name"] = json!("envoy.access_loggers.file");
        log["typed_config"]["path"] = json!(server::access_log_path(folder));
        log["typed_config"]["@type"] =
            json!("type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog");
    }
    port
}

impl Deref for Envoy {
    type Target = Server;

    fn deref(&self) -> &Server {
        self.server.as_ref().unwrap()
    }
}

impl DerefMut for Envoy {
    fn deref_mut(&mut self) -> &mut Server {
        self.server.as_mut().unwrap()
    }
}

impl Drop for Envoy {
    fn drop(&mut self) {
        if let (Some(settings), Some(server)) = (self.spare.take(), self.server.take())
            && !std::thread::panicking()
        {
            spare::give_back(settings, server);
        }
    }
}
