//! The dumps have one port, server or Service with one route. This adds more of the same shape, as
//! further VirtualServices, DestinationRules and policies would, and the values that protect them.
//!
//! A request picks one of the added routes with the header `x-route`. The application's pods are
//! 127.0.0.1:8080, and 127.0.0.1:8082, which adds `x-version: v2`. Nothing listens on 127.0.0.1:8081.

use serde_json::{Value, json};

use super::istiod::{Proxy, RBAC, like, manager, merge, named};
use super::network::{address, each_object};
use super::release::{Place, Release};

/// The routes that only match, weigh, retry or time out.
const PLAIN_ROUTES: [&str; 11] = [
    "default",
    "retrying",
    "impatient",
    "cors",
    "canary",
    "both",
    "half-down",
    "down",
    "narrow",
    "edited",
    "for-carol",
];
const CLAIM: &str = "metadata/filter_metadata/envoy.filters.http.jwt_authn/payload";

impl Proxy {
    /// The routes of the Service `orders`, in a gateway or a waypoint.
    pub fn orders_routes(&mut self) -> &mut Vec<Value> {
        let table = match self.place {
            Place::Gateway => &mut self.routes[0],
            _ => {
                let listener = named(&mut self.listeners, "main_internal");
                &mut manager(&mut listener["filter_chains"][0])["route_config"]
            }
        };
        table["virtual_hosts"][0]["routes"].as_array_mut().unwrap()
    }

    /// Puts first a copy of the last route with this `change`, for requests with `x-route: NAME`.
    pub fn add_route(&mut self, name: &str, change: &Value) {
        let routes = self.orders_routes();
        let mut route = routes.last().unwrap().clone();
        route["name"] = json!(name);
        route["match"]["headers"] =
            json!([{ "name": "x-route", "string_match": { "exact": name } }]);
        merge(&mut route, change);
        route["route"].as_object_mut().unwrap().retain(|_, it| !it.is_null());
        routes.insert(0, route);
    }

    /// Adds a subset of `orders` with these pods, and returns its cluster.
    pub fn add_subset(&mut self, subset: &str, pods: &[u16]) -> &mut Value {
        let whole =
            self.orders_routes().last().unwrap()["route"]["cluster"].as_str().unwrap().to_owned();
        let mut cluster = named(&mut self.clusters, &whole).clone();
        let name = whole
            .replace("|http|", &format!("|http/{subset}|"))
            .replace("||", &format!("|{subset}|"));
        cluster["name"] = json!(name);
        cluster["lb_policy"] = json!("ROUND_ROBIN");
        set_pods(&mut cluster, pods);
        self.clusters.push(cluster);
        self.clusters.last_mut().unwrap()
    }

    /// The proxy without the filter, with everything added.
    pub fn shop(place: Place) -> Self {
        let mut proxy = Self::before(place);
        let orders = proxy.clusters.iter_mut().find(|it| {
            ["inbound|8080||", "|orders.shop"]
                .iter()
                .any(|end| it["name"].as_str().unwrap().contains(end))
        });
        set_pods(orders.unwrap(), &[8080]);
        proxy.listeners.iter_mut().for_each(|it| each_object(it, &add_policies));
        match place {
            Place::Sidecar => proxy.add_ports(),
            Place::Gateway => {
                proxy.add_routes();
                proxy.add_header_rules();
                proxy.add_servers();
            }
            Place::Waypoint => {
                proxy.add_services();
                proxy.add_routes();
                proxy.add_route_for_carol();
                proxy
                    .add_route("secretive", &json!({ "response_headers_to_remove": ["x-secret"] }));
            }
        }
        proxy
    }

    /// The application speaks HTTP/2 on 9090. Its port 8082 stays unprotected.
    fn add_ports(&mut self) {
        for port in ["9090", "8082"] {
            for name in ["virtualInbound", "main_internal"] {
                let chains =
                    named(&mut self.listeners, name)["filter_chains"].as_array_mut().unwrap();
                let chain = like(named(chains, "0.0.0.0_8080"), &[("8080", port)]);
                chains.push(chain);
            }
            let cluster = like(named(&mut self.clusters, "inbound|8080||"), &[("8080", port)]);
            self.clusters.push(cluster);
        }
    }

