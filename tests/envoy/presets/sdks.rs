//! Unmodified clients meet a slow backend, a 500 after the commit and a changed body. Each time the
//! backend runs once, and the caller has the first response or its client's own kind of error.

use std::thread;

use e2e::pool::LONE;
use e2e::{Answer, Case, Op, case, fresh_key, paths};
use ledger_protocol::Outcome;
use serde_json::json;

use super::{output, python};

/// Seconds. Only a call that is meant to time out is impatient.
const IMPATIENT: u32 = 2;
const PATIENT: u32 = 120;
/// No client here retries more often, so only a retry that waits asks the ledger more often.
const MOST_RETRIES: usize = 3;
/// Stands for the first response among the endings below.
const FIRST: &str = "ok first";

struct Endings {
    slow: &'static str,
    failed: &'static str,
    /// The requests that the client makes in all before it ends as `failed`.
    attempts: usize,
    changed: &'static str,
}

fn call(case: &Case, client: &str, timeout: u32, amount: u32, key: Option<&str>) -> String {
    let port = case.stack.host().port().to_string();
    let mut command = python();
    command.arg(paths::repository("tests/clients/call.py"));
    command.args([client, &port, &case.path, case.backend.name()]);
    output(command.args([timeout.to_string(), amount.to_string()]).args(key))
}

/// A body that each of the clients can read its id from.
fn first() -> Answer {
    let time = "2030-01-01T00:00:00Z";
    let body = json!({
        "id": "first", "object": "payment_intent", "tasks": [{"taskArn": "first"}],
        "createdAt": time, "validFrom": time, "validUntil": time, "pstnDialOutEnabled": false,
    });
    Answer::status(201).body(body.to_string())
}

/// Waits until the host has logged this many requests under the case's path.
fn wait_for_attempts(case: &Case, attempts: usize) -> usize {
    testkit::wait_for("the client's attempts to be logged", || {
        let ended = case.logged_requests().len();
        (ended >= attempts).then_some(ended)
    })
}

fn assert_endings(case: &Case, client: &str, expected: Endings) {
    let error = json!({"error": {"type": "api_error", "code": "boom", "message": "It broke."}});
    case.backend.will(Answer::status(500).body(error.to_string()));
    assert_eq!(call(case, client, PATIENT, 1, None), expected.failed);
    assert_eq!(wait_for_attempts(case, expected.attempts), expected.attempts);
    case.backend.assert_ran(1);

    let answer = case.backend.will_hold(first());
    thread::scope(|scope| {
        let slow = scope.spawn(|| call(case, client, IMPATIENT, 1, None));
        case.backend.wait_for(2);
        wait_for_attempts(case, expected.attempts + 1);
        testkit::wait_for("a retry to wait for the first request", || {
            let journal = case.stack.proxy().journal(&case.namespace, Op::Reserve);
            let refusals = journal.iter().filter(|(_, outcome)| *outcome == Outcome::InFlight);
            (refusals.count() > MOST_RETRIES || slow.is_finished()).then_some(())
        });
        answer.open();
        assert_eq!(slow.join().unwrap(), expected.slow);
    });
    case.backend.assert_ran(2);

    let key = fresh_key();
    case.backend.will(first());
    assert_eq!(call(case, client, PATIENT, 1, Some(&key)), FIRST);
    assert_eq!(call(case, client, PATIENT, 2, Some(&key)), expected.changed);
    case.backend.assert_ran(3);
}

case!(LONE, once, stripes_sdk, {"path": "/{*rest}", "preset": "stripe"});
fn stripes_sdk(case: &Case) {
    let (failed, changed) = ("APIError 500", "IdempotencyError 400");
    assert_endings(case, "stripe", Endings { slow: FIRST, failed, attempts: 3, changed });
}

case!(LONE, once, stripes_sdk_under_strict, {"path": "/{*rest}", "preset": "strict"});
fn stripes_sdk_under_strict(case: &Case) {
    let (failed, changed) = ("APIError 409", "APIError 422");
    assert_endings(case, "stripe", Endings { slow: FIRST, failed, attempts: 3, changed });
}

// It would retry a 409 a second time, were it not for `x-should-retry`.
case!(LONE, once, openais_sdk, {"path": "/{*rest}", "preset": "strict"});
fn openais_sdk(case: &Case) {
    let (failed, changed) = ("ConflictError 409", "UnprocessableEntityError 422");
    assert_endings(case, "openai", Endings { slow: FIRST, failed, attempts: 2, changed });
}

case!(LONE, once, botocore, {
    "path": "/{*rest}", "key": {"parts": ["json:/clientToken"]},
});
fn botocore(case: &Case) {
    let (failed, changed) = ("ClientError 409", "ClientError 422");
    assert_endings(case, "botocore", Endings { slow: failed, failed, attempts: 2, changed });
}

case!(LONE, once, botocore_trusted, {
    "path": "/{*rest}", "key": {"parts": ["json:/clientToken"]},
    "scope": {"signed": "trust"},
});
fn botocore_trusted(case: &Case) {
    let (failed, changed) = ("ClientError 409", "ClientError 422");
    assert_endings(case, "botocore", Endings { slow: FIRST, failed, attempts: 2, changed });
}

const AZURE: Endings = Endings {
    slow: "ResourceExistsError 409 duplicate",
    failed: "ResourceExistsError 409 outcome-unknown",
    attempts: 2,
    changed: "HttpResponseError 400 fingerprint-mismatch",
};

case!(LONE, once, azures_sdk, {"path": "/{*rest}", "preset": "repeatability"});
fn azures_sdk(case: &Case) {
    assert_endings(case, "azure", AZURE);
}

case!(LONE, once, azures_sdk_trusted, {
    "path": "/{*rest}", "preset": "repeatability", "scope": {"signed": "trust"},
});
fn azures_sdk_trusted(case: &Case) {
    assert_endings(case, "azure", Endings { slow: FIRST, ..AZURE });
}

case!(LONE, once, urllib3s_retry);
fn urllib3s_retry(case: &Case) {
    let (failed, changed) = ("409 outcome-unknown", "422 fingerprint-mismatch");
    assert_endings(case, "urllib3", Endings { slow: FIRST, failed, attempts: 2, changed });
}

case!(LONE, once, curls_retry);
fn curls_retry(case: &Case) {
    let (failed, changed) = ("exit 22 409", "exit 22 422");
    assert_endings(case, "curl", Endings { slow: FIRST, failed, attempts: 2, changed });
}
