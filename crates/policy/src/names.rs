//! Names as a configuration writes them. In a pattern, a final `*` matches any ending and a first
//! `*` any beginning.

use crate::mistake::Fault;

/// Whether `patterns` has `name`, in any letter case.
pub(crate) fn include(patterns: &[impl AsRef<str>], name: &[u8]) -> bool {
    patterns.iter().any(|pattern| matches(pattern.as_ref(), name))
}

pub(crate) fn matches(pattern: &str, name: &[u8]) -> bool {
    let is = |part: Option<&[u8]>, text: &[u8]| part.is_some_and(|it| is_same(it, text));
    match pattern.as_bytes() {
        [b'*', b'*'] => true,
        [b'*', inner @ .., b'*'] => name.windows(inner.len()).any(|part| is_same(part, inner)),
        [start @ .., b'*'] => is(name.get(..start.len()), start),
        [b'*', end @ ..] => is(name.get(name.len().saturating_sub(end.len())..), end),
        whole => is_same(name, whole),
    }
}

/// Each header of each request meets dozens of patterns, and nearly all differ in the first byte.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    let first = |text: &[u8]| text.first().map(|byte| byte | 0x20);
    first(a) == first(b) && a.eq_ignore_ascii_case(b)
}

/// Checks the whole name of a header, and returns it in lower case.
pub(crate) fn header_name(text: &str) -> Result<String, Fault> {
    if text.contains('*') {
        return Err(Fault::new("has a wildcard", "list each header by its whole name"));
    }
    if !made_of(text, b"!#$%&'+-.^_`|~") {
        let fix = "write one name, without spaces or ':', such as \"X-Tenant\"";
        return Err(Fault::new("is not a header name", fix));
    }
    Ok(text.to_ascii_lowercase())
}

/// Whether `text` is one or more ASCII letters, digits and `punctuation`.
pub(crate) fn made_of(text: &str, punctuation: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || punctuation.contains(&b))
}
