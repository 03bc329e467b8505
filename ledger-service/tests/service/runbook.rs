//! Follows the runbook in `docs/unknown-outcomes.md`, by running its own commands in a shell. The
//! steps that need an Envoy are among the end-to-end tests.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use testkit::Scratch;

use crate::support::*;

/// The page's `keys` commands, in order.
fn commands() -> Vec<String> {
    let page = read("docs/unknown-outcomes.md").replace("\\\n", " ");
    page.lines()
        .filter(|line| line.starts_with("idempotency-ledger keys"))
        .map(Into::into)
        .collect()
}

fn follow(store: &str) {
    let [
        find,
        show,
        not_executed,
        with_response,
        without_response,
        list,
        dry_run,
        from_file,
        redact,
        redact_caller,
        delete,
    ] = &commands()[..]
    else {
        panic!("the runbook has other commands than this test: {:#?}", commands());
    };
    let mut ledger = Ledger::start(store, &[]);
    let folder = Scratch::new();
    folder.write("response.json", r#"{"id":42}"#);
    let run = |line: &str, name: &str, value: &str| {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-uc", line]).current_dir(folder.path()).env_clear().env(name, value);
        shell.env("PATH", Path::new(PROGRAM).parent().unwrap());
        shell.env("IDEMPOTENCY_LEDGER_ADMIN_URL", ledger.admin.url());
        succeed(shell.env("IDEMPOTENCY_LEDGER_OPERATOR_TOKEN", OPERATOR_TOKEN))
    };
    let settle = |number: u32, resolve: &str| {
        ledger.api.reserve(number, 2).expect("unknown");
        let found = run(find, "KEY", &format!(" \"order-{number}\"\n"));
        let [_heading, row] = found.lines().collect::<Vec<_>>()[..] else { panic!("{found}") };
        let id = row.split(' ').next().unwrap();
        let (shown, request_id) = (run(show, "RECORD", id), format!("request-{number}"));
        for fact in ["unknown", "POST /orders", &request_id, "response_timeout", "Z "] {
            assert!(row.contains(fact) && shown.contains(fact.trim()), "no {fact}: {found}{shown}");
        }
        let reserved_at = shown.lines().find_map(|line| line.strip_prefix("reserved_at")).unwrap();
        run(&format!("RESERVED_AT={}; {resolve}", reserved_at.trim()), "RECORD", id);
        ledger.api.reserve(number, 3).json()
    };

    (1..=5).for_each(|number| ledger.api.lose(number, &format!("order-{number}")));
    assert_eq!(settle(1, not_executed)["outcome"], "won");
    let headers = json!([{ "name": "content-type", "value": "application/json" }]);
    let response = json!({ "status": 201, "headers": headers, "body": r#"{"id":42}"# });
    assert_eq!(settle(2, with_response), replay(response));
    assert_eq!(settle(3, without_response), replay(json!({ "status": 200 })));

    run(list, "UNUSED", "");
    let left: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("unknown.json")).unwrap())
            .unwrap();
    let [first, second] = &left.as_array().unwrap()[..] else { panic!("{left}") };
    let page = read("docs/unknown-outcomes.md");
    let verdicts = page.split("```json").nth(1).unwrap().split("```").next().unwrap();
    let mut verdicts = verdicts.to_owned();
    for (number, listed) in [(1, first), (2, second)] {
        for (placeholder, field) in [("RECORD", "record"), ("TIME", "reserved_at")] {
            let value = listed[field].as_str().unwrap();
            verdicts = verdicts.replace(&format!("{placeholder}-{number}"), value);
        }
    }
    folder.write("verdicts.json", verdicts);
    let [first, second] = [first, second].map(|it| it["record"].as_str().unwrap());
    let (freed, found) = if first == record(4) { (4, 5) } else { (5, 4) };
    assert_eq!(run(dry_run, "UNUSED", "").matches("would resolve").count(), 2);
    ledger.api.check(freed).expect("unknown");
    run(from_file, "UNUSED", "");
    ledger.api.check(freed).expect("absent");
    assert_eq!(ledger.api.check(found).json()["response"]["body"], r#"{"id":43}"#);

    let caller = "ab".repeat(16);
    ledger.api.call("reserve", 6, 1, json!({ "caller": caller })).expect("won");
    ledger.api.call("complete", 6, 1, json!({ "response": created("paid") })).expect("done");
    run(redact, "RECORD", second);
    run(redact_caller, "CALLER", &caller);
    for number in [found, 6] {
        assert_eq!(ledger.api.check(number).json(), replay(json!({ "status": 201 })));
    }
    run(delete, "RECORD", &record(2));
    ledger.api.reserve(2, 4).expect("won");

    ledger.process.stop();
    let audit = ledger.events("an operator changed a record");
    let actions: Vec<_> = audit.iter().map(|event| &event["action"]).collect();
    let count = |action| actions.iter().filter(|it| **it == action).count();
    assert_eq!(["not_executed", "executed", "redacted", "deleted"].map(count), [2, 3, 2, 1]);
    assert!(audit.iter().all(|event| event["reason"].as_str().is_some_and(|it| !it.is_empty())));
    assert!(!ledger.process.log().contains("order-"), "a key was logged");
}

#[test]
fn on_sqlite() {
    follow(&sqlite(&Scratch::new()));
}

#[test]
fn on_postgres() {
    follow(&POSTGRES.create_database());
}
