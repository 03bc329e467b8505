//! A running mesh: the proxy under test, its neighbours and a ledger.

use std::sync::Arc;

use e2e::{Case, Envoy, EnvoyConfig, Mode, Request, Stack, jwt, pool};
use serde_json::{Value, json};
use testkit::{Relay, wait_for};

use super::istiod::{Proxy, list, merge, port_of};
use super::neighbours::{self, LedgerSidecar, relay};
use super::network::{Network, address};
use super::release::{Place, Release};
use crate::doctor::Report;

pub struct Mesh {
    pub release: Release,
    pub proxy: Proxy,
    pub network: Network,
    pub neighbours: Envoy,
    /// The connections of the caller's sidecar among the neighbours pass through this.
    pub caller_link: Relay,
    pub stack: Arc<Stack>,
    /// Where callers can reach the proxy, as `proxy:PORT`, `SNI:PORT` or `hbone:PORT`. The first is the example's.
    doors: Vec<String>,
}

/// No test can redirect a port as iptables does, so each chain that takes connections gets a listener.
fn split(proxy: &Proxy) -> (Vec<Value>, Vec<String>) {
    let (mut listeners, mut doors) = (Vec::new(), Vec::new());
    for listener in &proxy.listeners {
        if listener.get("internal_listener").is_some() {
            listeners.push(listener.clone());
            continue;
        }
        for chain in list(&listener["filter_chains"]) {
            let port = port_of(listener, chain).unwrap();
            // A sidecar's outbound listener, and its chains for the ports that no Service lists.
            if proxy.place == Place::Sidecar && [80, 15006].contains(&port) {
                continue;
            }
            let host = chain["filter_chain_match"]["server_names"][0].as_str().unwrap_or("proxy");
            let door = format!("{host}:{port}");
            let mut own = listener.clone();
            (own["name"], own["address"], own["filter_chains"]) =
                (json!(door), address(&door), json!([chain]));
            own["filter_chains"][0]["filter_chain_match"].take();
            own["listener_filters"].take();
            listeners.push(own);
            doors.push(door);
        }
    }
    doors.retain(|door| door != "proxy:15008");
    let tunnelled: &[u16] = match proxy.place {
        Place::Sidecar => &[8080, 9090],
        Place::Gateway => &[],
        Place::Waypoint => &[80, 81, 82, 83],
    };
    doors.extend(tunnelled.iter().map(|port| format!("hbone:{port}")));
    (listeners, doors)
}

impl Mesh {
    /// The shop's proxy for that place, with this release.
    pub fn start(release: Release) -> Self {
        Self::start_with(release, |_| ())
    }

    pub fn start_with(release: Release, adjust: impl FnOnce(&mut Proxy)) -> Self {
        let (mut proxy, network, ledger) =
            (Proxy::shop(release.place).with(&release), Network::new(), pool::ledger());
        network.place("127.0.0.1:7070", ledger.port);
        adjust(&mut proxy);
        network.publish_all(&proxy);

        let (listeners, doors) = split(&proxy);
        network.publish_listeners(&listeners);
        let front = relay("front", "proxy:15001", json!({ "direct_response": { "status": 204 } }));
        let mut config = EnvoyConfig(proxy.bootstrap.clone());
        config.0["node"]["cluster"] = json!("istio-proxy");
        // Istio's own patterns let the filter's counters through. The tests also wait for these.
        let more =
            ["http.", "cluster.", "extension_config_discovery."].map(|it| json!({ "prefix": it }));
        merge(
            &mut config.0["stats_config"]["stats_matcher"]["inclusion_list"]["patterns"],
            &json!(more),
        );
        config.0["static_resources"]["listeners"] = network.localize(&[front]);
        config.0["dynamic_resources"]["lds_config"] = network.source("listeners");
        config.0["dynamic_resources"]["cds_config"] = network.source("clusters");
        let mut envoy = Envoy::spawn_with(config, |_, command| {
            command.args(["--concurrency", "2", "--drain-strategy", "immediate"]);
        });
        let caller_link = Relay::to(network.port(&format!("web {}", doors[0])));
        network.place(neighbours::CALLER_LINK, caller_link.port);
        let neighbours = neighbours::start(&network, release.place, &doors, LedgerSidecar::usual());
        envoy.wait_until_ready();
        let stack = Stack::of(envoy, ledger).into();
        Self { release, proxy, network, neighbours, caller_link, stack, doors }
    }

    pub fn replace_ledger_sidecar(&mut self, sidecar: &LedgerSidecar) {
        self.neighbours.process.kill();
        self.neighbours =
            neighbours::start(&self.network, self.release.place, &self.doors, sidecar);
    }

    /// Sends an extension again, and waits until Envoy counts `outcome`, which it does once every worker has it.
    pub fn reload(&self, extension: &Value, outcome: &str) {
        let stat = format!("/stats?filter={}.{outcome}", extension["name"].as_str().unwrap());
        self.wait_for_change(&stat, || self.network.publish_extension(extension));
    }

    /// Sends the proxy's clusters again after `edit`, and waits until Envoy has taken them.
    pub fn publish_clusters(&self, edit: impl FnOnce(&mut Vec<Value>)) {
        let mut clusters = self.proxy.clusters.clone();
        edit(&mut clusters);
        self.wait_for_change("/stats?filter=cds.update_success", || {
            self.network.publish_clusters(&clusters)
        });
    }

    /// Sends the listeners of `proxy`, and waits until Envoy has taken them.
    pub fn publish_listeners(&self, proxy: &Proxy) {
        self.wait_for_change("/stats?filter=lds.update_success", || {
            self.network.publish_listeners(&split(proxy).0)
        });
    }

    fn wait_for_change(&self, page: &str, cause: impl FnOnce()) {
        let before = self.stack.envoy().admin(page);
        cause();
        wait_for(page, || (self.stack.envoy().admin(page) != before).then_some(()));
    }

    pub fn case(&self) -> Case {
        Case::new(self.stack.clone(), Mode::DETACHED, "/orders")
    }

    /// What `doctor` makes of the running proxy.
    pub fn doctor(&self) -> Report {
        Report::of(self.stack.envoy().admin("/config_dump"))
    }

    /// A request from the workload `web` to the example's port, for the user `alice`.
    pub fn order(&self, case: &Case) -> Request {
        let request = case.post().port(self.port("web", &self.doors[0]));
        request.header("host", "shop.example.com").bearer(&jwt::token("alice"))
    }

    /// The same, for one of the shop's routes.
    pub fn order_by(&self, route: &str, case: &Case) -> Request {
        self.order(case).header("x-route", route)
    }

    /// Where this workload's requests to that door begin.
    pub fn port(&self, caller: &str, door: &str) -> u16 {
        assert!(self.doors.iter().any(|it| it == door), "{door} is not in {:?}", self.doors);
        self.network.port(&format!("{caller} {door}"))
    }
}
