//! The responses that retries may join, across all the engines of one process.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use ledger_protocol::Response;

use super::broadcast::Broadcast;
use crate::coalesce::ReplayKey;

/// Each clone refers to the same responses.
#[derive(Clone, Default)]
pub struct LiveResponses(Arc<RwLock<BTreeMap<ReplayKey, LiveResponse>>>);

#[derive(Clone)]
pub(super) struct LiveResponse {
    /// The status and headers, as they will be stored.
    pub head: Response,
    pub broadcast: Broadcast,
}

/// A response can be found until this is dropped.
pub(super) struct Offer {
    live: LiveResponses,
    key: ReplayKey,
    broadcast: Broadcast,
}

impl LiveResponses {
    pub(super) fn find(&self, key: &ReplayKey) -> Option<LiveResponse> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(key).cloned()
    }

    pub(super) fn offer(&self, key: ReplayKey, head: Response, broadcast: Broadcast) -> Offer {
        let response = LiveResponse { head, broadcast: broadcast.clone() };
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(key.clone(), response);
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
