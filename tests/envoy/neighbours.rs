//! Other filters in the chain pause, buffer, rewrite and compress. None of that changes a replay.

use e2e::neighbour::Neighbour;
use e2e::pool::SHARED;
use e2e::upstream::Upstream;
use e2e::{Answer, Case, Latch, case};

use crate::delivery::framings;
use crate::samples;

case!(SHARED, (all in Envoy), a_neighbour_may_pause_or_buffer_the_request, [
    {},
    { "path": "/unread", "fingerprint": false }
]);
fn a_neighbour_may_pause_or_buffer_the_request(case: &Case) {
    let body = samples::bytes(100_000);
    for path in ["", "/unread"] {
        let plain = case.post().suffix(path).body("image/png", &body);
        for neighbour in [Neighbour::DelayBefore, Neighbour::BufferBefore, Neighbour::BufferAfter] {
            for (index, first) in framings(&plain.beside(neighbour)).iter().enumerate() {
                eprintln!("{path} {neighbour:?}, framing {index}");
                case.assert_same(first, &[first.clone(), plain.clone()]);
                assert!(case.backend.execution(case.backend.count() - 1).body == body);
            }
        }
    }
}

case!(SHARED, (responses in Envoy), a_later_filters_rewrite_is_applied_once);
fn a_later_filters_rewrite_is_applied_once(case: &Case) {
    let request = case.post();
    case.backend.will(Answer::created().body("receipt").beside(Neighbour::RewriteAfter));
    let first = request.send().assert_fresh(201);
    assert_eq!(first.text(), "receipt, signed");
    request.send().assert_replay_of(&first);
}

case!(SHARED, [INLINE, INLINE_GATE], a_last_chunk_too_large_to_hold_is_still_stored);
fn a_last_chunk_too_large_to_hold_is_still_stored(case: &Case) {
    // The neighbour makes one chunk of the body.
    let (body, size) = (samples::bytes(100_000), "100000");
    let whole = Answer::created().body(&body).beside(Neighbour::RewriteAfter);
    let trailed = whole.clone().header("content-length", size).trailer("x-checksum", "1");
    let announced = trailed.clone().header("trailer", "x-checksum");
    for (answer, delivered) in [(whole, true), (announced, true), (trailed, false)] {
        let request = case.post().via(Upstream::Http2);
        case.backend.will(answer);
        // Trailers that come unannounced find the last byte taken out, so the stream is reset.
        let first = request.try_send().ok().filter(|first| first.whole);
        let replay = request.send_while("in-flight").assert_replay(201).body;
        assert!(replay == [&body[..], b", signed"].concat(), "the stored body changed");
        assert!(first.map(|first| first.body) == delivered.then_some(replay), "{delivered}");
    }
    case.backend.assert_ran(3);
}

case!(SHARED, [INLINE, INLINE_GATE], a_client_that_has_every_byte_need_not_wait_for_the_trailers);
fn a_client_that_has_every_byte_need_not_wait_for_the_trailers(case: &Case) {
    let (request, trailers) = (case.post().via(Upstream::Http2), Latch::default());
    let answer =
        Answer::empty(201).body("x").header("trailer", "x-checksum").trailer("x-checksum", "1");
    case.backend.will(answer.trailers_after(&trailers).beside(Neighbour::InflateAfter));
    // The chunk is too large to hold, so the client counts to the end and leaves.
    let first = request.send().assert_fresh(201);
    assert_eq!(first.body.len(), 100_000);
    request.send_while("in-flight").assert_replay_of(&first);
    trailers.open();
    case.backend.assert_ran(1);
}

case!(SHARED, (responses in Envoy), a_later_compressor_compresses_once);
fn a_later_compressor_compresses_once(case: &Case) {
    let post = || case.post().beside(Neighbour::CompressAfter);
    let gzip = post().header("accept-encoding", "gzip");
    let text = "receipt ".repeat(1000);
    case.backend.will(Answer::created().body(&text));
    let first = gzip.send().assert_fresh(201);
    assert_eq!(first.headers.get("content-encoding"), Some("gzip"));
    gzip.send().assert_replay_of(&first);

    // Stored plain, the replay may be compressed on its way out, and must then say so.
    let plain = post();
    case.backend.will(Answer::created().body(&text));
    plain.send().assert_fresh(201);
    let replay = plain.header("accept-encoding", "gzip").send().assert_replay(201);
    match replay.headers.get("content-encoding") {
        Some(encoding) => assert_eq!((encoding, &replay.body[..2]), ("gzip", &[0x1f, 0x8b][..])),
        None => assert_eq!(replay.text(), text),
    }
}
