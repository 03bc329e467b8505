//! A retry that meets an unknown outcome makes the filter ask the backend. Here the backend's script
//! answers lookups too, so they are among its executions.

mod mixed;
mod questions;
mod races;
mod runbook;

use std::time::{Duration, Instant};

use e2e::pool::{SHARED, SHIPPED};
use e2e::upstream::Upstream;
use e2e::{Answer, Case, Ending, Execution, Request, case};
use serde_json::{Value, json};

const OUTCOME: &str = "idempotency-outcome";

/// Settings under which absence is believed at once, but for those in `more`.
fn lookup(mut more: Value) -> Value {
    let usual = json!({ "path": "/by-key/{key}", "cluster": "backend", "absent_after": "0s", "timeout": "30s" });
    for (name, value) in usual.as_object().unwrap() {
        more.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    more
}

fn found() -> Answer {
    Answer::status(200).header(OUTCOME, "executed")
}

fn absent() -> Answer {
    Answer::status(404).header(OUTCOME, "not-executed")
}

/// Sends `request`, and leaves its outcome unknown.
#[track_caller]
fn lose(case: &Case, request: Request) -> Request {
    case.backend.will(Answer::status(502));
    request.send().assert_fresh(502);
    request
}

fn seen(case: &Case, method: &str) -> Vec<Execution> {
    let all = (0..case.backend.count()).map(|index| case.backend.execution(index));
    all.filter(|it| it.method == method).collect()
}

#[track_caller]
fn assert_seen(case: &Case, runs: usize, lookups: usize) {
    assert_eq!((seen(case, "POST").len(), seen(case, "GET").len()), (runs, lookups));
}

case!(SHARED, responses, what_the_backend_finds_is_replayed, { "lookup": lookup(json!({ "status": 201 })) });
fn what_the_backend_finds_is_replayed(case: &Case) {
    let request = case.post();
    case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
    assert!(request.send().status >= 502);
    let other = request.json("{}");
    other.send().assert_problem(422, "fingerprint-mismatch");
    assert_seen(case, 1, 0);

    case.backend.will(found().body("order 7").header("location", "/7").header("set-cookie", "a=b"));
    let replay = request.send().assert_replay(201);
    let headers = ["location", "set-cookie", OUTCOME].map(|name| replay.headers.get(name));
    assert_eq!((&*replay.text(), headers), ("order 7", [Some("/7"), None, None]));
    request.send().assert_replay_of(&replay);
    other.send().assert_problem(422, "fingerprint-mismatch");
    assert_seen(case, 1, 1);
}

case!(SHARED, requests, what_did_not_run_runs_now, { "lookup": lookup(json!({})) });
fn what_did_not_run_runs_now(case: &Case) {
    let request = lose(case, case.post());
    case.backend.will(absent());
    let response = request.send().assert_fresh(201);
    request.send().assert_replay_of(&response);
    assert_seen(case, 2, 1);
    let second = case.backend.execution(2);
    assert_eq!(second.headers.get("idempotency-attempt"), Some("2"));
    assert_eq!(second.body, request.body_bytes());

    // Once the first attempt is disproved, a refusal of the second frees the key.
    let request = lose(case, case.post());
    [absent(), Answer::status(429)].into_iter().for_each(|it| case.backend.will(it));
    request.send().assert_fresh(429);
    case.assert_separate(&[request]);
    assert_seen(case, 5, 2);
}

case!(SHIPPED, once, absence_is_not_believed_too_early, [
    { "lookup": lookup(json!({ "absent_after": "" })), "wait": "0s" },
    { "path": "/soon", "lookup": lookup(json!({ "absent_after": "500ms" })), "wait": "0s" }
]);
fn absence_is_not_believed_too_early(case: &Case) {
    let started = Instant::now();
    let request = lose(case, case.post());
    case.backend.will(absent());
    let response = request.send();
    let left: u64 = response.headers.get("retry-after").unwrap().parse().unwrap();
    let problem = response.assert_problem(409, "in-flight");
    assert_eq!(problem["title"], "An earlier attempt is not settled yet");
    assert!((119 - started.elapsed().as_secs()..=120).contains(&left), "{left}");
    // The backend commits late.
    case.backend.will(found());
    request.send().assert_replay(200);
    assert_seen(case, 1, 2);

    // This answer was true when it was asked for, and is old enough only when it arrives.
    let (started, absent_after) = (Instant::now(), Duration::from_millis(500));
    let request = lose(case, case.post().suffix("/soon"));
    let (latch, exchange) = (case.backend.will_hold(absent()), request.start());
    case.backend.wait_for(5);
    let was_early = started.elapsed() < absent_after;
    std::thread::sleep(absent_after);
    latch.open();
    let mut response = exchange.response();
    if was_early || response.status == 409 {
        response.assert_problem(409, "in-flight");
        case.backend.will(absent());
        response = request.send();
    }
    response.assert_fresh(201);
    assert_eq!(seen(case, "POST").len(), 3);
}

case!(SHARED, both, any_other_answer_leaves_the_key_blocked, { "lookup": lookup(json!({})) });
fn any_other_answer_leaves_the_key_blocked(case: &Case) {
    for answer in [
        Answer::status(200),
        Answer::status(404),
        Answer::status(404).header(OUTCOME, "unknown"),
        found().header(OUTCOME, "not-executed"),
    ] {
        let request = lose(case, case.post());
        case.backend.will(answer);
        request.send().assert_problem(409, "outcome-unknown");
    }
    assert_seen(case, 4, 4);
}

case!(SHARED, (both in Envoy), an_unknown_lookup_cluster_leaves_the_key_blocked, {
    "lookup": lookup(json!({ "cluster": "none" }))
});
fn an_unknown_lookup_cluster_leaves_the_key_blocked(case: &Case) {
    lose(case, case.post()).send().assert_problem(409, "outcome-unknown");
    assert_seen(case, 1, 0);
}

case!(SHARED, both, a_lookup_whose_connection_breaks_is_made_again, { "lookup": lookup(json!({})) });
fn a_lookup_whose_connection_breaks_is_made_again(case: &Case) {
    for broken in [
        absent().ending(Ending::ResetBeforeHeaders),
        found().in_pieces(4).ending(Ending::ResetBeforeLastPiece),
    ] {
        let request = lose(case, case.post());
        case.backend.will(broken);
        case.backend.will(found());
        request.send().assert_replay(200);
    }
    assert_seen(case, 2, 4);
}

case!(SHIPPED, once, a_lookup_that_fails_invites_a_retry, [
    { "lookup": lookup(json!({})) },
    { "path": "/hasty", "lookup": lookup(json!({ "timeout": "200ms" })) }
]);
fn a_lookup_that_fails_invites_a_retry(case: &Case) {
    let assert_invited = |response: e2e::Response| {
        assert_eq!(response.headers.get("retry-after"), Some("1"));
        assert_eq!(response.headers.get("x-should-retry"), None);
        let problem = response.assert_problem(409, "in-flight");
        assert_eq!(problem["title"], "An earlier attempt is not settled yet");
    };
    let broken = || absent().ending(Ending::ResetBeforeHeaders);
    for answers in [vec![Answer::status(500)], vec![broken(), broken()]] {
        let request = lose(case, case.post());
        for answer in answers {
            case.backend.will(answer);
        }
        assert_invited(request.send());
    }
    assert_seen(case, 2, 3);
    let request = lose(case, case.post().suffix("/hasty"));
    let latch = case.backend.will_hold(absent());
    assert_invited(request.send());
    latch.open();
    assert_eq!(seen(case, "POST").len(), 3);
}

fn by_status(cluster: &str) -> Value {
    lookup(json!({ "cluster": cluster, "found_statuses": [200], "absent_statuses": [404] }))
}

case!(SHIPPED, once, listed_statuses_need_no_header, { "lookup": by_status("backend") });
fn listed_statuses_need_no_header(case: &Case) {
    let retry_after = |answer| {
        let request = lose(case, case.post());
        case.backend.will(answer);
        request.send()
    };
    retry_after(Answer::status(200)).assert_replay(200);
    retry_after(Answer::status(404)).assert_fresh(201);
    retry_after(Answer::status(410)).assert_problem(409, "outcome-unknown");
    retry_after(Answer::status(404).header(OUTCOME, "executed")).assert_replay(404);
    assert_seen(case, 5, 4);
}

case!(SHARED, [DETACHED], the_answer_to_a_redirect_proves_nothing, { "lookup": by_status("inner") });
fn the_answer_to_a_redirect_proves_nothing(case: &Case) {
    let request = lose(case, case.post());
    // The filter asks once more when the answer is not the backend's own.
    for _ in 0..2 {
        case.backend.will(Answer::empty(303).header("location", "http://localhost/elsewhere"));
        case.backend.will(Answer::status(200));
    }
    assert_eq!(request.via(Upstream::Redirecting).send().status, 409);
    assert_seen(case, 1, 4);
}

case!(SHIPPED, once, a_found_response_obeys_the_routes_settings, [
    { "lookup": lookup(json!({})), "max_response_bytes": 100 },
    { "path": "/conflict", "lookup": lookup(json!({})), "duplicate": "conflict" },
    { "path": "/signed", "lookup": lookup(json!({})), "scope": { "signed": "refuse" } }
]);
fn a_found_response_obeys_the_routes_settings(case: &Case) {
    let signed = case.post().suffix("/signed").header("authorization", "SharedKey shop:c2ln");
    for (request, answer, code) in [
        (case.post(), found().body([7; 101]), "response-not-stored"),
        (
            case.post(),
            Answer::created().header(OUTCOME, "executed-no-store"),
            "response-not-stored",
        ),
        (case.post().suffix("/conflict"), found(), "duplicate"),
        (signed, found(), "duplicate"),
    ] {
        let request = lose(case, request);
        case.backend.will(answer);
        request.send().assert_problem(409, code);
        request.send().assert_problem(409, code);
    }
    assert_seen(case, 4, 4);
}
