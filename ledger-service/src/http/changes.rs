//! The routes that change records. Each change is logged with its author and its reason, whether or
//! not the caller waits.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query as QueryString, Request, State};
use axum::http::StatusCode;
use ledger_protocol::limits::{MAX_BATCH_ITEMS, MAX_DURATION};
use ledger_protocol::{Invalid, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::admission::{Permit, to_the_end};
use super::json::{self, MAX_JSON_BYTES, ResponseJson, duration};
use super::problem::{Problem, ProblemJson};
use super::records::RecordJson;
use super::{Role, Service, Shared};
use crate::ledger::OperatorCommand;
use crate::record::millis;
use crate::rules::operator::{ExpectedAttempt, Intervention, Refusal};

const MAX_REASON_BYTES: usize = 1024;

/// An operator's command, and the reason to log with it.
struct AuditedCommand(OperatorCommand, String);

impl AuditedCommand {
    fn new(
        id: &str,
        action: Intervention,
        expected: ExpectedAttempt,
        reason: String,
    ) -> Result<Self, Invalid> {
        if reason.len() > MAX_REASON_BYTES {
            return Err(Invalid(format!("a reason has at most {MAX_REASON_BYTES} bytes")));
        }
        Ok(Self(OperatorCommand { id: id.parse()?, action, expected }, reason))
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResolveRequest {
    /// Whether the request had its effect. If not, a retry runs.
    pub executed: bool,
    /// How you know. It is logged.
    pub reason: String,
    /// What retries get. By default, status 200 with nothing to replay.
    pub response: Option<ResponseJson>,
    /// How long retries get it. By default the record keeps its expiry, or a day if that is longer.
    pub ttl: Option<String>,
    /// The attempt that you judged. A record that is at another is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The request id that you judged. A record that has another is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// The `reserved_at` that you saw. A record that has another is refused. Required unless `executed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_at: Option<String>,
}

impl ResolveRequest {
    /// Finds what a ledger would refuse, whatever the record's state.
    pub fn check(&self, id: &str) -> Result<(), Invalid> {
        self.clone().into_command(id).map(drop)
    }

    fn into_command(mut self, id: &str) -> Result<AuditedCommand, Invalid> {
        // A released key starts again at attempt 1, so without this time a repeat could free a later attempt.
        if !self.executed && self.reserved_at.is_none() {
            return Err(Invalid(
                "freeing a key needs the reserved_at of the attempt that you judged".into(),
            ));
        }
        let moment = |text: String| {
            let time = humantime::parse_rfc3339_weak(text.trim()).ok();
            let since = time.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
            since
                .map(millis)
                .ok_or_else(|| Invalid("reserved_at must be as the record has it".into()))
        };
        let expected = ExpectedAttempt {
            attempt: self.attempt,
            request_id: self.request_id.take(),
            reserved_at: self.reserved_at.take().map(moment).transpose()?,
        };
        let reason = self.reason.clone();
        AuditedCommand::new(id, self.into_action()?, expected, reason)
    }

    fn into_action(self) -> Result<Intervention, Invalid> {
        if self.reason.trim().is_empty() {
            return Err(Invalid("a reason is required".into()));
        }
        if !self.executed {
            if self.response.is_some() || self.ttl.is_some() {
                return Err(Invalid(
                    "a request that was not executed has no response or ttl".into(),
                ));
            }
            return Ok(Intervention::NotExecuted);
        }
        let ttl = self.ttl.map(|ttl| duration("ttl", &ttl)).transpose()?;
        if ttl.is_some_and(|ttl| ttl.as_secs() == 0 || ttl > MAX_DURATION) {
            return Err(Invalid("ttl must be between 1 s and 10 years".into()));
        }
        let response = self.response.map(Response::try_from).transpose()?;
        let response = response.unwrap_or(Response { status: 200, payload: None });
        Ok(Intervention::Executed { response, ttl, reason: self.reason })
    }
}

/// Settles an unknown record as executed or not. It is refused under a live lease.
#[utoipa::path(
    post, path = "/v1/records/{id}/resolve", tag = "records", security(("operator_token" = [])),
    params(("id" = String, Path)), request_body = ResolveRequest,
    responses(
        (status = 204, description = "Resolved"),
        (status = "default", description = "A refusal", body = ProblemJson,
            content_type = "application/problem+json"),
    ),
)]
pub(super) async fn resolve(
    State(service): Shared,
    Path(id): Path<String>,
    request: Request,
) -> Result<StatusCode, Problem> {
    let (body, permit) = service.admit(Role::Operator, request, MAX_JSON_BYTES).await?;
    apply_one(service, permit, json::parse::<ResolveRequest>(&body)?.into_command(&id)?).await
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteParams {
    /// It is logged.
    pub reason: Option<String>,
    /// Deletes a record even if it is in flight or unreadable.
    pub force: Option<bool>,
}

/// Forgets a record, so that a retry runs again.
#[utoipa::path(
    delete, path = "/v1/records/{id}", tag = "records", security(("operator_token" = [])),
    params(("id" = String, Path), DeleteParams),
    responses(
        (status = 204, description = "Deleted"),
        (status = "default", description = "A refusal", body = ProblemJson,
            content_type = "application/problem+json"),
    ),
)]
pub(super) async fn delete(
    State(service): Shared,
    Path(id): Path<String>,
    params: Result<QueryString<DeleteParams>, QueryRejection>,
    request: Request,
) -> Result<StatusCode, Problem> {
    let (_, permit) = service.admit(Role::Operator, request, 0).await?;
    let QueryString(DeleteParams { reason, force }) = params.map_err(Problem::invalid)?;
    let action = Intervention::Delete { force: force.unwrap_or(false) };
    let command =
        AuditedCommand::new(&id, action, ExpectedAttempt::default(), reason.unwrap_or_default())?;
    apply_one(service, permit, command).await
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangesRequest {
    /// At most 512, each of another record.
    pub changes: Vec<ChangeJson>,
    /// Only says what would happen.
    pub dry_run: Option<bool>,
}

/// It has either `resolve` or `redact`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Change)]
pub struct ChangeJson {
    pub record: String,
    pub resolve: Option<ResolveRequest>,
    pub redact: Option<RedactRequest>,
}

/// Drops the stored response and the labels. The record keeps its state.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RedactRequest {
    /// It is logged.
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ChangesReply {
    /// For each change, in order: null if it was made, or else why not.
    pub refusals: Vec<Option<ProblemJson>>,
}

impl ChangeJson {
    fn into_command(self) -> Result<AuditedCommand, Invalid> {
        match (self.resolve, self.redact) {
            (Some(resolve), None) => resolve.into_command(&self.record),
            (None, Some(RedactRequest { reason })) => {
                let (action, expected) = (Intervention::Redact, ExpectedAttempt::default());
                AuditedCommand::new(&self.record, action, expected, reason.unwrap_or_default())
            }
            _ => Err(Invalid("a change has either resolve or redact".into())),
        }
    }
}

/// Resolves or redacts many records. Each change succeeds or fails alone.
#[utoipa::path(
    post, path = "/v1/changes", tag = "records", security(("operator_token" = [])),
    request_body = ChangesRequest,
    responses(
        (status = 200, description = "What became of each", body = ChangesReply),
        (status = "default", description = "Refused whole", body = ProblemJson,
            content_type = "application/problem+json"),
    ),
)]
pub(super) async fn many(
    State(service): Shared,
    request: Request,
) -> Result<Json<ChangesReply>, Problem> {
    let (body, permit) = service.admit(Role::Operator, request, MAX_JSON_BYTES).await?;
    let ChangesRequest { changes, dry_run } = json::parse(&body)?;
    if changes.len() > MAX_BATCH_ITEMS {
        return Err(Problem::invalid(format!("a call has at most {MAX_BATCH_ITEMS} changes")));
    }
    let (mut commands, mut ids, mut refusals) = (Vec::new(), HashSet::new(), Vec::new());
    for change in changes {
        let refusal = match change.into_command() {
            Err(invalid) => Some(invalid),
            Ok(command) if ids.contains(&command.0.id) => {
                Some(Invalid("an earlier change names this record".into()))
            }
            Ok(command) => {
                ids.insert(command.0.id.clone());
                commands.push(command);
                None
            }
        };
        refusals.push(refusal.map(|invalid| Problem::from(invalid).into()));
    }
    let results = apply(service, permit, commands, dry_run.unwrap_or(false)).await?;
    for (refusal, result) in refusals.iter_mut().filter(|it| it.is_none()).zip(results) {
        *refusal = result.err().map(|it| Problem::from(it).into());
    }
    Ok(Json(ChangesReply { refusals }))
}

