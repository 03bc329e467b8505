//! A replay is the first response again: whole, or not at all.

use e2e::pool::{SHARED, SHIPPED};
use e2e::upstream::Upstream;
use e2e::{Answer, Case, Ending, Latch, Response, case};

use crate::samples;

const MIB: usize = 1 << 20;

/// Has the backend give `answer`, checks its replay in both protocols, and returns the first response.
#[track_caller]
pub fn replayed(case: &Case, answer: Answer, status: u16) -> Response {
    let (request, ran) = (case.post().header("accept-encoding", "gzip"), case.backend.count());
    case.backend.will(answer);
    let first = request.send().assert_fresh(status);
    request.send().assert_replay_of(&first);
    request.http2().send().assert_replay_of(&first);
    case.backend.assert_ran(ran + 1);
    first
}

case!(SHARED, responses, repeated_headers_keep_their_order);
fn repeated_headers_keep_their_order(case: &Case) {
    let links = ["</b>; rel=next", "</a>; title=\"x, y\""];
    let answer = Answer::created().header("Location", "/orders/1");
    let first = replayed(case, answer.header("Link", links[0]).header("Link", links[1]), 201);
    assert_eq!(first.headers.get("location"), Some("/orders/1"));
    assert_eq!(first.headers.all("link"), links.map(str::as_bytes));
}

case!(SHARED, responses, a_latin_1_response_header_replays_unchanged);
fn a_latin_1_response_header_replays_unchanged(case: &Case) {
    let first = replayed(case, Answer::created().header("x-name", b"Ren\xe9"), 201);
    assert_eq!(first.headers.all("x-name"), [b"Ren\xe9"]);
}

case!(SHARED, both, a_cookie_goes_only_to_the_first_client);
fn a_cookie_goes_only_to_the_first_client(case: &Case) {
    let request = case.post();
    case.backend.will(Answer::created().header("Set-Cookie", "a=1").header("Set-Cookie", "b=2"));
    let first = request.send().assert_fresh(201);
    assert_eq!(first.headers.all("set-cookie"), [b"a=1", b"b=2"]);
    assert_eq!(request.send().assert_replay_of(&first).headers.get("set-cookie"), None);
}

case!(SHIPPED, once, a_route_chooses_the_headers_to_drop, [
    { "drop_headers": ["X-Session"] },
    { "path": "/cookies", "drop_headers": ["X-Session"], "keep_headers": ["Set-Cookie"] }
]);
fn a_route_chooses_the_headers_to_drop(case: &Case) {
    for (path, cookie) in [("", None), ("/cookies", Some("a=1"))] {
        let request = case.post().suffix(path);
        case.backend.will(Answer::created().header("x-session", "s").header("set-cookie", "a=1"));
        assert_eq!(request.send().headers.get("x-session"), Some("s"));
        let replay = request.send().assert_replay(201).headers;
        assert_eq!((replay.get("x-session"), replay.get("set-cookie")), (None, cookie));
    }
}

case!(SHARED, responses, a_type_is_neither_invented_nor_lost);
fn a_type_is_neither_invented_nor_lost(case: &Case) {
    for (answer, status, media_type, body) in [
        (Answer::empty(204), 204, None, ""),
        (Answer::empty(201).header("content-type", "text/csv"), 201, Some("text/csv"), ""),
        (Answer::empty(200).body("untyped"), 200, None, "untyped"),
        (Answer::empty(303).header("location", "/orders/1"), 303, None, ""),
    ] {
        let first = replayed(case, answer, status);
        assert_eq!((first.headers.get("content-type"), &*first.text()), (media_type, body));
    }
}

case!(SHARED, responses, binary_and_compressed_bodies_keep_their_bytes);
fn binary_and_compressed_bodies_keep_their_bytes(case: &Case) {
    let gzip = hex::decode("1f8b08000000000002034b4c4a0600c241243503000000").unwrap();
    let answer = Answer::created().header("content-encoding", "gzip").body(&gzip);
    let first = replayed(case, answer.chunked(), 201);
    assert_eq!((first.headers.get("content-encoding"), &first.body), (Some("gzip"), &gzip));
    let binary = samples::bytes(1000);
    assert_eq!(replayed(case, Answer::empty(200).body(&binary), 200).body, binary);
}

case!(SHARED, all, every_framing_is_delivered_and_replayed);
fn every_framing_is_delivered_and_replayed(case: &Case) {
    for (index, shape) in samples::shapes(case).into_iter().enumerate() {
        eprintln!("sending: {}", shape.name);
        case.backend.will(shape.answer.clone());
        let first = shape.assert_delivered(shape.request.send());
        shape.request.send().assert_replay_of(&first);
        case.backend.assert_ran(index + 1);
    }
}

