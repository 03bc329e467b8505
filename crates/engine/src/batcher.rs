//! Joins operations into calls to the ledger. What is asked while a call is out forms the next call,
//! which waits only briefly.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ledger_protocol::limits::{BATCH_TARGET_BYTES, MAX_BATCH_ITEMS};
use ledger_protocol::{Command, Operation};

use super::action::{StreamId, Time};
use super::health::Moment;

/// The least and the most time for which a call holds back the next. Waiting for its answer would
/// double the latency of a distant ledger, and one lost reply would time out all behind it.
const SPACING: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));
/// Within those bounds, about this many calls are spread over one round trip.
const CALLS_PER_ROUND_TRIP: u32 = 8;
/// This many operations are worth a call of their own, up to `BUSY_CALLS`. With a single call out,
/// a busy worker and the ledger would each spend part of their time waiting for the other.
const ENOUGH_FOR_A_CALL: usize = 12;
const BUSY_CALLS: usize = 4;
/// Calls out at once, stalled ones included.
const MAX_CALLS: usize = 16;

/// No operation is larger than this, apart from its payload.
const OPERATION_BYTES: usize = 1280;

#[derive(Default)]
pub(super) struct Batcher {
    /// The streams that have something to ask. The operation is built when its turn comes, so it is never stale.
    queue: VecDeque<StreamId>,
    calls: BTreeMap<u64, Batch>,
    next_call: u64,
    /// No call is held back, because calls cost nothing and the ledger joins them itself.
    pub is_eager: bool,
}

pub(super) struct Batch {
    pub sent: Moment,
    pub streams: Vec<StreamId>,
}

impl Batcher {
    pub fn enqueue(&mut self, stream: StreamId) {
        self.queue.push_back(stream);
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.calls.is_empty()
    }

    /// When the oldest call that is still out left.
    pub fn oldest(&self) -> Option<Moment> {
        self.calls.values().next().map(|batch| batch.sent)
    }

    pub fn can_send(&self, now: Time) -> bool {
        self.due().is_some_and(|at| now >= at)
    }

    /// When the next call may leave, if nothing else happens first.
    pub fn due(&self) -> Option<Time> {
        if self.queue.is_empty() || self.calls.len() >= MAX_CALLS {
            return None;
        }
        let enough =
            if self.calls.len() < BUSY_CALLS { ENOUGH_FOR_A_CALL } else { MAX_BATCH_ITEMS };
        let (Some(oldest), Some(newest)) = (self.oldest(), self.calls.values().next_back()) else {
            return Some(Time::ZERO);
        };
        if self.is_eager || self.queue.len() >= enough {
            return Some(Time::ZERO);
        }
        let span = newest.sent.at.saturating_sub(oldest.at);
        Some(newest.sent.at + (span / CALLS_PER_ROUND_TRIP).clamp(SPACING.0, SPACING.1))
    }

    /// Forms the next call. `take` gives a stream's operation, if it still has one.
    pub fn send(
        &mut self,
        sent: Moment,
        mut take: impl FnMut(StreamId, u64) -> Option<Operation>,
    ) -> Option<(u64, Vec<Operation>)> {
        let id = self.next_call;
        let (mut operations, mut streams, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(&stream) = self.queue.front() {
            if streams.len() == MAX_BATCH_ITEMS || bytes >= BATCH_TARGET_BYTES {
                break;
            }
            self.queue.pop_front();
            if let Some(operation) = take(stream, id) {
                bytes += size(&operation);
                operations.push(operation);
                streams.push(stream);
            }
        }
        if streams.is_empty() {
            return None;
        }
        self.next_call += 1;
        self.calls.insert(id, Batch { sent, streams });
        Some((id, operations))
    }

    pub fn finish(&mut self, call: u64) -> Option<Batch> {
        self.calls.remove(&call)
    }
}

/// About how many bytes an operation takes in a batch.
fn size(operation: &Operation) -> usize {
    match &operation.command {
        Command::Complete { response, .. } | Command::Confirm { response, .. } => {
            OPERATION_BYTES + response.payload_len()
        }
        _ => OPERATION_BYTES,
    }
}
