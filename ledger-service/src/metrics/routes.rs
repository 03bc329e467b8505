//! Figures by namespace and route. Callers choose both, so the number of labels is capped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::activity::Activity;

/// The most pairs of a namespace and a route. Later pairs share one label.
const MAX_ROUTES: usize = 500;
/// No namespace can have this name.
const OTHERS: &str = "(other)";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EncodeLabelSet)]
pub struct RouteName {
    pub namespace: Arc<str>,
    pub route: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct OperationLabels {
    namespace: Arc<str>,
    route: Arc<str>,
    operation: &'static str,
    result: &'static str,
}

/// One route's place in [`Routes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RouteId(usize);

pub struct Routes {
    operations: Family<OperationLabels, Counter>,
    unknown_records: Family<RouteName, Gauge>,
    started: Instant,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// Each route's ids, one for each of its namespaces.
    ids: HashMap<Arc<str>, Vec<RouteId>>,
    routes: Vec<(RouteName, Activity)>,
}

impl Table {
    fn id(&mut self, namespace: &str, route: &str) -> RouteId {
        let mut known = self.ids.get(route).into_iter().flatten();
        if let Some(id) = known.find(|id| *self.routes[id.0].0.namespace == *namespace) {
            return *id;
        }
        if self.routes.len() >= MAX_ROUTES && namespace != OTHERS {
            return self.id(OTHERS, OTHERS);
        }
        let id = RouteId(self.routes.len());
        let name = RouteName { namespace: namespace.into(), route: route.into() };
        self.ids.entry(Arc::clone(&name.route)).or_default().push(id);
        self.routes.push((name, Activity::default()));
        id
    }
}

impl Routes {
    pub fn new(registry: &mut Registry) -> Self {
        let help = "Operations by namespace, route and result";
        let operations = super::add(registry, "route_operations", help, Family::default());
        let help = "Unknown records by namespace and route";
        let unknown_records =
            super::add(registry, "route_unknown_records", help, Family::default());
        Self { operations, unknown_records, started: Instant::now(), table: Mutex::default() }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn id(&self, namespace: &str, route: &str) -> RouteId {
        self.table().id(namespace, route)
    }

    pub fn count(&self, id: RouteId, operation: &'static str, result: &'static str) {
        let RouteName { namespace, route } = {
            let (name, activity) = &mut self.table().routes[id.0];
            if operation == "reserve" {
                activity.count(result, self.started.elapsed());
            }
            name.clone()
        };
        let labels = OperationLabels { namespace, route, operation, result };
        self.operations.get_or_create(&labels).inc();
    }

    /// Sets the gauge of every route, so that it is 0 for one that `counts` leaves out.
    pub fn set_unknown_records(&self, counts: &HashMap<RouteId, u64>) {
        for (index, (name, _)) in self.table().routes.iter().enumerate() {
            let count = counts.get(&RouteId(index)).copied().unwrap_or(0);
            self.unknown_records.get_or_create(name).set(count as i64);
        }
    }

    /// Every route, with its activity up to the present minute.
    pub fn activity(&self) -> Vec<(RouteId, RouteName, Activity)> {
        let mut table = self.table();
        let uptime = self.started.elapsed();
        let routes = table.routes.iter_mut().enumerate().map(|(index, (name, activity))| {
            activity.advance(uptime);
            (RouteId(index), name.clone(), activity.clone())
        });
        routes.collect()
    }
}
