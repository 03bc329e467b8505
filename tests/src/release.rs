//! Earlier releases, as `scripts/released` builds them. Only `make test-upgrade` needs them.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::{EnvoyConfig, Ledger, paths};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    V0_1,
    V0_2,
    V0_3,
}

impl Release {
    /// Starts this release's ledger on the store at this URL.
    pub fn ledger(self, store: &str) -> Ledger {
        Ledger::start_program(&self.file("ledger"), store, |command| command)
    }

    /// This release's own `envoy/envoy.yaml`, with its own module.
    pub fn proxy(self) -> EnvoyConfig {
        let mut config = self.proxy_with_todays_module();
        config.plugin()["vm_config"]["code"]["local"]["filename"] = json!(self.file("filter"));
        config
    }

    /// The same file, after an upgrade that has replaced only the module.
    pub fn proxy_with_todays_module(self) -> EnvoyConfig {
        let text = std::fs::read_to_string(self.file("config")).unwrap();
        EnvoyConfig(serde_norway::from_str(&text).unwrap())
    }

    fn file(self, part: &str) -> PathBuf {
        let version = match self {
            Self::V0_1 => "0.1.0",
            Self::V0_2 => "0.2.0",
            Self::V0_3 => "0.3.0",
        };
        let mut script = Command::new(paths::repository("scripts/released"));
        let output = script.args([version, part]).stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "scripts/released has no {part} of {version}");
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    }
}
