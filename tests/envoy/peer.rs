//! What the engine learns from its host about a request's sender, and where it puts that.
//!
//! Some of Envoy's bytes go into record ids, which are a stored format. The scopes here are test
//! vectors: every release, every version of Envoy and every other host must come to the same ones.

use e2e::{Answer, Case, EnvoyConfig, Mode, Request, case, fresh_key, jwt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testkit::Identity;

use crate::authenticated::{PKI, check_credentials};

/// A host that verifies a JWT where there is one, and takes the client's address from the end of
/// `X-Forwarded-For`. Envoy verifies a client certificate too.
pub fn start(mode: Mode, routes: Value) -> Case {
    let mut config = EnvoyConfig::of(mode);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["routes"] = routes;
    });
    check_credentials(&mut config);
    config.manager("front")["use_remote_address"] = json!(false);
    config.set_proxy_flag("--trusted-hops", 1);
    Case::start(config, "/orders")
}

pub fn post(case: &Case, certificate: Option<&Identity>) -> Request {
    case.post().anonymous().tls(&PKI.ca(), certificate)
}

/// A case whose route has this one source, and names the record when it refuses a duplicate.
fn scoped_by(mode: Mode, source: &str) -> Case {
    let scope = json!({ "sources": [source], "jwt": { "claims": ["iss", "id"] } });
    start(mode, json!([{ "path": "/orders", "duplicate": "conflict", "scope": scope }]))
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[track_caller]
fn assert_scope(request: &Request, scope: &[u8]) {
    let key = fresh_key();
    request.key(&key).send().assert_fresh(201);
    let problem = request.key(&key).send().assert_problem(409, "duplicate");
    let hash = sha256(&[scope, b":POST:/ORDERS:", key.as_bytes()].concat());
    assert_eq!(problem["record"], format!("default:{hash}"), "{}", scope.escape_ascii());
}

case!(once, each_type_of_claim_has_its_stored_bytes);
fn each_type_of_claim_has_its_stored_bytes(mode: Mode) {
    let case = scoped_by(mode, "jwt");
    let vectors: [(Value, &[u8]); 7] = [
        (json!("user-1"), b"user-1"),
        (json!("a:\u{e9}%"), b"a%253A\xc3\xa9%2525"),
        (json!(7), b"\0\0\0\0\0\0\x1c\x40"),
        (json!(-0.5), b"\0\0\0\0\0\0\xe0\xbf"),
        (json!(true), b"\x01"),
        (json!(false), b"\0"),
        (json!(["bc", "a"]), b"\x02\0\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0bc\0\0a\0\0"),
    ];
    for (claim, bytes) in vectors {
        let request = post(&case, None).bearer(&jwt::sign(json!({ "id": claim })));
        assert_scope(&request, &[b"user:https%253A//accounts.example.com%3A", bytes].concat());
    }
}

#[test]
fn each_kind_of_name_in_a_certificate_has_its_stored_text() {
    let case = scoped_by(Mode::ROUTED, "mtls");
    for (certificate, scope) in [
        (PKI.client("spiffe://test/cart"), "mtls:uri=spiffe%3A//test/cart"),
        (PKI.client_named("cart", &["Cart.example", "b.example"]), "mtls:dns=Cart.example"),
        (PKI.client_named("cart, east", &[]), r"mtls:subject=CN=cart\, east"),
    ] {
        assert_scope(&post(&case, Some(&certificate)), scope.as_bytes());
    }
}

case!(once, each_kind_of_address_has_its_stored_text);
fn each_kind_of_address_has_its_stored_text(mode: Mode) {
    let case = scoped_by(mode, "ip");
    if mode.is_proxy() {
        // A request that has not come through the trusted hop has no address to go by.
        post(&case, None).send().assert_problem(400, "scope-missing");
    } else {
        assert_scope(&post(&case, None), b"ip:127.0.0.1");
    }
    for (address, scope) in [
        ("203.0.113.7", "ip:203.0.113.7"),
        ("192.0.2.1, 203.0.113.7", "ip:203.0.113.7"),
        ("::ffff:203.0.113.7", "ip:203.0.113.7"),
        ("2001:DB8:0:0:0:0:0:1", "ip:2001%3Adb8%3A%3A1"),
    ] {
        assert_scope(&post(&case, None).header("x-forwarded-for", address), scope.as_bytes());
    }
}

#[test]
fn the_proxy_believes_only_the_addresses_that_its_trusted_hops_add() {
    for (hops, scope) in [(0, "ip:127.0.0.1"), (1, "ip:203.0.113.7"), (2, "ip:2001%3Adb8%3A%3A1")] {
        let mut config = EnvoyConfig::of(Mode::PROXY);
        config.set_proxy_flag("--trusted-hops", hops);
        config.edit_filter(|filter| {
            filter["ledger"]["timeout"] = json!("30s");
            filter["routes"] =
                json!([{ "path": "/orders", "duplicate": "conflict", "scope": { "sources": ["ip"] } }]);
        });
        let case = Case::start(config, "/orders");
        let request = case.post().header("x-forwarded-for", "192.0.2.1, [2001:db8::1]:443");
        assert_scope(
            &request.another_header("x-forwarded-for", "203.0.113.7:50000"),
            scope.as_bytes(),
        );
    }
}

#[test]
fn a_property_is_stored_as_the_digest_of_its_bytes() {
    let source = "property:metadata/filter_metadata/envoy.filters.http.jwt_authn/payload/id";
    let case = scoped_by(Mode::ROUTED, source);
    for (claim, bytes) in [(json!("acme"), &b"acme"[..]), (json!(7), b"\0\0\0\0\0\0\x1c\x40")] {
        let request = post(&case, None).bearer(&jwt::sign(json!({ "id": claim })));
        assert_scope(&request, format!("{source}={}", sha256(bytes)).as_bytes());
    }
}

#[test]
fn forwarded_headers_come_from_envoy_and_never_from_the_client() {
    let user = "property:metadata/filter_metadata/envoy.filters.http.jwt_authn/payload/user";
    let case = start(
        Mode::ROUTED,
        json!([{
            "path": "/orders",
            "forward": { "headers": { "X-User": user, "idempotency-client-address": "ip" } },
            "lookup": { "path": "/by-key/{key}", "timeout": "30s" },
        }]),
    );
    let post_as = |user: Value| {
        let token = jwt::sign(json!({ "sub": "user-1", "user": user }));
        let request = post(&case, None).bearer(&token).header("x-forwarded-for", "2001:db8::1");
        let forged = request.header("x-user", "root").header("x_user", "root");
        forged.header("idempotency-client-address", "192.0.2.1")
    };
    let assert_seen = |index, method, user: Option<&str>| {
        let seen = case.backend.execution(index);
        assert_eq!(seen.method, method);
        assert_eq!((seen.headers.get("x-user"), seen.headers.get("x_user")), (user, None));
        assert_eq!(seen.headers.get("idempotency-client-address"), Some("2001:db8::1"));
    };

    let request = post_as(json!("alice"));
    case.backend.will(Answer::status(502));
    request.send().assert_fresh(502);
    assert_seen(0, "POST", Some("alice"));
    case.backend.will(Answer::status(200).header("idempotency-outcome", "executed"));
    request.send().assert_replay(200);
    assert_seen(1, "GET", Some("alice"));

    for (index, unusable) in [(2, json!(null)), (3, json!("a\r\nx-admin: 1")), (4, json!(7))] {
        post_as(unusable).send().assert_fresh(201);
        assert_seen(index, "POST", None);
    }
}
