//! The parts that are added. They come from the shipped `envoy.yaml`, so that the two cannot differ.

use std::collections::HashMap;
use std::time::Duration;

use policy::config::duration_text;

use super::callers::Callers;
use super::plan::Plan;
use super::settings::ANY_BACKEND;
use super::{Options, ledger, resets};
use crate::document::{self, At, Document, Node, Place};
use crate::proxy::{Resource, STUB, protocol_options};

const SHIPPED: &str = include_str!("../../../envoy/envoy.yaml");
pub const HTTP2: &str = "http2_protocol_options";
pub const LOCAL_REPLIES: &str = "local_reply_config";
pub const MANAGER: &str = "filter_chains.filters.typed_config";
pub const STATS_TAGS: &str = "stats_config.stats_tags";

pub struct Pieces<'a> {
    shipped: Node,
    plan: &'a Plan<'a>,
    callers: &'a Callers<'a>,
    options: &'a Options,
    /// For each backend whose routes allow more than `forward.timeout`, the most that one does.
    timeouts: HashMap<&'a str, Duration>,
}

pub fn stand_in_name(backend: &str) -> String {
    format!("{backend}-once")
}

pub fn stub_name(backend: &str) -> String {
    format!("{STUB}-{backend}")
}

/// For this program's own text.
pub fn yaml(text: &str) -> Node {
    Document::parse(text.into()).expect("a piece is YAML").root
}

impl<'a> Pieces<'a> {
    pub fn new(plan: &'a Plan<'a>, callers: &'a Callers<'a>, options: &'a Options) -> Self {
        let mut timeouts = HashMap::new();
        if !plan.settings.sets_anywhere(&["forward.timeout"]) {
            for candidate in plan.to_backends().filter(|it| it.shorter_timeout().is_some()) {
                let allowed = candidate.route.time_allowed(candidate.manager);
                for target in plan.targets(candidate.route) {
                    let longest = timeouts.entry(target.text()).or_insert(allowed);
                    *longest = allowed.max(*longest);
                }
            }
        }
        Self { shipped: yaml(SHIPPED), plan, callers, options, timeouts }
    }

    /// The `forward.timeout` that the stand-in of `backend` takes from its routes, if it does.
    pub fn raised_timeout(&self, backend: &str) -> Option<String> {
        let seconds = self.timeouts.get(backend)?.as_secs_f64().ceil();
        Some(duration_text(Duration::from_secs_f64(seconds)))
    }

    /// Envoy 1.36's default codec for HTTP/2 can drop the trailers of a body that fills its window.
    /// The field that chooses the other codec is hidden, so only a backend with trailers gets it.
    fn keep_trailers(&self, backend: &str, http2: &mut Node) {
        if self.plan.proxy.clusters.get(backend).is_some_and(|it| it.carries_trailers()) {
            *http2.member("use_oghttp2_codec") = false.into();
        }
    }

    fn named(&self, list: &'static str, name: &str) -> At<'_> {
        let items = At::root(&self.shipped).get("static_resources").get(list).items();
        items.into_iter().find(|it| it.get("name").text() == name).expect("envoy.yaml has it")
    }

    pub fn extension(&self) -> Node {
        first(&At::root(&self.shipped), "bootstrap_extensions").node.clone()
    }

    pub fn stats_tags(&self) -> Vec<Node> {
        At::root(&self.shipped).get(STATS_TAGS).items().iter().map(|it| it.node.clone()).collect()
    }

    pub fn method_matcher(&self) -> Node {
        let manager = first(&self.named("listeners", "front"), MANAGER);
        let mut matcher =
            first(&manager, "route_config.virtual_hosts.routes.match.headers").node.clone();
        let methods: Vec<_> =
            self.plan.settings.methods().into_iter().map(regex_lite::escape).collect();
        *matcher.field("string_match.safe_regex.regex") = methods.join("|").as_str().into();
        matcher
    }

    /// The protocol options of a backend's cluster.
    pub fn backend_options(&self) -> At<'_> {
        protocol_options(&self.named("clusters", "backend"))
    }

    pub fn stub(&self, backend: &str) -> Node {
        let (shipped, name) = (self.named("listeners", &stub_name("backend")), stub_name(backend));
        let (manager, mut stub) = (first(&shipped, MANAGER), shipped.node.clone());
        let target = first(&manager, "route_config.virtual_hosts.routes.route.cluster");
        *target.below(&shipped, &mut stub) = backend.into();
        let prefix = name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        *manager.get("stat_prefix").below(&shipped, &mut stub) = prefix.as_str().into();
        self.keep_trailers(backend, manager.get(HTTP2).below(&shipped, &mut stub));
        let proxy = self.plan.proxy;
        let mut routes = proxy.routes_to([backend, &self.plan.stand_in(backend)]).into_iter();
        if routes.any(|(_, route)| resets::needs_the_mark(route)) {
            *manager.get(LOCAL_REPLIES).below(&shipped, &mut stub) = resets::local_reply_config();
        }
        if proxy.file_of(Resource::Cluster).is_some() && proxy.file_of(Resource::Listener).is_none()
        {
            // Envoy loads a static listener before the clusters of CDS.
            *manager.get("route_config.validate_clusters").below(&shipped, &mut stub) =
                false.into();
        }
        *stub.member("name") = name.as_str().into();
        stub
    }

