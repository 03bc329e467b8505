//! The default settings, and random ones on top of them. The engine gets them as JSON, through the
//! real parser; the checkers read these plain fields, and so share none of the filter's
//! interpretation.

use policy::config::{self, Config, Role};
use serde_json::{Value, json};

use crate::caller::TENANT;
use crate::dice::Dice;
use crate::history::{DECLARED, Message, Ms};

pub const ROUTES: usize = 3;
pub const LOOKUP_TIMEOUT: Ms = 2000;
/// The longest lease that a route sets.
pub const LONGEST_LEASE: Ms = 3000;
pub const DEFAULT_LEASE: Ms = 30_000;
/// The longest `lookup.absent_after`.
pub const LONGEST_DOUBT: Ms = 2000;
pub const DAY: Ms = 24 * 60 * 60 * 1000;
pub const LONGEST_TTL: Ms = 9 * DAY;
/// How long a native proxy waits for a client that reads nothing. No slow client, with all of its
/// proxy's pauses, takes that long.
const NATIVE_BODY_TIMEOUT: Ms = 15_000;
const DEFAULT_STORE_STATUSES: Statuses = &[(200, 399)];
const DEFAULT_RELEASE_STATUSES: Statuses = &[(400, 407), (409, 498)];

type Statuses = &'static [(u16, u16)];

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// The route sets nothing but its path and its cluster, so its values must be the defaults.
    by_default: bool,
    pub guarding: Guarding,
    pub admits_anonymous: bool,
    /// Whether `scope.with` names the tenant's header, which is otherwise compared.
    pub scopes_tenant: bool,
    pub observe: bool,
    pub fingerprint: bool,
    pub unknown_ttl: Ms,
    pub detached: bool,
    pub conflict: bool,
    pub retry_unknown: bool,
    pub pass_on_failure: bool,
    pub wait: Ms,
    pub ttl: Ms,
    pub lease: Ms,
    pub ledger_timeout: Ms,
    pub backend_timeout: Ms,
    pub max_response_bytes: usize,
    pub lookup: Option<Lookup>,
    /// The backend's promise, if it has a lookup: a request shows there within this long, or never.
    pub horizon: Option<Ms>,
    store_statuses: Statuses,
    release_statuses: Statuses,
}

/// `scope.guard`.
#[derive(Clone, Copy, Debug)]
pub enum Guarding {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug)]
pub struct Lookup {
    /// Whether a bare 200 and a bare 404 are believed.
    pub by_status: bool,
    absent_after: Ms,
}

/// One proxy's configuration. Proxies differ, as they do during a rollout.
#[derive(Clone, Copy)]
pub struct Setup {
    pub routes: [Policy; ROUTES],
    pub placement: Placement,
    pub max_requests: usize,
}

/// Where the filter stands in Envoy, or that there is no Envoy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Listener,
    ListenerWithGate,
    /// After the router, which may retry and hedge, and before the stub.
    StandIn,
    /// The engine runs in `idempotency-proxy`.
    Native,
}

impl Placement {
    /// Whether other filters may stand between the engine and the backend.
    pub fn has_later_filters(self) -> bool {
        matches!(self, Self::Listener | Self::ListenerWithGate)
    }
}

impl Policy {
    /// What the manual gives as the defaults.
    fn by_default(dice: &mut Dice, ledger_timeout: Ms) -> Self {
        Self {
            by_default: true,
            guarding: Guarding::Auto,
            admits_anonymous: false,
            scopes_tenant: false,
            lookup: None,
            horizon: None,
            observe: false,
            fingerprint: true,
            unknown_ttl: 7 * DAY,
            detached: dice.percent(50),
            conflict: false,
            retry_unknown: false,
            pass_on_failure: false,
            wait: 10_000,
            ttl: DAY,
            lease: DEFAULT_LEASE,
            ledger_timeout,
            backend_timeout: 60_000,
            max_response_bytes: 1 << 20,
            store_statuses: DEFAULT_STORE_STATUSES,
            release_statuses: DEFAULT_RELEASE_STATUSES,
        }
    }

