//! `doctor --values` says before an installation what `doctor` says after it.

use std::collections::BTreeSet;

use e2e::{Answer, jwt};
use serde_json::{Value, json};
use testkit::Scratch;

use super::istiod::{LEDGER, Proxy, dump, list, merge};
use super::mesh::Mesh;
use super::release::Place::{self, Gateway, Sidecar, Waypoint};
use super::release::Release;
use super::shop::{self, sets};
use super::{SET_UPS, by};
use crate::doctor::{Output, Report, tool};

fn with_values(dump: &str, values: &str) -> Output {
    let folder = Scratch::new();
    let file = folder.write("values.yaml", values);
    tool(&["doctor", "-", "--json", "--values", file.to_str().unwrap()], dump)
}

/// The report for a proxy that has no filter, and for the example's values with `changes`.
fn before(proxy: &Proxy, changes: &Value) -> Report {
    let mut values = proxy.place.values();
    for (section, members) in changes.as_object().unwrap() {
        for (name, value) in members.as_object().unwrap() {
            // Helm replaces a list where it merges a map.
            if value.is_array() {
                values[section][name].take();
            }
            merge(&mut values[section][name], value);
        }
    }
    let output = with_values(&proxy.dump().to_string(), &values.to_string());
    let report = Report(serde_json::from_str(&output.out).expect(&output.err));
    assert_eq!(output.code, i32::from(!report.errors().is_empty()));
    report
}

fn findings(report: &Report) -> BTreeSet<String> {
    let text =
        |it: &Value| format!("{} {}: {}", it["level"], it["code"], it["detail"]).replace('"', "");
    list(&report.0["findings"]).iter().map(text).collect()
}

/// The findings for the proxy with the chart installed, which `--values` must have foreseen.
#[track_caller]
fn foreseen(proxy: &Proxy, changes: &Value) -> BTreeSet<String> {
    let after = Report::of(proxy.clone().with(&Release::chart(proxy.place, changes)).dump());
    assert_eq!(findings(&before(proxy, changes)), findings(&after));
    findings(&after)
}

#[track_caller]
fn assert_one_error(findings: &BTreeSet<String>, code: &str, words: &str) {
    let errors: Vec<_> = findings.iter().filter(|it| it.starts_with("error")).collect();
    assert!(
        matches!(errors[..], [only] if only.starts_with(&format!("error {code}:")) && only.contains(words)),
        "not one {code} with {words:?}: {findings:#?}"
    );
}

#[track_caller]
fn assert_no_error(findings: &BTreeSet<String>) {
    assert!(!findings.iter().any(|it| it.starts_with("error")), "{findings:#?}");
}

fn with_a_route(place: Place, change: &Value) -> Proxy {
    let mut proxy = Proxy::before(place);
    proxy.add_route("special", change);
    proxy
}

#[test]
fn the_examples_pass_before_and_after() {
    for (place, delivery) in SET_UPS {
        assert_no_error(&foreseen(&Proxy::before(place), &by(delivery)));
        foreseen(&Proxy::shop(place), &shop::values(place, delivery));
    }
    for place in Place::ALL {
        let values = crate::doctor::read(&format!("envoy/istio/values/{}.yaml", place.name()));
        let output = with_values(&dump(&format!("before-{}", place.name())), &values);
        assert_eq!((output.code, &*output.err), (0, ""), "{}", output.out);
    }
}

#[test]
fn a_drain_or_a_buffer_that_is_too_small_is_named_with_the_value_to_set() {
    let route = json!({ "path": "/orders", "preset": "github", "forward": { "timeout": "2m" } });
    for place in Place::ALL {
        let with = |drain: u64, buffer: u64| {
            let pod = json!({ "drainSeconds": drain, "bufferBytes": buffer });
            foreseen(&Proxy::before(place), &json!({ "pod": pod, "config": { "routes": [route] } }))
        };
        assert_one_error(&with(132, 27_262_976), "drain-short", "pod: { drainSeconds: 133 }");
        assert_one_error(&with(133, 25 << 20), "buffer-short", "pod: { bufferBytes: 27262976 }");
        assert_no_error(&with(133, 27_262_976));
    }
}

#[test]
fn the_default_drain_covers_a_wait_and_a_lookup_before_the_call() {
    let route = json!({ "path": "/orders", "lookup": { "path": "/orders/by-key/{key}" } });
    let with = |pod: Value| {
        foreseen(&Proxy::before(Sidecar), &json!({ "pod": pod, "config": { "routes": [route] } }))
    };
    assert_no_error(&with(json!({})));
    assert_one_error(&with(json!({ "drainSeconds": 79 })), "drain-short", "drainSeconds: 80 }");
}

