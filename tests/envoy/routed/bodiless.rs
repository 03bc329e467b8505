//! The answer to a HEAD, and a 304, state the length of a body that they do not have.

use e2e::{Case, EnvoyConfig, Mode, plain};
use serde_json::json;

/// Far above `max_response_bytes`, which only a real body may count against.
const LENGTH: &str = "5000000";

fn keeps_the_backends_length(mode: Mode, forward_cluster: &str) {
    let mut config = EnvoyConfig::of(mode);
    let backend = plain::serve_paths(|path, _, _| {
        let status = if path.contains("unchanged") { "304 Not Modified" } else { "200 OK" };
        let length = format!("content-length: {LENGTH}\r\n");
        let length = if path.contains("unsized") { "" } else { &length };
        format!("HTTP/1.1 {status}\r\n{length}\r\n").into_bytes()
    });
    config.add_cluster("files", backend);
    config.route_to_filter("/orders", &["HEAD"]);
    if forward_cluster.is_empty() {
        config.routes().iter_mut().for_each(|route| route["route"]["cluster"] = json!("files"));
    }
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["defaults"]["methods"] = json!(["POST", "HEAD"]);
        filter["defaults"]["forward"] = json!({ "cluster": forward_cluster });
    });

    let case = Case::start(config, "/orders");
    let head = || case.post().method("HEAD").without_body().http2();
    for (request, status, length) in [
        (head(), 200, Some(LENGTH)),
        (head().suffix("/unsized"), 200, None),
        (case.post().suffix("/unchanged").http2(), 304, Some(LENGTH)),
        (case.post().suffix("/unchanged/unsized").http2(), 304, None),
    ] {
        for response in [request.send().assert_fresh(status), request.send().assert_replay(status)]
        {
            assert_eq!(response.headers.get("content-length"), length, "{response:?}");
        }
    }
}

#[test]
fn through_the_stub() {
    keeps_the_backends_length(Mode::ROUTED, "files");
}

#[test]
fn as_a_local_reply() {
    keeps_the_backends_length(Mode::INLINE, "files");
}

#[test]
fn inline() {
    keeps_the_backends_length(Mode::INLINE, "");
}
