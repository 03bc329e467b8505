//! Turns a batch of operations into rounds of store steps, without I/O.
//!
//! Each piece of work is a task with one step at a time: a [`chain`] of operations on one record,
//! the [`acquisition`] of a guard, or an update of a guard's [`expiry`]. A round has at most one
//! step on any row.

mod acquisition;
mod chain;
mod expiry;
#[cfg(test)]
mod tests;

use ledger_protocol::{Failure, GuardHash, Operation, Outcome, RecordId};

use self::acquisition::Acquisition;
use self::chain::Chain;
pub use self::expiry::ExpiryUpdate;
use crate::store::{Reply, Revision, Step, StoreError};

/// Steps that a task may take without settling anything. Each lost race means that another writer
/// won one, so only extreme contention on one record reaches this.
pub const MAX_FRUITLESS_STEPS: u32 = 100;

pub struct Job {
    pub operation: Operation,
    /// A stored payload of more bytes than this may be left in the store.
    pub payload_limit: usize,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Settled(Outcome),
    /// The record is completed, but the payload of this revision was left in the store.
    Withheld {
        size: usize,
        revision: Revision,
    },
}

impl Verdict {
    pub fn into_outcome(self) -> Outcome {
        match self {
            Self::Settled(outcome) => outcome,
            Self::Withheld { .. } => Outcome::Deferred,
        }
    }
}

impl From<StoreError> for Verdict {
    fn from(error: StoreError) -> Self {
        Self::Settled(error.into())
    }
}

#[derive(Default)]
pub struct Plan {
    /// `steps[i]` is the next step of `tasks[i]`.
    tasks: Vec<Task>,
    steps: Vec<Step>,
    /// Tasks whose next step is on a row that this round has a step on already.
    held_back: Vec<(Step, Task)>,
}

enum Task {
    Chain(Chain),
    Acquisition(Acquisition),
    /// The index is that of the job that waits for it, if one does.
    ExpiryUpdate(ExpiryUpdate, Option<usize>),
}

/// Where tasks put what they make of the store's replies.
struct Round<'a> {
    settle: &'a mut dyn FnMut(usize, Verdict),
    /// The tasks of the next round, each with its next step.
    tasks: Vec<(Step, Task)>,
}

impl Plan {
    pub fn new(jobs: impl IntoIterator<Item = Job>) -> Self {
        let mut jobs: Vec<_> = jobs.into_iter().enumerate().collect();
        // The sort is stable, so each record's jobs keep their order.
        jobs.sort_by(|(_, a), (_, b)| a.operation.record.cmp(&b.operation.record));
        let mut plan = Self::default();
        for (index, Job { operation, payload_limit }) in jobs {
            match (plan.steps.last_mut(), plan.tasks.last_mut()) {
                (Some(step), Some(Task::Chain(chain))) if step.id == operation.record => {
                    step.payload_limit = step.payload_limit.max(payload_limit);
                    chain.waiting.push_back((index, operation.command));
                }
                _ => {
                    let (step, chain) = Chain::start(index, operation, payload_limit);
                    plan.tasks.push(Task::Chain(chain));
                    plan.steps.push(step);
                }
            }
        }
        plan
    }

    /// A plan for the guards of records that an operator changes. Each job ends as `Done`, or fails.
    pub fn for_guards(jobs: impl IntoIterator<Item = ExpiryUpdate>) -> Self {
        let start = |(index, update): (usize, ExpiryUpdate)| update.start(Some(index));
        Self::of(jobs.into_iter().enumerate().map(start).collect())
    }

    /// Takes on what is left of a plan whose jobs are all settled, so that it needs no rounds of its
    /// own. That is as safe as running the two at once.
    pub fn adopt(&mut self, settled: Self) {
        if settled.steps.is_empty() {
            return;
        }
        let plans = [settled, std::mem::take(self)].into_iter();
        let tasks = plans.flat_map(|it| it.steps.into_iter().zip(it.tasks).chain(it.held_back));
        *self = Self::of(tasks.collect());
    }

    /// The next round, sorted by id. It is empty once all is done. The last rounds may come after
    /// every job is settled: they shorten the life of guards, and nothing is lost without them.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Takes the store's answer to [`Self::steps`], and calls `settle` with the position and the
    /// verdict of each job that it decides.
    pub fn advance(
        &mut self,
        replies: Result<Vec<Reply>, StoreError>,
        mut settle: impl FnMut(usize, Verdict),
    ) {
        let Self { tasks, steps, held_back } = std::mem::take(self);
        let replies = match replies {
            Ok(replies) if replies.len() == steps.len() => Ok(replies),
            Ok(_) => Err(StoreError::unavailable("the store did not answer every step")),
            Err(error) => Err(error),
        };
        let replies = replies.unwrap_or_else(|error| vec![Reply::Failed(error); steps.len()]);
        let mut round = Round { settle: &mut settle, tasks: Vec::new() };
        for (step, task) in held_back {
            match steps.binary_search_by(|sent| sent.id.cmp(&step.id)) {
                Ok(at) if answers_too(&steps[at], &replies[at], &step) => {
                    task.advance(step, replies[at].clone(), &mut round);
                }
                _ => round.tasks.push((step, task)),
            }
        }
        for ((task, step), reply) in tasks.into_iter().zip(steps).zip(replies) {
            task.advance(step, reply, &mut round);
        }
        *self = Self::of(round.tasks);
    }

    fn of(mut tasks: Vec<(Step, Task)>) -> Self {
        // The sort is stable, so a task that was held back goes first.
        tasks.sort_by(|(a, _), (b, _)| a.id.cmp(&b.id));
        let mut plan = Self::default();
        for (step, task) in tasks {
            if plan.steps.last().is_some_and(|last| last.id == step.id) {
                plan.held_back.push((step, task));
            } else {
                plan.steps.push(step);
                plan.tasks.push(task);
            }
        }
        plan
    }
}

impl Task {
    fn advance(self, step: Step, reply: Reply, round: &mut Round<'_>) {
        match self {
            Self::Chain(chain) => chain.advance(step, reply, round),
            Self::Acquisition(acquisition) => acquisition.advance(&step, reply, round),
            Self::ExpiryUpdate(update, job) => update.advance(job, step, reply, round),
        }
    }
}

/// Whether `other`, a step on the same row that was held back, would have had this very reply. So
/// many racers for one guard cost no more rounds than a few.
fn answers_too(sent: &Step, reply: &Reply, other: &Step) -> bool {
    match reply {
        Reply::Seen { row, now } => {
            other.payload_limit <= sent.payload_limit && other.take(row.as_ref(), *now).is_none()
        }
        Reply::Failed(error) => error.failure == Failure::Unavailable,
        Reply::Written => false,
    }
}

/// Whether the change of `step` is made. A store that has lost its first answer tries the write
/// again, and then sees its own row.
fn was_written(step: &Step, reply: &Reply) -> bool {
    match reply {
        Reply::Written => true,
        Reply::Seen { row: Some(row), .. } => Some(row.revision) == step.change.revision(),
        Reply::Seen { row: None, .. } | Reply::Failed(_) => false,
    }
}

/// A guard's row is in the namespace of its record.
fn guard_id(record: &RecordId, guard: GuardHash) -> RecordId {
    RecordId { hash: guard.0, ..record.clone() }
}

pub fn contended(id: &RecordId) -> StoreError {
    StoreError::unavailable(format!("too many writers are racing for {id}"))
}
