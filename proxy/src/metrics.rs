//! The engine's counts as Prometheus metrics. No label holds text from a request.

use std::collections::BTreeMap;

use engine::stats::{self, RouteCounter, Stats, Usage};
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub struct Metrics {
    registry: Registry,
    counters: BTreeMap<stats::Counter, Stat>,
    by_route: Family<[(&'static str, String); 4], Counter>,
    histograms: BTreeMap<stats::Histogram, Histogram>,
    requests: Gauge,
    bytes: Gauge,
    pub refused_connections: Counter,
    pub failed_passes: Counter,
}

/// A counter under the name that Envoy exports, and that the alerts and the dashboard use. It has no
/// type, since OpenMetrics would add `_total` to a counter's name.
#[derive(Clone, Debug, Default)]
struct Stat(Counter);

impl EncodeMetric for Stat {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        encoder.encode_gauge(&self.0.get())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Unknown
    }
}

/// `name` is the filter's, as in `idempotency.replayed`.
fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name.replace('.', "_"), help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let (mut registry, as_in_the_filter) =
            (Registry::default(), "The filter's stat of this name");
        let r = &mut registry;
        let counters = stats::Counter::all()
            .map(|it| (it, add(r, &it.name(), as_in_the_filter, Stat::default())))
            .collect();
        let histogram = || Histogram::new(exponential_buckets(1.0, 4.0, 13));
        let histograms =
            stats::Histogram::ALL.map(|it| (it, add(r, it.name(), as_in_the_filter, histogram())));
        Self {
            counters,
            histograms: histograms.into(),
            by_route: add(r, "idempotency.route_requests", "Protected requests", Family::default()),
            requests: add(r, Usage::REQUESTS_GAUGE, as_in_the_filter, Gauge::default()),
            bytes: add(r, Usage::BYTES_GAUGE, as_in_the_filter, Gauge::default()),
            refused_connections: add(
                r,
                "idempotency.proxy_refused_connections",
                "Connections that were closed at the limit",
                Counter::default(),
            ),
            failed_passes: add(
                r,
                "idempotency.proxy_unprotected_failures",
                "Unprotected requests that got no response from the service",
                Counter::default(),
            ),
            registry,
        }
    }
}

impl Metrics {
    /// Exports these as zero, so that a route which never matches shows.
    pub fn show_routes(&self, counters: &[RouteCounter]) {
        for counter in counters {
            self.count_route(counter, 0);
        }
    }

    /// Adds one engine's counts, and the change in its usage.
    pub fn publish(&self, stats: Stats, before: Usage, now: Usage) {
        for (counter, count) in stats.counters {
            if let Some(counter) = self.counters.get(&counter) {
                counter.0.inc_by(count.into());
            }
        }
        for (counter, count) in stats.by_route {
            self.count_route(&counter, count);
        }
        for (histogram, value) in stats.samples {
            if let Some(histogram) = self.histograms.get(&histogram) {
                histogram.observe(value as f64);
            }
        }
        self.requests.inc_by(now.requests as i64 - before.requests as i64);
        self.bytes.inc_by(now.bytes as i64 - before.bytes as i64);
    }

    fn count_route(&self, counter: &RouteCounter, count: u32) {
        let labels = counter.labels().map(|(name, value)| (name, value.to_owned()));
        self.by_route.get_or_create(&labels).inc_by(count.into());
    }

    /// In the OpenMetrics text format, without the line that ends it.
    pub fn render(&self) -> String {
        let mut rendered = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode_registry(&mut rendered, &self.registry);
        rendered
    }
}
