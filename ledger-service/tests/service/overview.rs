//! The overview, and the unknown records by route.

use serde_json::{Value, json};
use testkit::{Redis, wait_for};

use crate::support::*;

fn overview_when(ledger: &Ledger, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for("the overview to change", || {
        Some(ledger.admin.get("/v1/overview").json()).filter(&holds)
    })
}

#[test]
fn each_route_has_its_last_hour_and_its_unknown_records_without_waiting_for_a_sweep() {
    let ledger = Ledger::start("memory", &["--sweep-interval", "1h"]);
    let refund = |owner, fingerprint: &str| {
        let fields = json!({ "route": "POST /refunds", "fingerprint": fingerprint });
        ledger.api.call("reserve", 1, owner, fields)
    };
    refund(1, "aa").expect("won");
    refund(2, "aa").expect("in-flight");
    ledger.api.call("complete", 1, 1, json!({ "response": created("paid") })).expect("done");
    refund(3, "aa").expect("completed");
    refund(4, "aa").expect("completed");
    refund(5, "bb").expect("mismatch");
    ledger.api.lose(2, "key");

    let overview = overview_when(&ledger, |it| it["unknown"]["records"] == 1);
    let totals = |route: &Value| {
        let sum = |name: &str| {
            route[name].as_array().unwrap().iter().flat_map(Value::as_u64).sum::<u64>()
        };
        json!([
            route["route"],
            sum("first_attempts"),
            sum("replays"),
            sum("conflicts"),
            route["unknown_records"]
        ])
    };
    let routes: Vec<_> = overview["routes"].as_array().unwrap().iter().map(totals).collect();
    assert_eq!(routes, [json!(["POST /refunds", 1, 2, 1, 0]), json!(["POST /orders", 1, 0, 0, 1])]);

    let gauge = |route: &str| {
        ledger.metric(&format!(r#"route_unknown_records{{namespace="default",route="{route}"}}"#))
    };
    assert_eq!((gauge("POST /orders"), gauge("POST /refunds")), (1.0, 0.0));
    succeed(&mut ledger.free(2));
    overview_when(&ledger, |it| it["unknown"]["records"] == 0);
    assert_eq!(gauge("POST /orders"), 0.0);
}

#[test]
fn a_store_that_is_down_shows_with_its_cause() {
    let server = Redis::durable();
    let ledger = Ledger::start(&server.url(), &["--store-timeout", "500ms"]);
    overview_when(&ledger, |it| it["store"]["health"] == "ready");
    drop(server);
    let down = overview_when(&ledger, |it| it["store"]["failure"].is_string());
    assert_eq!(down["store"]["health"], "down");
}
