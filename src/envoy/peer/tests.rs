use super::*;

/// Attributes by their path, with `/` between its steps.
struct Given<'a>(&'a [(&'a str, &'a [u8])]);

impl Properties for Given<'_> {
    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        let (_, value) = self.0.iter().find(|(name, _)| *name == path.join("/"))?;
        Some(value.to_vec())
    }
}

#[test]
fn a_certificate_is_known_by_its_first_name() {
    let name = |attributes: &[(&str, &[u8])]| EnvoyPeer(&Given(attributes)).certificate_name();
    let (mtls, plain) = (("connection/mtls", &[1][..]), ("connection/mtls", &[0][..]));
    let uri = ("connection/uri_san_peer_certificate", &b"spiffe://a"[..]);
    let dns = ("connection/dns_san_peer_certificate", &b"a.example"[..]);
    let subject = ("connection/subject_peer_certificate", &b"CN=a"[..]);
    assert_eq!(name(&[mtls, uri, dns, subject]), Some(CertificateName::Uri(uri.1.into())));
    assert_eq!(name(&[mtls, dns, subject]), Some(CertificateName::Dns(dns.1.into())));
    assert_eq!(name(&[mtls, subject]), Some(CertificateName::Subject(subject.1.into())));
    assert_eq!(name(&[plain, uri]), None);

    let principal = "filter_state/io.istio.peer_principal";
    assert_eq!(name(&[plain, (principal, uri.1)]), Some(CertificateName::Uri(uri.1.into())));
    assert_eq!(name(&[plain, (principal, b"unknown")]), None);
}

#[test]
fn an_address_loses_its_port() {
    let of = |text: &str| EnvoyPeer(&Given(&[("source/address", text.as_bytes())])).address();
    assert_eq!(of("10.0.0.1:5000"), "10.0.0.1".parse().ok());
    assert_eq!(of("[2001:db8::1]:443"), "2001:db8::1".parse().ok());
    assert_eq!(of("/run/envoy.sock"), None);
}
