//! Which part of a response completes it for its client.
//!
//! A host must hold that part back until the engine says [`crate::StreamAction::Deliver`], or a
//! client could act on a response that the ledger does not have. It is not always the end of the
//! stream: a client that knows the length stops reading at the last byte.

use policy::headers::Headers;

/// Follows a response's body, as its client will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseEnd {
    /// The bytes still to come, if the headers say.
    remaining: Option<u64>,
}

impl ResponseEnd {
    /// The headers alone complete the response.
    pub(crate) const REACHED: Self = Self { remaining: Some(0) };

    pub fn after(headers: &Headers) -> Self {
        let has_no_body = matches!(headers.number(":status"), Some(204 | 304));
        Self { remaining: if has_no_body { Some(0) } else { headers.number("content-length") } }
    }

    pub fn remaining(self) -> Option<u64> {
        self.remaining
    }

    /// Counts a chunk of the body.
    #[must_use]
    pub fn after_chunk(self, size: usize) -> Self {
        Self { remaining: self.remaining.map(|bytes| bytes.saturating_sub(size as u64)) }
    }

    /// Whether a client that has all that was counted takes the response for whole.
    pub fn is_reached(self) -> bool {
        self.remaining == Some(0)
    }
}
