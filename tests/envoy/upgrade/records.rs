//! What a release's own filter and ledger stored answers its retries through today's, on each store.

use std::path::Path;

use e2e::{EnvoyConfig, Ledger, Mode, Release, postgres};
use testkit::{Redis, Relay, Scratch};

use super::samples::Setup;
use super::start;

/// Also leaves a copy of the release's SQLite file at `copy`, if there is one.
fn assert_records_survive(release: Release, setups: &[Setup], copy: Option<&Path>) {
    // It leads nowhere until a ledger has started.
    let relay = Relay::to(0);
    let proxies = setups.iter().map(|setup| {
        let old = start(setup.before(release.proxy()), relay.port);
        let new = start(setup.after(EnvoyConfig::of(Mode::ROUTED)), relay.port);
        (setup, old, new)
    });
    let proxies: Vec<_> = proxies.collect();

    let (redis, folder) = (Redis::durable(), Scratch::new());
    let file = folder.path().join("ledger.db");
    for store in [format!("sqlite://{}", file.display()), postgres().create_database(), redis.url()]
    {
        eprintln!("{release:?} on {store}");
        let mut ledger = release.ledger(&store);
        relay.point_at(ledger.port);
        for (setup, old, _) in &proxies {
            setup.store(old.port);
            old.wait_until_idle();
        }
        assert!(ledger.process.stop().success());
        if let Some(copy) = copy.filter(|_| store.starts_with("sqlite:")) {
            std::fs::copy(&file, copy).unwrap();
        }

        let ledger = Ledger::start(&store);
        relay.point_at(ledger.port);
        for (setup, old, new) in &proxies {
            setup.assert_answered(new.port);
            // A proxy that is not upgraded yet finds them too.
            setup.assert_answered(old.port);
            assert_eq!((old.failure(), new.failure()), (None, None));
        }
    }
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn of_0_1_0() {
    assert_records_survive(Release::V0_1, &[Setup::NoPresets], None);
}

/// The copy in `target/tmp/` is how `fixtures/0.2.0.db` is made.
#[test]
#[ignore = "run by `make test-upgrade`"]
fn of_0_2_0() {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("0.2.0.db");
    assert_records_survive(Release::V0_2, &[Setup::WebhookPresets, Setup::Strict], Some(&copy));
}

#[test]
#[ignore = "run by `make test-upgrade`"]
fn of_0_3_0() {
    assert_records_survive(Release::V0_3, &[Setup::Strict], None);
}
