//! Which route a request falls under.
//!
//! A protected route takes every spelling of its path that some backend would accept. An exclusion
//! takes only the spelling in the configuration, since any other might reach a protected handler.
//! A route that only observes takes the other spellings unless a route that enforces does.

mod host;
mod index;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use ledger_protocol::limits::MAX_NOTE_BYTES;

pub use self::host::HostPattern;
use self::index::Index;
pub use self::target::Target;
use crate::http::Headers;
use crate::http::uri::{host_name, split_target};
pub use crate::path::Template;
use crate::path::{self, Path};
use crate::settings::{Mode, Settings};

/// What the route table makes of a request.
#[derive(Debug)]
pub enum Match {
    Protected(Route),
    /// The path is protected, but not for this method.
    OtherMethod(Rc<Settings>),
    Unprotected,
}

/// A protected request's place in the route table.
#[derive(Clone)]
pub struct Route {
    pub settings: Rc<Settings>,
    method: Arc<str>,
    template: Template,
    endpoint: Rc<str>,
    guessed: bool,
}

impl Route {
    /// The method and the template, such as `POST /orders/{id}/refunds`, for operators.
    ///
    /// It never holds the request's own path, which may carry a credential.
    pub fn label(&self) -> String {
        label(&self.method, &self.template)
    }

    /// Whether the path has too many readings to try, so that this is only a route that it may
    /// have.
    pub fn is_guessed(&self) -> bool {
        self.guessed
    }

    /// The method, in upper case.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// The decoded value of a placeholder in `target`, if its standard reading is of this route.
    pub(crate) fn value_of(&self, name: &str, target: &[u8]) -> Option<Vec<u8>> {
        self.template.value_in(name, target)
    }

    /// The value of each placeholder in `target`. A spelling that only some backends would take for
    /// this route has no sure values, so its whole path stands for each.
    pub(crate) fn values(&self, target: &[u8]) -> Vec<Vec<u8>> {
        let whole_path = split_target(target).0.to_vec();
        let unsure = || vec![whole_path; self.template.names().count()];
        self.template.values_in(target).unwrap_or_else(unsure)
    }

    /// What stands for the path in the record id.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }
}

fn label(method: &str, template: &Template) -> String {
    let mut label = [method, " ", &template.text()].concat();
    label.truncate(label.floor_char_boundary(MAX_NOTE_BYTES));
    label
}

impl std::fmt::Debug for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Route").field(&self.label()).finish()
    }
}

/// One item of `routes`.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Its place in `routes`, or `None` where the configuration has no routes.
    pub index: Option<usize>,
    pub template: Template,
    pub hosts: Vec<HostPattern>,
    pub effect: Effect,
}

#[derive(Clone, Debug)]
pub enum Effect {
    Protect(Rc<Settings>),
    /// The path is excluded for these methods, or without any for all.
    Exclude {
        methods: Option<Vec<Arc<str>>>,
    },
}

impl Rule {
    pub(crate) fn everything(settings: Rc<Settings>) -> Self {
        let (template, effect) = (Template::everything(), Effect::Protect(settings));
        Self { index: None, template, hosts: vec![HostPattern::Any], effect }
    }

    /// Whether some request fits both rules equally well, and it matters which one takes it.
    pub(crate) fn ties_with(&self, other: &Self) -> bool {
        let shares_a_method = || match (self.methods(), other.methods()) {
            (Some(ours), Some(theirs)) => ours.iter().any(|method| theirs.contains(method)),
            _ => true,
        };
        (self.settings().is_some() || other.settings().is_some())
            && self.template.same_shape(&other.template)
            && self.hosts.iter().any(|host| other.hosts.contains(host))
            && shares_a_method()
    }

    pub(crate) fn settings(&self) -> Option<&Rc<Settings>> {
        match &self.effect {
            Effect::Protect(settings) => Some(settings),
            Effect::Exclude { .. } => None,
        }
    }

    fn methods(&self) -> Option<&[Arc<str>]> {
        match &self.effect {
            Effect::Protect(settings) => Some(&settings.methods),
            Effect::Exclude { methods } => methods.as_deref(),
        }
    }

    fn takes_method(&self, method: &[u8]) -> bool {
        self.methods().is_none_or(|methods| find_method(methods, method).is_some())
    }

