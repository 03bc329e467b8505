//! A gateway's routes, which a protected request takes in an internal listener. That listener knows
//! the request's headers, and nothing of the client's connection or token.

use crate::doctor::chain::earlier;
use crate::doctor::instance::{Hop, Instance};
use crate::doctor::{Report, codes};
use crate::document::{At, quoted};
use crate::proxy::Manager;

/// The prefixes of the format operators that have the same value in both listeners.
const SAME_INSIDE: [&str; 11] = [
    "REQ",
    "RESP",
    "PATH",
    "QUERY_PARAM",
    "START_TIME",
    "HOSTNAME",
    "ENVIRONMENT",
    "UNIQUE_ID",
    "UPSTREAM_",
    "ROUTE_NAME",
    "VIRTUAL_CLUSTER_NAME",
];
/// The prefixes of the operators that are empty in the internal listener. Envoy then skips the rule, and
/// the header keeps the value that the filter's call came with.
const EMPTY_INSIDE: [&str; 5] =
    ["DYNAMIC_METADATA", "FILTER_STATE", "DOWNSTREAM_PEER_", "DOWNSTREAM_TLS_", SERVER_NAME];
const SERVER_NAME: &str = "REQUESTED_SERVER_NAME";
/// Each of these operators has the same value as an attribute of `connection`.
const CONNECTION_ATTRIBUTES: [(&str, &str); 6] = [
    ("DOWNSTREAM_PEER_SUBJECT", "subject_peer_certificate"),
    ("DOWNSTREAM_PEER_URI_SAN", "uri_san_peer_certificate"),
    ("DOWNSTREAM_PEER_DNS_SAN", "dns_san_peer_certificate"),
    ("DOWNSTREAM_PEER_FINGERPRINT_256", "sha256_peer_certificate_digest"),
    ("DOWNSTREAM_TLS_VERSION", "tls_version"),
    (SERVER_NAME, "requested_server_name"),
];
/// The fields of a route's match that look at what only the outer listener knows.
const OUTER_CONDITIONS: [(&str, &str); 3] = [
    ("dynamic_metadata", "a JWT claim or other metadata"),
    ("filter_state", "filter state"),
    ("tls_context", "the client's certificate"),
];

/// A part of a header rule's value, such as `%DYNAMIC_METADATA(namespace:key)%`.
struct Operator<'a> {
    name: &'a str,
    argument: &'a str,
}

pub fn check<'a>(instance: &Instance<'a>, report: &mut Report) {
    for inner in instance.inner() {
        let shares_routes = |hop: &&Hop<'a>| hop.manager.table.is(&inner.table);
        for front in instance.fronts.iter().filter(shares_routes) {
            for (field, subject) in OUTER_CONDITIONS {
                if let Some(condition) = front.route.at.get("match").get(field).present() {
                    let detail = format!("a route for {} matches on {subject}", front.label());
                    report.add(codes::MATCH_LOST, &condition, detail);
                }
            }
            let rules = front.route.at_each_level("request_headers_to_add");
            for rule in rules.iter().flat_map(At::items) {
                check_request_rule(instance, front, inner, &rule, report);
            }
            let rules = front.route.at_each_level("response_headers_to_add");
            for rule in rules.iter().flat_map(At::items) {
                check_response_rule(front, inner, &rule, report);
            }
        }
    }
}

/// The outer listener applies the rule again to the filter's reply, but a header of that reply wins.
fn check_response_rule(front: &Hop<'_>, inner: &Manager<'_>, rule: &At<'_>, report: &mut Report) {
    let header = rule.get("header.key").text();
    let Some(lost) = first_lost_operator(inner, rule.get("header.value").text()) else { return };
    let removed = front.route.at_each_level("response_headers_to_remove");
    let is_removed =
        removed.iter().flat_map(At::items).any(|it| it.text().eq_ignore_ascii_case(header));
    let is_skipped = is_skipped_inside(rule);
    if is_skipped && is_removed {
        return;
    }
    let cure = if is_skipped {
        "add it to the route's `headers.response.remove` as well"
    } else {
        "the internal listener would give it a wrong value"
    };
    let (header, operator) = (quoted(header), quoted(lost.name));
    let detail = format!("a route sets the response header {header} from {operator}; {cure}");
    report.add(codes::HEADER_LOST, rule, detail);
}

