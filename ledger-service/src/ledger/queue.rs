//! Joins concurrent calls into shared store batches: whatever arrives while one batch runs forms the
//! next. An idle ledger waits for nothing.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use ledger_protocol::limits::{BATCH_TARGET_BYTES, MAX_BATCH_ITEMS};
use ledger_protocol::{Command, Outcome};
use tokio::sync::{Mutex, MutexGuard, Notify, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::timed::TimedStore;
use crate::plan::{Job, Plan, Verdict};
use crate::store::StoreError;

/// How long a batch holds back the next. Few large batches cost a store less than many small
/// ones, so further lanes open only beside a batch that is large or stuck.
const MAX_DELAY: Duration = Duration::from_millis(5);
/// A ledger with many lanes has a distant store. The delay shrinks so that all start within this time.
const ALL_LANES_WITHIN: Duration = Duration::from_millis(20);
/// How long leftovers wait for a batch to go with, before they form their own.
const LEFTOVER_DELAY: Duration = Duration::from_millis(5);

struct Call {
    jobs: Vec<Job>,
    queued_at: Instant,
    reply: oneshot::Sender<Vec<Verdict>>,
}

/// The state that the lanes share. A lane is a task that runs one batch at a time.
struct Intake {
    /// The waiting calls, and the time at which the latest batch started.
    receiver: Mutex<(mpsc::Receiver<Call>, Instant)>,
    /// A running batch holds this lock, and the next batch waits up to `max_delay` for it.
    turn: Mutex<()>,
    max_delay: Duration,
    /// The steps of answered calls, which only shorten the life of guards. They go with the next
    /// batch, since a commit of their own would delay it.
    leftovers: std::sync::Mutex<Plan>,
    has_leftovers: Notify,
}

pub struct Queue {
    sender: mpsc::Sender<Call>,
    lanes: Vec<JoinHandle<()>>,
}

impl Queue {
    pub fn start(store: &Arc<TimedStore>, capacity: usize) -> Self {
        let (sender, receiver) = mpsc::channel(capacity);
        let lanes = store.inner.lanes();
        let intake = Arc::new(Intake {
            receiver: Mutex::new((receiver, Instant::now())),
            turn: Mutex::new(()),
            max_delay: MAX_DELAY.min(ALL_LANES_WITHIN / lanes as u32),
            leftovers: Default::default(),
            has_leftovers: Notify::new(),
        });
        let lane = |_| {
            let (store, intake) = (Arc::clone(store), Arc::clone(&intake));
            tokio::spawn(async move {
                while let Some((calls, turn)) = next_batch(&intake).await {
                    run(&store, &intake, calls, turn).await;
                }
            })
        };
        Self { sender, lanes: (0..lanes).map(lane).collect() }
    }

    /// Returns false once a lane has ended, which only a panic can cause.
    pub fn has_all_lanes(&self) -> bool {
        !self.lanes.iter().any(JoinHandle::is_finished)
    }

    /// Returns one verdict for each job.
    pub async fn submit(&self, jobs: Vec<Job>) -> Vec<Verdict> {
        let count = jobs.len();
        if count == 0 {
            return Vec::new();
        }
        let (reply, verdicts) = oneshot::channel();
        // A call that is not sent, or not run, drops `reply`.
        let _ = self.sender.send(Call { jobs, queued_at: Instant::now(), reply }).await;
        verdicts.await.unwrap_or_else(|_| {
            vec![StoreError::unavailable("the store is too far behind").into(); count]
        })
    }
}

impl Intake {
    fn leftovers(&self) -> std::sync::MutexGuard<'_, Plan> {
        self.leftovers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn leftovers_are_due(&self) {
        while self.leftovers().steps().is_empty() {
            self.has_leftovers.notified().await;
        }
        tokio::time::sleep(LEFTOVER_DELAY).await;
    }
}

/// A call is never split, so a batch may pass either target by one call.
async fn next_batch(intake: &Intake) -> Option<(Vec<Call>, Option<MutexGuard<'_, ()>>)> {
    let (receiver, last_start) = &mut *intake.receiver.lock().await;
    let first = tokio::select! {
        biased;
        first = receiver.recv() => first?,
        () = intake.leftovers_are_due() => return Some((Vec::new(), None)),
    };
    let delay = intake.max_delay.saturating_sub(last_start.elapsed());
    let turn = tokio::time::timeout(delay, intake.turn.lock()).await.ok();
    *last_start = Instant::now();
    let mut next = Some(first);
    let (mut calls, mut items, mut bytes) = (Vec::new(), 0, 0);
    while let Some(call) = next {
        items += call.jobs.len();
        bytes += call.jobs.iter().map(bytes_to_write).sum::<usize>();
        calls.push(call);
        let has_room = items < MAX_BATCH_ITEMS && bytes < BATCH_TARGET_BYTES;
        next = if has_room { receiver.try_recv().ok() } else { None };
    }
    Some((calls, turn))
}

fn bytes_to_write(job: &Job) -> usize {
    match &job.operation.command {
        Command::Complete { response, .. } | Command::Confirm { response, .. } => {
            response.payload_len()
        }
        _ => 0,
    }
}

/// A call in a running batch. It is answered as soon as its own jobs are settled.
struct Running {
    verdicts: Vec<Verdict>,
    unsettled: usize,
    reply: Option<oneshot::Sender<Vec<Verdict>>>,
}

async fn run(
    store: &TimedStore,
    intake: &Intake,
    mut calls: Vec<Call>,
    _turn: Option<MutexGuard<'_, ()>>,
) {
    // The caller of an old call has given up, and running it would only delay those who still wait.
    calls.retain(|call| call.queued_at.elapsed() < store.timeout);
    let (mut running, mut places, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
    for (number, call) in calls.into_iter().enumerate() {
        let unsettled = call.jobs.len();
        places.extend((0..unsettled).map(|position| (number, position)));
        jobs.extend(call.jobs);
        let verdicts = vec![Verdict::Settled(Outcome::Deferred); unsettled];
        running.push(Running { verdicts, unsettled, reply: Some(call.reply) });
    }
    let mut plan = Plan::new(jobs);
    plan.adopt(std::mem::take(&mut intake.leftovers()));
    while !plan.steps().is_empty() {
        let replies = store.apply(plan.steps()).await;
        plan.advance(replies, |index, verdict| {
            let (number, position) = places[index];
            let call = &mut running[number];
            call.verdicts[position] = verdict;
            call.unsettled -= 1;
            if call.unsettled == 0
                && let Some(reply) = call.reply.take()
            {
                let _ = reply.send(std::mem::take(&mut call.verdicts));
            }
        });
        if running.iter().all(|call| call.reply.is_none()) && !plan.steps().is_empty() {
            intake.leftovers().adopt(plan);
            return intake.has_leftovers.notify_one();
        }
    }
}
