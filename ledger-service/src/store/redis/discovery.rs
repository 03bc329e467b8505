//! Polls the Sentinels or the cluster for the primaries. It is not enough to wait for an error,
//! because a former primary may go on taking writes, which are then lost.
//!
//! It has its own connections, so a slow answer here disturbs no request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::pipe;
use tokio::time::sleep;

use super::connections::{Connections, read};
use super::layout::{Layout, cluster_layout};
use super::url::{Address, Topology};
use crate::store::StoreError;
use crate::store::race::first_of;

const INTERVAL: Duration = Duration::from_millis(250);

/// How long a server has for its first answer, and for each later one. A slow server does not delay
/// the answers of the others.
const FIRST_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(2);

/// Yields the layout, or the reason that it is not known, after each answer.
pub type Layouts = BoxStream<'static, Result<Layout, StoreError>>;

pub fn start(topology: Topology, mut seeds: Vec<Address>, connections: Connections) -> Layouts {
    match topology {
        Topology::Standalone => stream::iter([Ok(Layout::single(seeds.swap_remove(0)))]).boxed(),
        Topology::Sentinel { primary_name } => poll_sentinels(seeds, connections, primary_name),
        Topology::Cluster => poll_cluster(seeds, connections),
    }
}

/// One Sentinel's configuration epoch, which rises with each failover, and the primary that it names.
type SentinelView = Result<(u64, Address), StoreError>;

/// Each Sentinel is asked at its own pace, so a silent one delays nothing.
fn poll_sentinels(sentinels: Vec<Address>, connections: Connections, name: String) -> Layouts {
    let shared = Arc::new((connections, name));
    let mut known = Sentinels { views: vec![None; sentinels.len()], accepted_epoch: None };
    let follow = |(index, sentinel): (usize, Address)| {
        let shared = Arc::clone(&shared);
        let ask = move |round: u64| {
            let (shared, sentinel) = (Arc::clone(&shared), sentinel.clone());
            async move {
                let (pause, timeout) =
                    if round == 0 { (Duration::ZERO, FIRST_TIMEOUT) } else { (INTERVAL, TIMEOUT) };
                sleep(pause).await;
                let (connections, name) = &*shared;
                (index, ask_sentinel(connections, &sentinel, name, timeout).await)
            }
        };
        stream::iter(0..).then(ask).boxed()
    };
    let views = stream::select_all(sentinels.into_iter().enumerate().map(follow));
    views.filter_map(move |(index, it)| std::future::ready(known.update(index, it))).boxed()
}

async fn ask_sentinel(
    connections: &Connections,
    sentinel: &Address,
    name: &str,
    timeout: Duration,
) -> SentinelView {
    let mut questions = pipe();
    // `MASTER` has the epoch, but names a new primary later than `GET-MASTER-ADDR-BY-NAME` does.
    for about in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
        questions.cmd("SENTINEL").arg(about).arg(name);
    }
    let mut answers = connections.send_within(timeout, sentinel, &questions).await?.into_iter();
    let state: HashMap<String, String> = read(sentinel, answers.next())?;
    let (host, port): (String, u16) = read(sentinel, answers.next())?;
    let epoch = state.get("config-epoch").and_then(|it| it.parse().ok()).unwrap_or(0);
    Ok((epoch, sentinel.resolve(&host, port)))
}

struct Sentinels {
    /// What each Sentinel said last.
    views: Vec<Option<SentinelView>>,
    accepted_epoch: Option<u64>,
}

impl Sentinels {
    /// Takes the primary with the highest epoch, because a Sentinel that is cut off goes on naming the
    /// old one. At the start it returns `None` until a majority has named one, or all have been asked.
    fn update(&mut self, index: usize, view: SentinelView) -> Option<Result<Layout, StoreError>> {
        self.views[index] = Some(view);
        let heard = || self.views.iter().flatten();
        let is_majority = heard().flatten().count() * 2 > self.views.len();
        if self.accepted_epoch.is_none() && !is_majority && heard().count() < self.views.len() {
            return None;
        }
        let best = heard().max_by_key(|view| view.as_ref().ok().map(|(epoch, _)| *epoch))?;
        Some(best.clone().and_then(|(epoch, primary)| {
            // Epochs start again when all the Sentinels are replaced.
            if Some(epoch) < self.accepted_epoch && !is_majority {
                return Err(StoreError::unavailable(
                    "only Sentinels that missed a failover answer",
                ));
            }
            self.accepted_epoch = Some(epoch);
            Ok(Layout::single(primary))
        }))
    }
}

/// Takes the layout of the first node that answers. If that is out of date, the nodes redirect the calls.
fn poll_cluster(seeds: Vec<Address>, connections: Connections) -> Layouts {
    let discover = |(seeds, connections, known): (Vec<Address>, Connections, Option<Layout>)| async move {
        let mut nodes = Vec::new();
        if let Some(known) = &known {
            sleep(INTERVAL).await;
            nodes = known.servers();
            // The first node is chosen at random, so that one node that is cut off cannot mislead for long.
            let start = rand::random_range(0..nodes.len());
            nodes.rotate_left(start);
        }
        let others: Vec<_> = seeds.iter().filter(|seed| !nodes.contains(seed)).collect();
        nodes.extend(others);
        connections.keep_only(|address| nodes.contains(&address));
        let mut asked = Vec::new();
        for node in nodes {
            asked.push(ask_node(&connections, node));
        }
        let found = first_of(asked, INTERVAL).await;
        let known = found.clone().ok().or(known);
        Some((found, (seeds, connections, known)))
    };
    stream::unfold((seeds, connections, None), discover).boxed()
}

async fn ask_node(connections: &Connections, node: &Address) -> Result<Layout, StoreError> {
    let mut answers =
        connections.send_within(FIRST_TIMEOUT, node, pipe().cmd("CLUSTER").arg("SLOTS")).await?;
    cluster_layout(node, read(node, answers.pop())?)
}
