//! Serves one client's connection, in HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use ledger_service::http::server::stall::{Calls, Watched};
use ledger_service::http::server::{HANDSHAKE_TIMEOUT, HEADER_TIMEOUT, IDLE_TIMEOUT};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::io::InspectReader;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::socket::{Peer, Socket};
use crate::worker::Worker;
use crate::{body, exchange, hop};

/// The largest head of a request or a response. It is also the size of each buffer of a connection.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
/// The most header lines in an HTTP/1.1 head.
pub const MAX_HEADERS: usize = 200;

const MAX_STREAMS: u32 = 1024;
/// What a client may send ahead on one HTTP/2 stream.
const STREAM_WINDOW_BYTES: u32 = 64 << 10;
/// How long an HTTP/2 client may take to answer a ping, and how long it goes without one.
const PING_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection on its way to a worker.
pub struct Accepted {
    pub stream: std::net::TcpStream,
    pub peer: SocketAddr,
    pub _open: TaskTrackerToken,
}

/// The connection that a request came on. It counts as open for as long as this lasts.
pub struct Downstream {
    pub worker: Rc<Worker>,
    /// The peer's IP address.
    pub address: HeaderValue,
    pub calls: Arc<Calls>,
    _open: TaskTrackerToken,
}

/// Runs hyper's tasks on the thread that they belong to.
#[derive(Clone, Copy)]
pub struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

pub async fn serve(worker: Rc<Worker>, accepted: Accepted) {
    let stream = TcpStream::from_std(accepted.stream);
    let Ok(stream) = stream.and_then(|it| Socket::new(it, Peer::Client)) else {
        return;
    };
    let Ok(address) = accepted.peer.ip().to_canonical().to_string().try_into() else { return };
    let open = accepted._open;
    let Some(tls) = &worker.shared.tls else { return speak(stream, worker, address, open).await };
    match timeout(HANDSHAKE_TIMEOUT, Box::pin(tls.accept(stream))).await {
        Ok(Ok(stream)) => Box::pin(speak(stream, worker, address, open)).await,
        Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
        Err(_) => tracing::debug!("a TLS handshake timed out"),
    }
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    worker: Rc<Worker>,
    address: HeaderValue,
    _open: TaskTrackerToken,
) {
    let stream = Watched::new(stream, HEADER_TIMEOUT);
    let (calls, stop) = (stream.calls(), worker.shared.stop.clone());
    let downstream = Rc::new(Downstream { worker, address, calls: Arc::clone(&calls), _open });

    // hyper hides a `Content-Length` that stands beside `Transfer-Encoding`, so the bytes of each
    // request's head are kept for `hop::accept` to look at.
    let raw_head = Arc::new(Mutex::new(Vec::new()));
    let recording = Arc::clone(&raw_head);
    let stream = InspectReader::new(stream, move |bytes| {
        let mut head = recording.lock().unwrap_or_else(PoisonError::into_inner);
        if calls.are_over() && head.len() < MAX_HEAD_BYTES {
            head.extend_from_slice(bytes);
        }
    });

    let service = service_fn(move |request: Request<Incoming>| {
        // A call lasts until both its bodies have ended, in whichever order.
        let (call, downstream) = (Rc::new(downstream.calls.begin()), Rc::clone(&downstream));
        let mut request = request.map(|it| body::holding(it, Rc::clone(&call)));
        let head = std::mem::take(&mut *raw_head.lock().unwrap_or_else(PoisonError::into_inner));
        let own_answer = hop::accept(&mut request, &head, &downstream);
        async move {
            let response = match own_answer {
                Some(response) => response,
                None => exchange::handle(request, downstream).await,
            };
            Ok::<_, Infallible>(response.map(|it| body::holding(it, call)))
        }
    });
    let builder = builder();
    let mut connection =
        pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let result = tokio::select! {
        biased;
        result = connection.as_mut() => result,
        () = stop.child_token().cancelled_owned() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = result {
        tracing::debug!(%error, "a connection failed");
    }
}

fn builder() -> auto::Builder<LocalExecutor> {
    let mut builder = auto::Builder::new(LocalExecutor);
    builder
        .http1()
        .timer(TokioTimer::new())
        // This timer also runs between requests, so the short one for a head is in `Watched`.
        .header_read_timeout(IDLE_TIMEOUT)
        .preserve_header_case(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_TIMEOUT)
        .keep_alive_timeout(PING_TIMEOUT)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS)
        // A gateway's connection carries many clients, and their hang-ups must not close it.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_send_buf_size(MAX_HEAD_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        // Uploads that the service does not read must leave room for all the others.
        .initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS);
    builder
}
