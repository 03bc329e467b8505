//! A client that sends exactly what it is told to, on a new connection each time, and never retries.

mod exchange;
mod response;
mod tls;
mod unread;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use testkit::{Identity, wait_for};

pub use self::exchange::Exchange;
pub use self::response::Response;
use crate::{Headers, PRIVATE, Stack};

/// A key that no other test, and no earlier run, has used.
pub fn fresh_key() -> String {
    format!("{PRIVATE}-{:016x}", RandomState::new().hash_one(0))
}

/// A fresh key in the form of a random UUID, as most SDKs send. It is guarded across callers, which
/// [`fresh_key`] is not.
pub fn fresh_uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

#[derive(Clone)]
enum Transport {
    Http1,
    Http1OverTls(Arc<rustls::ClientConfig>),
    Http2,
}

/// Each builder method returns a changed copy, so a retry reads as a variation of its request.
#[derive(Clone)]
pub struct Request {
    port: u16,
    /// The stack of proxies that it is meant for, where each upstream has a port of its own.
    pub(crate) stack: Weak<Stack>,
    transport: Transport,
    method: String,
    path: String,
    headers: Headers,
    body: Bytes,
    /// With a size, the body goes in pieces of it and has no `Content-Length`.
    chunk_size: Option<usize>,
    trailers: Headers,
}

impl Request {
    /// A request with no body, to a loopback port.
    pub fn new(port: u16, method: &str, path: &str) -> Self {
        let mut headers = Headers::default();
        headers.add("host", "shop.test");
        Self {
            port,
            stack: Weak::new(),
            transport: Transport::Http1,
            method: method.to_owned(),
            path: path.to_owned(),
            headers,
            body: Bytes::new(),
            chunk_size: None,
            trailers: Headers::default(),
        }
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut request = self.clone();
        change(&mut request);
        request
    }

    pub fn port(&self, port: u16) -> Self {
        self.with(|request| (request.port, request.stack) = (port, Weak::new()))
    }

    pub fn method(&self, method: &str) -> Self {
        self.with(|request| request.method = method.to_owned())
    }

    /// The whole path, with any query.
    pub fn path(&self, path: &str) -> Self {
        self.with(|request| request.path = path.to_owned())
    }

    /// Appends to the path, as in `"/1/refunds"` or `"?dry=1"`.
    pub fn suffix(&self, suffix: &str) -> Self {
        self.with(|request| request.path += suffix)
    }

    /// Replaces any header of that name.
    pub fn header(&self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.without(name).another_header(name, value)
    }

    pub fn another_header(&self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.with(|request| request.headers.add(name, value))
    }

    pub fn without(&self, name: &str) -> Self {
        self.with(|request| request.headers.remove(name))
    }

    pub fn key(&self, key: impl AsRef<[u8]>) -> Self {
        self.header("Idempotency-Key", key)
    }

    pub fn without_key(&self) -> Self {
        self.without("Idempotency-Key")
    }

    pub fn bearer(&self, token: &str) -> Self {
        self.header("Authorization", format!("Bearer {token}"))
    }

    /// Drops the `Authorization` header.
    pub fn anonymous(&self) -> Self {
        self.without("Authorization")
    }

    pub fn body(&self, media_type: &str, body: impl AsRef<[u8]>) -> Self {
        let body = Bytes::copy_from_slice(body.as_ref());
        self.header("Content-Type", media_type).with(|request| request.body = body)
    }

    pub fn json(&self, text: impl AsRef<[u8]>) -> Self {
        self.body("application/json", text)
    }

    pub fn without_body(&self) -> Self {
        self.body("", "").without("Content-Type")
    }

    pub fn chunked(&self, size: usize) -> Self {
        self.with(|request| request.chunk_size = Some(size))
    }

    pub fn trailer(&self, name: &str, value: &str) -> Self {
        self.chunked(self.chunk_size.unwrap_or(usize::MAX))
            .with(|request| request.trailers.add(name, value))
    }

    pub fn http2(&self) -> Self {
        self.with(|request| request.transport = Transport::Http2)
    }

    /// Trusts the authority `ca`, and presents `identity` if there is one.
    pub fn tls(&self, ca: &str, identity: Option<&Identity>) -> Self {
        self.with(|request| request.transport = Transport::Http1OverTls(tls::config(ca, identity)))
    }

    pub fn body_bytes(&self) -> &[u8] {
        &self.body
    }

    /// Sends the headers only.
    #[track_caller]
    pub fn open(&self) -> Exchange {
        Exchange::open(self.clone()).expect("send a request's headers")
    }

    /// Sends the whole request, without waiting for the response.
    #[track_caller]
    pub fn start(&self) -> Exchange {
        let mut exchange = self.open();
        exchange.send_body();
        exchange
    }

    #[track_caller]
    pub fn send(&self) -> Response {
        self.start().response()
    }

    /// Like [`Self::send`], for a server that may be down. The response may be cut off.
    pub fn try_send(&self) -> std::io::Result<Response> {
        let mut exchange = Exchange::open(self.clone())?;
        exchange.send_body();
        exchange.try_response()
    }

    pub fn spawn(&self) -> JoinHandle<Response> {
        let request = self.clone();
        thread::spawn(move || request.send())
    }

    /// Sends this many copies at once.
    pub fn race(&self, racers: usize) -> Vec<JoinHandle<Response>> {
        (0..racers).map(|_| self.spawn()).collect()
    }

    /// Retries until the answer is neither a 409 nor a replay.
    #[track_caller]
    pub fn send_until_it_runs(&self) -> Response {
        wait_for("the request to run again", || {
            Some(self.send()).filter(|response| response.status != 409 && !response.is_replay())
        })
    }

    /// Retries as long as the answer is the problem `code`, and returns the first other answer.
    #[track_caller]
    pub fn send_while(&self, code: &str) -> Response {
        wait_for(&format!("an answer other than {code}"), || {
            Some(self.send()).filter(|response| response.problem_code().as_deref() != Some(code))
        })
    }
}
