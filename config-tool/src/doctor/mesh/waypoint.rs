//! A waypoint's routes, which only choose the cluster for a protected request. The internal listener
//! refuses the request unless the values list its route as one that does nothing else.

use crate::doctor::instance::{Hop, Instance};
use crate::doctor::{Report, codes};
use crate::document::{At, quoted};
use crate::proxy::{Manager, Route, header_takes};

/// The headers in which the filter's call names its Service and its route.
pub const SERVICE: &str = "idempotency-service";
pub const ROUTE: &str = "idempotency-route";

/// Envoy's fields that the filter's call skips, and what Istio's resources call them.
const HEADER_RULES: [(&str, &str); 4] = [
    ("request_headers_to_add", "sets a request header"),
    ("request_headers_to_remove", "removes a request header"),
    ("response_headers_to_add", "sets a response header"),
    ("response_headers_to_remove", "removes a response header"),
];
/// The fields of a route's action that only choose a cluster, retry or time out.
const HARMLESS: [&str; 9] = [
    "cluster",
    "weighted_clusters",
    "cluster_not_found_response_code",
    "timeout",
    "idle_timeout",
    "max_grpc_timeout",
    "max_stream_duration",
    "retry_policy",
    "hedge_policy",
];

/// The internal listener that sends the filter's call to the cluster that one of its headers names.
pub fn selector<'a>(instance: &Instance<'a>) -> Option<&'a Manager<'a>> {
    let selects = |it: &&Manager<'a>| it.routes.iter().any(|it| it.action.has("cluster_header"));
    instance.inner().into_iter().find(|it| selects(it) && it.at.has("route_config"))
}

pub fn check<'a>(instance: &Instance<'a>, report: &mut Report) {
    let Some(selector) = selector(instance) else { return };
    for front in &instance.fronts {
        let name = front.route.at.get("name").text();
        let called = match name {
            "" => format!("a route without a name for {}", front.label()),
            _ => format!("the route {}", quoted(name)),
        };
        let extras = extras(instance, front.route);
        if is_listed(selector, front) {
            for (at, effect) in &extras {
                report.add(codes::ROUTE_DOES_MORE, at, format!("{called} is listed, and {effect}"));
            }
        } else {
            let verdict = match extras.first() {
                Some((_, effect)) => format!("cannot be, since it {effect}"),
                None if name.is_empty() => "can be once it has one".into(),
                None => "can be".into(),
            };
            let detail = format!("{called} is not listed, and {verdict}");
            report.add(codes::ROUTE_UNLISTED, &front.route.at, detail);
        }
        let targets = front.route.targets();
        for cluster in targets.iter().filter_map(|it| instance.proxy.clusters.get(it.text())) {
            if cluster.keeps_idle_connections() {
                let detail = format!("{} has no `idle_timeout`", quoted(cluster.name));
                report.add(codes::IDLE_TIMEOUT, &cluster.at, detail);
            }
        }
    }
}

fn is_listed(selector: &Manager<'_>, front: &Hop<'_>) -> bool {
    let takes = |header: &At<'_>| {
        let value = match header.get("name").text() {
            // Istio gives a Service's filter chain and its routes the same name.
            SERVICE => front.manager.table.get("name").text(),
            ROUTE => front.route.at.get("name").text(),
            _ => return true,
        };
        !value.is_empty() && header_takes(header, value) != Some(false)
    };
    let first = selector.routes.iter().find(|it| it.at.all("match.headers").iter().all(takes));
    first.is_some_and(|it| it.action.exists())
}

/// Lists what a route does besides matching, weighing, retrying and timing out.
fn extras<'a>(instance: &Instance<'a>, route: &Route<'a>) -> Vec<(At<'a>, String)> {
    let mut found = Vec::new();
    if !route.action.exists() {
        found.push((route.at.clone(), "redirects, or answers by itself".into()));
    }
    for (field, effect) in HEADER_RULES {
        found.extend(route.at_each_level(field).into_iter().map(|at| (at, effect.into())));
    }
    let weighted = route.action.all("weighted_clusters.clusters");
    let of_weights = weighted.iter().flat_map(At::members).filter(|(it, _)| it.contains("rewrite"));
    let of_action = route.action.members().into_iter().filter(|(it, _)| !HARMLESS.contains(it));
    for (field, at) in of_action.chain(of_weights) {
        let effect = match field {
            "hash_policy" => "has a `consistentHash`".into(),
            "request_mirror_policies" => "has a `mirror`".into(),
            _ if field.contains("rewrite") => "has a `rewrite`".into(),
            _ => format!("has {}", quoted(field)),
        };
        found.push((at, effect));
    }
    // The cluster shows a DestinationRule's `consistentHash` even where the route has no `hash_policy`.
    for cluster in route.targets().iter().filter_map(|it| instance.proxy.clusters.get(it.text())) {
        let policy = cluster.at.get("lb_policy");
        if policy.is_variant("RING_HASH", 2) || policy.is_variant("MAGLEV", 5) {
            found.push((policy, "leads to a cluster with a `consistentHash`".into()));
        }
    }
    found
}
