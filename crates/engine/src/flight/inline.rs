//! A request that the host forwards itself, and whose response streams past the engine.

use policy::declared::{self, Declared};
use policy::grpc;
use policy::headers::Headers;
use policy::reply::ATTEMPT;
use policy::route::Target;

use super::{Flight, Phase};
use crate::action::{Fate, StreamAction};
use crate::budget::Account;
use crate::capture::Capture;
use crate::handler::{Context, Step};
use crate::intake::Held;
use crate::settle::Settlement;

impl Flight {
    /// Lets a request that has won its reservation go on.
    pub(super) fn send_inline(&self, held: Held, attempt: u32, cx: &mut Context<'_>) -> Phase {
        if attempt > 1 {
            cx.act(StreamAction::SetRequestHeader(ATTEMPT.into(), attempt.to_string()));
        }
        cx.steps.extend(StreamAction::rename_key(held.renaming).map(Step::Act));
        cx.act(StreamAction::Forward);
        Phase::Sent { target: held.target, account: held.charge.account().clone() }
    }

    /// The headers of a response have come, and its body is to follow.
    pub(super) fn response_began(
        &self,
        fate: Fate,
        head: &Headers,
        target: &Target,
        account: &Account,
        cx: &mut Context<'_>,
    ) -> Phase {
        // The declaration is for the filter alone.
        if head.contains(declared::HEADER) {
            cx.act(StreamAction::RemoveResponseHeader(declared::HEADER.into()));
        }
        let capture = || Capture::start(head, &self.settings, &self.recipient, account);
        if self.has_grpc_answer(&fate, head) && grpc::status(head).is_none() {
            return Phase::AwaitingStatus(capture(), Declared::in_headers(head));
        }
        match self.judge(fate, head, target) {
            Some(settlement) => cx.store(settlement),
            None => cx.capture(capture()),
        }
    }
}

impl Context<'_> {
    pub(super) fn store(&mut self, settlement: Settlement) -> Phase {
        let until = self.now + self.ledger_timeout;
        self.then(Step::Settle(settlement), Phase::Storing { until })
    }

    /// Settles as soon as the response has outgrown its room.
    pub(super) fn capture(&mut self, capture: Capture) -> Phase {
        if capture.has_given_up() {
            self.store(capture.finish())
        } else {
            Phase::Capturing(capture)
        }
    }
}
