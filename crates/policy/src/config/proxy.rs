//! The same configuration, as `idempotency-proxy` reads it. The proxy has one backend and one
//! ledger, so it names their clusters itself, and it refuses what only Envoy can serve.

#[cfg(test)]
mod tests;

use serde_json::Value;

use super::{Config, Env, Role, document, layers};
use crate::mistake::{Fault, Mistake};
use crate::settings::shape::Object;

/// What the proxy's flags give it.
#[derive(Clone, Default)]
pub struct Flags {
    pub verifies_jwts: bool,
    pub knows_addresses: bool,
    /// The `Host` of a ledger that is another process.
    pub ledger_authority: Option<String>,
    /// The variable that holds that ledger's token, unless the configuration has one.
    pub token_env: Option<String>,
}

const INSTANCE_SETTINGS: [(&str, &str); 3] = [
    ("ledger.cluster", "remove it; --ledger or --store says where the ledger is"),
    ("hold", "remove it; the proxy holds a request itself"),
    ("role", "remove it; the proxy needs no gate"),
];

const ROUTE_SETTINGS: [(&str, &str); 3] = [
    ("forward.cluster", "remove it; --upstream says where the service is"),
    ("lookup.cluster", "remove it; lookups go to --upstream"),
    ("scope.jwt.metadata", "remove it; --jwks says how tokens are verified"),
];

/// The settings whose items or members each name a source.
const SOURCE_SETTINGS: [&str; 5] =
    ["scope.sources", "scope.with", "scope.compare", "forward.headers", "labels"];

/// Compiles a configuration and gives its warnings, or names every mistake in it.
pub fn parse(json: &[u8], env: Env, flags: &Flags) -> Result<(Config, Vec<Mistake>), Vec<Mistake>> {
    let mut mistakes = Vec::new();
    let Some(mut written) = document::read(json, &mut mistakes) else { return Err(mistakes) };
    mistakes.extend(unserved(&written, flags));
    fill_in(&mut written, flags);
    let filled = Value::Object(written).to_string();
    match super::parse(filled.as_bytes(), env) {
        Ok(Role::Filter(config)) if mistakes.is_empty() => {
            Ok((config, super::warnings(filled.as_bytes(), env)))
        }
        Ok(_) => Err(mistakes),
        Err(further) => Err([mistakes, further].concat()),
    }
}

fn unserved(written: &Object, flags: &Flags) -> Vec<Mistake> {
    let only_envoy = |fix| Fault::new("has a meaning only in Envoy", fix);
    let mut mistakes = Vec::new();
    for (name, fix) in INSTANCE_SETTINGS {
        if layers::get(written, name).is_some_and(|value| value != "filter") {
            mistakes.push(only_envoy(fix).at(name));
        }
    }
    let defaults = written.get("defaults").map(|layer| ("defaults".to_owned(), layer));
    let routes = written.get("routes").and_then(Value::as_array).into_iter().flatten();
    let routes = routes.enumerate().map(|(index, layer)| (format!("routes[{index}]"), layer));
    for (place, layer) in defaults.into_iter().chain(routes) {
        let Some(layer) = layer.as_object() else { continue };
        for (name, fix) in ROUTE_SETTINGS {
            if layers::get(layer, name).is_some() {
                mistakes.push(only_envoy(fix).at(format!("{place}.{name}")));
            }
        }
        for name in SOURCE_SETTINGS {
            let sources: Vec<&Value> = match layers::get(layer, name) {
                Some(Value::Array(items)) => items.iter().collect(),
                Some(Value::Object(members)) => members.values().collect(),
                _ => continue,
            };
            let faults = sources.into_iter().filter_map(|it| unserved_source(it.as_str()?, flags));
            mistakes.extend(faults.map(|fault| fault.at(format!("{place}.{name}"))));
        }
    }
    mistakes
}

/// A source that is never present would let callers merge, or fall to another record.
fn unserved_source(source: &str, flags: &Flags) -> Option<Fault> {
    let kind = source.split(':').next()?.trim().to_ascii_lowercase();
    let from_a_header = "have the gateway put that value in a header, and name the header here";
    Some(match kind.as_str() {
        "mtls" => Fault::new("names `mtls`, which only Envoy can serve", from_a_header),
        "property" => Fault::new("names a `property`, which only Envoy can serve", from_a_header),
        "jwt" | "claim" if !flags.verifies_jwts => Fault::new(
            format!("names `{kind}`, and the proxy verifies no tokens"),
            "pass --jwks, --jwt-issuer and --jwt-audience",
        ),
        "ip" if !flags.knows_addresses => Fault::new(
            "names `ip`, which may be the address of a gateway that stands for everyone",
            "pass --trusted-hops with the number of proxies before this one, or 0",
        ),
        _ => return None,
    })
}

/// A section that is not an object stays as it is, so that it is reported.
fn fill_in(written: &mut Object, flags: &Flags) {
    fn section<'a>(parent: &'a mut Object, name: &str) -> Option<&'a mut Object> {
        parent.entry(name).or_insert(Object::new().into()).as_object_mut()
    }

    written.remove("role");
    if let Some(forward) = section(written, "defaults").and_then(|it| section(it, "forward")) {
        forward.insert("cluster".into(), "upstream".into());
    }
    let Some(ledger) = section(written, "ledger") else { return };
    ledger.insert("cluster".into(), "ledger".into());
    if let Some(authority) = &flags.ledger_authority {
        ledger.entry("authority").or_insert(authority.as_str().into());
    }
    if let Some(variable) = flags.token_env.as_ref().filter(|_| !ledger.contains_key("token")) {
        ledger.entry("token_env").or_insert(variable.as_str().into());
    }
}
