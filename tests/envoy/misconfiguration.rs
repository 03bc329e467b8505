//! A set-up that cannot keep the promise is refused loudly, and never runs a request unprotected.

use e2e::pool::SHARED;
use e2e::{Case, Envoy, EnvoyConfig, Mode, PRIVATE, Request, case};
use serde_json::json;

fn start(mode: Mode, edit: impl FnOnce(&mut EnvoyConfig)) -> Case {
    let mut config = EnvoyConfig::of(mode);
    edit(&mut config);
    Case::start(config, "/orders")
}

#[track_caller]
fn assert_misconfigured(case: &Case, request: &Request, cause: &str) {
    let problem = request.send().assert_problem(500, "misconfigured");
    assert!(problem["detail"].as_str().unwrap().contains(cause), "no {cause:?} in {problem}");
    assert!(case.stack.envoy().process.log().contains(cause), "no {cause:?} in Envoy's log");
}

#[test]
fn a_missing_flag_is_named() {
    let flag = "allow_on_headers_stop_iteration";
    for mode in [Mode::ROUTED, Mode::DETACHED] {
        let case = start(mode, |config| config.plugin()[flag] = json!(false));
        for request in [case.post(), case.post().json("1").chunked(1), case.post().http2()] {
            assert_misconfigured(&case, &request, flag);
        }
        case.backend.assert_ran(0);
    }
}

#[test]
fn a_missing_gate_is_named() {
    let case = start(Mode::INLINE_GATE, |config| drop(config.http_filters("front").remove(1)));
    assert_misconfigured(&case, &case.post(), "gate");
    case.backend.assert_ran(0);
}

#[test]
fn a_gate_in_another_vm_is_no_gate() {
    let case = start(Mode::INLINE_GATE, |config| {
        config.http_filters("front")[1]["typed_config"]["config"]["vm_config"]["vm_id"] =
            json!("b");
    });
    assert_misconfigured(&case, &case.post(), "vm_config");
    case.backend.assert_ran(0);
}

#[test]
fn after_one_request_misses_its_gate_every_worker_refuses() {
    let case = start(Mode::INLINE_GATE, |config| config.http_filters("front").swap(0, 1));
    assert_misconfigured(&case, &case.post(), "gate");
    for _ in 0..20 {
        case.post().open().response().assert_problem(500, "misconfigured");
    }
    assert!(case.backend.count() <= 1, "more than the first request's headers got through");
}

#[test]
fn with_proxy_100_continue_a_client_that_waits_is_told_to_retry() {
    let case = start(Mode::ROUTED, |config| {
        config.manager("front")["proxy_100_continue"] = json!(true);
        config.edit_filter(|filter| filter["limits"] = json!({ "body_timeout": "500ms" }));
        config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("30s"));
    });
    // Only the backend could invite the body, and it must not see the headers yet.
    let request = case.post().header("expect", "100-continue");
    request.open().response().assert_problem(408, "request-timeout");
    let first = request.send_while("request-timeout").assert_fresh(201);
    request.send_while("request-timeout").assert_replay_of(&first);
    case.backend.assert_ran(1);
}

#[test]
fn a_wrong_ledger_token_is_named() {
    let case = start(Mode::INLINE, |config| {
        let ledger = json!({ "cluster": "ledger", "token": format!("{PRIVATE}-wrong") });
        config.edit_filter(|filter| filter["ledger"] = ledger);
    });
    case.post().send().assert_problem(503, "ledger-unavailable");
    assert!(case.stack.envoy().process.log().contains("ledger.token"));
    case.backend.assert_ran(0);
}

#[test]
fn an_unknown_ledger_cluster_is_named() {
    let case = start(Mode::INLINE, |config| {
        config.edit_filter(|filter| filter["ledger"]["cluster"] = json!("absent"));
    });
    case.post().send().assert_problem(503, "ledger-unavailable");
    assert!(case.stack.envoy().process.log().contains("ledger.cluster"));
    case.backend.assert_ran(0);
}

case!(SHARED, [DETACHED, ROUTED], an_unknown_forward_cluster_blocks_no_key, [
    { "hosts": ["wrong.test"], "forward": { "cluster": "absent" }, "fingerprint": false },
    { "fingerprint": false }
]);
fn an_unknown_forward_cluster_blocks_no_key(case: &Case) {
    let request = case.post();
    let problem = request.header("host", "wrong.test").send().assert_problem(500, "misconfigured");
    assert!(problem["detail"].as_str().unwrap().contains("forward.cluster"), "{problem}");
    case.assert_separate(&[request]);
    case.backend.assert_ran(1);
}

#[test]
fn envoy_does_not_start_on_a_bad_configuration_and_names_every_mistake() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| {
        filter["defaults"]["tll"] = json!("1h");
        filter["defaults"]["scope"] = json!({ "hmac_secret": [PRIVATE] });
        filter["routes"] = json!([{ "path": "/orders", "lease": "soon" }]);
    });
    let mut envoy = Envoy::spawn(config);
    assert!(!envoy.process.wait().success());
    let log = envoy.process.log();
    // Envoy itself prints the configuration that it rejects.
    let ours: String = log.lines().filter(|line| line.contains("wasm log")).collect();
    for path in ["defaults.tll", "defaults.scope.hmac_secret", "routes[0].lease"] {
        assert!(ours.contains(path), "{path} is not named");
    }
    assert!(!ours.contains(PRIVATE), "a secret is logged");
}

#[test]
fn a_configuration_given_as_a_struct_is_refused_with_the_right_type() {
    let mut config = EnvoyConfig::of(Mode::INLINE);
    config.plugin()["configuration"] = json!({
        "@type": "type.googleapis.com/google.protobuf.Struct",
        "value": { "ledger": { "cluster": "ledger" } },
    });
    let mut envoy = Envoy::spawn(config);
    assert!(!envoy.process.wait().success());
    assert!(envoy.process.log().contains("give the JSON as text"));
}
