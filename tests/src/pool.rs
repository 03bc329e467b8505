//! The stacks that cases run on. [`case!`](crate::case) gives each test a route with its own settings,
//! on a stack that it shares with others or has to itself.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use serde_json::{Value, json};

use crate::envoy_config::proxy::drop_backend_cluster;
use crate::{Case, EnvoyConfig, LEDGER_TOKEN, Ledger, Mode, Stack, neighbour, postgres, upstream};

/// For policy cases: the shipped file, with nothing but the cases' routes and a longer `ledger.timeout`.
pub static SHIPPED: Pool =
    Pool::new(Sharing::Together, |config| Stack::spawn(config, ledger())).without_upstreams();

/// For cases that need other filters or upstreams, or another mode.
pub static SHARED: Pool = Pool::new(Sharing::Together, |mut config| {
    neighbour::add_to(&mut config);
    config.allow_bursts();
    Stack::start(config, ledger())
});

/// A stack for each test, in which it may inject faults, read counters or kill a process.
pub static FAULTY: Pool = Pool::new(Sharing::Alone, |mut config| {
    config.edit_filter(|filter| {
        filter["ledger"]["timeout"] = json!("3s");
        filter["ledger"]["authority"] = json!("ledger.test");
    });
    Stack::with_fault_proxy(config, ledger())
});

/// The same with a single worker, which never gives up on the ledger.
pub static LONE: Pool = Pool::new(Sharing::Alone, |mut config| {
    config.edit_filter(|filter| filter["ledger"]["timeout"] = json!("1h"));
    config.allow_bursts();
    Stack::with_one_worker(config, Ledger::start("memory"))
});

/// The database of every pool's ledger, so a record made through one stack is found through all.
pub static DATABASE: LazyLock<String> = LazyLock::new(|| postgres().create_database());

pub fn ledger() -> Ledger {
    Ledger::start(&DATABASE)
}

pub enum Sharing {
    /// Tests run side by side on one stack for each mode, which has the routes of every case.
    /// The proxy has its ledger inside, on [`DATABASE`], and only the routes that it can serve.
    Together,
    /// Each test has a new stack, with only its own routes. The proxy calls the stack's ledger.
    Alone,
}

/// A stack that the first test to need it starts, while the others wait.
type Slot = Arc<OnceLock<Arc<Stack>>>;

pub struct Pool {
    sharing: Sharing,
    start: fn(EnvoyConfig) -> Stack,
    has_upstreams: bool,
    stacks: LazyLock<Mutex<HashMap<Mode, Slot>>>,
}

/// What [`case!`](crate::case) registers.
pub struct Routes {
    pub name: &'static str,
    pub settings: fn() -> Value,
}

inventory::collect!(Routes);

impl Pool {
    /// `start` gets a mode's configuration, with the cases' routes and every upstream added.
    pub const fn new(sharing: Sharing, start: fn(EnvoyConfig) -> Stack) -> Self {
        Self { sharing, start, has_upstreams: true, stacks: LazyLock::new(Mutex::default) }
    }

    /// Leaves out the routes and clusters behind [`upstream::Upstream`].
    pub const fn without_upstreams(mut self) -> Self {
        self.has_upstreams = false;
        self
    }

    /// The stack that has every case's routes.
    pub fn stack(&self, mode: Mode) -> Arc<Stack> {
        let slot = self.stacks.lock().unwrap().entry(mode).or_default().clone();
        let is_served = |routes: &&Routes| !mode.is_proxy() || routes.suit_the_proxy();
        slot.get_or_init(|| self.start(mode, is_served)).clone()
    }

    pub fn run(&self, mode: Mode, name: &str, test: fn(&Case)) {
        let is_own = |routes: &&Routes| routes.name == name;
        let stack = match self.sharing {
            Sharing::Together => {
                let mut own = inventory::iter::<Routes>().filter(is_own);
                let is_served = !mode.is_proxy() || own.all(Routes::suit_the_proxy);
                assert!(is_served, "the proxy refuses this case's routes");
                self.stack(mode)
            }
            Sharing::Alone => self.start(mode, is_own),
        };
        let mut case = Case::new(stack, mode, &format!("/{name}"));
        case.namespace = namespace(name).to_owned();
        test(&case);
    }

    fn start(&self, mode: Mode, is_wanted: impl Fn(&&Routes) -> bool) -> Arc<Stack> {
        let cases: Vec<_> = inventory::iter::<Routes>().filter(is_wanted).collect();
        let mut config = EnvoyConfig::of(mode);
        if mode.is_proxy() && matches!(self.sharing, Sharing::Together) {
            config.set_proxy_flag("--store", &*DATABASE);
        }
        for routes in cases.iter().filter(|_| mode.is_routed()) {
            let methods = routes.other_methods();
            if !methods.is_empty() {
                let methods: Vec<_> = methods.iter().map(String::as_str).collect();
                config.route_to_filter(&format!("/{}", routes.name), &methods);
            }
        }
        if self.has_upstreams {
            upstream::add_to(&mut config);
        }
        config.edit_filter(|filter| {
            // The ledger has all the time that a loaded machine may need.
            filter["ledger"]["timeout"] = json!("30s");
            filter["routes"] = cases.iter().flat_map(|routes| routes.expand()).collect();
        });
        Arc::new((self.start)(config))
    }
}

