//! One of the repository's own Envoy configurations, parsed so that a test can change parts of it.

mod mesh;
pub(crate) mod proxy;

use serde_json::{Value, json};

use crate::{Forward, Mode, paths};

const MANAGER: &str = "/filter_chains/0/filters/0/typed_config";
const OPTIONS: &str =
    "/typed_extension_protocol_options/envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
const WASM: &str = "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm";

#[derive(Clone)]
pub struct EnvoyConfig(pub Value);

impl EnvoyConfig {
    /// Reads a YAML file, by its path in the repository.
    pub fn load(path: &str) -> Self {
        let text = std::fs::read_to_string(paths::repository(path)).expect(path);
        Self(serde_norway::from_str(&text).expect(path))
    }

    pub fn of(mode: Mode) -> Self {
        let mut config = Self::load(mode.file());
        if mode.forward == Forward::Detached {
            config.add_inner_listener();
        }
        if mode.has_gate {
            config.add_gate();
        }
        if mode.is_proxy() {
            config.0[proxy::FLAGS] = json!({});
        }
        config
    }

    pub fn listeners(&mut self) -> &mut Vec<Value> {
        list(&mut self.0["static_resources"]["listeners"])
    }

    pub fn clusters(&mut self) -> &mut Vec<Value> {
        list(&mut self.0["static_resources"]["clusters"])
    }

    pub fn listener(&mut self, name: &str) -> &mut Value {
        named(self.listeners(), name)
    }

    pub fn cluster(&mut self, name: &str) -> &mut Value {
        named(self.clusters(), name)
    }

    /// A listener's HTTP connection manager.
    pub fn manager(&mut self, listener: &str) -> &mut Value {
        self.listener(listener).pointer_mut(MANAGER).expect("an HTTP listener")
    }

    pub fn http_filters(&mut self, listener: &str) -> &mut Vec<Value> {
        list(&mut self.manager(listener)["http_filters"])
    }

    pub fn mode(&mut self) -> Mode {
        if self.0.get(proxy::FLAGS).is_some() {
            return Mode::PROXY;
        }
        if self.stand_ins().next().is_some() {
            return Mode::ROUTED;
        }
        let detached = self.listeners().iter().any(|listener| listener["name"] == "inner");
        let has_gate = self.http_filters("front").iter().any(|it| it["name"] == "idempotency_gate");
        Mode { forward: if detached { Forward::Detached } else { Forward::Inline }, has_gate }
    }

