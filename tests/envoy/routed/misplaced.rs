//! Set-ups in which the filter cannot work. Each gets a 500 that names the cure, and stops nothing else.

use e2e::{Backend, Case, EnvoyConfig, Mode, Request};
use serde_json::json;

#[track_caller]
fn assert_misconfigured(request: &Request, cure: &str) {
    let problem = request.send().assert_problem(500, "misconfigured");
    assert!(problem["detail"].as_str().unwrap().contains(cure), "{problem}");
}

/// A mirror's copy passes these filters too, and has no peer.
#[test]
fn among_the_routers_upstream_filters_no_protected_request_runs() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| {
        filter["routes"] =
            json!([{ "path": "/orders" }, { "path": "/inline", "forward": { "cluster": "" } }]);
    });
    let filters = config.protocol_options("backend-once")["http_filters"].take();
    config.clusters().retain(|cluster| cluster["name"] != "backend-once");
    config.protocol_options("backend")["http_filters"].take();
    config.http_filters("front")[0]["typed_config"]["upstream_http_filters"] = filters;
    config.add_cluster("mirror", Backend::shared().http1_port);
    let mirror = json!([{ "cluster": "mirror" }]);
    *config.routes() = vec![json!({
        "match": { "prefix": "/" },
        "route": { "cluster": "backend", "request_mirror_policies": mirror },
    })];

    let case = Case::start(config, "/orders");
    for request in [case.post(), case.post().without_body(), case.post().path("/inline")] {
        assert_misconfigured(&request, "take it out of the router's upstream_http_filters");
    }
    case.backend.assert_ran(0);
    case.post().path("/unprotected").send().assert_fresh(201);
}

/// No request has passed the other stand-in yet, so the filter can go only by its name.
#[test]
fn a_call_to_another_stand_in_of_the_same_vm_is_refused() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("30s"));
    config.add_cluster("billing", Backend::shared().http1_port);
    let other = config.add_stand_in("billing");
    config.edit_stand_in("backend-once", |filter| {
        filter["routes"] = json!([
            { "path": "/orders" },
            { "path": "/forwarded", "forward": { "cluster": other } },
            { "path": "/looked-up", "lookup": { "path": "/{key}", "cluster": other } },
        ]);
    });
    let case = Case::start(config, "/orders");
    for path in ["/forwarded", "/looked-up"] {
        assert_misconfigured(&case.post().path(path), "must name the backend's own cluster");
    }
    case.backend.assert_ran(0);
    case.assert_separate(&[case.post()]);
    assert_eq!(case.stack.envoy().failure(), None);
}

#[test]
fn a_ledger_behind_a_stand_in_counts_as_unavailable() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| filter["ledger"]["cluster"] = json!("backend-once"));
    let case = Case::start(config, "/orders");
    case.post().send().assert_problem(503, "ledger-unavailable");
    assert!(case.stack.envoy().process.log().contains("would call a stand-in cluster"));
    assert_eq!(case.stack.envoy().failure(), None);
}
