//! One key in two callers' hands is two operations.

mod compared;
mod renewed;

use e2e::pool::{SHARED, SHIPPED};
use e2e::{Case, PRIVATE, Request, case};

/// Asserts that `first` runs and keeps its replay, and that each of `others` gets `other-caller` with
/// a detail that names `cure`, and does not run.
#[track_caller]
pub fn assert_refused(case: &Case, first: &Request, others: &[Request], cure: &str) {
    let ran = case.backend.count();
    let response = first.send().assert_fresh(201);
    for other in others {
        let problem = other.send().assert_problem(409, "other-caller");
        assert!(problem["detail"].as_str().unwrap().contains(cure), "{problem}");
    }
    first.send().assert_replay_of(&response);
    case.backend.assert_ran(ran + 1);
}

case!(SHIPPED, once, two_users_with_one_key_get_their_own_responses);
fn two_users_with_one_key_get_their_own_responses(case: &Case) {
    let request = case.post();
    let (one, two) = (format!("{PRIVATE}-1"), format!("{PRIVATE}-2"));
    case.assert_separate(&[
        request.bearer(&one),
        request.bearer(&two),
        request.anonymous().header("x-api-key", &one),
        request.anonymous().header("x-api-key", &two),
    ]);
}

case!(SHIPPED, once, the_first_source_that_is_present_wins, {
    "scope": { "sources": ["authorization", "header:x-api-key"] }
});
fn the_first_source_that_is_present_wins(case: &Case) {
    let user = case.post().bearer(PRIVATE);
    case.assert_same(&user, &[user.header("x-api-key", "a")]);
}

case!(SHIPPED, once, anonymous_visitors_never_get_each_others_response, [
    { "scope": { "required": false } },
    { "path": "/unprinted", "fingerprint": false, "scope": { "required": false } },
    { "path": "/by-address", "fingerprint": false, "scope": { "sources": ["ip"] } }
]);
fn anonymous_visitors_never_get_each_others_response(case: &Case) {
    for path in ["", "/unprinted", "/by-address"] {
        let request = case.post().anonymous().suffix(path);
        let visitor = |name| request.header("cookie", format!("session={PRIVATE}-{name}"));
        assert_refused(case, &visitor("a"), &[visitor("b"), request.clone()], "cookies");
    }
}

case!(SHIPPED, once, a_cookie_may_name_the_caller, { "scope": { "sources": ["cookie:session"] } });
fn a_cookie_may_name_the_caller(case: &Case) {
    let request = case.post();
    let with = |cookies| request.header("cookie", cookies);
    case.assert_separate(&[with("session=a; theme=dark"), with("session=b; theme=dark")]);
    case.assert_same(&with("session=a; theme=dark"), &[with("theme=light; session=a").http2()]);
}

case!(SHIPPED, once, a_header_may_name_the_caller, { "scope": { "sources": ["header:X-Tenant"] } });
fn a_header_may_name_the_caller(case: &Case) {
    let request = case.post();
    let tenant = |name| request.header("x-tenant", name);
    case.assert_separate(&[tenant("a"), tenant("b")]);
    case.assert_same(&tenant("a").bearer("old"), &[tenant("a").bearer("new")]);
}

case!(SHARED, (responses in Envoy), a_property_may_name_the_caller, {
    "scope": { "sources": ["property:request/useragent"], "required": true }
});
fn a_property_may_name_the_caller(case: &Case) {
    let request = case.post();
    case.assert_separate(&[request.header("user-agent", "a"), request.header("user-agent", "b")]);
    request.send().assert_problem(400, "scope-missing");
}

case!(SHARED, responses, an_address_names_one_caller_across_connections, {
    "scope": { "sources": ["ip"], "required": true }
});
fn an_address_names_one_caller_across_connections(case: &Case) {
    case.assert_same(&case.post(), &[case.post(), case.post().header("x-forwarded-for", "::1")]);
}

case!(SHIPPED, once, a_caller_is_required);
fn a_caller_is_required(case: &Case) {
    case.post().anonymous().send().assert_problem(400, "scope-missing");
    case.backend.assert_ran(0);
    case.assert_separate(&[case.post().bearer(PRIVATE)]);
}

case!(SHIPPED, once, an_hmac_secret_changes_the_record_id, [
    { "hosts": ["plain.test"], "fingerprint": false },
    { "hosts": ["a.test", "also-a.test"], "fingerprint": false, "scope": { "hmac_secret": "hush-hush-secret-a" } },
    { "hosts": ["b.test"], "fingerprint": false, "scope": { "hmac_secret_env": "LEDGER_TOKEN" } }
]);
fn an_hmac_secret_changes_the_record_id(case: &Case) {
    let request = case.post().bearer(PRIVATE);
    let at = |host| request.header("host", host);
    case.assert_separate(&[at("plain.test"), at("a.test"), at("b.test")]);
    at("also-a.test").send().assert_replay(201);
    case.assert_separate(&[at("a.test").bearer("another")]);
}
