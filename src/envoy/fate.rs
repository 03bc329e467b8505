//! Reads the [`Fate`] of a forwarded request from Envoy's attributes and from its wording.
//!
//! The wording is that of `ResponseCodeDetailValues` in `envoy/stream_info/stream_info.h`, and of
//! `resetReasonToString` in `source/common/http/utility.cc`.
//!
//! Invariant: a request counts as never sent only if Envoy says so. Wording that is not known here
//! proves nothing.

#[cfg(test)]
mod tests;

use engine::{CallEnd, Fate, note};
use policy::declared::Declared;
use policy::headers::Headers;
use policy::reply::LOCAL_REPLY;

use super::Properties;

/// The inner listener says in this header how many redirects it has followed on its own.
const REDIRECTED: &str = "idempotency-redirected";
/// The inner listener says in this header why it has refused to route a call.
const MISCONFIGURED: &str = "idempotency-misconfigured";
/// The headers with which the inner listener describes a response. No client gets them.
pub(super) const MARKS: [&str; 2] = [LOCAL_REPLY, REDIRECTED];

/// Why a first attempt can fail before it has a connection.
const NOT_CONNECTED: [&str; 4] =
    ["local connection failure", "remote connection failure", "connection timeout", "overflow"];
/// With this HTTP/2 promises that a stream was not processed. A GOAWAY does so for the streams past it.
const REFUSED_STREAM: &str = "remote refused stream reset";

/// The details begin with one of these when a filter of Envoy's own has refused the request.
const REFUSALS: [&str; 12] = [
    "cluster_not_found",
    "csrf_",
    "direct_response",
    "ext_authz_",
    "fault_filter_abort",
    "jwt_authn_",
    "local_rate_limited",
    "maintenance_mode",
    "rate_limiter_error",
    "rbac_",
    "request_rate_limited",
    "route_not_found",
];

/// The way that the filter's own call takes to the backend.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CallPath {
    Direct,
    /// It may pass an inner listener, which marks the responses that it makes itself.
    ThroughListener,
}

/// What Envoy says of a stream that the backend did not answer.
struct StreamInfo<'a> {
    /// There is no status if the client left first.
    status: Option<u16>,
    attempts: Option<u64>,
    /// Whether Envoy shows that the request was still waiting for a connection.
    queued: bool,
    details: &'a str,
}

/// For a response that comes back along the filter chain.
pub(super) fn of_response(headers: &Headers, host: &dyn Properties) -> Fate {
    let details = host.property(&["response", "code_details"]).unwrap_or_default();
    if details == b"via_upstream" {
        return Fate::Answered;
    }
    of_stream(headers.number(":status"), &String::from_utf8_lossy(&details), host)
}

/// For an inline request whose stream ended before any response.
pub(super) fn of_hang_up(host: &dyn Properties) -> Fate {
    of_stream(None, "the client left before the response", host)
}

fn of_stream(status: Option<u16>, details: &str, host: &dyn Properties) -> Fate {
    // Envoy learns its own address when the pool gives the request a connection, but only over IP.
    let has = |name| host.property(&["upstream", name]).is_some();
    let queued = has("port") && !has("local_address") && !has("cx_pool_ready_duration");
    StreamInfo { status, attempts: attempts(host), queued, details }.fate()
}

/// For the filter's own call. This removes the inner listener's marks from the response, and replaces
/// the response in which that listener says that it is misconfigured.
pub(super) fn of_call(end: &mut CallEnd, path: CallPath) -> Fate {
    let (headers, body) = match end {
        CallEnd::Response { headers, body } => (headers, body),
        CallEnd::Reset => {
            return Fate::Lost("the response was cut off, reset or over 32 MiB".into());
        }
        CallEnd::NotSent
        | CallEnd::NoRoom
        | CallEnd::Unreachable(_)
        | CallEnd::Misconfigured(_) => return Fate::NeverSent,
    };
    let status = headers.number(":status").unwrap_or_default();
    // On a direct call, only the backend can have sent a mark.
    let is_marked = path == CallPath::ThroughListener;
    let mark = headers.get(LOCAL_REPLY).filter(|_| is_marked).map(<[u8]>::to_vec);
    let was_redirected = is_marked && headers.number(REDIRECTED) > Some(0_u32);
    headers.remove_where(|name| MARKS.contains(&name));
    let fate = match &mark {
        Some(mark) => of_mark(status, &String::from_utf8_lossy(mark)),
        None => of_unmarked(status, headers, body),
    };
    // A redirect has replaced the backend's own answer, which may have said that the work was done.
    if was_redirected {
        let denies_running = Declared::in_headers(headers) == Some(Declared::NotExecuted);
        if status >= 307 || fate == Fate::NeverSent || denies_running {
            return Fate::Lost(format!("status {status} after an internal redirect"));
        }
    }
    if mark.is_some()
        && fate == Fate::NeverSent
        && let Some(cause) = headers.get(MISCONFIGURED)
    {
        *end = CallEnd::Misconfigured(note(cause));
    }
    fate
}

