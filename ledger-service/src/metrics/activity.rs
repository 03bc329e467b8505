//! What this replica has answered to one route's reserves in the last hour, for the console.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

const MINUTES: usize = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Minute {
    pub first_attempts: u32,
    pub replays: u32,
    /// A duplicate that finds its first attempt in flight is left out, since it asks many times.
    pub conflicts: u32,
}

#[derive(Clone)]
pub struct Activity {
    /// The last is the present minute.
    pub minutes: VecDeque<Minute>,
    /// The number of that minute, from the ledger's start.
    present: u64,
}

impl Default for Activity {
    fn default() -> Self {
        Self { minutes: [Minute::default(); MINUTES].into(), present: 0 }
    }
}

impl Activity {
    /// `result` is the [`super::outcome_name`] of a reserve.
    pub(super) fn count(&mut self, result: &str, uptime: Duration) {
        self.advance(uptime);
        let minute = &mut self.minutes[MINUTES - 1];
        match result {
            "won" => minute.first_attempts += 1,
            "completed" => minute.replays += 1,
            "mismatch" | "other_caller" | "unknown" => minute.conflicts += 1,
            _ => {}
        }
    }

    pub(super) fn advance(&mut self, uptime: Duration) {
        let present = uptime.as_secs() / 60;
        for _ in (self.present..present).take(MINUTES) {
            self.minutes.pop_front();
            self.minutes.push_back(Minute::default());
        }
        self.present = self.present.max(present);
    }
}
