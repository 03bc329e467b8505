//! `idempotency-config adopt`: what it writes, what it refuses, and that a real Envoy acts as before.

mod alike;
mod callers;
mod carried;
mod detour;
mod pair;
mod refusals;
mod routes;
mod stats;
mod text;
mod xds;

use e2e::{EnvoyConfig, PRIVATE, paths};
use serde_json::{Value, json};
use testkit::Scratch;

use crate::doctor::{Output, Report, read, tool};

const FILES: [&str; 7] = [
    "authorization.json",
    "canary.yaml",
    "gateway.yaml",
    "grpc.yaml",
    "rewrites.yaml",
    "tls.yaml",
    "websockets.yaml",
];

fn file(name: &str) -> String {
    read(&format!("tests/envoy/adopt/files/{name}"))
}

fn orders() -> Value {
    json!({ "routes": [{ "path": "/orders" }] })
}

/// With the name that the harness gives the ledger's cluster, and time for a slow machine.
fn runnable(mut settings: Value) -> Value {
    settings["ledger"] = json!({ "cluster": "ledger", "timeout": "30s" });
    settings
}

/// `more` may give `--ledger` and `--module`, in place of those of the shipped file.
pub fn adopt(envoy: impl ToString, settings: impl ToString, more: &[&str]) -> Output {
    let folder = Scratch::new();
    let settings = folder.write("filter.json", settings.to_string());
    let mut arguments = [&["adopt", "-", "--config", settings.to_str().unwrap()], more].concat();
    for usual in [["--ledger", "127.0.0.1:7070"], ["--module", "dist/idempotency_filter.wasm"]] {
        if !more.contains(&usual[0]) {
            arguments.extend(usual);
        }
    }
    let output = tool(&arguments, envoy.to_string());
    assert!(!output.err.contains(PRIVATE), "{}", output.err);
    output
}

impl Output {
    /// The adopted file, in which doctor must find no error.
    #[track_caller]
    fn adopted(&self) -> &str {
        assert_eq!(self.code, 0, "{}", self.err);
        let report = Report::of(&self.out);
        assert!(report.errors().is_empty(), "{:#}", report.0);
        &self.out
    }

    #[track_caller]
    pub fn config(&self) -> EnvoyConfig {
        parsed(self.adopted())
    }
}

/// By another YAML library than the tool's.
fn parsed(text: &str) -> EnvoyConfig {
    EnvoyConfig(serde_norway::from_str(&text.replace("!ignore ", "")).expect(text))
}

fn settings_of(config: &mut EnvoyConfig, stand_in: &str) -> Value {
    let plugin = &config.protocol_options(stand_in)["http_filters"][0]["typed_config"]["config"];
    serde_json::from_str(plugin["configuration"]["value"].as_str().unwrap()).unwrap()
}

