//! A ledger that is down, slow, full or wrong never makes a request run twice.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use e2e::pool::{DATABASE, FAULTY};
use e2e::{Answer, Case, Fault, Ledger, Op, case};
use ledger_protocol::Outcome;
use testkit::{Postgres, Scratch};

use crate::samples;

case!(FAULTY, responses, a_lost_reply_does_not_block_its_own_request);
fn a_lost_reply_does_not_block_its_own_request(case: &Case) {
    for fault in [Fault::LoseReply, Fault::LoseRequest, Fault::GarbleReply, Fault::Refuse] {
        for op in [Op::Reserve, Op::Complete] {
            eprintln!("{fault:?} on {op:?}");
            let injection = case.inject_once(op, fault);
            case.assert_separate(&[case.post()]);
            injection.wait_for_strike();
        }
    }
}

case!(FAULTY, [INLINE_GATE, ROUTED, PROXY], a_reserve_that_is_never_answered_is_released);
fn a_reserve_that_is_never_answered_is_released(case: &Case) {
    let request = case.post();
    let injection = case.inject(Op::Reserve, Fault::LoseReply);
    request.send().assert_problem(503, "ledger-unavailable");
    case.wait_for_ledger(Op::Reserve, &Outcome::Won { attempt: 1, guarded: false });
    injection.lift();
    case.wait_for_ledger(Op::Release, &Outcome::Done);
    case.backend.assert_ran(0);
    case.assert_separate(&[request]);
}

case!(FAULTY, once, a_reserve_that_is_answered_late_is_released);
fn a_reserve_that_is_answered_late_is_released(case: &Case) {
    let request = case.post();
    let injection = case.inject(Op::Reserve, Fault::HoldReply);
    request.send().assert_problem(503, "ledger-unavailable");
    injection.lift();
    case.wait_for_ledger(Op::Release, &Outcome::Done);
    case.backend.assert_ran(0);
    case.assert_separate(&[request]);
}

case!(FAULTY, once, a_release_that_overtakes_its_reserve_still_wins);
fn a_release_that_overtakes_its_reserve_still_wins(case: &Case) {
    let request = case.post();
    let injection = case.inject(Op::Reserve, Fault::HoldRequest);
    request.send().assert_problem(503, "ledger-unavailable");
    case.wait_for_ledger(Op::Release, &Outcome::Done);
    injection.lift();
    case.wait_for_ledger(Op::Reserve, &Outcome::Absent);
    case.assert_separate(&[request]);
    case.backend.assert_ran(1);
}

case!(FAULTY, requests, a_client_that_leaves_during_the_reserve_blocks_nothing);
fn a_client_that_leaves_during_the_reserve_blocks_nothing(case: &Case) {
    let request = case.post();
    let injection = case.inject(Op::Reserve, Fault::HoldReply);
    let exchange = request.start();
    case.wait_for_ledger(Op::Reserve, &Outcome::Won { attempt: 1, guarded: false });
    case.hang_up(exchange);
    injection.lift();
    case.wait_for_ledger(Op::Release, &Outcome::Done);
    case.assert_separate(&[request]);
    case.backend.assert_ran(1);
}

case!(FAULTY, once, a_duplicate_waits_on_while_the_ledger_fails, { "wait": "60s" });
fn a_duplicate_waits_on_while_the_ledger_fails(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    let first = request.spawn();
    case.backend.wait_for(1);
    let duplicate = request.spawn();
    case.wait_for_ledger(Op::Reserve, &Outcome::InFlight);
    let failures = || case.stack.host().counter("ledger_calls_failed");
    let (before, injection) = (failures(), case.inject(Op::Reserve, Fault::LoseRequest));
    testkit::wait_for("more failures than a reserve has tries", || {
        (failures() > before + 3).then_some(())
    });
    injection.lift();
    latch.open();
    let response = first.join().unwrap().assert_fresh(201);
    duplicate.join().unwrap().assert_replay_of(&response);
}

