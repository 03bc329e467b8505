//! A filter and a proxy on one ledger answer each other's retries.

use e2e::pool::SHIPPED;
use e2e::{Answer, Case, Mode, PRIVATE, Request, case, fresh_key, fresh_uuid, jwt};
use serde_json::{Value, json};

use crate::{peer, samples};

/// The ports of the two hosts, in either order.
type Ways = [[u16; 2]; 2];

fn ways(envoy: &Case, proxy: u16) -> Ways {
    let envoy = envoy.stack.host().port();
    [[envoy, proxy], [proxy, envoy]]
}

fn shipped_ways(case: &Case) -> Ways {
    ways(case, SHIPPED.stack(Mode::PROXY).host().port())
}

/// Asserts that whichever host runs `first`, the other replays it to `retry`.
#[track_caller]
fn assert_same(case: &Case, ways: Ways, first: &Request, retry: &Request) {
    for [one, other] in ways {
        for key in [fresh_key(), fresh_uuid()] {
            let ran = case.backend.count();
            case.backend.will(Answer::created().header("location", "/orders/1"));
            let response = first.port(one).key(&key).send().assert_fresh(201);
            let replay = retry.port(other).key(&key).send().assert_replay(201);
            assert_eq!(
                (replay.text(), replay.headers.get("location")),
                (response.text(), Some("/orders/1"))
            );
            case.backend.assert_ran(ran + 1);
        }
    }
}

/// Asserts that whichever host runs `first`, the other refuses `second` under the same random key.
#[track_caller]
fn assert_refused(
    case: &Case,
    ways: Ways,
    [first, second]: [&Request; 2],
    status: u16,
    code: &str,
) {
    for [one, other] in ways {
        let (key, ran) = (fresh_uuid(), case.backend.count());
        first.port(one).key(&key).send().assert_fresh(201);
        second.port(other).key(&key).send().assert_problem(status, code);
        case.backend.assert_ran(ran + 1);
    }
}

case!(SHIPPED, [ROUTED], a_credential_names_the_same_caller_in_both);
fn a_credential_names_the_same_caller_in_both(case: &Case) {
    let (ways, nameless) = (shipped_ways(case), case.post().anonymous());
    let callers: [&dyn Fn(&str) -> Request; 4] = [
        &|name| nameless.bearer(&format!("{PRIVATE}-{name}")),
        &|name| nameless.header("authorization", [b"Basic \xe9", name.as_bytes()].concat()),
        &|name| nameless.header("x-api-key", format!("{PRIVATE}-{name}")),
        &|name| case.post().header("x-tenant-id", "t").header("cookie", format!("a=1; sid={name}")),
    ];
    for caller in callers {
        let (one, another) = (caller("a"), caller("b"));
        assert_same(case, ways, &one, &one.http2());
        assert_refused(case, ways, [&one, &another], 409, "other-caller");
    }
}

case!(SHIPPED, [ROUTED], a_request_has_the_same_fingerprint_in_both, { "path": "/{id}" });
fn a_request_has_the_same_fingerprint_in_both(case: &Case) {
    let to = |target, body| case.post().suffix(target).json(body);
    let (ways, first) = (shipped_ways(case), to("/caf%C3%A9?a=1&b=x+y", r#"{"a":1,"b":2}"#));
    let retry = to("/caf%C3%A9?b=x%20y&a=1", r#"{"b": 2, "a": 1}"#);
    assert_same(case, ways, &first, &retry.header("host", "SHOP.test:80").chunked(3));
    for other in [first.json("{}"), first.suffix("&c"), first.header("host", "other.test")] {
        assert_refused(case, ways, [&first, &other], 422, "fingerprint-mismatch");
    }
}

case!(SHIPPED, [ROUTED], each_state_of_a_record_means_the_same_to_both, { "wait": "0s" });
fn each_state_of_a_record_means_the_same_to_both(case: &Case) {
    for [one, other] in shipped_ways(case) {
        let (request, ran, body) = (case.post(), case.backend.count(), samples::bytes(200_000));
        let latch =
            case.backend.will_hold(Answer::empty(200).body(&body).in_pieces(7000).chunked());
        let first = request.port(one).start();
        case.backend.wait_for(ran + 1);
        request.port(other).send().assert_problem(409, "in-flight");
        latch.open();
        first.response().assert_fresh(200);
        assert!(request.port(other).send().assert_replay(200).body == body, "the body changed");

        let retry_after = |answer, status| {
            let request = case.post();
            case.backend.will(answer);
            request.port(one).send().assert_fresh(status);
            request.port(other).send()
        };
        retry_after(Answer::status(502), 502).assert_problem(409, "outcome-unknown");
        let secret = Answer::created().header("idempotency-outcome", "executed-no-store");
        retry_after(secret, 201).assert_problem(409, "response-not-stored");
        case.backend.assert_ran(ran + 3);
        retry_after(Answer::status(429), 429).assert_fresh(201);
    }
}

#[test]
fn a_verified_token_names_the_same_caller_in_both() {
    let routes = json!([
        { "path": "/orders" },
        { "path": "/by-id", "scope": { "jwt": { "claims": ["iss", "id"] } } },
    ]);
    let [case, proxy] = [Mode::ROUTED, Mode::PROXY].map(|mode| peer::start(mode, routes.clone()));
    let ways = ways(&case, proxy.stack.host().port());
    // Each call signs a new token, as a renewal does.
    let with = |claims: Value| peer::post(&case, None).bearer(&jwt::sign(claims));
    let assert_renewable = |path, claims: Value| {
        eprintln!("{path} {claims}");
        assert_same(&case, ways, &with(claims.clone()).path(path), &with(claims).path(path));
    };
    assert_renewable("/orders", json!({ "sub": "user-1" }));
    let ids = json!([
        "user-1", "a:\u{e9}%", 7, -0.5, 0.1, 1e21, 9_007_199_254_740_993_u64, true, false,
        ["bc", "a"], [[1], []], { "only": "member" },
    ]);
    for id in ids.as_array().unwrap() {
        assert_renewable("/by-id", json!({ "id": id }));
    }

    // The claim `org` is compared. Envoy gives an object's members in no fixed order.
    let of = |org: &Value| json!({ "sub": "user-1", "org": org });
    let object = |plan| json!({ "id": 1, "name": "a", "roles": ["x", "y"], "plan": { "name": plan, "paid": true } });
    let with_nulls = [json!(null), json!({ "id": 1, "parent": null }), json!([1, [null]])];
    for org in [object("gold"), json!({}), json!([]), json!("")].iter().chain(&with_nulls) {
        assert_renewable("/orders", of(org));
    }
    let [gold, free] = ["gold", "free"].map(|plan| with(of(&object(plan))));
    assert_refused(&case, ways, [&gold, &free], 409, "other-caller");

    for [one, other] in ways {
        let key = fresh_key();
        let by = |user, port| with(json!({ "sub": user })).key(&key).port(port);
        case.assert_separate(&[by("user-1", one), by("user-2", other)]);
    }
}
