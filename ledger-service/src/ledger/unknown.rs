//! The count of the unknown records in the whole store, which the metrics and the console show.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::{Ledger, Phase, Query};
use crate::metrics::RouteId;
use crate::store::StoreError;

/// How long an operator waits for a new count, before getting the last one.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct UnknownCount {
    pub total: u64,
    /// The age of the oldest, when it was counted.
    pub oldest: Duration,
    pub by_route: HashMap<RouteId, u64>,
    pub counted_at: Instant,
}

#[derive(Default)]
pub(super) struct UnknownCounts {
    last: watch::Sender<Option<Arc<UnknownCount>>>,
    wanted: Notify,
}

impl Ledger {
    /// Counts them, and sets the gauges. Its scan gives way to traffic, as every scan does.
    pub async fn count_unknown(&self) -> Result<(), StoreError> {
        let query = Query { phase: Some(Phase::Unknown), ..Query::default() };
        let (mut by_route, mut oldest, mut cursor) = (HashMap::new(), Duration::ZERO, None);
        let counted_at = Instant::now();
        loop {
            let page = self.list(&query, cursor.as_deref()).await?;
            for entry in page.entries {
                let route = entry.reservation().map_or("", |reservation| &reservation.route);
                *by_route.entry(self.metrics.routes.id(&entry.id.namespace, route)).or_default() +=
                    1;
                oldest = oldest.max(entry.age());
            }
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
            tokio::task::yield_now().await;
        }
        let total = by_route.values().sum();
        self.metrics.routes.set_unknown_records(&by_route);
        self.metrics.unknown_records.set(total as i64);
        self.metrics.oldest_unknown_seconds.set(oldest.as_secs() as i64);
        let count = UnknownCount { total, oldest, by_route, counted_at };
        self.unknown.last.send_replace(Some(count.into()));
        Ok(())
    }

    /// Returns once an operator has asked for a new count.
    pub async fn unknown_count_wanted(&self) {
        self.unknown.wanted.notified().await;
    }

    /// A new count if one comes quickly, or else the last. There is none until the first has ended.
    pub async fn unknown_count(&self) -> Option<Arc<UnknownCount>> {
        let (asked_at, mut counts) = (Instant::now(), self.unknown.last.subscribe());
        self.unknown.wanted.notify_one();
        let fresh =
            counts.wait_for(|last| last.as_ref().is_some_and(|it| it.counted_at >= asked_at));
        let _ = tokio::time::timeout(PATIENCE, fresh).await;
        self.unknown.last.borrow().clone()
    }
}
