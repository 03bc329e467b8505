//! Where the repository's files and the built programs are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The folder where cargo puts the workspace's programs.
pub fn programs() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

pub fn filter() -> PathBuf {
    built("FILTER_WASM", repository("dist/idempotency_filter.wasm"))
}

pub fn ledger() -> PathBuf {
    built("LEDGER_BIN", programs().join("idempotency-ledger"))
}

pub fn proxy() -> PathBuf {
    built("PROXY_BIN", programs().join("idempotency-proxy"))
}

pub fn helm() -> PathBuf {
    built("HELM", repository(".tools/helm/bin/helm"))
}

/// The Envoy that `ENVOY` or `ENVOY_VERSION` chooses.
pub fn envoy() -> &'static Path {
    static ENVOY: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut script = Command::new(repository("scripts/envoy-path"));
        let output = script.stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "scripts/envoy-path found no Envoy");
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    });
    &ENVOY
}

fn built(variable: &str, default: PathBuf) -> PathBuf {
    let path = env::var_os(variable).map_or(default, PathBuf::from);
    assert!(path.exists(), "{} is missing: run the tests with `make test`", path.display());
    path
}
