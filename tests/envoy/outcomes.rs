//! What each way of failing proves: that the request did not run, or nothing.

use std::time::{Duration, Instant};

use e2e::pool::{SHARED, SHIPPED};
use e2e::upstream::Upstream;
use e2e::{Answer, Case, Ending, Request, Response, case};
use ledger_protocol::Outcome;

/// Sends a new request that the backend gives `answer` to.
pub fn answered(case: &Case, answer: Answer, status: u16) -> (Request, Response) {
    let request = case.post();
    case.backend.will(answer);
    let response = request.send().assert_fresh(status);
    (request, response)
}

#[track_caller]
pub fn assert_unknown(case: &Case, request: &Request) {
    let ran = case.backend.count();
    let problem = request.send().assert_problem(409, "outcome-unknown");
    assert!(problem["detail"].as_str().unwrap().contains("new key"), "{problem}");
    assert_eq!(case.stack.ledger().check(problem["record"].as_str().unwrap()), Outcome::Unknown);
    case.backend.assert_ran(ran);
}

/// Envoy's own reply when inline; the filter's when detached.
#[track_caller]
pub fn assert_lost(case: &Case, response: Response, inline_status: u16) {
    if case.mode.is_detached() {
        assert!(response.assert_problem(502, "backend-failed")["record"].is_string());
    } else {
        response.assert_fresh(inline_status);
    }
}

case!(SHARED, responses, a_refusal_by_the_backend_lets_the_retry_run);
fn a_refusal_by_the_backend_lets_the_retry_run(case: &Case) {
    for status in [400, 404, 429] {
        case.assert_separate(&[answered(case, Answer::status(status), status).0]);
    }
    case.assert_separate(&[answered(case, Answer::status(503).header("retry-after", "1"), 503).0]);
    // A released key is free for a corrected request too.
    case.assert_separate(&[answered(case, Answer::empty(422), 422).0.json("{}")]);
}

case!(SHARED, responses, a_server_error_or_a_timeout_from_the_backend_is_unknown);
fn a_server_error_or_a_timeout_from_the_backend_is_unknown(case: &Case) {
    for status in [408, 499, 500, 501, 502, 503, 504] {
        assert_unknown(case, &answered(case, Answer::status(status), status).0);
    }
}

case!(SHIPPED, once, a_route_chooses_what_is_stored_and_released, {
    "store_statuses": [201, 402], "release_statuses": ["400-499", 502]
});
fn a_route_chooses_what_is_stored_and_released(case: &Case) {
    let (request, first) = answered(case, Answer::status(402), 402);
    request.send().assert_replay_of(&first);
    for status in [404, 502] {
        case.assert_separate(&[answered(case, Answer::status(status), status).0]);
    }
    for status in [200, 500] {
        assert_unknown(case, &answered(case, Answer::status(status), status).0);
    }
}

case!(SHIPPED, once, an_empty_release_list_releases_no_answer, { "release_statuses": [] });
fn an_empty_release_list_releases_no_answer(case: &Case) {
    assert_unknown(case, &answered(case, Answer::status(400), 400).0);
    assert_unknown(case, &answered(case, Answer::status(503).header("retry-after", "1"), 503).0);
}

case!(SHARED, responses, a_reset_after_the_request_is_unknown, { "release_statuses": ["400-599"] });
fn a_reset_after_the_request_is_unknown(case: &Case) {
    // The list holds Envoy's own 503, to show that only the backend's statuses release.
    for request in [case.post(), case.post().via(Upstream::Http2)] {
        case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
        assert_lost(case, request.send(), 503);
        assert_unknown(case, &request);
    }
    case.backend.assert_ran(2);
}

case!(SHARED, [INLINE, DETACHED], a_route_timeout_is_unknown);
fn a_route_timeout_is_unknown(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    assert_lost(case, request.via(Upstream::Impatient).send(), 504);
    latch.open();
    case.backend.wait_for(1);
    assert_unknown(case, &request);
}

case!(SHARED, [DETACHED, ROUTED, PROXY], a_forward_timeout_is_unknown, { "forward": { "timeout": "1s" } });
fn a_forward_timeout_is_unknown(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    request.send().assert_problem(502, "backend-failed");
    latch.open();
    case.backend.wait_for(1);
    assert_unknown(case, &request);
}

case!(SHARED, (responses in Envoy), a_reset_behind_a_second_proxy_is_unknown);
fn a_reset_behind_a_second_proxy_is_unknown(case: &Case) {
    let request = case.post();
    case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
    request.via(Upstream::SecondProxy).send().assert_fresh(503);
    assert_unknown(case, &request);
    case.backend.assert_ran(1);
}

case!(SHARED, (responses in Envoy), a_timeout_behind_a_second_proxy_is_unknown);
fn a_timeout_behind_a_second_proxy_is_unknown(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    request.via(Upstream::ImpatientSecondProxy).send().assert_fresh(504);
    latch.open();
    case.backend.wait_for(1);
    assert_unknown(case, &request);
}

case!(SHARED, (responses in Envoy), a_refused_retry_proves_nothing_about_the_first_attempt);
fn a_refused_retry_proves_nothing_about_the_first_attempt(case: &Case) {
    let request = case.post();
    case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
    assert_lost(case, request.via(Upstream::RetriedThenRefusing).send(), 503);
    assert_unknown(case, &request);
    case.backend.assert_ran(1);
}

