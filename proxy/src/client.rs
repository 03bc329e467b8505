//! The proxy as an HTTP client: one thread's connections to one server.
//!
//! Invariant: a request is sent at most once. It moves to another connection only if hyper hands it
//! back, which hyper does only before it has written any of it.

mod origin;

use std::cell::RefCell;
use std::error::Error;
use std::fmt;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Body as _;
use hyper::client::conn::http1;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, HOST, HeaderValue, TE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::{Request, Response, StatusCode, Uri, Version};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

pub use self::origin::Origin;
use self::origin::{Http2, Sender};
use crate::body::{self, Body};
use crate::hop;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A request that meets a connection as the service closes it has an unknown outcome. So the proxy
/// closes first: Gunicorn keeps a connection for two seconds, and Node and Uvicorn for five.
const SERVICE_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const LEDGER_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Pool {
    origin: Arc<Origin>,
    idle_timeout: Duration,
    /// The connections that carry no request, with the latest last.
    http1: RefCell<Vec<Idle<http1::SendRequest<Body>>>>,
    /// Each request holds a clone of its connection, so the count of clones is its load.
    http2: RefCell<Vec<Idle<Rc<Http2>>>>,
    /// Requests that arrive together wait for one HTTP/2 connection, and do not each open their own.
    connecting: Mutex<()>,
}

struct Idle<T> {
    sender: T,
    since: Instant,
}

/// A connection that carries a request. It goes back to its pool when the response is dropped.
struct Lease {
    pool: Rc<Pool>,
    sender: Option<Sender>,
    /// The server may have counted the connection as idle ever since, because the rest of its
    /// response can wait in the sockets for a slow client.
    answered_at: Instant,
}

/// Why a request has no response. No cause quotes the request.
pub enum Failure {
    /// It reached nothing that could act on it.
    Unsent(String),
    Lost(String),
    TimedOut,
}

impl Pool {
    pub fn for_service(origin: Arc<Origin>) -> Rc<Self> {
        Self::new(origin, SERVICE_IDLE_TIMEOUT)
    }

    pub fn for_ledger(origin: Arc<Origin>) -> Rc<Self> {
        Self::new(origin, LEDGER_IDLE_TIMEOUT)
    }

    fn new(origin: Arc<Origin>, idle_timeout: Duration) -> Rc<Self> {
        let (http1, http2, connecting) = Default::default();
        let pool = Rc::new(Self { origin, idle_timeout, http1, http2, connecting });
        tokio::task::spawn_local(close_idle_connections(Rc::downgrade(&pool), idle_timeout));
        pool
    }

    /// Sends a request that has its authority in `Host`, and waits for the head of its response.
    pub async fn send(
        self: &Rc<Self>,
        mut request: Request<Body>,
        deadline: Instant,
    ) -> Result<Response<Body>, Failure> {
        let wants_upgrade = request.headers().contains_key(UPGRADE);
        loop {
            let reused = self.reuse(wants_upgrade);
            let is_new = reused.is_none();
            let mut sender = match reused {
                Some(sender) => sender,
                None => Box::pin(self.connect(wants_upgrade, deadline)).await?,
            };
            let sent = match &mut sender {
                Sender::Http1(sender) => {
                    timeout_at(deadline, sender.try_send_request(for_http1(request))).await
                }
                Sender::Http2(sender) => {
                    let request = for_http2(request, &self.origin)?;
                    timeout_at(deadline, sender.sender.clone().try_send_request(request)).await
                }
            };
            match sent.map_err(|_| Failure::TimedOut)? {
                Ok(response) => {
                    let (mut head, body) = response.into_parts();
                    if head.status == StatusCode::SWITCHING_PROTOCOLS && !wants_upgrade {
                        return Err(Failure::Lost("it switched protocols unasked".into()));
                    }
                    hop::accept_response(head.status, &mut head.headers)
                        .map_err(|cause| Failure::Lost(cause.into()))?;
                    head.version = Version::HTTP_11;
                    let (pool, answered_at) = (Rc::clone(self), Instant::now());
                    let lease = Lease { pool, sender: Some(sender), answered_at };
                    return Ok(Response::from_parts(head, body::holding(body, lease)));
                }
                Err(mut error) => match error.take_message() {
                    Some(_) if is_new => return Err(Failure::Unsent(causes(&error.into_error()))),
                    Some(unsent) => request = unsent,
                    None => return Err(Failure::of(&error.into_error())),
                },
            }
        }
    }

    /// An upgrade needs HTTP/1.1. Any other request gets it only if that is what the server speaks.
    fn reuse(&self, wants_upgrade: bool) -> Option<Sender> {
        if !wants_upgrade && self.origin.speaks_http2() {
            let connections = self.http2.borrow();
            let has_room =
                |it: &&Idle<Rc<Http2>>| Rc::strong_count(&it.sender) <= (it.sender.max_streams)();
            return Some(Sender::Http2(Rc::clone(&connections.iter().find(has_room)?.sender)));
        }
        let mut idle = self.http1.borrow_mut();
        // A connection may still be sending a body that the server has answered without reading.
        let latest = idle.iter().rposition(|it| it.sender.is_ready())?;
        let Idle { sender, since } = idle.remove(latest);
        (since.elapsed() < self.idle_timeout).then_some(Sender::Http1(sender))
    }

