//! Slow readers hold up nobody, stay within the limits, and give their room back.

use engine::stats::Event::{Completed, Joined, ReaderDropped};
use serde_json::json;

use crate::End::{Broken, Whole};
use crate::{BODY, Host, OK, SECOND};

const LIMIT: usize = 256 << 10;
const CHUNK: &[u8] = &[b'x'; 16 << 10];

fn small_host() -> Host {
    Host::configured(&json!({
        "limits": { "max_buffered_bytes": LIMIT, "max_requests": 64, "body_timeout": "5s" },
        "defaults": { "max_request_bytes": 1024, "max_response_bytes": LIMIT },
    }))
}

#[test]
fn in_an_endless_stream_only_the_reader_that_falls_behind_is_dropped() {
    let mut host = small_host();
    let stalled = host.begin_response(OK);
    let joiner = host.send(1);
    for _ in 0..200 {
        host.write(stalled, CHUNK);
        host.read(joiner);
        assert!(host.engines[0].usage().bytes <= 2 * LIMIT + 1024);
    }
    assert!(host.engines[0].usage().bytes <= CHUNK.len());
    host.end(stalled);
    assert_eq!(host.read(stalled).got(), ("", Some(Broken)));
    let joiner = host.read(joiner);
    assert_eq!((joiner.body.len(), joiner.end), (200 * CHUNK.len(), Some(Whole)));
    assert_eq!(host.count(ReaderDropped), 1);
    host.assert_empty();
}

#[test]
fn a_reader_that_keeps_up_gets_a_chunk_of_any_size() {
    let mut host = small_host();
    let first = host.begin_response(OK);
    for _ in 0..3 {
        host.write(first, vec![b'x'; 2 * LIMIT]);
        host.wait(SECOND);
        host.read(first);
    }
    host.end(first);
    let first = host.read(first);
    assert_eq!((first.body.len(), first.end), (6 * LIMIT, Some(Whole)));
    host.assert_empty();
}

#[test]
fn stalled_readers_leave_room_to_store_a_response() {
    let mut host = small_host();
    let ids = Vec::from_iter(
        (0..=12)
            .map(|key| host.send_with(0, &[("idempotency-key", &format!("order-{key}"))], BODY)),
    );
    for &stalled in &ids[1..] {
        host.respond(stalled, &[(":status", "500")]);
        for _ in 0..LIMIT / CHUNK.len() {
            host.write(stalled, CHUNK);
        }
    }
    assert!(host.engines[0].usage().bytes <= 4 * LIMIT);
    host.respond(ids[0], OK);
    for _ in 0..LIMIT / CHUNK.len() {
        host.write(ids[0], CHUNK);
        host.read(ids[0]);
    }
    host.end(ids[0]);
    assert_eq!((host.count(Completed), host.read(ids[0]).end), (1, Some(Whole)));
}

#[test]
fn a_reader_is_dropped_once_it_has_read_nothing_for_the_body_timeout() {
    let mut host = small_host();
    let first = host.begin_response(OK);
    let stalled = host.send(1);
    // Waiting for the backend is no stall.
    host.wait(10 * SECOND);
    host.write(first, vec![b'x'; LIMIT]);
    host.end(first);
    let mut rounds = 0;
    while host.clients[first].read_piece() {
        assert_eq!(host.count(ReaderDropped), u32::from(rounds >= 2));
        host.wait(4 * SECOND);
        rounds += 1;
    }
    host.assert_empty();
    assert!(rounds > 2);
    assert_eq!((host.read(first).body.len(), host.read(first).end), (LIMIT, Some(Whole)));
    assert_eq!(host.read(stalled).got(), ("", Some(Broken)));
}

#[test]
fn a_large_reply_is_counted_until_it_is_read_or_dropped() {
    let mut host = small_host();
    let first = host.send(0);
    host.respond_at_once(first, CHUNK);
    let retry = host.send(1);
    host.wait(SECOND);
    for engine in &host.engines {
        assert!(engine.usage().bytes >= CHUNK.len() && engine.usage().requests == 1);
    }
    assert!(host.read(retry).body == CHUNK && host.read(retry).end == Some(Whole));
    assert_eq!(host.read(retry).header("content-length"), Some("16384"));
    host.wait(5 * SECOND);
    host.assert_empty();
    assert_eq!(host.read(first).got(), ("", Some(Broken)));
}

#[test]
fn joiners_share_one_buffer_and_each_takes_a_place() {
    let mut host = small_host();
    let first = host.begin_response(OK);
    host.write(first, CHUNK);
    let bytes = host.engines[0].usage().bytes;
    let retries = Vec::from_iter((0..100).map(|_| host.send(1)));
    let (joiners, refused) = retries.split_at(host.count(Joined) as usize);
    assert!((50..=64).contains(&joiners.len()));
    assert_eq!(host.engines[1].usage().requests, joiners.len());
    assert_eq!(host.engines.each_ref().map(|it| it.usage().bytes), [bytes, 0]);
    for &id in refused {
        assert_eq!(host.read(id).problem_code(), "overloaded");
    }

    let (leaving, staying) = joiners.split_at(20);
    for &id in leaving {
        host.hang_up(id);
    }
    assert_eq!(host.engines[1].usage().requests, staying.len());
    host.end(first);
    for &id in staying.iter().chain([&first]) {
        assert!(host.read(id).body == CHUNK && host.read(id).end == Some(Whole));
    }
    host.assert_empty();
}
