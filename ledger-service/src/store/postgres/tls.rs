//! `sslmode` and its files. `docs/stores.md` lists where the ledger is stricter than libpq.

mod verifier;

use std::sync::{Arc, LazyLock};

use anyhow::{Context, bail, ensure};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use self::verifier::Verifier;
use super::url::Settings;
use crate::http::server::crypto_provider;

static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

enum Trust {
    Anyone,
    System,
    /// Only the authorities in this file are trusted.
    File(String),
}

pub struct Tls {
    mode: Mode,
    /// The mode is `verify-full` only because the host is remote and no `sslmode` was given.
    pub is_strict_by_default: bool,
    trust: Trust,
    /// A client certificate and its key.
    identity: Option<(String, String)>,
}

impl Tls {
    pub fn new(settings: &Settings, is_local: bool) -> anyhow::Result<Self> {
        let root = settings.get("sslrootcert");
        let is_strict_by_default = !is_local && settings.get("sslmode").is_none();
        let mode = match settings.keyword("sslmode").as_deref() {
            None if is_strict_by_default || root == Some("system") => Mode::VerifyFull,
            Some("disable") => Mode::Disable,
            None | Some("allow" | "prefer") => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some("verify-full") => Mode::VerifyFull,
            Some(_) => {
                bail!("sslmode is disable, allow, prefer, require, verify-ca or verify-full")
            }
        };
        let file = |name, default| match settings.get(name) {
            Some(path) => Some(path.to_owned()),
            None => file_in_home(default),
        };
        let trust = match (file("sslrootcert", "root.crt"), mode) {
            (Some(root), Mode::VerifyFull) if root == "system" => Trust::System,
            (Some(root), _) if root == "system" => bail!(
                "sslrootcert=system needs sslmode=verify-full: anyone can get a public certificate"
            ),
            (Some(root), _) => Trust::File(root),
            // libpq would ask for `sslrootcert=system` here, which is just as safe.
            (None, Mode::VerifyFull) => Trust::System,
            (None, Mode::VerifyCa) => bail!(
                "sslmode=verify-ca needs sslrootcert=FILE; for a public authority use verify-full"
            ),
            (None, _) => Trust::Anyone,
        };
        let identity = match (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key")) {
            (Some(_), None) if settings.get("sslcert").is_some() => bail!("sslcert needs sslkey"),
            (Some(certificate), Some(key)) => Some((certificate, key)),
            _ => None,
        };
        Ok(Self { mode, is_strict_by_default, trust, identity })
    }

    /// Returns the driver's mode. The driver makes one attempt, so a failed handshake never leads to plain text.
    pub fn ssl_mode(&self) -> SslMode {
        match self.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    /// The driver needs a connector in every mode. Under `Disable`, making it reads no file.
    pub fn connector(&self, ssl_mode: SslMode) -> anyhow::Result<MakeRustlsConnect> {
        let may_encrypt = ssl_mode != SslMode::Disable;
        let authorities = match &self.trust {
            _ if !may_encrypt => Some(Vec::new()),
            Trust::Anyone => None,
            Trust::System => Some(SYSTEM_ROOTS.clone()),
            Trust::File(file) => Some(certificates("sslrootcert", file)?),
        };
        let verifier = Verifier::new(authorities, self.mode == Mode::VerifyFull);
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &self.identity {
            Some((certificate, key)) if may_encrypt => {
                let key = PrivateKeyDer::from_pem_slice(&read("sslkey", key)?).ok();
                let key = key.context("the sslkey file holds no unencrypted PEM key")?;
                builder.with_client_auth_cert(certificates("sslcert", certificate)?, key)?
            }
            _ => builder.with_no_client_auth(),
        };
        Ok(MakeRustlsConnect::new(config))
    }
}

/// Returns the path of this file in `~/.postgresql`, if it exists.
fn file_in_home(name: &str) -> Option<String> {
    let path = std::env::home_dir()?.join(".postgresql").join(name);
    if path.exists() { Some(path.display().to_string()) } else { None }
}

fn read(name: &str, file: &str) -> anyhow::Result<Vec<u8>> {
    std::fs::read(file).with_context(|| format!("cannot read the {name} file"))
}

fn certificates(name: &str, file: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let text = read(name, file)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let found: Vec<_> = CertificateDer::pem_slice_iter(text).flatten().collect();
    ensure!(!found.is_empty(), "the {name} file holds no PEM certificate");
    Ok(found)
}
