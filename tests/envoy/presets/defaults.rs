//! A configuration that names no preset, and the bytes that Stripe's SDKs for Node and Go act on.

use e2e::upstream::Upstream;
use e2e::{Answer, Case, Mode, Response, case};
use serde_json::json;

use super::with_defaults;

case!(once, no_preset_is_as_safe_as_strict);
fn no_preset_is_as_safe_as_strict(mode: Mode) {
    let case = Case::start(with_defaults(mode, json!({})), "/orders");
    let committed = case.post();
    case.backend.will(Answer::status(500));
    committed.send().assert_fresh(500);
    committed.send().assert_problem(409, "outcome-unknown");

    let signed = case.post().header("authorization", "SharedKey account:one");
    signed.send().assert_fresh(201);
    signed.header("authorization", "SharedKey account:two").send().assert_problem(409, "duplicate");

    case.post().anonymous().send().assert_problem(400, "scope-missing");
    case.backend.assert_ran(2);
}

/// The SDK throws if the body has this member, and otherwise returns the body, whatever the status.
#[track_caller]
fn assert_node_throws(response: Response, status: u16, code: &str) {
    let error = &response.assert_problem(status, code)["error"];
    assert_eq!(error["code"], code);
    assert!(error["type"].is_string() && error["message"].is_string(), "{error}");
}

case!(once, stripes_sdk_for_node_takes_no_refusal_for_a_success);
fn stripes_sdk_for_node_takes_no_refusal_for_a_success(mode: Mode) {
    let case = Case::start(with_defaults(mode, json!({})), "/v1/refunds");
    let request = case.post();
    case.backend.will(Answer::status(500));
    request.send().assert_fresh(500);
    assert_node_throws(request.send(), 409, "outcome-unknown");
    assert_node_throws(request.json("{}").send(), 422, "fingerprint-mismatch");
    assert_node_throws(request.without_key().send(), 400, "key-missing");

    case.stack.ledger().process.kill();
    assert_node_throws(case.post().send(), 503, "ledger-unavailable");
    case.backend.assert_ran(1);
}

/// Once a body reads as one of Stripe's errors, the SDK retries this status and code, and no other.
#[track_caller]
fn assert_go_retries(response: Response) {
    let error = &response.json()["error"];
    assert_eq!((response.status, &error["code"]), (429, &json!("lock_timeout")), "{response:?}");
    assert_eq!(response.headers.get("stripe-should-retry"), Some("true"));
}

case!(once, stripes_sdk_for_go_retries_what_did_not_run);
fn stripes_sdk_for_go_retries_what_did_not_run(mode: Mode) {
    let mut config = with_defaults(mode, json!({"preset": "stripe"}));
    config.add_cluster("full", testkit::free_port())["circuit_breakers"] =
        json!({"thresholds": [{"max_pending_requests": 0, "max_connections": 0}]});
    if !mode.is_proxy() {
        config.edit_filter(|filter| {
            filter["routes"] = json!([{"path": "/v1/refunds"}, {"path": "/v1/full", "forward": {"cluster": "full"}}]);
        });
    }
    let case = Case::start(config, "/v1/refunds");
    let unsendable = case.post().path("/v1/full");
    assert_go_retries(
        if mode.is_proxy() { unsendable.via(Upstream::Refusing) } else { unsendable }.send(),
    );

    case.stack.ledger().process.kill();
    assert_go_retries(case.post().send());
    case.backend.assert_ran(0);
}
