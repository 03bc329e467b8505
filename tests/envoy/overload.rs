//! Workers at their limits. Each refusal is read while the stall is still in force, which shows
//! that it does not wait for the stall to end.

use e2e::pool::{Pool, Sharing};
use e2e::{Answer, Case, Exchange, Fault, Injection, Latch, Ledger, Op, Request, Stack, case};
use serde_json::json;
use testkit::wait_for;

const WORKERS: u64 = e2e::Envoy::WORKERS;
const MAX_REQUESTS: u64 = 4;
const MAX_BYTES: u64 = 250_000;
/// Two fit in a worker, and three do not.
const LARGE: usize = 100_000;

static TIGHT: Pool = Pool::new(Sharing::Alone, |mut config| {
    // Gives each new connection to the worker that has the fewest, so all fill up evenly.
    config.listener("front")["connection_balance_config"] = json!({ "exact_balance": {} });
    config.edit_filter(|filter| {
        filter["limits"] = json!({ "max_requests": MAX_REQUESTS, "max_buffered_bytes": MAX_BYTES });
        filter["defaults"]["max_request_bytes"] = json!(MAX_BYTES);
        filter["defaults"]["max_response_bytes"] = json!(MAX_BYTES);
        filter["routes"] = json!([
            { "path": "/open", "enabled": false },
            { "path": "/passing", "ledger_failure": "pass" },
            { "path": "/{*rest}" },
        ]);
    });
    Stack::with_fault_proxy(config, Ledger::start("memory"))
})
.without_upstreams();

fn inject(case: &Case, op: Op, fault: Fault) -> Injection {
    case.stack.proxy().inject("default", op, fault, usize::MAX)
}

fn large(case: &Case) -> Request {
    case.post().body("application/octet-stream", vec![b'x'; LARGE])
}

/// Starts this many requests on every worker, and waits until all are admitted.
fn fill(case: &Case, each: u64, request: fn(&Case) -> Request) -> Vec<(Request, Exchange)> {
    wait_until_empty(case);
    let start = |count| {
        let request = request(case);
        let exchange = request.start();
        case.stack.host().wait_for_counter("requests_in_progress", count);
        (request, exchange)
    };
    (1..=each * WORKERS).map(start).collect()
}

fn wait_until_empty(case: &Case) {
    case.stack.host().wait_until_idle();
    // The proxy gives connections to its workers in turn, however many each has open.
    if !case.mode.is_proxy() {
        let connections = || case.stack.envoy().stat("http.front.downstream_cx_active");
        wait_for("the connections to close", || (connections() == 0).then_some(()));
    }
}

/// Asserts that `excess` is refused while other routes work. Once `recover` has been called, it and
/// every admitted request must run once.
fn assert_refused_until(
    case: &Case,
    admitted: Vec<(Request, Exchange)>,
    excess: &Request,
    recover: impl FnOnce(),
) {
    let runs = admitted.len() + 2;
    for _ in 0..20 {
        excess.send().assert_problem(503, "overloaded");
    }
    assert!(case.stack.host().counter("buffered_bytes") <= MAX_BYTES * WORKERS);
    large(case).path("/open").send().assert_fresh(201);
    recover();
    for (request, exchange) in admitted {
        let first = exchange.response().assert_fresh(201);
        request.send_while("overloaded").assert_replay_of(&first);
    }
    excess.send().assert_fresh(201);
    case.backend.assert_ran(runs);
    wait_until_empty(case);
}

/// Has the backend hold this many requests from every worker.
fn hold_backend(case: &Case, each: u64, answer: &Answer) -> Latch {
    let latch = Latch::default();
    (0..each * WORKERS).for_each(|_| case.backend.will(answer.clone().after(&latch)));
    latch
}

case!(TIGHT, both, a_slow_backend_fills_a_worker);
fn a_slow_backend_fills_a_worker(case: &Case) {
    let latch = hold_backend(case, MAX_REQUESTS, &Answer::created());
    let admitted = fill(case, MAX_REQUESTS, Case::post);
    case.backend.wait_for(admitted.len());
    assert_refused_until(case, admitted, &case.post(), || latch.open());
}

case!(TIGHT, once, a_stalled_ledger_fills_a_worker);
fn a_stalled_ledger_fills_a_worker(case: &Case) {
    let stall = inject(case, Op::Reserve, Fault::HoldRequest);
    let admitted = fill(case, MAX_REQUESTS, Case::post);
    case.backend.assert_ran(0);
    assert_refused_until(case, admitted, &case.post(), || stall.lift());
}

case!(TIGHT, both, unacknowledged_writes_fill_a_worker);
fn unacknowledged_writes_fill_a_worker(case: &Case) {
    let refusal = inject(case, Op::Complete, Fault::Refuse);
    let admitted = fill(case, MAX_REQUESTS, Case::post);
    case.backend.wait_for(admitted.len());
    assert_refused_until(case, admitted, &case.post(), || refusal.lift());
}

