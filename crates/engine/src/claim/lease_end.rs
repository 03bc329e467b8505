//! For how long a claim is sure that it owns its record, in a form that other engines can read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::action::Time;

/// The earliest that a lease can end. Each clone refers to the same moment.
#[derive(Clone, Default)]
pub(crate) struct LeaseEnd {
    micros: Arc<AtomicU64>,
}

impl LeaseEnd {
    pub fn get(&self) -> Time {
        Time::from_micros(self.micros.load(Ordering::Relaxed))
    }

    pub(super) fn set(&self, end: Time) {
        self.micros.store(end.as_micros().try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
    }
}
