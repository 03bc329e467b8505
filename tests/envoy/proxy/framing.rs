//! A message that two servers could read differently goes no further.

use std::io::{ErrorKind, Read};

use e2e::fresh_key;
use serde_json::json;

use super::{BODY, LAST_CHUNK, Site, raw_post};

#[test]
fn an_ambiguous_request_is_refused_and_its_connection_closed() {
    let site = Site::start(json!({}));
    let smuggled = "0\r\n\r\nPOST /chat HTTP/1.1\r\nhost: a\r\n\r\n";
    let many: String = (0..201).map(|n| format!("x-{n}: 1\r\n")).collect();
    let cases = [
        ("host: a\r\ncontent-length: 40\r\ntransfer-encoding: chunked\r\n", 400),
        ("host: a\r\nTransfer-Encoding: chunked\r\nContent-Length: 40\r\n", 400),
        ("host: a\r\ncontent-length: 5\r\ncontent-length: 40\r\n", 400),
        ("host: a\r\ncontent-length: +5\r\n", 400),
        ("host: a\r\ncontent-length: 5, 40\r\n", 400),
        ("host: a\r\ntransfer-encoding : chunked\r\n", 400),
        ("host: a\r\ntransfer-encoding:\r\n chunked\r\n", 400),
        ("host: a\r\ntransfer-encoding: chunked, identity\r\n", 400),
        ("host: a\r\ntransfer-encoding: gzip, chunked\r\n", 501),
        ("host: a\r\ntransfer-encoding: chunked\r\ntransfer-encoding: chunked\r\n", 501),
        ("host: a\r\nhost: b\r\n", 400),
        ("host: user@a\r\n", 400),
        ("host: a\r\nconnection: host\r\n", 400),
        ("host:\r\n", 400),
        ("", 400),
        (&many, 431),
    ];
    for method in ["POST", "PUT"] {
        for (headers, status) in cases {
            let answer = site
                .send(&format!("{method} /chat HTTP/1.1\r\n{headers}\r\n{smuggled}"))
                .read_to_end();
            assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{headers}: {answer}");
            assert_eq!(answer.matches("HTTP/1.1 ").count(), 1, "{headers}: {answer}");
        }
    }
    let connect = site.send("CONNECT a:80 HTTP/1.1\r\nhost: a:80\r\n\r\n").read_to_end();
    assert!(connect.starts_with("HTTP/1.1 501 "), "{connect}");
    site.assert_no_further_request();
}

#[test]
fn two_framings_are_refused_on_a_connection_that_has_been_used() {
    let site = Site::start(json!({}));
    let mut client = site.send("POST /chat HTTP/1.1\r\nhost: a\r\n\r\n");
    client.read_until("}}");
    client.write("PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n");
    assert!(client.read_to_end().contains("not both"));
    site.assert_no_further_request();
}

#[test]
fn a_head_has_a_limit_above_what_clients_send() {
    let site = Site::start(json!({}));
    let head = |size| format!("GET / HTTP/1.1\r\nhost: a\r\ncookie: {}", "c".repeat(size));
    let _client = site.send(&(head(60_000) + "\r\n\r\n"));
    assert!(site.accept().read_head().len() > 60_000);
    assert!(site.send(&head(65_536)).read_head().starts_with("HTTP/1.1 431 "));
}

#[test]
fn a_malformed_body_does_not_run_and_blocks_nothing() {
    let (site, key) = (Site::start(json!({})), fresh_key());
    let length = format!("content-length: {}\r\n\r\n{BODY}", BODY.len());
    let request =
        raw_post(&key, "").replace(&length, "transfer-encoding: chunked\r\n\r\n1\r\nab\r\n");
    assert!(site.send(&request).read_to_end().starts_with("HTTP/1.1 400 "));
    let _retry = site.post_raw(&key);
    assert!(site.accept().read_until(BODY).starts_with("POST /chat "));
}

#[test]
fn an_ambiguous_response_is_neither_delivered_nor_stored() {
    let site = Site::start(json!({}));
    for response in [
        "HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: a\r\n\r\n",
        "no HTTP at all\r\n\r\n",
    ] {
        let protected = site.post(&fresh_key());
        let answers = [protected.clone(), protected.method("PUT")].map(|request| {
            let client = request.spawn();
            let mut service = site.accept();
            service.read_until(BODY);
            service.write(response);
            client.join().unwrap()
        });
        let [first, unprotected] = answers;
        first.assert_problem(502, "backend-failed");
        unprotected.assert_fresh(502);
        protected.send().assert_problem(409, "outcome-unknown");
    }
}

#[test]
fn a_client_that_is_still_sending_gets_its_refusal() {
    let site = Site::start(json!({}));
    let large = site.post(&fresh_key()).body("text/plain", vec![b'x'; 20 << 20]);
    for request in [large.chunked(1 << 16), large] {
        request.send().assert_problem(413, "request-too-large");
    }
}

#[test]
fn a_response_with_two_framings_goes_on_with_one() {
    let site = Site::start(json!({}));
    for method in ["POST", "PUT"] {
        let client = site.post(&fresh_key()).method(method).spawn();
        let mut service = site.accept();
        service.read_until(BODY);
        service.write(
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 1\r\n\
             transfer-encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
        );
        assert_eq!(client.join().unwrap().assert_fresh(200).text(), "abc");
    }
}

/// Such a client knows the end of a response only by the end of its connection.
#[test]
fn a_client_in_http_1_0_can_tell_a_broken_stream_from_a_whole_one() {
    let mut site = Site::start(json!({}));
    for ending in ["whole", "the service fails", "the proxy is killed"] {
        let mut client = site.send(&raw_post(&fresh_key(), "").replace("HTTP/1.1", "HTTP/1.0"));
        let mut service = site.begin_stream("");
        service.write_chunk("start");
        client.read_until("start");
        match ending {
            "whole" => service.write(LAST_CHUNK),
            "the service fails" => drop(service),
            _ => site.proxy.process.kill(),
        }
        let end = client.0.read(&mut [0; 1]).map_err(|error| error.kind());
        assert_eq!(
            end,
            if ending == "whole" { Ok(0) } else { Err(ErrorKind::ConnectionReset) },
            "{ending}"
        );
    }
}

/// The bytes of a late body are not those of the next request's head.
#[test]
fn two_framings_are_refused_after_a_body_that_came_later_than_its_response() {
    let site = Site::start(json!({}));
    let mut client = site.send("PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\n");
    let mut service = site.accept();
    service.read_head();
    service.write("HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n");
    client.read_head();
    client.write("late");
    service.read_until("late");
    client.write("PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n");
    assert!(client.read_to_end().contains("not both"));
}
