//! Races, slow handlers, and clients or proxies that go away.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use e2e::pool::{FAULTY, SHARED, SHIPPED};
use e2e::{Answer, Case, EnvoyConfig, Latch, Op, Request, Response, case};
use ledger_protocol::Outcome;
use testkit::wait_for;

case!(SHARED, responses, an_instant_retry_is_a_replay, { "wait": "0s" });
fn an_instant_retry_is_a_replay(case: &Case) {
    for _ in 0..10 {
        for answer in [Answer::created(), Answer::created().chunked(), Answer::empty(201)] {
            case.backend.will(answer);
            case.assert_separate(&[case.post()]);
        }
    }
}

case!(FAULTY, both, a_hundred_racers_over_two_hosts_and_two_ledgers_run_once, { "wait": "0s" });
fn a_hundred_racers_over_two_hosts_and_two_ledgers_run_once(case: &Case) {
    let other_stack = SHARED.stack(case.mode);
    let request = case.post();
    let latch = case.backend.will_hold(Answer::created());
    let elsewhere = request.port(other_stack.host().port());
    // All bodies leave together, once every connection stands.
    let mut racers: Vec<_> = (0..50).flat_map(|_| [request.open(), elsewhere.open()]).collect();
    racers.iter_mut().for_each(|racer| racer.send_body());
    let racers = racers.into_iter().map(|racer| std::thread::spawn(|| racer.response()));
    let racers: Vec<_> = racers.collect();
    wait_for("every loser's answer", || {
        let answered = racers.iter().filter(|racer| racer.is_finished()).count();
        (answered + case.backend.count() >= 100).then_some(())
    });
    latch.open();
    let responses = racers.into_iter().map(|racer| racer.join().unwrap());
    let (winners, losers): (Vec<_>, Vec<_>) = responses.partition(|it| it.status == 201);
    case.backend.assert_ran(1);
    assert_eq!(winners.len(), 1);
    for loser in losers {
        loser.assert_problem(409, "in-flight");
    }
    request.send().assert_replay_of(&winners[0]);
    elsewhere.send().assert_replay_of(&winners[0]);
    other_stack.assert_sound();
}

case!(SHARED, all, many_keys_at_once_each_get_their_own_response);
fn many_keys_at_once_each_get_their_own_response(case: &Case) {
    let requests: Vec<_> = (0..64).map(|_| case.post()).collect();
    let all = || {
        let exchanges: Vec<_> = requests.iter().map(Request::start).collect();
        exchanges.into_iter().map(e2e::Exchange::response).collect::<Vec<_>>()
    };
    for (first, retry) in all().into_iter().zip(all()) {
        retry.assert_replay_of(&first.assert_fresh(201));
    }
    case.backend.assert_ran(64);
}

/// Starts a request and hangs up while the backend works on it.
fn hang_up(case: &Case, request: &Request, answer: Answer) -> Latch {
    let ran = case.backend.count();
    let latch = case.backend.will_hold(answer);
    let exchange = request.start();
    case.backend.wait_for(ran + 1);
    case.hang_up(exchange);
    latch
}

case!(SHARED, [DETACHED, ROUTED, PROXY], a_client_that_timed_out_gets_the_original_response, { "wait": "0s" });
fn a_client_that_timed_out_gets_the_original_response(case: &Case) {
    let request = case.post();
    let latch = hang_up(case, &request, Answer::created().body("the original"));
    request.send().assert_problem(409, "in-flight");
    latch.open();
    assert_eq!(request.send_while("in-flight").assert_replay(201).text(), "the original");
    case.backend.assert_ran(1);
}

case!(SHARED, [INLINE, INLINE_GATE], a_client_that_timed_out_inline_gets_409);
fn a_client_that_timed_out_inline_gets_409(case: &Case) {
    let request = case.post();
    hang_up(case, &request, Answer::created()).open();
    request.send_while("in-flight").assert_problem(409, "outcome-unknown");
    case.backend.assert_ran(1);
}

