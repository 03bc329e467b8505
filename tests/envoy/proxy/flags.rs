//! The command line, the configuration file and the admin listener.

use std::process::Command;

use e2e::{Backend, Ledger, PRIVATE, Proxy, Request, fresh_key, paths};
use serde_json::json;
use testkit::{Process, Scratch, free_port, wait_for};

use super::{LAST_CHUNK, Site, before_backend};

#[test]
fn a_bad_flag_or_file_is_refused_with_its_cause() {
    let folder = Scratch::new();
    for (name, text) in [
        ("typo.json", r#"{"defaults": {"tll": "1h"}}"#),
        ("envoy.json", r#"{"ledger": {"cluster": "ledger"}}"#),
        ("mtls.json", r#"{"routes": [{"path": "/a", "scope": {"sources": ["mtls"]}}]}"#),
        ("yaml.json", "routes: []"),
        ("twice.json", r#"{"defaults": {}, "defaults": {}}"#),
        ("no-keys.json", r#"{"keys": []}"#),
    ] {
        folder.write(name, text);
    }
    let taken = format!("--listen 127.0.0.1:{}", Backend::shared().http1_port);
    let usual = |more: &str| format!("--upstream http://127.0.0.1:1 --store memory {more}");
    let cases = [
        ("--store memory".into(), "--upstream"),
        ("--upstream http://127.0.0.1:1".into(), "--store <URL>|--ledger <URL>"),
        (usual("--ledger http://127.0.0.1:1"), "cannot be used with"),
        ("--upstream 127.0.0.1:8081 --store memory".into(), "write http://HOST:PORT"),
        ("--upstream ftp://127.0.0.1 --store memory".into(), "write http://HOST:PORT"),
        ("--upstream http://127.0.0.1:99999 --store memory".into(), "--upstream"),
        ("--upstream http://127.0.0.1/api --store memory".into(), "may not have a path"),
        (format!("--upstream http://u:{PRIVATE}@127.0.0.1 --store memory"), "password"),
        ("--upstream http://127.0.0.1:1 --ledger localhost:1".into(), "cannot use --ledger"),
        ("--upstream http://127.0.0.1:1 --store mysql://a".into(), "a store is sqlite://PATH"),
        (
            format!(
                "--upstream http://127.0.0.1:1 --ledger http://127.0.0.1:1 --encryption-key {PRIVATE}"
            ),
            "--encryption-key has no effect with --ledger",
        ),
        (usual("--threads 0"), "--threads"),
        (usual("--listen 8080"), "an IP address and a port"),
        (usual(&taken), "cannot listen on 127.0.0.1:"),
        (usual("--config absent.json"), "cannot use --config absent.json: No such file"),
        (usual("--config typo.json"), "defaults.tll: is not a setting here; did you mean `ttl`?"),
        (usual("--config envoy.json"), "ledger.cluster: has a meaning only in Envoy"),
        (usual("--config mtls.json"), "routes[0].scope.sources: names `mtls`"),
        (usual("--config yaml.json"), "is not JSON"),
        (usual("--config twice.json"), "defaults: is given twice"),
        (usual("--jwks no-keys.json"), "--jwt-issuer"),
        (
            usual("--jwks no-keys.json --jwt-issuer i --jwt-audience a"),
            "cannot use --jwks: it has no",
        ),
        (usual("--encryption-key short"), "32 bytes"),
    ];
    for (flags, cause) in cases {
        let mut command = Command::new(paths::proxy());
        command.args(flags.split_whitespace()).current_dir(folder.path());
        let mut process = Process::spawn("the proxy", &mut command);
        assert!(!process.wait().success(), "{flags}");
        let log = process.log();
        assert!(log.contains(cause) && !log.contains(PRIVATE), "{flags}: {log}");
    }
}

#[test]
fn a_misspelt_variable_is_named_and_stops_the_start_only_if_that_is_unsafe() {
    for (name, meant) in [
        ("PROXY_CONFG", "PROXY_CONFIG"),
        ("LEDGER_JWKS", "PROXY_JWKS"),
        ("PROXY_ENCRYPTION_KEY", "LEDGER_ENCRYPTION_KEY"),
        ("PROXY_TLS_CERT", "LEDGER_TLS_CERT"),
    ] {
        let mut command = Command::new(paths::proxy());
        command.args(["--upstream=http://127.0.0.1:1", "--store=memory"]);
        command.env(format!("IDEMPOTENCY_{name}"), PRIVATE);
        let mut process = Process::spawn("the proxy", &mut command);
        assert!(!process.wait().success(), "{name}");
        let log = process.log();
        let cause = format!("{name} is not a setting; did you mean IDEMPOTENCY_{meant}?");
        assert!(log.contains(&cause) && !log.contains(PRIVATE), "{log}");
    }

    let named = ["PROXY_THREAD", "PROXY_COLOUR", "PROXY_CONFG", "LEDGER_LISTEN"];
    let silent = ["PROXY_SERVICE_HOST", "PROXY_PORT_8080_TCP", "LEDGER_TOKEN"];
    let variables = named.iter().chain(&silent).map(|it| (format!("IDEMPOTENCY_{it}"), PRIVATE));
    let proxy = Proxy::start_with("http://127.0.0.1:1", json!({}), |command| {
        command.arg("--store=memory").envs(variables)
    });
    let log = proxy.process.log();
    assert_eq!(log.matches("is not a setting").count(), named.len(), "{log}");
    assert!(named.iter().all(|name| log.contains(&format!("{name} is not"))), "{log}");
    proxy.assert_sound();
}

#[test]
fn flags_as_people_write_them_and_no_file_protect_every_post() {
    let (port, backend) = (free_port(), Backend::shared());
    let mut command = Command::new(paths::proxy());
    command.args(["--upstream", &format!(" HTTP://LocalHost:{}/\n", backend.http1_port)]);
    command.args(["--store", "memory", "--listen", &format!("localhost:{port}")]);
    let mut process = Process::spawn("the proxy", command.args(["--admin-listen", "127.0.0.1:0"]));
    process.wait_for_port(port);
    let service = backend.new_service();
    let request = service.address(&Request::new(port, "POST", "/any/path")).bearer(PRIVATE);
    request.send().assert_problem(400, "key-missing");
    let request = request.key(fresh_key());
    let first = request.send().assert_fresh(201);
    request.send().assert_replay_of(&first);
    service.assert_ran(1);
}

#[test]
fn a_changed_file_takes_effect_and_a_bad_one_does_not() {
    let (site, key) = (Site::start(json!({})), fresh_key());
    let mut first = site.post_raw(&key);
    let mut service = site.begin_stream("");
    service.write_chunk("start");
    first.read_until("start");
    let keyless = site.post(&key).without_key();
    let all_threads_answer = |status| (0..3).all(|_| keyless.send().status == status);

    let changed = r#"{"ledger": {"timeout": "30s"}, "defaults": {"errors": {"codes": {"key-missing": {"status": 428}}}}}"#;
    std::fs::write(&site.proxy.config, format!("\u{feff}{changed}\r\n")).unwrap();
    wait_for("the new file", || all_threads_answer(428).then_some(()));
    std::fs::write(&site.proxy.config, r#"{"defaults": {"ttl": "soon"}}"#).unwrap();
    site.proxy.wait_for_log("defaults.ttl");
    std::fs::remove_file(&site.proxy.config).unwrap();
    site.proxy.wait_for_log("No such file");
    assert!(all_threads_answer(428));

    // The stream that began under the first file goes on, and can still be joined.
    let joiner = site.post(&key).spawn();
    site.proxy.wait_for_counter("joined", 1);
    service.write(format!("3\r\nend\r\n{LAST_CHUNK}"));
    first.read_until(LAST_CHUNK);
    assert_eq!(joiner.join().unwrap().text(), "startend");
    assert_eq!(site.post(&key).send().assert_replay(200).text(), "startend");
    site.proxy.wait_until_idle();
}

#[test]
fn with_the_ledger_inside_its_operators_routes_are_served_and_none_for_filters() {
    let upstream = format!("http://127.0.0.1:{}", Backend::shared().http1_port);
    let routes = json!({ "routes": [{ "path": "/chat" }, { "path": "/never" }] });
    let (proxy, _service, request) = before_backend(&upstream, routes);
    request.send().assert_fresh(201);
    let records = proxy.admin("GET", "/v1/records");
    assert_eq!(records.send().json()["records"][0]["route"], "POST /chat");
    assert_eq!(records.anonymous().send().status, 401);
    assert_eq!(proxy.admin("POST", "/v1/batch").send().status, 404);

    proxy.wait_for_counter("forwarded", 1);
    let metrics = proxy.admin("GET", "/metrics").anonymous().send().text();
    let of = |route| {
        format!(
            r#"idempotency_route_requests_total{{namespace="default",route="POST {route}",mode="enforce",disposition="forwarded"}}"#
        )
    };
    for line in
        [of("/chat") + " 1\n", of("/never") + " 0\n", "idempotency_ledger_store_up 1\n".into()]
    {
        assert!(metrics.contains(&line), "no {line} in {metrics}");
    }
    assert!(metrics.ends_with("# EOF\n") && metrics.matches("# EOF").count() == 1);
}

#[test]
fn with_a_ledger_elsewhere_it_stays_ready_and_says_why_calls_fail() {
    let mut ledger = Ledger::start("memory");
    let url = format!("http://127.0.0.1:{}", ledger.port);
    let upstream = format!("http://127.0.0.1:{}", Backend::shared().http1_port);
    let proxy = Proxy::start_with(&upstream, json!({}), |it| {
        it.args(["--ledger", &url]).env("LEDGER_TOKEN", PRIVATE)
    });
    let service = Backend::shared().new_service();
    let request =
        service.address(&Request::new(proxy.port, "POST", "/a")).bearer(PRIVATE).key(fresh_key());
    request.send().assert_problem(503, "ledger-unavailable");
    proxy.wait_for_log("check ledger.token");
    ledger.process.kill();
    request.send().assert_problem(503, "ledger-unavailable");
    proxy.wait_for_log("Connection refused");
    request.method("PUT").send().assert_fresh(201);
    service.assert_ran(1);
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/v1/records", 404)] {
        assert_eq!(proxy.admin("GET", path).send().status, status, "{path}");
    }
    proxy.assert_sound();
}
