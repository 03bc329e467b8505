//! The listeners, filters, routes and clusters that are in force in a configuration or a dump.

mod cluster;
mod index;
mod pattern;
mod route;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use self::cluster::{Cluster, PROTOCOL_OPTIONS, protocol_options};
use self::index::{ByStart, Socket};
pub use self::pattern::{PLAIN_PATH, header_takes, matches_whole};
pub use self::route::{ROUTE_TIMEOUT, Request, Route, is_method};
use crate::document::{At, Document};

/// How the name of a listener begins through which the filter answers.
pub const STUB: &str = "idempotency-stub";

pub struct Proxy<'a> {
    /// The file that Envoy starts with, if that is among the files.
    pub bootstrap: Option<At<'a>>,
    pub listeners: Vec<At<'a>>,
    pub managers: Vec<Manager<'a>>,
    pub clusters: BTreeMap<&'a str, Cluster<'a>>,
    /// Where a control plane adds listeners that the file does not show.
    pub unseen_listeners: Option<At<'a>>,
    /// Whether there may be clusters that the file does not show.
    pub unseen_clusters: bool,
    /// Updates of listeners that Envoy has turned down.
    pub rejected: Vec<At<'a>>,
    files: Vec<At<'a>>,
    routes_by_cluster: HashMap<&'a str, Vec<(usize, usize)>>,
    managers_by_socket: HashMap<Socket<'a>, Vec<usize>>,
}

/// What `adopt` adds, and what may stand in a file of its own.
#[derive(Clone, Copy)]
pub enum Resource {
    Listener,
    Cluster,
}

impl Resource {
    pub fn type_url(self) -> &'static str {
        match self {
            Self::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
            Self::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
        }
    }

    /// Where a bootstrap file lists them.
    pub fn static_list(self) -> &'static str {
        match self {
            Self::Listener => LISTENERS[0],
            Self::Cluster => CLUSTERS[0],
        }
    }

    fn file_among<'a>(self, files: &[At<'a>]) -> Option<At<'a>> {
        let is_one = |kind: &At<'a>| kind.text() == self.type_url();
        files.iter().find(|file| file.all("resources.@type").iter().any(is_one)).cloned()
    }
}

/// An HTTP connection manager.
pub struct Manager<'a> {
    pub listener: At<'a>,
    /// The listener's filter chain that holds it.
    pub chain: At<'a>,
    pub at: At<'a>,
    pub filters: Vec<Filter<'a>>,
    /// The router's own, which a cluster's replace.
    pub upstream_filters: Vec<Filter<'a>>,
    pub table: At<'a>,
    /// In Envoy's order within each virtual host.
    pub routes: Vec<Route<'a>>,
    /// Where routes come from that the file does not show.
    pub unseen_routes: Option<At<'a>>,
    by_start: ByStart,
    /// Those of all its virtual hosts.
    domains: Vec<String>,
}

pub struct Filter<'a> {
    /// Its item in a list of filters.
    pub entry: At<'a>,
    pub name: &'a str,
    /// The last word of its type, such as `Wasm`. Empty if the file does not show it.
    pub kind: &'a str,
    pub config: At<'a>,
    /// Whether an `ExtensionWithMatcher` decides which requests it sees.
    pub may_be_skipped: bool,
}

/// Where each kind of resource stands in a bootstrap file, and in a section of a dump. Listeners
/// that are warming or draining take no new connection, so they are left out.
const LISTENERS: [&str; 3] = [
    "static_resources.listeners",
    "static_listeners.listener",
    "dynamic_listeners.active_state.listener",
];
const CLUSTERS: [&str; 4] = [
    "static_resources.clusters",
    "static_clusters.cluster",
    "dynamic_warming_clusters.cluster",
    "dynamic_active_clusters.cluster",
];

type Named<'a> = BTreeMap<&'a str, At<'a>>;

