//! The results as Markdown tables.

use std::collections::BTreeMap;

use crate::phase::{Entry, Phase};
use crate::samples::{Rounds, median};

pub fn ratios(results: &BTreeMap<Phase, Rounds>) -> String {
    let rows = results.iter().flat_map(|(phase, rounds)| {
        phase.entries().into_iter().filter_map(|Entry(trial, comparison)| {
            let ((figure, base), name) = (comparison?, trial.to_string());
            let ratio = rounds.ratio(&name, figure, &base)?.to_string();
            Some(vec![phase.title().into(), name, base, figure.name().into(), ratio])
        })
    });
    table(&["Load", "Subject", "Against", "Figure", "Ratio"], rows)
}

pub fn phase(phase: Phase, rounds: &Rounds) -> String {
    let has_neighbours = phase.entries().iter().any(|Entry(trial, _)| trial.beside.is_some());
    let rows = rounds.0.iter().map(|(name, samples)| {
        let whole =
            |figure: f64| if figure == 0.0 { String::new() } else { format!("{figure:.0}") };
        let mut row = vec![
            name.clone(),
            whole(median(samples, |it| it.throughput)),
            format!("{:.2}", median(samples, |it| it.p50_ms)),
            format!("{:.2}", median(samples, |it| it.p99_ms)),
        ];
        if has_neighbours {
            row.push(whole(median(samples, |it| it.beside)));
        } else {
            row.extend((0..4).map(|part| whole(median(samples, |it| it.cpu[part]))));
        }
        row.push(samples.iter().map(|it| it.wrong).sum::<u64>().to_string());
        row
    });
    let cpu = ["Envoy µs", "Ledger or proxy µs", "Store µs", "Backend µs"];
    let more: &[_] = if has_neighbours { &["The others' answers/s"] } else { &cpu };
    let head = [&["Subject", "Answers/s", "p50 ms", "p99 ms"], more, &["Wrong"]].concat();
    format!("### {}\n\n{}", phase.title(), table(&head, rows))
}

pub fn table(head: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", head.join(" | "), "---|".repeat(head.len()))
}
