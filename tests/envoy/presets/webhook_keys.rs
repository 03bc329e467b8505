//! The preset `webhook`, and keys for events that go to several URLs, come in batches or have no id.

use e2e::pool::SHIPPED;
use e2e::{Answer, Case, Mode, Request, case, fresh_key};
use serde_json::{Value, json};

use super::{delivery, with_defaults};
use crate::doctor::tool;

case!(SHIPPED, once, one_event_runs_once_for_each_url_and_host, {
    "path": "/{shop}", "preset": "webhook", "key": {"headers": ["x-event-id"]},
});
fn one_event_runs_once_for_each_url_and_host(case: &Case) {
    let event = delivery(case).header("x-event-id", fresh_key());
    let elsewhere = event.suffix("/a").header("host", "other.test");
    case.assert_separate(&[event.suffix("/a"), event.suffix("/b"), elsewhere]);
    event.suffix("/%61").header("host", "SHOP.test:443").send().assert_replay(201);
    delivery(case).suffix("/a").send().assert_problem(400, "key-missing");
}

/// The JSON that follows `marker` in a refusal or a warning.
fn json_after(text: &str, marker: &str) -> Value {
    let (_, rest) = text.split_once(marker).unwrap_or_else(|| panic!("no {marker} in {text}"));
    serde_json::Deserializer::from_str(rest).into_iter().next().unwrap().unwrap()
}

case!(once, a_senders_preset_names_the_lines_that_make_a_second_url_a_second_event);
fn a_senders_preset_names_the_lines_that_make_a_second_url_a_second_event(mode: Mode) {
    let start = |route: Value| {
        let (mut config, mut warnings) = (with_defaults(mode, json!({})), String::new());
        config.edit_filter(|filter| {
            filter["routes"] = json!([route]);
            warnings = tool(&["check", "-"], filter.to_string()).err;
        });
        (Case::start(config, "/hook"), warnings)
    };
    let mut route = json!({"path": "/hook/{id}", "preset": "standard-webhooks"});
    let (case, warning) = start(route.clone());
    let event = delivery(&case).header("svix-id", fresh_key());
    event.suffix("/a").send().assert_fresh(201);
    let detail_of = |request: Request| {
        let problem = request.send().assert_problem(422, "fingerprint-mismatch");
        problem["detail"].as_str().unwrap().to_owned()
    };
    let key = json_after(&detail_of(event.suffix("/b")), r#""key": "#);
    assert!(warning.starts_with("warning: routes[0].key.parts: "), "{warning}");
    assert_eq!(json_after(&warning, r#""key": "#), key);
    let elsewhere = event.suffix("/a").header("host", "other.test");
    let scope = json_after(&detail_of(elsewhere), r#""scope": "#);

    route["key"] = key;
    let (case, warning) = start(route.clone());
    assert_eq!(warning, "");
    let event = delivery(&case).header("svix-id", fresh_key());
    case.assert_separate(&[event.suffix("/a"), event.suffix("/b"), event.suffix("/caf%C3%A9")]);

    route["scope"] = scope;
    let (case, _) = start(route);
    let event = delivery(&case).header("webhook-id", fresh_key()).suffix("/a");
    case.assert_separate(&[event.header("host", "other.test"), event]);
}

case!(SHIPPED, once, a_batch_is_known_by_its_whole_body, {
    "preset": "webhook", "key": {"parts": ["body"]}, "fingerprint": {"ignore_json": ["/sent_at"]},
});
fn a_batch_is_known_by_its_whole_body(case: &Case) {
    let [a, b, c] = [(); 3].map(|()| fresh_key());
    let batch = |events: [&str; 2], sent_at: u32| json!({"events": events, "sent_at": sent_at});
    let deliver = |text: String| delivery(case).json(text);
    case.assert_separate(
        &[batch([&a, &b], 1), batch([&a, &c], 1)].map(|it| deliver(it.to_string())),
    );
    deliver(format!("{:#}", batch([&a, &b], 2))).send().assert_replay(201);

    // Larger than any JSON that a fingerprint reads by its meaning.
    let large = batch([&a, &"x".repeat(100_000)], 1);
    deliver(large.to_string()).send().assert_fresh(201);
    deliver(format!("{large:#}")).send().assert_replay(201);
    delivery(case).without_body().send().assert_problem(400, "key-missing");
    case.backend.assert_ran(3);
}

case!(SHIPPED, once, the_first_complete_alternative_is_the_key, {
    "preset": "webhook", "key": {"parts": [["header:x-event-id"], ["json:/id", "json:/type"]]},
});
fn the_first_complete_alternative_is_the_key(case: &Case) {
    let id = fresh_key();
    let event = |kind: &str| delivery(case).json(json!({"id": id, "type": kind}).to_string());
    let named = event("paid").header("x-event-id", fresh_key());
    let bodyless = delivery(case).without_body().header("x-event-id", fresh_key());
    case.assert_separate(&[event("paid"), event("refunded"), named.clone(), bodyless]);
    named.json("{}").send().assert_replay(201);
    let problem = event("").send().assert_problem(400, "key-missing");
    assert!(
        problem["detail"].as_str().unwrap().contains("header, or else in a JSON body"),
        "{problem}"
    );
}

case!(SHIPPED, once, only_a_handlers_own_failure_asks_for_another_delivery, {"preset": "standard-webhooks"});
fn only_a_handlers_own_failure_asks_for_another_delivery(case: &Case) {
    let answered_with = |status| {
        let event = delivery(case).header("webhook-id", fresh_key());
        case.backend.will(Answer::status(status));
        event.send().assert_fresh(status);
        event.send()
    };
    answered_with(303).assert_replay(303);
    for status in [408, 499] {
        answered_with(status).assert_problem(409, "outcome-unknown");
    }
    case.backend.assert_ran(3);
    for status in [302, 400, 500] {
        answered_with(status).assert_fresh(201);
    }
}