/// An owner that cannot renew loses its record, and then its backend answers with `late_status`.
fn assert_old_owner_is_ignored(case: &Case, late_status: u16, write: Op) {
    let (request, renewals) = (case.post(), case.inject(Op::Renew, Fault::Refuse));
    let latch = case.backend.will_hold(Answer::status(late_status));
    let old = request.start();
    case.backend.wait_for(1);
    let new = request.send_until_it_runs().assert_fresh(201);
    assert_eq!(case.backend.execution(1).headers.get("idempotency-attempt"), Some("2"));
    renewals.lift();
    latch.open();
    assert_ne!(old.response().assert_fresh(late_status).body, new.body);
    assert!(!case.stack.proxy().journal(&case.namespace, write).is_empty(), "no {write:?} came");
    request.send().assert_replay_of(&new);
    case.backend.assert_ran(2);
}

case!(FAULTY, both, an_old_owners_complete_is_ignored, { "lease": "1s", "unknown_outcome": "retry" });
fn an_old_owners_complete_is_ignored(case: &Case) {
    assert_old_owner_is_ignored(case, 200, Op::Complete);
    case.wait_for_ledger(Op::Complete, &Outcome::NotOwner);
}

case!(FAULTY, both, an_old_owners_release_is_ignored, { "lease": "1s", "unknown_outcome": "retry" });
fn an_old_owners_release_is_ignored(case: &Case) {
    assert_old_owner_is_ignored(case, 429, Op::Release);
}

case!(FAULTY, both, a_late_complete_is_accepted_if_nobody_took_over, { "lease": "500ms" });
fn a_late_complete_is_accepted_if_nobody_took_over(case: &Case) {
    let (request, _renewals) = (case.post(), case.inject(Op::Renew, Fault::Refuse));
    let latch = case.backend.will_hold(Answer::created());
    let first = request.start();
    case.backend.wait_for(1);
    request.send_while("in-flight").assert_problem(409, "outcome-unknown");
    latch.open();
    let first = first.response().assert_fresh(201);
    request.send().assert_replay_of(&first);
}

case!(FAULTY, all, the_last_byte_waits_for_the_ledger_but_not_for_ever, { "lease": "10m" });
fn the_last_byte_waits_for_the_ledger_but_not_for_ever(case: &Case) {
    let injection = case.inject(Op::Complete, Fault::Refuse);
    let mut clients = Vec::new();
    for (index, shape) in samples::shapes(case).into_iter().enumerate() {
        case.backend.will(shape.answer.clone());
        let (started, exchange) = (Instant::now(), shape.request.start());
        clients.push((
            shape,
            std::thread::spawn(move || (exchange.try_response(), started.elapsed())),
        ));
        case.backend.wait_for(index + 1);
    }
    let mut firsts = Vec::new();
    for (shape, client) in clients {
        let (response, waited) = client.join().unwrap();
        let response = response.expect(&shape.name);
        assert!(response.whole, "{}: cut off", shape.name);
        assert!(waited > Duration::from_millis(2900), "{}: not held ({waited:?})", shape.name);
        firsts.push((shape.assert_delivered(response), shape.request));
    }
    injection.lift();
    for (first, request) in &firsts {
        request.send_while("in-flight").assert_replay_of(first);
    }
    case.backend.assert_ran(firsts.len());
}

case!(FAULTY, responses, a_dead_ledger_refuses_new_requests_and_loses_no_response);
fn a_dead_ledger_refuses_new_requests_and_loses_no_response(case: &Case) {
    let (running, refused) = (case.post(), case.post());
    let latch = case.backend.will_hold(Answer::created());
    let first = running.start();
    case.backend.wait_for(1);
    case.stack.ledger().process.kill();

    refused.send().assert_problem(503, "ledger-unavailable");
    case.backend.assert_ran(1);
    case.assert_unprotected(&case.post().path("/unprotected"));
    latch.open();
    let first = first.response().assert_fresh(201);

    case.stack.ledger().restart();
    running.send_while("in-flight").assert_replay_of(&first);
    case.assert_separate(&[refused]);
}

case!(FAULTY, all, a_ledger_failure_may_let_requests_pass, { "ledger_failure": "pass" });
fn a_ledger_failure_may_let_requests_pass(case: &Case) {
    let request = case.post().body("image/png", samples::bytes(100_000));
    let injection = case.inject(Op::Reserve, Fault::LoseRequest);
    case.assert_unprotected(&request);
    assert!(case.backend.execution(0).body == request.body_bytes());
    case.stack.host().wait_for_counter("passed_on_ledger_failure", 2);
    assert!(case.stack.host().process().log().contains("forwarding requests unprotected"));
    injection.lift();
    case.assert_separate(&[case.post()]);
}

