//! What RFC 9110 and RFC 9112 ask of a gateway: refuse ambiguous messages, drop the headers that
//! are meant for one hop, and name this hop in the request.
//!
//! Invariant: it runs before the engine, so the engine judges the request that the service gets.

use hyper::header::{
    CONNECTION, COOKIE, HOST, HeaderMap, HeaderName, HeaderValue, MAX_FORWARDS, TE,
    TRANSFER_ENCODING, UPGRADE, VIA,
};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode, Version};

use crate::body::Body;
use crate::connection::{Downstream, MAX_HEADERS};
use crate::message;

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Besides these, a message's `Connection` header may name more.
const PER_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

/// The status and the text of an answer that this hop gives itself.
type OwnAnswer = (StatusCode, &'static str);

/// Readies a request for the next hop, with its target in origin form and its authority in `Host`.
/// Returns the answer to a request that goes no further.
pub fn accept<B>(
    request: &mut Request<B>,
    raw_head: &[u8],
    downstream: &Downstream,
) -> Option<Response<Body>> {
    let (status, text) = prepare(request, raw_head, downstream).err()?;
    let mut response = message::text(status, text);
    if request.version() != Version::HTTP_2 {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Some(response)
}

fn prepare<B>(
    request: &mut Request<B>,
    raw_head: &[u8],
    downstream: &Downstream,
) -> Result<(), OwnAnswer> {
    if request.method() == Method::CONNECT {
        return Err((StatusCode::NOT_IMPLEMENTED, "This proxy does not serve CONNECT."));
    }
    if has_unknown_coding(request.headers()) {
        return Err((StatusCode::NOT_IMPLEMENTED, "The only Transfer-Encoding here is chunked."));
    }
    if request.headers().contains_key(TRANSFER_ENCODING) && has_content_length(raw_head) {
        return Err((
            StatusCode::BAD_REQUEST,
            "Send Content-Length or Transfer-Encoding, not both.",
        ));
    }
    count_down_forwards(request)?;

    let version = request.version();
    let headers = request.headers_mut();
    let takes_trailers = items(headers, TE).any(|it| it.eq_ignore_ascii_case(b"trailers"));
    let upgrade = if version == Version::HTTP_11 { wanted_upgrade(headers) } else { None };
    // Such a service may speak no HTTP/1.1, which only a WebSocket cannot do without.
    let upstream = &downstream.worker.shared.upstream;
    let upgrade =
        upgrade.filter(|it| !upstream.is_h2c() || it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    remove_per_hop(headers);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(protocols) = upgrade {
        headers.insert(UPGRADE, protocols);
    }
    // HTTP/2 may split this header, and HTTP/1.1 may not.
    if version == Version::HTTP_2 && headers.contains_key(COOKIE) {
        join_lines(headers, COOKIE, "; ");
    }
    let via = match version {
        Version::HTTP_10 => "1.0 idempotency-proxy",
        Version::HTTP_2 => "2 idempotency-proxy",
        _ => "1.1 idempotency-proxy",
    };
    append(headers, VIA, HeaderValue::from_static(via));
    append(headers, FORWARDED_FOR, downstream.address.clone());
    let scheme = if downstream.worker.shared.tls.is_some() { "https" } else { "http" };
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(scheme));
    settle_host(request, upstream.authority())
}

/// Readies a response for the previous hop, or says why it cannot be trusted. hyper has already
/// dropped a `Content-Length` that stood beside `Transfer-Encoding`, as RFC 9112 asks of a gateway.
pub fn accept_response(status: StatusCode, headers: &mut HeaderMap) -> Result<(), &'static str> {
    if has_unknown_coding(headers) {
        return Err("its response has a Transfer-Encoding other than chunked");
    }
    let upgrade =
        headers.get(UPGRADE).filter(|_| status == StatusCode::SWITCHING_PROTOCOLS).cloned();
    remove_per_hop(headers);
    if let Some(protocol) = upgrade {
        headers.insert(UPGRADE, protocol);
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    }
    Ok(())
}

/// The items of a header that is a comma-separated list, over all its lines.
pub fn items(headers: &HeaderMap, name: HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn remove_per_hop(headers: &mut HeaderMap) {
    let named = items(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    let usual = headers.keys().filter(|name| PER_HOP.contains(&name.as_str())).cloned();
    for name in named.chain(usual).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn has_unknown_coding(headers: &HeaderMap) -> bool {
    let mut codings = items(headers, TRANSFER_ENCODING);
    codings.next().is_some_and(|it| !it.eq_ignore_ascii_case(b"chunked"))
        || codings.next().is_some()
}

/// The bytes are not at hand for a request that was sent before its predecessor was answered. hyper
/// then goes by `Transfer-Encoding` alone and closes the connection, which RFC 9112 allows too.
fn has_content_length(raw_head: &[u8]) -> bool {
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    head.parse(raw_head).is_ok()
        && head.headers.iter().any(|header| header.name.eq_ignore_ascii_case("content-length"))
}

/// An upgrade to HTTP/2 is ignored, since the requests inside it would pass unprotected. Java's
/// client offers one with every request.
fn wanted_upgrade(headers: &HeaderMap) -> Option<HeaderValue> {
    let is_http2 = |it: &[u8]| it.eq_ignore_ascii_case(b"h2c") || it.eq_ignore_ascii_case(b"h2");
    let is_asked_for = items(headers, CONNECTION).any(|it| it.eq_ignore_ascii_case(b"upgrade"));
    if !is_asked_for || items(headers, UPGRADE).any(is_http2) {
        return None;
    }
    headers.get(UPGRADE).cloned()
}

/// Adds an item to a list, and keeps it on one line, since many servers read only the first.
fn append(headers: &mut HeaderMap, name: HeaderName, item: HeaderValue) {
    if headers.append(&name, item) {
        join_lines(headers, name, ", ");
    }
}

fn join_lines(headers: &mut HeaderMap, name: HeaderName, separator: &str) {
    let lines: Vec<_> = headers.get_all(&name).iter().map(HeaderValue::as_bytes).collect();
    if let Ok(joined) = HeaderValue::try_from(lines.join(separator.as_bytes())) {
        headers.insert(name, joined);
    }
}

fn count_down_forwards<B>(request: &mut Request<B>) -> Result<(), OwnAnswer> {
    let at_the_last_hop = match *request.method() {
        Method::OPTIONS => (StatusCode::OK, "Max-Forwards ends at this proxy."),
        Method::TRACE => (StatusCode::NOT_IMPLEMENTED, "This proxy does not answer TRACE."),
        _ => return Ok(()),
    };
    let value = request.headers().get(MAX_FORWARDS);
    if let Some(left) = value.and_then(|value| value.to_str().ok()?.parse::<u64>().ok()) {
        let left = left.checked_sub(1).ok_or(at_the_last_hop)?;
        request.headers_mut().insert(MAX_FORWARDS, left.into());
    }
    Ok(())
}

/// Leaves the request one host, so that its route here and at the service cannot differ.
fn settle_host<B>(request: &mut Request<B>, upstream: &Authority) -> Result<(), OwnAnswer> {
    let unusable = (StatusCode::BAD_REQUEST, "Send one Host header, with a host and no user name.");
    let mut lines = request.headers().get_all(HOST).iter();
    let header = match (lines.next(), lines.next()) {
        (Some(line), None) => Some(Authority::try_from(line.as_bytes()).map_err(|_| unusable)?),
        (None, _) => None,
        (Some(_), Some(_)) => return Err(unusable),
    };
    let host = match (request.uri().authority(), header, request.version()) {
        (Some(target), Some(header), Version::HTTP_2) if *target != header => return Err(unusable),
        (Some(target), ..) => target.clone(),
        (None, Some(header), _) => header,
        (None, None, Version::HTTP_10) => upstream.clone(),
        (None, None, _) => return Err(unusable),
    };
    if host.as_str().contains('@') {
        return Err(unusable);
    }
    let host = HeaderValue::try_from(host.as_str()).map_err(|_| unusable)?;
    request.headers_mut().insert(HOST, host);
    if request.uri().authority().is_some() {
        // Unlike the bare text, this has a slash before a query that follows the host.
        let target = request.uri().path_and_query().map_or("/".into(), ToString::to_string);
        *request.uri_mut() = target.try_into().map_err(|_| unusable)?;
    }
    Ok(())
}
