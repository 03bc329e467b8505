//! How much a run exercised. A checker that passes proves little unless these are large.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::caller::Guard;
use crate::check::stranded_as_documented;
use crate::fault::Fault;
use crate::history::{Answer, Author, History};
use crate::policy::Placement;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub seeds: u64,
    /// Not counting the probes at the end of a run.
    pub requests: u64,
    pub keys: u64,
    pub events: BTreeMap<String, u64>,
    pub faults: BTreeMap<Fault, u64>,
    /// Changes if any request met another fate, or met it at another time.
    pub digest: u64,
}

impl Tally {
    pub(crate) fn of(history: &History) -> Self {
        let mut tally = Self {
            seeds: 1,
            keys: history.by_key.len() as u64,
            faults: history.faults.clone(),
            ..Self::default()
        };
        let mut digest = DefaultHasher::new();
        history.tokens.hash(&mut digest);
        let cleared = history.writes.values().flatten().filter(|write| write.follows_disproof());
        let cleared: Vec<_> = cleared.filter_map(|write| history.owner(&write.after)).collect();
        for (id, request) in history.requests.iter().enumerate().filter(|(_, it)| !it.probe) {
            tally.requests += 1;
            let (answered_at, answer) = request.answer.as_ref().expect("`settled` has passed");
            let answer = match answer {
                Answer::None => "answer: none",
                Answer::Problem(code) => &format!("answer: {code}"),
                Answer::Replay(_) => "answer: replay",
                Answer::Fresh(_) => "answer: fresh",
            };
            tally.count(answer, 1);
            tally.count("request: with a guard", Guard::of(request).is_some().into());
            tally
                .count("request: with a renewed token", (request.intent.key.credential > 0).into());
            tally
                .count("request: a retry or hedge of the router", (request.first_try != id).into());
            tally.count("request: answered through the stub", request.delivery.reached_stub.into());
            let is_native = request.placement == Placement::Native;
            tally.count("request: to a native proxy", is_native.into());
            if let Some((_, source)) = history.joined(id) {
                let is_elsewhere = history.requests[source].worker != request.worker;
                tally.count("joiner: on another engine than its response", is_elsewhere.into());
                tally.count(&format!("joiner: ends with {answer}"), 1);
            }
            let is_broken = request.reading.as_ref().is_some_and(|it| it.is_broken);
            tally.count("request: broken off in mid-response", is_broken.into());
            (request.intent, request.forwarded, request.witnessed).hash(&mut digest);
            (request.sent_at, answered_at, answer).hash(&mut digest);
            for grant in request.granted() {
                grant.hash(&mut digest);
            }
            if let Some(forwarded) = request.forwarded.filter(|_| request.execution.is_some()) {
                let kind = match request.protected() {
                    None => "execution: unprotected by policy",
                    Some(_) if cleared.contains(&id) => "execution: after a lookup",
                    Some(_) if forwarded.attempt > 1 => "execution: takeover",
                    Some(_) if request.streamed.is_some() => "execution: streamed",
                    Some(_) if request.policy.detached => "execution: detached",
                    Some(_) => "execution: inline",
                };
                tally.count(kind, 1);
            }
        }
        let writes = history.writes.values().flatten();
        let resolved =
            writes.filter(|write| matches!(write.author, Author::Operator) && !write.deletes());
        tally.count("record: resolved by an operator", resolved.count() as u64);
        let deleted = history.writes.values().flatten().filter(|write| write.deletes());
        tally.count("record: deleted by an operator", deleted.count() as u64);
        let confirmed = history.writes.values().flatten().filter(|write| write.confirms());
        tally.count("record: completed by a lookup", confirmed.count() as u64);
        tally.count("reserve: cut off between record and guard", history.cut_between_reservations);
        for asked in &history.lookups {
            tally.count(&format!("lookup: {}", asked.answer), 1);
        }
        for limit in stranded_as_documented(history) {
            tally.count(&format!("record: blocked without running, {limit}"), 1);
        }
        tally.digest = digest.finish();
        tally
    }

    pub fn add(&mut self, other: &Self) {
        self.seeds += other.seeds;
        self.requests += other.requests;
        self.keys += other.keys;
        self.digest = self.digest.rotate_left(1) ^ other.digest;
        for (name, count) in &other.events {
            self.count(name, *count);
        }
        for (fault, count) in &other.faults {
            *self.faults.entry(*fault).or_default() += count;
        }
    }

    fn count(&mut self, name: &str, count: u64) {
        *self.events.entry(name.to_owned()).or_default() += count;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (fault, count) in &self.faults {
            writeln!(f, "{count:>9}  fault: {}", fault.name())?;
        }
        for (name, count) in &self.events {
            writeln!(f, "{count:>9}  {name}")?;
        }
        let Self { seeds, requests, keys, digest, .. } = self;
        let faults: u64 = self.faults.values().sum();
        write!(f, "{seeds} seeds, {requests} requests, {keys} keys, {faults} faults, ")?;
        write!(f, "digest {digest:016x}")
    }
}
