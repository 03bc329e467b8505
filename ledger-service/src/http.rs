//! The two HTTP surfaces: operations for the filter, and the console, health, metrics and records for
//! operators.

mod admin;
mod admission;
mod auth;
mod batch;
mod browser;
pub mod changes;
mod console;
mod json;
mod openapi;
mod operations;
mod overview;
mod problem;
pub mod records;
pub mod server;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, RwLock};

pub use admission::Admission;
pub use auth::{Access, Role, Token, Tokens};
use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};
pub use json::{HeaderJson, ResponseJson};
use ledger_protocol::wire::BATCH_PATH;
pub use problem::ProblemJson;

use self::problem::{Code, Problem};
use crate::ledger::Ledger;

pub struct Service {
    pub ledger: Ledger,
    pub tokens: RwLock<Tokens>,
    pub admission: Admission,
    /// Set once the process has been told to stop.
    pub draining: AtomicBool,
}

type Shared = axum::extract::State<Arc<Service>>;

pub fn operation_routes(service: Arc<Service>) -> Router {
    let routes = Router::new()
        .route(BATCH_PATH, post(batch::batch))
        .route("/v1/reserve", post(operations::reserve))
        .route("/v1/renew", post(operations::renew))
        .route("/v1/complete", post(operations::complete))
        .route("/v1/release", post(operations::release))
        .route("/v1/abandon", post(operations::abandon))
        .route("/v1/check", post(operations::check));
    finish(routes, service)
}

pub fn admin_routes(service: Arc<Service>) -> Router {
    let routes = console::routes()
        .route("/healthz", get(admin::healthz))
        .route("/readyz", get(admin::readyz))
        .route("/metrics", get(admin::metrics))
        .route("/v1/records", get(records::list))
        .route("/v1/records/{id}", get(records::show).delete(changes::delete))
        .route("/v1/records/{id}/resolve", post(changes::resolve))
        .route("/v1/records/{id}/response", get(records::response::response))
        .route("/v1/changes", post(changes::many))
        .route("/v1/hashes", post(records::hashes::hashes))
        .route("/v1/overview", get(overview::overview))
        .route("/v1/whoami", get(overview::whoami));
    let protect = async |response: Response| (browser::HEADERS, response);
    finish(routes, service).layer(map_response(protect))
}

fn finish(routes: Router<Arc<Service>>, service: Arc<Service>) -> Router {
    let refuse = |code, detail| move || async move { Problem::new(code, detail) };
    routes
        .route("/openapi.json", get(openapi::document))
        .fallback(refuse(Code::NoRoute, "this listener has no such route; see /openapi.json"))
        .method_not_allowed_fallback(refuse(Code::Method, "this route takes another method"))
        .with_state(service)
}
