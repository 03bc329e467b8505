//! A lookup against other retries, a late first answer, and a ledger that fails.

use std::time::{Duration, Instant};

use e2e::pool::{FAULTY, LONE, SHARED, SHIPPED};
use e2e::{Answer, Case, EnvoyConfig, Fault, Mode, Op, Request, case, plain};
use ledger_protocol::Outcome;
use serde_json::json;
use testkit::wait_for;

use super::{OUTCOME, absent, assert_seen, found, lookup, lose, seen};

#[test]
fn of_many_racers_on_several_proxies_one_runs() {
    let denial = plain::message("HTTP/1.1 404 No", &[&format!("{OUTCOME}: not-executed")], b"");
    let books = plain::serve(move |_, _| denial.clone());
    let proxies = [Mode::ROUTED, Mode::INLINE].map(|mode| {
        let mut config = EnvoyConfig::of(mode);
        config.add_cluster("books", books);
        config.edit_filter(|filter| {
            filter["ledger"]["timeout"] = json!("30s");
            filter["defaults"]["lookup"] = lookup(json!({ "cluster": "books" }));
            filter["defaults"]["wait"] = json!("1m");
        });
        Case::start(config, "/orders")
    });
    let (case, ports) = (&proxies[0], proxies.each_ref().map(|it| it.stack.host().port()));
    for round in 1..=5 {
        let request = lose(case, case.post());
        let racers: Vec<_> = ports.iter().flat_map(|port| request.port(*port).race(16)).collect();
        let responses = racers.into_iter().map(|it| it.join().unwrap());
        let (replays, mut fresh): (Vec<_>, Vec<_>) = responses.partition(|it| it.is_replay());
        assert_eq!(fresh.len(), 1, "{fresh:?}");
        let first = fresh.remove(0).assert_fresh(201);
        replays.into_iter().for_each(|it| drop(it.assert_replay_of(&first)));
        case.backend.assert_ran(2 * round);
    }
}

fn wait_for_askers(case: &Case, count: usize) {
    wait_for("the retries to meet the unknown attempt", || {
        let journal = case.stack.proxy().journal(&case.namespace, Op::Reserve);
        let met = journal.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Unsettled(_)));
        (met.count() >= count).then_some(())
    });
}

case!(LONE, both, a_worker_asks_once_at_a_time_and_once_a_second, { "lookup": lookup(json!({})) });
fn a_worker_asks_once_at_a_time_and_once_a_second(case: &Case) {
    let (request, started) = (lose(case, case.post()), Instant::now());
    for _ in 0..3 {
        case.backend.will(Answer::status(500));
        request.send().assert_problem(409, "in-flight");
    }
    assert!(started.elapsed() >= Duration::from_secs(2));

    // The retry that asked leaves, and those behind it get the answer.
    let (latch, first) = (case.backend.will_hold(found()), request.start());
    case.backend.wait_for(5);
    let racers = request.race(20);
    wait_for_askers(case, 24);
    drop(first);
    latch.open();
    racers.into_iter().for_each(|it| drop(it.join().unwrap().assert_replay(200)));
    assert_seen(case, 1, 4);
    case.stack.host().wait_until_idle();
}

/// A request that the backend is still working on, whose lease has ended.
fn outlasting_its_lease(case: &Case, request: &Request) -> (e2e::Latch, e2e::Exchange) {
    let first = (case.backend.will_hold(Answer::created()), request.start());
    case.backend.wait_for(1);
    let (reserve, _) = case.stack.proxy().journal(&case.namespace, Op::Reserve).remove(0);
    let record = reserve.record.to_string();
    wait_for("the lease to end", || {
        (case.stack.ledger().check(&record) == Outcome::Unknown).then_some(())
    });
    first
}

case!(FAULTY, both, a_late_first_answer_beats_a_stale_lookup, { "lease": "1s", "lookup": lookup(json!({})) });
fn a_late_first_answer_beats_a_stale_lookup(case: &Case) {
    let (_no_renewal, request) = (case.inject(Op::Renew, Fault::Refuse), case.post());
    let (work, first) = outlasting_its_lease(case, &request);
    let (answer, retry) = (case.backend.will_hold(absent()), request.start());
    case.backend.wait_for(2);
    work.open();
    let first = first.response().assert_fresh(201);
    case.wait_for_ledger(Op::Complete, &Outcome::Done);
    answer.open();
    retry.response().assert_replay_of(&first);
    assert_seen(case, 1, 1);
}

case!(SHIPPED, once, an_answer_about_an_earlier_attempt_changes_nothing, {
    "lookup": lookup(json!({})), "wait": "0s"
});
fn an_answer_about_an_earlier_attempt_changes_nothing(case: &Case) {
    let elsewhere = SHARED.stack(Mode::DETACHED).envoy().port;
    for (round, stale) in [absent(), found()].into_iter().enumerate() {
        let request = lose(case, case.post());
        let (latch, slow) = (case.backend.will_hold(stale), request.start());
        case.backend.wait_for(4 * round + 2);
        case.backend.will(absent());
        lose(case, request.port(elsewhere));
        latch.open();
        let problem = slow.response().assert_problem(409, "in-flight");
        assert_eq!(
            case.stack.ledger().check(problem["record"].as_str().unwrap()),
            Outcome::Unknown
        );
    }
    assert_seen(case, 4, 4);
}

case!(FAULTY, once, a_finding_is_given_only_once_it_is_stored, {
    "lookup": lookup(json!({})), "ledger_failure": "pass"
});
fn a_finding_is_given_only_once_it_is_stored(case: &Case) {
    let request = lose(case, case.post());
    let refusal = case.inject(Op::Confirm, Fault::Refuse);
    case.backend.will(found());
    request.send().assert_problem(503, "ledger-unavailable");
    refusal.lift();
    let _lost = case.inject_once(Op::Confirm, Fault::LoseReply);
    case.backend.will(found());
    request.send().assert_replay(200);
    assert_seen(case, 1, 2);
}

case!(SHIPPED, once, retry_asks_before_it_takes_over, {
    "lookup": lookup(json!({})), "unknown_outcome": "retry", "lease": "3s", "wait": "30s"
});
fn retry_asks_before_it_takes_over(case: &Case) {
    let request = lose(case, case.post());
    case.backend.will(found());
    request.send().assert_replay(200);
    let request = lose(case, case.post());
    case.backend.will(Answer::status(500));
    request.send().assert_fresh(201);
    assert_eq!(seen(case, "POST")[2].headers.get("idempotency-attempt"), Some("2"));
    assert_seen(case, 3, 2);
}
