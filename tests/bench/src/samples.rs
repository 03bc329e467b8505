//! One measurement of one subject, and medians over the rounds of a phase.

use std::fmt::Display;
use std::sync::Barrier;
use std::time::Duration;

use crate::load::{Clients, Load, Tally};
use crate::phase::Trial;
use crate::site::{Parts, Site};
use crate::usage;

#[cfg(test)]
mod tests;

#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// Correct answers a second.
    pub throughput: f64,
    pub correct: u64,
    pub wrong: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// Microseconds of CPU for each correct answer: Envoy, the ledger, the database, the backend.
    pub cpu: [f64; 4],
    /// Correct answers a second to the clients beside, whose work is in `cpu` too.
    pub beside: f64,
}

#[derive(Clone, Copy)]
pub enum Figure {
    Throughput,
    Median,
    EnvoyCpu,
}

impl Figure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Throughput => "Answers/s",
            Self::Median => "p50",
            Self::EnvoyCpu => "Envoy's CPU",
        }
    }

    fn of(self, sample: &Sample) -> f64 {
        match self {
            Self::Throughput => sample.throughput,
            Self::Median => sample.p50_ms,
            Self::EnvoyCpu => sample.cpu[0],
        }
    }
}

impl Sample {
    /// Warms the subject up, measures it, and checks its answers against its handler's own count.
    pub fn take(site: &Site, trial: Trial, duration: Duration) -> Self {
        let Trial { subject, load, .. } = trial;
        let Parts { envoy, ledger, database, backend } = site.parts(subject);
        let pids = [Some(envoy), ledger, database, Some(backend)];
        let cpu = || pids.map(|pid| pid.map(usage::cpu).unwrap_or_default().as_secs_f64() * 1e6);

        // The counts are read while every client rests.
        let (port, loads) = (site.envoy.ports[&subject], [Some(load), trial.beside]);
        let rest = &Barrier::new(1 + loads.iter().flatten().count());
        let drive = move |load: Load| {
            let mut clients = Clients::connect(port, load);
            // One pass of a crowd takes seconds, and needs no warming.
            let wrong = if load.connections > 64 { 0 } else { clients.run(duration / 4).wrong };
            rest.wait();
            rest.wait();
            let tally = clients.run(duration);
            Tally { wrong: tally.wrong + wrong, ..tally }
        };
        let (executed_before, cpu_before, [mut tally, beside]) = std::thread::scope(|scope| {
            let threads = loads.map(|load| load.map(|load| scope.spawn(move || drive(load))));
            rest.wait();
            let before = (site.executions(subject), cpu());
            rest.wait();
            (
                before.0,
                before.1,
                threads.map(|it| it.map(|it| it.join().unwrap()).unwrap_or_default()),
            )
        });
        let (cpu_after, executed) = (cpu(), site.executions(subject) - executed_before);

        let (correct, wrong) = (tally.latencies.len() as u64, tally.wrong + beside.wrong);
        assert!(correct > 0, "{subject} gave no correct answer");
        let fresh = loads
            .iter()
            .zip([&tally, &beside])
            .filter(|(load, _)| load.is_some_and(|it| it.replayed == 0));
        let due: u64 = fresh.map(|(_, tally)| tally.latencies.len() as u64).sum();
        assert!(
            (due..=due + wrong).contains(&executed),
            "{subject} ran {executed} times for {correct} correct and {wrong} wrong answers"
        );
        tally.latencies.sort();
        let percentile = |p: u64| tally.latencies[(correct * p / 100) as usize].as_secs_f64() * 1e3;
        Self {
            throughput: correct as f64 / tally.elapsed.as_secs_f64(),
            correct,
            wrong,
            p50_ms: percentile(50),
            p99_ms: percentile(99),
            cpu: std::array::from_fn(|part| (cpu_after[part] - cpu_before[part]) / correct as f64),
            beside: trial
                .beside
                .map_or(0.0, |_| beside.latencies.len() as f64 / beside.elapsed.as_secs_f64()),
        }
    }
}

/// Each trial's name, and its samples in the order of the rounds.
pub struct Rounds(pub Vec<(String, Vec<Sample>)>);

/// A ratio's median over the rounds, and its range.
#[derive(Debug, PartialEq)]
pub struct Ratio {
    pub median: f64,
    pub lowest: f64,
    pub highest: f64,
}

impl Rounds {
    /// Every round measures every subject, so a slow spell of the machine slows them all. The order
    /// turns round each time, so none always inherits the same neighbour's background work.
    pub fn run<T: Display + Copy>(
        rounds: usize,
        trials: &[T],
        mut take: impl FnMut(T) -> Sample,
    ) -> Self {
        let mut all: Vec<_> = trials.iter().map(|it| (it.to_string(), Vec::new())).collect();
        let mut order: Vec<_> = trials.iter().enumerate().collect();
        for round in 1..=rounds {
            for &(index, &trial) in &order {
                let sample = take(trial);
                eprintln!("  round {round}: {trial}: {:.0} a second", sample.throughput);
                all[index].1.push(sample);
            }
            order.reverse();
        }
        Self(all)
    }

    pub fn of(&self, name: &str) -> Option<&[Sample]> {
        self.0.iter().find(|(it, _)| it == name).map(|(_, samples)| &samples[..])
    }

    /// Figures are divided within each round, never across rounds.
    pub fn ratio(&self, name: &str, figure: Figure, base: &str) -> Option<Ratio> {
        let pairs = self.of(name)?.iter().zip(self.of(base)?);
        Ratio::of(pairs.map(|(ours, base)| figure.of(ours) / figure.of(base)).collect())
    }
}

impl Ratio {
    pub fn of(ratios: Vec<f64>) -> Option<Self> {
        Some(Self {
            lowest: ratios.iter().copied().reduce(f64::min)?,
            highest: ratios.iter().copied().reduce(f64::max)?,
            median: middle(ratios),
        })
    }
}

impl Display for Ratio {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "**{:.2}×** ({:.2} to {:.2})", self.median, self.lowest, self.highest)
    }
}

pub fn median(samples: &[Sample], figure: impl Fn(&Sample) -> f64) -> f64 {
    middle(samples.iter().map(figure).collect())
}

fn middle(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}
