//! An order for the demo backend. Its item is unique, so the backend's list counts its executions.

use e2e::{PRIVATE, Request, fresh_key};
use serde_json::json;
use testkit::wait_for;

pub struct Order {
    item: String,
    delay_ms: u16,
}

impl Order {
    pub fn taking(delay_ms: u16) -> Self {
        Self { item: fresh_key(), delay_ms }
    }

    pub fn to(&self, port: u16) -> Request {
        let body = json!({ "item": self.item, "delay_ms": self.delay_ms });
        Request::new(port, "POST", "/orders").bearer(PRIVATE).key(&self.item).json(body.to_string())
    }

    pub fn executions(&self, port: u16) -> usize {
        let list = Request::new(port, "GET", &format!("/orders?item={}", self.item));
        list.send().assert_fresh(200).json().as_array().unwrap().len()
    }

    pub fn wait_until_running(&self, port: u16) {
        wait_for("the order to reach the backend", || (self.executions(port) > 0).then_some(()));
    }
}

/// A first call, a replay, a changed body, and a client that hangs up. Retries go to `other`.
pub fn does_the_main_job(port: u16, other: u16) {
    let order = Order::taking(0);
    let first = order.to(port).send().assert_fresh(201);
    order.to(other).send().assert_replay_of(&first);
    order.to(other).json(r#"{"item":"lamp"}"#).send().assert_problem(422, "fingerprint-mismatch");
    assert_eq!(order.executions(port), 1);

    let slow = Order::taking(1000);
    let client = slow.to(port).start();
    slow.wait_until_running(port);
    drop(client);
    slow.to(other).send_while("in-flight").assert_replay(201);
    assert_eq!(slow.executions(port), 1);
}

/// The proxy's own job: a client hangs up on a stream, and its retry gets all of it.
pub fn streams(port: u16) {
    let order = Order::taking(100);
    let body = json!({ "item": order.item, "delay_ms": order.delay_ms, "stream": true });
    let request = order.to(port).json(body.to_string());
    let client = request.start();
    order.wait_until_running(port);
    drop(client);
    let events = request.send_while("in-flight").assert_replay(200).text();
    assert!(events.contains(" 0% packed") && events.ends_with(" 100% packed\n\n"), "{events}");
    assert_eq!(order.executions(port), 1);
}
