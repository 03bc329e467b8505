//! Responses that the filter sends itself, and which headers survive storing and relaying.

use bytes::Bytes;
use ledger_protocol::limits::MAX_PAYLOAD_BYTES;
use ledger_protocol::{Header, Invalid, Payload};

pub use crate::http::headers::TRAILER;
use crate::http::{Headers, grpc};
pub use crate::own_headers::{ATTEMPT, LOCAL_REPLY, REPLAYED, SIGNATURE, is_per_hop};
use crate::settings::Settings;

/// A body of up to this size costs less than its stream does.
const SMALL_BODY_BYTES: usize = 4 << 10;

/// A whole response. Its headers hold neither `:status` nor framing. Only the answer to a HEAD, or
/// a 304, may have a `Content-Length`, which is then the backend's.
#[derive(Clone, PartialEq, Eq)]
pub struct Reply {
    pub status: u16,
    pub headers: Headers,
    pub body: Bytes,
}

impl Reply {
    pub fn replay(status: u16, payload: Bytes) -> Result<Self, Invalid> {
        let Payload { headers, body } = Payload::from_bytes(payload)?;
        let mut headers: Headers = headers.into_iter().map(|it| (it.name, it.value)).collect();
        // Any client of the ledger can store a response, so its framing is not trusted. A length
        // without a body is left for `Recipient::fit` to judge.
        let stated_length = headers.number::<u64>("content-length").filter(|_| body.is_empty());
        headers.remove_where(|name| is_per_hop(name) || name == REPLAYED);
        if let Some(length) = stated_length {
            headers.push("content-length", length.to_string());
        }
        headers.push(REPLAYED, "true");
        // A client reads no body after these, and would take its bytes for the next response.
        let body = if matches!(status, 204 | 304) { Bytes::new() } else { body };
        Ok(Self { status, headers, body })
    }

    /// A replay that shows nothing but the status.
    pub fn bare_replay(status: u16) -> Self {
        Self { status, headers: Headers::from_iter([(REPLAYED, "true")]), body: Bytes::new() }
    }

    /// The backend's answer to a detached call, for the client that is waiting.
    pub fn relay(status: u16, mut headers: Headers, body: Bytes) -> Self {
        headers.remove_where(|name| {
            name.starts_with(':') || is_per_hop(name.strip_prefix(TRAILER).unwrap_or(name))
        });
        Self { status, headers, body }
    }

    /// The same for a response whose body follows in pieces. It keeps the headers that announce the
    /// body's length and its trailers.
    pub fn relay_head(head: &Headers) -> Self {
        let status = head.number(":status").unwrap_or_default();
        let mut reply = Self::relay(status, head.clone(), Bytes::new());
        // A client must not find a length where the engine, which holds back the end, finds none.
        if let Some(length) = head.number::<u64>("content-length") {
            reply.headers.push("content-length", length.to_string());
        }
        for names in head.all("trailer") {
            reply.headers.push("trailer", names);
        }
        reply
    }

    /// Takes the trailers out from among the headers, under their own names.
    pub fn take_trailers(&mut self) -> Headers {
        let trailers = self.headers.0.extract_if(.., |(name, _)| name.starts_with(TRAILER));
        trailers.map(|(mut name, value)| (name.split_off(TRAILER.len()), value)).collect()
    }

    /// Whether it may wait in the filter without being counted against the limits.
    pub fn is_small(&self) -> bool {
        self.body.len() <= SMALL_BODY_BYTES
    }

    pub fn has_trailers(&self) -> bool {
        self.headers.iter().any(|(name, _)| name.starts_with(TRAILER))
    }

    pub fn is_error(&self) -> bool {
        self.status >= 400 || grpc::status(&self.headers).is_some_and(|code| code != "OK")
    }
}

/// Puts a response's trailers among its headers, where none may pose as one.
pub fn add_trailers(headers: &mut Headers, trailers: Headers) {
    headers.remove_where(|name| name.starts_with(TRAILER));
    headers
        .0
        .extend(trailers.0.into_iter().map(|(name, value)| ([TRAILER, &name].concat(), value)));
}

/// The response headers worth keeping for a replay. Only gRPC needs its trailers.
pub fn storable(headers: &Headers, settings: &Settings) -> Vec<Header> {
    let named_by_connection: Vec<&[u8]> = headers.items("connection").collect();
    let unwanted = |name: &str| {
        name.starts_with(':')
            || name.starts_with("x-envoy-")
            || matches!(name, "date" | "x-request-id" | "proxy-authenticate" | REPLAYED | SIGNATURE)
            || is_per_hop(name)
            || settings.drops_header(name)
            || named_by_connection.iter().any(|named| named.eq_ignore_ascii_case(name.as_bytes()))
    };
    let is_grpc = grpc::status(headers).is_some();
    let is_kept = |name: &str| match name.strip_prefix(TRAILER) {
        Some(trailer) => is_grpc && !unwanted(trailer),
        None => !unwanted(name),
    };
    headers
        .iter()
        .filter(|(name, _)| is_kept(name))
        .map(|(name, value)| Header { name: name.to_owned(), value: value.to_vec() })
        .collect()
}

/// Encodes a response for the ledger, unless it could not be stored or replayed.
pub fn payload(headers: Vec<Header>, body: Bytes) -> Option<Bytes> {
    let payload = Payload { headers, body };
    payload.validate().ok()?;
    Some(payload.to_bytes()).filter(|encoded| encoded.len() <= MAX_PAYLOAD_BYTES)
}
