//! What `adopt` cannot keep the same, and arguments that it cannot use.

use e2e::{EnvoyConfig, Mode, PRIVATE};
use serde_json::{Value, json};

use super::{adopt, bare, cluster_names, file, orders, parsed};
use crate::doctor::{OPTIONS, Output, http_filter, read, tool};

#[track_caller]
fn assert_refused(config: &EnvoyConfig, settings: Value, cause: &str) -> EnvoyConfig {
    let Output { code, out, err } = adopt(&config.0, settings, &[]);
    assert!(
        code == 1 && err.starts_with("refused: line 1: ") && err.contains(cause),
        "{cause}: {err}"
    );
    parsed(&out)
}

fn extension(name: &str) -> Value {
    json!({ "typed_config": { "@type": format!("type.googleapis.com/envoy.extensions.{name}") } })
}

#[test]
fn what_the_own_call_would_lose_is_refused_by_name() {
    let route: fn(&mut EnvoyConfig) -> &mut Value = |it| &mut it.routes()[0]["route"];
    let cluster: fn(&mut EnvoyConfig) -> &mut Value = |it| it.cluster("backend");
    let options: fn(&mut EnvoyConfig) -> &mut Value =
        |it| &mut it.cluster("backend")["typed_extension_protocol_options"][OPTIONS];
    let router: fn(&mut EnvoyConfig) -> &mut Value =
        |it| &mut it.http_filters("front")[0]["typed_config"];
    let maglev = json!({ "policies": [{ "typed_extension_config": extension("load_balancing_policies.maglev.v3.Maglev") }] });
    let proxied = extension("transport_sockets.proxy_protocol.v3.ProxyProtocolUpstreamTransport");
    for (place, field, value, cause) in [
        (route, "cluster_header", json!("x-cluster"), "`cluster_header`"),
        (
            route,
            "weighted_clusters",
            json!({ "clusters": [{ "cluster_header": "x" }] }),
            "`cluster_header`",
        ),
        (route, "hash_policy", json!([{ "header": { "header_name": PRIVATE } }]), "`hash_policy`"),
        (route, "metadata_match", json!({ "filter_metadata": {} }), "subset"),
        (route, "autoHostRewrite", json!(true), "`auto_host_rewrite`"),
        (
            route,
            "rate_limits",
            json!([{ "actions": [{ "destination_cluster": {} }] }]),
            "`destination_cluster`",
        ),
        (route, "cluster", json!("from-cds"), "`from-cds` is not in this file"),
        (cluster, "lb_policy", json!("ring_hash"), "RING_HASH"),
        (cluster, "load_balancing_policy", maglev, "`maglev` balances by hash"),
        (cluster, "lb_subset_config", json!({}), "`lb_subset_config`"),
        (cluster, "type", json!("ORIGINAL_DST"), "ORIGINAL_DST"),
        (cluster, "transport_socket", proxied, "`proxy_protocol`"),
        (options, "use_downstream_protocol_config", json!({}), "`use_downstream_protocol_config`"),
        (options, "retry_policy", json!({ "retry_on": "5xx" }), "would repeat"),
        (options, "request_mirror_policies", json!([{ "cluster": "shadow" }]), "would copy"),
        (
            router,
            "upstream_http_filters",
            json!([http_filter("lua", "Lua", json!({}))]),
            "`upstream_http_filters`",
        ),
    ] {
        let mut config = bare();
        place(&mut config)[field] = value;
        assert_refused(&config, orders(), cause);
    }
    for (name, kind) in
        [("stateful_session", "StatefulSession"), ("grpc_json_transcoder", "GrpcJsonTranscoder")]
    {
        let mut config = parsed(&file("grpc.yaml"));
        config.http_filters("front").insert(0, http_filter(name, kind, json!({})));
        assert_refused(&config, orders(), name);
    }
}

#[test]
fn the_same_on_a_backend_that_is_left_alone_is_no_obstacle() {
    let mut config = parsed(&file("gateway.yaml"));
    config.cluster("catalog")["lb_policy"] = json!("MAGLEV");
    let chosen =
        json!({ "match": { "prefix": "/tools/" }, "route": { "cluster_header": "x-tool" } });
    config.routes().insert(0, chosen);
    let mut adopted = adopt(&config.0, orders(), &[]).config();
    assert_eq!(
        cluster_names(&mut adopted),
        ["orders", "catalog", "idempotency-ledger", "orders-once"]
    );
    assert_refused(&config, json!({}), "MAGLEV");
}

