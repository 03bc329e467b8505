//! The bytes of a JWT's claim, as [`super::Peer::claim`] describes them. They are the bytes that
//! Envoy gives a Wasm module, and a stored format.

#[cfg(test)]
mod tests;

use serde_json::Value;

/// Objects and lists in a claim are sorted down to this depth, and below it are kept as they came.
const MAX_DEPTH: usize = 8;

/// For a host that verifies tokens itself. A claim with a `null` anywhere in it is absent, because
/// Envoy cannot serialise one.
pub fn encode(value: &Value) -> Option<Vec<u8>> {
    let mut texts = Vec::new();
    match value {
        Value::Null => return None,
        Value::Bool(flag) => return Some(vec![u8::from(*flag)]),
        Value::Number(number) => return Some(number.as_f64()?.to_le_bytes().into()),
        Value::String(text) => return Some(text.as_bytes().into()),
        Value::Array(items) => {
            for item in items {
                texts.extend([encode(item)?, Vec::new()]);
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                texts.extend([name.as_bytes().into(), encode(member)?]);
            }
        }
    }
    let mut pairs = (texts.len() as u32 / 2).to_le_bytes().to_vec();
    for text in &texts {
        pairs.extend((text.len() as u32).to_le_bytes());
    }
    for text in texts {
        pairs.extend(text);
        pairs.push(0);
    }
    Some(pairs)
}

/// The form that [`super::Peer::sorted_claim`] describes.
pub(super) fn sorted(claim: Vec<u8>) -> Vec<u8> {
    sorted_pairs(&claim, MAX_DEPTH).unwrap_or(claim)
}

/// Returns `None` unless `value` is an object or a list.
fn sorted_pairs(value: &[u8], depth: usize) -> Option<Vec<u8>> {
    let depth = depth.checked_sub(1)?;
    let (count, rest) = value.split_first_chunk()?;
    let sizes_length = (u32::from_le_bytes(*count) as usize).checked_mul(8)?;
    let (sizes, mut texts) = rest.split_at_checked(sizes_length)?;
    // The sizes of each pair's two texts come first, and then each text with a NUL after it.
    let mut items = Vec::new();
    for size in sizes.as_chunks().0 {
        let (text, after) = texts.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        texts = after.strip_prefix(b"\0")?;
        let text = sorted_pairs(text, depth).unwrap_or_else(|| text.to_vec());
        items.push([(text.len() as u32).to_le_bytes().as_slice(), &text].concat());
    }
    if !texts.is_empty() {
        return None;
    }
    let mut pairs: Vec<_> = items.chunks(2).map(<[Vec<u8>]>::concat).collect();
    pairs.sort();
    Some([count.as_slice(), &pairs.concat()].concat())
}
