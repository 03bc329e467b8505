//! Takes each command to the primary that holds its key, in one round trip to each server.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::future::join_all;
use redis::{Cmd, FromRedisValue, Pipeline, Value};
use tokio::sync::watch;

use super::connections::{Connections, failed, read};
use super::discovery::{self, Layouts};
use super::layout::Layout;
use super::requirements::Requirements;
use super::url::{Address, Topology, Url};
use super::wait::Wait;
use super::{script, value};
use crate::store::{Reply, Step, StoreError, Tuning};

/// The most times that one call is sent. That allows for a `MOVED` and an `ASK` redirect, and for a
/// `NOSCRIPT` error from each of the three servers.
const MAX_ATTEMPTS: usize = 6;

pub struct Router {
    pub connections: Arc<Connections>,
    layout: watch::Receiver<Arc<Layout>>,
    is_cluster: bool,
}

#[derive(Clone, Copy)]
enum Task<'a> {
    Steps(&'a [Step]),
    Plain(&'a Cmd),
}

/// A task on its way to a server.
struct Call<'a> {
    position: usize,
    task: Task<'a>,
    /// The server has answered `NOSCRIPT`, so the script's source is sent in place of its hash.
    with_source: bool,
    /// The slot is migrating to this server, which serves it only after an `ASKING` command.
    asking: bool,
}

/// What a server answered, which may be an error.
type Answer = Result<(Address, Value), StoreError>;

impl Router {
    pub async fn open(url: Url, tuning: &Tuning) -> anyhow::Result<Self> {
        let Url { topology, seeds, login, sentinel_login, tls, .. } = url;
        let (is_cluster, lifetime) =
            (topology == Topology::Cluster, tuning.store_connection_lifetime);
        let discovery_login = if is_cluster { login.clone() } else { sentinel_login };
        let mut layouts = discovery::start(
            topology,
            seeds,
            Connections::new(discovery_login, tls.clone(), lifetime, None),
        );
        let requirements = Requirements::new(is_cluster, tuning);
        let connections = Arc::new(Connections::new(login, tls, lifetime, Some(requirements)));
        let first = layouts.next().await.context("no server was asked")??;
        let (publisher, layout) = watch::channel(Arc::new(first));
        tokio::spawn(follow(layouts, publisher, Arc::downgrade(&connections)));
        Ok(Self { connections, layout, is_cluster })
    }

    pub fn layout(&self) -> Arc<Layout> {
        Arc::clone(&self.layout.borrow())
    }

    /// Runs the steps. If a server fails, only the steps that were sent to it fail.
    pub async fn take(&self, steps: &[Step], wait: Wait) -> Vec<Reply> {
        // In a cluster the keys of a call must share a slot, and hardly any two in a batch do.
        let calls = || steps.chunks(if self.is_cluster { 1 } else { steps.len().max(1) });
        let tasks =
            calls().map(|steps| (value::key_of(&steps[0].id), Task::Steps(steps))).collect();
        let answers = self.route(tasks, wait).await;
        let replies = |(steps, answer): (&[Step], Answer)| {
            let replies = answer.and_then(|(server, it)| script::replies(&server, steps, it));
            replies.unwrap_or_else(|error| vec![Reply::Failed(error); steps.len()])
        };
        calls().zip(answers).flat_map(replies).collect()
    }

    /// Runs commands, each given with its key. Those on one key run in order.
    pub async fn ask<T: FromRedisValue>(
        &self,
        commands: &[(String, Cmd)],
    ) -> Result<Vec<T>, StoreError> {
        let tasks =
            commands.iter().map(|(key, it)| (key.clone().into(), Task::Plain(it))).collect();
        let answers = self.route(tasks, Wait::default()).await.into_iter();
        answers.map(|answer| answer.and_then(|(server, it)| read(&server, Some(it)))).collect()
    }

