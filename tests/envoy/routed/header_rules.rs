//! A header that the route removes from responses never reaches a client, whichever way its reply takes.

use e2e::pool::{self, Pool, Sharing};
use e2e::{Answer, Case, EnvoyConfig, Mode, Request, Stack, case};
use serde_json::json;

use crate::samples;

const INTERNAL: &str = "x-internal";

fn remove_the_header(config: &mut EnvoyConfig) {
    config.manager("front")["route_config"]["response_headers_to_remove"] = json!([INTERNAL]);
}

static REMOVING: Pool = Pool::new(Sharing::Alone, |mut config| {
    remove_the_header(&mut config);
    Stack::start(config, pool::ledger())
});

fn start(edit: impl FnOnce(&mut EnvoyConfig)) -> Case {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    remove_the_header(&mut config);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("30s"));
    edit(&mut config);
    Case::start(config, "/orders")
}

fn internal() -> Answer {
    Answer::created().header(INTERNAL, "1")
}

#[track_caller]
fn assert_misconfigured(case: &Case, request: &Request, cure: &str) {
    let response = request.send();
    assert_eq!(response.headers.get(INTERNAL), None);
    let problem = response.assert_problem(500, "misconfigured");
    assert!(problem["detail"].as_str().unwrap().contains(cure), "{problem}");
    assert!(case.stack.envoy().process.log().contains(cure), "no {cure:?} in Envoy's log");
}

case!(REMOVING, (once in Envoy), no_first_response_or_replay_has_it, [
    { "path": "/inline", "forward": { "cluster": "" } },
    { "path": "/unread", "forward": { "cluster": "" }, "fingerprint": false },
    {}
]);
fn no_first_response_or_replay_has_it(case: &Case) {
    for path in ["", "/inline", "/unread"] {
        let upload = |size| case.post().suffix(path).body("a/b", samples::bytes(size));
        for request in [upload(0), upload(10), upload(10).http2(), upload(500_000).chunked(9000)] {
            let ran = case.backend.count();
            case.backend.will(internal());
            let first = request.send().assert_fresh(201);
            let replay = request.send().assert_replay_of(&first);
            assert_eq!([&first, &replay].map(|it| it.headers.get(INTERNAL)), [None; 2], "{path}");
            case.backend.assert_ran(ran + 1);
        }
    }
}

// The stub answers a HEAD without a body, and the response that a lookup finds has one.
case!(REMOVING, (once in Envoy), no_answer_to_a_head_has_it, {
    "methods": ["HEAD"], "lookup": { "path": "/{key}", "cluster": "backend" }
});
fn no_answer_to_a_head_has_it(case: &Case) {
    let request = case.post().method("HEAD").without_body().http2();
    case.backend.will(Answer::empty(502));
    request.send().assert_fresh(502);
    case.backend.will(internal().header("idempotency-outcome", "executed"));
    assert_eq!(request.send().assert_replay(201).headers.get(INTERNAL), None);
}

#[test]
fn a_stand_in_without_a_stub_runs_nothing_that_it_enforces() {
    let renamed = start(|config| {
        config.edit_filter(|filter| {
            filter["routes"] =
                json!([{ "path": "/orders" }, { "path": "/watched", "mode": "observe" }]);
        });
        let text = config.0.to_string().replace("idempotency-stub", "plain");
        config.0 = serde_json::from_str(&text).unwrap();
    });
    let without_a_listener =
        start(|config| config.point("backend-once", e2e::Backend::shared().http2_port));
    for case in [&renamed, &without_a_listener] {
        for request in [case.post(), case.post().without_body()] {
            assert_misconfigured(case, &request, "whose name begins with idempotency-stub");
        }
        case.backend.assert_ran(0);
    }
    renamed.assert_unprotected(&renamed.post().path("/watched"));
    renamed.assert_unprotected(&renamed.post().path("/other"));
}

#[test]
fn a_stand_in_with_a_gate_runs_nothing() {
    let case = start(|config| config.edit_filter(|filter| filter["hold"] = json!("gate")));
    assert_misconfigured(&case, &case.post(), "remove the gate");
    case.backend.assert_ran(0);
}

#[test]
fn a_stub_that_answers_without_a_body_delivers_no_response() {
    let case = start(|config| {
        let routes = &mut config.manager("idempotency-stub-backend")["route_config"];
        routes["virtual_hosts"][0]["routes"].as_array_mut().unwrap().remove(0);
    });
    let request = case.post();
    case.backend.will(internal());
    for _ in 0..2 {
        assert_misconfigured(&case, &request, "the stub answered without a body");
    }
    case.backend.assert_ran(1);
}
