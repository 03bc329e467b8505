//! Follows `docs/envoy.md` from an empty folder to a replay. `adopt::the_example_in_the_manual_is_true`
//! checks what the page shows of `adopt`'s output.

use e2e::manual::Page;
use e2e::{Request, TOKEN, paths};
use testkit::wait_for;

use crate::terminal::Terminal;

#[test]
fn the_steps_lead_from_observing_to_a_replay() {
    let page = Page::read("docs/envoy.md");
    assert_eq!(page.languages(), ["sh", "console", "diff", "sh", "sh"]);
    let [start_ledger, start_envoy, read_counters] = page.blocks("sh");
    let ([console], [diff]) = (page.blocks("console"), page.blocks("diff"));
    let lines_after = |prefix, block: &str| {
        let lines = block.lines().filter_map(|line| line.strip_prefix(prefix));
        lines.collect::<Vec<_>>().join("\n")
    };
    let adopt = lines_after("$ ", console);

    let mut terminal = Terminal::new();
    terminal.folder.write("envoy.yaml", terminal.with_free_ports(&lines_after(" ", diff)));
    // Other tests' Envoys run beside this one.
    let envoy = paths::envoy().display();
    terminal
        .install("envoy", &format!("exec '{envoy}' --disable-hot-restart --concurrency 1 \"$@\""));
    terminal.run("demo-orders --listen 127.0.0.1:8081 &");
    terminal.wait_for(8081, "/healthz");
    terminal.run(start_ledger);
    terminal.wait_for(7071, "/readyz");

    terminal.run(&adopt);
    terminal.run(start_envoy);
    terminal.wait_for(9901, "/ready");
    let order = Request::new(terminal.port(8080), "POST", "/orders").json(r#"{"item":"book"}"#);
    let order = order.bearer(TOKEN);
    order.send().assert_fresh(201);
    wait_for("the request without a key to be counted", || {
        terminal.run(read_counters).contains("observed_key_missing: 1").then_some(())
    });

    terminal.latest_job().stop();
    terminal.run(&adopt.replace(r#""mode": "observe""#, r#""mode": "enforce""#));
    terminal.run(start_envoy);
    terminal.wait_for(9901, "/ready");
    order.send().assert_problem(400, "key-missing");
    let first = order.key("a1").send_while("ledger-unavailable").assert_fresh(201);
    order.key("a1").send_while("ledger-unavailable").assert_replay_of(&first);
}
