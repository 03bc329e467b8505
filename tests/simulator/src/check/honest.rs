//! Nobody is turned away without cause. A request is refused as another caller's, or as in flight,
//! only while a record stands in its way: its own, or one with which it shares a guard.
//!
//! So two callers with the same plain key both run, a guard is free once its record is gone, and a
//! retry with unchanged credentials is never taken for another caller.

use ledger_core::record::State;

use super::{Verdict, ensure};
use crate::caller::Guard;
use crate::history::{Answer, History, Key, Ms, Request, Version};

pub fn check(history: &History) -> Verdict {
    for (id, request) in history.requests.iter().enumerate() {
        let Some((at, Answer::Problem(code))) = &request.answer else { continue };
        let key = request.intent.key;
        let own = || versions_met(history, key, request, *at);
        match code.as_str() {
            "other-caller" => {
                let is_another_callers = |it: Version| {
                    let holder = &history.requests[it.request];
                    request.repeats(holder) && !request.has_caller_of(holder)
                };
                if own().any(is_another_callers) {
                    continue;
                }
                // A holder that is still in flight may yet end in a 401.
                let is_held = rivals(history, request, *at).any(|it| it.is_settled_by(*at));
                ensure!(is_held, key, "request {id} got other-caller, with nobody in its way");
                let is_retry = retries_a_standing_run(history, request, *at);
                ensure!(!is_retry, key, "request {id} got other-caller for its own record");
            }
            "in-flight" => {
                let is_reserved = |it: Version| matches!(it.record.state, State::Reserved(_));
                let is_held = own().chain(rivals(history, request, *at)).any(is_reserved);
                ensure!(is_held, key, "request {id} got in-flight, with nobody in its way");
            }
            _ => {}
        }
    }
    Ok(())
}

/// The versions of a record that stood at some time while `request` waited for its answer.
fn versions_met<'a>(
    history: &'a History,
    key: Key,
    request: &'a Request,
    answered_at: Ms,
) -> impl Iterator<Item = Version<'a>> {
    history.versions(key).filter(move |it| it.from <= answered_at && request.sent_at <= it.until)
}

/// The same for the other records that may have held the guard of `request`. A record that a ledger
/// without guards wrote does not say which guard is its own, so it holds any guard that names it.
fn rivals<'a>(
    history: &'a History,
    request: &'a Request,
    answered_at: Ms,
) -> impl Iterator<Item = Version<'a>> {
    let guard = Guard::of(request);
    let keys = history.keys_sharing(guard).into_iter().filter(|key| *key != request.intent.key);
    keys.flat_map(move |key| versions_met(history, key, request, answered_at)).filter(move |it| {
        let names_no_guard = it.record.reservation().is_some_and(|it| it.guard.is_none());
        names_no_guard || Guard::of(&history.requests[it.request]) == guard
    })
}

/// Whether its record has stood ever since an earlier try ran under it.
fn retries_a_standing_run(history: &History, request: &Request, answered_at: Ms) -> bool {
    let key = request.intent.key;
    let mut forwards = history.requests_for(key).filter_map(|(_, earlier)| earlier.protected());
    forwards.any(|it| it.at < request.sent_at && history.stood(key, it.at, answered_at))
}