case!(TIGHT, [INLINE_GATE, ROUTED, PROXY], bodies_that_wait_for_the_ledger_fill_a_worker);
fn bodies_that_wait_for_the_ledger_fill_a_worker(case: &Case) {
    let stall = inject(case, Op::Reserve, Fault::HoldRequest);
    let admitted = fill(case, 2, large);
    let held = || case.stack.host().counter("buffered_bytes") as usize;
    wait_for("the bodies to be counted", || (held() > admitted.len() * LARGE).then_some(()));
    assert_refused_until(case, admitted, &large(case), || stall.lift());
}

// Envoy keeps what a slow backend has not read, even after the client has left.
case!(TIGHT, once, bodies_that_wait_for_the_backend_fill_a_worker);
fn bodies_that_wait_for_the_backend_fill_a_worker(case: &Case) {
    let latch = hold_backend(case, 2, &Answer::created());
    let admitted = fill(case, 2, large);
    case.backend.wait_for(admitted.len());
    assert_refused_until(case, admitted, &large(case), || latch.open());
}

/// Each worker has places for more of the largest responses than it has room to store.
static CRAMPED: Pool = Pool::new(Sharing::Alone, |mut config| {
    config.listener("front")["connection_balance_config"] = json!({ "exact_balance": {} });
    config.edit_filter(|filter| {
        filter["limits"] = json!({ "max_buffered_bytes": MAX_BYTES });
        filter["defaults"]["max_request_bytes"] = json!(MAX_BYTES);
        filter["defaults"]["max_response_bytes"] = json!(MAX_BYTES);
        filter["routes"] = json!([{ "path": "/{*rest}" }]);
    });
    Stack::with_fault_proxy(config, Ledger::start("memory"))
})
.without_upstreams();

case!(CRAMPED, both, responses_past_eight_times_the_limit_are_delivered_but_not_stored);
fn responses_past_eight_times_the_limit_are_delivered_but_not_stored(case: &Case) {
    let body = vec![b'r'; 2 * LARGE];
    let latch = hold_backend(case, 12, &Answer::empty(201).body(&body));
    let refusal = inject(case, Op::Complete, Fault::Refuse);
    let admitted = fill(case, 12, Case::post);
    let settled = || {
        let host = case.stack.host();
        host.counter("settled_completed") + host.counter("settled_completed_without_body")
    };
    let all_settled = settled() + admitted.len() as u64;
    let read = |(request, exchange): (Request, Exchange)| {
        (request, std::thread::spawn(|| exchange.response()))
    };
    let readers: Vec<_> = admitted.into_iter().map(read).collect();
    latch.open();
    wait_for("every response to be judged", || (settled() == all_settled).then_some(()));
    case.post().send().assert_problem(503, "overloaded");

    refusal.lift();
    case.stack.host().wait_until_idle();
    let (runs, mut stored) = (readers.len(), 0);
    for (request, reader) in readers {
        let first = reader.join().unwrap().assert_fresh(201);
        assert!(first.body == body, "the first client got {first:?}");
        let retry = request.send();
        if retry.is_replay() {
            retry.assert_replay_of(&first);
            stored += 1;
        } else {
            retry.assert_problem(409, "response-not-stored");
        }
    }
    assert!((3 * WORKERS..=9 * WORKERS).contains(&stored), "{stored} responses were stored");
    case.backend.assert_ran(runs);
}

case!(
    TIGHT,
    [INLINE_GATE, ROUTED, PROXY],
    a_worker_that_a_dead_store_has_filled_still_passes_where_it_may
);
fn a_worker_that_a_dead_store_has_filled_still_passes_where_it_may(case: &Case) {
    wait_until_empty(case);
    let failed = case.stack.host().counter("ledger_calls_failed");
    let outage = [Op::Reserve, Op::Release].map(|op| inject(case, op, Fault::Refuse));
    // Each leaves a release behind, which keeps its place for as long as the store is down.
    for _ in 0..2 * MAX_REQUESTS * WORKERS {
        case.post().path("/passing").send().assert_fresh(201);
    }
    assert!(case.stack.host().counter("ledger_calls_failed") > failed);
    drop(outage);
    wait_until_empty(case);
}

static IMPATIENT: Pool = Pool::new(Sharing::Alone, |mut config| {
    config.edit_filter(|filter| filter["limits"] = json!({ "body_timeout": "200ms" }));
    Stack::start(config, Ledger::start("memory"))
})
.without_upstreams();

case!(IMPATIENT, requests, an_upload_that_stalls_loses_its_place);
fn an_upload_that_stalls_loses_its_place(case: &Case) {
    let request = case.post();
    request.open().response().assert_problem(408, "request-timeout");
    case.stack.host().wait_until_idle();
    case.backend.assert_ran(0);
    request.send_while("request-timeout").assert_fresh(201);
}
