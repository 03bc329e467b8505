//! A listener set up as at the edge: a small buffer, headers of its own, and its own error pages.

use e2e::pool::{self, Pool, Sharing};
use e2e::upstream::Upstream;
use e2e::{Answer, Case, Stack, case};
use serde_json::json;

use crate::responses::replayed;
use crate::samples;

static GATEWAY: Pool = Pool::new(Sharing::Alone, |mut config| {
    config.listener("front")["per_connection_buffer_limit_bytes"] = json!(32 << 10);
    let manager = config.manager("front");
    manager["route_config"]["response_headers_to_add"] =
        json!([{ "header": { "key": "x-added-at-edge", "value": "yes" } }]);
    let teapot = json!({ "comparison": { "op": "EQ", "value": {
        "default_value": 418, "runtime_key": "unused",
    }}});
    manager["local_reply_config"] = json!({
        "body_format": { "json_format": { "error": "%LOCAL_REPLY_BODY%" } },
        "mappers": [{ "filter": { "status_code_filter": teapot }, "status_code": 500 }],
    });
    Stack::start(config, pool::ledger())
});

case!(GATEWAY, (all in Envoy), a_small_buffer_and_an_error_format_break_no_response);
fn a_small_buffer_and_an_error_format_break_no_response(case: &Case) {
    for (index, shape) in samples::shapes(case).into_iter().enumerate() {
        eprintln!("sending: {}", shape.name);
        case.backend.will(shape.answer.clone());
        let first = shape.assert_delivered(shape.request.send());
        // A last chunk that this buffer could not hold goes out ahead of the ledger's answer.
        let retry = match case.mode.is_detached() {
            true => shape.request.send(),
            false => shape.request.send_while("in-flight"),
        };
        retry.assert_replay_of(&first);
        case.backend.assert_ran(index + 1);
    }
}

case!(GATEWAY, (responses in Envoy), an_error_mapper_changes_no_response, { "store_statuses": [201, 418] });
fn an_error_mapper_changes_no_response(case: &Case) {
    assert_eq!(replayed(case, Answer::empty(418).body("teapot"), 418).text(), "teapot");
    case.assert_mismatch(&case.post(), &[case.post().json("{}")]);
}

case!(GATEWAY, (all in Envoy), a_request_past_a_small_buffer_runs_once_or_not_at_all);
fn a_request_past_a_small_buffer_runs_once_or_not_at_all(case: &Case) {
    let request = case.post().body("image/png", samples::bytes(200_000));
    if case.mode.is_detached() {
        case.assert_separate(std::slice::from_ref(&request));
        assert!(case.backend.execution(0).body == request.body_bytes());
    } else {
        // Envoy's own refusal. It leaves the key free.
        request.send().assert_fresh(413);
        case.backend.assert_ran(0);
        case.assert_separate(&[request.json("{}")]);
    }
}

case!(GATEWAY, (responses in Envoy), a_header_that_a_route_adds_comes_once);
fn a_header_that_a_route_adds_comes_once(case: &Case) {
    let request = case.post().via(Upstream::Decorated);
    for response in [request.send().assert_fresh(201), request.send().assert_replay(201)] {
        assert_eq!(response.headers.all("x-added-by-route"), [b"yes"]);
        assert_eq!(response.headers.all("x-added-at-edge"), [b"yes"]);
    }
    assert_eq!(request.json("{}").send().headers.all("x-added-at-edge"), [b"yes"]);
}
