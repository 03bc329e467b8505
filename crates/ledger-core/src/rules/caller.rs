//! Whether a request is the one that a record was reserved for, and comes from the same caller.
//!
//! Invariant: a request whose caller may be another gets no replay, no lookup and no run. Records
//! and reserves of releases before 0.3.0 have no digest, and are compared by fingerprint alone.

use ledger_protocol::{CallerDigest, Difference, Outcome, Reserve};

use crate::record::Reservation;

/// The answer to a request that has no right to this record.
pub(super) fn refusal(reservation: &Reservation, request: &Reserve) -> Option<Outcome> {
    let digests = reservation.digest.as_ref().zip(request.digest.as_ref());
    if reservation.fingerprint != request.fingerprint {
        let only_cookies_differ = digests.is_some_and(|(first, retry)| {
            without_cookies(first, &reservation.fingerprint)
                == without_cookies(retry, &request.fingerprint)
        });
        if only_cookies_differ {
            return Some(Outcome::OtherCaller(Difference::Cookies));
        }
        return Some(Outcome::Mismatch);
    }
    let (first, retry) = digests?;
    if first.names != retry.names {
        return Some(Outcome::OtherCaller(Difference::Names));
    }
    match (&first.authorization, &retry.authorization) {
        (Some(first), Some(retry)) if first != retry => {
            Some(Outcome::OtherCaller(Difference::Credential))
        }
        _ => None,
    }
}

/// Whether a webhook's duplicate may learn only the status, because nothing shows that it comes
/// from the sender of the first delivery. Anyone may know an event's id.
pub(super) fn gets_status_only(reservation: &Reservation, request: &Reserve) -> bool {
    let (Some(first), Some(retry)) = (&reservation.digest, &request.digest) else { return false };
    retry.is_unsigned() || (retry.signature.is_some() && first.signature != retry.signature)
}

fn without_cookies<'a>(digest: &'a CallerDigest, fingerprint: &'a [u8]) -> &'a [u8] {
    digest.without_cookies.as_deref().unwrap_or(fingerprint)
}
