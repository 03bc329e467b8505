//! One test's view of a stack: a path, a namespace and a part of the backend that are its own.

use std::sync::Arc;

use ledger_protocol::Outcome;
use testkit::wait_for;

use crate::{
    Backend, EnvoyConfig, Exchange, Fault, Injection, Mode, Op, PRIVATE, Request, Service, Stack,
    TOKEN, fresh_key, pool,
};

/// Dropping a case asserts that its stack is sound, or shows the logs if the test has failed.
pub struct Case {
    pub stack: Arc<Stack>,
    pub backend: Service,
    pub mode: Mode,
    /// The path of this case's route.
    pub path: String,
    pub namespace: String,
}

impl Case {
    /// A case on a stack that the test started itself.
    pub fn new(stack: impl Into<Arc<Stack>>, mode: Mode, path: &str) -> Self {
        let (stack, backend) = (stack.into(), Backend::shared().new_service());
        Self { stack, backend, mode, path: path.to_owned(), namespace: "default".to_owned() }
    }

    /// A case with a new stack, for a configuration of its own.
    pub fn start(mut config: EnvoyConfig, path: &str) -> Self {
        let mode = config.mode();
        Self::new(Stack::start(config, pool::ledger()), mode, path)
    }

    /// A POST to this case's route, with a bearer token, a small JSON body and a fresh key. Every case
    /// has the same token, and [`Request::anonymous`] drops it.
    pub fn post(&self) -> Request {
        let mut request = Request::new(self.stack.host().port(), "POST", &self.path).bearer(TOKEN);
        if self.mode.is_proxy() {
            request.stack = Arc::downgrade(&self.stack);
        }
        self.backend.address(&request).key(fresh_key()).json(format!(r#"{{"card":"{PRIVATE}"}}"#))
    }

    /// Waits until this many requests to the route have ended, and returns their access log lines.
    #[track_caller]
    pub fn wait_for_access_log(&self, requests: usize) -> Vec<String> {
        let path = format!(" {} ", self.path);
        wait_for(&format!("{requests} line(s) in the access log"), || {
            let log = self.stack.envoy().access_log();
            let lines = log.lines().filter(|line| line.contains(&path)).map(str::to_owned);
            Some(lines.collect::<Vec<_>>()).filter(|lines| lines.len() >= requests)
        })
    }

    /// The host's lines about requests at or below this case's path. Envoy writes one as a request
    /// ends. The proxy writes it once it has decided, and names the record in place of the path.
    pub fn logged_requests(&self) -> Vec<String> {
        let (log, signs) = if self.mode.is_proxy() {
            (self.stack.host().process().log(), vec![format!(r#""record":"{}:"#, self.namespace)])
        } else {
            (
                self.stack.envoy().access_log(),
                vec![format!(" {} ", self.path), format!(" {}/", self.path)],
            )
        };
        let is_ours = |line: &&str| signs.iter().any(|sign| line.contains(sign));
        log.lines().filter(is_ours).map(str::to_owned).collect()
    }

    /// Leaves a request to the route, and waits until the host has noticed.
    #[track_caller]
    pub fn hang_up(&self, exchange: Exchange) {
        if self.mode.is_proxy() {
            return exchange.close();
        }
        let logged = self.wait_for_access_log(0).len();
        drop(exchange);
        self.wait_for_access_log(logged + 1);
    }

    /// Asserts that under one key each retry gets the response to `first`, and does not run.
    #[track_caller]
    pub fn assert_same(&self, first: &Request, retries: &[Request]) {
        let (key, ran) = (fresh_key(), self.backend.count());
        let response = first.key(&key).send().assert_fresh(201);
        for (index, retry) in retries.iter().enumerate() {
            eprintln!("retry {index}");
            retry.key(&key).send().assert_replay_of(&response);
        }
        self.backend.assert_ran(ran + 1);
    }

    /// Asserts that each of `others` gets 422 under the key of `first`, and does not run.
    #[track_caller]
    pub fn assert_mismatch(&self, first: &Request, others: &[Request]) {
        let (key, ran) = (fresh_key(), self.backend.count());
        let response = first.key(&key).send().assert_fresh(201);
        for (index, other) in others.iter().enumerate() {
            eprintln!("other request {index}");
            other.key(&key).send().assert_problem(422, "fingerprint-mismatch");
        }
        first.key(&key).send().assert_replay_of(&response);
        self.backend.assert_ran(ran + 1);
    }

    /// Asserts that each request runs once, and then gets its own response.
    #[track_caller]
    pub fn assert_separate(&self, requests: &[Request]) {
        let (ran, mut responses) = (self.backend.count(), Vec::new());
        for request in requests {
            responses.push(request.send().assert_fresh(201));
        }
        for (request, response) in requests.iter().zip(&responses) {
            request.send().assert_replay_of(response);
        }
        self.backend.assert_ran(ran + requests.len());
    }

    /// Asserts that `request` runs each time that it is sent.
    #[track_caller]
    pub fn assert_unprotected(&self, request: &Request) {
        let ran = self.backend.count();
        request.send().assert_fresh(201);
        request.send().assert_fresh(201);
        self.backend.assert_ran(ran + 2);
    }

    /// Strikes every `op` of this case, until the result is dropped.
    pub fn inject(&self, op: Op, fault: Fault) -> Injection {
        self.stack.proxy().inject(&self.namespace, op, fault, usize::MAX)
    }

    /// Strikes the next `op` of this case.
    pub fn inject_once(&self, op: Op, fault: Fault) -> Injection {
        self.stack.proxy().inject(&self.namespace, op, fault, 1)
    }

    /// Waits until the ledger has given `outcome` to an `op` of this case.
    #[track_caller]
    pub fn wait_for_ledger(&self, op: Op, outcome: &Outcome) {
        wait_for(&format!("the ledger to answer a {op:?} with {outcome:?}"), || {
            let journal = self.stack.proxy().journal(&self.namespace, op);
            journal.iter().any(|(_, found)| found == outcome).then_some(())
        });
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.stack.show_logs();
        } else {
            self.stack.assert_sound();
        }
    }
}
