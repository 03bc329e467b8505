//! The setting `labels`.

use std::collections::BTreeMap;

use ledger_protocol::Labels;
use ledger_protocol::limits::MAX_LABELS;
use serde::Deserialize;

use super::scalar::{self, parsed};
use super::shape::Shape;
use crate::mistake::Fault;
use crate::names::header_name;

pub(super) const LABELS: Shape = Shape::Map {
    name: label_name,
    value: &Shape::Optional(&Shape::Text(parsed::<LabelSource>)),
    max: MAX_LABELS,
};

/// The source of each label, by its name. A label without a source is switched off.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct LabelSettings(BTreeMap<String, Option<LabelSource>>);

impl LabelSettings {
    pub fn sources(&self) -> impl Iterator<Item = (&str, &LabelSource)> {
        self.0.iter().filter_map(|(name, source)| Some((name.as_str(), source.as_ref()?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum LabelSource {
    /// The name is in lower case.
    Header(String),
    /// A top-level claim of the JWT that the host has verified.
    Claim(String),
}

impl TryFrom<String> for LabelSource {
    type Error = Fault;

    fn try_from(text: String) -> Result<Self, Fault> {
        let (kind, name) = text.split_once(':').unwrap_or((&text, ""));
        match kind.trim().to_ascii_lowercase().as_str() {
            "header" => header_name(name.trim()).map(Self::Header),
            "claim" => scalar::name(name.trim()).map(Self::Claim),
            _ => Err(Fault::new("is not the source of a label", "write header:NAME or claim:NAME")),
        }
    }
}

fn label_name(text: &str) -> Result<String, Fault> {
    let name = text.to_ascii_lowercase();
    Labels::check_name(&name).map_err(|rule| Fault::new("is no name for a label", rule.0))?;
    Ok(name)
}
