//! `wait_replicas` and `wait_aof`.

use ledger_protocol::Command::Check;
use ledger_protocol::Failure;
use ledger_protocol::Outcome::Done;
use testkit::Redis;

use super::{add_documented_user, expect_stored, key_count, key_name, store};
use crate::support::*;

#[tokio::test]
async fn each_batch_waits_once_and_is_on_the_replica_when_it_is_answered() {
    let primary = Redis::new();
    let follower = primary.replica(&[]);
    add_documented_user(&primary, "+wait +pexpireat");
    let url = primary.url().replace("://", "://ledger:s3cret@");
    let replica = Replica::open(&format!("{url}?wait_replicas=1&wait_timeout=1m")).await;
    primary.command("CONFIG RESETSTAT");
    store(&replica, 0..200).await;
    assert_eq!(key_count(&follower), 200);
    let expiry = || primary.command(&format!("PEXPIRETIME {}", key_name(&replica, 199)));
    let before = expiry();
    expect_stored(&replica, 0..200).await;
    assert_eq!(expiry(), before);
    let stats = primary.command("INFO commandstats");
    assert!(stats.contains("cmdstat_wait:calls=3,"), "{stats}");
}

#[tokio::test]
async fn nothing_is_acknowledged_that_only_the_primary_has() {
    let primary = Redis::new();
    let follower = primary.replica(&[]);
    let url = format!("{}?wait_replicas=1&wait_timeout=200ms", primary.url());
    let replica = Replica::open(&url).await;
    replica.until(0, reserve(1), WON).await;
    // Its link stays up, so it goes on counting for a WAIT that has nothing new to wait for.
    follower.signal(testkit::Signal::STOP);
    let hasty = ledger_service::ledger::Settings::default;
    let others = [replica.peer(hasty()).await, replica.peer(hasty()).await];
    let items =
        [(&replica, complete(1, "a")), (&others[0], complete(1, "a")), (&others[1], reserve(2))];
    for (ledger, command) in items {
        let outcome = ledger.run(0, command).await;
        assert_eq!(failure(&outcome), Some(Failure::Unavailable), "{outcome:?}");
    }
    assert!(replica.ledger.probe().await.unwrap_err().detail.contains("0 of 1 replicas"));
    follower.signal(testkit::Signal::CONT);
    replica.until(0, complete(1, "a"), Done).await;
    replica.until(0, Check, replay("a")).await;
}

#[tokio::test]
async fn the_log_is_waited_for_where_the_server_can() {
    let server = Redis::with_settings(&["appendonly yes", "appendfsync everysec"]);
    let url = format!("{}?wait_aof=true&wait_timeout=1m", server.url());
    // Redis 7.0 lacks the command, and `make test-valkey` takes the other branch.
    if server.command("COMMAND INFO WAITAOF").is_empty() {
        return expect_refusal(&url, "needs WAITAOF").await;
    }
    let replica = Replica::open(&url).await;
    server.command("CONFIG RESETSTAT");
    store(&replica, 0..50).await;
    assert!(server.command("INFO commandstats").contains("cmdstat_waitaof:calls=2,"));

    let mut hasty = Replica::open(&url.replace("1m", "200ms")).await;
    hasty.namespace = replica.namespace.clone();
    server.command("CONFIG SET appendfsync no");
    for _ in 0..2 {
        assert_eq!(failure(&hasty.run(50, reserve(1)).await), Some(Failure::Unavailable));
    }
    server.command("CONFIG SET appendonly no");
    expect_refusal(&url, "appendonly").await;
}

#[tokio::test]
async fn replicas_are_asked_about_their_logs_once_they_have_the_batch() {
    let synced = ["appendonly yes", "appendfsync always"];
    let primary = Redis::with_settings(&synced);
    let follower = primary.replica(&synced);
    let url = format!("{}?wait_replicas=1&wait_aof=true&wait_timeout=1m", primary.url());
    // Redis 7.0 lacks the command, and `make test-valkey` takes the other branch.
    if primary.command("COMMAND INFO WAITAOF").is_empty() {
        return expect_refusal(&url, "needs WAITAOF").await;
    }
    add_documented_user(&primary, "+wait +waitaof +pexpireat");
    let url = url.replace("://", "://ledger:s3cret@");
    let replica = Replica::open(&url).await;
    primary.command("CONFIG RESETSTAT");
    store(&replica, 0..50).await;
    let stats = primary.command("INFO commandstats");
    assert!(stats.contains("cmdstat_wait:calls=2,"), "{stats}");
    assert!(stats.contains("cmdstat_waitaof:calls=2,"), "{stats}");

    // A user who may not send WAIT only waits longer.
    primary.command("ACL SETUSER ledger -wait");
    store(&Replica::open(&url).await, 0..50).await;

    // It is not enough that the replica has the batch.
    primary.command("ACL SETUSER ledger +wait");
    follower.command("CONFIG SET appendonly no");
    let hasty = Replica::open(&url.replace("=1m", "=200ms")).await;
    assert_eq!(failure(&hasty.run(0, reserve(1)).await), Some(Failure::Unavailable));
}

#[tokio::test]
async fn a_service_without_wait_is_named_at_the_start() {
    let server = Redis::with_settings(&["rename-command WAIT \"\""]);
    for (setting, cause) in [
        ("wait_replicas=1", "needs WAIT"),
        ("wait_replicas=all", "a number"),
        ("wait_aof=perhaps", "true or false"),
        ("wait_timeout=0s", "a duration"),
    ] {
        expect_refusal(&format!("{}?{setting}", server.url()), cause).await;
    }
}
