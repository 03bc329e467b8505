//! What the built-in settings and `stripe` do with no further setting.

use e2e::pool::{SHARED, SHIPPED};
use e2e::{Answer, Case, PRIVATE, case, fresh_key};

use super::{assert_replay_drops, gzipped};

const FORM: &str = "application/x-www-form-urlencoded";

case!(SHIPPED, once, only_a_refusal_releases_a_key);
fn only_a_refusal_releases_a_key(case: &Case) {
    for status in [408, 499, 500, 501, 502, 503] {
        let request = case.post();
        case.backend.will(Answer::status(status));
        request.send().assert_fresh(status);
        let retry = request.send();
        assert_eq!(retry.headers.get("x-should-retry"), Some("false"));
        retry.assert_problem(409, "outcome-unknown");
    }
    case.backend.assert_ran(6);
    for (status, wait) in [(400, ""), (429, ""), (503, "1")] {
        let (request, answer) = (case.post(), Answer::status(status));
        case.backend.will(if wait.is_empty() {
            answer
        } else {
            answer.header("retry-after", wait)
        });
        request.send().assert_fresh(status);
        case.assert_separate(&[request]);
    }
}

case!(SHIPPED, once, nameless_callers_get_nothing);
fn nameless_callers_get_nothing(case: &Case) {
    let request = case.post().anonymous();
    for merchant in ["a", "b"] {
        request.header("x-merchant-token", merchant).send().assert_problem(400, "scope-missing");
    }
    case.backend.assert_ran(0);
}

