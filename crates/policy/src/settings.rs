//! Every setting, declared once with its type, bounds, default and documentation.
//!
//! These are only values. The module `config` fills them in, and the modules in between act on
//! them.

mod errors;
mod fingerprint;
mod forward;
mod headers;
mod instance;
mod key;
mod labels;
mod lookup;
mod replay;
pub(crate) mod scalar;
mod scope;
mod secret;
pub mod shape;
pub(crate) mod statuses;

use std::sync::Arc;
use std::time::Duration;

use ledger_protocol::limits::{MAX_BODY_BYTES, MAX_DURATION};
use serde::Deserialize;

pub(crate) use self::errors::Facts;
pub use self::errors::{ErrorTemplate, Errors};
pub use self::fingerprint::{Algorithm, Cookies, FingerprintSettings};
pub use self::forward::Forward;
pub use self::headers::HeaderSettings;
use self::headers::SET_HEADERS;
pub use self::instance::{Hold, Ledger, Limits};
pub use self::key::{KeySettings, Missing, Part, Parts, Pattern};
use self::labels::LABELS;
pub use self::labels::{LabelSettings, LabelSource};
pub(crate) use self::lookup::KEY_PLACEHOLDER;
pub use self::lookup::{LookupPath, LookupSettings};
pub use self::replay::ReplaySettings;
pub use self::scope::{Compared, Guarding, ScopeSettings, Signed};
pub use self::secret::Secret;
use self::shape::{DAY, HOUR, STATUSES, Shape, duration, list, settings};
pub use self::statuses::Statuses;
use crate::http::{Headers, grpc};
use crate::names;

/// The list is closed, because a misspelt method would leave its route unprotected without a sign.
#[rustfmt::skip]
const METHODS: &[&str] = &[
    "POST", "PATCH", "PUT", "DELETE", "GET", "HEAD", "OPTIONS", "QUERY", "COPY", "LINK", "LOCK",
    "MERGE", "MKCOL", "MOVE", "PROPPATCH", "PURGE", "REPORT", "UNLINK", "UNLOCK",
];

const HEADER_PATTERNS: Shape = list(&Shape::Text(scalar::header_pattern), 0);
const GRPC_CODES: Shape = list(&Shape::Choice(&grpc::CODES), 0);
const LIFETIME: Shape = duration(100, MAX_DURATION);

/// Response headers that hold a credential, or a count that would be out of date in a replay.
const UNSTORED_HEADERS: &str = r#"[
    "set-cookie", "authorization", "www-authenticate", "authentication-info", "dpop-nonce",
    "access-token", "refresh-token", "token-type", "client", "uid", "expiry", "x-access-token", "x-refresh-token", "x-auth-token",
    "csrf-token", "x-csrf-token", "x-csrftoken", "x-xsrf-token",
    "ratelimit*", "x-ratelimit-*", "x-rate-limit-*"
]"#;

/// The gRPC statuses with which a backend says that it has refused a call.
const GRPC_REFUSALS: &str = r#"[
    "INVALID_ARGUMENT", "UNAUTHENTICATED", "PERMISSION_DENIED", "NOT_FOUND", "FAILED_PRECONDITION",
    "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "ALREADY_EXISTS"
]"#;

