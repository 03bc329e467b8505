//! The stub's listener is replaced while requests are on their way to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use e2e::{Change, fresh_key};
use testkit::wait_for;

use super::ReloadableStack;

const CLIENTS: usize = 16;
const REPLACEMENTS: usize = 5;

#[test]
fn every_request_gets_its_answer() {
    let mut stack = ReloadableStack::start();
    let (post, backend) = (stack.post(), stack.backend.clone());

    let is_done = AtomicBool::new(false);
    let client = || {
        let mut responses = Vec::new();
        while !is_done.load(Ordering::Relaxed) {
            responses.push(post.key(fresh_key()).send());
        }
        responses
    };
    let let_requests_run = || {
        let target = backend.count() + 5 * CLIENTS;
        wait_for("more requests", || (backend.count() >= target).then_some(()));
    };
    let responses: Vec<_> = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        // The clients must stop even if a replacement fails.
        let replacing = scope.spawn(|| {
            for _ in 0..REPLACEMENTS {
                let_requests_run();
                stack.proxy.reload(Change::Inner);
            }
            let_requests_run();
        });
        let replaced = replacing.join();
        is_done.store(true, Ordering::Relaxed);
        replaced.unwrap();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    backend.assert_ran(responses.len());
    for response in responses {
        response.assert_fresh(201);
    }
}
