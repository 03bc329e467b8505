//! Runs real Envoys or proxies, ledgers and a store under load on loopback, and checks what becomes of them.
//! `make chaos` and `make soak` start it. It exits with an error if a check fails.

mod audit;
mod backend;
mod clients;
mod differential;
mod failover;
mod faults;
mod history;
mod host;
mod run;
mod site;
mod soak;
mod store;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Crash, pause, cut off and reload every part, and audit what ran against what clients saw
    Faults(run::Options),
    /// Send the same traffic through a file before and after `adopt`, and compare what fails
    Differential(differential::Options),
    /// Replace the store's primary again and again, and audit the same
    Failover(failover::Options),
    /// Check that Envoy's memory stays flat
    Soak(soak::Options),
}

/// Ends a run that would not end by itself. The test kit then stops all that it started.
fn limit_time(minutes: u64) {
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_secs(60 * minutes));
        eprintln!("FAILED: still running after {minutes} minutes");
        std::process::exit(1);
    });
}

fn main() -> ExitCode {
    testkit::exit_on_panic();
    let passed = match Command::parse() {
        Command::Faults(options) => run::run(&options),
        Command::Differential(options) => differential::run(&options),
        Command::Failover(options) => failover::run(&options),
        Command::Soak(options) => soak::run(&options),
    };
    println!("{}", if passed { "passed" } else { "FAILED" });
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
