//! What a request is: its route, key, caller and fingerprint, and the refusals that it can get. All
//! of it is pure functions of the configuration and the request.
//!
//! Its modules stand in four layers, which are listed below from the lowest. None imports from a
//! higher layer, and there is no circle of imports within one.
//!
//! This crate runs inside the filter, so nothing in it may panic.
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

// Syntax and plain values, which know no setting.
mod escape;
pub mod forward;
pub mod http;
pub mod json;
mod mistake;
mod names;
mod own_headers;
mod path;
pub mod peer;
mod problem_code;
mod source;

// The declaration of every setting.
pub mod settings;

// What the settings make of a request or a response.
pub mod deadline;
pub mod declared;
mod digest;
pub mod fingerprint;
pub mod grpc;
pub mod identity;
pub mod key;
pub mod key_header;
pub mod labels;
pub mod lookup;
pub mod problem;
pub mod record;
pub mod replay;
pub mod reply;
pub mod route;
pub mod scope;

// Checks a configuration, and compiles it into settings and routes.
pub mod config;

#[cfg(test)]
mod tests;

pub use self::http::headers;
