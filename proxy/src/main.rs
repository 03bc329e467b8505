//! `idempotency-proxy`: a second host for the engine, as a reverse proxy before one service.
//!
//! It holds no rule about records. A connection goes to a [`worker`] thread, each of its requests
//! to [`exchange`], and whatever the engine asks for is carried out by a [`driver`].
//!
//! A panic would cut off requests that are running, so nothing here may panic.
#![deny(clippy::expect_used, clippy::panic, clippy::unreachable, clippy::unwrap_used)]

mod admin;
mod body;
mod calls;
mod client;
mod config;
mod connection;
mod driver;
mod exchange;
mod flags;
mod hop;
mod jwt;
mod logging;
mod message;
mod metrics;
mod pass;
mod peer;
mod server;
mod socket;
mod worker;

use std::process::ExitCode;

use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

/// A request makes many small allocations, which the system's allocator serves more slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run() -> anyhow::Result<()> {
    let flags = flags::Flags::read();
    let runtime = new_runtime()?;
    let result = runtime.block_on(server::run(flags));
    // What is still running has been given up, and must not keep the process from ending.
    std::mem::forget(runtime);
    result
}

/// Each thread has a runtime of its own, because an engine cannot move between threads.
fn new_runtime() -> std::io::Result<LocalRuntime> {
    Builder::new_current_thread().enable_all().build_local(LocalOptions::default())
}