settings! {
    /// The settings of one route, with everything that it inherits. Methods are in upper case, and
    /// header names in lower case.
    pub struct Settings {
        /// With `"observe"`, every request runs and nothing is protected. The filter counts what it
        /// would have done, and stores responses for the time when it enforces.
        mode: Mode = (Choice(&["enforce", "observe"]), Default(r#""enforce""#)),

        /// Keeps apart services that share a ledger, so give each its own. It has 1 to 64 letters,
        /// digits, `.`, `_` or `-`.
        namespace: Arc<str> = (Text(scalar::namespace), Default(r#""default""#)),

        /// The protected methods. Override headers play no part.
        methods: Vec<Arc<str>> = (list(&Choice(METHODS), 1), Default(r#"["POST", "PATCH"]"#)),

        /// Where the key comes from and what it may look like.
        key: KeySettings = (Object(&[KeySettings::FIELDS]), Unset),

        /// What a duplicate of a completed request gets: the stored response, or 409.
        duplicate: Duplicate = (Choice(&["replay", "conflict"]), Default(r#""replay""#)),

        /// How long a duplicate waits for the first attempt before it gets 409. Meanwhile it counts
        /// against `limits` and keeps asking the ledger.
        #[serde(deserialize_with = "scalar::deserialize_duration")]
        wait: Duration = (duration(0, HOUR), Default(r#""10s""#)),

        /// How long a completed record lasts. A later retry runs again. The store grows in
        /// proportion.
        #[serde(deserialize_with = "scalar::deserialize_duration")]
        ttl: Duration = (LIFETIME, Default(r#""24h""#)),

        /// How long a record lasts when nobody knows whether its request ran. A later retry runs
        /// again.
        #[serde(deserialize_with = "scalar::deserialize_duration")]
        unknown_ttl: Duration = (Optional(&LIFETIME), Computed("The longer of 7 days and `ttl`")),

        /// How long a reservation lasts unless it is renewed. A shorter lease reveals a crashed
        /// filter sooner, but may mistake a pause for a crash.
        #[serde(deserialize_with = "scalar::deserialize_duration")]
        lease: Duration = (duration(100, DAY), Default(r#""30s""#)),

        /// Backend statuses that are stored. It wins where the two lists overlap.
        store_statuses: Statuses = (STATUSES, Default(r#"["200-399"]"#)),

        /// Backend statuses after which a retry runs again. An empty list releases nothing. A
        /// status in neither list leaves the outcome unknown. See [Error
        /// statuses](backend.md#error-statuses).
        release_statuses: Statuses = (STATUSES, Default(r#"["400-407", "409-498"]"#)),

        /// Protects [unary gRPC calls](presets.md#unary-grpc).
        grpc: bool = (Flag, Default("false")),

        /// The gRPC statuses that are stored. It wins where the two lists overlap.
        grpc_store_codes: Vec<String> = (GRPC_CODES, Default(r#"["OK"]"#)),

        /// The gRPC statuses after which a retry runs again.
        grpc_release_codes: Vec<String> = (GRPC_CODES, Default(GRPC_REFUSALS)),

        /// Whether a request that may have run is allowed to run again. With `"block"`, retries get
        /// 409 until `unknown_ttl` ends or an operator resolves the record. With `"retry"`, one
        /// takes over after the lease, so the request may run twice.
        unknown_outcome: UnknownOutcome = (Choice(&["block", "retry"]), Default(r#""block""#)),

        /// What a request gets while the ledger fails. `"reject"` answers 503. `"pass"` forwards it
        /// unprotected [on evidence of the failure](guarantee.md#when-pass-applies), so it may run
        /// twice.
        ledger_failure: LedgerFailure = (Choice(&["reject", "pass"]), Default(r#""reject""#)),

        /// How a request reaches the backend.
        forward: Forward = (Object(&[Forward::FIELDS]), Unset),

        /// How the backend is asked about a request whose outcome is unknown.
        lookup: LookupSettings = (Object(&[LookupSettings::FIELDS]), Unset),

        /// The largest request body that the filter reads. A larger body gets 413. Envoy's own
        /// buffer limit must be larger. A body that is not fingerprinted, searched for a key or
        /// forwarded by the filter streams with no limit.
        max_request_bytes: usize = (Size { min: 0, max: 64 << 20 }, Default("1048576")),

        /// The largest response body that is stored. A larger response, or one with [too many
        /// headers](ledger.md#limits), is delivered but not stored, and its retries get 409
        /// `response-not-stored`.
        max_response_bytes: usize = (
            Size { min: 0, max: MAX_BODY_BYTES as u64 },
            Default("1048576")
        ),

        /// Response headers that are not stored, besides hop-by-hop and framing headers. Your list
        /// adds to this one. A final `*` matches any ending.
        drop_headers: Vec<String> = (HEADER_PATTERNS, Default(UNSTORED_HEADERS)),

        /// Response headers that are stored although `drop_headers` has them, written in the same
        /// way.
        keep_headers: Vec<String> = (HEADER_PATTERNS, Default("[]")),

        /// `{"NAME": "VALUE"}`, set on the answer to a request that runs under its key, and on each
        /// replay.
        #[serde(default)]
        response_headers: HeaderSettings = (SET_HEADERS, Unset),

        /// Up to four [labels](console.md#labels) by which operators find records, as in
        /// `{"tenant": "header:x-tenant-id"}` or `{"org": "claim:org_id"}`. They are stored
        /// readable and cut to 128 bytes. A source that may hold a credential or the key is refused.
        #[serde(default)]
        labels: LabelSettings = (LABELS, Unset),

        /// How a stored response is fitted to a retry.
        replay: ReplaySettings = (Object(&[ReplaySettings::FIELDS]), Unset),

        /// What the filter's refusals look like.
        errors: Errors = (Object(&[Errors::FIELDS]), Unset),

        /// How callers are told apart.
        scope: ScopeSettings = (Object(&[ScopeSettings::FIELDS]), Unset),

        /// What a retry must share with the first request, or `false`.
        #[serde(deserialize_with = "FingerprintSettings::deserialize_switch")]
        fingerprint: FingerprintSettings = (Switch(&[FingerprintSettings::FIELDS]), Unset),
    }
}

impl Settings {
    /// Whether the key, the fingerprint or a replay depends on the request's body.
    pub fn reads_body(&self) -> bool {
        self.fingerprint.reads_body() || self.key.in_body() || !self.replay.echo_json.is_empty()
    }

    /// Whether this request is to be protected as a gRPC call.
    pub fn is_grpc(&self, request: &Headers) -> bool {
        self.grpc && grpc::is_call(request)
    }

    /// Whether a response header of this name is left out of a record.
    pub fn drops_header(&self, name: &str) -> bool {
        let is_in = |patterns: &[String]| names::include(patterns, name.as_bytes());
        self.drop_headers.iter().any(|whole| whole.eq_ignore_ascii_case(name))
            || (is_in(&self.drop_headers) && !is_in(&self.keep_headers))
    }

    /// How old an attempt must be before "it did not run" is believed.
    pub fn absent_after(&self) -> Duration {
        self.lookup.absent_after.unwrap_or(2 * self.forward.timeout)
    }

    /// Tells each group of settings what it needs to know of the others.
    pub(crate) fn linked(mut self) -> Self {
        // A value that a replay takes from the retry is one that may change.
        if self.fingerprint.reads_body() || self.key.parts.has_whole_body() {
            for place in &self.replay.echo_json {
                self.fingerprint.ignore_json.add(place);
            }
        }
        self.key.parts.read_body_by(&self.fingerprint);
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Enforce,
    /// The filter counts, and stores responses. It never refuses, delays or replays.
    Observe,
}

/// What a duplicate of a completed request gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duplicate {
    Replay,
    Conflict,
}

/// What a retry gets when nobody knows whether the first attempt ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnknownOutcome {
    Block,
    Retry,
}

/// What a request gets when the ledger cannot reserve for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LedgerFailure {
    Reject,
    Pass,
}
