//! The proxy's connections to the service. A protected request is never sent twice, and is free to
//! run again only if it provably was not processed.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use e2e::{Answer, Backend, Proxy, Request, TOKEN, fresh_key, plain};
use serde_json::json;
use testkit::{Pki, Scratch, Signal, free_port, wait_for};

use super::{BODY, Site, before_backend, raw_post};

const CREATED: &str = "HTTP/1.1 201 Created\r\ncontent-length: 2\r\n\r\nok";

fn post(proxy: &Proxy) -> Request {
    Request::new(proxy.port, "POST", "/chat").bearer(TOKEN).key(fresh_key()).json(BODY)
}

#[test]
fn a_pooled_connection_that_closes_under_a_request_does_not_cause_a_second() {
    // A slow machine may let the connection idle out between the two requests.
    wait_for("a connection to be used again", || {
        let (sender, arrivals) = std::sync::mpsc::channel();
        let port = plain::listen(move |socket| {
            let mut socket = super::Socket::new(socket);
            socket.read_until(BODY);
            sender.send("first on its connection").unwrap();
            socket.write(CREATED);
            if socket.0.read(&mut [0; 1]).is_ok_and(|size| size > 0) {
                sender.send("second on its connection").unwrap();
            }
        });
        let upstream = format!("http://127.0.0.1:{port}");
        let proxy = Proxy::start_with(&upstream, json!({}), |it| {
            it.args(["--store=memory", "--threads=1"])
        });
        post(&proxy).send().assert_fresh(201);
        let request = post(&proxy);
        let answer = request.send();
        if answer.status == 201 {
            assert_eq!(arrivals.try_iter().collect::<Vec<_>>(), ["first on its connection"; 2]);
            return None;
        }
        answer.assert_problem(502, "backend-failed");
        request.send().assert_problem(409, "outcome-unknown");
        let arrivals: Vec<_> = arrivals.try_iter().collect();
        assert_eq!(arrivals, ["first on its connection", "second on its connection"]);
        Some(())
    });
}

#[test]
fn a_connection_that_has_closed_while_idle_costs_nothing() {
    let site = Site::start_with(json!({}), &["--store=memory", "--threads=1"]);
    for _ in 0..3 {
        let mut client = site.send(&raw_post(&fresh_key(), ""));
        let mut service = site.accept();
        service.read_until(BODY);
        service.write(CREATED);
        client.read_until("ok");
        service.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(service.read_to_end(), "");
    }
}

#[test]
fn the_proxy_closes_an_idle_connection_before_the_service_would() {
    let site = Site::start(json!({}));
    let _client = site.post_raw(&fresh_key());
    let mut service = site.accept();
    service.read_until(BODY);
    service.write(CREATED);
    assert_eq!(service.read_to_end(), "");
}

#[test]
fn a_service_that_is_down_leaves_the_key_free() {
    let proxy = Proxy::start(free_port(), json!({}));
    let request = post(&proxy);
    for _ in 0..2 {
        let problem = request.send().assert_problem(503, "overloaded");
        assert_eq!(problem["title"], "The service cannot be reached");
    }
    request.method("PUT").send().assert_fresh(503);
    proxy.wait_for_counter("settled_released", 2);
    proxy.wait_for_log("Connection refused");
    proxy.assert_sound();
}

/// A server that answers each stream with this frame and closes. Returns its port and its count of streams.
fn http2_server(kind: u8, payload: &'static [u8]) -> (u16, Arc<AtomicUsize>) {
    let streams = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&streams);
    let serve = move |mut socket: std::net::TcpStream| -> std::io::Result<()> {
        socket.read_exact(&mut [0; 24])?;
        socket.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0])?;
        loop {
            let mut head = [0; 9];
            socket.read_exact(&mut head)?;
            let [a, b, c, frame, _, stream @ ..] = head;
            socket.read_exact(&mut vec![0; u32::from_be_bytes([0, a, b, c]) as usize])?;
            if frame == 1 {
                count.fetch_add(1, Ordering::Relaxed);
                let stream = if kind == GOAWAY { [0; 4] } else { stream };
                socket.write_all(
                    &[&[0, 0, payload.len() as u8, kind, 0], &stream[..], payload].concat(),
                )?;
                socket.shutdown(std::net::Shutdown::Write)?;
            }
        }
    };
    (plain::listen(move |socket| drop(serve(socket))), streams)
}

