//! Signed tokens for Envoy's `jwt_authn` filter and the proxy's `--jwks` to verify.

mod key;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};
use testkit::Scratch;

pub use self::key::Key;
use crate::{EnvoyConfig, fresh_key};

pub const ISSUER: &str = "https://accounts.example.com";
pub const AUDIENCE: &str = "payments";

const SECRET: &[u8] = b"a signing secret for the tests only";

/// The `jwt_authn` filter of the payments example, made to trust [`sign`].
pub fn filter() -> Value {
    let mut filter =
        EnvoyConfig::load("envoy/examples/payments.yaml").http_filters("front").remove(0);
    filter["typed_config"]["providers"]["accounts"]["local_jwks"] = keys();
    filter
}

/// Gives a proxy the flags with which it trusts [`sign`].
pub fn trust_in_the_proxy(config: &mut EnvoyConfig) {
    static FILE: LazyLock<(PathBuf, Scratch)> = LazyLock::new(|| {
        let folder = Scratch::new();
        (folder.write("jwks.json", keys()["inline_string"].as_str().unwrap()), folder)
    });
    config.set_proxy_flag("--jwks", FILE.0.display());
    config.set_proxy_flag("--jwt-issuer", ISSUER);
    config.set_proxy_flag("--jwt-audience", AUDIENCE);
}

/// The `local_jwks` that verifies what [`sign`] signs.
pub fn keys() -> Value {
    let keys = json!({ "keys": [{ "kty": "oct", "alg": "HS256", "k": BASE64.encode(SECRET) }] });
    json!({ "inline_string": keys.to_string() })
}

/// A token that differs from every other, as a refreshed one does.
pub fn token(subject: &str) -> String {
    sign(json!({ "sub": subject }))
}

/// A token with these claims and the usual ones.
pub fn sign(claims: Value) -> String {
    Key::Hmac(SECRET.into()).sign(json!({ "alg": "HS256", "typ": "JWT" }), with_usual(claims))
}

/// These claims, and a valid issuer, audience and expiry where they give none.
pub fn with_usual(mut claims: Value) -> Value {
    let usual = [
        ("iss", json!(ISSUER)),
        ("aud", json!(AUDIENCE)),
        ("exp", json!(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600)),
        ("jti", json!(fresh_key())),
    ];
    for (name, value) in usual {
        claims.as_object_mut().unwrap().entry(name).or_insert(value);
    }
    claims
}
