//! Callers who share a credential never get each other's responses.

use e2e::pool::{self, LONE, SHIPPED};
use e2e::{Answer, Case, Ending, EnvoyConfig, Mode, PRIVATE, Stack, case, fresh_key};
use serde_json::json;
use testkit::Signal;

use super::assert_refused;
use crate::samples;

const CURE: &str = "scope.with";

case!(SHIPPED, once, users_and_tenants_under_one_credential_are_told_apart);
fn users_and_tenants_under_one_credential_are_told_apart(case: &Case) {
    for name in ["X-User-Id", "X-Api-Key", "X-Tenant-Id", "x_tenant_id", "OpenAI-Organization"] {
        let request = case.post();
        let of = |value| request.header(name, format!("{PRIVATE}-{value}"));
        assert_refused(case, &of("a"), &[of("b"), request.clone()], CURE);
        let request = case.post();
        assert_refused(case, &request, &[request.header(name, PRIVATE)], CURE);
    }
}

case!(SHIPPED, once, what_changes_on_an_honest_retry_is_not_compared);
fn what_changes_on_an_honest_retry_is_not_compared(case: &Case) {
    let request = case.post().header("x-tenant-id", "a");
    let changing = [
        "user-agent",
        "x-stripe-client-user-agent",
        "x-stainless-retry-count",
        "sec-fetch-user",
        "mcp-session-id",
        "x-csrf-token",
        "traceparent",
    ];
    let mut retries = Vec::from(changing.map(|name| request.header(name, "2")));
    retries.push(request.http2());
    case.assert_same(&request, &retries);
}

case!(SHIPPED, once, a_route_chooses_what_is_compared, {
    "scope": { "compare": ["header:*-region"], "compare_except": ["header:x-user-locale"] }
});
fn a_route_chooses_what_is_compared(case: &Case) {
    let request = case.post();
    let region = |name| request.header("x-region", name);
    assert_refused(case, &region("eu"), &[region("us")], CURE);
    case.assert_same(&request, &[request.header("x-user-locale", "de")]);
}

case!(SHIPPED, once, another_tenant_gets_no_lookup_and_no_takeover, {
    "unknown_outcome": "retry",
    "lookup": { "path": "/results/{key}", "cluster": "backend" }
});
fn another_tenant_gets_no_lookup_and_no_takeover(case: &Case) {
    let request = case.post();
    case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
    request.header("x-tenant-id", "a").send().assert_problem(502, "backend-failed");
    request.header("x-tenant-id", "b").send().assert_problem(409, "other-caller");
    case.backend.assert_ran(1);
}

case!(SHIPPED, once, a_cookie_that_is_gained_is_named_as_the_only_difference);
fn a_cookie_that_is_gained_is_named_as_the_only_difference(case: &Case) {
    let request = case.post();
    let with_session = request.header("cookie", format!("JSESSIONID={PRIVATE}"));
    let others = std::slice::from_ref(&with_session);
    assert_refused(case, &request, others, "fingerprint.ignore_cookies");
    with_session.json("{}").send().assert_problem(422, "fingerprint-mismatch");
}

case!(LONE, once, a_large_replay_is_shared_with_no_other_tenant);
fn a_large_replay_is_shared_with_no_other_tenant(case: &Case) {
    let request = case.post().without_body().header("x-tenant-id", "a");
    case.backend.will(Answer::created().body(samples::bytes(1_000_000)));
    let first = request.send().assert_fresh(201);
    let other = request.header("x-tenant-id", "b");
    let (host, ledger) = (case.stack.host(), case.stack.ledger());
    let mut exchanges = Vec::new();
    // The retries pile up, so the ledger defers most of them. The other tenant comes after that.
    host.wait_until_idle();
    ledger.process.signal(Signal::STOP);
    exchanges.extend((0..100).map(|_| request.start()));
    let in_progress = || host.counter("requests_in_progress");
    testkit::wait_for("the retries", || (in_progress() == 100).then_some(()));
    ledger.process.signal(Signal::CONT);
    for exchange in exchanges {
        other.send().assert_problem(409, "other-caller");
        exchange.response().assert_replay_of(&first);
    }
    case.backend.assert_ran(1);
}

