//! Checks that Envoy's buffers, timeouts, protocols and local replies fit what the filter needs.

use std::time::Duration;

use policy::config::{duration_text, size_text};

use super::behind::overrides;
use super::instance::{Hop, Instance, Owner};
use super::{Report, codes};
use crate::document::{At, quoted};
use crate::proxy::{Cluster, Manager, ROUTE_TIMEOUT, Route};
use crate::traffic::Side;

const MARK: &str = "idempotency-local-reply";
/// What a route in front may allow beyond `forward.timeout`, for the wait and the ledger.
const HEADROOM: Duration = Duration::from_secs(30);
/// Envoy's default for the connection and request limits of a circuit breaker.
const DEFAULT_THRESHOLD: u64 = 1024;

pub fn check(instance: &Instance<'_>, report: &mut Report) {
    for manager in instance.managers() {
        let field = manager.at.get("proxy_100_continue");
        if field.is_true() {
            report.add(codes::CONTINUE_PROXIED, &field, "`proxy_100_continue` is set");
        }
        check_streams(instance, manager, report);
    }
    for front in &instance.fronts {
        if instance.side() == Side::Client {
            // After the router, the listener's limit only pauses a client, and never refuses it.
            check_buffer(front, report);
        } else if front.settings.forward.is_detached() {
            check_timeout_in_front(front, report);
        } else {
            check_timeout(front, report);
        }
    }
    for hop in &instance.behind {
        check_timeout(hop, report);
    }
    for manager in instance.inner() {
        check_marks(instance, manager, report);
    }
    for cluster in instance.backends() {
        if cluster.keeps_idle_connections() {
            let detail = format!("{} has no `idle_timeout`", quoted(cluster.name));
            report.add(codes::IDLE_TIMEOUT, &cluster.at, detail);
        }
        let is_called = |hop: &Hop<'_>| {
            hop.settings.forward.is_detached() && instance.sends_to(hop).contains(&cluster.name)
        };
        if !instance.fronts.iter().any(is_called) {
            continue;
        }
        check_queue(cluster, report);
        if !cluster.hides_internal_calls() {
            report.add(
                codes::INTERNAL_HEADER,
                &cluster.at,
                format!("{} does not remove `x-envoy-internal`", quoted(cluster.name)),
            );
        }
    }
}

/// Reports a long queue. When a call times out, Envoy does not say whether it had left the queue, so
/// its key is blocked.
fn check_queue(cluster: &Cluster<'_>, report: &mut Report) {
    let Some(field) = cluster.threshold("max_connections") else { return };
    let connections = field.number().unwrap_or(DEFAULT_THRESHOLD);
    let pending = cluster.threshold("max_pending_requests").and_then(|it| it.number());
    let pending = pending.unwrap_or(DEFAULT_THRESHOLD);
    if cluster.may_speak_http1() && pending > connections {
        let name = quoted(cluster.name);
        let detail = format!("{name} lets {pending} requests queue for {connections} connections");
        report.add(codes::QUEUE_LONG, &field, detail);
    }
}

fn check_timeout_in_front(front: &Hop<'_>, report: &mut Report) {
    let limit = front.settings.forward.timeout;
    if front.route.time_allowed(front.manager) > limit + HEADROOM {
        let (label, limit) = (front.label(), duration_text(limit));
        let detail = format!("the route allows {label} more than its `forward.timeout` of {limit}");
        report.add(codes::ROUTE_TIMEOUT, &front.route.action.get("timeout"), detail);
    }
}

fn check_buffer(front: &Hop<'_>, report: &mut Report) {
    let (settings, listener) = (&front.settings, &front.manager.listener);
    let of_route = |name| {
        [&front.route.at, &front.route.virtual_host]
            .into_iter()
            .find_map(|it| it.get(name).present())
    };
    let field = of_route("request_body_buffer_limit")
        .or_else(|| of_route("per_request_buffer_limit_bytes"));
    let field = field.unwrap_or_else(|| listener.get("per_connection_buffer_limit_bytes"));
    let limit = field.number().unwrap_or(1 << 20) as usize;
    if limit < settings.max_request_bytes
        && (settings.reads_body() || settings.forward.is_detached())
    {
        let [limit, needed] = [limit, settings.max_request_bytes].map(|it| size_text(it as _));
        report.add(
            codes::BUFFER_LIMIT,
            &field,
            format!("Envoy buffers {limit}, and `max_request_bytes` is {needed}"),
        );
    }
}

