//! Each sender's preset, with deliveries in that sender's shape.

use e2e::pool::SHIPPED;
use e2e::{Answer, Case, Ending, EnvoyConfig, Mode, Request, case, fresh_key};
use serde_json::json;

use super::delivery;

const FORM: &str = "application/x-www-form-urlencoded";

/// `deliver` makes a delivery from an event's id and the number of the attempt.
fn assert_delivered_once(case: &Case, deliver: impl Fn(&str, u32) -> Request) {
    let (id, ran) = (fresh_key(), case.backend.count());
    // A failure is how a receiver asks for another delivery.
    case.backend.will(Answer::status(500));
    deliver(&id, 1).send().assert_fresh(500);
    let first = deliver(&id, 2).send().assert_fresh(201);
    deliver(&id, 2).send().assert_replay_of(&first);
    deliver(&id, 3).send().assert_replay(201);
    deliver(&fresh_key(), 1).send().assert_fresh(201);
    case.backend.assert_ran(ran + 3);
}

// It has a stack of its own, because not every pool's worker has room for its largest delivery.
case!(once, github);
fn github(mode: Mode) {
    let mut config = EnvoyConfig::of(mode);
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("30s");
        filter["defaults"]["preset"] = json!("strict");
        filter["routes"] = json!([{"path": "/github", "preset": "github"}]);
    });
    let case = &Case::start(config, "/github");
    let push = |id: &str, hook: &str| {
        let request =
            delivery(case).header("X-GitHub-Event", "push").json(r#"{"ref":"refs/heads/main"}"#);
        request.header("X-GitHub-Delivery", id).header("X-GitHub-Hook-ID", hook)
    };
    assert_delivered_once(case, |id, _| push(id, "1"));
    assert_delivered_once(case, |id, _| push(id, "1").body(FORM, "payload=%7B%7D"));
    let id = fresh_key();
    case.assert_separate(&[push(&id, "1"), push(&id, "2")]);
    delivery(case).send().assert_problem(400, "key-missing");

    let large =
        push(&fresh_key(), "1").json(format!(r#"{{"commits":"{}"}}"#, "c".repeat(24 << 20)));
    let ran = case.backend.count();
    case.assert_separate(std::slice::from_ref(&large));
    assert!(case.backend.execution(ran).body == large.body_bytes());
}

case!(SHIPPED, once, stripe_events, {"preset": "stripe-webhook"});
fn stripe_events(case: &Case) {
    assert_delivered_once(case, |id, attempt| {
        let data = json!({"object": {"id": "pi_1", "object": "payment_intent"}});
        let event = json!({"id": id, "object": "event", "data": data, "pending_webhooks": attempt});
        let request =
            delivery(case).header("Stripe-Signature", format!("t={attempt},v1={attempt}"));
        request.body("application/json; charset=utf-8", format!("{event:#}"))
    });
    delivery(case).send().assert_problem(400, "key-missing");
}

case!(SHIPPED, once, standard_webhooks, {"preset": "standard-webhooks"});
fn standard_webhooks(case: &Case) {
    for prefix in ["webhook", "svix"] {
        assert_delivered_once(case, |id, attempt| {
            let request = delivery(case).json(r#"{"type":"invoice.paid","data":{}}"#);
            (request.header(&format!("{prefix}-id"), id))
                .header(&format!("{prefix}-timestamp"), attempt.to_string())
                .header(&format!("{prefix}-signature"), format!("v1,{attempt}"))
        });
    }
}

case!(SHIPPED, once, slack, {"preset": "slack"});
fn slack(case: &Case) {
    assert_delivered_once(case, |id, attempt| {
        let event = json!({"type": "event_callback", "event_id": id, "event": {"type": "message"}});
        delivery(case).header("X-Slack-Retry-Num", attempt.to_string()).json(event.to_string())
    });
    case.assert_unprotected(&delivery(case).json(r#"{"type":"url_verification","challenge":"c"}"#));
    let command = delivery(case).body(FORM, "command=%2Fpay&text=5");
    case.assert_unprotected(&command);
    assert_eq!(case.backend.execution(case.backend.count() - 1).body, command.body_bytes());
}

case!(SHIPPED, once, adyen, {"preset": "adyen"});
fn adyen(case: &Case) {
    let notice = |reference: &str, code: &str, success: &str, merchant: &str, second: u32| {
        let item = json!({
            "eventCode": code, "pspReference": reference, "success": success,
            "merchantAccountCode": merchant, "eventDate": format!("2026-01-01T00:00:0{second}+01:00"),
            "additionalData": {"hmacSignature": second.to_string()},
        });
        let body =
            json!({"live": "false", "notificationItems": [{"NotificationRequestItem": item}]});
        delivery(case).json(body.to_string())
    };
    assert_delivered_once(case, |id, attempt| notice(id, "AUTHORISATION", "true", "Shop", attempt));
    let id = &fresh_key();
    case.assert_separate(&[
        notice(id, "AUTHORISATION", "false", "Shop", 1),
        notice(id, "AUTHORISATION", "true", "Shop", 1),
        notice(id, "CAPTURE", "true", "Shop", 1),
        notice(id, "CAPTURE", "true", "Other shop", 1),
    ]);
    // A refusal of a kind of webhook that has no such fields would hold up the queue behind it.
    case.assert_unprotected(&delivery(case).json(r#"{"type":"merchant.created","data":{}}"#));
}

case!(SHIPPED, once, twilio, {"preset": "twilio"});
fn twilio(case: &Case) {
    let with_token = |request: Request, id: &str| request.header("I-Twilio-Idempotency-Token", id);
    let callback = || delivery(case).body(FORM, "MessageSid=SM1&MessageStatus=sent");
    assert_delivered_once(case, |id, attempt| {
        with_token(callback(), id).header("cookie", format!("turn={attempt}"))
    });
    let call = with_token(
        delivery(case).method("GET").without_body().suffix("?CallSid=CA1"),
        &fresh_key(),
    );
    case.backend.will(Answer::empty(200).header("content-type", "text/xml").body("<Response/>"));
    let first = call.send().assert_fresh(200);
    call.send().assert_replay_of(&first);
    case.assert_unprotected(&callback());
}

case!(SHIPPED, once, a_sender_is_told_to_stop_only_once_its_event_ran, {
    "preset": "standard-webhooks", "max_response_bytes": 1,
});
fn a_sender_is_told_to_stop_only_once_its_event_ran(case: &Case) {
    let not_stored = delivery(case).header("webhook-id", fresh_key());
    not_stored.send().assert_fresh(201);
    not_stored.send().assert_problem(200, "response-not-stored");

    let lost = delivery(case).header("webhook-id", fresh_key());
    case.backend.will(Answer::created().ending(Ending::ResetBeforeHeaders));
    lost.send().assert_problem(502, "backend-failed");
    lost.send().assert_problem(409, "outcome-unknown");
    case.backend.assert_ran(2);
}
