//! Checks that the filter is there at all, and has what it needs: its gate or flag, clusters and settings.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use policy::config::{Hold, LedgerFailure, Missing, Mode, Settings, UnknownOutcome};
use policy::scope::{Guarding, Source};

use super::instance::{Instance, Owner, chains};
use super::{Report, codes};
use crate::document::{At, Document, quoted};
use crate::plugin::{self, Plugin};
use crate::proxy::{Proxy, source_of};
use crate::traffic;

const MAX_NAMED_ROUTES: usize = 5;

/// A test of a route's settings, and the warning for a route that meets it.
type Waiver = (fn(&Settings) -> bool, &'static str);

/// The settings that give up a part of the guarantee.
const WAIVERS: [Waiver; 6] = [
    (
        |it| it.unknown_outcome == UnknownOutcome::Retry,
        "`unknown_outcome` lets a request that may have run, run again",
    ),
    (
        |it| it.ledger_failure == LedgerFailure::Pass,
        "`ledger_failure` lets requests pass while the ledger fails",
    ),
    (|it| it.key.missing != Missing::Reject, "`key.missing` lets a request without a key run"),
    (
        |it| it.release_statuses.contains(500) && !it.store_statuses.contains(500),
        "a 500 releases the key, though the backend may have done its work",
    ),
    (
        |it| !it.scope.required && !it.scope.sources.is_empty(),
        "`scope.required` is off, so callers without a credential share their keys",
    ),
    (
        |it| it.scope.sources.contains(&Source::Ip) && it.scope.guard != Guarding::Always,
        "under the scope `ip`, a client that changes networks runs again unless its key is guarded",
    ),
];

/// Makes the checks that concern the whole file, and not one instance.
pub fn check_file<'a>(
    document: &Document,
    proxy: &'a Proxy<'a>,
    instances: &[Instance<'a>],
    report: &mut Report,
) {
    let root = At::root(&document.root);
    for filter in chains(proxy).flat_map(|(_, chain)| chain) {
        let may_be_ours = instances.is_empty() || plugin::is_our_name(filter.name);
        let name = quoted(filter.name);
        if may_be_ours && filter.config.get("rules_stat_prefix").text().starts_with("wasm-default-")
        {
            report.add(
                codes::DOWNLOAD_FAILED,
                &filter.config,
                format!("the download of the module for {name} failed"),
            );
        } else if may_be_ours && filter.kind.is_empty() && filter.entry.has("config_discovery") {
            report.add(
                codes::NOT_SHOWN,
                &filter.entry,
                format!("the filter {name} comes from a control plane"),
            );
        }
    }
    for filter in proxy.managers.iter().flat_map(|manager| &manager.upstream_filters) {
        if Plugin::of(filter).is_some() {
            let detail = format!("{} is an upstream filter of the router", quoted(filter.name));
            report.add(codes::AMONG_UPSTREAM_FILTERS, &filter.entry, detail);
        }
    }
    if let Some(source) = &proxy.unseen_listeners {
        report.add(
            codes::NOT_SHOWN,
            source,
            format!("listeners come from LDS, {}", source_of(source)),
        );
    }
    for source in proxy.managers.iter().filter_map(|manager| manager.unseen_routes.as_ref()) {
        let origin = source_of(&source.get("config_source"));
        report.add(
            codes::NOT_SHOWN,
            source,
            format!("these routes come from RDS or the like, {origin}"),
        );
    }
    for state in &proxy.rejected {
        report.add(codes::UPDATE_REJECTED, state, "Envoy has rejected an update of this listener");
    }
    if let Some(line) = document.merge_key {
        report.add(codes::MERGE_KEY, &root, format!("line {line} has a merge key"));
    }
    let shows_all_routes = !proxy.hides_routes();
    if instances.is_empty() && report.errors() == 0 {
        report.add(codes::FILTER_INACTIVE, &root, "no active listener or cluster has the filter");
    } else if shows_all_routes
        && !proxy.listeners.is_empty()
        && instances.iter().all(|it| it.fronts.is_empty())
    {
        for instance in instances {
            let detail = "no route brings it a request that it protects";
            report.add(codes::FILTER_INACTIVE, &instance.filter().entry, detail);
        }
    } else if shows_all_routes {
        // One configuration may serve several listeners or stand-ins, each with its share of the paths.
        let requests = instances.iter().flat_map(|it| &it.fronts).flat_map(|hop| &hop.requests);
        let reached: BTreeSet<_> = requests.map(|it| it.under.label()).collect();
        let mut named = BTreeSet::new();
        for instance in instances {
            for (rule, settings) in traffic::rules(instance.config()) {
                let path = rule.template.text();
                let is_reached =
                    settings.methods.iter().any(|it| reached.contains(&format!("{it} {path}")));
                if !is_reached && !path.contains("{*") && named.insert(path.clone()) {
                    let detail =
                        format!("no route brings the filter a request for {}", quoted(&path));
                    report.add(codes::ROUTE_UNREACHED, &instance.configuration(), detail);
                }
            }
        }
    }
}

pub fn check(instance: &Instance<'_>, report: &mut Report) {
    let (plugin, at) = (&instance.plugin.at, instance.configuration());
    let modes: Vec<Mode> = instance.settings().map(|it| it.mode).collect();
    if let Some(routes) = routes_where(instance, |it| it.mode == Mode::Observe) {
        report.add(codes::OBSERVING, &at, format!("the filter only observes on {routes}"));
    }
    let gate = instance.chain.get(instance.index + 1).and_then(Plugin::of).filter(Plugin::is_gate);
    for plugin in [Some(plugin), gate.as_ref().map(|it| &it.at)].into_iter().flatten() {
        if let Some(open) = fail_open_field(plugin)
            && modes.contains(&Mode::Enforce)
        {
            report.add(codes::FAIL_OPEN, &open, "the plugin fails open, and the filter enforces");
        }
    }
    let flag = plugin.get("allow_on_headers_stop_iteration");
    match instance.config().hold {
        Hold::Envoy if flag.is_true() => {}
        Hold::Envoy => {
            report.add(codes::FLAG_MISSING, &flag, "`allow_on_headers_stop_iteration` is not set")
        }
        Hold::Gate => check_gate(instance, gate.as_ref(), report),
    }
    check_clusters(instance, report);
    for warning in instance.plugin.warnings() {
        report.add(codes::SETTINGS_UNWISE, &at, warning.to_string());
    }
    for (applies, detail) in WAIVERS {
        if let Some(routes) = routes_where(instance, applies) {
            report.add(codes::SETTINGS_UNWISE, &at, format!("on {routes}, {detail}"));
        }
    }
}

/// Returns the field by which a plugin fails open, which may be Envoy's deprecated one.
fn fail_open_field<'a>(plugin: &At<'a>) -> Option<At<'a>> {
    let policy = plugin.get("failure_policy");
    if policy.is_variant("FAIL_OPEN", 3) {
        return Some(policy);
    }
    let deprecated = plugin.get("fail_open");
    if deprecated.is_true() { Some(deprecated) } else { None }
}

