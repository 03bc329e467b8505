//! Operators' changes. Many share each round trip to the store, and each succeeds or fails alone.

use ledger_protocol::{Outcome, RecordId};

use super::{Entry, Ledger};
use crate::plan::{ExpiryUpdate, MAX_FRUITLESS_STEPS, Plan, Verdict, contended};
use crate::rules::operator::{ExpectedAttempt, Intervention, Refusal, intervene};
use crate::store::{Change, Reply, Step, StoreError};

pub struct OperatorCommand {
    pub id: RecordId,
    pub action: Intervention,
    pub expected: ExpectedAttempt,
}

struct Pending {
    index: usize,
    command: OperatorCommand,
    /// The write to try next, with the record that it replaces.
    write: Option<(Change, Entry)>,
    /// What the record's guard needs before that write, and after it.
    guard_before: Option<ExpiryUpdate>,
    guard_after: Option<ExpiryUpdate>,
}

impl Ledger {
    /// Returns each record as it was before the change. The commands must name distinct records.
    pub async fn intervene(
        &self,
        commands: Vec<OperatorCommand>,
        dry_run: bool,
    ) -> Vec<Result<Entry, Refusal>> {
        let mut results: Vec<_> = commands.iter().map(|it| Err(contended(&it.id).into())).collect();
        let mut pending = Vec::new();
        for (index, mut command) in commands.into_iter().enumerate() {
            if let Intervention::Executed { response, .. } = &mut command.action
                && let Err(error) = self.keys.seal(&command.id, response)
            {
                results[index] = Err(error.into());
            } else {
                pending.push(Pending {
                    index,
                    command,
                    write: None,
                    guard_before: None,
                    guard_after: None,
                });
            }
        }
        pending.sort_by(|a, b| a.command.id.cmp(&b.command.id));
        let mut guards_after = Vec::new();
        for _ in 0..MAX_FRUITLESS_STEPS {
            let guards =
                pending.iter_mut().filter_map(|it| Some((it.index, it.guard_before.take()?)));
            for (index, error) in self.update_expiries(guards.collect()).await {
                results[index] = Err(error.into());
                pending.retain(|it| it.index != index);
            }
            if pending.is_empty() {
                break;
            }
            let steps: Vec<_> = pending.iter().map(Pending::step).collect();
            let replies = self.store.apply_unqueued(&steps).await;
            let replies = replies.unwrap_or_else(|error| vec![Reply::Failed(error); steps.len()]);
            for (mut it, reply) in std::mem::take(&mut pending).into_iter().zip(replies) {
                match it.advance(reply, dry_run).transpose() {
                    Some(Ok(before)) => {
                        results[it.index] = Ok(before);
                        guards_after.extend(it.guard_after.map(|update| (it.index, update)));
                    }
                    Some(Err(refusal)) => results[it.index] = Err(refusal),
                    None => pending.push(it),
                }
            }
        }
        // A failure here is harmless: a guard whose record has gone is free, and only takes up room.
        self.update_expiries(guards_after).await;
        results
    }

    /// Moves the expiry of the guards of some commands, and returns the commands for which that failed.
    async fn update_expiries(
        &self,
        guards: Vec<(usize, ExpiryUpdate)>,
    ) -> Vec<(usize, StoreError)> {
        let (commands, guards): (Vec<_>, Vec<_>) = guards.into_iter().unzip();
        let (mut plan, mut failed) = (Plan::for_guards(guards), Vec::new());
        while !plan.steps().is_empty() {
            let replies = self.store.apply_unqueued(plan.steps()).await;
            plan.advance(replies, |job, verdict| {
                if let Verdict::Settled(Outcome::Failed { failure, detail }) = verdict {
                    failed.push((commands[job], StoreError { failure, detail }));
                }
            });
        }
        failed
    }
}

impl Pending {
    fn step(&self) -> Step {
        let change = self.write.as_ref().map_or(Change::None, |(change, _)| change.clone());
        Step { id: self.command.id.clone(), change, payload_limit: 0 }
    }

    /// Returns the record as it was once the change is made, or `None` while there is a write to try.
    fn advance(&mut self, reply: Reply, dry_run: bool) -> Result<Option<Entry>, Refusal> {
        let (old, now) = match (reply, self.write.take()) {
            (Reply::Failed(error), _) => return Err(error.into()),
            (Reply::Written, Some((_, before))) => return Ok(Some(before)),
            // The store lost its first answer, and tried the write again.
            (Reply::Seen { row: Some(row), .. }, Some((change, before)))
                if change.revision() == Some(row.revision) =>
            {
                return Ok(Some(before));
            }
            (Reply::Seen { row: Some(row), now }, _) => (row, now),
            _ => return Err(Refusal::Absent),
        };
        let OperatorCommand { id, action, expected } = &self.command;
        let changed = intervene(&old, action, now)?;
        let before = Entry::new(id.clone(), &old, now).ok_or(Refusal::Absent)?;
        if let Some(reservation) = before.reservation() {
            expected.check(reservation)?;
        }
        if dry_run {
            return Ok(Some(before));
        }
        if let Ok(record) = &before.record {
            self.guard_before = ExpiryUpdate::before(id, record, &changed, now);
            self.guard_after = ExpiryUpdate::after(id, record, &changed, now);
        }
        let swap = Change::Swap { expected: old.revision, row: changed.into_row() };
        self.write = Some((swap, before));
        Ok(None)
    }
}
