//! The kinds of refusal, each with its stable name and its usual status.

/// The stable `code` of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    KeyMissing,
    KeyTooLong,
    KeyMalformed,
    ScopeMissing,
    RequestUnsupported,
    TokenInvalid,
    RequestTimeout,
    InFlight,
    Duplicate,
    OtherCaller,
    OutcomeUnknown,
    ResponseNotStored,
    KeyExpired,
    RequestTooLarge,
    FingerprintMismatch,
    Misconfigured,
    BackendFailed,
    LedgerUnavailable,
    JwksUnavailable,
    Overloaded,
}

impl Code {
    pub const ALL: [Self; 20] = [
        Self::KeyMissing,
        Self::KeyTooLong,
        Self::KeyMalformed,
        Self::ScopeMissing,
        Self::RequestUnsupported,
        Self::TokenInvalid,
        Self::RequestTimeout,
        Self::InFlight,
        Self::Duplicate,
        Self::OtherCaller,
        Self::OutcomeUnknown,
        Self::ResponseNotStored,
        Self::KeyExpired,
        Self::RequestTooLarge,
        Self::FingerprintMismatch,
        Self::Misconfigured,
        Self::BackendFailed,
        Self::LedgerUnavailable,
        Self::JwksUnavailable,
        Self::Overloaded,
    ];

    pub fn name(self) -> &'static str {
        self.parts().0
    }

    /// The status, unless a route's `errors` give another.
    pub fn status(self) -> u16 {
        self.parts().1
    }

    /// The name, status and title.
    pub(crate) fn parts(self) -> (&'static str, u16, &'static str) {
        match self {
            Self::KeyMissing => ("key-missing", 400, "An idempotency key is required"),
            Self::KeyTooLong => ("key-too-long", 400, "The idempotency key is too long"),
            Self::KeyMalformed => ("key-malformed", 400, "The idempotency key is malformed"),
            Self::ScopeMissing => ("scope-missing", 400, "The caller is not identified"),
            Self::RequestUnsupported => {
                ("request-unsupported", 400, "This kind of request cannot be protected")
            }
            Self::TokenInvalid => ("token-invalid", 401, "The bearer token is not valid"),
            Self::RequestTimeout => ("request-timeout", 408, "The request body came too slowly"),
            Self::InFlight => ("in-flight", 409, "The first attempt is still running"),
            Self::Duplicate => ("duplicate", 409, "This request has already run"),
            Self::OtherCaller => ("other-caller", 409, "The key was used with other credentials"),
            Self::OutcomeUnknown => {
                ("outcome-unknown", 409, "The outcome of an earlier attempt is unknown")
            }
            Self::ResponseNotStored => {
                ("response-not-stored", 409, "This request ran, but its response was not stored")
            }
            Self::KeyExpired => ("key-expired", 412, "The first attempt is too long ago"),
            Self::RequestTooLarge => ("request-too-large", 413, "The request body is too large"),
            Self::FingerprintMismatch => {
                ("fingerprint-mismatch", 422, "The key was used for a different request")
            }
            Self::Misconfigured => ("misconfigured", 500, "The proxy cannot protect this request"),
            Self::BackendFailed => ("backend-failed", 502, "No whole response came"),
            Self::LedgerUnavailable => {
                ("ledger-unavailable", 503, "The idempotency ledger is unavailable")
            }
            Self::JwksUnavailable => {
                ("jwks-unavailable", 503, "The bearer token cannot be verified just now")
            }
            Self::Overloaded => ("overloaded", 503, "Too many requests are in progress"),
        }
    }
}
