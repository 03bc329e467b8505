//! Follows files that may change while a program runs.

use std::time::Duration;

const READ_INTERVAL: Duration = Duration::from_millis(500);

/// Calls `read` again and again, and gives `apply` each result that differs from the one before.
/// `initial` is what the program read at its start.
///
/// A change counts once two reads in a row show it, so a file that is half written is never used.
pub async fn follow<T: Clone + PartialEq + Send + 'static>(
    initial: T,
    read: impl Fn() -> anyhow::Result<T> + Clone + Send + 'static,
    mut apply: impl FnMut(anyhow::Result<T>),
) {
    let mut applied = Ok(initial);
    let mut last = applied.clone();
    loop {
        tokio::time::sleep(READ_INTERVAL).await;
        let Ok(found) = tokio::task::spawn_blocking(read.clone()).await else { continue };
        // Errors are compared as text, so that each is reported once.
        let found = found.map_err(|error| format!("{error:#}"));
        if found == last && found != applied {
            applied = found.clone();
            apply(found.clone().map_err(anyhow::Error::msg));
        }
        last = found;
    }
}
