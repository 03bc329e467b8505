//! The store's URL. No message quotes any part of it, since any part may be a misplaced password.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tiberius::{AuthMethod, Config, EncryptionLevel};

use crate::store::Location;
use crate::store::location::{decode, read_password, settings};

const FORM: &str = "mssql://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded";
const DEFAULT_PORT: u16 = 1433;

pub struct Target {
    pub host: String,
    pub port: u16,
    pub lock_timeout: Duration,
    config: Config,
    user: String,
    password: String,
    password_file: Option<String>,
}

impl Target {
    /// Returns the driver's settings, without the host and the port, which a redirect changes.
    pub fn config(&self) -> anyhow::Result<Config> {
        let password = self.password_file.as_deref().map(read_password).transpose()?;
        let mut config = self.config.clone();
        let password = password.as_ref().unwrap_or(&self.password);
        config.authentication(AuthMethod::sql_server(&self.user, password));
        Ok(config)
    }
}

pub fn parse(location: &Location, lock_timeout: Duration) -> anyhow::Result<Target> {
    let malformed = || format!("the URL must be {FORM}");
    let url = url::Url::parse(location.expose()).ok().with_context(malformed)?;
    let host = url.host_str().with_context(malformed)?.trim_matches(['[', ']']).to_owned();
    let database = url.path().trim_matches('/');
    let is_whole = !url.username().is_empty() && !database.is_empty() && url.fragment().is_none();
    ensure!(is_whole && !database.contains(['/', ';', '@']), malformed());

    let mut config = Config::new();
    // The ledger times each call itself; the driver's own limit would be 30 s.
    config.command_timeout(None);
    config.database(decode(database)?);
    config.application_name("idempotency-ledger");
    let (mut encrypt, mut trust_any, mut ca, mut password_file) = (true, false, None, None);
    for (name, value) in settings(url.query().unwrap_or_default())? {
        // Microsoft's drivers spell it `TrustServerCertificate`.
        match name.to_ascii_lowercase().replace(['_', ' '], "").as_str() {
            "encrypt" => encrypt = parse_boolean("encrypt", &value)?,
            "trustservercertificate" => {
                trust_any = parse_boolean("trust_server_certificate", &value)?
            }
            "ca" => ca = Some(value),
            "passwordfile" => password_file = Some(value),
            // The ledger always dials every address at once, so this value is only validated.
            "multisubnetfailover" => _ = parse_boolean("multi_subnet_failover", &value)?,
            _ => bail!(
                "the URL has an unknown setting; the known ones are: ca, encrypt, multi_subnet_failover, password_file, trust_server_certificate"
            ),
        }
    }
    ensure!(url.password().is_some() || password_file.is_some(), malformed());
    ensure!(
        url.password().is_none() || password_file.is_none(),
        "the URL has both a password and a password_file"
    );
    // A server that forces encryption gets it either way, and its certificate is checked as usual.
    config.encryption(if encrypt {
        EncryptionLevel::Required
    } else {
        EncryptionLevel::NotSupported
    });
    match ca {
        Some(_) if trust_any => bail!("the setting ca has no effect with trust_server_certificate"),
        Some(path) => {
            std::fs::File::open(&path).context("cannot read the ca file")?;
            config.trust_cert_ca(path);
        }
        None if trust_any => config.trust_cert(),
        None => {}
    }
    let (user, password) = (decode(url.username())?, decode(url.password().unwrap_or_default())?);
    let port = url.port().unwrap_or(DEFAULT_PORT);
    Ok(Target { host, port, lock_timeout, config, user, password, password_file })
}

fn parse_boolean(name: &str, value: &str) -> anyhow::Result<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        _ => bail!("the setting {name} is true or false"),
    }
}
