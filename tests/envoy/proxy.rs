//! What is particular to `idempotency-proxy`. The cases that it shares with the filter run in the
//! mode `PROXY`. Here both ends are bare sockets, so that a test decides when each byte moves.

mod connections;
mod flags;
mod framing;
mod ledger_inside;
mod memory;
mod passing;
mod stopping;
mod streams;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};

use e2e::{Backend, PRIVATE, Proxy, Request, Service, TOKEN, fresh_key, plain};
use serde_json::{Value, json};
use testkit::DEADLINE;

const BODY: &str = r#"{"prompt":"hush-hush"}"#;
const LAST_CHUNK: &str = "0\r\n\r\n";

/// A proxy before a service that the test itself plays.
struct Site {
    proxy: Proxy,
    connections: Mutex<Receiver<TcpStream>>,
}

/// One end of a connection.
struct Socket(BufReader<TcpStream>);

impl Site {
    fn start(config: Value) -> Self {
        Self::start_with(config, &["--store", "memory"])
    }

    fn start_with(mut config: Value, flags: &[&str]) -> Self {
        let (sender, connections) = channel();
        let port = plain::listen(move |socket| drop(sender.send(socket)));
        // The ledger has all the time that a loaded machine may need.
        config["ledger"]["timeout"] = json!("30s");
        let proxy =
            Proxy::start_with(&format!("http://127.0.0.1:{port}"), config, |it| it.args(flags));
        Self { proxy, connections: connections.into() }
    }

    fn post(&self, key: &str) -> Request {
        Request::new(self.proxy.port, "POST", "/chat").bearer(TOKEN).key(key).json(BODY)
    }

    /// The same request as [`Self::post`], on a bare socket.
    fn post_raw(&self, key: &str) -> Socket {
        self.send(&raw_post(key, ""))
    }

    fn send(&self, bytes: &str) -> Socket {
        let mut socket = Socket::connect(self.proxy.port);
        socket.write(bytes);
        socket
    }

    /// The service's end of the proxy's next connection.
    fn accept(&self) -> Socket {
        Socket::new(self.connections.lock().unwrap().recv_timeout(DEADLINE).expect("a connection"))
    }

    /// Takes the next [`Self::post`], and sends the head of a stream with these further header lines.
    fn begin_stream(&self, headers: &str) -> Socket {
        let mut service = self.accept();
        service.read_until(BODY);
        service.write(format!(
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\
             transfer-encoding: chunked\r\n{headers}\r\n"
        ));
        service
    }

    /// Shows that no request has reached the service unnoticed: a new one is the next to arrive.
    #[track_caller]
    fn assert_no_further_request(&self) {
        let _client = self.send("GET /marker HTTP/1.1\r\nhost: shop.test\r\n\r\n");
        let head = self.accept().read_head();
        assert!(head.starts_with("GET /marker "), "the service got {head}");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.proxy.process.show_log();
        } else {
            self.proxy.assert_sound();
        }
    }
}

fn raw_post(key: &str, headers: &str) -> String {
    format!(
        "POST /chat HTTP/1.1\r\nhost: shop.test\r\nauthorization: Bearer {TOKEN}\r\n\
         idempotency-key: {key}\r\ncontent-type: application/json\r\n{headers}\
         content-length: {}\r\n\r\n{BODY}",
        BODY.len()
    )
}

/// A proxy before the backend that counts, with a request for that backend's new service.
fn before_backend(upstream: &str, config: Value) -> (Proxy, Service, Request) {
    let proxy = Proxy::start_with(upstream, config, |it| it.args(["--store", "memory"]));
    let service = Backend::shared().new_service();
    let request = service.address(&Request::new(proxy.port, "POST", "/chat"));
    (proxy, service, request.bearer(PRIVATE).key(fresh_key()).json(BODY))
}

impl Socket {
    fn new(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.set_write_timeout(Some(DEADLINE)).unwrap();
        Self(BufReader::new(socket))
    }

    fn connect(port: u16) -> Self {
        Self::new(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    #[track_caller]
    fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    #[track_caller]
    fn write_chunk(&mut self, data: impl AsRef<[u8]>) {
        let data = data.as_ref();
        self.write([format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat());
    }

    /// Returns all that came up to and including `text`.
    #[track_caller]
    fn read_until(&mut self, text: &str) -> String {
        let (mut bytes, last) = (Vec::new(), *text.as_bytes().last().unwrap());
        while !bytes.ends_with(text.as_bytes()) {
            let read = self.0.read_until(last, &mut bytes);
            let so_far = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(500)..]);
            assert!(
                matches!(read, Ok(1..)),
                "{read:?} while waiting for {text:?} after {so_far:?}"
            );
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    fn read_head(&mut self) -> String {
        self.read_until("\r\n\r\n")
    }

    /// Waits for the other end to close or reset the connection, and returns what came before.
    #[track_caller]
    fn read_to_end(mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
