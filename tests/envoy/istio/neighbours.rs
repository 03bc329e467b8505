//! The rest of the mesh, in an Envoy of its own: the callers, ztunnel, a second version of the
//! application, and the ledger's sidecar under a mesh-wide JWT policy and a default deny.

use std::sync::LazyLock;

use e2e::{Envoy, EnvoyConfig};
use serde_json::{Value, json};

use super::istiod::{Proxy, like, list, manager, named};
use super::network::{Network, address, assignment, mtls, principal};
use super::release::{Place, ledger_policy};

const CALLERS: [&str; 2] = ["web", "batch"];

/// The address to which the caller's sidecar sends its requests.
pub const CALLER_LINK: &str = "link:80";

pub struct LedgerSidecar {
    /// The rules of its AuthorizationPolicy.
    rules: Value,
}

impl LedgerSidecar {
    pub fn allowing(account: &str) -> Self {
        let policy = json!({
            "principals": [format!("spiffe://{}", principal(account))],
            "adminPrincipals": [principal("proxy")],
        });
        Self { rules: ledger_policy(&policy).unwrap().unwrap() }
    }

    pub fn usual() -> &'static Self {
        static USUAL: LazyLock<LedgerSidecar> = LazyLock::new(|| LedgerSidecar::allowing("proxy"));
        &USUAL
    }

    fn listener(&self) -> Value {
        let mut inbound = listener_of(Place::Sidecar, "virtualInbound");
        let chain = named(inbound["filter_chains"].as_array_mut().unwrap(), "0.0.0.0_8080");
        let mut chain = like(chain, &[("inbound|8080||", "ledger")]);
        chain["filter_chain_match"].take();
        let for_filters =
            |rule: &&Value| list(&rule["to"][0]["operation"]["ports"]).contains(&json!("7070"));
        let rules = list(&self.rules).iter().filter(for_filters);
        let principals =
            rules.flat_map(|rule| list(&rule["from"][0]["source"]["principals"])).map(|it| {
                let name = json!({ "exact": format!("spiffe://{}", it.as_str().unwrap()) });
                json!({ "authenticated": { "principal_name": name } })
            });
        let policy = json!({ "permissions": [{ "any": true }], "principals": principals.collect::<Vec<_>>() });
        manager(&mut chain)["http_filters"][1]["typed_config"]["rules"] =
            json!({ "policies": { "chart": policy } });
        json!({ "name": "ledger", "address": address("ledger:7070"), "filter_chains": [chain] })
    }
}

fn listener_of(place: Place, name: &str) -> Value {
    named(&mut Proxy::shop(place).listeners, name).take()
}

fn cluster(name: &str, at: &str) -> Value {
    json!({ "name": name, "load_assignment": assignment(at) })
}

/// An HTTP listener with one route.
pub fn relay(name: &str, at: &str, mut route: Value) -> Value {
    route["match"] = json!({ "prefix": "/" });
    let mut chain = Proxy::before(Place::Gateway).listeners[0]["filter_chains"][0].take();
    let manager = manager(&mut chain);
    *manager = json!({
        "@type": manager["@type"],
        "stat_prefix": name,
        "http_filters": [list(&manager["http_filters"]).last()],
        "route_config": { "virtual_hosts": [{ "name": name, "domains": ["*"], "routes": [route] }] },
    });
    json!({ "name": name, "address": address(at), "filter_chains": [chain] })
}

/// Carries a caller's bytes to a door of the proxy, as its sidecar, its ztunnel or a load balancer would.
fn tunnel(place: Place, caller: &str, door: &str) -> (Value, Value) {
    let name = format!("{caller} {door}");
    let mut proxy = json!({
        "@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy",
        "stat_prefix": "tunnel",
        "cluster": name,
    });
    let mut cluster = cluster(&name, door);
    if let Some(port) = door.strip_prefix("hbone:") {
        proxy["tunneling_config"] = json!({ "hostname": format!("127.0.0.1:{port}") });
        let options = "typed_extension_protocol_options";
        cluster[options] =
            named(&mut Proxy::before(place).clusters, "connect_originate")[options].take();
        cluster["load_assignment"] = assignment("proxy:15008");
    }
    if place != Place::Gateway {
        cluster["transport_socket"] = mtls(Some(caller));
    }
    let chain = json!({ "filters": [{ "name": "tunnel", "typed_config": proxy }] });
    (json!({ "name": name, "address": address(&name), "filter_chains": [chain] }), cluster)
}

/// Ends the waypoint's tunnels at the application.
fn ztunnel() -> Value {
    let mut listener =
        like(&listener_of(Place::Sidecar, "connect_terminate"), &[("0.0.0.0", "ztunnel")]);
    let hosts = &mut manager(&mut listener["filter_chains"][0])["route_config"]["virtual_hosts"];
    let to = |pod| like(&hosts[0], &[("default", pod), ("*", pod), ("main_internal", pod)]);
    *hosts = json!([to("127.0.0.1:8080"), to("127.0.0.1:8082")]);
    listener
}

/// Its listener `front` is a caller's sidecar that retries whenever its connection to [`CALLER_LINK`] is cut.
pub fn start(network: &Network, place: Place, doors: &[String], sidecar: &LedgerSidecar) -> Envoy {
    let retries = json!({ "retry_on": "5xx,reset", "num_retries": 2000 });
    let version = json!([{ "header": { "key": "x-version", "value": "v2" } }]);
    let mut listeners = vec![
        relay(
            "front",
            "caller:15001",
            json!({ "route": { "cluster": "web", "timeout": "0s", "retry_policy": retries } }),
        ),
        relay(
            "v2",
            "127.0.0.1:8082",
            json!({ "route": { "cluster": "127.0.0.1:8080" }, "request_headers_to_add": version }),
        ),
        sidecar.listener(),
        ztunnel(),
    ];
    let mut clusters = vec![cluster("web", CALLER_LINK), cluster("ledger", "127.0.0.1:7070")];
    clusters.extend(["127.0.0.1:8080", "127.0.0.1:8082"].map(|pod| cluster(pod, pod)));
    for (caller, door) in CALLERS.iter().flat_map(|it| doors.iter().map(move |door| (it, door))) {
        let (listener, cluster) = tunnel(place, caller, door);
        listeners.push(listener);
        clusters.push(cluster);
    }
    let (listeners, clusters) =
        (network.localize(&listeners), network.localize_clusters(&clusters));
    let config = EnvoyConfig(
        json!({ "static_resources": { "listeners": listeners, "clusters": clusters } }),
    );
    let mut envoy = Envoy::spawn_with(config, |_, command| {
        command.args(["--concurrency", "1"]);
    });
    envoy.wait_until_ready();
    envoy
}