case!(FAULTY, both, a_handler_may_outlast_its_first_lease, {
    "lease": "3s", "unknown_outcome": "retry", "wait": "0s"
});
fn a_handler_may_outlast_its_first_lease(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    let first = request.start();
    case.backend.wait_for(1);
    // The filter renews three times in a lease, so the fourth renewal comes after the first has ended.
    wait_for("four renewals", || {
        let renewals = case.stack.proxy().journal(&case.namespace, Op::Renew).len();
        request.send().assert_problem(409, "in-flight");
        (renewals >= 4).then_some(())
    });
    latch.open();
    let first = first.response().assert_fresh(201);
    request.send().assert_replay_of(&first);
    case.backend.assert_ran(1);
}

/// Starts five duplicates of a request that is in flight, and returns once all of them are waiting.
fn waiters(case: &Case, request: &Request) -> Vec<JoinHandle<Response>> {
    let waiters = request.race(5);
    wait_for("the duplicates to ask the ledger again", || {
        assert!(waiters.iter().all(|waiter| !waiter.is_finished()), "a duplicate did not wait");
        let journal = case.stack.proxy().journal(&case.namespace, Op::Reserve);
        let refusals = journal.iter().filter(|(_, outcome)| *outcome == Outcome::InFlight).count();
        let in_progress = case.stack.host().counter("requests_in_progress");
        (refusals > waiters.len() && in_progress > 5).then_some(())
    });
    waiters
}

case!(FAULTY, both, a_waiting_duplicate_gets_the_first_response, { "wait": "50s" });
fn a_waiting_duplicate_gets_the_first_response(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    let first = request.start();
    case.backend.wait_for(1);
    let waiters = waiters(case, &request);
    latch.open();
    let first = first.response().assert_fresh(201);
    for waiter in waiters {
        waiter.join().unwrap().assert_replay_of(&first);
    }
    case.backend.assert_ran(1);
}

case!(FAULTY, all, a_waiting_duplicate_runs_if_the_first_is_released, { "wait": "50s" });
fn a_waiting_duplicate_runs_if_the_first_is_released(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::status(429)));
    let first = request.start();
    case.backend.wait_for(1);
    let waiters = waiters(case, &request);
    latch.open();
    first.response().assert_fresh(429);
    let responses: Vec<_> = waiters.into_iter().map(|waiter| waiter.join().unwrap()).collect();
    assert!(responses.iter().all(|it| it.status == 201 && it.body == responses[0].body));
    case.backend.assert_ran(2);
    assert_eq!(case.backend.execution(1).body, request.body_bytes());
}

case!(SHIPPED, once, a_duplicate_waits_only_so_long, { "wait": "1s" });
fn a_duplicate_waits_only_so_long(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    let first = request.start();
    case.backend.wait_for(1);
    let started = Instant::now();
    request.send().assert_problem(409, "in-flight");
    assert!(started.elapsed() >= Duration::from_millis(900), "the duplicate did not wait");
    latch.open();
    first.response().assert_fresh(201);
}

case!(FAULTY, both, a_proxy_crash_leaves_an_unknown_outcome, { "lease": "1s" });
fn a_proxy_crash_leaves_an_unknown_outcome(case: &Case) {
    let (done, cut) = (case.post(), case.post());
    let first = done.send().assert_fresh(201);
    let latch = case.backend.will_hold(Answer::created());
    let _exchange = cut.start();
    case.backend.wait_for(2);
    case.stack.host().process().kill();
    latch.open();
    case.stack.host().restart();
    cut.send_while("in-flight").assert_problem(409, "outcome-unknown");
    done.send().assert_replay_of(&first);
    case.backend.assert_ran(2);
}

// A route that names no timeout has Envoy's 15 seconds, which would cut a slow handler off.
case!(SHARED, (both in Envoy), a_handler_has_a_minute);
fn a_handler_has_a_minute(case: &Case) {
    case.post().send().assert_fresh(201);
    let headers = case.backend.execution(0).headers;
    let allowed = headers.get("x-envoy-expected-rq-timeout-ms").map(|ms| ms.parse().unwrap());
    assert!(allowed.is_none_or(|ms: u64| ms >= 59_000), "{headers:?}");
    // That header tells only of the last hop.
    let mut shipped = EnvoyConfig::of(case.mode);
    let timeout = shipped.route_for_posts()["route"]["timeout"].as_str().expect("a timeout");
    let seconds: u64 = timeout.trim_end_matches('s').parse().unwrap();
    assert!(seconds == 0 || seconds >= 60, "{timeout}");
}
