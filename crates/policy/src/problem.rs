//! The filter's own refusals, as RFC 9457 problems. This is the one place that maps them to HTTP.

mod errors;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::time::Duration;

use ledger_protocol::{Difference, RecordId};
use serde::Serialize;

use crate::peer::TokenFailure;
pub use crate::problem_code::Code;
use crate::reply::Reply;
use crate::settings::Errors;

const RETRY_LATER: &str =
    "This attempt did not run. Wait for Retry-After, then retry with the same key.";

/// A refusal. Its detail tells the client what to do next, and never quotes the request.
#[derive(Clone, Debug)]
pub struct Problem {
    pub code: Code,
    /// In place of the code's own title, where that would not be true.
    title: Option<&'static str>,
    detail: Cow<'static, str>,
    original_status: Option<u16>,
    /// For how many seconds a retry would be in vain, where that is known.
    pub retry_after: Option<u64>,
}

#[derive(Serialize)]
struct Document<'a> {
    r#type: String,
    title: &'a str,
    status: u16,
    code: &'a str,
    detail: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    original_status: Option<u16>,
    error: Error<'a>,
}

/// The problem once more, in the shape that many SDKs expect. Stripe's SDK for Node takes any body
/// without this member for a success, whatever its status.
#[derive(Serialize)]
struct Error<'a> {
    r#type: &'a str,
    code: &'a str,
    message: String,
}

impl Problem {
    pub const SCOPE_MISSING: Self = Self::fixed(
        Code::ScopeMissing,
        "Keys on this route belong to a caller. Send the request again with your credentials.",
    );
    pub const ONLY_A_CERTIFICATE: Self = Self::fixed(
        Code::ScopeMissing,
        "Keys on this route belong to a caller. Send the request again with your credentials. A \
         client certificate counts only if the service's operator lists mtls in scope.sources.",
    );
    pub const NOT_REPLAYABLE: Self = Self::fixed(
        Code::RequestUnsupported,
        "This route cannot replay a gRPC call or a protocol upgrade. Send an ordinary request, or \
         have the service's operator change this route.",
    );
    pub const NOT_UNARY: Self = Self::fixed(
        Code::RequestUnsupported,
        "This attempt did not run. A protected gRPC call has exactly one message.",
    );
    pub const PATH_TOO_INVOLVED: Self = Self::fixed(
        Code::RequestUnsupported,
        "Send a shorter path, or one without dot segments, semicolons, backslashes or escapes.",
    );
    pub const HOST_UNUSABLE: Self = Self::fixed(
        Code::RequestUnsupported,
        "This attempt did not run. Send a Host header that is not empty and has no user name.",
    );
    pub const REQUEST_TIMEOUT: Self =
        Self::fixed(Code::RequestTimeout, "This attempt did not run. Retry with the same key.");
    pub const IN_FLIGHT: Self =
        Self::fixed(Code::InFlight, "Wait for Retry-After, then retry with the same key.");
    const NO_EFFECT_YET: Self = Self::unsettled(
        "An earlier attempt has had no effect so far, but may still have one. Wait for \
         Retry-After, then retry with the same key.",
    );
    pub const LOOKUP_FAILED: Self = Self::unsettled(
        "The service could not be asked just now what became of an earlier attempt. Wait for \
         Retry-After, then retry with the same key.",
    );
    pub const DUPLICATE: Self = Self::fixed(
        Code::Duplicate,
        "It was not run again. Use a new key only if you mean a new operation.",
    );
    pub const SIGNED_AGAIN: Self = Self::fixed(
        Code::Duplicate,
        "It was not run again, and its response is only for a retry with the same signature. Do \
         not retry with a new key; look the result up by other means.",
    );
    pub const OTHER_SENDER: Self = Self::fixed(
        Code::OtherCaller,
        "This event was delivered before with other credentials in Authorization, and was not run \
         again. If the sender's password or token changes, the receiver's operator can add \
         header:authorization to scope.compare_except.",
    );
    pub const KEY_EXPIRED: Self = Self::fixed(
        Code::KeyExpired,
        "This attempt did not run, but an earlier one may have. Look the result up by other means \
         before you use a new key.",
    );
    pub const OUTCOME_UNKNOWN: Self = Self::fixed(
        Code::OutcomeUnknown,
        "It may have taken effect. Do not retry with a new key. Check the result by other means, \
         or give the record id to the service's operator.",
    );
    pub const MISMATCH: Self = Self::fixed(
        Code::FingerprintMismatch,
        "To retry, send the first request unchanged. For a new operation, use a new key.",
    );
    pub const BACKEND_FAILED: Self = Self::fixed(
        Code::BackendFailed,
        "The request may have taken effect. Do not retry with a new key; retrying with the same \
         key is safe.",
    );
    pub const LEDGER_UNAVAILABLE: Self = Self::fixed(Code::LedgerUnavailable, RETRY_LATER);
    pub const OVERLOADED: Self = Self::fixed(Code::Overloaded, RETRY_LATER);
    pub const UNREACHABLE: Self =
        Self::titled(Code::Overloaded, Some("The service cannot be reached"), RETRY_LATER);

