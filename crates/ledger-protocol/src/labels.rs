//! Readable notes on a record, such as its tenant. They are for operators, and no rule reads them.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use crate::Invalid;
use crate::limits::{MAX_LABEL_BYTES, MAX_LABEL_NAME_BYTES, MAX_LABELS};
use crate::operation::check_text;

/// The most that valid labels take when encoded, with room for each one's tags and sizes.
const MAX_ENCODED_BYTES: usize = MAX_LABELS * (MAX_LABEL_NAME_BYTES + MAX_LABEL_BYTES + 16);

/// Values by name. This encoding is part of the wire format and of the stored format.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Labels {
    #[prost(btree_map = "string, string", tag = "1")]
    pub values: BTreeMap<String, String>,
}

impl Labels {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Checks that a name is safe in a query and on a command line.
    pub fn check_name(name: &str) -> Result<(), Invalid> {
        let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
        if (1..=MAX_LABEL_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed) {
            return Ok(());
        }
        Err(Invalid(format!(
            "a label's name is 1 to {MAX_LABEL_NAME_BYTES} lower-case letters, digits, '_' or '-'"
        )))
    }

    /// Reads `NAME=VALUE`, as an operator writes it in a search. The name may be in any letter case.
    pub fn parse_one(text: &str) -> Result<(String, String), Invalid> {
        let malformed = || Invalid("write a label as NAME=VALUE".into());
        let (name, value) = text.split_once('=').ok_or_else(malformed)?;
        let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
        Self::check(&name, value)?;
        Ok((name, value.to_owned()))
    }

    fn check(name: &str, value: &str) -> Result<(), Invalid> {
        Self::check_name(name)?;
        if value.is_empty() {
            return Err(Invalid("a label's value is empty".into()));
        }
        check_text("a label's value", value, MAX_LABEL_BYTES)
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        if self.values.len() > MAX_LABELS {
            return Err(too_many());
        }
        self.values.iter().try_for_each(|(name, value)| Self::check(name, value))
    }

    /// Checks the size first, so that a large item cannot make millions of entries.
    pub(crate) fn from_bytes(encoded: Bytes) -> Result<Self, Invalid> {
        if encoded.len() > MAX_ENCODED_BYTES {
            return Err(too_many());
        }
        Ok(Self::decode(encoded)?)
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Labels {
    fn from_iter<T: IntoIterator<Item = (N, V)>>(pairs: T) -> Self {
        Self {
            values: pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        }
    }
}

fn too_many() -> Invalid {
    Invalid(format!("a record has at most {MAX_LABELS} labels, of {MAX_LABEL_BYTES} bytes each"))
}