const RST_STREAM: u8 = 3;
const GOAWAY: u8 = 7;

#[test]
fn only_an_http2_stream_that_the_server_disowns_frees_its_key() {
    let cases: [(&str, u8, &[u8], bool); 5] = [
        ("REFUSED_STREAM", RST_STREAM, &[0, 0, 0, 7], true),
        ("a GOAWAY that leaves it out", GOAWAY, &[0; 8], true),
        ("a GOAWAY that includes it", GOAWAY, &[0, 0, 0, 1, 0, 0, 0, 0], false),
        (
            "a GOAWAY that includes it, with REFUSED_STREAM",
            GOAWAY,
            &[0, 0, 0, 1, 0, 0, 0, 7],
            false,
        ),
        ("a reset with NO_ERROR", RST_STREAM, &[0; 4], false),
    ];
    for (name, kind, payload, is_free) in cases {
        eprintln!("{name}");
        let (port, streams) = http2_server(kind, payload);
        let proxy = Proxy::start_with(&format!("h2c://127.0.0.1:{port}"), json!({}), |it| {
            it.arg("--store=memory")
        });
        let request = post(&proxy);
        if is_free {
            request.send().assert_problem(503, "overloaded");
            proxy.wait_for_counter("settled_released", 1);
        } else {
            request.send().assert_problem(502, "backend-failed");
            request.send().assert_problem(409, "outcome-unknown");
        }
        assert_eq!(streams.load(Ordering::Relaxed), 1);
    }
}

#[test]
fn more_requests_run_at_once_than_one_http2_connection_carries() {
    let upstream = format!("h2c://127.0.0.1:{}", Backend::shared().http2_port);
    let (_proxy, service, request) =
        before_backend(&upstream, json!({ "ledger": { "timeout": "30s" } }));
    let latches: Vec<_> = (0..250).map(|_| service.will_hold(Answer::created())).collect();
    let requests = (0..250).map(|_| request.without_body().key(fresh_key())).collect();
    let exchanges = e2e::Exchange::burst(requests);
    service.wait_for(250);
    latches.iter().for_each(e2e::Latch::open);
    for exchange in exchanges {
        exchange.response().assert_fresh(201);
    }
}

/// The inner proxy protects nothing, and only ends TLS.
#[test]
fn tls_is_served_and_an_upstreams_certificate_is_verified() {
    let (pki, folder) = (Pki::new(), Scratch::new());
    let identity = pki.server();
    let backend = format!("http://127.0.0.1:{}", Backend::shared().http1_port);
    let inner =
        Proxy::start_with(&backend, json!({ "routes": [{ "path": "/none" }] }), |command| {
            command
                .arg("--store=memory")
                .arg("--tls-cert")
                .arg(folder.write("cert.pem", &identity.certificate));
            command.arg("--tls-key").arg(folder.write("key.pem", &identity.key))
        });
    let trusting = |ca: String| {
        Proxy::start_with(&format!("https://localhost:{}", inner.port), json!({}), |command| {
            command.arg("--store=memory").env_remove("SSL_CERT_DIR");
            command.env("SSL_CERT_FILE", folder.write("ca.pem", ca))
        })
    };
    let service = Backend::shared().new_service();
    service.address(&post(&inner)).tls(&pki.ca(), None).send().assert_fresh(201);
    assert_eq!(service.execution(0).headers.get("x-forwarded-proto"), Some("https"));

    let outer = trusting(pki.ca());
    let request = service.address(&post(&outer));
    let first = request.send().assert_fresh(201);
    request.send().assert_replay_of(&first);
    let via = service.execution(1).headers.get("via").map(String::from);
    assert_eq!(via.as_deref(), Some("1.1 idempotency-proxy, 2 idempotency-proxy"));

    let doubting = trusting(Pki::new().ca());
    request.port(doubting.port).send().assert_problem(503, "overloaded");
    doubting.wait_for_log("invalid peer certificate");
    service.assert_ran(2);
}

