//! What the filter counts. Each case has a name of its own, and dispositions are also counted by
//! route. No name or label holds text from a request.

mod routes;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use policy::problem::Code;
use policy::scope::ScopeKind;

pub(crate) use self::routes::RouteNames;
pub use self::routes::{RouteCounter, RouteName};

/// What the filter did with a protected request. Access logs show the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disposition {
    /// It won its reservation and went to the backend.
    Forwarded,
    Replayed,
    /// It went to the backend unprotected.
    Passed,
    Refused(Code),
}

impl Disposition {
    pub fn name(self) -> &'static str {
        match self {
            Self::Forwarded => "forwarded",
            Self::Replayed => "replayed",
            Self::Passed => "passed",
            Self::Refused(code) => code.name(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    Enforced(Disposition),
    /// What `mode: "enforce"` would have done.
    Observed(Disposition),
    Scope(ScopeKind),
    Event(Event),
}

macro_rules! events {
    ($($variant:ident => $name:literal,)*) => {
        /// Things worth counting besides a request's disposition.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Event { $($variant,)* }

        impl Event {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

events! {
    Completed => "settled_completed",
    CompletedWithoutBody => "settled_completed_without_body",
    Released => "settled_released",
    Abandoned => "settled_unknown",
    ObservedUnknown => "observed_settled_unknown",
    ObservedEventStream => "observed_event_stream",
    TookOver => "took_over",
    LookupFound => "lookup_found",
    LookupAbsent => "lookup_absent",
    LookupTooEarly => "lookup_too_early",
    LookupFailed => "lookup_failed",
    Waited => "waited",
    Joined => "joined",
    ReaderDropped => "reader_dropped",
    KeyGenerated => "key_generated",
    KeyOnOtherMethod => "key_on_unprotected_method",
    JwtHashed => "jwt_hashed",
    PassedOnLedgerFailure => "passed_on_ledger_failure",
    LedgerCall => "ledger_calls",
    LedgerCallFailed => "ledger_calls_failed",
    LeaseRenewed => "lease_renewed",
    OwnershipLost => "ownership_lost",
    WriteRetried => "write_retried",
    WriteDropped => "write_dropped",
    AnsweredBeforeWrite => "answered_before_write",
}

impl Counter {
    /// Every counter, so that each can be exported as zero before it first counts.
    pub fn all() -> impl Iterator<Item = Self> {
        [Disposition::Forwarded, Disposition::Replayed, Disposition::Passed]
            .into_iter()
            .chain(Code::ALL.map(Disposition::Refused))
            .flat_map(|disposition| [Self::Enforced(disposition), Self::Observed(disposition)])
            .chain(ScopeKind::ALL.into_iter().map(Self::Scope))
            .chain(Event::ALL.iter().copied().map(Self::Event))
    }

    /// How a log names it, if it is a disposition.
    pub fn disposition_name(self) -> Option<Cow<'static, str>> {
        match self {
            Self::Enforced(disposition) => Some(disposition.name().into()),
            Self::Observed(disposition) => Some(format!("observed-{}", disposition.name()).into()),
            Self::Scope(_) | Self::Event(_) => None,
        }
    }

    pub fn name(self) -> String {
        let (prefix, name) = match self {
            Self::Enforced(disposition) => ("", disposition.name()),
            Self::Observed(disposition) => ("observed_", disposition.name()),
            Self::Scope(kind) => ("scope_", kind.name()),
            Self::Event(event) => ("", event.name()),
        };
        format!("idempotency.{prefix}{name}").replace('-', "_")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Histogram {
    LedgerLatency,
    BatchSize,
    StoredSize,
}

impl Histogram {
    pub const ALL: [Self; 3] = [Self::LedgerLatency, Self::BatchSize, Self::StoredSize];

    pub fn name(self) -> &'static str {
        match self {
            Self::LedgerLatency => "idempotency.ledger_latency_us",
            Self::BatchSize => "idempotency.ledger_batch_size",
            Self::StoredSize => "idempotency.stored_bytes",
        }
    }
}

/// How much of its limits a worker is using.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub requests: usize,
    pub bytes: usize,
}

impl Usage {
    pub const REQUESTS_GAUGE: &str = "idempotency.requests_in_progress";
    pub const BYTES_GAUGE: &str = "idempotency.buffered_bytes";
}

/// Figures that are not yet published. Summing them here keeps host calls off the request path.
#[derive(Debug, Default)]
pub struct Stats {
    pub counters: BTreeMap<Counter, u32>,
    pub by_route: BTreeMap<RouteCounter, u32>,
    pub samples: Vec<(Histogram, u64)>,
}

impl Stats {
    pub fn count(&mut self, counter: Counter) {
        *self.counters.entry(counter).or_default() += 1;
    }

    /// Counts a request's disposition, in all and for its route.
    pub(crate) fn count_on(&mut self, route: &Arc<RouteName>, counter: Counter) {
        self.count(counter);
        if let Some(counter) = RouteCounter::of(route, counter) {
            *self.by_route.entry(counter).or_default() += 1;
        }
    }

    pub fn event(&mut self, event: Event) {
        self.count(Counter::Event(event));
    }

    pub fn sample(&mut self, histogram: Histogram, value: impl TryInto<u64>) {
        self.samples.push((histogram, value.try_into().unwrap_or(u64::MAX)));
    }

    pub fn is_empty(&self) -> bool {
        self.counters.is_empty() && self.samples.is_empty()
    }
}
