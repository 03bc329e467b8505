use std::time::Duration;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::limits::MAX_DURATION;
use crate::{
    AttemptId, CallerHash, Command, Failure, Header, KeyHash, Labels, Payload, RecordId, Reserve,
    Response, Token,
};

const TOKEN: Token = Token([1; 16]);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn on_record(command: Command) -> Operation {
    Operation::new(RecordId { namespace: "default".into(), hash: [7; 32] }, command)
}

fn encode<T>(items: &[T], put: fn(&mut Vec<u8>, &T)) -> Bytes {
    let mut encoded = Vec::new();
    items.iter().for_each(|item| put(&mut encoded, item));
    encoded.into()
}

fn all_read<T>(items: Result<Vec<Result<T, Invalid>>, Invalid>) -> Vec<T> {
    items.unwrap().into_iter().map(Result::unwrap).collect()
}

/// A file of `fixtures/`: one item a line, in hex. Released versions send these very bytes, so the
/// files never change.
fn fixture(text: &str) -> Bytes {
    text.lines().flat_map(|line| hex::decode(line).unwrap()).collect()
}

fn created(payload: Option<Bytes>) -> Response {
    Response { status: 201, payload }
}

fn paid() -> Response {
    let headers = vec![Header { name: "location".into(), value: b"/\xe9".into() }];
    created(Some(Payload { headers, body: "paid".into() }.to_bytes()))
}

fn first_reserve() -> Reserve {
    Reserve {
        token: TOKEN,
        fingerprint: Bytes::from_static(b"\xf0\x0d"),
        lease: Duration::from_secs(30),
        unknown_ttl: 7 * DAY,
        take_over: true,
        tentative: false,
        inquire: false,
        disproved: None,
        digest: None,
        guard: None,
        caller: None,
        want_payload: true,
        key_hash: Some(KeyHash::of("abc-123")),
        route: "POST /orders".into(),
        request_id: "request-1".into(),
        labels: Labels::default(),
    }
}

#[test]
fn version_1_operations() {
    let (token, lease) = (TOKEN, Duration::from_secs(30));
    let operations = [
        Command::Reserve(first_reserve()),
        Command::Renew { token, lease },
        Command::Complete { token, response: paid(), ttl: DAY },
        Command::Complete { token, response: created(None), ttl: DAY },
        Command::Release { token },
        Command::Abandon { token, cause: "reset".into() },
        Command::Check,
    ]
    .map(on_record);
    let saved = fixture(include_str!("../../fixtures/v1/operations.hex"));
    assert_eq!(encode(&operations, put_operation), saved);
    assert_eq!(all_read(read_operations(saved)), operations);
}

fn labelled<N: Into<String>>(labels: impl IntoIterator<Item = (N, String)>) -> Operation {
    on_record(Command::Reserve(Reserve { labels: Labels::from_iter(labels), ..first_reserve() }))
}

#[test]
fn version_1_labels() {
    let operations = [labelled([("tenant", "café".into()), ("plan", "gold".into())])];
    let saved = fixture(include_str!("../../fixtures/v1/labels.hex"));
    assert_eq!(encode(&operations, put_operation), saved);
    assert_eq!(all_read(read_operations(saved)), operations);
}

#[test]
fn labels_past_their_limits_are_refused() {
    let read = |operation| read_operations(encode(&[operation], put_operation)).unwrap().remove(0);
    let many = |count, size| labelled((0..count).map(|it| (format!("{it:032}"), "v".repeat(size))));
    assert_eq!(read(many(4, 128)), Ok(many(4, 128)));
    for (operation, cause) in [
        (many(5, 1), "at most 4 labels"),
        (many(1000, 1), "at most 4 labels"),
        (many(1, 129), "the limit is 128"),
        (many(1, 0), "is empty"),
        (labelled([("a=b", "v".into())]), "a label's name"),
        (labelled([("a", "v\n".into())]), "a control character"),
    ] {
        assert!(read(operation).unwrap_err().0.contains(cause), "{cause}");
    }
}

#[test]
fn version_1_outcomes() {
    let failed = |failure| Outcome::Failed { failure, detail: "why".into() };
    let outcomes = [
        Outcome::Won { attempt: 2, guarded: false },
        Outcome::InFlight,
        Outcome::Unknown,
        Outcome::Mismatch,
        Outcome::Completed(paid()),
        Outcome::Completed(created(None)),
        Outcome::Completed(created(Some(Bytes::new()))),
        Outcome::Absent,
        Outcome::Done,
        Outcome::NotOwner,
        Outcome::Deferred,
        failed(Failure::Unavailable),
        failed(Failure::Full),
        failed(Failure::Invalid),
        failed(Failure::Unreadable),
    ];
    let saved = fixture(include_str!("../../fixtures/v1/outcomes.hex"));
    assert_eq!(encode(&outcomes, put_outcome), saved);
    assert_eq!(all_read(read_outcomes(saved)), outcomes);
}

#[test]
fn a_newer_field_is_skipped_and_a_newer_kind_is_refused() {
    let read = |reply: &'static [u8]| read_outcomes(reply.into()).unwrap();
    assert_eq!(read(b"\x10\x01\x0a\x05\x08\x07\xf8\x07\x01"), [Ok(Outcome::Done)]);
    for item in [&b"\x0a\x00"[..], b"\x0a\x02\x08\x63", b"\x0a\x02\x08\x01"] {
        assert!(matches!(read(item)[..], [Err(_)]), "{item:?}");
    }
}