#[test]
fn a_server_that_allows_one_stream_gets_a_connection_for_each_request() {
    let (sender, arrivals) = std::sync::mpsc::channel();
    let port = plain::listen(move |mut socket| {
        const ONE_STREAM: [u8; 15] = [0, 0, 6, 4, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 1];
        const HEADERS: u8 = 1;
        socket.read_exact(&mut [0; 24]).unwrap();
        // As over a network, the burst is on its way before the proxy learns of the limit.
        sleep(Duration::from_millis(200));
        socket.write_all(&ONE_STREAM).unwrap();
        let (mut head, mut requests) = ([0; 9], 0);
        while socket.read_exact(&mut head).is_ok() {
            let [a, b, c, frame, ..] = head;
            socket.read_exact(&mut vec![0; u32::from_be_bytes([0, a, b, c]) as usize]).unwrap();
            if frame == HEADERS {
                requests += 1;
                sender.send(requests).unwrap();
            }
        }
    });
    let flags = ["--store=memory", "--threads=1"];
    let proxy =
        Proxy::start_with(&format!("h2c://127.0.0.1:{port}"), json!({}), |it| it.args(flags));
    let mut open = Vec::new();
    // The second burst meets connections whose limit is known.
    for _ in 0..2 {
        open.extend(e2e::Exchange::burst((0..3).map(|_| post(&proxy).without_body()).collect()));
        for _ in 0..3 {
            assert_eq!(arrivals.recv_timeout(testkit::DEADLINE), Ok(1), "requests on a connection");
        }
    }
}

#[test]
fn a_connection_counts_as_idle_from_the_head_of_its_last_response() {
    let site = Site::start_with(json!({}), &["--store=memory", "--threads=1"]);
    let mut client = site.send("GET /download HTTP/1.1\r\nhost: a\r\n\r\n");
    let mut service = site.accept();
    service.read_head();
    service.write("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nhe");
    client.read_until("he");
    // The proxy cannot tell this from a body that was written at once and waited in the sockets.
    sleep(Duration::from_millis(1100));
    service.write("re");
    client.read_until("re");
    client.write(raw_post(&fresh_key(), ""));
    site.accept().read_until(BODY);
    assert_eq!(service.read_to_end(), "");
}

/// The inner proxy protects nothing, and stands for a backend that speaks HTTP/2.
#[test]
fn an_http2_server_that_takes_no_bytes_is_given_up_long_before_the_calls_time_out() {
    let (pki, folder) = (Pki::new(), Scratch::new());
    let identity = pki.server();
    let backend = format!("http://127.0.0.1:{}", Backend::shared().http1_port);
    let inner = Proxy::start_with(&backend, json!({ "routes": [{ "path": "/none" }] }), |it| {
        it.arg("--store=memory");
        it.arg("--tls-cert").arg(folder.write("cert.pem", &identity.certificate));
        it.arg("--tls-key").arg(folder.write("key.pem", &identity.key))
    });
    let config =
        json!({ "ledger": { "timeout": "30s" }, "defaults": { "forward": { "timeout": "1h" } } });
    let outer = Proxy::start_with(&format!("https://localhost:{}", inner.port), config, |it| {
        it.args(["--store=memory", "--threads=1"]).env_remove("SSL_CERT_DIR");
        it.env("SSL_CERT_FILE", folder.write("ca.pem", pki.ca()))
    });
    // This request keeps the first connection open, whose protocol only the handshake revealed.
    let service = Backend::shared().new_service();
    let _latch = service.will_hold(Answer::created());
    let first = service.address(&post(&outer)).start();
    service.wait_for(1);

    inner.process.signal(Signal::STOP);
    let large = format!(r#"{{"text":"{}"}}"#, "x".repeat(64 << 10));
    let _others: Vec<_> = (0..90).map(|_| post(&outer).json(&large).start()).collect();
    first.response().assert_problem(502, "backend-failed");
}
