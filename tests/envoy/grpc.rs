//! Unary gRPC, between grpcio's own client and server.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::{LazyLock, Mutex};

use e2e::pool::SHARED;
use e2e::upstream::Upstream;
use e2e::{Answer, Backend, Case, EnvoyConfig, Mode, PRIVATE, case, fresh_key, paths, upstream};
use serde_json::{Value, json};
use testkit::free_port;

use crate::presets::python;

/// It ends with its input, so with this process.
struct Peer(Child, BufReader<std::process::ChildStdout>);

impl Peer {
    fn line(&mut self) -> Value {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("a line from unary.py")
    }
}

struct Site {
    case: Case,
    peer: Mutex<Peer>,
}

static ROUTED: LazyLock<Site> = LazyLock::new(|| start(Mode::ROUTED));
static PROXY: LazyLock<Site> = LazyLock::new(|| start(Mode::PROXY));

fn start(mode: Mode) -> Site {
    let mut command = python();
    command.arg(paths::repository("tests/clients/unary.py"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let output = BufReader::new(child.stdout.take().unwrap());
    let mut peer = Peer(child, output);
    let (mut config, port) = (EnvoyConfig::of(mode), peer.line().as_u64().unwrap() as u16);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["defaults"]["grpc"] = json!(true);
        filter["routes"] = json!([
            { "path": "/shop.Plain/{method}", "grpc": false, "key": { "missing": "pass" } },
            { "path": "/shop.Orders/Keep", "grpc_store_codes": ["OK", "NOT_FOUND"] },
            { "path": "/shop.Orders/Hasty", "wait": "0s" },
            { "path": "/shop.Orders/Create", "key": { "parts": ["proto:1"] } },
            { "path": "/shop.Orders/Asked", "lookup": { "path": "/{key}", "cluster": "backend", "absent_after": "0s" } },
            { "path": "/shop.Orders/{method}" },
        ]);
    });
    if mode.is_proxy() {
        config.set_proxy_flag("--upstream", format!("h2c://127.0.0.1:{port}"));
    } else {
        route_to_shop(&mut config, port);
    }
    let case = Case::start(config, "/orders");
    assert_eq!(case.mode, mode);
    Site { case, peer: Mutex::new(peer) }
}

fn route_to_shop(config: &mut EnvoyConfig, port: u16) {
    upstream::add_http2_cluster(config, "shop", port);
    upstream::add_http2_cluster(config, "down", free_port());
    config.edit_filter(|filter| {
        let down = json!({ "path": "/shop.Orders/Down", "forward": { "cluster": "down" } });
        filter["routes"].as_array_mut().unwrap().push(down);
    });
    let plain = json!({ "match": { "prefix": "/shop." }, "route": { "cluster": config.add_stand_in("shop") } });
    let mut retrying = plain.clone();
    retrying["match"]["prefix"] = json!("/shop.Orders/Retried");
    retrying["route"]["retry_policy"] = json!({ "retry_on": "unavailable", "num_retries": 3 });
    config.routes().splice(..0, [retrying, plain]);
}

