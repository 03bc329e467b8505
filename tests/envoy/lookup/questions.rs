//! What a lookup sends, and where.

use e2e::pool::SHIPPED;
use e2e::{Case, PRIVATE, case, fresh_key};
use serde_json::json;

use super::{assert_seen, found, lookup, lose, seen};

case!(SHIPPED, once, a_lookup_has_the_retrys_credentials_and_the_lost_request_id, {
    "forward": { "cluster": "backend" },
    "lookup": { "path": "/by-key/{key}", "timeout": "30s" }, "scope": { "sources": ["header:x-user"] },
    "fingerprint": { "ignore_cookies": ["a"] }
});
fn a_lookup_has_the_retrys_credentials_and_the_lost_request_id(case: &Case) {
    let request = case.post().header("x-user", "u").header("host", "shop.test");
    // Envoy gives each request an id of its own, and the proxy keeps the gateway's.
    let request =
        lose(case, request.header("x-request-id", "lost")).header("x-request-id", "retry");
    let left_out = [
        ("if-none-match", "*"),
        ("range", "bytes=0-1"),
        ("x-http-method-override", "POST"),
        ("content-digest", "sha-256=:AA==:"),
    ];
    let retry = left_out.iter().fold(request, |it, (name, value)| it.header(name, value));
    case.backend.will(found());
    retry.bearer(PRIVATE).header("cookie", "a=b").send().assert_replay(200);

    let (first, asked) = (case.backend.execution(0), case.backend.execution(1));
    assert_eq!((&*asked.method, &*asked.body), ("GET", &[][..]));
    for (name, value) in [
        ("host", "shop.test"),
        ("authorization", &format!("Bearer {PRIVATE}")),
        ("cookie", "a=b"),
        ("x-user", "u"),
        ("x-request-id", first.headers.get("x-request-id").unwrap()),
        ("cache-control", "no-cache, no-store"),
    ] {
        assert_eq!(asked.headers.get(name), Some(value), "{name}");
    }
    let more = ["content-type", "idempotency-key", "idempotency-reply", "x-envoy-internal"];
    for name in left_out.map(|(name, _)| name).into_iter().chain(more) {
        assert_eq!(asked.headers.get(name), None, "{name}");
    }
}

case!(SHIPPED, once, a_key_stays_one_segment, {
    "path": "/{id}/refunds",
    "lookup": lookup(json!({ "path": "/orders/{id}/by-key/{key}?again={key}" }))
});
fn a_key_stays_one_segment(case: &Case) {
    for (key, encoded) in
        [("..", "%2E%2E"), ("a/b?c#d", "a%2Fb%3Fc%23d"), ("a &b=%", "a%20%26b%3D%25")]
    {
        let request = case.post().suffix("/A%207/refunds?x=1").key(key).bearer(&fresh_key());
        let request = lose(case, request);
        case.backend.will(found());
        request.send().assert_replay(200);
        let expected = format!("/orders/A%207/by-key/{encoded}?again={encoded}");
        assert_eq!(seen(case, "GET").pop().unwrap().path, expected);
    }
}

case!(SHIPPED, (once in Envoy), a_lookup_through_the_stand_in_is_refused, {
    "lookup": lookup(json!({ "cluster": "backend-once" }))
});
fn a_lookup_through_the_stand_in_is_refused(case: &Case) {
    let response = case.post().send();
    assert!(response.status == 500 && response.text().contains("lookup.cluster"), "{response:?}");
    case.backend.assert_ran(0);
}

case!(SHIPPED, once, observing_asks_nothing, { "mode": "observe", "lookup": lookup(json!({})) });
fn observing_asks_nothing(case: &Case) {
    case.assert_unprotected(&lose(case, case.post()));
    assert_seen(case, 3, 0);
}
