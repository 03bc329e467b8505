//! The calls that the engine asks for. Each is a task of its own, so it outlives any client.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use engine::{Call, CallEnd, Event, Fate, LedgerError, LedgerHttp, StreamId};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use ledger_protocol::limits::{MAX_BATCH_BYTES, MAX_BODY_BYTES};
use ledger_protocol::{Operation, Outcome};
use ledger_service::http::Service;
use policy::config::Ledger;
use policy::headers::Headers;
use tokio::time::{Instant, timeout, timeout_at};

use crate::body::Body;
use crate::client::{Failure, Pool};
use crate::driver::Driver;
use crate::message;
use crate::worker::LedgerPlace;

pub enum LedgerClient {
    Inside { service: Arc<Service>, timeout: Duration },
    Remote { pool: Rc<Pool>, http: LedgerHttp },
}

/// Sends a protected request, and shows the engine its response as it comes.
pub async fn backend(driver: Rc<Driver>, stream: StreamId, call: Box<Call>) {
    let deadline = Instant::now() + call.timeout;
    let tell = |event: Event<'_>| driver.tell(stream, event);
    let (head, mut body) = match send(&driver.upstream, *call, deadline).await {
        Ok(response) => response,
        Err(failure) => {
            let (fate, end) = unanswered(failure);
            return tell(Event::CallEnded(fate, end));
        }
    };
    // Most responses come in one piece, and then their client gets them in one write.
    let first = body.frame().now_or_never();
    let data = match &first {
        Some(Some(Ok(frame))) if body.is_end_stream() => frame.data_ref().cloned(),
        Some(None) => Some(Bytes::new()),
        _ => None,
    };
    if let Some(body) = data {
        return tell(Event::CallEnded(Fate::Answered, CallEnd::Response { headers: head, body }));
    }

    tell(Event::ResponseHead(Fate::Answered, &head));
    let relay = async {
        let mut next = match first {
            Some(first) => first,
            None => body.frame().await,
        };
        while let Some(frame) = next {
            show_frame(&frame.map_err(Failure::lost)?, tell);
            next = body.frame().await;
        }
        Ok(())
    };
    match timeout_at(deadline, relay).await.unwrap_or(Err(Failure::TimedOut)) {
        Ok(()) => tell(Event::ResponseEnd),
        Err(failure) => {
            driver.with_engine(|engine, now| {
                engine.warn(&format!("a response broke off: {failure}"), now);
            });
            let (fate, end) = unanswered(failure);
            tell(Event::CallEnded(fate, end));
        }
    }
}

/// Shows the engine one frame of a response's body.
pub fn show_frame(frame: &Frame<Bytes>, tell: impl Fn(Event<'_>)) {
    if let Some(chunk) = frame.data_ref() {
        tell(Event::ResponseChunk(chunk));
    } else if let Some(trailers) = frame.trailers_ref() {
        tell(Event::ResponseTrailers(&message::response_trailers(trailers)));
    }
}

pub async fn lookup(driver: Rc<Driver>, id: u64, call: Box<Call>) {
    let (fate, end) = match fetch(&driver.upstream, *call, MAX_BODY_BYTES).await {
        Ok((headers, body)) => (Fate::Answered, CallEnd::Response { headers, body }),
        Err(failure) => unanswered(failure),
    };
    driver.with_engine(|engine, now| engine.lookup_ended(id, &fate, end, now));
}

pub async fn ledger(driver: Rc<Driver>, id: u64, operations: Vec<Operation>) {
    let answer = driver.ledger.run(operations).await;
    driver.with_engine(|engine, now| engine.ledger_call_ended(id, answer, now));
}

impl LedgerClient {
    pub fn new(place: &LedgerPlace, settings: &Ledger) -> Self {
        match place {
            LedgerPlace::Inside(service) => {
                Self::Inside { service: Arc::clone(service), timeout: settings.timeout }
            }
            LedgerPlace::Remote(origin) => Self::Remote {
                pool: Pool::for_ledger(Arc::clone(origin)),
                http: LedgerHttp::new(settings),
            },
        }
    }

    async fn run(&self, operations: Vec<Operation>) -> Result<Vec<Outcome>, LedgerError> {
        let timed_out = || LedgerError::TimedOut("ledger.timeout passed".into());
        match self {
            Self::Inside { service, timeout: limit } => {
                let checked = operations.into_iter().map(|it| it.validate().map(|()| it));
                let (service, items) = (Arc::clone(service), checked.collect());
                let mut work = Box::pin(async move { service.ledger.execute(items).await });
                match timeout(*limit, &mut work).await {
                    Ok(answers) => Ok(answers.outcomes),
                    Err(_) => {
                        // The ledger counts and logs the operations only when they end.
                        tokio::task::spawn_local(work);
                        Err(timed_out())
                    }
                }
            }
            Self::Remote { pool, http } => {
                match fetch(pool, http.request(&operations), 2 * MAX_BATCH_BYTES).await {
                    Ok((headers, body)) => http.read(CallEnd::Response { headers, body }),
                    Err(Failure::TimedOut) => Err(timed_out()),
                    Err(failure) => Err(LedgerError::Failed(failure.to_string())),
                }
            }
        }
    }
}

/// Makes a call and reads its response, up to the chunk that takes the body past `limit` bytes.
pub async fn fetch(pool: &Rc<Pool>, call: Call, limit: usize) -> Result<(Headers, Bytes), Failure> {
    let deadline = Instant::now() + call.timeout;
    let (mut head, mut body) = send(pool, call, deadline).await?;
    let read = async {
        let mut bytes = Vec::new();
        while bytes.len() <= limit
            && let Some(frame) = body.frame().await
        {
            let frame = frame.map_err(Failure::lost)?;
            if let Some(trailers) = frame.trailers_ref() {
                head.0.extend(message::response_trailers(trailers).0);
            }
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        Ok((head, bytes.into()))
    };
    timeout_at(deadline, read).await.unwrap_or(Err(Failure::TimedOut))
}

async fn send(pool: &Rc<Pool>, call: Call, deadline: Instant) -> Result<(Headers, Body), Failure> {
    let request = message::request(call).map_err(|error| Failure::Unsent(error.to_string()))?;
    let (head, body) = pool.send(request, deadline).await?.into_parts();
    Ok((message::response_head(&head), body))
}

/// How the engine is told of a request to the service that got no whole response.
pub fn unanswered(failure: Failure) -> (Fate, CallEnd) {
    match failure {
        Failure::Unsent(cause) => {
            (Fate::NeverSent, CallEnd::Unreachable(format!("cannot reach the service: {cause}")))
        }
        Failure::Lost(_) | Failure::TimedOut => (Fate::Lost(failure.to_string()), CallEnd::Reset),
    }
}
