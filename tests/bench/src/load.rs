//! Load from one thread, in a closed or an open loop. Only correct answers are counted.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::unbounded_channel;
use tokio::task::{JoinSet, LocalSet};

use crate::client::{Connection, Orders};

pub static NEXT_ORDER: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    pub path: &'static str,
    pub body_size: usize,
    pub shuffled: bool,
    /// How many stored orders it goes round. With none, each key is fresh.
    pub replayed: u64,
    /// Requests a second, sent on schedule whatever became of earlier ones. Without it, each
    /// connection sends as soon as it has its answer.
    pub rate: Option<f64>,
}

#[derive(Default)]
pub struct Tally {
    /// One for each correct answer. In an open loop it counts from when the request was due.
    pub latencies: Vec<Duration>,
    pub wrong: u64,
    pub elapsed: Duration,
}

/// Open connections to one subject.
pub struct Clients {
    runtime: tokio::runtime::Runtime,
    connections: Vec<Connection>,
    work: Rc<Work>,
    rate: Option<f64>,
}

struct Work {
    orders: Orders,
    stored: Option<Range<u64>>,
    sent: Cell<u64>,
    tally: RefCell<Tally>,
}

impl Clients {
    pub fn connect(port: u16, load: Load) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let open = |_| runtime.block_on(Connection::open(port));
        let mut connections: Vec<_> = (0..load.connections).map(open).collect();
        let shape = if load.shuffled { Orders::shuffled } else { Orders::new };
        let orders = shape(load.path, load.body_size);
        let stored = (load.replayed > 0).then(|| {
            let first = NEXT_ORDER.fetch_add(load.replayed, Ordering::Relaxed);
            first..first + load.replayed
        });
        for number in stored.clone().into_iter().flatten() {
            let correct = runtime.block_on(connections[0].place(&orders, number, false));
            assert!(correct, "an order that is to be replayed was not accepted");
        }
        let work = Work { orders, stored, sent: Cell::new(0), tally: RefCell::default() };
        Self { runtime, connections, work: Rc::new(work), rate: load.rate }
    }

    /// Sends for `duration`, then waits for every answer.
    pub fn run(&mut self, duration: Duration) -> Tally {
        let (start, work) = (Instant::now(), &self.work);
        let connections = std::mem::take(&mut self.connections);
        self.connections = LocalSet::new().block_on(&self.runtime, async {
            match self.rate {
                None => closed_loop(work, connections, start + duration).await,
                Some(rate) => open_loop(work, connections, rate, duration).await,
            }
        });
        Tally { elapsed: start.elapsed(), ..work.tally.take() }
    }
}

impl Work {
    async fn place(&self, connection: &mut Connection, due: Instant) {
        let sent = self.sent.replace(self.sent.get() + 1);
        let number = match &self.stored {
            Some(stored) => stored.start + sent % (stored.end - stored.start),
            None => NEXT_ORDER.fetch_add(1, Ordering::Relaxed),
        };
        if connection.place(&self.orders, number, self.stored.is_some()).await {
            self.tally.borrow_mut().latencies.push(due.elapsed());
        } else {
            self.tally.borrow_mut().wrong += 1;
        }
    }
}

async fn closed_loop(work: &Rc<Work>, idle: Vec<Connection>, end: Instant) -> Vec<Connection> {
    let mut busy = JoinSet::new();
    for mut connection in idle {
        let work = Rc::clone(work);
        busy.spawn_local(async move {
            while Instant::now() < end {
                work.place(&mut connection, Instant::now()).await;
            }
            connection
        });
    }
    busy.join_all().await
}

async fn open_loop(
    work: &Rc<Work>,
    mut idle: Vec<Connection>,
    rate: f64,
    duration: Duration,
) -> Vec<Connection> {
    // A thread keeps the schedule, because Tokio's timers round up to a millisecond.
    let (schedule, mut dues) = unbounded_channel();
    std::thread::spawn(move || {
        let start = Instant::now();
        for index in 0..(rate * duration.as_secs_f64()) as u64 {
            let due = start + Duration::from_secs_f64(index as f64 / rate);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            schedule.send(due).expect("the loop outlives its schedule");
        }
    });
    let mut busy = JoinSet::new();
    while let Some(due) = dues.recv().await {
        let mut connection = match idle.pop() {
            Some(connection) => connection,
            None => busy.join_next().await.expect("a busy connection").expect("its answer"),
        };
        let work = Rc::clone(work);
        busy.spawn_local(async move {
            work.place(&mut connection, due).await;
            connection
        });
    }
    idle.extend(busy.join_all().await);
    idle
}
