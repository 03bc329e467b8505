//! Two hosts, two ledgers, a store and a backend. Every connection between them can be cut.
//! A proxy has a further ledger inside, on the same store.

use std::sync::Mutex;
use std::time::Duration;

use e2e::{EnvoyConfig, Ledger, Mode, PRIVATE, neighbour};
use serde_json::{Value, json};
use testkit::Relay;

use crate::backend::{Backend, LOOKUP};
use crate::clients::SLOWEST_WORK_MS;
use crate::host::{Host, HostId, HostKind};
use crate::store::{Store, StoreKind};

pub const LEDGER_TIMEOUT: Duration = Duration::from_secs(1);
pub const LEASE: Duration = Duration::from_secs(3);

/// A fault holds the lock of what it strikes.
pub struct Site<S = Store> {
    pub ids: [HostId; 2],
    pub hosts: [Mutex<Host>; 2],
    pub ledgers: [Mutex<Ledger>; 2],
    pub store: Mutex<S>,
    pub backend: Backend,
    /// Where clients reach each host.
    pub ports: [u16; 2],
    /// One for each host.
    pub to_backend: [Relay; 2],
    pub to_ledgers: [Relay; 2],
}

/// How the ledgers reach their store.
pub struct Access {
    /// One for each ledger.
    pub urls: [String; 2],
    /// The causes that a ledger needs in `--allow-data-loss`, or it refuses this store.
    pub accepted_losses: Vec<&'static str>,
}

impl Access {
    fn start_ledger(&self, index: usize) -> Ledger {
        let causes = self.accepted_losses.join(",");
        let flag = (!causes.is_empty()).then_some(("IDEMPOTENCY_LEDGER_ALLOW_DATA_LOSS", causes));
        Ledger::start_with(&self.urls[index], |command| command.envs(flag))
    }

    fn put_ledger_inside(&self, index: usize, config: &mut EnvoyConfig) {
        config.set_proxy_flag("--store", &self.urls[index]);
        config.set_proxy_flag("--log-level", "info");
        if !self.accepted_losses.is_empty() {
            config.set_proxy_flag("--allow-data-loss", self.accepted_losses.join(","));
        }
    }
}

impl Site {
    pub fn start(kind: StoreKind, hosts: [HostKind; 2], adjust: fn(&mut EnvoyConfig)) -> Self {
        let (store, access) = Store::start(kind);
        Self::around(store, &access, hosts, adjust)
    }
}

impl<S> Site<S> {
    pub fn around(
        store: S,
        access: &Access,
        kinds: [HostKind; 2],
        adjust: fn(&mut EnvoyConfig),
    ) -> Self {
        let (backend, ledgers) = (Backend::start(), [0, 1].map(|index| access.start_ledger(index)));
        let to_ledgers = ledgers.each_ref().map(|ledger| Relay::to(ledger.port));
        let to_backend = [(); 2].map(|()| Relay::to(backend.port));
        let ids = [0, 1].map(|index| HostId { index, kind: kinds[index] });
        let mut hosts = ids.map(|HostId { index, kind }| {
            let mut config = config(kind.mode(), to_backend[index].port, to_ledgers[0].port);
            add_host(config.cluster("ledger"), to_ledgers[1].port);
            match kind {
                HostKind::Routed => limit_lifetime(config.protocol_options("backend-once")),
                HostKind::Inline => add_working_filter(&mut config),
                HostKind::Proxy => access.put_ledger_inside(index, &mut config),
            }
            limit_lifetime(config.manager("front"));
            config.manager("front")["drain_timeout"] = json!("0.1s");
            adjust(&mut config);
            Host::start(config)
        });
        Self {
            ids,
            ports: hosts.each_mut().map(|host| host.program().port()),
            hosts: hosts.map(Mutex::new),
            ledgers: ledgers.map(Mutex::new),
            store: Mutex::new(store),
            backend,
            to_backend,
            to_ledgers,
        }
    }

    /// Why the ledger holds this record to be unknown.
    pub fn cause(&self, record: &str) -> Option<String> {
        let show = self.ledgers[0].lock().unwrap().admin("GET", &format!("/v1/records/{record}"));
        show.send().json()["cause"].as_str().map(str::to_owned)
    }

    pub fn assert_sound(&self) {
        self.hosts.iter().for_each(|it| it.lock().unwrap().assert_sound());
        self.ledgers.iter().for_each(|it| assert_ledger_sound(&mut it.lock().unwrap()));
    }
}

/// The mode's own file as it ships, with its times cut to seconds.
pub fn config(mode: Mode, backend: u16, ledger: u16) -> EnvoyConfig {
    let mut config = EnvoyConfig::of(mode);
    config.point("backend", backend);
    config.point("ledger", ledger);
    config.manager("front")["access_log"] = json!([]);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!(format!("{LEDGER_TIMEOUT:?}"));
        filter["defaults"]["lease"] = json!(format!("{LEASE:?}"));
    });
    config
}

/// Gives a cluster one more host, on a loopback port.
fn add_host(cluster: &mut Value, port: u16) {
    let hosts = &mut cluster["load_assignment"]["endpoints"][0]["lb_endpoints"];
    let mut host = hosts[0].clone();
    host["endpoint"]["address"]["socket_address"]["port_value"] = json!(port);
    hosts.as_array_mut().expect("a list of hosts").push(host);
}

/// Scales the lifetime of a listener's or a cluster's connections down to fit a drain time of seconds.
pub fn limit_lifetime(options: &mut Value) {
    options["common_http_protocol_options"]["max_connection_duration"] = json!("2s");
}

/// Both hosts ask the backend. A host that is paused past its lease may still send a request, and
/// the backend then takes its time, so `absent_after` outlasts both.
pub fn add_lookup(config: &mut EnvoyConfig) {
    config.edit_filter(|filter| {
        let absent_after = format!("{:?}", LEASE + Duration::from_millis(SLOWEST_WORK_MS));
        let path = format!("{LOOKUP}{{key}}");
        filter["defaults"]["lookup"] = json!({
            "cluster": "backend", "path": path, "status": 201, "absent_after": absent_after,
        });
    });
}

/// A filter after ours that, where a request asks, calls the backend itself and then answers.
fn add_working_filter(config: &mut EnvoyConfig) {
    let code = r#"function envoy_on_request(handle)
      local ours = handle:headers()
      if ours:get(":method") ~= "POST" or ours:get("x-answered-by") ~= "filter" then return end
      local call = { [":method"] = "POST", [":path"] = "/", [":authority"] = "work" }
      for _, name in ipairs({ "x-operation", "x-renewals", "x-work-ms", "x-size", "x-declines" }) do
        call[name] = ours:get(name)
      end
      local theirs, body = handle:httpCall("backend", call, "", 0)
      handle:respond({ [":status"] = theirs[":status"], ["x-receipt"] = theirs["x-receipt"] }, body)
    end"#;
    config.http_filters("front").insert(1, neighbour::script("worker", code.into()));
}

/// To be called before a restart, which drops the log.
pub fn assert_envoy_sound(envoy: &mut e2e::Envoy) {
    assert_eq!(envoy.failure(), None, "Envoy's log shows a failure");
    assert_running_and_discreet(&mut envoy.process);
}

pub fn assert_ledger_sound(ledger: &mut Ledger) {
    assert_running_and_discreet(&mut ledger.process);
}

pub fn assert_running_and_discreet(process: &mut testkit::Process) {
    let log = process.log();
    if process.exited().is_some() || log.contains("panicked") || log.contains(PRIVATE) {
        process.show_log();
        panic!("a process has ended by itself, panicked or logged a body");
    }
}
