//! Every process that the chosen subjects need, on loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use e2e::{Ledger, Proxy, Request, paths};
use serde_json::json;
use testkit::{Postgres, Process, Redis, Scratch, free_port};

use crate::distance;
use crate::envoy::{Envoy, PROTECTED, Wiring};
use crate::streams;
use crate::subject::{Store, Subject};

/// What a small production server would have. Both sides of each comparison share them.
const POSTGRES_SETTINGS: [&str; 2] = ["shared_buffers=2GB", "max_wal_size=8GB"];

/// What a ledger needs before it accepts a Redis without a disk.
const NO_DISK: (&str, &str) = ("IDEMPOTENCY_LEDGER_ALLOW_DATA_LOSS", "no-log,unsynced-log");

pub struct Site {
    pub envoy: Envoy,
    pub proxies: BTreeMap<Subject, Proxy>,
    pub ledgers: BTreeMap<Store, Ledger>,
    /// Each ledger's store URL.
    pub urls: BTreeMap<Store, String>,
    backend: Backend,
    peers: BTreeMap<Subject, Backend>,
    pub postgres: Postgres,
    /// One for each ledger or middleware that is on Redis.
    redises: BTreeMap<Subject, Redis>,
    pub sqlite_folder: Scratch,
}

struct Backend {
    port: u16,
    process: Process,
}

/// The processes that work on a subject's requests.
pub struct Parts {
    pub envoy: u32,
    pub backend: u32,
    /// The ledger, or the proxy that has it inside.
    pub ledger: Option<u32>,
    pub database: Option<u32>,
}

impl Site {
    pub fn start(subjects: &[Subject]) -> Self {
        let postgres = Postgres::with_settings(&POSTGRES_SETTINGS);
        let redis = |subject: Subject| match subject {
            Subject::Routed(Store::Redis) | Subject::Idempotent(Store::Redis) => {
                Some((subject, Redis::new()))
            }
            Subject::Routed(Store::DurableRedis) | Subject::Idempotent(_) => {
                Some((subject, Redis::durable()))
            }
            _ => None,
        };
        let owners: BTreeSet<_> = subjects.iter().map(|it| it.database_owner()).collect();
        let redises: BTreeMap<_, _> = owners.into_iter().filter_map(redis).collect();
        let sqlite_folder = Scratch::new();
        let this = std::env::current_exe().expect("this program's path");
        let backend = Backend::start(Command::new(&this).arg("--serve-backend"), None);

        let mut urls = BTreeMap::new();
        for store in subjects.iter().filter_map(|it| it.store()) {
            urls.entry(store).or_insert_with(|| match store {
                Store::Postgres | Store::FarLedger | Store::EmptyTable | Store::LargeTable => {
                    postgres.create_database()
                }
                Store::FarDatabase | Store::FarDatabaseWide => {
                    let [near, far] = [postgres.port(), distance::to(postgres.port())];
                    postgres.create_database().replace(&format!(":{near}"), &format!(":{far}"))
                }
                Store::Redis | Store::DurableRedis => redises[&Subject::Routed(store)].url(),
                Store::Sqlite => format!("sqlite://{}/ledger.db", sqlite_folder.path().display()),
                Store::Memory => "memory".into(),
            });
        }
        let flags =
            ["--sweep-interval=1s", "--max-records=100000000", "--max-memory-bytes=8000000000"];
        let start = |store, url| {
            let lanes = (store == Store::FarDatabaseWide).then_some("--store-connections=16");
            let losses = (store == Store::Redis).then_some(NO_DISK);
            Ledger::start_with(url, |command| command.args(flags).args(lanes).envs(losses))
        };
        let ledgers: BTreeMap<_, _> =
            urls.iter().map(|(store, url)| (*store, start(*store, url))).collect();

        let mut peers = BTreeMap::new();
        for (&subject, redis) in redises.iter().filter(|(it, _)| it.store().is_none()) {
            let program = this.with_file_name("idempotent-peer");
            let peer = Backend::start(&mut Command::new(program), Some(redis.url()));
            peers.insert(subject, peer);
        }
        if subjects.contains(&Subject::Idemkit) {
            let mut python = Command::new(paths::repository(".tools/idemkit/bin/python"));
            python.arg(paths::repository("tests/bench/peers/idemkit/serve.py"));
            let peer = Backend::start(&mut python, Some(postgres.create_database()));
            peers.insert(Subject::Idemkit, peer);
        }

        let proxied = subjects.iter().filter(|it| it.is_proxied());
        let proxied = proxied.filter_map(|&subject| Some((subject, &urls[&subject.store()?])));
        let proxies: BTreeMap<_, _> = proxied
            .map(|(subject, url)| (subject, start_proxy(subject, url, backend.port)))
            .collect();

        let wire = |&subject: &Subject| match proxies.get(&subject) {
            Some(proxy) => Wiring { subject, backend: proxy.port, ledger: None },
            None => Wiring {
                subject,
                backend: peers.get(&subject).unwrap_or(&backend).port,
                ledger: subject.store().map(|store| match store {
                    Store::FarLedger => distance::to(ledgers[&store].port),
                    _ => ledgers[&store].port,
                }),
            },
        };
        let envoy = Envoy::start(&subjects.iter().map(wire).collect::<Vec<_>>());
        Self { envoy, proxies, ledgers, urls, backend, peers, postgres, redises, sqlite_folder }
    }

