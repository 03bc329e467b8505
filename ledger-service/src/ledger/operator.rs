//! Finding and showing records. Tombstones and guards never show.

use std::time::Duration;

use ledger_protocol::{CallerHash, KeyHash, RecordId};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Ledger;
use crate::record::{Millis, Record, Reservation, State, millis};
use crate::rules::operator::Refusal;
use crate::store::{Change, Reply, Row, Scope, StoreError};

/// Rows that one call of [`Ledger::list`] reads.
const PAGE_ROWS: usize = 2000;

/// While there is traffic, scans take turns, and rest this many times as long as their last page took.
const SCAN_REST: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    InFlight,
    Unknown,
    Completed,
    Unreadable,
}

/// A live record, as it was at the time `now`.
#[derive(Debug)]
pub struct Entry {
    pub id: RecordId,
    pub phase: Phase,
    pub reserved_at: Millis,
    pub expires_at: Millis,
    pub record: Result<Record, StoreError>,
    pub now: Millis,
}

impl Entry {
    pub(super) fn new(id: RecordId, row: &Row, now: Millis) -> Option<Self> {
        let record = Record::from_row(row, now).transpose()?;
        let phase = match record.as_ref().map(|record| &record.state) {
            Ok(State::Tombstone) => return None,
            Ok(State::Reserved(reservation)) if reservation.in_flight(row.expires_at, now) => {
                Phase::InFlight
            }
            Ok(State::Reserved(_)) => Phase::Unknown,
            Ok(State::Completed { .. }) => Phase::Completed,
            Err(_) => Phase::Unreadable,
        };
        let Row { reserved_at, expires_at, .. } = *row;
        Some(Self { id, phase, reserved_at, expires_at, record, now })
    }

    pub fn reservation(&self) -> Option<&Reservation> {
        self.record.as_ref().ok().and_then(Record::reservation)
    }

    /// The time since the first attempt won.
    pub fn age(&self) -> Duration {
        Duration::from_millis((self.now - self.reserved_at).try_into().unwrap_or(0))
    }
}

/// Selects the records that meet every condition given.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub phase: Option<Phase>,
    pub namespace: Option<String>,
    pub hash: Option<[u8; 32]>,
    pub key_hash: Option<KeyHash>,
    pub caller: Option<CallerHash>,
    /// The id of the present attempt, or of one that was taken over.
    pub request_id: Option<String>,
    /// The method and the template, or the template alone.
    pub route: Option<String>,
    /// A label's name and its value.
    pub label: Option<(String, String)>,
    pub older_than: Option<Duration>,
    pub newer_than: Option<Duration>,
    /// Whether to read every record in place of an index.
    pub scan: bool,
}

impl Query {
    fn scope(&self) -> Scope {
        let unindexed = match self.phase {
            Some(Phase::InFlight | Phase::Unknown) => &Scope::Reserved,
            _ => &Scope::All,
        };
        match (self.hash, self.key_hash) {
            (Some(hash), _) => Scope::Hash(hash),
            _ if self.scan => Scope::All,
            (None, Some(hash)) => Scope::Key { hash, otherwise: unindexed },
            (None, None) => *unindexed,
        }
    }

    fn matches(&self, entry: &Entry) -> bool {
        let reservation = entry.reservation();
        let age = millis(entry.age());
        self.phase.is_none_or(|phase| phase == entry.phase)
            && self.namespace.as_deref().is_none_or(|name| name == &*entry.id.namespace)
            && self.hash.is_none_or(|hash| hash == entry.id.hash)
            && self
                .key_hash
                .is_none_or(|hash| reservation.is_some_and(|it| it.key_hash == Some(hash)))
            && self.caller.is_none_or(|hash| reservation.is_some_and(|it| it.caller == Some(hash)))
            && self.request_id.as_ref().is_none_or(|id| {
                reservation
                    .is_some_and(|it| it.request_id == *id || it.earlier_request_ids.contains(id))
            })
            && self
                .route
                .as_ref()
                .is_none_or(|route| reservation.is_some_and(|it| is_on(it, route)))
            && self.label.as_ref().is_none_or(|(name, value)| {
                reservation.is_some_and(|it| it.labels.values.get(name) == Some(value))
            })
            && self.older_than.is_none_or(|least| age >= millis(least))
            && self.newer_than.is_none_or(|most| age <= millis(most))
    }
}

fn is_on(reservation: &Reservation, route: &str) -> bool {
    let template = reservation.route.split_once(' ').map(|(_method, template)| template);
    reservation.route == route || template == Some(route)
}

pub struct Listing {
    pub entries: Vec<Entry>,
    /// The rows of the store that this page has read, guards and tombstones included.
    pub rows_read: usize,
    /// Where the scan goes on. A page may be empty and still have a next one.
    pub next: Option<String>,
}

impl Ledger {
    /// One page of a scan.
    pub async fn list(&self, query: &Query, cursor: Option<&str>) -> Result<Listing, StoreError> {
        let scan = self.store.timed(self.store.inner.scan(query.scope(), cursor, PAGE_ROWS));
        // Most searches have only a first page.
        let page = if cursor.is_none() { scan.await } else { self.throttled(scan).await }?;
        let rows_read = page.rows.len();
        let entries = page.rows.into_iter().filter_map(|(id, row)| Entry::new(id, &row, page.now));
        let entries = entries.filter(|it| query.matches(it)).collect();
        Ok(Listing { entries, rows_read, next: page.next })
    }

    /// About how many rows the whole scan reads, or `None` where it may follow an index.
    pub async fn estimate(&self, query: &Query) -> Result<Option<u64>, StoreError> {
        if query.scope() != Scope::All {
            return Ok(None);
        }
        self.throttled(self.store.timed(self.store.inner.estimate())).await.map(Some)
    }

    async fn throttled<T>(&self, page: impl Future<Output = T>) -> T {
        let batches = self.store.batches();
        let mut rested_at = self.scans_rested_at.lock().await;
        tokio::time::sleep_until(*rested_at).await;
        let started = Instant::now();
        let page = page.await;
        if self.store.batches() != batches {
            *rested_at = Instant::now() + (started.elapsed() * SCAN_REST).min(LONGEST_REST);
        }
        page
    }

    pub async fn show(&self, id: &RecordId) -> Result<Entry, Refusal> {
        match self.store.take(id, Change::None, 0).await? {
            Reply::Seen { row: Some(row), now } => Entry::new(id.clone(), &row, now),
            _ => None,
        }
        .ok_or(Refusal::Absent)
    }
}