case!(SHIPPED, once, an_events_id_alone_reads_nothing, { "preset": "standard-webhooks" });
fn an_events_id_alone_reads_nothing(case: &Case) {
    let event = || case.post().anonymous().without_key().header("webhook-id", fresh_key());
    let answer = || Answer::status(202).header("x-receipt", "1");
    let assert_bare = |response: e2e::Response| {
        let response = response.assert_replay(202);
        assert_eq!((&*response.text(), response.headers.get("x-receipt")), ("", None));
    };
    let unsigned = event();
    let signed = unsigned.header("webhook-signature", "v1,a");
    case.backend.will(answer());
    let first = signed.send().assert_fresh(202);
    assert_bare(unsigned.send());
    assert_bare(unsigned.header("webhook-signature", "v1,b").send());
    signed.send().assert_replay_of(&first);

    let never_signed = event();
    case.backend.will(answer());
    never_signed.send().assert_fresh(202);
    assert_bare(never_signed.send());
    case.backend.assert_ran(2);
}

case!(SHIPPED, once, another_senders_event_is_never_acknowledged, { "preset": "standard-webhooks" });
fn another_senders_event_is_never_acknowledged(case: &Case) {
    let event = || case.post().anonymous().without_key().header("webhook-id", fresh_key());
    let request = event().header("webhook-signature", "v1,a");
    let tenant = |name| request.header("x-tenant-id", name);
    assert_refused(case, &tenant("a"), &[tenant("b")], CURE);

    let request = event();
    assert_refused(case, &request.bearer("one"), &[request.bearer("two")], "header:authorization");
    assert_eq!(request.send().assert_replay(201).text(), "");

    let request = event();
    let of = |sender| request.bearer(&e2e::jwt::token(sender));
    assert_refused(case, &of("sender-1"), &[of("sender-2")], "credentials");
    assert_eq!(of("sender-1").send().assert_replay(201).text(), "");
}

case!(SHIPPED, once, a_sender_may_change_an_excepted_authorization, {
    "preset": "standard-webhooks", "scope": { "compare_except": ["header:authorization"] }
});
fn a_sender_may_change_an_excepted_authorization(case: &Case) {
    let event = case.post().without_key().header("webhook-id", fresh_key());
    let first = event.bearer("one").send().assert_fresh(201);
    assert_eq!(event.bearer("two").send().assert_replay(201).text(), "");
    event.bearer("one").send().assert_replay_of(&first);
    case.backend.assert_ran(1);
}

/// Envoy tells two clients apart by their API keys, and a rule then gives both one `Authorization`.
#[test]
fn clients_that_envoy_gives_one_credential_are_told_apart() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    let clients = ["a", "b"].map(|it| json!({ "key": format!("{PRIVATE}-{it}"), "client": it }));
    let api_key_auth = json!({
        "name": "envoy.filters.http.api_key_auth",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.api_key_auth.v3.ApiKeyAuth",
            "credentials": clients,
            "key_sources": [{ "header": "x-api-key" }],
        },
    });
    config.http_filters("front").insert(0, api_key_auth);
    config.manager("front")["route_config"]["request_headers_to_add"] = json!([{
        "header": { "key": "authorization", "value": "Bearer the-gateways-own" },
        "append_action": "OVERWRITE_IF_EXISTS_OR_ADD",
    }]);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("30s"));
    let case = Case::new(Stack::start(config, pool::ledger()), Mode::ROUTED, "/orders");
    let request = case.post().anonymous();
    let of = |client| request.header("x-api-key", format!("{PRIVATE}-{client}"));
    assert_refused(&case, &of("a"), &[of("b")], CURE);
}
