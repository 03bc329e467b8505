//! Clients that race, hang up, renew their tokens and retry. They share the text of their keys with
//! strangers, and some share a token with other tenants.

use policy::headers::Headers;
use policy::reply::REPLAYED;

use super::router::RetryPolicy;
use super::stub;
use super::{STORM, World};
use crate::caller::{self, User};
use crate::fault::Fault;
use crate::history::{Answer, Intent, Key, Message, Ms, Request, RequestId};
use crate::policy::ROUTES;

const OPERATIONS: usize = 120;
const MOST_RETRIES: usize = 6;
const USERS: [User; 5] = [
    User::Opaque(1),
    User::Opaque(2),
    User::Jwt { issuer: 1, subject: 1 },
    User::Jwt { issuer: 1, subject: 2 },
    User::Jwt { issuer: 2, subject: 1 },
];
const HOG: User = User::Opaque(9);
const HOG_UPLOADS: usize = 14;
const CROWD: usize = 6;
const MOST_PURSUERS: usize = 4;
const TENANTS: usize = 3;
const PROBES: usize = 24;

/// What a client does after it has had its answer.
#[derive(Clone, Copy, Default)]
pub struct Client {
    /// It comes after everything has had time to settle.
    pub is_probe: bool,
    retries: usize,
    /// Whether it may come back with a new token.
    renews: bool,
}

impl World {
    pub(super) fn plan_clients(&mut self) {
        for _ in 0..OPERATIONS {
            let (route, text) = (self.dice.below(ROUTES), self.dice.below(OPERATIONS / 5));
            let anonymous = self.setup.routes[route].admits_anonymous && self.dice.percent(25);
            let user = if anonymous { User::Anonymous } else { self.dice.pick(&USERS) };
            let (start, renews) =
                (self.dice.up_to(STORM - 1000), !anonymous && self.dice.percent(60));
            let (has_tenants, expired) = (self.dice.percent(20), renews && self.dice.percent(20));
            for _ in 0..self.dice.pick(&[1, 1, 2, 2, 3, 6]) {
                let tenant = if has_tenants { self.dice.below(TENANTS) } else { 0 };
                let mut intent = self.intent(user, route, text, tenant);
                intent.visitor = usize::from(anonymous && self.dice.percent(20));
                intent.amount = usize::from(self.dice.percent(6));
                intent.expired = expired;
                // Some racers have the new token already.
                if renews && self.dice.percent(35) {
                    intent = intent.renewed();
                }
                let client =
                    Client { is_probe: false, retries: self.dice.below(MOST_RETRIES + 1), renews };
                let at = start + self.dice.span(500);
                self.after(at, move |world| world.send(intent, client));
            }
            if has_tenants && self.dice.percent(50) {
                self.after(start + 600, move |world| world.crowd(user, route, text));
            }
        }
    }

    /// The tenants of one token send the same request to one proxy, close enough together to share
    /// an answer there.
    fn crowd(&mut self, user: User, route: usize, text: usize) {
        let proxy = self.dice.below(self.proxies.len());
        for _ in 0..CROWD {
            let tenant = self.dice.below(TENANTS);
            let (intent, delay) = (self.intent(user, route, text, tenant), self.dice.up_to(15));
            self.after(delay, move |world| world.send_to(proxy, intent, Client::default()));
        }
    }

    /// While the response to `id` is arriving, which may take `span`, its proxy gets the request
    /// again. Some copies are another tenant's, or have another body.
    pub(super) fn pursue(&mut self, id: RequestId, span: Ms) {
        let Request { intent: first, worker, .. } = self.history.requests[id];
        let proxy = self.workers[worker].proxy;
        for _ in 0..1 + self.dice.below(MOST_PURSUERS) {
            let mut intent = first;
            match self.dice.below(8) {
                0 if first.key.scoped_tenant.is_none() => intent.tenant = self.dice.below(TENANTS),
                1 => intent.amount = 1,
                _ => {}
            }
            let delay = self.dice.up_to(span);
            self.after(delay, move |world| world.send_to(proxy, intent, Client::default()));
        }
    }

    fn intent(&self, user: User, route: usize, text: usize, tenant: usize) -> Intent {
        let scoped_tenant = self.setup.routes[route].scopes_tenant.then_some(tenant);
        let key = Key { user, credential: 0, scoped_tenant, route, text };
        Intent { key, visitor: 0, tenant, amount: 0, expired: false }
    }

    /// Earlier requests again, some of them with the next token.
    pub(super) fn choose_probes(&mut self) -> Vec<Intent> {
        let requests = &self.history.requests;
        let choose = |_| {
            let intent = requests[self.dice.below(requests.len())].intent;
            let renews = intent.key.user != User::Anonymous && self.dice.percent(40);
            if renews { intent.renewed() } else { intent }
        };
        (0..PROBES).map(choose).collect()
    }

