//! A request that goes on unprotected, as through any reverse proxy: both bodies stream at the pace
//! of their readers, and a client that leaves takes its request with it.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use engine::{Event, Fate};
use hyper::body::Body as _;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use policy::headers::Headers;
use tokio::time::Instant;

use crate::body::{self, Body, Inspected};
use crate::client::Failure;
use crate::connection::Downstream;
use crate::driver::Stream;
use crate::{calls, message};

/// How long the service may take to begin its response. Clients and gateways have shorter limits.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3600);

/// For a request that no route covers. One that only reads is sent once more if it fails, since the
/// usual cause is a connection that the service was closing.
pub async fn unrouted(request: Request<Body>, downstream: &Rc<Downstream>) -> Response<Body> {
    if !request.method().is_safe() || !request.body().is_end_stream() {
        return pass(request, None, downstream).await;
    }
    let head = request.into_parts().0;
    let copy = || Request::from_parts(head.clone(), body::whole(Bytes::new(), HeaderMap::new()));
    match send(copy(), downstream).await {
        Ok(response) => response,
        Err(failure @ Failure::TimedOut) => fail(failure, None, downstream),
        Err(_) => pass(copy(), None, downstream).await,
    }
}

/// `observer` is shown the request and its response as they pass.
pub async fn pass(
    mut request: Request<Body>,
    observer: Option<Stream>,
    downstream: &Rc<Downstream>,
) -> Response<Body> {
    let observer = observer.map(Rc::new);
    if let Some(stream) = &observer {
        request = request.map(|body| observe_request(body, Rc::clone(stream)));
    }
    match (send(request, downstream).await, observer) {
        (Ok(response), Some(stream)) => observe_response(response, stream),
        (Ok(response), None) => response,
        (Err(failure), observer) => fail(failure, observer, downstream),
    }
}

async fn send(
    mut request: Request<Body>,
    downstream: &Rc<Downstream>,
) -> Result<Response<Body>, Failure> {
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let deadline = Instant::now() + RESPONSE_TIMEOUT;
    let mut response = downstream.worker.upstream.send(request, deadline).await?;
    if let Some(client) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let service = hyper::upgrade::on(&mut response);
        tokio::task::spawn_local(tunnel(client, service, Rc::clone(downstream)));
    }
    Ok(response)
}

fn fail(failure: Failure, observer: Option<Rc<Stream>>, downstream: &Downstream) -> Response<Body> {
    let (status, text) = match failure {
        Failure::Unsent(_) => (StatusCode::SERVICE_UNAVAILABLE, "The service cannot be reached."),
        Failure::Lost(_) => (StatusCode::BAD_GATEWAY, "The service gave no usable response."),
        Failure::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "The service did not respond in time."),
    };
    downstream.worker.shared.metrics.failed_passes.inc();
    downstream.worker.driver().with_engine(|engine, now| {
        engine.warn(&format!("an unprotected request failed: {failure}"), now);
    });
    if let Some(stream) = observer {
        stream.tell(Event::Cancelled(calls::unanswered(failure).0));
    }
    message::text(status, text)
}

fn observe_request(body: Body, stream: Rc<Stream>) -> Body {
    Box::pin(Inspected::new(body, move |frame| match frame {
        Some(frame) => {
            if let Some(chunk) = frame.data_ref() {
                stream.tell(Event::RequestChunk(chunk.to_vec()));
            }
        }
        None => stream.tell(Event::RequestEnd { trailers: Headers::default() }),
    }))
}

fn observe_response(response: Response<Body>, stream: Rc<Stream>) -> Response<Body> {
    let (head, body) = response.into_parts();
    stream.tell(Event::ResponseHead(Fate::Answered, &message::response_head(&head)));
    let body = Inspected::new(body, move |frame| match frame {
        Some(frame) => calls::show_frame(frame, |event| stream.tell(event)),
        None => stream.tell(Event::ResponseEnd),
    });
    Response::from_parts(head, Box::pin(body))
}

/// Copies bytes both ways, for a WebSocket or any other protocol that both ends have switched to.
async fn tunnel(client: OnUpgrade, service: OnUpgrade, downstream: Rc<Downstream>) {
    // No further request is expected, so the deadline for a head must not run.
    let _call = downstream.calls.begin();
    if let Ok((client, service)) = tokio::try_join!(client, service) {
        let (mut client, mut service) = (TokioIo::new(client), TokioIo::new(service));
        let _ = tokio::io::copy_bidirectional(&mut client, &mut service).await;
    }
}
