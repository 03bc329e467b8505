//! Slow readers, joiners and endless streams stay within `limits`, and never hold up a call.

use std::io::Read;

use e2e::fresh_key;
use serde_json::json;
use testkit::wait_for;

use super::{BODY, LAST_CHUNK, Site};

const MIB: usize = 1 << 20;

fn peak_mib(site: &Site) -> usize {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", site.proxy.process.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

#[test]
fn readers_that_fall_behind_a_long_stream_are_dropped_and_one_that_keeps_up_is_not() {
    let config = json!({ "limits": { "max_buffered_bytes": "4MiB" } });
    let (site, key) = (Site::start(config), fresh_key());
    let mut first = site.post_raw(&key);
    let mut service = site.begin_stream("");
    first.read_head();
    let idle: Vec<_> = (0..30).map(|_| site.post_raw(&key)).collect();
    site.proxy.wait_for_counter("joined", 30);
    let (before, mebibyte) = (peak_mib(&site), [vec![b'x'; MIB - 1], vec![b'!']].concat());
    for _ in 0..150 {
        service.write_chunk(&mebibyte);
        first.read_until("!");
    }
    service.write(LAST_CHUNK);
    first.read_until(LAST_CHUNK);
    site.proxy.wait_for_counter("reader_dropped", 30);
    // They count no longer, although their connections are still open.
    site.proxy.wait_until_idle();
    let growth = peak_mib(&site) - before;
    assert!(growth < 60, "the proxy grew by {growth} MiB");
    for joiner in idle.into_iter().take(2) {
        assert!(!joiner.read_to_end().ends_with(LAST_CHUNK));
    }
}

#[test]
fn a_call_runs_to_its_end_while_its_only_client_reads_nothing() {
    let config = json!({ "defaults": { "max_response_bytes": "16MiB" } });
    let (site, key) = (Site::start(config), fresh_key());
    let mut first = site.post_raw(&key);
    let mut service = site.begin_stream("");
    for _ in 0..15 {
        service.write_chunk(vec![b'x'; MIB]);
    }
    service.write_chunk("!");
    service.write(LAST_CHUNK);
    site.proxy.wait_for_counter("settled_completed", 1);
    assert_eq!(site.post(&key).send().assert_replay(200).body.len(), 15 * MIB + 1);
    let late = first.read_until(&format!("!\r\n{LAST_CHUNK}"));
    assert!(late.len() > 15 * MIB);
    site.proxy.wait_until_idle();
}

#[test]
fn joiners_count_against_the_limit_on_requests() {
    let config = json!({ "limits": { "max_requests": 8 } });
    let (site, key) = (Site::start_with(config, &["--store=memory", "--threads=1"]), fresh_key());
    let mut clients = vec![site.post_raw(&key)];
    let _service = site.begin_stream("");
    while clients.last_mut().unwrap().read_head().starts_with("HTTP/1.1 200 ") {
        assert!(clients.len() <= 8);
        clients.push(site.post_raw(&key));
    }
    site.post(&key).send().assert_problem(503, "overloaded");
    clients.truncate(1);
    wait_for("room for a joiner", || {
        site.post_raw(&key).read_head().starts_with("HTTP/1.1 200 ").then_some(())
    });
}

#[test]
fn replays_that_nobody_reads_are_bounded_and_then_dropped() {
    let config = json!({ "limits": { "max_buffered_bytes": "4MiB", "body_timeout": "3s" } });
    let (site, key) = (Site::start(config), fresh_key());
    let request = site.post(&key).without_body();
    let first = request.spawn();
    let mut service = site.accept();
    service.read_head();
    service.write(e2e::plain::message("HTTP/1.1 200 OK", &[], &vec![b'x'; 1_000_000]));
    first.join().unwrap().assert_fresh(200);
    let (before, mut unread) = (peak_mib(&site), request.with_windows_of(1));
    for _ in 0..200 {
        unread.send();
    }
    let answered = || site.proxy.counter("replayed") + site.proxy.counter("overloaded");
    wait_for("all to be answered", || (answered() >= 200).then_some(()));
    assert!(site.proxy.counter("overloaded") > 0);
    site.proxy.wait_until_idle();
    assert_eq!(site.proxy.counter("reader_dropped"), site.proxy.counter("replayed"));
    let growth = peak_mib(&site) - before;
    assert!(growth < 100, "the proxy grew by {growth} MiB");
    request.send().assert_replay(200);
}

#[test]
fn an_unprotected_download_goes_at_its_readers_pace() {
    let site = Site::start(json!({}));
    let mut client = site.send(&super::raw_post(&fresh_key(), "").replace("POST", "PUT"));
    let mut service = site.accept();
    service.read_until(BODY);
    let before = peak_mib(&site);
    let writer = std::thread::spawn(move || {
        service.write(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", 200 * MIB));
        for _ in 0..200 {
            service.write(vec![0; MIB]);
        }
    });
    client.read_head();
    let size = std::io::copy(&mut (&mut client.0).take(200 * MIB as u64), &mut std::io::sink());
    assert_eq!(size.unwrap(), 200 * MIB as u64);
    writer.join().unwrap();
    let growth = peak_mib(&site) - before;
    assert!(growth < 30, "the proxy grew by {growth} MiB");
}
