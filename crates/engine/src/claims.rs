//! All of a worker's claims, and the batcher that carries their operations.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use ledger_protocol::{Failure, Operation, Outcome};
use policy::config::Ledger;

use super::action::{LedgerError, StreamId, Time};
use super::batcher::{Batch, Batcher};
use super::claim::{Answer, Claim, Loss, NoAnswer, Ruling, Turn};
use super::coalesce::Coalescer;
use super::health::Health;
use super::lookups::Finding;
use super::report::{Report, Topic};
use super::settle::Settlement;
use crate::stats::{Event, Histogram};

pub(super) struct Claims {
    open: BTreeMap<StreamId, Claim>,
    batcher: Batcher,
    health: Health,
    coalescer: Coalescer,
}

impl Claims {
    pub fn new(ledger: &Ledger) -> Self {
        let (batcher, health) = (Batcher::default(), Health::new(ledger.timeout));
        Self { open: BTreeMap::new(), batcher, health, coalescer: Coalescer::default() }
    }

    pub fn send_eagerly(&mut self) {
        self.batcher.is_eager = true;
    }

    pub fn open(&mut self, stream: StreamId, claim: Claim) {
        claim.share_wait(self.open.values_mut());
        self.open.insert(stream, claim);
        self.update(stream, |_| ());
    }

    pub fn settle(&mut self, stream: StreamId, how: Settlement, now: Time, report: &mut Report) {
        self.update(stream, |claim| claim.settle(how, now, report));
    }

    pub fn withdraw(&mut self, stream: StreamId, now: Time) {
        self.update(stream, |claim| claim.withdraw(now));
    }

    pub fn learn(&mut self, stream: StreamId, finding: Finding, now: Time) -> Option<Ruling> {
        self.update(stream, |claim| claim.learn(finding, now))?
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.batcher.is_idle() && self.coalescer.is_empty()
    }

    pub fn has_failed(&self, now: Time) -> bool {
        self.health.has_failed(self.batcher.oldest(), now)
    }

    pub fn can_send(&self, now: Time) -> bool {
        self.batcher.can_send(now)
    }

    pub fn send_due(&self) -> Option<Time> {
        self.batcher.due()
    }

    pub fn send(&mut self, now: Time) -> Option<(u64, Vec<Operation>)> {
        self.batcher.send(self.health.moment(now), |stream, call| {
            let claim = self.open.get_mut(&stream).filter(|claim| claim.turn == Turn::Queued)?;
            if !self.coalescer.is_empty()
                && claim.replay_key().is_some_and(|it| self.coalescer.join(stream, &it))
            {
                claim.follow();
                return None;
            }
            claim.turn = Turn::Sent { call };
            Some(claim.operation())
        })
    }

    pub fn call_ended(
        &mut self,
        call: u64,
        answer: Result<Vec<Outcome>, LedgerError>,
        now: Time,
        report: &mut Report,
    ) -> Vec<(StreamId, Ruling)> {
        let Some(batch) = self.batcher.finish(call) else { return Vec::new() };
        report.stats.event(Event::LedgerCall);
        report.stats.sample(Histogram::BatchSize, batch.streams.len());
        report
            .stats
            .sample(Histogram::LedgerLatency, now.saturating_sub(batch.sent.at).as_micros());
        let answers = self.read(&batch, answer, now, report);
        let mut rulings = Vec::new();
        for (stream, answer) in batch.streams.into_iter().zip(answers) {
            // A claim that has moved on since has no use for this answer.
            if self.open.get(&stream).is_none_or(|claim| claim.turn != Turn::Sent { call }) {
                continue;
            }
            let followers = self.fan_out(stream, &answer, now);
            let copies = std::iter::repeat_n(answer, 1 + followers.len());
            for (stream, answer) in std::iter::once(stream).chain(followers).zip(copies) {
                let hear = |claim: &mut Claim| claim.hear(answer, batch.sent.at, now, report);
                rulings.extend(self.rule(stream, now, hear));
            }
        }
        rulings
    }