    const fn titled(code: Code, title: Option<&'static str>, detail: &'static str) -> Self {
        Self {
            code,
            title,
            detail: Cow::Borrowed(detail),
            original_status: None,
            retry_after: None,
        }
    }

    const fn fixed(code: Code, detail: &'static str) -> Self {
        Self::titled(code, None, detail)
    }

    /// It has the code that clients retry on, although nothing is known to be running.
    const fn unsettled(detail: &'static str) -> Self {
        Self::titled(Code::InFlight, Some("An earlier attempt is not settled yet"), detail)
    }

    pub(crate) fn new(code: Code, detail: String) -> Self {
        Self { code, title: None, detail: detail.into(), original_status: None, retry_after: None }
    }

    /// `place` completes the sentence "Send a key ...".
    pub fn key_missing(place: &str) -> Self {
        let detail = format!("Send a key {place}: unique to this operation, the same on a retry.");
        Self::new(Code::KeyMissing, detail)
    }

    /// The first request has run or may have, so no detail invites a new key.
    pub fn other_caller(difference: Difference) -> Self {
        let detail = match difference {
            Difference::Credential => {
                "This request was sent before with other credentials, and was not run again. Retry \
                 with those, or look the result up by other means. A renewed token gets the \
                 response only if the service's operator names callers by something that lasts, in \
                 scope.sources."
            }
            Difference::Names => {
                "This request was sent before with other credentials, or for another user or \
                 tenant, and was not run. Retry with the first attempt's headers, or use a key of \
                 your own. The service's operator can give each tenant its own keys with \
                 scope.with, or stop comparing a header with scope.compare_except."
            }
            Difference::Cookies => {
                "This request was sent before, and only its cookies differ. They may be other \
                 credentials, so it was not run. Retry with the first attempt's cookies, or look \
                 the result up by other means. The service's operator can list a cookie that \
                 changes in fingerprint.ignore_cookies."
            }
        };
        Self::fixed(Code::OtherCaller, detail)
    }

    pub fn of_token(failure: TokenFailure) -> Self {
        match failure {
            TokenFailure::Invalid(cause) => {
                let detail = format!(
                    "This attempt did not run, because {cause}. Retry with a valid token and the \
                     same key."
                );
                Self::new(Code::TokenInvalid, detail)
            }
            TokenFailure::NoKeys => Self::fixed(Code::JwksUnavailable, RETRY_LATER),
        }
    }

    pub fn request_too_large(limit: usize) -> Self {
        let detail = format!("This attempt did not run. Send a body of at most {limit} bytes.");
        Self::new(Code::RequestTooLarge, detail)
    }

    pub fn unpacks_too_large(limit: usize) -> Self {
        let detail = format!(
            "This attempt did not run. Send a body of at most {limit} bytes once decompressed."
        );
        Self::new(Code::RequestTooLarge, detail)
    }

    pub fn value_too_large(pointer: &str, limit: usize) -> Self {
        let detail = format!("This attempt did not run. Send at most {limit} bytes at {pointer}.");
        Self::new(Code::RequestTooLarge, detail)
    }

    /// An attempt that was lost has had no effect so far, and may have one for the time `left`.
    pub fn too_early(left: Duration) -> Self {
        let seconds = left.as_secs() + u64::from(left.subsec_nanos() > 0);
        Self { retry_after: Some(seconds.max(1)), ..Self::NO_EFFECT_YET }
    }

    pub fn misconfigured(cause: &str) -> Self {
        Self::new(Code::Misconfigured, format!("Tell the service's operator: {cause}."))
    }

    pub fn response_not_stored(status: u16) -> Self {
        let detail = format!(
            "It was answered with status {status}. Do not retry with a new key; look the result \
             up by other means."
        );
        Self { original_status: Some(status), ..Self::new(Code::ResponseNotStored, detail) }
    }

    /// The answer where no route's [`Errors`] apply.
    pub fn reply(&self, record: Option<&RecordId>) -> Reply {
        Errors::default().reply(self, record)
    }

    fn title(&self) -> &'static str {
        self.title.unwrap_or(self.code.parts().2)
    }

    /// The title and the detail, for a protocol that has room for one line.
    pub fn summary(&self) -> String {
        format!("{}. {}", self.title(), self.detail)
    }

    fn document(&self, status: u16, record: Option<String>) -> Vec<u8> {
        let (code, usual_status, _) = self.code.parts();
        let kind = if usual_status < 500 { "idempotency_error" } else { "api_error" };
        let document = Document {
            r#type: format!("urn:idempotency:{code}"),
            title: self.title(),
            status,
            code,
            detail: &self.detail,
            record,
            original_status: self.original_status,
            error: Error { r#type: kind, code, message: self.summary() },
        };
        serde_json::to_vec(&document).unwrap_or_default()
    }
}
