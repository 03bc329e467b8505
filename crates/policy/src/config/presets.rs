//! Named sets of ordinary settings, kept in their clean form under `presets/`.
//!
//! Record ids and fingerprints depend on them. A release may change a preset to mend a fault, but
//! the tests pin the ids and fingerprints that each preset gives.

#[cfg(test)]
mod tests;
#[cfg(test)]
mod vectors;

use std::sync::LazyLock;

use super::layers;
use crate::settings::shape::Object;

/// The settings that `strict` puts back to their built-in values, whatever a lower layer says.
const STRICT: [&str; 13] = [
    "release_statuses",
    "wait",
    "key.pattern",
    "scope.required",
    "scope.signed",
    "fingerprint.cookies",
    "fingerprint.decode",
    "fingerprint.max_parsed_bytes",
    "fingerprint.ignore_cookies",
    "fingerprint.ignore_form",
    "drop_headers",
    "replay.decode",
    "errors.codes",
];

/// What all senders of webhooks have in common.
const SENDERS: &str = include_str!("presets/senders.json");

/// What a preset starts from.
#[derive(Clone, Copy)]
enum Family {
    Api,
    Webhook,
}

/// Each preset's name, its family, and what it adds to that.
const PRESETS: [(&str, Family, &str); 11] = [
    ("strict", Family::Api, "{}"),
    ("stripe", Family::Api, include_str!("presets/stripe.json")),
    ("openai", Family::Api, include_str!("presets/openai.json")),
    ("repeatability", Family::Api, include_str!("presets/repeatability.json")),
    ("webhook", Family::Webhook, include_str!("presets/webhook.json")),
    ("github", Family::Webhook, include_str!("presets/github.json")),
    ("stripe-webhook", Family::Webhook, include_str!("presets/stripe-webhook.json")),
    ("standard-webhooks", Family::Webhook, include_str!("presets/standard-webhooks.json")),
    ("slack", Family::Webhook, include_str!("presets/slack.json")),
    ("adyen", Family::Webhook, include_str!("presets/adyen.json")),
    ("twilio", Family::Webhook, include_str!("presets/twilio.json")),
];

pub const NAMES: [&str; PRESETS.len()] = {
    let [a, b, c, d, e, f, g, h, i, j, k] = PRESETS;
    [a.0, b.0, c.0, d.0, e.0, f.0, g.0, h.0, i.0, j.0, k.0]
};

/// The settings of the preset with exactly this name.
pub fn get(name: &str) -> Option<&'static Object> {
    static MERGED: LazyLock<[Object; PRESETS.len()]> = LazyLock::new(|| {
        let read = |file| serde_json::from_str(file).unwrap_or_default();
        PRESETS.map(|(_, family, file)| {
            let mut settings = match family {
                Family::Api => strict(),
                Family::Webhook => read(SENDERS),
            };
            layers::merge(&mut settings, &read(file));
            settings
        })
    });
    let index = NAMES.iter().position(|known| *known == name)?;
    MERGED.get(index)
}

fn strict() -> Object {
    let mut settings = Object::new();
    for name in STRICT {
        if let Some(value) = layers::get(&layers::BUILT_IN, name) {
            layers::set(&mut settings, name, value.clone());
        }
    }
    settings
}