    /// One answer for each operation of `batch`. It also notes what the call shows of the ledger.
    fn read(
        &mut self,
        batch: &Batch,
        answer: Result<Vec<Outcome>, LedgerError>,
        now: Time,
        report: &mut Report,
    ) -> Vec<Answer> {
        let asked = batch.streams.len();
        let error = match answer {
            // A missing outcome would shift the rest, and hand one request another's answer.
            Ok(outcomes) if outcomes.len() != asked => {
                LedgerError::Failed(format!("{} answers to {asked} operations", outcomes.len()))
            }
            Ok(outcomes) => {
                // A ledger whose store is down still answers the call.
                if outcomes
                    .iter()
                    .any(|it| matches!(it, Outcome::Failed { failure: Failure::Unavailable, .. }))
                {
                    report.stats.event(Event::LedgerCallFailed);
                    self.health.failed(batch.sent, now);
                } else {
                    self.health.answered(now);
                }
                return outcomes.into_iter().map(Ok).collect();
            }
            Err(error) => error,
        };
        let blame =
            |is_to_blame| if is_to_blame { NoAnswer::LedgerFailed } else { NoAnswer::Unexplained };
        let (cause, why) = match error {
            LedgerError::Failed(cause) => (cause, blame(self.health.failed(batch.sent, now))),
            LedgerError::TimedOut(cause) => (cause, blame(self.health.timed_out(batch.sent, now))),
            LedgerError::Busy(cause) => {
                self.health.answered(now);
                (cause, NoAnswer::LedgerBusy)
            }
        };
        report.stats.event(Event::LedgerCallFailed);
        report.warn_of(
            Topic::LedgerCall,
            &cause,
            now,
            format_args!("a ledger call failed: {cause}"),
        );
        vec![Err(why); asked]
    }

    pub fn tick(&mut self, now: Time) -> Vec<(StreamId, Ruling)> {
        self.health.tick(now);
        let open = &self.open;
        let leaders =
            self.coalescer.tick(|stream| open.get(&stream).and_then(Claim::replay_key).is_some());
        self.change_followers(leaders, |claim| claim.turn = Turn::Due);
        let streams: Vec<_> = self.open.keys().copied().collect();
        streams.into_iter().filter_map(|id| self.rule(id, now, |claim| claim.tick(now))).collect()
    }

    /// Returns the followers that are to get this answer too.
    fn fan_out(&mut self, stream: StreamId, answer: &Answer, now: Time) -> Vec<StreamId> {
        if self.coalescer.is_empty() && *answer != Ok(Outcome::Deferred) {
            return Vec::new();
        }
        let Some(key) = self.open.get(&stream).and_then(Claim::replay_key) else {
            return Vec::new();
        };
        let fanout = self.coalescer.hear(stream, key, answer);
        self.change_followers(fanout.waiting, |claim| claim.restart_timeout(now));
        self.change_followers(fanout.dismissed, |claim| claim.turn = Turn::Due);
        self.change_followers(fanout.served, |_| ())
    }

    /// Changes those of `streams` that are still followers, and returns them.
    fn change_followers(
        &mut self,
        mut streams: Vec<StreamId>,
        change: impl Fn(&mut Claim),
    ) -> Vec<StreamId> {
        streams.retain(|stream| {
            self.open.get(stream).is_some_and(|claim| claim.turn == Turn::Following)
        });
        for stream in &streams {
            self.update(*stream, &change);
        }
        streams
    }

    /// Changes a claim, and returns its ruling. A claim that gets no answer of its own goes by what
    /// the others have met.
    fn rule(
        &mut self,
        stream: StreamId,
        now: Time,
        change: impl FnOnce(&mut Claim) -> Option<Ruling>,
    ) -> Option<(StreamId, Ruling)> {
        let later_try_of = self.open.get(&stream)?.later_try_of();
        let mut ruling = self.update(stream, change)??;
        if let (
            Some(request),
            Ruling::Lost { loss: Loss::Completed(_) | Loss::StatusOnly(_), .. },
        ) = (later_try_of, &ruling)
        {
            for claim in self.open.values_mut() {
                claim.forbid_pass(request);
            }
        }
        if let Ruling::Lost { loss: loss @ Loss::Unanswered, .. } = &mut ruling
            && self.has_failed(now)
        {
            *loss = Loss::LedgerFailed;
        }
        Some((stream, ruling))
    }

    /// Changes a claim, then queues or forgets it as its turn says.
    fn update<T>(&mut self, stream: StreamId, change: impl FnOnce(&mut Claim) -> T) -> Option<T> {
        let claim = self.open.get_mut(&stream)?;
        let result = change(claim);
        match claim.turn {
            Turn::Due => {
                claim.turn = Turn::Queued;
                self.batcher.enqueue(stream);
            }
            Turn::Finished => drop(self.open.remove(&stream)),
            Turn::Queued | Turn::Sent { .. } | Turn::Resting { .. } | Turn::Following => {}
        }
        Some(result)
    }
}
