//! A response that comes in pieces is whole for its clients exactly if it was whole for its proxy.
//! Even a part of it is the backend's bytes, and goes only to the request's own caller.

use super::{Verdict, ensure};
use crate::history::{Answer, History, LOOKED_UP};

pub fn check(history: &History) -> Verdict {
    for (id, request) in history.requests.iter().enumerate() {
        let key = request.intent.key;
        if let Some((_, Answer::Fresh(got) | Answer::Replay(got))) = &request.answer
            && let Some(source) = got.source().filter(|_| !got.headers.contains(LOOKED_UP))
        {
            let first = &history.requests[source];
            let was_whole = first.streamed.is_none() || first.received_whole || got.status == 204;
            ensure!(was_whole, key, "request {id} took the broken response to {source} for whole");
        }

        let Some(reading) = &request.reading else { continue };
        let source = reading.got.source().expect("only a backend's response comes in pieces");
        let first = &history.requests[source];
        let own = request.repeats(first) && request.has_caller_of(first);
        ensure!(own, key, "request {id} got a part of the response to request {source}");
        let sent = first.execution.as_ref().expect("it has a response");
        let intact = sent.body.starts_with(&reading.got.body);
        ensure!(intact, key, "request {id} got bytes that the backend did not send");
        let has_cause = !reading.is_broken || first.streamed.is_some_and(|it| it.broke_off);
        ensure!(has_cause, key, "the response to request {id} was broken off without cause");
    }
    Ok(())
}
