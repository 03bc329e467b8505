//! Finds a credential that the proxy adds to every request before the filter, which then takes all
//! callers for one.

use policy::config::presets;
use policy::scope::Source;
use serde::Deserialize;

use super::chain::earlier;
use super::instance::{Hop, Instance, Owner};
use super::{Report, codes};
use crate::document::{At, quoted};
use crate::proxy::Filter;
use crate::traffic::Side;

/// Substitutions in a header rule that give every request the same text.
const CONSTANTS: [&str; 2] = ["ENVIRONMENT(", "SECRET("];

/// A place in the file that gives a request header one value for everybody.
struct Injection<'a> {
    at: At<'a>,
    /// The header's name, in lower case.
    header: String,
    overwrites: bool,
}

pub fn check<'a>(instance: &Instance<'a>, report: &mut Report) {
    for front in &instance.fronts {
        let scope = &front.settings.scope;
        let filters = filters_before(instance, front);
        let has = |kind| filters.iter().any(|filter| filter.kind == kind);
        // With `api_key_auth`, clients may send none of the headers that identify a caller to the filter.
        let has_api_keys = has("ApiKeyAuth");
        let injections = injections(instance, front, &filters);
        let injection_of = |source: &Source| {
            let name = match source {
                Source::Authorization => "authorization",
                Source::Header(name) => name,
                _ => return None,
            };
            injections.iter().find(|it| it.header == name && (it.overwrites || has_api_keys))
        };
        let tells_callers_apart =
            |source: &Source| injection_of(source).is_none() && !is_from_a_preset(source);
        if scope.with.iter().any(tells_callers_apart) {
            continue;
        }
        for source in &scope.sources {
            if let Some(injection) = injection_of(source) {
                let detail = format!(
                    "every caller gets the same {} before the filter, which knows callers by it",
                    quoted(&injection.header)
                );
                report.add(codes::CREDENTIAL_SHARED, &injection.at, detail);
                break;
            }
            let names_the_caller = match source {
                Source::Jwt => has("JwtAuthentication"),
                Source::Authorization => !has_api_keys,
                _ => true,
            };
            if names_the_caller {
                break;
            }
        }
    }
}

/// Whether a preset lists this source in `scope.with`. A client may leave such a header out, so it does
/// not tell callers apart.
fn is_from_a_preset(source: &Source) -> bool {
    let lists = presets::NAMES.into_iter().filter_map(|name| presets::get(name)?.get("scope"));
    let mut items = lists.filter_map(|scope| scope["with"].as_array()).flatten();
    items.any(|item| Source::deserialize(item).is_ok_and(|it| it == *source))
}

fn filters_before<'a>(instance: &Instance<'a>, front: &Hop<'a>) -> Vec<&'a Filter<'a>> {
    let upstream = match instance.owner {
        Owner::Listener(_) => &[],
        Owner::Cluster(_) => &instance.chain[..instance.index],
    };
    let of_listener = earlier(instance, front.manager).iter();
    of_listener.filter(|filter| front.route.enables(filter)).chain(upstream).collect()
}

fn injections<'a>(
    instance: &Instance<'a>,
    front: &Hop<'a>,
    filters: &[&'a Filter<'a>],
) -> Vec<Injection<'a>> {
    let mut rules = Vec::new();
    if instance.side() == Side::Backend {
        rules
            .extend(front.route.at_each_level("request_headers_to_add").iter().flat_map(At::items));
    }
    let mut found = Vec::new();
    for filter in filters {
        let per_route = front.route.at_each_level("typed_per_filter_config");
        let per_route = per_route.iter().map(|level| level.member(filter.name).typed().1);
        for config in per_route.chain([filter.config.clone()]) {
            rules.extend(config.all("mutations.request_mutations.append"));
        }
        if filter.kind == "CredentialInjector" {
            let (_, credential) = filter.config.get("credential.typed_config").typed();
            let header = credential.get("header").present().map_or("authorization", |it| it.text());
            found.push(Injection {
                at: filter.entry.clone(),
                header: header.to_ascii_lowercase(),
                overwrites: filter.config.get("overwrite").is_true(),
            });
        }
    }
    for rule in rules.into_iter().filter(|rule| is_constant(rule.get("header.value").text())) {
        let action = rule.get("append_action");
        found.push(Injection {
            header: rule.get("header.key").text().to_ascii_lowercase(),
            overwrites: action.is_variant("OVERWRITE_IF_EXISTS_OR_ADD", 2)
                || action.is_variant("OVERWRITE_IF_EXISTS", 3)
                || rule.get("append").flag() == Some(false),
            at: rule,
        });
    }
    found
}

/// Whether nothing of the request goes into a header rule's value. Substitutions stand between `%`.
fn is_constant(value: &str) -> bool {
    let mut substitutions = value.split('%').skip(1).step_by(2);
    substitutions.all(|it| it.is_empty() || CONSTANTS.iter().any(|name| it.starts_with(name)))
}
