//! `keys redact`: erases stored responses and labels, by record or by caller.

use anyhow::ensure;

use super::bulk::{self, Item};
use super::client::Client;
use super::locate;
use super::output::Output;
use crate::http::changes::{ChangeJson, RedactRequest};
use crate::http::records::ListParams;
use crate::http::records::hashes::caller_hash;

#[derive(clap::Args)]
pub struct Redaction {
    /// The records' ids
    #[arg(required_unless_present = "caller", conflicts_with_all = ["caller", "namespace"])]
    records: Vec<String>,
    /// Every record of this caller: the `caller` that `keys show` gives, or user:ISSUER:SUBJECT
    #[arg(long, value_parser = caller_hash)]
    caller: Option<String>,
    /// Only the caller's records in this namespace
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// Why. It goes in the ledger's log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
}

impl Redaction {
    pub fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let Self { records, caller, namespace, reason, dry_run } = self;
        let located = records.iter().map(|it| Ok(locate(client, it)?.to_string()));
        let mut records = located.collect::<anyhow::Result<std::collections::BTreeSet<_>>>()?;
        if caller.is_some() {
            let found = client
                .scan(ListParams { caller, namespace, ..ListParams::default() }, usize::MAX)?;
            ensure!(
                !found.is_empty(),
                "no record has this caller. One from the first release has none"
            );
            records.extend(found.into_iter().map(|it| it.record));
        }
        let item = |record| {
            let redact = Some(RedactRequest { reason: reason.clone() });
            Item { line: None, change: ChangeJson { record, resolve: None, redact } }
        };
        bulk::run(client, output, records.into_iter().map(item).collect(), dry_run)
    }
}
