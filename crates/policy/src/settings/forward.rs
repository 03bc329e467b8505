//! The settings under `forward`.

use std::time::Duration;

use super::scalar::{self, parsed};
use super::shape::{DAY, duration, settings};
use crate::forward::{ForwardHeaders, HeaderSource};

settings! {
    /// How a request reaches the backend.
    #[derive(PartialEq, Eq)]
    pub struct Forward {
        /// The cluster that the filter calls for [detached
        /// forwarding](how-it-works.md#detached-or-inline). Without it, requests are forwarded
        /// inline.
        cluster: Option<String> = (Optional(&Text(scalar::cluster)), Unset),

        /// Headers to set on the filter's own call and on its lookups: `{"NAME": "property:A/B"}`
        /// for an Envoy attribute that is a string, or `{"NAME": "ip"}` for the client's address.
        /// The client's header of that name, also with `_` for `-`, never goes on those calls. No
        /// header is set for a value that is absent, is over 8 KiB, is not UTF-8, has a control
        /// character, or has white space at either end.
        #[serde(default)]
        headers: ForwardHeaders = (
            Map {
                name: scalar::forwarded_header,
                value: &Optional(&Text(parsed::<HeaderSource>)),
                max: 32,
            },
            Unset
        ),

        /// How long the filter's own call may take. Past it the outcome is unknown.
        #[serde(deserialize_with = "scalar::deserialize_duration")]
        timeout: Duration = (duration(1, DAY), Default(r#""60s""#)),

        /// The header in which the backend gets the key. Set it if there is [a Go proxy behind the
        /// filter](backend.md#proxies-behind-the-filter).
        key_header: Option<String> = (
            Optional(&Text(scalar::key_header)),
            Computed("The client's header")
        ),
    }
}

impl Forward {
    /// Whether the filter makes the call itself. Otherwise the request goes on inline.
    pub fn is_detached(&self) -> bool {
        self.cluster.is_some()
    }
}
