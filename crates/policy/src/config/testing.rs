//! Configurations and requests for the policy's unit tests.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Config, Role, Settings, parse, warnings};
use crate::http::Headers;
use crate::peer::{CertificateName, Peer};
use crate::route::{Match, Route};

pub fn env(name: &str) -> Option<String> {
    (name == "SECRET").then(|| "from-env\n".into())
}

/// Compiles `document`, which may leave out its ledger.
pub fn compile(mut document: Value) -> Result<Config, Vec<String>> {
    document.as_object_mut().unwrap().entry("ledger").or_insert(json!({"cluster": "ledger"}));
    match parse(document.to_string().as_bytes(), &env) {
        Ok(Role::Filter(config)) => Ok(config),
        Ok(Role::Gate) => panic!("not a filter"),
        Err(mistakes) => Err(mistakes.iter().map(ToString::to_string).collect()),
    }
}

/// The places that `check` warns of in `document`, which must be valid and may leave out its
/// ledger.
pub fn warned_of(mut document: Value) -> Vec<String> {
    compile(document.clone()).unwrap();
    document.as_object_mut().unwrap().entry("ledger").or_insert(json!({"cluster": "ledger"}));
    let found = warnings(document.to_string().as_bytes(), &env);
    found.into_iter().map(|warning| warning.path).collect()
}

pub fn route(config: &Config, method: &str, path: &str) -> Route {
    match config.find_route(method.as_bytes(), b"api.example.com", path.as_bytes()) {
        Match::Protected(route) => route,
        other => panic!("{method} {path}: {other:?}"),
    }
}

pub fn settings(defaults: Value) -> Rc<Settings> {
    route(&compile(json!({"defaults": defaults})).unwrap(), "POST", "/").settings
}

pub fn headers(pairs: &[(&str, &str)]) -> Headers {
    pairs.iter().copied().collect()
}

/// `content` as `gzip` writes it at the time `mtime`.
pub fn gzipped(content: &[u8], mtime: u32) -> Vec<u8> {
    let mut encoder = flate2::GzBuilder::new().mtime(mtime).write(Vec::new(), Default::default());
    std::io::Write::write_all(&mut encoder, content).unwrap();
    encoder.finish().unwrap()
}

pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

pub const ISS: &str = "claim:iss";
pub const SUB: &str = "claim:sub";

/// A peer that is described by names and values. The names are `claim:NAME`, `certificate:uri`,
/// `certificate:dns`, `certificate:subject`, `address` (with a port), and those of attributes.
#[derive(Default)]
pub struct Attributes {
    values: Headers,
    arrival_time: Option<SystemTime>,
    /// Each name that has been asked for.
    pub asked: RefCell<Vec<String>>,
}

impl Attributes {
    pub fn new(values: &[(&str, &str)]) -> Self {
        Self { values: headers(values), ..Self::default() }
    }

    /// The peer of a request that came this many seconds after 1970.
    pub fn at(seconds: u64) -> Self {
        Self { arrival_time: Some(UNIX_EPOCH + Duration::from_secs(seconds)), ..Self::default() }
    }
}

impl Peer for Attributes {
    fn claim(&self, _: &str, name: &str) -> Option<Vec<u8>> {
        self.attribute(&format!("claim:{name}"))
    }

    fn certificate_name(&self) -> Option<CertificateName> {
        self.asked.borrow_mut().push("certificate".into());
        let get = |name| self.values.get(name).map(<[u8]>::to_vec);
        let uri = get("certificate:uri").map(CertificateName::Uri);
        let dns = get("certificate:dns").map(CertificateName::Dns);
        uri.or(dns).or(get("certificate:subject").map(CertificateName::Subject))
    }

    fn address(&self) -> Option<IpAddr> {
        let text = String::from_utf8(self.attribute("address")?).ok()?;
        text.parse::<SocketAddr>().ok().map(|socket| socket.ip())
    }

    fn arrival_time(&self) -> Option<SystemTime> {
        self.arrival_time
    }

    fn attribute(&self, name: &str) -> Option<Vec<u8>> {
        self.asked.borrow_mut().push(name.to_owned());
        self.values.get(name).map(<[u8]>::to_vec)
    }
}
