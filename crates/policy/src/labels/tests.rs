use serde_json::{Value, json};

use super::*;
use crate::config::testing::{Attributes, compile, headers, route, settings, warned_of};

#[test]
fn a_header_gives_printable_text_of_bounded_size() {
    let settings = settings(json!({ "labels": { "Tenant": "header:X-Tenant-Id" } }));
    let label = |lines: &[&str]| {
        let lines: Vec<_> = lines.iter().map(|line| ("x-tenant-id", *line)).collect();
        of(&settings, &headers(&lines), &Attributes::default()).values.remove("tenant")
    };
    assert_eq!(label(&[" café "]).unwrap(), "café");
    assert_eq!(label(&["a", "b"]).unwrap(), "a, b");
    assert_eq!(label(&["a\tb"]).unwrap(), "a\u{fffd}b");
    assert_eq!(label(&[&"€".repeat(50)]).unwrap(), "€".repeat(42));
    assert_eq!((label(&[]), label(&[" "])), (None, None));
}

#[test]
fn a_claim_gives_text_unless_it_is_an_object_or_a_list() {
    let text = |bytes: &[u8]| claim_text(bytes.to_vec());
    assert_eq!(text(b"acme-inc").unwrap(), "acme-inc");
    assert_eq!(text(&4711f64.to_le_bytes()).unwrap(), "4711");
    assert_eq!(text(&[1]).unwrap(), "true");
    assert_eq!(text(b"\x01\0\0\0\x01\0\0\0\0\0\0\0a\0\0"), None);
}

#[test]
fn a_source_that_may_hold_a_credential_or_the_key_is_refused() {
    let compiles = |source: &str, mut defaults: Value| {
        defaults["labels"] = json!({ "who": source });
        compile(json!({ "defaults": defaults })).map(drop)
    };
    let named_by = |header: &str| json!({ "scope": { "sources": [header] } });
    for (source, defaults) in [
        ("header:Authorization", json!({})),
        ("header:cookie", json!({})),
        ("header:X_Api_Key", json!({})),
        ("header:x-session-id", json!({})),
        ("header:x-api-key-v2", json!({})),
        ("header:x-token-value", json!({})),
        ("header:authentication", json!({})),
        ("header:x-passwd", json!({})),
        ("claim:refresh_token", json!({})),
        ("header:x-order", json!({ "key": { "headers": ["X-Order"] } })),
        ("header:x-github-delivery", json!({ "preset": "github" })),
        ("header:x-partner", named_by("header:x-partner")),
    ] {
        let mistakes = compiles(source, defaults).unwrap_err();
        assert!(mistakes[0].contains("a credential or the key"), "{source}: {mistakes:?}");
    }
    assert_eq!(compiles("header:x-tenant-id", named_by("header:x-tenant-id")), Ok(()));
    assert!(compiles("cookie:a", json!({})).unwrap_err()[0].contains("header:NAME or claim:NAME"));
}

#[test]
fn the_layers_together_give_at_most_four() {
    let four = json!({ "a": "claim:a", "b": "claim:b", "c": "claim:c", "d": "claim:d" });
    let with = |labels: Value| {
        let routes = json!([{ "path": "/orders", "labels": labels }]);
        compile(json!({ "defaults": { "labels": four }, "routes": routes }))
    };
    assert!(with(json!({ "e": "claim:e" })).unwrap_err()[0].contains("more than four"));
    let config = with(json!({ "a": null, "e": "claim:e" })).unwrap();
    let settings = route(&config, "POST", "/orders").settings;
    assert!(settings.labels.sources().map(|(name, _)| name).eq(["b", "c", "d", "e"]));
}

#[test]
fn a_claims_label_makes_use_of_the_place_of_the_claims() {
    let scope = json!({ "sources": ["authorization"], "jwt": { "metadata": "claims" } });
    let document = json!({ "defaults": { "scope": scope, "labels": { "org": "claim:org_id" } } });
    assert!(!warned_of(document).contains(&"defaults.scope.jwt.metadata".to_owned()));
}