    pub(super) fn probe(&mut self, intent: Intent) {
        self.send(intent, Client { is_probe: true, ..Client::default() });
    }

    /// One caller opens uploads on a proxy, sends no body, and leaves after `patience`.
    pub(super) fn hog(&mut self, proxy: usize, patience: Ms) {
        for text in 0..HOG_UPLOADS {
            let route = self.dice.below(ROUTES);
            let intent = self.intent(HOG, route, text, 0);
            let (client, headers) = (Client::default(), self.request_headers(intent));
            let id = self.accept(proxy, intent, client, headers, None, RetryPolicy::NONE);
            self.after(patience, move |world| world.hang_up(id));
        }
    }

    fn send(&mut self, intent: Intent, client: Client) {
        let proxy = self.dice.below(self.proxies.len());
        self.send_to(proxy, intent, client);
    }

    fn send_to(&mut self, proxy: usize, intent: Intent, client: Client) {
        let body = self.dice.pick(&[r#"{"amount":N,"to":"a"}"#, r#"{ "to": "a", "amount": N }"#]);
        let body = Some(body.replace('N', &intent.amount.to_string()).into());
        let retry =
            if client.is_probe { RetryPolicy::NONE } else { RetryPolicy::roll(&mut self.dice) };
        let headers = self.request_headers(intent);
        let id = self.accept(proxy, intent, client, headers, body, retry);
        if self.strikes(Fault::HangUp) {
            let patience = self.dice.span(1000);
            self.after(patience, move |world| world.hang_up(id));
        }
    }

    fn request_headers(&mut self, intent: Intent) -> Headers {
        let mut headers = Headers::from_iter([
            (":method", "POST"),
            (":authority", "shop.example"),
            ("content-type", "application/json"),
        ]);
        headers.push(":path", format!("/route-{}", intent.key.route));
        headers.push("idempotency-key", caller::key_text(intent.key.text));
        // These look as if they named a user, and change each time that a client sends its request.
        let serial = self.downstreams.len();
        headers.push("user-agent", format!("sdk (try {serial})"));
        headers.push("x-csrf-user-token", serial.to_string());
        if self.strikes(Fault::ClientMimics) {
            headers.push(stub::MARK, "body");
        }
        caller::introduce(intent, &mut headers);
        headers
    }

    /// The client of try `id` leaves, unless it has had its answer. Envoy notices a moment later.
    fn hang_up(&mut self, id: RequestId) {
        let downstream = self.downstream(id);
        if downstream.client.is_none() {
            return;
        }
        downstream.is_routing = false;
        let delay = self.dice.up_to(1);
        for id in self.downstream(id).tries.clone() {
            self.conclude(id, Answer::None);
            self.on(self.history.requests[id].worker, delay, move |world| world.close(id));
        }
    }

    /// The client has a whole response.
    pub(super) fn receive(&mut self, id: RequestId, message: Message) {
        let answer = if message.headers.get("content-type") == Some(b"application/problem+json") {
            let problem: serde_json::Value =
                serde_json::from_slice(&message.body).expect("a problem is JSON");
            Answer::Problem(problem["code"].as_str().expect("a problem has a code").to_owned())
        } else if message.headers.contains(REPLAYED) {
            Answer::Replay(message)
        } else {
            Answer::Fresh(message)
        };
        self.conclude(id, answer);
    }

    /// Ends a try, unless it has ended already. If the router is done with the request, its client
    /// hears of it, and may send it again even if it has succeeded.
    pub(super) fn conclude(&mut self, id: RequestId, answer: Answer) {
        let request = &mut self.history.requests[id];
        if request.answer.is_some() {
            return;
        }
        let eagerness = if matches!(answer, Answer::Replay(_)) { 30 } else { 90 };
        let unauthorised = matches!(&answer, Answer::Fresh(it) if it.status == 401);
        request.answer = Some((self.now, answer));
        let mut intent = request.intent;
        let downstream = self.downstream(id);
        if downstream.is_routing {
            return;
        }
        let Some(client) = downstream.client.take() else { return };
        if let Some(retries) = client.retries.checked_sub(1)
            && self.dice.percent(eagerness)
        {
            if client.renews && (unauthorised || self.dice.percent(20)) {
                intent = intent.renewed();
            }
            let pause =
                if self.dice.percent(30) { self.dice.up_to(1200) } else { self.dice.span(500) };
            self.after(pause, move |world| world.send(intent, Client { retries, ..client }));
        }
    }
}

impl Intent {
    fn renewed(mut self) -> Self {
        self.key.credential += 1;
        Self { expired: false, ..self }
    }
}
