//! What the console shows besides records: who is signed in, the store's health, and each route.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::{Problem, ProblemJson};
use super::{Role, Shared};
use crate::metrics::Minute;
use crate::store::{LossCause, StoreError};

/// How long the overview waits for the store to take a write.
const PROBE_PATIENCE: Duration = Duration::from_millis(750);

#[derive(Serialize, ToSchema)]
#[schema(as = Identity)]
pub struct IdentityJson {
    /// The name under which the ledger logs what this caller does.
    name: String,
    /// Whether the caller may change records and read stored responses.
    operator: bool,
    /// The ledger's version.
    version: String,
}

/// Says whose token this is.
#[utoipa::path(
    get, path = "/v1/whoami", tag = "records", security(("operator_token" = [])),
    responses(
        (status = 200, description = "The caller", body = IdentityJson),
        (status = "default", description = "A refusal", body = ProblemJson,
            content_type = "application/problem+json"),
    ),
)]
pub async fn whoami(
    State(service): Shared,
    headers: HeaderMap,
) -> Result<Json<IdentityJson>, Problem> {
    let name = service.authorize(Role::Viewer, &headers)?.to_string();
    let operator = service.tokens().check(Role::Operator, &headers).is_ok();
    Ok(Json(IdentityJson { name, operator, version: env!("CARGO_PKG_VERSION").into() }))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Overview)]
pub struct OverviewJson {
    store: StoreJson,
    /// Absent until this replica has counted them once.
    unknown: Option<UnknownJson>,
    /// At most 500, and `(other)` for the rest.
    routes: Vec<RouteJson>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Store)]
struct StoreJson {
    health: Health,
    /// Why it takes no write.
    failure: Option<String>,
    /// The causes of data loss that it has, and that `--allow-data-loss` does not accept.
    can_forget: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
enum Health {
    Ready,
    /// It took no write within 750 ms.
    Slow,
    Full,
    Down,
}

/// The unknown records in the whole store.
#[derive(Serialize, ToSchema)]
#[schema(as = UnknownRecords)]
struct UnknownJson {
    records: u64,
    oldest_seconds: u64,
    counted_seconds_ago: u64,
}

/// Each list has what this replica answered in each of the last 60 minutes, the present one last.
#[derive(Serialize, ToSchema)]
#[schema(as = Route)]
struct RouteJson {
    namespace: String,
    route: String,
    first_attempts: Vec<u32>,
    replays: Vec<u32>,
    /// Reserves that met another request, another caller or an unknown outcome.
    conflicts: Vec<u32>,
    /// In the whole store.
    unknown_records: u64,
}

/// The store's health, its unknown records, and this replica's last hour on each route.
#[utoipa::path(
    get, path = "/v1/overview", tag = "records", security(("operator_token" = [])),
    responses(
        (status = 200, description = "The overview", body = OverviewJson),
        (status = "default", description = "A refusal", body = ProblemJson,
            content_type = "application/problem+json"),
    ),
)]
pub async fn overview(
    State(service): Shared,
    headers: HeaderMap,
) -> Result<Json<OverviewJson>, Problem> {
    service.authorize(Role::Viewer, &headers)?;
    let (ledger, metrics) = (&service.ledger, service.ledger.metrics());
    // The probe outlives this call. If it were dropped, a store that hangs would never count as down.
    let probing = Arc::clone(&service);
    let probe = tokio::spawn(async move { probing.ledger.probe().await });
    let probe = tokio::time::timeout(PROBE_PATIENCE, probe);
    let (probe, unknown) = tokio::join!(probe, ledger.unknown_count());
    let probe = probe.map(|ended| ended.map_err(StoreError::unavailable).flatten());
    let health = match probe {
        _ if metrics.store_full.get() == 1 => Health::Full,
        Ok(Ok(())) => Health::Ready,
        Err(_) if metrics.store_up.get() == 1 => Health::Slow,
        Ok(Err(_)) | Err(_) => Health::Down,
    };
    let risks = LossCause::ALL.into_iter().filter(|it| metrics.store_can_forget(*it).get() == 1);
    let store = StoreJson {
        health,
        failure: probe.ok().and_then(Result::err).map(|error| error.detail),
        can_forget: risks.map(|cause| cause.name().to_owned()).collect(),
    };
    let routes = metrics.routes.activity().into_iter().map(|(id, name, activity)| {
        let series = |count: fn(&Minute) -> u32| activity.minutes.iter().map(count).collect();
        RouteJson {
            namespace: name.namespace.to_string(),
            route: name.route.to_string(),
            first_attempts: series(|minute| minute.first_attempts),
            replays: series(|minute| minute.replays),
            conflicts: series(|minute| minute.conflicts),
            unknown_records: unknown
                .as_ref()
                .and_then(|it| it.by_route.get(&id))
                .map_or(0, |it| *it),
        }
    });
    let routes = routes.collect();
    let unknown = unknown.map(|count| UnknownJson {
        records: count.total,
        oldest_seconds: count.oldest.as_secs(),
        counted_seconds_ago: count.counted_at.elapsed().as_secs(),
    });
    Ok(Json(OverviewJson { store, unknown, routes }))
}
