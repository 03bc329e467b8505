//! Refuses a request whose record may have expired, where the client says when it first sent it.

use std::time::{Duration, UNIX_EPOCH};

use super::{Flaw, KeyError, agreed};
use crate::http::Headers;
use crate::peer::Peer;
use crate::problem::Problem;
use crate::settings::Settings;

/// How far a client's clock may be ahead. For as long, a retry can outlive its record unnoticed.
const MAX_SKEW: Duration = Duration::from_secs(15 * 60);

/// A request with neither a key nor a date is not checked.
pub fn check_age(
    settings: &Settings,
    headers: &Headers,
    has_key: bool,
    peer: &dyn Peer,
) -> Result<(), Problem> {
    let Some(name) = &settings.key.first_sent else { return Ok(()) };
    if !has_key {
        if headers.contains(name) {
            return Err(Problem::key_missing(&settings.key.place()));
        }
        return Ok(());
    }
    let now = peer.arrival_time().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let now = now.ok_or_else(|| Problem::misconfigured("Envoy does not give request.time"))?;
    let sent = date(headers, name).filter(|sent| *sent <= now + MAX_SKEW);
    let sent = sent.ok_or_else(|| KeyError::from(Flaw::FirstSent(name.clone())))?;
    // An unknown record has a lifetime of its own.
    if now.saturating_sub(sent) >= settings.ttl.min(settings.unknown_ttl) {
        return Err(Problem::KEY_EXPIRED);
    }
    Ok(())
}

/// The HTTP date on which all lines of a header agree, as the time since 1970.
fn date(headers: &Headers, name: &str) -> Option<Duration> {
    let lines = headers.all(name).map(|line| Ok(line.trim_ascii().into()));
    let Ok(Some(value)) = agreed(lines) else { return None };
    let date = httpdate::parse_http_date(str::from_utf8(&value).ok()?).ok()?;
    date.duration_since(UNIX_EPOCH).ok()
}
