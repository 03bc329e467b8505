//! The benchmark behind `make bench`. Progress goes to standard error, and the report, in Markdown,
//! to standard output. `docs/evidence.md` has the method.

mod backend;
mod chart;
mod client;
mod distance;
mod envoy;
mod footprint;
mod large_table;
mod load;
mod phase;
mod report;
mod samples;
mod site;
mod streams;
mod subject;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use crate::phase::{Phase, Trial, UNPROTECTED};
use crate::samples::{Rounds, Sample, median};
use crate::site::Site;

/// Measures the filter against no filter and against in-process middleware
#[derive(Parser)]
struct Options {
    /// The phases to run
    #[arg(long, value_delimiter = ',')]
    #[arg(
        default_value = "fresh,guard,replay,single,proxy,streams,open-loop,large-bodies,neighbour,hot-replay,distance,large-table"
    )]
    phases: Vec<Phase>,
    /// Measure only subjects whose name holds this text; may be repeated
    #[arg(long, value_name = "TEXT")]
    subject: Vec<String>,
    #[arg(long, default_value = "15")]
    rounds: NonZero<usize>,
    /// The length of one measurement. Short ones let the machine drift less within a round
    #[arg(long, default_value = "600")]
    millis: NonZero<u64>,
    /// Records in the large table
    #[arg(long, default_value = "5000000")]
    records: u64,
    /// Write the chart of the phase `fresh` here
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[arg(long, hide = true)]
    serve_backend: Option<u16>,
}

impl Options {
    fn trials(&self, phase: Phase) -> Vec<Trial> {
        let named = |trial: &Trial| {
            let name = trial.to_string().to_lowercase();
            self.subject.iter().any(|text| name.contains(&text.to_lowercase()))
        };
        let whole = self.subject.is_empty() || matches!(phase, Phase::LargeTable | Phase::Streams);
        phase.entries().into_iter().map(|entry| entry.0).filter(|it| whole || named(it)).collect()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::parse();
    if let Some(port) = options.serve_backend {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        return Ok(
            runtime.block_on(backend::serve(port, backend::routes().merge(streams::routes())))?
        );
    }
    let phases: BTreeSet<_> = options.phases.iter().copied().collect();
    if phases.contains(&Phase::OpenLoop) && !phases.contains(&Phase::Fresh) {
        return Err("the phase open-loop needs the phase fresh".into());
    }
    let trials = phases.iter().flat_map(|&phase| options.trials(phase));
    let subjects: BTreeSet<_> = trials.map(|it| it.subject).collect();
    if subjects.is_empty() {
        return Err("no subject of these phases has such a name".into());
    }
    let site = Site::start(&Vec::from_iter(subjects));
    eprintln!("Envoy is process {}", site.envoy.process.pid());

    let mut results = BTreeMap::new();
    let mut sections = Vec::new();
    for phase in phases {
        eprintln!("{}", phase.title());
        let (rounds, text) = run(&site, &options, phase, results.get(&Phase::Fresh));
        sections.push(text);
        results.insert(phase, rounds);
    }
    println!("{}\n{}", report::ratios(&results), sections.join("\n"));
    if let Some((path, fresh)) = options.chart.zip(results.get(&Phase::Fresh)) {
        std::fs::write(path, chart::draw(Phase::Fresh.title(), fresh))?;
    }
    Ok(())
}

/// Returns a phase's samples and its section of the report.
fn run(site: &Site, options: &Options, phase: Phase, fresh: Option<&Rounds>) -> (Rounds, String) {
    let count = options.rounds.get().div_ceil(phase.stretch() as usize);
    let duration = Duration::from_millis(options.millis.get()) * phase.stretch();
    if phase == Phase::LargeTable {
        let (rounds, note) = large_table::measure(site, options.records, count, duration);
        let text = format!("{}\n{note}\n", report::phase(phase, &rounds));
        return (rounds, text);
    }
    if phase == Phase::Streams {
        return (Rounds(Vec::new()), streams::measure(site, options.rounds.get()));
    }
    let mut keys = BTreeMap::new();
    let rounds = Rounds::run(count, &options.trials(phase), |mut trial| {
        let peaks =
            fresh.filter(|_| phase == Phase::OpenLoop).and_then(|it| it.of(&trial.to_string()));
        trial.load.rate = peaks.map(|peaks| median(peaks, |it| it.throughput) / 2.0);
        let subject = trial.subject;
        let before = site.executions(subject);
        let sample = Sample::take(site, trial, duration);
        if let Some(store) = subject.store().filter(|_| trial.load.path != UNPROTECTED) {
            *keys.entry(store).or_default() += site.executions(subject) - before;
        }
        sample
    });
    let mut text = report::phase(phase, &rounds);
    if phase == Phase::Fresh {
        let sizes = footprint::measure(site, &keys).into_iter();
        let rows = sizes.map(|(name, size)| vec![name, size]);
        text += &format!("\n{}", report::table(&["After this phase", "Size"], rows));
    }
    (rounds, text)
}