    fn roll(dice: &mut Dice, ledger_timeout: Ms, horizon: Option<Ms>) -> Self {
        let lookup = horizon.filter(|_| dice.percent(85)).map(|horizon| Lookup {
            by_status: dice.percent(30),
            absent_after: horizon * dice.pick(&[1, 1, 2]),
        });
        use Guarding::{Always, Auto, Never};
        Self {
            by_default: false,
            guarding: dice.pick(&[Auto, Auto, Auto, Auto, Always, Always, Never]),
            admits_anonymous: dice.percent(60),
            scopes_tenant: dice.percent(20),
            lookup,
            horizon,
            observe: dice.percent(8),
            fingerprint: dice.percent(85),
            unknown_ttl: dice.pick(&[500, 3000, DAY, DAY, DAY]),
            detached: dice.percent(50),
            conflict: dice.percent(15),
            retry_unknown: dice.percent(35),
            pass_on_failure: dice.percent(25),
            wait: dice.pick(&[0, 0, 0, 100, 1500]),
            ttl: dice.pick(&[300, 3000, DAY, DAY, LONGEST_TTL]),
            lease: dice.pick(&[300, 300, 900, LONGEST_LEASE]),
            ledger_timeout,
            backend_timeout: dice.pick(&[500, 5000, 5000]),
            max_response_bytes: dice.pick(&[100, 1 << 20, 1 << 20]),
            store_statuses: dice
                .pick::<Statuses>(&[DEFAULT_STORE_STATUSES, &[(200, 299), (402, 402)]]),
            release_statuses: dice.pick::<Statuses>(&[
                DEFAULT_RELEASE_STATUSES,
                DEFAULT_RELEASE_STATUSES,
                &[(400, 501)],
                &[(429, 429)],
                &[],
            ]),
        }
    }

    pub fn stores(&self, response: &Message) -> bool {
        if let Some(declared) = response.headers.get(DECLARED) {
            return declared == b"executed";
        }
        lists(self.store_statuses, response.status) && !self.lets_follow(response)
    }

    pub fn releases(&self, response: &Message) -> bool {
        if let Some(declared) = response.headers.get(DECLARED) {
            return declared == b"not-executed";
        }
        let asks_for_retry = response.status == 503 && response.headers.contains("retry-after");
        let listed = lists(self.release_statuses, response.status);
        !self.stores(response)
            && !self.release_statuses.is_empty()
            && (listed || asks_for_retry || self.lets_follow(response))
    }

    /// The backend's redirects to another spelling all end in a slash.
    fn lets_follow(&self, response: &Message) -> bool {
        let respells = response.headers.get("location").is_some_and(|it| it.ends_with(b"/"));
        response.status == 307 && respells && !self.release_statuses.is_empty()
    }

    fn to_json(self, route: usize) -> Value {
        let path = format!("/route-{route}");
        let cluster = if self.detached { "inner" } else { "" };
        if self.by_default {
            return json!({ "path": path, "forward": { "cluster": cluster } });
        }
        let ranges = |list: Statuses| -> Vec<_> {
            list.iter().map(|(first, last)| format!("{first}-{last}")).collect()
        };
        let lookup = self.lookup.map_or(json!({}), |Lookup { by_status, absent_after }| {
            json!({
                "path": format!("/route-{route}/by-key/{{key}}"),
                "cluster": "inner",
                "timeout": duration(LOOKUP_TIMEOUT),
                "status": 201,
                "found_statuses": Vec::from_iter(by_status.then_some(200)),
                "absent_statuses": Vec::from_iter(by_status.then_some(404)),
                "absent_after": duration(absent_after),
            })
        });
        json!({
            "lookup": lookup,
            "path": path,
            "scope": {
                "guard": format!("{:?}", self.guarding).to_lowercase(),
                "required": !self.admits_anonymous,
                "with": Vec::from_iter(self.scopes_tenant.then(|| format!("header:{TENANT}"))),
            },
            "mode": if self.observe { "observe" } else { "enforce" },
            "fingerprint": { "body": self.fingerprint },
            "forward": {
                "cluster": cluster,
                "timeout": duration(self.backend_timeout),
            },
            "duplicate": if self.conflict { "conflict" } else { "replay" },
            "unknown_outcome": if self.retry_unknown { "retry" } else { "block" },
            "ledger_failure": if self.pass_on_failure { "pass" } else { "reject" },
            "wait": duration(self.wait),
            "ttl": duration(self.ttl),
            "unknown_ttl": duration(self.unknown_ttl),
            "lease": duration(self.lease),
            "max_response_bytes": self.max_response_bytes,
            "store_statuses": ranges(self.store_statuses),
            "release_statuses": ranges(self.release_statuses),
        })
    }
}

