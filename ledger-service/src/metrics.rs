//! What the ledger counts. Outside of [`routes`], every label is a fixed word.

mod activity;
mod routes;

use ledger_protocol::{Command, Failure, Outcome};
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub use self::activity::Minute;
pub use self::routes::RouteId;
use self::routes::Routes;
use crate::store::LossCause;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    operations: Family<Labels<2>, Counter>,
    pub routes: Routes,
    pub refusals: Family<Labels<1>, Counter>,
    pub interventions: Family<Labels<1>, Counter>,
    pub store_seconds: Histogram,
    pub batch_size: Histogram,
    pub payload_bytes: Histogram,
    pub store_up: Gauge,
    pub store_full: Gauge,
    store_can_forget: Family<Labels<1>, Gauge>,
    pub sweeps: Family<Labels<1>, Counter>,
    pub swept_records: Counter,
    pub unknown_records: Gauge,
    pub oldest_unknown_seconds: Gauge,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("idempotency_ledger");
        let r = &mut registry;
        let doubling = |start, count| Histogram::new(exponential_buckets(start, 2.0, count));
        let sizes = Histogram::new(exponential_buckets(64.0, 4.0, 10));
        let metrics = Self {
            operations: add(r, "operations", "Operations by result", Family::default()),
            routes: Routes::new(r),
            refusals: add(r, "refusals", "HTTP calls refused whole", Family::default()),
            interventions: add(r, "interventions", "Operators' changes", Family::default()),
            store_seconds: add(
                r,
                "store_seconds",
                "Time of one store batch",
                doubling(0.00025, 16),
            ),
            batch_size: add(r, "batch_size", "Rows in one store batch", doubling(1.0, 11)),
            payload_bytes: add(r, "payload_bytes", "Size of a response to store", sizes),
            store_up: add(r, "store_up", "Whether the last store batch ended", Gauge::default()),
            store_full: add(r, "store_full", "Whether the store lacks room", Gauge::default()),
            store_can_forget: add(
                r,
                "store_can_forget",
                "Whether the store can forget records, for a cause that is not allowed",
                Family::default(),
            ),
            sweeps: add(r, "sweeps", "Sweeps by result", Family::default()),
            swept_records: add(r, "swept_records", "Expired rows deleted", Counter::default()),
            unknown_records: add(r, "unknown_records", "Unknown records", Gauge::default()),
            oldest_unknown_seconds: add(
                r,
                "oldest_unknown_seconds",
                "Age of the oldest unknown record",
                Gauge::default(),
            ),
            registry,
        };
        // A series that first appears at 1 shows no increase, so the watched ones start at 0.
        for operation in ["reserve", "renew", "complete", "release", "abandon", "check", "confirm"]
        {
            for result in ["unavailable", "full", "invalid", "unreadable", "not_owner"] {
                metrics.operation(operation, result).inc_by(0);
            }
        }
        for code in ["unauthorized", "overloaded"] {
            metrics.refusals.get_or_create(&[("code", code)]).inc_by(0);
        }
        for action in ["not_executed", "executed", "deleted", "redacted"] {
            metrics.interventions.get_or_create(&[("action", action)]).inc_by(0);
        }
        for result in ["ok", "failed"] {
            metrics.sweeps.get_or_create(&[("result", result)]).inc_by(0);
        }
        for cause in LossCause::ALL {
            metrics.store_can_forget(cause).set(0);
        }
        metrics.store_up.set(1);
        metrics
    }
}

impl Metrics {
    pub fn operation(&self, operation: &'static str, result: &'static str) -> Counter {
        self.operations.get_or_create_owned(&[("operation", operation), ("result", result)])
    }

    pub fn store_can_forget(&self, cause: LossCause) -> Gauge {
        self.store_can_forget.get_or_create_owned(&[("cause", cause.name())])
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut rendered = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut rendered, &self.registry);
        rendered
    }
}

pub fn command_name(command: &Command) -> &'static str {
    match command {
        Command::Reserve(_) => "reserve",
        Command::Renew { .. } => "renew",
        Command::Complete { .. } => "complete",
        Command::Release { .. } => "release",
        Command::Abandon { .. } => "abandon",
        Command::Check => "check",
        Command::Confirm { .. } => "confirm",
    }
}

pub fn outcome_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Won { attempt: 1, .. } => "won",
        Outcome::Won { .. } => "took_over",
        Outcome::InFlight | Outcome::GuardInFlight => "in_flight",
        Outcome::Unknown | Outcome::Unsettled(_) => "unknown",
        Outcome::Mismatch => "mismatch",
        Outcome::OtherCaller(_) => "other_caller",
        Outcome::Completed(_) | Outcome::StatusOnly(_) => "completed",
        Outcome::Absent => "absent",
        Outcome::Done => "done",
        Outcome::NotOwner => "not_owner",
        Outcome::Deferred => "deferred",
        Outcome::Failed { failure: Failure::Unavailable, .. } => "unavailable",
        Outcome::Failed { failure: Failure::Full, .. } => "full",
        Outcome::Failed { failure: Failure::Invalid, .. } => "invalid",
        Outcome::Failed { failure: Failure::Unreadable, .. } => "unreadable",
    }
}