    async fn route(&self, tasks: Vec<(Vec<u8>, Task<'_>)>, wait: Wait) -> Vec<Answer> {
        let layout = self.layout();
        let mut unsent = BTreeMap::<Address, Vec<Call>>::new();
        let mut settled = vec![None; tasks.len()];
        for (position, (key, task)) in tasks.into_iter().enumerate() {
            let call = Call { position, task, with_source: false, asking: false };
            unsent.entry(layout.server_of(&key).clone()).or_default().push(call);
        }
        for _ in 0..MAX_ATTEMPTS {
            let round = std::mem::take(&mut unsent);
            let answers =
                join_all(round.iter().map(|(to, calls)| self.send(&layout, to, calls, wait))).await;
            for ((server, calls), answers) in round.into_iter().zip(answers) {
                for (mut call, answer) in calls.into_iter().zip(answers) {
                    match call.redirect(&server, &answer) {
                        Some(next) => unsent.entry(next).or_default().push(call),
                        None => {
                            settled[call.position] = Some(answer.map(|it| (server.clone(), it)))
                        }
                    }
                }
            }
        }
        let redirect_loop = || Err(StoreError::unavailable("Redis keeps redirecting a call"));
        settled.into_iter().map(|answer| answer.unwrap_or_else(redirect_loop)).collect()
    }

    /// Returns one answer for each call.
    async fn send(
        &self,
        layout: &Layout,
        to: &Address,
        calls: &[Call<'_>],
        wait: Wait,
    ) -> Vec<Result<Value, StoreError>> {
        let (mut commands, waits) = (Pipeline::with_capacity(calls.len() + 2), wait.is_needed());
        for call in calls {
            if call.asking {
                commands.cmd("ASKING");
            }
            commands.add_command(match call.task {
                Task::Steps(steps) => script::call(steps, call.with_source, waits),
                Task::Plain(command) => command.clone(),
            });
        }
        wait.append_to(&mut commands);
        let answers = tokio::select! {
            biased;
            answers = self.connections.send(to, &commands) => answers,
            () = self.wait_until_demoted(to, layout) => Err(failed(to, "it is no longer a primary")),
        };
        let mut answers = match answers {
            Ok(answers) => answers.into_iter(),
            Err(error) => return vec![Err(error); calls.len()],
        };
        let confirmed = if waits { wait.check(to, answers.next_back()) } else { Ok(()) };
        // `nth(1)` skips the answer to `ASKING`.
        let answer = |call: &Call| match answers.nth(if call.asking { 1 } else { 0 }) {
            // An error may be a redirect, which wrote nothing that replicas must confirm.
            Some(refusal @ Value::ServerError(_)) => Ok(refusal),
            Some(answer) => confirmed.clone().map(|()| answer),
            None => Err(failed(to, "no answer")),
        };
        calls.iter().map(answer).collect()
    }

    /// Returns once `server` is no longer a primary, so that a frozen one holds up no call after that.
    async fn wait_until_demoted(&self, server: &Address, layout: &Layout) {
        let mut layouts = self.layout.clone();
        if !layout.has(server) || layouts.wait_for(|layout| !layout.has(server)).await.is_err() {
            std::future::pending().await
        }
    }
}

impl Call<'_> {
    /// Returns where to send the call next, if `server` has answered that it did not run it.
    fn redirect(
        &mut self,
        server: &Address,
        answer: &Result<Value, StoreError>,
    ) -> Option<Address> {
        let Ok(Value::ServerError(error)) = answer else { return None };
        match error.code() {
            "NOSCRIPT" => {
                self.with_source = true;
                Some(server.clone())
            }
            code @ ("MOVED" | "ASK") => {
                let (_slot, target) = error.details()?.split_once(' ')?;
                let (host, port) = target.rsplit_once(':')?;
                self.asking = code == "ASK";
                Some(server.resolve(host, port.parse().ok()?))
            }
            _ => None,
        }
    }
}

/// Keeps the layout current until the router is dropped. While discovery fails, the last layout stays.
async fn follow(
    mut layouts: Layouts,
    publisher: watch::Sender<Arc<Layout>>,
    connections: Weak<Connections>,
) {
    let mut is_failing = false;
    while let Some(found) = layouts.next().await {
        let Some(connections) = connections.upgrade() else { return };
        let known = Arc::clone(&publisher.borrow());
        let was_failing = std::mem::replace(&mut is_failing, found.is_err());
        match found {
            Ok(layout) if layout != *known => {
                let servers = layout.servers();
                if servers != known.servers() {
                    let primaries: Vec<_> = servers.iter().map(ToString::to_string).collect();
                    tracing::warn!(
                        primaries = primaries.join(","),
                        "Redis's primaries have changed"
                    );
                    connections.keep_only(|address| servers.contains(&address));
                }
                publisher.send_replace(Arc::new(layout));
            }
            Err(error) if !was_failing => {
                tracing::warn!(%error, "cannot learn where Redis's primaries are");
            }
            _ => {}
        }
    }
}
