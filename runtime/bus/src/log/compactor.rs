//! Compacts the logs of closed runs, a few at a time.

use std::sync::Arc;

use runbus_store::{Compaction, Store, StoreError, Write};

use super::{LogReader, LogWriter, commit_upkeep, in_spare_time};
use crate::telemetry::Telemetry;

/// A commit has about this many runs and events at most, and holds up others for milliseconds.
const RUNS_PER_STEP: u32 = 64;
const EVENTS_PER_STEP: u64 = 2048;
/// About the bytes that take as long to write as compacting one short run does.
const RUN_BYTES: usize = 2 << 10;

/// Compacts every run that is closed, for as long as it is polled on a Tokio runtime.
pub(crate) async fn keep_compacting(
    reader: LogReader,
    writer: LogWriter,
    telemetry: Arc<Telemetry>,
) {
    let step = async || {
        let max_runs = RUNS_PER_STEP.min((writer.upkeep_bytes() / RUN_BYTES) as u32);
        let reading = reader.read_for_hub(move |store| read_step(store, max_runs));
        let Step { compactions, has_more } = reading.await?;
        if !compactions.is_empty() {
            let runs = compactions.iter().filter(|compaction| compaction.is_last()).count();
            let giving_up = compactions.iter().map(|step| Compaction::giving_up(&step.found));
            let giving_up = Write::Compact(giving_up.collect());
            match commit_upkeep(&reader, &writer, Write::Compact(compactions)).await {
                // These runs must not keep all later ones from being compacted.
                Err(error) if error.is_refused_by_store() => {
                    commit_upkeep(&reader, &writer, giving_up).await?
                }
                written => written?,
            }
            telemetry.runs_compacted(runs);
        }
        Ok(has_more)
    };
    in_spare_time(&writer, step).await;
}

struct Step {
    compactions: Vec<Compaction>,
    has_more: bool,
}

fn read_step(store: &dyn Store, max_runs: u32) -> Result<Step, StoreError> {
    let uncompacted = store.uncompacted(max_runs)?;
    let mut compactions = Vec::new();
    let mut events = 0;
    for found in &uncompacted {
        compactions.push(match store.compaction(found) {
            Ok(compaction) => compaction,
            Err(error) if error.is_transient() => return Err(error),
            // One damaged run must not keep all later ones from being compacted.
            Err(error) => {
                tracing::warn!(run = %found.run.id, %error, "a run's log could not be compacted");
                Compaction::giving_up(found)
            }
        });
        events += found.last_seq - found.after;
        if events >= EVENTS_PER_STEP {
            break;
        }
    }
    let has_more = events >= EVENTS_PER_STEP
        || uncompacted.len() == max_runs as usize
        || !compactions.iter().all(Compaction::is_last);
    Ok(Step { compactions, has_more })
}
