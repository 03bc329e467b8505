//! What must hold in each set-up.

use e2e::{Answer, Case, Ending, jwt};
use serde_json::{Value, json};
use testkit::wait_for;

use super::mesh::Mesh;
use super::release::Place;

pub fn a_retry_gets_the_first_response(mesh: &Mesh, case: &Case) {
    let request = mesh.order(case);
    let first = request.send().assert_fresh(201);
    request.bearer(&jwt::token("alice")).send().assert_replay_of(&first);
    request.json("{}").send().assert_problem(422, "fingerprint-mismatch");
    request.without_key().send().assert_problem(400, "key-missing");
    case.backend.assert_ran(1);
    request.bearer(&jwt::token("carol")).send().assert_fresh(201);
    request.method("GET").without_body().send().assert_fresh(201);
}

pub fn a_denied_caller_gets_neither_a_replay_nor_an_execution(mesh: &Mesh, case: &Case) {
    let request = mesh.order(case);
    request.send().assert_fresh(201);
    request.header("x-banned", "since then").send().assert_fresh(403);
    request.bearer(&jwt::token("bob")).send().assert_fresh(403);
    request.bearer(&jwt::sign(json!({ "sub": "alice", "exp": 1 }))).send().assert_fresh(401);
    request.without("authorization").send().assert_problem(400, "scope-missing");
    case.backend.assert_ran(1);
}

pub fn racers_run_once(mesh: &Mesh, case: &Case) {
    let answer = case.backend.will_hold(Answer::created());
    let racers = mesh.order(case).race(12);
    case.backend.wait_for(1);
    answer.open();
    let responses: Vec<_> = racers.into_iter().map(|it| it.join().unwrap()).collect();
    assert!(
        responses.iter().all(|it| it.status == 201 && it.body == responses[0].body),
        "{responses:?}"
    );
    case.backend.assert_ran(1);
}

