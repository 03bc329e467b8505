//! Turns a key or a caller, as a person types it, into the hash by which records are found.

use axum::Json;
use axum::extract::{Request, State};
use ledger_protocol::{CallerHash, Invalid, KeyHash};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::http::problem::{Problem, ProblemJson};
use crate::http::{Role, Shared, json};

const MAX_BODY_BYTES: usize = 64 << 10;

/// Reads a key as the filter reads its header: as a string of RFC 9651, or else bare.
pub fn key_hash(key: &str) -> Result<String, Invalid> {
    let key = match sfv::Parser::new(key.trim()).parse::<sfv::Item>().map(|item| item.bare_item) {
        Ok(sfv::BareItem::String(inner)) => inner.into(),
        _ => key.trim().to_owned(),
    };
    if key.is_empty() {
        return Err(Invalid("the key is empty".into()));
    }
    Ok(hex::encode(KeyHash::of(&key).0))
}

/// The text is a caller's hash already, or the scope to compute it from.
pub fn caller_hash(text: &str) -> Result<String, Invalid> {
    match text.trim() {
        hash if hash.len() == 32 && hex::decode(hash).is_ok() => Ok(hash.into()),
        scope if scope.contains(':') => Ok(hex::encode(CallerHash::of(scope.as_bytes()).0)),
        _ => Err(Invalid(
            "a caller is the 32 hex digits that a record shows, or a scope such as user:ISSUER:SUBJECT"
                .into(),
        )),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HashesRequest {
    /// The value of the key's header, bare or in double quotes.
    key: Option<String>,
    /// A scope such as `user:ISSUER:SUBJECT`.
    caller: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct HashesReply {
    key_hash: Option<String>,
    caller: Option<String>,
}

/// Gives the `key_hash` and the `caller` to search by. It takes a body, so that neither is in a URL,
/// and stores and logs nothing.
#[utoipa::path(
    post, path = "/v1/hashes", tag = "records", security(("operator_token" = [])),
    request_body = HashesRequest,
    responses(
        (status = 200, description = "The hash of each", body = HashesReply),
        (status = "default", description = "A refusal", body = ProblemJson,
            content_type = "application/problem+json"),
    ),
)]
pub(in crate::http) async fn hashes(
    State(service): Shared,
    request: Request,
) -> Result<Json<HashesReply>, Problem> {
    let (body, _permit) = service.admit(Role::Viewer, request, MAX_BODY_BYTES).await?;
    let HashesRequest { key, caller } = json::parse(&body)?;
    Ok(Json(HashesReply {
        key_hash: key.as_deref().map(key_hash).transpose()?,
        caller: caller.as_deref().map(caller_hash).transpose()?,
    }))
}
