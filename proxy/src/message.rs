//! Translates between hyper's messages and the engine's.

use bytes::Bytes;
use engine::Call;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderName, HeaderValue, TRAILER};
use hyper::http::{request, response};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use policy::headers::Headers;
use policy::reply::{self, Reply};

use crate::body::{self, Body};

pub fn headers(map: &HeaderMap) -> Headers {
    map.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect()
}

/// Leaves out pseudo-headers, and whatever else HTTP cannot carry.
pub fn header_map(headers: Headers) -> HeaderMap {
    let mut map = HeaderMap::try_with_capacity(headers.0.len() + 2).unwrap_or_default();
    for (name, value) in headers.0 {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            let _ = map.try_append(name, value);
        }
    }
    map
}

/// A request's head as Envoy would show it, with `:authority` in place of `Host`.
pub fn request_head(request: &request::Parts) -> Headers {
    let mut head = Headers(Vec::with_capacity(request.headers.len() + 4));
    head.push(":method", request.method.as_str());
    head.push(":path", request.uri.path_and_query().map_or("/", |it| it.as_str()));
    for (name, value) in &request.headers {
        head.push(if name == HOST { ":authority" } else { name.as_str() }, value.as_bytes());
    }
    head
}

pub fn response_head(response: &response::Parts) -> Headers {
    let mut head = Headers(Vec::with_capacity(response.headers.len() + 1));
    head.push(":status", response.status.as_str());
    for (name, value) in &response.headers {
        head.push(name.as_str(), value.as_bytes());
    }
    // No header may pose as a trailer.
    reply::add_trailers(&mut head, Headers::default());
    head
}

/// A response's trailers, under the names that the engine knows them by.
pub fn response_trailers(trailers: &HeaderMap) -> Headers {
    let mut named = Headers::default();
    reply::add_trailers(&mut named, headers(trailers));
    named
}

pub fn request(call: Call) -> Result<Request<Body>, hyper::http::Error> {
    let part = |name| call.headers.get(name).unwrap_or_default();
    let (method, host) = (Method::try_from(part(":method"))?, part(":authority").try_into()?);
    let builder = Request::builder().method(&method).uri(part(":path"));
    let (mut headers, trailers) = (header_map(call.headers), header_map(call.trailers));
    headers.insert(HOST, host);
    announce(&trailers, &mut headers);
    // Some servers refuse a POST without a length, even if it has no body.
    if trailers.is_empty() && !(call.body.is_empty() && method.is_safe()) {
        headers.insert(CONTENT_LENGTH, call.body.len().into());
    }
    let mut request = builder.body(body::whole(call.body, trailers))?;
    *request.headers_mut() = headers;
    Ok(request)
}

pub fn whole_response(mut reply: Reply) -> Response<Body> {
    let (data, trailers) = (std::mem::take(&mut reply.body), header_map(reply.take_trailers()));
    let mut head = response(reply, ());
    announce(&trailers, head.headers_mut());
    head.map(|()| body::whole(data, trailers))
}

/// A response with the status and the headers of `head`.
pub fn response<B>(head: Reply, body: B) -> Response<B> {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(head.status).unwrap_or(StatusCode::BAD_GATEWAY);
    *response.headers_mut() = header_map(head.headers);
    response
}

/// The proxy's own answer to a request that the engine has no say in.
pub fn text(status: StatusCode, sentence: &str) -> Response<Body> {
    let line = Bytes::from(format!("{sentence}\n"));
    let mut response = Response::new(body::whole(line, HeaderMap::new()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

/// Over HTTP/1.1, hyper sends only the trailers that the head has announced.
fn announce(trailers: &HeaderMap, headers: &mut HeaderMap) {
    for name in trailers.keys() {
        headers.append(TRAILER, name.clone().into());
    }
}
