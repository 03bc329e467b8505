//! A request that goes to the stub never reaches the backend, and only the filter sends one there.

use e2e::pool::{self, SHARED};
use e2e::upstream::{self, Upstream};
use e2e::{Answer, Backend, Case, EnvoyConfig, Mode, Request, Stack, case};
use serde_json::json;

use crate::outcomes::{answered, assert_unknown};
use crate::samples;

const MARK: &str = "idempotency-reply";

case!(SHARED, (once in Envoy), a_client_cannot_set_the_mark, { "key": { "missing": "pass" } });
fn a_client_cannot_set_the_mark(case: &Case) {
    for mark in ["body", "empty", ""] {
        let request = case.post().header(MARK, mark).another_header(MARK, mark);
        case.assert_separate(std::slice::from_ref(&request));
        case.assert_unprotected(&request.without_key());
        case.assert_unprotected(&request.path("/unprotected"));
    }
    let seen = (0..case.backend.count()).map(|index| case.backend.execution(index));
    assert!(seen.into_iter().all(|it| it.headers.all(MARK).is_empty() && !it.body.is_empty()));
}

// Under `pass`, Envoy keeps the body until the filter has decided.
case!(SHARED, (once in Envoy), a_request_may_end_at_any_moment_of_its_refusal, [
    { "path": "/kept", "max_request_bytes": 100, "ledger_failure": "pass" },
    { "max_request_bytes": 100 }
]);
fn a_request_may_end_at_any_moment_of_its_refusal(case: &Case) {
    for (path, size) in ["", "/kept"].into_iter().flat_map(|it| (7..18).map(move |n| (it, 1 << n)))
    {
        let declared = case.post().suffix(path).body("a/b", samples::bytes(size));
        let chunked = declared.chunked(size / 4);
        let with_trailer = chunked.http2().trailer("x-sum", "1");
        for request in [declared.http2(), declared, chunked.http2(), chunked, with_trailer] {
            request.send().assert_problem(413, "request-too-large");
            request.without_key().send().assert_problem(400, "key-missing");
        }
    }
    case.backend.assert_ran(0);
}

#[test]
fn what_passes_streams_through_the_stand_in() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    upstream::add_http2_cluster(&mut config, "shop", Backend::shared().http2_port);
    config.route_for_posts()["route"]["cluster"] = json!(config.add_stand_in("shop"));
    config.edit_filter(|filter| filter["routes"] = json!([{ "path": "/orders" }]));
    // Envoy 1.36 needs this where a backend can send trailers: envoyproxy/envoy#40821.
    let stand_in = &mut config.protocol_options("shop-once")["explicit_http_config"];
    stand_in["http2_protocol_options"]["use_oghttp2_codec"] = json!(false);
    let stub = config.manager("idempotency-stub-shop");
    stub["http2_protocol_options"]["use_oghttp2_codec"] = json!(false);
    let case = Case::start(config, "/orders");

    let (up, down) = (samples::bytes(3 << 20), samples::bytes(10 << 20));
    // A codec that drops trailers behind a full window does so about one time in four.
    for (round, up) in [&up[..]].into_iter().chain([&up[..100]; 15]).enumerate() {
        case.backend.will(Answer::empty(200).body(&down).chunked().trailer("x-checksum", "1"));
        let request = case.post().path("/unprotected").body("a/b", up).http2();
        let response = request.send().assert_fresh(200);
        assert!(response.body == down && case.backend.execution(round).body == up);
        assert_eq!(response.trailers.get("x-checksum"), Some("1"));
        assert_eq!(response.headers.get("content-type"), None);
    }
}

case!(SHARED, (once in Envoy), a_backend_cannot_pass_for_envoy, { "release_statuses": [] });
fn a_backend_cannot_pass_for_envoy(case: &Case) {
    // As a further proxy would word it, after a try of its own that may have run.
    let envoys = case.post().via(Upstream::Refusing).send().assert_fresh(503);
    assert!(envoys.text().contains("reset reason"), "{envoys:?}");
    let answer = Answer::empty(503).header("content-type", "text/plain").body(&envoys.body);
    assert_unknown(case, &answered(case, answer, 503).0);
    assert_unknown(case, &answered(case, Answer::empty(599).body("-"), 599).0);
}

