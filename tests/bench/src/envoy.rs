//! One Envoy with one worker. Each subject has listeners and clusters of its own in it, taken from a
//! file that ships. None has an access log.

use std::collections::BTreeMap;
use std::process::Command;

use e2e::{EnvoyConfig, LEDGER_TOKEN, Release, Request, paths};
use serde_json::{Value, json};
use testkit::{Process, Scratch, free_port};

use crate::subject::Subject;

pub const PROTECTED: [&str; 3] = ["/orders", "/uploads", "/reports"];

/// Where a subject's listener sends its requests, and its filter its ledger calls.
pub struct Wiring {
    pub subject: Subject,
    pub backend: u16,
    pub ledger: Option<u16>,
}

pub struct Envoy {
    pub process: Process,
    pub ports: BTreeMap<Subject, u16>,
    _folder: Scratch,
}

impl Envoy {
    pub fn start(wirings: &[Wiring]) -> Self {
        let (admin, folder) = (free_port(), Scratch::new());
        let mut config = EnvoyConfig::load("envoy/envoy.yaml");
        config.0["admin"]["address"]["socket_address"]["port_value"] = admin.into();
        config.listeners().clear();
        config.clusters().clear();
        let mut ports = BTreeMap::new();
        for wiring in wirings {
            let port = free_port();
            let mut own = own_config(wiring, port);
            config.listeners().append(own.listeners());
            config.clusters().append(own.clusters());
            ports.insert(wiring.subject, port);
        }

        let mut command = Command::new(paths::envoy());
        command.arg("--config-path").arg(folder.write("envoy.json", config.0.to_string()));
        command.args(["--disable-hot-restart", "--concurrency", "1", "--log-level", "warn"]);
        let mut process = Process::spawn("Envoy", command.env("LEDGER_TOKEN", LEDGER_TOKEN));
        let probe = Request::new(admin, "GET", "/ready");
        process.wait_until("be ready", |_| probe.try_send().is_ok_and(|it| it.status == 200));
        Self { process, ports, _folder: folder }
    }
}

/// The subject's whole configuration, listening on `port`, which is also part of every name in it.
fn own_config(wiring: &Wiring, port: u16) -> EnvoyConfig {
    let subject = wiring.subject;
    let mut config = match (subject, wiring.ledger) {
        (Subject::Released(_) | Subject::InReleasedFile(_), _) => Release::V0_2.proxy(),
        (Subject::Inline(_), _) | (_, None) => EnvoyConfig::load("envoy/inline.yaml"),
        (_, Some(ledger)) => {
            let mut shipped = EnvoyConfig::load("envoy/envoy.yaml");
            shipped.point("ledger", ledger);
            shipped.adopt(&settings(subject), ledger)
        }
    };
    config.point("backend", wiring.backend);
    config.manager("front")["access_log"] = json!([]);

    let ledger_name = format!("ledger-{port}");
    if let Some(ledger) = wiring.ledger {
        config.point("ledger", ledger);
        config.edit_filter(|filter| {
            filter["ledger"]["cluster"] = json!(ledger_name);
            filter["routes"] = routes(subject);
            if matches!(subject, Subject::InReleasedFile(_)) {
                filter["defaults"]["scope"]["guard"] = json!("never");
            }
        });
        let vm = &mut config.plugin()["vm_config"];
        if matches!(subject, Subject::Released(_)) {
            // Modules with one `vm_id` would share their queues.
            vm["vm_id"] = json!("released");
        } else {
            vm["code"]["local"]["filename"] = json!(paths::filter());
        }
    } else {
        config.http_filters("front").retain(|filter| filter["name"] != "idempotency");
    }
    config.cluster("ledger")["name"] = json!(ledger_name);

    let listener = config.listener("front");
    listener["address"]["socket_address"]["port_value"] = port.into();
    listener["name"] = json!(format!("front-{port}"));
    // This also renames the stand-in and the stub, and whatever refers to any of the three.
    let renamed = config.0.to_string().replace("backend", &format!("backend-{port}"));
    EnvoyConfig(serde_json::from_str(&renamed).expect("the renamed configuration"))
}

/// The filter's JSON, as `adopt` takes it.
fn settings(subject: Subject) -> Value {
    let mut defaults = json!({ "preset": "strict" });
    match subject {
        Subject::Parsing => defaults["fingerprint"] = json!({ "max_parsed_bytes": "1GiB" }),
        Subject::Unguarded(_) => defaults["scope"] = json!({ "guard": "never" }),
        _ => {}
    }
    // Envoy's routes are the same for every subject, so that only the filter's own routing differs.
    let routes = PROTECTED.map(|path| json!({ "path": path }));
    json!({ "ledger": { "cluster": "ledger" }, "defaults": defaults, "routes": routes })
}

/// The filter's `routes`.
fn routes(subject: Subject) -> Value {
    let mut paths = Vec::from(PROTECTED.map(String::from));
    if subject == Subject::ManyRoutes {
        // These all rank before the path that is asked for.
        paths.extend((paths.len()..4096).map(|n| format!("/orders/{{id}}/step-{n}")));
    }
    paths.iter().map(|path| json!({ "path": path })).collect()
}
