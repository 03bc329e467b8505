//! `doctor --values`: adds to a dump a sketch of what the chart would install, and examines the result.
//!
//! The sketch has only the fields that some check reads. A test checks that it gives the same findings as the chart.

use serde::Deserialize;
use serde_json::{Value, json};

use super::waypoint::{ROUTE, SERVICE};
use super::{Mesh, Place};
use crate::doctor::{Report, codes, examine};
use crate::document::{self, At, Document, Node, Place as _, quoted};
use crate::plugin::Plugin;
use crate::proxy::{Manager, Proxy};

/// The chart's defaults for `pod.drainSeconds` and `pod.bufferBytes`.
const DRAIN_SECONDS: u64 = 85;
const BUFFER_BYTES: u64 = 2 << 20;
const MARK: &str = "idempotency-local-reply";

/// The values that bear on a finding. Helm checks the rest.
#[derive(Deserialize)]
pub struct Values {
    target: Target,
    #[serde(default)]
    module: Value,
    #[serde(default)]
    ledger: Value,
    #[serde(default)]
    pod: Value,
    #[serde(default)]
    config: Option<serde_json::Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Target {
    Sidecar { selector: Labels, ports: Vec<Port> },
    Gateway { selector: Labels, servers: Vec<Server> },
    Waypoint { name: String, services: Vec<Service> },
}

type Labels = std::collections::BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a port, such as 8080 or { port: 9090, http2: true }")]
enum Port {
    Number(u64),
    Detailed { port: u64 },
}

#[derive(Deserialize)]
struct Server {
    port: u64,
    routes: String,
    sni: Option<String>,
}

#[derive(Deserialize)]
struct Service {
    host: String,
    port: u64,
    routes: Option<Vec<String>>,
}

/// One port, server or Service of the values.
struct Site<'p, 'a> {
    /// The name that findings use for it.
    name: String,
    /// The connection managers that would get the filter.
    managers: Vec<&'p Manager<'a>>,
    /// The cluster that the filter would call.
    cluster: Value,
    /// The internal listener behind that cluster.
    listener: Option<Value>,
}

impl Values {
    pub fn read(file: &Document) -> Result<Self, String> {
        let value: Value = serde_json::from_str(&document::json(&file.root))
            .map_err(|_| "has a flag or a number that JSON spells otherwise, such as `yes`")?;
        serde_json::from_value(value)
            .map_err(|error| format!("does not hold the values of the filter's chart: {error}"))
    }

    /// The filter's settings, with what the chart fills in.
    fn settings(&self, cluster: &Value) -> Value {
        let text = |name, usual| self.ledger[name].as_str().unwrap_or(usual);
        let ledger = format!(
            "outbound|{}||{}.{}.svc.{}",
            self.ledger["port"].as_u64().unwrap_or(7070),
            text("service", "idempotency-ledger"),
            text("namespace", "idempotency"),
            text("clusterDomain", "cluster.local"),
        );
        let mut settings = json!({
            "ledger": { "cluster": ledger, "token_env": "LEDGER_TOKEN", "token_header": "idempotency-ledger-token" },
            "defaults": { "preset": "strict", "forward": { "cluster": cluster } },
        });
        overlay(&mut settings, &self.config.clone().unwrap_or_default().into());
        settings
    }
}

/// Merges as Helm merges values. Maps are merged member by member, and a null removes a member.
fn overlay(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (name, value) in over {
                if value.is_null() {
                    base.remove(name);
                } else {
                    overlay(base.entry(name).or_insert(Value::Null), value);
                }
            }
        }
        (base, _) => *base = over.clone(),
    }
}

/// Reports what `doctor` would find once the chart is installed with these values, and the pod has its patch.
pub fn examine_with_values(mut dump: Document, values: &Values) -> Result<Report, String> {
    let mut missing = Report::default();
    let sketched = sketch(&dump, values, &mut missing)?;
    if missing.errors() > 0 {
        return Ok(missing);
    }
    dump.root = sketched;
    examine(&dump)
}

