//! Whatever may name the caller and is not in the scope. It changes no record id. The ledger keeps
//! a digest of it with the record, and a request whose digest differs gets neither a replay nor a
//! run.
//!
//! The lists and the digest are a stored format: a release that changed either would refuse the
//! pending retries that have such a header.

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use ledger_protocol::CallerDigest;

use super::{Request, Scope, jwt};
use crate::escape::push_escaped;
use crate::http::authorization;
use crate::http::headers::list_items;
use crate::names;
use crate::settings::{Compared, Settings, Signed};
use crate::source::{ScopeKind, Source};

/// Headers that name a user or a tenant.
#[rustfmt::skip]
pub(crate) const CALLER_NAMES: &[&str] = &[
    "*user*", "*tenant*", "*account*", "*org", "*org-*", "*organization*", "*organisation*",
    "*project*", "*workspace*", "*merchant*", "*customer*", "*consumer*", "*shop", "*shop-id",
    "*shop-domain", "*client-id", "*team-id", "*company-id", "*impersonat*", "*on-behalf-of*",
    "*email", "*oidc-identity", "*principal-id", "*principal-name", "stripe-context",
];

/// Headers that carry a credential, besides `Authorization`.
#[rustfmt::skip]
pub const CREDENTIALS: &[&str] = &[
    "*api-key", "*apikey", "*api-token", "*auth-token", "*access-token", "*subscription-key",
    "private-token", "*session*",
];

/// Headers that those lists would take, and that change between one caller's attempts.
const NEVER: &[&str] =
    &["*user-agent", "akamai-user-risk", "sec-fetch-user", "mcp-session-id", "*csrf*", "*xsrf*"];

/// Headers in which a gateway passes on a token's whole payload, which changes when the token is
/// renewed. Beside a verified JWT, the claims in it that name a tenant are compared anyway.
const TOKEN_PAYLOADS: &[&str] = &["*userinfo"];

/// The headers with which the sender of a webhook proves who it is.
const SIGNATURES: &[&str] = &["*signature*", "*hmac*", "authorization"];

/// The claims that name a tenant. A session's claims change when its token is renewed.
const TENANT_CLAIMS: &[&str] = &["account_id", "org", "org_id", "tenant", "tenant_id", "tid"];

/// Half of a SHA-256 digest is enough to tell two callers apart, and every record stores it.
const DIGEST_BYTES: usize = 16;

/// Many frameworks read `x_user` and `x-user` as one header.
pub(super) fn with_hyphens(name: &str) -> Cow<'_, str> {
    if name.contains('_') { name.replace('_', "-").into() } else { name.into() }
}

/// Whether some `header:PATTERN` in `list` matches `name`.
fn has_header(list: &[Compared], name: &str) -> bool {
    list.iter().any(|item| {
        matches!(item, Compared::Header(pattern) if names::matches(pattern, name.as_bytes()))
    })
}

pub(super) fn digest(settings: &Settings, scope: &Scope, request: &Request<'_>) -> CallerDigest {
    let comparer = Comparer {
        settings,
        request,
        has_verified_jwt: scope.kind == ScopeKind::Jwt,
        compares_credentials: settings.scope.default_sources && scope.kind != ScopeKind::Jwt,
    };
    let mut fields = comparer.headers(|name| comparer.is_compared(name));
    fields.extend(comparer.claims(scope));
    fields.extend(comparer.sources(scope));
    let mut digest = CallerDigest { names: comparer.hash(fields), ..CallerDigest::default() };
    if settings.scope.signed == Signed::Acknowledge {
        let signatures = comparer.headers(|name| names::include(SIGNATURES, name.as_bytes()));
        digest.signature = Some(comparer.hash(signatures));
        digest.authorization = comparer.authorization();
    }
    digest
}

/// A name, such as `header:x-user`, and its value.
type Field = (String, Vec<u8>);

struct Comparer<'a> {
    settings: &'a Settings,
    request: &'a Request<'a>,
    has_verified_jwt: bool,
    /// A set-up that chooses its own sources, or verifies a JWT, has said what names its callers,
    /// so that a renewed credential gets its replay.
    compares_credentials: bool,
}

