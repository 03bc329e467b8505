//! Tokens, TLS, and secrets that must not show.

use testkit::{Pki, Scratch, free_port};

use crate::support::*;

#[test]
fn each_listener_takes_only_its_own_tokens() {
    let mut command =
        serve("memory", &["--operator-token", "secret-a", "--operator-token", "secret-b"]);
    let ledger = Ledger::spawn(command.env("IDEMPOTENCY_LEDGER_TOKEN", "secret-old, secret-new\n"));
    let Ledger { api, admin, .. } = &ledger;
    for accepted in ["Bearer secret-old", "Bearer secret-new", "bearer  secret-new "] {
        api.authorized(accepted).check(1).expect("absent");
    }
    for accepted in ["Bearer secret-a", "Bearer secret-b"] {
        assert_eq!(admin.authorized(accepted).get("/v1/records").status, 200);
    }
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(admin.get(path).status, 200);
    }

    let one = format!("/v1/records/{}", record(1));
    let operations = ["batch", "reserve", "renew", "complete", "release", "abandon", "check"];
    let guarded = operations.map(|it| (api, "POST", format!("/v1/{it}"), "secret-a")).into_iter();
    let operators = [
        ("GET", "/v1/records".into()),
        ("GET", one.clone()),
        ("GET", format!("{one}/response")),
        ("GET", "/v1/overview".into()),
        ("GET", "/v1/whoami".into()),
        ("POST", "/v1/hashes".into()),
        ("POST", format!("{one}/resolve")),
        ("DELETE", one),
        ("POST", "/v1/changes".into()),
    ];
    let mut refusals = 0.0;
    for (client, method, path, theirs) in
        guarded.chain(operators.map(|(method, path)| (admin, method, path, "secret-new")))
    {
        let wrong = [&format!("Bearer {theirs}"), "Bearer secret-", "Bearer ", "Basic secret-old"];
        for client in wrong.map(|it| client.authorized(it)).iter().chain([&client.anonymous()]) {
            let reply = client.try_send(method, &path, b"").unwrap();
            reply.expect_problem(401, "unauthorized", "token");
            assert_eq!(reply.headers["www-authenticate"], "Bearer");
            refusals += 1.0;
        }
    }
    assert_eq!(ledger.metric(r#"refusals_total{code="unauthorized"}"#), refusals);
    assert!(!ledger.process.log().contains("secret-"));
}

#[test]
fn a_token_may_travel_in_a_header_that_no_mesh_reads() {
    const OWN: &str = "idempotency-ledger-token";
    let ledger = Ledger::start("memory", &["--token", "filter", "--operator-token", "operator"]);
    for accepted in ["filter", " filter ", "Bearer filter", "BEARER  filter"] {
        ledger.api.with(OWN, accepted).check(1).expect("absent");
        ledger.api.authorized("Bearer a.mesh.jwt").with(OWN, accepted).check(1).expect("absent");
    }
    for wrong in ["operator", "", "Bearer ", "Basic filter"] {
        ledger.api.with(OWN, wrong).check(1).expect_problem(401, "unauthorized", "token");
    }
    for header in ["Idempotency-Ledger-Token", "authorization"] {
        let list = ["list", "--token-header", header, "--operator-token"];
        succeed(ledger.keys(&list).arg("operator"));
        refuse(ledger.keys(&list).arg("filter"), "check --operator-token");
    }
    refuse(&mut ledger.keys(&["list", "--token-header", "x-token"]), OWN);
}

#[test]
fn a_ledger_without_a_token_for_filters_does_not_start_even_on_loopback() {
    let needed = "filters need a token";
    for (flag, cause) in [
        (None, needed),
        (Some("--operator-token=a"), needed),
        (Some("--allow-unauthenticated-operators"), needed),
        (Some("--token= "), "--token is set but empty"),
    ] {
        refuse(serve_without_tokens("memory", &[]).args(flag), cause);
    }
    let opting_out = |value| {
        let mut command = serve_without_tokens("memory", &[]);
        command.env("IDEMPOTENCY_LEDGER_ALLOW_UNAUTHENTICATED", value);
        command
    };
    for value in ["false", "0"] {
        refuse(&mut opting_out(value), needed);
    }
    for value in ["TRUE", "1"] {
        Ledger::spawn(&mut opting_out(value)).api.anonymous().check(1).expect("absent");
    }
}

#[test]
fn the_record_routes_are_closed_without_a_token_of_their_own() {
    let one = format!("/v1/records/{}", record(1));
    for flags in [&["--token", TOKEN][..], &["--allow-unauthenticated"]] {
        let ledger = Ledger::spawn(&mut serve_without_tokens("memory", flags));
        ledger.api.lose(1, "key");
        let from_a_page = ledger.admin.anonymous().with("origin", "https://elsewhere.example");
        let as_a_filter = ledger.admin.authorized(&format!("Bearer {TOKEN}"));
        for client in [ledger.admin.anonymous(), from_a_page, as_a_filter] {
            for (method, path) in [
                ("GET", "/v1/records"),
                ("GET", &one),
                ("DELETE", &one),
                ("POST", &format!("{one}/resolve")),
                ("POST", "/v1/changes"),
            ] {
                client.try_send(method, path, b"").unwrap().expect_problem(
                    403,
                    "forbidden",
                    "closed",
                );
            }
        }
        refuse(&mut ledger.keys(&["list"]), "started with no token for it: check --operator-token");
        ledger.api.check(1).expect("unknown");
        for path in ["/healthz", "/readyz", "/metrics"] {
            assert_eq!(ledger.admin.anonymous().get(path).status, 200);
        }
    }

    let flags = ["--token", TOKEN, "--allow-unauthenticated-operators"];
    let ledger = Ledger::spawn(&mut serve_without_tokens("memory", &flags));
    assert_eq!(ledger.admin.anonymous().get("/v1/records").status, 200);
    ledger.api.anonymous().check(1).expect_problem(401, "unauthorized", "token");
}

#[test]
fn tls_covers_both_listeners() {
    let (pki, folder) = (Pki::new(), Scratch::new());
    let file = |name, pem: String| folder.write(name, pem).display().to_string();
    let identity = pki.server();
    let (certificate, key) = (file("cert", identity.certificate), file("key", identity.key));
    let mut ledger = Ledger::start("memory", &["--tls-cert", &certificate, "--tls-key", &key]);
    for client in [&mut ledger.api, &mut ledger.admin] {
        assert!(client.try_send("GET", "/openapi.json", b"").is_err(), "plain HTTP was served");
        client.authority = Some(pki.ca());
    }
    ledger.api.lose(1, "key");
    let listed = succeed(&mut ledger.keys(&["list", "--ca-cert", &file("ca", pki.ca())]));
    assert!(listed.contains(&record(1)), "{listed}");
    refuse(&mut ledger.keys(&["list"]), "certificate");
    refuse(&mut ledger.keys(&["list", "--ca-cert", &key]), "holds no PEM certificate");

    let other_key = file("other", pki.server().key);
    for (key, cause) in [(&other_key, "used together"), (&certificate, "read the private key")] {
        refuse(&mut serve("memory", &["--tls-cert", &certificate, "--tls-key", key]), cause);
    }
}

#[test]
fn no_message_shows_the_stores_password() {
    let (closed, open) = (loopback(free_port()), loopback(POSTGRES.port()));
    for (url, cause) in [
        (format!("postgres://app:hush@{closed}/db"), format!("postgres://***@{closed}/db")),
        (format!("POSTGRESQL://app:hush@{open}/postgres"), "does not exist".into()),
        (format!("postgres://app@{closed}/db?password=hush"), "refused".into()),
        (format!("postgres://app@{closed}/db?pasword=hush"), "unknown setting".into()),
        (format!("postgres://app:a#hush@{closed}/db"), "refused".into()),
        (format!("postgres://app:a/hush@{closed}/db"), "percent-encode".into()),
        (format!("postgres://app:a?hush@{closed}/db"), "percent-encode".into()),
        (format!("postgres://app:a@hush@{closed}/db"), "refused".into()),
        (format!("postgress://app:hush@{closed}/db"), "a store is".into()),
        (format!("\"postgres://app:hush@{closed}/db\""), "a store is".into()),
        ("user=app password=hush".into(), "a store is".into()),
    ] {
        for command in ["serve", "migrate"] {
            let mut command = program([command, "--log-level", "debug", "--store", &url]);
            let output = refuse(
                command.envs(serve("", &[]).get_envs().map(|(k, v)| (k, v.unwrap()))),
                &cause,
            );
            assert!(!output.contains("hush"), "{output}");
        }
    }

    let url = POSTGRES.create_database().replace("postgres@", "postgres:hush@");
    let mut ledger = Ledger::start(&url, &["--log-level", "debug"]);
    ledger.api.store(1, "hush");
    assert!(ledger.process.stop().success());
    let log = ledger.process.log();
    assert!(log.contains("postgres://***@") && !log.contains("hush"), "{log}");
}

#[test]
fn help_shows_no_secret_from_the_environment() {
    let names = ["STORE", "TOKEN", "OPERATOR_TOKEN", "VIEWER_TOKEN", "ENCRYPTION_KEY"];
    for command in ["serve", "migrate", "keys"] {
        let secrets = names.map(|name| (format!("IDEMPOTENCY_LEDGER_{name}"), "hush"));
        assert!(!succeed(program([command, "--help"]).envs(secrets)).contains("hush"));
    }
}

#[test]
fn a_page_of_another_site_can_call_nothing_even_where_the_routes_are_open() {
    let open = ["--allow-unauthenticated", "--allow-unauthenticated-operators"];
    let ledger = Ledger::spawn(&mut serve_without_tokens("memory", &open));
    ledger.api.lose(1, "key");
    let resolve = format!("/v1/records/{}/resolve", record(1));
    let verdict = r#"{"executed": true, "reason": "seen"}"#;
    for (name, value) in [("origin", "https://elsewhere.example"), ("sec-fetch-site", "same-site")]
    {
        let refused = ledger.admin.with(name, value).post(&resolve, verdict);
        refused.expect_problem(403, "forbidden", "X-Requested-With");
        ledger.api.with(name, value).check(1).expect_problem(403, "forbidden", "X-Requested-With");
    }
    let page = ledger.admin.with("origin", "https://elsewhere.example");
    let preflight = page.try_send("OPTIONS", &resolve, b"").unwrap();
    assert!(!preflight.headers.contains_key("access-control-allow-origin"));
    ledger.api.check(1).expect("unknown");
    assert_eq!(page.with("x-requested-with", "console").post(&resolve, verdict).status, 204);
}

#[test]
fn a_browser_reaches_open_routes_only_by_an_address_or_localhost() {
    let open = ["--allow-unauthenticated", "--allow-unauthenticated-operators"];
    let ledger = Ledger::spawn(&mut serve_without_tokens("memory", &open));
    let page = ledger.admin.with("x-requested-with", "console");
    for (header, value) in
        [("origin", "null"), ("sec-fetch-site", "same-origin"), ("accept-language", "")]
    {
        let list = |host| page.with(header, value).with("host", host).get("/v1/records");
        for host in ["ledger.test:7071", "127.0.0.1.test", "localhost.test"] {
            list(host).expect_problem(403, "forbidden", "an IP address or localhost");
        }
        for host in ["127.0.0.1:7071", "[::1]:7071", "10.0.0.7", "LocalHost:7071"] {
            assert_eq!(list(host).status, 200, "{host}");
        }
    }
    let filter = ledger.api.with("host", "ledger.test");
    let from_a_page = filter.with("origin", "http://ledger.test").with("x-requested-with", "a");
    from_a_page.check(1).expect_problem(403, "forbidden", "an IP address or localhost");

    // Programs may use any name. The second has the headers of Node's `fetch`.
    filter.check(1).expect("absent");
    filter.with("accept-language", "*").with("sec-fetch-mode", "cors").check(1).expect("absent");
}