async fn apply_one(
    service: Arc<Service>,
    permit: Permit,
    command: AuditedCommand,
) -> Result<StatusCode, Problem> {
    apply(service, permit, vec![command], false).await?.remove(0)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn apply(
    service: Arc<Service>,
    permit: Permit,
    commands: Vec<AuditedCommand>,
    dry_run: bool,
) -> Result<Vec<Result<(), Refusal>>, Problem> {
    let by = Arc::clone(&permit.holder);
    let split = |AuditedCommand(command, reason)| {
        let action = match command.action {
            Intervention::NotExecuted => "not_executed",
            Intervention::Executed { .. } => "executed",
            Intervention::Delete { .. } => "deleted",
            Intervention::Redact => "redacted",
        };
        ((command.id.clone(), action, reason), command)
    };
    let (notes, commands): (Vec<_>, _) = commands.into_iter().map(split).unzip();
    let work = async move {
        let results = service.ledger.intervene(commands, dry_run).await;
        let log = |((id, action, reason), result): ((_, _, String), Result<_, Refusal>)| {
            if dry_run {
                return result.map(drop);
            }
            // A write that timed out may still have been committed, so failures are logged too.
            let RecordJson { state, route, request_id, .. } = RecordJson::from(result.inspect_err(|error| {
                tracing::warn!(record = %id, %by, action, reason, %error, "an operator's change failed");
            })?);
            tracing::warn!(
                record = %id, %by, action, reason, was = ?state, route, request_id,
                "an operator changed a record",
            );
            service.ledger.metrics().interventions.get_or_create(&[("action", action)]).inc();
            Ok(())
        };
        notes.into_iter().zip(results).map(log).collect()
    };
    to_the_end(permit, work).await
}
