//! One protected request on the HTTP side, from its headers to its client's last byte. Its side of
//! the ledger is a `Claim`. Inputs go in, [`Step`]s come out, and every change of phase is a row of
//! the table in [`Flight::handle`].
//!
//! Invariant: a flight that has asked to reserve ends in a loss, a withdrawal or a settlement.

mod answer;
mod detached;
mod inline;
mod join;
#[cfg(test)]
pub(super) mod tests;

use std::rc::Rc;

use ledger_protocol::RecordId;
use policy::config::Settings;
use policy::declared::Declared;
use policy::headers::Headers;
use policy::problem::Problem;
use policy::replay::Recipient;
use policy::reply::Reply;
use policy::route::Target;

pub(crate) use self::answer::after_loss;
use self::detached::Calling;
use super::action::{Arrival, CallEnd, Event, Fate, Interest, Stage, StreamAction, Time};
use super::budget::{Account, Charge};
use super::capture::Capture;
use super::claim::Ruling;
use super::handler::{Context, Handler, Input, Step};
use super::intake::{Held, Intake};
use super::settle::{self, Settlement};
use crate::stats::{self, Disposition};

pub(super) struct Flight {
    settings: Rc<Settings>,
    arrival: Arrival,
    is_grpc: bool,
    /// Known once the request has been read.
    record: Option<RecordId>,
    /// What its answer depends on, which is also known only then.
    recipient: Recipient,
    phase: Phase,
}

enum Phase {
    New,
    Reading {
        intake: Box<Intake>,
        until: Time,
    },
    Reserving(Held),
    /// Inline: the request has gone on down the proxy's chain.
    Sent {
        target: Target,
        account: Account,
    },
    /// The response is streaming back, and is to be stored.
    Capturing(Capture),
    /// The same for gRPC, whose status comes last, with what its headers declared.
    AwaitingStatus(Capture, Option<Declared>),
    /// The end of the response waits for the ledger to acknowledge a write.
    Storing {
        until: Time,
    },
    /// Detached: the filter's own call is out.
    Calling(Calling),
    /// The reply waits for the ledger to acknowledge a write.
    Replying {
        reply: Reply,
        until: Time,
        /// It is the backend's answer, and has not been kept for the proxy's later tries yet.
        keep: bool,
        _charge: Option<Rc<Charge>>,
    },
    Over,
}

impl Handler for Flight {
    fn handle(&mut self, input: Input<'_>, cx: &mut Context<'_>) {
        use {Event::*, Input::*, Phase::*};
        self.phase = match (std::mem::replace(&mut self.phase, Over), input) {
            (New, Admitted { admitted, arrival, is_grpc }) => {
                (self.arrival, self.is_grpc) = (arrival, is_grpc);
                match admitted {
                    Ok(intake) => self.admitted(intake, cx),
                    Err(exit) => self.exit(exit, cx),
                }
            }

            (Reading { mut intake, until }, Host(RequestChunk(chunk))) => match intake.add(chunk) {
                Ok(()) => Reading { intake, until },
                Err(problem) => self.refuse(problem, cx),
            },
            (Reading { intake, .. }, Host(RequestEnd { trailers })) => {
                self.reserve(*intake, trailers, cx)
            }
            (Reading { .. }, Overdue) => self.refuse(Problem::REQUEST_TIMEOUT, cx),
            (Reading { .. }, Displaced) => self.refuse(Problem::OVERLOADED, cx),
            (Reading { .. } | Reserving(_), Host(Unheld(cause))) => {
                cx.steps.push(Step::Withdraw);
                self.refuse(cx.report.misconfigured(cause, cx.now), cx)
            }
            (Reading { .. } | Reserving(_), Host(HostUnusable)) => {
                cx.steps.push(Step::Withdraw);
                self.refuse(Problem::HOST_UNUSABLE, cx)
            }

            (Reserving(held), Ledger(Ruling::Won { attempt })) => self.won(held, attempt, cx),
            (Reserving(held), Ledger(Ruling::Lost { loss, releasing })) => {
                self.lost(held, loss, releasing, cx)
            }
            (Reserving(_), Host(Cancelled(_))) => cx.then(Step::Withdraw, Over),

            (Sent { target, account }, Host(ResponseHead(fate, head))) => {
                self.response_began(fate, head, &target, &account, cx)
            }
            (Sent { .. }, Host(Cancelled(fate))) => {
                cx.then(Step::Settle(settle::unanswered(fate)), Over)
            }
            (Capturing(capture), Host(ResponseChunk(chunk))) => cx.capture(capture.add(chunk)),
            (Capturing(capture), Host(ResponseEnd)) => cx.store(capture.finish()),
            (Capturing(capture), Host(Cancelled(_))) => {
                cx.then(Step::Settle(capture.cut_short()), Over)
            }
            (Capturing(capture), Host(CallEnded(..))) => cx.store(capture.cut_short()),

            (AwaitingStatus(capture, declared), Host(ResponseChunk(chunk))) => {
                AwaitingStatus(capture.add(chunk), declared)
            }
            (AwaitingStatus(capture, declared), Host(ResponseTrailers(trailers))) => {
                let stored = || capture.add_trailers(trailers, &self.settings).finish();
                let judged = settle::judge_grpc(trailers, declared, &self.settings);
                cx.store(judged.unwrap_or_else(stored))
            }
            (AwaitingStatus(..), Host(ResponseEnd | Cancelled(_))) => {
                cx.then(Step::Settle(settle::unanswered(Fate::Answered)), Over)
            }
            (AwaitingStatus(..), Host(CallEnded(..))) => {
                cx.store(settle::unanswered(Fate::Answered))
            }

            (Calling(mut calling), Host(Cancelled(_))) => {
                calling.client_left = true;
                Calling(calling)
            }
            (Calling(calling), Host(ResponseHead(fate, head))) => {
                let held = calling.into_held();
                self.response_began(fate, head, &held.target, held.charge.account(), cx)
            }
            (Calling(calling), Host(CallEnded(Fate::NeverSent, CallEnd::Response { .. })))
                if calling.may_repeat(cx.now) =>
            {
                calling.repeat(cx)
            }
            (Calling(calling), Host(CallEnded(fate, end))) => {
                self.call_ended(calling, fate, end, cx)
            }

            (Storing { .. }, Ledger(Ruling::Written)) => cx.finally(StreamAction::Deliver),
            (Storing { .. }, Overdue | Host(Escaped)) => cx.early(StreamAction::Deliver),
            (Replying { reply, keep: true, .. }, Host(Cancelled(_))) => {
                self.keep(&reply, cx);
                Over
            }
            (Replying { reply, .. }, Ledger(Ruling::Written)) => {
                cx.finally(StreamAction::Reply(reply))
            }
            (Replying { reply, .. }, Overdue) => cx.early(StreamAction::Reply(reply)),

            (_, Host(Cancelled(_))) => Over,
            (phase, _) => phase,
        };
    }

