//! The route's retries, hedges, timeouts, mirrors and redirects come before the filter. The backend
//! runs once, and the client gets its answer and no refusal that Envoy's own tries have caused.

use e2e::{Answer, Case, Ending, case};
use testkit::wait_for;

use super::{ROUTER, by};
use crate::outcomes::assert_unknown;
use crate::samples;

// With no `wait`, only the filter's own handling of later tries makes them wait for the first.
case!(ROUTER, (once in Envoy), later_tries_end_with_the_answer_to_the_first, [
    { "path": "/conflict", "duplicate": "conflict" },
    { "path": "/unstored", "max_response_bytes": 1, "wait": "0s" },
    { "wait": "0s" }
]);
fn later_tries_end_with_the_answer_to_the_first(case: &Case) {
    let body = samples::bytes(50_000);
    let timeouts = || case.stack.envoy().stat("cluster.backend-once.upstream_rq_per_try_timeout");
    for route in ["impatient", "hedging"] {
        for (path, status) in [("", 201), ("", 502), ("/conflict", 201), ("/unstored", 201)] {
            eprintln!("{route} {path} {status}");
            let response = wait_for("an answer that no per-try timeout interrupts", || {
                let ran = case.backend.count();
                let latch = case.backend.will_hold(Answer::empty(status).body("the answer"));
                let exchange = by(route, &case.post().suffix(path).body("a/b", &body)).start();
                case.backend.wait_for(ran + 1);
                wait_for_retries(case, 3);
                let timeouts_before = timeouts();
                latch.open();
                let response = exchange.response();
                case.backend.assert_ran(ran + 1);
                assert!(case.backend.execution(ran).body == body, "the request's body changed");
                // The answer is not promised to a try that times out while it is being delivered. A
                // test cannot stop Envoy's timer, so it repeats a round that lost its answer that way.
                let was_interrupted = route == "impatient" && timeouts() > timeouts_before;
                if was_interrupted && response.status != status { None } else { Some(response) }
            });
            assert_eq!((response.status, &*response.text()), (status, "the answer"));
        }
    }
}

/// Waits until the router has made this many further retries or hedges.
fn wait_for_retries(case: &Case, count: u64) {
    let retries = || case.stack.envoy().stat("cluster.backend-once.upstream_rq_retry");
    let enough = retries() + count;
    wait_for("several tries", || (retries() >= enough).then_some(()));
}

case!(ROUTER, (once in Envoy), a_retried_error_runs_again_only_if_it_released_the_key, {
    "store_statuses": [201, 500], "release_statuses": [409, 501]
});
fn a_retried_error_runs_again_only_if_it_released_the_key(case: &Case) {
    for status in [500, 502] {
        case.backend.will(Answer::empty(status).body("it broke"));
        let response = by("retrying", &case.post()).send();
        assert_eq!((response.status, &*response.text()), (status, "it broke"));
    }
    let request = by("retrying", &case.post());
    case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
    request.send().assert_problem(502, "backend-failed");
    // The client's own retry is another request, and is told what the ledger knows.
    assert_unknown(case, &request);
    case.backend.assert_ran(3);

    let request = by("retrying", &case.post());
    [501, 409].into_iter().for_each(|status| case.backend.will(Answer::status(status)));
    let first = request.send().assert_fresh(201);
    request.send().assert_replay_of(&first);
    case.backend.assert_ran(6);
    let last = case.backend.execution(5);
    assert_eq!((&*last.body, last.headers.get("idempotency-reply")), (request.body_bytes(), None));
}

case!(ROUTER, (once in Envoy), a_route_timeout_loses_nothing);
fn a_route_timeout_loses_nothing(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    // A request that times out before it has its reservation never runs, so it is sent again.
    wait_for("a request to time out at the backend", || {
        by("timing-out", &request).send().assert_fresh(504);
        (case.backend.count() > 0).then_some(())
    });
    latch.open();
    request.send_while("in-flight").assert_replay(201);
    case.backend.assert_ran(1);
}

case!(ROUTER, (once in Envoy), aliases_of_one_path_share_a_record);
fn aliases_of_one_path_share_a_record(case: &Case) {
    let at = |prefix| by("rewriting", &case.post().path(&format!("{prefix}{}", case.path)));
    case.assert_same(&at("/v1"), &[at("/v2"), at("")]);
    let seen = case.backend.execution(0);
    assert_eq!((&seen.path, seen.headers.get("host")), (&case.path, Some("inside.test")));
}