/// The router adds `x-envoy-upstream-service-time` to every response that came from upstream
/// (`onUpstreamHeaders` in `source/common/router/router.cc`). A failure without it is Envoy's own.
fn of_unmarked(status: u16, headers: &Headers, body: &[u8]) -> Fate {
    let is_failure = matches!(status, 408 | 500..) || headers.contains("grpc-message");
    if !is_failure || headers.contains("x-envoy-upstream-service-time") {
        return Fate::Answered;
    }
    let wording = String::from_utf8_lossy(headers.get("grpc-message").unwrap_or(body));
    // After a retry that the cluster asked for, Envoy writes "retried and the latest reset reason",
    // which does not match.
    match wording.split_once("before headers. reset reason: ") {
        Some((_, reason)) if was_refused(reason) => Fate::NeverSent,
        _ if status == 504 || wording == "upstream request timeout" => {
            Fate::Lost("forward.timeout passed".into())
        }
        _ => Fate::Lost("the detached call was reset".into()),
    }
}

/// For a lookup, whose cluster may lead through a listener wherever the filter stands. A reply that
/// the listener has marked, or has fetched from another path, does not come from the lookup.
pub(super) fn of_lookup(end: &mut CallEnd) -> Fate {
    if let CallEnd::Response { headers, .. } = end
        && (headers.contains(LOCAL_REPLY) || headers.number(REDIRECTED) > Some(0_u32))
    {
        return Fate::NeverSent;
    }
    of_call(end, CallPath::ThroughListener)
}

/// A mark reads `ATTEMPTS BYTES_SENT DETAILS`. The backend can send one too, unless the listener
/// removes it, so a mark counts only where it is what Envoy would say with that status.
fn of_mark(status: u16, mark: &str) -> Fate {
    let mut fields = mark.splitn(3, ' ');
    let mut attempts = fields.next().and_then(|text| text.parse().ok());
    let queued = fields.next() == Some("0");
    let details = fields.next().unwrap_or(mark);
    // Once bytes have been sent, only a refused stream can show that the request did not run.
    if !queued && !details.replace('_', " ").contains(REFUSED_STREAM) {
        attempts = None;
    }
    let fate = StreamInfo { status: Some(status), attempts, queued, details }.fate();
    // A filter may answer with any status, but the router fails a request with only a few.
    let could_be_envoys = match fate {
        _ if attempts == Some(0) => true,
        Fate::NeverSent => matches!(status, 408 | 503 | 504),
        Fate::Answered | Fate::Lost(_) => status >= 400,
    };
    if could_be_envoys { fate } else { Fate::Answered }
}

impl StreamInfo<'_> {
    /// This goes by the details and not by the response flags, because the router also sets `UO` when
    /// a request was sent and only its retry overflowed. After a retry, the last failure says
    /// nothing about the first.
    fn fate(&self) -> Fate {
        let Self { status, attempts, queued, details } = *self;
        let timed_out = details.contains("timeout");
        let refusal = REFUSALS.iter().any(|known| details.starts_with(known));
        let reset = details.strip_prefix("upstream_reset_before_response_started{");
        let unsent = match reset {
            Some(reason) => was_refused(&reason.replace('_', " ")),
            None => (queued && timed_out) || details == "no_healthy_upstream",
        };
        match (attempts, status) {
            (Some(0), Some(401 | 403 | 429)) => Fate::NeverSent,
            (Some(0), Some(300..)) if refusal => Fate::NeverSent,
            // A later filter that answers may have done the work, so it counts as the backend.
            (Some(0), Some(_)) if !timed_out && !details.contains("error") => Fate::Answered,
            (Some(1), Some(_)) if unsent => Fate::NeverSent,
            (Some(1), None) if queued => Fate::NeverSent,
            _ => Fate::Lost(note(details.as_bytes())),
        }
    }
}

fn was_refused(reason: &str) -> bool {
    reason.starts_with(REFUSED_STREAM)
        || NOT_CONNECTED.iter().any(|known| reason.starts_with(known))
}

pub(super) fn attempts(stream: &dyn Properties) -> Option<u64> {
    stream.number(&["upstream", "request_attempt_count"])
}
