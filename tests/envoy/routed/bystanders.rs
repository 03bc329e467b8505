//! What becomes of one request in the stub harms no other request.

use std::io::{self, Read};
use std::sync::mpsc;

use e2e::{Answer, Case, Change, EnvoyConfig, Latch, Ledger, Mode, Stack, plain};
use serde_json::json;
use testkit::DEADLINE;

use super::ReloadableStack;

/// Envoy closes an HTTP/2 connection on which 250 requests were cancelled within their first second.
const CANCELLATIONS: usize = 300;
const TRIES: usize = 11;

/// One worker takes every request, and observes it, so each goes through the stub to the backend.
fn start(edit: impl FnOnce(&mut EnvoyConfig)) -> Case {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["defaults"]["mode"] = json!("observe");
    });
    edit(&mut config);
    Case::new(Stack::with_one_worker(config, Ledger::start("memory")), Mode::ROUTED, "/orders")
}

/// Asserts that a request which waits for the backend throughout `disturb` gets its answer, and that
/// the stub closed no connection, on which a next request might have been.
fn assert_harmless(case: &Case, disturb: impl FnOnce()) {
    let latch = case.backend.will_hold(Answer::created());
    let bystander = case.post().start();
    case.backend.wait_for(1);
    disturb();
    latch.open();
    bystander.response().assert_fresh(201);
    let closed = "http.idempotency_stub_backend.downstream_rq_too_many_premature_resets";
    assert_eq!(case.stack.envoy().stat(closed), 0);
}

#[test]
fn clients_that_hang_up_fail_no_other_request() {
    // This backend never answers. It reports when a request arrives, and again when Envoy cancels it.
    let (report, reports) = mpsc::channel();
    let silent = plain::listen(move |mut socket| {
        let _ = socket.read(&mut [0]);
        let _ = report.send(());
        let _ = io::copy(&mut socket, &mut io::sink());
        let _ = report.send(());
    });
    let case = start(|config| {
        config.add_cluster("silent", silent);
        let route = json!({ "match": { "prefix": "/silent" }, "route": { "cluster": "silent" } });
        let host =
            &mut config.manager("idempotency-stub-backend")["route_config"]["virtual_hosts"][0];
        host["routes"].as_array_mut().unwrap().insert(0, route);
    });
    // One after the other, so that they all take the same connection for as long as it lasts.
    assert_harmless(&case, || {
        for _ in 0..CANCELLATIONS {
            let impatient = case.post().path("/silent").without_key().start();
            reports.recv_timeout(DEADLINE).expect("the request to arrive");
            drop(impatient);
            reports.recv_timeout(DEADLINE).expect("the request to be cancelled");
        }
    });
}

#[test]
fn hedges_that_lose_fail_no_other_request() {
    let case = start(|config| {
        let mut route = config.route_for_posts().clone();
        route["match"]["prefix"] = json!("/hedged");
        route["route"]["hedge_policy"] = json!({ "hedge_on_per_try_timeout": true });
        route["route"]["retry_policy"] = json!({
            "retry_on": "5xx", "num_retries": TRIES - 1, "per_try_timeout": "0.005s",
            "retry_back_off": { "base_interval": "0.001s" },
        });
        config.routes().insert(0, route);
    });
    assert_harmless(&case, || {
        for _ in 0..CANCELLATIONS / (TRIES - 1) {
            let (seen, losers) = (case.backend.count(), Latch::default());
            for _ in 1..TRIES {
                case.backend.will(Answer::created().after(&losers));
            }
            // Only the last try finds no answer queued for it, and is answered at once.
            case.post().path("/hedged").without_key().send().assert_fresh(201);
            case.backend.assert_ran(seen + TRIES);
            losers.open();
        }
    });
}

#[test]
fn a_request_that_the_filter_holds_outlasts_a_new_stub() {
    let mut stack = ReloadableStack::start();
    let latch = stack.backend.will_hold(Answer::created());
    let held = stack.post().start();
    stack.backend.wait_for(1);
    stack.proxy.reload(Change::Inner);
    // The old stub answers with GOAWAY, and some of these come to the held request's worker.
    for _ in 0..30 {
        stack.post().send().assert_fresh(201);
    }
    latch.open();
    held.response().assert_fresh(201);
}
