//! The way between the proxies and the ledgers. Calls travel as their real bytes, each on its own,
//! so any delay also reorders them.

use bytes::Bytes;
use engine::{self, CallEnd};
use idempotency_filter::envoy::CallId;
use ledger_protocol::{Command, Operation, Outcome, wire};
use policy::headers::Headers;

use super::World;
use super::backend::call_end;
use crate::fault::Fault;
use crate::history::{Life, Message, Ms, RequestId, Verb, WorkerId};

/// No call takes this long unless a fault delays it.
const PROMPT: Ms = 40;

pub struct Call {
    worker: WorkerId,
    number: u64,
    askers: Vec<(RequestId, Verb)>,
    /// Its entry in the worker's troubles, which is open until the call ends.
    trouble: usize,
    /// The same in its ledger failures, which is cleared if the ledger does its part.
    failure: usize,
    /// One of its copies has met a failure.
    failed: bool,
    ended: bool,
}

pub enum Ending {
    Outcomes(Vec<Outcome>),
    Garbled(Vec<Outcome>),
    Status(u16),
    Shed,
    Reset,
    NotSent,
}

pub fn decode(batch: Bytes) -> Vec<Operation> {
    let items = wire::read_operations(batch).expect("the engine frames its batches");
    items.into_iter().map(|item| item.expect("the engine sends valid operations")).collect()
}

impl World {
    pub(super) fn call_ledger(&mut self, worker: WorkerId, number: u64, call: engine::Call) {
        let (id, batch) = (self.calls.len(), call.body);
        let askers = decode(batch.clone()).iter().map(|it| self.identify(it)).collect();
        let Life { troubles, ledger_failures, .. } = &mut self.history.workers[worker];
        let (trouble, failure) = (troubles.len(), ledger_failures.len());
        self.calls.push(Call {
            worker,
            number,
            askers,
            trouble,
            failure,
            failed: false,
            ended: false,
        });
        troubles.push((self.now, Ms::MAX));
        ledger_failures.push((self.now, Ms::MAX));
        if self.strikes(Fault::CallNotSent) {
            return self.end_call(id, Ending::NotSent);
        }
        self.end_call_after(id, call.timeout.as_millis() as Ms, Ending::Status(504));
        if self.is_cut_off(worker) || self.strikes(Fault::CallLost) {
            return;
        }
        if self.strikes(Fault::LedgerBusy) {
            self.acquit(id, 1);
            return self.end_call_after(id, 1, Ending::Shed);
        }
        let mut delays = vec![self.latency(Fault::CallDelayed)];
        if self.strikes(Fault::CallDuplicated) {
            delays.push(self.long_delay());
        }
        if self.strikes(Fault::CallReset) {
            delays[0] = self.long_delay();
            self.end_call_after(id, 1, Ending::Reset);
        }
        for delay in delays {
            let batch = batch.clone();
            self.after(delay, move |world| world.arrive(id, batch));
        }
    }

    /// Whose operation this is. Only a reserve says, through the request id.
    pub(super) fn identify(&mut self, operation: &Operation) -> (RequestId, Verb) {
        let (verb, token) = Verb::of(&operation.command);
        if let Command::Reserve(reserve) = &operation.command {
            let id: RequestId = reserve.request_id.parse().expect("the request id is passed on");
            let key = self.history.requests[id].intent.key;
            assert_eq!(*self.history.tokens.entry(token).or_insert(id), id, "a token is reused");
            self.history.requests[id].guard_row = reserve.guard.map(|guard| guard.hash.0);
            self.keys.entry(operation.record.clone()).or_insert(key);
        }
        (self.history.tokens[&token], verb)
    }

    pub(super) fn send_reply(&mut self, call: usize, outcomes: Vec<Outcome>) {
        if self.is_cut_off(self.calls[call].worker) || self.strikes(Fault::ReplyLost) {
            return;
        }
        let garbled = self.strikes(Fault::ReplyGarbled);
        let delay = self.latency(Fault::ReplyDelayed);
        if !garbled && !outcomes.iter().any(|it| matches!(it, Outcome::Failed { .. })) {
            self.acquit(call, delay);
        }
        let ending = if garbled { Ending::Garbled(outcomes) } else { Ending::Outcomes(outcomes) };
        self.end_call_after(call, delay, ending);
    }

    /// A sound reply reaches the proxy after `delay`, whether or not its worker is there to read it.
    fn acquit(&mut self, call: usize, delay: Ms) {
        let Call { worker, failure, failed: false, .. } = self.calls[call] else { return };
        let span = &mut self.history.workers[worker].ledger_failures[failure];
        if self.now + delay < span.0 + PROMPT {
            *span = (0, 0);
        }
    }

    pub(super) fn end_call_after(&mut self, call: usize, delay: Ms, ending: Ending) {
        let Call { worker, failed, .. } = &mut self.calls[call];
        *failed |= matches!(ending, Ending::Garbled(_) | Ending::Reset | Ending::Status(503));
        let worker = *worker;
        self.on(worker, delay, move |world| {
            world.end_call(call, ending);
            world.obey(worker);
        });
    }

    /// Only the first ending of a call reaches the engine.
    fn end_call(&mut self, call: usize, ending: Ending) {
        let Call { worker, number, askers, trouble, failure, ended, .. } = &mut self.calls[call];
        if *ended {
            return;
        }
        *ended = true;
        let (worker, call) = (*worker, CallId::Ledger(*number));
        let failure = &mut self.history.workers[worker].ledger_failures[*failure];
        failure.1 = failure.1.min(self.now);
        let trouble = &mut self.history.workers[worker].troubles[*trouble];
        trouble.1 = self.now;
        let response = |status, body: Vec<u8>| {
            call_end(Message { status, headers: Headers::default(), body: body.into() })
        };
        let end = match ending {
            Ending::Outcomes(outcomes) => {
                let failed = outcomes.iter().any(|it| matches!(it, Outcome::Failed { .. }));
                if !failed && self.now - trouble.0 < PROMPT {
                    *trouble = (0, 0);
                }
                let reply = encode(&outcomes);
                for ((id, verb), outcome) in askers.iter().zip(outcomes) {
                    self.history.requests[*id].heard.push((self.now, *verb, outcome));
                }
                response(200, reply)
            }
            Ending::Garbled(outcomes) => {
                let mut reply = encode(&outcomes);
                reply.truncate(self.dice.below(reply.len()));
                response(200, reply)
            }
            Ending::Status(status) => response(status, Vec::new()),
            Ending::Shed => response(503, br#"{"code":"overloaded"}"#.into()),
            Ending::Reset => CallEnd::Reset,
            Ending::NotSent => CallEnd::NotSent,
        };
        let now = self.clock();
        self.workers[worker].call_ended(call, end, now);
    }

    fn is_cut_off(&self, worker: WorkerId) -> bool {
        self.now < self.proxies[self.workers[worker].proxy].cut_off_until
    }
}

fn encode(outcomes: &[Outcome]) -> Vec<u8> {
    let mut reply = Vec::new();
    for outcome in outcomes {
        wire::put_outcome(&mut reply, outcome);
    }
    reply
}
