//! `idempotency-ledger keys`: an operator's view of records, through a running ledger's admin
//! listener. A key is hashed here, and never leaves this process.

mod bulk;
mod client;
mod file;
mod output;
mod redact;
mod resolve;

use std::num::NonZeroUsize;

use anyhow::{Context, bail, ensure};
use ledger_protocol::RecordId;

use self::bulk::Item;
use self::client::{Client, Connection};
use self::output::Output;
use self::redact::Redaction;
use self::resolve::Resolution;
use crate::http::changes::{ChangeJson, DeleteParams};
use crate::http::records::hashes::{caller_hash, key_hash};
use crate::http::records::{ListParams, RecordJson};
use crate::ledger::Phase;

#[derive(clap::Args)]
pub struct Keys {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Find the records of an idempotency key, for every caller and route
    Find {
        /// The value of the key's header, bare or in double quotes
        #[arg(long, allow_hyphen_values = true)]
        key: String,
        #[command(flatten)]
        filter: Filter,
    },
    /// List records, oldest first
    List(Filter),
    /// Show one record
    Show {
        #[command(flatten)]
        target: Target,
        /// Print its stored response as JSON. This needs an operator's token, and is logged
        #[arg(long)]
        response: bool,
    },
    /// Settle an unknown record, or a file of them, as executed or not executed
    Resolve {
        /// The record's id, or only its hash
        #[arg(required_unless_present = "from_file")]
        record: Option<String>,
        #[command(flatten)]
        resolution: Resolution,
    },
    /// Erase stored responses and labels. Their requests still count as having run
    Redact(Redaction),
    /// Forget a record, so that a retry runs again
    Delete {
        #[command(flatten)]
        target: Target,
        /// Why. It goes in the ledger's log
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Delete it even if it is in flight or unreadable
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Filter {
    /// Only records in this state
    #[arg(long, ignore_case = true)]
    state: Option<Phase>,
    /// Only records in this namespace
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// Only this caller's records: the `caller` that `keys show` gives, or user:ISSUER:SUBJECT
    #[arg(long, value_parser = caller_hash)]
    caller: Option<String>,
    /// Only records with this label
    #[arg(long, value_name = "NAME=VALUE")]
    label: Option<String>,
    /// Only records of this route, such as "POST /orders/{id}/refunds" or /orders
    #[arg(long)]
    route: Option<String>,
    /// Only records with an attempt that had this request id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    request_id: Option<String>,
    /// Only records first reserved at least this long ago, such as 1h
    #[arg(long, value_name = "DURATION")]
    older_than: Option<humantime::Duration>,
    /// Only records first reserved at most this long ago
    #[arg(long, value_name = "DURATION")]
    newer_than: Option<humantime::Duration>,
    /// Read every record, and believe no index
    #[arg(long)]
    scan: bool,
    /// Stop scanning at this many records
    #[arg(long, value_name = "COUNT", default_value = "1000")]
    limit: NonZeroUsize,
}

impl Filter {
    fn scan(&self, client: &Client, key_hash: Option<String>) -> anyhow::Result<Vec<RecordJson>> {
        let params = ListParams {
            state: self.state,
            namespace: self.namespace.clone(),
            key_hash,
            label: self.label.clone(),
            route: self.route.clone(),
            request_id: self.request_id.clone(),
            caller: self.caller.clone(),
            older_than: self.older_than.map(|age| age.to_string()),
            newer_than: self.newer_than.map(|age| age.to_string()),
            scan: self.scan.then_some(true),
            ..ListParams::default()
        };
        let limit = self.limit.get();
        let mut records = client.scan(params, limit.saturating_add(1))?;
        records.sort_by(|a, b| a.reserved_at.cmp(&b.reserved_at));
        if records.len() > limit {
            records.truncate(limit);
            eprintln!("warning: more records match, and some may be older; raise --limit");
        }
        Ok(records)
    }
}

#[derive(clap::Args)]
struct Target {
    /// The record's id, as `keys find` and the filter's errors give it, or only its hash
    record: String,
}

fn locate(client: &Client, record: &str) -> anyhow::Result<RecordId> {
    let text = record.trim();
    if text.len() != 64 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(text.parse()?);
    }
    match &client.scan(ListParams { hash: Some(text.into()), ..ListParams::default() }, 2)?[..] {
        [only] => Ok(only.record.parse()?),
        [] => bail!("there is no such record; it may have expired or been released"),
        [a, b, ..] => bail!("name the namespace too: {} or {}", a.record, b.record),
    }
}

impl Keys {
    pub fn run(self) -> anyhow::Result<()> {
        let (client, output) = (self.connection.open()?, self.output);
        match self.action {
            Action::Find { key, filter } => {
                let hash = key_hash(&key).ok().context("--key is empty")?;
                let records = filter.scan(&client, Some(hash))?;
                output.list(&records)?;
                ensure!(
                    !records.is_empty(),
                    "no record matches. Give only the header's value, bare or in straight double \
                     quotes, and in the same letter case. A record that was released or has \
                     expired leaves no trace. On Redis, --scan also finds what the index has yet \
                     to learn of"
                );
                Ok(())
            }
            Action::List(filter) => output.list(&filter.scan(&client, None)?),
            Action::Show { target, response } => {
                let id = locate(&client, &target.record)?;
                if response {
                    return output::response(&client.response(&id)?);
                }
                output.record(&client.show(&id)?)
            }
            Action::Resolve { record, resolution } => {
                let dry_run = resolution.dry_run;
                if let Some(path) = &resolution.from_file {
                    let items =
                        file::read(path, &resolution.defaults()).context("nothing was changed")?;
                    return bulk::run(&client, &output, items, dry_run);
                }
                let request = resolution.into_request()?;
                let id = locate(&client, &record.unwrap_or_default())?;
                if dry_run {
                    let change =
                        ChangeJson { record: id.to_string(), resolve: Some(request), redact: None };
                    return bulk::run(&client, &output, vec![Item { line: None, change }], true);
                }
                client.resolve(&id, &request)?;
                output.change(&id, "resolved", resolve::effect(&request))
            }
            Action::Redact(redaction) => redaction.run(&client, &output),
            Action::Delete { target, reason, force } => {
                let id = locate(&client, &target.record)?;
                client.delete(&id, &DeleteParams { reason, force: Some(force) })?;
                output.change(&id, "deleted", resolve::RUNS_AGAIN)
            }
        }
    }
}
