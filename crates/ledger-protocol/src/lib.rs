//! What the filter asks of the ledger, what the ledger answers, and how both travel.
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

mod caller;
mod id;
mod labels;
pub mod limits;
mod operation;
mod outcome;
mod response;
pub mod wire;

pub use caller::{CallerDigest, Difference, Guard, GuardHash};
pub use id::{AttemptId, CallerHash, KeyHash, RecordId, Token};
pub use labels::Labels;
pub use operation::{Command, Invalid, Operation, Reserve};
pub use outcome::{Attempt, Failure, Outcome};
pub use response::{Header, Payload, Response};
