//! One JSON route for each operation, for curl and for clients other than the filter.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use ledger_protocol::{
    CallerHash, Command, Invalid, KeyHash, Labels, Operation, Outcome, Reserve, Token,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::batch::Accounted;
use super::json::{self, MAX_JSON_BYTES, ResponseJson, duration, hex_array, hex_bytes};
use super::problem::{Problem, ProblemJson};
use super::{Role, Service, Shared};
use crate::store::StoreError;

const DEFAULT_LEASE: &str = "30s";
const DEFAULT_TTL: &str = "24h";
const DEFAULT_UNKNOWN_TTL: &str = "7d";

#[derive(Serialize, ToSchema)]
#[serde(tag = "outcome", rename_all = "kebab-case")]
#[schema(as = Outcome)]
enum OutcomeJson {
    /// The caller owns the record. `attempt` is above 1 after a takeover.
    Won {
        attempt: u32,
    },
    /// Another attempt holds a live lease.
    InFlight,
    /// An earlier attempt may or may not have had its effect.
    Unknown,
    /// The record belongs to a request with another fingerprint.
    Mismatch,
    Completed {
        response: ResponseJson,
    },
    /// There is no record, or this token was released.
    Absent,
    /// Committed, now or by an earlier copy of the call.
    Done,
    NotOwner,
}

impl TryFrom<Outcome> for OutcomeJson {
    type Error = StoreError;

    fn try_from(outcome: Outcome) -> Result<Self, StoreError> {
        Ok(match outcome {
            Outcome::Won { attempt, .. } => Self::Won { attempt },
            Outcome::InFlight => Self::InFlight,
            Outcome::Unknown | Outcome::Unsettled(_) => Self::Unknown,
            Outcome::Mismatch => Self::Mismatch,
            Outcome::Completed(response) => Self::Completed { response: response.try_into()? },
            Outcome::Absent => Self::Absent,
            Outcome::Done => Self::Done,
            Outcome::NotOwner => Self::NotOwner,
            Outcome::Deferred => {
                return Err(StoreError::unavailable(
                    "the stored response could not be read just now; ask again",
                ));
            }
            Outcome::OtherCaller(_) | Outcome::GuardInFlight | Outcome::StatusOnly(_) => {
                // These outcomes answer a digest or a guard, and the JSON routes take neither.
                return Err(StoreError::unavailable("the outcome has no JSON form"));
            }
            Outcome::Failed { failure, detail } => return Err(StoreError { failure, detail }),
        })
    }
}

async fn run<T: DeserializeOwned>(
    service: Arc<Service>,
    request: Request,
    convert: impl FnOnce(T) -> Result<Operation, Invalid>,
) -> Result<Response, Problem> {
    let (body, permit) = service.admit(Role::Filter, request, MAX_JSON_BYTES).await?;
    let item = json::parse(&body).and_then(convert).and_then(|it| it.validate().map(|()| it));
    drop(body);
    let mut answers = service.execute(vec![item], permit).await?;
    let outcome = OutcomeJson::try_from(answers.outcomes.remove(0))?;
    let bytes = serde_json::to_vec(&outcome).map_err(StoreError::unavailable)?;
    let reply = Bytes::from_owner(Accounted { bytes, _memory: answers.memory });
    Ok(([(CONTENT_TYPE, "application/json")], reply).into_response())
}

fn parse_token(text: &str) -> Result<Token, Invalid> {
    hex_array("token", text).map(Token)
}