case!(FAULTY, once, a_database_crash_loses_no_record);
fn a_database_crash_loses_no_record(case: &Case) {
    let mut postgres = Postgres::new();
    let ledger = Ledger::start(&postgres.url());
    case.stack.proxy().point_at(ledger.port);
    let (done, refused) = (case.post(), case.post());
    let first = done.send().assert_fresh(201);
    postgres.kill();
    refused.send().assert_problem(503, "ledger-unavailable");
    case.backend.assert_ran(1);
    postgres.start();
    done.send_while("ledger-unavailable").assert_replay_of(&first);
    refused.send_while("in-flight").assert_fresh(201);
    case.backend.assert_ran(2);
}

case!(FAULTY, once, sqlite_keeps_records_across_a_ledger_crash);
fn sqlite_keeps_records_across_a_ledger_crash(case: &Case) {
    let folder = Scratch::new();
    let mut ledger = Ledger::start(&format!("sqlite://{}/ledger.db", folder.path().display()));
    case.stack.proxy().point_at(ledger.port);
    let request = case.post();
    let first = request.send().assert_fresh(201);
    ledger.restart();
    request.send().assert_replay_of(&first);
}

case!(FAULTY, once, a_full_store_refuses_new_keys_and_evicts_nothing);
fn a_full_store_refuses_new_keys_and_evicts_nothing(case: &Case) {
    let ledger = Ledger::start_with("memory", |command| command.args(["--max-records", "3"]));
    case.stack.proxy().point_at(ledger.port);
    let stored = [(); 3].map(|()| case.post()).map(|it| (it.send().assert_fresh(201), it));
    for _ in 0..5 {
        case.post().send().assert_problem(503, "ledger-unavailable");
    }
    for (first, request) in stored {
        request.send().assert_replay_of(&first);
    }
    case.backend.assert_ran(3);
}

fn libfaketime() -> PathBuf {
    let folders = std::fs::read_dir("/usr/lib").unwrap().flatten().map(|entry| entry.path());
    let mut libraries = folders
        .chain(["/usr/lib", "/usr/lib64", "/usr/local/lib"].map(PathBuf::from))
        .map(|folder| folder.join("faketime/libfaketimeMT.so.1"));
    libraries.find(|path| path.exists()).expect("libfaketime: run `scripts/install-tools test`")
}

/// The minute of the day, by the ledger's own clock.
fn clock(ledger: &Ledger) -> u32 {
    let response = ledger.admin("GET", "/healthz").send();
    let time = response.headers.get("date").unwrap().split(' ').nth(4).unwrap();
    time[..2].parse::<u32>().unwrap() * 60 + time[3..5].parse::<u32>().unwrap()
}

case!(FAULTY, once, a_ledgers_clock_has_no_effect, [
    { "ttl": "10m", "unknown_outcome": "retry", "wait": "0s" },
    { "path": "/brief", "ttl": "500ms" }
]);
fn a_ledgers_clock_has_no_effect(case: &Case) {
    let ahead = Ledger::start_with(&DATABASE, |command| {
        let settings = [("FAKETIME", "+1h"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
        command.env("LD_PRELOAD", libfaketime()).envs(settings)
    });
    let on_time = case.stack.ledger().port;
    let lead = (1440 + clock(&ahead) - clock(&case.stack.ledger())) % 1440;
    assert!((58..=61).contains(&lead), "the clock is {lead} minutes ahead");

    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    let first = request.start();
    case.backend.wait_for(1);
    case.stack.proxy().point_at(ahead.port);
    request.send().assert_problem(409, "in-flight");
    case.stack.proxy().point_at(on_time);
    latch.open();
    let first = first.response().assert_fresh(201);
    case.stack.proxy().point_at(ahead.port);
    request.send().assert_replay_of(&first);

    let brief = case.post().suffix("/brief");
    brief.send().assert_fresh(201);
    case.stack.proxy().point_at(on_time);
    brief.send_until_it_runs().assert_fresh(201);
}
