//! A retry joins a response only while that is on its way to becoming the stored one, and gets its
//! end no sooner than the first client may. A retry that could join is not refused as in flight.

use super::durable::waited;
use super::{Verdict, ensure};
use crate::history::{Answer, History, Ms, Request, Streamed};

pub fn check(history: &History) -> Verdict {
    for (id, request) in history.requests.iter().enumerate() {
        let key = request.intent.key;
        if let Some((at, source)) = history.joined(id) {
            let first = &history.requests[source];
            ensure!(!request.policy.conflict, key, "request {id} joined against its policy");
            let is_stored = first.execution.as_ref().is_some_and(|it| first.policy.stores(it));
            ensure!(is_stored, key, "request {id} joined a response that is not to be stored");
            let is_owner = at < first.lease_end(at);
            ensure!(is_owner, key, "request {id} joined request {source} after its lease");
            if let Some((at, Answer::Replay(_))) = request.answer {
                ensure!(waited(first, at), key, "request {id} had it all before {source}'s write");
            }
        }
        if let Some((at, Answer::Problem(code))) = &request.answer
            && code == "in-flight"
        {
            let mut others = history.requests_for(key);
            let missed = others.any(|(_, first)| could_join(history, request, first, *at));
            ensure!(!missed, key, "request {id} got in-flight, although it could have joined");
        }
    }
    Ok(())
}

/// Whether the response to `first` was arriving in the retry's own proxy all the while that the retry
/// was there, with nothing in the way of its lease. One that has no body need not be offered.
fn could_join(history: &History, retry: &Request, first: &Request, answered_at: Ms) -> bool {
    let Some(Streamed { began_at, ended_at: Some(ended_at), .. }) = first.streamed else {
        return false;
    };
    let (ours, theirs) = (&history.workers[retry.worker], &history.workers[first.worker]);
    let is_troubled = |&(from, until): &(Ms, Ms)| from <= answered_at && until > first.sent_at;
    began_at < retry.sent_at
        && answered_at < ended_at
        && ours.proxy == theirs.proxy
        && !theirs.troubles.iter().any(is_troubled)
        && retry.repeats(first)
        && retry.has_caller_of(first)
        && !retry.policy.conflict
        && !first.policy.conflict
        && first.keeps_body()
        && first.execution.as_ref().is_some_and(|it| !it.body.is_empty())
}
