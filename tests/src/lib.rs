//! The harness of the end-to-end tests: a real Envoy with the real module, or a real
//! `idempotency-proxy`, and a real ledger, between raw clients and a backend that counts.
//! Most tests need only [`case!`] and [`Case`].
//!
//! `make test` builds what these tests start. `FILTER_WASM` and `LEDGER_BIN` name other builds.

mod adoption;
mod backend;
mod case;
mod client;
mod envoy;
mod envoy_config;
mod fault_proxy;
mod headers;
mod host;
mod http1;
mod http2;
pub mod jwt;
mod latch;
mod ledger;
pub mod manual;
mod mode;
pub mod neighbour;
pub mod paths;
pub mod plain;
pub mod pool;
mod proxies;
mod proxy;
mod release;
mod reloadable;
mod stack;
pub mod upstream;

pub use backend::{Answer, Backend, Ending, Execution, Service};
pub use case::Case;
pub use client::{Exchange, Request, Response, fresh_key, fresh_uuid};
pub use envoy::{Envoy, Server};
pub use envoy_config::EnvoyConfig;
pub use fault_proxy::{Fault, FaultProxy, Injection, Op};
pub use headers::Headers;
pub use host::Host;
pub use latch::Latch;
pub use ledger::Ledger;
pub use mode::{Forward, Mode};
pub use proxies::Proxies;
pub use proxy::Proxy;
pub use release::Release;
pub use reloadable::{Change, Reloadable};
pub use stack::{Stack, postgres};
#[doc(hidden)]
pub use {inventory, serde_json};

/// Every key, credential and body in the tests holds this text, so that no log may.
pub const PRIVATE: &str = "hush-hush";

/// The bearer token of the usual caller.
pub const TOKEN: &str = "hush-hush-token";

/// What every Envoy presents to every ledger.
pub const LEDGER_TOKEN: &str = "hush-hush-ledger-token-0123456789abcdef";
