//! Finds the rules of a route that are skipped when the filter calls the backend itself.

use super::instance::{Hop, Instance};
use super::{Report, codes};
use crate::document::{At, quoted};
use crate::proxy::Manager;
use crate::traffic::Side;

const HEADER_RULES: [&str; 4] = [
    "request_headers_to_add",
    "request_headers_to_remove",
    "response_headers_to_add",
    "response_headers_to_remove",
];
const REWRITES: [&str; 9] = [
    "prefix_rewrite",
    "regex_rewrite",
    "path_rewrite_policy",
    "path_rewrite",
    "host_rewrite_literal",
    "host_rewrite_header",
    "host_rewrite_path_regex",
    "host_rewrite",
    "request_mirror_policies",
];
/// These fields apply when the router picks a host. It picks none for the filter's call.
const BALANCING: [&str; 3] = ["hash_policy", "metadata_match", "auto_host_rewrite"];

pub fn check<'a>(instance: &Instance<'a>, front: &Hop<'a>, report: &mut Report) {
    if !front.settings.forward.is_detached() {
        return;
    }
    let (route, called) = (front.route, instance.sends_to(front));
    let inner: Vec<_> = called.iter().flat_map(|it| instance.proxy.managers_behind(it)).collect();
    if called.is_empty()
        || inner
            .iter()
            .any(|it| it.table.node == front.manager.table.node || it.unseen_routes.is_some())
    {
        return;
    }
    let takes = |hop: &&Hop<'a>| {
        front.requests.iter().any(|it| hop.manager.may_route(hop.route, &it.request))
    };
    let inner_routes: Vec<_> = instance.behind.iter().filter(takes).map(|hop| hop.route).collect();
    let skipped = |field: &At<'a>, name| {
        let mut repeated = inner_routes.iter().flat_map(|it| {
            [it.at_each_level(name), it.inherited(name).into_iter().collect()].concat()
        });
        !repeated.any(|it| it.node == field.node)
    };
    let is_before_router = instance.side() == Side::Client;
    let rewrites: &[&str] = if is_before_router { &REWRITES } else { &[] };
    for name in BALANCING.iter().chain(rewrites) {
        if let Some(field) =
            route.inherited(name).filter(|it| it.flag() != Some(false) && skipped(it, name))
        {
            report.add(codes::ROUTE_SKIPPED, &field, format!("protected requests skip `{name}`"));
        }
    }
    if !is_before_router {
        return;
    }
    let is_missed = |target: &At<'_>| {
        !called.contains(&target.text())
            && !inner_routes.iter().any(|it| it.leads_to(target.text()))
    };
    let missed: Vec<_> = route.targets().into_iter().filter(is_missed).collect();
    // If every route leads to one cluster, the filter's cluster is taken to stand for that one.
    let mut all_targets = instance.fronts.iter().flat_map(|hop| hop.route.targets());
    let has_choice = all_targets.any(|it| missed.iter().any(|target| target.text() != it.text()));
    if has_choice {
        for target in &missed {
            let detail = format!("protected requests do not go to {}", quoted(target.text()));
            report.add(codes::ROUTE_SKIPPED, target, detail);
        }
    }
    let table = |manager: &Manager<'a>| manager.at.get("rds.route_config_name").text();
    if let Some(other) = inner.iter().find(|it| {
        it.at.has("rds") && front.manager.at.has("rds") && table(it) != table(front.manager)
    }) {
        let detail = format!("protected requests take the routes {} instead", quoted(table(other)));
        return report.add(codes::RULES_SKIPPED, &front.manager.at.get("rds"), detail);
    }
    for name in HEADER_RULES {
        let only_marks =
            |field: &At<'_>| field.items().iter().all(|it| it.text().starts_with("idempotency-"));
        for field in
            route.at_each_level(name).iter().filter(|it| !only_marks(it) && skipped(it, name))
        {
            report.add(codes::RULES_SKIPPED, field, format!("protected requests skip `{name}`"));
        }
    }
    if !route.action.exists() && inner_routes.iter().all(|it| it.action.exists()) {
        let detail =
            format!("this route answers {} by itself, but the filter sends it on", front.label());
        report.add(codes::RULES_SKIPPED, &route.at, detail);
    }
}
