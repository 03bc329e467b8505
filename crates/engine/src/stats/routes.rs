//! Dispositions by route. The names come from the configuration alone, and their number is capped.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use policy::config::Mode;
use policy::route::{Route, Table};

use super::{Counter, Disposition};

/// The most routes that are counted apart, where each method and each namespace makes another.
const MAX_ROUTES: usize = 500;
/// The namespace and the route of all further ones. No real namespace can have this name.
const OTHERS: &str = "(other)";

/// A route as the ledger's metrics and records name it too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteName {
    pub namespace: Arc<str>,
    /// The method and the template, such as `POST /orders/{id}/refunds`.
    pub route: String,
}

/// One series of the metric `idempotency_route_requests_total`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteCounter {
    pub route: Arc<RouteName>,
    /// Whether this is what enforcing would have done.
    pub is_observed: bool,
    pub disposition: Disposition,
}

impl RouteCounter {
    /// Returns `None` unless `counter` is a disposition.
    pub(crate) fn of(route: &Arc<RouteName>, counter: Counter) -> Option<Self> {
        let (is_observed, disposition) = match counter {
            Counter::Enforced(disposition) => (false, disposition),
            Counter::Observed(disposition) => (true, disposition),
            Counter::Scope(_) | Counter::Event(_) => return None,
        };
        Some(Self { route: Arc::clone(route), is_observed, disposition })
    }

    /// The name and the value of each of its labels.
    pub fn labels(&self) -> [(&'static str, &str); 4] {
        [
            ("namespace", &self.route.namespace),
            ("route", &self.route.route),
            ("mode", if self.is_observed { "observe" } else { "enforce" }),
            ("disposition", self.disposition.name()),
        ]
    }
}

/// The routes of one configuration.
pub(crate) struct RouteNames {
    known: BTreeSet<Arc<RouteName>>,
    others: Arc<RouteName>,
    /// The counters to export before they first count.
    pub zeros: Vec<RouteCounter>,
}

impl RouteNames {
    pub fn new(table: &Table) -> Self {
        let others = Arc::new(RouteName { namespace: OTHERS.into(), route: OTHERS.into() });
        let (mut known, mut zeros) = (BTreeSet::new(), BTreeSet::new());
        for (route, settings) in table.protected() {
            let name = Arc::new(RouteName { namespace: Arc::clone(&settings.namespace), route });
            if known.len() < MAX_ROUTES {
                known.insert(Arc::clone(&name));
            }
            let route = known.get(&name).unwrap_or(&others);
            let is_observed = settings.mode == Mode::Observe;
            for disposition in [Disposition::Forwarded, Disposition::Replayed] {
                zeros.insert(RouteCounter { route: Arc::clone(route), is_observed, disposition });
            }
        }
        Self { known, others, zeros: zeros.into_iter().collect() }
    }

    pub fn of(&self, route: &Route) -> Arc<RouteName> {
        let namespace = Arc::clone(&route.settings.namespace);
        let name = RouteName { namespace, route: route.label() };
        Arc::clone(self.known.get(&name).unwrap_or(&self.others))
    }
}
