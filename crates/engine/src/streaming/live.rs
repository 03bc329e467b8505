//! The responses that retries may join, across all the engines of one process.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use ledger_protocol::Response;

use super::broadcast::Broadcast;
use crate::action::Time;
use crate::claim::LeaseEnd;
use crate::coalesce::ReplayKey;

/// Each clone refers to the same responses.
#[derive(Clone, Default)]
pub struct LiveResponses(Arc<RwLock<BTreeMap<ReplayKey, LiveResponse>>>);

#[derive(Clone)]
pub(super) struct LiveResponse {
    /// The status and headers, as they will be stored.
    pub head: Response,
    pub broadcast: Broadcast,
    /// Past this, the record may be another attempt's, and a replay would be of that one.
    pub lease_end: LeaseEnd,
}

/// A response can be found until this is dropped.
pub(super) struct Offer {
    live: LiveResponses,
    key: ReplayKey,
    broadcast: Broadcast,
}

impl LiveResponses {
    pub(super) fn find(&self, key: &ReplayKey, now: Time) -> Option<LiveResponse> {
        let responses = self.0.read().unwrap_or_else(PoisonError::into_inner);
        responses.get(key).filter(|it| now < it.lease_end.get()).cloned()
    }

    pub(super) fn offer(&self, key: ReplayKey, response: LiveResponse) -> Offer {
        let broadcast = response.broadcast.clone();
        let mut responses = self.0.write().unwrap_or_else(PoisonError::into_inner);
        // The response to an attempt that was taken over may begin after its successor's.
        if responses.get(&key).is_none_or(|it| it.lease_end.get() <= response.lease_end.get()) {
            responses.insert(key.clone(), response);
        }
        Offer { live: self.clone(), key, broadcast }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let mut responses = self.live.0.write().unwrap_or_else(PoisonError::into_inner);
        // After a takeover, a later attempt's response may stand in this one's place.
        if responses.get(&self.key).is_some_and(|it| it.broadcast.is(&self.broadcast)) {
            responses.remove(&self.key);
        }
    }
}
