//! One ledger reply can free hundreds of requests in a single callback.

use e2e::pool::{LONE, SHARED};
use e2e::upstream::Upstream;
use e2e::{Answer, Case, Exchange, Request, Response, case};
use testkit::Signal;

use crate::outcomes::assert_turned_away;
use crate::samples;

/// Two full batches.
const REQUESTS: usize = 1000;

fn burst(request: impl Fn() -> Request) -> impl Iterator<Item = Response> {
    let requests = (0..REQUESTS).map(|_| request().without_body()).collect();
    Exchange::burst(requests).into_iter().map(Exchange::response)
}

case!(SHARED, all, a_burst_of_duplicates_is_replayed);
fn a_burst_of_duplicates_is_replayed(case: &Case) {
    let request = case.post().without_body();
    let first = request.send().assert_fresh(201);
    for response in burst(|| request.clone()) {
        response.assert_replay_of(&first);
    }
    case.backend.assert_ran(1);
}

case!(SHARED, all, a_burst_that_cannot_be_sent_is_answered);
fn a_burst_that_cannot_be_sent_is_answered(case: &Case) {
    let upstream = if case.mode.is_proxy() { Upstream::Refusing } else { Upstream::NoHost };
    for response in burst(|| case.post().via(upstream)) {
        assert_turned_away(case, upstream, response, 503);
    }
}

case!(LONE, once, a_crowd_shares_a_large_replay);
fn a_crowd_shares_a_large_replay(case: &Case) {
    let request = case.post().without_body();
    case.backend.will(Answer::created().body(samples::bytes(1_000_000)));
    let first = request.send().assert_fresh(201);
    let other = request.suffix("?other");
    let requests = (0..200).map(|n| if n % 10 == 9 { other.clone() } else { request.clone() });
    // While the ledger stands still, the retries pile up, and so reach it in large batches.
    let (host, ledger) = (case.stack.host(), case.stack.ledger());
    host.wait_until_idle();
    ledger.process.signal(Signal::STOP);
    let exchanges: Vec<_> = requests.map(|it| it.start()).collect();
    let in_progress = || host.counter("requests_in_progress");
    testkit::wait_for("the retries", || (in_progress() == 200).then_some(()));
    ledger.process.signal(Signal::CONT);
    for (n, exchange) in exchanges.into_iter().enumerate() {
        if n % 10 == 9 {
            exchange.response().assert_problem(422, "fingerprint-mismatch");
        } else {
            exchange.response().assert_replay_of(&first);
        }
    }
    case.backend.assert_ran(1);
}
