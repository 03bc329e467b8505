//! The kinds of load, who is measured under each, and what is compared with what.

use std::fmt;

use clap::ValueEnum;

use crate::load::Load;
use crate::samples::Figure::{self, EnvoyCpu, Median, Throughput};
use crate::subject::Store::{
    self, DurableRedis, EmptyTable, FarDatabase, FarLedger, Memory, Postgres, Redis, Sqlite,
};
use crate::subject::Subject::{self, *};

/// A path that the filter has no route for.
pub const UNPROTECTED: &str = "/searches";

const SMALL: Load = Load {
    connections: 64,
    path: "/orders",
    body_size: 256,
    shuffled: false,
    replayed: 0,
    rate: None,
};
const REPLAYS: Load = Load { replayed: 256, ..SMALL };
const ALONE: Load = Load { connections: 1, ..SMALL };
const UPLOAD: Load = Load { path: "/uploads", body_size: 1 << 20, ..ALONE };
const SHUFFLED: Load = Load { shuffled: true, ..UPLOAD };

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Phase {
    Fresh,
    Guard,
    /// Against the module and Envoy file of release 0.2.0, which come from this repository's history
    Release,
    Replay,
    Single,
    Proxy,
    Streams,
    /// Needs `fresh`, whose peaks it halves
    OpenLoop,
    LargeBodies,
    Neighbour,
    HotReplay,
    Distance,
    LargeTable,
}

/// One subject under one load.
#[derive(Clone, Copy)]
pub struct Trial {
    pub subject: Subject,
    pub load: Load,
    /// Other clients of the same subject, which are not what is measured.
    pub beside: Option<Load>,
    variant: &'static str,
}

/// A trial, and the figure in which it is compared with another, by that one's name.
pub struct Entry(pub Trial, pub Option<(Figure, String)>);

