//! The proxy's `--jwks`: a token names a caller only once it is verified, and a request whose token
//! is not verified never runs under another name.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use e2e::jwt::{self, Key};
use e2e::{
    Backend, Case, EnvoyConfig, Ledger, Mode, PRIVATE, Proxy, Request, Stack, fresh_key, plain,
};
use serde_json::{Value, json};
use testkit::{Pki, Scratch, wait_for};

static RSA: LazyLock<Key> = LazyLock::new(Key::rsa);

/// Publishes a key set, both as a file and at a URL.
struct Issuer {
    folder: Scratch,
    port: u16,
    response: Arc<Mutex<Vec<u8>>>,
}

impl Issuer {
    fn with(keys: &[Value]) -> Self {
        let response = Arc::<Mutex<Vec<u8>>>::default();
        let served = Arc::clone(&response);
        let port = plain::serve_paths(move |path, _, _| match path {
            "/keys?v=1" => served.lock().unwrap().clone(),
            _ => plain::message("HTTP/1.1 404 Not Found", &[], b""),
        });
        let issuer = Self { folder: Scratch::new(), port, response };
        issuer.publish(keys);
        issuer
    }

    fn publish(&self, keys: &[Value]) {
        self.answer("HTTP/1.1 200 OK", &json!({ "keys": keys }).to_string());
    }

    fn answer(&self, line: &str, body: &str) {
        std::fs::rename(self.folder.write("draft", body), self.file()).unwrap();
        *self.response.lock().unwrap() = plain::message(line, &[], body.as_bytes());
    }

    fn file(&self) -> String {
        self.folder.path().join("keys.json").display().to_string()
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}/keys?v=1", self.port)
    }
}

fn start(jwks: &str) -> Case {
    let mut config = EnvoyConfig::of(Mode::PROXY);
    jwt::trust_in_the_proxy(&mut config);
    config.set_proxy_flag("--jwks", jwks);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["routes"] = json!([
            { "path": "/orders" },
            { "path": "/lenient", "scope": { "required": false }, "ledger_failure": "pass" },
            { "path": "/observed", "mode": "observe" },
            { "path": "/hook", "preset": "standard-webhooks" },
        ]);
    });
    Case::new(Stack::start(config, Ledger::start("memory")), Mode::PROXY, "/orders")
}

fn claims() -> Value {
    jwt::with_usual(json!({ "sub": "user-1" }))
}

/// A new, valid token of the usual user.
fn token(key: &Key, id: &str) -> String {
    key.sign(json!({ "alg": key.algorithm(), "kid": id }), claims())
}

/// Asserts that `request` is refused with this problem, whatever else could name its caller.
#[track_caller]
fn assert_refused(case: &Case, request: &Request, status: u16, code: &str) -> String {
    let ran = case.backend.count();
    request.header("x-api-key", PRIVATE).send().assert_problem(status, code);
    request.path("/lenient").send().assert_problem(status, code);
    let problem = request.send().assert_problem(status, code);
    case.backend.assert_ran(ran);
    problem["detail"].as_str().unwrap().to_owned()
}

#[test]
fn each_kind_of_key_verifies_from_a_file_and_from_a_url() {
    let keys = [&*RSA, &Key::ec(), &Key::ed25519(), &Key::hmac()];
    let mut set = keys.map(|key| key.jwk(key.algorithm())).to_vec();
    set.push(json!({ "kty": "of a later age", "kid": "unknown" }));
    let issuer = Issuer::with(&set);
    for place in [issuer.file(), issuer.url()] {
        let case = start(&place);
        let mut tokens = keys.map(|key| token(key, key.algorithm())).to_vec();
        tokens.extend(keys.map(|key| key.sign(json!({ "alg": key.algorithm() }), claims())));
        let mut retries: Vec<_> = tokens.iter().map(|token| case.post().bearer(token)).collect();
        retries.push(case.post().header("authorization", format!("bEARER  {}", tokens[0])));
        case.assert_same(&retries[0], &retries);
    }
}

