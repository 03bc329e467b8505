//! Every query of the Grafana dashboard, on a real Prometheus that has scraped real traffic.

use std::collections::{BTreeMap, BTreeSet};

use e2e::{
    Answer, Backend, Case, EnvoyConfig, Ledger, Mode, Proxy, Request, Stack, fresh_key, paths,
};
use serde_json::{Value, json};
use testkit::wait_for;

use super::prometheus::Prometheus;

fn start() -> Case {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["routes"] = json!([
            { "path": "/orders", "lookup": { "path": "/by-key/{key}", "timeout": "30s" } },
            { "path": "/orders/{id}/refunds", "mode": "observe" },
            { "path": "/tips", "mode": "observe" },
            { "path": "/misspelt", "mode": "observe" },
        ]);
    });
    let ledger = Ledger::start_with("memory", |it| it.args(["--sweep-interval", "100ms"]));
    Case::new(Stack::start(config, ledger), Mode::ROUTED, "/orders")
}

/// A replay, a mismatch, a lost request that a lookup finds, and one that stays unknown.
fn send_orders(case: &Case) {
    let order = case.post();
    case.assert_separate(std::slice::from_ref(&order));
    order.json("{}").send().assert_problem(422, "fingerprint-mismatch");
    let found = case.post();
    for lost in [&found, &case.post()] {
        case.backend.will(Answer::status(502));
        lost.send().assert_fresh(502);
    }
    case.backend.will(Answer::status(200).header("idempotency-outcome", "executed"));
    found.send().assert_replay(200);
}

/// What each series of a panel shows, by its legend, with Grafana's variables filled in.
fn read(prometheus: &Prometheus, target: &Value, route: &str) -> BTreeMap<String, f64> {
    let query = target["expr"].as_str().unwrap().replace("$route", route);
    let query = query.replace("$__rate_interval", "5m").replace("$__range", "1h");
    let named = prometheus.query(&query).into_iter().map(|(labels, value)| {
        let mut legend = target["legendFormat"].as_str().unwrap().to_owned();
        for (name, value) in labels {
            legend = legend.replace(&format!("{{{{{name}}}}}"), &value);
        }
        assert!(!legend.contains("{{"), "{query} lacks a label of {legend}");
        (legend, value)
    });
    named.collect()
}

fn dashboard() -> Value {
    let text = std::fs::read_to_string(paths::repository("monitoring/dashboard.json")).unwrap();
    serde_json::from_str(&text).unwrap()
}

fn wait_for_panel(prometheus: &Prometheus, title: &str, route: &str, expected: &[(&str, f64)]) {
    let dashboard = dashboard();
    let panels = dashboard["panels"].as_array().unwrap();
    let target = &panels.iter().find(|panel| panel["title"] == title).unwrap()["targets"][0];
    let expected = expected.iter().map(|(legend, value)| (legend.to_string(), *value)).collect();
    wait_for(&format!("{title:?} to show {expected:?} for {route}"), || {
        (read(prometheus, target, route) == expected).then_some(())
    });
}

#[test]
fn every_query_has_an_answer_and_the_rollout_row_tells_what_would_be_refused() {
    let case = start();
    let prometheus = Prometheus::scraping(&[
        (case.stack.envoy().admin_port, "/stats/prometheus"),
        (case.stack.ledger().admin_port, "/metrics"),
    ]);
    let dashboard = dashboard();
    let panels = dashboard["panels"].as_array().unwrap();

    // A rate needs a series to rise between two scrapes.
    send_orders(&case);
    let confirmed = r#"idempotency_ledger_route_operations_total{operation="confirm"}"#;
    wait_for("a scrape of the ledger", || prometheus.query(confirmed).pop());
    send_orders(&case);
    let refund = case.post().path("/orders/7/refunds");
    for request in
        [&refund, &refund.without_key(), &refund.without_key(), &case.post().path("/tips")]
    {
        request.send().assert_fresh(201);
    }
    case.stack.envoy().wait_for_counter("settled_completed", 4);
    refund.send().assert_fresh(201);

    // Grafana escapes a chosen route for a regular expression, and then for PromQL.
    let (all, refunds, tips) = (".*", r"POST /orders/\\{id\\}/refunds", "POST /tips");
    let refusing = "POST /orders/{id}/refunds";
    for (title, route, expected) in [
        ("Requests observed", all, &[("observed", 5.0)][..]),
        ("Requests observed", refunds, &[("observed", 4.0)]),
        ("Requests that enforcing would refuse", all, &[("refused", 2.0)]),
        ("Requests that enforcing would refuse", tips, &[("refused", 0.0)]),
        ("Requests that enforcing would refuse", "POST /misspelt", &[]),
        ("Duplicates that enforcing would stop", all, &[("duplicates", 1.0)]),
        ("Verdict by route", all, &[(refusing, 2.0), (tips, 0.0)]),
        ("Why they would be refused", all, &[(&format!("{refusing}: key-missing"), 2.0)]),
        ("Routes that have never matched", all, &[("default /misspelt", 0.0)]),
        ("Unknown records by route", "POST /orders", &[("default POST /orders", 2.0)]),
    ] {
        wait_for_panel(&prometheus, title, route, expected);
    }

    let targets = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    for target in targets {
        wait_for(&format!("an answer to {}", target["expr"]), || {
            read(&prometheus, target, all).into_values().find(|value| value.is_finite())
        });
    }

    let variable = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let series = variable.strip_prefix("label_values(").unwrap().strip_suffix(", route)").unwrap();
    let choices: BTreeSet<_> =
        prometheus.query(series).into_iter().map(|(labels, _)| labels["route"].clone()).collect();
    assert_eq!(choices.len(), 8, "four paths, each with two methods: {choices:?}");
    assert!(choices.contains(refusing) && choices.contains("PATCH /misspelt"));
}

#[test]
fn the_panels_by_route_read_the_proxy_too() {
    let (backend, service) = (Backend::shared(), Backend::shared().new_service());
    let routes = json!([{ "path": "/orders" }, { "path": "/tips", "mode": "observe" }, { "path": "/misspelt" }]);
    let upstream = format!("http://127.0.0.1:{}", backend.http1_port);
    let proxy = Proxy::start_with(&upstream, json!({ "routes": routes }), |command| {
        command.args(["--store", "memory", "--sweep-interval", "100ms"])
    });
    let prometheus = Prometheus::scraping(&[(proxy.admin_port, "/metrics")]);
    let post = |path| service.address(&Request::new(proxy.port, "POST", path)).bearer("alice");
    service.will(Answer::status(502));
    post("/orders").key(fresh_key()).send().assert_fresh(502);
    post("/tips").send().assert_fresh(201);

    for (title, expected) in [
        ("Verdict by route", ("POST /tips", 1.0)),
        ("Why they would be refused", ("POST /tips: key-missing", 1.0)),
        ("Routes that have never matched", ("default /misspelt", 0.0)),
        ("Unknown records by route", ("default POST /orders", 1.0)),
    ] {
        wait_for_panel(&prometheus, title, ".*", &[expected]);
    }
    let dashboard = dashboard();
    let mut panels = dashboard["panels"].as_array().unwrap().iter();
    let rates = panels.find(|panel| panel["title"] == "Requests by route").unwrap();
    wait_for("the rate of forwarded orders", || {
        read(&prometheus, &rates["targets"][0], "POST /orders").remove("POST /orders: forwarded")
    });
}
