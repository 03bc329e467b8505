//! `mode: "observe"`, as a layer around a flight. The flight goes through the motions of enforcing,
//! and this layer keeps all of them from the client.
//!
//! Invariant: an observed request always runs, so it leaves a response for later retries or else
//! nothing. Only an attempt that was enforced can leave a key blocked.

#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::time::Duration;

use policy::config::{Missing, Settings};
use policy::headers::Headers;

use super::action::{self, Interest, Time};
use super::admission::Exit;
use super::claim::{Loss, Ruling, Terms};
use super::flight::{Flight, after_loss};
use super::handler::{Context, Handler, Input, Step};
use super::intake::Intake;
use super::report::Topic;
use super::settle::Settlement;
use crate::stats::{Counter, Disposition, Event};

/// A reservation ends with its lease, so that a proxy which crashes leaves no unknown record.
const UNKNOWN_TTL: Duration = Duration::from_millis(1);

const EVENT_STREAM: &str = "an observed route answers with server-sent events. Under enforce, a \
    detached call delivers them only when the stream has ended; protect that route with \
    idempotency-proxy, which streams";

/// Puts a new flight in this layer. `host_streams` says that the host never holds a response whole.
pub(super) fn handler(settings: &mut Rc<Settings>, host_streams: bool) -> Box<dyn Handler> {
    let would_buffer = settings.forward.is_detached() && !host_streams;
    // The request keeps its usual path and its own headers, and the backend gets no other.
    if settings.forward.is_detached()
        || settings.key.missing == Missing::Generate
        || settings.lookup.path.is_some()
    {
        let settings = Rc::make_mut(settings);
        settings.lookup.path = None;
        settings.forward.cluster = None;
        if settings.key.missing == Missing::Generate {
            settings.key.missing = Missing::Pass;
        }
    }
    let flight = Some(Flight::new(Rc::clone(settings)));
    Box::new(Observer {
        flight,
        settings: Rc::clone(settings),
        would_buffer,
        ownership: Ownership::None,
        settlement: None,
    })
}

struct Observer {
    /// Absent once it has nothing more to show.
    flight: Option<Flight>,
    settings: Rc<Settings>,
    /// Whether the route will hold each response whole once it is enforced.
    would_buffer: bool,
    ownership: Ownership,
    /// The backend can answer before the ledger does.
    settlement: Option<Settlement>,
}

enum Ownership {
    None,
    /// With the terms that the flight asked for.
    Asked(Box<Terms>),
    /// The takeover waits until the first reserve is released.
    Releasing(Box<Terms>),
    TakingOver,
    Won {
        first: bool,
    },
}

impl Observer {
    fn feed_flight(&mut self, input: Input<'_>, cx: &mut Context<'_>) {
        let Some(flight) = &mut self.flight else { return };
        flight.handle(input, cx);
        for step in std::mem::take(&mut cx.steps) {
            match step {
                Step::Reserve(mut terms) => {
                    terms.wait = Duration::ZERO;
                    terms.reserve.want_payload = false;
                    let mut brief = terms.clone();
                    brief.reserve.unknown_ttl = UNKNOWN_TTL;
                    brief.reserve.take_over = false;
                    // The request has gone on already, so the flight follows it as if it had won.
                    flight.handle(Input::Ledger(Ruling::Won { attempt: 1 }), cx);
                    cx.steps = vec![Step::Reserve(brief)];
                    self.ownership = Ownership::Asked(terms);
                }
                Step::Settle(settlement) => self.settlement = Some(settlement),
                Step::Count(Counter::Enforced(disposition), record) => {
                    cx.steps.push(Step::Count(Counter::Observed(disposition), record));
                }
                _ => {}
            }
        }
        if flight.is_over() || self.settlement.is_some() {
            self.flight = None;
        }
    }

    fn hear(&mut self, ruling: Ruling, cx: &mut Context<'_>) {
        let count = |cx: &mut Context<'_>, terms: &Terms, disposition| {
            cx.steps.push(Step::Count(Counter::Observed(disposition), Some(terms.record.clone())));
        };
        self.ownership = match (std::mem::replace(&mut self.ownership, Ownership::None), ruling) {
            (Ownership::Asked(terms), Ruling::Won { .. }) => {
                count(cx, &terms, Disposition::Forwarded);
                Ownership::Won { first: true }
            }
            (Ownership::Asked(terms), Ruling::Lost { loss, releasing }) => {
                let unknown = matches!(loss, Loss::Unknown);
                let disposition = match after_loss(&self.settings, loss) {
                    _ if unknown && terms.reserve.take_over => Disposition::Forwarded,
                    Ok(_) => Disposition::Replayed,
                    Err(Exit::Refuse(problem)) => Disposition::Refused(problem.code),
                    Err(Exit::Pass | Exit::LedgerFailed) => Disposition::Passed,
                };
                count(cx, &terms, disposition);
                match (unknown, releasing) {
                    (true, true) => Ownership::Releasing(terms),
                    (true, false) => take_over(terms, cx),
                    (false, _) => Ownership::None,
                }
            }
            (Ownership::Releasing(terms), _) => take_over(terms, cx),
            (Ownership::TakingOver, Ruling::Won { attempt }) => {
                Ownership::Won { first: attempt == 1 }
            }
            _ => Ownership::None,
        };
        if matches!(self.ownership, Ownership::None) {
            self.flight = None;
        }
    }
}

fn is_event_stream(response: &Headers) -> bool {
    let content_type = response.get("content-type").unwrap_or_default();
    let media_type = content_type.split(|&byte| byte == b';').next().unwrap_or_default();
    media_type.trim_ascii().eq_ignore_ascii_case(b"text/event-stream")
}

/// The record was unknown already. This run must show in it, or an operator would judge the key by
/// the earlier attempt alone.
fn take_over(mut terms: Box<Terms>, cx: &mut Context<'_>) -> Ownership {
    terms.reserve.take_over = true;
    terms.wait = 2 * terms.reserve.lease;
    cx.steps.push(Step::Reserve(terms));
    Ownership::TakingOver
}

impl Handler for Observer {
    fn handle(&mut self, input: Input<'_>, cx: &mut Context<'_>) {
        match input {
            Input::Ledger(ruling) => self.hear(ruling, cx),
            Input::Host(action::Event::ResponseHead(_, head))
                if self.would_buffer && is_event_stream(head) =>
            {
                cx.report.stats.event(Event::ObservedEventStream);
                cx.report.warn(Topic::EventStream, cx.now, format_args!("{EVENT_STREAM}"));
                self.feed_flight(input, cx);
            }
            input => self.feed_flight(input, cx),
        }
        if let Ownership::Won { first } = self.ownership
            && let Some(mut settlement) = self.settlement.take()
        {
            if first && matches!(settlement, Settlement::Abandon { .. }) {
                cx.report.stats.event(Event::ObservedUnknown);
                settlement = Settlement::Release;
            }
            cx.steps.push(Step::Settle(settlement));
            self.ownership = Ownership::None;
        }
    }

    fn interest(&self) -> Interest {
        Interest { holds: false, ..self.flight.as_ref().map_or(Interest::NONE, Handler::interest) }
    }

    fn upload(&self) -> Option<&Intake> {
        self.flight.as_ref()?.upload()
    }

    fn is_overdue(&self, now: Time) -> bool {
        self.flight.as_ref().is_some_and(|flight| flight.is_overdue(now))
    }

    fn is_over(&self) -> bool {
        self.flight.is_none() && matches!(self.ownership, Ownership::None)
    }
}
