//! Counters and warnings. Traffic cannot flood the log: a warning is written once a minute for each
//! cause, and its repeats are counted.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::time::Duration;

use ledger_protocol::limits::MAX_NOTE_BYTES;
use policy::problem::Problem;

use super::action::Time;
use crate::stats::{Event, Stats};

const QUIET: Duration = Duration::from_secs(60);
/// The causes of one topic that are told apart at a time. Further ones count as repeats of the last.
const MAX_CAUSES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    EventStream,
    Host,
    JwtHashed,
    KeyOnOtherMethod,
    LedgerCall,
    LedgerItem,
    Lookup,
    Misconfigured,
    OutcomeUnknown,
    Overloaded,
    OwnershipLost,
    Passed,
    SlowReader,
    WriteDropped,
}

#[derive(Default)]
pub(super) struct Report {
    pub stats: Stats,
    recent: BTreeMap<Topic, Vec<Warning>>,
}

/// A warning that was written less than [`QUIET`] ago.
struct Warning {
    cause: String,
    message: String,
    quiet_until: Time,
    repeats: u64,
    /// How many of the repeats the log has been told of.
    reported: u64,
}

impl Report {
    /// Warns of a topic that has only one cause. `message` must hold no key, credential or body.
    pub fn warn(&mut self, topic: Topic, now: Time, message: Arguments<'_>) {
        self.warn_of(topic, "", now, message);
    }

    /// The same for a topic with several causes, of which each new one is written at once.
    pub fn warn_of(&mut self, topic: Topic, cause: &str, now: Time, message: Arguments<'_>) {
        for line in self.lines(topic, cause, now, message) {
            log::warn!("idempotency: {line}");
        }
    }

    /// Says how often each warning has repeated, once its minute is over.
    pub fn tick(&mut self, now: Time) {
        for line in self.expire(now) {
            log::warn!("idempotency: {line}");
        }
    }

    pub fn misconfigured(&mut self, cause: &str, now: Time) -> Problem {
        self.warn_of(Topic::Misconfigured, cause, now, format_args!("misconfigured: {cause}"));
        Problem::misconfigured(cause)
    }

    pub fn host_failure(&mut self, cause: &str, now: Time) {
        self.warn_of(Topic::Host, cause, now, format_args!("{cause}"));
    }

    pub fn passed_on_ledger_failure(&mut self, now: Time) {
        self.stats.event(Event::PassedOnLedgerFailure);
        let message = format_args!("forwarding requests unprotected: ledger_failure is \"pass\"");
        self.warn(Topic::Passed, now, message);
    }

    /// What a warning adds to the log.
    fn lines(
        &mut self,
        topic: Topic,
        cause: &str,
        now: Time,
        message: Arguments<'_>,
    ) -> Vec<String> {
        let mut lines = self.expire(now);
        let recent = self.recent.entry(topic).or_default();
        let at = recent.iter().position(|warning| warning.cause == cause).unwrap_or(MAX_CAUSES - 1);
        if let Some(warning) = recent.get_mut(at) {
            warning.repeats += 1;
            // An idle worker has no ticks, so a burst is also reported as it grows: at 10, 100 and on.
            if warning.repeats >= 10 * warning.reported.max(1) {
                lines.extend(warning.report_repeats());
            }
        } else {
            let (cause, message) = (cause.to_owned(), message.to_string());
            lines.push(message.clone());
            recent.push(Warning {
                cause,
                message,
                quiet_until: now + QUIET,
                repeats: 0,
                reported: 0,
            });
        }
        lines
    }

    fn expire(&mut self, now: Time) -> Vec<String> {
        let mut lines = Vec::new();
        for recent in self.recent.values_mut() {
            for mut warning in recent.extract_if(.., |warning| now >= warning.quiet_until) {
                lines.extend(warning.report_repeats());
            }
        }
        lines
    }
}

impl Warning {
    fn report_repeats(&mut self) -> Option<String> {
        let left_out = self.repeats - self.reported;
        self.reported = self.repeats;
        (left_out > 0).then(|| format!("left out {left_out} more lines like: {}", self.message))
    }
}

/// Text from outside, made fit to be logged or to be stored for an operator.
pub fn note(text: &[u8]) -> String {
    let printable = |byte: &u8| if matches!(byte, b' '..=b'~') { char::from(*byte) } else { '?' };
    text.iter().take(MAX_NOTE_BYTES).map(printable).collect()
}
