//! Stands in for istiod: applies EnvoyFilters and WasmPlugins to a proxy's configuration. A field or an
//! operation that is not modelled fails the test, and `fidelity` holds the rest to what a real istiod did.
//!
//! `dumps/` has the config dumps of proxies under istiod 1.30.3, and the EnvoyFilters that led to four
//! of them. They lack tracing, access logs, keys, and the listeners and clusters that no test needs.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::release::{Place, Release};
use crate::doctor::read;

pub const LEDGER: &str = "outbound|7070||idempotency-ledger.idempotency.svc.cluster.local";
const WASM: &str = "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm";
pub const RBAC: &str = "type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC";

/// What is in force in a proxy.
#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    pub place: Place,
    pub bootstrap: Value,
    pub listeners: Vec<Value>,
    pub clusters: Vec<Value>,
    pub routes: Vec<Value>,
    pub extensions: Vec<Value>,
    /// The patch to its pod's template.
    pod: Value,
}

/// A file in `dumps/`, with today's drain time in place of the one that the chart then gave its pods.
pub fn dump(name: &str) -> String {
    let taken = read(&format!("tests/envoy/istio/dumps/{name}.json"));
    taken.replace(r#"rainDuration":"65s""#, r#"rainDuration":"85s""#)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The connection manager or TCP proxy with which a filter chain ends.
pub fn manager(chain: &mut Value) -> &mut Value {
    &mut chain["filters"].as_array_mut().unwrap().last_mut().unwrap()["typed_config"]
}

/// A copy in whose text each `(old, new)` is replaced.
pub fn like(value: &Value, changes: &[(&str, &str)]) -> Value {
    let text = changes.iter().fold(value.to_string(), |text, (old, new)| text.replace(old, new));
    serde_json::from_str(&text).unwrap()
}

#[track_caller]
pub fn named<'a>(items: &'a mut [Value], name: &str) -> &'a mut Value {
    items.iter_mut().find(|it| it["name"] == name).unwrap_or_else(|| panic!("there is no {name}"))
}

/// As protobuf merges: objects member by member, and lists end to end.
pub fn merge(into: &mut Value, from: &Value) {
    match (into, from) {
        (into @ Value::Object(_), Value::Object(members)) => {
            members.iter().for_each(|(name, value)| merge(&mut into[name], value));
        }
        (Value::Array(into), Value::Array(items)) => into.extend(items.clone()),
        (into, _) => *into = from.clone(),
    }
}

#[track_caller]
fn assert_modelled(value: &Value, fields: &str) {
    for field in value.as_object().into_iter().flat_map(|it| it.keys()) {
        assert!(fields.split(' ').any(|it| it == field), "{field} is not modelled");
    }
}

fn destination_port(chain: &Value) -> Option<u64> {
    chain["filter_chain_match"]["destination_port"].as_u64()
}

/// The port that a chain serves, which in a sidecar is not its listener's.
pub fn port_of(listener: &Value, chain: &Value) -> Option<u64> {
    destination_port(chain).or(listener["address"]["socket_address"]["port_value"].as_u64())
}

/// The port that a patch's `listener.portNumber` is compared with. An internal listener has none.
fn port_number(listener: &Value, chain: &Value) -> Option<u64> {
    match listener["name"] == "virtualInbound" {
        true => destination_port(chain),
        false => listener["address"]["socket_address"]["port_value"].as_u64(),
    }
}

/// The context that a patch must have to reach a listener.
fn context(place: Place, listener: &Value) -> Option<&'static str> {
    match (place, listener["name"].as_str().unwrap()) {
        (_, "connect_originate") => None,
        (Place::Gateway, _) => Some("GATEWAY"),
        _ if listener["traffic_direction"] == "OUTBOUND" => Some("SIDECAR_OUTBOUND"),
        _ => Some("SIDECAR_INBOUND"),
    }
}

