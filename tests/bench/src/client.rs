//! One connection that places orders, and the test of whether an answer is correct.

use std::net::Ipv4Addr;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::backend;

#[cfg(test)]
mod tests;

const KEY_LENGTH: usize = 36;
const BODY_START: &str = r#"{"reference":""#;
/// Ours and `idempotent` use the first, idemkit the second.
const REPLAY_MARKS: [&str; 2] = ["idempotent-replayed", "idempotency-replayed"];

/// Orders of one size. Each holds its own key, so an echo of another order is a wrong answer.
pub struct Orders {
    path: &'static str,
    template: Vec<u8>,
}

impl Orders {
    /// The body is dense JSON and not padding, because a fingerprint pays for each member.
    pub fn new(path: &'static str, size: usize) -> Self {
        let blank = " ".repeat(KEY_LENGTH);
        let mut body = format!(r#"{BODY_START}{blank}","currency":"EUR","amount":12999,"items":["#);
        let item = |n: usize| format!(r#"{{"sku":"SKU-{n:08}","quantity":2,"price":4333}},"#);
        let end = r#"],"note":""}"#;
        for n in 0..(size - body.len() - end.len()) / item(0).len() {
            body.push_str(&item(n));
        }
        body.pop();
        let note = "n".repeat(size - body.len() - end.len());
        Self { path, template: format!(r#"{body}],"note":"{note}"}}"#).into_bytes() }
    }

    /// One object with as many members as fit, in no order: the most work for a fingerprint.
    pub fn shuffled(path: &'static str, size: usize) -> Self {
        let mut body = format!(r#"{BODY_START}{}""#, " ".repeat(KEY_LENGTH));
        let member = |n: usize| format!(r#","{:06x}":0"#, n * 0x9e_3779 % (1 << 24));
        body.extend((0..(size - body.len() - 1) / member(0).len()).map(member));
        Self {
            path,
            template: [body.as_str(), &" ".repeat(size - 1 - body.len()), "}"]
                .concat()
                .into_bytes(),
        }
    }

    pub fn numbered(&self, number: u64) -> (Request<Full<Bytes>>, Bytes) {
        // A UUID of version 4, as SDKs send. With a bearer token, that is a key which has a guard.
        let scattered = u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        let hex = format!("{scattered:032x}");
        let key = format!(
            "{}-{}-4{}-a{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[13..16],
            &hex[17..20],
            &hex[20..]
        );
        let mut body = self.template.clone();
        body[BODY_START.len()..][..KEY_LENGTH].copy_from_slice(key.as_bytes());
        let body = Bytes::from(body);
        let request = Request::post(self.path)
            .header("host", "shop.example")
            .header("authorization", "Bearer 4f1c9a7be2d8460f9b3a5c7e1d20f684")
            .header("content-type", "application/json")
            .header("idempotency-key", key);
        (request.body(Full::new(body.clone())).expect("a valid request"), body)
    }
}

pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn open(port: u16) -> Self {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.expect("connect");
        socket.set_nodelay(true).expect("set TCP_NODELAY");
        let (sender, driver) = http1::handshake(TokioIo::new(socket)).await.expect("speak HTTP");
        tokio::spawn(driver);
        Self(sender)
    }

    /// Sends an order, and returns as soon as its answer has begun.
    pub async fn begin(&mut self, request: Request<Full<Bytes>>) -> Response<Incoming> {
        self.0.ready().await.expect("the connection stays open");
        self.0.send_request(request).await.expect("an answer")
    }

    /// Sends an order, and says whether the answer was correct.
    pub async fn place(&mut self, orders: &Orders, number: u64, replay: bool) -> bool {
        let (request, sent) = orders.numbered(number);
        let (head, body) = self.begin(request).await.into_parts();
        let body = body.collect().await.expect("a whole answer").to_bytes();
        is_correct(&Response::from_parts(head, body), &backend::answer(orders.path, sent), replay)
    }
}

fn is_correct(answer: &Response<Bytes>, due: &[u8], replay: bool) -> bool {
    let marked = |name: &&str| answer.headers().get(*name).is_some_and(|value| value == "true");
    answer.status() == StatusCode::CREATED
        && answer.body() == due
        && REPLAY_MARKS.iter().any(marked) == replay
}
