//! OpenAI's SDK streams through `idempotency-proxy` under the preset `openai`. Wherever it is cut off,
//! a second call with its key ends with the whole answer, and the model has run once.
//!
//! The model sends nothing more until the SDK has shown the last event, so each event arrives live.

mod gateways;
mod line;
mod model;
mod sdk;

use e2e::{Proxy, fresh_key};
use serde_json::{Value, json};
use testkit::free_port;

use self::line::Line;
use self::model::{DONE, Model, Run, event};
use self::sdk::{Call, Sdk};

const WORDS: [&str; 3] = ["Once", " and", " only once."];

/// A model behind a proxy, and an SDK.
struct Site {
    model: Model,
    proxy: Proxy,
    sdk: Sdk,
}

impl Site {
    fn start() -> Self {
        let (sdk, model) = (Sdk::start(), Model::start());
        Self { proxy: Proxy::start(model.port, settings(json!({}))), model, sdk }
    }

    /// Makes a first call, up to the headers of its response.
    #[track_caller]
    fn begin(&mut self, call: &Call) -> Run {
        self.sdk.call(call);
        let mut run = self.model.next_run();
        run.begin();
        self.sdk.sees(json!({ "replayed": false }));
        run
    }

    #[track_caller]
    fn pass_live(&mut self, run: &mut Run, words: &[&str]) {
        for word in words {
            run.send(&event(word));
            self.sdk.sees(json!({ "text": word }));
        }
    }

    /// The SDK closes its connection at `[DONE]`, which is before the model's response has ended.
    #[track_caller]
    fn finish(&mut self, mut run: Run) {
        run.send(DONE);
        self.sdk.sees(json!({ "end": true }));
        run.end();
    }

    #[track_caller]
    fn run_whole(&mut self, call: &Call) {
        let mut run = self.begin(call);
        self.pass_live(&mut run, &WORDS);
        self.finish(run);
    }

    /// Calls again, and gets these words without any more from the model.
    #[track_caller]
    fn catch_up(&mut self, call: &Call, words: &[&str]) {
        self.sdk.call(call);
        self.sdk.sees(json!({ "replayed": true }));
        words.iter().for_each(|word| self.sdk.sees(json!({ "text": word })));
    }

    #[track_caller]
    fn assert_replayed(&mut self, call: &Call) {
        self.catch_up(call, &WORDS);
        self.sdk.sees(json!({ "end": true }));
    }

    /// Runs a scene, in which the model runs once and so many calls join it, and then gets its replay.
    #[track_caller]
    fn play(&mut self, line: &Line, joins: u64, scene: impl FnOnce(&mut Self, &Call)) {
        let (runs, joined) = (self.model.runs(), self.proxy.counter("joined"));
        let call = Call::to(line.port);
        scene(self, &call);
        self.proxy.wait_until_idle();
        self.proxy.wait_for_counter("joined", joined + joins);
        self.assert_replayed(&call);
        assert_eq!(self.model.runs(), runs + 1);
    }

    /// Cuts the SDK off after these whole events, and if `is_within`, half of the next one. Returns
    /// what the model has yet to send of that next one.
    #[track_caller]
    fn cut_off(&mut self, line: &Line, run: &mut Run, events: usize, is_within: bool) -> String {
        self.pass_live(run, &WORDS[..events]);
        let mut next = WORDS.get(events).map_or(DONE.to_owned(), |word| event(word));
        let rest = next.split_off(if is_within { next.len() / 2 } else { 0 });
        if is_within {
            line.wait_to_carry(&next, || run.send(&next));
        }
        line.cut();
        assert_eq!(self.sdk.next()["error"], "APIConnectionError");
        rest
    }
}

fn settings(mut defaults: Value) -> Value {
    defaults["preset"] = json!("openai");
    // The default is too short for a loaded test machine.
    json!({ "defaults": defaults, "ledger": { "timeout": "30s" } })
}

