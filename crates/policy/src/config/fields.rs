//! The outline of a configuration: where each group of settings stands in the document.

use super::presets;
use crate::path;
use crate::route::HostPattern;
use crate::settings::scalar::{self, parsed};
use crate::settings::shape::Absent::{Computed, Default, Required, Unset};
use crate::settings::shape::Shape::{Choice, List, Object, Text};
use crate::settings::shape::{Field, list, settings};
use crate::settings::{Ledger, Limits, Settings};

/// The top level of a filter instance's configuration.
pub const DOCUMENT: &[Field] = &[
    Field {
        name: "$schema",
        shape: Text(scalar::name),
        absent: Unset,
        about: "Where an editor finds the schema. The filter ignores it.",
    },
    Field {
        name: "role",
        shape: Choice(&["filter", "gate"]),
        absent: Default(r#""filter""#),
        about: "What this instance does. `{\"role\": \"gate\"}` is the whole configuration of [a \
            gate](placements.md#the-gate).",
    },
    Field {
        name: "ledger",
        shape: Object(&[Ledger::FIELDS]),
        absent: Required(r#"add "ledger": {"cluster": "NAME"}"#),
        about: "How the filter reaches the ledger.",
    },
    Field {
        name: "hold",
        shape: Choice(&["envoy", "gate"]),
        absent: Default(r#""envoy""#),
        about: "What keeps the headers from the backend while the body is read. `\"envoy\"` \
            needs `allow_on_headers_stop_iteration: true`. `\"gate\"` needs [a second \
            instance](placements.md#the-gate) right after this one, and is for an Istio \
            WasmPlugin, which cannot set that flag.",
    },
    Field {
        name: "limits",
        shape: Object(&[Limits::FIELDS]),
        absent: Unset,
        about: "What one Envoy worker takes on before it answers 503.",
    },
    Field {
        name: "defaults",
        shape: Object(LAYER),
        absent: Unset,
        about: "The settings that every route starts from.",
    },
    Field {
        name: "routes",
        shape: List {
            item: &Object(&[Selector::FIELDS, PRESET, Settings::FIELDS]),
            min: 1,
            max: 4096,
        },
        absent: Computed("Every path"),
        about: "The protected paths: see [Routes](#routes).",
    },
];

/// What `defaults` holds and a route may override.
pub const LAYER: &[&[Field]] = &[PRESET, Settings::FIELDS];

const PRESET: &[Field] = &[Field {
    name: "preset",
    shape: Choice(&presets::NAMES),
    absent: Unset,
    about: "One of the [presets](presets.md). What is written beside it wins.",
}];

settings! {
    /// The members of a route that choose its requests.
    pub struct Selector {
        /// A template of at most 32 segments and 1,024 bytes. `{id}` is one segment, and may have
        /// text around it, as in `{id}:cancel` or `orders.{format}`. A final `{*rest}` is zero or
        /// more segments.
        path: path::Template = (
            Text(parsed::<path::Template>),
            Required(r#"add one such as "/orders/{id}", or "/{*rest}" for every path"#)
        ),

        /// Names such as `api.example.com`, or `*.example.com` for every name below it. A request's
        /// letter case, port and final dot are ignored.
        #[serde(default)]
        hosts: Vec<HostPattern> = (list(&Text(parsed::<HostPattern>), 1), Computed("Every host")),

        /// `false` makes the route an exclusion: for the `methods` that it lists itself, or else
        /// for all.
        enabled: bool = (Flag, Default("true")),
    }
}
