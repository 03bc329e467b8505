//! Settings that are accepted and have no effect, although their author counts on one.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde_json::Value;

use super::layers::{self, Layers};
use super::written_route;
use crate::mistake::{Fault, Mistake};
use crate::settings::shape::Object;
use crate::settings::{Compared, Duplicate, LabelSource, Part, Settings};
use crate::source::Source;

/// `routes` has the settings of each protected route, by its index. A setting in `defaults` is
/// reported only if it has no effect on any of them.
pub(super) fn find(document: &Object, routes: &BTreeMap<Option<usize>, &Settings>) -> Vec<Mistake> {
    let defaults = document.get("defaults").and_then(Value::as_object);
    let mut verdicts: BTreeMap<String, Option<Fault>> = BTreeMap::new();
    for (&index, settings) in routes {
        let route = written_route(document, index);
        let layers = Layers::of(document, route);
        let origins = layers.origins();
        let own_place = index.map(|index| format!("routes[{index}]")).unwrap_or_default();
        for (place, layer, written) in
            [("defaults", "defaults", defaults), (own_place.as_str(), "route", route)]
        {
            let Some(written) = written else { continue };
            for name in layers::names_in(written) {
                let Some(value) = layers::get(written, &name) else { continue };
                let is_replaced = origins.get(&name).is_none_or(|origin| origin != layer);
                let fault = judge(&name, value, is_replaced, &layers, settings);
                let verdict = verdicts.entry(format!("{place}.{name}")).or_insert(fault.clone());
                if fault.is_none() {
                    *verdict = None;
                }
            }
        }
    }
    let idle = verdicts.into_iter().filter_map(|(path, fault)| Some(fault?.at(path)));
    idle.chain(on_exclusions(document)).chain(token_header(document)).collect()
}

fn judge(
    name: &str,
    value: &Value,
    is_replaced: bool,
    layers: &Layers<'_>,
    settings: &Settings,
) -> Option<Fault> {
    if name == "drop_headers" && layers::is_off(value) {
        let fix = "name the headers that are to be stored in `keep_headers`";
        return Some(Fault::new("has no effect, because the lists of all layers add up", fix));
    }
    if layers::is_off(value) {
        return None;
    }
    // A preset and `scope.with` outlast their replacement, and `adopt` fills in `forward.cluster`.
    let may_be_replaced =
        layers::adds_up(name) || ["preset", "scope.with", "forward.cluster"].contains(&name);
    if is_replaced && !may_be_replaced {
        let cause = "has no effect, because every route or its preset replaces it";
        return Some(Fault::new(cause, "remove it, or move it into the routes that it is for"));
    }
    let condition = unmet_condition(name, value, layers, settings)?;
    Some(Fault::new(format!("has no effect {condition}"), "remove it, or change the other setting"))
}

