//! The OpenAPI document, generated from the handlers and their types.

use axum::Json;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

use super::{admin, batch, changes, operations, overview, records};

#[derive(OpenApi)]
#[openapi(
    info(title = "Idempotency ledger"),
    tags(
        (name = "operations", description = "Served on `--listen`"),
        (name = "records", description = "Served on `--admin-listen`, for operators"),
        (name = "admin", description = "Served on `--admin-listen`"),
    ),
    paths(
        batch::batch,
        operations::reserve,
        operations::renew,
        operations::complete,
        operations::release,
        operations::abandon,
        operations::check,
        records::list,
        records::show,
        records::response::response,
        records::hashes::hashes,
        overview::overview,
        overview::whoami,
        changes::resolve,
        changes::delete,
        changes::many,
        admin::healthz,
        admin::readyz,
        admin::metrics,
    )
)]
struct Api;

pub async fn document() -> Json<utoipa::openapi::OpenApi> {
    let mut document = Api::openapi();
    let components = document.components.get_or_insert_default();
    for name in ["token", "operator_token"] {
        components
            .add_security_scheme(name, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    }
    Json(document)
}
