//! The labels of a request's record. They change no id, fingerprint or digest.
//!
//! Invariant: a label is stored readable, so none comes from a place that holds a credential.

#[cfg(test)]
mod tests;

use ledger_protocol::Labels;
use ledger_protocol::limits::MAX_LABEL_BYTES;

use crate::http::Headers;
use crate::names;
use crate::peer::Peer;
use crate::scope::{CALLER_NAMES, CREDENTIALS};
use crate::settings::{LabelSource, Part, Settings};
use crate::source::Source;

/// Headers and claims that may hold a secret, besides [`CREDENTIALS`].
#[rustfmt::skip]
const SECRETS: &[&str] = &[
    "*authorization*", "*authentication*", "*auth", "*bearer*", "*cookie*", "*token*", "*key",
    "*api-key*", "*apikey*", "*secret*", "*passw*", "*passphrase*", "*credential*", "*signature*",
    "*hmac*", "*jwt*", "*assertion", "*oidc-data", "*csrf*", "*xsrf*", "*otp", "dpop", "sid",
];

/// The labels whose sources the request has.
pub fn of(settings: &Settings, headers: &Headers, peer: &dyn Peer) -> Labels {
    let label = |(name, source): (&str, &LabelSource)| {
        let text = match source {
            LabelSource::Header(header) => header_text(headers, header),
            LabelSource::Claim(claim) => {
                claim_text(peer.claim(settings.scope.jwt_metadata(), claim)?)?
            }
        };
        let text = text.trim();
        let text = text.get(..text.floor_char_boundary(MAX_LABEL_BYTES))?.trim_end();
        if text.is_empty() { None } else { Some((name.to_owned(), text.to_owned())) }
    };
    settings.labels.sources().filter_map(label).collect()
}

/// Whether `source` may hold a credential or the key on a route with these settings.
pub(crate) fn is_private(source: &LabelSource, settings: &Settings) -> bool {
    let (LabelSource::Header(name) | LabelSource::Claim(name)) = source;
    let is_in = |list| names::include(list, name.replace('_', "-").as_bytes());
    if is_in(SECRETS) || is_in(CREDENTIALS) {
        return true;
    }
    let LabelSource::Header(name) = source else { return false };
    let Settings { key, scope, .. } = settings;
    let holds_the_key = key.headers.contains(name)
        || settings.forward.key_header.as_ref() == Some(name)
        || key.parts.iter().any(|part| matches!(part, Part::Header(header) if header == name));
    // A header that identifies the caller is a credential, unless its name says that it is a name.
    let proves_the_caller =
        scope.sources.contains(&Source::Header(name.clone())) && !is_in(CALLER_NAMES);
    holds_the_key || proves_the_caller
}

/// Several lines read as one list. Whatever is not printable UTF-8 becomes U+FFFD.
fn header_text(headers: &Headers, name: &str) -> String {
    let lines: Vec<_> = headers.all(name).map(<[u8]>::trim_ascii).collect();
    String::from_utf8_lossy(&lines.join(&b", "[..])).replace(char::is_control, "\u{fffd}")
}

/// Reads the bytes that [`Peer::claim`] describes. An object or a list gives no label.
fn claim_text(claim: Vec<u8>) -> Option<String> {
    match (std::str::from_utf8(&claim), claim.as_slice()) {
        (Ok(text), _) if !text.contains(char::is_control) => Some(text.to_owned()),
        (_, [0]) => Some("false".into()),
        (_, [1]) => Some("true".into()),
        (_, bytes) => Some(f64::from_le_bytes(bytes.try_into().ok()?).to_string()),
    }
}
