//! What keeps one caller's request from being taken for another's, beyond the record's id.

use std::time::Duration;

use prost::Message;

/// Digests of whatever may name the caller and is not in the record's id. The ledger compares them
/// byte for byte with those of the request that won the record.
///
/// This encoding is part of the wire format and of the stored format.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct CallerDigest {
    /// Of the headers and claims that name a user, a tenant or a further credential. It is empty
    /// for a request that has none, and is compared all the same.
    #[prost(bytes = "vec", tag = "1")]
    pub names: Vec<u8>,
    /// Of a webhook's signature headers, and empty if it has none. A duplicate gets the stored
    /// headers and body only if it has the same signature as the first delivery.
    #[prost(bytes = "vec", optional, tag = "2")]
    pub signature: Option<Vec<u8>>,
    /// Of a webhook's `Authorization`. It is compared only if both deliveries have one.
    #[prost(bytes = "vec", optional, tag = "3")]
    pub authorization: Option<Vec<u8>>,
    /// The request's fingerprint without its cookies, if any went into it.
    #[prost(bytes = "vec", optional, tag = "4")]
    pub without_cookies: Option<Vec<u8>>,
}

impl CallerDigest {
    /// Whether this is a webhook's delivery that has no signature, and so may read no response.
    pub fn is_unsigned(&self) -> bool {
        self.signature.as_ref().is_some_and(Vec::is_empty)
    }
}

/// Names a request in a way that a renewed credential does not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardHash(pub [u8; 32]);

/// A second reservation, which only one live record can hold at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub hash: GuardHash,
    /// How long the record will last once it is completed. The guard must outlast that too.
    pub ttl: Duration,
}

/// How a request differs from the one that its key belongs to, although it asks for the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    /// Its credential leads to another record than the one that holds its guard.
    Credential,
    /// A header or claim that names the caller has another value.
    Names,
    /// Only its cookies differ.
    Cookies,
}
