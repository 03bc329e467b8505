//! Holds the code to `ledger.proto`: what the code writes must read, by that file, as these texts.

use std::collections::BTreeSet;
use std::time::Duration;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, Value};

use super::*;
use crate::{
    Attempt, AttemptId, CallerDigest, CallerHash, Command, Difference, Failure, Guard, GuardHash,
    Header, KeyHash, Labels, Payload, RecordId, Reserve, Response, Token,
};

/// Also checks that the items of field 1, between them, use each field and each kind that they can.
fn assert_reads_as(message: &str, encoded: &[u8], text: &str) {
    let files = protox::compile(["ledger.proto"], [env!("CARGO_MANIFEST_DIR")]).unwrap();
    let pool = DescriptorPool::from_file_descriptor_set(files).unwrap();
    let message = pool.get_message_by_name(&format!("idempotency.ledger.v1.{message}")).unwrap();
    let list = message.get_field(1).unwrap();
    let read = DynamicMessage::decode(message.clone(), encoded).unwrap();
    let expected = DynamicMessage::parse_text_format(message, text).unwrap();
    assert_eq!(read.to_text_format(), expected.to_text_format());
    assert_eq!(encoded, expected.encode_to_vec(), "a field is not in the reference");

    let (mut fields, mut kinds) = (BTreeSet::new(), BTreeSet::from([0]));
    for item in read.get_field(&list).as_list().unwrap().iter().filter_map(Value::as_message) {
        fields.extend(item.fields().map(|(field, _)| field.number()));
        kinds.extend(item.fields().filter_map(|(_, value)| value.as_enum_number()));
    }
    let item = list.kind().as_message().unwrap().clone();
    assert_eq!(fields, item.fields().map(|field| field.number()).collect());
    for kind in item.child_enums() {
        assert_eq!(kinds, kind.values().map(|value| value.number()).collect());
    }
}

#[test]
fn operations() {
    let (token, millis) = (Token([b't'; 16]), Duration::from_millis);
    let attempt = AttemptId([b'a'; 16]);
    let reserve = |take_over, want_payload, tentative| {
        Command::Reserve(Reserve {
            token,
            fingerprint: "f".into(),
            lease: millis(1),
            unknown_ttl: millis(2),
            take_over,
            tentative,
            inquire: take_over == tentative,
            disproved: Some(attempt),
            digest: Some(CallerDigest {
                names: "n".into(),
                signature: Some(Vec::new()),
                authorization: Some("a".into()),
                without_cookies: Some("w".into()),
            }),
            guard: Some(Guard { hash: GuardHash([b'g'; 32]), ttl: millis(5) }),
            caller: Some(CallerHash([b'c'; 16])),
            want_payload,
            key_hash: Some(KeyHash([b'k'; 16])),
            route: "r".into(),
            request_id: "i".into(),
            labels: Labels::from_iter([("n", "v")]),
        })
    };
    let reserved = "kind: RESERVE fingerprint: 'f' lease_ms: 1 ttl_ms: 2 \
        key_hash: 'kkkkkkkkkkkkkkkk' route: 'r' request_id: 'i' \
        attempt_id: 'aaaaaaaaaaaaaaaa' caller: 'cccccccccccccccc' \
        digest { names: 'n' signature: '' authorization: 'a' without_cookies: 'w' } \
        guard: 'gggggggggggggggggggggggggggggggg' guard_ttl_ms: 5 \
        labels { values { key: 'n' value: 'v' } }";
    let response = Response { status: 201, payload: Some("p".into()) };
    let (mut encoded, mut texts) = (Vec::new(), String::new());
    for (command, text) in [
        (reserve(true, false, false), &*format!("{reserved} take_over: true")),
        (reserve(false, true, false), &format!("{reserved} want_payload: true inquire: true")),
        (reserve(false, false, true), &format!("{reserved} tentative: true")),
        (Command::Renew { token, lease: millis(3) }, "kind: RENEW lease_ms: 3"),
        (
            Command::Confirm { token, attempt, response: response.clone(), ttl: millis(4) },
            "kind: CONFIRM attempt_id: 'aaaaaaaaaaaaaaaa' ttl_ms: 4 status: 201 payload: 'p'",
        ),
        (
            Command::Complete { token, response, ttl: millis(4) },
            "kind: COMPLETE ttl_ms: 4 status: 201 payload: 'p'",
        ),
        (Command::Release { token }, "kind: RELEASE"),
        (Command::Abandon { token, cause: "c".into() }, "kind: ABANDON cause: 'c'"),
        (Command::Check, "kind: CHECK"),
    ] {
        let token = "t".repeat(if command == Command::Check { 0 } else { 16 });
        let hash = "h".repeat(32);
        texts += &format!("operations {{ {text} namespace: 'n' hash: '{hash}' token: '{token}' }}");
        let record = RecordId { namespace: "n".into(), hash: [b'h'; 32] };
        put_operation(&mut encoded, &Operation::new(record, command));
    }
    assert_reads_as("Batch", &encoded, &texts);
}

#[test]
fn outcomes() {
    let failed = |failure| Outcome::Failed { failure, detail: "d".into() };
    let attempt = Attempt {
        id: AttemptId([b'a'; 16]),
        age: Duration::from_millis(3),
        request_id: "i".into(),
    };
    let response = Response { status: 201, payload: Some("p".into()) };
    let (mut encoded, mut texts) = (Vec::new(), String::new());
    for (outcome, text) in [
        (Outcome::Won { attempt: 2, guarded: false }, "WON attempt: 2"),
        (Outcome::Won { attempt: 1, guarded: true }, "WON attempt: 1 guarded: true"),
        (Outcome::OtherCaller(Difference::Credential), "OTHER_CREDENTIAL"),
        (Outcome::OtherCaller(Difference::Names), "OTHER_NAMES"),
        (Outcome::OtherCaller(Difference::Cookies), "OTHER_COOKIES"),
        (Outcome::GuardInFlight, "GUARD_IN_FLIGHT"),
        (Outcome::StatusOnly(202), "STATUS_ONLY status: 202"),
        (Outcome::InFlight, "IN_FLIGHT"),
        (Outcome::Unknown, "UNKNOWN"),
        (
            Outcome::Unsettled(attempt),
            "UNKNOWN attempt_id: 'aaaaaaaaaaaaaaaa' age_ms: 3 request_id: 'i'",
        ),
        (Outcome::Mismatch, "MISMATCH"),
        (Outcome::Completed(response), "COMPLETED status: 201 payload: 'p'"),
        (Outcome::Absent, "ABSENT"),
        (Outcome::Done, "DONE"),
        (Outcome::NotOwner, "NOT_OWNER"),
        (Outcome::Deferred, "DEFERRED"),
        (failed(Failure::Unavailable), "UNAVAILABLE detail: 'd'"),
        (failed(Failure::Full), "FULL detail: 'd'"),
        (failed(Failure::Invalid), "INVALID detail: 'd'"),
        (failed(Failure::Unreadable), "UNREADABLE detail: 'd'"),
    ] {
        put_outcome(&mut encoded, &outcome);
        texts += &format!("outcomes {{ kind: {text} }}");
    }
    assert_reads_as("Reply", &encoded, &texts);
}

#[test]
fn payloads() {
    let headers = vec![Header { name: "n".into(), value: "v".into() }];
    let encoded = Payload { headers, body: "b".into() }.to_bytes();
    assert_reads_as("Payload", &encoded, "headers { name: 'n' value: 'v' } body: 'b'");
}
