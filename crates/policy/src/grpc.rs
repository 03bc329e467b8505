//! Unary gRPC: a call's one message, its status, and refusals in gRPC's own form.

#[cfg(test)]
mod tests;

use std::time::Duration;

use ledger_protocol::RecordId;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode, utf8_percent_encode};

use crate::http::Headers;
use crate::http::coding::{self, Unpacked};
pub use crate::http::grpc::{CODES, is_call, is_related, status};
use crate::http::grpc::{Frame, MEDIA_TYPE};
use crate::problem::{Code, Problem};
use crate::reply::{Reply, TRAILER};

const IN_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

/// Refuses a body that is still arriving, and has gone on past its first message.
pub fn check_partial_body(body: &[u8]) -> Result<(), Problem> {
    match Frame::read(body) {
        Some(frame) if frame.rest.len() > frame.length => Err(Problem::NOT_UNARY),
        _ => Ok(()),
    }
}

/// Refuses a whole body that is not exactly one message.
pub fn check_body(body: &[u8]) -> Result<(), Problem> {
    match Frame::read(body) {
        Some(frame) if frame.is_whole() => Ok(()),
        _ => Err(Problem::NOT_UNARY),
    }
}

/// The body with its message uncompressed, or `None` if the message is not compressed.
pub fn unpack(headers: &Headers, body: &[u8], limit: usize) -> Option<Unpacked> {
    let packed = Frame::read(body).filter(Frame::is_compressed)?.rest;
    let unpacked = match headers.get("grpc-encoding")? {
        b"gzip" => coding::gunzip(packed, limit),
        b"deflate" => coding::inflate(packed, limit),
        _ => Unpacked::Unreadable,
    };
    match unpacked {
        Unpacked::Content(message) => Frame::write(&message).map(Unpacked::Content),
        failure => Some(failure),
    }
}

/// Readies a call's headers for the filter's own call, which must outlast the client's deadline.
pub fn detach(headers: &mut Headers, timeout: Duration) {
    headers.remove_where(|name| name == "grpc-timeout");
    headers.push("grpc-timeout", format!("{}m", timeout.as_millis()));
    headers.push("te", "trailers");
}

/// The head with which a plain HTTP response answers the call `request`, if a client could read it.
pub fn as_response(mut head: Headers, body: &[u8], request: &Headers) -> Option<Headers> {
    let has_message = status(&head)? == "OK" || !body.is_empty();
    if has_message {
        check_body(body).ok()?;
    }
    if has_message && head.iter().all(|(name, _)| !name.starts_with(TRAILER)) {
        let ends_a_call = |name: &str| name.starts_with("grpc-status") || name == "grpc-message";
        for (name, _) in head.0.iter_mut().filter(|(name, _)| ends_a_call(name)) {
            name.insert_str(0, TRAILER);
        }
    }
    head.remove_where(|name| name == "content-type");
    head.push("content-type", request.get("content-type")?);
    Some(head)
}

/// Makes an HTTP refusal readable to a gRPC client, for which its status means `INTERNAL`.
pub fn move_body_to_message(reply: &mut Reply) {
    let body = std::mem::take(&mut reply.body);
    reply.headers.push("grpc-status", "13");
    reply.headers.push("grpc-message", percent_encode(&body, IN_MESSAGE).to_string());
}

/// A refusal in gRPC's form. It has headers alone, so that a client's retry policy still applies.
pub fn refusal(problem: &Problem, record: Option<&RecordId>) -> Reply {
    let name = match (problem.code, problem.code.status()) {
        (Code::InFlight, _) => "ABORTED",
        (_, 400 | 422) => "INVALID_ARGUMENT",
        (_, 401) => "UNAUTHENTICATED",
        (_, 408) => "DEADLINE_EXCEEDED",
        (_, 409 | 412) => "FAILED_PRECONDITION",
        (_, 413) => "RESOURCE_EXHAUSTED",
        (_, 500) => "INTERNAL",
        (_, 503) => "UNAVAILABLE",
        _ => "UNKNOWN",
    };
    let number = CODES.iter().position(|code| *code == name).unwrap_or(CODES.len());
    let mut headers = Headers::from_iter([("content-type", MEDIA_TYPE)]);
    headers.push("grpc-status", number.to_string());
    headers.push("grpc-message", utf8_percent_encode(&problem.summary(), IN_MESSAGE).to_string());
    headers.push("idempotency-problem", problem.code.name());
    if let Some(seconds) = problem.retry_after {
        headers.push("grpc-retry-pushback-ms", format!("{seconds}000"));
    }
    if let Some(record) = record {
        headers.push("idempotency-record", record.to_string());
    }
    Reply { status: 200, headers, body: Default::default() }
}
