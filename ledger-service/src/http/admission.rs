//! Lets a call in, or refuses it at once: by its token, the calls in progress and the memory that
//! their bodies hold.

use std::sync::{Arc, PoisonError, RwLockReadGuard};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::HeaderMap;
use bytes::Bytes;
use http_body_util::BodyExt;
use ledger_protocol::{Invalid, Operation};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::{Code, Problem};
use super::{Role, Service, Tokens, browser};
use crate::ledger::Answers;

/// How long a caller may take to send a body.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Admission {
    max_calls: u16,
    calls: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
}

/// A call's share of the limits. It is held until the work ends, even if the caller leaves.
pub struct Permit {
    /// The name of the caller's token.
    pub holder: Arc<str>,
    _call: OwnedSemaphorePermit,
    _body: OwnedSemaphorePermit,
}

impl Admission {
    pub fn new(max_calls: u16, body_bytes: usize) -> Self {
        let calls = Semaphore::new(max_calls.into()).into();
        Self { max_calls, calls, body_bytes: Semaphore::new(body_bytes).into() }
    }

    /// Waits for the work in progress, including that of callers who have left.
    pub async fn idle(&self) {
        let _ = self.calls.acquire_many(self.max_calls.into()).await;
    }

    async fn read(
        &self,
        holder: Arc<str>,
        mut body: Body,
        limit: usize,
    ) -> Result<(Bytes, Permit), Problem> {
        let too_large =
            || Problem::new(Code::TooLarge, format!("a body has at most {limit} bytes"));
        let take = |from: &Arc<Semaphore>, count: usize, what| {
            let permit = Arc::clone(from).try_acquire_many_owned(count as u32);
            permit.map_err(|_| Problem::new(Code::Overloaded, format!("too many {what} at once")))
        };
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > limit {
            return Err(too_large());
        }
        let call = take(&self.calls, 1, "calls")?;
        let mut memory = take(&self.body_bytes, declared, "large bodies")?;
        let mut bytes = Vec::with_capacity(declared);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(Problem::invalid)?.into_data() else { continue };
            let size = bytes.len() + data.len();
            if size > limit {
                return Err(too_large());
            }
            if size > memory.num_permits() {
                memory.merge(take(&self.body_bytes, size - memory.num_permits(), "large bodies")?);
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes.into(), Permit { holder, _call: call, _body: memory }))
    }
}

impl Service {
    pub(super) fn tokens(&self) -> RwLockReadGuard<'_, Tokens> {
        self.tokens.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn authorize(&self, role: Role, headers: &HeaderMap) -> Result<Arc<str>, Problem> {
        let holder = self.tokens().check(role, headers);
        let holder = holder.and_then(|holder| browser::check_origin(headers).map(|()| holder));
        holder.inspect_err(|problem| self.count_refusal(problem))
    }

    /// Checks the caller's token, and only then reads a body of at most `limit` bytes.
    pub(super) async fn admit(
        &self,
        role: Role,
        request: Request,
        limit: usize,
    ) -> Result<(Bytes, Permit), Problem> {
        let holder = self.authorize(role, request.headers())?;
        let read = self.admission.read(holder, request.into_body(), limit);
        let late = |_| Err(Problem::new(Code::Timeout, "the body did not arrive within 30 s"));
        let admitted = tokio::time::timeout(BODY_TIMEOUT, read).await.unwrap_or_else(late);
        admitted.inspect_err(|problem| self.count_refusal(problem))
    }

    pub(super) fn count_refusal(&self, problem: &Problem) {
        self.ledger.metrics().refusals.get_or_create(&[("code", problem.code.parts().1)]).inc();
    }

    pub(super) async fn execute(
        self: Arc<Self>,
        items: Vec<Result<Operation, Invalid>>,
        permit: Permit,
    ) -> Result<Answers, Problem> {
        to_the_end(permit, async move { self.ledger.execute(items).await }).await
    }
}

/// Runs `work` in a task of its own, because a handler is dropped when its client leaves.
pub async fn to_the_end<T: Send + 'static>(
    permit: Permit,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, Problem> {
    let task = tokio::spawn(async move {
        let _ticket = permit;
        work.await
    });
    task.await.map_err(|error| Problem::new(Code::Unavailable, error))
}