/// How many clients have closed a connection on which they were waiting for a response.
fn hang_ups(case: &Case) -> u64 {
    let stats = case.stack.envoy().admin("/stats?filter=downstream_cx_destroy_remote_active_rq");
    let of_callers = stats.lines().filter(|line| line.contains("bound_0.0.0.0"));
    of_callers.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

pub fn a_client_that_left_gets_its_response_on_a_retry(mesh: &Mesh, case: &Case) {
    let (request, before) = (mesh.order(case), case.backend.count());
    let answer = case.backend.will_hold(Answer::created());
    let client = request.start();
    case.backend.wait_for(before + 1);
    let hang_ups_before = hang_ups(case);
    drop(client);
    wait_for("the hang-up to reach the proxy", || (hang_ups(case) > hang_ups_before).then_some(()));
    answer.open();
    request.send().assert_replay(201);
    case.backend.assert_ran(before + 1);
}

pub fn a_request_that_was_reset_is_never_repeated(mesh: &Mesh, case: &Case) {
    let request = mesh.order(case);
    case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
    request.send().assert_problem(502, "backend-failed");
    request.send_while("in-flight").assert_problem(409, "outcome-unknown");
    case.backend.assert_ran(1);
}

pub fn a_backend_cannot_speak_for_envoy(mesh: &Mesh, case: &Case) {
    let request = mesh.order(case);
    let never_sent = "1 0 upstream_reset_before_response_started{remote_connection_failure}";
    case.backend.will(Answer::status(503).header("idempotency-local-reply", never_sent));
    request.send().assert_fresh(503);
    request.send().assert_problem(409, "outcome-unknown");
    case.backend.assert_ran(1);
}

pub fn bodies_pass_up_to_the_filters_limit(mesh: &Mesh, case: &Case) {
    let upload = || mesh.order(case).path("/uploads");
    let of_size = |size| upload().body("text/plain", vec![b'x'; size]).chunked(1 << 16);
    case.backend.will(Answer::created().body(vec![b'y'; 1 << 20]));
    let largest = of_size(3 << 20);
    let first = largest.send().assert_fresh(201);
    largest.send().assert_replay_of(&first);
    assert_eq!((case.backend.execution(0).body.len(), first.body.len()), (3 << 20, 1 << 20));
    of_size((3 << 20) + 1).send().assert_problem(413, "request-too-large");
}

pub fn headers_pass_up_to_the_listeners_limit(mesh: &Mesh, case: &Case) {
    let mut request = mesh.order(case).header("x-large", "x".repeat(100_000));
    for index in 0..150 {
        request = request.header(&format!("x-note-{index}"), "x");
    }
    let first = request.send().assert_fresh(201);
    request.send().assert_replay_of(&first);
    let headers = case.backend.execution(0).headers;
    assert_eq!(
        (headers.get("x-large").unwrap().len(), headers.get("x-note-149")),
        (100_000, Some("x"))
    );
}

pub fn the_backend_sees_the_same_headers_as_without_the_filter(mesh: &Mesh, case: &Case) {
    let request = mesh.order(case);
    request.send().assert_fresh(201);
    request.path("/unprotected").send().assert_fresh(201);
    let [mut protected, mut plain] = [0, 1].map(|index| case.backend.execution(index).headers);
    match mesh.release.place {
        Place::Sidecar => assert!(protected.get("x-forwarded-client-cert").is_some()),
        Place::Gateway => {
            assert_eq!(protected.get("x-tenant"), Some("acme"));
            // `forward.headers` sets it on every route.
            protected.remove("x-user");
        }
        Place::Waypoint => {}
    }
    for headers in [&mut protected, &mut plain] {
        for name in ["x-request-id", "x-envoy-expected-rq-timeout-ms"] {
            headers.remove(name);
        }
        headers.0.sort();
    }
    assert_eq!(format!("{protected:?}"), format!("{plain:?}"));
}

pub fn a_callers_sidecar_that_retries_gets_the_first_response(mesh: &Mesh, case: &Case) {
    let answer = case.backend.will_hold(Answer::created().body("the first"));
    let client = mesh.order(case).port(mesh.neighbours.port).start();
    case.backend.wait_for(1);
    let tries = || mesh.neighbours.stat("cluster.web.upstream_rq_total");
    for _ in 0..3 {
        // The proxy sees the connection close, just as when the sidecar's per-try timeout passes.
        let sent = tries();
        wait_for("the caller's sidecar to retry", || {
            if tries() > sent {
                return Some(());
            }
            mesh.caller_link.cut();
            None
        });
        // A later request by the same way gives the retry the time to reach the filter.
        mesh.order(&mesh.case()).send().assert_fresh(201);
    }
    answer.open();
    let response = client.response();
    assert_eq!((response.status, &*response.text()), (201, "the first"));
    case.backend.assert_ran(1);
}

pub fn doctor_warns_only_of_what_the_docs_list(mesh: &Mesh, _: &Case) {
    let own: &[_] = match mesh.release.place {
        Place::Sidecar => &[],
        // The server `blog`, which the values leave out, leads to one of the Service's pods.
        Place::Gateway => &["idle-timeout", "bypass"],
        Place::Waypoint => &["idle-timeout", "route-unlisted"],
    };
    // doctor is right to warn of the shop's lookup, which is believed at once, and of its inline route.
    let is_the_shops = |it: &Value| {
        it["code"] == "settings-unwise"
            || it["path"].as_str().unwrap().ends_with("retry_policy")
                && mesh.release.place == Place::Sidecar
            || it["detail"].as_str().unwrap().contains("`inbound|")
    };
    let mut report = mesh.doctor();
    report.0["findings"]
        .as_array_mut()
        .unwrap()
        .retain(|it| it["level"] == "error" || !is_the_shops(it));
    report.assert_codes(&[own, &["continue-proxied"]].concat());
}

pub fn a_lookup_settles_what_was_lost(mesh: &Mesh, case: &Case) {
    for (outcome, status) in [("executed", 200), ("not-executed", 201)] {
        let order = mesh.order(case).path("/payments");
        case.backend.will(Answer::status(502));
        order.send().assert_fresh(502);
        case.backend.will(Answer::status(200).header("idempotency-outcome", outcome));
        let settled = order.send_while("in-flight");
        assert_eq!(settled.status, status, "{settled:?}");
        order.send().assert_replay_of(&settled);
    }
    case.backend.assert_ran(5);
    let [first, asked] = [0, 1].map(|index| case.backend.execution(index));
    assert!(asked.method == "GET" && asked.path.starts_with("/payments/by-key/"), "{asked:?}");
    for name in ["host", "authorization", "x-request-id", "x-forwarded-client-cert"] {
        assert_eq!(asked.headers.get(name), first.headers.get(name), "{name}");
    }
}
