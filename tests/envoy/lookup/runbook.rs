//! Follows the lookup's part of the runbook in `docs/unknown-outcomes.md`, command by command,
//! with the backend and the settings of `docs/backend.md`.

use std::process::Command;

use e2e::pool::ledger;
use e2e::{Case, Envoy, EnvoyConfig, Ledger, Mode, PRIVATE, Request, Stack, fresh_key, paths};
use serde_json::{Value, json};
use testkit::{Process, Scratch, free_port};

/// Around the page's two functions: it never answers a payment, and has no lookup until it is mended.
const SERVER: &str = r#"
import http.server, json, os, sqlite3, sys
db = sqlite3.connect(":memory:")
db.execute("CREATE TABLE payments (caller, key, amount, UNIQUE (caller, key))")
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        amount = json.loads(self.rfile.read(int(self.headers["content-length"])))["amount"]
        assert pay(db, self.headers["authorization"], self.headers["idempotency-key"], amount)[0] == 201
    def do_GET(self):
        answer = look_up(db, self.headers["authorization"], self.path.removeprefix("/payments/by-key/"))
        status, headers, body = answer if os.path.exists("mended") else (404, {}, {})
        body = json.dumps(body).encode()
        self.send_response(status)
        for header in [*headers.items(), ("content-length", len(body))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"#;

/// The code blocks in this language that follow `heading`, up to the next heading of its rank.
fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(paths::repository(page)).unwrap();
    let section = page.split_once(heading).unwrap().1.split("\n### ").next().unwrap();
    let fenced = section.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| Some(block.strip_prefix(language)?.trim().to_owned())).collect()
}

#[test]
fn mending_the_lookup_settles_a_blocked_key() {
    let example = |language| blocks("docs/backend.md", "## Answering lookups", language).remove(0);
    let (folder, port) = (Scratch::new(), free_port());
    let mut python = Command::new("python3");
    python
        .args(["-c", &(example("python") + SERVER), &port.to_string()])
        .current_dir(folder.path());
    let mut backend = Process::spawn("the page's backend", &mut python);
    backend.wait_until("listen", |_| Request::new(port, "GET", "/").try_send().is_ok());

    let (mut config, ledger) = (EnvoyConfig::load("envoy/envoy.yaml"), ledger());
    config.point("backend", port);
    config.point("ledger", ledger.port);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["routes"] = json!([serde_json::from_str::<Value>(&example("json")).unwrap()]);
    });
    let case = Case::new(Stack::of(Envoy::start(config), ledger), Mode::ROUTED, "/payments");
    let key = fresh_key();
    let run = |line: &str| {
        let url = |port| format!("http://127.0.0.1:{port}");
        let line = line.replace("idempotency-ledger", paths::ledger().to_str().unwrap());
        let output = Command::new("sh")
            .args(["-uc", &line])
            .env("no_proxy", "*")
            .env("ENVOY_ADMIN", url(case.stack.envoy().admin_port))
            .env("BACKEND", url(port))
            .env("CREDENTIAL", format!("Bearer {PRIVATE}"))
            .env("KEY", &key)
            .env("IDEMPOTENCY_LEDGER_ADMIN_URL", url(case.stack.ledger().admin_port))
            .env("IDEMPOTENCY_LEDGER_OPERATOR_TOKEN", Ledger::OPERATOR_TOKEN)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let steps = blocks("docs/unknown-outcomes.md", "### First, get the lookup to answer", "sh");
    let [stats, ask, list] = &steps[..] else { panic!("{steps:?}") };

    let payment = case.post().bearer(PRIVATE).key(&key).json(r#"{"amount":42}"#);
    payment.send().assert_problem(502, "backend-failed");
    let problem = payment.send().assert_problem(409, "outcome-unknown");
    let record = problem["record"].as_str().unwrap();
    case.stack.envoy().wait_for_counter("lookup_failed", 1);
    assert!(run(stats).contains("lookup_failed: 1"));
    let cause = format!("the lookup of {record} settled nothing: status 404");
    assert!(case.stack.envoy().process.log().contains(&cause));
    assert!(!run(ask).contains("Idempotency-Outcome"));
    folder.write("mended", "");
    assert!(run(ask).contains("Idempotency-Outcome: executed"));
    assert!(run(list).contains(record));
    assert_eq!(payment.send().assert_replay(201).json(), json!({ "paid": 42 }));
    assert!(!run(list).contains(record));
}
