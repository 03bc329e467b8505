//! The decisions that need only the request headers: route, key and caller.

use policy::config::{Config, Missing, Settings};
use policy::declared;
use policy::grpc;
use policy::headers::Headers;
use policy::key::{self, Key};
use policy::peer::Peer;
use policy::problem::Problem;
use policy::reply::{ATTEMPT, LOCAL_REPLY, REPLAYED};
use policy::route::{Match, Route};
use policy::scope::{self, Scope, ScopeKind};
use rand_chacha::rand_core::RngCore;

use super::action::Time;
use super::report::{Report, Topic, note};
use crate::stats::{Counter, Event};

/// A backend must be able to trust that these came from the filter. And one that echoes headers must
/// not let a client declare an outcome.
const FILTER_HEADERS: [&str; 4] = [ATTEMPT, REPLAYED, LOCAL_REPLY, declared::HEADER];

/// Why a request on a protected route goes no further towards a reservation.
pub(super) enum Exit {
    /// It has no key, and needs none.
    Pass,
    /// It goes on unprotected, as `ledger_failure` allows.
    LedgerFailed,
    Refuse(Problem),
}

impl<P: Into<Problem>> From<P> for Exit {
    fn from(problem: P) -> Self {
        Self::Refuse(problem.into())
    }
}

pub(super) enum KeySource {
    Sent(Key),
    Generated(Key),
    Body,
}

/// Removes the headers that only the filter may set, and returns the names of those that were there.
pub(super) fn take_forged(headers: &mut Headers) -> Vec<&'static str> {
    let forged: Vec<_> = FILTER_HEADERS.into_iter().filter(|name| headers.contains(name)).collect();
    if !forged.is_empty() {
        headers.remove_where(|name| forged.contains(&name));
    }
    forged
}

pub(super) fn route(
    config: &Config,
    headers: &Headers,
    report: &mut Report,
    now: impl FnOnce() -> Time,
) -> Option<Route> {
    let part = |name| headers.get(name).unwrap_or_default();
    if !config.routes.concerns(part(":method"), headers) {
        return None;
    }
    match config.find_route(part(":method"), part(":authority"), part(":path")) {
        Match::Protected(route) => return Some(route),
        // A client that sends a key believes that it is protected.
        Match::OtherMethod(it) if it.key.headers.iter().any(|name| headers.contains(name)) => {
            report.stats.event(Event::KeyOnOtherMethod);
            let method = note(part(":method"));
            let message = format_args!(
                "a {method} request carried a key, but its route does not protect that method"
            );
            report.warn(Topic::KeyOnOtherMethod, now(), message);
        }
        Match::OtherMethod(_) | Match::Unprotected => {}
    }
    None
}

/// The caller and the key. A key that is generated is added to `headers`.
pub(super) fn check(
    route: &Route,
    headers: &mut Headers,
    peer: &dyn Peer,
    random: &mut impl RngCore,
    report: &mut Report,
    now: Time,
) -> Result<(Scope, KeySource), Exit> {
    let settings = &route.settings;
    if route.is_guessed() {
        return Err(Problem::PATH_TOO_INVOLVED.into());
    }
    let key = match settings.key.in_body() {
        true => Some(KeySource::Body),
        false => key::from_headers(&settings.key, headers)?.map(KeySource::Sent),
    };
    key::check_age(settings, headers, key.is_some(), peer)?;
    if key.is_none() && settings.key.missing == Missing::Pass {
        return Err(Exit::Pass);
    }
    if headers.contains("upgrade") || (grpc::is_related(headers) && !settings.is_grpc(headers)) {
        return Err(Problem::NOT_REPLAYABLE.into());
    }
    if key.is_none() && settings.key.missing == Missing::Reject {
        return Err(without_key(settings));
    }

    // Another source would name another record, and the request could run again.
    if let Some(failure) = peer.token_failure().filter(|_| settings.scope.reads_claims()) {
        return Err(Problem::of_token(failure).into());
    }
    let scope = scope::of(route, headers, peer);
    report.stats.count(Counter::Scope(scope.kind()));
    if scope.hashes_a_jwt() {
        report.stats.event(Event::JwtHashed);
        let message = format_args!(
            "a JWT that is not verified identifies the caller on {}, so a retry with a \
             renewed token gets 409 in place of its replay; verify the token with jwt_authn, or \
             with --jwks in idempotency-proxy",
            route.label()
        );
        report.warn(Topic::JwtHashed, now, message);
    }
    if scope.is_empty() && settings.scope.required {
        return Err(Problem::SCOPE_MISSING.into());
    }
    // Behind a gateway, the certificate is the gateway's, and stands for everyone.
    if scope.kind() == ScopeKind::Mtls && settings.scope.required && settings.scope.default_sources
    {
        return Err(Problem::ONLY_A_CERTIFICATE.into());
    }

    let key = key.unwrap_or_else(|| {
        report.stats.event(Event::KeyGenerated);
        let mut bytes = [0; 16];
        random.fill_bytes(&mut bytes);
        let key = uuid::Builder::from_random_bytes(bytes).into_uuid().to_string();
        if let Some(name) = settings.key.headers.first() {
            headers.push(name, key.as_str());
        }
        KeySource::Generated(Key::generated(key))
    });
    Ok((scope, key))
}

/// What becomes of a request that brought no key, where none is generated.
pub(super) fn without_key(settings: &Settings) -> Exit {
    match settings.key.missing {
        Missing::Reject => Problem::key_missing(&settings.key.place()).into(),
        Missing::Pass | Missing::Generate => Exit::Pass,
    }
}