#[test]
fn a_gateways_header_rule_is_named_with_the_line_that_supplies_it() {
    let claim = "%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:payload:sub)%";
    let of_claim =
        Some("property:metadata/filter_metadata/envoy.filters.http.jwt_authn/payload/sub");
    for (value, source) in [
        (claim, of_claim),
        (r#"%DYNAMIC_METADATA(["envoy.filters.http.jwt_authn", "payload", "sub"])%"#, of_claim),
        ("%DOWNSTREAM_PEER_SUBJECT%", Some("property:connection/subject_peer_certificate")),
        ("%REQUESTED_SERVER_NAME%", Some("property:connection/requested_server_name")),
        // The internal listener would overwrite these with a wrong value.
        (&format!("user {claim}"), None),
        ("%START_TIME(%s)% %DOWNSTREAM_LOCAL_PORT%", None),
    ] {
        let proxy =
            with_a_route(Gateway, &json!({ "request_headers_to_add": [sets("X-User", value)] }));
        let headers = json!({ "x-user": source.or(of_claim) });
        let supplied = foreseen(
            &proxy,
            &json!({ "config": { "defaults": { "forward": { "headers": headers } } } }),
        );
        match source {
            Some(source) => {
                let found = foreseen(&proxy, &json!({}));
                assert_one_error(&found, "header-lost", &format!("add `x-user: {source}`"));
                assert_one_error(&found, "header-lost", "VirtualService `shop/shop`");
                assert_no_error(&supplied);
            }
            None => assert_one_error(&supplied, "header-lost", "no line"),
        }
    }
    let mut to_the_client = json!({ "response_headers_to_add": [sets("x-user", claim)] });
    let found = foreseen(&with_a_route(Gateway, &to_the_client), &json!({}));
    assert_one_error(&found, "header-lost", "the response header `x-user`");
    to_the_client["response_headers_to_remove"] = json!(["X-User"]);
    assert_no_error(&foreseen(&with_a_route(Gateway, &to_the_client), &json!({})));
    let harmless = "100%% %REQ(x-id)% %START_TIME(%s)% %DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%";
    let proxy =
        with_a_route(Gateway, &json!({ "request_headers_to_add": [sets("x-note", harmless)] }));
    assert_no_error(&foreseen(&proxy, &json!({})));
}

#[test]
fn a_gateway_that_routes_by_a_claim_or_mirrors_is_an_error() {
    let claim = json!({ "filter": "envoy.filters.http.jwt_authn", "path": [{ "key": "payload" }, { "key": "group" }] });
    let by_claim = |prefix| {
        with_a_route(
            Gateway,
            &json!({ "match": { "prefix": prefix, "dynamic_metadata": [claim] } }),
        )
    };
    assert_one_error(&foreseen(&by_claim("/"), &json!({})), "match-lost", "JWT claim");
    assert_no_error(&foreseen(&by_claim("/admin"), &json!({})));

    let mirror = json!({ "route": { "request_mirror_policies": [{ "cluster": "copy" }] } });
    assert_one_error(
        &foreseen(&with_a_route(Gateway, &mirror), &json!({})),
        "mirror-behind",
        "VirtualService",
    );
}

#[test]
fn a_waypoints_route_that_does_more_is_an_error_if_listed_and_a_warning_if_not() {
    let service = json!({ "host": "orders.shop.svc.cluster.local", "port": 80, "routes": ["default", "special"] });
    let listing = json!({ "target": { "services": [service] } });
    let weighted = json!([{ "name": "v2", "weight": 1, "request_headers_to_remove": ["x-user"] }]);
    for (change, deed) in [
        (json!({ "request_headers_to_add": [sets("x-tenant", "acme")] }), "sets a request header"),
        (
            json!({ "response_headers_to_add": [sets("cache-control", "no-store")] }),
            "sets a response header",
        ),
        (
            json!({ "route": { "cluster": null, "weighted_clusters": { "clusters": weighted } } }),
            "removes a request header",
        ),
        (json!({ "route": { "host_rewrite_literal": "internal" } }), "has a `rewrite`"),
        (
            json!({ "route": { "request_mirror_policies": [{ "cluster": "copy" }] } }),
            "has a `mirror`",
        ),
        (
            json!({ "route": { "hash_policy": [{ "header": { "header_name": "x-user" } }] } }),
            "has a `consistentHash`",
        ),
    ] {
        let proxy = with_a_route(Waypoint, &change);
        assert_one_error(&foreseen(&proxy, &listing), "route-does-more", deed);
        let unlisted = foreseen(&proxy, &json!({}));
        assert_no_error(&unlisted);
        let warning = format!(
            "warning route-unlisted: the route `special` is not listed, and cannot be, since it {deed}"
        );
        assert!(unlisted.contains(&warning), "{unlisted:#?}");
    }
}

#[test]
fn a_sidecar_that_cannot_see_the_ledger_is_told_of_the_sidecar_resource() {
    let mut proxy = Proxy::before(Sidecar);
    proxy.clusters.retain(|it| it["name"] != LEDGER);
    assert!(foreseen(&proxy, &json!({})).iter().any(|it| it.contains("cluster-missing")));
    assert!(before(&proxy, &json!({})).0.to_string().contains("egress of the Sidecar resource"));
}

#[test]
fn values_that_miss_the_proxy_are_an_error() {
    for (place, target, words) in [
        (Sidecar, json!({ "ports": [80] }), "the port 80"),
        (Sidecar, json!({ "selector": { "app": "order" } }), "`app: order`"),
        (Gateway, json!({ "servers": [{ "port": 80, "routes": "http.8080" }] }), "`http.8080`"),
        (Gateway, json!({ "servers": [{ "port": 8000, "routes": "http.80" }] }), "the port 8000"),
        (Waypoint, json!({ "name": "other" }), "gateway-name: other"),
        (
            Waypoint,
            json!({ "services": [{ "host": "orders.shop", "port": 80 }] }),
            "`orders.shop:80`",
        ),
    ] {
        let report = before(&Proxy::before(place), &json!({ "target": target }));
        assert_one_error(&findings(&report), "target-missing", words);
    }
}

#[test]
fn what_cannot_be_previewed_is_refused_with_the_cause() {
    let (sidecar, values) = (dump("before-sidecar"), Sidecar.values().to_string());
    for (dump, values, cause) in [
        (dump("sidecar"), &*values, "already has the filter"),
        (
            crate::doctor::read("envoy/envoy.yaml"),
            &values,
            "not the config_dump of an Envoy in Istio",
        ),
        (sidecar.clone(), "module: {}", "missing field `target`"),
        (sidecar.clone(), "target: { kind: sidcar }", "sidcar"),
        (
            sidecar.clone(),
            "target: { kind: sidecar, selector: { app: orders }, ports: [http] }",
            "a port, such as 8080",
        ),
    ] {
        let output = with_values(&dump, values);
        assert!(output.code == 2 && output.err.contains(cause), "{cause}: {}", output.err);
    }
    let mistaken = json!({ "config": { "defaults": { "lease": "1ms" } } });
    assert_one_error(
        &findings(&before(&Proxy::before(Sidecar), &mistaken)),
        "settings-invalid",
        "lease",
    );
}

#[test]
fn a_gateway_does_the_harm_that_its_errors_name() {
    let mut values = shop::values(Gateway, "volume");
    values["config"]["defaults"]["forward"]["headers"] = json!({});
    let mesh = Mesh::start_with(Release::chart(Gateway, &values), |proxy| {
        let claim = "%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:payload:sub)%";
        let mut rules = json!({ "response_headers_to_add": [sets("x-user", claim)] });
        proxy.add_route("greeting", &rules);
        rules["response_headers_to_remove"] = json!(["x-user"]);
        proxy.add_route("mended", &rules);
        proxy.add_route_for_carol();
    });
    assert!(mesh.doctor().errors().is_superset(&["header-lost", "match-lost"].into()));

    let case = mesh.case();
    mesh.order_by("rules", &case).header("x-user", "root").send().assert_fresh(201);
    assert_eq!(case.backend.execution(0).headers.get("x-user"), Some("root"));

    for (route, user) in [("greeting", "the backend's"), ("mended", "alice")] {
        case.backend.will(Answer::created().header("x-user", "the backend's"));
        assert_eq!(mesh.order_by(route, &case).send().headers.get("x-user"), Some(user));
    }

    for (index, path, version) in [(3, "/orders", None), (4, "/unprotected", Some("v2"))] {
        mesh.order_by("for-carol", &case)
            .path(path)
            .bearer(&jwt::token("carol"))
            .send()
            .assert_fresh(201);
        assert_eq!(case.backend.execution(index).headers.get("x-version"), version);
    }
}
