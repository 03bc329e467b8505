//! Naming one more thing in a later layer never drops a protection.

use e2e::pool::{SHARED, SHIPPED};
use e2e::{Case, Mode, case, fresh_key};
use serde_json::json;

use super::{assert_replay_drops, delivery, with_defaults};
use crate::doctor::tool;

case!(once, a_tenant_that_a_preset_leaves_out_of_the_scope_is_still_compared);
fn a_tenant_that_a_preset_leaves_out_of_the_scope_is_still_compared(mode: Mode) {
    // No built-in pattern has this header.
    let mut config = with_defaults(mode, json!({"scope": {"with": ["header:X-Realm"]}}));
    config.edit_filter(|filter| {
        filter["routes"] = json!([{"path": "/charges", "preset": "stripe"}]);
        let checked = tool(&["check", "-"], filter.to_string());
        let is_named = checked.err.starts_with("warning: routes[0].scope.with: ");
        assert!(checked.code == 0 && is_named, "{}", checked.err);
    });
    let case = Case::start(config, "/charges");
    let request = case.post();
    let first = request.header("x-realm", "a").send().assert_fresh(201);
    for other in [request.header("x-realm", "b"), request.clone()] {
        let refusal = other.send();
        assert_eq!(
            (refusal.status, &refusal.json()["error"]["code"]),
            (409, &json!("other-caller"))
        );
    }
    request.header("x-realm", "a").send().assert_replay_of(&first);
    case.backend.assert_ran(1);
}

case!(SHIPPED, once, dropped_headers_add_up_and_can_be_taken_back, {
    "drop_headers": ["X-Debug"], "keep_headers": ["X-RateLimit-Limit"],
});
fn dropped_headers_add_up_and_can_be_taken_back(case: &Case) {
    let dropped = ["x-debug", "set-cookie", "access-token", "x-ratelimit-remaining"];
    assert_replay_drops(case, &dropped, ("x-ratelimit-limit", "9"));
}

case!(SHARED, once, a_header_beside_a_preset_is_the_key, {
    "preset": "stripe-webhook", "key": {"headers": ["X-Event-Id"]},
});
fn a_header_beside_a_preset_is_the_key(case: &Case) {
    let order = fresh_key();
    let event = |kind: &str| {
        let body = json!({"id": order, "type": kind}).to_string();
        delivery(case).header("x-event-id", fresh_key()).json(body)
    };
    case.assert_separate(&[event("paid"), event("refunded")]);
    event("paid").without("x-event-id").send().assert_problem(400, "key-missing");
}
