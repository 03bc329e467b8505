//! What the proxy does not protect, it passes on as RFC 9110 asks of a gateway.

use e2e::{Answer, Backend, fresh_key};
use serde_json::json;

use super::{BODY, LAST_CHUNK, Site, before_backend, raw_post};

/// The header lines of a head, sorted, without the date.
fn lines(head: &str) -> Vec<&str> {
    let lines = head.trim_end().lines().skip(1).filter(|line| !line.starts_with("date:"));
    let mut lines: Vec<_> = lines.collect();
    lines.sort_unstable();
    lines
}

#[test]
fn headers_for_one_hop_go_and_this_hop_is_named() {
    let site = Site::start(json!({}));
    let mut client = site.send(
        "PUT //a/../b%2F?x=%20&y HTTP/1.1\r\nHost: Shop.test:81\r\nConnection: keep-alive, X-Hop\r\n\
         X-Hop: 1\r\nKeep-Alive: 5\r\nProxy-Connection: close\r\nTE: gzip, trailers\r\nUpgrade: a\r\n\
         Via: 1.1 edge\r\nX-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\nX-Tag: 1\r\n\
         X-Tag: 2\r\nIdempotency-Attempt: 9\r\nContent-Length: 2\r\n\r\nhi",
    );
    let mut service = site.accept();
    let head = service.read_head();
    assert!(head.starts_with("PUT //a/../b%2F?x=%20&y HTTP/1.1\r\n"), "{head}");
    let expected = [
        "Connection: te",
        "Content-Length: 2",
        "Host: Shop.test:81",
        "TE: trailers",
        "Via: 1.1 edge, 1.1 idempotency-proxy",
        "X-Forwarded-For: 192.0.2.1, 127.0.0.1",
        "X-Forwarded-Proto: https",
        "X-Tag: 1",
        "X-Tag: 2",
    ];
    assert_eq!(lines(&head), expected);
    assert_eq!(service.read_until("hi"), "hi");
    service.write(
        "HTTP/1.1 299 Fine\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\n\
         Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 2\r\n\r\nho",
    );
    let head = client.read_head();
    assert!(head.starts_with("HTTP/1.1 299 Fine\r\n"), "{head}");
    assert_eq!(lines(&head), ["Content-Length: 2", "Set-Cookie: a=1", "Set-Cookie: b=2"]);
    assert_eq!(client.read_until("ho"), "ho");
}

#[test]
fn the_engine_judges_the_request_that_the_service_would_get() {
    let site = Site::start(json!({ "routes": [{ "path": "/chat", "hosts": ["shop.test"] }] }));
    let hidden = site.send(&raw_post(&fresh_key(), "connection: close, authorization\r\n"));
    assert!(hidden.read_to_end().contains("scope-missing"));
    let absolute =
        "POST http://shop.test/chat HTTP/1.1\r\nhost: other.test\r\nconnection: close\r\n\r\n";
    assert!(site.send(absolute).read_to_end().contains("key-missing"));
    site.assert_no_further_request();
}

#[test]
fn both_bodies_stream_at_once_with_their_trailers() {
    let site = Site::start(json!({}));
    let mut client = site.send(
        "GET /live HTTP/1.1\r\nhost: a\r\nte: trailers\r\ntrailer: x-up\r\n\
         transfer-encoding: chunked\r\n\r\n",
    );
    let mut service = site.accept();
    service.read_head();
    service.write("HTTP/1.1 200 OK\r\ntrailer: x-down\r\ntransfer-encoding: chunked\r\n\r\n");
    for turn in ["one", "two"] {
        client.write_chunk(turn);
        service.read_until(turn);
        service.write_chunk(turn);
        client.read_until(turn);
    }
    client.write("0\r\nx-up: 1\r\n\r\n");
    service.read_until("0\r\nx-up: 1\r\n\r\n");
    service.write("0\r\nx-down: 2\r\n\r\n");
    client.read_until("0\r\nx-down: 2\r\n\r\n");
}

#[test]
fn http2_passes_with_its_trailers_and_one_cookie_line() {
    let upstream = format!("h2c://127.0.0.1:{}", Backend::shared().http2_port);
    let (proxy, service, request) =
        before_backend(&upstream, json!({ "routes": [{ "path": "/a" }] }));
    service.will(Answer::empty(200).body("reply").trailer("grpc-status", "0"));
    let request = request.http2().body("application/grpc", [0; 5]).header("te", "trailers");
    let response = request.header("cookie", "a=1").another_header("cookie", "b=2").send();
    assert_eq!((&*response.text(), response.trailers.get("grpc-status")), ("reply", Some("0")));
    let seen = service.execution(0);
    assert_eq!(
        (seen.headers.get("te"), seen.headers.get("cookie")),
        (Some("trailers"), Some("a=1; b=2"))
    );
    assert_eq!(seen.body, [0; 5]);
    proxy.assert_sound();
}

#[test]
fn a_websocket_is_a_tunnel_until_either_end_closes() {
    let site = Site::start(json!({}));
    let mut client = site.send(
        "GET /socket HTTP/1.1\r\nhost: a\r\nconnection: keep-alive, Upgrade\r\nupgrade: websocket\r\n\r\n",
    );
    let mut service = site.accept();
    let head = service.read_head();
    assert!(head.contains("upgrade: websocket") && head.contains("connection: upgrade"), "{head}");
    service
        .write("HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\nhello");
    assert!(client.read_until("hello").contains("upgrade: websocket"));
    client.write("POST / HTTP/1.1 is only data now");
    assert_eq!(service.read_until("now"), "POST / HTTP/1.1 is only data now");
    drop(client);
    assert_eq!(service.read_to_end(), "");
}

