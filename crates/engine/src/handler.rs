//! What the engine gives to the handler of one request, and what it gets back. A handler is a
//! [`crate::flight::Flight`], or a layer that [`crate::observe`] or [`crate::streaming`] puts
//! around one.

use std::time::Duration;

use ledger_protocol::RecordId;

use super::action::{Arrival, Call, Event, Interest, StreamAction, Time};
use super::admission::Exit;
use super::claim::{Ruling, Terms};
use super::intake::Intake;
use super::report::Report;
use super::retried::KeptReplies;
use super::settle::Settlement;
use crate::stats::Counter;

pub(super) enum Input<'a> {
    Admitted {
        admitted: Result<Box<Intake>, Exit>,
        arrival: Arrival,
        is_grpc: bool,
    },
    Host(Event<'a>),
    Ledger(Ruling),
    /// Its deadline has come.
    Overdue,
    /// Another caller needs its room.
    Displaced,
}

pub(super) enum Step {
    Reserve(Box<Terms>),
    Withdraw,
    Settle(Settlement),
    Call(Box<Call>),
    /// The request's disposition.
    Count(Counter, Option<RecordId>),
    Act(StreamAction),
}

pub(super) struct Context<'a> {
    pub now: Time,
    pub ledger_timeout: Duration,
    pub body_timeout: Duration,
    pub report: &'a mut Report,
    pub kept_replies: &'a mut KeptReplies,
    pub room_to_unpack: &'a mut usize,
    pub steps: Vec<Step>,
}

pub(super) trait Handler {
    fn handle(&mut self, input: Input<'_>, context: &mut Context<'_>);
    fn interest(&self) -> Interest;
    /// The request, while its body is arriving.
    fn upload(&self) -> Option<&Intake>;
    fn is_overdue(&self, now: Time) -> bool;
    fn is_over(&self) -> bool;
}

impl Context<'_> {
    pub fn act(&mut self, action: StreamAction) {
        self.steps.push(Step::Act(action));
    }
}
