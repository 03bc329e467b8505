//! Finding, resolving and deleting records, and reading encrypted ones.

use ledger_protocol::Command::Check;
use ledger_protocol::Outcome::{
    Absent, Completed, Done, InFlight, Mismatch, NotOwner, Unknown, Won,
};
use ledger_protocol::{Failure, KeyHash, Labels, Response};
use ledger_service::ledger::{Phase, Query, Settings};
use ledger_service::rules::operator::{ExpectedAttempt, Intervention, Refusal};
use ledger_service::seal::KeyRing;
use ledger_service::store::Priority;

use super::lifecycle::lapse;
use crate::support::*;

async fn intervene(replica: &Replica, action: Intervention) -> Result<Phase, Refusal> {
    replica.intervene(action, ExpectedAttempt::default()).await
}

pub async fn resolving_as_not_executed_lets_a_retry_run(replica: Replica) {
    let resolve = || intervene(&replica, Intervention::NotExecuted);
    assert_eq!(resolve().await, Err(Refusal::Absent));
    replica.expect([(reserve(1), WON)]).await;
    assert_eq!(resolve().await, Err(Refusal::InFlight));
    replica.expect([(abandon(1), Done)]).await;
    assert_eq!(resolve().await, Ok(Phase::Unknown));
    assert_eq!(resolve().await, Err(Refusal::Absent));
    replica
        .expect([(complete(1, "late"), NotOwner), (reserve(1), Absent), (reserve(2), WON)])
        .await;
}

pub async fn resolving_as_executed_replays(replica: Replica) {
    lapse(&replica, 0).await;
    let action =
        Intervention::Executed { response: response("paid"), ttl: None, reason: "seen".into() };
    assert_eq!(intervene(&replica, action).await, Ok(Phase::Unknown));
    assert_eq!(intervene(&replica, Intervention::NotExecuted).await, Err(Refusal::Completed));
    replica
        .expect([
            (complete(1, "late"), NotOwner),
            (release(1), Done),
            (take_over(2), replay("paid")),
            (reserve_with(2, |it| it.fingerprint.clear()), Mismatch),
        ])
        .await;
}

pub async fn a_redacted_response_is_gone_and_its_request_never_runs_again(replica: Replica) {
    let redact = || intervene(&replica, Intervention::Redact);
    replica.expect([(reserve(1), WON)]).await;
    assert_eq!(redact().await, Err(Refusal::InFlight));
    replica.expect([(complete(1, "secret"), Done)]).await;
    assert_eq!(redact().await, Ok(Phase::Completed));
    assert_eq!(redact().await, Err(Refusal::NothingStored));
    let bare = Completed(Response { payload: None, ..response("secret") });
    replica.expect([(complete(1, "secret"), Done), (release(1), Done), (take_over(2), bare)]).await;
}

pub async fn labels_last_until_they_are_redacted(replica: Replica) {
    let largest: Labels = (0..4).map(|name| (format!("{name:032}"), "é".repeat(64))).collect();
    let labelled = |owner| {
        reserve_with(owner, |it| {
            (it.labels, it.lease, it.take_over) = (largest.clone(), BRIEF, true)
        })
    };
    let query = || Query { label: largest.values.clone().pop_last(), ..Query::default() };
    let found = async || replica.list(query()).await.len();
    replica.expect([(labelled(1), WON), (abandon(1), Done)]).await;
    assert_eq!(replica.list(query()).await[0].reservation().unwrap().labels, largest);
    assert_eq!(intervene(&replica, Intervention::Redact).await, Ok(Phase::Unknown));
    assert_eq!((found().await, replica.run(0, reserve(2)).await), (0, Unknown));

    // The second takeover comes from a filter that knows no labels.
    replica.until(0, labelled(2), Won { attempt: 2, guarded: false }).await;
    replica.until(0, take_over(3), Won { attempt: 3, guarded: false }).await;
    replica.expect([(complete(3, "paid"), Done)]).await;
    assert_eq!(found().await, 1);
    assert_eq!(intervene(&replica, Intervention::Redact).await, Ok(Phase::Completed));
    assert_eq!(found().await, 0);
}

pub async fn a_delete_defeats_the_owner(replica: Replica) {
    let delete = |force| intervene(&replica, Intervention::Delete { force });
    replica.expect([(reserve(1), WON)]).await;
    assert_eq!(delete(false).await, Err(Refusal::InFlight));
    assert_eq!(delete(true).await, Ok(Phase::InFlight));
    replica.expect([(complete(1, "late"), NotOwner), (reserve(1), Absent)]).await;
    replica.expect([(reserve(2), WON), (complete(2, "a"), Done)]).await;
    assert_eq!(delete(false).await, Ok(Phase::Completed));
    assert_eq!(delete(true).await, Err(Refusal::Absent));
    replica.expect([(complete(2, "a"), NotOwner), (reserve(3), WON), (Check, InFlight)]).await;
}