case!(SHIPPED, once, any_printable_key_is_accepted);
fn any_printable_key_is_accepted(case: &Case) {
    let request = case.post().bearer(&fresh_key());
    let keys = [r#""order 1""#, r#""{a1}""#, "a~b", r#""a \"b\" \\""#];
    case.assert_separate(&keys.map(|key| request.key(key)));
    request.key("order 1").send().assert_replay(201);
    request.key("caf\u{e9}").send().assert_problem(400, "key-malformed");
}

case!(SHIPPED, once, sessions_under_one_api_key_stay_apart);
fn sessions_under_one_api_key_stay_apart(case: &Case) {
    let request = case.post().anonymous().header("x-api-key", PRIVATE);
    let first = request.header("cookie", "sid=a").send().assert_fresh(201);
    let problem = request.header("cookie", "sid=b").send().assert_problem(409, "other-caller");
    assert!(problem["detail"].as_str().unwrap().contains("cookies"), "{problem}");
    request.send().assert_problem(409, "other-caller");
    request.header("cookie", "sid=a").send().assert_replay_of(&first);
    case.backend.assert_ran(1);
}

case!(SHIPPED, once, csrf_tokens_and_analytics_may_change);
fn csrf_tokens_and_analytics_may_change(case: &Case) {
    let with = |cookie, form| case.post().header("cookie", cookie).body(FORM, form);
    let first = with("sid=a; csrftoken=1", "amount=5&csrfmiddlewaretoken=1");
    let retries = [
        with("XSRF-TOKEN=9; sid=a; csrftoken=2", "csrfmiddlewaretoken=2&amount=5"),
        with("sid=a; _ga=GA1.1.7; _ga_X1Y2=GS1", "amount=5&authenticity_token=3"),
    ];
    case.assert_same(&first, &retries);
    case.assert_mismatch(&first, &[with("sid=a; csrftoken=1", "amount=6&csrfmiddlewaretoken=1")]);
}

case!(SHARED, both, gzip_requests_are_compared_by_content);
fn gzip_requests_are_compared_by_content(case: &Case) {
    let packed = |content: &[u8], mtime| {
        case.post().json(gzipped(content, mtime)).header("content-encoding", "gzip")
    };
    let first = packed(br#"{"a":1,"b":2}"#, 1);
    let retries = [packed(br#"{"a":1,"b":2}"#, 2), case.post().json(r#"{"b": 2, "a": 1}"#)];
    case.assert_same(&first, &retries);
    let seen = case.backend.execution(0);
    assert!(
        seen.body == first.body_bytes() && seen.headers.get("content-encoding") == Some("gzip")
    );
    case.assert_mismatch(&first, &[packed(br#"{"a":1,"b":3}"#, 1)]);

    packed(&vec![b' '; 1 << 20], 0).send().assert_fresh(201);
    for size in [(1 << 20) + 1, 8 << 20] {
        packed(&vec![b' '; size], 0).send().assert_problem(413, "request-too-large");
    }
    case.backend.assert_ran(3);
}

case!(SHIPPED, once, a_retry_that_declines_gzip_gets_the_content);
fn a_retry_that_declines_gzip_gets_the_content(case: &Case) {
    let (request, content) = (case.post().header("accept-encoding", "gzip"), br#"{"id":1}"#);
    case.backend
        .will(Answer::created().header("content-encoding", "gzip").body(gzipped(content, 0)));
    let first = request.send().assert_fresh(201);
    for retry in [request.without("accept-encoding"), request.header("accept-encoding", "gzip;q=0")]
    {
        let replay = retry.send().assert_replay(201);
        assert_eq!(
            (&replay.body[..], replay.headers.get("content-encoding")),
            (&content[..], None)
        );
    }
    request.send().assert_replay_of(&first);
    case.backend.assert_ran(1);
}

case!(SHIPPED, once, credentials_and_counters_are_not_replayed);
fn credentials_and_counters_are_not_replayed(case: &Case) {
    let dropped =
        ["set-cookie", "access-token", "x-csrf-token", "x-ratelimit-remaining", "ratelimit"];
    assert_replay_drops(case, &dropped, ("location", "/1"));
}

case!(SHIPPED, once, a_key_id_alone_never_gets_a_response);
fn a_key_id_alone_never_gets_a_response(case: &Case) {
    for (ran, scheme) in (1..).zip([
        "AWS4-HMAC-SHA256 Credential=ID/20260101/r/s/aws4_request, SignedHeaders=host, Signature=SIG",
        "SharedKey ID:SIG",
        "HMAC-SHA256 Credential=ID&SignedHeaders=host&Signature=SIG",
        r#"OAuth oauth_consumer_key="app", oauth_token="ID", oauth_signature="SIG""#,
        r#"Hawk id="ID", mac="SIG""#,
    ]) {
        let request = case.post();
        let signed = |id, signature| {
            request.header("authorization", scheme.replace("ID", id).replace("SIG", signature))
        };
        let first = signed("a", "one").send().assert_fresh(201);
        signed("a", "two").send().assert_problem(409, "duplicate");
        signed("a", "one").send().assert_replay_of(&first);
        signed("b", "one").send().assert_fresh(201);
        case.backend.assert_ran(2 * ran);
    }
}

case!(SHIPPED, once, stripe_accounts_stay_apart, {"preset": "stripe"});
fn stripe_accounts_stay_apart(case: &Case) {
    let request = case.post();
    let by = |name, value| request.header(name, value);
    let (a, b) = (by("stripe-account", "acct_a"), by("stripe-account", "acct_b"));
    case.assert_separate(&[request.clone(), a, b, by("stripe-context", "acct_c")]);
}

// Stripe's Node SDK takes a body without `error` for a success, whatever its status.
case!(SHIPPED, once, refusals_have_stripes_shape, {"preset": "stripe", "wait": "0s"});
fn refusals_have_stripes_shape(case: &Case) {
    let assert_refused = |request: &e2e::Request, status, kind: &str, code: &str, retry| {
        let response = request.send();
        let error = &response.json()["error"];
        assert_eq!(
            (response.status, &error["type"], &error["code"]),
            (status, &kind.into(), &code.into())
        );
        assert_eq!(response.headers.get("stripe-should-retry"), Some(retry));
        assert_eq!(response.headers.get("content-type"), Some("application/json"));
    };
    let request = case.post();
    assert_refused(&request.without_key(), 400, "idempotency_error", "key-missing", "false");
    assert_refused(
        &case.post().anonymous(),
        400,
        "invalid_request_error",
        "scope-missing",
        "false",
    );
    let large = request.key(fresh_key()).json(vec![b' '; (1 << 20) + 1]);
    assert_refused(&large, 413, "api_error", "request-too-large", "false");

    let answer = case.backend.will_hold(Answer::status(502));
    let client = request.spawn();
    case.backend.wait_for(1);
    assert_refused(&request, 409, "idempotency_error", "idempotency_key_in_use", "true");
    assert_refused(&request.json("{}"), 400, "idempotency_error", "fingerprint-mismatch", "false");
    answer.open();
    client.join().unwrap().assert_fresh(502);
    assert_refused(&request, 409, "api_error", "outcome-unknown", "false");
    let other = request.header("x-tenant-id", "b");
    assert_refused(&other, 409, "idempotency_error", "other-caller", "false");
    case.backend.assert_ran(1);
}

case!(SHIPPED, once, a_declined_card_is_not_tried_again, {"preset": "stripe"});
fn a_declined_card_is_not_tried_again(case: &Case) {
    let request = case.post();
    case.backend.will(Answer::status(402));
    let declined = request.send().assert_fresh(402);
    request.send().assert_replay_of(&declined);
    case.backend.assert_ran(1);
}

case!(SHIPPED, once, a_multipart_body_is_built_afresh_in_any_charset);
fn a_multipart_body_is_built_afresh_in_any_charset(case: &Case) {
    // As Apache HttpClient writes it by default.
    let upload = |boundary: &str, charset: &str, name: &[u8]| {
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"name\"\r\n\
             Content-Type: text/plain; charset={charset}\r\n\r\n"
        );
        let body = [head.as_bytes(), name, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        case.post()
            .body(&format!("multipart/form-data; charset={charset}; boundary={boundary}"), body)
    };
    let first = upload("x7Kq-1", "ISO-8859-1", b"Ren\xe9");
    case.assert_same(&first, &[upload("Zp0_b22", "iso-8859-1", b"Ren\xe9")]);
    let others = [upload("a1", "ISO-8859-1", b"Ren\xe8"), upload("a2", "ISO-8859-5", b"Ren\xe9")];
    case.assert_mismatch(&first, &others);
}
