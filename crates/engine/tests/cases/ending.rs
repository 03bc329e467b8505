//! The end of a response waits for the ledger, and one that breaks off never looks whole.

use engine::stats::Event::AnsweredBeforeWrite;
use engine::{CallEnd, Event, Fate};
use serde_json::json;

use crate::End::{Broken, Whole};
use crate::{ClientId, Host, OK, Pairs, SECOND};

const FOUR_BYTES: Pairs = &[(":status", "200"), ("content-length", "4")];

#[test]
fn chunks_come_at_once_and_the_end_after_the_write() {
    let mut host = Host::new(json!({}));
    let first = host.begin_response(OK);
    let joiner = host.send(1);
    host.stall_ledger(0);
    host.write(first, "paid");
    host.end(first);
    host.wait(SECOND / 10);
    for id in [first, joiner] {
        assert_eq!(host.read(id).got(), ("paid", None));
    }
    host.resume_ledger(0);
    for id in [first, joiner] {
        assert_eq!(host.read(id).got(), ("paid", Some(Whole)));
    }
    assert_eq!(host.count(AnsweredBeforeWrite), 0);
    host.assert_empty();
}

#[test]
fn the_chunk_that_completes_a_stated_length_waits_whatever_the_write() {
    for status in ["200", "400", "500"] {
        let mut host = Host::new(json!({}));
        let first = host.send(0);
        host.stall_ledger(0);
        host.respond(first, &[(":status", status), ("content-length", "4")]);
        host.write(first, "pa");
        host.write(first, "id");
        host.end(first);
        assert_eq!(host.read(first).got(), ("pa", None), "{status}");
        host.resume_ledger(0);
        assert_eq!(host.read(first).got(), ("paid", Some(Whole)), "{status}");
        assert_eq!(host.read(first).header("content-length"), Some("4"));
        host.assert_empty();
    }
}

#[test]
fn headers_that_are_the_whole_response_wait_even_if_the_call_then_breaks() {
    let heads: [Pairs; 4] = [
        &[(":status", "204")],
        &[(":status", "304"), ("content-length", "4")],
        &[(":status", "200"), ("content-length", "0")],
        &[(":status", "400"), ("content-length", "0")],
    ];
    for head in heads {
        for finish in [Host::end, Host::break_off] {
            let mut host = Host::new(json!({}));
            let first = host.send(0);
            host.stall_ledger(0);
            host.respond(first, head);
            finish(&mut host, first);
            assert!(host.read(first).head.is_none(), "{head:?}");
            host.resume_ledger(0);
            assert!(host.read(first).head.is_some(), "{head:?}");
            host.assert_empty();
        }
    }
}

#[test]
fn a_length_that_the_engine_cannot_count_is_not_passed_on() {
    let mut host = Host::new(json!({}));
    let first = host.begin_response(&[(":status", "200"), ("content-length", "4, 4")]);
    host.write(first, "paid");
    assert_eq!(host.read(first).got(), ("paid", None));
    assert_eq!(host.read(first).header("content-length"), None);
}

#[test]
fn the_end_waits_no_longer_than_the_ledgers_timeout() {
    let mut host = Host::configured(&json!({ "ledger": { "timeout": "2s" } }));
    let first = host.begin_response(FOUR_BYTES);
    host.wait(3 * SECOND);
    host.stall_ledger(0);
    host.write(first, "paid");
    host.end(first);
    host.wait(SECOND);
    assert_eq!(host.read(first).got(), ("", None));
    host.wait(SECOND);
    assert_eq!(host.read(first).got(), ("paid", Some(Whole)));
    assert_eq!(host.count(AnsweredBeforeWrite), 1);
    host.resume_ledger(0);
    host.assert_empty();
}

#[test]
fn a_response_that_breaks_off_is_broken_for_all_and_does_not_run_again() {
    type Finish = fn(&mut Host, ClientId);
    let ways: [(Pairs, Finish); 3] =
        [(OK, Host::break_off), (FOUR_BYTES, Host::break_off), (FOUR_BYTES, Host::end)];
    for (head, finish) in ways {
        let mut host = Host::new(json!({}));
        let first = host.begin_response(head);
        let joiner = host.send(1);
        host.write(first, "pa");
        finish(&mut host, first);
        for id in [first, joiner] {
            assert_eq!(host.read(id).got(), ("pa", Some(Broken)), "{head:?}");
        }
        let retry = host.send(1);
        assert_eq!(host.read(retry).problem_code(), "response-not-stored");
        host.assert_empty();
    }
}