    fn add_routes(&mut self) {
        let cors = json!({
            "@type": "type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy",
            "allow_origin_string_match": [{ "suffix": ".example.com" }],
        });
        self.add_route(
            "cors",
            &json!({ "typed_per_filter_config": { "envoy.filters.http.cors": cors } }),
        );
        let retries =
            json!({ "retry_on": "5xx,reset", "num_retries": 3, "per_try_timeout": "0.05s" });
        self.add_route("retrying", &json!({ "route": { "retry_policy": retries } }));
        self.add_route("impatient", &json!({ "route": { "timeout": "0.05s" } }));

        let weights = [("v1", 8080, 0), ("v2", 8082, 100)].map(|(subset, pod, weight)| {
            json!({ "name": self.add_subset(subset, &[pod])["name"], "weight": weight })
        });
        let action = json!({ "cluster": null, "weighted_clusters": { "clusters": weights } });
        self.add_route("canary", &json!({ "route": action }));
        for (name, pods) in [
            ("both", &[8080, 8082][..]),
            ("half-down", &[8081, 8080]),
            ("down", &[8081]),
            ("narrow", &[8080]),
            ("edited", &[8080]),
        ] {
            let cluster = self.add_subset(name, pods);
            match name {
                "narrow" => {
                    cluster["circuit_breakers"]["thresholds"][0]["max_connections"] = json!(4)
                }
                // A failure inside a tunnel proves nothing, so these are pods outside the mesh.
                "half-down" | "down" => {
                    cluster.as_object_mut().unwrap().remove("transport_socket");
                    set_pods(cluster, pods);
                }
                _ => {}
            }
            let change = json!({ "route": { "cluster": cluster["name"] } });
            self.add_route(name, &change);
        }
    }

    /// A route that matches on a JWT claim, and leads to the second pod.
    pub fn add_route_for_carol(&mut self) {
        let cluster = self.add_subset("carol", &[8082])["name"].clone();
        let matcher = json!({ "dynamic_metadata": [has_subject("carol")] });
        self.add_route("for-carol", &json!({ "match": matcher, "route": { "cluster": cluster } }));
    }

    /// A gateway behind one trusted load balancer, with a route that tells the backend who is calling.
    fn add_header_rules(&mut self) {
        manager(&mut self.listeners[0]["filter_chains"][0])["xff_num_trusted_hops"] = json!(1);
        let of_claim =
            |name| format!("%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:payload:{name})%");
        let rules = json!({
            "request_headers_to_add": [
                sets("x-user", &of_claim("sub")),
                sets("x-email", &of_claim("email")),
                sets("x-client", "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"),
            ],
            "response_headers_to_add": [
                sets("cache-control", "no-store"),
                { "header": { "key": "x-added", "value": "once" } },
            ],
            "response_headers_to_remove": ["x-secret"],
        });
        self.add_route("rules", &rules);
    }

    /// Three servers that share a port and set their own `x-tenant`. That of `blog` stays unprotected.
    fn add_servers(&mut self) {
        let mut listener = like(&self.listeners[0], &[("_80", "_443"), (":80}", ":443}")]);
        let usual = listener["filter_chains"][0].take();
        let mut chains = Vec::new();
        for server in ["eu", "us", "blog"] {
            let name = format!("https.443.https.{server}.istio-ingress");
            let mut chain = like(&usual, &[("http.80", &name)]);
            chain["filter_chain_match"]["server_names"] = json!([format!("{server}.example.com")]);
            chains.push(chain);
            let mut routes = like(
                &Self::before(Place::Gateway).routes[0],
                &[("http.80", &name), ("acme", server)],
            );
            if server == "blog" {
                routes["virtual_hosts"][0]["routes"][0]["route"]["cluster"] =
                    self.add_subset("blog", &[8082])["name"].clone();
            }
            self.routes.push(routes);
        }
        listener["filter_chains"] = json!(chains);
        self.listeners.push(listener);
    }

    /// The Services `stock`, `books` and `blog`. The last stays unprotected.
    fn add_services(&mut self) {
        const PORTS: &str = "/filter_chain_matcher/matcher_tree/custom_match/typed_config/range_matchers/0/on_match/matcher/matcher_tree/exact_match_map/map";
        let orders =
            named(&mut self.clusters, "inbound-vip|80|http|orders.shop.svc.cluster.local").clone();
        let listener = named(&mut self.listeners, "main_internal");
        for (port, service) in [("81", "stock"), ("82", "books"), ("83", "blog")] {
            let changes = [("|80|http|orders", &*format!("|{port}|http|{service}"))];
            let chain = like(&listener["filter_chains"][0], &changes);
            merge(&mut listener["filter_chains"], &json!([chain]));
            let ports = listener.pointer_mut(PORTS).unwrap();
            ports[port] = like(&ports["80"], &changes);
            self.clusters.push(like(&orders, &changes));
        }
    }
}