#[test]
fn a_stub_that_lacks_its_routes_is_noticed_at_once() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    let routes = &mut config.manager("idempotency-stub-backend")["route_config"];
    routes["virtual_hosts"][0]["routes"].as_array_mut().unwrap().drain(..2);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("30s"));
    let case = Case::new(Stack::with_one_worker(config, pool::ledger()), Mode::ROUTED, "/orders");
    case.post().without_key().send().assert_problem(400, "key-missing");
    assert!(case.stack.envoy().process.log().contains("lacks the routes"));
    assert!(case.backend.execution(0).body.is_empty());
    let problem = case.post().send().assert_problem(500, "misconfigured");
    assert!(problem["detail"].as_str().unwrap().contains("lacks the routes"), "{problem}");
    case.backend.assert_ran(1);
}

/// A worker that took the answer to one of these for a broken stub would refuse everyone.
#[test]
fn no_odd_request_makes_the_stub_look_broken() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.route_to_filter("/orders", &["HEAD", "OPTIONS"]);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["defaults"]["methods"] = json!(["POST", "HEAD", "OPTIONS"]);
    });
    let case = Case::new(Stack::with_one_worker(config, pool::ledger()), Mode::ROUTED, "/orders");
    let refused = case.post().without_key();
    for request in [
        refused.without_body().method("HEAD").http2(),
        refused.method("OPTIONS"),
        refused.suffix("/../%2F%00;a//b?%"),
        refused.suffix("/é\"<>"),
        refused.header("host", "[::1]:0"),
        refused.header("host", "a:b:c"),
        refused.header("x-forwarded-proto", "gopher"),
        refused.header("expect", "something"),
        refused.header("te", "gzip"),
        refused.header("x_long", "a".repeat(50_000)),
        refused.header("x-latin", b"\xe9"),
        refused.header("content-type", "application/grpc"),
        refused.header("content-type", "application/grpc-web+proto"),
        refused.header("content-type", "application/connect+json"),
        refused.header("connect-protocol-version", "1"),
        refused.header("grpc-timeout", "1n").header("x-envoy-upstream-rq-timeout-ms", "1"),
    ] {
        let response = request.send();
        assert!(response.status >= 400 || response.headers.get("grpc-status").is_some());
        assert!(!case.stack.envoy().process.log().contains("misconfigured"), "{response:?}");
    }
    case.backend.assert_ran(0);
    case.assert_separate(&[case.post()]);
}

#[test]
fn a_stand_in_that_would_call_itself_is_refused() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| {
        filter["routes"] = json!([
            { "path": "/orders", "forward": { "cluster": "backend-once" } },
        ]);
    });
    let case = Case::start(config, "/orders");
    let problem = case.post().send().assert_problem(500, "misconfigured");
    assert!(problem["detail"].as_str().unwrap().contains("stand-in"), "{problem}");
    case.backend.assert_ran(0);
}

#[test]
fn a_request_that_is_held_outlasts_a_failed_health_check() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("30s"));
    let case = Case::new(Stack::with_one_worker(config, pool::ledger()), Mode::ROUTED, "/orders");
    let latch = case.backend.will_hold(Answer::created());
    let held = case.post().bearer("token").start();
    case.backend.wait_for(1);
    Request::new(case.stack.envoy().admin_port, "POST", "/healthcheck/fail").send();
    // A draining listener would answer one of these with GOAWAY.
    for _ in 0..20 {
        case.post().bearer("token").send().assert_fresh(201);
    }
    latch.open();
    held.response().assert_fresh(201);
}

case!(SHARED, (once in Envoy), a_host_that_the_stub_would_not_take_is_refused);
fn a_host_that_the_stub_would_not_take_is_refused(case: &Case) {
    for host in ["", "a@b"] {
        for request in [case.post(), case.post().without_body()] {
            request.header("host", host).send().assert_problem(400, "request-unsupported");
        }
    }
    case.backend.assert_ran(0);
}