fn operation() -> impl Strategy<Value = Operation> {
    let token = || any::<[u8; 16]>().prop_map(Token);
    let span = || (1..=MAX_DURATION.as_millis() as u64).prop_map(Duration::from_millis);
    let bytes = || vec(any::<u8>(), 0..=64).prop_map(Bytes::from);
    let note = || "[ -~é💳]{0,40}";
    let response = (200..=599u16, option::of(bytes()));
    let reserve =
        (token(), bytes(), span(), span(), any::<([bool; 3], Option<[u8; 16]>)>(), note(), note());
    let command = prop_oneof![
        reserve.prop_map(|(token, fingerprint, lease, unknown_ttl, rest, route, request_id)| {
            let ([take_over, tentative, want_payload], key_hash) = (rest.0, rest.1.map(KeyHash));
            Command::Reserve(Reserve {
                token,
                fingerprint,
                lease,
                unknown_ttl,
                take_over,
                tentative,
                inquire: !take_over,
                disproved: rest.1.filter(|_| tentative).map(AttemptId),
                digest: None,
                guard: None,
                caller: rest.1.filter(|_| want_payload).map(CallerHash),
                want_payload,
                key_hash,
                route,
                labels: rest.1.map(|it| ("tenant", hex::encode(it))).into_iter().collect(),
                request_id,
            })
        }),
        (token(), span()).prop_map(|(token, lease)| Command::Renew { token, lease }),
        (token(), response.clone(), span()).prop_map(|(token, (status, payload), ttl)| {
            Command::Complete { token, response: Response { status, payload }, ttl }
        }),
        token().prop_map(|token| Command::Release { token }),
        (token(), note()).prop_map(|(token, cause)| Command::Abandon { token, cause }),
        Just(Command::Check),
        (token(), token(), response, span()).prop_map(|(token, id, (status, payload), ttl)| {
            let response = Response { status, payload };
            Command::Confirm { token, attempt: AttemptId(id.0), response, ttl }
        }),
    ];
    ("[A-Za-z0-9._-]{1,64}", any::<[u8; 32]>(), command).prop_map(|(name, hash, command)| {
        Operation::new(RecordId { namespace: name.into(), hash }, command)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn operations_and_ids_round_trip(operations in vec(operation(), 0..6)) {
        for Operation { record, .. } in &operations {
            prop_assert_eq!(&record.to_string().parse::<RecordId>().unwrap(), record);
        }
        prop_assert_eq!(all_read(read_operations(encode(&operations, put_operation))), operations);
    }

    #[test]
    fn a_cut_batch_never_yields_a_changed_operation(operations in vec(operation(), 1..4)) {
        let whole = encode(&operations, put_operation);
        for items in (0..whole.len()).filter_map(|end| read_operations(whole.slice(..end)).ok()) {
            prop_assert!(items.len() < operations.len());
            prop_assert!(operations.starts_with(&all_read(Ok(items))));
        }
    }

    #[test]
    fn any_item_leaves_its_neighbours_alone(good in operation(), noise in vec(any::<u8>(), 0..100)) {
        let item = encode(std::slice::from_ref(&good), put_operation);
        let batch = [&item[..], &[0x0a, noise.len() as u8], &noise, &item].concat();
        let items = read_operations(batch.into()).unwrap();
        prop_assert!(matches!(&items[..], [Ok(a), Err(_), Ok(b)] if *a == good && *b == good));
    }

    #[test]
    fn a_damaged_batch_yields_only_valid_operations(good in operation(), at: usize, byte: u8) {
        let mut batch = encode(&[good], put_operation).to_vec();
        let at = at % batch.len();
        batch[at] = byte;
        for operation in read_operations(batch.into()).into_iter().flatten().flatten() {
            prop_assert_eq!(operation.validate(), Ok(()));
        }
    }
}

#[test]
fn the_largest_item_fits_in_a_batch_that_is_just_under_its_target() {
    use crate::limits::{BATCH_TARGET_BYTES, MAX_PAYLOAD_BYTES};
    let complete = |size| {
        let response = Response { status: 201, payload: Some(vec![0; size].into()) };
        on_record(Command::Complete { token: TOKEN, response, ttl: DAY })
    };
    let batch = [complete(BATCH_TARGET_BYTES - 200), complete(MAX_PAYLOAD_BYTES)];
    assert_eq!(read_operations(encode(&batch, put_operation)).unwrap().len(), 2);
}

#[test]
fn a_payload_with_too_many_headers_is_refused() {
    use crate::limits::MAX_HEADERS;
    let read = |count| {
        let headers = vec![Header { name: "a".into(), value: b"b".into() }; count];
        Payload::from_bytes(Payload { headers, body: "paid".into() }.to_bytes())
    };
    assert_eq!(read(MAX_HEADERS).unwrap().headers.len(), MAX_HEADERS);
    assert!(read(MAX_HEADERS + 1).unwrap_err().0.contains("at most 512 headers"));
}
