//! The store's URL. No message quotes any part of it, since any part may be a misplaced password.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use redis::{ClientTlsConfig, TlsCertificates};

use super::wait::Wait;
use crate::store::location::{Location, decode};

const SETTINGS: &str = "ca, cert, key, password_file, sentinel_username, sentinel_password, \
    sentinel_password_file, wait_replicas, wait_aof, wait_timeout";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

impl Address {
    /// Reads `host`, `host:port` or `[v6]:port`.
    fn parse(text: &str, default_port: u16) -> Option<Self> {
        let url = url::Url::parse(&format!("tcp://{}", text.trim())).ok()?;
        let host = url.host_str()?.trim_matches(['[', ']']).into();
        Some(Self { host, port: url.port().unwrap_or(default_port) })
    }

    /// Completes an address that this server has reported. An empty host means this server's own.
    pub fn resolve(&self, host: &str, port: u16) -> Self {
        Self { host: if host.is_empty() { Arc::clone(&self.host) } else { host.into() }, port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Topology {
    Standalone,
    Sentinel { primary_name: String },
    Cluster,
}

#[derive(Clone, Default)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    /// This file is read again for each new connection.
    pub password_file: Option<String>,
    pub database: u32,
}

pub struct Url {
    pub topology: Topology,
    /// The server, the Sentinels, or some nodes of the cluster. There is at least one.
    pub seeds: Vec<Address>,
    pub login: Login,
    pub sentinel_login: Login,
    pub tls: Option<TlsCertificates>,
    pub wait: Wait,
}

impl Url {
    pub fn parse(location: &Location) -> anyhow::Result<Self> {
        let scheme = location.scheme().replace("valkey", "redis");
        let (transport, kind) = scheme.split_once(['+', '-']).unwrap_or((&scheme, ""));
        ensure!(
            matches!(transport, "redis" | "rediss") && matches!(kind, "" | "sentinel" | "cluster"),
            "the scheme is redis or rediss (TLS), alone or with +sentinel or +cluster"
        );
        let (rest, query) = location.path().split_once('?').unwrap_or((location.path(), ""));
        ensure!(
            !query.contains('@'),
            "percent-encode each '?' in the password and each '@' in a setting"
        );
        let (user_info, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut path = path.split('/').filter(|segment| !segment.is_empty());

        let (topology, default_port) = match kind {
            "sentinel" => {
                let name = path.next().context("name the primary: redis+sentinel://HOSTS/NAME")?;
                (Topology::Sentinel { primary_name: decode(name)? }, 26379)
            }
            "cluster" => (Topology::Cluster, 6379),
            _ => (Topology::Standalone, 6379),
        };
        let seeds = hosts.split(',').map(|host| Address::parse(host, default_port));
        let seeds: Vec<_> = seeds.collect::<Option<_>>().context("a host or port is malformed")?;
        ensure!(
            seeds.len() == 1 || topology != Topology::Standalone,
            "several hosts need redis+sentinel:// or redis+cluster://"
        );
        let database = match (path.next(), path.next()) {
            (None, _) => Some(0),
            (Some(number), None) => number.parse().ok(),
            (Some(_), Some(_)) => None,
        };
        let database = database.context("the database is not a number")?;
        ensure!(database == 0 || topology != Topology::Cluster, "a cluster has only database 0");

        // A single word before the `@` is the password, as in redis-cli. With a `password_file` it is
        // the user.
        let has_file =
            query.split('&').any(|it| it.to_ascii_lowercase().starts_with("password_file="));
        let lone = if has_file { (user_info, "") } else { ("", user_info) };
        let (username, password) = user_info.split_once(':').unwrap_or(lone);
        let (username, password) = (decode_optional(username)?, decode_optional(password)?);
        let login = Login { username, password, password_file: None, database };
        let (sentinel_login, wait) = (Login::default(), Wait::default());
        let mut url = Self { topology, seeds, login, sentinel_login, tls: None, wait };
        url.read_settings(query, transport == "rediss")?;
        for Login { username, password, password_file, .. } in [&url.login, &url.sentinel_login] {
            let passwords = password.iter().chain(password_file).count();
            ensure!(username.is_none() || passwords > 0, "a user needs a password");
            ensure!(passwords < 2, "the URL has both a password and a password_file");
        }
        Ok(url)
    }

    fn read_settings(&mut self, query: &str, is_tls: bool) -> anyhow::Result<()> {
        let is_sentinel = matches!(self.topology, Topology::Sentinel { .. });
        let (mut ca, mut cert, mut key) = (None, None, None);
        for setting in query.split('&').filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let name = name.to_ascii_lowercase();
            let file = || {
                ensure!(is_tls, "the setting {name} needs TLS, which is rediss://");
                std::fs::read(decode(value)?)
                    .with_context(|| format!("cannot read the {name} file"))
            };
            match name.as_str() {
                "ca" => ca = Some(file()?),
                "cert" => cert = Some(file()?),
                "key" => key = Some(file()?),
                "sentinel_username" | "sentinel_password" | "sentinel_password_file"
                    if !is_sentinel =>
                {
                    bail!("the setting {name} needs redis+sentinel://")
                }
                "sentinel_username" => self.sentinel_login.username = decode_optional(value)?,
                "sentinel_password" => self.sentinel_login.password = decode_optional(value)?,
                "sentinel_password_file" => {
                    self.sentinel_login.password_file = decode_optional(value)?
                }
                "password_file" => self.login.password_file = decode_optional(value)?,
                "wait_replicas" => {
                    self.wait.replicas =
                        value.parse().ok().context("wait_replicas is a number of replicas")?;
                }
                "wait_aof" => {
                    self.wait.aof = match value.to_ascii_lowercase().as_str() {
                        "true" | "yes" | "1" => true,
                        "false" | "no" | "0" => false,
                        _ => bail!("wait_aof is true or false"),
                    };
                }
                "wait_timeout" => {
                    let timeout = humantime::parse_duration(&decode(value)?).ok();
                    // The server would take a timeout of 0 for no timeout at all.
                    let timeout = timeout.filter(|it| *it >= Duration::from_millis(1));
                    self.wait.timeout = timeout.context("wait_timeout is a duration such as 2s")?;
                }
                _ => bail!("the URL has an unknown setting; the known ones are: {SETTINGS}"),
            }
        }
        ensure!(cert.is_some() == key.is_some(), "the settings cert and key go together");
        let client_tls = cert
            .zip(key)
            .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        self.tls = is_tls.then_some(TlsCertificates { client_tls, root_cert: ca });
        Ok(())
    }
}

/// Percent-decodes a value. An empty one counts as absent.
fn decode_optional(text: &str) -> anyhow::Result<Option<String>> {
    if text.is_empty() { Ok(None) } else { Ok(Some(decode(text)?)) }
}