    async fn connect(&self, wants_upgrade: bool, deadline: Instant) -> Result<Sender, Failure> {
        let connect = async {
            let mut _turn = None;
            if !wants_upgrade && self.origin.speaks_http2() {
                _turn = Some(self.connecting.lock().await);
                if let Some(sender) = self.reuse(wants_upgrade) {
                    return Ok(sender);
                }
            }
            let sender = self.origin.connect(wants_upgrade).await?;
            if let Sender::Http2(sender) = &sender {
                let idle = Idle { sender: Rc::clone(sender), since: Instant::now() };
                self.http2.borrow_mut().push(idle);
            }
            anyhow::Ok(sender)
        };
        match timeout_at(deadline.min(Instant::now() + CONNECT_TIMEOUT), connect).await {
            Ok(connected) => connected.map_err(|error| Failure::Unsent(format!("{error:#}"))),
            Err(_) => Err(Failure::Unsent("connecting took too long".into())),
        }
    }
}

/// Dropping the last sender closes a connection, once it has finished what it carries.
async fn close_idle_connections(pool: Weak<Pool>, idle_timeout: Duration) {
    loop {
        sleep(idle_timeout / 4).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.http1.borrow_mut().retain(|it| it.since.elapsed() < idle_timeout);
        pool.http2.borrow_mut().retain_mut(|it| {
            if Rc::strong_count(&it.sender) > 1 {
                it.since = Instant::now();
            }
            it.since.elapsed() < idle_timeout
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(Sender::Http1(sender)) = self.sender.take()
            && !sender.is_closed()
        {
            self.pool.http1.borrow_mut().push(Idle { sender, since: self.answered_at });
        }
    }
}

/// This and [`for_http2`] each undo the other, since a request that is handed back may meet either.
fn for_http1(mut request: Request<Body>) -> Request<Body> {
    if let (Some(authority), Some(path)) =
        (request.uri().authority(), request.uri().path_and_query())
    {
        let (host, path) = (HeaderValue::try_from(authority.as_str()), path.clone());
        request.headers_mut().extend(host.ok().map(|host| (HOST, host)));
        *request.uri_mut() = path.into();
    }
    *request.version_mut() = Version::HTTP_11;
    let (size, has_body) = (request.body().size_hint().exact(), !request.body().is_end_stream());
    let headers = request.headers_mut();
    // hyper would take a GET of unknown length for one without a body.
    if has_body && size.is_none() {
        headers.remove(CONTENT_LENGTH);
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let options = match (headers.contains_key(UPGRADE), headers.contains_key(TE)) {
        (true, true) => "upgrade, te",
        (true, false) => "upgrade",
        (false, true) => "te",
        (false, false) => return request,
    };
    headers.insert(CONNECTION, HeaderValue::from_static(options));
    request
}

fn for_http2(mut request: Request<Body>, origin: &Origin) -> Result<Request<Body>, Failure> {
    *request.version_mut() = Version::HTTP_2;
    request.headers_mut().remove(CONNECTION);
    if let Some(host) = request.headers_mut().remove(HOST) {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::builder().scheme(origin.scheme()).authority(host.as_bytes());
        let uri = uri.path_and_query(path).build();
        *request.uri_mut() = uri.map_err(|error| Failure::Unsent(error.to_string()))?;
    }
    Ok(request)
}

impl Failure {
    /// An HTTP/2 server says of a stream that it has not processed it by refusing it, or by leaving
    /// it out of a GOAWAY. h2 gives the GOAWAY as the error of just those streams.
    fn of(error: &hyper::Error) -> Self {
        let http2 = error.source().and_then(|source| source.downcast_ref::<h2::Error>());
        let is_unprocessed = http2.filter(|it| it.is_remote()).is_some_and(|it| {
            let reason =
                if it.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
            it.reason() == Some(reason)
        });
        if is_unprocessed { Self::Unsent(causes(error)) } else { Self::Lost(causes(error)) }
    }

    pub fn lost(error: body::Error) -> Self {
        Self::Lost(causes(&*error))
    }
}

/// An error with its causes, as one line that is fit to be logged and stored.
fn causes(error: &(dyn Error + 'static)) -> String {
    let texts: Vec<_> = anyhow::Chain::new(error).map(ToString::to_string).collect();
    engine::note(texts.join(": ").as_bytes())
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsent(cause) | Self::Lost(cause) => f.write_str(cause),
            Self::TimedOut => f.write_str("the time for the call has passed"),
        }
    }
}