    pub fn backend_port(&self) -> u16 {
        self.backend.port
    }

    /// How often the subject's handler has run.
    pub fn executions(&self, subject: Subject) -> u64 {
        let count = Request::new(self.backend_of(subject).port, "GET", "/executions").send();
        count.text().parse().expect("a count of executions")
    }

    /// Runs SQL in the database of a ledger on PostgreSQL.
    pub fn sql(&self, store: Store, sql: &str) -> String {
        self.postgres.sql(&self.urls[&store], sql)
    }

    pub fn redis(&self, subject: Subject) -> Option<&Redis> {
        self.redises.get(&subject.database_owner())
    }

    pub fn parts(&self, subject: Subject) -> Parts {
        let database = match subject.database_owner() {
            Subject::NoFilter | Subject::Routed(Store::Sqlite | Store::Memory) => None,
            _ => Some(self.redis(subject).map_or(self.postgres.pid(), Redis::pid)),
        };
        Parts {
            envoy: self.envoy.process.pid(),
            backend: self.backend_of(subject).process.pid(),
            ledger: match self.proxies.get(&subject) {
                Some(proxy) => Some(proxy.process.pid()),
                None => subject.store().map(|store| self.ledgers[&store].process.pid()),
            },
            database,
        }
    }

    fn backend_of(&self, subject: Subject) -> &Backend {
        self.peers.get(&subject).unwrap_or(&self.backend)
    }
}

fn start_proxy(subject: Subject, store: &str, backend_port: u16) -> Proxy {
    let routes = PROTECTED.iter().chain(&[streams::PATH]).map(|path| json!({ "path": path }));
    let mut config = json!({ "routes": routes.collect::<Vec<_>>() });
    if matches!(subject, Subject::ProxiedUnguarded(_)) {
        config["defaults"] = json!({ "scope": { "guard": "never" } });
    }
    let losses = (subject.store() == Some(Store::Redis)).then_some(NO_DISK);
    Proxy::start_with(&format!("http://127.0.0.1:{backend_port}"), config, |command| {
        command.env_remove("IDEMPOTENCY_LEDGER_LOG_LEVEL").env_remove("IDEMPOTENCY_PROXY_THREADS");
        command.args(["--store", store]).envs(losses)
    })
}

impl Backend {
    fn start(command: &mut Command, store_url: Option<String>) -> Self {
        let port = free_port();
        let mut process =
            Process::spawn("a backend", command.arg(port.to_string()).args(store_url));
        process.wait_for_port(port);
        Self { port, process }
    }
}
