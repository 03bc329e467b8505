//! The settings that hold for a whole instance of the filter, whatever the route.

use std::time::Duration;

use ledger_protocol::wire::TOKEN_HEADER;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::shape::{DAY, HOUR, Shape, duration, settings};
use super::{Secret, scalar};

settings! {
    /// How the filter reaches the ledger.
    pub struct Ledger {
        /// The Envoy cluster that reaches the ledger. In Istio: `outbound|PORT||FQDN`.
        #[serde(default)]
        cluster: String = (
            Text(scalar::cluster),
            Required("name the Envoy cluster that reaches the ledger")
        ),

        /// The `Host` of ledger calls.
        #[serde(default)]
        authority: String = (
            Text(scalar::authority),
            Computed("`FQDN:PORT` from an Istio cluster name, else `ledger`")
        ),

        /// How long one ledger call may take. A stalled ledger can delay a request this long before
        /// the backend, and again after it.
        #[serde(deserialize_with = "scalar::deserialize_duration")]
        timeout: Duration = (duration(1, HOUR), Default(r#""2s""#)),

        /// The ledger's bearer token. Inline, it shows in Envoy's config dump.
        token: Option<Secret> = (Optional(&Shape::Secret), Unset),

        /// The environment variable that holds the token.
        #[serde(default)]
        token_env: IgnoredAny = (Optional(&SecretEnv), Unset),

        /// The header that carries the token. Use `idempotency-ledger-token` where a mesh's JWT
        /// policy reads `Authorization`.
        token_header: String = (
            Choice(&["authorization", TOKEN_HEADER]),
            Default(r#""authorization""#)
        ),
    }
}

settings! {
    /// What one worker takes on before it refuses new protected requests.
    #[derive(Copy, PartialEq, Eq)]
    pub struct Limits {
        /// Protected requests in progress on one Envoy worker. Past this limit, or their caller's
        /// [share](operations.md#memory) of it, new ones get 503 `overloaded`.
        max_requests: usize = (Count { min: 1, max: 1_000_000 }, Default("4096")),

        /// Bytes of requests and responses that one worker holds before new requests get 503.
        /// Responses [may exceed it](operations.md#memory). It must be at least any route's
        /// `max_request_bytes` and `max_response_bytes`.
        max_buffered_bytes: usize = (Size { min: 1, max: 1 << 30 }, Default("67108864")),

        /// How long a body that the filter reads may take to arrive. Past it the request gets 408,
        /// so stalled uploads cannot keep a worker full.
        #[serde(deserialize_with = "scalar::deserialize_duration")]
        body_timeout: Duration = (duration(1, DAY), Default(r#""60s""#)),
    }
}

/// What keeps a request's headers from the backend while its body is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Envoy,
    Gate,
}
