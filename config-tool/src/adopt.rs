//! `adopt`: puts the filter after the router of a user's Envoy, and changes nothing else.
//!
//! Invariant: every change is in the list of edits, which quotes names and no other value.

mod backend;
mod callers;
mod ledger;
mod listener;
mod notes;
mod obstacles;
mod paths;
mod pieces;
mod plan;
mod program_size;
mod remarks;
mod resets;
mod routes;
mod settings;
mod stand_in;
mod stats;

use std::fmt::Display;

use self::callers::Callers;
pub use self::ledger::Address;
use self::pieces::Pieces;
use self::plan::Plan;
use self::remarks::{Remarks, remark};
use self::settings::Settings;
pub use self::settings::with_clusters;
use crate::Failure;
use crate::document::{At, Document, Node, Place, quoted};
use crate::proxy::{Proxy, Resource};

pub struct Options {
    /// The filter's JSON.
    pub settings: Vec<u8>,
    pub ledger: Address,
    pub module: String,
    /// Empty for every backend that gets a protected request.
    pub clusters: Vec<String>,
}

pub struct Adopted {
    /// The text of each file, in the order in which they were given.
    pub texts: Vec<String>,
    pub edits: Vec<String>,
    /// What will not be quite as it was.
    pub notes: Vec<String>,
    /// How the filter will tell callers apart, and why.
    pub callers: Vec<String>,
}

/// The configuration as it is being changed.
struct Draft {
    root: Node,
    edits: Vec<String>,
    notes: Remarks,
}

/// `unreadable` words what is wrong with the file itself.
pub fn run(
    document: &Document,
    options: &Options,
    unreadable: impl Fn(&str) -> Failure,
) -> Result<Adopted, Failure> {
    let proxy = Proxy::read(document).map_err(|cause| unreadable(&cause))?;
    let Some(bootstrap) = &proxy.bootstrap else {
        return Err(unreadable(
            "is not a bootstrap file; give the file that Envoy starts with, and after it any files \
             of listeners, routes or clusters that it names",
        ));
    };
    let settings = Settings::read(&options.settings, ledger::name(&proxy))?;
    let plan = Plan::of(&proxy, &settings, &options.clusters)?;
    let mistakes = obstacles::unprotected_grpc(&plan, &options.clusters);
    if !mistakes.is_empty() {
        return Err(Failure::Mistakes(mistakes));
    }
    let callers = Callers::of(&plan);
    let pieces = Pieces::new(&plan, &callers, options);
    let causes = obstacles::find(&plan, &options.ledger);
    if !causes.is_empty() {
        return Err(Failure::Refused { causes, pieces: pieces.by_hand() });
    }
    if plan.backends.is_empty() {
        return Err(Failure::Cannot(
            "no route brings a cluster a request that the settings protect; list the paths as the \
             backend sees them, after any rewrite"
                .into(),
        ));
    }

    let mut draft =
        Draft { root: document.root.clone(), edits: Vec::new(), notes: Remarks::default() };
    routes::copy(&plan, &pieces, &mut draft);
    listener::limit_streams(&plan, &mut draft);
    for (field, name) in &callers.payloads {
        draft.set(field, (*name).into());
        draft.tell(field, "gave this provider a `payload_in_metadata`, for the filter to read");
    }
    for name in plan.new_backends() {
        backend::prepare(&proxy.clusters[name], &pieces, &mut draft);
    }
    ledger::provide(&plan, &options.ledger, &pieces, &mut draft);
    for backend in plan.backends.keys() {
        stand_in::provide(&plan, backend, &pieces, &mut draft);
    }
    let extensions = bootstrap.get("bootstrap_extensions");
    if !extensions.items().iter().any(|it| it.get("typed_config").typed().0 == "InternalListener") {
        draft.append(&extensions, pieces.extension(), "which that listener needs");
    }
    stats::label(bootstrap, &pieces, &mut draft);
    notes::add(&plan, &pieces, &mut draft);

    if document.merge_key.is_some() {
        draft.edits.push("wrote out the merge keys, which Envoy does not take".into());
    }
    let written = document.write(&draft.root).map_err(|cause| unreadable(&cause))?;
    if written.iter().any(|file| !file.keeps_layout) {
        draft.edits.push("wrote the file anew, without its comments, anchors and layout".into());
    }
    Ok(Adopted {
        texts: written.into_iter().map(|file| file.text).collect(),
        edits: draft.edits,
        notes: draft.notes.finish(),
        callers: callers.explanation.clone(),
    })
}

impl Draft {
    fn tell(&mut self, at: &At<'_>, edit: impl Display) {
        self.edits.push(remark(at, edit));
    }

    fn note(&mut self, at: &At<'_>, note: impl Display) {
        self.notes.add(at, note);
    }

    /// Returns whether that was a change.
    fn set(&mut self, at: &At<'_>, value: Node) -> bool {
        let changes = *at.node != value;
        if changes {
            *at.within(&mut self.root) = value;
        }
        changes
    }

    fn append(&mut self, list: &At<'_>, item: Node, why: &str) {
        let name = quoted(At::root(&item).get("name").text());
        self.edits.push(format!("added {name} to `{list}`, {why}"));
        list.within(&mut self.root).list().push(item);
    }

    /// Adds a listener or a cluster to the file of its kind if there is one, or to the bootstrap.
    fn add(&mut self, proxy: &Proxy<'_>, kind: Resource, mut item: Node, why: &str) {
        if let Some(file) = proxy.file_of(kind) {
            item.prepend("@type", kind.type_url().into());
            self.append(&file.get("resources"), item, why);
        } else if let Some(bootstrap) = &proxy.bootstrap {
            self.append(&bootstrap.get(kind.static_list()), item, why);
        }
    }
}