case!(SHARED, [INLINE, INLINE_GATE], an_inline_response_streams, { "wait": "0s" });
fn an_inline_response_streams(case: &Case) {
    let (request, latch) = (case.post().http2(), Latch::default());
    let long = Answer::empty(201).body(samples::bytes(40_000));
    let answer = long.in_pieces(10_000).trailer("x-checksum", "1");
    case.backend.will(answer.last_piece_after(&latch));
    let exchange = request.via(Upstream::Http2).start();
    let first = exchange.response_after_head(|| {
        request.send().assert_problem(409, "in-flight");
        latch.open();
    });
    assert_eq!(first.trailers.get("x-checksum"), Some("1"));
    request.send().assert_replay_of(&first);
}

case!(SHARED, [INLINE, INLINE_GATE], a_short_response_that_comes_in_pieces_arrives_whole, { "wait": "0s" });
fn a_short_response_that_comes_in_pieces_arrives_whole(case: &Case) {
    for (index, size) in [100, 32 << 10].into_iter().enumerate() {
        let (request, latch, body) = (case.post().http2(), Latch::default(), samples::bytes(size));
        let answer = Answer::empty(201).body(&body).in_pieces(size / 4).trailer("x-checksum", "1");
        case.backend.will(answer.last_piece_after(&latch));
        let exchange = request.via(Upstream::Http2).start();
        case.backend.wait_for(index + 1);
        request.send().assert_problem(409, "in-flight");
        latch.open();
        let first = exchange.response().assert_fresh(201);
        assert!(first.body == body, "the first client got {first:?}");
        assert_eq!(first.trailers.get("x-checksum"), Some("1"));
        request.send().assert_replay_of(&first);
    }
}

#[track_caller]
fn assert_delivered_but_not_stored(case: &Case, size: usize) {
    let body = samples::bytes(size);
    let answer = Answer::empty(202).body(&body);
    for answer in [answer.clone().in_pieces(60_000).chunked(), answer] {
        let (request, ran) = (case.post(), case.backend.count());
        case.backend.will(answer);
        assert!(request.send().assert_fresh(202).body == body, "the first client's body changed");
        let problem = request.send().assert_problem(409, "response-not-stored");
        assert_eq!(problem["original_status"], 202);
        case.backend.assert_ran(ran + 1);
    }
}

case!(SHARED, responses, a_response_past_the_default_limit_is_delivered_but_not_stored);
fn a_response_past_the_default_limit_is_delivered_but_not_stored(case: &Case) {
    assert_delivered_but_not_stored(case, MIB + 1);
    assert_delivered_but_not_stored(case, 10 * MIB);
    assert_eq!(replayed(case, Answer::created().body(samples::bytes(MIB)), 201).body.len(), MIB);
}

case!(SHARED, responses, a_route_sets_its_own_response_limit, { "max_response_bytes": 100 });
fn a_route_sets_its_own_response_limit(case: &Case) {
    assert_delivered_but_not_stored(case, 101);
    replayed(case, Answer::created().body(samples::bytes(100)), 201);
}

case!(SHARED, [DETACHED, ROUTED], a_response_that_envoy_cannot_buffer_is_unknown);
fn a_response_that_envoy_cannot_buffer_is_unknown(case: &Case) {
    let request = case.post();
    case.backend.will(Answer::created().body(vec![0; 40 * MIB]));
    request.send().assert_problem(502, "backend-failed");
    request.send().assert_problem(409, "outcome-unknown");
    case.backend.assert_ran(1);
}

case!(SHARED, responses, a_response_that_is_cut_off_is_never_replayed);
fn a_response_that_is_cut_off_is_never_replayed(case: &Case) {
    let cut = Answer::created().in_pieces(10).ending(Ending::ResetBeforeLastPiece);
    for (index, answer) in [cut.clone(), cut.chunked()].into_iter().enumerate() {
        let request = case.post();
        case.backend.will(answer);
        let first = request.try_send();
        if case.mode.is_detached() && !case.mode.is_proxy() {
            first.unwrap().assert_problem(502, "backend-failed");
            request.send().assert_problem(409, "outcome-unknown");
        } else {
            // Where the filter still held the headers, Envoy sends an error in their place.
            let whole = first.is_ok_and(|first| first.whole && first.status < 500);
            assert!(!whole, "a cut-off response looked whole");
            request.send_while("in-flight").assert_problem(409, "response-not-stored");
        }
        case.backend.assert_ran(index + 1);
    }
}

case!(SHIPPED, once, a_duplicate_may_get_409, { "duplicate": "conflict" });
fn a_duplicate_may_get_409(case: &Case) {
    let request = case.post();
    request.send().assert_fresh(201);
    request.send().assert_problem(409, "duplicate");
    request.json("{}").send().assert_problem(422, "fingerprint-mismatch");
    case.backend.assert_ran(1);
}
