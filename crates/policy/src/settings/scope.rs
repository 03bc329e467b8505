//! The settings under `scope`.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Secret;
use super::scalar::{self, parsed};
use super::shape::{Shape, list, settings};
use crate::mistake::Fault;
use crate::names::header_name;
use crate::source::Source;

const SOURCES: Shape = list(&Shape::Text(parsed::<Source>), 0);
const COMPARED: Shape = list(&Shape::Text(scalar::compared), 0);

settings! {
    /// How callers are told apart.
    pub struct ScopeSettings {
        /// The first of these that is present names the caller: `jwt`, `authorization`,
        /// `header:NAME`, `cookie:NAME`, `mtls`, `ip` or `property:A/B`. Setting it at all, even to
        /// its default, switches off the comparison of [further credentials](callers.md). Name any
        /// that still tell your callers apart in `scope.with` or `scope.compare`.
        sources: Vec<Source> = (
            SOURCES,
            Default(r#"["jwt", "authorization", "header:x-api-key", "mtls"]"#)
        ),

        /// Sources that are added to the caller whenever present, such as `header:X-Tenant-Id`
        /// where one token acts for many tenants. They do not satisfy `scope.required`.
        with: Vec<Source> = (SOURCES, Default("[]")),

        /// Adds the host and the values of the route's placeholders to the caller, so that one key
        /// runs once for each URL.
        url: bool = (Flag, Default("false")),

        /// What a retry must share with the first request besides [the built-in lists](callers.md),
        /// or else get 409 `other-caller`: `header:PATTERN` with an optional `*` at each end,
        /// `claim:NAME`, or a source.
        compare: Vec<Compared> = (COMPARED, Default("[]")),

        /// What is taken out of that comparison, also out of the built-in lists. It is written like
        /// `scope.compare`.
        compare_except: Vec<Compared> = (COMPARED, Default("[]")),

        /// Which keys are [guarded](callers.md), so that a retry with a renewed credential gets 409
        /// `other-caller` and does not run. `"auto"` guards those that come with a JWT, or hold a
        /// UUID or ULID.
        guard: Guarding = (Choice(&["auto", "always", "never"]), Default(r#""auto""#)),

        /// What a retry that is signed afresh gets: see [Signed requests](callers.md#signed-requests).
        signed: Signed = (
            Choice(&["separate", "refuse", "trust", "acknowledge"]),
            Default(r#""refuse""#)
        ),

        /// Where Envoy's jwt_authn filter leaves verified claims.
        jwt: Jwt = (Object(&[Jwt::FIELDS]), Unset),

        /// Hashes credentials with HMAC-SHA256 instead of SHA-256, so that a reader of the ledger
        /// cannot test guesses at a weak one. Every filter needs the same secret.
        hmac_secret: Option<Secret> = (Optional(&Shape::Secret), Unset),

        /// The environment variable that holds that secret.
        #[serde(default)]
        hmac_secret_env: IgnoredAny = (Optional(&SecretEnv), Unset),

        /// A request with none of the sources gets 400 `scope-missing`. A client certificate counts
        /// only if you list `mtls` in `scope.sources` yourself. With `false`, all such callers
        /// share their keys.
        required: bool = (Flag, Default("true")),
    }

    computed {
        /// Whether no layer has set `sources`.
        default_sources: bool,
        /// The sources in an earlier layer's `with` that a later layer has left out. They are
        /// compared instead.
        dropped: Vec<Source>,
    }
}

settings! {
    /// Which verified claims name a caller.
    pub struct Jwt {
        /// The `payload_in_metadata` of your `jwt_authn` provider.
        metadata: String = (Text(scalar::name), Default(r#""payload""#)),

        /// The top-level claims that together name a caller. If one is missing, `null` or empty,
        /// the source is absent.
        claims: Vec<String> = (list(&Text(scalar::name), 1), Default(r#"["iss", "sub"]"#)),
    }
}

impl ScopeSettings {
    pub fn jwt_metadata(&self) -> &str {
        &self.jwt.metadata
    }

    /// Whether duplicates are treated as a sender's deliveries, as under every preset for webhooks.
    pub fn is_for_webhooks(&self) -> bool {
        self.signed == Signed::Acknowledge
    }

    /// Whether the claims of a verified JWT pick the record or are compared.
    pub fn reads_claims(&self) -> bool {
        let is_claim =
            |it: &Compared| matches!(it, Compared::Claim(_) | Compared::Source(Source::Jwt));
        [&self.sources, &self.with, &self.dropped].iter().any(|it| it.contains(&Source::Jwt))
            || self.compare.iter().any(is_claim)
    }

    pub(crate) fn has_unreachable_source(&self) -> bool {
        self.sources.iter().rev().skip(1).any(|source| *source == Source::Ip)
    }
}

/// Which keys get a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guarding {
    /// A key is guarded wherever two honest callers cannot meet under one guard.
    Auto,
    /// Every key is taken for a random one.
    Always,
    Never,
}

/// What a request that is signed afresh for each attempt counts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signed {
    /// Each signature is a caller.
    Separate,
    /// The key id is the caller, but only the same signature gets the stored response.
    Refuse,
    /// The key id is the caller, and an earlier filter has verified it.
    Trust,
    /// For webhooks: each signature is a caller if `authorization` is a source at all, and a
    /// duplicate with other signature headers gets the stored status alone.
    Acknowledge,
}

/// An item of `scope.compare` or `scope.compare_except`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Compared {
    /// A name in lower case, with `-` for `_`. It may begin and end with `*`.
    Header(String),
    Claim(String),
    Source(Source),
}

impl TryFrom<String> for Compared {
    type Error = Fault;

    fn try_from(text: String) -> Result<Self, Fault> {
        let fix =
            "write header:PATTERN, with an optional * at each end, claim:NAME, or a scope source";
        let unknown = || Fault::new("is nothing that can be compared", fix);
        let (kind, name) = text.split_once(':').unwrap_or((&text, ""));
        match (kind.trim().to_ascii_lowercase().as_str(), name.trim()) {
            ("header", pattern) => {
                let inner = pattern.strip_prefix('*').unwrap_or(pattern);
                let inner = inner.strip_suffix('*').unwrap_or(inner);
                if inner.contains('*') || header_name(inner).is_err() {
                    return Err(unknown());
                }
                Ok(Self::Header(pattern.to_ascii_lowercase().replace('_', "-")))
            }
            ("claim", name) if !name.is_empty() && !name.contains(char::is_control) => {
                Ok(Self::Claim(name.into()))
            }
            _ => Source::try_from(text).map(Self::Source).map_err(|_| unknown()),
        }
    }
}
