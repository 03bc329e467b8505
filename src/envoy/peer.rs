//! Envoy's attributes, and the policy's view of a request's sender in terms of them.
//!
//! Invariant: a value keeps the bytes that Envoy gives it, because they go into record ids.

#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use policy::peer::{CertificateName, Peer};

/// The namespace of dynamic metadata in which `jwt_authn` leaves a verified payload.
const JWT_FILTER: &str = "envoy.filters.http.jwt_authn";

/// Envoy's attributes of the current stream, such as `["source", "address"]`.
pub trait Properties {
    /// The attribute as Envoy serialises it, or `None` when it is absent.
    fn property(&self, path: &[&str]) -> Option<Vec<u8>>;

    /// An integer attribute, which Envoy gives as eight little-endian bytes.
    fn number(&self, path: &[&str]) -> Option<u64> {
        self.property(path)?.try_into().ok().map(u64::from_le_bytes)
    }
}

/// The sender of the current stream. Each attribute costs a call out of the VM.
pub(super) struct EnvoyPeer<'a>(pub &'a dyn Properties);

impl EnvoyPeer<'_> {
    /// An attribute that is present and not empty.
    fn get(&self, path: &[&str]) -> Option<Vec<u8>> {
        self.0.property(path).filter(|value| !value.is_empty())
    }
}

impl Peer for EnvoyPeer<'_> {
    /// Each claim is read alone, since Envoy cannot serialise a payload that has a `null` in it.
    fn claim(&self, provider: &str, name: &str) -> Option<Vec<u8>> {
        self.get(&["metadata", "filter_metadata", JWT_FILTER, provider, name])
    }

    fn certificate_name(&self) -> Option<CertificateName> {
        let has_certificate = self.get(&["connection", "mtls"]).is_some_and(|flag| flag != [0]);
        if !has_certificate {
            // An Istio waypoint ends TLS in an earlier listener, which passes on the URI.
            let principal = self.get(&["filter_state", "io.istio.peer_principal"]);
            return principal.filter(|uri| uri.starts_with(b"spiffe://")).map(CertificateName::Uri);
        }
        if let Some(uri) = self.get(&["connection", "uri_san_peer_certificate"]) {
            return Some(CertificateName::Uri(uri));
        }
        if let Some(name) = self.get(&["connection", "dns_san_peer_certificate"]) {
            return Some(CertificateName::Dns(name));
        }
        self.get(&["connection", "subject_peer_certificate"]).map(CertificateName::Subject)
    }

    /// A client on a Unix socket or an internal listener has none.
    fn address(&self) -> Option<IpAddr> {
        let text = String::from_utf8(self.get(&["source", "address"])?).ok()?;
        let socket: SocketAddr = text.parse().ok()?;
        Some(socket.ip())
    }

    fn arrival_time(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_nanos(self.0.number(&["request", "time"])?))
    }

    /// The name is the attribute's path, with `/` between its steps.
    fn attribute(&self, name: &str) -> Option<Vec<u8>> {
        self.get(&name.split('/').collect::<Vec<_>>())
    }
}
