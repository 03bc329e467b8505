//! A retry joins only a response that it would get as a replay.

use engine::TICK;
use engine::stats::Event::Joined;
use policy::config::testing::gzipped;
use serde_json::{Value, json};

use crate::End::Whole;
use crate::{BODY, ClientId, Host, OK, Pairs, SECOND};

/// Sends a request, and its retry in the middle of the response. Returns the host once all has ended,
/// and the retry.
fn retry_in_mid_response(defaults: Value, first: Pairs, retry: (Pairs, &[u8])) -> (Host, ClientId) {
    let mut host = Host::new(defaults);
    let first = host.send_with(0, first, BODY);
    host.respond(first, &[(":status", "200"), ("content-type", "application/json")]);
    host.write(first, r#"{"id":1,"#);
    let retry = host.send_with(1, retry.0, retry.1);
    host.wait(SECOND);
    host.write(first, r#""paid":1}"#);
    host.end(first);
    host.wait(SECOND);
    host.read(first);
    host.read(retry);
    (host, retry)
}

const RESPONSE: &str = r#"{"id":1,"paid":1}"#;

#[test]
fn a_retry_gets_what_was_sent_and_then_the_rest_on_either_engine() {
    for engine in [0, 1] {
        let mut host = Host::new(json!({ "wait": "0s" }));
        let first = host.begin_response(OK);
        host.write(first, "one ");
        assert_eq!(host.read(first).got(), ("one ", None));
        host.hang_up(first);
        host.write(first, "two ");
        let retry = host.send(engine);
        assert_eq!(host.read(retry).got(), ("one two ", None));
        host.write(first, "three");
        host.end(first);
        assert_eq!(host.read(retry).got(), ("one two three", Some(Whole)));
        assert!(host.read(retry).is_replayed());
        assert_eq!(host.count(Joined), 1);
        host.assert_empty();
    }
}

#[test]
fn a_retry_that_is_waiting_joins_once_the_headers_have_come() {
    let mut host = Host::new(json!({}));
    let (first, retry) = (host.send(0), host.send(1));
    host.wait(SECOND);
    assert!(host.read(retry).head.is_none());
    host.respond(first, OK);
    host.write(first, "one");
    host.wait(TICK);
    assert_eq!(host.read(retry).got(), ("one", None));
}

#[test]
fn a_joiner_gets_the_headers_of_a_replay() {
    let mut host = Host::new(json!({ "drop_headers": ["x-secret"] }));
    let first = host.begin_response(&[
        (":status", "201"),
        ("content-length", "4"),
        ("location", "/orders/1"),
        ("set-cookie", "session=1"),
        ("x-secret", "1"),
        ("idempotency-outcome", "executed"),
    ]);
    let joiner = host.send(1);
    host.write(first, "paid");
    host.end(first);
    let later = host.send(1);
    let [first, joiner, later] = [first, joiner, later].map(|id| {
        let head = host.clients[id].head.as_ref().unwrap();
        (head.status, Vec::from_iter(head.headers.iter().map(|(name, _)| name)))
    });
    assert_eq!(first, (201, vec!["location", "set-cookie", "x-secret", "content-length"]));
    assert_eq!(joiner, (201, vec!["location", "idempotent-replayed"]));
    assert_eq!(joiner, later);
}

#[test]
fn a_request_that_would_be_refused_a_replay_does_not_join() {
    let cases: [(Value, Pairs, &[u8], &str); 4] = [
        (json!({}), &[], br#"{"id":1,"amount":2}"#, "fingerprint-mismatch"),
        (json!({}), &[("x-tenant-id", "2")], BODY, "other-caller"),
        (
            json!({ "scope": { "guard": "always" } }),
            &[("authorization", "Bearer new")],
            BODY,
            "other-caller",
        ),
        (json!({ "duplicate": "conflict", "wait": "5s" }), &[], BODY, "duplicate"),
    ];
    for (defaults, changes, body, code) in cases {
        let (mut host, retry) = retry_in_mid_response(defaults, &[], (changes, body));
        assert_eq!(host.read(retry).problem_code(), code);
        host.assert_empty();
    }
}

#[test]
fn another_caller_or_another_key_runs_by_itself() {
    for change in [("authorization", "Bearer other"), ("idempotency-key", "order-2")] {
        let (mut host, other) = retry_in_mid_response(json!({}), &[], (&[change], BODY));
        assert!(host.read(other).has_run && host.read(other).head.is_none(), "{change:?}");
    }
}

#[test]
fn a_signed_request_joins_only_with_the_same_signature() {
    let signed = |signature| format!(r#"Signature keyId="k",signature="{signature}""#);
    let (first, afresh) = (signed("a"), signed("b"));
    let first: Pairs = &[("authorization", &first)];
    let (mut host, retry) = retry_in_mid_response(json!({}), first, (first, BODY));
    assert_eq!((host.count(Joined), host.read(retry).got().0), (1, RESPONSE));
    assert_eq!(host.read(retry).header("idempotency-signature"), None);

    let afresh: Pairs = &[("authorization", &afresh)];
    let (mut host, retry) = retry_in_mid_response(json!({}), first, (afresh, BODY));
    let code = policy::problem::Problem::SIGNED_AGAIN.code.name();
    assert_eq!((host.count(Joined), host.read(retry).problem_code().as_str()), (0, code));
}

#[test]
fn a_webhook_joins_only_with_the_signature_of_its_first_delivery() {
    for (first, retry, body) in [("a", "a", RESPONSE), ("a", "b", ""), ("a", "", ""), ("", "", "")]
    {
        let delivery = |signature| [("authorization", ""), ("x-signature", signature)];
        let defaults = json!({ "preset": "webhook", "key": { "headers": ["idempotency-key"] } });
        let (mut host, id) =
            retry_in_mid_response(defaults, &delivery(first), (&delivery(retry), BODY));
        assert_eq!(host.read(id).got(), (body, Some(Whole)), "{first:?}, then {retry:?}");
        assert_eq!(host.count(Joined), u32::from(!body.is_empty()));
    }
}

#[test]
fn a_retry_whose_value_is_echoed_waits_for_the_replay() {
    let defaults = json!({ "replay": { "echo_json": ["/id"] } });
    let (mut host, retry) = retry_in_mid_response(defaults, &[], (&[], br#"{"id":2,"amount":1}"#));
    assert_eq!(host.read(retry).got(), (r#"{"id":2,"paid":1}"#, Some(Whole)));
    assert_eq!(host.count(Joined), 0);
}

#[test]
fn only_a_retry_that_accepts_gzip_joins_a_gzipped_response() {
    let (mut host, packed) = (Host::new(json!({})), gzipped(b"paid", 0));
    let first = host.begin_response(&[(":status", "200"), ("content-encoding", "gzip")]);
    host.write(first, &packed);
    let [accepting, declining] =
        ["gzip", "identity"].map(|it| host.send_with(1, &[("accept-encoding", it)], BODY));
    assert_eq!(host.read(accepting).body, packed);
    assert!(host.read(declining).head.is_none());
    host.end(first);
    host.wait(SECOND);
    assert_eq!(host.read(declining).got(), ("paid", Some(Whole)));
}

#[test]
fn a_response_that_will_not_be_stored_is_delivered_and_not_joined() {
    let cases: [(Pairs, &str); 4] = [
        (&[(":status", "500")], "outcome-unknown"),
        (
            &[(":status", "200"), ("idempotency-outcome", "executed-no-store")],
            "response-not-stored",
        ),
        (&[(":status", "200"), ("content-length", "12")], "response-not-stored"),
        (OK, "response-not-stored"),
    ];
    for (head, code) in cases {
        let mut host = Host::new(json!({ "max_response_bytes": 8 }));
        let first = host.begin_response(head);
        host.write(first, "too large");
        let retry = host.send(1);
        assert_eq!(host.read(retry).problem_code(), code, "{head:?}");
        host.write(first, "...");
        host.end(first);
        assert_eq!(host.read(first).got(), ("too large...", Some(Whole)));
        host.assert_empty();
    }
}

#[test]
fn a_response_can_be_joined_for_as_long_as_its_lease_is_renewed() {
    let mut host = Host::new(json!({ "lease": "300ms" }));
    let first = host.begin_response(OK);
    host.write(first, "one");
    host.wait(2 * SECOND);
    let early = host.send(1);
    assert_eq!(host.read(early).got(), ("one", None));
    host.stall_ledger(0);
    host.wait(SECOND);
    let late = host.send(1);
    assert_eq!(host.read(late).problem_code(), "outcome-unknown");
}

#[test]
fn after_a_takeover_a_retry_joins_the_later_attempt() {
    for stale_begins_first in [true, false] {
        let mut host = Host::new(json!({ "lease": "300ms", "unknown_outcome": "retry" }));
        let stale = host.send(0);
        host.stall_ledger(0);
        if stale_begins_first {
            host.respond(stale, OK);
        }
        host.wait(SECOND);
        let successor = host.send(1);
        host.respond(successor, OK);
        if !stale_begins_first {
            host.respond(stale, OK);
        }
        host.write(stale, "stale");
        host.end(stale);
        host.write(successor, "fresh");
        let retry = host.send(1);
        assert_eq!(host.read(retry).got(), ("fresh", None));
    }
}
