//! What a host knows about the sender of a request, besides the request itself.
//!
//! Invariant: the bytes that a [`Peer`] returns go into record ids and digests, so they are a
//! stored format. Hosts that share a ledger must return the same ones. `tests/envoy/peer.rs` has
//! vectors.

pub mod claim;

use std::net::IpAddr;
use std::time::SystemTime;

/// The sender of one request. A method is called only when a setting needs its answer, so a host
/// should do the work then and not before. An empty value counts as an absent one.
pub trait Peer {
    /// A top-level claim of the JWT that the host has verified. `provider` is `scope.jwt.metadata`.
    ///
    /// | JSON | Bytes |
    /// |---|---|
    /// | A string | Its UTF-8, without quotes or escapes |
    /// | A number | The 8 bytes of an IEEE 754 double, little-endian |
    /// | `true`, `false` | The byte 1, the byte 0 |
    /// | `null` | The claim is absent |
    /// | An object | The *pairs* of each member's name and value, in any order |
    /// | A list | The *pairs* of each item and an empty text, in order |
    ///
    /// Pairs are written as their count, then the length of each of their texts, and then each text
    /// with a zero byte after it. The count and the lengths are 4 bytes each, little-endian.
    fn claim(&self, provider: &str, name: &str) -> Option<Vec<u8>>;

    /// The same claim, in a form that does not depend on the order of members or items.
    ///
    /// It differs only for an object or a list. That is written as its count and then its pairs,
    /// sorted by their bytes, where a pair is each of its two texts after that text's length. The
    /// texts are themselves in this form, down to a depth of 8.
    fn sorted_claim(&self, provider: &str, name: &str) -> Option<Vec<u8>> {
        self.claim(provider, name).map(claim::sorted)
    }

    /// Why the host could not verify the request's JWT. Envoy refuses such a request itself.
    fn token_failure(&self) -> Option<TokenFailure> {
        None
    }

    /// The name in the client certificate that the host has verified.
    fn certificate_name(&self) -> Option<CertificateName>;

    /// The client's address, which is not that of a load balancer that the host trusts.
    fn address(&self) -> Option<IpAddr>;

    /// When the request reached the host.
    fn arrival_time(&self) -> Option<SystemTime>;

    /// The value of `property:NAME`. The host alone gives these names a meaning. A value of a JSON
    /// type has the bytes that [`Self::claim`] describes.
    fn attribute(&self, name: &str) -> Option<Vec<u8>>;
}

/// Why a request's JWT is not verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenFailure {
    /// The text completes the sentence "It did not run, because ...".
    Invalid(&'static str),
    /// The keys that would tell cannot be had.
    NoKeys,
}

/// The first of these that a certificate has. Unlike the certificate, it outlasts a rotation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CertificateName {
    /// The first URI among the subject alternative names, as the certificate spells it.
    Uri(Vec<u8>),
    /// The first DNS name among them, as the certificate spells it.
    Dns(Vec<u8>),
    /// The subject as RFC 2253 writes it, such as `CN=cart\, east`.
    Subject(Vec<u8>),
}

/// A sender about whom nothing is known.
pub struct Unknown;

impl Peer for Unknown {
    fn claim(&self, _: &str, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn certificate_name(&self) -> Option<CertificateName> {
        None
    }

    fn address(&self) -> Option<IpAddr> {
        None
    }

    fn arrival_time(&self) -> Option<SystemTime> {
        None
    }

    fn attribute(&self, _: &str) -> Option<Vec<u8>> {
        None
    }
}
