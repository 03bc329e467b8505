//! One request: shows it to the engine, and does with it what the engine says.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use engine::{Action, Event, Interest, Stage, StreamAction};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::header::{CONNECTION, EXPECT, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response, StatusCode, Version};

use crate::body::{self, Body, Streamed};
use crate::connection::Downstream;
use crate::driver::Stream;
use crate::peer::Sender;
use crate::{message, pass};

/// How long the rest of a refused request is read and dropped. Closing the connection at once
/// would reset it, and its client might never see the refusal.
const LINGER: Duration = Duration::from_secs(5);

struct Exchange {
    request: Parts,
    interest: Interest,
    /// The headers to set on whatever response the client gets.
    response_headers: HeaderMap,
}

/// The engine's last word on a request.
enum Verdict {
    Answer(Response<Body>),
    /// It goes on unprotected.
    Forward,
}

/// What has been read of a request's body.
#[derive(Default)]
struct Upload {
    /// A copy, which is kept only if the request may yet go on unprotected.
    data: Vec<u8>,
    trailers: HeaderMap,
    has_ended: bool,
}

pub async fn handle(request: Request<Body>, downstream: Rc<Downstream>) -> Response<Body> {
    let (driver, shared) = (downstream.worker.driver(), &downstream.worker.shared);
    let (request, body) = request.into_parts();
    let mut head = message::request_head(&request);
    let mut exchange =
        Exchange { request, interest: Interest::NONE, response_headers: HeaderMap::new() };
    let (route, edits) = driver.route(&mut head);
    for edit in edits {
        if let Action::Stream(_, edit) = edit {
            exchange.take(edit);
        }
    }
    let Some(route) = route else {
        return pass::unrouted(Request::from_parts(exchange.request, body), &downstream).await;
    };

    let (headers, settings) = (&exchange.request.headers, &route.settings);
    let needs_claims = settings.scope.reads_claims() || settings.labels.sources().next().is_some();
    let token = match &shared.verifier {
        Some(verifier) if needs_claims => verifier.verify(headers).await,
        _ => None,
    };
    let sender = Sender { headers, trusted_hops: shared.trusted_hops, token };
    let stream = driver.begin(route, head, !body.is_end_stream(), &sender);
    let mut response = exchange.follow(stream, body, &downstream).await;
    response.headers_mut().extend(exchange.response_headers);
    response
}

impl Exchange {
    async fn follow(
        &mut self,
        stream: Stream,
        mut body: Body,
        downstream: &Rc<Downstream>,
    ) -> Response<Body> {
        let mut upload = Upload { has_ended: body.is_end_stream(), ..Upload::default() };
        let mut verdict = None;
        while verdict.is_none()
            && let Some(action) = stream.try_next()
        {
            verdict = self.take(action);
        }
        let verdict = match verdict {
            Some(verdict) => verdict,
            None if self.interest.holds => self.hold(&stream, &mut body, &mut upload).await,
            None => {
                let observer = (self.interest != Interest::NONE).then_some(stream);
                return self.pass(body, observer, downstream).await;
            }
        };
        match verdict {
            Verdict::Forward => {
                let body = body::whole(upload.data.into(), upload.trailers);
                self.pass(body, None, downstream).await
            }
            Verdict::Answer(response) if upload.has_ended => response,
            Verdict::Answer(response) => self.answer_early(response, body),
        }
    }

    /// Keeps the request from the service, and reads its body for as long as the engine wants it.
    async fn hold(&mut self, stream: &Stream, body: &mut Body, upload: &mut Upload) -> Verdict {
        loop {
            let is_reading = matches!(self.interest.stage, Stage::Reading { .. });
            let frame = tokio::select! {
                biased;
                action = stream.next() => match self.take(action) {
                    Some(verdict) => return verdict,
                    None => continue,
                },
                frame = body.frame(), if is_reading && !upload.has_ended => frame,
            };
            match frame.transpose() {
                Ok(Some(frame)) => {
                    upload.has_ended = frame.is_trailers() || body.is_end_stream();
                    match frame.into_data() {
                        Ok(chunk) => self.read_chunk(chunk, stream, upload),
                        Err(frame) => upload.trailers = frame.into_trailers().unwrap_or_default(),
                    }
                }
                Ok(None) => upload.has_ended = true,
                Err(_) => {
                    upload.has_ended = true;
                    let text = "The request's body is malformed or was cut off, so it did not run.";
                    return Verdict::Answer(message::text(StatusCode::BAD_REQUEST, text));
                }
            }
            if upload.has_ended {
                stream.tell(Event::RequestEnd { trailers: message::headers(&upload.trailers) });
            }
        }
    }

    fn read_chunk(&self, chunk: Bytes, stream: &Stream, upload: &mut Upload) {
        if matches!(self.interest.stage, Stage::Reading { may_forward: true }) {
            upload.data.extend_from_slice(&chunk);
        }
        // A copy of just this size, since the chunk would keep the connection's whole buffer.
        stream.tell(Event::RequestChunk(chunk.to_vec()));
    }

    /// Carries out an action, and returns the verdict if it is one.
    fn take(&mut self, action: StreamAction) -> Option<Verdict> {
        match action {
            StreamAction::Reply(reply) => {
                return Some(Verdict::Answer(message::whole_response(reply)));
            }
            StreamAction::Respond(head, reader) => {
                return Some(Verdict::Answer(message::response(head, Box::pin(Streamed(reader)))));
            }
            StreamAction::Forward => return Some(Verdict::Forward),
            StreamAction::Interest(interest) => self.interest = interest,
            StreamAction::RemoveRequestHeader(name) => drop(self.request.headers.remove(name)),
            StreamAction::SetRequestHeader(name, value) => {
                set(&mut self.request.headers, name, value)
            }
            StreamAction::SetResponseHeader(name, value) => {
                set(&mut self.response_headers, name, value)
            }
            StreamAction::Log(disposition, record) => tracing::debug!(
                method = %self.request.method,
                disposition = disposition.disposition_name().as_deref(),
                record = record.map(tracing::field::display),
                "a protected request",
            ),
            // The engine sees to these itself for a host that streams.
            StreamAction::RemoveResponseHeader(_)
            | StreamAction::KeepCharge(_)
            | StreamAction::Deliver => {}
        }
        None
    }

    async fn pass(
        &mut self,
        body: Body,
        observer: Option<Stream>,
        downstream: &Rc<Downstream>,
    ) -> Response<Body> {
        let head = std::mem::replace(&mut self.request, Request::new(()).into_parts().0);
        pass::pass(Request::from_parts(head, body), observer, downstream).await
    }

    /// Answers a request whose body has not been read to its end.
    fn answer_early(&self, mut response: Response<Body>, mut body: Body) -> Response<Body> {
        // A client that still waits for `100 Continue` may send its body, or its next request.
        if self.request.version != Version::HTTP_2 && self.request.headers.contains_key(EXPECT) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        tokio::task::spawn_local(tokio::time::timeout(LINGER, async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
        response
    }
}

fn set(headers: &mut HeaderMap, name: String, value: String) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        headers.insert(name, value);
    }
}
