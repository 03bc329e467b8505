//! Checks the other HTTP filters: which must come before the filter, and which its own call skips.

use policy::config::Settings;
use policy::scope::{Guarding, Source};

use super::instance::{Hop, Instance, distinct};
use super::{Report, codes};
use crate::document::quoted;
use crate::plugin::Plugin;
use crate::proxy::{Filter, Manager};
use crate::traffic::{self, Side};

/// The types of the filters that decide who may ask. Envoy still accepts some by their name alone.
const AUTH_TYPES: [&str; 6] =
    ["JwtAuthentication", "RBAC", "ExtAuthz", "BasicAuth", "ApiKeyAuth", "OAuth2"];
const AUTH_NAMES: [&str; 4] = ["jwt_authn", "rbac", "ext_authz", "istio_authn"];
/// Filters that only count, or that a mesh puts in every chain.
const HARMLESS: [&str; 4] = ["grpc_stats", "fault", "cors", "istio."];

pub fn check<'a>(instance: &Instance<'a>, all: &[Instance<'a>], report: &mut Report) {
    let later = &instance.chain[instance.index + 1..];
    let own = instance.managers();
    let mut inner = distinct(instance.behind.iter().map(|hop| hop.manager));
    inner.retain(|manager| !own.iter().any(|it| it.at.is(&manager.at)));
    let clusters = instance.clusters.iter().filter_map(|name| instance.proxy.clusters.get(name));
    let clusters = clusters.filter(|it| !std::ptr::eq(&it.filters[..], instance.chain));
    let further: Vec<_> = inner
        .iter()
        .flat_map(|it| &it.filters)
        .chain(clusters.flat_map(|it| &it.filters))
        .collect();

    for filter in later.iter().chain(further.iter().copied()).filter(|it| is_auth(it)) {
        // A check behind the filter is harmless if the same check also runs in front of it.
        let same = |earlier: &Filter<'_>| {
            earlier.config.node == filter.config.node && earlier.name == filter.name
        };
        if !own.iter().all(|manager| earlier(instance, manager).iter().any(same)) {
            report.add(
                codes::AUTH_BEHIND,
                &filter.entry,
                format!("{} comes after the filter", quoted(filter.name)),
            );
        }
    }
    if instance.settings().any(|it| it.forward.is_detached()) {
        let repeated = |filter: &Filter<'_>| further.iter().any(|it| it.name == filter.name);
        let matters = |it: &&Filter<'_>| {
            !it.is_last()
                && !is_auth(it)
                && Plugin::of(it).is_none()
                && !HARMLESS.iter().any(|name| it.name.contains(name))
        };
        for filter in later.iter().filter(matters).filter(|it| !repeated(it)) {
            report.add(
                codes::FILTER_SKIPPED,
                &filter.entry,
                format!("{} comes after the filter", quoted(filter.name)),
            );
        }
    }
    for front in &instance.fronts {
        check_jwt(instance, front, report);
        let reached = if front.settings.forward.is_detached() { &[] } else { later };
        let next: Vec<_> = reached.iter().chain(further.iter().copied()).collect();
        check_second_instance(instance, front, &next, all, report);
    }
}

fn is_auth(filter: &Filter<'_>) -> bool {
    let rules = filter.config.get("rules");
    let has_only_shadow_rules =
        !rules.exists() && !filter.config.has("matcher") && filter.config.has("shadow_rules");
    let only_logs = filter.kind == "RBAC"
        && (has_only_shadow_rules || rules.get("action").is_variant("LOG", 2));
    let name = filter.name.trim_start_matches("envoy.filters.http.");
    (AUTH_TYPES.contains(&filter.kind) || AUTH_NAMES.contains(&name)) && !only_logs
}

/// Returns the filters of `manager` that run before the instance.
pub fn earlier<'a>(instance: &Instance<'a>, manager: &'a Manager<'a>) -> &'a [Filter<'a>] {
    if instance.side() == Side::Client {
        &instance.chain[..instance.index]
    } else {
        &manager.filters
    }
}

fn check_jwt<'a>(instance: &Instance<'a>, front: &Hop<'a>, report: &mut Report) {
    let scope = &front.settings.scope;
    let verifiers =
        earlier(instance, front.manager).iter().filter(|it| it.kind == "JwtAuthentication");
    let providers: Vec<_> = verifiers.flat_map(|it| it.config.get("providers").members()).collect();
    let place = |source| scope.sources.iter().position(|it| *it == source);
    let (claims, token) = (place(Source::Jwt), place(Source::Authorization));
    if providers.is_empty() && scope.sources == [Source::Jwt] {
        let code = if scope.required { codes::JWT_MISSING } else { codes::JWT_UNREAD };
        report.add(
            code,
            &instance.configuration(),
            "the only scope is `jwt`, and no `jwt_authn` comes before the filter",
        );
    }
    // A guard keeps a retry with a renewed token from running.
    let by_token =
        if scope.guard == Guarding::Never { codes::JWT_UNREAD } else { codes::JWT_UNUSED };
    for (_, provider) in providers {
        let field = provider.get("payload_in_metadata");
        // Without `forward`, `jwt_authn` removes the token, so it cannot be the scope.
        let token = if provider.get("forward").is_true() { token } else { None };
        let unread = claims.is_some() && field.text() != scope.jwt_metadata();
        if token.is_some() && (claims.is_none() || token < claims) {
            report.add(
                by_token,
                &instance.configuration(),
                "`scope.sources` has no `jwt` before `authorization`",
            );
        } else if unread {
            let code = if token.is_some() {
                by_token
            } else if !scope.required {
                codes::JWT_UNREAD
            } else {
                codes::JWT_MISSING
            };
            report.add(
                code,
                &field,
                format!("`payload_in_metadata` is not {}", quoted(scope.jwt_metadata())),
            );
        }
    }
}

/// Reports an instance among the `next` filters that would reserve the same record again.
fn check_second_instance<'a>(
    first: &Instance<'a>,
    front: &Hop<'a>,
    next: &[&Filter<'a>],
    all: &[Instance<'a>],
    report: &mut Report,
) {
    for second in
        all.iter().filter(|it| next.iter().any(|filter| filter.entry.is(&it.filter().entry)))
    {
        let same = |it: &Settings| it.namespace == front.settings.namespace;
        let side = if first.side() == Side::Client && second.side() == Side::Client {
            Side::Client
        } else {
            Side::Backend
        };
        let mut again = front
            .requests
            .iter()
            .filter_map(|it| traffic::protection(second.config(), side, front.route, &it.request));
        if first.config().ledger.cluster == second.config().ledger.cluster
            && again.any(|it| same(&it.settings))
        {
            let detail = format!(
                "requests have passed the filter at line {} with the same namespace",
                first.filter().entry.line()
            );
            report.add(codes::TWO_IN_A_ROW, &second.filter().entry, detail);
        }
    }
}
