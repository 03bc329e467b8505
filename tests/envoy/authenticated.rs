//! Callers as the host verifies them: by JWT behind `jwt_authn` or with `--jwks`, and in Envoy by
//! client certificate.

use std::sync::LazyLock;

use e2e::pool::{self, Pool, Sharing};
use e2e::{Answer, Case, Ending, EnvoyConfig, Request, Stack, case, jwt};
use serde_json::json;
use testkit::{Pki, Scratch};

use crate::callers::assert_refused;

pub static PKI: LazyLock<Pki> = LazyLock::new(Pki::new);

/// Gives the listener TLS, and checks a JWT and a client certificate where a request has them.
pub fn check_credentials(config: &mut EnvoyConfig) {
    if config.mode().is_proxy() {
        return check_tokens_in_the_proxy(config);
    }
    let mut authn = jwt::filter();
    let either = json!([{ "provider_name": "accounts" }, { "allow_missing": {} }]);
    authn["typed_config"]["rules"][0]["requires"] =
        json!({ "requires_any": { "requirements": either } });
    config.http_filters("front").insert(0, authn);
    let server = PKI.server();
    config.listener("front")["filter_chains"][0]["transport_socket"] = json!({
        "name": "envoy.transport_sockets.tls",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
            "common_tls_context": {
                "tls_certificates": [{
                    "certificate_chain": { "inline_string": server.certificate },
                    "private_key": { "inline_string": server.key },
                }],
                "validation_context": { "trusted_ca": { "inline_string": PKI.ca() } },
            },
        },
    });
}

fn check_tokens_in_the_proxy(config: &mut EnvoyConfig) {
    static FILES: LazyLock<Scratch> = LazyLock::new(|| {
        let (folder, server) = (Scratch::new(), PKI.server());
        folder.write("tls-cert", server.certificate);
        folder.write("tls-key", server.key);
        folder
    });
    for name in ["tls-cert", "tls-key"] {
        config.set_proxy_flag(&format!("--{name}"), FILES.path().join(name).display());
    }
    jwt::trust_in_the_proxy(config);
}

/// Like a mesh: credentials are checked where present, and clients are internal.
static MESH: Pool = Pool::new(Sharing::Alone, |mut config| {
    check_credentials(&mut config);
    config.manager("front")["internal_address_config"] =
        json!({ "cidr_ranges": [{ "address_prefix": "127.0.0.0", "prefix_len": 8 }] });
    Stack::start(config, pool::ledger())
})
.without_upstreams();

fn post(case: &Case) -> Request {
    case.post().anonymous().tls(&PKI.ca(), None)
}

case!(MESH, both, a_refreshed_jwt_finds_its_record);
fn a_refreshed_jwt_finds_its_record(case: &Case) {
    let with = |token: String| post(case).bearer(&token);
    let with_null_claim = jwt::sign(json!({ "sub": "user-1", "nickname": null }));
    case.assert_same(
        &with(jwt::token("user-1")),
        &[jwt::token("user-1"), with_null_claim].map(with),
    );
}

case!(MESH, once, an_expired_jwt_gets_401_and_no_replay);
fn an_expired_jwt_gets_401_and_no_replay(case: &Case) {
    let request = post(case);
    request.bearer(&jwt::token("user-1")).send().assert_fresh(201);
    let refusal = request.bearer(&jwt::sign(json!({ "sub": "user-1", "exp": 1000 }))).send();
    if case.mode.is_proxy() {
        refusal.assert_problem(401, "token-invalid");
    } else {
        refusal.assert_fresh(401);
    }
    case.backend.assert_ran(1);
}

case!(MESH, once, two_subjects_are_two_callers);
fn two_subjects_are_two_callers(case: &Case) {
    let request = post(case);
    case.assert_separate(&["user-1", "user-2"].map(|user| request.bearer(&jwt::token(user))));
}

