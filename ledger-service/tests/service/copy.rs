//! `idempotency-ledger copy`, and the procedure in `docs/operations.md`.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use testkit::{Process, Redis, Scratch, wait_for};

use crate::support::*;

const KEY: [&str; 2] =
    ["--encryption-key", "1111111111111111111111111111111111111111111111111111111111111111"];

fn copy(from: &str, to: &str) -> String {
    succeed(&mut program(["copy", "--from", from, "--to", to]))
}

/// Each record as an operator sees it, without what depends on the moment.
fn records(ledger: &Ledger) -> Vec<Value> {
    let listed = succeed(&mut ledger.keys(&["list", "--json", "--limit", "100000"]));
    let mut records: Vec<Value> = serde_json::from_str(&listed).unwrap();
    for time in ["reserved_at", "age_seconds", "expires_at", "lease_ends_at", "lost_at"] {
        records.iter_mut().for_each(|record| record[time] = Value::Null);
    }
    records.sort_by_key(|record| record["record"].to_string());
    records
}

/// Copies under traffic, stops the ledger, copies again, and asks the new store for every key.
fn move_under_traffic(from: &str, to: &str) {
    let mut old = Ledger::start(from, &KEY);
    let large = "x".repeat(3 << 20);
    [1, 2].into_iter().for_each(|number| old.api.store(number, &large));
    [3, 4, 5].into_iter().for_each(|number| old.api.lose(number, "lost"));
    [6, 7, 8, 9].into_iter().for_each(|number| old.api.reserve(number, 1).expect("won"));
    old.api.store(10, "mistaken");
    let is_copied = AtomicBool::new(false);
    let last = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let store = |number: &u32| old.api.store(*number, &number.to_string());
            (100..).inspect(store).find(|_| is_copied.load(Ordering::SeqCst)).unwrap()
        });
        copy(from, to);
        is_copied.store(true, Ordering::SeqCst);
        traffic.join().unwrap()
    });
    // Each way in which a record can change after it has been copied.
    succeed(&mut old.free(4));
    succeed(&mut old.keys(&["resolve", &record(5), "--executed", "--reason=seen"]));
    old.api.call("complete", 6, 1, json!({ "response": created("late") })).expect("done");
    old.api.call("release", 7, 1, json!({})).expect("done");
    old.api.call("abandon", 8, 1, json!({ "cause": "reset" })).expect("done");
    succeed(&mut old.keys(&["delete", &record(10)]));
    let before = records(&old);
    assert!(old.process.stop().success());

    assert!(copy(from, to).ends_with(" 0 kept as the target has them\n"));
    assert!(copy(from, to).starts_with("0 copied"));
    let new = Ledger::start(to, &KEY);
    assert_eq!(records(&new), before);
    assert_eq!(new.api.reserve(2, 2).json(), replay(created(&large)));
    for number in 100..=last {
        assert_eq!(new.api.reserve(number, 2).json(), replay(created(&number.to_string())));
    }
    assert!(succeed(&mut new.keys(&["find", "--key", "lost"])).contains(&record(3)));
    new.api.reserve(7, 1).expect("absent");

    // A copy that is run by mistake after the move undoes nothing.
    new.api.reserve(7, 2).expect("won");
    new.api.call("complete", 9, 1, json!({ "response": created("after") })).expect("done");
    succeed(&mut new.free(3));
    let after = records(&new);
    assert!(copy(from, to).starts_with("0 copied"));
    assert_eq!(records(&new), after);
}

#[test]
fn from_sqlite_to_postgres() {
    move_under_traffic(&sqlite(&Scratch::new()), &POSTGRES.create_database());
}

#[test]
fn from_postgres_to_redis() {
    move_under_traffic(&POSTGRES.create_database(), &Redis::durable().url());
}

#[test]
fn from_redis_to_sqlite() {
    move_under_traffic(&Redis::durable().url(), &sqlite(&Scratch::new()));
}

