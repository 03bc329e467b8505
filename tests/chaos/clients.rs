//! Clients that retry, race themselves, hang up and renew their tokens. The seed and the key decide
//! what each does.

use std::thread::{self, sleep};
use std::time::Duration;

use e2e::plain::{self, Client};
use e2e::{PRIVATE, jwt};
use fastrand::Rng;
use serde_json::json;
use testkit::DEADLINE;

use crate::history::{Attempt, Habit, History, Seen, now};
use crate::host::{HostId, HostKind};
use crate::site::Site;

/// Long enough to need the lease renewed.
pub const SLOWEST_WORK_MS: u64 = 1500;

/// One user's operation.
pub struct Order {
    key: u64,
    habit: Habit,
    /// One for each of the user's tokens, oldest first.
    requests: Vec<Request>,
    random: Rng,
}

struct Request {
    token: usize,
    bytes: Vec<u8>,
}

impl Order {
    pub fn new(seed: u64, key: u64) -> Self {
        let seed = Rng::with_seed(seed).u64(..);
        // Orders come in pairs of one habit, so that two can share a key and race for it.
        let pair = key / 2;
        let (mut shared, mut random) = (Rng::with_seed(!seed ^ pair), Rng::with_seed(seed ^ key));
        let habit = match shared.u8(..10) {
            0 | 1 => Habit::RenewsOpaqueToken,
            2 | 3 => Habit::RenewsJwt,
            4 => Habit::SharesKeyWithOpaqueToken,
            5 => Habit::SharesKeyWithJwt,
            _ => Habit::Steady,
        };
        let text = match habit {
            Habit::Steady | Habit::RenewsOpaqueToken => uuid(random.u128(..)),
            Habit::RenewsJwt => format!("order-{key}"),
            Habit::SharesKeyWithOpaqueToken | Habit::SharesKeyWithJwt => format!("cart-{pair}"),
        };
        let work = match random.u8(..100) {
            0 => SLOWEST_WORK_MS,
            1..20 => random.u64(1..100),
            _ => 0,
        };
        let size = if random.u8(..200) == 0 { 100_000 } else { random.u32(..600) };
        let answered_by = if random.u8(..20) == 0 { "filter" } else { "backend" };
        // The status with which the backend declines the first execution, or 0.
        let declines = match random.u8(..30) {
            0 => 429,
            1..6 if habit.renews() => 401,
            _ => 0,
        };
        let request = |token| {
            let headers = [
                "host: shop.test",
                "content-type: application/json",
                &format!("authorization: Bearer {}", credential(habit, key, token)),
                &format!("idempotency-key: {text}"),
                &format!("x-operation: {key}"),
                &format!("x-renewals: {token}"),
                &format!("x-work-ms: {work}"),
                &format!("x-size: {size}"),
                &format!("x-answered-by: {answered_by}"),
                &format!("x-declines: {declines}"),
            ];
            let body = format!(r#"{{"order":{pair},"card":"{PRIVATE}"}}"#);
            Request {
                token,
                bytes: plain::message("POST /orders HTTP/1.1", &headers, body.as_bytes()),
            }
        };
        let tokens = if habit.renews() { 2 } else { 1 };
        Self { key, habit, requests: (0..tokens).map(request).collect(), random }
    }
}

/// The same arguments always give the same token, so that the final pass can send it again.
fn credential(habit: Habit, user: u64, token: usize) -> String {
    match habit {
        Habit::RenewsJwt | Habit::SharesKeyWithJwt => {
            jwt::sign(json!({ "sub": format!("user-{user}"), "jti": token, "exp": u32::MAX }))
        }
        _ => format!("{PRIVATE}-user-{user}-token-{token}"),
    }
}

/// A UUID of version 4.
pub fn uuid(random: u128) -> String {
    let hex = format!("{random:032x}");
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

/// One caller, with a connection to each host.
pub struct Caller([Line; 2]);

struct Line {
    host: HostId,
    client: Client,
}

impl Caller {
    pub fn new<S>(site: &Site<S>) -> Self {
        Self(site.ids.map(|host| Line { host, client: Client::new(site.ports[host.index]) }))
    }

    /// `gentle` clients never leave an inline request, which by design makes its outcome unknown.
    pub fn place(&mut self, order: Order, gentle: bool) -> History {
        let Order { key, habit, requests, mut random } = order;
        let (old, new) = (&requests[0], &requests[requests.len() - 1]);
        let (mut attempts, started) = (Vec::new(), now());
        let impatient_line = &mut self.0[random.usize(..2)];
        let may_leave = !gentle || impatient_line.host.kind != HostKind::Inline;
        // Those who renew meet trouble more often, since that is when a new token matters.
        match random.u8(..if habit.renews() { 6 } else { 20 }) {
            0 | 1 if may_leave => {
                let patience = Duration::from_millis(random.u64(..60));
                attempts.push(impatient_line.abandon(old, patience));
            }
            2 => thread::scope(|scope| {
                let mut entries = [old, new];
                random.shuffle(&mut entries);
                let racers: Vec<_> = (self.0.iter_mut().zip(entries))
                    .map(|(line, request)| scope.spawn(|| line.attempt(request)))
                    .collect();
                attempts.extend(racers.into_iter().map(|racer| racer.join().unwrap()));
            }),
            // Only a proxy has a response that a retry can join.
            _ if impatient_line.host.kind == HostKind::Proxy && random.u8(..3) == 0 => {
                attempts.push(impatient_line.drop_stream(old));
                attempts.push(impatient_line.attempt(old));
            }
            _ => {}
        }
        while !attempts.iter().any(|it| it.seen.is_final()) && now() < started + DEADLINE {
            sleep(Duration::from_millis(random.u64(..=(40 * attempts.len() as u64).min(800))));
            let request = if attempts.is_empty() { old } else { new };
            attempts.push(self.0[random.usize(..2)].attempt(request));
        }
        if random.u8(..if habit.renews() { 2 } else { 10 }) == 0 {
            attempts.push(self.0[random.usize(..2)].attempt(new));
        }
        History { key, habit, executions: Vec::new(), attempts }
    }

    /// The final pass, with each of the order's tokens.
    pub fn confirm<S>(&mut self, order: &Order, site: &Site<S>) -> Vec<Attempt> {
        let line = &mut self.0[order.key as usize % 2];
        order.requests.iter().map(|request| line.settle(request, site)).collect()
    }
}

impl Line {
    /// Retries until the answer is final, and looks up why if the outcome is unknown.
    fn settle<S>(&mut self, request: &Request, site: &Site<S>) -> Attempt {
        let (started, kind) = (now(), self.host.kind);
        loop {
            let mut record = None;
            let mut attempt = self.exchange(request, |client| {
                let response = client.receive()?;
                record = response.problem_code().map(|_| response.json()["record"].clone());
                Ok(Seen::of(&response, kind))
            });
            if let (Seen::Unknown(cause), Some(record)) = (&mut attempt.seen, record) {
                *cause = site.cause(record.as_str().expect("a record id"));
            }
            if attempt.seen.is_final() || now() > started + DEADLINE {
                return attempt;
            }
            sleep(Duration::from_millis(100));
        }
    }

    fn attempt(&mut self, request: &Request) -> Attempt {
        let kind = self.host.kind;
        self.exchange(request, |client| Ok(Seen::of(&client.receive()?, kind)))
    }

    fn abandon(&mut self, request: &Request, patience: Duration) -> Attempt {
        self.exchange(request, |client| {
            sleep(patience);
            client.hang_up();
            Ok(Seen::HungUp)
        })
    }

    fn drop_stream(&mut self, request: &Request) -> Attempt {
        self.exchange(request, |client| client.hang_up_after_head().map(|()| Seen::HungUp))
    }

    fn exchange(
        &mut self,
        request: &Request,
        then: impl FnOnce(&mut Client) -> std::io::Result<Seen>,
    ) -> Attempt {
        let sent = now();
        let seen = self.client.send(&request.bytes).and_then(|()| then(&mut self.client));
        let seen = seen.unwrap_or(Seen::Nothing);
        Attempt { token: request.token, host: self.host, sent, ended: now(), seen }
    }
}
