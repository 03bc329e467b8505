//! The record id and the fingerprint that a request has under each configuration, since release 0.2.0
//! or the release that brought its preset.
//!
//! A value that changes here makes retries that span an upgrade run again, or get 422.

use serde_json::{Value, json};

use crate::config::testing::{Attributes, compile, headers, route};
use crate::{identity, key, record, scope};

/// It has a key for every preset, and all that the built-in defaults treat in a way of their own.
const REQUEST: [(&str, &str); 16] = [
    (":method", "POST"),
    (":authority", "api.example.com"),
    (":path", "/hooks/a?v=1"),
    ("authorization", "SharedKey account:signature"),
    ("cookie", "sid=1; _ga=2"),
    ("content-type", "application/json"),
    ("idempotency-key", "k1"),
    ("repeatability-request-id", "k2"),
    ("repeatability-client-id", "c"),
    ("stripe-account", "acct_1"),
    ("openai-organization", "org-1"),
    ("openai-project", "proj_1"),
    ("x-github-delivery", "k3"),
    ("x-github-hook-id", "7"),
    ("webhook-id", "k4"),
    ("i-twilio-idempotency-token", "k5"),
];

/// The start of the id's hash, and of the fingerprint.
fn stored_as(defaults: Value, mut own: Value) -> String {
    let item = json!({
        "merchantAccountCode": "m", "pspReference": "p", "eventCode": "e", "success": "true",
    });
    let mut body = json!({
        "id": "k6", "event_id": "k7", "notificationItems": [{"NotificationRequestItem": item}],
        "text": "x".repeat(70_000),
    });
    body.sort_all_objects();

    own["path"] = "/hooks/{shop}".into();
    let config = compile(json!({"defaults": defaults, "routes": [own]})).unwrap();
    let (route, headers) = (route(&config, "POST", "/hooks/a"), headers(&REQUEST));
    let settings = &route.settings;
    let scope = scope::resolve(&settings.scope, &headers, &Attributes::default());
    let key = key::from_headers(&settings.key, &headers).unwrap();
    let found = identity::of(settings, key, &headers, &scope, body.to_string().as_bytes());
    let found = found.unwrap().unwrap();
    let id = record::id(&route, &scope, &found.key);
    format!("{} {}", hex::encode(&id.hash[..6]), hex::encode(&found.fingerprint.whole[..6]))
}

#[test]
fn each_preset_keeps_its_ids_and_fingerprints_alone_and_under_strict() {
    for (preset, expected) in [
        ("strict", "3e56280a0d4c 45783c2f51c7"),
        ("stripe", "086df2a060f9 45783c2f51c7"),
        ("openai", "4ac8e56cf3b0 45783c2f51c7"),
        ("repeatability", "6252191be691 45783c2f51c7"),
        ("github", "0f85c217276f 1bc7856a1381"),
        ("stripe-webhook", "08f36f19adb8 1bc7856a1381"),
        ("standard-webhooks", "ffc6b2345b87 1bc7856a1381"),
        ("slack", "91cb1089d5d7 1bc7856a1381"),
        ("adyen", "5893fb2a22de 1bc7856a1381"),
        ("twilio", "1cb53d78c17e 1bc7856a1381"),
    ] {
        for defaults in [json!({}), json!({"preset": "strict"})] {
            assert_eq!(stored_as(defaults, json!({"preset": preset})), expected, "{preset}");
        }
    }
}

/// Each expected value is that of the configuration without the lines that the changelog adds.
#[test]
fn the_lines_in_the_changelog_keep_ids_and_fingerprints() {
    let without_a_preset = json!({
        "scope": {"signed": "separate", "required": false},
        "fingerprint": {
            "cookies": "auto", "ignore_cookies": [], "ignore_form": [], "decode": false,
            "max_parsed_bytes": "1GiB",
        },
    });
    assert_eq!(stored_as(without_a_preset, json!({})), "eb85ae39b9f5 9e33ac5d6329");

    let signed = json!({"sources": ["authorization"], "signed": "refuse"});
    let own = json!({"preset": "slack", "scope": signed});
    assert_eq!(stored_as(json!({"preset": "strict"}), own), "306a5acca143 1bc7856a1381");

    let compared =
        json!({"body": true, "cookies": "auto", "ignore_form": [], "max_parsed_bytes": "1GiB"});
    let own = json!({"preset": "slack", "fingerprint": compared});
    assert_eq!(stored_as(json!({}), own), "91cb1089d5d7 9e33ac5d6329");
}

#[test]
fn other_layers_keep_ids_and_fingerprints_without_any_lines() {
    let signed = json!({"preset": "slack", "scope": {"sources": ["authorization"]}});
    assert_eq!(stored_as(json!({}), signed), "3f5f07c40952 1bc7856a1381");

    let tenant = json!({"scope": {"with": ["header:x-github-hook-id"]}});
    assert_eq!(stored_as(tenant, json!({"preset": "stripe"})), "086df2a060f9 45783c2f51c7");

    let both =
        json!({"preset": "strict", "key": {"headers": ["webhook-id"], "parts": ["json:/id"]}});
    assert_eq!(stored_as(both, json!({})), "9e2fb5971bed 45783c2f51c7");

    let in_body =
        json!({"preset": "strict", "key": {"headers": ["webhook-id"], "json_pointer": "/id"}});
    assert_eq!(
        stored_as(in_body, json!({"key": {"json_pointer": ""}})),
        "d46be0cfed81 45783c2f51c7"
    );
}
