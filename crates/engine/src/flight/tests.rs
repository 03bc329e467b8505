use std::time::Duration;

use ledger_protocol::{Payload, Response};
use policy::config::testing::{Attributes, compile, headers, route};
use policy::reply::ATTEMPT;
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::SeedableRng;
use serde_json::{Value, json};

use super::answer::RELEASE_GRACE;
use super::*;
use crate::budget::Budget;
use crate::claim::{Loss, Terms};
use crate::report::Report;
use crate::retried::KeptReplies;
use crate::stats::Counter;
use crate::{admission, observe};

const TIMEOUT: Duration = Duration::from_secs(2);
pub const WON: Ruling = Ruling::Won { attempt: 1 };

/// One flight, whose steps read as words.
pub struct Rig {
    pub handler: Box<dyn Handler>,
    pub budget: Budget,
    pub terms: Option<Terms>,
    report: Report,
    /// What claims would hold on to.
    settlements: Vec<Settlement>,
}

impl Rig {
    /// A POST whose headers have been admitted under `defaults`.
    pub fn new(defaults: Value) -> Self {
        let config = compile(json!({ "defaults": defaults })).unwrap();
        let (mut route, mut budget) = (route(&config, "POST", "/pay"), Budget::new(&config.limits));
        let handler = match route.settings.mode {
            policy::config::Mode::Enforce => Box::new(Flight::new(Rc::clone(&route.settings))),
            policy::config::Mode::Observe => observe::handler(&mut route.settings, false),
        };
        let mut head = headers(&[(":path", "/pay"), ("idempotency-key", "k"), ("x-api-key", "a")]);
        let (none, random) = (&Attributes::default(), &mut ChaCha12Rng::from_seed([0; 32]));
        let mut report = Report::default();
        let checked = admission::check(&route, &mut head, none, random, &mut report, Time::ZERO);
        let (scope, key) = checked.ok().unwrap();
        let (place, charge) = budget.account(&scope, none).admit(0).unwrap();
        let admitted = Intake::new(route, scope, key, head, place, charge, Time::ZERO);
        let mut rig = Self { handler, budget, report, terms: None, settlements: Vec::new() };
        assert_eq!(
            rig.feed(Input::Admitted { admitted, arrival: Arrival::default(), is_grpc: false }),
            ""
        );
        rig
    }

    /// The same, once its body is in.
    pub fn reserving(defaults: Value) -> Self {
        let mut rig = Self::new(defaults);
        assert_eq!(rig.see(Event::RequestChunk(b"{}".into())), "");
        assert_eq!(rig.see(Event::RequestEnd { trailers: Headers::default() }), "reserve");
        rig
    }

    pub fn see(&mut self, event: Event<'_>) -> String {
        self.feed(Input::Host(event))
    }

    pub fn hear(&mut self, ruling: Ruling) -> String {
        self.feed(Input::Ledger(ruling))
    }

    pub fn lose(&mut self, loss: Loss) -> String {
        self.hear(Ruling::Lost { loss, releasing: false })
    }

    pub fn head(&mut self, pairs: &[(&str, &str)]) -> String {
        self.see(Event::ResponseHead(Fate::Answered, &headers(pairs)))
    }

    pub fn feed(&mut self, input: Input<'_>) -> String {
        let (now, report, steps) = (Time::ZERO, &mut self.report, Vec::new());
        let (ledger_timeout, body_timeout, kept_replies) =
            (TIMEOUT, 30 * TIMEOUT, &mut KeptReplies::default());
        let room_to_unpack = &mut 0;
        let mut cx = Context {
            now,
            ledger_timeout,
            body_timeout,
            report,
            kept_replies,
            room_to_unpack,
            steps,
        };
        self.handler.handle(input, &mut cx);
        cx.steps.into_iter().map(|step| self.name(step)).collect::<Vec<_>>().join(", ")
    }

