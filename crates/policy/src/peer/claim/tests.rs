use serde_json::json;

use super::*;

fn sorted_claim(value: &[u8]) -> Vec<u8> {
    sorted(value.to_vec())
}

/// `tests/envoy/peer.rs` shows that Envoy gives the same bytes.
#[test]
fn each_type_has_its_stored_bytes() {
    let vectors: [(Value, &[u8]); 5] = [
        (json!("user-1"), b"user-1"),
        (json!(7), b"\0\0\0\0\0\0\x1c\x40"),
        (json!(true), b"\x01"),
        (json!(["bc", "a"]), b"\x02\0\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0bc\0\0a\0\0"),
        (json!({ "a": "bc" }), b"\x01\0\0\0\x01\0\0\0\x02\0\0\0a\0bc\0"),
    ];
    for (claim, bytes) in vectors {
        assert_eq!(encode(&claim).as_deref(), Some(bytes), "{claim}");
    }
    assert_eq!(encode(&json!({ "id": 1, "parent": [null] })), None);
}

#[test]
fn an_objects_members_have_no_order() {
    let pairs = |pairs: &[(&[u8], &[u8])]| {
        let texts = || pairs.iter().flat_map(|(name, value)| [*name, *value]);
        let mut encoded = (pairs.len() as u32).to_le_bytes().to_vec();
        encoded.extend(texts().flat_map(|text| (text.len() as u32).to_le_bytes()));
        encoded.extend(texts().flat_map(|text| [text, b"\0"].concat()));
        encoded
    };
    let (ab, ba) = (pairs(&[(b"a", b"1"), (b"b", b"2")]), pairs(&[(b"b", b"2"), (b"a", b"1")]));
    let nested = |inner: &[u8]| sorted_claim(&pairs(&[(b"org", inner)]));
    assert_eq!(nested(&ab), nested(&ba));
    assert_ne!(nested(&ab), nested(&pairs(&[(b"a", b"2"), (b"b", b"1")])));
    assert_eq!(sorted_claim(b"acme corporation"), b"acme corporation");
    // The form is a stored format.
    assert_eq!(sorted_claim(&ba), b"\x02\0\0\0\x01\0\0\0a\x01\0\0\x001\x01\0\0\0b\x01\0\0\x002");
}
