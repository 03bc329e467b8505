//! A response streams to its first client, outlives that client, and can be joined.

use e2e::{Fault, FaultProxy, Ledger, Op, fresh_key, fresh_uuid};
use serde_json::json;

use super::{BODY, LAST_CHUNK, Site, raw_post};

#[test]
fn each_chunk_arrives_before_the_next_is_written() {
    let (site, key) = (Site::start(json!({})), fresh_key());
    let mut client = site.post_raw(&key);
    let mut service = site.begin_stream("");
    assert!(client.read_head().starts_with("HTTP/1.1 200 "));
    for event in ["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"] {
        service.write_chunk(event);
        client.read_until(event);
    }
    service.write(LAST_CHUNK);
    client.read_until(LAST_CHUNK);
    assert_eq!(
        site.post(&key).send().assert_replay(200).text(),
        "data: 1\n\ndata: 2\n\ndata: 3\n\n"
    );
    site.assert_no_further_request();
}

/// Connections go to the three threads in turn, so the joiners meet every engine.
#[test]
fn a_retry_gets_what_has_been_sent_and_then_the_rest_live() {
    let (site, key) = (Site::start(json!({ "defaults": { "wait": "0s" } })), fresh_key());
    let mut first = site.post_raw(&key);
    let mut service = site.begin_stream("set-cookie: session=1\r\nx-model: m\r\n");
    service.write_chunk("data: 1\n\n");
    assert!(first.read_until("data: 1\n\n").contains("set-cookie: session=1"));
    drop(first);

    let mut joiners = [(); 3].map(|()| site.post_raw(&key));
    for joiner in &mut joiners {
        let head = joiner.read_head();
        assert!(
            head.contains("idempotent-replayed: true") && head.contains("x-model: m"),
            "{head}"
        );
        assert!(!head.contains("set-cookie"), "{head}");
        joiner.read_until("data: 1\n\n");
    }
    let over_http2 = site.post(&key).http2().spawn();
    site.proxy.wait_for_counter("joined", 4);
    service.write_chunk("data: 2\n\n");
    for joiner in &mut joiners {
        joiner.read_until("data: 2\n\n");
    }
    service.write(LAST_CHUNK);
    let joined = over_http2.join().unwrap().assert_replay(200);
    assert_eq!(joined.text(), "data: 1\n\ndata: 2\n\n");
    site.post(&key).send().assert_replay_of(&joined);
    site.assert_no_further_request();
    site.proxy.wait_until_idle();
}

#[test]
fn a_retry_that_comes_before_the_headers_joins_once_they_have() {
    let (site, key) = (Site::start(json!({ "defaults": { "wait": "1h" } })), fresh_key());
    let first = site.post_raw(&key);
    let mut service = site.accept();
    service.read_until(BODY);
    drop(first);
    let mut retry = site.post_raw(&key);
    site.proxy.wait_for_counter("waited", 1);
    service.write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n");
    service.write_chunk("data: 1\n\n");
    assert!(retry.read_until("data: 1\n\n").contains("idempotent-replayed: true"));
}

#[test]
fn only_a_retry_that_would_get_the_replay_joins() {
    let (site, key) = (Site::start(json!({ "defaults": { "wait": "0s" } })), fresh_uuid());
    let mut first = site.post_raw(&key);
    let mut service = site.begin_stream("");
    service.write_chunk("data: secret\n\n");
    first.read_until("secret");
    let retry = site.post(&key);
    retry.json("{}").send().assert_problem(422, "fingerprint-mismatch");
    retry.header("x-tenant-id", "b").send().assert_problem(409, "other-caller");
    retry.header("cookie", "session=b").send().assert_problem(409, "other-caller");
    retry.bearer("renewed").send().assert_problem(409, "in-flight");
    assert_eq!(site.proxy.counter("joined"), 0);
    site.assert_no_further_request();
}

#[test]
fn a_response_that_will_not_be_stored_is_not_joined() {
    let (site, key) = (Site::start(json!({})), fresh_key());
    let mut first = site.post_raw(&key);
    let mut service = site.begin_stream("idempotency-outcome: executed-no-store\r\n");
    service.write_chunk("data: secret\n\n");
    assert!(!first.read_until("secret").contains("idempotency-outcome"));
    site.post(&key).send().assert_problem(409, "response-not-stored");
    service.write(LAST_CHUNK);
    first.read_until(LAST_CHUNK);
}

