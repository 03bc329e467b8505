//! The `--store` URL, which shows no credential however it is printed.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

const MASK: &str = "***";

#[derive(Clone)]
pub struct Location(String);

/// Parsing never fails, because a command-line parser would quote the refused value.
impl FromStr for Location {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.trim().to_owned()))
    }
}

impl Location {
    /// Returns the URL with its credentials, for a driver.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Returns the scheme in lower case.
    pub fn scheme(&self) -> String {
        self.0.split(':').next().unwrap_or_default().to_ascii_lowercase()
    }

    /// Returns what follows the scheme and its `//`.
    pub fn path(&self) -> &str {
        let rest = self.0.split_once(':').map_or("", |(_, rest)| rest);
        rest.strip_prefix("//").unwrap_or(rest)
    }

    /// Replaces the URL wherever a driver's message quotes it.
    pub fn mask(&self, message: &str) -> String {
        match self.0.as_str() {
            "" => message.to_owned(),
            url => message.replace(url, &self.to_string()),
        }
    }
}

/// Reads the file that the setting `password_file` names, for each new connection.
#[cfg(any(feature = "mssql", feature = "postgres", feature = "redis"))]
pub fn read_password(file: &str) -> anyhow::Result<String> {
    use anyhow::Context;
    let text = std::fs::read_to_string(file).context("cannot read the password_file")?;
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    anyhow::ensure!(!password.is_empty(), "the password_file is empty");
    Ok(password.to_owned())
}

/// Percent-decodes a part of the URL.
#[cfg(any(feature = "mssql", feature = "postgres", feature = "redis"))]
pub fn decode(part: &str) -> anyhow::Result<String> {
    let text = percent_encoding::percent_decode_str(part).decode_utf8();
    Ok(text.map_err(|_| anyhow::anyhow!("a percent-encoded part of the URL is not UTF-8"))?.into())
}

/// Decodes the settings in a URL's query. A `+` stays a `+`, and is not a space as in an HTML form.
#[cfg(any(feature = "mssql", feature = "postgres"))]
pub fn settings(query: &str) -> anyhow::Result<Vec<(String, String)>> {
    let decode_pair = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok((decode(name)?, decode(value)?))
    };
    query.split('&').filter(|pair| !pair.is_empty()).map(decode_pair).collect()
}

/// This masks the text without parsing it, because a malformed URL can hold a password too.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_word =
            |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"+-".contains(&b));
        let Some((scheme, rest)) = self.0.split_once("://").filter(|(it, _)| is_word(it)) else {
            let plain = matches!(self.scheme().as_str(), "memory" | "sqlite");
            return f.write_str(if plain { &self.0 } else { MASK });
        };
        let (address, settings) = rest.split_at(rest.find(['?', ';', '#']).unwrap_or(rest.len()));
        write!(f, "{scheme}://")?;
        // This `@` may end a password that holds a `?`, or be part of a password in the query.
        if settings.contains('@') {
            return f.write_str(MASK);
        }
        match address.rsplit_once('@') {
            Some((_, host)) => write!(f, "{MASK}@{host}")?,
            None => f.write_str(address)?,
        }
        if settings.is_empty() { Ok(()) } else { write!(f, "?{MASK}") }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
