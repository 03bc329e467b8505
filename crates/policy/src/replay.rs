//! Fits a stored response to the retry that gets it, or withholds it.

#[cfg(test)]
mod tests;

use ledger_protocol::Header;
use ledger_protocol::limits::MAX_BODY_BYTES;

use crate::http::Headers;
use crate::http::coding::{self, Unpacked};
use crate::json::{self, Place};
use crate::problem::{Code, Problem};
use crate::reply::{Reply, SIGNATURE};
use crate::scope::Scope;
use crate::settings::{ReplaySettings, Settings};

/// An echo is kept while its request waits, outside the worker's count of bytes.
const MAX_ECHO_BYTES: usize = 1024;

/// Headers that describe the stored bytes, and would be false of any others.
const ABOUT_THE_BYTES: [&str; 5] =
    ["content-encoding", "content-digest", "content-md5", "digest", "repr-digest"];

/// What the answer to a request depends on, beyond its record. It outlives the request's body.
#[derive(Clone, Default)]
pub struct Recipient {
    /// The digest of its signature, where only the same signature may have the response.
    signature: Option<Vec<u8>>,
    /// The request's value at each pointer in `replay.echo_json`.
    echoes: Vec<Option<String>>,
    declines_gzip: bool,
    is_head: bool,
}

impl Recipient {
    pub(crate) fn of(
        settings: &Settings,
        headers: &Headers,
        scope: &Scope,
        body: &[u8],
    ) -> Result<Self, Problem> {
        let echo = |place: &Place| match json::only(body, place) {
            Some(value) if value.len() > MAX_ECHO_BYTES => {
                Err(Problem::value_too_large(place.as_str(), MAX_ECHO_BYTES))
            }
            value => Ok(value.map(str::to_owned)),
        };
        Ok(Self {
            signature: scope.signature().map(<[u8]>::to_vec),
            echoes: settings.replay.echo_json.iter().map(echo).collect::<Result<_, _>>()?,
            declines_gzip: settings.replay.decode && !coding::accepts_gzip(headers),
            is_head: headers.get(":method") == Some(b"HEAD"),
        })
    }

    /// The header to store with this request's response, if only its signature may have a replay.
    pub fn stored_header(&self) -> Option<Header> {
        Some(Header { name: SIGNATURE.into(), value: self.signature.clone()? })
    }

    /// The `Content-Length` of a response that has no body whatever that header says. It describes
    /// the resource and frames nothing, so it is passed on and stored.
    pub fn stated_length(&self, response: &Headers) -> Option<Header> {
        if !self.gets_no_body(response.number(":status")?) {
            return None;
        }
        let length: u64 = response.number("content-length")?;
        Some(Header { name: "content-length".into(), value: length.to_string().into() })
    }

    /// Whether a response with this status has no body, whatever its headers say.
    pub fn gets_no_body(&self, status: u16) -> bool {
        self.is_head || status == 304
    }

    /// The refusal that this request gets in place of `problem`.
    pub fn reword(&self, problem: Problem) -> Problem {
        match problem.code {
            // It tells the response's status, and the record has no signature to compare.
            Code::ResponseNotStored if self.signature.is_some() => Problem::SIGNED_AGAIN,
            _ => problem,
        }
    }

    pub fn fit(&self, settings: &Settings, mut stored: Reply) -> Result<Reply, Problem> {
        if self.signature.as_deref().is_some_and(|own| stored.headers.get(SIGNATURE) != Some(own)) {
            return Err(Problem::SIGNED_AGAIN);
        }
        stored.headers.remove_where(|name| name == SIGNATURE);
        if !self.gets_no_body(stored.status) {
            stored.headers.remove_where(|name| name == "content-length");
        }
        if let Some(body) = self.changed_body(&settings.replay, &stored) {
            stored.body = body.into();
            stored.headers.remove_where(|name| ABOUT_THE_BYTES.contains(&name));
            for (name, value) in &mut stored.headers.0 {
                if name == "etag" && value.starts_with(b"\"") {
                    value.splice(..0, *b"W/");
                }
            }
        }
        Ok(stored)
    }

    /// Whether [`Self::fit`] would unpack this response.
    pub fn unpacks(&self, stored: &Reply) -> bool {
        (self.declines_gzip || self.echoes.iter().any(Option::is_some))
            && coding::is_only_gzip(&stored.headers)
    }

    /// Whether [`Self::fit`] could change the body of a response with these headers.
    pub fn may_change_body(&self, stored: &Reply) -> bool {
        self.unpacks(stored) || self.echoes.iter().any(Option::is_some)
    }

    fn changed_body(&self, settings: &ReplaySettings, stored: &Reply) -> Option<Vec<u8>> {
        if !self.unpacks(stored) {
            return self.echoed(settings, &stored.body);
        }
        let Unpacked::Content(content) = coding::gunzip(&stored.body, MAX_BODY_BYTES) else {
            return None;
        };
        match self.echoed(settings, &content) {
            None if self.declines_gzip => Some(content),
            echoed => echoed,
        }
    }

    /// Returns `None` if `body` has nothing to replace.
    fn echoed(&self, settings: &ReplaySettings, body: &[u8]) -> Option<Vec<u8>> {
        let mut echoed: Option<Vec<u8>> = None;
        for (place, value) in settings.echo_json.iter().zip(&self.echoes) {
            let Some(value) = value else { continue };
            echoed = json::replace(echoed.as_deref().unwrap_or(body), place, value).or(echoed);
        }
        echoed.filter(|echoed| echoed != body)
    }
}
