//! A ledger of an earlier release beside one of this tree, on the same store.

use std::process::Command;

use serde_json::json;
use testkit::{Redis, Scratch, wait_for};

use crate::support::*;

fn released(store: &str) -> Ledger {
    let variable = "RELEASED_LEDGER_BIN";
    let program = std::env::var(variable).unwrap_or_else(|_| panic!("set {variable}"));
    let (mut command, serve) = (Command::new(program), serve(store, &["--sweep-interval", "50ms"]));
    command.env_clear().args(serve.get_args());
    Ledger::spawn(command.envs(serve.get_envs().map(|(name, it)| (name, it.unwrap()))))
}

/// The old ledger serves as `store`, and `owner` migrates.
fn roll(store: &str, owner: &str) {
    let old = released(store);
    old.api.store(1, "before");
    old.api.lose(2, "before");
    // It serves without one failure while the index is built.
    let last = std::thread::scope(|scope| {
        let migration = scope.spawn(|| succeed(&mut program(["migrate", "--store", owner])));
        (100..).inspect(|number| old.api.store(*number, "during")).find(|_| migration.is_finished())
    });
    let new = Ledger::start(store, &["--sweep-interval", "50ms"]);
    assert_eq!(new.api.reserve(1, 2).json(), replay(created("before")));
    assert_eq!(new.api.reserve(last.unwrap(), 2).json(), replay(created("during")));
    for (number, first, second) in [(3, &old, &new), (5, &new, &old)] {
        first.api.reserve(number, 1).expect("won");
        second.api.reserve(number, 2).expect("in-flight");
        second
            .api
            .call("complete", number, 1, json!({ "response": created("both") }))
            .expect("done");
        assert_eq!(first.api.reserve(number, 2).json(), replay(created("both")));
        first.api.lose(number + 1, "beside");
    }
    for ledger in [&old, &new] {
        ledger.wait_for_metric("unknown_records", 3.0);
        assert!(succeed(&mut ledger.keys(&["find", "--key", "before"])).contains(&record(2)));
        let found = || succeed(&mut ledger.keys(&["find", "--key", "beside"])).lines().count();
        wait_for("the index to have both", || (found() == 3).then_some(()));
        assert_eq!(ledger.metric(r#"sweeps_total{result="failed"}"#), 0.0);
    }
    // The old ledger serves a record that has labels, and keeps them as it completes it.
    new.api.call("reserve", 7, 1, json!({ "labels": { "tenant": "acme" } })).expect("won");
    old.api.reserve(7, 2).expect("in-flight");
    old.api.call("complete", 7, 1, json!({ "response": created("labelled") })).expect("done");
    assert_eq!(old.api.reserve(7, 2).json(), replay(created("labelled")));
    assert!(succeed(&mut new.keys(&["list", "--label", "tenant=acme"])).contains(&record(7)));
    succeed(&mut new.free(2));
    old.api.check(2).expect("absent");
    assert!(!new.process.log().contains("cannot index"));
    // And back.
    assert_eq!(released(store).api.reserve(5, 2).json(), replay(created("both")));
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn on_postgres_with_a_role_that_has_only_its_grants() {
    let owner = POSTGRES.create_database();
    POSTGRES.sql(&owner, "CREATE ROLE serving LOGIN; ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC");
    POSTGRES.sql(&owner, "CREATE ROLE anon; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO anon");
    drop(released(&owner));
    POSTGRES.sql(
        &owner,
        "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO serving;
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO serving",
    );
    roll(&owner.replace("postgres@", "serving@"), &owner);
    let may_read = "SELECT has_table_privilege('anon', 'idempotency_records', 'SELECT')";
    assert_eq!(POSTGRES.sql(&owner, may_read), "f");
    assert_eq!(
        POSTGRES.sql(&owner, "SELECT count(*) FROM pg_indexes WHERE indexname LIKE '%records_key'"),
        "1"
    );
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn on_redis() {
    let server = Redis::durable();
    roll(&server.url(), &server.url());
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn on_sqlite() {
    let folder = Scratch::new();
    roll(&sqlite(&folder), &sqlite(&folder));
}
