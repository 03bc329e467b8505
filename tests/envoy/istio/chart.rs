//! What `helm` makes of the values, and what it refuses.

use std::collections::BTreeSet;
use std::process::Command;

use e2e::paths;
use serde_json::{Value, json};

use super::by;
use super::istiod::{Proxy, list, named};
use super::release::Place::{self, Gateway, Sidecar, Waypoint};
use super::release::{Release, documents, helm, template};
use crate::doctor::{Output, read, tool};

fn yaml(text: &str) -> Value {
    documents(text).remove(0)
}

/// What the first instance of the filter is given.
fn settings(release: &Release) -> Value {
    let text =
        &Proxy::of(release).extensions[0]["typed_config"]["config"]["configuration"]["value"];
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}

/// The settings that the notes' command finds.
fn commented(place: Place, values: &Value) -> String {
    let manifest = template(place, "orders", values).unwrap();
    manifest.lines().filter_map(|line| line.strip_prefix("# settings: ")).collect()
}

fn check(place: Place, values: &Value) -> Output {
    tool(&["check", "-"], commented(place, values))
}

#[test]
fn nothing_that_make_chart_writes_is_stale() {
    let mut script = Command::new(paths::repository(".tools/helm/bin/python"));
    script.arg(paths::repository("scripts/chart.py"));
    let tool = paths::programs().join("idempotency-config");
    let output = script.arg(tool).arg("--check").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_mistake_is_refused_by_name() {
    for (place, values, named) in [
        (Sidecar, "config: { defaults: { wiat: 10s } }", "wiat"),
        (Sidecar, "config: { routes: [{ path: /a, scope: { requried: true } }] }", "requried"),
        (Sidecar, "config: { defaults: { mode: enforcing } }", "mode"),
        (Sidecar, "config: { defaults: { ttl: 24 } }", "ttl"),
        (Sidecar, "config: { defaults: { forward: { timeout: 60 sekunden } } }", "timeout"),
        (Sidecar, "config: { defaults: { preset: stirct } }", "preset"),
        (Sidecar, "config: { ledger: { token: secret } }", "token"),
        (
            Sidecar,
            "config: { defaults: { scope: { hmac_secret_env: $SECRET } } }",
            "hmac_secret_env",
        ),
        (Sidecar, "config: { defaults: { lookup: { found_status: [200] } } }", "found_status"),
        (Sidecar, "config: { hold: gate }", "hold"),
        (Sidecar, "config: { defaults: { forward: { cluster: orders } } }", "cluster"),
        (Gateway, "config: { defaults: { forward: { cluster: '' } } }", "forward.cluster"),
        (Waypoint, "config: { defaults: { forward: { route_cluster: true } } }", "route_cluster"),
        (
            Waypoint,
            "config: { routes: [{ path: /a, forward: { headers: { Idempotency-Route: ip } } }] }",
            "Idempotency-Route",
        ),
        (Waypoint, "target: { services: [{ host: a.b, port: 80, routes: [] }] }", "routes"),
        (
            Waypoint,
            "target: { services: [{ host: a.b, port: 80 }, { host: a.b, port: 80, routes: [c] }] }",
            "a.b:80 is listed twice",
        ),
        (Sidecar, "config: { defaults: { grpc: true } }", "grpc is not available"),
        (Waypoint, "config: { routes: [{ path: /a.B/C, grpc: true }] }", "grpc is not available"),
        (Sidecar, "module: { delivery: wasmplugin, phase: AUTHZ }", "phase"),
        (Sidecar, "module: { image: '' }", "module.image"),
        (
            Sidecar,
            "module: { delivery: wasmplugin, image: 'example.com:5000/filter' }",
            "digest or a tag",
        ),
        (Sidecar, "module: { delivery: wasmplugin, image: 'file:///plugin.wasm' }", "image"),
        (Waypoint, "module: { delivery: wasmplugin }", "a waypoint needs volume"),
        (Sidecar, "target: { kind: sidcar }", "kind"),
        (Sidecar, "target: { ports: [] }", "ports"),
        (Sidecar, "target: { ports: [8080, { port: 8080 }] }", "8080 is listed twice"),
        (Sidecar, "target: { servers: [] }", "servers"),
        (Sidecar, "target: { selector: { version: 2 } }", "version"),
        (Gateway, "target: { servers: [{ port: 80 }] }", "routes"),
        (Waypoint, "target: { services: [{ host: orders, port: 80 }] }", "host"),
        (Waypoint, "ledger: { servcie: ledger }", "servcie"),
    ] {
        let refusal = template(place, "orders", &yaml(values)).expect_err(values);
        assert!(refusal.contains(named), "{values}: {refusal}");
    }
}

#[test]
fn the_notes_check_sees_what_helm_cannot() {
    for place in Place::ALL {
        let output = check(place, &json!({}));
        assert_eq!((output.code, &*output.err), (0, ""));
    }
    for (config, named) in [
        ("defaults: { lease: 1ms }", "lease"),
        ("routes: [{ path: orders }]", "path"),
        ("defaults: { key: { pattern: '(' } }", "pattern"),
        ("defaults: { scope: { sources: [jtw] } }", "sources"),
        ("defaults: { key: { headers: ['a b'] } }", "headers"),
        ("defaults: { errors: { codes: { key-mising: { status: 400 } } } }", "key-mising"),
        (
            "defaults: { max_request_bytes: 8MiB }, limits: { max_buffered_bytes: 1MiB }",
            "max_request_bytes",
        ),
    ] {
        let values = format!("{{ pod: {{ bufferBytes: 1 }}, config: {{ {config} }} }}");
        let output = check(Sidecar, &yaml(&values));
        assert_eq!(output.code, 1, "{config}");
        assert!(output.err.contains(named), "{}", output.err);
    }
}

#[test]
fn each_example_and_preset_passes_through_unchanged() {
    let examples = ["from-coresystem", "from-dknet", "webhooks"]
        .map(|name| yaml(&read(&format!("envoy/examples/{name}.json"))));
    let schema = yaml(&tool(&["schema"], "").out);
    let presets = list(&schema["$defs"]["preset"]["enum"]).iter().map(
        |name| json!({ "defaults": yaml(&tool(&["preset", name.as_str().unwrap()], "").out) }),
    );
    for config in presets.chain(examples) {
        let mut defaults = config.get("defaults").cloned().unwrap_or(json!({}));
        defaults.as_object_mut().unwrap().remove("forward");
        let routes = config.get("routes").cloned().unwrap_or(json!([{ "path": "/" }]));
        let pod = json!({ "bufferBytes": 32 << 20, "drainSeconds": 85 });
        let values = json!({ "pod": pod, "config": { "defaults": defaults, "routes": routes } });
        let rendered = settings(&Release::chart(Sidecar, &values));
        assert_eq!(rendered["routes"], routes);
        for (name, value) in defaults.as_object().unwrap() {
            // The example's values have a scope of their own.
            assert!(name == "scope" || rendered["defaults"][name] == *value, "{name}: {rendered}");
        }
    }
}

#[test]
fn text_stays_text() {
    let text = "a'b\"c\\d: #e\n---\nkind: Secret\r\n\t{{ fail 1 }} <no value> $(X) &é\u{7f}\u{85}\u{9f}\u{2028}\u{feff}\u{fffe}😀";
    let route = json!({ "path": text, "namespace": "no", "response_headers": { "x-a": "1e3", "x-b": null } });
    for delivery in ["volume", "wasmplugin"] {
        let mut values = by(delivery);
        values["config"]["routes"] = json!([route]);
        values["pod"]["proxyConfig"]["proxyMetadata"]["NOTE"] = json!(text);
        let release = Release::named(Sidecar, "true", &values);
        assert_eq!(settings(&release)["routes"], json!([route]));
        assert_eq!(
            serde_json::from_str::<Value>(&commented(Sidecar, &values)).unwrap()["routes"],
            json!([route])
        );
        assert_eq!(release.pod["metadata"]["labels"]["idempotency"], "true");
        let proxy =
            yaml(release.pod["metadata"]["annotations"]["proxy.istio.io/config"].as_str().unwrap());
        assert_eq!(proxy["proxyMetadata"]["NOTE"], text);
    }
}

#[test]
fn the_drain_time_and_the_buffer_are_plain_values() {
    // The buffer in MiB, and the drain and the grace period in seconds.
    for (values, wanted) in [
        ("{}", (2, 85, 110)),
        ("pod: { bufferBytes: 0, graceSeconds: 600 }", (2, 85, 600)),
        ("pod: { bufferBytes: 8388608, drainSeconds: 300 }", (8, 300, 325)),
    ] {
        let release = Release::chart(Sidecar, &yaml(values));
        let mut proxy = Proxy::of(&release);
        let times = proxy.bootstrap["node"]["metadata"]["PROXY_CONFIG"].take();
        let found = json!([
            named(&mut proxy.listeners, "virtualInbound")["per_connection_buffer_limit_bytes"],
            [times["drainDuration"], times["terminationDrainDuration"]],
            release.pod["spec"]["terminationGracePeriodSeconds"]
        ]);
        let drain = format!("{}s", wanted.1);
        assert_eq!(found, json!([wanted.0 << 20, [drain, drain], wanted.2]), "{values}");
    }
}

#[test]
fn values_of_0_2_0_that_would_now_give_less_are_refused_with_the_line_to_write() {
    let (drain, buffer) = ("pod: { drainSeconds: N }", "pod: { bufferBytes: N }");
    for (values, line) in [
        ("config: { defaults: { forward: { timeout: 2m } } }", drain),
        ("config: { routes: [{ path: /a }, { path: /b, forward: { timeout: 2m } }] }", drain),
        ("config: { ledger: { timeout: 10s } }", drain),
        ("config: { defaults: { wait: 2m } }", drain),
        ("config: { routes: [{ path: /a, lookup: { path: '/a/{key}', timeout: 1m } }] }", drain),
        ("pod: { proxyConfig: { terminationDrainDuration: 5m } }", drain),
        ("pod: { noticeSeconds: 30 }", drain),
        ("pod: { stopHook: false }", "remove pod.stopHook"),
        ("{ pod: { bufferBytes: 0 }, config: { defaults: { max_request_bytes: 4MiB } } }", buffer),
        ("config: { routes: [{ path: /a, preset: ' GitHub' }] }", buffer),
    ] {
        let refusal = template(Sidecar, "orders", &yaml(values)).expect_err(values);
        assert!(refusal.contains(line), "{values}: {refusal}");
    }
    let mut gateway = Gateway.values();
    gateway["config"]["defaults"].as_object_mut().unwrap().remove("forward");
    let refusal = helm("filter", Gateway.example(), &[&gateway]).unwrap_err();
    assert!(refusal.contains("config: { defaults: { forward: { headers: {} } } }"), "{refusal}");
}

/// The chart has the name of each preset that needs a larger buffer or a longer drain. None observes.
#[test]
fn the_chart_knows_all_that_it_must_of_the_presets() {
    let schema = yaml(&tool(&["schema"], "").out);
    for name in list(&schema["$defs"]["preset"]["enum"]) {
        let preset = yaml(&tool(&["preset", name.as_str().unwrap()], "").out);
        let is_larger = name == "github" || name == "openai";
        assert_eq!(preset.get("max_request_bytes").is_some(), is_larger, "{name}");
        let times = [&preset["lookup"]["timeout"], &preset["forward"]["timeout"]];
        // The default drain leaves 15 seconds for a wait.
        let seconds = preset["wait"].as_str().unwrap_or("10s").strip_suffix('s');
        let waits_longer = seconds.is_none_or(|it| it.parse::<u32>().unwrap() > 15);
        let is_slower = waits_longer || times.iter().any(|it| !it.is_null());
        assert_eq!(is_slower, name == "openai", "{name}");
        assert!(preset["mode"].is_null(), "{name}");
    }
    for (given, missing) in [("bufferBytes", "drainSeconds"), ("drainSeconds", "bufferBytes")] {
        let values =
            json!({ "pod": { given: 3600 }, "config": { "defaults": { "preset": "openai" } } });
        let refusal = template(Sidecar, "orders", &values).expect_err(missing);
        assert!(refusal.contains(&format!("pod: {{ {missing}: N }}")), "{refusal}");
    }
}

#[test]
fn only_a_pod_with_the_patch_gets_the_filter() {
    for (place, delivery) in super::SET_UPS {
        let release = Release { pod: json!({}), ..Release::chart(place, &by(delivery)) };
        let (proxy, before) = (Proxy::of(&release), Proxy::before(place));
        assert_eq!((proxy.listeners, proxy.extensions), (before.listeners, before.extensions));
    }
}

/// So that the move from 0.2.0 can be made with two releases, of which each pod has only one.
#[test]
fn a_waypoint_with_the_patch_of_0_2_0_does_not_get_the_filter() {
    let mut release = Release::chart(Waypoint, &json!({}));
    let variables = release.pod["spec"]["containers"][0]["env"].as_array_mut().unwrap();
    named(variables, "ISTIO_META_IDEMPOTENCY")["value"] = json!("enabled");
    assert_eq!(Proxy::of(&release).listeners, Proxy::before(Waypoint).listeners);
}

#[test]
fn a_pod_gets_only_the_release_whose_patch_it_has() {
    for (place, delivery) in super::SET_UPS.into_iter().filter(|(place, _)| *place != Waypoint) {
        let [first, second] =
            ["first", "second"].map(|it| Release::named(place, it, &by(delivery)));
        let id = |it: &Value| (it["kind"].clone(), it["metadata"]["name"].clone());
        assert!(
            first
                .resources
                .iter()
                .all(|it| second.resources.iter().all(|other| id(it) != id(other)))
        );
        let resources = [first.resources.clone(), second.resources].concat();
        assert_eq!(Proxy::of(&Release { resources, ..first.clone() }), Proxy::of(&first));
    }
}

#[test]
fn releases_on_one_waypoint_share_no_name() {
    let [first, second] = ["orders", "orders-routes"].map(|release| {
        let release = Release::named(Waypoint, release, &json!({}));
        let patches = list(&release.only("EnvoyFilter")["spec"]["configPatches"]);
        let names = patches.iter().filter_map(|it| it["patch"]["value"]["name"].as_str());
        names.map(str::to_owned).collect::<BTreeSet<_>>()
    });
    assert!(first.len() == 3 && first.is_disjoint(&second), "{first:?} {second:?}");
}

#[test]
fn with_a_volume_a_new_image_changes_only_the_pod() {
    for place in Place::ALL {
        let [old, new] = ["filter:1", "filter:2"]
            .map(|image| Release::chart(place, &json!({ "module": { "image": image } })));
        assert_eq!(old.only("EnvoyFilter"), new.only("EnvoyFilter"));
        assert_eq!(new.pod["spec"]["volumes"][0]["image"]["reference"], "filter:2");
    }
}

#[test]
fn a_pair_fails_open_only_while_every_route_observes() {
    let values = "{ module: { delivery: wasmplugin }, config: { defaults: { mode: observe }, routes: [{ path: /a }, { path: /b, mode: enforce }] } }";
    let release = Release::chart(Sidecar, &yaml(values));
    let strategies: Vec<_> =
        release.all("WasmPlugin").iter().map(|it| &it["spec"]["failStrategy"]).collect();
    assert_eq!(strategies, ["FAIL_RELOAD", "FAIL_RELOAD"]);
}

#[test]
fn a_scopes_secret_comes_from_the_tokens_secret() {
    let values = yaml("config: { defaults: { scope: { hmac_secret_env: SCOPE_SECRET } } }");
    let release = Release::chart(Sidecar, &values);
    let vm = &Proxy::of(&release).extensions[0]["typed_config"]["config"]["vm_config"];
    assert_eq!(
        vm["environment_variables"]["host_env_keys"],
        json!(["LEDGER_TOKEN", "SCOPE_SECRET"])
    );
    let source = &release.pod["spec"]["containers"][0]["env"][1]["valueFrom"]["secretKeyRef"];
    assert_eq!(*source, json!({ "name": "idempotency-ledger-token", "key": "SCOPE_SECRET" }));
}

#[test]
fn a_lookups_service_is_referenced_as_the_ledgers_is() {
    let asking = |host: &str| json!({ "path": format!("/{host}"), "lookup": { "path": "/{key}", "cluster": format!("outbound|80||{host}") } });
    let routes = ["books.bank.svc.cluster.local", "books.example.com"].map(asking);
    for place in [Gateway, Waypoint] {
        let release = Release::chart(place, &json!({ "config": { "routes": routes } }));
        assert_eq!(
            release.only("EnvoyFilter")["metadata"]["annotations"]["envoyfilter.istio.io/referenced-services"],
            "idempotency/idempotency-ledger.idempotency.svc.cluster.local,bank/books.bank.svc.cluster.local,books.example.com"
        );
    }
}
