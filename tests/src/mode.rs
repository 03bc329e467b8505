//! Where the engine runs: at some place in Envoy, or in `idempotency-proxy`.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Forward {
    Inline,
    /// Through an inner listener.
    Detached,
    /// Detached too, from after the router.
    Routed,
    /// Detached too, with no Envoy, and the response streams.
    Proxy,
}

/// Two modes are the shipped files. Two more give `inline.yaml` a part that the Istio chart uses,
/// for the cases that only this part can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mode {
    pub forward: Forward,
    pub has_gate: bool,
}

impl Mode {
    /// `envoy/envoy.yaml`.
    pub const ROUTED: Self = Self { forward: Forward::Routed, has_gate: false };
    /// `envoy/inline.yaml`.
    pub const INLINE: Self = Self { forward: Forward::Inline, has_gate: false };
    /// `envoy/inline.yaml` with a gate.
    pub const INLINE_GATE: Self = Self { forward: Forward::Inline, has_gate: true };
    /// `envoy/inline.yaml` with an inner listener.
    pub const DETACHED: Self = Self { forward: Forward::Detached, has_gate: false };
    /// `idempotency-proxy`, with the settings that `envoy/inline.yaml` gives the filter.
    pub const PROXY: Self = Self { forward: Forward::Proxy, has_gate: false };

    pub fn is_proxy(self) -> bool {
        self.forward == Forward::Proxy
    }

    pub fn is_detached(self) -> bool {
        self.forward != Forward::Inline
    }

    pub fn is_routed(self) -> bool {
        self.forward == Forward::Routed
    }

    /// The shipped file that this mode starts from.
    pub fn file(self) -> &'static str {
        if self.is_routed() { "envoy/envoy.yaml" } else { "envoy/inline.yaml" }
    }
}