impl Comparer<'_> {
    /// A header that the configuration names in full is compared whatever any pattern says.
    fn is_compared(&self, name: &str) -> bool {
        let Settings { scope, key, .. } = self.settings;
        let is_in = |list| has_header(list, name);
        let has = |list| names::include(list, name.as_bytes());
        if scope.compare.iter().any(|item| matches!(item, Compared::Header(it) if it == name)) {
            return true;
        }
        let names_a_caller = has(CALLER_NAMES) && !(self.has_verified_jwt && has(TOKEN_PAYLOADS));
        let is_listed = names_a_caller
            || (self.compares_credentials && has(CREDENTIALS))
            || is_in(&scope.compare);
        let is_signature = || scope.signed == Signed::Acknowledge && has(SIGNATURES);
        let is_key = || key.headers.iter().any(|own| with_hyphens(own) == name);
        is_listed && !(has(NEVER) || is_in(&scope.compare_except) || is_signature() || is_key())
    }

    /// An empty header counts as absent, and several lines as one list.
    fn headers(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Field> {
        let mut lines = Vec::new();
        for (name, value) in self.request.headers.iter() {
            let value = value.trim_ascii();
            if !name.starts_with(':') && !value.is_empty() && is_wanted(&with_hyphens(name)) {
                lines.push((name, value));
            }
        }
        // The sort is stable, so the lines of one header keep their order.
        lines.sort_by_key(|(name, _)| *name);
        let field = |lines: &[(&str, &[u8])]| {
            let items: Vec<_> = lines.iter().flat_map(|(_, value)| list_items(value)).collect();
            Some((format!("header:{}", lines.first()?.0), items.join(&b',')))
        };
        lines.chunk_by(|a, b| a.0 == b.0).filter_map(field).collect()
    }

    fn claims(&self, scope: &Scope) -> Vec<Field> {
        let settings = &self.settings.scope;
        let is_excepted = |name: &str| {
            let mut excepted = settings.compare_except.iter();
            excepted.any(|item| matches!(item, Compared::Claim(it) if it == name))
        };
        let built_in = if scope.kind == ScopeKind::Jwt { TENANT_CLAIMS } else { &[] };
        let mut names: Vec<_> = built_in.iter().copied().filter(|it| !is_excepted(it)).collect();
        for item in &settings.compare {
            if let Compared::Claim(name) = item {
                names.push(name);
            }
        }
        let field = |name: &str| {
            let value = self.request.peer.sorted_claim(&settings.jwt.metadata, name);
            Some((format!("claim:{name}"), value.filter(|value| !value.is_empty())?))
        };
        names.into_iter().filter_map(field).collect()
    }

    /// Each source gives the text that it would have in a scope, which begins with its own name.
    fn sources(&self, scope: &Scope) -> Vec<Field> {
        let settings = &self.settings.scope;
        // Of the default sources, only this one can come with an earlier one and is in no list.
        let compares_peer = self.compares_credentials
            && scope.kind != ScopeKind::Mtls
            && !settings.compare_except.contains(&Compared::Source(Source::Mtls));
        let mut sources: Vec<_> = settings.dropped.iter().collect();
        if compares_peer {
            sources.push(&Source::Mtls);
        }
        for item in &settings.compare {
            if let Compared::Source(source) = item {
                sources.push(source);
            }
        }
        let field = |source| Some(("source".into(), self.request.part(source)?.text));
        sources.into_iter().filter_map(field).collect()
    }

    /// What stays of a sender's `Authorization` when it renews its token. Where the header is
    /// excepted it still counts as a signature, so another value learns only the stored status.
    fn authorization(&self) -> Option<Vec<u8>> {
        let excepted = &self.settings.scope.compare_except;
        if has_header(excepted, "authorization")
            || excepted.contains(&Compared::Source(Source::Authorization))
        {
            return None;
        }
        let lines = || self.request.headers.all("authorization").filter(|it| !it.is_empty());
        let fields = match jwt::subject(lines()) {
            Some(subject) => vec![("subject".into(), subject)],
            None => lines()
                .map(|line| ("authorization".into(), authorization::normalised(line)))
                .collect(),
        };
        Some(self.hash(fields)).filter(|digest| !digest.is_empty())
    }

    /// The digest is empty without fields. Neither their order nor a repeat changes it.
    fn hash(&self, mut fields: Vec<Field>) -> Vec<u8> {
        if fields.is_empty() {
            return Vec::new();
        }
        fields.sort();
        fields.dedup();
        let mut text = Vec::new();
        for (name, value) in fields {
            push_escaped(&mut text, name.as_bytes());
            text.push(b':');
            push_escaped(&mut text, &value);
            text.push(b':');
        }
        self.settings.scope.hash(&text).into_iter().take(DIGEST_BYTES).collect()
    }
}