impl Phase {
    pub fn title(self) -> &'static str {
        match self {
            Self::Fresh => "Fresh keys, 64 connections",
            Self::Guard => "Fresh keys with and without their guard, 64 connections",
            Self::Release => "This release without the guard, and 0.2.0 with its own Envoy file",
            Self::Replay => "Replays, 64 connections",
            Self::Single => "Fresh keys, one connection",
            Self::Proxy => "The proxy",
            Self::Streams => "The delay of an event, with 1,000 streams open",
            Self::OpenLoop => "Fresh keys, open loop at half of each subject's peak",
            Self::LargeBodies => "1 MiB of JSON, one connection",
            Self::Neighbour => "One connection, beside a client that posts 1 MiB of shuffled JSON",
            Self::HotReplay => "Fresh keys, beside 1,000 clients that replay 1 MB",
            Self::Distance => "The ledger or the store 25 ms away",
            Self::LargeTable => "A large PostgreSQL table, 64 connections",
        }
    }

    /// How many times as long its measurements are, and as few.
    pub fn stretch(self) -> u32 {
        if self == Self::HotReplay { 8 } else { 1 }
    }

    /// Those that are compared stand near each other.
    pub fn entries(self) -> Vec<Entry> {
        let ours = |load| on(Routed(Postgres), load);
        match self {
            Self::Fresh => {
                let unprotected =
                    ours(Load { path: UNPROTECTED, ..SMALL }).called("unprotected POST");
                let mut all = vec![
                    on(NoFilter, SMALL).alone(),
                    unprotected.by(Throughput, on(NoFilter, SMALL)),
                ];
                all.extend(beside_peers(SMALL, &[Redis, DurableRedis, Postgres]));
                all.push(on(ManyRoutes, SMALL).by(EnvoyCpu, ours(SMALL)));
                let others = [Inline(Postgres), Routed(Sqlite), Routed(Memory)];
                all.extend(others.map(|it| on(it, SMALL).alone()));
                all
            }
            Self::Guard => {
                let pair = |store| {
                    let base = on(Unguarded(store), SMALL);
                    [base.alone(), on(Routed(store), SMALL).by(Throughput, base)]
                };
                [Postgres, DurableRedis, Redis, Sqlite, Memory].into_iter().flat_map(pair).collect()
            }
            Self::Release => {
                let loads =
                    [(SMALL, "fresh keys"), (REPLAYS, "replays"), (ALONE, "one connection")];
                let mut all = Vec::new();
                for store in [Postgres, Redis] {
                    for (load, name) in loads {
                        let base = on(Released(store), load).called(name);
                        let today = on(Unguarded(store), load).called(name);
                        let module = on(InReleasedFile(store), load).called(name);
                        all.extend([
                            module.by(Throughput, base),
                            base.alone(),
                            today.by(Throughput, base),
                        ]);
                    }
                }
                all
            }
            Self::Replay => beside_peers(REPLAYS, &[Redis, Postgres]),
            Self::Single | Self::OpenLoop => {
                let load = if self == Self::Single { ALONE } else { SMALL };
                let mut all = beside_peers(load, &[DurableRedis, Postgres]);
                all.push(on(NoFilter, load).alone());
                if self == Self::OpenLoop {
                    for Entry(_, comparison) in &mut all {
                        *comparison = None;
                    }
                }
                all
            }
            Self::Proxy => {
                let mut all = Vec::new();
                let mut compare = |peer, subjects: &[Subject], load, name| {
                    let base = on(peer, load).called(name);
                    all.push(base.alone());
                    for &subject in subjects {
                        all.push(on(subject, load).called(name).by(Throughput, base));
                    }
                };
                for store in [Redis, DurableRedis] {
                    let subjects = [Proxied(store), ProxiedUnguarded(store)];
                    compare(Idempotent(store), &subjects, SMALL, "fresh keys");
                }
                compare(Idempotent(Redis), &[Proxied(Redis)], REPLAYS, "replays");
                compare(Idemkit, &[Proxied(Postgres)], SMALL, "fresh keys");
                compare(Idemkit, &[Proxied(Postgres)], ALONE, "one connection");
                let unprotected = Load { path: UNPROTECTED, ..SMALL };
                compare(NoFilter, &[Proxied(Postgres)], unprotected, "unprotected POST");
                let echoed = Load { path: "/orders", ..UPLOAD };
                compare(Routed(Postgres), &[Proxied(Postgres)], echoed, "1 MiB echoed");
                all
            }
            Self::Streams => [NoFilter, Proxied(Postgres)].map(|it| on(it, SMALL).alone()).into(),
            Self::LargeBodies => {
                let mut all = vec![on(NoFilter, UPLOAD).alone()];
                for (load, name) in [(UPLOAD, "ordinary"), (SHUFFLED, "shuffled")] {
                    let parsing = on(Parsing, load).called(name);
                    all.extend([parsing.alone(), ours(load).called(name).by(EnvoyCpu, parsing)]);
                }
                all.push(ours(Load { path: "/orders", ..UPLOAD }).called("echoed").alone());
                all
            }
            Self::Neighbour => {
                let free = Load { path: "/imports", ..SHUFFLED };
                let base = ours(ALONE).beside(free).called("unprotected uploads");
                let protected = [ours(ALONE), on(Parsing, ALONE)].map(|it| it.beside(SHUFFLED));
                [base.alone()].into_iter().chain(protected.map(|it| it.by(Median, base))).collect()
            }
            Self::HotReplay => {
                let crowd = Load { connections: 1000, path: "/reports", replayed: 1, ..SMALL };
                let base = ours(SMALL).called("without them");
                vec![base.alone(), ours(SMALL).beside(crowd).by(Throughput, base)]
            }
            Self::Distance => {
                let counts = [(2, "2 connections"), (8, "8 connections"), (64, "64 connections")];
                let of = |store| {
                    let base = on(Routed(store), ALONE).called("one connection");
                    let with = move |(connections, name)| {
                        on(base.subject, Load { connections, ..SMALL })
                            .called(name)
                            .by(Median, base)
                    };
                    [base.alone()].into_iter().chain(counts.map(with))
                };
                [FarLedger, FarDatabase, Store::FarDatabaseWide].into_iter().flat_map(of).collect()
            }
            Self::LargeTable => {
                let base = on(Routed(EmptyTable), SMALL);
                vec![base.alone(), on(Routed(Store::LargeTable), SMALL).by(Throughput, base)]
            }
        }
    }
}

/// On each store, its middleware and then the filter.
fn beside_peers(load: Load, stores: &[Store]) -> Vec<Entry> {
    let pair = |&store| {
        let peer = on(if store == Postgres { Idemkit } else { Idempotent(store) }, load);
        [peer.alone(), on(Routed(store), load).by(Throughput, peer)]
    };
    stores.iter().flat_map(pair).collect()
}

fn on(subject: Subject, load: Load) -> Trial {
    Trial { subject, load, beside: None, variant: "" }
}

impl Trial {
    fn called(self, variant: &'static str) -> Self {
        Self { variant, ..self }
    }

    fn beside(self, load: Load) -> Self {
        Self { beside: Some(load), ..self }
    }

    fn alone(self) -> Entry {
        Entry(self, None)
    }

    fn by(self, figure: Figure, base: Self) -> Entry {
        Entry(self, Some((figure, base.to_string())))
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = if self.variant.is_empty() { "" } else { ", " };
        write!(f, "{}{comma}{}", self.subject, self.variant)
    }
}