    fn interest(&self) -> Interest {
        let stage = match &self.phase {
            Phase::Reading { intake, .. } => Stage::Reading { may_forward: intake.may_forward() },
            Phase::Reserving(_) | Phase::Calling(_) | Phase::Replying { .. } => Stage::Waiting,
            Phase::Sent { .. } => Stage::Sent,
            Phase::Capturing(_) | Phase::AwaitingStatus(..) => Stage::Capturing,
            Phase::Storing { .. } => Stage::Storing,
            Phase::New | Phase::Over => return Interest::NONE,
        };
        Interest { stage, holds: true }
    }

    fn upload(&self) -> Option<&Intake> {
        if let Phase::Reading { intake, .. } = &self.phase { Some(intake) } else { None }
    }

    fn is_overdue(&self, now: Time) -> bool {
        match self.phase {
            Phase::Reading { until, .. }
            | Phase::Storing { until }
            | Phase::Replying { until, .. } => now >= until,
            _ => false,
        }
    }

    fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }
}

impl Flight {
    pub fn new(settings: Rc<Settings>) -> Self {
        let (arrival, is_grpc, record, recipient) = Default::default();
        Self { settings, arrival, is_grpc, record, recipient, phase: Phase::New }
    }

    fn admitted(&mut self, intake: Box<Intake>, cx: &mut Context<'_>) -> Phase {
        cx.steps.extend(intake.announce_key(self.arrival.attempt).into_iter().map(Step::Act));
        if self.arrival.end || !intake.needs_body() {
            return self.reserve(*intake, Headers::default(), cx);
        }
        Phase::Reading { intake, until: cx.now + cx.body_timeout }
    }

    fn reserve(&mut self, intake: Intake, trailers: Headers, cx: &mut Context<'_>) -> Phase {
        match intake.finish(trailers, &self.arrival) {
            Ok((terms, held, recipient)) => {
                (self.record, self.recipient) = (Some(terms.record.clone()), recipient);
                cx.then(Step::Reserve(terms), Phase::Reserving(held))
            }
            Err(exit) => self.exit_held(exit, cx),
        }
    }

    fn won(&mut self, held: Held, attempt: u32, cx: &mut Context<'_>) -> Phase {
        self.accept(Disposition::Forwarded, cx);
        if let Some(record) = &self.record {
            cx.kept_replies.forget(record);
        }
        if attempt > 1 {
            cx.report.stats.event(stats::Event::TookOver);
        }
        if held.call.is_some() {
            self.call(held, attempt, cx)
        } else {
            self.send_inline(held, attempt, cx)
        }
    }

    fn judge(&self, fate: Fate, head: &Headers, target: &Target) -> Option<Settlement> {
        if self.has_grpc_answer(&fate, head) {
            return settle::judge_grpc(head, None, &self.settings);
        }
        settle::judge(fate, head, target, &self.settings)
    }

    /// With any other status, it was not gRPC that answered.
    fn has_grpc_answer(&self, fate: &Fate, head: &Headers) -> bool {
        self.is_grpc && *fate == Fate::Answered && head.number(":status") == Some(200)
    }
}

impl Context<'_> {
    fn then(&mut self, step: Step, phase: Phase) -> Phase {
        self.steps.push(step);
        phase
    }

    fn finally(&mut self, action: StreamAction) -> Phase {
        self.then(Step::Act(action), Phase::Over)
    }

    /// The client gets its response although the ledger has not acknowledged the write.
    fn early(&mut self, action: StreamAction) -> Phase {
        self.report.stats.event(stats::Event::AnsweredBeforeWrite);
        self.finally(action)
    }
}