/// Java's `HttpClient` offers it with every request over plain HTTP.
#[test]
fn an_offer_of_h2c_is_ignored_and_the_request_protected() {
    let (site, key) = (Site::start(json!({})), fresh_key());
    let offer =
        "connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAEAAEAA\r\n";
    let mut client = site.send(&raw_post(&key, offer));
    let mut service = site.accept();
    let request = service.read_until(BODY);
    assert!(!request.contains("h2c") && !request.contains("http2-settings"), "{request}");
    service.write("HTTP/1.1 204 No Content\r\n\r\n");
    assert!(client.read_head().starts_with("HTTP/1.1 204 "));
    site.post(&key).send().assert_replay(204);
}

#[test]
fn a_client_that_leaves_takes_its_request_with_it() {
    let site = Site::start(json!({}));
    let mut client = site.send("GET /events HTTP/1.1\r\nhost: a\r\n\r\n");
    let mut service = site.accept();
    service.read_head();
    service.write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n");
    client.read_head();
    drop(client);
    assert_eq!(service.read_to_end(), "");
}

#[test]
fn a_response_that_breaks_off_does_not_look_whole() {
    let site = Site::start(json!({}));
    let mut client = site.send("GET /events HTTP/1.1\r\nhost: a\r\n\r\n");
    let mut service = site.accept();
    service.read_head();
    service.write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\n!\r\n");
    client.read_until("!");
    drop(service);
    assert!(!client.read_to_end().ends_with(LAST_CHUNK));
}

#[test]
fn a_response_without_a_body_keeps_its_stated_length() {
    let site = Site::start(json!({ "routes": [{ "path": "/chat", "methods": ["HEAD", "GET"] }] }));
    for path in ["/chat", "/other"] {
        for (method, status) in [("HEAD", 200), ("GET", 304)] {
            let key = fresh_key();
            let mut client = site.send(&format!(
                "{method} {path} HTTP/1.1\r\nhost: a\r\nx-api-key: k\r\nidempotency-key: {key}\r\n\r\n"
            ));
            let mut service = site.accept();
            service.read_head();
            service.write(format!(
                "HTTP/1.1 {status} Any\r\nconnection: close\r\ncontent-length: 77\r\n\r\n"
            ));
            let head = client.read_head();
            // RFC 9110 lets a 304 go without the length, as hyper has it, but not with a wrong one.
            let may_lack_it = status == 304 && lines(&head).is_empty();
            assert!(
                may_lack_it || lines(&head) == ["content-length: 77"],
                "{method} {path}: {head}"
            );
        }
    }
}

#[test]
fn max_forwards_is_counted_down() {
    let site = Site::start(json!({}));
    let ask = |method, left| {
        site.send(&format!("{method} * HTTP/1.1\r\nhost: a\r\nmax-forwards: {left}\r\n\r\n"))
    };
    assert!(ask("OPTIONS", 0).read_head().starts_with("HTTP/1.1 200 "));
    assert!(ask("TRACE", 0).read_head().starts_with("HTTP/1.1 501 "));
    let _client = ask("OPTIONS", 3);
    let head = site.accept().read_head();
    assert!(head.starts_with("OPTIONS * ") && head.contains("max-forwards: 2"), "{head}");
}

#[test]
fn a_probe_in_http_1_0_needs_no_host() {
    let site = Site::start(json!({}));
    let client = site.send("GET /health HTTP/1.0\r\n\r\n");
    let mut service = site.accept();
    assert!(service.read_head().contains("host: 127.0.0.1:"));
    service.write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n");
    assert!(client.read_to_end().ends_with("\r\n\r\nok"));
}

#[test]
fn a_target_with_a_host_and_no_path_gets_its_slash() {
    let site = Site::start(json!({}));
    let _client = site.send(&raw_post(&fresh_key(), "").replace("/chat", "http://shop.test?x=1"));
    assert!(site.accept().read_head().starts_with("POST /?x=1 HTTP/1.1"));
}

#[test]
fn an_answer_to_an_upload_that_the_service_did_not_read_reaches_its_client() {
    let site = Site::start(json!({}));
    let upload =
        site.post("unused").without_key().method("PUT").body("text/plain", vec![0; 4 << 20]);
    for _ in 0..10 {
        let client = upload.http2().spawn();
        let mut service = site.accept();
        service.read_head();
        service.write("HTTP/1.1 413 Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        drop(service);
        client.join().unwrap().assert_fresh(413);
    }
}

#[test]
fn only_a_request_that_merely_reads_is_sent_again_after_a_failure() {
    let site = Site::start(
        json!({ "routes": [{ "path": "/chat", "methods": ["GET"], "mode": "observe" }] }),
    );
    let fail_once = |line: &str| {
        let client = site.send(&format!("{line} HTTP/1.1\r\nhost: a\r\n\r\n"));
        assert!(site.accept().read_head().starts_with(line));
        client
    };
    let mut client = fail_once("GET /page");
    let mut service = site.accept();
    service.read_head();
    service.write("HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n");
    assert!(client.read_head().starts_with("HTTP/1.1 204 "));
    for line in ["DELETE /page", "GET /chat"] {
        assert!(fail_once(line).read_head().starts_with("HTTP/1.1 502 "));
    }
    site.assert_no_further_request();
}

/// Apache's HttpClient makes this offer with every GET.
#[test]
fn an_offer_of_tls_does_not_keep_a_request_from_an_http2_service() {
    let upstream = format!("h2c://127.0.0.1:{}", Backend::shared().http2_port);
    let (_proxy, _service, request) = before_backend(&upstream, json!({}));
    let request = request.method("GET").without_body();
    request.header("connection", "upgrade").header("upgrade", "TLS/1.2").send().assert_fresh(201);
}
