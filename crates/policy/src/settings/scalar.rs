//! Single values as people write them, checked and put in their clean form.

use std::time::Duration;

use ledger_protocol::RecordId;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Compared;
use crate::mistake::{Fault, nearest};
use crate::names::{header_name, made_of};
use crate::own_headers::{ATTEMPT, REPLAYED, is_per_hop};
use crate::problem_code::Code;

/// Reads an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

const MAX_HEADER_VALUE_BYTES: usize = 1024;
const SIZE_UNITS: [(&str, u64); 3] = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

pub(crate) fn text(value: &Value) -> Result<&str, Fault> {
    value.as_str().map(str::trim).ok_or_else(|| Fault::new("is not text", "write it in quotes"))
}

/// Accepts the text that `T` can be made from.
pub(crate) fn parsed<T: TryFrom<String, Error = Fault>>(text: &str) -> Result<String, Fault> {
    T::try_from(text.to_owned()).map(|_| text.to_owned())
}

pub(crate) fn name(text: &str) -> Result<String, Fault> {
    if text.is_empty() || text.chars().any(char::is_control) {
        return Err(Fault::new("is empty or holds a control character", "give a name on one line"));
    }
    Ok(text.to_owned())
}

pub(crate) fn cluster(text: &str) -> Result<String, Fault> {
    if text.starts_with("http://") || text.starts_with("https://") {
        return Err(Fault::new("is a URL", "give the name of an Envoy cluster that leads there"));
    }
    name(text)
}

pub(crate) fn authority(text: &str) -> Result<String, Fault> {
    if !text.is_empty() && !made_of(text, b"-._:[]") {
        return Err(Fault::new(
            "is not a host",
            "write HOST or HOST:PORT, without a scheme or path",
        ));
    }
    Ok(text.to_owned())
}

pub(crate) fn namespace(text: &str) -> Result<String, Fault> {
    RecordId::check_namespace(text)
        .map(|()| text.to_owned())
        .map_err(|rule| Fault::new("is not a namespace", rule.to_string()))
}

