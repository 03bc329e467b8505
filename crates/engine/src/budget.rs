//! A worker's limits on requests and buffered bytes, and each caller's share of them. Charges are
//! returned on drop, so no path through the engine can leak one.
//!
//! Invariant: a caller takes more only while it holds at most [`SHARE_FACTOR`] times what is left. One
//! caller alone therefore stops at seven eighths, and as the rest runs out, the more that a caller
//! holds the sooner it is refused.
//!
//! What would be lost for good may go further past the limit than what a retry can get again:
//!
//! | Bytes of | May take a worker to | Past that |
//! |---|---|---|
//! | A request | `limits.max_buffered_bytes` | It is refused |
//! | A replay | Twice that | It is refused |
//! | A response that waits for its readers | [`READER_FACTOR`] times that | The slowest are dropped |
//! | A first response | [`RESPONSE_FACTOR`] times that | It is delivered, and not stored |

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use policy::config::Limits;
use policy::peer::Peer;
use policy::scope::Scope;

use crate::stats::Usage;

const SHARE_FACTOR: usize = 7;
const REPLAY_FACTOR: usize = 2;
const READER_FACTOR: usize = 4;
const RESPONSE_FACTOR: usize = 8;
/// The most by which responses may exceed the limit, since Envoy gives a VM 1 GiB of memory in all.
const MAX_EXCESS_BYTES: usize = 512 << 20;
/// An upload this old may lose its room to a caller that holds no more.
const SLOW_UPLOAD: Duration = Duration::from_secs(1);

pub(super) struct Budget {
    meter: Rc<Meter>,
    accounts: BTreeMap<Vec<u8>, Account>,
}

struct Meter {
    limits: Usage,
    used: Cell<Usage>,
    /// The bytes by which callers are over their largest share, as responses may be. They count
    /// only against those callers.
    overdraft: Cell<usize>,
}

/// What one caller holds.
#[derive(Clone)]
pub struct Account(Rc<Holding>);

struct Holding {
    meter: Rc<Meter>,
    used: Cell<Usage>,
    /// Many people may stand behind this caller.
    shared: bool,
}

/// Bytes held by the filter or on its behalf, or one request's place. A place is kept until the
/// ledger has acknowledged the last write. That is what bounds the queue of writes: it refuses new
/// requests rather than dropping the results of old ones.
pub struct Charge {
    account: Account,
    used: Usage,
}

impl Budget {
    pub fn new(limits: &Limits) -> Self {
        let limits = Usage { requests: limits.max_requests, bytes: limits.max_buffered_bytes };
        let meter = Meter { limits, used: Cell::default(), overdraft: Cell::new(0) };
        Self { meter: Rc::new(meter), accounts: BTreeMap::new() }
    }

    /// Callers without a scope are told apart by their address.
    pub fn account(&mut self, scope: &Scope, peer: &dyn Peer) -> Account {
        let mut name = scope.as_bytes().to_vec();
        if scope.is_empty()
            && let Some(address) = peer.address()
        {
            name = address.to_string().into_bytes();
        }
        let open = || {
            let (meter, shared) = (Rc::clone(&self.meter), scope.is_shared());
            Account(Rc::new(Holding { meter, used: Cell::default(), shared }))
        };
        self.accounts.entry(name).or_insert_with(open).clone()
    }

    pub fn close_empty_accounts(&mut self) {
        self.accounts.retain(|_, account| Rc::strong_count(&account.0) > 1);
    }

    pub fn usage(&self) -> Usage {
        self.meter.used.get()
    }
}

impl Meter {
    /// `factor` times the limit on bytes, as far as a VM has the memory.
    fn ceiling(&self, factor: usize) -> usize {
        let limit = self.limits.bytes;
        limit.saturating_mul(factor).min(limit + MAX_EXCESS_BYTES)
    }
}

impl Account {
    /// A place for one request, and a charge for the `bytes` of its headers.
    pub fn admit(&self, bytes: usize) -> Option<(Charge, Charge)> {
        self.has_room(0, Usage { requests: 1, bytes }).then(|| {
            (
                self.charge(Usage { requests: 1, bytes: 0 }),
                self.charge(Usage { requests: 0, bytes }),
            )
        })
    }

    /// A charge for nothing yet.
    pub fn empty_charge(&self) -> Charge {
        self.charge(Usage::default())
    }

    pub fn hold_response(&self, bytes: usize) -> Option<Charge> {
        self.hold(bytes, self.0.meter.ceiling(RESPONSE_FACTOR))
    }