    fn takes_path(&self, path: &Path, target: &[u8]) -> bool {
        match self.effect {
            Effect::Protect(_) => path.fits(&self.template),
            Effect::Exclude { .. } => self.template.is_spelled(split_target(target).0),
        }
    }
}

/// Some frameworks fold a method's case, so `post` counts as `POST`.
fn find_method<'a>(methods: &'a [Arc<str>], method: &[u8]) -> Option<&'a Arc<str>> {
    methods.iter().find(|known| known.as_bytes().eq_ignore_ascii_case(method))
}

#[derive(Debug)]
pub struct Table {
    /// Each rule has one host, and the most specific rule comes first.
    rules: Vec<Rule>,
    index: Index,
    /// The methods that any rule protects.
    methods: Vec<Arc<str>>,
    /// The headers from which any rule takes a key.
    key_headers: BTreeSet<String>,
}

impl Table {
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The [`Route::label`] and the settings of each route that a request can be given.
    pub fn protected(&self) -> impl Iterator<Item = (String, &Settings)> {
        let rules =
            self.rules.iter().filter_map(|rule| Some((&rule.template, &**rule.settings()?)));
        rules.flat_map(|(template, settings)| {
            settings.methods.iter().map(move |method| (label(method, template), settings))
        })
    }

    pub(crate) fn new(rules: Vec<Rule>) -> Self {
        let mut split = Vec::new();
        for mut rule in rules {
            for host in std::mem::take(&mut rule.hosts) {
                split.push(Rule { hosts: vec![host], ..rule.clone() });
            }
        }
        split.sort_by_cached_key(|rule| {
            let host = rule.hosts.first().map(HostPattern::rank);
            (rule.template.rank(), host, rule.settings().is_none())
        });
        let settings = || split.iter().filter_map(Rule::settings);
        let methods: BTreeSet<_> = settings().flat_map(|it| it.methods.iter().cloned()).collect();
        let key_headers = settings().flat_map(|it| it.key.headers.iter().cloned()).collect();
        Self {
            methods: methods.into_iter().collect(),
            key_headers,
            index: Index::of(&split),
            rules: split,
        }
    }

    /// Whether a request is worth matching: some route protects its method, or it has a key.
    pub fn concerns(&self, method: &[u8], headers: &Headers) -> bool {
        find_method(&self.methods, method).is_some()
            || self.key_headers.iter().any(|name| headers.contains(name))
    }

    /// The most specific rule that takes the request, or else one that protects its path for
    /// another method. `target` is the raw `:path`.
    pub fn rule(&self, method: &[u8], host: &[u8], target: &[u8]) -> Option<&Rule> {
        let host = host_name(host);
        let (mut observer, mut other_method) = (None, None);
        for path in Path::views(target) {
            let candidates = match path {
                Path::Plain(plain) => self.index.candidates(plain),
                _ => (0..self.rules.len()).collect(),
            };
            for rule in candidates.into_iter().filter_map(|place| self.rules.get(place)) {
                if !rule.hosts.iter().any(|it| it.takes(host)) || !rule.takes_path(&path, target) {
                    continue;
                }
                if !rule.takes_method(method) {
                    other_method = other_method.or(rule.settings().and(Some(rule)));
                } else if rule.settings().is_some_and(|it| it.mode == Mode::Enforce) {
                    return Some(rule);
                } else if rule.template.is_spelled(split_target(target).0) {
                    return observer.or(Some(rule));
                } else {
                    observer = observer.or(Some(rule));
                }
            }
        }
        observer.or(other_method)
    }

    pub(crate) fn find(&self, method: &[u8], host: &[u8], target: &[u8]) -> Match {
        let Some(Rule { template, effect: Effect::Protect(settings), .. }) =
            self.rule(method, host, target)
        else {
            return Match::Unprotected;
        };
        let settings = Rc::clone(settings);
        let Some(method) = find_method(&settings.methods, method).cloned() else {
            return Match::OtherMethod(settings);
        };
        let endpoint = template.endpoint().unwrap_or_else(|| path::endpoint(target).into());
        let guessed = !template.is_everything() && path::is_too_involved(target);
        Match::Protected(Route { settings, method, template: template.clone(), endpoint, guessed })
    }
}