#[test]
fn a_copy_that_was_killed_resumes_and_keeps_each_expiry() {
    let [from, to] = [(); 2].map(|()| POSTGRES.create_database());
    Ledger::start(&from, &[]).api.store(1, "paid");
    POSTGRES.sql(
        &from,
        "INSERT INTO idempotency_records SELECT n, reserved_at, expires_at, status, sha256(int4send(n)),
            namespace, owner, detail, payload FROM idempotency_records, generate_series(1, 2999) n",
    );
    succeed(&mut program(["migrate", "--store", &to]));
    POSTGRES.sql(
        &to,
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(3600); END';
         CREATE TRIGGER stall BEFORE INSERT ON idempotency_records FOR EACH ROW
         WHEN (NEW.hash > '\\x80') EXECUTE FUNCTION stall()",
    );
    let mut first =
        Process::spawn("the copy", &mut program(["copy", "--from", &from, "--to", &to]));
    let stalled =
        "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    wait_for("the copy to stall", || {
        POSTGRES.sql(&to, &format!("SELECT pid {stalled}")).parse::<u32>().ok()
    });
    first.kill();
    POSTGRES.sql(
        &to,
        &format!(
            "SELECT pg_terminate_backend(pid) {stalled}; DROP TRIGGER stall ON idempotency_records"
        ),
    );

    let done: u32 = POSTGRES.sql(&to, "SELECT count(*) FROM idempotency_records").parse().unwrap();
    assert!((1..3000).contains(&done));
    assert!(copy(&from, &to).starts_with(&format!("{} copied, {done} already there", 3000 - done)));
    let expiry = |url, pick| -> i64 {
        POSTGRES
            .sql(url, &format!("SELECT {pick}(expires_at) FROM idempotency_records"))
            .parse()
            .unwrap()
    };
    let gains = ["min", "max"].map(|pick| expiry(&to, pick) - expiry(&from, pick));
    assert!(gains.iter().all(|gain| (0..60_000).contains(gain)), "{gains:?}");
}

#[test]
fn a_copy_that_could_only_mislead_is_refused() {
    let (folder, other) = (Scratch::new(), Scratch::new());
    let (empty, target) = (sqlite(&folder), sqlite(&other));
    for (from, to, cause) in [
        (&*empty, &*target, "holds no record"),
        (&target, &target, "the same store"),
        ("memory", &target, "only inside its own ledger"),
        (&target, "postgres://app:hush@127.0.0.1:port/db", "percent-encode"),
    ] {
        assert!(
            !refuse(&mut program(["copy", "--from", from, "--to", to]), cause).contains("hush")
        );
    }
}

#[test]
fn a_terminal_shows_a_progress_bar() {
    let (from, to) = (Scratch::new(), Scratch::new());
    Ledger::start(&sqlite(&from), &[]).api.store(1, "paid");
    let line = format!("'{PROGRAM}' copy --from {} --to {}", sqlite(&from), sqlite(&to));
    let mut terminal = std::process::Command::new("script");
    let shown = succeed(terminal.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm"));
    assert!(shown.contains("1 of about 1 records") && shown.contains("1 copied"), "{shown}");
}

#[test]
fn a_response_that_is_redacted_between_two_copies_leaves_the_target_too() {
    let folders = [Scratch::new(), Scratch::new()];
    let (from, to) = (sqlite(&folders[0]), sqlite(&folders[1]));
    let old = Ledger::start(&from, &[]);
    old.api.store(1, "secret");
    assert!(copy(&from, &to).starts_with("1 copied"));
    succeed(&mut old.keys(&["redact", &record(1)]));
    assert!(copy(&from, &to).starts_with("1 copied"));
    assert_eq!(Ledger::start(&to, &[]).api.check(1).json(), replay(json!({ "status": 201 })));
}

#[test]
fn a_record_that_is_deleted_between_two_copies_gives_way_to_what_followed() {
    let [from, to] = [(); 2].map(|()| POSTGRES.create_database());
    let old = Ledger::start(&from, &[]);
    for number in [1, 2] {
        old.api.lose(number, "key");
        succeed(&mut old.keys(&["resolve", &record(number), "--executed", "--reason=mistaken"]));
    }
    old.api.store(3, "first");
    let third = "WHERE get_byte(hash, 31) = 3";
    POSTGRES.sql(
        &from,
        &format!("UPDATE idempotency_records SET reserved_at = reserved_at - 3600000 {third}"),
    );
    copy(&from, &to);
    for number in [1, 2] {
        succeed(&mut old.keys(&["delete", &record(number)]));
    }
    // As when its tombstone has expired.
    POSTGRES.sql(&from, &format!("DELETE FROM idempotency_records {third}"));
    for number in [2, 3] {
        old.api.reserve(number, 9).expect("won");
        old.api.call("complete", number, 9, json!({ "response": created("real") })).expect("done");
    }
    assert!(copy(&from, &to).starts_with("3 copied"));
    assert_eq!(records(&Ledger::start(&to, &[])), records(&old));
}