/// Names the filter's routes whose settings pass a test, if any do.
fn routes_where(instance: &Instance<'_>, applies: fn(&Settings) -> bool) -> Option<String> {
    let rules = traffic::rules(instance.config()).filter(|(_, settings)| applies(settings));
    let found: BTreeMap<_, _> = rules.map(|(rule, _)| (rule.index, rule.template.text())).collect();
    if found.is_empty() {
        return None;
    }
    let name = |(index, path): (&Option<usize>, &Rc<str>)| match index {
        Some(index) => format!("routes[{index}] ({})", quoted(path)),
        None => "every path, by `defaults`".into(),
    };
    let names = found.iter().take(MAX_NAMED_ROUTES).map(name).collect::<Vec<_>>().join(", ");
    match found.len().saturating_sub(MAX_NAMED_ROUTES) {
        0 => Some(names),
        more => Some(format!("{names} and {more} more")),
    }
}

/// The gate must be the next filter. If its VM has no gate, the filter refuses every request. If the
/// gate stands elsewhere, the filter notices only after a request's headers have gone upstream.
fn check_gate(instance: &Instance<'_>, next: Option<&Plugin<'_>>, report: &mut Report) {
    let is_ours = |gate: &Plugin<'_>| gate.is_gate() && gate.shares_a_vm_with(&instance.plugin);
    let runs = |index: usize| match instance.owner {
        Owner::Listener(_) => {
            instance.fronts.iter().all(|hop| hop.route.enables(&instance.chain[index]))
        }
        _ => true,
    };
    if next.is_some_and(is_ours) && runs(instance.index + 1) {
        return;
    }
    let entry = &instance.filter().entry;
    if chains(instance.proxy)
        .flat_map(|(_, chain)| chain)
        .filter_map(Plugin::of)
        .any(|it| is_ours(&it))
    {
        report.add(codes::GATE_MISPLACED, entry, "its gate is not the next filter to run");
    } else if let Some(gate) = next {
        report.add(
            codes::GATE_MISSING,
            &gate.at.get("vm_config"),
            "the gate has another `vm_config`",
        );
    } else {
        report.add(codes::GATE_MISSING, entry, "`hold` is \"gate\", and there is no gate");
    }
}

fn check_clusters(instance: &Instance<'_>, report: &mut Report) {
    let ledger = instance.config().ledger.cluster.as_str();
    let named = instance.settings().flat_map(|it| {
        let (forward, lookup) = (it.forward.cluster.as_deref(), it.lookup.cluster.as_deref());
        [
            ("ledger", Some(ledger)),
            ("forward", forward),
            ("lookup", if lookup == forward { None } else { lookup }),
        ]
        .map(|(setting, name)| (setting, name, it.ledger_failure == LedgerFailure::Pass))
    });
    for (setting, name, passes) in named {
        let Some(name) = name else { continue };
        if let Some(cluster) = instance.proxy.clusters.get(name) {
            if cluster.filters.iter().any(|filter| Plugin::of(filter).is_some()) {
                let detail =
                    format!("`{setting}.cluster` is {}, which holds the filter", quoted(name));
                report.add(codes::CALLS_ITSELF, &instance.configuration(), detail);
            }
            continue;
        }
        let (code, cause) = match setting {
            _ if instance.proxy.unseen_clusters => (codes::NOT_SHOWN, "may come from CDS"),
            "ledger" if passes => (codes::ALWAYS_PASSES, "does not exist"),
            _ => (codes::CLUSTER_MISSING, "does not exist"),
        };
        let likely = if name.starts_with("outbound|") {
            "; a Sidecar resource or `exportTo` may hide the Service, and a waypoint has only those that an EnvoyFilter references"
        } else {
            ""
        };
        let detail = format!("`{setting}.cluster` is {}, which {cause}{likely}", quoted(name));
        report.add(code, &instance.configuration(), detail);
    }
}