/// Completes the sentence "It has no effect ...", if that is so.
fn unmet_condition(
    name: &str,
    value: &Value,
    layers: &Layers<'_>,
    settings: &Settings,
) -> Option<&'static str> {
    let Settings { key, scope, fingerprint, lookup, forward, .. } = settings;
    let has_source = |source| scope.sources.contains(&source) || scope.with.contains(&source);
    let mut items = value.as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_lasting = |source: &Source| matches!(source, Source::Jwt | Source::Mtls);
    let is_personal = |source: &Source| matches!(source, Source::Jwt | Source::Cookie(_));

    let (is_idle, condition) = match name {
        "key.headers" => {
            (key.in_body() || !key.parts.is_empty(), "beside `key.parts` or `key.json_pointer`")
        }
        "key.pattern" | "key.max_length" => (
            !key.parts.is_empty() && key.parts.iter().all(|part| matches!(part, Part::Body)),
            "while the key is the whole body",
        ),
        "release_statuses" => (
            settings.release_statuses.iter().all(|it| settings.store_statuses.contains(it)),
            "while `store_statuses` has all of these",
        ),
        "grpc_store_codes" | "grpc_release_codes" => (!settings.grpc, "without `grpc`"),
        _ if name == "forward.timeout" || name.starts_with("forward.headers.") => (
            !forward.is_detached() && lookup.path.is_none(),
            "without `forward.cluster`, which `adopt` and the chart fill in",
        ),
        "max_request_bytes" => (
            !settings.reads_body() && !forward.is_detached(),
            "on an inline route that does not read the body",
        ),
        "keep_headers" => {
            let dropped = layers.ever_listed("drop_headers");
            let takes_back = |kept: &str| {
                settings.keep_headers.iter().any(|it| it == kept)
                    && dropped.iter().any(|it| layers::covers(kept, it) || layers::covers(it, kept))
            };
            (
                !items.any(takes_back),
                "unless it names a header that the same or a lower layer drops",
            )
        }
        "replay.decode" => {
            (settings.duplicate == Duplicate::Conflict, r#"while `duplicate` is "conflict""#)
        }
        "scope.signed" => (
            value != "acknowledge"
                && !has_source(Source::Authorization)
                && !layers.ends_signature_comparison(),
            "unless `authorization` is a source of the scope",
        ),
        "scope.jwt.metadata"
            if settings.labels.sources().any(|(_, it)| matches!(it, LabelSource::Claim(_))) =>
        {
            return None;
        }
        "scope.jwt.metadata" | "scope.jwt.claims" => {
            let compares_claims = !scope.dropped.is_empty()
                || scope.compare.iter().any(|it| !matches!(it, Compared::Header(_)));
            (!has_source(Source::Jwt) && !compares_claims, "unless `jwt` is a source of the scope")
        }
        "scope.guard" => (
            value != "never" && scope.sources.iter().chain(&scope.with).all(is_lasting),
            "while no source of the scope can be renewed",
        ),
        "fingerprint.ignore_form" => (
            !fingerprint.reads_body() && !key.parts.has_whole_body(),
            "while `fingerprint.body` is false",
        ),
        "fingerprint.max_parsed_bytes" => {
            (!fingerprint.reads_body(), "while `fingerprint.body` is false")
        }
        "fingerprint.decode" => (!settings.reads_body(), "while nothing reads the body"),
        "fingerprint.cookies" | "fingerprint.ignore_cookies" => (
            scope.required && scope.sources.iter().all(is_personal),
            "while `scope.sources` has only `jwt` and cookies, under which no cookie is compared",
        ),
        _ if name.starts_with("lookup.") => (lookup.path.is_none(), "without `lookup.path`"),
        _ if name.starts_with("errors.codes.key-expired.") => {
            (key.first_sent.is_none(), "without `key.first_sent`")
        }
        _ if name.starts_with("errors.codes.scope-missing.") => {
            (!scope.required, "while `scope.required` is false")
        }
        _ => return None,
    };
    if is_idle { Some(condition) } else { None }
}

fn on_exclusions(document: &Object) -> Vec<Mistake> {
    let fault = Fault::new("has no effect while `enabled` is false", "remove one of the two");
    let mut found = Vec::new();
    let routes = document.get("routes").and_then(Value::as_array).into_iter().flatten();
    for (index, route) in routes.filter_map(Value::as_object).enumerate() {
        if route.get("enabled").is_some_and(|enabled| enabled == false) {
            let names = layers::names_in(route).into_iter().filter(|name| name != "methods");
            found.extend(names.map(|name| fault.clone().at(format!("routes[{index}].{name}"))));
        }
    }
    found
}

fn token_header(document: &Object) -> Option<Mistake> {
    let is_set = |name| layers::get(document, name).is_some_and(Value::is_string);
    let fault = Fault::new("has no effect without a token", "set `ledger.token_env`");
    if is_set("ledger.token_header") && !is_set("ledger.token") {
        return Some(fault.at("ledger.token_header"));
    }
    None
}
