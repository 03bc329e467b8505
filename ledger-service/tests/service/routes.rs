//! The JSON routes, and the document that describes them.

use serde_json::{Value, json};
use testkit::wait_for;

use crate::support::*;

#[test]
fn each_operation_has_a_route() {
    let Ledger { api, process: _process, .. } = Ledger::start("memory", &[]);
    api.check(1).expect("absent");
    assert_eq!(api.reserve(1, 1).json(), json!({ "outcome": "won", "attempt": 1 }));
    api.reserve(1, 2).expect("in-flight");
    api.call("reserve", 1, 2, json!({ "fingerprint": "00" })).expect("mismatch");
    api.call("renew", 1, 2, json!({})).expect("not-owner");
    api.call("release", 1, 1, json!({})).expect("done");
    api.reserve(1, 1).expect("absent");

    api.reserve(1, 2).expect("won");
    api.call("renew", 1, 2, json!({ "lease": "1ms" })).expect("done");
    wait_for("the lease to end", || (api.check(1).json()["outcome"] == "unknown").then_some(()));
    let takeover = api.call("reserve", 1, 3, json!({ "take_over": true }));
    assert_eq!(takeover.json(), json!({ "outcome": "won", "attempt": 2 }));
    api.call("abandon", 1, 3, json!({ "cause": "reset" })).expect("done");
    api.reserve(1, 4).expect("unknown");

    api.call("complete", 1, 3, json!({ "response": created("é"), "ttl": "1h" })).expect("done");
    assert_eq!(api.reserve(1, 4).json(), replay(created("é")));
    let bare = api.call("reserve", 1, 4, json!({ "want_payload": false }));
    assert_eq!(bare.json(), replay(json!({ "status": 201 })));
}

#[test]
fn any_bytes_come_back_in_order() {
    let Ledger { api, process: _process, .. } = Ledger::start("memory", &[]);
    let response = |name: &str, body: &str| {
        let headers = json!([
            { "name": name, "value": "<b>, <c>" },
            { "name": "note", "value_base64": "6Q==" },
            { "name": "link", "value": "<a>" },
        ]);
        json!({ "status": 303, "headers": headers, "body_base64": body })
    };
    api.reserve(1, 1).expect("won");
    api.call("complete", 1, 1, json!({ "response": response("Link", "AP/+\r\nAA==\n") }))
        .expect("done");
    assert_eq!(api.check(1).json(), replay(response("link", "AP/+AA==")));
}

#[test]
fn padding_and_the_case_of_hex_digits_mean_nothing() {
    let Ledger { api, process: _process, .. } = Ledger::start("memory", &[]);
    api.call("reserve", 0xab, 0xcd, json!({ "fingerprint": "ef" })).expect("won");
    let untidy = json!({
        "record": format!(" default:{:064X}\n", 0xab),
        "token": format!("{:032X} ", 0xcd),
        "fingerprint": "EF",
        "lease": " 1h 30m ",
    });
    api.post("/v1/reserve", format!("{untidy:#}\r\n")).expect("won");
    api.call("reserve", 0xab, 2, json!({ "fingerprint": "ef" })).expect("in-flight");
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let Ledger { api, process: _process, .. } = Ledger::start("memory", &[]);
    api.reserve(1, 1).expect("won");
    let with_header =
        |name, value| json!({ "status": 200, "headers": [{ "name": name, "value": value }] });
    let both_bodies = json!({ "status": 200, "body": "", "body_base64": "" });
    for (operation, fields, cause) in [
        ("reserve", json!({ "leese": "1s" }), "unknown field `leese`"),
        ("reserve", json!({ "lease": 30 }), "lease: invalid type"),
        ("reserve", json!({ "lease": "soon" }), "lease must be a duration"),
        ("reserve", json!({ "unknown_ttl": "11y" }), "unknown_ttl must be between"),
        ("reserve", json!({ "fingerprint": "00".repeat(65) }), "the limit is 64"),
        ("reserve", json!({ "key_hash": "00" }), "key_hash must have 32 hex digits"),
        ("reserve", json!({ "route": "a".repeat(257) }), "the limit is 256"),
        ("reserve", json!({ "labels": { "a b": "c" } }), "a label's name is"),
        ("renew", json!({ "lease": "0s" }), "lease must be between"),
        ("abandon", json!({}), "missing field `cause`"),
        ("abandon", json!({ "cause": "a\nb" }), "cause holds a control character"),
        ("complete", json!({ "response": { "status": 102 } }), "between 200 and 599"),
        ("complete", json!({ "response": with_header("a b", "c") }), "header 0: the name"),
        ("complete", json!({ "response": with_header("a", "b\r\nc: d") }), "header 0: the value"),
        ("complete", json!({ "response": both_bodies }), "not both"),
    ] {
        api.call(operation, 1, 1, fields).expect_problem(400, "invalid", cause);
    }
    for (body, cause) in [
        (String::new(), "EOF"),
        ("[".repeat(100_000), "invalid type"),
        (json!({ "record": "default:12" }).to_string(), "64 hex digits"),
        (json!({ "record": format!("a/{}", record(1)) }).to_string(), "a namespace is"),
        (json!({ "record": record(1) }).to_string() + "{}", "trailing characters"),
    ] {
        api.post("/v1/check", body).expect_problem(400, "invalid", cause);
    }
    api.get("/v1/check").expect_problem(405, "wrong-method", "another method");
    api.check(1).expect("in-flight");
}

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => text.strip_prefix('#').into_iter().collect(),
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(members) => members.values().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn the_openapi_document_names_each_route_on_its_own_listener() {
    let Ledger { api, admin, process: _process } = Ledger::start("memory", &[]);
    let (document, manual) = (api.get("/openapi.json").json(), read("docs/ledger.md"));
    assert_eq!(admin.get("/openapi.json").json(), document);
    let mut routes = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, route) in methods.as_object().unwrap() {
            let (method, real) = (method.to_uppercase(), path.replace("{id}", "bad"));
            let send = |to: &Client| to.try_send(&method, &real, b"").unwrap();
            let on_api = route["tags"][0] == "operations";
            let (serving, other) = if on_api { (&api, &admin) } else { (&admin, &api) };
            assert!(matches!(send(serving).status, 200 | 400), "{method} {path}");
            send(other).expect_problem(404, "no-route", "no such route");
            assert!(manual.contains(&format!("`{method} {path}`")), "undocumented: {path}");
            routes += 1;
        }
    }
    assert_eq!(routes, 19);
    for reference in references(&document) {
        assert!(document.pointer(reference).is_some(), "{reference} is not defined");
    }
}
