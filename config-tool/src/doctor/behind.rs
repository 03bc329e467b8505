//! Finds the retries, hedges, mirrors and redirects that can repeat a request once it has its reservation.

use std::time::Duration;

use super::instance::{Hop, Instance};
use super::{Report, codes};
use crate::document::At;
use crate::proxy::{Filter, Route};
use crate::traffic::Side;

/// Conditions under which Envoy repeats a request that the backend may have run.
const REPEATING: [&str; 5] =
    ["5xx", "gateway-error", "reset", "retriable-4xx", "http3-post-connect-failure"];
/// Conditions that apply only to a gRPC status.
const GRPC: [&str; 5] =
    ["cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable"];
/// Conditions that apply to whatever another field of the policy lists, each with that field.
const LISTED: [(&str, &str); 2] = [
    ("retriable-status-codes", "retriable_status_codes"),
    ("retriable-headers", "retriable_headers"),
];

pub fn check(instance: &Instance<'_>, report: &mut Report) {
    for hop in &instance.behind {
        let route = hop.route;
        if !overrides(hop, "x-envoy-max-retries") {
            check_retries(hop, report);
        }
        if let Some(mirror) = route.inherited("request_mirror_policies").filter(mirrors) {
            report.add(codes::MIRROR_BEHIND, &mirror, "a route behind the filter has a mirror");
        }
        if let Some(policy) = redirect_policy(route) {
            report.add(
                codes::REDIRECT_BEHIND,
                &policy,
                "a route behind the filter follows redirects",
            );
        }
    }
    // A cluster's own policies apply to the filter's call too.
    let grpc = instance.settings().any(|it| it.grpc);
    for cluster in instance.clusters.iter().filter_map(|name| instance.proxy.clusters.get(name)) {
        if let Some(policy) = cluster.options.get("retry_policy").present().filter(retries) {
            check_conditions(
                &policy,
                policy.get("retry_on").text(),
                &policy,
                grpc,
                "a cluster",
                report,
            );
        }
        let mirror = cluster.options.get("request_mirror_policies");
        if mirrors(&mirror) {
            report.add(codes::MIRROR_BEHIND, &mirror, "a cluster behind the filter has a mirror");
        }
    }
    if instance.side() == Side::Client {
        return;
    }
    for hop in &instance.fronts {
        if let Some(mirror) = hop.route.inherited("request_mirror_policies").filter(mirrors) {
            report.add(
                codes::MIRROR_IN_FRONT,
                &mirror,
                "a route in front of the filter has a mirror",
            );
        }
    }
}

/// Returns the field by which a route follows redirects, which may be Envoy's deprecated one.
fn redirect_policy<'a>(route: &Route<'a>) -> Option<At<'a>> {
    if let Some(policy) = route.action.get("internal_redirect_policy").present() {
        return Some(policy);
    }
    let deprecated = route.action.get("internal_redirect_action");
    if deprecated.is_variant("HANDLE_INTERNAL_REDIRECT", 1) { Some(deprecated) } else { None }
}

fn check_retries(hop: &Hop<'_>, report: &mut Report) {
    let route = hop.route;
    let policy =
        route.inherited("retry_policy").unwrap_or_else(|| route.action.get("retry_policy"));
    if !retries(&policy) {
        return;
    }
    let grpc = hop.settings.grpc;
    let conditions = policy.get("retry_on").text();
    check_conditions(&policy, conditions, &policy, grpc, "a route", report);
    // The router also obeys a header that the configuration itself adds.
    let added = route.at_each_level("request_headers_to_add").into_iter().flat_map(|it| it.items());
    for header in added.chain(hop.manager.filters.iter().flat_map(appended)) {
        let name = header.get("header.key").text().to_ascii_lowercase();
        if ["x-envoy-retry-on", "x-envoy-retry-grpc-on"].contains(&name.as_str()) {
            check_conditions(
                &header,
                header.get("header.value").text(),
                &policy,
                grpc,
                "a header rule",
                report,
            );
        }
    }
    let hedge =
        route.inherited("hedge_policy").filter(|it| it.get("hedge_on_per_try_timeout").is_true());
    let has_timeout = policy.get("per_try_timeout").duration() > Some(Duration::ZERO);
    if let Some(hedge) = hedge
        && has_timeout
        && !conditions.is_empty()
    {
        report.add(codes::HEDGE_BEHIND, &hedge, "a route behind the filter hedges");
    }
}

fn check_conditions(
    at: &At<'_>,
    conditions: &str,
    policy: &At<'_>,
    grpc: bool,
    owner: &str,
    report: &mut Report,
) {
    let conditions: Vec<_> =
        conditions.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
    let mut harmful = REPEATING.to_vec();
    if grpc {
        harmful.extend(GRPC);
    }
    for (condition, field) in LISTED {
        if policy.has(field) {
            harmful.push(condition);
        }
    }
    harmful.retain(|it| conditions.contains(it));
    if !harmful.is_empty() {
        let detail = format!("{owner} behind the filter retries on {}", harmful.join(", "));
        report.add(codes::RETRY_BEHIND, at, detail);
    } else if !conditions.is_empty() {
        report.add(
            codes::CONNECT_RETRY_BEHIND,
            at,
            format!("{owner} behind the filter has a `retry_policy`"),
        );
    }
}

fn retries(policy: &At<'_>) -> bool {
    policy.get("num_retries").number() != Some(0)
}

/// Whether any of the policies mirrors. A fraction of zero does not, unless a runtime key can raise it.
fn mirrors(policies: &At<'_>) -> bool {
    let is_off = |share: At<'_>| {
        share.exists()
            && !share.has("runtime_key")
            && share.get("default_value.numerator").number().unwrap_or(0) == 0
    };
    policies.items().iter().any(|policy| !is_off(policy.get("runtime_fraction")))
}

/// Whether a filter of the hop's listener sets `header` to 0. The router then ignores the route's value.
pub fn overrides(hop: &Hop<'_>, header: &str) -> bool {
    let running = hop.manager.filters.iter().filter(|filter| hop.route.enables(filter));
    running.flat_map(appended).any(|it| {
        it.get("header.key").text().eq_ignore_ascii_case(header)
            && it.get("header.value").text() == "0"
            && it.get("append_action").is_variant("OVERWRITE_IF_EXISTS_OR_ADD", 2)
    })
}

/// Returns the request headers that a `header_mutation` filter adds.
fn appended<'a>(filter: &Filter<'a>) -> Vec<At<'a>> {
    filter.config.all("mutations.request_mutations.append")
}
