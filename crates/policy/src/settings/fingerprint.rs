//! The settings under `fingerprint`.

use serde::{Deserialize, Deserializer};

use super::scalar::{self, parsed};
use super::shape::{HEADER_NAMES, Shape, list, settings};
use crate::json::{Pointer, Pointers};

const NAMES: Shape = list(&Shape::Text(scalar::name_pattern), 0);

/// Cookies that change between attempts and name nobody: those against CSRF, and those of analytics
/// and load balancers.
const PASSING_COOKIES: &str = r#"[
    "csrf", "csrftoken", "csrf_token", "csrf-token", "_csrf", "_xsrf", "XSRF-TOKEN", "__Host-csrf*", "_gorilla_csrf",
    "__RequestVerificationToken*", ".AspNetCore.Antiforgery.*",
    "next-auth.csrf-token", "__Host-next-auth.csrf-token", "authjs.csrf-token", "__Host-authjs.csrf-token",
    "_ga", "_ga_*", "_gid", "_gat", "_gat_*", "_gac_*", "_gcl_*", "__utm*", "_fbp", "_fbc", "_hj*", "_clck", "_clsk",
    "_uetsid", "_uetvid", "_pk_*", "ajs_anonymous_id", "ph_phc_*", "__hstc", "__hssc", "__hssrc", "hubspotutk", "_dd_s",
    "__cf_bm", "_cfuvid", "AWSALB", "AWSALBCORS", "AWSALBTG", "AWSALBTGCORS", "__stripe_mid", "__stripe_sid"
]"#;

const CSRF_FIELDS: &str = r#"[
    "csrf", "csrf_token", "csrfmiddlewaretoken", "_csrf", "_csrf_token", "_xsrf", "_token", "_wpnonce",
    "authenticity_token", "__RequestVerificationToken"
]"#;

settings! {
    /// What a retry must share with the first request. The `Default` compares nothing, which is
    /// what `"fingerprint": false` means.
    #[derive(Default)]
    pub struct FingerprintSettings {
        /// Compares the host name, without letter case, port or final dot.
        host: bool = (Flag, Default("true")),

        /// Compares the real path. `%6F` equals `o`, but letter case and slashes count. With
        /// `false`, `/orders/2/refunds` can get the answer to `/orders/1/refunds`.
        path: bool = (Flag, Default("true")),

        /// Compares the query, in the same way as a form.
        query: bool = (Flag, Default("true")),

        /// Compares the media type, content encoding and body. The whole body is buffered. Reading
        /// it by meaning takes working memory in proportion, for one request at a time.
        body: bool = (Flag, Default("true")),

        /// Request headers to compare. Repeated lines equal one line joined by `, `.
        headers: Vec<String> = (HEADER_NAMES, Default("[]")),

        /// JSON pointers to values that may change or be absent, such as `"/sent_at"`. No
        /// wildcards. An ignored array element must still be there.
        ignore_json: Pointers = (list(&Text(parsed::<Pointer>), 0), Default("[]")),

        /// Fields of a form or multipart body that may change or be absent. Letter case is ignored,
        /// and a final `*` matches any ending. Your list replaces this one.
        ignore_form: Vec<String> = (NAMES, Default(CSRF_FIELDS)),

        /// Under which scopes [cookies are compared](callers.md#cookies).
        cookies: Cookies = (Choice(&["auto", "always"]), Default(r#""always""#)),

        /// Cookies that may change or be absent, written as in `ignore_form`. The default has those
        /// of CSRF checks, analytics and load balancers, and your list replaces it. Never list a
        /// session cookie.
        ignore_cookies: Vec<String> = (NAMES, Default(PASSING_COOKIES)),

        /// Reads a gzip request by its content, for the key too, so it equals the same request
        /// uncompressed. Content over `max_request_bytes` gets 413, and no more than that is
        /// unpacked. The backend gets the original bytes.
        decode: bool = (Flag, Default("true")),

        /// Larger JSON is compared by its bytes, unless `ignore_json` or `echo_json` is set. Larger
        /// content of any type is hashed with BLAKE3. Parsing a megabyte [stalls a
        /// worker](evidence.md#large-bodies).
        max_parsed_bytes: usize = (Size { min: 1024, max: 1 << 30 }, Default("65536")),

        /// The hash function. `"sha512"` stores 32 bytes more for each record.
        algorithm: Algorithm = (Choice(&["sha256", "sha512"]), Default(r#""sha256""#)),
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    #[default]
    Sha256,
    Sha512,
}

/// Under which scopes cookies are compared.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cookies {
    /// Only under a scope that names no credential.
    #[default]
    Auto,
    /// Also under a credential, which an application may give to all its visitors.
    Always,
}

impl FingerprintSettings {
    pub fn reads_body(&self) -> bool {
        self.body
    }

    pub(crate) fn compares_anything(&self) -> bool {
        self.host || self.path || self.query || self.body || !self.headers.is_empty()
    }

    pub(crate) fn deserialize_switch<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut settings = match serde_json::Value::deserialize(from)? {
            serde_json::Value::Bool(false) => Self::default(),
            object => serde_json::from_value(object).map_err(serde::de::Error::custom)?,
        };
        // Reordering the list in the configuration must not change any fingerprint.
        settings.headers.sort();
        settings.headers.dedup();
        Ok(settings)
    }
}
