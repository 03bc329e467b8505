//! Variables that have a program's prefix and mean nothing to it. No message quotes a value.

use std::collections::BTreeMap;

const PREFIXES: [&str; 2] = ["IDEMPOTENCY_LEDGER_", "IDEMPOTENCY_PROXY_"];

/// Going without one of these loses records, leaves them open to others, or changes which record a
/// request finds.
const VITAL: [&str; 12] = [
    "STORE",
    "ENCRYPTION_KEY",
    "TOKEN",
    "OPERATOR_TOKEN",
    "VIEWER_TOKEN",
    "TOKEN_FILE",
    "OPERATOR_TOKEN_FILE",
    "VIEWER_TOKEN_FILE",
    "TLS_CERT",
    "TLS_KEY",
    "CONFIG",
    "JWKS",
];

const SCHEMES: [&str; 5] = ["mssql", "postgres", "redis", "sqlite", "valkey"];

/// Warns of each variable that neither `command` nor `others` names, and fails if one stands in for
/// a vital setting that is not given.
pub fn check(command: &clap::Command, others: &[&str]) -> anyhow::Result<()> {
    let mut variables = variables_of(command);
    variables.extend(others);
    // Each known variable, under its name without the prefix.
    let known: BTreeMap<&str, &str> =
        variables.iter().filter_map(|variable| Some((split(variable)?.1, *variable))).collect();
    for (variable, value) in std::env::vars_os() {
        let variable = variable.to_string_lossy();
        let spelling = variable.trim().to_uppercase().replace('-', "_");
        let Some((prefix, name)) = split(&spelling) else { continue };
        let is_for_this_program = variables.iter().any(|it| it.starts_with(prefix));
        // Kubernetes adds these for a Service whose name begins like ours.
        let is_injected = name.split('_').any(|word| ["PORT", "SERVICE"].contains(&word));
        if !is_for_this_program || is_injected || variables.contains(&&*variable) {
            continue;
        }
        let distance = |other: &&str| strsim::damerau_levenshtein(name, other);
        let near = known.keys().copied().min_by_key(distance).filter(|it| distance(it) <= 2);
        let value = value.to_string_lossy().trim().to_lowercase();
        let is_store = value.contains("://") && SCHEMES.iter().any(|it| value.starts_with(it));
        let meant = near.or(is_store.then_some("STORE")).and_then(|it| known.get_key_value(it));
        let Some((meant_name, meant)) = meant else {
            tracing::warn!("{variable} is not a setting, and is ignored");
            continue;
        };
        let message = format!("{variable} is not a setting; did you mean {meant}?");
        let is_given = std::env::var_os(meant).is_some() || has_flag(meant_name);
        anyhow::ensure!(!VITAL.contains(meant_name) || is_given, message);
        tracing::warn!("{message}");
    }
    Ok(())
}

/// Returns a variable's prefix and the rest of its name, if it has one of our prefixes.
fn split(variable: &str) -> Option<(&'static str, &str)> {
    PREFIXES.into_iter().find_map(|prefix| Some((prefix, variable.strip_prefix(prefix)?)))
}

/// Whether the command line has the flag that belongs to the variable with this name.
fn has_flag(name: &str) -> bool {
    let flag = format!("--{}", name.to_lowercase().replace('_', "-"));
    std::env::args_os().any(|it| it.to_string_lossy().split('=').next() == Some(&flag))
}

/// Returns the variables of a command and of all its subcommands.
fn variables_of(command: &clap::Command) -> Vec<&str> {
    let own = command.get_arguments().filter_map(|it| it.get_env()?.to_str());
    own.chain(command.get_subcommands().flat_map(variables_of)).collect()
}