fn namespace(name: &str) -> &str {
    &name[..name.len().min(ledger_protocol::limits::MAX_NAMESPACE_BYTES)]
}

impl Routes {
    fn expand(&self) -> Vec<Value> {
        let mut routes = match (self.settings)() {
            Value::Array(routes) => routes,
            route => vec![route],
        };
        for route in &mut routes {
            let suffix = route["path"].as_str().unwrap_or_default();
            route["path"] = json!(format!("/{}{suffix}", self.name));
            if route["namespace"].is_null() {
                route["namespace"] = json!(namespace(self.name));
            }
        }
        routes
    }

    /// Whether a proxy that verifies no tokens takes all of these routes.
    fn suit_the_proxy(&self) -> bool {
        let mut routes = self.expand();
        routes.iter_mut().for_each(drop_backend_cluster);
        let text = json!({ "routes": routes }).to_string();
        let flags = policy::config::proxy::Flags { knows_addresses: true, ..Default::default() };
        policy::config::proxy::parse(text.as_bytes(), &|_| Some(LEDGER_TOKEN.to_owned()), &flags)
            .is_ok()
    }

    /// The methods besides POST and PATCH that any of these routes protects, by itself or by its preset.
    fn other_methods(&self) -> BTreeSet<String> {
        let text =
            json!({ "ledger": { "cluster": "ledger" }, "routes": self.expand() }).to_string();
        let env = |_: &str| Some(LEDGER_TOKEN.to_owned());
        let mut methods = BTreeSet::new();
        for index in 0..self.expand().len() {
            let settings = policy::config::effective(text.as_bytes(), &env, Some(index));
            let listed = settings.as_ref().and_then(|settings| settings["methods"].as_array());
            methods
                .extend(listed.into_iter().flatten().filter_map(Value::as_str).map(str::to_owned));
        }
        methods.retain(|method| method != "POST" && method != "PATCH");
        methods
    }
}

/// Makes the function `name(&Case)` a test in each of some modes, on a pool's stack.
///
/// `case!(SHIPPED, once, name)` gives it the route `/name` with the shipped settings. A fourth
/// argument is that route's settings as JSON, or a list of routes whose paths go under `/name`.
///
/// Choose the fewest modes that can tell the case's behaviours apart:
///
/// | Modes | For a case about |
/// |---|---|
/// | `once` | Policy, which is the same in every placement. It runs on `envoy/envoy.yaml` |
/// | `both` | What may differ between the two shipped files |
/// | `requests` | How a request is held, read, refused or let go on. This adds a gate to `both` |
/// | `responses` | The call to the backend, or its response. This adds an inner listener to `both` |
/// | `all` | Requests and responses at once |
/// | A list, such as `[INLINE, DETACHED]` | Anything else. The names are those of [`Mode`] |
///
/// Each of the five groups also runs on `idempotency-proxy`. A case that is about Envoy itself says
/// so, as in `(both in Envoy)`.
///
/// `case!(once, name)` has no pool. It is for a function `name(Mode)` that starts its own stack.
#[macro_export]
macro_rules! case {
    (@$group:ident) => { $crate::case!(@($group in Envoy)); $crate::case!(@[PROXY]); };
    ($modes:tt, $name:ident) => {
        mod $name {
            fn run(mode: $crate::Mode) {
                super::$name(mode);
            }
            $crate::case!(@$modes);
        }
    };
    ($pool:ident, $modes:tt, $name:ident) => {
        $crate::case!($pool, $modes, $name, {});
    };
    ($pool:ident, $modes:tt, $name:ident, $settings:tt) => {
        $crate::inventory::submit!($crate::pool::Routes {
            name: stringify!($name),
            settings: || $crate::serde_json::json!($settings),
        });
        mod $name {
            fn run(mode: $crate::Mode) {
                super::$pool.run(mode, stringify!($name), super::$name);
            }
            $crate::case!(@$modes);
        }
    };
    (@(once in Envoy)) => { $crate::case!(@[ROUTED]); };
    (@(both in Envoy)) => { $crate::case!(@[ROUTED, INLINE]); };
    (@(requests in Envoy)) => { $crate::case!(@[ROUTED, INLINE, INLINE_GATE]); };
    (@(responses in Envoy)) => { $crate::case!(@[ROUTED, INLINE, DETACHED]); };
    (@(all in Envoy)) => { $crate::case!(@[ROUTED, INLINE, INLINE_GATE, DETACHED]); };
    (@[$($mode:ident),+]) => { $($crate::case!(@mode $mode);)+ };
    (@mode ROUTED) => { $crate::case!(@test routed ROUTED); };
    (@mode INLINE) => { $crate::case!(@test inline INLINE); };
    (@mode INLINE_GATE) => { $crate::case!(@test inline_gate INLINE_GATE); };
    (@mode DETACHED) => { $crate::case!(@test detached DETACHED); };
    (@mode PROXY) => { $crate::case!(@test proxy PROXY); };
    (@test $test:ident $mode:ident) => {
        #[test]
        fn $test() { run($crate::Mode::$mode); }
    };
}
