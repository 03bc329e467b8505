//! Once a replay has passed the filter, only Envoy's own limits bound what a client leaves unread.

use e2e::{Answer, Case, EnvoyConfig, Mode, Stack, pool};
use testkit::wait_for;

/// `max_concurrent_streams` on the shipped listener.
const STREAMS: u64 = 100;

/// The client's windows stay shut, so its connection never fills, and the stub is never held back.
#[test]
fn one_connection_cannot_pile_up_replays_behind_its_windows() {
    let mut config = EnvoyConfig::of(Mode::ROUTED);
    config.edit_filter(|filter| filter["ledger"]["timeout"] = "30s".into());
    let case = Case::new(Stack::with_one_worker(config, pool::ledger()), Mode::ROUTED, "/orders");
    let request = case.post().body("a/b", "");
    case.backend.will(Answer::empty(201).body(vec![7; 1_000_000]));
    request.send().assert_fresh(201);

    let mut unread = request.with_windows_of(1);
    let stat = |name| case.stack.envoy().stat(name);
    let count = |name| case.stack.envoy().counter(name);
    for sent in 1..=STREAMS {
        unread.send();
        wait_for("the replay", || (count("replayed") == sent).then_some(()));
    }
    // Envoy refuses a stream past its limit, or closes the connection, depending on its codec.
    let turned_away = || stat("http2.tx_reset") + stat("http.front.downstream_cx_protocol_error");
    let before = turned_away();
    unread.send();
    wait_for("Envoy to turn a stream away", || (turned_away() > before).then_some(()));
    assert_eq!(count("replayed"), STREAMS);
    case.assert_separate(&[case.post().bearer("another")]);
}