/// Envoy answers for an upstream that takes nothing, unless it will not even start the filter's call.
/// In the proxy, nobody but the engine is there to answer.
#[track_caller]
pub fn assert_turned_away(case: &Case, upstream: Upstream, response: Response, status: u16) {
    if case.mode.is_proxy() || (case.mode.is_routed() && upstream == Upstream::NoHost) {
        response.assert_problem(status, "overloaded");
    } else {
        response.assert_fresh(status);
    }
}

#[track_caller]
pub fn assert_never_sent(case: &Case, upstream: Upstream, status: u16) {
    for request in [case.post(), case.post().without_body()] {
        let ran = case.backend.count();
        assert_turned_away(case, upstream, request.via(upstream).send(), status);
        case.backend.assert_ran(ran);
        case.assert_separate(&[request]);
    }
    case.post().path("/unprotected").via(upstream).send().assert_fresh(status);
}

case!(SHARED, responses, a_refused_connection_lets_the_retry_run, { "release_statuses": [] });
fn a_refused_connection_lets_the_retry_run(case: &Case) {
    assert_never_sent(case, Upstream::Refusing, 503);
}

case!(SHARED, (responses in Envoy), no_healthy_host_lets_the_retry_run, { "release_statuses": [] });
fn no_healthy_host_lets_the_retry_run(case: &Case) {
    assert_never_sent(case, Upstream::NoHost, 503);
}

case!(SHARED, (all in Envoy), a_later_filters_refusal_lets_the_retry_run, { "store_statuses": ["200-499"] });
fn a_later_filters_refusal_lets_the_retry_run(case: &Case) {
    assert_never_sent(case, Upstream::Forbidden, 403);
}

case!(SHIPPED, once, a_completed_record_lasts_for_its_ttl, { "ttl": "1s" });
fn a_completed_record_lasts_for_its_ttl(case: &Case) {
    let (request, started) = (case.post(), Instant::now());
    request.send().assert_fresh(201);
    request.send_until_it_runs().assert_fresh(201);
    assert!(started.elapsed() >= Duration::from_secs(1), "it ran again before its ttl ended");
    assert_eq!(case.backend.execution(1).headers.get("idempotency-attempt"), None);
}

case!(SHIPPED, once, an_unknown_record_lasts_for_its_ttl, { "unknown_ttl": "1s", "lease": "500ms" });
fn an_unknown_record_lasts_for_its_ttl(case: &Case) {
    let started = Instant::now();
    let (request, _) = answered(case, Answer::status(502), 502);
    request.send_until_it_runs().assert_fresh(201);
    assert!(started.elapsed() >= Duration::from_secs(1), "it ran again before its ttl ended");
}

case!(SHARED, both, exactly_one_racer_takes_over, { "unknown_outcome": "retry", "lease": "2s", "wait": "0s" });
fn exactly_one_racer_takes_over(case: &Case) {
    let started = Instant::now();
    let (request, _) = answered(case, Answer::status(502), 502);
    let latch = case.backend.will_hold(Answer::created());
    let mut racers = Vec::new();
    while case.backend.count() < 2 {
        assert!(started.elapsed() < testkit::DEADLINE, "nobody took over");
        racers.extend(request.race(5));
        std::thread::sleep(Duration::from_millis(250));
    }
    assert!(started.elapsed() >= Duration::from_secs(2), "a racer took over under a live lease");
    latch.open();
    let responses = racers.into_iter().map(|racer| racer.join().unwrap());
    let winners: Vec<_> = responses.filter(|it| it.status != 409 && !it.is_replay()).collect();
    assert_eq!(winners.len(), 1, "{winners:?}");
    request.send().assert_replay_of(&winners[0]);
    case.backend.assert_ran(2);
    assert_eq!(case.backend.execution(0).headers.get("idempotency-attempt"), None);
    assert_eq!(case.backend.execution(1).headers.get("idempotency-attempt"), Some("2"));
}

case!(SHIPPED, once, a_released_takeover_leaves_the_first_attempt_unknown, [
    { "hosts": ["retry.test"], "unknown_outcome": "retry", "lease": "500ms", "fingerprint": false },
    { "lease": "500ms", "fingerprint": false }
]);
fn a_released_takeover_leaves_the_first_attempt_unknown(case: &Case) {
    let (request, _) = answered(case, Answer::status(502), 502);
    case.backend.will(Answer::status(429));
    request.header("host", "retry.test").send_until_it_runs().assert_fresh(429);
    assert_unknown(case, &request);
}

case!(SHARED, [DETACHED, ROUTED], a_call_past_the_inner_listener_settles_by_the_same_table, [
    { "hosts": ["refusing.test"], "forward": { "cluster": "refusing" }, "fingerprint": false },
    { "hosts": ["no-host.test"], "forward": { "cluster": "no_host" }, "fingerprint": false },
    { "forward": { "cluster": "backend" }, "fingerprint": false }
]);
fn a_call_past_the_inner_listener_settles_by_the_same_table(case: &Case) {
    let request = case.post();
    request.header("host", "refusing.test").send().assert_fresh(503);
    request.header("host", "no-host.test").send().assert_problem(503, "overloaded");
    case.assert_separate(&[request]);

    let request = case.post();
    case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
    request.send().assert_problem(502, "backend-failed");
    assert_unknown(case, &request);
}