    /// The listener whose routes reach the backend.
    pub fn routing_listener(&mut self) -> &'static str {
        if self.mode().forward == Forward::Detached { "inner" } else { "front" }
    }

    /// The Envoy routes that reach the backend.
    pub fn routes(&mut self) -> &mut Vec<Value> {
        let listener = self.routing_listener();
        list(&mut self.manager(listener)["route_config"]["virtual_hosts"][0]["routes"])
    }

    /// After the router, only POST and PATCH reach the filter. This sends `methods` there too, for the
    /// paths at and below `prefix`, by a copy of the shipped route such as `adopt` makes.
    pub fn route_to_filter(&mut self, prefix: &str, methods: &[&str]) {
        if !self.mode().is_routed() {
            return;
        }
        let mut route = self.route_for_posts().clone();
        let mut matcher = route["match"]["headers"][0].take();
        matcher["string_match"]["safe_regex"]["regex"] = methods.join("|").into();
        route["match"] = json!({ "path_separated_prefix": prefix, "headers": [matcher] });
        self.routes().insert(0, route);
    }

    /// The shipped route that takes a POST to any path.
    pub fn route_for_posts(&mut self) -> &mut Value {
        let is_shipped = |route: &&mut Value| {
            let header = &route["match"]["headers"][0];
            route["match"]["prefix"] == "/" && (header.is_null() || header["name"] == ":method")
        };
        self.routes().iter_mut().find(is_shipped).expect("a route for every path")
    }

    /// A cluster's `HttpProtocolOptions`.
    pub fn protocol_options(&mut self, cluster: &str) -> &mut Value {
        self.cluster(cluster).pointer_mut(OPTIONS).expect("protocol options")
    }

    /// Envoy's settings for each Wasm plugin, wherever it stands.
    pub fn plugins(&mut self) -> impl Iterator<Item = &mut Value> {
        plugins_in(&mut self.0).into_iter()
    }

    /// The plugins that stand in clusters.
    fn stand_ins(&mut self) -> impl Iterator<Item = &mut Value> {
        plugins_in(&mut self.0["static_resources"]["clusters"]).into_iter()
    }

    /// Envoy's settings for the first idempotency plugin, such as `vm_config`.
    pub fn plugin(&mut self) -> &mut Value {
        self.plugins().find(|plugin| plugin["name"] == "idempotency").expect("the plugin")
    }

    /// Changes the filter's own JSON configuration. Further stand-ins follow, but for their cluster.
    pub fn edit_filter(&mut self, edit: impl FnOnce(&mut Value)) {
        let edited = edit_plugin(self.plugin(), edit);
        for plugin in self.stand_ins().skip(1) {
            edit_plugin(plugin, |filter| {
                let own = std::mem::replace(filter, edited.clone());
                filter["defaults"]["forward"]["cluster"] =
                    own["defaults"]["forward"]["cluster"].clone();
            });
        }
    }

    /// Gives `cluster` a stand-in like that of `backend`, and returns its name.
    pub fn add_stand_in(&mut self, cluster: &str) -> String {
        let rename = |part: &Value| -> Value {
            serde_json::from_str(&part.to_string().replace("backend", cluster)).unwrap()
        };
        let (mut stand_in, stub) =
            (self.cluster("backend-once").clone(), self.listener("idempotency-stub-backend"));
        let (stub, settings) = (rename(stub), plugins_in(&mut stand_in)[0]["configuration"].take());
        let mut stand_in = rename(&stand_in);
        let plugin = plugins_in(&mut stand_in).remove(0);
        plugin["configuration"] = settings;
        edit_plugin(plugin, |filter| filter["defaults"]["forward"]["cluster"] = cluster.into());
        self.listeners().push(stub);
        self.clusters().push(stand_in);
        format!("{cluster}-once")
    }

    /// Changes the filter's configuration in one stand-in alone.
    pub fn edit_stand_in(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        edit_plugin(plugins_in(self.cluster(name)).remove(0), edit);
    }

    /// Lets one HTTP/2 connection to `front` carry a burst of any size.
    pub fn allow_bursts(&mut self) {
        self.manager("front")["http2_protocol_options"]["max_concurrent_streams"] = json!(10_000);
    }

    /// Points a cluster at a loopback port.
    pub fn point(&mut self, cluster: &str, port: u16) {
        let endpoint = &mut self.cluster(cluster)["load_assignment"]["endpoints"][0];
        endpoint["lb_endpoints"][0]["endpoint"]["address"] = loopback(port);
    }

    /// Adds a copy of the cluster `backend` that points at a loopback port.
    pub fn add_cluster(&mut self, name: &str, port: u16) -> &mut Value {
        let mut cluster = self.cluster("backend").clone();
        cluster["name"] = name.into();
        cluster["load_assignment"]["cluster_name"] = name.into();
        self.clusters().push(cluster);
        self.point(name, port);
        self.cluster(name)
    }
}

fn plugins_in(value: &mut Value) -> Vec<&mut Value> {
    if value["@type"] == WASM {
        return vec![&mut value["config"]];
    }
    match value {
        Value::Array(items) => items.iter_mut().flat_map(plugins_in).collect(),
        Value::Object(members) => members.values_mut().flat_map(plugins_in).collect(),
        _ => Vec::new(),
    }
}

fn edit_plugin(plugin: &mut Value, edit: impl FnOnce(&mut Value)) -> Value {
    let text = &mut plugin["configuration"]["value"];
    let mut filter = serde_json::from_str(text.as_str().unwrap()).unwrap();
    edit(&mut filter);
    *text = filter.to_string().into();
    filter
}

pub(crate) fn loopback(port: u16) -> Value {
    json!({ "socket_address": { "address": "127.0.0.1", "port_value": port } })
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    value.as_array_mut().expect("a list")
}

fn named<'a>(items: &'a mut [Value], name: &str) -> &'a mut Value {
    let item = items.iter_mut().find(|item| item["name"] == name);
    item.unwrap_or_else(|| panic!("the configuration has no {name}"))
}