/// A header rule that overwrites, as `headers.request.set` makes it.
pub fn sets(name: &str, value: &str) -> Value {
    json!({ "header": { "key": name, "value": value }, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD" })
}

/// Gives a cluster the endpoints that EDS would bring. A waypoint reaches its pods through HBONE.
fn set_pods(cluster: &mut Value, ports: &[u16]) {
    let endpoint = |port: &u16| {
        let pod = format!("127.0.0.1:{port}");
        if cluster["transport_socket"]["name"] != "internal_upstream" {
            return json!({ "endpoint": { "address": address(&pod) } });
        }
        let tunnel = json!({ "server_listener_name": "connect_originate", "endpoint_id": pod });
        json!({
            "endpoint": { "address": { "envoy_internal_address": tunnel } },
            "metadata": { "filter_metadata": { "envoy.filters.listener.original_dst": { "local": pod } } },
        })
    };
    let endpoints: Vec<_> = ports.iter().map(endpoint).collect();
    cluster["load_assignment"] =
        json!({ "cluster_name": "pods", "endpoints": [{ "lb_endpoints": endpoints }] });
}

fn has_subject(name: &str) -> Value {
    json!({
        "filter": "envoy.filters.http.jwt_authn",
        "path": [{ "key": "payload" }, { "key": "sub" }],
        "value": { "string_match": { "exact": name } },
    })
}

/// To a connection manager that verifies tokens, adds higher limits for headers, and an
/// AuthorizationPolicy that denies the subject `bob` and requests with the header `x-banned`.
fn add_policies(manager: &mut Value) {
    if manager["http_filters"][0]["name"] != "envoy.filters.http.jwt_authn" {
        return;
    }
    let bob = has_subject("bob");
    let principals =
        json!([{ "header": { "name": "x-banned", "present_match": true } }, { "metadata": bob }]);
    let policy = json!({ "permissions": [{ "any": true }], "principals": principals });
    let rules = json!({ "action": "DENY", "policies": { "blocked": policy } });
    let filter = json!({ "name": "envoy.filters.http.rbac", "typed_config": { "@type": RBAC, "rules": rules } });
    manager["http_filters"].as_array_mut().unwrap().insert(1, filter);
    manager["max_request_headers_kb"] = json!(200);
    manager["common_http_protocol_options"] = json!({ "max_headers_count": 300 });
}

/// The values that protect the shop, over the place's example.
pub fn values(place: Place, delivery: &str) -> Value {
    let lookup =
        json!({ "path": "/payments/by-key/{key}", "absent_after": "0s", "timeout": "30s" });
    let mut values = json!({
        "module": { "delivery": delivery },
        // The ledger has all the time that a loaded machine may need.
        "pod": { "drainSeconds": 161, "bufferBytes": 4 << 20 },
        "config": { "ledger": { "timeout": "30s" }, "routes": [
            { "path": "/orders" },
            { "path": "/payments", "lookup": lookup },
            { "path": "/uploads", "max_request_bytes": "3MiB" },
            { "path": "/jobs", "scope": { "sources": ["mtls"] } },
        ]},
    });
    let server = |name: &str| {
        let routes = format!("https.443.https.{name}.istio-ingress");
        json!({ "port": 443, "routes": routes, "sni": format!("{name}.Example.com") })
    };
    let plain = json!({ "port": 80, "routes": "http.80" });
    values["target"] = match (place, delivery) {
        (Place::Sidecar, _) => json!({ "ports": [8080, { "port": 9090, "http2": true }] }),
        (Place::Gateway, "volume") => json!({ "servers": [plain, server("eu"), server("us")] }),
        (Place::Gateway, _) => json!({ "servers": [plain] }),
        (Place::Waypoint, _) => json!({ "services": [
            { "host": "orders.shop.svc.cluster.local", "port": 80, "routes": PLAIN_ROUTES },
            { "host": "stock.shop.svc.cluster.local", "port": 81 },
        ]}),
    };
    match place {
        Place::Sidecar => merge(
            &mut values["config"]["routes"],
            &json!([{ "path": "/inline", "forward": { "cluster": "" } }]),
        ),
        Place::Gateway => {
            values["config"]["defaults"]["forward"]["headers"] = json!({ "X-User": format!("property:{CLAIM}/sub"), "x-email": format!("property:{CLAIM}/email") });
        }
        Place::Waypoint => {}
    }
    values
}

/// The release with those values. On the waypoint, a second release protects `books`.
pub fn release(place: Place, values: &Value) -> Release {
    let mut release = Release::chart(place, values);
    if place == Place::Waypoint {
        let mut values = values.clone();
        values["target"]["services"] =
            json!([{ "host": "books.shop.svc.cluster.local", "port": 82 }]);
        values["config"]["defaults"]["namespace"] = json!("books");
        release.resources.extend(Release::named(place, "books", &values).resources);
    }
    release
}