#[test]
fn routes_from_a_control_plane_get_the_pieces_that_adopt_would_have_added() {
    let mut config = bare();
    config.manager("front")["route_config"].take();
    config.manager("front")["rds"] = json!({ "route_config_name": "shop" });
    let unnamed = assert_refused(&config, orders(), "RDS");
    assert_eq!(unnamed.0["clusters"][0]["name"], "YOUR-BACKEND-once");

    let pieces = parsed(&adopt(&config.0, orders(), &["--cluster", "backend"]).out).0;
    let mut whole = adopt(bare().0, orders(), &[]).config();
    assert_eq!(pieces["routes"][0]["match"]["headers"], whole.routes()[1]["match"]["headers"]);
    assert_eq!(pieces["http_filters"], whole.protocol_options("backend")["http_filters"]);
    assert_eq!(pieces["clusters"][0], *whole.cluster("backend-once"));
    assert_eq!(pieces["clusters"][1], *whole.cluster("idempotency-ledger"));
    assert_eq!(pieces["listeners"][0], whole.listeners()[1]);
    assert_eq!(pieces["bootstrap_extensions"], whole.0["bootstrap_extensions"]);
    assert_eq!(pieces["stats_config"], whole.0["stats_config"]);

    let mut config = bare();
    config.0["dynamic_resources"] = json!({ "lds_config": { "ads": {} } });
    assert_refused(&config, orders(), "LDS");
}

#[test]
fn nothing_of_the_user_is_overwritten_or_doubled() {
    assert_refused(&EnvoyConfig::load(Mode::INLINE.file()), orders(), "the filter is here already");
    for (name, cause) in
        [("backend-once", "needs the name"), ("idempotency-ledger", "does not lead to --ledger")]
    {
        let mut config = bare();
        config.add_cluster(name, 9000);
        assert_refused(&config, orders(), cause);
    }
    let mut config = bare();
    config.add_cluster("ours", 7070)["transport_socket"] = json!({ "name": "tls" });
    let mut adopted = adopt(&config.0, json!({ "ledger": { "cluster": "ours" } }), &[]).config();
    assert_eq!(cluster_names(&mut adopted), ["backend", "ours", "backend-once"]);
    assert_eq!(adopted.cluster("ours"), config.cluster("ours"));
}

#[test]
fn settings_cannot_send_a_route_to_another_cluster() {
    let forward = |it: Value| json!({ "defaults": { "forward": it } });
    assert_refused(&bare(), forward(json!({ "cluster": "inner" })), "`forward.cluster` is `inner`");
    adopt(bare().0, forward(json!({ "cluster": "backend" })), &[]).adopted();
}

#[test]
fn a_mistake_in_the_settings_is_named_as_check_names_it() {
    for (settings, cause) in [
        (r#"{"defaults": {"tll": "1h"}}"#, "defaults.tll: is not a setting here"),
        (r#"{"ledger": "hush-hush"}"#, "ledger: "),
        (r#"{"defaults": {"forward": 5}}"#, "defaults.forward: "),
        (r#"{"routes": [], "routes": []}"#, "routes: is given twice"),
        (r#"{"hold": "gate"}"#, "hold: asks for a gate"),
        (r#"{"role": "gate"}"#, "role: asks for a gate"),
        (
            r#"{"defaults": {"forward": {"route_cluster": true}}}"#,
            "route_cluster: is not a setting",
        ),
        ("routes: []", "is not JSON"),
        ("", "is empty"),
    ] {
        let Output { code, out, err } = adopt(bare().0, settings, &[]);
        assert!(code == 1 && out.is_empty() && err.contains(cause), "{cause}: {err}");
    }
}

#[test]
fn what_cannot_be_done_exits_with_2_and_prints_no_file() {
    let (gateway, rewrites) = (file("gateway.yaml"), file("rewrites.yaml"));
    let clients_path = json!({ "routes": [{ "path": "/orders" }] });
    for (envoy, more, cause) in [
        (&gateway, &["--cluster", "ordrs"][..], "`ordrs` is not a cluster of this file"),
        (&gateway, &["--cluster", "catalog"], "gets no request that the settings protect"),
        (&gateway, &["--ledger", "http://ledger:7070"], "without a scheme"),
        (&gateway, &["--ledger", "ledger"], "a host and a port"),
        (&gateway, &["--ledger", "ledger:70000"], "a host and a port"),
        (&gateway, &["--module", ""], "--module"),
        (&read("envoy/envoy.yaml"), &["--cluster", "backend-once"], "the stand-in of `backend`"),
        (
            &rewrites
                .replace("prefix_rewrite: /", "prefix_rewrite: /new/")
                .replace("'/\\1'", "'/new/\\1'"),
            &[],
            "as the backend sees them",
        ),
        (&read("tests/envoy/istio/dumps/sidecar.json"), &[], "not a bootstrap file"),
        (&"static_resources: [".into(), &[], "neither YAML nor JSON"),
    ] {
        let Output { code, out, err } = adopt(envoy, &clients_path, more);
        assert!(code == 2 && out.is_empty() && err.contains(cause), "{cause}: {err}");
    }
    let twice = tool(&["adopt", "-", "--config", "-", "--ledger", "a:1", "--module", "m"], "");
    assert!(twice.code == 2 && twice.err.contains("only one file"), "{}", twice.err);
}
