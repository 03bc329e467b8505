use serde_json::json;

use super::*;
use crate::config::presets;
use crate::config::testing::{env, route};

fn places(document: Value, flags: &Flags) -> Vec<String> {
    let mistakes = parse(document.to_string().as_bytes(), &env, flags).err().unwrap_or_default();
    mistakes.into_iter().map(|mistake| mistake.path).collect()
}

#[test]
fn an_empty_object_protects_every_post_by_a_call_of_the_proxys_own() {
    let (config, warnings) = parse(b"{}", &env, &Flags::default()).unwrap();
    assert!(route(&config, "POST", "/any").settings.forward.is_detached());
    assert_eq!(warnings, []);
}

#[test]
fn every_preset_can_be_served() {
    for preset in presets::NAMES {
        let layer = json!({ "defaults": presets::get(preset).unwrap() });
        assert_eq!(unserved(layer.as_object().unwrap(), &Flags::default()), [], "{preset}");
    }
}

#[test]
fn what_only_envoy_can_serve_is_refused_by_name() {
    let document = json!({
        "hold": "gate",
        "ledger": { "cluster": "ledger" },
        "defaults": { "forward": { "cluster": "backend" }, "scope": { "sources": [" MTLS "] } },
        "routes": [
            { "path": "/a", "forward": { "cluster": null, "headers": { "x-a": "property:a/b" } } },
            { "path": "/b", "scope": { "jwt": { "metadata": "other" } } },
        ],
    });
    let expected = [
        "ledger.cluster",
        "hold",
        "defaults.forward.cluster",
        "defaults.scope.sources",
        "routes[0].forward.cluster",
        "routes[0].forward.headers",
        "routes[1].scope.jwt.metadata",
    ];
    assert_eq!(places(document, &Flags::default()), expected);
    assert_eq!(places(json!({ "role": "gate" }), &Flags::default()), ["role"]);
}

#[test]
fn a_source_needs_the_flag_that_serves_it() {
    let scope = json!({ "sources": ["jwt", "ip"], "compare": ["claim:org"] });
    let document = json!({ "defaults": { "scope": scope } });
    let expected = ["defaults.scope.sources", "defaults.scope.sources", "defaults.scope.compare"];
    assert_eq!(places(document.clone(), &Flags::default()), expected);
    let flags = Flags { verifies_jwts: true, knows_addresses: true, ..Flags::default() };
    assert_eq!(places(document, &flags), [""; 0]);
}

#[test]
fn a_section_of_the_wrong_type_is_reported_and_not_replaced() {
    let document = json!({ "ledger": "here", "defaults": { "forward": true } });
    assert_eq!(places(document, &Flags::default()), ["ledger", "defaults.forward"]);
}
