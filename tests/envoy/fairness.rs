//! One caller against the others, on a single worker with the default limits.

use std::thread;

use e2e::pool::LONE;
use e2e::{Answer, Case, EnvoyConfig, Exchange, Fault, Latch, Mode, Op, Request, case};
use testkit::wait_for;

const MAX_REQUESTS: u64 = 4096;
/// Seven eighths, and the one that takes it past that.
const LARGEST_SHARE: u64 = MAX_REQUESTS / 8 * 7 + 1;
const MIB: usize = 1 << 20;

/// Opens 4,096 streams on four connections, and sends no body.
fn open_streams(case: &Case, request: impl Fn(u64) -> Request) -> Vec<Exchange> {
    case.stack.host().wait_until_idle();
    let connection = |first| Exchange::burst((first..first + 1024).map(&request).collect());
    (0..MAX_REQUESTS).step_by(1024).flat_map(connection).collect()
}

case!(LONE, once, a_caller_that_opens_streams_is_refused_first);
fn a_caller_that_opens_streams_is_refused_first(case: &Case) {
    let refused = case.stack.host().counter("overloaded");
    let _streams = open_streams(case, |_| case.post().bearer("hog"));
    case.stack.host().wait_for_counter("overloaded", refused + MAX_REQUESTS - LARGEST_SHARE);
    case.post().bearer("hog").send().assert_problem(503, "overloaded");
    case.assert_separate(&[case.post().bearer("other"), case.post()]);
}

case!(LONE, once, a_caller_gains_nothing_by_having_many_names_or_none, {
    "scope": { "required": false }
});
fn a_caller_gains_nothing_by_having_many_names_or_none(case: &Case) {
    let named = |index| case.post().bearer(&format!("hog-{index}"));
    let anonymous = |_| case.post().anonymous();
    for (hog, held) in
        [(&named as &dyn Fn(u64) -> Request, MAX_REQUESTS), (&anonymous, LARGEST_SHARE)]
    {
        let _streams = open_streams(case, hog);
        case.stack.host().wait_for_counter("requests_in_progress", held);
        // An upload that is slow gives up its place, long before `body_timeout`.
        let timeouts = case.stack.host().counter("request_timeout");
        case.post().anonymous().send_while("overloaded").assert_fresh(201);
        assert_eq!(case.stack.host().counter("request_timeout"), timeouts);
    }
    case.backend.assert_ran(2);
}

case!(LONE, [INLINE_GATE, ROUTED, PROXY], a_caller_whose_uploads_stall_is_refused_first);
fn a_caller_whose_uploads_stall_is_refused_first(case: &Case) {
    let upload = |caller| case.post().bearer(caller).body("image/png", vec![0; MIB]);
    let refused = case.stack.host().counter("overloaded");
    let stall = |_| {
        let mut exchange = upload("hog").open();
        exchange.stall_body();
        exchange
    };
    let _uploads: Vec<_> = (0..65).map(stall).collect();
    let is_refused = || case.stack.host().counter("overloaded") > refused;
    wait_for("the hog to be refused", || is_refused().then_some(()));
    case.assert_separate(&[upload("other")]);
}

case!(LONE, once, a_hundred_large_responses_at_once_are_all_stored);
fn a_hundred_large_responses_at_once_are_all_stored(case: &Case) {
    case.stack.host().wait_until_idle();
    let (requests, latch) = ([(); 100].map(|()| case.post().bearer("hog")), Latch::default());
    (0..100).for_each(|index| {
        case.backend.will(Answer::empty(201).body(vec![index; 1_000_000]).after(&latch))
    });
    let (stored, slow_writes) = (
        case.stack.host().counter("settled_completed"),
        case.inject(Op::Complete, Fault::HoldRequest),
    );
    let clients = requests.each_ref().map(Request::spawn);
    case.backend.wait_for(100);
    latch.open();
    case.stack.host().wait_for_counter("settled_completed", stored + 100);

    // They take the worker past its limit, and that shuts out their own caller alone.
    case.post().bearer("hog").send().assert_problem(503, "overloaded");
    let other = case.post().bearer("other").spawn();
    case.stack.host().wait_for_counter("requests_in_progress", 101);
    slow_writes.lift();
    other.join().unwrap().assert_fresh(201);
    let firsts = clients.map(thread::JoinHandle::join);
    for (request, first) in requests.iter().zip(firsts) {
        request.send().assert_replay_of(&first.unwrap().assert_fresh(201));
    }
    case.backend.assert_ran(101);
}

case!(once, a_path_with_too_many_readings_is_not_read);
fn a_path_with_too_many_readings_is_not_read(mode: Mode) {
    let mut config = EnvoyConfig::of(mode);
    config.edit_filter(|filter| filter["routes"] = serde_json::json!([{ "path": "/orders" }]));
    let case = Case::start(config, "/orders");
    let of_segments =
        |count| case.post().path(&format!("//x/a%2Fb%5C;c/../{}", "a/".repeat(count)));
    of_segments(28_000).method("GET").without_key().without_body().send().assert_fresh(201);
    of_segments(28_000).send().assert_problem(400, "request-unsupported");
    case.assert_unprotected(&of_segments(1000));
    case.assert_unprotected(&case.post().path(&"/a.b".repeat(14_000)));
    case.assert_unprotected(&case.post().path(&format!("/files/{}.txt", "%2Fa".repeat(4000))));
}

case!(LONE, both, a_clients_mistake_raises_no_alert);
fn a_clients_mistake_raises_no_alert(case: &Case) {
    let refused = case.stack.host().counter("request_unsupported");
    for media_type in ["application/grpc", "Application/GRPC+proto", "application/grpc-web"] {
        assert_eq!(case.post().body(media_type, [0; 5]).send().status, 400, "{media_type}");
    }
    case.stack.host().wait_for_counter("request_unsupported", refused + 3);
    assert_eq!(case.stack.host().counter("misconfigured"), 0);
    case.backend.assert_ran(0);
}
