//! Finding records by label, route and request id, and erasing labels.

use serde_json::{Value, json};
use testkit::Scratch;

use crate::support::*;

fn reserve(ledger: &Ledger, number: u32, tenant: &str, route: &str) {
    let notes = json!({
        "labels": { "tenant": tenant, "plan": "gold" },
        "route": route,
        "request_id": format!("request-{number}"),
    });
    ledger.api.call("reserve", number, 1, notes).expect("won");
}

fn found(ledger: &Ledger, filter: &[&str]) -> Vec<String> {
    let listed: Vec<Value> =
        serde_json::from_str(&succeed(ledger.keys(&["list", "--json"]).args(filter))).unwrap();
    let mut ids: Vec<_> =
        listed.iter().map(|it| it["record"].as_str().unwrap().to_owned()).collect();
    ids.sort();
    ids
}

#[test]
fn records_are_found_by_label_route_and_request_id() {
    let ledger = Ledger::start("memory", &[]);
    reserve(&ledger, 1, "a=b & café", "POST /orders");
    reserve(&ledger, 2, "acme", "PATCH /orders");
    reserve(&ledger, 3, "acme", "POST /refunds");
    ledger.api.store(4, "without labels");
    for (filter, numbers) in [
        (&["--label", "tenant=a=b & café"][..], &[1][..]),
        (&["--label", " Tenant = acme "], &[2, 3]),
        (&["--label", "tenant=ACME"], &[]),
        (&["--label", "tenant=acme", "--route", "/orders"], &[2]),
        (&["--route", "POST /orders"], &[1]),
        (&["--request-id", "request-3"], &[3]),
    ] {
        let expected: Vec<_> = numbers.iter().copied().map(record).collect();
        assert_eq!(found(&ledger, filter), expected, "{filter:?}");
    }
    assert!(succeed(&mut ledger.keys(&["show", &record(2)])).contains("plan=gold, tenant=acme"));
    refuse(&mut ledger.keys(&["list", "--label", "acme"]), "NAME=VALUE");
}

#[test]
fn labels_that_are_redacted_between_two_copies_leave_the_target_too() {
    let folders = [Scratch::new(), Scratch::new()];
    let (from, to) = (sqlite(&folders[0]), sqlite(&folders[1]));
    let copy = || succeed(&mut program(["copy", "--from", &from, "--to", &to]));
    let old = Ledger::start(&from, &[]);
    for number in 1..=3 {
        reserve(&old, number, "acme", "POST /orders");
    }
    old.api.call("abandon", 1, 1, json!({ "cause": "reset" })).expect("done");
    old.api.call("complete", 2, 1, json!({ "response": { "status": 201 } })).expect("done");
    assert!(copy().starts_with("3 copied"));
    succeed(&mut old.keys(&["redact", &record(1), &record(2)]));
    assert!(copy().starts_with("2 copied"));
    let new = Ledger::start(&to, &[]);
    assert_eq!(found(&new, &["--label", "tenant=acme"]), [record(3)]);
    new.api.check(1).expect("unknown");
}
