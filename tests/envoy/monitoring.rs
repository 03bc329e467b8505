//! The alerts name only metrics that a real Envoy and a real ledger export, and so does the proxy.

mod dashboard;
mod prometheus;

use e2e::pool::SHARED;
use e2e::{Case, Proxy, case, paths};
use serde_json::json;

case!(SHARED, (responses in Envoy), every_metric_in_the_alerts_exists);
fn every_metric_in_the_alerts_exists(case: &Case) {
    case.post().send().assert_fresh(201);
    let ledger = case.stack.ledger().admin("GET", "/metrics").send().text();
    let exported = case.stack.envoy().admin("/stats/prometheus") + &ledger;
    assert_has_the_metrics_of_the_alerts(&exported);
}

#[test]
fn the_proxy_has_every_metric_in_the_alerts_under_the_same_name() {
    let proxy = Proxy::start(testkit::free_port(), json!({}));
    let request = e2e::Request::new(proxy.port, "POST", "/").bearer(e2e::TOKEN).key("a1");
    assert_eq!(request.send().problem_code().unwrap(), "overloaded");
    assert_has_the_metrics_of_the_alerts(&proxy.admin("GET", "/metrics").send().text());
}

#[track_caller]
fn assert_has_the_metrics_of_the_alerts(exported: &str) {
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
