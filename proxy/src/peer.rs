//! What the proxy knows about the sender of a request.

use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use hyper::HeaderMap;
use policy::peer::{CertificateName, Peer, TokenFailure, claim};

use crate::hop::{self, FORWARDED_FOR};
use crate::jwt::Claims;

pub struct Sender<'a> {
    pub headers: &'a HeaderMap,
    pub trusted_hops: usize,
    /// Absent if the request has no bearer token, or the proxy verifies none.
    pub token: Option<Result<Claims, TokenFailure>>,
}

impl Peer for Sender<'_> {
    fn claim(&self, _: &str, name: &str) -> Option<Vec<u8>> {
        claim::encode(self.token.as_ref()?.as_ref().ok()?.get(name)?)
    }

    fn token_failure(&self) -> Option<TokenFailure> {
        self.token.as_ref()?.as_ref().err().copied()
    }

    fn certificate_name(&self) -> Option<CertificateName> {
        None
    }

    /// The last address in the list is the connection's, and each trusted hop has added one before it.
    fn address(&self) -> Option<IpAddr> {
        let text = hop::items(self.headers, FORWARDED_FOR).nth_back(self.trusted_hops)?;
        let text = str::from_utf8(text).ok()?;
        // Some load balancers add the port.
        text.parse().ok().or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip()))
    }

    fn arrival_time(&self) -> Option<SystemTime> {
        Some(SystemTime::now())
    }

    fn attribute(&self, _: &str) -> Option<Vec<u8>> {
        None
    }
}
