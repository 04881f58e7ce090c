//! Picking up a run whose actor is gone, after a restart or a panic, from what is durable.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::{Ending, History, Pipeline, RunInput};
use tokio::sync::oneshot;

use super::{Pending, Recorder, Run, RunActor, failure};
use crate::core::Core;
use crate::error::HubError;
use crate::record::{RunRecord, RunStatus};
use crate::store::{Attachment, RunKey, RunSelector, Store, StoreError};
use crate::supervisor::Readmit;

const REPLAY_BYTES: usize = 4 << 20;

/// Takes over every run that the last process left open. A published run carries on; one whose
/// agent was attached to that process is ended.
pub(crate) async fn recover_all(core: &Arc<Core>) -> Result<(), HubError> {
    let mut ending = Vec::new();
    for record in core.read(|store| store.open_runs()).await? {
        // One damaged run must not keep all the others from being served. The cause has been logged.
        let Ok(recorder) = rebuild(core, &record).await else { continue };
        let (run, drain) = Run::new(core, &record, None);
        if run.is_published() {
            let slot = core.supervisor.send(Readmit(run.key.thread.tenant.clone())).await.ok();
            RunActor::spawn(core, &run, drain, recorder, slot);
            core.registry.add(&run);
        } else {
            close(
                core,
                &run,
                recorder,
                failure("hub_restarted", "the hub was restarted while the agent was running"),
            );
            ending.push(run);
        }
    }
    futures::future::try_join_all(ending.iter().map(|run| run.feed.closed())).await?;
    Ok(())
}

/// Ends a run whose actor panicked. What that actor had not handed to the log writer was never shown.
pub(crate) async fn end_lost(core: &Arc<Core>, run: &Arc<Run>) -> Result<(), HubError> {
    let (durable, is_durable) = oneshot::channel();
    let replies: Vec<Box<dyn FnOnce() + Send>> = vec![Box::new(move || _ = durable.send(()))];
    core.writer.append(run, Box::new(Pending { replies, ..Pending::default() }));
    is_durable.await.map_err(|_| core.unavailable())?;

    let key = run.key.clone();
    let record = core
        .read(move |store| store.run(&key.thread, RunSelector::Id(&key.id.to_string())))
        .await?;
    if let Some(record) = record.filter(|record| record.ended_at.is_none()) {
        close(
            core,
            run,
            rebuild(core, &record).await?,
            failure("internal_error", "the hub failed while handling this run"),
        );
    }
    Ok(())
}

fn close(core: &Core, run: &Arc<Run>, mut recorder: Recorder, ending: Ending) {
    recorder.pipeline.end(ending);
    let mut pending = Box::default();
    recorder.flush(&mut pending, Timestamp::now());
    core.writer.append(run, pending);
}

async fn rebuild(core: &Arc<Core>, record: &RunRecord) -> Result<Recorder, HubError> {
    let (shared, record) = (core.clone(), record.clone());
    core.read(move |store| {
        let (pipeline, answers) = replay(&shared, store, &record).map_err(|error| {
            StoreError::new(format!("run {} cannot be recovered: {error:?}", record.id))
        })?;
        Ok::<_, StoreError>(Recorder::new(pipeline, &record, answers, shared.limits.max_findings))
    })
    .await
}

fn replay(
    core: &Core,
    store: &dyn Store,
    record: &RunRecord,
) -> Result<(Pipeline, Vec<String>), HubError> {
    let key = RunKey::from(record);
    let mut baseline = core.transcript(store, &key.thread)?;
    let mut answers = Vec::new();
    if let Some(input) = store.attachment(&key, Attachment::Input)? {
        let mut input = RunInput::parse(input.as_bytes(), "", &runbus_protocol::Limits::LOOSEST)?;
        baseline = baseline.continue_with(&mut input, History::Replace)?;
        // Whether an agent that had begun acted on its answers is not known, so they stay used.
        if record.status == RunStatus::Queued {
            answers = input.answered_interrupts();
        }
    }
    let mut pipeline = core.pipeline(record, None, baseline);
    if let Some(checkpoint) = store.attachment(&key, Attachment::Checkpoint)? {
        pipeline.restore_checkpoint(&checkpoint);
    }
    while pipeline.last_seq() < record.last_seq {
        let batches = store.read(&key, pipeline.last_seq(), REPLAY_BYTES)?;
        if batches.is_empty() {
            return Err(StoreError::new(format!(
                "its events after {} are missing",
                pipeline.last_seq()
            ))
            .into());
        }
        for batch in batches {
            pipeline.replay(&batch.frames.after(pipeline.last_seq()))?;
        }
    }
    pipeline
        .restore_carry(store.attachment(&key, Attachment::Carry)?.as_deref(), record.next_offset)?;
    Ok((pipeline, answers))
}