pub async fn a_scan_finds_records_and_hides_tombstones(replica: Replica) {
    // More than one page of them.
    for first in (10..2510).step_by(500) {
        replica.batch((first..first + 500).map(|key| (key, reserve(1)))).await;
    }
    let wanted = Some(KeyHash::of("wanted"));
    replica.batch([0, 1, 2].map(|key| (key, reserve_with(1, |it| it.key_hash = wanted)))).await;
    replica.batch([(0, abandon(1)), (1, complete(1, "a")), (2, release(1))]).await;

    let ids =
        async |query| -> Vec<_> { replica.list(query).await.into_iter().map(|it| it.id).collect() };
    let all = Query::default;
    assert_eq!(ids(all()).await.len(), 2502);
    assert_eq!(ids(Query { phase: Some(Phase::InFlight), ..all() }).await.len(), 2500);
    assert_eq!(ids(Query { phase: Some(Phase::Unknown), ..all() }).await, [replica.id(0)]);
    assert_eq!(ids(Query { key_hash: wanted, ..all() }).await, [0, 1].map(|key| replica.id(key)));
    let one = || Query { hash: Some(replica.id(1).hash), ..all() };
    assert_eq!(ids(Query { newer_than: Some(LONG), ..one() }).await, [replica.id(1)]);
    assert_eq!(ids(Query { older_than: Some(LONG), ..one() }).await, []);
    assert_eq!(replica.ledger.show(&replica.id(2)).await.unwrap_err(), Refusal::Absent);

    let record = replica.ledger.show(&replica.id(0)).await.unwrap().record.unwrap();
    let reservation = record.reservation().unwrap();
    let notes = (&*reservation.route, &*reservation.request_id, reservation.cause.as_deref());
    assert_eq!(notes, ("POST /orders", "request-1", Some("reset")));
}

pub async fn a_resolve_of_an_earlier_attempt_is_refused(replica: Replica) {
    let resolve = async |attempt, request_id: Option<&str>| {
        let judged = ExpectedAttempt {
            attempt: Some(attempt),
            request_id: request_id.map(Into::into),
            ..ExpectedAttempt::default()
        };
        replica.intervene(Intervention::NotExecuted, judged).await.map(drop)
    };
    let changed =
        |attempt, id: &str| Err(Refusal::AttemptChanged { attempt, request_id: id.into() });
    lapse(&replica, 0).await;
    replica.expect([(take_over(2), Won { attempt: 2, guarded: false }), (abandon(2), Done)]).await;
    assert_eq!(resolve(1, None).await, changed(2, "request-2"));
    replica.expect([(Check, Unknown)]).await;
    assert_eq!(resolve(2, Some("request-2")).await, Ok(()));

    // The retry is attempt 1 again.
    replica.expect([(reserve(3), WON), (abandon(3), Done)]).await;
    assert_eq!(resolve(1, Some("request-1")).await, changed(1, "request-3"));
}

pub async fn an_index_finds_what_a_scan_finds(replica: Replica) {
    replica.store.index(Priority::Foreground).await.unwrap();
    // The tag and size of the key's hash, wherever else a record can hold those bytes.
    let decoy = u32::from_le_bytes([0x32, 0x10, 0x32, 0x10]);
    let mut wanted = KeyHash(rand::random());
    wanted.0[3..5].copy_from_slice(&[0x32, 0x10]);
    for (first, hash) in [(0, wanted), (10, KeyHash(rand::random()))] {
        let with = |print: &'static [u8]| {
            reserve_with(1, |it| (it.key_hash, it.fingerprint) = (Some(hash), print.into()))
        };
        let prints: [&[u8]; 4] = [b"", b"\x32\x10", &[0x32; 64], b"plain"];
        replica.batch([(first, release(decoy)), (first + 1, release(decoy))]).await;
        replica.batch((first..).zip(prints.map(with))).await;
        replica.batch([first, first + 1, first + 3].map(|key| (key, complete(1, "a")))).await;
        replica
            .batch([(first + 2, abandon(1)), (first + 4, with(b"")), (first + 4, release(1))])
            .await;
        for scan in [false, true] {
            let query = |phase| Query { key_hash: Some(hash), phase, scan, ..Query::default() };
            let found = replica.list(query(None)).await.into_iter().map(|it| it.id);
            assert!(found.eq((first..first + 4).map(|key| replica.id(key))), "{first}, {scan}");
            assert_eq!(replica.list(query(Some(Phase::Unknown))).await.len(), 1);
        }
    }
    // One key of many callers takes several pages.
    for first in (100..2600).step_by(500) {
        let reserve = reserve_with(1, |it| it.key_hash = Some(wanted));
        replica.batch((first..first + 500).map(|key| (key, reserve.clone()))).await;
    }
    assert_eq!(
        replica.list(Query { key_hash: Some(wanted), ..Query::default() }).await.len(),
        2504
    );
}

pub async fn an_undecryptable_record_is_never_absent(plain: Replica) {
    let (old_key, new_key) = ("11".repeat(32), "22".repeat(32));
    let with = |keys: &[&str]| {
        plain.peer(Settings { keys: KeyRing::parse(keys.iter().copied()).unwrap(), ..patient() })
    };
    let (old, both) = (with(&[&old_key]).await, with(&[&new_key, &old_key]).await);
    let new = with(&[&new_key]).await;
    for (key, writer) in (0..).zip([&plain, &old, &both]) {
        assert_eq!(writer.batch([(key, reserve(1)), (key, complete(1, "a"))]).await, [WON, Done]);
        assert_eq!(both.run(key, reserve(2)).await, replay("a"));
    }
    assert_eq!(new.run(2, reserve(2)).await, replay("a"));
    for reader in [&plain, &new] {
        assert_eq!(failure(&reader.run(1, take_over(2)).await), Some(Failure::Unreadable));
    }
    assert_eq!(old.run(1, Check).await, replay("a"));
}
