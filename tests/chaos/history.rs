//! What the backend and the clients saw, on one clock. Nothing here comes from the filter's own
//! account of itself.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use e2e::Response;

use crate::host::{HostId, HostKind};

/// Since the start of the run.
pub type Time = Duration;

pub fn now() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// A digest of a response's own header and its body. No two executions give the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt(pub u64);

impl Receipt {
    pub const HEADER: &str = "x-receipt";

    pub fn of(header: &str, body: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        (header, body).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// How a client names itself and its operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Habit {
    /// One opaque token, and a UUID as the key.
    Steady,
    /// The same, but it renews its token between attempts.
    RenewsOpaqueToken,
    /// It renews a JWT that no proxy verifies, and has a plain key such as `order-7`.
    RenewsJwt,
    /// Another user, with another opaque token, sends the same request under the same plain key.
    SharesKeyWithOpaqueToken,
    /// The same, with JWTs of two subjects.
    SharesKeyWithJwt,
}

impl Habit {
    pub fn renews(self) -> bool {
        matches!(self, Self::RenewsOpaqueToken | Self::RenewsJwt)
    }
}

/// All that happened to one user's key, under all of that user's tokens.
#[derive(Clone, Debug)]
pub struct History {
    /// The number of the operation.
    pub key: u64,
    pub habit: Habit,
    pub executions: Vec<Execution>,
    /// The last with each token is the final pass's, made after every fault had ended.
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug)]
pub struct Execution {
    /// 0 for the client's first token, and 1 for the renewed one.
    pub token: usize,
    pub began: Time,
    pub answered: Time,
    /// `None` if the backend declined with a 401 or a 429, which releases the key.
    pub receipt: Option<Receipt>,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub token: usize,
    pub host: HostId,
    pub sent: Time,
    pub ended: Time,
    pub seen: Seen,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    Fresh(Receipt),
    Replay(Receipt),
    /// A proxy's replay of a response that was still arriving, and so had no length yet.
    Joined(Receipt),
    InFlight,
    /// With the cause that the ledger gives an operator, which only the final pass looks up.
    Unknown(Option<String>),
    NotStored,
    OtherCaller,
    Overloaded,
    /// Any other whole response.
    Status(u16),
    /// The connection was refused or broke.
    Nothing,
    HungUp,
}

impl Seen {
    pub fn of(response: &Response, host: HostKind) -> Self {
        let is_live = host == HostKind::Proxy && response.headers.get("content-length").is_none();
        let header = response.headers.get(Receipt::HEADER).unwrap_or_default();
        match (response.status, response.problem_code().as_deref()) {
            _ if response.is_replay() && is_live => {
                Self::Joined(Receipt::of(header, &response.body))
            }
            _ if response.is_replay() => Self::Replay(Receipt::of(header, &response.body)),
            (201, _) => Self::Fresh(Receipt::of(header, &response.body)),
            (_, Some("in-flight")) => Self::InFlight,
            (_, Some("outcome-unknown")) => Self::Unknown(None),
            (_, Some("response-not-stored")) => Self::NotStored,
            (_, Some("other-caller")) => Self::OtherCaller,
            (_, Some("overloaded")) => Self::Overloaded,
            (status, _) => Self::Status(status),
        }
    }

    pub fn receipt(&self) -> Option<Receipt> {
        match self {
            Self::Fresh(receipt) | Self::Replay(receipt) | Self::Joined(receipt) => Some(*receipt),
            _ => None,
        }
    }

    /// Whether a client would stop retrying.
    pub fn is_final(&self) -> bool {
        self.receipt().is_some()
            || matches!(self, Self::Unknown(_) | Self::NotStored | Self::OtherCaller)
    }
}

/// A fault that may rightly leave an outcome unknown. No other fault may.
#[derive(Clone, Copy, Debug)]
pub struct Blow {
    pub kind: BlowKind,
    pub host: HostId,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlowKind {
    Killed,
    CutFromBackend,
}