#[test]
fn a_token_that_fails_gets_401_and_neither_a_run_nor_a_replay() {
    let key = Key::ec();
    let issuer = Issuer::with(&[key.jwk("a")]);
    let case = start(&issuer.file());
    let (request, good) = (case.post(), token(&key, "a"));
    let first = request.bearer(&good).send().assert_fresh(201);

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let with = |name: &str, value: Option<Value>| {
        let mut claims = claims();
        claims.as_object_mut().unwrap().remove(name);
        claims.as_object_mut().unwrap().extend(value.map(|value| (name.to_owned(), value)));
        key.sign(json!({ "alg": "ES256", "kid": "a" }), claims)
    };
    let (signed, signature) = good.rsplit_once('.').unwrap();
    let another = with("sub", Some(json!("user-2")));
    for (token, cause) in [
        (with("exp", Some(json!(now - 600))), "expired"),
        (with("exp", Some(json!(now as f64 - 600.5))), "expired"),
        (with("exp", Some(json!("yesterday"))), "well-formed"),
        (with("exp", Some(json!(-1))), "token"),
        (with("nbf", Some(json!(now + 600))), "not valid yet"),
        (with("iss", Some(json!("https://other.example.com"))), "another issuer"),
        (with("iss", Some(json!(7))), "token"),
        (with("iss", None), "no issuer"),
        (with("aud", Some(json!(["other"]))), "another audience"),
        (with("aud", Some(json!([]))), "audience"),
        (with("aud", None), "no audience"),
        (token(&Key::ec(), "a"), "no known key"),
        (token(&key, "b"), "no known key"),
        (format!("{}.{signature}", another.rsplit_once('.').unwrap().0), "no known key"),
        (format!("{signed}."), "no known key"),
        (signed.to_owned(), "well-formed"),
        (PRIVATE.to_owned(), "well-formed"),
    ] {
        eprintln!("{cause}");
        let detail = assert_refused(&case, &request.bearer(&token), 401, "token-invalid");
        assert!(detail.contains(cause) && !detail.contains(&token), "{detail}");
    }
    let doubled = request.header("authorization", "Basic YTpi");
    let doubled = doubled.another_header("authorization", format!("Bearer {good}"));
    assert_refused(&case, &doubled, 401, "token-invalid");
    let challenge = request.bearer(signed).send().headers;
    assert!(challenge.get("www-authenticate").unwrap().starts_with("Bearer"), "{challenge:?}");

    for token in [with("exp", None), with("aud", Some(json!(["other", jwt::AUDIENCE])))] {
        request.bearer(&token).send().assert_replay_of(&first);
    }
    assert!(!case.stack.host().process().log().contains(signature), "the log holds a token");
}

#[test]
fn a_token_cannot_choose_how_it_is_verified() {
    let (ec, for_encryption, forger) = (Key::ec(), Key::ec(), Key::ec());
    let mut set = [RSA.jwk("rsa"), ec.jwk("ec"), RSA.jwk("pss"), for_encryption.jwk("enc")];
    (set[2]["alg"], set[3]["use"]) = (json!("PS256"), json!("enc"));
    let issuer = Issuer::with(&set);
    let case = start(&issuer.file());
    let mut tokens = vec![
        token(&RSA, "pss"),
        token(&for_encryption, "enc"),
        RSA.sign(json!({ "alg": "ES256", "kid": "rsa" }), claims()),
        ec.sign(json!({ "alg": "ES384", "kid": "ec" }), claims()),
        forger.sign(json!({ "alg": "ES256", "jwk": forger.jwk("ec") }), claims()),
    ];
    // Anyone has the public keys, so none may serve as an HMAC's secret.
    for (key, id) in [(&*RSA, "rsa"), (&ec, "ec")] {
        for secret in [key.verifying_bytes(), key.jwk(id).to_string().as_bytes(), b""] {
            let key = Key::Hmac(secret.into());
            tokens.extend([token(&key, id), key.sign(json!({ "alg": "HS256" }), claims())]);
        }
    }
    for header in [json!({ "alg": "none" }), json!({ "alg": "None", "kid": "ec" }), json!({})] {
        let token = ec.sign(header, claims());
        tokens.extend([format!("{}.", token.rsplit_once('.').unwrap().0), token]);
    }
    for (index, token) in tokens.iter().enumerate() {
        eprintln!("token {index}");
        assert_refused(&case, &case.post().bearer(token), 401, "token-invalid");
    }
    case.assert_same(
        &case.post().bearer(&token(&RSA, "rsa")),
        &[case.post().bearer(&token(&ec, "ec"))],
    );
}

#[test]
fn a_retry_finds_its_record_after_the_keys_have_rotated() {
    for place in [Issuer::file, Issuer::url] {
        let (old, new) = (Key::ec(), Key::ec());
        let issuer = Issuer::with(&[old.jwk("old")]);
        let case = start(&place(&issuer));
        let request = case.post();
        let [before, after] =
            [token(&old, "old"), token(&new, "new")].map(|it| request.bearer(&it));
        let first = before.send().assert_fresh(201);
        assert_refused(&case, &after, 401, "token-invalid");

        issuer.publish(&[new.jwk("new")]);
        wait_for("the new key", || Some(after.send()).filter(|it| it.status != 401))
            .assert_replay_of(&first);
        assert_refused(&case, &before, 401, "token-invalid");
    }
}

