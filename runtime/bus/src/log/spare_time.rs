//! Paces and commits work that nobody waits for, so that it leaves most of the time to runs.

use std::time::{Duration, Instant};

use runbus_store::Write;

use super::{LogReader, LogWriter};
use crate::error::HubError;

/// After a step, the work rests this many times as long as the step took.
const REST_FACTOR: u32 = 15;
const IDLE_PAUSE: Duration = Duration::from_secs(1);

/// Repeats `step` until the hub stops. A step says whether there may be more to do, and one that
/// has failed is tried again. This must be polled on a Tokio runtime.
pub(crate) async fn in_spare_time(
    writer: &LogWriter,
    step: impl AsyncFn() -> Result<bool, HubError>,
) {
    let mut pause = IDLE_PAUSE;
    while !writer.is_draining() {
        tokio::time::sleep(pause).await;
        let began = Instant::now();
        let has_more = step().await.unwrap_or(false);
        pause = began.elapsed() * REST_FACTOR;
        if !has_more {
            pause = pause.max(IDLE_PAUSE);
        }
    }
}

/// Commits a step of indexing or compacting. That takes milliseconds, so it is not done on the
/// writer's OS thread, where every run would wait for it.
pub(crate) async fn commit_upkeep(
    reader: &LogReader,
    writer: &LogWriter,
    write: Write,
) -> Result<(), HubError> {
    writer.check_accepts_writes()?;
    let committing = reader.read(move |store| Ok::<_, HubError>(store.commit_upkeep(&write)));
    committing.await?.map_err(|error| {
        tracing::warn!(%error, "a step of indexing or compacting could not be stored");
        // If that has broken the store, the writer finds out now and reopens it.
        writer.check_lease();
        error.into()
    })
}
