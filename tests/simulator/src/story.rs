//! Tells what happened to one key, in order, for whoever has to explain a failure.

use std::collections::BTreeSet;

use ledger_core::record::{Record, State};

use crate::caller::Guard;
use crate::history::{
    Answer, Asked, Author, GuardWrite, History, Key, Ms, Reading, Request, Streamed,
};

/// The records with which `key` shares a guard are part of its story.
pub fn of(history: &History, key: Key) -> String {
    let guards = history.requests_for(key).map(|(_, request)| Guard::of(request));
    let mut keys: BTreeSet<_> = guards.flat_map(|guard| history.keys_sharing(guard)).collect();
    keys.insert(key);
    let (mut legend, mut lines) = (String::new(), Vec::new());
    for (letter, key) in ('A'..).zip(keys) {
        legend += &format!("{letter} is {key:?}\n");
        lines.extend(of_record(history, key).into_iter().map(|(at, text)| (at, letter, text)));
    }
    lines.sort_by_key(|(at, ..)| *at);
    let lines =
        lines.into_iter().map(|(at, letter, text)| format!("{at:>7} ms  {letter}  {text}\n"));
    legend + &lines.collect::<String>()
}

fn of_record(history: &History, key: Key) -> Vec<(Ms, String)> {
    let mut lines = Vec::new();
    for (id, request) in history.requests_for(key) {
        let told = events(history, request).into_iter();
        lines.extend(told.map(|(at, text)| (at, format!("request {id} {text}"))));
    }
    for write in history.writes_to(key) {
        let author = if matches!(write.author, Author::Operator) { "operator" } else { "ledger" };
        lines.push((write.at, format!("{author} writes {}", describe(history, &write.after))));
    }
    let guards = history.guard_writes.values().flatten().filter(|write| write.holder == key);
    for GuardWrite { at, owner, expires_at, .. } in guards {
        lines.push((*at, format!("has its guard, owned by {owner:?}, until {expires_at}")));
    }
    for Asked { worker, about, at, ends_at, answer, .. } in history.lookups_of(key) {
        let text =
            format!("worker {worker} looks up request {about}, and hears {answer} at {ends_at} ms");
        lines.push((*at, text));
    }
    lines
}

fn events(history: &History, request: &Request) -> Vec<(Ms, String)> {
    let Request { worker, intent, policy, first_try, placement, .. } = request;
    let fate = if history.workers[*worker].crashed { ", which will crash" } else { "" };
    let sent = format!(
        "(first try {first_try}, visitor {}, tenant {}, amount {}) goes to worker {worker}{fate}: \
         {placement:?}, {policy:?}",
        intent.visitor, intent.tenant, intent.amount
    );
    let mut events = vec![(request.sent_at, sent)];
    for exchange in &request.exchanges {
        let text = format!("{:?} reaches a ledger: {:?}", exchange.verb, exchange.outcome);
        events.push((exchange.arrived_at, text));
    }
    let heard = request.heard.iter();
    events.extend(heard.map(|(at, verb, outcome)| (*at, format!("hears {outcome:?} to {verb:?}"))));
    let status = request.execution.as_ref().map(|response| response.status);
    events.extend(request.forwarded.map(|it| (it.at, format!("{it:?}; executed: {status:?}"))));
    events.extend(request.witnessed.map(|(at, it)| (at, format!("ends upstream: {it:?}"))));
    if let Some(Streamed { began_at, ended_at, broke_off }) = request.streamed {
        events.push((began_at, "has the headers of its response".into()));
        let text = if broke_off { "has its response cut off" } else { "has all of its response" };
        events.extend(ended_at.map(|at| (at, text.into())));
    }
    events.extend(request.reading.as_ref().map(|Reading { began_at, got, is_broken }| {
        let (source, bytes) = (got.source(), got.body.len());
        let text = format!("begins to read {bytes} bytes of {source:?}; broken: {is_broken}");
        (*began_at, text)
    }));
    events.extend(request.answer.as_ref().map(|(at, answer)| {
        let text = match answer {
            Answer::None => "nothing".into(),
            Answer::Problem(code) => code.clone(),
            Answer::Replay(it) => format!("a replay of {:?}, status {}", it.source(), it.status),
            Answer::Fresh(it) => format!("status {}", it.status),
        };
        (*at, format!("is answered with {text}"))
    }));
    events
}

fn describe(history: &History, record: &Record) -> String {
    let state = match &record.state {
        State::Tombstone => "a tombstone".into(),
        State::Reserved(reservation) => {
            format!("attempt {}, cause {:?}", reservation.attempt, reservation.cause)
        }
        State::Completed { status, payload, .. } => format!("status {status}, {payload:?}"),
    };
    format!("{state}, owned by {:?}, until {}", history.owner(record), record.expires_at)
}
