//! A real `idempotency-proxy` process.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use testkit::{Process, Scratch, free_port, wait_for};

use crate::{LEDGER_TOKEN, Ledger, PRIVATE, Request, paths};

pub struct Proxy {
    pub port: u16,
    pub admin_port: u16,
    pub process: Process,
    /// The file that `--config` names.
    pub config: PathBuf,
    command: Command,
    _folder: Scratch,
}

impl Proxy {
    /// Starts a proxy with the memory store inside, before an HTTP/1.1 server on this port.
    pub fn start(upstream_port: u16, config: Value) -> Self {
        Self::start_with(&format!("http://127.0.0.1:{upstream_port}"), config, |command| {
            command.args(["--store", "memory"])
        })
    }

    /// Starts a proxy and waits until it is ready. `adjust` must add `--store` or `--ledger`. It has
    /// three threads and logs each protected request, unless `adjust` passes those flags.
    pub fn start_with(
        upstream: &str,
        config: Value,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let (port, admin_port, folder) = (free_port(), free_port(), Scratch::new());
        let config = folder.write("filter.json", config.to_string());
        let mut command = Command::new(paths::proxy());
        command.args(["--upstream", upstream, "--config"]).arg(&config);
        command.args(["--listen", &format!("127.0.0.1:{port}")]);
        command.args(["--admin-listen", &format!("127.0.0.1:{admin_port}")]);
        command.env("LEDGER_TOKEN", LEDGER_TOKEN);
        command.env("IDEMPOTENCY_LEDGER_OPERATOR_TOKEN", Ledger::OPERATOR_TOKEN);
        command.env("IDEMPOTENCY_LEDGER_LOG_LEVEL", "debug").env("IDEMPOTENCY_PROXY_THREADS", "3");
        adjust(&mut command);
        let process = launch(&mut command);
        Self { port, admin_port, process, config, command, _folder: folder }
    }

    /// Starts the proxy again on the same ports, after killing it if it still runs.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&mut self.command);
    }

    /// An operator's request to the admin listener.
    pub fn admin(&self, method: &str, path: &str) -> Request {
        let request = Request::new(self.admin_port, method, path).header("host", "localhost");
        request.bearer(Ledger::OPERATOR_TOKEN)
    }

    /// One of the engine's counters or gauges, by its short name.
    #[track_caller]
    pub fn counter(&self, name: &str) -> u64 {
        let metrics = self.admin("GET", "/metrics").send().assert_fresh(200).text();
        let value = metrics.lines().find_map(|line| {
            let rest = line.strip_prefix("idempotency_")?.strip_prefix(name)?;
            rest.strip_prefix("_total").unwrap_or(rest).strip_prefix(' ')?.parse().ok()
        });
        value.unwrap_or_else(|| panic!("the proxy has no metric {name}"))
    }

    /// Waits for a counter to reach `value`, which it must not pass.
    #[track_caller]
    pub fn wait_for_counter(&self, name: &str, value: u64) {
        crate::host::wait_for_counter(|name| self.counter(name), name, value);
    }

    /// Waits until the engines have no request in progress and hold no byte.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        crate::host::wait_until_idle(|name| self.counter(name));
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(&format!("{text:?} in the log"), || {
            self.process.log().contains(text).then_some(())
        });
    }

    /// Fails if the proxy has panicked, or if its log holds anything private.
    pub fn assert_sound(&self) {
        let log = self.process.log();
        assert!(!log.contains("panicked"), "the proxy panicked");
        let leak = log.lines().find(|line| line.contains(PRIVATE));
        assert_eq!(leak, None, "the log holds a key, a credential or a body");
    }
}

/// The log tells, since a probe would have to know whether the listener has TLS.
fn launch(command: &mut Command) -> Process {
    let mut process = Process::spawn("the proxy", command);
    process.wait_until("listen", |process| process.log().contains(r#""message":"listening""#));
    process
}
