//! Follows `docs/proxy.md`. The end-to-end tests in `openai` run its recipe for nginx, and
//! `make check-istio` gives its Deployment to an API server.

use std::collections::BTreeSet;

use e2e::manual::Page;
use e2e::{Request, TOKEN};
use serde_json::Value;
use testkit::wait_for;

use crate::terminal::Terminal;

fn page() -> Page {
    let page = Page::read("docs/proxy.md");
    assert_eq!(page.languages(), ["sh", "nginx", "yaml"]);
    page
}

/// A shell in which the proxy's listeners are those that stand for its defaults.
fn terminal() -> Terminal {
    let mut terminal = Terminal::new();
    terminal.run("export IDEMPOTENCY_PROXY_LISTEN=127.0.0.1:8080");
    terminal.run("export IDEMPOTENCY_PROXY_ADMIN_LISTEN=127.0.0.1:7071");
    terminal
}

fn order(terminal: &Terminal, body: &str) -> Request {
    Request::new(terminal.port(8080), "POST", "/orders").bearer(TOKEN).key("a1").json(body)
}

#[test]
fn the_first_command_protects_a_service() {
    let (page, mut terminal) = (page(), terminal());
    terminal.run("demo-orders --listen 127.0.0.1:8081 &");
    terminal.wait_for(8081, "/healthz");
    let [start] = page.blocks("sh");
    terminal.run(start);
    terminal.wait_for(7071, "/readyz");
    let order = order(&terminal, r#"{"item":"book"}"#);
    let first = order.send_while("ledger-unavailable").assert_fresh(201);
    order.send_while("ledger-unavailable").assert_replay_of(&first);
}

/// Starts a container's program with its arguments, and passes its probes as the kubelet makes them.
fn start(terminal: &mut Terminal, program: &str, container: &Value) {
    let arguments = container["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    terminal.run(&format!("{program} {} &", Vec::from_iter(arguments).join(" ")));
    let fields = container.as_object().unwrap().iter();
    let probes = Vec::from_iter(fields.filter(|(name, _)| name.ends_with("Probe")));
    assert!(!probes.is_empty(), "{container}");
    for (name, probe) in probes {
        let get = &probe["httpGet"];
        let port = terminal.port(get["port"].as_u64().unwrap() as u16);
        let probe = Request::new(port, "GET", get["path"].as_str().unwrap());
        let probe = probe.header("host", format!("10.0.0.7:{}", get["port"]));
        terminal
            .latest_job()
            .wait_until(name, |_| probe.try_send().is_ok_and(|it| it.status == 200));
    }
}

#[test]
fn the_sidecar_passes_its_probes_and_another_pod_replays_its_answer() {
    let page = page();
    let [deployment] = page.blocks("yaml");
    let deployment: Value = serde_norway::from_str(deployment).unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    let (sidecar, store) = (&pod["initContainers"][0], e2e::postgres().create_database());
    let image = concat!("/idempotency-proxy:", env!("CARGO_PKG_VERSION"));
    assert!(sidecar["image"].as_str().unwrap().ends_with(image), "{sidecar}");

    let [first, second] = [(); 2].map(|()| {
        let mut terminal = terminal();
        terminal.run(&format!("export {}='{store}'", sidecar["env"][0]["name"].as_str().unwrap()));
        start(&mut terminal, "idempotency-proxy", sidecar);
        start(&mut terminal, "demo-orders", &pod["containers"][0]);
        terminal
    });
    let send = |pod| order(pod, r#"{"item":"book"}"#).send_while("ledger-unavailable");
    let answer = send(&first).assert_fresh(201);
    let replay =
        wait_for("the stored answer", || Some(send(&second)).filter(|it| it.status != 409));
    replay.assert_replay_of(&answer);
}

#[test]
fn the_page_names_each_flag_that_the_ledger_lacks_and_no_unknown_one() {
    let (page, mut terminal) = (page(), terminal());
    let flags = |text: String| -> BTreeSet<String> {
        let words = text.split(|it: char| !it.is_ascii_lowercase() && it != '-');
        words.filter(|it| it.starts_with("--")).map(String::from).collect()
    };
    let own = flags(terminal.run("idempotency-proxy --help"));
    let of_both = flags(terminal.run("idempotency-ledger serve --help") + " --version");
    let named =
        flags(Vec::from_iter(page.code_spans().filter(|it| it.starts_with("--"))).join(" "));
    assert_eq!(&named - &own, BTreeSet::new());
    assert_eq!(&(&own - &of_both) - &named, BTreeSet::new());
}
