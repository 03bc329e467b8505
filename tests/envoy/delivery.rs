//! However a request is framed, the backend gets it whole, once, and only after it has won.

use e2e::pool::{LONE, SHARED, SHIPPED};
use e2e::upstream::Upstream;
use e2e::{Answer, Case, Request, case, fresh_key};

use crate::samples;

const MIB: usize = 1 << 20;
const BINARY: &str = "application/octet-stream";

pub fn framings(request: &Request) -> [Request; 8] {
    [
        request.clone(),
        request.chunked(7001),
        request.trailer("x-checksum", "1"),
        request.http2(),
        request.http2().chunked(7001),
        request.http2().chunked(7001).trailer("x-checksum", "1"),
        request.http2().trailer("x-checksum", "1").via(Upstream::Http2),
        request.header("expect", "100-continue"),
    ]
}

/// Sends each framing first, and retries it in all of them.
fn assert_framings_agree(case: &Case, size: usize) {
    let body = samples::bytes(size);
    let framings = framings(&case.post().body(BINARY, &body));
    for (index, first) in framings.iter().enumerate() {
        eprintln!("{size} bytes, first framing {index}");
        case.assert_same(first, &framings);
        let received = case.backend.execution(case.backend.count() - 1).body;
        assert!(received == body, "the backend got {} bytes, or other ones", received.len());
    }
}

case!(SHARED, all, framing_makes_no_difference);
fn framing_makes_no_difference(case: &Case) {
    for size in [0, 10, 100_000] {
        assert_framings_agree(case, size);
    }
}

case!(SHARED, requests, framing_makes_no_difference_to_an_unread_body, { "fingerprint": false });
fn framing_makes_no_difference_to_an_unread_body(case: &Case) {
    for size in [0, 10, 100_000] {
        assert_framings_agree(case, size);
    }
}

case!(SHARED, requests, a_client_that_expects_100_continue_gets_it);
fn a_client_that_expects_100_continue_gets_it(case: &Case) {
    let request = case.post();
    let politely = || {
        let mut exchange = request.header("expect", "100-continue").open();
        exchange.expect_continue();
        exchange.send_body();
        exchange.response()
    };
    let first = politely().assert_fresh(201);
    politely().assert_replay_of(&first);
    request.send().assert_replay_of(&first);
    case.backend.assert_ran(1);
}

case!(LONE, requests, a_duplicate_with_a_late_body_does_not_run);
fn a_duplicate_with_a_late_body_does_not_run(case: &Case) {
    case.backend.will(Answer::created().ignoring_body());
    let request = case.post();
    let first = request.send().assert_fresh(201);
    case.stack.host().wait_until_idle();
    let late = [request.open(), request.chunked(5).open(), request.http2().open()];
    case.stack.host().wait_for_counter("requests_in_progress", 3);
    // The only worker has seen their headers. Had it let them go on, they would be ahead of this.
    case.post().send().assert_fresh(201);
    case.backend.assert_ran(2);
    for mut duplicate in late {
        duplicate.send_body();
        duplicate.response().assert_replay_of(&first);
    }
    case.backend.assert_ran(2);
}

case!(SHARED, requests, a_client_that_leaves_before_its_body_blocks_nothing);
fn a_client_that_leaves_before_its_body_blocks_nothing(case: &Case) {
    let request = case.post().header("expect", "100-continue");
    let mut exchange = request.open();
    exchange.expect_continue();
    case.hang_up(exchange);
    case.backend.assert_ran(0);
    case.assert_separate(&[request]);
}

case!(SHARED, requests, a_latin_1_request_header_passes_unchanged);
fn a_latin_1_request_header_passes_unchanged(case: &Case) {
    let request = case.post().header("x-name", b"Ren\xe9").header("authorization", b"Basic \xe9");
    case.assert_same(&request, &[request.clone(), request.http2()]);
    assert_eq!(case.backend.execution(0).headers.all("x-name"), [b"Ren\xe9"]);
    request.method("PUT").send().assert_fresh(201);
    assert_eq!(case.backend.execution(1).headers.all("x-name"), [b"Ren\xe9"]);
}

case!(SHARED, all, the_backend_gets_the_request_as_it_was_sent);
fn the_backend_gets_the_request_as_it_was_sent(case: &Case) {
    let request = case.post().method("PATCH").suffix("/?b=%2F&a");
    let has_rules = !case.mode.is_proxy();
    let request = if has_rules { request.via(Upstream::Decorated) } else { request };
    request.header("x-tag", "1").another_header("x-tag", "2").bearer("t").send().assert_fresh(201);
    let seen = case.backend.execution(0);
    assert_eq!((&*seen.method, seen.path), ("PATCH", format!("{}/?b=%2F&a", case.path)));
    assert_eq!(seen.body, request.body_bytes());
    assert_eq!(seen.headers.all("x-tag"), [b"1", b"2"]);
    for (name, value) in [
        ("host", Some("shop.test")),
        ("authorization", Some("Bearer t")),
        ("content-length", Some(&*seen.body.len().to_string())),
        ("x-request-added-by-route", has_rules.then_some("yes")),
        ("x-forwarded-proto", Some("http")),
        // A backend may trust a request that Envoy calls internal.
        ("x-envoy-internal", None),
    ] {
        assert_eq!(seen.headers.get(name), value, "{name}");
    }
    // Envoy gives its own address for a loopback client. A second hop must not add to it.
    let forwarded_for = seen.headers.get("x-forwarded-for").unwrap();
    assert!(forwarded_for.parse::<std::net::IpAddr>().is_ok(), "{forwarded_for}");
}

