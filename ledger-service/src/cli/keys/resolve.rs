//! The flags of `keys resolve`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::value_parser;
use ledger_protocol::limits::MAX_BODY_BYTES;
use serde_json::{Map, Value, json};

use crate::http::changes::ResolveRequest;
use crate::http::{HeaderJson, ResponseJson};

pub const RUNS_AGAIN: &str = "a retry runs the request again";
const NOT_STORED: &str = "a retry does not run, and gets 409 response-not-stored";

#[derive(clap::Args)]
pub struct Resolution {
    /// Settle the records in this file, or in '-' for standard input: a JSON object for each, as
    /// `keys list --json` prints them, with its "reserved_at". Its "executed", "reason", "response"
    /// and "ttl" beat the flags
    #[arg(long, value_name = "FILE", conflicts_with_all = ["record", "request_id", "reserved_at", "status"])]
    pub from_file: Option<PathBuf>,
    /// Only say what would happen
    #[arg(long)]
    pub dry_run: bool,
    /// The request had its effect, so a retry must never run
    #[arg(long, required_unless_present_any = ["not_executed", "from_file"])]
    executed: bool,
    /// The request had no effect, so a retry may run
    #[arg(long, conflicts_with_all = ["executed", "status", "ttl", "header", "body", "body_file"])]
    not_executed: bool,
    /// How you know. It goes in the ledger's log
    #[arg(long, value_name = "TEXT", required_unless_present = "from_file")]
    reason: Option<String>,
    /// The attempt that you judged, as `keys show` gave it. A record that is at another is refused
    #[arg(long, default_value_t = 1, value_name = "NUMBER")]
    attempt: u32,
    /// The record's reserved_at, as `keys show` gave it. A record that has another is refused.
    /// --not-executed needs it
    #[arg(long, value_name = "TIME")]
    reserved_at: Option<String>,
    /// The request id that you judged. A record that has another is refused
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    request_id: Option<String>,
    /// Replay a response with this status. Without one, retries get 409 response-not-stored
    #[arg(long, value_parser = value_parser!(u16).range(200..=599))]
    status: Option<u16>,
    /// A header of that response, as 'Name: value'. Repeat it for more
    #[arg(long, requires = "status", value_parser = header)]
    header: Vec<HeaderJson>,
    /// The body of that response
    #[arg(long, requires = "status", value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<String>,
    /// A file that holds the body
    #[arg(long, requires = "status", conflicts_with = "body", value_name = "FILE")]
    body_file: Option<PathBuf>,
    /// How long to keep the record. By default it keeps its expiry, or a day if that is longer
    #[arg(long, value_name = "DURATION")]
    ttl: Option<humantime::Duration>,
}

fn header(line: &str) -> Result<HeaderJson, &'static str> {
    let (name, value) = line.split_once(':').ok_or("write it as 'Name: value'")?;
    Ok(HeaderJson {
        name: name.trim().into(),
        value: Some(value.trim().into()),
        value_base64: None,
    })
}

fn read_body(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    File::open(file)
        .and_then(|file| file.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body))
        .with_context(|| format!("cannot read --body-file {}", file.display()))?;
    ensure!(body.len() <= MAX_BODY_BYTES, "--body-file has more than 16 MiB");
    Ok(body)
}

/// What a resolve means for a retry.
pub fn effect(request: &ResolveRequest) -> &'static str {
    match (request.executed, &request.response) {
        (false, _) => RUNS_AGAIN,
        (true, Some(ResponseJson { headers: None, body: None, body_base64: None, .. }) | None) => {
            NOT_STORED
        }
        (true, Some(_)) => "a retry does not run, and gets the response that you gave",
    }
}

impl Resolution {
    pub fn into_request(self) -> anyhow::Result<ResolveRequest> {
        // The ledger would refuse it too, but without the name of the flag.
        ensure!(
            self.executed || self.reserved_at.is_some(),
            "--not-executed needs --reserved-at, with the time that `keys show` gave for the \
             attempt that you judged"
        );
        let file = self.body_file.as_deref().map(read_body).transpose()?;
        let response = self.status.map(|status| ResponseJson {
            status,
            headers: Some(self.header),
            body: self.body,
            body_base64: file.map(|body| BASE64_STANDARD.encode(body)),
        });
        Ok(ResolveRequest {
            executed: self.executed,
            reason: self.reason.unwrap_or_default(),
            response,
            ttl: self.ttl.map(|ttl| ttl.to_string()),
            attempt: Some(self.attempt),
            request_id: self.request_id.map(|id| id.trim().to_owned()),
            reserved_at: self.reserved_at,
        })
    }

    /// What the flags say for each entry of a file that does not say otherwise.
    pub fn defaults(&self) -> Map<String, Value> {
        let fields = [
            ("executed", json!((self.executed || self.not_executed).then_some(self.executed))),
            ("reason", json!(self.reason)),
            ("attempt", json!(self.attempt)),
            ("ttl", json!(self.ttl.map(|ttl| ttl.to_string()))),
        ];
        let given = fields.into_iter().filter(|(_, value)| !value.is_null());
        given.map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
