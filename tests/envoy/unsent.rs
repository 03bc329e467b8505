//! Requests that set out for the backend and never reached it. Their keys are free wherever Envoy
//! can show that.

use std::io::Read;
use std::sync::mpsc;

use e2e::pool::{LONE, SHARED};
use e2e::upstream::Upstream;
use e2e::{Answer, Case, EnvoyConfig, Ledger, Mode, Stack, case, paths, plain};
use testkit::{DEADLINE, wait_for};

use crate::outcomes::{assert_lost, assert_never_sent, assert_unknown};

case!(SHARED, responses, a_stream_that_the_server_refused_lets_the_retry_run, { "release_statuses": [] });
fn a_stream_that_the_server_refused_lets_the_retry_run(case: &Case) {
    assert_never_sent(case, Upstream::RefusedStream, 503);
    assert_never_sent(case, Upstream::GoingAway, 503);
}

case!(SHARED, [DETACHED, ROUTED], a_refused_stream_frees_the_key_of_a_direct_call_too, [
    { "hosts": ["refusing.test"], "forward": { "cluster": "refused_stream" }, "fingerprint": false },
    { "fingerprint": false }
]);
fn a_refused_stream_frees_the_key_of_a_direct_call_too(case: &Case) {
    let request = case.post();
    request.header("host", "refusing.test").send().assert_fresh(503);
    case.assert_separate(&[request]);
}

/// Calls `meanwhile` while another request has the only connection to the backend.
fn while_busy(case: &Case, meanwhile: impl FnOnce()) {
    let (ran, latch) = (case.backend.count(), case.backend.will_hold(Answer::created()));
    let busy = case.post().via(Upstream::Narrow).start();
    case.backend.wait_for(ran + 1);
    meanwhile();
    latch.open();
    busy.response().assert_fresh(201);
}

fn wait_until_queued(case: &Case, requests: u64) {
    let queued = || case.stack.envoy().stat("cluster.narrow.upstream_rq_pending_active");
    wait_for("the queue to change", || (queued() == requests).then_some(()));
}

case!(LONE, [INLINE, DETACHED], a_request_that_times_out_in_the_queue_lets_the_retry_run);
fn a_request_that_times_out_in_the_queue_lets_the_retry_run(case: &Case) {
    let request = case.post();
    while_busy(case, || drop(request.via(Upstream::ImpatientNarrow).send().assert_fresh(504)));
    case.assert_separate(&[request]);
    case.backend.assert_ran(2);

    // Once it has a connection, the same timeout proves nothing.
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    assert_lost(case, request.via(Upstream::ImpatientNarrow).send(), 504);
    latch.open();
    case.backend.wait_for(3);
    assert_unknown(case, &request);
}

case!(LONE, (all in Envoy), a_client_that_leaves_the_queue_blocks_nothing);
fn a_client_that_leaves_the_queue_blocks_nothing(case: &Case) {
    let request = case.post();
    while_busy(case, || {
        let exchange = request.via(Upstream::Narrow).start();
        wait_until_queued(case, 1);
        drop(exchange);
        case.wait_for_access_log(1);
    });
    // A detached call keeps its place in the queue.
    let retry = request.send_while("in-flight");
    assert_eq!((retry.status, retry.is_replay()), (201, case.mode.is_detached()));
    case.backend.assert_ran(2);
}

// Envoy words this timeout alike whether or not the call had a connection.
case!(LONE, [DETACHED, ROUTED], a_forward_timeout_in_the_queue_is_unknown, [
    { "path": "/brief", "forward": { "timeout": "1s" } },
    {}
]);
fn a_forward_timeout_in_the_queue_is_unknown(case: &Case) {
    let request = case.post().suffix("/brief");
    while_busy(case, || {
        request.via(Upstream::Narrow).send().assert_problem(502, "backend-failed");
        wait_until_queued(case, 0);
    });
    assert_unknown(case, &request);
    case.backend.assert_ran(1);
}

// Envoy has no address of its own on such a connection, just as for a request that is queued.
#[test]
fn a_request_to_a_unix_socket_is_not_taken_for_queued() {
    let folder = testkit::Scratch::new();
    let path = folder.path().join("backend.sock");
    let backend = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let (mut config, ledger) = (EnvoyConfig::of(Mode::INLINE), Ledger::start("memory"));
    let endpoint =
        &mut config.cluster("backend")["load_assignment"]["endpoints"][0]["lb_endpoints"][0];
    endpoint["endpoint"]["address"] = serde_json::json!({ "pipe": { "path": path } });
    config.routes()[0]["route"]["timeout"] = "2s".into();
    config.point("ledger", ledger.port);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = "30s".into());
    let case = Case::new(Stack::of(e2e::Envoy::start(config), ledger), Mode::INLINE, "/orders");
    for hangs_up in [true, false] {
        let request = case.post();
        let exchange = request.start();
        let (mut socket, _) = backend.accept().unwrap();
        assert_ne!(socket.read(&mut [0; 4096]).unwrap(), 0);
        if hangs_up {
            drop(exchange)
        } else {
            drop(exchange.response().assert_fresh(504))
        }
        request.send_while("in-flight").assert_problem(409, "outcome-unknown");
    }
}

#[test]
fn envoy_closes_an_idle_connection_to_the_backend() {
    let (closed, on_close) = mpsc::channel();
    let backend = plain::listen(move |mut socket| {
        assert_ne!(socket.read(&mut [0; 4096]).unwrap(), 0);
        std::io::Write::write_all(&mut socket, &plain::message("HTTP/1.1 201 Created", &[], b""))
            .unwrap();
        closed.send(socket.read_to_end(&mut Vec::new()).is_ok()).unwrap();
    });
    let (mut config, ledger) = (EnvoyConfig::of(Mode::ROUTED), Ledger::start("memory"));
    config.point("backend", backend);
    config.point("ledger", ledger.port);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = "30s".into());
    let case = Case::new(Stack::of(e2e::Envoy::start(config), ledger), Mode::ROUTED, "/orders");
    case.post().without_body().send().assert_fresh(201);
    assert_eq!(on_close.recv_timeout(DEADLINE), Ok(true));
    assert_eq!(case.stack.envoy().stat("cluster.backend.upstream_cx_idle_timeout"), 1);
}

/// Gunicorn keeps a connection for two seconds, and Node, Uvicorn and Apache for five.
#[test]
fn every_shipped_backend_cluster_closes_before_common_servers_do() {
    for file in [
        "envoy/envoy.yaml",
        "envoy/inline.yaml",
        "envoy/examples/payments.yaml",
        "envoy/compose/clusters.yaml",
    ] {
        let text = std::fs::read_to_string(paths::repository(file)).unwrap();
        let backend = text.split_once("- name: backend\n").map_or(&*text, |(_, rest)| rest);
        let options = backend.split("load_assignment").next().unwrap();
        assert!(options.contains("{ idle_timeout: 1s }"), "{file}");
    }
}