impl Setup {
    pub fn roll(dice: &mut Dice) -> Self {
        let horizons = [None, None, Some(100), Some(300), Some(LONGEST_DOUBT / 2)];
        let mut setup = Self::for_backend(std::array::from_fn(|_| dice.pick(&horizons)), dice);
        if dice.percent(50) {
            setup.routes[0] = Policy::by_default(dice, setup.routes[0].ledger_timeout);
        }
        setup
    }

    fn for_backend(horizons: [Option<Ms>; ROUTES], dice: &mut Dice) -> Self {
        use Placement::{Listener, ListenerWithGate, StandIn};
        let ledger_timeout = dice.pick(&[150, 500, 2000]);
        Self {
            routes: horizons.map(|horizon| Policy::roll(dice, ledger_timeout, horizon)),
            placement: dice.pick(&[Listener, ListenerWithGate, StandIn, StandIn]),
            max_requests: dice.pick(&[12, 4096, 4096, 4096]),
        }
    }

    /// Another configuration for the same service. It keeps the settings without which "the same
    /// request", "the same caller" or "the record's lifetime" would have no one meaning.
    pub fn revise(&self, dice: &mut Dice) -> Self {
        let mut next = Self::for_backend(self.routes.map(|it| it.horizon), dice);
        for (new, old) in next.routes.iter_mut().zip(&self.routes) {
            if old.by_default {
                *new = Policy::by_default(dice, new.ledger_timeout);
            }
            (new.fingerprint, new.unknown_ttl) = (old.fingerprint, old.unknown_ttl);
            (new.guarding, new.scopes_tenant) = (old.guarding, old.scopes_tenant);
            new.admits_anonymous = old.admits_anonymous;
        }
        next
    }

    /// The same settings in a native proxy, which makes every call itself.
    pub fn for_native_proxy(self) -> Self {
        let routes = self.routes.map(|route| Policy { detached: true, ..route });
        Self { routes, placement: Placement::Native, ..self }
    }

    pub fn to_config(self) -> Config {
        let routes = self.routes.iter().enumerate().map(|(route, policy)| policy.to_json(route));
        let mut document = json!({
            "ledger": { "cluster": "ledger", "timeout": duration(self.routes[0].ledger_timeout) },
            "hold": if self.placement == Placement::ListenerWithGate { "gate" } else { "envoy" },
            "limits": { "max_requests": self.max_requests },
            "routes": routes.collect::<Vec<_>>(),
        });
        if self.placement == Placement::Native {
            document["limits"]["body_timeout"] = duration(NATIVE_BODY_TIMEOUT).into();
        }
        match config::parse(document.to_string().as_bytes(), &|_| None) {
            Ok(Role::Filter(config)) => config,
            Ok(Role::Gate) => unreachable!("no role is set"),
            Err(mistakes) => panic!("the filter refuses {document}: {}", mistakes[0]),
        }
    }
}

fn lists(statuses: Statuses, status: u16) -> bool {
    statuses.iter().any(|(first, last)| (*first..=*last).contains(&status))
}

fn duration(span: Ms) -> String {
    format!("{span}ms")
}
