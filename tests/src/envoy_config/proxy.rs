//! A configuration for [`Mode::PROXY`](crate::Mode::PROXY). It is `inline.yaml` with a list of
//! flags, so that a test edits it as it would for Envoy. The proxy takes from it the filter's
//! settings and the ports of two clusters.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::EnvoyConfig;

pub(super) const FLAGS: &str = "proxy_flags";

impl EnvoyConfig {
    /// It has no effect on a configuration for Envoy.
    pub fn set_proxy_flag(&mut self, flag: &str, value: impl ToString) {
        if let Some(flags) = self.0.get_mut(FLAGS) {
            flags[flag] = json!(value.to_string());
        }
    }

    pub(crate) fn proxy_flags(&self) -> BTreeMap<String, String> {
        serde_json::from_value(self.0[FLAGS].clone()).expect("a configuration for the proxy")
    }

    /// What `--config` holds.
    pub(crate) fn proxy_file(&mut self) -> Value {
        let mut file = Value::Null;
        self.edit_filter(|filter| file = filter.clone());
        file["ledger"].as_object_mut().unwrap().remove("cluster");
        drop_backend_cluster(&mut file["defaults"]);
        let routes = file.get_mut("routes").and_then(Value::as_array_mut);
        routes.into_iter().flatten().for_each(drop_backend_cluster);
        file
    }

    /// The port of a cluster's first host.
    pub(crate) fn port_of(&mut self, cluster: &str) -> u64 {
        let host = &self.cluster(cluster)["load_assignment"]["endpoints"][0]["lb_endpoints"][0];
        host["endpoint"]["address"]["socket_address"]["port_value"].as_u64().expect("a port")
    }
}

/// The cluster `backend` is the proxy's `--upstream`. Any other stays, for the proxy to refuse.
pub(crate) fn drop_backend_cluster(settings: &mut Value) {
    for name in ["forward", "lookup"] {
        if let Some(section) = settings.get_mut(name).and_then(Value::as_object_mut) {
            section.retain(|name, value| name != "cluster" || value != "backend");
        }
    }
}
