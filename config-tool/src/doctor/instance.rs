//! One instance of the filter: where it stands, the routes that lead to it, and those behind it.

use std::collections::BTreeSet;
use std::rc::Rc;

use policy::config::{Config, Role, Settings};

use super::{Report, codes};
use crate::document::At;
use crate::plugin::Plugin;
use crate::proxy::{Cluster, Filter, Manager, Proxy, Route};
use crate::traffic::{self, Protected, Side};

/// The listener or cluster whose list of filters holds the instance.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Listener(&'a Manager<'a>),
    Cluster(&'a Cluster<'a>),
}

pub struct Instance<'a> {
    pub proxy: &'a Proxy<'a>,
    pub owner: Owner<'a>,
    pub chain: &'a [Filter<'a>],
    pub index: usize,
    pub plugin: Plugin<'a>,
    /// The routes by which protected requests come.
    pub fronts: Vec<Hop<'a>>,
    /// The routes that those requests take once they hold a reservation.
    pub behind: Vec<Hop<'a>>,
    /// The clusters to which those requests are then sent, whether or not the clusters exist.
    pub clusters: BTreeSet<&'a str>,
}

/// A route, and the protected requests on it that share their settings.
pub struct Hop<'a> {
    pub manager: &'a Manager<'a>,
    pub route: &'a Route<'a>,
    pub settings: Rc<Settings>,
    pub requests: Vec<Protected>,
}

impl<'a> Instance<'a> {
    /// Returns the instances whose settings are valid, and reports the others.
    pub fn all(proxy: &'a Proxy<'a>, report: &mut Report) -> Vec<Self> {
        let mut instances = Vec::new();
        for (owner, chain) in chains(proxy) {
            for (index, filter) in chain.iter().enumerate() {
                let Some(plugin) = Plugin::of(filter) else { continue };
                match &plugin.role {
                    Ok(Role::Gate) => {}
                    Ok(Role::Filter(_)) => {
                        let (fronts, behind, clusters) = Default::default();
                        let mut instance =
                            Self { proxy, owner, chain, index, plugin, fronts, behind, clusters };
                        instance.trace();
                        instances.push(instance);
                    }
                    Err(mistakes) => {
                        let at = plugin.at.get("configuration");
                        for mistake in mistakes {
                            report.add(codes::SETTINGS_INVALID, &at, mistake.to_string());
                        }
                    }
                }
            }
        }
        instances
    }

    /// Follows the protected requests through the proxy, to fill `fronts`, `behind` and `clusters`.
    fn trace(&mut self) {
        let routes = self.routes().into_iter();
        self.fronts =
            routes.flat_map(|(manager, route)| self.hops(self.side(), manager, route)).collect();

        let mut next: Vec<(&'a str, Rc<Settings>)> = Vec::new();
        let mut behind = Vec::new();
        for front in &self.fronts {
            next.extend(
                self.sends_to(front).into_iter().map(|it| (it, Rc::clone(&front.settings))),
            );
            if self.side() == Side::Client && !front.settings.forward.is_detached() {
                let own = self.hops(Side::Client, front.manager, front.route).into_iter();
                behind.extend(own.filter(|hop| Rc::ptr_eq(&hop.settings, &front.settings)));
            }
        }
        let mut seen = BTreeSet::new();
        while let Some((cluster, settings)) = next.pop() {
            if !seen.insert((cluster, Rc::as_ptr(&settings))) {
                continue;
            }
            self.clusters.insert(cluster);
            for manager in self.proxy.managers_behind(cluster) {
                let hops =
                    manager.routes.iter().flat_map(|it| self.hops(Side::Client, manager, it));
                for hop in hops.filter(|hop| Rc::ptr_eq(&hop.settings, &settings)) {
                    next.extend(
                        hop.route.targets().iter().map(|it| (it.text(), Rc::clone(&settings))),
                    );
                    behind.push(hop);
                }
            }
        }
        self.behind = behind;
    }

    fn hops(&self, side: Side, manager: &'a Manager<'a>, route: &'a Route<'a>) -> Vec<Hop<'a>> {
        let mut hops: Vec<Hop<'a>> = Vec::new();
        for found in traffic::through(self.config(), side, manager, route) {
            let settings = Rc::clone(&found.under.settings);
            match hops.iter_mut().find(|hop| Rc::ptr_eq(&hop.settings, &settings)) {
                Some(hop) => hop.requests.push(found),
                None => hops.push(Hop { manager, route, settings, requests: vec![found] }),
            }
        }
        hops
    }

