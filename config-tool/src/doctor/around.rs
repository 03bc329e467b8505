//! Finds the routes to a protected handler that bypass the filter, or that give a request another record.

use std::collections::{BTreeSet, HashMap, HashSet};

use policy::route::Route as PolicyRoute;

use super::instance::{Hop, Instance, Owner};
use super::{Report, codes};
use crate::document::{self, At, quoted};
use crate::proxy::{Manager, Request, Route};
use crate::traffic::{self, Protected, Side};

pub fn check<'a>(all: &[Instance<'a>], report: &mut Report) {
    let Some(proxy) = all.first().map(|instance| instance.proxy) else { return };
    let inner = inner_managers(all);
    let routes =
        proxy.managers.iter().flat_map(|it| it.routes.iter().map(move |route| (it, route)));
    let for_grpc: Vec<_> = routes.filter(|(_, route)| route.is_for_grpc()).collect();
    // This maps each cluster to the stand-ins whose internal listeners route to it.
    let mut stand_ins: HashMap<_, Vec<_>> = HashMap::new();
    for cluster in proxy.clusters.values().filter(|it| !it.filters.is_empty()) {
        let routes = proxy.managers_behind(cluster.name).into_iter().flat_map(|it| &it.routes);
        for target in routes.flat_map(Route::targets) {
            stand_ins.entry(target.text()).or_default().push(cluster.name);
        }
    }
    // Instances that give each request the same record have the same findings on a cluster.
    let mut examined: HashMap<String, HashSet<&str>> = HashMap::new();

    for instance in all {
        let service = service_clusters(instance, &stand_ins);
        let known = examined.entry(settings_key(instance)).or_default();
        let mut new = BTreeSet::new();
        for &name in &service {
            if known.insert(name) {
                new.insert(name);
            }
        }
        let is_entrance = |(manager, _): &(&Manager<'a>, _)| !inner.contains(&manager.at.id());
        for &(manager, route) in for_grpc.iter().filter(|it| is_entrance(it)) {
            check_grpc(instance, all, (manager, route), &service, report);
        }
        for (manager, route) in proxy.routes_to(new.iter().copied()).into_iter().filter(is_entrance)
        {
            check_grpc(instance, all, (manager, route), &service, report);
            let mut targets = route.targets();
            if instance.side() == Side::Backend {
                targets.extend(route.mirrors());
            }
            for target in targets.iter().filter(|it| new.contains(it.text())) {
                if !instance.guards(manager, route, target.text()) {
                    check_bypass(instance, all, (manager, route, target), report);
                }
            }
        }
        let mut met = instance.routes();
        if instance.side() == Side::Client {
            for manager in instance.inner() {
                met.extend(manager.routes.iter().map(|route| (manager, route)));
            }
            for hop in &instance.behind {
                check_aliases(instance, hop, report);
            }
        }
        for (manager, route) in met.into_iter().filter(|(_, route)| route.rewrites()) {
            check_paths(instance, manager, route, report);
        }
    }
}

/// Returns a key that is equal for stand-ins whose settings differ only in their backend. An instance
/// in a listener has a key of its own, since it guards routes and not a cluster.
fn settings_key(instance: &Instance<'_>) -> String {
    let Owner::Cluster(_) = instance.owner else { return instance.filter().entry.to_string() };
    let mut settings = instance.plugin.settings();
    settings.field("defaults.forward").remove("cluster");
    document::json(&settings)
}

/// Returns every cluster that leads to the service behind the instance. Such a cluster is named by the
/// instance, shares an address or a route with one that is, or is a stand-in for one.
fn service_clusters<'a>(
    instance: &Instance<'a>,
    stand_ins: &HashMap<&str, Vec<&'a str>>,
) -> BTreeSet<&'a str> {
    let mut names = instance.clusters.clone();
    names.extend(instance.fronts.iter().flat_map(|hop| hop.route.targets()).map(|it| it.text()));
    for backend in instance.backends() {
        let same = instance.proxy.clusters.values().filter(|it| backend.overlaps(it));
        names.extend(same.map(|it| it.name));
        names.extend(stand_ins.get(backend.name).into_iter().flatten());
    }
    names
}