fn sketch(dump: &Document, values: &Values, missing: &mut Report) -> Result<Node, String> {
    let proxy = Proxy::read(dump)?;
    let mesh = Mesh::of(dump)
        .ok_or("is not the config_dump of an Envoy in Istio, which --values needs")?;
    let (root, mut copy) = (At::root(&dump.root), dump.root.clone());
    if let Some(detail) = mismatch(&mesh, &values.target) {
        missing.add(codes::TARGET_MISSING, &root, detail);
        return Ok(copy);
    }

    let drain = format!("{}s", values.pod["drainSeconds"].as_u64().unwrap_or(DRAIN_SECONDS));
    for name in ["PROXY_CONFIG.drainDuration", "PROXY_CONFIG.terminationDrainDuration"] {
        *mesh.metadata.get(name).within(&mut copy) = drain.as_str().into();
    }
    let buffer = BUFFER_BYTES.max(values.pod["bufferBytes"].as_u64().unwrap_or(0));
    let (mut clusters, mut listeners) = (Vec::new(), Vec::new());
    for site in sites(&proxy, &values.target) {
        if site.managers.is_empty() {
            let detail = format!("this Envoy serves no HTTP for {}", site.name);
            missing.add(codes::TARGET_MISSING, &root, detail);
        }
        let settings = values.settings(&site.cluster["name"]);
        for manager in site.managers {
            let mut existing = manager.filters.iter().chain(&manager.upstream_filters);
            if existing.any(|it| Plugin::of(it).is_some()) {
                return Err(format!(
                    "already has the filter for {}; leave out --values",
                    site.name
                ));
            }
            *manager.listener.get("per_connection_buffer_limit_bytes").within(&mut copy) =
                buffer.into();
            if mesh.place == Place::Gateway && manager.table.exists() {
                manager
                    .table
                    .get("response_headers_to_remove")
                    .within(&mut copy)
                    .list()
                    .push(MARK.into());
            }
            // The phase STATS ends where Istio's counting filters begin.
            let is_a_plugin = values.module["delivery"] == "wasmplugin";
            let mut filters = manager.filters.iter();
            if let Some(next) =
                filters.find(|it| it.is_router() || (is_a_plugin && it.name.ends_with("stats")))
            {
                next.entry.insert_before(&mut copy, vec![(&filter(&settings)).into()]);
            }
        }
        if mesh.place != Place::Sidecar {
            clusters.extend(referenced(&settings, &proxy));
        }
        clusters.push(site.cluster);
        listeners.extend(site.listener);
    }
    let section = json!({ "static_resources": { "clusters": clusters, "listeners": listeners } });
    copy.member("configs").list().push((&section).into());
    Ok(copy)
}

/// Says why the values do not select this proxy, if they do not.
fn mismatch(mesh: &Mesh<'_>, target: &Target) -> Option<String> {
    let (place, labels) = match target {
        Target::Sidecar { selector, .. } => (Place::Sidecar, selector.clone()),
        Target::Gateway { selector, .. } => (Place::Gateway, selector.clone()),
        Target::Waypoint { name, .. } => {
            let label = ("gateway.networking.k8s.io/gateway-name".into(), name.clone());
            (Place::Waypoint, Labels::from([label]))
        }
    };
    if place != mesh.place {
        return Some("this Envoy is not of `target.kind`".into());
    }
    let own = mesh.metadata.get("LABELS").members();
    let has =
        |name: &str, value: &str| own.iter().any(|(it, at)| *it == name && at.text() == value);
    let (name, value) = labels.iter().find(|(name, value)| !has(name, value))?;
    Some(format!("this Envoy's pod lacks the label {}", quoted(&format!("{name}: {value}"))))
}

fn sites<'p, 'a>(proxy: &'p Proxy<'a>, target: &Target) -> Vec<Site<'p, 'a>> {
    let managers = |wanted: &dyn Fn(&Manager<'a>) -> bool| -> Vec<&'p Manager<'a>> {
        proxy.managers.iter().filter(|it| wanted(it)).collect()
    };
    let sidecar = |(Port::Number(port) | Port::Detailed { port }): &Port| Site {
        name: format!("the port {port}"),
        managers: managers(&|it| {
            it.listener.get("traffic_direction").is_variant("INBOUND", 1)
                && it.chain.get("filter_chain_match.destination_port").number() == Some(*port)
        }),
        cluster: application(*port),
        listener: None,
    };
    let gateway = |Server { port, routes, sni }: &Server| {
        let mut found = managers(&|it| {
            let names = it.chain.all("filter_chain_match.server_names");
            it.listener.get("address.socket_address.port_value").number() == Some(*port)
                && sni
                    .as_ref()
                    .is_none_or(|sni| names.iter().any(|it| it.text().eq_ignore_ascii_case(sni)))
        });
        if !found.iter().any(|it| it.at.get("rds.route_config_name").text() == routes) {
            found.clear();
        }
        let name = format!("the routes {} on the port {port}", quoted(routes));
        behind_a_listener(name, found, routes, gateway_routing(routes))
    };
    let waypoint = |Service { host, port, routes }: &Service| {
        let chain = format!("inbound-vip|{port}|http|{host}");
        let found = managers(&|it| it.chain.get("name").text() == chain);
        let routing = waypoint_routing(&chain, routes.as_deref().unwrap_or(&["default".into()]));
        behind_a_listener(quoted(&format!("{host}:{port}")), found, &chain, routing)
    };
    match target {
        Target::Sidecar { ports, .. } => ports.iter().map(sidecar).collect(),
        Target::Gateway { servers, .. } => servers.iter().map(gateway).collect(),
        Target::Waypoint { services, .. } => services.iter().map(waypoint).collect(),
    }
}

