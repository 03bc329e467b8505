//! Starts a ledger on each store as `docs/stores.md` does. The ledger's own tests apply the page's
//! grants and its Redis user.

use e2e::manual::Page;
use e2e::{LEDGER_TOKEN, Request};
use serde_json::json;

use crate::terminal::Terminal;

fn page() -> Page {
    let page = Page::read("docs/stores.md");
    assert_eq!(page.languages(), ["sh", "sql", "sh", "text"]);
    page
}

#[track_caller]
fn assert_serves(mut terminal: Terminal, command: &str) {
    terminal.run(&format!("export IDEMPOTENCY_LEDGER_TOKEN={LEDGER_TOKEN}\n{command}"));
    terminal.wait_for(7071, "/readyz");
    let reserve = |token: &str| {
        let body =
            json!({"record": format!("default:{}", "0".repeat(64)), "token": token.repeat(32)});
        let call = Request::new(terminal.port(7070), "POST", "/v1/reserve").bearer(LEDGER_TOKEN);
        call.json(body.to_string()).send().json()["outcome"].take()
    };
    assert_eq!([reserve("1"), reserve("2")], ["won", "in-flight"]);
}

#[test]
fn on_postgres() {
    let page = page();
    let [command, _] = page.blocks("sh");
    let url = format!("'{}'", e2e::postgres().create_database());
    let local = command.replace("postgres://ledger@db.internal/ledger", &url);
    assert_ne!(local, command, "the page names another database");
    assert_serves(Terminal::new(), &local);
}

#[test]
fn on_redis() {
    let (page, mut terminal) = (page(), Terminal::new());
    let [_, commands] = page.blocks("sh");
    let (redis, ledger) = commands.split_once('\n').unwrap();
    terminal.run(redis);
    terminal.latest_job().wait_until("start", |it| it.log().contains("Ready to accept"));
    assert_serves(terminal, ledger);
}
