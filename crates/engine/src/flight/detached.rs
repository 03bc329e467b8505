//! A request that the engine sends in a call of its own, which outlives the client.

use std::rc::Rc;
use std::time::Duration;

use policy::deadline;
use policy::problem::Problem;
use policy::reply::{ATTEMPT, Reply};

use super::{Flight, Phase};
use crate::action::{CallEnd, Fate, StreamAction, Time};
use crate::capture::Capture;
use crate::handler::{Context, Step};
use crate::intake::Held;
use crate::report::Topic;
use crate::settle::{self, Settlement};

/// A route's own retries on a failed connection do not see the filter's call. So after a router, a
/// call that has reached no host is made again this often, within the same timeout.
const CALL_REPEATS: u32 = 2;
/// A host may take a shorter timeout for none.
const MIN_TIMEOUT: Duration = Duration::from_millis(1);
const NO_CLUSTER: &str = "forward.cluster is unknown; the request did not run";

/// A call that is out.
pub(super) struct Calling {
    /// It has a copy of the call for as long as that may be repeated.
    held: Held,
    pub client_left: bool,
    repeats_left: u32,
    until: Time,
}

impl Calling {
    pub fn into_held(self) -> Held {
        self.held
    }

    pub fn may_repeat(&self, now: Time) -> bool {
        self.repeats_left > 0 && now + MIN_TIMEOUT <= self.until
    }

    pub fn repeat(mut self, cx: &mut Context<'_>) -> Phase {
        self.repeats_left -= 1;
        self.send(cx)
    }

    fn send(mut self, cx: &mut Context<'_>) -> Phase {
        let call =
            if self.repeats_left > 0 { self.held.call.clone() } else { self.held.call.take() };
        if let Some(mut call) = call {
            call.timeout = self.until.saturating_sub(cx.now);
            deadline::replace(&mut call.headers, call.timeout);
            cx.steps.push(Step::Call(call));
        }
        Phase::Calling(self)
    }
}

impl Flight {
    /// Makes the call for a request that has won its reservation.
    pub(super) fn call(&self, mut held: Held, attempt: u32, cx: &mut Context<'_>) -> Phase {
        if let Some(call) = &mut held.call
            && attempt > 1
        {
            call.headers.push(ATTEMPT, attempt.to_string());
        }
        let repeats_left = if self.arrival.request.is_some() { CALL_REPEATS } else { 0 };
        let until = cx.now + self.settings.forward.timeout;
        Calling { held, client_left: false, repeats_left, until }.send(cx)
    }

    pub(super) fn call_ended(
        &self,
        calling: Calling,
        fate: Fate,
        end: CallEnd,
        cx: &mut Context<'_>,
    ) -> Phase {
        let Calling { held, client_left, .. } = calling;
        let account = held.charge.account().clone();
        drop(held.charge);
        let (settlement, answer) = match end {
            CallEnd::Response { headers, body } => {
                let lost = matches!(fate, Fate::Lost(_));
                let (settlement, body) = match self.judge(fate, &headers, &held.target) {
                    Some(settlement) => (settlement, body),
                    None => Capture::start(&headers, &self.settings, &self.recipient, &account)
                        .whole(body),
                };
                let status = headers.number(":status").unwrap_or_default();
                let stated_length = self.recipient.stated_length(&headers);
                let mut relayed = Reply::relay(status, headers, body);
                relayed.headers.0.extend(stated_length.map(|it| (it.name, it.value)));
                (settlement, if lost { Err(Problem::BACKEND_FAILED) } else { Ok(relayed) })
            }
            failed => (settle::unanswered(fate), Err(failure(&failed, cx))),
        };
        // A later try of the router's is owed this answer. It can only come after an error or once
        // this try is given up, so a success is kept only when that happens.
        let mut keep = false;
        if !matches!(settlement, Settlement::Release) {
            match &answer {
                Ok(reply) if client_left || reply.is_error() => self.keep(reply, cx),
                Ok(_) => keep = true,
                Err(problem) => self.keep(&self.worded(problem), cx),
            }
        }
        let shared = settlement.charge();
        cx.steps.push(Step::Settle(settlement));
        if client_left {
            return Phase::Over;
        }
        let reply = answer.unwrap_or_else(|problem| self.refusal(problem, cx));
        // A stored body is paid for already. Any other is held only while there is room.
        let charge = shared.or_else(|| account.hold_response(reply.body.len()).map(Rc::new));
        match &charge {
            Some(charge) if self.needs_room(&reply) => {
                cx.steps.push(Step::Act(StreamAction::KeepCharge(Rc::clone(charge))));
            }
            None if !reply.is_small() => return cx.early(StreamAction::Reply(reply)),
            _ => {}
        }
        Phase::Replying { reply, until: cx.now + cx.ledger_timeout, keep, _charge: charge }
    }

    /// Keeps an answer for the router's later tries at this request.
    pub(super) fn keep(&self, reply: &Reply, cx: &mut Context<'_>) {
        if let Some((record, request)) = self.record.as_ref().zip(self.arrival.request) {
            cx.kept_replies.keep(record, request, reply);
        }
    }
}

/// The refusal for a call that has ended without a response of the backend's.
fn failure(end: &CallEnd, cx: &mut Context<'_>) -> Problem {
    match end {
        CallEnd::Response { .. } | CallEnd::Reset => Problem::BACKEND_FAILED,
        CallEnd::NotSent => cx.report.misconfigured(NO_CLUSTER, cx.now),
        CallEnd::Misconfigured(cause) => cx.report.misconfigured(cause, cx.now),
        CallEnd::Unreachable(cause) => {
            cx.report.host_failure(cause, cx.now);
            Problem::UNREACHABLE
        }
        CallEnd::NoRoom => {
            let message = format_args!("forward.cluster has no healthy host or no room");
            cx.report.warn(Topic::Overloaded, cx.now, message);
            Problem::OVERLOADED
        }
    }
}