#[test]
fn a_response_that_breaks_after_its_last_byte_keeps_that_back_and_is_replayed() {
    let mut host = Host::new(json!({}));
    let first = host.begin_response(FOUR_BYTES);
    host.write(first, "pa");
    host.write(first, "id");
    host.break_off(first);
    assert_eq!(host.read(first).got(), ("pa", Some(Broken)));
    let retry = host.send(0);
    assert_eq!(host.read(retry).got(), ("paid", Some(Whole)));
    host.assert_empty();
}

#[test]
fn a_call_outlives_a_client_who_leaves_at_any_point() {
    let steps: [fn(&mut Host, ClientId); 4] = [
        |host, id| host.respond(id, OK),
        |host, id| host.write(id, "pa"),
        |host, id| host.write(id, "id"),
        Host::end,
    ];
    for leaves_before in 0..steps.len() {
        let mut host = Host::new(json!({}));
        let (first, mut retry) = (host.send(0), None);
        for (index, step) in steps.iter().enumerate() {
            if index == leaves_before {
                host.hang_up(first);
                retry = Some(host.send(1));
            }
            step(&mut host, first);
        }
        host.wait(SECOND);
        let retry = host.read(retry.unwrap());
        assert_eq!(retry.got(), ("paid", Some(Whole)));
        assert!(retry.is_replayed());
        host.assert_empty();
    }
}

#[test]
fn a_call_that_fails_before_any_response_is_worded_by_the_engine() {
    let mut host = Host::new(json!({}));
    let unsent = host.send(0);
    host.tell(unsent, Event::CallEnded(Fate::NeverSent, CallEnd::NoRoom));
    assert_eq!(host.read(unsent).problem_code(), "overloaded");
    let reset = host.send(0);
    host.break_off(reset);
    assert_eq!(host.read(reset).problem_code(), "backend-failed");
    let retry = host.send(0);
    assert_eq!(host.read(retry).problem_code(), "outcome-unknown");
    host.assert_empty();
}

#[test]
fn only_the_first_client_gets_trailers() {
    let mut host = Host::new(json!({}));
    let first = host.begin_response(OK);
    let joiner = host.send(1);
    host.write_trailers(first, &[("x-sum", "7"), ("idempotency-outcome", "executed")]);
    host.end(first);
    assert_eq!(host.read(joiner).got(), ("", Some(Whole)));
    assert!(host.read(joiner).trailers.0.is_empty());
    assert_eq!(Vec::from_iter(host.read(first).trailers.iter()), [("x-sum", &b"7"[..])]);
}

#[test]
fn a_grpc_status_waits_for_the_write_and_its_retry_for_the_replay() {
    const GRPC: (&str, &str) = ("content-type", "application/grpc");
    const MESSAGE: &[u8] = b"\0\0\0\0\x01a";
    let mut host = Host::new(json!({ "grpc": true }));
    let first = host.send_with(0, &[GRPC], MESSAGE);
    host.respond(first, &[(":status", "200"), GRPC]);
    host.write(first, MESSAGE);
    let retry = host.send_with(1, &[GRPC], MESSAGE);
    host.stall_ledger(0);
    host.write_trailers(first, &[("grpc-status", "0")]);
    host.end(first);
    assert!(host.read(first).trailers.0.is_empty() && host.read(retry).head.is_none());
    host.resume_ledger(0);
    host.wait(SECOND);
    assert_eq!(host.read(first).trailers.get("grpc-status"), Some(&b"0"[..]));
    assert!(host.read(retry).is_replayed() && host.read(retry).body == MESSAGE);
    host.assert_empty();
}

#[test]
fn readers_do_not_wait_for_an_engine_that_is_gone() {
    let mut host = Host::new(json!({}));
    let first = host.begin_response(OK);
    host.write(first, "pa");
    let (waiting, stalled) = (host.send(1), host.send(1));
    assert_eq!(host.read(waiting).got(), ("pa", None));
    std::mem::swap(&mut host.engines[0], &mut Host::new(json!({})).engines[0]);
    host.assert_empty();
    assert_eq!(host.read(waiting).got(), ("pa", Some(Broken)));
    assert_eq!(host.read(stalled).got(), ("", Some(Broken)));
}
