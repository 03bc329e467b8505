//! Stored format 1: how a record maps to a row. Later versions must keep reading it.

use ledger_protocol::{CallerDigest, CallerHash, Failure, GuardHash, KeyHash, Labels, Token};
use prost::Message;

use super::{HeldGuard, Millis, Record, Reservation, State};
use crate::store::{RESERVED, Revision, Row, StoreError, TOMBSTONE};

pub(crate) const FORMAT: u32 = 1;

/// The part of a record that no store looks into.
#[derive(Message)]
struct Detail {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(bytes = "vec", repeated, tag = "2")]
    barred: Vec<Vec<u8>>,
    #[prost(bytes = "bytes", tag = "3")]
    fingerprint: bytes::Bytes,
    #[prost(uint32, tag = "4")]
    attempt: u32,
    #[prost(int64, tag = "5")]
    unknown_ttl: i64,
    #[prost(bytes = "vec", optional, tag = "6")]
    key_hash: Option<Vec<u8>>,
    #[prost(string, tag = "7")]
    route: String,
    #[prost(string, tag = "8")]
    request_id: String,
    #[prost(string, repeated, tag = "9")]
    earlier_request_ids: Vec<String>,
    #[prost(string, optional, tag = "10")]
    cause: Option<String>,
    #[prost(string, optional, tag = "11")]
    resolution: Option<String>,
    // Earlier releases drop these when they write a record, so the default of each must be safe.
    #[prost(sint64, tag = "12")]
    unused_lease: i64,
    #[prost(bool, tag = "13")]
    cleared: bool,
    #[prost(bytes = "vec", optional, tag = "14")]
    caller: Option<Vec<u8>>,
    #[prost(message, optional, tag = "15")]
    digest: Option<CallerDigest>,
    #[prost(bytes = "vec", optional, tag = "16")]
    guard: Option<Vec<u8>>,
    #[prost(int64, tag = "17")]
    guard_margin: i64,
    /// Only in the row of a guard, which also uses the number 19.
    #[prost(bytes = "vec", optional, tag = "18")]
    holder: Option<Vec<u8>>,
    #[prost(message, optional, tag = "20")]
    labels: Option<Labels>,
}

impl Record {
    /// Encodes the record under a new random revision.
    pub fn into_row(self) -> Row {
        let (status, reservation, payload) = match self.state {
            State::Tombstone => (TOMBSTONE, None, None),
            State::Reserved(reservation) => (RESERVED, Some(reservation), None),
            State::Completed { reservation, status, payload } => {
                (status, Some(reservation), payload)
            }
        };
        let owner = reservation.as_ref().and_then(|reservation| reservation.owner);
        let reserved_at = reservation.as_ref().map_or(0, |reservation| reservation.reserved_at);
        let detail = Detail {
            format: FORMAT,
            barred: self.barred.iter().map(|token| token.0.to_vec()).collect(),
            ..reservation.map(Detail::from).unwrap_or_default()
        };
        Row {
            revision: Revision::random(),
            status,
            owner,
            reserved_at,
            expires_at: self.expires_at,
            detail: detail.encode_to_vec().into(),
            payload,
        }
    }

    /// The record in `row`, or `None` when it has expired or the row is a guard's. A damaged row
    /// is never absent.
    pub fn from_row(row: &Row, now: Millis) -> Result<Option<Self>, StoreError> {
        if row.expires_at <= now {
            return Ok(None);
        }
        let mut detail = Detail::decode(row.detail.clone()).map_err(|_| damaged())?;
        if detail.format != FORMAT {
            let message = format!("the record has format {}; this ledger reads 1", detail.format);
            return Err(StoreError::new(Failure::Unreadable, message));
        }
        if detail.holder.is_some() {
            return Ok(None);
        }
        let barred = std::mem::take(&mut detail.barred).into_iter();
        let barred = barred.map(|token| fixed(token).map(Token)).collect::<Result<_, _>>()?;
        let state = match row.status {
            TOMBSTONE => State::Tombstone,
            RESERVED => State::Reserved(detail.into_reservation(row)?),
            status @ 200..=599 => {
                let payload = row.payload.clone();
                State::Completed { reservation: detail.into_reservation(row)?, status, payload }
            }
            _ => return Err(damaged()),
        };
        Ok(Some(Self { state, expires_at: row.expires_at, barred }))
    }
}

impl Row {
    /// What a store may index the row by.
    pub fn key_hash(&self) -> Option<KeyHash> {
        Detail::decode(self.detail.clone()).ok()?.key_hash?.try_into().ok().map(KeyHash)
    }
}

impl From<Reservation> for Detail {
    fn from(reservation: Reservation) -> Self {
        Self {
            fingerprint: reservation.fingerprint,
            attempt: reservation.attempt,
            unknown_ttl: reservation.unknown_ttl,
            key_hash: reservation.key_hash.map(|hash| hash.0.to_vec()),
            route: reservation.route,
            request_id: reservation.request_id,
            labels: Some(reservation.labels).filter(|labels| !labels.is_empty()),
            earlier_request_ids: reservation.earlier_request_ids,
            cause: reservation.cause,
            resolution: reservation.resolution,
            unused_lease: reservation.unused_lease,
            cleared: reservation.cleared,
            caller: reservation.caller.map(|hash| hash.0.to_vec()),
            digest: reservation.digest,
            guard: reservation.guard.map(|guard| guard.hash.0.to_vec()),
            guard_margin: reservation.guard.map_or(0, |guard| guard.margin),
            ..Self::default()
        }
    }
}

impl Detail {
    fn into_reservation(self, row: &Row) -> Result<Reservation, StoreError> {
        let guard = self.guard.map(fixed).transpose()?.map(GuardHash);
        Ok(Reservation {
            digest: self.digest,
            guard: guard.map(|hash| HeldGuard { hash, margin: self.guard_margin }),
            owner: row.owner,
            fingerprint: self.fingerprint,
            attempt: self.attempt,
            reserved_at: row.reserved_at,
            unknown_ttl: self.unknown_ttl,
            key_hash: self.key_hash.map(fixed).transpose()?.map(KeyHash),
            route: self.route,
            request_id: self.request_id,
            labels: self.labels.unwrap_or_default(),
            earlier_request_ids: self.earlier_request_ids,
            cause: self.cause,
            resolution: self.resolution,
            unused_lease: self.unused_lease,
            cleared: self.cleared,
            caller: self.caller.map(fixed).transpose()?.map(CallerHash),
        })
    }
}

fn fixed<const N: usize>(bytes: Vec<u8>) -> Result<[u8; N], StoreError> {
    bytes.try_into().map_err(|_| damaged())
}

fn damaged() -> StoreError {
    StoreError::new(Failure::Unreadable, "the stored record is damaged")
}
