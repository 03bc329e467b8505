//! The input of `keys resolve --from-file`: a JSON object for each record, one after another or in
//! the array that `keys list --json` prints. A file with any mistake in it changes nothing.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, stdin};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, bail, ensure};
use ledger_protocol::RecordId;
use serde_json::{Deserializer, Map, Value};
use utoipa::PartialSchema;
use utoipa::openapi::{RefOr, Schema};

use super::bulk::Item;
use crate::http::changes::{ChangeJson, ResolveRequest};
use crate::http::records::RecordJson;

const MAX_FILE_BYTES: u64 = 1 << 30;

/// Fields that `keys list --json` prints and that a resolve ignores.
static DESCRIPTIVE: LazyLock<BTreeSet<String>> =
    LazyLock::new(|| &field_names::<RecordJson>() - &field_names::<ResolveRequest>());

fn field_names<T: PartialSchema>() -> BTreeSet<String> {
    match T::schema() {
        RefOr::T(Schema::Object(object)) => object.properties.into_keys().collect(),
        _ => BTreeSet::new(),
    }
}

/// `defaults` has the fields that an entry may leave out.
pub fn read(path: &Path, defaults: &Map<String, Value>) -> anyhow::Result<Vec<Item>> {
    let bytes = load(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (mut items, mut seen) = (Vec::new(), HashMap::new());
    for (line, entry) in entries(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))? {
        let change = change(entry, defaults).with_context(|| format!("line {line}"))?;
        let verdict = change
            .resolve
            .as_ref()
            .map(|it| serde_json::to_string(&(it.executed, &it.response)))
            .transpose()?;
        match seen.insert(change.record.clone(), (line, verdict.clone())) {
            None => items.push(Item { line: Some(line), change }),
            Some((first, other)) => {
                ensure!(
                    other == verdict,
                    "lines {first} and {line} disagree about {}",
                    change.record
                );
            }
        }
    }
    Ok(items)
}

fn load(path: &Path) -> anyhow::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it has more than 1 GiB");
    Ok(bytes)
}

/// Returns each value with the line where it starts. Brackets and commas count as separators.
fn entries(mut rest: &[u8]) -> anyhow::Result<Vec<(usize, Value)>> {
    let (mut entries, mut line) = (Vec::new(), 1);
    while let Some(first) = rest.first() {
        let mut length = 1;
        if !first.is_ascii_whitespace() && !b"[],".contains(first) {
            let mut values = Deserializer::from_slice(rest).into_iter();
            let entry = values
                .next()
                .transpose()
                .with_context(|| format!("the entry on line {line} is not JSON"))?;
            entries.extend(entry.map(|entry| (line, entry)));
            length = values.byte_offset();
        }
        let (taken, left) = rest.split_at(length);
        line += taken.split(|byte| *byte == b'\n').count() - 1;
        rest = left;
    }
    Ok(entries)
}

fn change(entry: Value, defaults: &Map<String, Value>) -> anyhow::Result<ChangeJson> {
    let Value::Object(mut fields) = entry else { bail!("an entry must be an object") };
    fields.retain(|_, value| !value.is_null());
    let Some(Value::String(record)) = fields.remove("record") else { bail!("it needs a record") };
    ensure!(
        !fields.contains_key("status") || fields.get("state").is_some_and(|it| it == "completed"),
        r#"a status goes in the response: "response": {{"status": 201, "body": "…"}}"#
    );
    fields.retain(|name, _| !DESCRIPTIVE.contains(name));
    let mut merged = defaults.clone();
    if fields.get("executed") == Some(&Value::Bool(false)) {
        merged.remove("ttl");
    }
    merged.extend(fields);
    ensure!(
        merged.contains_key("executed"),
        "it needs \"executed\", or else give --executed or --not-executed"
    );
    ensure!(merged.contains_key("reason"), "it needs a \"reason\", or else give --reason");
    let request: ResolveRequest = serde_path_to_error::deserialize(Value::Object(merged))?;
    let record = record.parse::<RecordId>()?.to_string();
    // An earlier run may have released the key, and its next attempt may have been lost too.
    ensure!(
        request.reserved_at.is_some(),
        "it must name the attempt that you judged, with the \"reserved_at\" that `keys list --json` shows"
    );
    request.check(&record)?;
    Ok(ChangeJson { record, resolve: Some(request), redact: None })
}
