//! Records as tables for people, or as JSON for programs.

use std::io::{ErrorKind, Write, stdout};
use std::time::Duration;

use ledger_protocol::RecordId;
use serde::Serialize;
use serde_json::{Value, json};
use tabwriter::TabWriter;

use super::bulk::Report;
use crate::http::ResponseJson;
use crate::http::records::RecordJson;

const COLUMNS: [&str; 8] =
    ["record", "state", "reserved_at", "age", "route", "request_id", "status", "cause"];

const FIELDS: [&str; 16] = [
    "record",
    "state",
    "route",
    "caller",
    "labels",
    "request_id",
    "attempt",
    "earlier_request_ids",
    "cause",
    "reserved_at",
    "age",
    "lease_ends_at",
    "expires_at",
    "status",
    "stored_bytes",
    "resolution",
];

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON in place of a table
    #[arg(long, global = true)]
    json: bool,
}

impl Output {
    pub fn list(&self, records: &[RecordJson]) -> anyhow::Result<()> {
        let mut lines = vec![COLUMNS.join("\t").to_uppercase()];
        for record in records {
            let fields = fields(record);
            lines.push(COLUMNS.map(|name| cell(&fields[name]).unwrap_or("-".into())).join("\t"));
        }
        self.print(records, lines)
    }

    pub fn record(&self, record: &RecordJson) -> anyhow::Result<()> {
        let fields = fields(record);
        let line = |name| Some(format!("{name}\t{}", cell(&fields[name])?));
        self.print(record, FIELDS.into_iter().filter_map(line).collect())
    }

    pub fn change(&self, id: &RecordId, change: &str, effect: &str) -> anyhow::Result<()> {
        let json = json!({ "record": id.to_string(), "change": change, "effect": effect });
        self.print(json, vec![format!("{change} {id}: {effect}")])
    }

    /// Prints one line for each change.
    pub fn reports(&self, reports: &[Report]) -> anyhow::Result<()> {
        let line = |report: &Report| {
            if self.json {
                json!(report).to_string()
            } else {
                let place = report.line.map(|it| format!("line {it}: ")).unwrap_or_default();
                let Report { change, record, effect, .. } = report;
                cell(&format!("{place}{change} {record}: {effect}").into()).unwrap_or_default()
            }
        };
        write(&reports.iter().map(line).collect::<Vec<_>>().join("\n"))
    }

    fn print(&self, json: impl Serialize, table: Vec<String>) -> anyhow::Result<()> {
        write(&if self.json { serde_json::to_string_pretty(&json)? } else { table.join("\n") })
    }
}

/// Prints JSON that `keys resolve --from-file` takes as a `response`.
pub fn response(response: &ResponseJson) -> anyhow::Result<()> {
    let mut text = String::new();
    for letter in serde_json::to_string_pretty(response)?.chars() {
        match letter {
            // JSON allows these control characters, with which a body could steer a terminal.
            '\u{7f}'..='\u{9f}' => text += &format!("\\u{:04x}", u32::from(letter)),
            _ => text.push(letter),
        }
    }
    write(&text)
}

fn write(text: &str) -> anyhow::Result<()> {
    let mut out = TabWriter::new(stdout());
    match writeln!(out, "{text}").and_then(|()| out.flush()) {
        // The reader has closed the pipe, as `head` does, which is no error.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

fn fields(record: &RecordJson) -> Value {
    let mut fields = json!(record);
    let age = humantime::format_duration(Duration::from_secs(record.age_seconds)).to_string();
    fields["age"] = age.split(' ').take(2).collect::<String>().into();
    fields["labels"] =
        record.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    fields
}

/// Control characters are spelt out, so that stored text cannot steer a terminal.
fn cell(value: &Value) -> Option<String> {
    let spell =
        |it: char| if it.is_control() { it.escape_debug().collect() } else { it.to_string() };
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.chars().map(spell).collect(),
        Value::Array(items) => items.iter().filter_map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    };
    Some(text).filter(|text| !text.is_empty())
}
