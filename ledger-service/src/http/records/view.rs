//! A record as operators see it. It shows no token, and nothing of a response but status and size.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ledger::{Entry, Phase};
use crate::record::{Millis, Record, State};
use crate::store::StoredPayload;

/// Times are RFC 3339, on the store's clock.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Record)]
pub struct RecordJson {
    pub record: String,
    pub state: Phase,
    /// When the first attempt won.
    pub reserved_at: String,
    pub age_seconds: u64,
    pub expires_at: String,
    /// Absent once the record is completed.
    pub lease_ends_at: Option<String>,
    pub attempt: Option<u32>,
    pub route: Option<String>,
    /// Stands for the caller's scope. Absent if there is none, or the first release stored it.
    pub caller: Option<String>,
    pub request_id: Option<String>,
    /// Empty if the route has none, they were redacted, or a release before 0.4.0 stored the record.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Of the first few attempts that were taken over.
    pub earlier_request_ids: Vec<String>,
    /// Why the outcome is unknown, or the record unreadable.
    pub cause: Option<String>,
    /// When an unknown record was abandoned, or else when its lease ended.
    pub lost_at: Option<String>,
    /// Why a completed record was unknown before, if the proxy gave a cause.
    pub earlier_cause: Option<String>,
    /// The stored response's status.
    pub status: Option<u16>,
    /// The stored response's size. Absent when it was not kept.
    pub stored_bytes: Option<usize>,
    /// Why it was declared executed, by an operator or after a lookup.
    pub resolution: Option<String>,
}

/// One page of a scan.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Page)]
pub struct PageJson {
    pub records: Vec<RecordJson>,
    /// The `cursor` of the next page. A page may be empty and still have one.
    pub next: Option<String>,
    /// The rows of the store that this page has read, whether or not they match.
    #[serde(default)]
    pub rows_read: usize,
    /// With `estimate=true`: about how many rows the whole scan reads, unless it may follow an index.
    pub rows_estimated: Option<u64>,
}

fn timestamp(at: Millis) -> String {
    /// RFC 3339 ends with the year 9999, and a damaged row may hold any number.
    const LAST: Millis = 253_402_300_799_999;
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(at.clamp(0, LAST).unsigned_abs());
    humantime::format_rfc3339_millis(time).to_string()
}

impl From<Entry> for RecordJson {
    fn from(entry: Entry) -> Self {
        let record = entry.record.as_ref().ok();
        let reservation = record.and_then(Record::reservation);
        let (lease_end, status) = match record.map(|record| &record.state) {
            Some(State::Reserved(reservation)) => {
                (Some(reservation.lease_end(entry.expires_at)), None)
            }
            Some(State::Completed { status, .. }) => (None, Some(*status)),
            Some(State::Tombstone) | None => (None, None),
        };
        let lapsed = || "the lease ended without a word from the proxy".to_owned();
        let cause = match entry.phase {
            Phase::Unknown => {
                Some(reservation.and_then(|it| it.cause.clone()).unwrap_or_else(lapsed))
            }
            _ => entry.record.as_ref().err().map(ToString::to_string),
        };
        let lost = reservation.filter(|_| entry.phase == Phase::Unknown);
        let completed = reservation.filter(|_| entry.phase == Phase::Completed);
        Self {
            record: entry.id.to_string(),
            state: entry.phase,
            reserved_at: timestamp(entry.reserved_at),
            age_seconds: entry.age().as_secs(),
            expires_at: timestamp(entry.expires_at),
            lease_ends_at: lease_end.map(timestamp),
            attempt: reservation.map(|reservation| reservation.attempt),
            route: reservation.map(|reservation| reservation.route.clone()),
            caller: reservation
                .and_then(|reservation| reservation.caller)
                .map(|hash| hex::encode(hash.0)),
            request_id: reservation.map(|reservation| reservation.request_id.clone()),
            earlier_request_ids: reservation
                .map(|it| it.earlier_request_ids.clone())
                .unwrap_or_default(),
            labels: reservation.map(|it| it.labels.values.clone()).unwrap_or_default(),
            cause,
            lost_at: lost.map(|reservation| timestamp(reservation.lost_at(entry.expires_at))),
            earlier_cause: completed.and_then(|reservation| reservation.cause.clone()),
            status,
            stored_bytes: record.and_then(Record::payload).map(StoredPayload::size),
            resolution: reservation.and_then(|reservation| reservation.resolution.clone()),
        }
    }
}