    /// The clusters to which the requests of one of the `fronts` go first.
    pub fn sends_to(&self, front: &Hop<'a>) -> Vec<&'a str> {
        match (&front.settings.forward.cluster, self.owner) {
            (Some(name), _) => match self.proxy.clusters.get(name.as_str()) {
                Some(cluster) => vec![cluster.name],
                None => Vec::new(),
            },
            (None, Owner::Cluster(cluster)) => vec![cluster.name],
            (None, _) => front.route.targets().iter().map(At::text).collect(),
        }
    }

    /// The routes whose requests pass this instance.
    pub fn routes(&self) -> Vec<(&'a Manager<'a>, &'a Route<'a>)> {
        match self.owner {
            Owner::Listener(manager) => {
                let routes = manager.routes.iter().filter(|route| route.enables(self.filter()));
                routes.map(|route| (manager, route)).collect()
            }
            Owner::Cluster(cluster) => {
                let mut routes = self.proxy.routes_to([cluster.name]);
                routes.retain(|(_, route)| route.leads_to(cluster.name));
                routes
            }
        }
    }

    /// Whether what `route` sends to `cluster` passes this instance.
    pub fn guards(&self, manager: &Manager<'a>, route: &Route<'a>, cluster: &str) -> bool {
        match self.owner {
            Owner::Listener(own) => own.at.is(&manager.at) && route.enables(self.filter()),
            Owner::Cluster(own) => own.name == cluster,
        }
    }

    pub fn config(&self) -> &Config {
        self.plugin.config().expect("only a valid filter is made an instance")
    }

    /// The settings of each of the filter's routes that protects something.
    pub fn settings(&self) -> impl Iterator<Item = &Rc<Settings>> {
        traffic::rules(self.config()).map(|(_, settings)| settings)
    }

    pub fn filter(&self) -> &'a Filter<'a> {
        &self.chain[self.index]
    }

    /// The place in the file to which a finding about a setting points.
    pub fn configuration(&self) -> At<'a> {
        self.plugin.at.get("configuration")
    }

    pub fn side(&self) -> Side {
        if matches!(self.owner, Owner::Listener(_)) { Side::Client } else { Side::Backend }
    }

    /// The connection managers whose routes lead to this instance.
    pub fn managers(&self) -> Vec<&'a Manager<'a>> {
        match self.owner {
            Owner::Listener(manager) => vec![manager],
            Owner::Cluster(_) => distinct(self.fronts.iter().map(|hop| hop.manager)),
        }
    }

    /// The connection managers that get the filter's own calls.
    pub fn inner(&self) -> Vec<&'a Manager<'a>> {
        let called: BTreeSet<_> =
            self.settings().filter_map(|it| it.forward.cluster.as_deref()).collect();
        distinct(called.into_iter().flat_map(|cluster| self.proxy.managers_behind(cluster)))
    }

    /// The clusters behind this instance that lead out of this proxy.
    pub fn backends(&self) -> impl Iterator<Item = &'a Cluster<'a>> {
        let outside = self.clusters.iter().filter(|it| self.proxy.managers_behind(it).is_empty());
        outside.filter_map(|name| self.proxy.clusters.get(name))
    }

    pub fn placement(&self) -> &'static str {
        match self.owner {
            Owner::Cluster(_) => "after the router",
            _ if !self.settings().any(|it| it.forward.is_detached()) => "inline",
            _ if self.inner().is_empty() => "direct",
            _ => "inner listener",
        }
    }
}

impl Hop<'_> {
    /// The method and the filter's path of one of its requests.
    pub fn label(&self) -> String {
        self.requests.first().map(Protected::label).unwrap_or_default()
    }
}

/// Every list of HTTP filters in which the filter may stand.
pub fn chains<'a>(proxy: &'a Proxy<'a>) -> impl Iterator<Item = (Owner<'a>, &'a [Filter<'a>])> {
    let of_managers = proxy.managers.iter().map(|it| (Owner::Listener(it), &it.filters[..]));
    of_managers.chain(proxy.clusters.values().map(|it| (Owner::Cluster(it), &it.filters[..])))
}

pub fn distinct<'a>(managers: impl Iterator<Item = &'a Manager<'a>>) -> Vec<&'a Manager<'a>> {
    let mut seen = BTreeSet::new();
    managers.filter(|manager| seen.insert(std::ptr::from_ref(*manager))).collect()
}