/// Returns the [`At::id`] of each connection manager that gets only requests which have passed a filter.
/// A route that leads to such a manager without passing one is reported at that route.
fn inner_managers(all: &[Instance<'_>]) -> HashSet<usize> {
    let mut found = HashSet::new();
    for instance in all {
        let own = match instance.owner {
            Owner::Cluster(cluster) => Some(cluster.name),
            Owner::Listener(_) => None,
        };
        for cluster in instance.clusters.iter().copied().chain(own) {
            let behind = instance.proxy.managers_behind(cluster).into_iter();
            found.extend(behind.filter(|it| it.is_private()).map(|it| it.at.id()));
        }
    }
    found
}

/// Checks a route that reaches the service without passing `instance`. Another instance must protect
/// its requests, and give them the same records.
fn check_bypass<'a>(
    instance: &Instance<'a>,
    all: &[Instance<'a>],
    (manager, route, target): (&Manager<'a>, &Route<'a>, &At<'a>),
    report: &mut Report,
) {
    let mut requests = traffic::through(instance.config(), Side::Backend, manager, route);
    if instance.side() == Side::Client && route.rewrites() {
        requests.extend(traffic::through(instance.config(), Side::Client, manager, route));
    }
    if requests.is_empty() {
        return;
    }
    let guards: Vec<_> = all.iter().filter(|it| it.guards(manager, route, target.text())).collect();
    for ours in &requests {
        let theirs = |guard: &&'_ Instance<'a>| {
            let under = traffic::protection(guard.config(), guard.side(), route, &ours.request)?;
            Some((guard.configuration(), difference((instance, &ours.under), (guard, &under))))
        };
        let theirs: Vec<_> = guards.iter().filter_map(theirs).collect();
        match theirs.iter().min_by_key(|(_, difference)| difference.is_some()) {
            Some((_, None)) => {}
            Some((at, Some(what))) => {
                let detail = format!(
                    "{} has another {what} in the filter at {}",
                    ours.label(),
                    instance.filter().entry.place()
                );
                return report.add(codes::SETTINGS_DIFFER, at, detail);
            }
            None => {
                let mut detail =
                    format!("{} reaches {} around the filter", ours.label(), quoted(target.text()));
                if route.is_direct_copy() {
                    detail += ", since this copy's `:path` matchers lack it; run `adopt` again";
                }
                return report.add(codes::BYPASS, target, detail);
            }
        }
    }
}

/// Reports a gRPC method that `instance` lists without `grpc`, if its calls meet no filter to refuse them.
fn check_grpc<'a>(
    instance: &Instance<'a>,
    all: &[Instance<'a>],
    (manager, route): (&Manager<'a>, &Route<'a>),
    service: &BTreeSet<&str>,
    report: &mut Report,
) {
    for rule in traffic::unprotected_grpc(instance.config(), manager, route) {
        for target in route.targets() {
            let is_guarded = all.iter().any(|it| it.guards(manager, route, target.text()));
            if !is_guarded && (service.contains(target.text()) || route.is_for_grpc()) {
                let detail = format!(
                    "{} is listed without `grpc`, and its calls reach {} around the filter",
                    quoted(&rule.template.text()),
                    quoted(target.text())
                );
                report.add(codes::GRPC_UNPROTECTED, &target, detail);
            }
        }
    }
}

/// Names the first setting by which two instances give one request different records.
fn difference(
    (a, ours): (&Instance<'_>, &PolicyRoute),
    (b, theirs): (&Instance<'_>, &PolicyRoute),
) -> Option<&'static str> {
    let ledgers = [a, b].map(|it| it.config().ledger.cluster.as_str());
    let one_address = match ledgers.map(|it| a.proxy.clusters.get(it)) {
        [Some(one), Some(other)] => one.overlaps(other),
        _ => false,
    };
    let (one, other) = (&ours.settings, &theirs.settings);
    if ledgers[0] != ledgers[1] && !one_address {
        Some("ledger")
    } else if one.namespace != other.namespace {
        Some("`namespace`")
    } else if ours.endpoint() != theirs.endpoint() {
        Some("path")
    } else if one.scope.sources != other.scope.sources
        || one.scope.with != other.scope.with
        || one.scope.url != other.scope.url
    {
        Some("`scope`")
    } else {
        None
    }
}

/// Reports a path in the settings that the filter never sees, because it exists only on the other side
/// of this route's rewrite.
fn check_paths<'a>(
    instance: &Instance<'a>,
    manager: &Manager<'a>,
    route: &Route<'a>,
    report: &mut Report,
) {
    let (config, is_after_router) = (instance.config(), instance.side() == Side::Backend);
    let is_unlisted = |it: &&Protected| {
        let seen = traffic::seen(instance.side(), route, &it.request);
        seen.iter().any(|Request { method, host, path, .. }| {
            config.routes.rule(method.as_bytes(), host.as_bytes(), path.as_bytes()).is_none()
        })
    };
    // If the listed path is also served without a rewrite, this route is an alias or another service.
    // A rewrite that lengthens a path may also produce the listed one, such as `/v1/orders` from `/orders`.
    let is_served = |it: &Protected| {
        let carries_it =
            |hop: &Hop<'a>| hop.requests.iter().any(|other| other.label() == it.label());
        if !is_after_router {
            return instance.behind.iter().any(|hop| hop.route.action.exists() && carries_it(hop));
        }
        let path = &it.request.path;
        route.rewritten(path).is_some_and(|new| new.len() > path.len())
            && instance.fronts.iter().any(|hop| hop.route.at.is(&route.at) && carries_it(hop))
    };
    let (other_side, whose) = if is_after_router {
        (Side::Client, "client's, and the filter sees the rewritten one")
    } else {
        (Side::Backend, "backend's, and the filter sees the client's")
    };
    let found = traffic::through(config, other_side, manager, route);
    if let Some(found) = found.iter().filter(is_unlisted).find(|it| !is_served(it)) {
        report.add(
            codes::WRONG_PATH,
            &route.action,
            format!("the path of {} is the {whose}", found.label()),
        );
    }
}

/// Reports another route of the same listener that reaches the same handler, because one of the two
/// rewrites its path.
fn check_aliases<'a>(instance: &Instance<'a>, hop: &Hop<'a>, report: &mut Report) {
    let (config, targets) = (instance.config(), hop.route.targets());
    let rivals = hop.manager.routes.iter().filter(|it| it.rewrites() || hop.route.rewrites());
    let rivals =
        rivals.filter(|it| it.virtual_host.is(&hop.route.virtual_host) && !it.at.is(&hop.route.at));
    for rival in rivals.filter(|it| targets.iter().any(|target| it.leads_to(target.text()))) {
        let is_aliased = |ours: &&Protected| {
            let Some(handler) = hop.route.send(&ours.request).pop() else { return false };
            traffic::paths(rival, Side::Backend, &handler.path).into_iter().any(|path| {
                let other = Request { path, ..ours.request.clone() };
                let record = traffic::protection(config, Side::Client, rival, &other);
                rival.send(&other).contains(&handler)
                    && hop.manager.may_route(rival, &other)
                    && record.is_none_or(|it| it.endpoint() != ours.under.endpoint())
            })
        };
        if let Some(ours) = hop.requests.iter().find(is_aliased) {
            let rewriting = if rival.rewrites() { rival } else { hop.route };
            let detail =
                format!("by this rewrite, the handler of {} has a second path", ours.label());
            report.add(codes::ALIAS, &rewriting.action, detail);
        }
    }
}
