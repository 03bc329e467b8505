//! `idempotency-ledger encryption-keys`: which keys the live records still need.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use tabwriter::TabWriter;

use super::logging::LogOptions;
use super::security::secrets;
use super::{check_variables, progress_bar};
use crate::record::Millis;
use crate::seal::{KeyRing, key_needed};
use crate::store::{self, Found, StoreOptions, Walk, load};

#[derive(clap::Args)]
pub struct EncryptionKeys {
    /// The ledgers' keys, so that the table can say which is which
    #[arg(long, env = "IDEMPOTENCY_LEDGER_ENCRYPTION_KEY", hide_env_values = true)]
    #[arg(value_name = "KEY")]
    encryption_key: Vec<String>,
    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    log: LogOptions,
}

#[derive(Default)]
struct Need {
    responses: u64,
    longest_life: Millis,
}

impl EncryptionKeys {
    pub async fn run(self) -> anyhow::Result<()> {
        self.log.install();
        check_variables()?;
        let given = KeyRing::parse(secrets("--encryption-key", &self.encryption_key)?)?.ids();
        let store = store::open(&self.store).await?;
        let (bar, mut walk) = (progress_bar(&*store).await?, Walk::new(&*store));
        // `None` stands for responses that are not encrypted.
        let mut needs: BTreeMap<_, _> =
            given.iter().map(|id| (Some(id.clone()), Need::default())).collect();
        while let Some(batches) = walk.next().await? {
            for mut batch in batches {
                bar.inc(batch.len() as u64);
                batch.retain(|found| found.row.payload.is_some());
                for Found { row, now, .. } in load(&*store, batch).await? {
                    let Some(sealed) = row.payload_bytes() else { continue };
                    let need = needs.entry(key_needed(sealed)).or_default();
                    need.responses += 1;
                    need.longest_life = need.longest_life.max(row.expires_at - now);
                }
            }
        }
        bar.finish_and_clear();
        // A mistyped path or database opens as an empty store, in which no key seems to be needed.
        anyhow::ensure!(bar.position() > 0, "{} holds no record: check --store", self.store.store);

        let mut table = TabWriter::new(std::io::stdout());
        writeln!(table, "KEY\tPOSITION\tRESPONSES\tNEEDED_FOR")?;
        for (id, Need { responses, longest_life }) in needs {
            let position = given.iter().position(|it| Some(it) == id.as_ref());
            let position = position.map_or("-".into(), |index| (index + 1).to_string());
            let life = Duration::from_secs(longest_life.unsigned_abs().div_ceil(1000));
            let (id, life) = (id.as_deref().unwrap_or("none"), humantime::format_duration(life));
            writeln!(table, "{id}\t{position}\t{responses}\t{life}")?;
        }
        Ok(table.flush()?)
    }
}
