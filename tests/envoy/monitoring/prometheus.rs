//! A real Prometheus that scrapes what a test has started.

use std::collections::BTreeMap;
use std::process::Command;

use e2e::{Request, paths};
use serde_json::{Value, json};
use testkit::{Process, Scratch, free_port};

/// The labels of one series, and its value.
pub type Sample = (BTreeMap<String, String>, f64);

pub struct Prometheus {
    port: u16,
    _process: Process,
    _folder: Scratch,
}

impl Prometheus {
    /// Each target is a port on loopback, and the path of its metrics.
    pub fn scraping(targets: &[(u16, &str)]) -> Self {
        let job = |(port, path): &(u16, &str)| {
            json!({
                "job_name": port.to_string(),
                "metrics_path": path,
                "static_configs": [{ "targets": [format!("127.0.0.1:{port}")] }],
            })
        };
        let jobs: Vec<_> = targets.iter().map(job).collect();
        let config = json!({ "global": { "scrape_interval": "500ms" }, "scrape_configs": jobs });
        let (folder, port) = (Scratch::new(), free_port());
        let mut command = Command::new(paths::repository(".tools/prometheus"));
        command.arg("--config.file").arg(folder.write("prometheus.yml", config.to_string()));
        command.arg("--storage.tsdb.path").arg(folder.path().join("data"));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let mut process = Process::spawn("Prometheus", &mut command);
        let probe = Request::new(port, "GET", "/-/ready");
        process.wait_until("become ready", |_| probe.try_send().is_ok_and(|it| it.status == 200));
        Self { port, _process: process, _folder: folder }
    }

    /// Runs an instant query, which must be valid.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<Sample> {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let request = Request::new(self.port, "POST", "/api/v1/query");
        let form = "application/x-www-form-urlencoded";
        let reply = request.body(form, format!("query={escaped}")).send().json();
        assert_eq!(reply["status"], "success", "{expression}: {reply}");
        let sample = |series: &Value| {
            let labels = serde_json::from_value(series["metric"].clone()).unwrap();
            (labels, series["value"][1].as_str().unwrap().parse().unwrap())
        };
        reply["data"]["result"].as_array().unwrap().iter().map(sample).collect()
    }
}
