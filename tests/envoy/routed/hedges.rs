//! Several tries of one request that are in the filter at once, or that meet a failing ledger.

use std::thread::sleep;
use std::time::Duration;

use e2e::{Answer, Case, EnvoyConfig, Fault, Ledger, Mode, Op, Stack};
use serde_json::json;
use testkit::{Signal, wait_for};

fn start(hedges: bool, edit: impl FnOnce(&mut EnvoyConfig)) -> Case {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["defaults"]["ledger_failure"] = json!("pass");
    });
    let route = &mut config.routes()[0]["route"];
    route["retry_policy"] = json!({
        "retry_on": "5xx", "num_retries": 10, "per_try_timeout": if hedges { "0.02s" } else { "2s" },
        "retry_back_off": { "base_interval": "0.001s" },
    });
    route["hedge_policy"] = json!({ "hedge_on_per_try_timeout": hedges });
    edit(&mut config);
    Case::new(Stack::with_one_worker(config, Ledger::start("memory")), Mode::ROUTED, "/orders")
}

fn wait_for_tries(case: &Case, count: u64) {
    let in_progress = || case.stack.envoy().counter("requests_in_progress");
    wait_for("the tries", || (in_progress() >= count).then_some(()));
}

/// On an inline route each try's refusal is a local reply.
#[test]
fn local_replies_to_several_tries_do_not_crash_envoy() {
    let case = start(true, |config| {
        config.edit_filter(|filter| {
            filter["defaults"]["forward"]["cluster"] = json!("");
            filter["defaults"]["duplicate"] = json!("conflict");
        });
    });
    for round in 0..20 {
        let latch = case.backend.will_hold(Answer::created());
        let exchange = case.post().bearer("token").start();
        case.backend.wait_for(round + 1);
        wait_for_tries(&case, 3);
        // The first try's write and the others' questions then share a batch.
        case.stack.ledger().process.signal(Signal::STOP);
        latch.open();
        sleep(Duration::from_millis(20 * round as u64));
        case.stack.ledger().process.signal(Signal::CONT);
        assert!(matches!(exchange.response().status, 201 | 409));
        case.stack.envoy().wait_until_idle();
    }
    case.backend.assert_ran(20);
}

#[test]
fn a_hedge_that_came_before_the_first_try_had_won_gets_its_error() {
    let case = start(true, |_| ());
    case.backend.will(Answer::empty(502).body("it broke"));
    case.stack.ledger().process.signal(Signal::STOP);
    let exchange = case.post().bearer("token").start();
    wait_for_tries(&case, 11);
    case.stack.ledger().process.signal(Signal::CONT);
    let response = exchange.response();
    assert_eq!((response.status, &*response.text()), (502, "it broke"));
    case.backend.assert_ran(1);
}

#[test]
fn no_later_try_passes_once_the_request_has_run() {
    for hedges in [false, true] {
        // Hedges begin only once the first try has long been forwarded.
        let case = start(hedges, |config| {
            config.routes()[0]["route"]["retry_policy"]["per_try_timeout"] = json!("2s");
            config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("4s"));
        });
        let latch = case.backend.will_hold(Answer::created());
        let exchange = case.post().bearer("token").start();
        case.backend.wait_for(1);
        case.stack.ledger().process.signal(Signal::KILL);
        let refused = || case.stack.envoy().counter("ledger_unavailable");
        wait_for("a refused try", || (refused() > 0).then_some(()));
        latch.open();
        assert!(matches!(exchange.response().status, 201 | 503));
        case.backend.assert_ran(1);
        assert!(!case.stack.envoy().process.log().contains("lacks the routes"));
    }
}

#[test]
fn only_the_first_try_passes_a_ledger_that_has_failed() {
    // The first try must not be given up before it has passed.
    let case = start(false, |config| {
        config.routes()[0]["route"]["retry_policy"]["per_try_timeout"] = json!("60s");
    });
    case.stack.ledger().process.kill();
    case.backend.will(Answer::status(502));
    case.post().bearer("token").send().assert_problem(503, "ledger-unavailable");
    case.backend.assert_ran(1);
}

#[test]
fn hedges_do_not_each_pass_a_ledger_that_stalls() {
    let case = start(true, |config| {
        config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("2s"));
    });
    case.stack.ledger().process.signal(Signal::STOP);
    let latch = case.backend.will_hold(Answer::created());
    let exchange = case.post().bearer("token").start();
    let count = |name| case.stack.envoy().counter(name);
    wait_for("every try", || (count("passed") + count("ledger_unavailable") == 11).then_some(()));
    latch.open();
    exchange.response();
    assert!(count("passed") <= 1 && case.backend.count() <= 1, "{} passed", count("passed"));
}

#[test]
fn a_success_outlasts_a_try_that_timed_out_while_it_was_written() {
    let case = start(false, |config| {
        config.edit_filter(|filter| filter["defaults"]["duplicate"] = json!("conflict"));
    });
    let held = case.stack.proxy().inject("default", Op::Complete, Fault::HoldReply, 1);
    let exchange = case.post().bearer("token").start();
    held.wait_for_strike();
    assert_eq!(exchange.response().status, 201);
    case.backend.assert_ran(1);
}