/// Accepts a name, or the start of one and then `*`.
pub(crate) fn name_pattern(text: &str) -> Result<String, Fault> {
    if text.strip_suffix('*').unwrap_or(text).contains('*') {
        return Err(Fault::new("has a `*` before its end", r#"write one such as "x-limit-*""#));
    }
    name(text)
}

pub(crate) fn header_pattern(text: &str) -> Result<String, Fault> {
    header_name(&name_pattern(text)?.replace('*', "-")).map(|_| text.to_ascii_lowercase())
}

/// An item of `scope.compare`, in one spelling, so that the layers can tell when they mean the
/// same.
pub(crate) fn compared(text: &str) -> Result<String, Fault> {
    let (kind, name) = text.split_once(':').unwrap_or((text, ""));
    let (kind, name) = (kind.trim().to_ascii_lowercase(), name.trim());
    Ok(match Compared::try_from(text.to_owned())? {
        Compared::Header(pattern) => format!("header:{pattern}"),
        _ if name.is_empty() => kind,
        _ => format!("{kind}:{name}"),
    })
}

/// The name of a response header that the configuration may set.
pub(crate) fn settable_header(text: &str) -> Result<String, Fault> {
    let name = header_name(text)?;
    if name == "content-type" {
        return Err(Fault::new("belongs to the body", "for refusals, set `errors.content_type`"));
    }
    if is_per_hop(&name) || ["content-encoding", REPLAYED].contains(&name.as_str()) {
        return Err(Fault::new("is set only by Envoy or the filter", "remove it"));
    }
    Ok(name)
}

/// The name of a request header that may carry the key to the backend.
pub(crate) fn key_header(text: &str) -> Result<String, Fault> {
    const TAKEN: [&str; 7] = [
        "host",
        "authorization",
        "cookie",
        "expect",
        "content-type",
        "content-encoding",
        "x-request-id",
    ];
    let name = header_name(text)?;
    if is_per_hop(&name) || name.starts_with("x-envoy-") || TAKEN.contains(&name.as_str()) {
        let fix = r#"choose a name of your own, such as "Request-Key""#;
        return Err(Fault::new("is a header that has another meaning", fix));
    }
    Ok(name)
}

/// The name of a request header that `forward.headers` may set.
pub(crate) fn forwarded_header(text: &str) -> Result<String, Fault> {
    const TAKEN: [&str; 6] =
        ["host", "expect", "content-type", "content-encoding", ATTEMPT, REPLAYED];
    let name = header_name(text)?;
    if is_per_hop(&name) || name.starts_with("x-envoy-") || TAKEN.contains(&name.as_str()) {
        let fix = r#"choose a name of your own, such as "X-User""#;
        return Err(Fault::new("is a header that has another meaning", fix));
    }
    Ok(name)
}

pub(crate) fn header_value(value: &Value) -> Result<String, Fault> {
    let text = match (value, whole(value)) {
        (Value::Bool(flag), _) => flag.to_string(),
        (Value::Number(_), Some(number)) => number.to_string(),
        _ => text(value)?.to_owned(),
    };
    if text.len() > MAX_HEADER_VALUE_BYTES || !text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    {
        let fix = format!("write at most {MAX_HEADER_VALUE_BYTES} printable ASCII characters");
        return Err(Fault::new("is not a header value", fix));
    }
    Ok(text)
}

pub(crate) fn problem_code(text: &str) -> Result<String, Fault> {
    choice(&text.into(), &Code::ALL.map(Code::name)).map(str::to_owned)
}

pub(crate) fn choice(value: &Value, words: &[&'static str]) -> Result<&'static str, Fault> {
    let written = text(value).unwrap_or_default();
    words.iter().copied().find(|word| word.eq_ignore_ascii_case(written)).ok_or_else(|| {
        let fix = match nearest(written, words) {
            Some(word) => format!("did you mean \"{word}\"?"),
            None => format!("write one of \"{}\"", words.join("\", \"")),
        };
        Fault::new("is not a known value", fix)
    })
}

pub(crate) fn inline_secret(text: &str) -> Result<&str, Fault> {
    let around = |(open, close)| text.starts_with(open) && text.ends_with(close);
    if [("${", "}"), ("$(", ")"), ("{{", "}}")].into_iter().any(around) {
        let fix = "name the variable in the setting that ends in `_env`";
        return Err(Fault::new("is a placeholder, which nothing here fills in", fix));
    }
    secret(text)
}

fn secret(text: &str) -> Result<&str, Fault> {
    if text.chars().any(char::is_control) {
        return Err(Fault::new("the secret holds a control character", "keep it on one line"));
    }
    Ok(text)
}

pub(crate) fn secret_from(variable: &str, env: Env) -> Result<String, Fault> {
    if !made_of(variable, b"_") {
        let fix = "give the variable's name alone, such as \"LEDGER_TOKEN\"";
        return Err(Fault::new("is not the name of an environment variable", fix));
    }
    let value = env(variable).unwrap_or_default();
    if value.trim().is_empty() {
        // Anything else may be the secret itself, pasted into the wrong field.
        let looks_like_a_name = !variable.contains(char::is_lowercase)
            && (variable.contains('_') || !variable.contains(char::is_numeric));
        let shown = if looks_like_a_name { variable } else { "that it names" };
        return Err(Fault::new(
            format!("the environment variable {shown} is unset or empty"),
            "pass it in with vm_config.environment_variables (Istio: vmConfig.env)",
        ));
    }
    secret(value.trim()).map(str::to_owned)
}

pub(crate) fn duration(value: &Value, min: Duration, max: Duration) -> Result<&str, Fault> {
    let written = text(value).unwrap_or_default();
    // The library would read "30M" as 30 months.
    if written.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(Fault::new("has the unclear unit M", r#"write "m" for minutes, or use "d""#));
    }
    let duration = humantime::parse_duration(written).map_err(|_| {
        Fault::new(
            "is not a duration",
            r#"write it with a lower-case unit, such as "500ms", "30s", "24h" or "7d""#,
        )
    })?;
    if !(min..=max).contains(&duration) {
        return Err(out_of_range(&duration_text(min), &duration_text(max)));
    }
    Ok(written)
}

/// Writes a value in the largest unit that divides it.
pub fn duration_text(duration: Duration) -> String {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("s", 1000)];
    in_largest_unit(duration.as_millis().try_into().unwrap_or(u64::MAX), units, "ms")
}

/// Writes a value in the largest unit that divides it.
pub fn size_text(bytes: u64) -> String {
    in_largest_unit(bytes, SIZE_UNITS, "")
}

fn in_largest_unit(amount: u64, units: [(&str, u64); 3], smallest: &str) -> String {
    let fits = |(_, size): &(&str, u64)| amount >= *size && amount.is_multiple_of(*size);
    let (unit, size) = units.into_iter().find(fits).unwrap_or((smallest, 1));
    format!("{}{unit}", amount / size)
}

pub(crate) fn deserialize_duration<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Duration, D::Error> {
    humantime::parse_duration(&String::deserialize(from)?).map_err(serde::de::Error::custom)
}

/// A whole number. Istio sends every number as a float, and templates often quote them.
pub(crate) fn whole(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| text(value).ok()?.parse().ok())?;
    if number >= 0.0 && number.fract() == 0.0 { Some(number as u64) } else { None }
}

pub(crate) fn count(value: &Value, min: u64, max: u64) -> Result<u64, Fault> {
    let fix = format!("write a whole number from {min} to {max}");
    let count = whole(value).ok_or_else(|| Fault::new("is not a count", &fix))?;
    if !(min..=max).contains(&count) {
        return Err(Fault::new("is out of range", fix));
    }
    Ok(count)
}

pub(crate) fn size(value: &Value, min: u64, max: u64) -> Result<u64, Fault> {
    let with_unit = |(unit, size): (&str, u64)| {
        let written = text(value).ok()?.to_ascii_lowercase();
        // Kubernetes leaves out the B.
        let unit = unit.trim_end_matches('B').to_ascii_lowercase();
        let amount = written.strip_suffix('b').unwrap_or(&written).strip_suffix(&unit)?;
        Some(amount.trim().parse::<u64>().ok()?.saturating_mul(size))
    };
    let bytes = whole(value).or_else(|| SIZE_UNITS.into_iter().find_map(with_unit));
    let bytes = bytes.ok_or_else(|| {
        Fault::new("is not a size", r#"write a number of bytes, or text such as "64KiB" or "2MiB""#)
    })?;
    if !(min..=max).contains(&bytes) {
        return Err(out_of_range(&size_text(min), &size_text(max)));
    }
    Ok(bytes)
}

fn out_of_range(min: &str, max: &str) -> Fault {
    Fault::new("is out of range", format!("write a value from {min} to {max}"))
}

pub(crate) fn deserialize_optional_duration<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    #[derive(Deserialize)]
    struct Given(#[serde(deserialize_with = "deserialize_duration")] Duration);
    Ok(Option::deserialize(from)?.map(|Given(duration)| duration))
}
