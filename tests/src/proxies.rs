//! `idempotency-proxy` in Envoy's place. Envoy has a route for each [`Upstream`], and a proxy has
//! only one service. So each further upstream gets a proxy of its own, on the same records.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use testkit::Process;

use crate::upstream::Upstream;
use crate::{EnvoyConfig, Host, Proxy};

pub struct Proxies {
    main: Proxy,
    /// Each starts when a request first takes its upstream.
    others: HashMap<Upstream, Proxy>,
    file: Value,
    flags: BTreeMap<String, String>,
}

impl Proxies {
    /// The proxies get the filter's settings and call the clusters `backend` and `ledger`, unless
    /// [`EnvoyConfig::set_proxy_flag`] has said otherwise.
    pub fn start(mut config: EnvoyConfig, threads: u64) -> Self {
        let mut flags = config.proxy_flags();
        let mut url_of = |cluster| format!("http://127.0.0.1:{}", config.port_of(cluster));
        let upstream = flags.remove("--upstream").unwrap_or_else(|| url_of("backend"));
        if !flags.contains_key("--store") {
            flags.insert("--ledger".into(), url_of("ledger"));
        }
        flags.insert("--threads".into(), threads.to_string());
        flags.entry("--trusted-hops".into()).or_insert("0".into());
        let file = config.proxy_file();
        Self { main: start(&upstream, &file, &flags), others: HashMap::new(), file, flags }
    }

    pub fn main(&self) -> &Proxy {
        &self.main
    }

    pub(crate) fn port_before(&mut self, upstream: Upstream) -> u16 {
        let start = || start(&upstream.url(), &self.file, &self.flags);
        self.others.entry(upstream).or_insert_with(start).port
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Proxy> {
        self.others.values_mut().chain([&mut self.main])
    }
}

fn start(upstream: &str, file: &Value, flags: &BTreeMap<String, String>) -> Proxy {
    Proxy::start_with(upstream, file.clone(), |command| {
        command.args(flags.iter().flat_map(|(name, value)| [name, value]))
    })
}

impl Host for Proxies {
    fn port(&self) -> u16 {
        self.main.port
    }

    fn process(&mut self) -> &mut Process {
        &mut self.main.process
    }

    fn counter(&self, name: &str) -> u64 {
        self.main.counter(name)
    }

    fn wait_for_counter(&self, name: &str, value: u64) {
        self.main.wait_for_counter(name, value);
    }

    fn wait_until_idle(&self) {
        self.main.wait_until_idle();
    }

    fn restart(&mut self) {
        self.main.restart();
    }

    fn assert_sound(&mut self) {
        for proxy in self.all() {
            proxy.assert_sound();
            assert_eq!(proxy.process.exited(), None, "a proxy has ended");
        }
    }

    fn show_logs(&mut self) {
        self.all().for_each(|proxy| proxy.process.show_log());
    }
}
