//! The store's URL, read as libpq reads it. No message quotes any part of it, since any part may be
//! a misplaced password.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use super::passfile;
use super::tls::Tls;
use crate::store::location::{self, Location, decode, read_password};

/// Each setting, and the environment variable that it falls back on. Any other name is refused, so
/// that a misspelt `sslmode` cannot turn verification off.
const SETTINGS: &[(&str, Option<&str>)] = &[
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("password_file", None),
    ("passfile", Some("PGPASSFILE")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("target_session_attrs", None),
    ("connect_timeout", None),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
    ("application_name", Some("PGAPPNAME")),
    ("options", None),
];

/// Settings that providers add for other clients, or that ask for what the ledger does anyway.
const IGNORED: &[&str] = &[
    "pgbouncer=true",
    "supa=base-pooler.x",
    "gssencmode=disable",
    "gssencmode=prefer",
    "requiressl=0",
    "ssl_min_protocol_version=TLSv1.2",
    "sslcertmode=allow",
    "sslnegotiation=postgres",
    "sslsni=1",
];

/// Settings of libpq that the ledger lacks. Their names are no secret, so a refusal gives them.
/// A setting that can demand a safer connection is also refused as an environment variable.
const UNSUPPORTED: &[(&str, Option<&str>)] = &[
    ("gssencmode", Some("PGGSSENCMODE")),
    ("krbsrvname", None),
    ("load_balance_hosts", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", None),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslsni", None),
];

const MALFORMED: &str = "the URL is malformed (percent-encode the password)";
const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const NO_HOST: &str = "the URL names no host: write postgres://USER@HOST/DATABASE, or name the \
    folder of a Unix socket, as in ?host=/var/run/postgresql";

pub struct Host {
    /// A name, an address, or the folder of a Unix socket.
    pub name: String,
    /// The `hostaddr` setting. The ledger connects to this address, and verifies the name.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub tls: Tls,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

/// The servers that a URL names, and how to log in to them.
pub struct Target {
    /// There is at least one host.
    pub hosts: Vec<Host>,
    /// The driver's settings. The host and the password are added for each connection.
    pub config: Config,
    pub connect_timeout: Duration,
    /// `target_session_attrs` is `read-write`, so a read-only server is passed over.
    pub needs_writes: bool,
    /// A session sets this once it finds that a pooler in transaction mode is in between.
    pub is_pooled: Arc<AtomicBool>,
    settings: Settings,
}

impl Target {
    pub fn parse(location: &Location) -> anyhow::Result<Self> {
        let settings = Settings::parse(location.path())?;
        let mut config = Config::new();
        let user = match settings.get("user") {
            Some(user) => user.to_owned(),
            None => whoami::username().context("name a user: postgres://USER@HOST/DATABASE")?,
        };
        config.user(user);
        config.application_name(settings.get("application_name").unwrap_or("idempotency-ledger"));
        if let Some(name) = settings.get("dbname") {
            config.dbname(name);
        }
        if let Some(options) = settings.get("options") {
            config.options(options);
        }
        config.channel_binding(match settings.keyword("channel_binding").as_deref() {
            None | Some("prefer") => ChannelBinding::Prefer,
            Some("disable") => ChannelBinding::Disable,
            Some("require") => ChannelBinding::Require,
            Some(_) => bail!("channel_binding is disable, prefer or require"),
        });
        config.keepalives(settings.number::<u8>("keepalives")? != Some(0));
        if let Some(idle) = settings.seconds("keepalives_idle")? {
            config.keepalives_idle(idle);
        }
        if let Some(interval) = settings.seconds("keepalives_interval")? {
            config.keepalives_interval(interval);
        }
        if let Some(count) = settings.positive("keepalives_count")? {
            config.keepalives_retries(count);
        }
        if let Some(millis) = settings.positive("tcp_user_timeout")? {
            config.tcp_user_timeout(Duration::from_millis(millis.into()));
        }
        let needs_writes = match settings.keyword("target_session_attrs").as_deref() {
            None | Some("any" | "primary") => false,
            Some("read-write") => true,
            Some(_) => {
                bail!("target_session_attrs is read-write, primary or any: the ledger writes")
            }
        };
        Ok(Self {
            hosts: settings.hosts()?,
            config,
            connect_timeout: settings.seconds("connect_timeout")?.unwrap_or(CONNECT_TIMEOUT),
            needs_writes,
            is_pooled: Arc::default(),
            settings,
        })
    }

    pub fn password(&self, host: &Host) -> anyhow::Result<Option<String>> {
        if let Some(file) = self.settings.get("password_file") {
            return read_password(file).map(Some);
        }
        if let Some(password) = self.settings.get("password") {
            return Ok(Some(password.into()));
        }
        let user = self.config.get_user().unwrap_or_default();
        let database = self.config.get_dbname().unwrap_or(user);
        let port = host.port.to_string();
        let look_up =
            |name| passfile::look_up(self.settings.get("passfile"), [name, &port, database, user]);
        // In libpq's password file, `localhost` also stands for a Unix socket.
        match look_up(&host.name) {
            None if host.is_socket() => Ok(look_up("localhost")),
            password => Ok(password),
        }
    }
}

pub struct Settings(HashMap<&'static str, String>);

impl Settings {
    /// Reads what follows `postgres://`.
    fn parse(url: &str) -> anyhow::Result<Self> {
        let (rest, query) = url.split_once('?').unwrap_or((url, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        ensure!(!database.contains('@'), MALFORMED);
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (names, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
        ensure!(ports.iter().all(|it| it.bytes().all(|byte| byte.is_ascii_digit())), MALFORMED);

        let mut given = HashMap::new();
        let (names, ports) = (names.join(","), ports.join(","));
        let parts = [("user", user), ("password", password), ("dbname", database)];
        for (name, value) in parts.into_iter().chain([("host", &*names), ("port", &*ports)]) {
            given.insert(name, decode(value)?);
        }
        // `PGOPTIONS` and each `options` are joined, since any of them may set the `search_path`.
        let mut options = Vec::new();
        if let Ok(value) = std::env::var("PGOPTIONS") {
            options.push(value);
        }
        for (name, value) in location::settings(query)? {
            let name = name.trim().to_ascii_lowercase();
            if is_ignored(&name, &value) {
                continue;
            }
            // libpq accepts this spelling for compatibility with JDBC URLs.
            if name == "ssl" && value == "true" {
                given.insert("sslmode", "require".into());
                continue;
            }
            let Some((known, _)) = SETTINGS.iter().find(|(known, _)| *known == name) else {
                ensure!(
                    !UNSUPPORTED.iter().any(|(unsupported, _)| *unsupported == name),
                    "the ledger lacks libpq's {name}"
                );
                let known: Vec<_> = SETTINGS.iter().map(|(name, _)| *name).collect();
                bail!("the URL has an unknown setting; the known ones are: {}", known.join(" "));
            };
            if *known == "options" {
                options.push(value);
            } else {
                given.insert(known, value);
            }
        }
        given.insert("options", options.join(" "));
        given.retain(|_, value| !value.is_empty());
        ensure!(
            !(given.contains_key("password") && given.contains_key("password_file")),
            "the URL has both a password and a password_file"
        );
        for (name, variable) in SETTINGS {
            if let Some(value) = variable.and_then(from_environment) {
                given.entry(name).or_insert(value);
            }
        }
        for (name, variable) in UNSUPPORTED {
            if let Some(variable) = variable
                && from_environment(variable).is_some_and(|value| !is_ignored(name, &value))
            {
                bail!(
                    "{variable} is set, but the ledger lacks libpq's {name}: unset it, and give \
                     the connection's settings in the URL"
                );
            }
        }
        Ok(Self(given))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Reads a setting whose value is a keyword, in lower case.
    pub fn keyword(&self, name: &str) -> Option<String> {
        self.get(name).map(|word| word.trim().to_ascii_lowercase())
    }

    fn number<T: FromStr>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let Some(text) = self.get(name) else { return Ok(None) };
        match text.trim().parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => bail!("{name} is not a number"),
        }
    }

    /// Reads a number for which 0 means the default, as it does to libpq.
    fn positive(&self, name: &str) -> anyhow::Result<Option<u32>> {
        Ok(self.number(name)?.filter(|number| *number > 0))
    }

    fn seconds(&self, name: &str) -> anyhow::Result<Option<Duration>> {
        Ok(self.positive(name)?.map(|seconds| Duration::from_secs(seconds.into())))
    }

    fn hosts(&self) -> anyhow::Result<Vec<Host>> {
        let list =
            |name| -> Vec<_> { self.get(name).unwrap_or("").split(',').map(str::trim).collect() };
        let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = names.len().max(addresses.len());
        let fits = |list: &[&str]| list.len() == count || list == [""];
        ensure!(
            fits(&names) && fits(&addresses) && (ports.len() == 1 || ports.len() == count),
            "host, hostaddr and port list different numbers of servers"
        );
        let mut hosts = Vec::with_capacity(count);
        for index in 0..count {
            let port = match entry(&ports, index) {
                Some(text) => text.parse().ok().context(MALFORMED)?,
                None => DEFAULT_PORT,
            };
            let address = match entry(&addresses, index) {
                Some(text) => Some(text.parse().ok().context("hostaddr is not an IP address")?),
                None => None,
            };
            let name = entry(&names, index).or(entry(&addresses, index)).context(NO_HOST)?;
            let tls = Tls::new(self, is_local(name, address))?;
            hosts.push(Host { name: name.to_owned(), address, port, tls });
        }
        Ok(hosts)
    }
}

/// Returns one server's entry in a list, unless it is empty. A single entry applies to every server.
fn entry<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    let text = if list.len() == 1 { list[0] } else { list[index] };
    if text.is_empty() { None } else { Some(text) }
}

fn is_ignored(name: &str, value: &str) -> bool {
    let setting = format!("{name}={}", value.trim());
    IGNORED.iter().any(|ignored| ignored.eq_ignore_ascii_case(&setting))
}

fn from_environment(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

/// Whether a host is a socket or loopback. Its name is not looked up, since the answer can change.
fn is_local(name: &str, address: Option<IpAddr>) -> bool {
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    let has_local_name = name.starts_with('/')
        || name.trim_end_matches('.').eq_ignore_ascii_case("localhost")
        || name.parse().is_ok_and(is_loopback);
    has_local_name && address.is_none_or(is_loopback)
}

/// Splits `host`, `host:port`, `[v6]` or `[v6]:port`.
fn split_port(text: &str) -> (&str, &str) {
    match text.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => text.trim().split_once(':').unwrap_or((text, "")),
    }
}
