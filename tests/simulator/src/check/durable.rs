//! A response is acknowledged before the client has all of it, and from then on a retry finds it.

use ledger_protocol::{Failure, Outcome};

use super::{Verdict, ensure};
use crate::history::{Answer, History, Ms, Request, RequestId, Verb};

/// More than the headers of any response here.
const HEADER_BYTES: usize = 200;
const WITHOUT_BODY: Verb = Verb::Complete { with_body: false };

pub fn check(history: &History) -> Verdict {
    for (id, request) in history.requests.iter().enumerate() {
        let key = request.intent.key;
        if request.protected().is_none() {
            continue;
        }
        if let Some((at, Answer::Fresh(_) | Answer::Problem(_))) = request.answer {
            ensure!(waited(request, at), key, "request {id} was answered before its write");
        }
        if let Some(response) = request.execution.as_ref().filter(|it| request.policy.stores(it))
            && request.received_whole
        {
            let sent = request.response_expiry().is_some();
            let crashed = history.workers[request.worker].crashed;
            ensure!(sent || crashed, key, "the response to request {id} never reached a ledger");
            let once = request.charged <= response.body.len() + HEADER_BYTES;
            ensure!(once, key, "the response to request {id} is charged more than once");
            let no_room =
                response.body.len() > request.policy.max_response_bytes || met_full(request);
            ensure!(no_room || !request.asked(WITHOUT_BODY), key, "request {id} lost its body");
        }
        let Some((from, until)) = request.completed_at().zip(request.response_expiry()) else {
            continue;
        };
        let until = until.min(history.deleted_at(key, request.sent_at).unwrap_or(Ms::MAX));
        for (retry_id, retry) in history.requests_for(key).filter(|(_, it)| it.sent_at > from) {
            if let Some((_, answer)) = retry.answer.as_ref().filter(|(at, _)| *at < until) {
                let found = finds(retry, answer, id, request)
                    || repeats_own_failure(history, retry_id, answer);
                ensure!(found, key, "request {retry_id} missed the stored response of {id}");
            }
        }
    }
    Ok(())
}

/// The client's last byte waits for the ledger, for at most `ledger.timeout`, if Envoy can hold it.
pub(super) fn waited(request: &Request, answered_at: Ms) -> bool {
    let acknowledged = request.heard.iter().any(|(at, verb, outcome)| {
        *at <= answered_at
            && !matches!(verb, Verb::Reserve | Verb::Renew | Verb::Confirm)
            && matches!(outcome, Outcome::Done | Outcome::NotOwner)
    });
    let timeout = request.policy.ledger_timeout;
    acknowledged
        || request.unpausable_end
        || request.witnessed.is_some_and(|(at, _)| at + timeout <= answered_at)
}

/// The router's later try is told how an earlier try at the same request has ended.
fn repeats_own_failure(history: &History, id: RequestId, answer: &Answer) -> bool {
    matches!(answer, Answer::Problem(code) if code == "backend-failed")
        && history.tries_with(id).any(|(other, it)| other != id && it.protected().is_some())
}

fn met_full(request: &Request) -> bool {
    let mut outcomes = request.heard.iter().map(|(.., outcome)| outcome);
    outcomes.any(|outcome| matches!(outcome, Outcome::Failed { failure: Failure::Full, .. }))
}

fn finds(retry: &Request, answer: &Answer, first_id: RequestId, first: &Request) -> bool {
    match answer {
        Answer::None => true,
        Answer::Replay(replay) => replay.source() == Some(first_id),
        Answer::Fresh(_) => retry.protected().is_none(),
        Answer::Problem(code) => match code.as_str() {
            "ledger-unavailable" | "overloaded" => true,
            "fingerprint-mismatch" => !retry.repeats(first),
            "other-caller" => !retry.has_caller_of(first),
            _ if !retry.has_caller_of(first) => false,
            "duplicate" => retry.policy.conflict,
            "response-not-stored" => first.asked(WITHOUT_BODY),
            _ => false,
        },
    }
}