fn check_timeout(hop: &Hop<'_>, report: &mut Report) {
    let (route, limit) = (hop.route, hop.settings.forward.timeout);
    let per_try = route.inherited("retry_policy").map(|it| it.get("per_try_timeout"));
    let timeouts = [
        (Some(route.action.get("timeout")), ROUTE_TIMEOUT, "x-envoy-upstream-rq-timeout-ms"),
        (per_try, Duration::ZERO, "x-envoy-upstream-rq-per-try-timeout-ms"),
    ];
    for (field, default, header) in timeouts {
        let Some(field) = field else { continue };
        if !route.action.exists() || overrides(hop, header) {
            continue;
        }
        let timeout = field.duration().unwrap_or(default);
        if !timeout.is_zero() && timeout < limit {
            let (timeout, limit) = (duration_text(timeout), duration_text(limit));
            report.add(
                codes::ROUTE_TIMEOUT,
                &field,
                format!("the route allows {timeout}, and `forward.timeout` is {limit}"),
            );
        }
    }
}

/// The inner listener must mark its local replies, and remove that mark from the backend's responses.
fn check_marks(instance: &Instance<'_>, inner: &Manager<'_>, report: &mut Report) {
    let is_mark = |name: &At<'_>| name.text().eq_ignore_ascii_case(MARK);
    let replies = inner.at.get("local_reply_config");
    if !replies.all("mappers.headers_to_add.header.key").iter().any(is_mark) {
        return report.add(
            codes::REPLIES_UNMARKED,
            &replies,
            format!("the inner listener does not set `{MARK}`"),
        );
    }
    let removed = |hop: &&Hop<'_>| {
        let mut clusters =
            hop.route.targets().into_iter().filter_map(|it| instance.proxy.clusters.get(it.text()));
        hop.route
            .at_each_level("response_headers_to_remove")
            .iter()
            .flat_map(At::items)
            .any(|it| is_mark(&it))
            || clusters.all(|it| it.removes("mutations.response_mutations.remove", MARK))
    };
    if !instance.behind.iter().filter(|hop| hop.manager.at.is(&inner.at)).all(|hop| removed(&hop)) {
        report.add(
            codes::MARK_FORGEABLE,
            &inner.table,
            format!("the inner listener's routes do not remove `{MARK}`"),
        );
    }
}

/// Requests that the filter lets pass go through the internal listener too, so that listener must
/// carry gRPC and upgrades if the routes bring them.
fn check_streams(instance: &Instance<'_>, outer: &Manager<'_>, report: &mut Report) {
    let clusters = match instance.owner {
        Owner::Cluster(own) => vec![own.name],
        Owner::Listener(_) => instance.clusters.iter().copied().collect(),
    };
    let proxy = instance.proxy;
    for cluster in clusters.into_iter().filter_map(|name| proxy.clusters.get(name)) {
        let (name, speaks_http2) = (quoted(cluster.name), cluster.http2().is_some());
        let mut routes = proxy.routes_to([cluster.name]);
        routes.retain(|(manager, route)| manager.at.is(&outer.at) && route.leads_to(cluster.name));
        let brings_upgrades = |route: &Route<'_>| {
            (outer.at.has("upgrade_configs") || route.action.has("upgrade_configs"))
                && route.takes_method("GET") != Some(false)
                && !route.leaves_out_upgrades()
        };
        let carries_grpc = |route: &Route<'_>| {
            route.is_for_grpc() || route.targets().iter().any(|it| proxy.speaks_http2(it.text()))
        };
        for inner in proxy.managers_behind(cluster.name) {
            let has_grpc = inner.routes.iter().any(carries_grpc);
            if !speaks_http2 && routes.iter().any(|(_, route)| has_grpc || route.is_for_grpc()) {
                let detail = format!("{name} speaks HTTP/1.1, which loses gRPC's trailers");
                report.add(codes::STREAMS_BROKEN, &cluster.at, detail);
            }
            let allows = inner.at.has("upgrade_configs")
                || inner.routes.iter().any(|it| it.action.has("upgrade_configs"));
            let tunnels =
                !speaks_http2 || inner.at.get("http2_protocol_options.allow_connect").is_true();
            if !(allows && tunnels) && routes.iter().any(|(_, route)| brings_upgrades(route)) {
                let detail = format!("upgrades go to {name}, whose listener does not take them");
                report.add(codes::STREAMS_BROKEN, &cluster.at, detail);
            }
        }
    }
}
