//! `mode: "observe"` changes nothing for clients, and counts what `enforce` would have done.

use e2e::pool::{FAULTY, LONE, SHARED};
use e2e::{Answer, Case, Ending, Fault, Op, case};
use ledger_protocol::Outcome;

use crate::samples;

case!(FAULTY, [INLINE_GATE, ROUTED, PROXY], observing_counts_what_would_have_happened, { "mode": "observe" });
fn observing_counts_what_would_have_happened(case: &Case) {
    let counted = |name: &str, request: e2e::Request| {
        let name = format!("observed_{name}");
        let before = case.stack.host().counter(&name);
        request.send().assert_fresh(201);
        case.stack.host().wait_for_counter(&name, before + 1);
    };
    let request = case.post();
    request.send().assert_fresh(201);
    case.wait_for_ledger(Op::Complete, &Outcome::Done);
    counted("replayed", request.clone());
    counted("fingerprint_mismatch", request.json("{}"));
    counted("key_missing", request.without_key());
    counted("key_malformed", request.key("\"open"));
    counted("request_too_large", request.json(samples::bytes(1_100_000)));

    let (slow, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    let won = || case.stack.proxy().journal(&case.namespace, Op::Reserve).len();
    let (reserves, first) = (won(), slow.start());
    case.backend.wait_for(7);
    testkit::wait_for("the slow request's reserve", || (won() > reserves).then_some(()));
    counted("in_flight", slow);
    latch.open();
    first.response().assert_fresh(201);
    case.backend.assert_ran(8);
}

case!(FAULTY, once, observing_notices_an_event_stream_that_would_be_buffered, { "mode": "observe" });
fn observing_notices_an_event_stream_that_would_be_buffered(case: &Case) {
    let events = Answer::empty(200).header("content-type", "Text/Event-Stream; charset=utf-8");
    case.backend.will(events.body("data: 1\n\n").chunked());
    case.post().send().assert_fresh(200);
    // The proxy would stream it.
    let is_buffered = !case.mode.is_proxy();
    let mut host = case.stack.host();
    host.wait_for_counter("settled_completed", 1);
    host.wait_for_counter("observed_event_stream", is_buffered.into());
    assert_eq!(host.process().log().contains("answers with server-sent events"), is_buffered);
}

// This pool's filter would wait for an hour.
case!(LONE, requests, observing_never_waits_for_the_ledger, { "mode": "observe" });
fn observing_never_waits_for_the_ledger(case: &Case) {
    let injection = case.inject(Op::Reserve, Fault::HoldRequest);
    case.assert_unprotected(&case.post());
    injection.wait_for_strike();
    assert_eq!(case.stack.proxy().journal(&case.namespace, Op::Reserve), []);
}

case!(FAULTY, responses, a_record_made_while_observing_is_replayed_once_enforced, [
    { "hosts": ["before.test"], "mode": "observe", "fingerprint": { "host": false } },
    { "hosts": ["after.test"], "fingerprint": { "host": false } }
]);
fn a_record_made_while_observing_is_replayed_once_enforced(case: &Case) {
    let request = case.post();
    let first = request.header("host", "before.test").send().assert_fresh(201);
    case.wait_for_ledger(Op::Complete, &Outcome::Done);
    request.header("host", "after.test").send().assert_replay_of(&first);
}

case!(FAULTY, responses, observing_leaves_no_unknown_record, [
    { "hosts": ["before.test"], "mode": "observe", "fingerprint": { "host": false } },
    { "fingerprint": { "host": false } }
]);
fn observing_leaves_no_unknown_record(case: &Case) {
    let written = |op, count| {
        let done = || case.stack.proxy().journal(&case.namespace, op).len() >= count;
        testkit::wait_for("the ledger's answer", || done().then_some(()));
    };
    let reset = Answer::created().ending(Ending::ResetBeforeHeaders);
    let answers =
        [(Answer::status(503), 503), (reset, if case.mode.is_proxy() { 502 } else { 503 })];
    for (index, (answer, status)) in answers.into_iter().enumerate() {
        let enforced = case.post();
        let observed = enforced.header("host", "before.test");
        case.backend.will(answer);
        observed.send().assert_fresh(status);
        written(Op::Release, index + 1);
        let retry = observed.send().assert_fresh(201);
        written(Op::Complete, index + 1);
        enforced.send().assert_replay_of(&retry);
    }
    case.backend.assert_ran(4);
}

case!(FAULTY, once, an_observed_retry_settles_a_record_that_was_unknown, [
    { "hosts": ["after.test"], "mode": "observe", "lease": "2s", "fingerprint": { "host": false } },
    { "lease": "2s", "fingerprint": { "host": false } }
]);
fn an_observed_retry_settles_a_record_that_was_unknown(case: &Case) {
    let (request, _) = crate::outcomes::answered(case, Answer::status(502), 502);
    let retry = request.header("host", "after.test").send().assert_fresh(201);
    case.wait_for_ledger(Op::Complete, &Outcome::Done);
    request.send().assert_replay_of(&retry);
    assert_eq!(case.backend.execution(1).headers.get("idempotency-attempt"), None);
}

case!(FAULTY, once, a_crash_while_observing_leaves_no_unknown_record, [
    { "hosts": ["before.test"], "mode": "observe", "lease": "1s", "fingerprint": false },
    { "fingerprint": false }
]);
fn a_crash_while_observing_leaves_no_unknown_record(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    let _exchange = request.header("host", "before.test").start();
    case.backend.wait_for(1);
    case.stack.host().wait_for_counter("observed_forwarded", 1);
    case.stack.host().restart();
    latch.open();
    request.send_while("in-flight").assert_fresh(201);
}

case!(SHARED, requests, observing_changes_no_body, { "mode": "observe" });
fn observing_changes_no_body(case: &Case) {
    for shape in samples::shapes(case) {
        case.backend.will(shape.answer.clone());
        shape.assert_delivered(shape.request.send());
    }
    let large = case.post().body("image/png", samples::bytes(3_000_000));
    large.chunked(65_536).send().assert_fresh(201);
    assert!(case.backend.execution(case.backend.count() - 1).body == large.body_bytes());
}
