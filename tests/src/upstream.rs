//! Ways for a request to fare after the filter. A request picks one by a header, which no
//! fingerprint covers, so its retry can take the healthy way.

use std::sync::LazyLock;

use serde_json::{Value, json};
use testkit::free_port;

use crate::envoy_config::loopback;
use crate::http2::{GOAWAY, RST_STREAM, turn_away};
use crate::{Backend, EnvoyConfig, Mode, Request};

const HEADER: &str = "x-test-upstream";

/// The ports of the upstreams that serve nothing.
static CLOSED: LazyLock<u16> = LazyLock::new(free_port);
static REFUSED_STREAM: LazyLock<u16> = LazyLock::new(|| turn_away(RST_STREAM));
static GOING_AWAY: LazyLock<u16> = LazyLock::new(|| turn_away(GOAWAY));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Upstream {
    /// The backend, over HTTP/2.
    Http2,
    /// A port that nothing listens on.
    Refusing,
    /// A cluster with no host.
    NoHost,
    /// The backend, on a route whose one retry goes to a port that nothing listens on.
    RetriedThenRefusing,
    /// The backend, with a route timeout of one second.
    Impatient,
    /// The backend, behind a further proxy.
    SecondProxy,
    /// The backend, behind a further proxy with a route timeout of one second.
    ImpatientSecondProxy,
    /// The backend, on a route that adds `x-added-by-route` and `x-request-added-by-route`.
    Decorated,
    /// A filter after the idempotency filter answers 403.
    Forbidden,
    /// The backend, through a single connection.
    Narrow,
    /// The same connection, with a route timeout of one second.
    ImpatientNarrow,
    /// An HTTP/2 server that answers each stream with `REFUSED_STREAM`.
    RefusedStream,
    /// An HTTP/2 server that answers each stream with a GOAWAY that leaves it out.
    GoingAway,
    /// The backend, on a route that follows its redirects.
    Redirecting,
}

impl Upstream {
    /// As `idempotency-proxy` takes it in `--upstream`.
    pub(crate) fn url(self) -> String {
        let (scheme, port) = match self {
            Self::Http2 => ("h2c", Backend::shared().http2_port),
            Self::Refusing => ("http", *CLOSED),
            Self::RefusedStream => ("h2c", *REFUSED_STREAM),
            Self::GoingAway => ("h2c", *GOING_AWAY),
            _ => panic!("only Envoy has the upstream {self:?}"),
        };
        format!("{scheme}://127.0.0.1:{port}")
    }
}

impl Request {
    pub fn via(&self, upstream: Upstream) -> Self {
        let request = self.header(HEADER, format!("{upstream:?}"));
        match self.stack.upgrade() {
            Some(stack) => request.port(stack.port_before(upstream)),
            None => request,
        }
    }
}

/// Adds the routes, clusters and filters behind each [`Upstream`].
pub fn add_to(config: &mut EnvoyConfig) {
    add_http2_cluster(config, "http2", Backend::shared().http2_port);
    add_http2_cluster(config, "refused_stream", *REFUSED_STREAM);
    add_http2_cluster(config, "going_away", *GOING_AWAY);
    config.add_cluster("narrow", Backend::shared().http1_port)["circuit_breakers"] =
        json!({ "thresholds": [{ "max_connections": 1 }] });
    config.add_cluster("refusing", *CLOSED);
    config.add_cluster("no_host", 0)["load_assignment"]["endpoints"] = json!([]);
    add_second_proxy(config);
    config.manager("front")["upgrade_configs"] = json!([{ "upgrade_type": "websocket" }]);

    let mut decorated = route(Upstream::Decorated, "backend", "0s");
    let header = |name| json!([{ "header": { "key": name, "value": "yes" } }]);
    decorated["response_headers_to_add"] = header("x-added-by-route");
    decorated["request_headers_to_add"] = header("x-request-added-by-route");
    let mut redirecting = route(Upstream::Redirecting, "backend", "0s");
    redirecting["route"]["internal_redirect_policy"] =
        json!({ "redirect_response_codes": [303, 307] });
    let mut routes = [
        redirecting,
        route(Upstream::Narrow, "narrow", "0s"),
        route(Upstream::ImpatientNarrow, "narrow", "1s"),
        route(Upstream::RefusedStream, "refused_stream", "0s"),
        route(Upstream::GoingAway, "going_away", "0s"),
        add_retried(config),
        route(Upstream::Http2, "http2", "0s"),
        route(Upstream::Refusing, "refusing", "0s"),
        route(Upstream::NoHost, "no_host", "0s"),
        route(Upstream::Impatient, "backend", "1s"),
        route(Upstream::SecondProxy, "second_proxy", "0s"),
        route(Upstream::ImpatientSecondProxy, "second_proxy", "0s"),
        decorated,
    ];
    if config.mode().is_routed() {
        for cluster in routes.iter_mut().map(|route| &mut route["route"]["cluster"]) {
            let name = cluster.as_str().unwrap().to_owned();
            *cluster = json!(format!("{name}-once"));
            if config.clusters().iter().all(|it| it["name"] != *cluster) {
                config.add_stand_in(&name);
            }
        }
    }
    config.routes().splice(..0, routes);

    let policy = json!({
        "permissions": [{ "header": chosen(Upstream::Forbidden) }],
        "principals": [{ "any": true }],
    });
    let listener = config.routing_listener();
    let filters = config.http_filters(listener);
    let rbac = json!({ "name": "envoy.filters.http.rbac", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC",
        "rules": { "action": "DENY", "policies": { "forbidden": policy } },
    }});
    filters.insert(filters.len() - 1, rbac);
}

pub fn add_http2_cluster(config: &mut EnvoyConfig, name: &str, port: u16) {
    config.add_cluster(name, port);
    config.protocol_options(name)["explicit_http_config"] = json!({ "http2_protocol_options": {} });
}

fn add_retried(config: &mut EnvoyConfig) -> Value {
    let cluster = config.add_cluster("retried", Backend::shared().http1_port);
    let fallback = json!([{ "endpoint": { "address": loopback(*CLOSED) } }]);
    let endpoints = cluster["load_assignment"]["endpoints"].as_array_mut().unwrap();
    endpoints.push(json!({ "priority": 1, "lb_endpoints": fallback }));
    let mut route = route(Upstream::RetriedThenRefusing, "retried", "0s");
    route["route"]["retry_policy"] = json!({ "retry_on": "reset", "retry_priority": {
        "name": "envoy.retry_priorities.previous_priorities",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig",
            "update_frequency": 1,
        },
    }});
    route
}

/// A plain listener of the same Envoy, which the request reaches over TCP like any other proxy.
fn add_second_proxy(config: &mut EnvoyConfig) {
    let mut plain = EnvoyConfig::of(Mode::INLINE);
    plain.http_filters("front").remove(0);
    plain.manager("front")["access_log"] = json!([]);
    plain.routes().insert(0, route(Upstream::ImpatientSecondProxy, "backend", "1s"));
    let (mut listener, port) = (plain.listener("front").clone(), free_port());
    listener["name"] = json!("second_proxy");
    listener["address"] = loopback(port);
    config.listeners().push(listener);
    config.add_cluster("second_proxy", port);
}

fn route(upstream: Upstream, cluster: &str, timeout: &str) -> Value {
    json!({
        "match": { "prefix": "/", "headers": [chosen(upstream)] },
        "route": { "cluster": cluster, "timeout": timeout },
    })
}

fn chosen(upstream: Upstream) -> Value {
    json!({ "name": HEADER, "string_match": { "exact": format!("{upstream:?}") } })
}
