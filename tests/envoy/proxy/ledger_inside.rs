//! The ledger inside a proxy tells its operators as much as one that stands alone.

use e2e::{Backend, Ledger, PRIVATE, Proxy, Request, fresh_key};
use serde_json::json;
use testkit::{Redis, Signal, wait_for};

use super::{Socket, before_backend};

fn backend_url() -> String {
    format!("http://127.0.0.1:{}", Backend::shared().http1_port)
}

#[track_caller]
fn wait_for_metric(proxy: &Proxy, line: &str) {
    wait_for(line, || proxy.admin("GET", "/metrics").send().text().contains(line).then_some(()));
}

#[test]
fn an_idle_proxy_notices_that_its_store_is_down_and_that_it_has_recovered() {
    let mut redis = Redis::durable();
    let proxy = Proxy::start_with(&backend_url(), json!({}), |it| {
        it.args(["--store", &redis.url(), "--sweep-interval=50ms"])
    });
    redis.kill();
    wait_for_metric(&proxy, "idempotency_ledger_store_up 0\n");
    redis.start();
    wait_for_metric(&proxy, "idempotency_ledger_store_up 1\n");
}

#[test]
fn an_operation_that_outlasts_its_request_is_still_counted_and_logged() {
    let redis = Redis::durable();
    let config = json!({ "ledger": { "timeout": "200ms" } });
    let proxy = Proxy::start_with(&backend_url(), config, |it| {
        it.args(["--store", &redis.url(), "--store-timeout=2s", "--sweep-interval=1h"])
    });
    redis.signal(Signal::STOP);
    let service = Backend::shared().new_service();
    let request = service.address(&Request::new(proxy.port, "POST", "/chat"));
    request.bearer(PRIVATE).key(fresh_key()).send().assert_problem(503, "ledger-unavailable");
    proxy.wait_for_log("operations are failing");
    wait_for_metric(&proxy, r#",operation="reserve",result="unavailable"} 1"#);
    service.assert_ran(0);
}

#[test]
fn a_stopping_proxy_finishes_and_logs_an_operators_change() {
    let (mut proxy, _service, request) = before_backend(&backend_url(), json!({}));
    request.send().assert_fresh(201);
    let record = &proxy.admin("GET", "/v1/records").send().json()["records"][0]["record"];
    let change = json!({ "record": record, "redact": { "reason": "erasure" } });
    let body = json!({ "changes": [change] }).to_string();
    let mut operator = Socket::connect(proxy.admin_port);
    operator.write(format!(
        "POST /v1/changes HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\n\
         expect: 100-continue\r\ncontent-length: {}\r\n\r\n",
        Ledger::OPERATOR_TOKEN,
        body.len()
    ));
    // The ledger asks for the body once it has admitted the call.
    assert!(operator.read_head().starts_with("HTTP/1.1 100 "));
    proxy.process.signal(Signal::TERM);
    proxy.wait_for_log("draining");
    operator.write(body);
    assert!(proxy.process.wait().success());
    assert!(proxy.process.log().contains("an operator changed a record"));
}
