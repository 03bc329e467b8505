//! The filter's configuration, checked and compiled once.
//!
//! A [`Config`] exists only for a document without mistakes, and no mistake quotes a value.

mod check;
mod conflict;
mod document;
pub mod fields;
mod idle;
mod layers;
pub mod presets;
pub mod proxy;
mod routes;
mod second_url;
#[cfg(any(test, feature = "testing"))]
#[allow(clippy::panic, clippy::unwrap_used, reason = "only tests use it")]
pub mod testing;
#[cfg(test)]
mod tests;
mod warning;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::document::MAX_BYTES;
use self::layers::Layers;
pub use crate::mistake::Mistake;
use crate::mistake::{self, Fault};
use crate::route::{Match, Table};
pub use crate::settings::scalar::{Env, duration_text, size_text};
use crate::settings::shape::{self, Object};
pub use crate::settings::{
    Duplicate, Forward, Hold, Ledger, LedgerFailure, Limits, Missing, Mode, Settings,
    UnknownOutcome,
};

/// What one instance of the module does.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "only one is made for each configuration")]
pub enum Role {
    Filter(Config),
    /// Holds back request headers for the filter instance in front of it.
    Gate,
}

#[derive(Debug)]
pub struct Config {
    pub ledger: Ledger,
    pub hold: Hold,
    pub limits: Limits,
    pub routes: Table,
}

impl Config {
    /// How a request is treated. `path` is the raw `:path`, with its query.
    pub fn find_route(&self, method: &[u8], host: &[u8], path: &[u8]) -> Match {
        self.routes.find(method, host, path)
    }
}

/// Compiles a configuration, or names every mistake in it.
pub fn parse(json: &[u8], env: Env) -> Result<Role, Vec<Mistake>> {
    let mut mistakes = Vec::new();
    let Some(written) = document::read(json, &mut mistakes) else { return Err(mistakes) };
    let role = if is_gate(&written) {
        let alone = Fault::new(
            "a gate takes no settings",
            "move it to the filter instance's configuration",
        );
        let extras = written.keys().filter(|name| !["role", "$schema"].contains(&name.as_str()));
        mistakes.extend(extras.map(|name| alone.clone().at(mistake::member("", name))));
        Some(Role::Gate)
    } else {
        let document = check::document(&written, env, &mut mistakes);
        compile(&document, &mut mistakes).map(Role::Filter)
    };
    match role {
        Some(role) if mistakes.is_empty() => Ok(role),
        _ => Err(mistakes),
    }
}

/// Every setting of `routes[index]`, or of `defaults`, with what it inherits and without secrets.
pub fn effective(json: &[u8], env: Env, index: Option<usize>) -> Option<Value> {
    let mut settings = layers(&checked(json, env)?, index).merged();
    shape::redact(&mut settings, Settings::FIELDS);
    Some(Value::Object(settings))
}

/// The layer that each of the [`effective`] settings comes from, by its dotted name.
pub fn origins(json: &[u8], env: Env, index: Option<usize>) -> Option<BTreeMap<String, String>> {
    Some(layers(&checked(json, env)?, index).origins())
}

/// What is unwise, or has no effect, in a filter's configuration that [`parse`] accepts.
pub fn warnings(json: &[u8], env: Env) -> Vec<Mistake> {
    let Some(document) = checked(json, env) else { return Vec::new() };
    let Some(config) = compile(&document, &mut Vec::new()) else { return Vec::new() };
    let mut routes = BTreeMap::new();
    for rule in config.routes.rules() {
        if let Some(settings) = rule.settings() {
            routes.insert(rule.index, &**settings);
        }
    }
    [warning::find(&document, &config), idle::find(&document, &routes)].concat()
}

fn checked(json: &[u8], env: Env) -> Option<Object> {
    let mut mistakes = Vec::new();
    let document = check::document(&document::read(json, &mut mistakes)?, env, &mut mistakes);
    if mistakes.is_empty() { Some(document) } else { None }
}

fn layers(document: &Object, index: Option<usize>) -> Layers<'_> {
    Layers::of(document, written_route(document, index))
}

fn written_route(document: &Object, index: Option<usize>) -> Option<&Object> {
    document.get("routes")?.get(index?)?.as_object()
}

fn is_gate(written: &Object) -> bool {
    let role = written.get("role").and_then(Value::as_str);
    role.is_some_and(|role| role.trim().eq_ignore_ascii_case("gate"))
}

/// Defaults stand in for refused values here, so that the remaining mistakes are found as well.
fn compile(document: &Object, mistakes: &mut Vec<Mistake>) -> Option<Config> {
    #[derive(Deserialize)]
    struct Instance {
        ledger: Ledger,
        hold: Hold,
        limits: Limits,
    }

    let mut filled = document.clone();
    shape::fill(&mut filled, fields::DOCUMENT);
    let Instance { mut ledger, hold, limits } = typed(filled, "", mistakes)?;
    if ledger.authority.is_empty() {
        ledger.authority = istio_authority(&ledger.cluster).unwrap_or_else(|| "ledger".into());
    }
    let routes = routes::compile(document, &ledger, &limits, mistakes)?;
    Some(Config { ledger, hold, limits, routes })
}

/// This fails only if a setting's shape and its type disagree. The cause is dropped, as it quotes
/// the value.
fn typed<T: DeserializeOwned>(
    object: Object,
    path: &str,
    mistakes: &mut Vec<Mistake>,
) -> Option<T> {
    let typed = serde_json::from_value(Value::Object(object)).ok();
    if typed.is_none() {
        mistakes
            .push(Fault::new("passed its checks but does not compile", "report this bug").at(path));
    }
    typed
}

/// The ledger's own sidecar routes by authority, so it has to be the service's real name.
fn istio_authority(cluster: &str) -> Option<String> {
    match cluster.split('|').collect::<Vec<_>>().as_slice() {
        ["outbound", port, _subset, host] => Some(format!("{host}:{port}")),
        _ => None,
    }
}
