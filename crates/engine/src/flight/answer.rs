//! What a request gets when it does not run under a reservation: a replay, a refusal, or leave to
//! pass unprotected.

use std::rc::Rc;
use std::time::Duration;

use ledger_protocol::{Difference, Response};
use policy::config::{Duplicate, LedgerFailure, Settings};
use policy::grpc;
use policy::problem::Problem;
use policy::reply::Reply;

use super::{Flight, Phase};
use crate::action::{StreamAction, Try};
use crate::admission::Exit;
use crate::budget::Account;
use crate::claim::Loss;
use crate::handler::{Context, Step};
use crate::intake::Held;
use crate::report::Topic;
use crate::stats::{Counter, Disposition};

/// How long a 503 waits for the release of its own unanswered reserve, so that an immediate retry
/// does not find that reservation in its way.
pub(super) const RELEASE_GRACE: Duration = Duration::from_millis(250);

/// What a request gets of a stored response.
pub(crate) enum Replay {
    Whole(Response),
    StatusOnly(u16),
}

/// The replay that a request gets when its claim has lost, or else its way out.
pub(crate) fn after_loss(settings: &Settings, loss: Loss) -> Result<Replay, Exit> {
    Err(Exit::Refuse(match loss {
        Loss::Completed(response) if settings.duplicate == Duplicate::Replay => {
            return Ok(Replay::Whole(response));
        }
        Loss::StatusOnly(status) if settings.duplicate == Duplicate::Replay => {
            return Ok(Replay::StatusOnly(status));
        }
        Loss::OtherCaller(Difference::Credential) if settings.scope.is_for_webhooks() => {
            Problem::OTHER_SENDER
        }
        Loss::OtherCaller(difference) => Problem::other_caller(difference),
        Loss::Completed(_) | Loss::StatusOnly(_) => Problem::DUPLICATE,
        Loss::InFlight => Problem::IN_FLIGHT,
        Loss::Unknown => Problem::OUTCOME_UNKNOWN,
        Loss::TooEarly(left) => Problem::too_early(left),
        Loss::LookupFailed => Problem::LOOKUP_FAILED,
        Loss::Mismatch => Problem::MISMATCH,
        Loss::LedgerFailed if settings.ledger_failure == LedgerFailure::Pass => {
            return Err(Exit::LedgerFailed);
        }
        Loss::LedgerFailed | Loss::Unanswered | Loss::Unusable => Problem::LEDGER_UNAVAILABLE,
    }))
}

impl Flight {
    /// `releasing` says that the claim is still giving up a reserve that may have won.
    pub(super) fn lost(
        &self,
        held: Held,
        loss: Loss,
        releasing: bool,
        cx: &mut Context<'_>,
    ) -> Phase {
        let account = held.charge.account().clone();
        drop(held.charge);
        if let Some((record, request)) = self.record.as_ref().zip(self.arrival.request)
            && let Some(reply) = cx.kept_replies.recall(record, request)
        {
            return self.replay(reply, &account, cx);
        }
        let unanswered = matches!(loss, Loss::Unanswered | Loss::LedgerFailed);
        match after_loss(&self.settings, loss) {
            Ok(Replay::StatusOnly(status)) => self.replay(Reply::bare_replay(status), &account, cx),
            Ok(Replay::Whole(response)) => match self.fit(response, cx) {
                Ok(reply) => self.replay(reply, &account, cx),
                Err(problem) => self.refuse(problem, cx),
            },
            Err(Exit::Refuse(problem)) if unanswered && releasing => {
                let until = cx.now + RELEASE_GRACE.min(cx.ledger_timeout);
                let reply = self.refusal(problem, cx);
                Phase::Replying { reply, until, keep: false, _charge: None }
            }
            Err(Exit::LedgerFailed) if self.arrival.attempt == Try::First => {
                cx.steps.extend(StreamAction::rename_key(held.renaming).map(Step::Act));
                self.exit_held(Exit::LedgerFailed, cx)
            }
            Err(exit) => self.exit_held(exit, cx),
        }
    }

    /// Ends a flight whose request the host has not held back, so that it passes by itself.
    pub(super) fn exit(&self, exit: Exit, cx: &mut Context<'_>) -> Phase {
        match self.pass(exit, cx) {
            Ok(()) => Phase::Over,
            Err(problem) => self.refuse(problem, cx),
        }
    }

