//! `doctor` finds what in a proxy's configuration would break the promise, or block keys needlessly.
//!
//! Invariant: a finding quotes names, such as those of clusters, routes and headers, and no other value.

mod around;
mod behind;
mod chain;
mod codes;
mod copies;
mod credential;
mod fit;
mod instance;
mod mesh;
mod setup;
mod skipped;
mod stand_in;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use serde::Serialize;

use self::codes::{Code, Level};
use self::instance::Instance;
use self::mesh::Mesh;
pub use self::mesh::{Values, examine_with_values};
use crate::document::{At, Document};
use crate::proxy::Proxy;

#[derive(Default, Serialize)]
pub struct Report {
    instances: Vec<InstanceSummary>,
    findings: Vec<Finding>,
    /// The code, path and detail of each finding, so that none is reported twice.
    #[serde(skip)]
    reported: HashSet<(&'static str, String, String)>,
}

#[derive(Serialize)]
struct InstanceSummary {
    placement: &'static str,
    path: String,
    line: usize,
}

#[derive(Serialize)]
struct Finding {
    #[serde(flatten)]
    code: Code,
    path: String,
    line: usize,
    detail: String,
}

pub fn examine(document: &Document) -> Result<Report, String> {
    let proxy = Proxy::read(document)?;
    let mut report = Report::default();
    let mesh = Mesh::of(document);
    let instances = Instance::all(&proxy, &mut report);
    setup::check_file(document, &proxy, &instances, &mut report);
    copies::check(&proxy, &mut report);
    around::check(&instances, &mut report);
    for instance in &instances {
        let entry = &instance.filter().entry;
        let (placement, path, line) = (instance.placement(), entry.to_string(), entry.line());
        report.instances.push(InstanceSummary { placement, path, line });
        setup::check(instance, &mut report);
        chain::check(instance, &instances, &mut report);
        if mesh.is_none() || !mesh::calls_the_chosen_cluster(instance) {
            for front in &instance.fronts {
                skipped::check(instance, front, &mut report);
            }
        }
        credential::check(instance, &mut report);
        stand_in::check(instance, &mut report);
        behind::check(instance, &mut report);
        fit::check(instance, &mut report);
        if let Some(mesh) = &mesh {
            mesh.check(instance, &mut report);
        }
    }
    if mesh.is_some() {
        mesh::advise(&proxy, &mut report);
    }
    report.findings.sort_by_key(|finding| (finding.code.level, finding.line));
    Ok(report)
}

impl Report {
    fn add(&mut self, code: &'static Code, at: &At<'_>, detail: impl Into<String>) {
        let (path, detail) = (at.to_string(), detail.into());
        if self.reported.insert((code.code, path.clone(), detail.clone())) {
            self.findings.push(Finding { code: *code, path, line: at.line(), detail });
        }
    }

    pub fn errors(&self) -> usize {
        self.findings.iter().filter(|finding| finding.code.level == Level::Error).count()
    }

    /// Returns each error as one line.
    pub fn error_lines(&self) -> impl Iterator<Item = String> {
        let errors = self.findings.iter().filter(|finding| finding.code.level == Level::Error);
        errors.map(|Finding { code, detail, .. }| {
            format!("error {}: {detail}. {}", code.code, code.fix)
        })
    }

    /// Returns the tally, and the code of each kind of finding.
    pub fn summary(&self) -> String {
        let codes: BTreeSet<_> = self.findings.iter().map(|it| it.code.code).collect();
        if codes.is_empty() {
            return self.tally();
        }
        format!("{}: {}", self.tally(), Vec::from_iter(codes).join(", "))
    }

    /// Counts the errors and the warnings, as in `1 error, 2 warnings`.
    fn tally(&self) -> String {
        let count = |count, word| format!("{count} {word}{}", if count == 1 { "" } else { "s" });
        let errors = self.errors();
        format!("{}, {}", count(errors, "error"), count(self.findings.len() - errors, "warning"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for InstanceSummary { placement, path, line } in &self.instances {
            match line {
                // A filter that `--values` has added has no line in the dump.
                0 => writeln!(f, "filter, {placement}: would be at {path}")?,
                _ => writeln!(f, "filter, {placement}: {path} (line {line})")?,
            }
        }
        for Finding { code, path, line, detail } in &self.findings {
            let level = if code.level == Level::Error { "error" } else { "warning" };
            writeln!(f, "\n{level} {}: {detail}", code.code)?;
            if !path.is_empty() && *line > 0 {
                writeln!(f, "  at    {path} (line {line})")?;
            }
            writeln!(f, "  harm  {}\n  fix   {}", code.harm, code.fix)?;
        }
        write!(f, "\n{}", self.tally())
    }
}