fn filter(settings: &Value) -> Value {
    let secrets = layers(settings).filter_map(|it| it["scope"]["hmac_secret_env"].as_str());
    let variables: Vec<_> = secrets.map(str::trim).chain(["LEDGER_TOKEN"]).collect();
    json!({ "name": "idempotency", "typed_config": { "@type": "Wasm", "config": {
        "allow_on_headers_stop_iteration": true,
        "vm_config": { "environment_variables": { "host_env_keys": variables } },
        "configuration": { "value": settings.to_string() },
    }}})
}

fn layers(settings: &Value) -> impl Iterator<Item = &Value> {
    settings["routes"].as_array().into_iter().flatten().chain([&settings["defaults"]])
}

/// The clusters that istiod sends only once the chart's EnvoyFilter references their Services.
fn referenced(settings: &Value, proxy: &Proxy<'_>) -> Vec<Value> {
    let named = layers(settings).map(|it| &it["lookup"]).chain([&settings["ledger"]]);
    let named = named.filter_map(|it| it["cluster"].as_str());
    let absent = named.filter(|it| it.starts_with("outbound|") && !proxy.clusters.contains_key(it));
    absent.map(|name| json!({ "name": name })).collect()
}

fn application(port: u64) -> Value {
    let mutations = json!({ "request_mutations": { "remove": "x-envoy-internal" } });
    json!({
        "name": format!("idempotency-application-{port}"),
        "typed_extension_protocol_options": { crate::proxy::PROTOCOL_OPTIONS: {
            "common_http_protocol_options": { "idle_timeout": "1s" },
            "http_filters": { "typed_config": { "mutations": mutations } },
        }},
    })
}

fn behind_a_listener<'p, 'a>(
    name: String,
    managers: Vec<&'p Manager<'a>>,
    suffix: &str,
    mut manager: Value,
) -> Site<'p, 'a> {
    let own = format!("idempotency-{suffix}");
    manager["@type"] = json!("HttpConnectionManager");
    manager["local_reply_config"]["mappers"]["headers_to_add"]["header"]["key"] = json!(MARK);
    let chain = json!({ "filters": { "typed_config": manager } });
    let endpoint =
        json!({ "address": { "envoy_internal_address": { "server_listener_name": own } } });
    let endpoints = json!({ "endpoints": { "lb_endpoints": { "endpoint": endpoint } } });
    Site {
        name,
        managers,
        cluster: json!({ "name": own, "load_assignment": endpoints }),
        listener: Some(json!({ "name": own, "internal_listener": {}, "filter_chains": chain })),
    }
}

fn gateway_routing(routes: &str) -> Value {
    let switched_off = ["max-retries", "upstream-rq-timeout-ms", "upstream-rq-per-try-timeout-ms"]
        .map(|it| {
            let header = json!({ "key": format!("x-envoy-{it}"), "value": "0" });
            json!({ "append": { "append_action": "OVERWRITE_IF_EXISTS_OR_ADD", "header": header } })
        });
    json!({
        "original_ip_detection_extensions": {},
        "http_filters": { "typed_config": { "mutations": { "request_mutations": switched_off } } },
        "rds": { "route_config_name": routes },
    })
}

fn waypoint_routing(service: &str, routes: &[String]) -> Value {
    let listed = |route: &String| {
        let exactly = |name, value| json!({ "name": name, "string_match": { "exact": value } });
        json!({
            "match": { "prefix": "", "headers": [exactly(SERVICE, service), exactly(ROUTE, route)] },
            "route": { "cluster_header": "idempotency-cluster", "timeout": "0s" },
        })
    };
    let host = json!({ "domains": "*", "routes": routes.iter().map(listed).collect::<Vec<_>>() });
    json!({ "route_config": { "response_headers_to_remove": MARK, "virtual_hosts": host } })
}