case!(MESH, both, a_route_chooses_the_claims_that_name_a_caller, {
    "scope": { "sources": ["jwt"], "required": true, "jwt": { "claims": ["tenant"] } }
});
fn a_route_chooses_the_claims_that_name_a_caller(case: &Case) {
    let request = post(case);
    let with = |sub, tenant| request.bearer(&jwt::sign(json!({ "sub": sub, "tenant": tenant })));
    case.assert_separate(&[with("a", json!("x")), with("a", json!(1)), with("a", json!(2))]);
    case.assert_same(&with("a", json!("x")), &[with("b", json!("x"))]);
    request.bearer(&jwt::token("no-tenant")).send().assert_problem(400, "scope-missing");
    with("a", json!(null)).send().assert_problem(400, "scope-missing");
}

case!(MESH, (both in Envoy), a_route_chooses_where_it_looks_for_claims, {
    "scope": { "sources": ["jwt"], "required": true, "jwt": { "metadata": "other" } }
});
fn a_route_chooses_where_it_looks_for_claims(case: &Case) {
    post(case).bearer(&jwt::token("user-1")).send().assert_problem(400, "scope-missing");
}

case!(MESH, (both in Envoy), a_client_certificate_names_the_caller, { "scope": { "sources": ["mtls"] } });
fn a_client_certificate_names_the_caller(case: &Case) {
    let request = post(case);
    // Each call issues a new certificate, as a rotation does.
    let from = |name| request.tls(&PKI.ca(), Some(&PKI.client(&format!("spiffe://test/{name}"))));
    case.assert_separate(&[from("cart"), from("billing")]);
    case.assert_same(&from("cart"), &[from("cart")]);
    let visitor = |cookie| from("gateway").header("cookie", cookie);
    assert_refused(case, &visitor("session=a"), &[visitor("session=b")], "cookies");
    request.send().assert_problem(400, "scope-missing");
}

case!(MESH, once, a_tenants_claim_is_compared_and_a_sessions_is_not);
fn a_tenants_claim_is_compared_and_a_sessions_is_not(case: &Case) {
    for claim in ["tid", "tenant", "tenant_id", "org", "org_id", "account_id"] {
        let request = post(case);
        let of = |tenant| request.bearer(&jwt::sign(json!({ "sub": "user-1", claim: tenant })));
        let others = [of("b"), request.bearer(&jwt::token("user-1"))];
        assert_refused(case, &of("a"), &others, "scope.with");
    }
    // Envoy gives an object's members in no fixed order.
    let (request, org) = (post(case), json!({ "id": 1, "name": "a", "plan": "b", "region": "c" }));
    let renewed = |n| {
        let token = jwt::sign(json!({ "sub": "user-1", "org": org, "sid": n }));
        request.bearer(&token).header("x-session-id", format!("{n}"))
    };
    case.assert_same(&renewed(0), &(1..20).map(renewed).collect::<Vec<_>>());
}

case!(MESH, (once in Envoy), a_gateways_certificate_is_no_caller);
fn a_gateways_certificate_is_no_caller(case: &Case) {
    let request = post(case);
    let from = |name| request.tls(&PKI.ca(), Some(&PKI.client(&format!("spiffe://test/{name}"))));
    let problem = from("gateway").send().assert_problem(400, "scope-missing");
    assert!(problem["detail"].as_str().unwrap().contains("scope.sources"), "{problem}");
    case.backend.assert_ran(0);
    // Two workloads that share an API key are still told apart by their certificates.
    let with_key = |name| from(name).header("x-api-key", "shared");
    assert_refused(case, &with_key("cart"), &[with_key("billing")], "scope.with");
}

case!(MESH, responses, the_backend_learns_that_the_client_used_tls);
fn the_backend_learns_that_the_client_used_tls(case: &Case) {
    post(case).bearer(&jwt::token("user-1")).send().assert_fresh(201);
    assert_eq!(case.backend.execution(0).headers.get("x-forwarded-proto"), Some("https"));
}

case!(MESH, (responses in Envoy), an_internal_client_cannot_ask_envoy_to_retry);
fn an_internal_client_cannot_ask_envoy_to_retry(case: &Case) {
    let request = post(case).bearer(&jwt::token("user-1"));
    let request = request.header("x-envoy-retry-on", "5xx").header("x-envoy-max-retries", "3");
    case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
    assert!(request.send().status >= 502);
    request.send().assert_problem(409, "outcome-unknown");
    case.backend.assert_ran(1);
}
