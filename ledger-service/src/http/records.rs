//! The routes that read records.

pub mod hashes;
pub(super) mod response;
mod view;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query as QueryString, State};
use axum::http::HeaderMap;
use ledger_protocol::{CallerHash, KeyHash, Labels};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
pub use view::{PageJson, RecordJson};

use super::json::{duration, hex_array};
use super::problem::{Problem, ProblemJson};
use super::{Role, Shared};
use crate::ledger::{Phase, Query};

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    pub state: Option<Phase>,
    pub namespace: Option<String>,
    /// A record id without its namespace: 64 hex digits.
    pub hash: Option<String>,
    /// The first 32 hex digits of the key's SHA-256.
    pub key_hash: Option<String>,
    /// The `caller` of a record: 32 hex digits.
    pub caller: Option<String>,
    /// The request id of the present attempt, or of one that was taken over.
    pub request_id: Option<String>,
    /// A route such as `POST /orders/{id}/refunds`, with its method or without.
    pub route: Option<String>,
    /// `NAME=VALUE`.
    pub label: Option<String>,
    /// A duration such as `1h`.
    pub older_than: Option<String>,
    /// A duration such as `1h`.
    pub newer_than: Option<String>,
    /// Reads every record, and believes no index.
    pub scan: Option<bool>,
    /// Adds `rows_estimated` to the page, which on some stores takes a count of all rows.
    pub estimate: Option<bool>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// Scans one page of records, and returns those that meet every condition.
#[utoipa::path(
    get, path = "/v1/records", tag = "records", security(("operator_token" = [])), params(ListParams),
    responses(
        (status = 200, description = "A page", body = PageJson),
        (status = "default", description = "A refusal", body = ProblemJson,
            content_type = "application/problem+json"),
    ),
)]
pub(super) async fn list(
    State(service): Shared,
    headers: HeaderMap,
    params: Result<QueryString<ListParams>, QueryRejection>,
) -> Result<Json<PageJson>, Problem> {
    service.authorize(Role::Viewer, &headers)?;
    let QueryString(params) = params.map_err(Problem::invalid)?;
    let query = Query {
        phase: params.state,
        namespace: params.namespace,
        hash: params.hash.map(|it| hex_array("hash", &it)).transpose()?,
        key_hash: params.key_hash.map(|it| hex_array("key_hash", &it)).transpose()?.map(KeyHash),
        caller: params.caller.map(|it| hex_array("caller", &it)).transpose()?.map(CallerHash),
        request_id: params.request_id.map(|it| it.trim().to_owned()),
        route: params.route.map(|it| it.trim().to_owned()),
        label: params.label.as_deref().map(Labels::parse_one).transpose()?,
        older_than: params.older_than.map(|it| duration("older_than", &it)).transpose()?,
        newer_than: params.newer_than.map(|it| duration("newer_than", &it)).transpose()?,
        scan: params.scan.unwrap_or(false),
    };
    let page = service.ledger.list(&query, params.cursor.as_deref()).await?;
    let rows_estimated = match params.estimate {
        Some(true) => service.ledger.estimate(&query).await?,
        _ => None,
    };
    Ok(Json(PageJson {
        records: page.entries.into_iter().map(Into::into).collect(),
        next: page.next,
        rows_read: page.rows_read,
        rows_estimated,
    }))
}

/// Shows one record.
#[utoipa::path(
    get, path = "/v1/records/{id}", tag = "records", security(("operator_token" = [])),
    params(("id" = String, Path, description = "A namespace, `:` and 64 hex digits")),
    responses(
        (status = 200, description = "The record", body = RecordJson),
        (status = "default", description = "A refusal", body = ProblemJson,
            content_type = "application/problem+json"),
    ),
)]
pub(super) async fn show(
    State(service): Shared,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Json<RecordJson>, Problem> {
    service.authorize(Role::Viewer, &headers)?;
    Ok(Json(service.ledger.show(&id.parse()?).await?.into()))
}
