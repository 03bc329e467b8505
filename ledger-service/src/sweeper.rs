//! Housekeeping that every replica does for itself: deleting expired records, counting the
//! unknown ones, keeping indexes whole, and watching the store's health and durability. No answer
//! depends on it, because an expired record already counts as absent.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use crate::ledger::Ledger;
use crate::store::{LossCause, StoreError};

/// Rows deleted in one transaction, so that no lock is held for long.
const SWEEP_BATCH: usize = 1000;

/// A failure to index may have cost much, and may need an operator, so each doubles the pause.
const LONGEST_INDEX_PAUSE: Duration = Duration::from_secs(3600);

/// However often operators ask, a count is followed by a rest of this many times its length.
const COUNT_REST: u32 = 9;

pub async fn sweep_forever(ledger: &Ledger, interval: Duration) {
    loop {
        let result = sweep(ledger).await;
        let label = if result.is_ok() { "ok" } else { "failed" };
        ledger.metrics().sweeps.get_or_create(&[("result", label)]).inc();
        if let Err(error) = result {
            tracing::warn!(%error, "cannot delete expired records");
        }
        sleep(interval).await;
    }
}

async fn sweep(ledger: &Ledger) -> Result<(), StoreError> {
    loop {
        let started = Instant::now();
        let swept = ledger.sweep(SWEEP_BATCH).await?;
        ledger.metrics().swept_records.inc_by(swept as u64);
        if swept < SWEEP_BATCH {
            return Ok(());
        }
        // Leaves the store to requests for half of the time, however long the backlog is.
        sleep(started.elapsed()).await;
    }
}

pub async fn index_forever(ledger: &Ledger, interval: Duration) {
    let mut pause = interval;
    loop {
        pause = match ledger.index().await {
            Ok(()) => interval,
            Err(error) => {
                tracing::warn!(%error, "cannot index the records, so searches may read them all");
                (pause * 2).min(LONGEST_INDEX_PAUSE).max(interval)
            }
        };
        sleep(pause).await;
    }
}

/// Keeps the gauges of the store's health true while neither requests nor `/readyz` try the store.
pub async fn probe_forever(ledger: &Ledger, interval: Duration) {
    loop {
        sleep(interval).await;
        // A probe logs its own failure.
        let _ = ledger.probe().await;
    }
}

/// Reports when the store takes on one of these causes, or loses it. The ledger serves on, since
/// adding a replica or taking over from a dead primary must not stop every request.
pub async fn watch_durability_forever(ledger: &Ledger, causes: &[LossCause], interval: Duration) {
    loop {
        sleep(interval).await;
        for &cause in causes {
            let gauge = ledger.metrics().store_can_forget(cause);
            let was_at_risk = gauge.get() == 1;
            match ledger.loss_risk(cause).await {
                Ok(Some(risk)) if !was_at_risk => {
                    tracing::error!(%cause, risk, "the store can now forget records");
                    gauge.set(1);
                }
                Ok(None) if was_at_risk => {
                    tracing::info!(%cause, "the store can no longer forget records");
                    gauge.set(0);
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!(%cause, %error, "cannot tell whether the store can forget records");
                }
            }
        }
    }
}

/// Counts after each `interval`, and sooner when an operator asks.
pub async fn count_unknown_forever(ledger: &Ledger, interval: Duration) {
    loop {
        let started = Instant::now();
        if let Err(error) = ledger.count_unknown().await {
            tracing::warn!(%error, "cannot count the unknown records");
        }
        let rest = started.elapsed() * COUNT_REST;
        let asked = async {
            sleep(rest).await;
            ledger.unknown_count_wanted().await;
        };
        let _ = timeout(interval, asked).await;
    }
}