    fn name(&mut self, step: Step) -> String {
        match step {
            Step::Reserve(terms) => {
                self.terms = Some(*terms);
                "reserve".into()
            }
            Step::Withdraw => "withdraw".into(),
            Step::Settle(settlement) => {
                let name = match &settlement {
                    Settlement::Complete { charge: Some(_), .. } => "complete",
                    Settlement::Complete { .. } => "complete without body",
                    Settlement::Release => "release",
                    Settlement::Abandon { .. } => "abandon",
                };
                self.settlements.push(settlement);
                name.into()
            }
            Step::Call(call) => {
                format!("call attempt {}", call.headers.number(ATTEMPT).unwrap_or(1))
            }
            Step::Count(counter, _) => counter.name().replace("idempotency.", ""),
            Step::Act(StreamAction::Reply(reply)) => format!("reply {}", reply.status),
            Step::Act(StreamAction::SetRequestHeader(name, value)) => format!("{name}: {value}"),
            Step::Act(StreamAction::Forward) => "forward".into(),
            Step::Act(StreamAction::Deliver) => "deliver".into(),
            Step::Act(_) => "another action".into(),
        }
    }
}

pub fn terms() -> Terms {
    Rig::reserving(json!({"wait": "0s"})).terms.unwrap()
}

pub fn lost() -> Fate {
    Fate::Lost("reset".into())
}

fn sent() -> Rig {
    let mut rig = Rig::reserving(json!({ "max_response_bytes": 10 }));
    assert_eq!(rig.hear(WON), "forwarded, forward");
    rig
}

fn calling() -> Rig {
    let mut rig = Rig::reserving(json!({ "forward": { "cluster": "inner" } }));
    assert_eq!(rig.hear(WON), "forwarded, call attempt 1");
    rig
}

fn answer(fate: Fate, status: &str, size: usize) -> Event<'static> {
    let (headers, body) = (headers(&[(":status", status)]), vec![7; size].into());
    Event::CallEnded(fate, CallEnd::Response { headers, body })
}

#[test]
fn an_inline_response_is_delivered_once_it_is_written() {
    let mut rig = sent();
    assert_eq!(rig.head(&[(":status", "201")]), "");
    assert_eq!(rig.see(Event::ResponseChunk(b"ok")), "");
    assert_eq!(rig.see(Event::ResponseEnd), "complete");
    assert_eq!(rig.handler.interest(), Interest { stage: Stage::Storing, holds: true });
    assert_eq!(rig.hear(Ruling::Written), "deliver");
    assert!(rig.handler.is_over());
}

#[test]
fn a_response_waits_for_its_write_no_longer_than_the_timeout() {
    let mut rig = sent();
    assert_eq!(rig.head(&[(":status", "429")]), "release");
    assert!(!rig.handler.is_overdue(TIMEOUT / 2) && rig.handler.is_overdue(TIMEOUT));
    assert_eq!(rig.feed(Input::Overdue), "deliver");
    assert_eq!(rig.report.stats.counters[&Counter::Event(stats::Event::AnsweredBeforeWrite)], 1);
}

#[test]
fn a_response_that_outgrows_its_limit_settles_at_once() {
    assert_eq!(
        sent().head(&[(":status", "201"), ("content-length", "11")]),
        "complete without body"
    );
    let mut rig = sent();
    rig.head(&[(":status", "201")]);
    assert_eq!(rig.see(Event::ResponseChunk(&[0; 11])), "complete without body");
    assert_eq!(rig.see(Event::ResponseEnd), "");
}

#[test]
fn a_response_that_is_cut_short_is_stored_only_if_every_declared_byte_came() {
    for (length, expected) in
        [("2", "complete"), ("3", "complete without body"), ("", "complete without body")]
    {
        let mut rig = sent();
        rig.head(&[(":status", "201"), ("content-length", length)]);
        rig.see(Event::ResponseChunk(b"ok"));
        assert_eq!(rig.see(Event::Cancelled(lost())), expected);
    }
}

#[test]
fn a_client_that_leaves_ends_each_phase_in_its_own_way() {
    assert_eq!(Rig::new(json!({})).see(Event::Cancelled(lost())), "");
    assert_eq!(Rig::reserving(json!({})).see(Event::Cancelled(lost())), "withdraw");
    assert_eq!(sent().see(Event::Cancelled(lost())), "abandon");
    assert_eq!(sent().see(Event::Cancelled(Fate::NeverSent)), "release");
    let mut rig = calling();
    assert_eq!(rig.see(Event::Cancelled(lost())), "");
    assert_eq!(rig.see(answer(Fate::Answered, "201", 2)), "complete");
    assert!(rig.handler.is_over());
}