fn check_request_rule<'a>(
    instance: &Instance<'a>,
    front: &Hop<'a>,
    inner: &Manager<'a>,
    rule: &At<'a>,
    report: &mut Report,
) {
    let header = rule.get("header.key").text().to_ascii_lowercase();
    let value = rule.get("header.value").text();
    let Some(lost) = first_lost_operator(inner, value) else { return };

    let is_skipped = is_skipped_inside(rule);
    if is_skipped && is_supplied(instance, front, &header) {
        return;
    }
    let cure = match property(&lost) {
        Some(path) if is_skipped => {
            let line = format!("{header}: property:{path}");
            format!("add {} to `config.defaults.forward.headers`", quoted(&line))
        }
        _ => "no line in `forward.headers` can give it that value".into(),
    };
    let (header, operator) = (quoted(&header), quoted(lost.name));
    let detail = format!("a route sets {header} from {operator}; {cure}");
    report.add(codes::HEADER_LOST, rule, detail);
}

/// Returns the first operator in `value` that is empty or different in the internal listener.
fn first_lost_operator<'v>(inner: &Manager<'_>, value: &'v str) -> Option<Operator<'v>> {
    let knows_the_address = inner.at.has("original_ip_detection_extensions");
    let is_known = |it: &Operator<'_>| match it.name {
        SERVER_NAME => false,
        name if name.starts_with("DOWNSTREAM_REMOTE_ADDRESS") => knows_the_address,
        name => SAME_INSIDE.iter().any(|known| name.starts_with(known)),
    };
    operators(value).find(|it| !is_known(it))
}

/// Whether the rule's whole value is one operator that is empty in the internal listener.
fn is_skipped_inside(rule: &At<'_>) -> bool {
    let value = rule.get("header.value").text();
    let [only] = &operators(value).collect::<Vec<_>>()[..] else { return false };
    value.starts_with('%')
        && value.ends_with('%')
        && EMPTY_INSIDE.iter().any(|it| only.name.starts_with(it))
        && !rule.get("keep_empty_value").is_true()
}

/// Whether the client's own value of `header` is replaced before the filter's call leaves.
fn is_supplied<'a>(instance: &Instance<'a>, front: &Hop<'a>, header: &str) -> bool {
    let filters = earlier(instance, front.manager).iter().filter(|it| front.route.enables(it));
    // A mutation that only overwrites is skipped when its value is empty, as the route's rule is.
    let mut removed = filters.flat_map(|it| it.config.all("mutations.request_mutations.remove"));
    removed.any(|it| it.text().eq_ignore_ascii_case(header))
        || front.settings.forward.headers.covers(header)
}

/// The operators in a rule's value, without the escape `%%`.
fn operators(value: &str) -> impl Iterator<Item = Operator<'_>> {
    let mut rest = value;
    std::iter::from_fn(move || {
        let (_, after) = rest.split_once('%')?;
        let name = &after[..after.find(['(', '%', ':'])?];
        // An argument may hold `%` itself, as that of START_TIME does.
        let (argument, after) = match after[name.len()..].strip_prefix('(') {
            Some(inside) => inside.split_once(')')?,
            None => ("", after),
        };
        rest = after.split_once('%')?.1;
        Some(Operator { name, argument })
    })
    .filter(|it| !it.name.is_empty())
}

/// The path of the attribute that has the operator's value.
fn property(operator: &Operator<'_>) -> Option<String> {
    match operator.name {
        "DYNAMIC_METADATA" => {
            // The older spelling is ["namespace", "key"].
            let keys = serde_json::from_str::<Vec<String>>(operator.argument);
            let path = keys.map_or(operator.argument.replace(':', "/"), |keys| keys.join("/"));
            Some(format!("metadata/filter_metadata/{path}"))
        }
        "FILTER_STATE" => Some(format!("filter_state/{}", operator.argument.split(':').next()?)),
        name => {
            let (_, attribute) = CONNECTION_ATTRIBUTES.iter().find(|(known, _)| *known == name)?;
            Some(format!("connection/{attribute}"))
        }
    }
}