impl<'a> Proxy<'a> {
    pub fn read(document: &'a Document) -> Result<Self, String> {
        let files = document.files();
        for file in &files {
            check_kind(file)?;
        }
        let is_dump = files.iter().any(|file| file.has("configs"));
        let is_bootstrap = |file: &&At<'a>| !file.has("configs") && file.get("resources").is_null();
        let bootstraps: Vec<_> = files.iter().filter(is_bootstrap).cloned().collect();
        if bootstraps.len() > 1 || (is_dump && files.len() > 1) {
            return Err(
                "comes with another file that holds no xDS `resources`; give the files of \
                        one Envoy, or one config_dump"
                    .into(),
            );
        }
        let bootstrap = bootstraps.into_iter().next();
        let sections = if is_dump { files[0].get("configs").items() } else { files.clone() };
        let find = |paths: &[&'a str], kind: &str| -> Vec<At<'a>> {
            let listed = files.iter().flat_map(|file| file.all("resources"));
            let within =
                |section: &At<'a>| paths.iter().flat_map(|it| section.all(it)).collect::<Vec<_>>();
            let listed = listed.filter(|resource| resource.typed().0 == kind);
            sections.iter().flat_map(within).chain(listed).collect()
        };
        let named = |found: Vec<At<'a>>| -> Named<'a> {
            found.into_iter().map(|it| (it.get("name").text(), it)).collect()
        };
        let has_section = |kind| sections.iter().any(|section| section.typed().0 == kind);
        if is_dump && !has_section("ListenersConfigDump") {
            return Err("is a part of a config_dump; take it without `resource` or `mask`".into());
        }
        let extensions = named(find(&["ecds_filters.ecds_filter"], "TypedExtensionConfig"));
        let tables = named(find(&["dynamic_route_configs.route_config"], "RouteConfiguration"));
        let listeners = find(&LISTENERS, "Listener");
        let managers: Vec<_> =
            listeners.iter().flat_map(|it| managers(it, &extensions, &tables)).collect();
        let cluster = |(name, at): (&'a str, At<'a>)| {
            let filters = filters(&protocol_options(&at).get("http_filters"), &extensions);
            (name, Cluster::new(at, filters))
        };
        let unseen = |field: &'a str, kind: Resource| {
            let source = bootstrap.as_ref()?.get("dynamic_resources").get(field).present()?;
            let is_given = kind.file_among(&files).is_some();
            if is_given { None } else { Some(source) }
        };
        Ok(Self {
            listeners,
            clusters: named(find(&CLUSTERS, "Cluster")).into_iter().map(cluster).collect(),
            unseen_listeners: unseen("lds_config", Resource::Listener),
            unseen_clusters: unseen("cds_config", Resource::Cluster).is_some()
                || (bootstrap.is_none() && !is_dump),
            rejected: find(&["dynamic_listeners.error_state"], "UpdateFailureState"),
            routes_by_cluster: index::routes_by_cluster(&managers),
            managers_by_socket: index::managers_by_socket(&managers),
            managers,
            bootstrap,
            files,
        })
    }

    /// The file of xDS `resources` that has this kind.
    pub fn file_of(&self, kind: Resource) -> Option<At<'a>> {
        kind.file_among(&self.files)
    }

    /// Whether there may be routes that the files do not show.
    pub fn hides_routes(&self) -> bool {
        self.unseen_listeners.is_some() || self.managers.iter().any(|it| it.unseen_routes.is_some())
    }

    pub fn speaks_http2(&self, cluster: &str) -> bool {
        self.clusters.get(cluster).is_some_and(|it| it.http2().is_some())
    }

    /// The routes that send or mirror requests to any of these clusters, in the order of the file.
    pub fn routes_to<'c>(
        &self,
        clusters: impl IntoIterator<Item = &'c str>,
    ) -> Vec<(&Manager<'a>, &Route<'a>)> {
        let places = clusters.into_iter().filter_map(|name| self.routes_by_cluster.get(name));
        let places: BTreeSet<_> = places.flatten().collect();
        let at = |&(manager, route): &(usize, usize)| {
            (&self.managers[manager], &self.managers[manager].routes[route])
        };
        places.into_iter().map(at).collect()
    }

    /// The managers of this very proxy that a cluster leads to, past one that only repeats unsent calls.
    pub fn managers_behind(&self, cluster: &str) -> Vec<&Manager<'a>> {
        let mut found = Vec::new();
        for manager in self.managers_at(cluster) {
            match manager.repeats_unsent_calls_to() {
                Some(next) => found.extend(self.managers_at(next)),
                None => found.push(manager),
            }
        }
        found
    }

    fn managers_at(&self, cluster: &str) -> Vec<&Manager<'a>> {
        let addresses = self.clusters.get(cluster).map(Cluster::addresses).unwrap_or_default();
        let mut places = BTreeSet::new();
        for address in &addresses {
            let candidates = self.managers_by_socket.get(&Socket::of_endpoint(address));
            let listens = |place: &&usize| self.managers[**place].listens_at(address);
            places.extend(candidates.into_iter().flatten().filter(listens));
        }
        places.into_iter().map(|place: usize| &self.managers[place]).collect()
    }
}

fn check_kind(file: &At<'_>) -> Result<(), String> {
    let known = ["configs", "resources", "static_resources", "dynamic_resources"];
    let cause = if known.iter().any(|name| !file.get(name).is_null()) {
        return Ok(());
    } else if file.has("apiVersion") {
        "is a Kubernetes manifest; give the config_dump of an Envoy that it applies to"
    } else if file.has("ledger") {
        "is the filter's own configuration, which `check` reads"
    } else {
        "is neither an Envoy configuration nor a config_dump: it has no `static_resources`, \
         `dynamic_resources` or `configs`"
    };
    Err(match file.file() {
        Some(name) => format!("comes with {name}, which {cause}"),
        None => cause.into(),
    })
}