/// `port` leads to the site's proxy.
fn assert_survives_every_cut(mut site: Site, port: u16) {
    let line = Line::to(port);

    eprintln!("cut off before the headers, when the SDK retries by itself");
    site.play(&line, 1, |site, call| {
        site.sdk.call(call);
        let mut run = site.model.next_run();
        line.cut();
        site.proxy.wait_for_counter("waited", 1);
        run.begin();
        site.sdk.sees(json!({ "replayed": true }));
        site.pass_live(&mut run, &WORDS);
        site.finish(run);
    });

    for (events, is_within) in (0..=WORDS.len()).flat_map(|it| [(it, false), (it, true)]) {
        eprintln!("cut off after {events} events, and within the next: {is_within}");
        site.play(&line, 1, |site, call| {
            let mut run = site.begin(call);
            let rest = site.cut_off(&line, &mut run, events, is_within);
            site.catch_up(call, &WORDS[..events]);
            run.send(&rest);
            let Some((word, later)) = WORDS[events..].split_first() else {
                site.sdk.sees(json!({ "end": true }));
                return run.end();
            };
            site.sdk.sees(json!({ "text": word }));
            site.pass_live(&mut run, later);
            site.finish(run);
        });

        eprintln!("the same, and the model ends with nobody listening");
        site.play(&line, 0, |site, call| {
            let mut run = site.begin(call);
            let rest = site.cut_off(&line, &mut run, events, is_within);
            run.send(&rest);
            if events < WORDS.len() {
                WORDS[events + 1..].iter().for_each(|word| run.send(&event(word)));
                run.send(DONE);
            }
            run.end();
        });
    }

    eprintln!("closed at [DONE], and called again before the response has ended");
    site.play(&line, 1, |site, call| {
        let mut run = site.begin(call);
        site.pass_live(&mut run, &WORDS);
        run.send(DONE);
        site.sdk.sees(json!({ "end": true }));
        site.assert_replayed(call);
        run.end();
    });

    eprintln!("broken off by the model, which must not pass for a whole answer");
    let (call, runs) = (Call::to(line.port), site.model.runs());
    let mut run = site.begin(&call);
    site.pass_live(&mut run, &WORDS[..1]);
    drop(run);
    assert_eq!(site.sdk.next()["error"], "APIConnectionError");
    assert_eq!(site.sdk.refusal(&call), "ConflictError response-not-stored, 0 retries");
    assert_eq!(site.model.runs(), runs + 1);
    site.proxy.assert_sound();
}

#[test]
fn a_stream_survives_every_cut() {
    let site = Site::start();
    let port = site.proxy.port;
    assert_survives_every_cut(site, port);
}

#[test]
fn a_stream_survives_every_cut_behind_nginx() {
    let site = Site::start();
    let nginx = gateways::Nginx::before(site.proxy.port);
    assert_survives_every_cut(site, nginx.port);
}

#[test]
fn a_stream_survives_every_cut_behind_envoy() {
    let site = Site::start();
    let envoy = gateways::envoy_before(site.proxy.port);
    assert_survives_every_cut(site, envoy.port);
}

#[test]
fn each_organisation_and_project_is_a_caller_of_its_own() {
    let mut site = Site::start();
    let call = Call::to(site.proxy.port);
    let calls = [("a", "x"), ("b", "x"), ("a", "y")].map(|(organization, project)| {
        call.clone().option("organization", organization).option("project", project)
    });
    calls.iter().for_each(|call| site.run_whole(call));
    calls.iter().for_each(|call| site.assert_replayed(call));
    assert_eq!(site.model.runs(), calls.len());
}

#[test]
fn the_sdk_raises_a_final_refusal_at_once() {
    let mut site = Site::start();
    let call = Call::to(site.proxy.port);

    site.sdk.call(&Call { key: None, ..call.clone() });
    let error = site.sdk.next();
    assert_eq!(sdk::summary(&error), "BadRequestError key-missing, 0 retries");
    assert_eq!(error["type"], "invalid_request_error");
    let message = error["message"].as_str().unwrap();
    assert!(message.contains("idempotency-key") && message.contains("extra_headers"), "{message}");

    site.run_whole(&call);
    let refusal = site.sdk.refusal(&Call { prompt: fresh_key(), ..call });
    assert_eq!(refusal, "UnprocessableEntityError fingerprint-mismatch, 0 retries");

    // The one retry is for the 502. The SDK would retry the 409 too, were it not told otherwise.
    site.sdk.call(&Call::to(site.proxy.port));
    drop(site.model.next_run());
    assert_eq!(sdk::summary(&site.sdk.next()), "ConflictError outcome-unknown, 1 retries");
    assert_eq!(site.model.runs(), 2);
}

#[test]
fn the_sdk_retries_a_refusal_that_may_pass() {
    let (mut sdk, model) = (Sdk::start(), Model::start());
    let twice = |proxy: &Proxy| Call::to(proxy.port).option("max_retries", 1);
    let upstream = format!("http://127.0.0.1:{}", model.port);

    let no_ledger = format!("http://127.0.0.1:{}", free_port());
    let config = json!({ "defaults": { "preset": "openai" } });
    let proxy = Proxy::start_with(&upstream, config, |it| it.args(["--ledger", &no_ledger]));
    sdk.call(&twice(&proxy));
    let error = sdk.next();
    assert_eq!(sdk::summary(&error), "InternalServerError ledger-unavailable, 1 retries");
    assert_eq!(error["type"], "server_error");

    let proxy = Proxy::start(free_port(), settings(json!({})));
    assert_eq!(sdk.refusal(&twice(&proxy)), "InternalServerError overloaded, 1 retries");

    // The first attempt is cut off and runs on, so both retries meet it.
    let proxy = Proxy::start(model.port, settings(json!({ "wait": "0s" })));
    let line = Line::to(proxy.port);
    sdk.call(&Call::to(line.port));
    let _running = model.next_run();
    line.cut();
    assert_eq!(sdk::summary(&sdk.next()), "ConflictError in-flight, 2 retries");
    assert_eq!(model.runs(), 1);
}
