//! Checks the cluster that holds the filter after the router, and the stub through which it answers.

use policy::config::Hold;

use super::instance::{Instance, Owner};
use super::{Report, codes};
use crate::document::{At, quoted};
use crate::proxy::{Cluster, Manager, Route, STUB, header_takes};

/// The header of a request that the filter has answered, and emptied.
const MARK: &str = "idempotency-reply";
/// Envoy closes an HTTP/2 connection on which this many requests were cancelled early.
const EARLY_RESETS: u64 = 250;

pub fn check(instance: &Instance<'_>, report: &mut Report) {
    let has_grpc = instance.settings().any(|it| it.grpc);
    let Owner::Cluster(own) = instance.owner else {
        if has_grpc {
            let detail = "`grpc` is set, and the filter stands in a listener";
            report.add(codes::GRPC_MISPLACED, &instance.filter().entry, detail);
        }
        return;
    };
    let name = quoted(own.name);
    let stubs: Vec<_> =
        instance.proxy.managers_behind(own.name).into_iter().filter(is_stub).collect();
    if stubs.is_empty() {
        let detail =
            format!("{name} leads to no internal listener whose name begins with `{STUB}`");
        report.add(codes::STUB_MISSING, &own.at, detail);
    }
    if instance.config().hold == Hold::Gate {
        let detail = "`hold` is \"gate\", with which the filter cannot answer through a stub";
        report.add(codes::STUB_MISSING, &instance.configuration(), detail);
    }
    for stub in &stubs {
        for mark in ["body", "empty"] {
            check_stub(stub, mark, report);
        }
    }
    if !stubs.is_empty() {
        check_sharing(own, report);
    }
    if !instance.proxy.managers_behind(own.name).is_empty() {
        for field in ["outlier_detection", "health_checks"].into_iter().filter(|it| own.at.has(it))
        {
            report.add(
                codes::STAND_IN_EJECTED,
                &own.at.get(field),
                format!("{name} has `{field}`"),
            );
        }
    }
}

/// Each request needs its own connection to the stub. Over HTTP/1.1 it always has one.
fn check_sharing(own: &Cluster<'_>, report: &mut Report) {
    let Some(http2) = own.http2() else { return };
    let streams = http2.get("max_concurrent_streams").number();
    let requests = own.common("max_requests_per_connection").number();
    if streams != Some(1) || !requests.is_some_and(|it| (1..EARLY_RESETS).contains(&it)) {
        let detail = format!("the requests in {} share their connections", quoted(own.name));
        report.add(codes::STUB_SHARED, &own.at, detail);
    }
}

fn is_stub(manager: &&Manager<'_>) -> bool {
    manager.listener.has("internal_listener") && manager.name().starts_with(STUB)
}

/// Follows a request with this mark down the routes of each virtual host.
fn check_stub(stub: &Manager<'_>, mark: &str, report: &mut Report) {
    let name = quoted(stub.name());
    for routes in stub.routes.chunk_by(|a, b| a.virtual_host.is(&b.virtual_host)) {
        let mut candidates = routes.iter().filter(|it| takes(it, mark) != Some(false));
        match candidates.find(|it| it.action.exists() || takes(it, mark) == Some(true)) {
            Some(route) if route.action.exists() => {
                let detail = format!("{name} sends on a request that has `{MARK}`");
                report.add(codes::STUB_FORWARDS, &route.at, detail);
            }
            Some(route) if answers(route, mark) => {}
            other => {
                let detail =
                    format!("{name} does not answer `{MARK}: {mark}` as the filter expects");
                report.add(codes::STUB_MISSING, other.map_or(&stub.table, |it| &it.at), detail);
            }
        }
    }
}

/// Whether the route matches a request with this mark. It is `None` if that depends on the rest of the
/// request.
fn takes(route: &Route<'_>, mark: &str) -> Option<bool> {
    let matcher = route.at.get("match");
    let is_mark = |it: &At<'_>| it.get("name").text().eq_ignore_ascii_case(MARK);
    let (on_mark, others): (Vec<_>, Vec<_>) = matcher.all("headers").into_iter().partition(is_mark);
    let verdicts: Vec<_> = on_mark.iter().map(|it| header_takes(it, mark)).collect();
    if verdicts.contains(&Some(false)) {
        return Some(false);
    }
    let any_path = matcher.has("prefix") && ["", "/"].contains(&matcher.get("prefix").text());
    let only_the_mark =
        others.is_empty() && !route.is_for_grpc() && route.conditions().len() == on_mark.len();
    let is_certain = any_path && only_the_mark && !route.in_tree && !verdicts.contains(&None);
    if is_certain { Some(true) } else { None }
}

/// Whether the route gives the direct response that the filter expects for this mark.
fn answers(route: &Route<'_>, mark: &str) -> bool {
    let response = route.at.get("direct_response");
    response.get("status").number() == Some(599) && response.has("body") == (mark == "body")
}