/// Words for where the resources of an xDS `ConfigSource` are, which the files do not show.
pub fn source_of(source: &At<'_>) -> &'static str {
    if source.has("path_config_source") || source.has("path") {
        "which reads a local file; give that file too, after this one"
    } else {
        "which asks a control plane"
    }
}

fn managers<'a>(listener: &At<'a>, extensions: &Named<'a>, tables: &Named<'a>) -> Vec<Manager<'a>> {
    let chains = [listener.all("filter_chains"), listener.all("default_filter_chain")].concat();
    let network = chains.iter().flat_map(|chain| {
        filters(&chain.get("filters"), extensions).into_iter().map(move |filter| (chain, filter))
    });
    let manager = |(chain, Filter { config: at, .. }): (&At<'a>, Filter<'a>)| {
        let named = tables.get(at.get("rds.route_config_name").text()).filter(|_| at.has("rds"));
        let table = named.cloned().unwrap_or_else(|| at.get("route_config"));
        let sources =
            [at.get("rds"), at.get("scoped_routes")].into_iter().filter(|_| named.is_none());
        let http = filters(&at.get("http_filters"), extensions);
        let router = http.iter().filter(|filter| filter.is_router());
        let routes = Route::all_in(&table);
        Manager {
            listener: listener.clone(),
            chain: chain.clone(),
            upstream_filters: router
                .flat_map(|it| filters(&it.config.get("upstream_http_filters"), extensions))
                .collect(),
            filters: http,
            by_start: ByStart::of(&routes),
            domains: table.all("virtual_hosts").iter().flat_map(route::domains).collect(),
            routes,
            unseen_routes: sources.chain([table.get("vhds")]).find(At::exists),
            table,
            at,
        }
    };
    network.filter(|(_, filter)| filter.kind == "HttpConnectionManager").map(manager).collect()
}

fn filters<'a>(list: &At<'a>, extensions: &Named<'a>) -> Vec<Filter<'a>> {
    let filter = |entry: At<'a>| {
        let name = entry.get("name").text();
        let discovered = extensions.get(name).filter(|_| entry.has("config_discovery"));
        let config = discovered.unwrap_or(&entry).get("typed_config").present();
        let outer = config.unwrap_or_else(|| entry.get("config_discovery.default_config")).typed();
        let may_be_skipped = outer.0 == "ExtensionWithMatcher";
        let (kind, config) = if may_be_skipped {
            outer.1.get("extension_config.typed_config").typed()
        } else {
            outer
        };
        Filter { entry, name, kind, config, may_be_skipped }
    };
    list.items().into_iter().map(filter).collect()
}

impl Filter<'_> {
    pub fn is_router(&self) -> bool {
        self.kind == "Router" || self.name == "envoy.filters.http.router"
    }

    /// Whether it is the router or the codec, with which every chain ends.
    pub fn is_last(&self) -> bool {
        self.is_router() || self.kind == "UpstreamCodec"
    }
}

impl Manager<'_> {
    pub fn name(&self) -> &str {
        self.listener.get("name").text()
    }

    /// Its one cluster, if it is the chart's listener that retries only what the next one has marked as never sent.
    fn repeats_unsent_calls_to(&self) -> Option<&str> {
        let ([route], [_router]) = (&self.routes[..], &self.filters[..]) else { return None };
        let policy = route.action.get("retry_policy");
        let [header] = &policy.all("retriable_headers")[..] else { return None };
        let only_unsent = policy.get("retry_on").text() == "retriable-headers"
            && header.get("name").text() == "idempotency-local-reply"
            && header.get("string_match.prefix").text().starts_with("1 0 ");
        only_unsent.then(|| route.action.get("cluster").text())
    }

    /// Whether no other host can connect to it.
    pub fn is_private(&self) -> bool {
        self.listener.has("internal_listener")
            || is_loopback(self.listener.get("address.socket_address.address").text())
    }

    fn listens_at(&self, address: &At<'_>) -> bool {
        if self.listener.has("internal_listener") {
            return address.get("envoy_internal_address.server_listener_name").text()
                == self.name();
        }
        let (ours, theirs) =
            (self.listener.get("address.socket_address"), address.get("socket_address"));
        self.listener.get("bind_to_port").flag() != Some(false)
            && is_loopback(theirs.get("address").text())
            && ours.get("port_value").number() == theirs.get("port_value").number()
            && ["0.0.0.0", "::", theirs.get("address").text()].contains(&ours.get("address").text())
    }
}

fn is_loopback(address: &str) -> bool {
    address == "localhost" || address.parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback())
}