/// The arguments of `call` in `unary.py`, and the site that makes the call.
#[derive(Clone)]
struct Call(Value, &'static Site);

impl Call {
    fn to(mode: Mode, method: &str) -> Self {
        let site: &Site = if mode.is_proxy() { &PROXY } else { &ROUTED };
        let key = fresh_key();
        let metadata = json!({ "idempotency-key": key, "x-name": key, "authorization": PRIVATE });
        let port = site.case.stack.host().port();
        let method = format!("/shop.Orders/{method}");
        Self(
            json!({ "port": port, "method": method, "messages": [PRIVATE], "metadata": metadata }),
            site,
        )
    }

    fn with(&self, argument: &str, value: Value) -> Self {
        let mut call = self.clone();
        call.0[argument] = value;
        call
    }

    fn asking(&self, name: &str, value: &str) -> Self {
        let mut call = self.clone();
        call.0["metadata"][name] = value.into();
        call
    }

    fn without_key(mut self) -> Self {
        self.0["metadata"].as_object_mut().unwrap().remove("idempotency-key");
        self
    }

    /// Asserts the status, and how often the server has run this call.
    #[track_caller]
    fn ends(&self, code: &str, ran: u64) -> Value {
        let mut peer = self.1.peer.lock().unwrap();
        writeln!(peer.0.stdin.as_ref().unwrap(), "{}", self.0).unwrap();
        let end = peer.line();
        drop(peer);
        assert_eq!((&end["code"], &end["ran"]), (&json!(code), &json!(ran)), "{end}");
        assert!(!end.to_string().contains("idempotency-outcome"), "{end}");
        self.1.case.stack.assert_sound();
        end
    }

    #[track_caller]
    fn is_refused(&self, code: &str, problem: &str, ran: u64) {
        let end = self.ends(code, ran);
        assert_eq!(end["trailers"]["idempotency-problem"], problem, "{end}");
    }

    #[track_caller]
    fn replays(&self, first: &Value) {
        let replay = self.ends(first["code"].as_str().unwrap(), first["ran"].as_u64().unwrap());
        for part in ["/message", "/details", "/headers/x-run", "/trailers/receipt-bin"] {
            assert_eq!(replay.pointer(part), first.pointer(part), "{part} in {replay}");
        }
        assert_eq!(replay["trailers"][DETAILS], "120121", "{replay}");
        let marks = ["headers", "trailers"].map(|part| &replay[part]["idempotent-replayed"]);
        assert!(marks.contains(&&json!("true")), "{replay}");
    }
}

const DETAILS: &str = "grpc-status-details-bin";

case!(once, the_message_the_status_and_binary_trailers_replay);
fn the_message_the_status_and_binary_trailers_replay(mode: Mode) {
    let call = Call::to(mode, "Pay");
    let first = call.ends("OK", 1);
    assert_eq!(first["message"], format!("run 1 of {PRIVATE}"));
    assert_eq!(first["trailers"], json!({ "receipt-bin": "00ff0a0d", DETAILS: "120121" }));
    call.replays(&first);
    let other = call.with("messages", json!(["other"]));
    other.is_refused("INVALID_ARGUMENT", "fingerprint-mismatch", 1);
    call.without_key().is_refused("INVALID_ARGUMENT", "key-missing", 1);

    let empty = Call::to(mode, "Pay").with("messages", json!([""])).asking("x-empty", "1");
    empty.replays(&empty.ends("OK", 1));
    let large = Call::to(mode, "Pay").with("messages", json!(["x".repeat(900_000)]));
    large.replays(&large.ends("OK", 1));
    let too_large = Call::to(mode, "Pay").with("messages", json!(["x".repeat(1 << 20)]));
    too_large.is_refused("RESOURCE_EXHAUSTED", "request-too-large", 0);
}

case!(once, a_call_outlasts_its_deadline_and_the_retry_gets_its_answer);
fn a_call_outlasts_its_deadline_and_the_retry_gets_its_answer(mode: Mode) {
    let call = Call::to(mode, "Hasty").asking("x-hold", "1");
    call.with("deadline", json!(3)).ends("DEADLINE_EXCEEDED", 1);
    call.is_refused("ABORTED", "in-flight", 1);
    // Another route's call under the same name lets the held one end.
    let other = call.with("method", json!("/shop.Orders/Pay")).with("release_after", json!(0));
    other.ends("OK", 2);

    let call = Call::to(mode, "Pay").asking("x-hold", "1");
    call.with("deadline", json!(3)).ends("DEADLINE_EXCEEDED", 1);
    let retry = call.with("release_after", json!(0.3));
    assert_eq!(retry.ends("OK", 1)["message"], format!("run 1 of {PRIVATE}"));
}

case!(once, a_clients_retry_policy_repeats_only_what_was_turned_away);
fn a_clients_retry_policy_repeats_only_what_was_turned_away(mode: Mode) {
    let retrying = |code| {
        let call = Call::to(mode, "Pay").with("retry_on", json!([code]));
        call.asking("x-fail", code).asking("x-failures", "1")
    };
    retrying("UNAVAILABLE").is_refused("FAILED_PRECONDITION", "outcome-unknown", 1);
    let turned_away = retrying("ABORTED");
    turned_away.replays(&turned_away.ends("OK", 2));
}

case!((once in Envoy), envoys_retry_policy_ends_with_the_servers_own_error);
fn envoys_retry_policy_ends_with_the_servers_own_error(mode: Mode) {
    let end = Call::to(mode, "Retried").asking("x-fail", "UNAVAILABLE").ends("UNAVAILABLE", 1);
    assert_eq!(end["details"], "failure 1: 100% é");
}

case!(once, an_error_keeps_its_details_and_settles_by_its_code);
fn an_error_keeps_its_details_and_settles_by_its_code(mode: Mode) {
    let invalid = Call::to(mode, "Pay").asking("x-fail", "INVALID_ARGUMENT");
    let end = invalid.ends("INVALID_ARGUMENT", 1);
    assert_eq!(end["details"], "failure 1: 100% é");
    assert_eq!(end["trailers"][DETAILS], "120121");
    invalid.ends("INVALID_ARGUMENT", 2);

    let kept = Call::to(mode, "Keep").asking("x-fail", "NOT_FOUND");
    kept.replays(&kept.ends("NOT_FOUND", 1));
    for code in ["INTERNAL", "UNKNOWN", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"] {
        let call = Call::to(mode, "Pay").asking("x-fail", code);
        call.ends(code, 1);
        call.is_refused("FAILED_PRECONDITION", "outcome-unknown", 1);
    }
}

case!(once, the_server_may_declare_the_outcome_in_headers_or_trailers);
fn the_server_may_declare_the_outcome_in_headers_or_trailers(mode: Mode) {
    for place in ["x-early", "x-late"] {
        let declaring = |outcome| Call::to(mode, "Pay").asking(place, outcome);
        let again = declaring("not-executed");
        again.ends("OK", 1);
        again.ends("OK", 2);
        for (outcome, problem) in
            [("executed-no-store", "response-not-stored"), ("unknown", "outcome-unknown")]
        {
            let call = declaring(outcome);
            call.ends("OK", 1);
            call.is_refused("FAILED_PRECONDITION", problem, 1);
        }
    }
    let failed = Call::to(mode, "Pay").asking("x-fail", "INTERNAL").asking("x-late", "executed");
    failed.replays(&failed.ends("INTERNAL", 1));
}

// The proxy sends lookups to its one service, which here speaks only gRPC.
case!((once in Envoy), a_lookup_over_http_settles_a_call);
fn a_lookup_over_http_settles_a_call(mode: Mode) {
    let told = |outcome| Answer::empty(200).header("idempotency-outcome", outcome);
    let lost_and = |answer| {
        let books = Backend::shared().new_service();
        books.will(answer);
        let call = Call::to(mode, "Asked").asking("x-fail", "INTERNAL").asking("x-failures", "1");
        call.ends("INTERNAL", 1);
        call.asking("x-test-service", books.name())
    };
    let found = |body: &str| told("executed").header("grpc-status", "0").body(body);
    for unreadable in [told("executed"), found(""), found("{}")] {
        lost_and(unreadable).is_refused("FAILED_PRECONDITION", "response-not-stored", 1);
    }
    let call = lost_and(found("\0\0\0\0\x04paid"));
    for _ in 0..2 {
        assert_eq!(call.ends("OK", 1)["message"], "paid");
    }
    let call = lost_and(told("executed").header("grpc-status", "5").header("grpc-message", "gone"));
    assert_eq!(call.ends("NOT_FOUND", 1)["details"], "gone");
    let call = lost_and(told("not-executed"));
    call.replays(&call.ends("OK", 2));
}

case!(once, a_server_that_is_down_blocks_no_key);
fn a_server_that_is_down_blocks_no_key(mode: Mode) {
    let call = Call::to(mode, "Down");
    let call = call.with("port", json!(call.1.case.stack.port_before(Upstream::Refusing)));
    // Envoy answers by itself.
    let problem = json!(mode.is_proxy().then_some("overloaded"));
    for _ in 0..2 {
        assert_eq!(call.ends("UNAVAILABLE", 0)["trailers"]["idempotency-problem"], problem);
    }
}

case!(once, compression_changes_neither_the_fingerprint_nor_the_replay);
fn compression_changes_neither_the_fingerprint_nor_the_replay(mode: Mode) {
    let call = Call::to(mode, "Pay").with("messages", json!(["ab".repeat(5000)]));
    let first = call.with("gzip", json!(true)).asking("x-compress", "1").ends("OK", 1);
    call.replays(&first);
    call.with("gzip", json!(true)).replays(&first);
    let bomb = Call::to(mode, "Pay").with("messages", json!(["a".repeat(3 << 20)]));
    bomb.with("gzip", json!(true)).is_refused("RESOURCE_EXHAUSTED", "request-too-large", 0);
}

case!(once, the_key_may_be_a_field_of_the_message);
fn the_key_may_be_a_field_of_the_message(mode: Mode) {
    // Field 1 as a string, and then field 2 as a number.
    let message =
        |id: &str, amount: char| json!([format!("\n{}{id}\x10{amount}", id.len() as u8 as char)]);
    let (call, id) = (Call::to(mode, "Create").without_key(), fresh_key());
    let create = call.with("messages", message(&id, 'a'));
    let first = create.ends("OK", 1);
    create.replays(&first);
    let changed = call.with("messages", message(&id, 'b'));
    changed.is_refused("INVALID_ARGUMENT", "fingerprint-mismatch", 1);
    call.with("messages", message("", 'a')).is_refused("INVALID_ARGUMENT", "key-missing", 1);
    call.with("messages", message(&fresh_key(), 'a')).ends("OK", 2);
}

case!(once, a_second_message_is_refused_before_anything_runs);
fn a_second_message_is_refused_before_anything_runs(mode: Mode) {
    for messages in [json!(["a", "b"]), json!([])] {
        let stream = Call::to(mode, "Pay").with("messages", messages);
        stream.is_refused("INVALID_ARGUMENT", "request-unsupported", 0);
    }
}

case!(once, without_the_setting_only_a_call_without_a_key_passes);
fn without_the_setting_only_a_call_without_a_key_passes(mode: Mode) {
    let call = Call::to(mode, "").with("method", json!("/shop.Plain/Pay"));
    call.ends("INTERNAL", 0);
    let keyless = call.without_key();
    assert_eq!(keyless.ends("OK", 1)["trailers"]["receipt-bin"], "00ff0a0d");
    keyless.ends("OK", 2);
    let echo =
        keyless.with("method", json!("/shop.Plain/Echo")).with("messages", json!(["a", "b"]));
    assert_eq!(echo.ends("OK", 2)["message"], "a|b");
}

case!(SHARED, [DETACHED], before_the_router_the_setting_names_what_it_needs, {
    "grpc": true, "forward": { "cluster": "inner" }
});
fn before_the_router_the_setting_names_what_it_needs(case: &Case) {
    let port = case.stack.envoy().port;
    let call =
        Call::to(Mode::ROUTED, "Pay").with("port", json!(port)).with("method", json!(case.path));
    call.is_refused("INTERNAL", "misconfigured", 0);
    assert!(case.stack.envoy().process.log().contains("grpc needs the filter after the router"));
}
