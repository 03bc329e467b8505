//! Verifies bearer tokens for the scope source `jwt`, as Envoy's `jwt_authn` does for the filter.

mod keys;

use std::sync::Arc;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use policy::peer::TokenFailure;
use serde_json::{Map, Value};

use self::keys::{Key, Keys};

pub type Claims = Map<String, Value>;

const NOT_A_JWT: TokenFailure = TokenFailure::Invalid("the token is not a well-formed JWT");
const FORGED: TokenFailure = TokenFailure::Invalid("no known key has signed the token");

#[derive(clap::Args)]
#[command(next_help_heading = "Callers")]
pub struct JwtOptions {
    /// Verify bearer tokens with the JSON Web Key Set in this file or at this URL
    #[arg(long, env = "IDEMPOTENCY_PROXY_JWKS", value_name = "FILE|URL")]
    #[arg(requires_all = ["jwt_issuer", "jwt_audience"])]
    pub jwks: Option<String>,
    /// An `iss` that tokens may have. Repeat it for several
    #[arg(long, env = "IDEMPOTENCY_PROXY_JWT_ISSUER", value_name = "ISSUER", requires = "jwks")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    jwt_issuer: Vec<String>,
    /// An `aud` that tokens may have. Repeat it for several
    #[arg(
        long,
        env = "IDEMPOTENCY_PROXY_JWT_AUDIENCE",
        value_name = "AUDIENCE",
        requires = "jwks"
    )]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    jwt_audience: Vec<String>,
}

pub struct Verifier {
    keys: Arc<Keys>,
    validation: Validation,
}

impl JwtOptions {
    pub async fn start(&self) -> anyhow::Result<Option<Arc<Verifier>>> {
        let Some(jwks) = &self.jwks else { return Ok(None) };
        let keys = Keys::start(jwks.trim()).await.context("cannot use --jwks")?;
        // As in Envoy, a token need not expire, and clocks may differ by a minute.
        let mut validation = Validation::default();
        validation.set_required_spec_claims(&["iss", "aud"]);
        validation.set_issuer(&self.jwt_issuer);
        validation.set_audience(&self.jwt_audience);
        (validation.validate_nbf, validation.leeway) = (true, 60);
        Ok(Some(Arc::new(Verifier { keys, validation })))
    }
}

impl Verifier {
    /// Returns `None` for a request without a bearer token.
    pub async fn verify(&self, headers: &HeaderMap) -> Option<Result<Claims, TokenFailure>> {
        let lines = headers.get_all(AUTHORIZATION);
        let token = lines.iter().find_map(|line| bearer_token(line.as_bytes()))?;
        if lines.iter().count() > 1 {
            return Some(Err(TokenFailure::Invalid("it has several Authorization headers")));
        }
        Some(self.claims(token).await)
    }

    async fn claims(&self, token: &[u8]) -> Result<Claims, TokenFailure> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| NOT_A_JWT)?;
        let mut set = self.keys.current();
        if !set.keys.iter().any(|key| key.fits(&header)) {
            // The issuer may have begun to use a new key.
            set = self.keys.refreshed().await;
        }
        let mut failure = if set.is_current { FORGED } else { TokenFailure::NoKeys };
        for key in set.keys.iter().filter(|key| key.fits(&header)) {
            match self.decode(token, &header, key) {
                Err(FORGED) => failure = FORGED,
                verdict => return verdict,
            }
        }
        Err(failure)
    }

    fn decode(&self, token: &[u8], header: &Header, key: &Key) -> Result<Claims, TokenFailure> {
        let mut validation = self.validation.clone();
        validation.algorithms = vec![header.alg];
        let error = match jsonwebtoken::decode(token, &key.decoding, &validation) {
            Ok(verified) => return Ok(verified.claims),
            Err(error) => error,
        };
        Err(match error.kind() {
            ErrorKind::ExpiredSignature => TokenFailure::Invalid("the token has expired"),
            ErrorKind::ImmatureSignature => TokenFailure::Invalid("the token is not valid yet"),
            ErrorKind::InvalidIssuer => TokenFailure::Invalid("the token is from another issuer"),
            ErrorKind::InvalidAudience => {
                TokenFailure::Invalid("the token is for another audience")
            }
            ErrorKind::MissingRequiredClaim(_) => {
                TokenFailure::Invalid("the token names no issuer or no audience")
            }
            ErrorKind::InvalidClaimFormat(_) | ErrorKind::Json(_) => NOT_A_JWT,
            _ => FORGED,
        })
    }
}

fn bearer_token(credentials: &[u8]) -> Option<&[u8]> {
    let (scheme, token) =
        credentials.split_at(credentials.iter().position(u8::is_ascii_whitespace)?);
    scheme.eq_ignore_ascii_case(b"bearer").then_some(token.trim_ascii())
}
