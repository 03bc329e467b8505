//! A layer around a flight, for a host that can stream the response to the filter's own call. The
//! first client gets each chunk as it comes, the call outlives that client, and a retry joins it.
//!
//! Invariant: a retry joins only a response that it would get as a replay, and no client gets the
//! end of a response before the flight has seen it stored.

mod broadcast;
mod live;
mod writer;

use std::rc::Rc;
use std::time::Duration;

use ledger_protocol::CallerDigest;
use policy::config::Limits;
use policy::headers::Headers;
use policy::reply::Reply;

use self::broadcast::Subscription;
pub use self::broadcast::{Piece, Reader};
pub use self::live::LiveResponses;
use self::writer::Writer;
use crate::action::{CallEnd, Event, Fate, Interest, StreamAction, Time};
use crate::budget::Charge;
use crate::claim::LeaseEnd;
use crate::coalesce::ReplayKey;
use crate::flight::Flight;
use crate::handler::{Context, Handler, Input, Step};
use crate::intake::Intake;
use crate::report::Topic;
use crate::stats;

/// How often the readers of a response that is still arriving are checked for a stall.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Streamer {
    flight: Flight,
    live: LiveResponses,
    limits: Limits,
    /// The request is of gRPC's family and is not protected as such, so its only reply is a refusal.
    is_unserved_grpc: bool,
    /// What the request asks for, while it may join another's response or offer its own.
    key: Option<ReplayKey>,
    lease_end: LeaseEnd,
    /// The request counts against the limits until its client has read the response.
    place: Option<Rc<Charge>>,
    /// The charge for a large reply that came in one piece.
    reply_charge: Option<Rc<Charge>>,
    output: Output,
}

/// Where the client's response comes from.
enum Output {
    /// It is a small reply, or is not known yet.
    None,
    /// The call is out, and no response has begun.
    Awaited,
    Own {
        writer: Box<Writer>,
        /// Headers that are a whole response for their client, and so wait like any other end.
        held_head: Option<(Reply, Reader)>,
        next_check: Time,
    },
    Joined(Subscription),
}

impl Streamer {
    pub fn new(
        flight: Flight,
        live: LiveResponses,
        limits: Limits,
        is_unserved_grpc: bool,
    ) -> Self {
        let (key, lease_end, place, reply_charge) = Default::default();
        Self {
            flight,
            live,
            limits,
            is_unserved_grpc,
            key,
            lease_end,
            place,
            reply_charge,
            output: Output::None,
        }
    }

    fn feed_flight(&mut self, input: Input<'_>, cx: &mut Context<'_>) {
        self.flight.handle(input, cx);
        for mut step in std::mem::take(&mut cx.steps) {
            match step {
                Step::Reserve(ref mut terms) => {
                    // The ledger would show such a request only the status.
                    let is_unsigned =
                        terms.reserve.digest.as_ref().is_some_and(CallerDigest::is_unsigned);
                    self.key = if is_unsigned { None } else { terms.replay_key() };
                    self.place = Some(Rc::clone(&terms.place));
                    terms.lease_end = Some(self.lease_end.clone());
                    cx.steps.push(step);
                }
                Step::Call(_) => {
                    self.output = Output::Awaited;
                    cx.steps.push(step);
                }
                Step::Act(StreamAction::KeepCharge(charge)) => self.reply_charge = Some(charge),
                Step::Act(StreamAction::Reply(reply)) => self.reply(reply, cx),
                _ => cx.steps.push(step),
            }
        }
    }

    /// A large reply goes through a reader too, so that a client who never reads it can be dropped.
    fn reply(&mut self, mut reply: Reply, cx: &mut Context<'_>) {
        self.output = Output::None;
        if self.is_unserved_grpc {
            policy::grpc::move_body_to_message(&mut reply);
        }
        if reply.is_small() {
            return cx.act(StreamAction::Reply(reply));
        }
        let (body, trailers) = (std::mem::take(&mut reply.body), reply.take_trailers());
        if trailers.0.is_empty() {
            reply.headers.push("content-length", body.len().to_string());
        }
        let (writer, reader) = Writer::whole(&body, trailers);
        cx.act(StreamAction::Respond(reply, reader));
        self.output = Output::Own { writer: writer.into(), held_head: None, next_check: cx.now };
    }

    fn response_began(&mut self, fate: Fate, head: &Headers, cx: &mut Context<'_>) {
        self.feed_flight(Input::Host(Event::ResponseHead(fate, head)), cx);
        let Some(place) = &self.place else { return };
        let end = self.flight.response_end(head);
        let (mut writer, reader) =
            Writer::new(end, place.account(), self.limits.max_buffered_bytes);
        let mut held_head = Some((Reply::relay_head(head), reader));
        if !end.is_reached() {
            if let Some((key, stored)) = self.key.take().zip(self.flight.head_to_store()) {
                writer.offer(&self.live, key, stored, self.lease_end.clone());
            }
            respond(&mut held_head, cx);
        }
        let next_check = cx.now + CHECK_INTERVAL;
        self.output = Output::Own { writer: writer.into(), held_head, next_check };
    }