case!(ROUTER, (once in Envoy), a_mirror_gets_each_request_as_the_client_sent_it);
fn a_mirror_gets_each_request_as_the_client_sent_it(case: &Case) {
    let request = by("mirroring", &case.post());
    assert_eq!([request.send(), request.send()].map(|it| it.is_replay()), [false, true]);
    case.backend.wait_for(3);
    let seen = [0, 1, 2].map(|index| case.backend.execution(index).headers);
    assert!(seen.iter().all(|headers| headers.get("idempotency-reply").is_none()));
    let shadows = seen.iter().filter(|headers| headers.get("host").unwrap().contains("-shadow"));
    assert_eq!(shadows.count(), 2);
}

// The copy has no peer, and a caller without a scope is told apart by that.
case!(ROUTER, (once in Envoy), a_mirror_into_the_stand_in_competes_for_the_key, {
    "wait": "30s", "scope": { "required": false }
});
fn a_mirror_into_the_stand_in_competes_for_the_key(case: &Case) {
    let request = by("mirroring-into-the-stand-in", &case.post().anonymous());
    for response in [request.send(), request.send()] {
        // The copy has another host.
        assert!(matches!(response.status, 201 | 422), "{response:?}");
    }
    case.backend.wait_for(1);
    case.backend.assert_ran(1);
}

case!(ROUTER, (once in Envoy), an_internal_redirect_meets_the_filter_again_after_the_router);
fn an_internal_redirect_meets_the_filter_again_after_the_router(case: &Case) {
    let request = by("redirecting", &case.post());
    case.backend.will(Answer::empty(303).header("location", "http://shop.test/receipt"));
    for _ in 0..2 {
        assert_eq!(request.send().status, 201);
    }
    let methods = [0, 1, 2].map(|index| case.backend.execution(index).method);
    assert_eq!(methods, ["POST", "GET", "GET"]);
    case.backend.assert_ran(3);
}

case!(ROUTER, (once in Envoy), the_backend_is_in_envoys_trace);
fn the_backend_is_in_envoys_trace(case: &Case) {
    let (trace, span) = ("80f198ee56343ba8", "e457b5a2e4d86bd1");
    let request = case.post().header("x-b3-traceid", trace).header("x-b3-spanid", span);
    request.header("x-b3-sampled", "1").send().assert_fresh(201);
    let seen = case.backend.execution(0).headers;
    assert_eq!(seen.get("x-b3-traceid"), Some(trace));
    assert!(seen.get("x-b3-spanid").is_some_and(|envoys| envoys != span), "{seen:?}");
    case.post().send().assert_fresh(201);
    assert!(case.backend.execution(1).headers.get("x-b3-traceid").is_some());
}

case!(ROUTER, (once in Envoy), only_the_clients_own_retry_is_looked_up, {
    "lookup": { "path": "/{key}", "cluster": "backend" }
});
fn only_the_clients_own_retry_is_looked_up(case: &Case) {
    let request = by("retrying", &case.post());
    case.backend.will(Answer::empty(502).body("it broke"));
    assert_eq!(request.send().text(), "it broke");
    case.backend.assert_ran(1);
    case.backend.will(Answer::status(200).header("idempotency-outcome", "executed"));
    request.send().assert_replay(200);
}

case!(ROUTER, (once in Envoy), a_later_try_takes_over_no_key_without_asking, {
    "unknown_outcome": "retry", "lease": "1s", "lookup": { "path": "/{key}", "cluster": "backend" }
});
fn a_later_try_takes_over_no_key_without_asking(case: &Case) {
    case.backend.will(Answer::empty(502).body("it broke"));
    assert_eq!(by("retrying", &case.post()).send().text(), "it broke");
    case.backend.assert_ran(1);
}

case!(ROUTER, (once in Envoy), a_try_that_follows_a_refusal_is_looked_up, {
    "lookup": { "path": "/{key}", "cluster": "backend" }
});
fn a_try_that_follows_a_refusal_is_looked_up(case: &Case) {
    let request = case.post();
    case.backend.will(Answer::status(502));
    request.send().assert_fresh(502);
    case.backend.will(Answer::status(404).header("idempotency-outcome", "not-executed"));
    case.backend.will(Answer::status(200).header("idempotency-outcome", "executed"));
    by("retrying", &request).send().assert_replay(200);
}

case!(ROUTER, (once in Envoy), a_generated_key_reaches_the_client_of_a_later_try, {
    "key": { "missing": "generate" }, "store_statuses": [500]
});
fn a_generated_key_reaches_the_client_of_a_later_try(case: &Case) {
    case.backend.will(Answer::status(500));
    let response = by("retrying", &case.post().without_key()).send();
    let key = case.backend.execution(0).headers.get("idempotency-key").unwrap().to_owned();
    assert_eq!(response.headers.get("idempotency-key"), Some(&*key));
    case.backend.assert_ran(1);
}
