use std::time::Duration;

use serde_json::json;

use super::testing::{compile, env, route, settings};
use super::*;
use crate::settings::Statuses;

fn refusals(text: &[u8]) -> Vec<String> {
    parse(text, &env).unwrap_err().iter().map(ToString::to_string).collect()
}

#[test]
fn the_smallest_configuration_has_the_documented_defaults() {
    let config = compile(json!({})).unwrap();
    assert_eq!((config.hold, config.ledger.timeout), (Hold::Envoy, Duration::from_secs(2)));
    let body_timeout = Duration::from_secs(60);
    assert_eq!(
        config.limits,
        Limits { max_requests: 4096, max_buffered_bytes: 64 << 20, body_timeout }
    );
    let it = route(&config, "PATCH", "/anything").settings;
    assert_eq!((it.mode, it.duplicate), (Mode::Enforce, Duplicate::Replay));
    assert_eq!(it.unknown_outcome, UnknownOutcome::Block);
    assert_eq!((it.ledger_failure, it.key.missing), (LedgerFailure::Reject, Missing::Reject));
    assert_eq!(
        [it.wait, it.ttl, it.unknown_ttl, it.lease, it.forward.timeout].map(|time| time.as_secs()),
        [10, 86_400, 604_800, 30, 60]
    );
    let within = |set: &Statuses| (100..700).filter(|&it| set.contains(it)).collect::<Vec<_>>();
    assert_eq!(within(&it.store_statuses), Vec::from_iter(200..=399));
    assert_eq!(within(&it.release_statuses), Vec::from_iter((400..=407).chain(409..=498)));
    assert_eq!((it.max_request_bytes, it.max_response_bytes), (1 << 20, 1 << 20));
    assert!(it.fingerprint.reads_body() && it.scope.required && it.forward.cluster.is_none());
}

#[test]
fn windows_istio_and_loose_spellings_read_like_the_clean_form() {
    let clean = r#"{"ledger": {"cluster": "l"}, "defaults": {"mode": "observe", "ttl": "90m",
        "methods": ["PUT"], "store_statuses": ["200-299", 402], "max_request_bytes": 2097152,
        "drop_headers": ["x-a"], "key": {"max_length": 64}}}"#;
    let loose = r#"{"ledger": {"cluster": " l "}, "defaults": {"mode": "Observe", "ttl": "1h 30m",
        "methods": ["put"], "store_statuses": ["2XX", "402"], "max_request_bytes": "2 MiB",
        "drop_headers": ["X-A "], "key": {"max_length": "64"}, "fingerprint": true}}"#;
    let windows = format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"));
    let istio = clean.replace("402", "402.0").replace("2097152", "2.097152e+06");
    let kubernetes = clean.replace("2097152", r#""2Mi""#);
    let read = |text: &str| format!("{:?}", parse(text.as_bytes(), &env).unwrap());
    for spelling in [loose, &windows, &istio, &kubernetes] {
        assert_eq!(read(spelling), read(clean));
        let shown = effective(spelling.as_bytes(), &env, None).unwrap();
        assert_eq!(shown["store_statuses"], json!(["200-299", 402]));
    }
}

#[test]
fn a_path_outside_a_route_is_sent_to_routes() {
    let said = compile(json!({"defaults": {"path": "/orders"}})).unwrap_err();
    assert_eq!(said, ["defaults.path: is not a setting here; move it into an item of `routes`"]);
}

#[test]
fn a_route_merges_objects_replaces_lists_and_switches_options_off() {
    let config = compile(json!({
        "defaults": {
            "forward": {"cluster": "inner", "timeout": "5s"},
            "key": {"json_pointer": "/id", "max_length": 9},
            "methods": ["POST", "PUT"],
            "fingerprint": false,
        },
        "routes": [
            {"path": "/same"},
            {"path": "/null", "forward": {"cluster": null}, "key": {"json_pointer": null}},
            {"path": "/empty", "forward": {"cluster": ""}, "key": {"json_pointer": ""}},
            {"path": "/own", "methods": ["POST"], "fingerprint": {"host": false}},
        ],
    }))
    .unwrap();
    let of = |path| route(&config, "POST", path).settings;
    assert_eq!(of("/same").forward.cluster.as_deref(), Some("inner"));
    assert!(of("/same").key.in_body() && !of("/same").fingerprint.reads_body());
    for it in [of("/null"), of("/empty")] {
        assert_eq!(
            it.forward,
            Forward {
                cluster: None,
                headers: Default::default(),
                timeout: Duration::from_secs(5),
                key_header: None
            }
        );
        assert_eq!((it.key.in_body(), it.key.max_length), (false, 9));
    }
    assert_eq!(of("/own").methods, ["POST".into()]);
    assert!(of("/own").fingerprint.reads_body());
    assert!(settings(json!({"release_statuses": []})).release_statuses.is_empty());
}