    pub fn stand_in(&self, backend: &str) -> Node {
        let shipped = self.named("clusters", &stand_in_name("backend"));
        let (options, mut stand_in) = (protocol_options(&shipped), shipped.node.clone());
        for path in ["name", "load_assignment.cluster_name"] {
            *stand_in.field(path) = stand_in_name(backend).as_str().into();
        }
        let address = first(&shipped, ledger::ENDPOINT);
        *address
            .get("envoy_internal_address.server_listener_name")
            .below(&shipped, &mut stand_in) = stub_name(backend).as_str().into();
        let plugin = first(&options, "http_filters.typed_config.config");
        self.configure(plugin.below(&shipped, &mut stand_in), backend);
        let http2 = options.get("explicit_http_config").get(HTTP2);
        self.keep_trailers(backend, http2.below(&shipped, &mut stand_in));

        // The router now takes these limits from the stand-in, and filters read its metadata.
        let Some(cluster) = self.plan.proxy.clusters.get(backend) else { return stand_in };
        let mut inherit = |to: &At<'_>, name, value: At<'_>| {
            if value.exists() {
                *to.below(&shipped, &mut stand_in).member(name) = value.node.clone();
            }
        };
        inherit(&shipped, "metadata", cluster.at.get("metadata"));
        for name in ["max_headers_count", "max_response_headers_kb"] {
            inherit(&options.get("common_http_protocol_options"), name, cluster.common(name));
        }
        for name in ["max_retries", "retry_budget"] {
            if let Some(limit) = cluster.threshold(name) {
                inherit(&first(&shipped, "circuit_breakers.thresholds"), name, limit);
            }
        }
        stand_in
    }

    /// Gives a plugin its settings, its module, and the variables that the settings name.
    pub fn configure(&self, plugin: &mut Node, backend: &str) {
        let mut additions = self.callers.scope_of(backend).clone();
        if let Some(timeout) = self.raised_timeout(backend) {
            additions.push(("defaults.forward.timeout", timeout.as_str().into()));
        }
        let mut configuration = yaml("'@type': type.googleapis.com/google.protobuf.StringValue");
        *configuration.member("value") =
            self.plan.settings.text(backend, &additions).as_str().into();
        *plugin.member("configuration") = configuration;
        let vm = plugin.member("vm_config");
        let mut code = Node::default();
        *code.field("local.filename") = self.options.module.as_str().into();
        *vm.member("code") = code;

        let values = vm.clone();
        let values = At::root(&values).get("environment_variables.key_values").members();
        let has_value = |name: &str| values.iter().any(|(given, _)| *given == name);
        let names = self.plan.settings.variables.iter().filter(|name| !has_value(name));
        let names: Vec<Node> = names.map(|name| name.as_str().into()).collect();
        if !names.is_empty() {
            *vm.field("environment_variables.host_env_keys") = names.into();
        } else if values.is_empty() {
            vm.remove("environment_variables");
        }
    }

    pub fn ledger(&self) -> Node {
        let (shipped, name) =
            (self.named("clusters", "ledger"), &self.plan.settings.config.ledger.cluster);
        let mut cluster = shipped.node.clone();
        for path in ["name", "load_assignment.cluster_name"] {
            *cluster.field(path) = name.as_str().into();
        }
        self.options.ledger.put_in(&shipped, &mut cluster);
        cluster
    }

    /// All that `adopt` would have added, with a comment on where each part belongs.
    pub fn by_hand(&self) -> String {
        let mut backends: Vec<_> = self.plan.new_backends().collect();
        if backends.is_empty() {
            backends.push(ANY_BACKEND);
        }
        let copy = |backend: &&str| {
            let mut route = Node::default();
            *route.field("match.headers") = vec![self.method_matcher()].into();
            *route.field("route.cluster") = stand_in_name(backend).as_str().into();
            route
        };
        let filters = self.backend_options().get("http_filters").items();
        let sections: [(_, _, Vec<Node>); 6] = [
            (
                "Before each route to a backend, put a copy of it with this matcher and this cluster.",
                "routes",
                backends.iter().map(copy).collect(),
            ),
            (
                "Add these to the HttpProtocolOptions of each backend's cluster.",
                "http_filters",
                filters.iter().map(|it| it.node.clone()).collect(),
            ),
            (
                "Add these clusters.",
                "clusters",
                backends.iter().map(|it| self.stand_in(it)).chain([self.ledger()]).collect(),
            ),
            (
                "Add these listeners.",
                "listeners",
                backends.iter().map(|it| self.stub(it)).collect(),
            ),
            ("Add this to the bootstrap file.", "bootstrap_extensions", vec![self.extension()]),
            (
                "Add these to the bootstrap file, before any tags of yours.",
                STATS_TAGS,
                self.stats_tags(),
            ),
        ];
        let section = |(comment, name, items): (&str, &str, Vec<Node>)| {
            let mut section = Node::default();
            *section.field(name) = items.into();
            format!("# {comment}\n{}", document::yaml(&section))
        };
        sections.map(section).join("\n")
    }
}

/// For a path that the shipped file has.
pub fn first<'a>(at: &At<'a>, path: &'static str) -> At<'a> {
    at.all(path).into_iter().next().expect("envoy.yaml has it")
}
