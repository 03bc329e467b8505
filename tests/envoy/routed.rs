//! What is particular to the filter's place after the router.

mod bodiless;
mod bystanders;
mod clusters;
mod header_rules;
mod hedges;
mod misplaced;
mod replaced;
mod retries;
mod room;
mod stub;
mod unread;

use e2e::pool::{self, Pool, Sharing};
use e2e::{
    Backend, EnvoyConfig, Ledger, Mode, Reloadable, Request, Service, Stack, TOKEN, fresh_key,
};
use serde_json::{Value, json};
use testkit::DEADLINE;

/// Each of these is a route to the stand-in, which a request picks with [`by`].
fn actions() -> Value {
    let slow = json!({
        "retry_on": "5xx,reset", "num_retries": 200, "per_try_timeout": "0.3s",
        "retry_back_off": { "base_interval": "0.001s" },
    });
    let mirror = |cluster| json!({ "request_mirror_policies": [{ "cluster": cluster }] });
    json!({
        "retrying": { "retry_policy": { "retry_on": "5xx,reset,retriable-4xx", "num_retries": 3 } },
        "impatient": { "retry_policy": slow },
        "hedging": { "retry_policy": slow, "hedge_policy": { "hedge_on_per_try_timeout": true } },
        "timing-out": { "timeout": "0.5s" },
        "rewriting": {
            "regex_rewrite": { "pattern": { "regex": "^/v[12]" }, "substitution": "" },
            "host_rewrite_literal": "inside.test",
        },
        "mirroring": mirror("backend"),
        "mirroring-into-the-stand-in": mirror("backend-once"),
        "redirecting": { "internal_redirect_policy": { "redirect_response_codes": [303, 307] } },
    })
}

static ROUTER: Pool = Pool::new(Sharing::Alone, |mut config| {
    for (name, action) in actions().as_object().unwrap() {
        let chosen = json!({ "name": "x-test-route", "string_match": { "exact": name } });
        let mut route = json!({ "match": { "prefix": "/", "headers": [chosen] }, "route": action });
        route["route"]["cluster"] = json!("backend-once");
        route["route"].as_object_mut().unwrap().entry("timeout").or_insert(json!("75s"));
        config.routes().insert(0, route);
    }
    // Envoy's default allows three retries at once.
    config.cluster("backend-once")["circuit_breakers"]["thresholds"][0]["max_retries"] =
        json!(1000);
    // A collector that is down changes nothing about the context that Envoy passes on.
    config.add_cluster("collector", testkit::free_port());
    config.manager("front")["tracing"] = json!({ "provider": { "name": "zipkin", "typed_config": {
        "@type": "type.googleapis.com/envoy.config.trace.v3.ZipkinConfig",
        "collector_cluster": "collector",
        "collector_endpoint": "/spans",
        "collector_endpoint_version": "HTTP_JSON",
        "shared_span_context": false,
    }}});
    Stack::start(config, pool::ledger())
});

fn by(route: &str, request: &Request) -> Request {
    request.header("x-test-route", route)
}

/// The shipped file in an Envoy that can be reloaded. No drain ends while a test runs.
struct ReloadableStack {
    proxy: Reloadable,
    backend: Service,
    _ledger: Ledger,
}

impl ReloadableStack {
    fn start() -> Self {
        let (ledger, mut config) = (Ledger::start("memory"), EnvoyConfig::of(Mode::ROUTED));
        config.point("backend", Backend::shared().http1_port);
        config.point("ledger", ledger.port);
        config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("30s"));
        let proxy = Reloadable::start(config, 10 * DEADLINE);
        Self { proxy, backend: Backend::shared().new_service(), _ledger: ledger }
    }

    /// A protected request with a fresh key.
    fn post(&self) -> Request {
        let request = Request::new(self.proxy.envoy.port, "POST", "/orders");
        self.backend.address(&request).bearer(TOKEN).key(fresh_key()).json("{}")
    }
}