#[test]
fn the_ledgers_authority_comes_from_an_istio_cluster_name() {
    let authority = |ledger| compile(json!({"ledger": ledger})).unwrap().ledger.authority;
    assert_eq!(authority(json!({"cluster": "outbound|80||l.ns.svc"})), "l.ns.svc:80");
    assert_eq!(authority(json!({"cluster": "outbound|80|v2|l", "authority": ""})), "l:80");
    assert_eq!(authority(json!({"cluster": "outbound|80||l", "authority": "a:1"})), "a:1");
    assert_eq!(authority(json!({"cluster": "other"})), "ledger");
}

#[test]
fn a_secret_comes_inline_or_from_a_variable_and_is_never_shown() {
    let config = compile(json!({
        "ledger": {"cluster": "l", "token_env": "SECRET"},
        "defaults": {"scope": {"hmac_secret": "hunter2"}},
    }))
    .unwrap();
    assert_eq!(config.ledger.token.as_ref().unwrap().expose(), "from-env");
    let shown = format!("{config:?}");
    assert!(!shown.contains("from-env") && !shown.contains("hunter2"), "{shown}");

    for (ledger, cause) in [
        (json!({"cluster": "l", "token_env": "NOT_SET_1"}), "NOT_SET_1 is unset"),
        (json!({"cluster": "l", "token_env": "hunter2"}), "is unset"),
        (json!({"cluster": "l", "token_env": "$hunter2"}), "is not the name"),
        (json!({"cluster": "l", "token": "hunter2", "token_env": "SECRET"}), "together with"),
        (json!({"cluster": "l", "token": "hunter2\r\nx: y"}), "control character"),
        (json!({"cluster": "l", "token": ["hunter2"]}), "is not text"),
        (json!({"cluster": "l", "tokn": "hunter2"}), "did you mean `token`?"),
    ] {
        let said = compile(json!({"ledger": ledger})).unwrap_err().join("\n");
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_routes_secret_replaces_the_inherited_one_in_either_form() {
    let document = json!({
        "ledger": {"cluster": "l"},
        "defaults": {"scope": {"hmac_secret_env": "SECRET"}},
        "routes": [
            {"path": "/a", "scope": {"required": true}},
            {"path": "/b", "scope": {"hmac_secret": "own"}},
            {"path": "/c", "scope": {"hmac_secret_env": ""}},
        ],
    });
    let secrets = |index| {
        let settings = effective(document.to_string().as_bytes(), &env, Some(index)).unwrap();
        json!([settings["scope"]["hmac_secret"], settings["scope"]["hmac_secret_env"]])
    };
    assert_eq!(secrets(0), json!(["(hidden)", "SECRET"]));
    assert_eq!(secrets(1), json!(["(hidden)", null]));
    assert_eq!(secrets(2), json!([null, null]));
}

#[test]
fn every_mistake_is_reported_at_once_and_only_once() {
    let text = br#"{"ledger": {"timeout": "0s"}, "ttl": "1h", "hold": "envoy", "hold": "gate",
        "defaults": {"key": {"missing": "generate", "max_length": 8}},
        "routes": [7, {"path": "a", "methods": ["POST", "PSOT"]}, {"path": "/b", "lease": 5}]}"#;
    let paths: Vec<_> = parse(text, &env).unwrap_err().into_iter().map(|it| it.path).collect();
    let expected = "hold ledger.cluster ledger.timeout routes[0] routes[1].path \
                    routes[1].methods[1] routes[2].lease ttl defaults.key.missing";
    assert_eq!(paths.join(" "), expected);
}

#[test]
fn a_mistaken_setting_gets_its_path_cause_and_fix() {
    #[rustfmt::skip]
    let cases = [
        (json!({"maxRequestBytes": 1}), "maxRequestBytes", "did you mean `max_request_bytes`?"),
        (json!({"missing": "pass"}), "missing", "move it into `key`"),
        (json!({"key.missing": "pass"}), "key.missing", r#""key": {"missing": ...}"#),
        (json!({"a\nb": 1}), "a\\nb", "the settings here are path, hosts"),
        (json!({"mode": "enforced"}), "mode", r#"did you mean "enforce"?"#),
        (json!({"ttl": null}), "ttl", "leave it out"),
        (json!({"ttl": "30"}), "ttl", "with a lower-case unit"),
        (json!({"ttl": "30M"}), "ttl", r#""m" for minutes"#),
        (json!({"ttl": "11years"}), "ttl", "100ms to 3660d"),
        (json!({"forward": {"timeout": "0s"}}), "forward.timeout", "1ms to 1d"),
        (json!({"forward": "inner"}), "forward", r#"write {"cluster": ...}"#),
        (json!({"forward": {"cluster": "ledger"}}), "forward.cluster", "the ledger's cluster"),
        (json!({"forward": {"cluster": "http://orders"}}), "forward.cluster", "is a URL"),
        (json!({"fingerprint": "false"}), "fingerprint", "without quotes"),
        (json!({"drop_headers": ["x-*-secret"]}), "drop_headers[0]", "before its end"),
        (json!({"drop_headers": ["content-*"]}), "drop_headers", "compressed"),
        (json!({"key": {"headers": ["x-key-*"]}}), "key.headers[0]", "has a wildcard"),
        (json!({"preset": "strip"}), "preset", r#"did you mean "stripe"?"#),
        (json!({"preset": ["strict"]}), "preset", r#"write one of "strict", "stripe""#),
        (json!({"key": {"parts": ["id"]}}), "key.parts[0]", "header:NAME, query:NAME"),
        (json!({"key": {"parts": ["json:id"]}}), "key.parts[0]", "start each step"),
        (json!({"key": {"parts": ["proto:request_id"]}}), "key.parts[0]", "field's number"),
        (json!({"key": {"parts": ["proto:0"]}}), "key.parts[0]", "field's number"),
        (json!({"key": {"parts": vec!["query:a"; 9]}}), "key.parts", "keep it to 8 items"),
        (json!({"key": {"parts": ["query:a", ["query:b"]]}}), "key.parts", "mixes lists"),
        (json!({"key": {"parts": [["query:a"], []]}}), "key.parts[1]", "is empty"),
        (json!({"key": {"parts": [["query:a"], ["body:b"]]}}), "key.parts[1][0]", "or body"),
        (json!({"key": {"parts": vec![["query:a"]; 9]}}), "key.parts", "keep it to 8 lists"),
        (json!({"key": {"parts": ["path:id"]}}), "key.parts", "placeholder of the route"),
        (json!({"preset": "webhook"}), "key.headers", "say where the key is"),
        (json!({"forward": {"key_header": "Authorization"}}), "forward.key_header", "another meaning"),
        (json!({"key": {"parts": ["query:a"], "json_pointer": "/a"}}), "key.parts", "together"),
        (json!({"key": {"parts": ["query:a"], "missing": "generate"}}), "key.missing", "`key.parts`"),
        (json!({"key": {"parts": ["form:a"], "first_sent": "date"}}), "key.first_sent", "in a header"),
        (json!({"scope": {"with": ["header:traceparent"]}}), "scope.with", "run again"),
        (json!({"errors": {"in-flight": {}}}), "errors.in-flight", "move it into `codes`"),
        (json!({"errors": {"codes": {"in_flight": {}}}}), "errors.codes.in_flight", r#""in-flight"?"#),
        (json!({"errors": {"codes": {"duplicate": {"status": 99}}}}), "errors.codes.duplicate.status", "200 to 599"),
        (json!({"errors": {"template": {"m": "{message}"}}}), "errors.template", "unknown placeholder"),
        (json!({"errors": {"template": {"m": "{{ detail }}"}}}), "errors.template", "unknown placeholder"),
        (json!({"errors": {"template": "{\"s\": {status}}"}}), "errors.template", "in quotes"),
        (json!({"errors": {"template": ["x".repeat(5000)]}}), "errors.template", "4096 bytes"),
        (json!({"errors": {"headers": {"a": "b\r\nc: d"}}}), "errors.headers.a", "printable ASCII"),
        (json!({"errors": {"headers": {"A": "1", "a": "2"}}}), "errors.headers.a", "given twice"),
        (json!({"errors": {"headers": {"Content-Type": "a/b"}}}), "errors.headers.Content-Type", "`errors.content_type`"),
        (json!({"response_headers": {"content-length": "1"}}), "response_headers.content-length", "set only by"),
        (json!({"response_headers": ["a: b"]}), "response_headers", "is not an object"),
        (json!({"scope": {"hmac_secret": "${SECRET}"}}), "scope.hmac_secret", "ends in `_env`"),
        (json!({"key": {"pattern": "/^[a-z]+$/"}}), "key.pattern", "between slashes"),
        (json!({"key": {"pattern": "\u{8}[a-z]+"}}), "key.pattern", "double each backslash"),
        (json!({"key": {"json_pointer": "/id/"}}), "key.json_pointer", "the final '/'"),
        (json!({"namespace": "a b"}), "namespace", "ASCII letters"),
        (json!({"methods": "POST"}), "methods", "put it in [ ]"),
        (json!({"methods": []}), "methods", "is empty"),
        (json!({"enabled": "false"}), "enabled", "without quotes"),
        (json!({"hosts": ["a.com:443"]}), "hosts[0]", "without scheme or port"),
        (json!({"store_statuses": [102]}), "store_statuses[0]", "200 to 599"),
        (json!({"store_statuses": [200.5]}), "store_statuses[0]", "is not a status"),
        (json!({"store_statuses": ["299-200"]}), "store_statuses[0]", "backwards"),
        (json!({"max_response_bytes": "17MiB"}), "max_response_bytes", "0 to 16MiB"),
        (json!({"max_request_bytes": "1MB"}), "max_request_bytes", "is not a size"),
        (json!({"max_request_bytes": -1}), "max_request_bytes", "is not a size"),
        (json!({"drop_headers": ["Content-Encoding"]}), "drop_headers", "compressed"),
        (json!({"key": {"headers": ["a: b"]}}), "key.headers[0]", "is not a header name"),
        (json!({"key": {"headers": []}}), "key.headers", "no request can carry"),
        (json!({"key": {"pattern": "a)|(b"}}), "key.pattern", "regular expression"),
        (json!({"key": {"pattern": "(a{999}){999}"}}), "key.pattern", "regular expression"),
        (json!({"key": {"json_pointer": "$.id"}}), "key.json_pointer", "start each step"),
        (json!({"key": {"missing": "generate", "json_pointer": "/id"}}), "key.missing", "the body"),
        (json!({"key": {"missing": "generate", "pattern": "[0-9a-e-]+"}}), "key.missing", "UUIDs"),
        (json!({"scope": {"sources": ["header:X-Request-Id"]}}), "scope.sources", "run again"),
        (json!({"scope": {"sources": ["property:source/address"]}}), "scope.sources", "run again"),
        (json!({"scope": {"sources": ["user"]}}), "scope.sources[0]", "header:NAME"),
        (json!({"scope": {"sources": ["property:source.address"]}}), "scope.sources[0]", "'/'"),
        (json!({"scope": {"sources": ["ip", "jwt"]}}), "scope.sources", "put `ip` last"),
        (json!({"scope": {"sources": [], "required": true}}), "scope.required", "every request"),
        (json!({"fingerprint": {"ignore_json": ["/a/*"]}}), "fingerprint.ignore_json[0]", "wildcard"),
        (json!({"fingerprint": {"body": false, "ignore_json": ["/a"]}}), "fingerprint.ignore_json", "no effect"),
        (json!({"fingerprint": {"headers": ["Idempotency-Key"]}}), "fingerprint.headers", "own header"),
        (json!({"fingerprint": {"headers": ["X-Request-Id"]}}), "fingerprint.headers", "every retry"),
    ];
    for (mut route, path, words) in cases {
        route["path"] = "/a".into();
        let said = compile(json!({"routes": [route]})).unwrap_err();
        let is_right =
            |it: &str| it.starts_with(&format!("routes[0].{path}: ")) && it.contains(words);
        assert!(matches!(&said[..], [only] if is_right(only)), "{path}: {said:?}");
    }
}

#[test]
fn a_worker_must_have_room_for_the_largest_body() {
    let with_room = |bytes| {
        let defaults = json!({"max_request_bytes": 100, "max_response_bytes": 10});
        compile(json!({"limits": {"max_buffered_bytes": bytes}, "defaults": defaults}))
    };
    assert!(with_room(100).is_ok());
    assert!(with_room(99).unwrap_err()[0].starts_with("defaults.max_request_bytes: is more than"));
}

#[test]
fn a_conflict_in_the_defaults_is_fine_if_every_route_resolves_it() {
    let routes = json!([{"path": "/a", "key": {"json_pointer": "/id"}}]);
    assert!(compile(json!({"defaults": {"key": {"headers": []}}, "routes": routes})).is_ok());
}

#[test]
fn text_that_is_no_configuration_is_refused_as_a_whole() {
    for (text, words) in [
        (&b" \n"[..], "is empty"),
        (b"[]", "is not a JSON object"),
        (b"# Istio\nkind: WasmPlugin", "convert YAML"),
        (br#""{\"role\": \"gate\"}""#, "encoded twice"),
        (b"{\n\"a\": 1,\n}", "line 3"),
        (b"\xff\xfe{\0}\0", "save it as UTF-8"),
        (&[b'['; 100_000], "is not JSON"),
        (&vec![b' '; MAX_BYTES + 1], "larger than 4 MiB"),
    ] {
        let said = refusals(text).join("\n");
        assert!(said.starts_with("configuration: ") && said.contains(words), "{said}");
    }
}

#[test]
fn a_gate_takes_nothing_but_its_role() {
    assert!(matches!(parse(br#"{"role": "gate"}"#, &env), Ok(Role::Gate)));
    assert!(refusals(br#"{"role": "gate", "routes": []}"#)[0].starts_with("routes: a gate takes"));
}