    /// Passes an event of the response on to the readers, and then shows it to the flight.
    fn response_continues(&mut self, event: Event<'_>, cx: &mut Context<'_>) {
        let Output::Own { writer, .. } = &mut self.output else { return };
        let event = match event {
            Event::ResponseChunk(chunk) => {
                count_dropped(writer.write(chunk), cx);
                event
            }
            Event::ResponseTrailers(trailers) => {
                let mut relayed = Reply::relay(0, trailers.clone(), Default::default());
                writer.set_trailers(relayed.take_trailers());
                event
            }
            // A joiner and a replay are not told this length, so they could not see what is missing.
            Event::ResponseEnd if writer.is_short() => {
                writer.break_off();
                Event::CallEnded(Fate::Lost("the response was cut short".into()), CallEnd::Reset)
            }
            Event::ResponseEnd => {
                writer.end();
                event
            }
            Event::CallEnded(..) => {
                writer.break_off();
                event
            }
            // The call outlives its client.
            _ => return,
        };
        self.feed_flight(Input::Host(event), cx);
    }

    fn try_to_join(&mut self, cx: &mut Context<'_>) {
        let Some(found) = self.key.as_ref().and_then(|key| self.live.find(key, cx.now)) else {
            return;
        };
        let Some(head) = self.flight.head_of_replay(found.head) else {
            // It waits for the stored response, or for its refusal.
            self.key = None;
            return;
        };
        let Some(reader) = found.broadcast.join() else { return };
        self.flight.joined(cx);
        self.output = Output::Joined(reader.subscription());
        cx.act(StreamAction::Respond(head, reader));
    }

    /// Brings the response's readers up to date with the flight.
    fn follow_flight(&mut self, cx: &mut Context<'_>) {
        match &mut self.output {
            Output::None if self.flight.is_reserving() => self.try_to_join(cx),
            Output::Own { writer, held_head, next_check } => {
                if !self.flight.is_capturing() {
                    writer.withdraw_offer();
                }
                if self.flight.is_over() {
                    writer.release_end();
                    respond(held_head, cx);
                }
                if writer.has_ended() || cx.now >= *next_check {
                    *next_check = cx.now + CHECK_INTERVAL;
                    count_dropped(writer.drop_stalled(cx.now, self.limits.body_timeout), cx);
                }
            }
            Output::None | Output::Awaited | Output::Joined(_) => {}
        }
    }
}

fn respond(head: &mut Option<(Reply, Reader)>, cx: &mut Context<'_>) {
    if let Some((head, reader)) = head.take() {
        cx.act(StreamAction::Respond(head, reader));
    }
}

fn count_dropped(readers: usize, cx: &mut Context<'_>) {
    for _ in 0..readers {
        cx.report.stats.event(stats::Event::ReaderDropped);
        let message = format_args!("dropped a client that fell too far behind its response");
        cx.report.warn(Topic::SlowReader, cx.now, message);
    }
}

impl Handler for Streamer {
    fn handle(&mut self, input: Input<'_>, cx: &mut Context<'_>) {
        match (&self.output, input) {
            (_, Input::Overdue) if !self.flight.is_overdue(cx.now) => {}
            // The call outlives its client, and so does the wait for its write.
            (Output::Awaited, Input::Host(Event::Cancelled(_))) => {}
            (Output::Awaited, Input::Host(Event::ResponseHead(fate, head))) => {
                self.response_began(fate, head, cx);
            }
            (Output::Own { .. }, Input::Host(event)) => self.response_continues(event, cx),
            (_, input) => self.feed_flight(input, cx),
        }
        self.follow_flight(cx);
    }

    fn interest(&self) -> Interest {
        self.flight.interest()
    }

    fn upload(&self) -> Option<&Intake> {
        self.flight.upload()
    }

    fn is_overdue(&self, now: Time) -> bool {
        let needs_a_look = match &self.output {
            Output::None => self.flight.is_reserving() && self.key.is_some(),
            Output::Awaited => false,
            Output::Own { writer, next_check, .. } => writer.has_ended() || now >= *next_check,
            Output::Joined(subscription) => subscription.is_over(),
        };
        needs_a_look || self.flight.is_overdue(now)
    }

    fn is_over(&self) -> bool {
        let is_read = match &self.output {
            Output::None | Output::Awaited => true,
            Output::Own { writer, .. } => writer.is_over(),
            Output::Joined(subscription) => subscription.is_over(),
        };
        is_read && self.flight.is_over()
    }
}
