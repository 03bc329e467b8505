//! The filter's settings that the manual recommends. `presets::manual` and `lookup::runbook` among the
//! end-to-end tests run its other snippets.

use e2e::manual::Page;
use e2e::{Answer, Case, EnvoyConfig, Mode, fresh_key};
use serde_json::{Value, json};

use crate::terminal::Terminal;

#[test]
fn check_accepts_every_block_and_phrase_of_settings_without_a_warning() {
    let mut terminal = Terminal::new();
    for (name, languages) in [
        ("how-it-works", &[][..]),
        ("callers", &["json"]),
        ("backend", &["json", "js", "python", "json"]),
        ("presets", &["json", "json", "json", "json", "json", "yaml"]),
        ("envoy", &["sh", "console", "diff", "sh", "sh"]),
    ] {
        let page = Page::read(&format!("docs/{name}.md"));
        assert_eq!(page.languages(), languages, "{name}");
        let phrases = page.code_spans().filter(|it| it.starts_with('"') && it.contains("\": "));
        let phrases = phrases.map(|phrase| format!(r#"{{"defaults": {{{phrase}}}}}"#));
        let mut documents: Vec<_> = phrases.collect();
        documents.extend(page.all("json").into_iter().map(str::to_owned));
        assert!(!documents.is_empty(), "{name} has no settings");
        for text in documents {
            let mut settings: Value = serde_json::from_str(&text).expect(&text);
            if settings.get("path").is_some() {
                settings = json!({"routes": [settings]});
            }
            terminal.folder.write("filter.json", settings.to_string());
            let printed = terminal.run("idempotency-config check filter.json 2>&1");
            assert!(
                printed.starts_with("valid") && !printed.contains("warning"),
                "{text}: {printed}"
            );
        }
    }
}

/// The shipped Envoy, with the `defaults` of a page's first block of JSON.
fn case_of(page: &Page) -> Case {
    let settings: Value = serde_json::from_str(page.all("json")[0]).unwrap();
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| {
        // The default is too short for a loaded test machine.
        filter["ledger"]["timeout"] = json!("30s");
        for (group, members) in settings["defaults"].as_object().unwrap() {
            for (name, value) in members.as_object().unwrap() {
                filter["defaults"][group][name] = value.clone();
            }
        }
    });
    Case::start(config, "/manual")
}

#[test]
fn the_example_scope_replays_to_a_renewed_token_and_keeps_tenants_apart() {
    let case = case_of(&Page::read("docs/callers.md"));
    let request = case.post().header("x-user-id", "1").header("x-tenant-id", "a");
    case.assert_same(&request, &[request.bearer("renewed")]);
    let others = [request.header("x-tenant-id", "b"), request.header("x-user-id", "2")];
    case.assert_separate(&[&[request][..], &others].concat());
}

#[test]
fn a_backend_that_follows_its_page_gets_what_the_page_says() {
    let page = Page::read("docs/backend.md");
    let (case, key) = (case_of(&page), fresh_key());

    // The tests have no Node, so the backend sends the header that the Express handler sets.
    let [express] = page.blocks("js");
    let [_, name, _, value, _] = express.split('"').collect::<Vec<_>>()[..] else {
        panic!("{express}")
    };
    case.backend.will(Answer::status(429).header(name, value));
    let first = case.post().key(&key).send().assert_fresh(429);
    case.post().key(&key).send().assert_replay_of(&first);
    let headers = case.backend.execution(0).headers;
    assert_eq!([headers.get("request-key"), headers.get("idempotency-key")], [Some(&*key), None]);

    let request = case.post();
    case.backend.will(Answer::status(503).header("retry-after", "1"));
    request.send().assert_fresh(503);
    case.backend.will(Answer::status(503));
    request.send().assert_fresh(503);
    request.send().assert_problem(409, "outcome-unknown");
    case.backend.assert_ran(3);
}
