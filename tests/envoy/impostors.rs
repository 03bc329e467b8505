//! Who may say that a request never ran: Envoy, and neither a later filter nor the backend.

use e2e::neighbour::Neighbour;
use e2e::pool::SHARED;
use e2e::{Answer, Case, case};

use crate::outcomes::{answered, assert_unknown};

const MARK: &str = "idempotency-local-reply";

case!(SHARED, [INLINE, INLINE_GATE, DETACHED], a_later_filter_that_answers_counts_as_the_backend, { "store_statuses": [201, 402] });
fn a_later_filter_that_answers_counts_as_the_backend(case: &Case) {
    let worked = |status| {
        let request = case.post().beside(Neighbour::WorkAfter);
        case.backend.will(Answer::status(status));
        (request.send().assert_fresh(status), request)
    };
    for (first, request) in [worked(201), worked(402)] {
        request.send().assert_replay_of(&first);
    }
    assert_unknown(case, &worked(503).1);
    case.backend.assert_ran(3);
    case.assert_separate(&[worked(400).1, worked(429).1]);
}

case!(SHARED, [INLINE, INLINE_GATE], a_client_that_leaves_a_later_filter_at_work_gets_409);
fn a_client_that_leaves_a_later_filter_at_work_gets_409(case: &Case) {
    let (request, latch) = (case.post(), case.backend.will_hold(Answer::created()));
    let exchange = request.beside(Neighbour::WorkAfter).start();
    case.backend.wait_for(1);
    drop(exchange);
    request.send_while("in-flight").assert_problem(409, "outcome-unknown");
    latch.open();
    case.backend.assert_ran(1);
}

fn assert_marks_are_ignored(case: &Case, marks: &[&str]) {
    for mark in marks {
        eprintln!("{mark}");
        for status in [201, 402] {
            let (request, first) =
                answered(case, Answer::status(status).header(MARK, mark), status);
            request.send().assert_replay_of(&first);
        }
        assert_unknown(case, &answered(case, Answer::status(503).header(MARK, mark), 503).0);
    }
    case.backend.assert_ran(3 * marks.len());
}

case!(SHARED, responses, the_backend_cannot_speak_for_the_proxy, { "store_statuses": [201, 402] });
fn the_backend_cannot_speak_for_the_proxy(case: &Case) {
    assert_marks_are_ignored(
        case,
        &["0 0 x", "0 0 rbac_access_denied", "1 0 no_healthy_upstream", "?"],
    );
}

// As under a configuration whose inner listener does not remove the backend's mark.
case!(SHARED, [DETACHED, ROUTED, PROXY], a_mark_that_envoy_would_not_make_is_ignored, {
    "store_statuses": [201, 402], "forward": { "cluster": "backend" }
});
fn a_mark_that_envoy_would_not_make_is_ignored(case: &Case) {
    assert_marks_are_ignored(case, &["0 0 x"]);
    let (request, first) =
        answered(case, Answer::created().header(MARK, "1 0 no_healthy_upstream"), 201);
    request.send().assert_replay_of(&first);
}
