//! What keeps a web page of another site, and other people's text, from acting through a browser.

use std::net::IpAddr;

use axum::http::header::{
    ACCEPT_LANGUAGE, CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName};

use super::problem::{Code, Problem};

/// The console runs only its own files, calls only its own origin, and may not be framed. Trusted
/// types make the browser refuse every way of turning a text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// These go on every answer of the admin listener.
pub const HEADERS: [(HeaderName, &str); 5] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CACHE_CONTROL, "no-store"),
    (REFERRER_POLICY, "no-referrer"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

/// Refuses a call that a page of another origin may have made. A token is not enough for that: the
/// routes may be open, or a proxy in front may add the token to each call of a signed-in browser.
///
/// A browser sends `X-Requested-With` to another origin only after a CORS preflight, which the ledger
/// never grants. `Origin` is not compared with `Host`, because a proxy in front may rewrite that.
pub fn check_origin(headers: &HeaderMap) -> Result<(), Problem> {
    let site = headers.get("sec-fetch-site");
    let is_from_a_page = headers.contains_key(ORIGIN)
        || site.is_some_and(|site| site == "cross-site" || site == "same-site");
    if is_from_a_page && !headers.contains_key("x-requested-with") {
        let detail = "a call from a web page needs the header X-Requested-With";
        return Err(Problem::new(Code::Forbidden, detail));
    }
    Ok(())
}

/// For routes that need no token: refuses a browser that has come by a host name. Any site can point
/// its own name at the ledger (DNS rebinding), and its page is then of the ledger's origin.
///
/// HTTP/2 has no `Host`. A browser speaks it only over TLS, where the certificate vouches for the name.
pub fn check_host(headers: &HeaderMap) -> Result<(), Problem> {
    if is_from_a_browser(headers) && headers.get(HOST).is_some_and(|it| !is_fixed(it.as_bytes())) {
        let detail = "without a token, a browser may call only an IP address or localhost";
        return Err(Problem::new(Code::Forbidden, detail));
    }
    Ok(())
}

/// A page can remove none of these headers. Its `GET` over plain HTTP has only `Accept-Language`.
/// Node's `fetch` sends that as well, but with `Sec-Fetch-Mode` and no `Sec-Fetch-Site`, as no page can.
fn is_from_a_browser(headers: &HeaderMap) -> bool {
    headers.contains_key(ORIGIN)
        || headers.contains_key("sec-fetch-site")
        || (headers.contains_key(ACCEPT_LANGUAGE) && !headers.contains_key("sec-fetch-mode"))
}

/// Whether no other site's DNS can decide where `host` leads.
fn is_fixed(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}
