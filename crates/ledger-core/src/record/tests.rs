use ledger_protocol::Failure;

use super::*;
use crate::store::{RESERVED, Revision, Row};

/// Format 1, with every field set. Every later version must read these bytes.
const DETAIL: &[u8] = b"\x08\x01\x12\x10barred token 16b\x1a\x02\xf0\x0d\x20\x02\x28\x80\x88\xb2\xa0\x02\
    \x32\x10key hash of 16 b\x3a\x0cPOST /orders\x42\x06second\x4a\x05first\x52\x05reset\x5a\x04seen";

fn row(status: u16, detail: &[u8]) -> Row {
    Row {
        revision: Revision(1),
        status,
        owner: Some(Token([1; 16])),
        reserved_at: 10,
        expires_at: 20,
        detail: detail.to_vec().into(),
        payload: None,
    }
}

#[test]
fn format_1_reads_and_writes_the_same() {
    let reservation = Reservation {
        unused_lease: 0,
        cleared: false,
        digest: None,
        guard: None,
        caller: None,
        owner: Some(Token([1; 16])),
        fingerprint: Bytes::from_static(b"\xf0\x0d"),
        attempt: 2,
        reserved_at: 10,
        unknown_ttl: 7 * 24 * 3_600_000,
        key_hash: Some(KeyHash(*b"key hash of 16 b")),
        route: "POST /orders".into(),
        request_id: "second".into(),
        labels: Labels::default(),
        earlier_request_ids: vec!["first".into()],
        cause: Some("reset".into()),
        resolution: Some("seen".into()),
    };
    let completed =
        State::Completed { reservation: reservation.clone(), status: 201, payload: None };
    for (status, state) in [(RESERVED, State::Reserved(reservation)), (201, completed)] {
        let record = Record { state, expires_at: 20, barred: vec![Token(*b"barred token 16b")] };
        assert_eq!(Record::from_row(&row(status, DETAIL), 19), Ok(Some(record.clone())));
        assert_eq!(Record::from_row(&row(status, DETAIL), 20), Ok(None));
        assert_eq!(Row { revision: Revision(1), ..record.into_row() }, row(status, DETAIL));
    }
}

#[test]
fn labels_are_an_addition_to_format_1() {
    let labels =
        b"\xa2\x01\x1f\x0a\x0c\x0a\x04plan\x12\x04gold\x0a\x0f\x0a\x06tenant\x12\x05caf\xc3\xa9";
    let stored = row(201, &[DETAIL, labels].concat());
    let record = Record::from_row(&stored, 0).unwrap().unwrap();
    let expected = Labels::from_iter([("plan", "gold"), ("tenant", "café")]);
    assert_eq!(record.reservation().unwrap().labels, expected);
    assert_eq!(Row { revision: Revision(1), ..record.into_row() }, stored);
}

#[test]
fn a_newer_field_is_skipped_and_a_newer_format_is_unreadable() {
    let read = |status, detail: &[u8]| Record::from_row(&row(status, detail), 0);
    assert_eq!(read(201, &[DETAIL, b"\xf8\x07\x01"].concat()), read(201, DETAIL));
    for unreadable in [read(201, b"\x08\x02"), read(201, b""), read(103, DETAIL)] {
        assert_eq!(unreadable.unwrap_err().failure, Failure::Unreadable);
    }
}