#[test]
fn a_detached_response_is_charged_once_and_waits_for_its_write() {
    let mut rig = calling();
    assert_eq!(rig.see(answer(Fate::Answered, "201", 100_000)), "complete");
    assert!((100_000..101_000).contains(&rig.budget.usage().bytes));
    assert_eq!(rig.hear(Ruling::Written), "reply 201");
    rig.settlements.clear();
    assert_eq!(rig.budget.usage().bytes, 0);
}

#[test]
fn a_failed_call_is_settled_by_its_fate() {
    for (event, settled, reply) in [
        (answer(Fate::NeverSent, "503", 0), "release", "reply 503"),
        (answer(lost(), "504", 0), "abandon, backend_failed", "reply 502"),
        (Event::CallEnded(lost(), CallEnd::Reset), "abandon, backend_failed", "reply 502"),
        (Event::CallEnded(Fate::NeverSent, CallEnd::NoRoom), "release, overloaded", "reply 503"),
        (
            Event::CallEnded(Fate::NeverSent, CallEnd::NotSent),
            "release, misconfigured",
            "reply 500",
        ),
    ] {
        let mut rig = calling();
        assert_eq!(rig.see(event), settled);
        assert_eq!(rig.hear(Ruling::Written), reply);
    }
}

#[test]
fn a_takeover_tells_the_backend() {
    let second = || Ruling::Won { attempt: 2 };
    assert_eq!(
        Rig::reserving(json!({})).hear(second()),
        "forwarded, idempotency-attempt: 2, forward"
    );
    let detached = json!({ "forward": { "cluster": "inner" } });
    assert_eq!(Rig::reserving(detached).hear(second()), "forwarded, call attempt 2");
}

#[test]
fn of_all_losses_only_a_failed_ledger_may_pass() {
    let stored = |payload| Loss::Completed(Response { status: 201, payload });
    for (loss, expected) in [
        (Loss::LedgerFailed, "passed, forward"),
        (Loss::Unanswered, "ledger_unavailable, reply 503"),
        (Loss::Unusable, "ledger_unavailable, reply 503"),
        (Loss::InFlight, "in_flight, reply 409"),
        (Loss::Unknown, "outcome_unknown, reply 409"),
        (Loss::Mismatch, "fingerprint_mismatch, reply 422"),
        (stored(None), "response_not_stored, reply 409"),
        (stored(Some(vec![0xff].into())), "response_not_stored, reply 409"),
        (stored(Some(Payload::default().to_bytes())), "replayed, reply 201"),
    ] {
        let mut rig = Rig::reserving(json!({ "ledger_failure": "pass" }));
        assert_eq!(rig.lose(loss), expected);
        assert!(rig.handler.is_over());
    }
}

#[test]
fn a_503_waits_for_the_release_of_its_own_reserve() {
    let mut rig = Rig::reserving(json!({}));
    assert_eq!(
        rig.hear(Ruling::Lost { loss: Loss::LedgerFailed, releasing: true }),
        "ledger_unavailable"
    );
    assert!(rig.handler.is_overdue(RELEASE_GRACE));
    assert_eq!(rig.hear(Ruling::Written), "reply 503");
}

#[test]
fn an_upload_that_is_turned_away_gives_back_its_room() {
    for (input, expected) in [
        (Input::Overdue, "request_timeout, reply 408"),
        (Input::Displaced, "overloaded, reply 503"),
        (Input::Host(Event::RequestChunk(vec![0; 2 << 20])), "request_too_large, reply 413"),
        (Input::Host(Event::Unheld("no gate")), "withdraw, misconfigured, reply 500"),
    ] {
        let mut rig = Rig::new(json!({}));
        assert_eq!(rig.feed(input), expected);
        assert_eq!(rig.budget.usage(), stats::Usage::default());
        assert_eq!(rig.hear(WON), "");
    }
}
