//! The tags that `adopt` adds for the dashboard, beside those that a file has already.

use e2e::{Case, Ledger, Mode, Stack};
use serde_json::json;

use super::{adopt, bare, orders, runnable};

#[test]
fn the_filters_stats_get_their_labels_and_others_keep_theirs() {
    let own = json!({ "tag_name": "namespace", "fixed_value": "shop" });
    let mut before = bare();
    before.0["stats_config"] = json!({ "use_all_default_tags": true, "stats_tags": [own] });
    let after = adopt(before.0, runnable(orders()), &[]).config();
    assert_eq!(after.0["stats_config"]["use_all_default_tags"], true);

    let case = Case::new(Stack::start(after, Ledger::start("memory")), Mode::ROUTED, "/orders");
    case.post().send().assert_fresh(201);
    case.stack.envoy().wait_for_counter("forwarded", 1);
    let page = case.stack.envoy().admin("/stats/prometheus");
    let series = || page.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));

    let mut by_route = series().filter(|it| it.starts_with("idempotency_route_requests_total{"));
    let labels = [
        r#"namespace="default""#,
        r#"route="POST /orders""#,
        r#"mode="enforce""#,
        r#"disposition="forwarded""#,
    ];
    assert!(by_route.any(|it| labels.iter().all(|label| it.contains(label))), "{page}");
    assert!(series().any(|it| it.starts_with("idempotency_forwarded{")), "{page}");
    for other in series().filter(|it| !it.starts_with("idempotency_")) {
        let is_tagged =
            ["{route=", ",route=", "disposition=", "stand_in="].iter().any(|it| other.contains(it));
        assert!(!is_tagged && !other.contains(r#"namespace="default""#), "{other}");
    }
    assert!(series().any(|it| it.starts_with(r#"envoy_server_live{namespace="shop"}"#)), "{page}");
}
