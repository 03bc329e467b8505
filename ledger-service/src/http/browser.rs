//! What keeps a web page of another site, and other people's text, from acting through a browser.

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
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
