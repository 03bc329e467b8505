//! Who is calling. Two callers never share a scope, and a scope never holds a raw credential.
//!
//! A scope's text goes into the record id, so it is a stored format.

mod compare;
mod guard;
mod hash;
mod jwt;
mod request;
mod signed;
#[cfg(test)]
mod tests;

use std::fmt;

use ledger_protocol::CallerDigest;

pub(crate) use self::compare::CALLER_NAMES;
pub use self::compare::CREDENTIALS;
use self::guard::Remains;
pub use self::guard::guard;
use self::request::Request;
use crate::escape::push_escaped;
use crate::http::Headers;
use crate::http::uri::host_name;
use crate::peer::Peer;
use crate::route::Route;
use crate::settings::ScopeSettings;
pub use crate::settings::{Compared, Guarding, Signed};
pub use crate::source::{ScopeKind, Source};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Scope {
    kind: ScopeKind,
    /// The text is empty, or it is `prefix:value` with the value escaped.
    text: Vec<u8>,
    signature: Option<Vec<u8>>,
    /// What a renewed credential would leave of each source that went into `text`.
    remains: Vec<Remains>,
    digest: CallerDigest,
}

impl Scope {
    pub fn kind(&self) -> ScopeKind {
        self.kind
    }

    pub fn is_empty(&self) -> bool {
        self.kind == ScopeKind::None
    }

    /// Whether it rests on a JWT that nothing has verified, whose renewal makes a new caller.
    pub fn hashes_a_jwt(&self) -> bool {
        self.remains.iter().any(|remains| matches!(remains, Remains::Subject(_)))
    }

    /// Whether many people may stand behind this scope.
    pub fn is_shared(&self) -> bool {
        matches!(self.kind, ScopeKind::None | ScopeKind::Ip | ScopeKind::Mtls)
    }

    /// Whether it names one person, whatever other cookies come with it.
    pub(crate) fn is_personal(&self) -> bool {
        matches!(self.kind, ScopeKind::Jwt | ScopeKind::Cookie)
    }

    /// The digest of the request's signature, if the scope rests on a key id that nothing verified.
    pub(crate) fn signature(&self) -> Option<&[u8]> {
        self.signature.as_deref()
    }

    /// The digest of whatever else in the request may name the caller.
    pub fn digest(&self) -> &CallerDigest {
        &self.digest
    }

    /// Narrows the scope by `more`, in an order of its own, so that the setting's does not count.
    fn with(mut self, mut more: Vec<Self>) -> Self {
        if more.is_empty() {
            return self;
        }
        more.sort_by(|a, b| a.text.cmp(&b.text));
        more.dedup();
        let mut joined = std::mem::replace(&mut self.text, b"with:".to_vec());
        for scope in more {
            joined.push(b':');
            joined.extend(scope.text);
            self.signature = self.signature.or(scope.signature);
            self.remains.extend(scope.remains);
        }
        push_escaped(&mut self.text, &joined);
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.text
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scope({})", self.kind.name())
    }
}

/// The caller of a request on `route`.
pub fn of(route: &Route, headers: &Headers, peer: &dyn Peer) -> Scope {
    let settings = &route.settings.scope;
    let mut scope = resolve(settings, headers, peer);
    if settings.url {
        scope = scope.with(vec![url(route, headers)]);
    }
    let request = Request { settings, headers, peer };
    scope.digest = compare::digest(&route.settings, &scope, &request);
    scope
}

/// The scope from the first source that is present, with each of `with` that is. Later sources cost
/// no host call.
pub fn resolve(settings: &ScopeSettings, headers: &Headers, peer: &dyn Peer) -> Scope {
    let request = Request { settings, headers, peer };
    let caller = settings.sources.iter().find_map(|source| {
        Some(request.noting_renewal(source, request.part(source)?, settings.rotates(source)))
    });
    // These name tenants, as a rule, and a tenant stays when a credential is renewed.
    let more = settings.with.iter().filter_map(|source| {
        let rotates = *source == Source::Authorization;
        Some(request.noting_renewal(source, request.part(source)?, rotates))
    });
    caller.unwrap_or_default().with(more.collect())
}

/// The host and the values of the route's placeholders, as a part of a scope.
fn url(route: &Route, headers: &Headers) -> Scope {
    let host = host_name(headers.get(":authority").unwrap_or_default()).to_ascii_lowercase();
    let mut text = b"url".to_vec();
    for part in [host].into_iter().chain(route.values(headers.get(":path").unwrap_or_default())) {
        text.push(b':');
        push_escaped(&mut text, &part);
    }
    Scope { remains: vec![Remains::All(text.clone())], text, ..Scope::default() }
}
