//! Calls to a ledger over HTTP, for a host whose ledger is another process.

use ledger_protocol::{Operation, Outcome, wire};
use policy::config::Ledger;
use policy::headers::Headers;
use serde::Deserialize;

use crate::action::{Call, CallEnd, LedgerError};

pub struct LedgerHttp {
    /// Every call is this one with a body.
    empty_call: Call,
}

/// The part of the ledger's problem document that says what kind of refusal it is.
#[derive(Deserialize)]
struct Refusal {
    code: String,
}

impl LedgerHttp {
    pub fn new(ledger: &Ledger) -> Self {
        let mut headers = Headers::from_iter([
            (":method", "POST"),
            (":path", wire::BATCH_PATH),
            (":authority", &ledger.authority),
            ("content-type", wire::CONTENT_TYPE),
        ]);
        if let Some(token) = &ledger.token {
            let scheme = if ledger.token_header == wire::TOKEN_HEADER { "" } else { "Bearer " };
            headers.push(&ledger.token_header, [scheme, token.expose()].concat());
        }
        let empty_call = Call {
            cluster: ledger.cluster.clone(),
            headers,
            body: Default::default(),
            trailers: Headers::default(),
            timeout: ledger.timeout,
        };
        Self { empty_call }
    }

    pub fn request(&self, operations: &[Operation]) -> Call {
        let mut body = Vec::new();
        for operation in operations {
            wire::put_operation(&mut body, operation);
        }
        Call { body: body.into(), ..self.empty_call.clone() }
    }

    /// The outcomes in a reply, or why there are none. A reply that is wrong anywhere is trusted
    /// nowhere.
    pub fn read(&self, end: CallEnd) -> Result<Vec<Outcome>, LedgerError> {
        let failed = |cause: &str| LedgerError::Failed(cause.to_owned());
        let (headers, body) = match end {
            CallEnd::Response { headers, body } => (headers, body),
            CallEnd::Reset => return Err(failed("the call was reset")),
            CallEnd::NotSent => return Err(failed(&self.unknown_cluster())),
            CallEnd::Misconfigured(cause) | CallEnd::Unreachable(cause) => {
                return Err(failed(&cause));
            }
            CallEnd::NoRoom => return Err(failed("ledger.cluster has no healthy host or no room")),
        };
        let status = headers.number(":status").unwrap_or_default();
        if status != 200 {
            return Err(self.refusal(status, &body));
        }
        wire::read_outcomes(body)
            .and_then(|items| items.into_iter().collect())
            .map_err(|error| failed(&format!("the reply is garbled: {error}")))
    }

    fn unknown_cluster(&self) -> String {
        let cluster = &self.empty_call.cluster;
        let mut cause = format!("ledger.cluster is unknown: the proxy has no cluster {cluster}");
        if cluster.starts_with("outbound|") {
            cause +=
                "; a Sidecar resource or an exportTo may hide the ledger's service from this pod";
        }
        cause
    }

    /// A proxy on the way can refuse a call too. Only the ledger's refusals have its codes.
    fn refusal(&self, status: u16, body: &[u8]) -> LedgerError {
        let code = serde_json::from_slice::<Refusal>(body).map(|refusal| refusal.code);
        let cause = format!("status {status}");
        let advice = match (status, code.as_deref()) {
            (504, _) => return LedgerError::TimedOut(cause),
            (408 | 413 | 429, _) | (503, Ok("overloaded")) => return LedgerError::Busy(cause),
            (401 | 403, Ok("unauthorized")) => "; check ledger.token",
            (401, _) if self.empty_call.headers.contains("authorization") => {
                " from a proxy, not from the ledger; if it takes the token for a JWT, set \
                 ledger.token_header to \"idempotency-ledger-token\""
            }
            (401 | 403, _) => {
                " from a proxy, not from the ledger; its authorization policy must allow this workload"
            }
            _ => "",
        };
        LedgerError::Failed(cause + advice)
    }
}