fn cluster_names(config: &mut EnvoyConfig) -> Vec<String> {
    config.clusters().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

/// The shipped file, without all that it has for the filter.
fn bare() -> EnvoyConfig {
    let mut config = EnvoyConfig::load("envoy/envoy.yaml");
    config.routes().remove(0);
    config.listeners().truncate(1);
    config.clusters().retain(|it| it["name"] == "backend");
    config.cluster("backend").as_object_mut().unwrap().remove("typed_extension_protocol_options");
    config.0.as_object_mut().unwrap().remove("bootstrap_extensions");
    config.0.as_object_mut().unwrap().remove("stats_config");
    config
}

#[test]
fn it_makes_the_edits_that_the_shipped_file_shows() {
    let settings = json!({
        "ledger": { "cluster": "ledger", "token_env": "LEDGER_TOKEN" },
        "defaults": { "preset": "strict" },
    });
    let mut configs =
        [adopt(bare().0, settings, &[]).config(), EnvoyConfig::load("envoy/envoy.yaml")];
    for config in &mut configs {
        config.routes()[0]["route"]["timeout"].take();
        config.clusters().sort_by_key(|it| it["name"].to_string());
        config.edit_filter(|_| ());
    }
    assert_eq!(configs[0].0, configs[1].0);
}

#[test]
fn its_own_output_stays_as_it_is() {
    for name in FILES {
        let once = adopt(file(name), orders(), &[]);
        let twice = adopt(once.adopted(), orders(), &[]);
        assert_eq!(twice.adopted(), once.out, "{name}");
        let mut edits = twice.err.lines().take_while(|it| !it.starts_with("In the result"));
        assert!(edits.all(|it| it.starts_with("note: ")), "{}", twice.err);
    }
}

#[test]
fn identical_routes_each_keep_their_copies() {
    let mut config = bare();
    let route = config.routes()[0].clone();
    config.routes().push(route);
    let once = adopt(&config.0, orders(), &[]);
    assert_eq!(adopt(once.adopted(), orders(), &[]).adopted(), once.out);
}

#[test]
fn a_path_that_a_rewrite_makes_is_not_taken_for_the_clients() {
    for (prefix, rewrite, is_wrong) in [("/", "/v1/", false), ("/v1/", "/", true)] {
        let mut config = bare();
        *config.routes() = vec![json!({
            "match": { "prefix": prefix },
            "route": { "cluster": "backend", "prefix_rewrite": rewrite },
        })];
        let output = adopt(&config.0, json!({ "routes": [{ "path": "/v1/orders" }] }), &[]);
        assert_eq!(output.err.contains("wrong-path"), is_wrong, "{}", output.err);
        assert_eq!(output.code != 0, is_wrong, "{}", output.err);
    }
}

#[test]
fn a_route_with_too_many_protected_paths_gets_no_direct_copy() {
    for (count, has_direct_copy) in [(128, true), (129, false)] {
        let routes: Vec<_> = (0..count).map(|it| json!({ "path": format!("/r{it}") })).collect();
        let output = adopt(bare().0, json!({ "routes": routes }), &[]);
        assert_eq!(output.adopted().contains("invert_match"), has_direct_copy);
        assert_eq!(output.err.contains("more than 128 regular expressions"), !has_direct_copy);
    }
}

#[test]
fn adopting_again_gives_what_adopting_once_would_have() {
    let later = json!({
        "ledger": { "token_env": "TOKEN" },
        "defaults": { "methods": ["POST", "PUT"], "scope": { "hmac_secret_env": "SECRET" } },
        "routes": [{ "path": "/orders" }],
    });
    let more = ["--module", "/opt/new.wasm", "--ledger", "ledger.internal:80"];
    for name in FILES.iter().filter(|it| it.ends_with("yaml")) {
        let first = adopt(file(name), orders(), &[]);
        let mut again = adopt(first.adopted(), &later, &more).config();
        assert_eq!(again.0, adopt(file(name), &later, &more).config().0, "{name}");
        let vm = again.plugin()["vm_config"].clone();
        assert_eq!(vm["code"]["local"]["filename"], "/opt/new.wasm");
        assert_eq!(vm["environment_variables"]["host_env_keys"], json!(["SECRET", "TOKEN"]));
        assert_eq!(again.cluster("idempotency-ledger")["type"], "STRICT_DNS");
    }
}

#[test]
fn adopting_again_keeps_edits_by_hand_and_takes_in_a_new_route() {
    let mut config = EnvoyConfig::load("envoy/envoy.yaml");
    config.plugin()["vm_config"]["vm_id"] = json!("ours");
    config.routes()[1]["request_headers_to_remove"] = json!(["x-debug"]);
    let copy = config.routes()[0].clone();
    let added = json!({ "match": { "prefix": "/v2/" }, "route": { "cluster": "backend" } });
    config.routes().insert(0, added.clone());
    let output = adopt(format!("{:#}", config.0), "{}", &[]);
    let mut again = output.config();
    assert_eq!(again.routes()[0]["route"]["cluster"], "backend-once");
    assert_eq!(again.routes()[1..3], [added, copy]);
    assert_eq!(again.plugin()["vm_config"]["vm_id"], "ours");
    assert_eq!(settings_of(&mut again, "backend-once")["ledger"]["cluster"], "ledger");
    assert!(output.err.contains("this route differs from its original"), "{}", output.err);
}

#[test]
fn only_a_backend_with_a_protected_path_gets_a_stand_in() {
    let names = |settings: Value, more: &[&str]| {
        cluster_names(&mut adopt(file("gateway.yaml"), settings, more).config())[3..].to_vec()
    };
    let mut exact = orders();
    exact["defaults"] = json!({ "scope": { "sources": ["jwt"] } });
    assert_eq!(names(exact, &[]), ["orders-once"]);
    assert_eq!(names(json!({}), &[]), ["catalog-once", "orders-once"]);
    assert_eq!(names(json!({}), &["--cluster", "catalog"]), ["catalog-once"]);
}

#[test]
fn backends_can_be_adopted_in_turn_each_with_its_own_settings() {
    let first = adopt(file("canary.yaml"), orders(), &["--cluster", "orders"]);
    assert!(first.code == 1 && first.err.contains("error bypass: "), "{}", first.err);
    let mut other = orders();
    other["defaults"] = json!({ "ttl": "1h" });
    let mut config = adopt(&first.out, other, &["--cluster", "orders-next"]).config();
    assert_eq!(config.routes(), adopt(file("canary.yaml"), orders(), &[]).config().routes());
    let ttls = ["orders-once", "orders-next-once"]
        .map(|name| settings_of(&mut config, name)["defaults"]["ttl"].take());
    assert_eq!(ttls, [Value::Null, json!("1h")]);
}

#[test]
fn a_grpc_method_must_be_listed_with_the_setting_that_protects_it() {
    let listing = |path: &str, grpc: bool| json!({ "routes": [{ "path": "/orders" }, { "path": path, "grpc": grpc }] });
    for path in ["/shop.Orders/Pay", "/shop.v1.Orders/{method}", "/shop.Search/Index"] {
        let Output { code, out, err } = adopt(file("grpc.yaml"), listing(path, false), &[]);
        let says_what_to_set =
            err.starts_with("routes[1].grpc: ") && err.contains(r#"add "grpc": true"#);
        assert!(code == 1 && out.is_empty() && says_what_to_set, "{path}: {err}");
        adopt(file("grpc.yaml"), listing(path, true), &[]).adopted();
    }
    for path in ["/Orders/Create", "/v1.2/orders", "/orders.json/{id}"] {
        adopt(file("grpc.yaml"), listing(path, false), &[]).adopted();
    }
    // Twirp and Connect have such paths too, and this backend takes no gRPC.
    adopt(bare().0, listing("/shop.Orders/Pay", false), &[]).adopted();
}

#[test]
fn what_will_differ_is_noted() {
    let mut config = bare();
    config.manager("front")["internal_address_config"] = json!({ "unix_sockets": true });
    config.routes()[0]["response_headers_to_add"] =
        json!([{ "header": { "key": "x-host", "value": format!("{PRIVATE} %UPSTREAM_HOST%") } }]);
    let output = adopt(config.0, "{}", &[]);
    let notes: Vec<_> = output.err.lines().filter(|it| it.starts_with("note: line 1: ")).collect();
    for word in ["x-envoy-internal", "describes the stand-in"] {
        assert!(notes.iter().any(|it| it.contains(word)), "{}", output.err);
    }
    assert!(!adopt(bare().0, "{}", &[]).err.contains("note:"));
}

#[test]
fn the_token_comes_from_a_variable_unless_the_settings_say_otherwise() {
    for (ledger, variables) in [
        (json!({}), json!(["LEDGER_TOKEN"])),
        (json!({ "token_env": "OURS" }), json!(["OURS"])),
        (json!({ "token": "inline" }), Value::Null),
        (json!({ "token_env": "" }), Value::Null),
    ] {
        let mut config = adopt(bare().0, json!({ "ledger": ledger }), &[]).config();
        let passed = &config.plugin()["vm_config"]["environment_variables"]["host_env_keys"];
        assert_eq!(*passed, variables, "{ledger}");
    }
}

/// The manual's file is its diff without the added lines, and `…` stands for any number of those.
#[test]
fn the_example_in_the_manual_is_true() {
    let manual = read("docs/envoy.md");
    let block = |kind: &str| manual.split(&format!("```{kind}\n")).nth(1)?.split("```").next();
    let (diff, console) = (block("diff").unwrap(), block("console").unwrap());
    let before: String =
        diff.lines().filter_map(|it| Some(format!("{}\n", it.strip_prefix(' ')?))).collect();
    let folder = Scratch::new();
    folder.write("envoy.yaml", before);
    let (commands, printed): (Vec<_>, Vec<_>) =
        console.lines().partition(|it| it.starts_with("$ "));
    let script: Vec<_> = commands.iter().map(|it| &it[2..]).collect();
    let mut shell = std::process::Command::new("/bin/sh");
    shell
        .args(["-ec", &script.join("\n")])
        .current_dir(folder.path())
        .env("PATH", paths::programs());
    assert_eq!(
        Vec::from_iter(str::from_utf8(&shell.output().unwrap().stderr).unwrap().lines()),
        printed
    );

    let after = std::fs::read_to_string(folder.path().join("adopted.yaml")).unwrap();
    let (mut lines, mut may_skip) = (after.lines(), false);
    for shown in diff.lines().map(|it| &it[1..]) {
        if shown.trim() != "…" {
            let found = if may_skip { lines.find(|it| *it == shown) } else { lines.next() };
            assert_eq!(found, Some(shown), "{after}");
        }
        may_skip = shown.trim() == "…";
    }
    assert!(may_skip || lines.next().is_none(), "{after}");
}
