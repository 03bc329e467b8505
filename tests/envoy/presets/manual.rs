//! Runs the snippets of `docs/clients.md` and `docs/presets.md` as they stand there.

use std::process::Command;

use e2e::pool::SHIPPED;
use e2e::{Answer, Case, Mode, PRIVATE, case, fresh_key, paths};
use serde_json::{Value, json};
use testkit::Scratch;

use super::{output, python, with_defaults};
use crate::doctor::tool;

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(paths::repository("docs").join(page)).unwrap();
    let opening = format!("```{language}\n");
    let blocks = text.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.map(str::to_owned).collect()
}

fn url(case: &Case) -> String {
    format!("http://127.0.0.1:{}{}", case.stack.host().port(), case.path)
}

/// What the page's `send` makes of a new operation, once `change` has been run on it.
fn send(case: &Case, change: &str) -> String {
    let headers = json!({"Authorization": PRIVATE, "x-test-service": case.backend.name()});
    let driver = format!(
        "operation = new_operation({{'item': 'book'}})\n{change}\n\
         try: print(send({:?}, {headers}, json.loads(json.dumps(operation)))[0])\n\
         except Unresolved: print('unresolved')",
        url(case)
    );
    let program = blocks("clients.md", "python").concat() + &driver;
    output(python().env("no_proxy", "*").args(["-c", &program]))
}

case!(SHIPPED, once, the_clients_page_retries_what_is_safe, {"wait": "0s"});
fn the_clients_page_retries_what_is_safe(case: &Case) {
    case.backend.will(Answer::status(429));
    case.backend.will(Answer::status(503).header("retry-after", "1"));
    assert_eq!(send(case, ""), "201");
    let key =
        |index| case.backend.execution(index).headers.get("idempotency-key").unwrap().to_owned();
    assert!(key(0) == key(1) && key(1) == key(2));

    case.backend.will(Answer::status(402));
    assert_eq!(send(case, ""), "402");
    case.backend.will(Answer::status(500));
    assert_eq!(send(case, ""), "unresolved");
    assert_eq!(send(case, "operation['made_at'] -= 24 * 3600"), "unresolved");
    case.backend.assert_ran(5);

    let (key, answer) = (fresh_key(), case.backend.will_hold(Answer::status(202)));
    let earlier = case
        .post()
        .header("host", "127.0.0.1")
        .header("authorization", PRIVATE)
        .key(&key)
        .json(r#"{"item":"book"}"#)
        .spawn();
    case.backend.wait_for(6);
    std::thread::scope(|scope| {
        let retry = scope.spawn(|| send(case, &format!("operation['key'] = '{key}'")));
        testkit::wait_for("the retry to be told to wait", || {
            case.logged_requests()
                .into_iter()
                .find(|line| line.replace('_', "-").contains("in-flight"))
        });
        answer.open();
        assert_eq!(retry.join().unwrap(), "202");
    });
    earlier.join().unwrap().assert_fresh(202);
    case.backend.assert_ran(6);
}

#[test]
fn the_clients_page_knows_a_refusal_in_the_shape_of_a_preset() {
    for (preset, status) in [("stripe", 502), ("repeatability", 500)] {
        let key = json!({"headers": ["idempotency-key"], "first_sent": null});
        let case = Case::start(
            with_defaults(Mode::ROUTED, json!({"preset": preset, "key": key})),
            "/manual",
        );
        let same_key = format!("operation['key'] = '{}'", fresh_key());
        assert_eq!(send(&case, &same_key), "201");
        assert_eq!(send(&case, &format!("{same_key}; operation['body'] = '[]'")), "unresolved");
        case.backend.will(Answer::status(status));
        assert_eq!(send(&case, ""), "unresolved");
        case.backend.assert_ran(2);
    }
}

case!(SHIPPED, once, the_clients_page_has_a_curl_that_runs_once);
fn the_clients_page_has_a_curl_that_runs_once(case: &Case) {
    let home = Scratch::new();
    home.write(".curlrc", format!("header = \"x-test-service: {}\"\n", case.backend.name()));
    let mut shell = Command::new("sh");
    shell.args(["-ec", &blocks("clients.md", "sh").concat()]).env("CURL_HOME", home.path());
    shell.env("no_proxy", "*").env("URL", url(case)).env("TOKEN", PRIVATE);

    case.backend.will(Answer::status(429));
    case.backend.will(Answer::created().body("paid"));
    assert_eq!(output(&mut shell), "paid");
    case.backend.will(Answer::status(500));
    assert_eq!(shell.output().unwrap().status.code(), Some(22));
    case.backend.assert_ran(3);
}

#[test]
fn a_browser_can_read_a_refusal_and_the_replays_marker() {
    const ORIGIN: &str = "https://shop.example.com";
    let lines: Value = serde_norway::from_str(&blocks("presets.md", "yaml")[0]).unwrap();
    let mut config = with_defaults(Mode::ROUTED, json!({}));
    config.http_filters("front").insert(0, lines["http_filters"][0].clone());
    config.manager("front")["route_config"]["virtual_hosts"][0]["typed_per_filter_config"] =
        lines["typed_per_filter_config"].clone();
    let case = Case::start(config, "/manual");
    let request = case.post().header("origin", ORIGIN);

    let preflight =
        request.method("OPTIONS").without_body().header("access-control-request-method", "POST");
    let allowed = preflight.send().assert_fresh(200).headers;
    assert!(allowed.get("access-control-allow-headers").unwrap().contains("idempotency-key"));

    case.backend.will(Answer::created().header("access-control-allow-origin", ORIGIN));
    let answers =
        [request.send(), request.send(), request.json("{}").send(), request.without_key().send()];
    assert_eq!(answers.each_ref().map(|it| it.status), [201, 201, 422, 400]);
    for answer in answers {
        assert_eq!(answer.headers.all("access-control-allow-origin"), [ORIGIN.as_bytes()]);
        let exposed = answer.headers.get("access-control-expose-headers").unwrap();
        assert!(exposed.contains("idempotent-replayed") && exposed.contains("retry-after"));
    }
    case.backend.assert_ran(1);
}

#[test]
fn every_recipe_is_valid_and_draws_no_warning() {
    let recipes = blocks("presets.md", "json");
    assert!(recipes.len() > 3);
    for recipe in recipes {
        let mut settings: Value = serde_json::from_str(&recipe).expect(&recipe);
        if settings.get("path").is_some() {
            settings = json!({"ledger": {"cluster": "ledger"}, "routes": [settings]});
        }
        assert_eq!(tool(&["check", "-"], settings.to_string()).err, "", "{recipe}");
    }
}
