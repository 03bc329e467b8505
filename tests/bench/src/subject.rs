//! What is compared. Each subject is one listener of the same Envoy.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    Postgres,
    /// It syncs each write to its log.
    DurableRedis,
    Redis,
    Sqlite,
    Memory,
    /// PostgreSQL, behind a ledger that is far from Envoy.
    FarLedger,
    /// PostgreSQL, far from its ledger.
    FarDatabase,
    /// The same with `--store-connections 16`.
    FarDatabaseWide,
    /// PostgreSQL, emptied before each measurement.
    EmptyTable,
    /// PostgreSQL with millions of records, some of them expiring.
    LargeTable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    NoFilter,
    /// After the router: what `adopt` makes of `envoy.yaml`, given the protected paths.
    Routed(Store),
    /// The same with `scope.guard: "never"`, on the same ledger.
    Unguarded(Store),
    /// The same on PostgreSQL, with JSON of any size compared by meaning.
    Parsing,
    /// The same on PostgreSQL, with the most routes that a configuration may have.
    ManyRoutes,
    Inline(Store),
    /// The module of release 0.2.0 in its own `envoy.yaml`, on the same ledger. It writes no guard.
    Released(Store),
    /// Today's module without the guard, in the `envoy.yaml` of release 0.2.0.
    InReleasedFile(Store),
    /// `idempotency-proxy` with the ledger inside and default settings, behind Envoy without a filter.
    Proxied(Store),
    /// The same with `scope.guard: "never"`.
    ProxiedUnguarded(Store),
    /// On one of the two kinds of Redis.
    Idempotent(Store),
    Idemkit,
}

impl Subject {
    /// The store of its ledger, if it has one.
    pub fn store(self) -> Option<Store> {
        match self {
            Self::Routed(store)
            | Self::Unguarded(store)
            | Self::Inline(store)
            | Self::Released(store)
            | Self::InReleasedFile(store)
            | Self::Proxied(store)
            | Self::ProxiedUnguarded(store) => Some(store),
            Self::Parsing | Self::ManyRoutes => Some(Store::Postgres),
            Self::NoFilter | Self::Idempotent(_) | Self::Idemkit => None,
        }
    }

    pub fn is_proxied(self) -> bool {
        matches!(self, Self::Proxied(_) | Self::ProxiedUnguarded(_))
    }

    /// The subject whose database it uses.
    pub fn database_owner(self) -> Self {
        self.store().map_or(self, Self::Routed)
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Postgres => "PostgreSQL",
            Self::DurableRedis => "Redis with fsync",
            Self::Redis => "Redis without a disk",
            Self::Sqlite => "SQLite",
            Self::Memory => "Memory",
            Self::FarLedger => "Far ledger",
            Self::FarDatabase => "Far store",
            Self::FarDatabaseWide => "Far store with 16 lanes",
            Self::EmptyTable => "Empty table",
            Self::LargeTable => "Large table",
        })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoFilter => f.write_str("No filter"),
            Self::Routed(store) => store.fmt(f),
            Self::Unguarded(store) => write!(f, "{store}, no guard"),
            Self::Parsing => f.write_str("PostgreSQL, parsing all"),
            Self::ManyRoutes => f.write_str("PostgreSQL, 4,096 routes"),
            Self::Inline(store) => write!(f, "{store}, inline"),
            Self::Released(store) => write!(f, "{store}, release 0.2.0"),
            Self::InReleasedFile(store) => write!(f, "{store}, no guard, in 0.2.0's file"),
            Self::Proxied(store) => write!(f, "The proxy on {store}"),
            Self::ProxiedUnguarded(store) => write!(f, "The proxy on {store}, no guard"),
            Self::Idempotent(store) => write!(f, "idempotent on {store}"),
            Self::Idemkit => f.write_str("idemkit on PostgreSQL"),
        }
    }
}
