//! Bearer tokens. Digests are compared, in constant time, so that not even a length leaks.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use ledger_protocol::wire::TOKEN_HEADER;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::browser;
use super::problem::{Code, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Filter,
    Operator,
    /// Reads records, as an operator also may.
    Viewer,
}

impl Role {
    fn shares_a_listener_with(self, other: Self) -> bool {
        (self == Self::Filter) == (other == Self::Filter)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub role: Role,
    /// The name of the token's holder, for the log.
    pub name: Arc<str>,
    pub digest: [u8; 32],
}

impl Token {
    pub fn new(role: Role, name: Option<&str>, secret: &str) -> Self {
        Self {
            role,
            name: name.unwrap_or("(unnamed)").into(),
            digest: Sha256::digest(secret).into(),
        }
    }
}

/// Who may call a group of routes. It follows from the flags alone, so revoking the last token in
/// a file opens nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Closed,
    ByToken,
    Open,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Tokens {
    pub known: Vec<Token>,
    /// The routes that filters call.
    pub operations: Access,
    /// The routes that operators and viewers call.
    pub records: Access,
}

impl Tokens {
    /// The name of the caller, if it may act as `role`.
    pub(super) fn check(&self, role: Role, headers: &HeaderMap) -> Result<Arc<str>, Problem> {
        let access = if role == Role::Filter { self.operations } else { self.records };
        match access {
            Access::Closed => {
                let detail =
                    "this route is closed, since the ledger was started with no token for it";
                return Err(Problem::new(Code::Forbidden, detail));
            }
            Access::Open => return browser::check_host(headers).map(|()| "(no token)".into()),
            Access::ByToken => {}
        }
        let token = offered(headers)
            .ok_or_else(|| Problem::new(Code::Unauthorized, "this route needs a bearer token"))?;
        let offered = Sha256::digest(token.trim());
        let matching = self.known.iter().find(|it| it.digest.ct_eq(&offered).into());
        match matching.filter(|it| it.role.shares_a_listener_with(role)) {
            None => Err(Problem::new(Code::Unauthorized, "this route does not take that token")),
            Some(token) if token.role == Role::Viewer && role == Role::Operator => {
                Err(Problem::new(
                    Code::Forbidden,
                    "a viewer's token only reads records, without their responses",
                ))
            }
            Some(token) => Ok(Arc::clone(&token.name)),
        }
    }
}

/// The ledger's own header comes first, because `authorization` may then be meant for a mesh.
fn offered(headers: &HeaderMap) -> Option<&str> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let own = text(TOKEN_HEADER).map(|value| bearer(value).unwrap_or(value));
    own.or_else(|| bearer(text(AUTHORIZATION.as_str())?))
}

fn bearer(credentials: &str) -> Option<&str> {
    let (scheme, token) = credentials.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}