/// Declares a route with its body, which always names a record, and its OpenAPI entry.
macro_rules! route {
    (
        $(#[doc = $doc:literal])* $name:ident, $path:literal,
        $body:ident { $($(#[$($attribute:tt)+])* $field:ident: $type:ident $(<$($inner:ident),+>)?,)* }
        => $command:expr
    ) => {
        #[derive(Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        struct $body {
            /// A namespace, `:` and 64 hex digits.
            record: String,
            $($(#[$($attribute)+])* $field: $type $(<$($inner),+>)?,)*
        }

        $(#[doc = $doc])*
        #[utoipa::path(
            post, path = $path, tag = "operations", security(("token" = [])), request_body = $body,
            responses(
                (status = 200, description = "The outcome", body = OutcomeJson),
                (status = "default", description = "A failure", body = ProblemJson,
                    content_type = "application/problem+json"),
            ),
        )]
        pub async fn $name(State(service): Shared, request: Request) -> Result<Response, Problem> {
            let convert = |$body { record, $($field),* }| {
                Ok(Operation::new(record.parse()?, $command))
            };
            run(service, request, convert).await
        }
    };
}

route! {
    /// Reserves a record, or learns why it cannot be reserved.
    reserve, "/v1/reserve",
    ReserveRequest {
        /// 32 hex digits, drawn at random for this attempt.
        token: String,
        /// At most 128 hex digits. Empty by default.
        fingerprint: Option<String>,
        /// `30s` by default.
        lease: Option<String>,
        /// How long the record outlives its lease if it is never settled. `7d` by default.
        unknown_ttl: Option<String>,
        /// Whether to take over an unknown record once its lease has ended. False by default.
        take_over: Option<bool>,
        /// Whether a completed record comes with its headers and body. True by default.
        want_payload: Option<bool>,
        /// The first 32 hex digits of the key's SHA-256, for `keys find`.
        key_hash: Option<String>,
        /// 32 hex digits that stand for the caller, for `keys redact --caller`.
        caller: Option<String>,
        route: Option<String>,
        request_id: Option<String>,
        /// At most four values by name, by which operators find the record.
        #[serde(default)]
        labels: BTreeMap<String, String>,
    } => Command::Reserve(Reserve {
        token: parse_token(&token)?,
        fingerprint: hex_bytes("fingerprint", &fingerprint.unwrap_or_default())?.into(),
        lease: duration("lease", lease.as_deref().unwrap_or(DEFAULT_LEASE))?,
        unknown_ttl: duration("unknown_ttl", unknown_ttl.as_deref().unwrap_or(DEFAULT_UNKNOWN_TTL))?,
        digest: None,
        guard: None,
        take_over: take_over.unwrap_or(false),
        tentative: false,
        inquire: false,
        disproved: None,
        caller: caller.map(|hash| hex_array("caller", &hash)).transpose()?.map(CallerHash),
        want_payload: want_payload.unwrap_or(true),
        key_hash: key_hash.map(|hash| hex_array("key_hash", &hash)).transpose()?.map(KeyHash),
        route: route.unwrap_or_default(),
        request_id: request_id.unwrap_or_default(),
        labels: Labels { values: labels },
    })
}

route! {
    /// Makes the owner's lease end `lease` from now.
    renew, "/v1/renew",
    RenewRequest {
        token: String,
        /// `30s` by default.
        lease: Option<String>,
    } => Command::Renew {
        token: parse_token(&token)?,
        lease: duration("lease", lease.as_deref().unwrap_or(DEFAULT_LEASE))?,
    }
}

route! {
    /// Stores the backend's answer.
    complete, "/v1/complete",
    CompleteRequest {
        token: String,
        response: ResponseJson,
        /// `24h` by default.
        ttl: Option<String>,
    } => Command::Complete {
        token: parse_token(&token)?,
        response: response.try_into()?,
        ttl: duration("ttl", ttl.as_deref().unwrap_or(DEFAULT_TTL))?,
    }
}

route! {
    /// Declares that an attempt had no effect. Its token can never win afterwards.
    release, "/v1/release",
    ReleaseRequest { token: String, } => Command::Release { token: parse_token(&token)? }
}

route! {
    /// Declares that nobody knows whether an attempt had an effect.
    abandon, "/v1/abandon",
    AbandonRequest { token: String, cause: String, }
    => Command::Abandon { token: parse_token(&token)?, cause }
}

route! {
    /// Reads a record and changes nothing.
    check, "/v1/check",
    CheckRequest {} => Command::Check
}
