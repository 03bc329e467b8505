//! `GET /v1/records/{id}/response` and `keys show --response`.

use serde_json::{Value, json};
use testkit::Scratch;

use crate::support::*;

fn path(number: u32) -> String {
    format!("/v1/records/{}/response", record(number))
}

#[test]
fn only_an_operator_reads_a_response_and_each_reading_is_logged_by_name() {
    let folder = Scratch::new();
    let names = folder.write("operators", "on-call their-token");
    let (names, key) = (names.to_str().unwrap(), "11".repeat(32));
    let flags = ["--operator-token-file", names, "--viewer-token=viewer", "--encryption-key", &key];
    let ledger = Ledger::start("memory", &flags);
    let headers = json!([{ "name": "content-type", "value": "text/html" }]);
    let stored = json!({ "status": 201, "headers": headers, "body": "<script>secret\u{9b}2J" });
    ledger.api.reserve(1, 1).expect("won");
    ledger.api.call("complete", 1, 1, json!({ "response": stored })).expect("done");

    let refused = ledger.admin.authorized("Bearer viewer").get(&path(1));
    refused.expect_problem(403, "forbidden", "a viewer's token");
    let reply = ledger.admin.authorized("Bearer their-token").get(&path(1));
    assert_eq!(reply.json(), stored);
    for (name, value) in [
        ("content-type", "application/json"),
        ("x-content-type-options", "nosniff"),
        ("cache-control", "no-store"),
    ] {
        assert_eq!(reply.headers[name], value);
    }
    let printed = succeed(&mut ledger.keys(&["show", &record(1), "--response"]));
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), stored);
    assert!(printed.is_ascii(), "{printed:?}");

    let readings = ledger.events("an operator read a response");
    assert!(readings.iter().map(|event| &event["by"]).eq(["on-call", "(unnamed)"]));
    assert_eq!(readings[0]["record"], record(1));
    assert!(!ledger.process.log().contains("secret"));
}

#[test]
fn a_record_without_a_response_says_so() {
    let ledger = Ledger::start("memory", &[]);
    ledger.admin.get(&path(1)).expect_problem(404, "no-record", "no such record");
    ledger.api.lose(1, "key");
    ledger.admin.get(&path(1)).expect_problem(409, "nothing-stored", "no response");
    ledger.api.store(2, "secret");
    succeed(&mut ledger.keys(&["redact", &record(2)]));
    assert_eq!(ledger.admin.get(&path(2)).json(), json!({ "status": 201 }));
}

#[test]
fn a_response_of_over_ten_megabytes_is_printed_whole() {
    let (ledger, body) = (Ledger::start("memory", &[]), "a".repeat(11 << 20));
    ledger.api.store(1, &body);
    assert!(succeed(&mut ledger.keys(&["show", &record(1), "--response"])).contains(&body));
}