#[test]
fn at_another_proxy_a_retry_waits_for_the_replay() {
    let ledger = Ledger::start("memory");
    let flags = ["--ledger", &format!("http://127.0.0.1:{}", ledger.port)];
    let config = json!({ "defaults": { "wait": "1h" } });
    let (here, there) =
        (Site::start_with(config.clone(), &flags), Site::start_with(config, &flags));
    let key = fresh_key();
    let mut first = here.post_raw(&key);
    let mut service = here.begin_stream("");
    service.write_chunk("data: 1\n\n");
    first.read_until("data: 1\n\n");
    drop(first);
    let retry = there.post(&key).spawn();
    there.proxy.wait_for_counter("waited", 1);
    service.write_chunk("data: 2\n\n");
    service.write(LAST_CHUNK);
    assert_eq!(retry.join().unwrap().assert_replay(200).text(), "data: 1\n\ndata: 2\n\n");
    there.assert_no_further_request();
}

/// The proxy is killed while the write is held, so all that it had sent is known.
#[test]
fn nobody_gets_the_end_of_a_response_before_it_is_stored() {
    let ledger = Ledger::start("memory");
    let faults = FaultProxy::start(ledger.port);
    let flags = ["--ledger", &format!("http://127.0.0.1:{}", faults.port)];
    for (head, start, end) in [
        ("transfer-encoding: chunked", "5\r\nstart\r\n", LAST_CHUNK),
        ("content-length: 8", "start", "end"),
    ] {
        let (mut site, key) = (Site::start_with(json!({}), &flags), fresh_key());
        let held = faults.inject("default", Op::Complete, Fault::HoldRequest, usize::MAX);
        let first = site.post_raw(&key);
        let mut service = site.accept();
        service.read_until(BODY);
        service.write(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{start}"));
        let mut clients = [first, site.post_raw(&key)];
        for client in &mut clients {
            client.read_until("start");
        }
        service.write(end);
        held.wait_for_strike();
        // An answer from each thread shows that none has anything left to send.
        for _ in 0..3 {
            site.post(&key).without_key().send().assert_problem(400, "key-missing");
        }
        site.proxy.process.kill();
        for client in clients {
            assert_eq!(client.read_to_end().trim(), "", "{head}");
        }
    }
}

#[test]
fn a_stream_that_breaks_off_never_looks_whole_and_does_not_run_again() {
    let site = Site::start(json!({ "routes": [
        { "path": "/chat" },
        { "path": "/brief", "forward": { "timeout": "2s" } },
    ]}));
    for path in ["/chat", "/brief"] {
        let key = fresh_key();
        let request = raw_post(&key, "").replace("/chat", path);
        let first = site.send(&request);
        let mut service = site.begin_stream("");
        service.write_chunk("data: 1\n\n");
        let mut clients = vec![first];
        if path == "/chat" {
            clients[0].read_until("data: 1");
            clients.push(site.send(&request));
            clients[1].read_until("data: 1");
            drop(service);
        } else {
            assert_eq!(service.read_to_end(), "", "the call was not cancelled at its timeout");
        }
        for client in clients {
            assert!(!client.read_to_end().ends_with(LAST_CHUNK));
        }
        site.post(&key).path(path).send().assert_problem(409, "response-not-stored");
    }
    site.assert_no_further_request();
}

#[test]
fn a_stream_past_the_limit_is_still_delivered_to_all_who_have_joined() {
    let site = Site::start(json!({ "defaults": { "max_response_bytes": 100 } }));
    let (key, long) = (fresh_key(), "x".repeat(1000));
    let mut first = site.post_raw(&key);
    let mut service = site.begin_stream("");
    service.write_chunk("start");
    first.read_until("start");
    let joiner = site.post(&key).spawn();
    site.proxy.wait_for_counter("joined", 1);
    service.write_chunk(&long);
    first.read_until(&long);
    site.post(&key).send().assert_problem(409, "response-not-stored");
    service.write_chunk("end");
    service.write(LAST_CHUNK);
    first.read_until(&format!("end\r\n{LAST_CHUNK}"));
    assert_eq!(joiner.join().unwrap().text(), format!("start{long}end"));
}

#[test]
fn a_response_that_ends_with_its_connection_is_stored() {
    let (site, key) = (Site::start(json!({})), fresh_key());
    let first = site.post(&key).spawn();
    let mut service = site.accept();
    service.read_until(BODY);
    service.write("HTTP/1.0 200 OK\r\n\r\nall of it");
    drop(service);
    let first = first.join().unwrap().assert_fresh(200);
    assert_eq!(site.post(&key).send().assert_replay_of(&first).text(), "all of it");
}
