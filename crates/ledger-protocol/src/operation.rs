//! The requests that a ledger takes. Each is safe to repeat and to reorder.

use std::time::Duration;

use bytes::Bytes;

use crate::limits::{MAX_DURATION, MAX_FINGERPRINT_BYTES, MAX_NOTE_BYTES, MAX_PAYLOAD_BYTES};
use crate::{
    AttemptId, CallerDigest, CallerHash, Guard, GuardHash, KeyHash, Labels, RecordId, Response,
    Token,
};

/// One command on one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub record: RecordId,
    pub command: Command,
    /// The route that the ledger counts it under, or nothing. A reserve names its own.
    pub route: String,
    /// In a complete, the guard that its reserve took. That guard then expires with the record.
    pub guard: Option<GuardHash>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "a box would cost each reserve an allocation")]
pub enum Command {
    /// Reserves the record, or learns why it cannot be reserved.
    Reserve(Reserve),
    /// Makes the lease end `lease` from now.
    Renew { token: Token, lease: Duration },
    /// Stores the backend's answer for `ttl`.
    Complete { token: Token, response: Response, ttl: Duration },
    /// Declares that this attempt had no effect. The token can never win afterwards.
    Release { token: Token },
    /// Declares that nobody knows whether this attempt had an effect.
    Abandon { token: Token, cause: String },
    /// Reads the record and changes nothing.
    Check,
    /// Stores the answer of a backend that says it has run the request, if the record is still at
    /// `attempt`.
    Confirm { token: Token, attempt: AttemptId, response: Response, ttl: Duration },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reserve {
    pub token: Token,
    /// Compared byte for byte with the stored one. It may be empty.
    pub fingerprint: Bytes,
    /// Compared with the stored one after the fingerprint, if both exist.
    pub digest: Option<CallerDigest>,
    /// If present, the reserve wins only if it also takes this guard.
    pub guard: Option<Guard>,
    pub lease: Duration,
    /// How long the record outlives its lease if it is never completed or released.
    pub unknown_ttl: Duration,
    /// Whether to take over an unknown record once its lease has ended.
    pub take_over: bool,
    /// The caller will not release this token if it loses, so a stray copy could win after the
    /// caller has gone. It therefore gets `Absent` for a key that was released lately, and must ask
    /// again without this.
    pub tentative: bool,
    /// Whether an unknown record should give `Unsettled`, for a caller that can ask the backend.
    pub inquire: bool,
    /// Takes over if the record is still at this attempt, which the backend says had no effect.
    pub disproved: Option<AttemptId>,
    /// Whether a `Completed` answer should carry the stored payload.
    pub want_payload: bool,
    pub key_hash: Option<KeyHash>,
    pub caller: Option<CallerHash>,
    /// The method and route, for operators.
    pub route: String,
    /// The proxy's `x-request-id`, for operators.
    pub request_id: String,
    pub labels: Labels,
}

/// Input that breaks the protocol, with the cause. The text never quotes the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Operation {
    pub fn new(record: RecordId, command: Command) -> Self {
        Self { record, command, route: String::new(), guard: None }
    }

    pub fn route(&self) -> &str {
        if let Command::Reserve(reserve) = &self.command { &reserve.route } else { &self.route }
    }

    /// Checks every field against [`crate::limits`].
    pub fn validate(&self) -> Result<(), Invalid> {
        RecordId::check_namespace(&self.record.namespace)?;
        check_note("route", self.route())?;
        match &self.command {
            Command::Reserve(reserve) => {
                check_size("fingerprint", reserve.fingerprint.len(), MAX_FINGERPRINT_BYTES)?;
                if let Some(digest) = &reserve.digest {
                    let CallerDigest { names, signature, authorization, without_cookies } = digest;
                    let optional = [signature, authorization, without_cookies];
                    for part in optional.into_iter().flatten().chain([names]) {
                        check_size("a part of digest", part.len(), MAX_FINGERPRINT_BYTES)?;
                    }
                }
                if let Some(guard) = &reserve.guard {
                    check_duration("guard_ttl", guard.ttl)?;
                    if guard.hash.0 == self.record.hash {
                        return Err(Invalid("guard must differ from the record's hash".into()));
                    }
                }
                check_duration("lease", reserve.lease)?;
                check_duration("unknown_ttl", reserve.unknown_ttl)?;
                reserve.labels.validate()?;
                check_note("request_id", &reserve.request_id)
            }
            Command::Renew { lease, .. } => check_duration("lease", *lease),
            Command::Complete { response, ttl, .. } | Command::Confirm { response, ttl, .. } => {
                Response::check_status(response.status.into())?;
                check_size("response", response.payload_len(), MAX_PAYLOAD_BYTES)?;
                check_duration("ttl", *ttl)
            }
            Command::Abandon { cause, .. } => check_note("cause", cause),
            Command::Release { .. } | Command::Check => Ok(()),
        }
    }
}

fn check_size(field: &str, size: usize, limit: usize) -> Result<(), Invalid> {
    if size > limit {
        return Err(Invalid(format!("{field} has {size} bytes; the limit is {limit}")));
    }
    Ok(())
}

fn check_duration(field: &str, duration: Duration) -> Result<(), Invalid> {
    if !(Duration::from_millis(1)..=MAX_DURATION).contains(&duration) {
        return Err(Invalid(format!("{field} must be between 1 ms and 10 years")));
    }
    Ok(())
}

fn check_note(field: &str, note: &str) -> Result<(), Invalid> {
    check_text(field, note, MAX_NOTE_BYTES)
}

/// Notes and labels end up in text columns and on operators' terminals.
pub(crate) fn check_text(field: &str, text: &str, limit: usize) -> Result<(), Invalid> {
    if text.chars().any(char::is_control) {
        return Err(Invalid(format!("{field} holds a control character")));
    }
    check_size(field, text.len(), limit)
}
