//! One operation on the wire.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use super::{fixed, millis};
use crate::{
    AttemptId, CallerDigest, CallerHash, Command, Guard, GuardHash, Invalid, KeyHash, Labels,
    Operation, RecordId, Reserve, Response, Token,
};

const RESERVE: u32 = 1;
const RENEW: u32 = 2;
const COMPLETE: u32 = 3;
const RELEASE: u32 = 4;
const ABANDON: u32 = 5;
const CHECK: u32 = 6;
const CONFIRM: u32 = 7;

#[derive(Message)]
pub(super) struct Item {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(bytes = "vec", tag = "3")]
    hash: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    token: Vec<u8>,
    // A `Vec`, so that a stored fingerprint does not keep its whole batch in memory.
    #[prost(bytes = "vec", tag = "5")]
    fingerprint: Vec<u8>,
    #[prost(uint64, tag = "6")]
    lease_ms: u64,
    /// `unknown_ttl` in a reserve, `ttl` in a complete.
    #[prost(uint64, tag = "7")]
    ttl_ms: u64,
    #[prost(bool, tag = "8")]
    take_over: bool,
    #[prost(bool, tag = "9")]
    want_payload: bool,
    #[prost(bytes = "vec", optional, tag = "10")]
    key_hash: Option<Vec<u8>>,
    #[prost(string, tag = "11")]
    route: String,
    #[prost(string, tag = "12")]
    request_id: String,
    #[prost(uint32, tag = "13")]
    status: u32,
    #[prost(bytes = "bytes", optional, tag = "14")]
    payload: Option<Bytes>,
    #[prost(string, tag = "15")]
    cause: String,
    #[prost(bool, tag = "16")]
    tentative: bool,
    #[prost(bool, tag = "17")]
    inquire: bool,
    /// `disproved` in a reserve.
    #[prost(bytes = "vec", optional, tag = "18")]
    attempt_id: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "19")]
    caller: Option<Vec<u8>>,
    #[prost(message, optional, tag = "20")]
    digest: Option<CallerDigest>,
    #[prost(bytes = "vec", optional, tag = "21")]
    guard: Option<Vec<u8>>,
    #[prost(uint64, tag = "22")]
    guard_ttl_ms: u64,
    /// Encoded [`Labels`].
    #[prost(bytes = "bytes", tag = "23")]
    labels: Bytes,
}

impl From<&Operation> for Item {
    fn from(Operation { record, command, route, guard }: &Operation) -> Self {
        let base = |kind, token: Option<&Token>| Self {
            kind,
            namespace: record.namespace.as_ref().to_owned(),
            hash: record.hash.to_vec(),
            token: token.map(|token| token.0.to_vec()).unwrap_or_default(),
            route: route.clone(),
            ..Self::default()
        };
        match command {
            Command::Reserve(reserve) => Self {
                fingerprint: reserve.fingerprint.to_vec(),
                digest: reserve.digest.clone(),
                guard: reserve.guard.map(|guard| guard.hash.0.to_vec()),
                guard_ttl_ms: reserve.guard.map_or(0, |guard| millis(&guard.ttl)),
                lease_ms: millis(&reserve.lease),
                ttl_ms: millis(&reserve.unknown_ttl),
                take_over: reserve.take_over,
                tentative: reserve.tentative,
                inquire: reserve.inquire,
                attempt_id: reserve.disproved.map(|id| id.0.to_vec()),
                caller: reserve.caller.map(|hash| hash.0.to_vec()),
                want_payload: reserve.want_payload,
                key_hash: reserve.key_hash.map(|hash| hash.0.to_vec()),
                route: reserve.route.clone(),
                request_id: reserve.request_id.clone(),
                labels: reserve.labels.encode_to_vec().into(),
                ..base(RESERVE, Some(&reserve.token))
            },
            Command::Renew { token, lease } => {
                Self { lease_ms: millis(lease), ..base(RENEW, Some(token)) }
            }
            Command::Complete { token, response, ttl } => Self {
                ttl_ms: millis(ttl),
                status: response.status.into(),
                payload: response.payload.clone(),
                guard: guard.map(|hash| hash.0.to_vec()),
                ..base(COMPLETE, Some(token))
            },
            Command::Release { token } => base(RELEASE, Some(token)),
            Command::Abandon { token, cause } => {
                Self { cause: cause.clone(), ..base(ABANDON, Some(token)) }
            }
            Command::Check => base(CHECK, None),
            Command::Confirm { token, attempt, response, ttl } => Self {
                attempt_id: Some(attempt.0.to_vec()),
                ttl_ms: millis(ttl),
                status: response.status.into(),
                payload: response.payload.clone(),
                ..base(CONFIRM, Some(token))
            },
        }
    }
}

pub(super) fn decode(encoded: Bytes) -> Result<Operation, Invalid> {
    let mut item = Item::decode(encoded)?;
    let record = RecordId { namespace: item.namespace.into(), hash: fixed("hash", &item.hash)? };
    let token = || fixed("token", &item.token).map(Token);
    let lease = Duration::from_millis(item.lease_ms);
    let ttl = Duration::from_millis(item.ttl_ms);
    let attempt = item.attempt_id.map(|id| fixed("attempt_id", &id).map(AttemptId)).transpose()?;
    let guard = item.guard.map(|hash| fixed("guard", &hash).map(GuardHash)).transpose()?;
    let guard_ttl = Duration::from_millis(item.guard_ttl_ms);
    let response = || {
        Response::check_status(item.status).map(|status| Response { status, payload: item.payload })
    };
    let command = match item.kind {
        RESERVE => Command::Reserve(Reserve {
            token: token()?,
            fingerprint: item.fingerprint.into(),
            digest: item.digest,
            guard: guard.map(|hash| Guard { hash, ttl: guard_ttl }),
            lease,
            unknown_ttl: ttl,
            take_over: item.take_over,
            tentative: item.tentative,
            inquire: item.inquire,
            disproved: attempt,
            want_payload: item.want_payload,
            key_hash: item.key_hash.map(|hash| fixed("key_hash", &hash)).transpose()?.map(KeyHash),
            caller: item.caller.map(|hash| fixed("caller", &hash)).transpose()?.map(CallerHash),
            route: std::mem::take(&mut item.route),
            request_id: item.request_id,
            labels: Labels::from_bytes(item.labels)?,
        }),
        RENEW => Command::Renew { token: token()?, lease },
        COMPLETE => Command::Complete { token: token()?, response: response()?, ttl },
        RELEASE => Command::Release { token: token()? },
        ABANDON => Command::Abandon { token: token()?, cause: item.cause },
        CHECK => Command::Check,
        CONFIRM => {
            let attempt = attempt.ok_or_else(|| Invalid("a confirm needs an attempt_id".into()))?;
            Command::Confirm { token: token()?, attempt, response: response()?, ttl }
        }
        other => return Err(Invalid(format!("operation kind {other} is unknown"))),
    };
    let guard = guard.filter(|_| item.kind == COMPLETE);
    let operation = Operation { record, command, route: item.route, guard };
    operation.validate()?;
    Ok(operation)
}