// The second route brings a PUT to the filter, wherever it stands.
case!(SHARED, all, headers_that_only_the_filter_may_set_are_removed, [
    {},
    { "path": "/other", "methods": ["PUT"] }
]);
fn headers_that_only_the_filter_may_set_are_removed(case: &Case) {
    let names = ["idempotency-attempt", "idempotent-replayed", "idempotency-local-reply"];
    let request = names.iter().fold(case.post(), |request, name| request.header(name, "2"));
    let unprotected = [request.method("PUT"), request.path("/unprotected")];
    for (index, request) in [request].iter().chain(&unprotected).enumerate() {
        request.send().assert_fresh(201);
        for name in names {
            assert_eq!(case.backend.execution(index).headers.get(name), None, "{name}");
        }
    }
}

case!(SHARED, requests, grpc_is_refused_on_a_protected_route);
fn grpc_is_refused_on_a_protected_route(case: &Case) {
    // A gRPC client reads no body, so the refusal comes as a status and a message.
    let response = case.post().http2().body("application/grpc", [0; 5]).send();
    assert!(response.headers.get("grpc-status").is_some_and(|code| code != "0"), "{response:?}");
    let problem = response.headers.get("grpc-message").unwrap();
    assert!(problem.contains("gRPC") && problem.contains("request-unsupported"), "{response:?}");
    // A client that sent the type by mistake must not read a success.
    assert_eq!(response.status, 400);
    case.backend.assert_ran(0);
}

case!(SHARED, requests, an_upgrade_is_refused_on_a_protected_route, { "methods": ["GET"] });
fn an_upgrade_is_refused_on_a_protected_route(case: &Case) {
    let request = case.post().method("GET").without_body();
    let upgrade = request.header("connection", "upgrade").header("upgrade", "websocket");
    let problem = upgrade.send().assert_problem(400, "request-unsupported");
    assert!(problem["detail"].as_str().unwrap().contains("upgrade"), "{problem}");
    case.backend.assert_ran(0);
}

case!(SHARED, requests, a_body_past_the_default_limit_is_refused);
fn a_body_past_the_default_limit_is_refused(case: &Case) {
    let with = |size| case.post().body(BINARY, samples::bytes(size));
    for size in [MIB + 1, 2 * MIB] {
        for request in [with(size), with(size).chunked(65_536), with(size).http2().chunked(9000)] {
            request.send().assert_problem(413, "request-too-large");
        }
    }
    with(3 * MIB).send().assert_problem(413, "request-too-large");
    // One read can carry an undeclared body past the listener's buffer, and Envoy then refuses first.
    assert_eq!(with(3 * MIB).chunked(65_536).send().status, 413);
    case.backend.assert_ran(0);
    case.assert_same(&with(MIB), &[with(MIB).chunked(65_536)]);
    assert!(case.backend.execution(0).body == samples::bytes(MIB));
}

case!(SHIPPED, once, a_route_sets_its_own_body_limit, { "max_request_bytes": 100 });
fn a_route_sets_its_own_body_limit(case: &Case) {
    let key = fresh_key();
    let with = |size| case.post().key(&key).body(BINARY, samples::bytes(size));
    with(101).send().assert_problem(413, "request-too-large");
    with(101).chunked(10).send().assert_problem(413, "request-too-large");
    case.assert_separate(&[with(100)]);
}

case!(SHARED, [INLINE, INLINE_GATE], an_unread_body_streams_with_no_limit, { "fingerprint": { "body": false } });
fn an_unread_body_streams_with_no_limit(case: &Case) {
    let body = samples::bytes(10_000_000);
    let request = case.post().body(BINARY, &body);
    let requests = [request.chunked(65_536), request.http2(), request];
    for (index, request) in requests.iter().enumerate() {
        case.assert_same(request, &[case.post()]);
        assert!(case.backend.execution(index).body == body, "request {index} changed on its way");
    }
}

case!(SHARED, [DETACHED, ROUTED, PROXY], a_detached_body_is_limited_even_if_unread, { "fingerprint": false });
fn a_detached_body_is_limited_even_if_unread(case: &Case) {
    let request = case.post().body(BINARY, samples::bytes(MIB + 1));
    request.chunked(65_536).send().assert_problem(413, "request-too-large");
    case.backend.assert_ran(0);
}
