//! Asks several servers in turn, so that a silent one does not hide those after it.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::StoreError;

/// Returns the first success. Each attempt starts when an earlier one fails, or `stagger` after the
/// one before it. If all fail, the error names each cause.
pub async fn first_of<T>(
    attempts: Vec<impl Future<Output = Result<T, StoreError>>>,
    stagger: Duration,
) -> Result<T, StoreError> {
    let (mut waiting, mut running) = (attempts.into_iter(), FuturesUnordered::new());
    let mut causes = Vec::new();
    loop {
        if let Some(attempt) = waiting.next() {
            running.push(attempt);
        }
        tokio::select! {
            biased;
            ended = running.next() => match ended {
                Some(Ok(success)) => return Ok(success),
                Some(Err(error)) if causes.contains(&error.detail) => {}
                Some(Err(error)) => causes.push(error.detail),
                None => return Err(StoreError::unavailable(causes.join("; "))),
            },
            () = tokio::time::sleep(stagger), if waiting.len() > 0 => {}
        }
    }
}
