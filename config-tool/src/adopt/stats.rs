//! The tags that give the filter's stats the names and labels that the dashboard reads.
//!
//! Invariant: each pattern matches only the filter's own stats, so all others stay as they were.

use super::Draft;
use super::pieces::{Pieces, STATS_TAGS};
use crate::document::{At, Place};

pub fn label(bootstrap: &At<'_>, pieces: &Pieces<'_>, draft: &mut Draft) {
    let list = bootstrap.get(STATS_TAGS);
    let present = list.items();
    let mut missing = pieces.stats_tags();
    missing.retain(|tag| {
        let pattern = At::root(tag).get("regex").text();
        !present.iter().any(|it| it.get("regex").text() == pattern)
    });
    if missing.is_empty() {
        return;
    }
    // Of two tags with one name Envoy takes the first that matches, and a file may well have a
    // `namespace` of its own.
    list.within(&mut draft.root).list().splice(0..0, missing);
    draft.edits.push(format!("added tags to `{list}`, which label the filter's stats by route"));
}