    /// Ends a flight whose request the host is holding.
    pub(super) fn exit_held(&self, exit: Exit, cx: &mut Context<'_>) -> Phase {
        match self.pass(exit, cx) {
            Ok(()) => cx.finally(StreamAction::Forward),
            Err(problem) => self.refuse(problem, cx),
        }
    }

    /// Counts a request that may go on unprotected, or else gives its refusal.
    fn pass(&self, exit: Exit, cx: &mut Context<'_>) -> Result<(), Problem> {
        match exit {
            Exit::Refuse(problem) => return Err(problem),
            // An earlier try of the router's may have passed already.
            Exit::LedgerFailed if self.arrival.attempt != Try::First => {
                return Err(Problem::LEDGER_UNAVAILABLE);
            }
            Exit::LedgerFailed => cx.report.passed_on_ledger_failure(cx.now),
            Exit::Pass => {}
        }
        self.count(Disposition::Passed, cx);
        Ok(())
    }

    /// A stored response as this request is to get it.
    fn fit(&self, response: Response, cx: &mut Context<'_>) -> Result<Reply, Problem> {
        let Response { status, payload } = response;
        let payload = payload.ok_or_else(|| Problem::response_not_stored(status))?;
        let stored = Reply::replay(status, payload).map_err(|error| {
            if let Some(record) = &self.record {
                let message = format_args!("record {record} cannot be replayed: {error}");
                cx.report.warn(Topic::LedgerItem, cx.now, message);
            }
            Problem::response_not_stored(status)
        })?;
        // One answer of the ledger's can hold hundreds of responses that each unpack to megabytes.
        let unpacks = self.recipient.unpacks(&stored);
        if unpacks && *cx.room_to_unpack == 0 {
            return Err(Problem::OVERLOADED);
        }
        let reply = self.recipient.fit(&self.settings, stored)?;
        if unpacks {
            *cx.room_to_unpack = cx.room_to_unpack.saturating_sub(reply.body.len());
        }
        Ok(reply)
    }

    /// A replay that has no room to wait is refused, since a retry can have it just as well.
    fn replay(&self, reply: Reply, account: &Account, cx: &mut Context<'_>) -> Phase {
        if self.needs_room(&reply) {
            let Some(charge) = account.hold_replay(reply.body.len()) else {
                let message = format_args!("refusing replays until clients have read earlier ones");
                cx.report.warn(Topic::Overloaded, cx.now, message);
                return self.refuse(Problem::OVERLOADED, cx);
            };
            cx.steps.push(Step::Act(StreamAction::KeepCharge(Rc::new(charge))));
        }
        self.accept(Disposition::Replayed, cx);
        cx.finally(StreamAction::Reply(reply))
    }

    /// Whether a reply takes up the filter's memory until its client reads it.
    pub(super) fn needs_room(&self, reply: &Reply) -> bool {
        self.arrival.reply_waits && !reply.is_small()
    }

    pub(super) fn refuse(&self, problem: Problem, cx: &mut Context<'_>) -> Phase {
        let reply = self.refusal(problem, cx);
        cx.finally(StreamAction::Reply(reply))
    }

    pub(super) fn refusal(&self, problem: Problem, cx: &mut Context<'_>) -> Reply {
        let problem = self.recipient.reword(problem);
        self.count(Disposition::Refused(problem.code), cx);
        self.worded(&problem)
    }

    pub(super) fn worded(&self, problem: &Problem) -> Reply {
        if self.is_grpc {
            return grpc::refusal(problem, self.record.as_ref());
        }
        self.settings.errors.reply(problem, self.record.as_ref())
    }

    /// The request gets the backend's answer, now or as it was stored.
    pub(super) fn accept(&self, disposition: Disposition, cx: &mut Context<'_>) {
        self.count(disposition, cx);
        for (name, value) in self.settings.response_headers.values() {
            cx.act(StreamAction::SetResponseHeader(name.into(), value.into()));
        }
    }

    fn count(&self, disposition: Disposition, cx: &mut Context<'_>) {
        cx.steps.push(Step::Count(Counter::Enforced(disposition), self.record.clone()));
    }
}