impl Proxy {
    pub fn read(place: Place, name: &str) -> Self {
        let dump: Value = serde_json::from_str(&dump(name)).unwrap();
        let part = |section: &str, pointer: &str| -> Vec<Value> {
            let items = list(&dump["configs"]).iter().flat_map(|it| list(&it[section]));
            items.filter_map(|it| it.pointer(pointer).cloned()).collect()
        };
        Self {
            place,
            bootstrap: dump["configs"][0]["bootstrap"].clone(),
            listeners: part("dynamic_listeners", "/active_state/listener"),
            clusters: part("dynamic_active_clusters", "/cluster"),
            routes: part("dynamic_route_configs", "/route_config"),
            extensions: part("ecds_filters", "/ecds_filter"),
            pod: Value::Null,
        }
    }

    /// The proxy that has no filter yet.
    pub fn before(place: Place) -> Self {
        Self { extensions: Vec::new(), ..Self::read(place, &format!("before-{}", place.name())) }
    }

    /// That proxy, once the release is installed and its pod has the patch.
    pub fn of(release: &Release) -> Self {
        Self::before(release.place).with(release)
    }

    /// In the form of a `config_dump`.
    pub fn dump(&self) -> Value {
        let each =
            |items: &[Value], wrap: fn(&Value) -> Value| items.iter().map(wrap).collect::<Vec<_>>();
        json!({ "configs": [{ "bootstrap": self.bootstrap }, {
            "@type": "type.googleapis.com/envoy.admin.v3.ListenersConfigDump",
            "dynamic_listeners": each(&self.listeners, |it| json!({ "active_state": { "listener": it } })),
            "dynamic_active_clusters": each(&self.clusters, |it| json!({ "cluster": it })),
            "dynamic_route_configs": each(&self.routes, |it| json!({ "route_config": it })),
            "ecds_filters": each(&self.extensions, |it| json!({ "ecds_filter": it })),
        }]})
    }

    pub fn with(mut self, release: &Release) -> Self {
        self.pod = release.pod.clone();
        let metadata = &mut self.bootstrap["node"]["metadata"];
        if let Some(labels) = release.pod.pointer("/metadata/labels") {
            merge(&mut metadata["LABELS"], labels);
        }
        if let Some(text) = release.pod["metadata"]["annotations"]["proxy.istio.io/config"].as_str()
        {
            merge(&mut metadata["PROXY_CONFIG"], &serde_json::from_str(text).unwrap());
        }

        let mut resources: Vec<_> =
            release.resources.iter().filter(|it| self.is_selected(it)).collect();
        // Reversed first, so that the order in a file cannot stand in for the priorities.
        resources.reverse();
        resources.sort_by_key(|it| Reverse(it["spec"]["priority"].as_i64()));
        let (filters, plugins): (Vec<_>, Vec<_>) =
            resources.into_iter().partition(|it| it["kind"] == "EnvoyFilter");
        plugins.into_iter().for_each(|plugin| self.add_plugin(plugin));

        let names_the_ledger = |filter: &&Value| {
            filter["metadata"]["annotations"]["envoyfilter.istio.io/referenced-services"]
                == "idempotency/idempotency-ledger.idempotency.svc.cluster.local"
        };
        if self.place == Place::Waypoint && filters.iter().any(names_the_ledger) {
            self.clusters.push(named(&mut Self::before(Place::Gateway).clusters, LEDGER).take());
        }
        let patches = filters.iter().rev().flat_map(|it| list(&it["spec"]["configPatches"]));
        // What one patch adds, no other changes.
        let (adding, changing): (Vec<_>, Vec<_>) =
            patches.partition(|it| it["patch"]["operation"] == "ADD");
        changing.into_iter().chain(adding).for_each(|patch| self.apply(patch));
        self
    }

