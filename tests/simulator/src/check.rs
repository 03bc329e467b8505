//! The promise, one clause to a checker. Each reads only the history, and none calls the rules or
//! the engine to learn what is right.

mod durable;
mod fair;
mod guard_life;
mod harmless;
mod honest;
mod isolation;
mod joined;
mod lease;
mod lookup;
mod once;
mod renewed;
mod replay;
mod settled;
mod stale_owner;
mod streamed;
mod stub;
mod tries;
mod unblocked;

pub use self::unblocked::stranded_as_documented;
use crate::history::{History, Key};

pub struct Violation {
    pub key: Option<Key>,
    pub message: String,
}

type Verdict = Result<(), Violation>;
type Checker = fn(&History) -> Verdict;

const CHECKERS: [(&str, Checker); 18] = [
    ("once", once::check),
    ("renewed", renewed::check),
    ("honest", honest::check),
    ("guard_life", guard_life::check),
    ("replay", replay::check),
    ("durable", durable::check),
    ("isolation", isolation::check),
    ("stale_owner", stale_owner::check),
    ("lease", lease::check),
    ("lookup", lookup::check),
    ("unblocked", unblocked::check),
    ("harmless", harmless::check),
    ("fair", fair::check),
    ("stub", stub::check),
    ("tries", tries::check),
    ("streamed", streamed::check),
    ("joined", joined::check),
    ("settled", settled::check),
];

/// The first violation that each checker finds.
pub fn all(history: &History) -> Vec<(&'static str, Violation)> {
    CHECKERS.iter().filter_map(|(name, check)| Some((*name, check(history).err()?))).collect()
}

/// Returns a violation on `key` from the enclosing checker, unless `holds`.
macro_rules! ensure {
    ($holds:expr, $key:expr, $($message:tt)+) => {
        if !$holds {
            let (key, message) = (Option::from($key), format!($($message)+));
            return Err($crate::check::Violation { key, message });
        }
    };
}
use ensure;
