//! Real gateways before the proxy, set up as `docs/proxy.md` says.

use std::process::Command;

use e2e::manual::Page;
use e2e::{Envoy, EnvoyConfig, paths};
use serde_json::json;
use testkit::{Process, Scratch, free_port};

pub struct Nginx {
    pub port: u16,
    _process: Process,
    _folder: Scratch,
}

impl Nginx {
    pub fn before(proxy: u16) -> Self {
        let (page, port, folder) = (Page::read("docs/proxy.md"), free_port(), Scratch::new());
        let [recipe] = page.blocks("nginx");
        assert!(recipe.contains("listen 80;") && recipe.contains("127.0.0.1:8080;"), "{recipe}");
        let server = recipe
            .replace("listen 80;", &format!("listen 127.0.0.1:{port};"))
            .replace("127.0.0.1:8080;", &format!("127.0.0.1:{proxy};"));
        // One process, which writes only to its own folder.
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
             http {{ access_log off; {folders}\n{server} }}"
        );
        let mut command = Command::new(paths::repository(".tools/nginx"));
        command.arg("-p").arg(folder.path()).arg("-c").arg(folder.write("nginx.conf", config));
        let mut process = Process::spawn("nginx", &mut command);
        process.wait_for_port(port);
        Self { port, _process: process, _folder: folder }
    }
}

/// The shipped listener, with one plain route in place of those that lead to the filter.
pub fn envoy_before(proxy: u16) -> Envoy {
    let mut config = EnvoyConfig::load("envoy/envoy.yaml");
    config.listeners().retain(|it| it["name"] == "front");
    config.clusters().retain(|it| it["name"] == "backend");
    config.point("backend", proxy);
    let action = json!({ "cluster": "backend", "timeout": "0s" });
    *config.routes() = vec![json!({ "match": { "prefix": "/" }, "route": action })];
    Envoy::start(config)
}