    fn is_selected(&self, resource: &Value) -> bool {
        let (spec, own) = (&resource["spec"], &self.bootstrap["node"]["metadata"]);
        let selector = spec.pointer("/workloadSelector/labels");
        let selected = match selector.or(spec.pointer("/selector/matchLabels")) {
            Some(labels) => {
                let mut labels = labels.as_object().unwrap().iter();
                self.place != Place::Waypoint && labels.all(|(name, it)| own["LABELS"][name] == *it)
            }
            None => list(&spec["targetRefs"]).contains(&json!({
                "group": "gateway.networking.k8s.io",
                "kind": "Gateway",
                "name": own["LABELS"]["gateway.networking.k8s.io/gateway-name"],
            })),
        };
        selected && resource["metadata"]["namespace"] == own["NAMESPACE"]
    }

    fn container(&self) -> &Value {
        let mut containers = list(&self.pod["spec"]["containers"]).iter();
        containers.find(|it| it["name"] == "istio-proxy").unwrap_or(&Value::Null)
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        list(&self.container()["env"]).iter().find(|it| it["name"] == name)
    }

    /// Puts `filter` before the filter `next` in each HTTP chain for which `wanted` holds of its listener and itself.
    fn insert(&mut self, wanted: impl Fn(&Value, &Value) -> bool, next: &str, filter: &Value) {
        for listener in &mut self.listeners {
            let whole = listener.clone();
            let chains = listener["filter_chains"].as_array_mut().unwrap().iter_mut();
            for chain in chains.filter(|chain| wanted(&whole, chain)) {
                if let Some(Value::Array(filters)) = manager(chain).get_mut("http_filters") {
                    let at = filters.iter().position(|it| it["name"] == next).unwrap();
                    filters.insert(at, filter.clone());
                }
            }
        }
    }

    fn add_plugin(&mut self, plugin: &Value) {
        let spec = &plugin["spec"];
        assert_modelled(
            spec,
            "selector match phase priority url failStrategy vmConfig pluginConfig",
        );
        assert_eq!(spec["phase"], "STATS", "no other phase is modelled");
        let [namespace, name] =
            ["namespace", "name"].map(|it| plugin["metadata"][it].as_str().unwrap());
        let own = format!("{namespace}.{name}~istio-translated-wasmplugin");
        let name = format!("extensions.istio.io/trafficextension/{own}");

        let variables =
            list(&spec["vmConfig"]["env"]).iter().filter(|it| it["valueFrom"] == "HOST");
        let variables: Vec<_> = variables.map(|it| &it["name"]).collect();
        self.add_extension(json!({ "name": name, "typed_config": { "@type": WASM, "config": {
            "name": own,
            "failure_policy": spec["failStrategy"],
            "vm_config": {
                "runtime": "envoy.wasm.runtime.v8",
                "code": { "local": { "filename": "downloaded" } },
                "environment_variables": { "host_env_keys": variables },
            },
            "configuration": {
                "@type": "type.googleapis.com/google.protobuf.StringValue",
                "value": spec["pluginConfig"].to_string(),
            },
        }}}));

        let wanted = |listener: &Value, chain: &Value| {
            let mode = if listener["traffic_direction"] == "INBOUND" { "SERVER" } else { "CLIENT" };
            list(&spec["match"]).iter().any(|traffic| {
                traffic.get("mode").is_none_or(|it| it == mode)
                    && list(&traffic["ports"])
                        .contains(&json!({ "number": port_of(listener, chain) }))
            })
        };
        let source =
            json!({ "ads": {}, "initial_fetch_timeout": "0s", "resource_api_version": "V3" });
        let discovery = json!({ "config_source": source, "type_urls": [WASM, RBAC] });
        let filter = json!({ "name": name, "config_discovery": discovery });
        self.insert(wanted, "envoy.filters.http.grpc_stats", &filter);
    }

