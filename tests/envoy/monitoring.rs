//! The alerts name only metrics that a real Envoy and a real ledger export.

mod dashboard;
mod prometheus;

use e2e::pool::SHARED;
use e2e::{Case, case, paths};

case!(SHARED, responses, every_metric_in_the_alerts_exists);
fn every_metric_in_the_alerts_exists(case: &Case) {
    case.post().send().assert_fresh(201);
    let ledger = case.stack.ledger().admin("GET", "/metrics").send().text();
    let exported = case.stack.envoy().admin("/stats/prometheus") + &ledger;
    // The renaming that the manual asks for on Envoy 1.36.
    let exported = exported.replace("envoy_cluster_wasmcustom_", "");
    let series: Vec<_> =
        exported.lines().filter_map(|line| line.split(['{', ' ']).next()).collect();
    let text = std::fs::read_to_string(paths::repository("monitoring/alerts.yml")).unwrap();
    let words = text.split(|letter: char| letter != '_' && !letter.is_ascii_alphanumeric());
    let names: Vec<_> = words.filter(|word| word.contains("idempotency_")).collect();
    assert!(names.len() >= 10, "the alerts name only {names:?}");
    for name in names {
        assert!(series.contains(&name), "an alert names {name}, which nothing exports");
    }
}
