//! What a case may ask of the program that runs the engine, be it Envoy or `idempotency-proxy`.

use testkit::{Process, wait_for};

use crate::{Envoy, PRIVATE};

pub trait Host {
    /// Where clients connect.
    fn port(&self) -> u16;

    fn process(&mut self) -> &mut Process;

    /// One of the engine's counters or gauges, by its short name.
    #[track_caller]
    fn counter(&self, name: &str) -> u64;

    /// Waits for a counter to reach `value`, which it must not pass.
    #[track_caller]
    fn wait_for_counter(&self, name: &str, value: u64);

    /// Waits until the engines have no request in progress and hold no byte.
    #[track_caller]
    fn wait_until_idle(&self);

    /// Starts the host again on the same ports, after killing it if it still runs.
    fn restart(&mut self);

    /// Fails if the host has failed or ended, or if a log holds anything private.
    fn assert_sound(&mut self);

    fn show_logs(&mut self) {
        self.process().show_log();
    }
}

impl Host for Envoy {
    fn port(&self) -> u16 {
        self.port
    }

    fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    fn counter(&self, name: &str) -> u64 {
        self.counter(name)
    }

    fn wait_for_counter(&self, name: &str, value: u64) {
        self.wait_for_counter(name, value);
    }

    fn wait_until_idle(&self) {
        self.wait_until_idle();
    }

    fn restart(&mut self) {
        (**self).restart();
    }

    fn assert_sound(&mut self) {
        assert_eq!(self.failure(), None, "Envoy's log shows a failure");
        assert_eq!(self.process.exited(), None, "Envoy has ended");
        assert_discreet(&self.process.log());
        assert_discreet(&self.access_log());
    }
}

pub(crate) fn assert_discreet(log: &str) {
    let leak = log.lines().find(|line| line.contains(PRIVATE));
    assert_eq!(leak, None, "a log holds a key, a credential or a body");
}

/// Waits for a counter to reach `value`, which it must not pass.
#[track_caller]
pub(crate) fn wait_for_counter(counter: impl Fn(&str) -> u64, name: &str, value: u64) {
    let what = format!("the counter {name} to reach {value}");
    let found = wait_for(&what, || Some(counter(name)).filter(|&found| found >= value));
    assert_eq!(found, value, "the counter {name}");
}

#[track_caller]
pub(crate) fn wait_until_idle(counter: impl Fn(&str) -> u64) {
    let in_use = || counter("requests_in_progress") + counter("buffered_bytes");
    wait_for("the engines to be idle", || (in_use() == 0).then_some(()));
}