    /// Fails unless the pod brings the variables that the extension names, and the module that it does not download.
    fn add_extension(&mut self, extension: Value) {
        let vm = &extension["typed_config"]["config"]["vm_config"];
        for name in list(&vm["environment_variables"]["host_env_keys"]) {
            assert!(self.variable(name.as_str().unwrap()).is_some(), "the pod lacks {name}");
        }
        if let Some(folder) =
            vm["code"]["local"]["filename"].as_str().unwrap().strip_suffix("/plugin.wasm")
        {
            let (volume, mount) =
                (&self.pod["spec"]["volumes"][0], &self.container()["volumeMounts"][0]);
            assert!(volume["image"]["reference"].is_string() && volume["name"] == mount["name"]);
            assert_eq!(mount["mountPath"], folder);
        }
        self.extensions.push(extension);
    }

    /// What the agent puts in the place of each WasmPlugin whose module it could not download.
    pub fn fail_downloads(&mut self) {
        for extension in &mut self.extensions {
            let open = extension["typed_config"]["config"]["failure_policy"] == "FAIL_OPEN";
            extension["typed_config"] = match open {
                true => json!({ "@type": RBAC, "rules_stat_prefix": "wasm-default-allow" }),
                false => {
                    json!({ "@type": RBAC, "rules": {}, "rules_stat_prefix": "wasm-default-deny" })
                }
            };
        }
    }

    fn apply(&mut self, patch: &Value) {
        let (when, value, place) = (&patch["match"], &patch["patch"]["value"], self.place);
        let (listener, chain) = (&when["listener"], &when["listener"]["filterChain"]);
        assert_modelled(when, "context proxy listener");
        assert_modelled(&when["proxy"], "metadata");
        assert_modelled(listener, "name portNumber filterChain");
        assert_modelled(chain, "name sni destinationPort filter");
        let own_context = if place == Place::Gateway { "GATEWAY" } else { "SIDECAR_INBOUND" };
        assert!(when.get("context").is_none_or(|it| it == own_context), "{when} is not modelled");
        let has = |(name, value): (&String, &Value)| {
            self.variable(&format!("ISTIO_META_{name}")).is_some_and(|it| it["value"] == *value)
        };
        if !when["proxy"]["metadata"].as_object().into_iter().flatten().all(has) {
            return;
        }
        let takes_listener = |own: &Value| {
            context(place, own) == Some(own_context)
                && listener.get("name").is_none_or(|it| *it == own["name"])
        };
        let takes_chain = |own_listener: &Value, own: &Value| {
            let names = list(&own["filter_chain_match"]["server_names"]);
            takes_listener(own_listener)
                && listener
                    .get("portNumber")
                    .is_none_or(|it| it.as_u64() == port_number(own_listener, own))
                && chain.get("name").is_none_or(|it| *it == own["name"])
                && chain
                    .get("destinationPort")
                    .is_none_or(|it| it.as_u64() == destination_port(own))
                && chain.get("sni").is_none_or(|it| names.contains(it))
        };
        match (patch["applyTo"].as_str().unwrap(), patch["patch"]["operation"].as_str().unwrap()) {
            ("EXTENSION_CONFIG", "ADD") => self.add_extension(value.clone()),
            ("CLUSTER", "ADD") => self.clusters.push(value.clone()),
            ("LISTENER", "ADD") => self.listeners.push(value.clone()),
            ("LISTENER", "MERGE") => {
                assert_modelled(listener, "name");
                let listeners = self.listeners.iter_mut().filter(|it| takes_listener(it));
                listeners.for_each(|it| merge(it, value));
            }
            ("ROUTE_CONFIGURATION", "MERGE") => {
                self.routes.iter_mut().for_each(|it| merge(it, value))
            }
            ("HTTP_FILTER", "INSERT_BEFORE") => {
                self.insert(
                    takes_chain,
                    chain["filter"]["subFilter"]["name"].as_str().unwrap(),
                    value,
                );
            }
            other => panic!("{other:?} is not modelled"),
        }
    }
}
