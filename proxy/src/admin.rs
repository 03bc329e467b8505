//! The admin listener: probes and metrics, and whatever else a ledger inside serves.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use ledger_service::http::admin_routes;

use crate::worker::{LedgerPlace, Shared};

pub fn routes(shared: Arc<Shared>) -> Router {
    let own = Router::new().route("/readyz", get(readyz)).route("/metrics", get(metrics));
    let all = match &shared.ledger {
        LedgerPlace::Inside(service) => own.fallback_service(admin_routes(Arc::clone(service))),
        LedgerPlace::Remote(_) => own.route("/healthz", get(async || "ok\n")),
    };
    all.with_state(shared)
}

/// It ignores the ledger and its store, because unprotected traffic needs neither.
async fn readyz(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    if shared.is_draining.load(Ordering::Relaxed) {
        return (StatusCode::SERVICE_UNAVAILABLE, "the proxy is stopping\n");
    }
    (StatusCode::OK, "ok\n")
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let rest = match &shared.ledger {
        LedgerPlace::Inside(service) => service.ledger.metrics().render(),
        LedgerPlace::Remote(_) => "# EOF\n".into(),
    };
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, content_type)], shared.metrics.render() + &rest)
}
