//! `ledger_failure: "pass"` acts on a ledger that has failed, and on nothing that only looks so.

use std::time::{Duration, Instant};

use e2e::neighbour::{self, STALL};
use e2e::pool::{FAULTY, Pool, Sharing};
use e2e::{
    Answer, Case, EnvoyConfig, Exchange, Fault, LEDGER_TOKEN, Ledger, Mode, Op, Request, Stack,
    TOKEN, case,
};
use ledger_protocol::{Command, Operation, Outcome, wire};
use serde_json::json;
use testkit::wait_for;

static STALLING: Pool = Pool::new(Sharing::Alone, |mut config| {
    neighbour::add_staller(&mut config);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("1s"));
    Stack::with_one_worker(config, Ledger::start("memory"))
})
.without_upstreams();

case!(STALLING, (both in Envoy), a_worker_that_stalls_lets_nothing_pass, { "ledger_failure": "pass" });
fn a_worker_that_stalls_lets_nothing_pass(case: &Case) {
    let requests: Vec<_> = (0..20).map(|_| case.post().without_body()).collect();
    let firsts: Vec<_> = requests.iter().map(|it| it.send_while("ledger-unavailable")).collect();
    let hog = Request::new(case.stack.host().port(), "POST", &case.path)
        .bearer(TOKEN)
        .header(STALL, "1500");
    // The worker takes on every retry, and is then kept from calling the ledger.
    let burst = Exchange::burst([&requests[..], &[hog]].concat());
    for (exchange, first) in burst.into_iter().zip(&firsts) {
        match exchange.response() {
            retry if retry.status == 503 => drop(retry.assert_problem(503, "ledger-unavailable")),
            retry => drop(retry.assert_replay_of(first)),
        }
    }
    case.backend.assert_ran(requests.len());
}

case!(STALLING, (both in Envoy), a_call_that_times_out_in_a_stall_lets_nothing_pass, { "ledger_failure": "pass" });
fn a_call_that_times_out_in_a_stall_lets_nothing_pass(case: &Case) {
    let stall = Duration::from_secs(2);
    let hog = Request::new(case.stack.host().port(), "POST", &case.path)
        .bearer(TOKEN)
        .header(STALL, stall.as_millis().to_string());
    let (ran, response) = wait_for("a stall that begins in time", || {
        let request = case.post();
        request.send_while("ledger-unavailable").assert_fresh(201);
        case.stack.host().wait_until_idle();
        let (ran, slow_reply) = (case.backend.count(), case.inject(Op::Reserve, Fault::HoldReply));
        let (started, retry) = (Instant::now(), request.start());
        slow_reply.wait_for_strike();
        hog.send().assert_problem(400, "key-missing");
        // A ledger that is silent for half of its timeout before the stall begins has really failed.
        let began_late = started.elapsed() >= stall + Duration::from_millis(500);
        let response = retry.response();
        if began_late && response.status == 201 { None } else { Some((ran, response)) }
    });
    response.assert_problem(503, "ledger-unavailable");
    case.backend.assert_ran(ran);
}

case!(FAULTY, once, a_ledger_that_stays_silent_has_failed, { "ledger_failure": "pass" });
fn a_ledger_that_stays_silent_has_failed(case: &Case) {
    let silence = [Op::Reserve, Op::Release].map(|op| case.inject(op, Fault::HoldRequest));
    // A machine so busy that the worker stalls too gets 503 first.
    case.post().send_while("ledger-unavailable").assert_fresh(201);
    drop(silence);
    case.stack.host().wait_until_idle();
}

const LARGE: usize = 16_000_000;

fn start(ledger_flags: [&str; 2]) -> Case {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("4s");
        filter["defaults"]["ledger_failure"] = json!("pass");
        filter["defaults"]["wait"] = json!("0s");
        filter["defaults"]["max_response_bytes"] = json!(LARGE);
    });
    let ledger = Ledger::start_with("memory", |command| command.args(ledger_flags));
    Case::new(Stack::start(config, ledger), Mode::ROUTED, "/orders")
}

fn batch(case: &Case, body: Vec<u8>) -> Request {
    let request = Request::new(case.stack.ledger().port, "POST", wire::BATCH_PATH);
    request.bearer(LEDGER_TOKEN).body(wire::CONTENT_TYPE, body)
}

#[test]
fn a_ledger_without_memory_for_a_replay_has_not_failed() {
    let case = start(["--max-buffer-bytes", "33554432"]);
    let request = case.post();
    case.backend.will(Answer::created().body(vec![b'x'; LARGE]));
    let first = request.send().assert_fresh(201);
    case.stack.host().wait_until_idle();
    let problem = request.json("{}").send().assert_problem(422, "fingerprint-mismatch");
    let record = problem["record"].as_str().unwrap();

    // Two callers ask for the response and do not read it.
    let mut check = Vec::new();
    wire::put_operation(&mut check, &Operation::new(record.parse().unwrap(), Command::Check));
    let mut readers = Vec::new();
    wait_for("the ledger's memory to run out", || {
        readers.push(batch(&case, check.clone()).start());
        (case.stack.ledger().check(record) == Outcome::Deferred && readers.len() > 2).then_some(())
    });
    request.send().assert_problem(503, "ledger-unavailable");
    drop(readers);
    request.send_while("ledger-unavailable").assert_replay_of(&first);
    case.backend.assert_ran(1);
}

#[test]
fn a_ledger_that_sheds_load_has_not_failed() {
    let case = start(["--max-concurrency", "1"]);
    let request = case.post();
    request.send().assert_fresh(201);
    let (probe, mut uploads) = (batch(&case, Vec::new()), Vec::new());
    wait_for("the ledger to be full", || {
        uploads.push(batch(&case, vec![0; 10]).open());
        (0..3).all(|_| probe.send().status == 503).then_some(())
    });
    request.send().assert_problem(503, "ledger-unavailable");
    case.backend.assert_ran(1);
}