    pub fn hold_replay(&self, bytes: usize) -> Option<Charge> {
        self.hold(bytes, self.0.meter.ceiling(REPLAY_FACTOR))
    }

    fn hold(&self, bytes: usize, ceiling: usize) -> Option<Charge> {
        let mut charge = self.empty_charge();
        charge.add_below(bytes, ceiling).then_some(charge)
    }

    /// Whether a request that has `own` bytes may take `need` as well.
    pub fn has_room(&self, own: usize, need: Usage) -> bool {
        let (Meter { limits, used, overdraft }, ours) = (&*self.0.meter, self.0.used.get());
        let places = limits.requests.saturating_sub(used.get().requests);
        let bytes = used.get().bytes - (overdraft.get() - self.overdraft());
        (need.requests == 0 || (places > 0 && ours.requests <= SHARE_FACTOR * places))
            && self.fits(own, bytes + need.bytes, limits.bytes)
    }

    /// Whether an upload of this caller, which began `age` ago, must give its room to `other`.
    pub fn yields(&self, age: Duration, other: &Self) -> bool {
        if Rc::ptr_eq(&self.0, &other.0) {
            return self.0.shared && age >= SLOW_UPLOAD;
        }
        let (ours, theirs) = (self.load(), other.load());
        ours >= theirs && (age >= SLOW_UPLOAD || ours > 0.5)
    }

    /// Its part of whichever limit it takes more of.
    pub fn load(&self) -> f64 {
        let (used, limits) = (self.0.used.get(), self.0.meter.limits);
        f64::max(
            used.requests as f64 / limits.requests as f64,
            used.bytes as f64 / limits.bytes as f64,
        )
    }

    /// A request's own bytes are left out of its caller's share, so that the largest body fits.
    fn fits(&self, own: usize, total: usize, ceiling: usize) -> bool {
        let others = self.0.used.get().bytes - own;
        ceiling.checked_sub(total).is_some_and(|left| others <= left.saturating_mul(SHARE_FACTOR))
    }

    fn overdraft(&self) -> usize {
        let share = self.0.meter.limits.bytes / (SHARE_FACTOR + 1) * SHARE_FACTOR;
        self.0.used.get().bytes.saturating_sub(share)
    }

    fn charge(&self, used: Usage) -> Charge {
        self.book(used, usize::saturating_add);
        Charge { account: self.clone(), used }
    }

    fn book(&self, change: Usage, apply: fn(usize, usize) -> usize) {
        let (meter, before) = (&self.0.meter, self.overdraft());
        for used in [&self.0.used, &meter.used] {
            used.update(|it| Usage {
                requests: apply(it.requests, change.requests),
                bytes: apply(it.bytes, change.bytes),
            });
        }
        meter.overdraft.update(|all| all - before + self.overdraft());
    }
}

impl Charge {
    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn bytes(&self) -> usize {
        self.used.bytes
    }

    /// Adds bytes of a request, if they fit.
    #[must_use]
    pub fn add_request(&mut self, bytes: usize) -> bool {
        self.add(bytes, self.account.has_room(self.used.bytes, Usage { requests: 0, bytes }))
    }

    /// Adds bytes of a first response, if they fit.
    #[must_use]
    pub fn add_response(&mut self, bytes: usize) -> bool {
        self.add_below(bytes, self.account.0.meter.ceiling(RESPONSE_FACTOR))
    }

    /// Makes it a charge for this many bytes that wait for their readers, if they fit.
    #[must_use]
    pub(crate) fn resize_backlog(&mut self, bytes: usize) -> bool {
        let Some(freed) = self.used.bytes.checked_sub(bytes) else {
            let ceiling = self.account.0.meter.ceiling(READER_FACTOR);
            return self.add_below(bytes - self.used.bytes, ceiling);
        };
        self.account.book(Usage { requests: 0, bytes: freed }, usize::saturating_sub);
        self.used.bytes = bytes;
        true
    }

    fn add_below(&mut self, bytes: usize, ceiling: usize) -> bool {
        let total = self.account.0.meter.used.get().bytes.saturating_add(bytes);
        self.add(bytes, self.account.fits(self.used.bytes, total, ceiling))
    }

    fn add(&mut self, bytes: usize, fits: bool) -> bool {
        if fits {
            self.account.book(Usage { requests: 0, bytes }, usize::saturating_add);
            self.used.bytes += bytes;
        }
        fits
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.book(self.used, usize::saturating_sub);
    }
}
