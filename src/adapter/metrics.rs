//! Publishes the engine's figures as Envoy stats.

use std::collections::BTreeMap;

use engine::stats::{Counter, Histogram, RouteCounter, Stats, Usage};
use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;

pub struct Metrics {
    counters: BTreeMap<Counter, u32>,
    by_route: BTreeMap<RouteCounter, Option<u32>>,
    histograms: BTreeMap<Histogram, u32>,
    requests: Option<u32>,
    bytes: Option<u32>,
    /// Workers share the gauges, so each adds only its own change. `None` once it has left them.
    published: Option<Usage>,
}

impl Metrics {
    pub fn define(routes: &[RouteCounter]) -> Self {
        Self {
            counters: Counter::all()
                .filter_map(|it| Some((it, define(MetricType::Counter, &it.name())?)))
                .collect(),
            by_route: routes.iter().map(|it| (it.clone(), define_by_route(it))).collect(),
            histograms: Histogram::ALL
                .into_iter()
                .filter_map(|it| Some((it, define(MetricType::Histogram, it.name())?)))
                .collect(),
            requests: define(MetricType::Gauge, Usage::REQUESTS_GAUGE),
            bytes: define(MetricType::Gauge, Usage::BYTES_GAUGE),
            published: Some(Usage::default()),
        }
    }

    pub fn publish(&mut self, stats: Stats, usage: Usage) {
        for (counter, count) in stats.counters {
            add(self.counters.get(&counter).copied(), count.into());
        }
        for (counter, count) in stats.by_route {
            add(*self.by_route.entry(counter).or_insert_with_key(define_by_route), count.into());
        }
        for (histogram, value) in stats.samples {
            if let Some(id) = self.histograms.get(&histogram) {
                let _ = hostcalls::record_metric(*id, value);
            }
        }
        if let Some(published) = &mut self.published {
            add(self.requests, usage.requests as i64 - published.requests as i64);
            add(self.bytes, usage.bytes as i64 - published.bytes as i64);
            *published = usage;
        }
    }

    /// Takes this worker's share out of the gauges for good.
    pub fn leave_gauges(&mut self) {
        self.publish(Stats::default(), Usage::default());
        self.published = None;
    }
}

fn define(kind: MetricType, name: &str) -> Option<u32> {
    hostcalls::define_metric(kind, name).ok()
}

/// A Wasm stat has no labels, so they go in its name as `NAME=.=VALUE;.;`. The `stats_tags` in
/// `envoy/envoy.yaml` take them out again. It is the form that Istio's `extraStatTags` reads.
fn define_by_route(counter: &RouteCounter) -> Option<u32> {
    let tag = |(name, value): (&str, &str)| format!("{name}=.={};.;", value.replace(";.", ";_"));
    let tags = counter.labels().map(tag).concat();
    define(MetricType::Counter, &format!("idempotency.route_requests_{tags}total"))
}

fn add(metric: Option<u32>, change: i64) {
    if let Some(id) = metric.filter(|_| change != 0) {
        let _ = hostcalls::increment_metric(id, change);
    }
}
