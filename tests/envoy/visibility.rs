//! What operators see: stats, access logs, traces and the ledger's notes. Every case in the suite
//! also checks, as it ends, that no log holds a key, a credential or a body.

use e2e::pool::{FAULTY, Routes, SHARED, SHIPPED};
use e2e::{Answer, Case, Mode, Op, PRIVATE, case, fresh_key, jwt};
use ledger_protocol::{Command, KeyHash};
use serde_json::json;
use testkit::wait_for;

case!(FAULTY, both, every_outcome_is_counted, { "scope": { "required": false } });
fn every_outcome_is_counted(case: &Case) {
    let request = case.post().bearer(PRIVATE);
    case.assert_separate(std::slice::from_ref(&request));
    request.json("{}").send();
    request.without_key().send();
    for status in [429, 502] {
        case.backend.will(Answer::status(status));
        case.post().anonymous().send().assert_fresh(status);
    }
    case.post().anonymous().header("x-api-key", jwt::token("user-1")).send().assert_fresh(201);

    let mut host = case.stack.host();
    for (name, value) in [
        ("forwarded", 4),
        ("replayed", 1),
        ("fingerprint_mismatch", 1),
        ("key_missing", 1),
        ("settled_completed", 2),
        ("settled_released", 1),
        ("settled_unknown", 1),
        ("scope_authorization", 3),
        ("scope_header", 1),
        ("scope_none", 2),
        ("jwt_hashed", 1),
        ("in_flight", 0),
        ("ledger_calls_failed", 0),
    ] {
        host.wait_for_counter(name, value);
    }
    assert!(host.process().log().contains("a JWT that is not verified"));
    wait_for("the gauges to return to zero", || {
        (host.counter("requests_in_progress") + host.counter("buffered_bytes") == 0).then_some(())
    });
    drop(host);
    for name in ["ledger_latency_us", "ledger_batch_size", "stored_bytes"] {
        wait_for(&format!("samples of {name}"), || {
            let has_samples = if case.mode.is_proxy() {
                case.stack.host().counter(&format!("{name}_count")) > 0
            } else {
                let page = format!("/stats?filter=wasmcustom.idempotency.{name}");
                case.stack.envoy().admin(&page).contains("P100(")
            };
            has_samples.then_some(())
        });
    }

    case.stack.ledger().process.kill();
    case.post().send().assert_problem(503, "ledger-unavailable");
    case.stack.host().wait_for_counter("ledger_unavailable", 1);
    assert!(case.stack.host().counter("ledger_calls_failed") > 0);
}

// The second route brings a PUT to the filter.
case!(FAULTY, once, a_key_on_an_unprotected_method_is_counted_and_logged_sparingly, [
    {},
    { "path": "/other", "methods": ["PUT"] }
]);
fn a_key_on_an_unprotected_method_is_counted_and_logged_sparingly(case: &Case) {
    for _ in 0..10 {
        case.assert_unprotected(&case.post().method("PUT"));
    }
    let mut host = case.stack.host();
    host.wait_for_counter("key_on_unprotected_method", 20);
    let warnings = host.process().log().matches("a PUT request carried a key").count();
    assert!((1..=6).contains(&warnings), "{warnings} warnings");
}

case!(SHARED, (all in Envoy), the_access_log_has_the_outcome_and_the_record, { "key": { "missing": "pass" } });
fn the_access_log_has_the_outcome_and_the_record(case: &Case) {
    let request = case.post();
    case.assert_separate(std::slice::from_ref(&request));
    let problem = request.json("{}").send().assert_problem(422, "fingerprint-mismatch");
    request.without_key().send();
    request.key("\"open").send();
    case.backend.will(Answer::created().ending(e2e::Ending::ResetBeforeHeaders));
    case.post().send();

    let record = problem["record"].as_str().unwrap();
    let lines = case.wait_for_access_log(6);
    let lost = if case.mode.is_detached() { "backend-failed" } else { "forwarded" };
    for expected in [
        format!("outcome=forwarded record={record}"),
        format!("outcome=replayed record={record}"),
        format!("outcome=fingerprint-mismatch record={record}"),
        "outcome=passed record=-".to_owned(),
        "outcome=key-malformed record=-".to_owned(),
        format!("outcome={lost} record={}:", case.namespace),
    ] {
        assert!(lines.iter().any(|line| line.contains(&expected)), "no {expected} in {lines:#?}");
    }
}

case!(SHARED, responses, trace_headers_reach_the_backend);
fn trace_headers_reach_the_backend(case: &Case) {
    let trace = [
        ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
        ("tracestate", "vendor=1"),
        ("baggage", "tier=gold"),
        ("x-b3-traceid", "80f198ee56343ba864fe8b2a57d3eff7"),
    ];
    trace.iter().fold(case.post(), |request, (name, value)| request.header(name, value)).send();
    for (name, value) in trace {
        assert_eq!(case.backend.execution(0).headers.get(name), Some(value));
    }
}

case!(FAULTY, both, the_ledger_gets_an_operators_notes_and_nothing_private, [
    { "path": "/{id}" },
    { "path": "/sha512", "fingerprint": { "algorithm": "sha512" } }
]);
fn the_ledger_gets_an_operators_notes_and_nothing_private(case: &Case) {
    for (index, (path, route, digest_bytes)) in
        [("/7", "/{id}", 32), ("/sha512", "/sha512", 64)].into_iter().enumerate()
    {
        let key = fresh_key();
        let request = case.post().header("x-request-id", "from-a-gateway");
        request.suffix(path).key(&key).bearer(PRIVATE).send().assert_fresh(201);
        let (operation, _) =
            case.stack.proxy().journal(&case.namespace, Op::Reserve).pop().unwrap();
        assert!(!format!("{operation:?}").contains(PRIVATE), "{operation:?}");
        let Command::Reserve(reserve) = operation.command else { unreachable!() };
        assert_eq!(reserve.key_hash, Some(KeyHash::of(&key)));
        assert_eq!(reserve.fingerprint.len(), digest_bytes);
        assert_eq!(reserve.route, format!("POST {}{route}", case.path));
        let seen = case.backend.execution(index).headers;
        assert_eq!(seen.get("x-request-id"), Some(&*reserve.request_id));
    }
    assert_eq!(case.stack.proxy().last_headers().get("host"), Some("ledger.test"));
}

case!(FAULTY, once, a_request_id_that_is_the_key_is_not_stored, {
    "key": { "headers": ["X-Request-Id"] }
});
fn a_request_id_that_is_the_key_is_not_stored(case: &Case) {
    case.post().without_key().header("x-request-id", fresh_key()).send().assert_fresh(201);
    let (operation, _) = case.stack.proxy().journal(&case.namespace, Op::Reserve).pop().unwrap();
    let Command::Reserve(reserve) = operation.command else { unreachable!() };
    assert_eq!(reserve.request_id, "");
}

e2e::inventory::submit!(Routes {
    name: "api",
    settings: || json!({ "path": "/orders", "namespace": "default", "scope": { "required": false } }),
});

#[test]
fn the_record_id_is_the_documented_hash() {
    SHIPPED.run(Mode::ROUTED, "api", |case| {
        let request = case.post().anonymous().suffix("/orders").key("abc-123");
        request.send().assert_fresh(201);
        let problem = request.json("{}").send().assert_problem(422, "fingerprint-mismatch");
        let hash = "f2adbc87a13f4eef9459e6cb97e3b82fe7a1c73afb327fe86485c9d3562dc267";
        assert_eq!(problem["record"], format!("default:{hash}"));
    });
}
