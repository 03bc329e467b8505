//! SIGTERM drains the proxy.

use std::net::TcpStream;

use e2e::fresh_key;
use serde_json::{Value, json};
use testkit::{Scratch, Signal, wait_for};

use super::{LAST_CHUNK, Site};

fn wait_until_closed(site: &Site) {
    wait_for("the listener to close", || TcpStream::connect(("127.0.0.1", site.proxy.port)).err());
}

#[test]
fn running_calls_are_stored_first_even_if_their_clients_have_left() {
    let folder = Scratch::new();
    let store = format!("--store=sqlite://{}/ledger.db", folder.path().display());
    let (mut site, keys) = (Site::start_with(json!({}), &[&store]), [fresh_key(), fresh_key()]);
    let [(staying, mut first), (leaving, mut second)] = keys.each_ref().map(|key| {
        let mut client = site.post_raw(key);
        let mut service = site.begin_stream("");
        service.write_chunk("start");
        client.read_until("start");
        (client, service)
    });
    let mut idle = site.send("POST /chat HTTP/1.1\r\nhost: a\r\n\r\n");
    idle.read_until("}}");
    drop(leaving);

    site.proxy.process.signal(Signal::TERM);
    wait_until_closed(&site);
    assert_eq!(idle.read_to_end(), "");
    assert_eq!(site.proxy.admin("GET", "/readyz").send().status, 503);
    first.write(format!("3\r\nend\r\n{LAST_CHUNK}"));
    assert!(staying.read_to_end().ends_with(&format!("end\r\n{LAST_CHUNK}")));
    assert_eq!(site.proxy.admin("GET", "/healthz").send().status, 200);
    second.write(format!("3\r\nend\r\n{LAST_CHUNK}"));
    assert!(site.proxy.process.wait().success());

    site.proxy.restart();
    for key in keys {
        assert_eq!(site.post(&key).send().assert_replay(200).text(), "startend");
    }
}

#[test]
fn the_drain_allows_for_the_longest_settings_that_any_request_may_have_begun_under() {
    let (short, long) = (json!({ "timeout": "1s" }), json!({ "timeout": "1h" }));
    for (before, during) in [(&short, &long), (&long, &short)] {
        let flags = ["--store=memory", "--drain-delay=10s"];
        let mut site = Site::start_with(json!({ "defaults": { "forward": before } }), &flags);
        site.proxy.process.signal(Signal::TERM);
        site.proxy.wait_for_log("stopping");
        let changed = json!({ "defaults": { "forward": during } });
        std::fs::write(&site.proxy.config, changed.to_string()).unwrap();
        site.proxy.wait_for_log("the configuration has changed");
        assert!(site.proxy.process.wait().success());

        let log = site.proxy.process.log();
        let line = log.lines().find(|line| line.contains(r#""message":"draining""#)).unwrap();
        let line: Value = serde_json::from_str(line).unwrap();
        assert!(line["limit_seconds"].as_u64().unwrap() > 3600, "{line}");
    }
}

#[test]
fn an_unprotected_request_may_finish_too() {
    let mut site = Site::start(json!({}));
    let client = site.send("GET / HTTP/1.1\r\nhost: a\r\n\r\n");
    let mut service = site.accept();
    service.read_head();
    site.proxy.process.signal(Signal::TERM);
    wait_until_closed(&site);
    service.write("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nlate");
    assert!(client.read_to_end().ends_with("late"));
    assert!(site.proxy.process.wait().success());
}

#[test]
fn it_serves_through_its_delay_and_a_second_signal_ends_it() {
    let mut site = Site::start_with(json!({}), &["--store=memory", "--drain-delay=1h"]);
    site.proxy.process.signal(Signal::TERM);
    wait_for("/readyz to fail", || {
        (site.proxy.admin("GET", "/readyz").send().status == 503).then_some(())
    });
    let mut client = site.post_raw(&fresh_key());
    let _service = site.begin_stream("");
    client.read_head();
    site.proxy.process.signal(Signal::INT);
    assert!(!site.proxy.process.wait().success());
    site.proxy.wait_for_log("protected requests still in progress");
}
