//! The route that reads a stored response.
//!
//! Invariant: the response is only ever a value in JSON, and never leaves before its reading is logged.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use ledger_protocol::{Command, Operation, Outcome, RecordId};

use crate::http::batch::Accounted;
use crate::http::problem::{Problem, ProblemJson};
use crate::http::{ResponseJson, Role, Shared};
use crate::rules::operator::Refusal;
use crate::store::StoreError;

/// The stored response, in the shape that `complete` takes. It is for operators only, and each
/// reading is logged with their name.
#[utoipa::path(
    get, path = "/v1/records/{id}/response", tag = "records", security(("operator_token" = [])),
    params(("id" = String, Path, description = "A namespace, `:` and 64 hex digits")),
    responses(
        (status = 200, description = "The response, or only its status if no more is stored",
            body = ResponseJson),
        (status = "default", description = "A refusal", body = ProblemJson,
            content_type = "application/problem+json"),
    ),
)]
pub async fn response(
    State(service): Shared,
    Path(id): Path<String>,
    request: Request,
) -> Result<Response, Problem> {
    let (_, permit) = service.admit(Role::Operator, request, 0).await?;
    let (id, by): (RecordId, _) = (id.parse()?, Arc::clone(&permit.holder));
    let check = Operation::new(id.clone(), Command::Check);
    let mut answers = service.execute(vec![Ok(check)], permit).await?;
    let stored = match answers.outcomes.remove(0) {
        Outcome::Completed(response) => ResponseJson::try_from(response)?,
        Outcome::Absent => return Err(Refusal::Absent.into()),
        Outcome::Deferred => {
            let detail = "the stored response could not be read just now; ask again";
            return Err(StoreError::unavailable(detail).into());
        }
        Outcome::Failed { failure, detail } => return Err(StoreError { failure, detail }.into()),
        _ => return Err(Refusal::NothingStored.into()),
    };
    tracing::warn!(record = %id, %by, "an operator read a response");
    let bytes = serde_json::to_vec(&stored).map_err(StoreError::unavailable)?;
    let body = Bytes::from_owner(Accounted { bytes, _memory: answers.memory });
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}
