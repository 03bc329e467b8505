//! The JSON Web Key Set, which is read again from time to time and when a token names a new key.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use engine::Call;
use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header};
use policy::headers::Headers;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::calls;
use crate::client::{Origin, Pool};

const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// Tokens that name unknown keys cause no more than one read in this time.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// How long the last keys stay in use while none can be read. One of them may have been revoked.
const MAX_AGE: Duration = Duration::from_secs(3600);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;

pub struct Keys {
    set: watch::Sender<Arc<KeySet>>,
    is_wanted: Notify,
}

pub struct KeySet {
    pub keys: Vec<Key>,
    /// Whether the latest read succeeded.
    pub is_current: bool,
    tried_at: Instant,
}

#[derive(Clone)]
pub struct Key {
    pub decoding: DecodingKey,
    id: Option<String>,
    algorithm: Option<KeyAlgorithm>,
}

enum Source {
    File(PathBuf),
    Url(Rc<Pool>, Call),
}

impl Keys {
    /// A file must be usable now. A server may be down, and tokens then get 503 until it is back.
    pub async fn start(place: &str) -> anyhow::Result<Arc<Self>> {
        let source = Source::new(place)?;
        let set = match (source.read().await, &source) {
            (Ok(keys), _) => KeySet::new(keys, true),
            (Err(error), Source::File(_)) => return Err(error),
            (Err(error), Source::Url(..)) => {
                warn(&error);
                KeySet::new(Vec::new(), false)
            }
        };
        let keys = Arc::new(Self { set: watch::Sender::new(set), is_wanted: Notify::new() });
        tokio::task::spawn_local(Arc::clone(&keys).follow(source));
        Ok(keys)
    }

    pub fn current(&self) -> Arc<KeySet> {
        Arc::clone(&self.set.borrow())
    }

    /// The keys after another read, unless the last one was a moment ago.
    pub async fn refreshed(&self) -> Arc<KeySet> {
        let mut set = self.set.subscribe();
        if set.borrow_and_update().tried_at.elapsed() >= MIN_INTERVAL {
            self.is_wanted.notify_one();
            let _ = set.changed().await;
        }
        self.current()
    }

    async fn follow(self: Arc<Self>, source: Source) {
        let mut read_at = Instant::now();
        loop {
            let _ = timeout(REFRESH_INTERVAL, self.is_wanted.notified()).await;
            let last = self.current();
            if last.tried_at.elapsed() < MIN_INTERVAL {
                continue;
            }
            let set = match source.read().await {
                Ok(keys) => {
                    read_at = Instant::now();
                    KeySet::new(keys, true)
                }
                Err(error) => {
                    if last.is_current {
                        warn(&error);
                    }
                    let is_recent = read_at.elapsed() < MAX_AGE;
                    KeySet::new(if is_recent { last.keys.clone() } else { Vec::new() }, false)
                }
            };
            self.set.send_replace(set);
        }
    }
}

fn warn(error: &anyhow::Error) {
    tracing::warn!(error = format!("{error:#}"), "cannot read --jwks");
}

impl KeySet {
    fn new(keys: Vec<Key>, is_current: bool) -> Arc<Self> {
        Arc::new(Self { keys, is_current, tried_at: Instant::now() })
    }
}

impl Key {
    /// Returns `None` for a key that is not for signatures, or is of a kind that is not supported.
    fn parse(key: &Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(key.clone()).ok()?;
        if jwk.common.public_key_use == Some(PublicKeyUse::Encryption) {
            return None;
        }
        let decoding = DecodingKey::from_jwk(&jwk).ok()?;
        Some(Self { decoding, id: jwk.common.key_id, algorithm: jwk.common.key_algorithm })
    }

    /// Whether it may have signed a token with this header. The family must match, or a public key
    /// could be taken for an HMAC's secret.
    pub fn fits(&self, header: &Header) -> bool {
        let ids = self.id.as_ref().zip(header.kid.as_ref());
        self.decoding.family() == header.alg.family()
            && self.algorithm.is_none_or(|algorithm| algorithm == header.alg.into())
            && ids.is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl Source {
    fn new(place: &str) -> anyhow::Result<Self> {
        if !place.contains("://") {
            return Ok(Self::File(place.into()));
        }
        let (origin, path) = Origin::parse(place)?;
        let host = origin.authority().as_str();
        let call = Call {
            cluster: String::new(),
            headers: Headers::from_iter([
                (":method", "GET"),
                (":path", &path),
                (":authority", host),
            ]),
            body: Default::default(),
            trailers: Headers::default(),
            timeout: FETCH_TIMEOUT,
        };
        Ok(Self::Url(Pool::for_service(origin.into()), call))
    }

    async fn read(&self) -> anyhow::Result<Vec<Key>> {
        let mut json = Vec::new();
        match self {
            Self::File(path) => {
                let file = tokio::fs::File::open(path).await;
                let file = file.with_context(|| format!("cannot open {}", path.display()))?;
                file.take(MAX_BYTES as u64 + 1).read_to_end(&mut json).await?;
            }
            Self::Url(pool, call) => {
                let fetched = calls::fetch(pool, call.clone(), MAX_BYTES).await;
                let (head, body) = fetched.map_err(|failure| anyhow!("{failure}"))?;
                let status: u16 = head.number(":status").unwrap_or_default();
                ensure!(status == 200, "its server answered with status {status}");
                json = body.into();
            }
        }
        ensure!(json.len() <= MAX_BYTES, "it has more than 1 MiB");
        let text = str::from_utf8(&json).context("it is not UTF-8")?.trim_start_matches('\u{feff}');
        let set: Value = serde_json::from_str(text).context("it is not JSON")?;
        let keys = set["keys"].as_array().context("it has no list `keys`, as a key set has")?;
        let keys: Vec<_> = keys.iter().filter_map(Key::parse).collect();
        ensure!(!keys.is_empty(), "it has no RSA, EC, Ed25519 or HMAC key for signatures");
        Ok(keys)
    }
}
