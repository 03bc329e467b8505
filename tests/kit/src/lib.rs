//! Real things for tests to run against, all on loopback. Nothing started here outlives the test
//! process, and every failure is a panic that says what was expected.

mod patroni;
mod pgbouncer;
mod pki;
mod port;
mod postgres;
mod process;
mod redis;
mod relay;
mod scratch;
#[cfg(test)]
mod tests;
mod wait;
mod watchdog;

pub use patroni::Patroni;
pub use pgbouncer::PgBouncer;
pub use pki::{Identity, Pki};
pub use port::free_port;
pub use postgres::Postgres;
pub use process::Process;
pub use redis::{Redis, RedisCluster, RedisSentinel};
pub use relay::Relay;
pub use rustix::process::Signal;
pub use scratch::Scratch;
pub use wait::{DEADLINE, wait_for};

/// Makes a panic in any thread end the program, whose other threads would otherwise go on waiting
/// for that one. It is for a program's `main`, and not for tests, which share a process.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
}
