//! The file that `--config` names: read at the start, and again whenever it changes.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ledger_service::cli;
use policy::config::{Config, MAX_BYTES, Mistake, proxy};
use tokio::sync::watch;

/// A configuration that is known to compile. Each thread compiles its own copy.
pub struct Checked {
    json: Vec<u8>,
    flags: proxy::Flags,
    /// The longest that a protected request can take, under this configuration or an earlier one.
    pub longest_request: Duration,
}

impl Checked {
    /// Without a file, the configuration is `{}`.
    pub fn load(file: Option<&Path>, flags: proxy::Flags) -> anyhow::Result<Self> {
        let Some(file) = file else { return Self::new(b"{}".into(), flags) };
        let checked = read(file).and_then(|json| Self::new(json, flags));
        checked.with_context(|| format!("cannot use --config {}", file.display()))
    }

    fn new(json: Vec<u8>, flags: proxy::Flags) -> anyhow::Result<Self> {
        let (config, warnings) = compile(&json, &flags)?;
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        let routes = config.routes.protected();
        let longest_call =
            routes.map(|(_, it)| it.wait + it.lookup.timeout + it.forward.timeout).max();
        // Before the call and after it, a body moves and the ledger answers.
        let around = 2 * (config.limits.body_timeout + config.ledger.timeout);
        Ok(Self { json, flags, longest_request: longest_call.unwrap_or_default() + around })
    }

    pub fn compile(&self) -> anyhow::Result<Config> {
        Ok(compile(&self.json, &self.flags)?.0)
    }
}

fn compile(json: &[u8], flags: &proxy::Flags) -> anyhow::Result<(Config, Vec<Mistake>)> {
    proxy::parse(json, &|name| std::env::var(name).ok(), flags).map_err(|mistakes| {
        let lines: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
        anyhow!(lines.join("\n"))
    })
}

/// Reads one byte past the limit, so that the compiler refuses a larger file.
fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut json = Vec::new();
    std::fs::File::open(file)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut json)?;
    Ok(json)
}

/// Keeps `current` as the file has it. While the file cannot be used, it stays as it was.
pub async fn follow(file: PathBuf, current: watch::Sender<Arc<Checked>>) {
    // A pipe can be read only once.
    if !file.is_file() {
        return;
    }
    let initial = Arc::clone(&current.borrow());
    let apply = |json: anyhow::Result<Vec<u8>>| match json
        .and_then(|json| Checked::new(json, initial.flags.clone()))
    {
        Ok(mut checked) => {
            let earlier = current.borrow().longest_request;
            checked.longest_request = checked.longest_request.max(earlier);
            current.send_replace(checked.into());
            tracing::info!("the configuration has changed");
        }
        Err(error) => tracing::error!(%error, "keeping the earlier configuration"),
    };
    cli::follow(initial.json.clone(), move || read(&file), apply).await;
}