#[test]
fn without_keys_a_token_gets_503_until_they_can_be_had() {
    let (key, issuer) = (Key::ec(), Issuer::with(&[]));
    let set = json!({ "keys": [key.jwk("a")] }).to_string();
    let down = start(&format!("http://127.0.0.1:{}/keys", testkit::free_port()));
    assert_refused(&down, &down.post().bearer(&token(&key, "a")), 503, "jwks-unavailable");
    for (line, body) in [
        ("HTTP/1.1 500 Broken", &*set),
        ("HTTP/1.1 200 OK", "<html>"),
        ("HTTP/1.1 200 OK", r#"{"keys":[]}"#),
    ] {
        issuer.answer(line, body);
        let case = start(&issuer.url());
        let request = case.post().bearer(&token(&key, "a"));
        assert_refused(&case, &request, 503, "jwks-unavailable");
        assert!(request.send().headers.get("retry-after").is_some());
        issuer.publish(&[key.jwk("a")]);
        request.send_while("jwks-unavailable").assert_fresh(201);
    }
}

#[test]
fn the_last_keys_outlast_their_server() {
    let (known, unknown) = (Key::ec(), Key::ec());
    let issuer = Issuer::with(&[known.jwk("known")]);
    let case = start(&issuer.url());
    issuer.answer("HTTP/1.1 503 Down", "");
    // Nobody can tell whether the issuer has a new key by now.
    let doubtful = case.post().bearer(&token(&unknown, "new"));
    doubtful.send_while("token-invalid").assert_problem(503, "jwks-unavailable");
    assert_refused(&case, &case.post().bearer(&token(&unknown, "known")), 401, "token-invalid");
    case.assert_separate(&[case.post().bearer(&token(&known, "known"))]);
}

#[test]
fn only_a_request_that_its_token_would_name_is_refused() {
    let issuer = Issuer::with(&[Key::ec().jwk("a")]);
    let nowhere = format!("http://127.0.0.1:{}/keys", testkit::free_port());
    for (place, status, code) in
        [(issuer.file(), 401, "token-invalid"), (nowhere, 503, "jwks-unavailable")]
    {
        let case = start(&place);
        let request = case.post().bearer(&token(&Key::ec(), "a"));
        assert_refused(&case, &request, status, code);
        for passing in
            [request.path("/observed"), request.path("/unprotected"), request.method("PUT")]
        {
            case.assert_unprotected(&passing);
        }
        case.stack.host().wait_for_counter(&format!("observed_{}", code.replace('-', "_")), 2);
        case.assert_separate(&[
            request.path("/hook").without_key().header("webhook-id", fresh_key()),
            request.anonymous().header("x-api-key", PRIVATE),
            request.header("authorization", "Basic YTpi"),
        ]);
    }
}

#[test]
fn a_withdrawn_key_stops_verifying_although_no_token_names_a_new_one() {
    let (withdrawn, kept) = (Key::ec(), Key::ec());
    let issuer = Issuer::with(&[withdrawn.jwk("withdrawn"), kept.jwk("kept")]);
    let case = start(&issuer.url());
    let request = case.post().bearer(&token(&withdrawn, "withdrawn"));
    request.send().assert_fresh(201);
    issuer.publish(&[kept.jwk("kept")]);
    // The keys are read again after a minute, which is all the patience that `wait_for` has.
    std::thread::sleep(Duration::from_secs(45));
    wait_for("the key to be dropped", || (request.send().status == 401).then_some(()));
    request.bearer(&token(&kept, "kept")).send().assert_replay(201);
}

/// A second proxy ends TLS for the issuer.
#[test]
fn keys_come_over_https_only_from_a_server_that_is_trusted() {
    let (key, pki, folder) = (Key::ec(), Pki::new(), Scratch::new());
    let (issuer, identity) = (Issuer::with(&[key.jwk("a")]), pki.server());
    let front = Proxy::start_with(&format!("http://127.0.0.1:{}", issuer.port), json!({}), |it| {
        it.arg("--store=memory");
        it.arg("--tls-cert").arg(folder.write("cert.pem", &identity.certificate));
        it.arg("--tls-key").arg(folder.write("key.pem", &identity.key))
    });
    let service = Backend::shared().new_service();
    let send_trusting = |authority: String| {
        let backend = format!("http://127.0.0.1:{}", Backend::shared().http1_port);
        let proxy = Proxy::start_with(&backend, json!({ "ledger": { "timeout": "30s" } }), |it| {
            it.arg("--store=memory");
            it.arg(format!("--jwks=https://localhost:{}/keys?v=1", front.port));
            it.args(["--jwt-issuer", jwt::ISSUER, "--jwt-audience", jwt::AUDIENCE]);
            it.env_remove("SSL_CERT_DIR").env("SSL_CERT_FILE", folder.write("ca.pem", authority))
        });
        let request = service.address(&Request::new(proxy.port, "POST", "/orders"));
        request.bearer(&token(&key, "a")).key(fresh_key()).send()
    };
    send_trusting(Pki::new().ca()).assert_problem(503, "jwks-unavailable");
    send_trusting(pki.ca()).assert_fresh(201);
    service.assert_ran(1);
}
