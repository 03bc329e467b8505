//! The sizes that both sides agree on. The filter stays inside them; the ledger refuses past them.

use std::time::Duration;

/// Operations in one batch.
pub const MAX_BATCH_ITEMS: usize = 512;

/// A sender stops adding to a batch, or a reply, at this size. The first item always goes in.
pub const BATCH_TARGET_BYTES: usize = 4 << 20;

/// The body of one stored response.
pub const MAX_BODY_BYTES: usize = 16 << 20;

/// The headers of one stored response. Past 1,024 or 1 MiB, Envoy takes none from a Wasm filter.
pub const MAX_HEADERS: usize = 512;
pub const MAX_HEADER_BYTES: usize = 256 << 10;

/// One encoded stored response: the largest body, and room for its headers.
pub const MAX_PAYLOAD_BYTES: usize = MAX_BODY_BYTES + MAX_HEADER_BYTES;

/// One encoded batch or reply: just under the target, and then the largest item. Envoy buffers at
/// most 32 MiB of a call's reply.
pub const MAX_BATCH_BYTES: usize = BATCH_TARGET_BYTES + MAX_PAYLOAD_BYTES + (1 << 20);

pub const MAX_NAMESPACE_BYTES: usize = 64;

/// A SHA-512 digest. It also bounds each part of a caller's digest.
pub const MAX_FINGERPRINT_BYTES: usize = 64;

/// A route, request id or cause.
pub const MAX_NOTE_BYTES: usize = 256;

/// The labels of one record, and the name and the value of each.
pub const MAX_LABELS: usize = 4;
pub const MAX_LABEL_NAME_BYTES: usize = 32;
pub const MAX_LABEL_BYTES: usize = 128;

/// A lease or a lifetime.
pub const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 24 * 60 * 60);
