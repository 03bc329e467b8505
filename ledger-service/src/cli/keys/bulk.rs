//! Sends many changes in few calls, and reports on each.

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ledger_protocol::limits::{BATCH_TARGET_BYTES, MAX_BATCH_ITEMS};
use serde::Serialize;

use super::client::Client;
use super::output::Output;
use super::resolve;
use crate::http::ProblemJson;
use crate::http::changes::{ChangeJson, ChangesRequest};

const UNCHANGED: &str = "unchanged";
const FAILED: &str = "failed";
const REDACTED: &str = "it keeps no response and no labels, and its key is not freed";

pub struct Item {
    /// The line of the input file that this change comes from.
    pub line: Option<usize>,
    pub change: ChangeJson,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    pub record: String,
    pub change: &'static str,
    pub effect: String,
}

/// Fails, after it has tried them all, if any change was refused.
pub fn run(
    client: &Client,
    output: &Output,
    items: Vec<Item>,
    dry_run: bool,
) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len}, {eta} left")?;
    let (total, mut unchanged, mut failed) = (items.len(), 0, 0);
    let (bar, mut items) =
        (ProgressBar::new(total as u64).with_style(style), items.into_iter().peekable());
    while items.peek().is_some() {
        let (mut lines, mut changes, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(item) = items.peek() {
            bytes += serde_json::to_vec(&item.change)?.len();
            if changes.len() == MAX_BATCH_ITEMS
                || (bytes > BATCH_TARGET_BYTES && !changes.is_empty())
            {
                break;
            }
            lines.push(item.line);
            changes.extend(items.next().map(|item| item.change));
        }
        let request = ChangesRequest { changes, dry_run: Some(dry_run) };
        let stopped =
            || format!("stopped after {} of {total}; it is safe to repeat", bar.position());
        let refusals = client.change(&request).with_context(stopped)?;
        let answered = lines.into_iter().zip(request.changes).zip(refusals);
        let reports: Vec<_> = answered
            .map(|((line, change), refusal)| report(line, change, refusal, dry_run))
            .collect();
        unchanged += reports.iter().filter(|it| it.change == UNCHANGED).count();
        failed += reports.iter().filter(|it| it.change == FAILED).count();
        bar.suspend(|| output.reports(&reports))?;
        bar.inc(reports.len() as u64);
    }
    bar.finish_and_clear();
    let changed = if dry_run { "would change" } else { "changed" };
    eprintln!(
        "{} {changed}, {unchanged} {UNCHANGED}, {failed} {FAILED}",
        total - unchanged - failed
    );
    ensure!(failed == 0, "some changes were refused: see the lines that say {FAILED}");
    Ok(())
}

fn report(
    line: Option<usize>,
    change: ChangeJson,
    refusal: Option<ProblemJson>,
    dry_run: bool,
) -> Report {
    let ChangeJson { record, resolve, .. } = change;
    let executed = resolve.as_ref().map(|it| it.executed);
    let (change, effect) = match (refusal, resolve) {
        (None, Some(resolve)) => {
            (if dry_run { "would resolve" } else { "resolved" }, resolve::effect(&resolve).into())
        }
        (None, None) => (if dry_run { "would redact" } else { "redacted" }, REDACTED.into()),
        // An earlier run of the same command leads to these refusals, so they are no failures.
        (Some(ProblemJson { code, detail, .. }), _) => match (code.as_str(), executed) {
            ("completed" | "nothing-stored", _) | ("no-record", None | Some(false)) => {
                (UNCHANGED, detail)
            }
            _ => (FAILED, detail),
        },
    };
    Report { line, record, change, effect }
}
