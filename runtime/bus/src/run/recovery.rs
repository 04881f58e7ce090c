//! Picking up a run whose actor is gone, after a restart or a panic, from what is durable.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::sse::{self, Frames};
use runbus_protocol::{Continuation, Ending, Limits, RunInput, Starter};
use tokio::sync::oneshot;

use super::{Begin, Drain, Pending, Recorder, Run, RunActor, failure};
use crate::agent::AgentSpec;
use crate::caller::Caller;
use crate::core::Core;
use crate::courier;
use crate::error::HubError;
use crate::hub::Prepared;
use crate::supervisor::Readmit;
use runbus_store::{Attachment, RunKey, RunSelector, Store, StoreError};
use runbus_store::{RunRecord, RunStatus};

const REPLAY_BYTES: usize = 4 << 20;

/// What is durable of a run, made live again.
struct Rebuilt {
    recorder: Recorder,
    /// The input, if an agent that calls back has not been seen to get it.
    undelivered: Option<RunInput>,
}

/// Takes over runs that another process left open. A published run carries on; one whose
/// agent was attached to that process is ended, and so is one that is damaged.
pub(crate) async fn recover(
    core: &Arc<Core>,
    open: Vec<RunRecord>,
    term: u64,
) -> Result<(), HubError> {
    let mut ending = Vec::new();
    let taking_over = async {
        for record in open {
            let spec = calling_back(core, &record);
            let rebuilt = rebuild(core, &record, spec.clone()).await?;
            let (run, drain) = Run::new(core, &record, spec, term);
            match rebuilt {
                Some(rebuilt) if record.agent.is_none() || run.spec.is_some() => {
                    carry_on(core, &record, &run, drain, rebuilt).await;
                }
                rebuilt => {
                    let restarted = failure(
                        "hub_restarted",
                        "the hub was restarted while the agent was running",
                    );
                    close(core, &record, &run, rebuilt, restarted);
                    ending.push(run);
                }
            }
        }
        Ok(())
    };
    // A failure must not leave an ending in flight, since the next attempt would write another.
    let taken_over = taking_over.await;
    let ended = futures::future::join_all(ending.iter().map(|run| run.feed.closed())).await;
    ended.into_iter().chain([taken_over]).collect()
}

/// The settings of the run's agent, if that has begun the run and still calls back.
fn calling_back(core: &Core, record: &RunRecord) -> Option<Arc<AgentSpec>> {
    let spec = core.agents.read().get(record.agent.as_deref()?)?.clone();
    (record.calls_back && record.status != RunStatus::Queued && spec.agent.calls_back().is_some())
        .then_some(spec)
}

async fn carry_on(
    core: &Arc<Core>,
    record: &RunRecord,
    run: &Arc<Run>,
    drain: Drain,
    rebuilt: Rebuilt,
) {
    let tenant = run.key.thread.tenant.clone();
    let slot = core.supervisor.send(Readmit(record.into())).await.ok();
    let taken = Timestamp::now().duration_since(record.created_at);
    run.progress.lock().taken_before = taken.try_into().unwrap_or_default();
    if core.store.cluster().is_some() {
        // Its viewers have yet to be heard of.
        run.feed.note_remote_viewer();
    }
    RunActor::spawn(core, core.run_threads.next(), run, drain, rebuilt.recorder, slot);
    core.registry.add(run);
    if let Some((input, spec)) = rebuilt.undelivered.zip(run.spec.as_ref()) {
        let caller = Caller { tenant, user: record.user.as_deref().map(Into::into) };
        run.tell(Begin {
            agent: spec.agent.clone(),
            prepared: None,
            input,
            caller,
            headers: Vec::new(),
        });
    }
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
        let rebuilt = rebuild(core, &record, run.spec.clone()).await?;
        let lost = failure("internal_error", "the hub failed while handling this run");
        close(core, &record, run, rebuilt, lost);
    }
    Ok(())
}

fn close(
    core: &Arc<Core>,
    record: &RunRecord,
    run: &Arc<Run>,
    rebuilt: Option<Rebuilt>,
    ending: Ending,
) {
    let Some(Rebuilt { recorder, .. }) = rebuilt else { return close_damaged(core, record, run) };
    let (recorder, mut pending) = last_words(recorder, ending);
    make_known(core, run, &recorder, &mut pending);
    core.writer.append(run, pending);
}

/// Ends a run of which only the record can be trusted. Its thread stays as it was before the run.
fn close_damaged(core: &Arc<Core>, record: &RunRecord, run: &Arc<Run>) {
    let pipeline = core.blank_pipeline(record, None);
    let blank =
        Recorder::new(Prepared { pipeline, continuation: Continuation::default() }, record, 0);
    let (blank, mut pending) =
        last_words(blank, failure("internal_error", "the run's stored data could not be read"));
    // Of `RUN_STARTED` and `RUN_ERROR`, what the log does not have yet.
    let had = if record.status.has_ended() { 2 } else { usize::from(record.last_seq > 0) };
    let frames = Frames::from_written(std::mem::take(&mut pending.frames));
    (pending.last_seq, pending.next_offset) = (record.last_seq, record.next_offset);
    for frame in frames.iter().skip(had) {
        pending.last_seq += 1;
        sse::write_frame(&mut pending.frames, Some(pending.last_seq), frame.json);
    }
    if let Some(close) = &mut pending.changes().close {
        close.transcript = None;
        close.is_skipped = true;
    }
    match record.status.has_ended() {
        true => pending.changes().state = None,
        false => make_known(core, run, &blank, &mut pending),
    }
    core.writer.append(run, pending);
}

/// Gives a run's end the notices, the count and the log line that its actor would have.
fn make_known(core: &Arc<Core>, run: &Arc<Run>, recorder: &Recorder, pending: &mut Pending) {
    courier::announce(core, run, recorder, pending);
    core.metrics.run_changed(&run.key, pending.changes(), &recorder.pipeline);
}

fn last_words(mut recorder: Recorder, ending: Ending) -> (Recorder, Box<Pending>) {
    recorder.pipeline.end(ending);
    let mut pending = Box::default();
    recorder.flush(&mut pending, Timestamp::now());
    (recorder, pending)
}

/// `None` if the run is damaged. The cause has then been logged.
async fn rebuild(
    core: &Arc<Core>,
    record: &RunRecord,
    spec: Option<Arc<AgentSpec>>,
) -> Result<Option<Rebuilt>, HubError> {
    let (shared, record) = (core.clone(), record.clone());
    let reading = core.read(move |store| {
        replay(&shared, store, &record, spec.as_deref()).map_err(|error| match error {
            HubError::Unavailable(cause) => cause,
            _ => StoreError::new(format!("run {} cannot be recovered: {error:?}", record.id)),
        })
    });
    match reading.await {
        Err(HubError::Store(_)) => Ok(None),
        rebuilt => rebuilt.map(Some),
    }
}

fn replay(
    core: &Core,
    store: &dyn Store,
    record: &RunRecord,
    spec: Option<&AgentSpec>,
) -> Result<Rebuilt, HubError> {
    let key = RunKey::from(record);
    let saved = core.saved_thread(store, &key.thread)?;
    let mut undelivered = None;
    let begun = match store.attachment(&key, Attachment::Input)? {
        None => saved.begin_published(),
        Some(input) => {
            let mut input = RunInput::parse(input.as_bytes(), "", &Limits::LOOSEST)?;
            let mut starter = Starter::default();
            starter.agent.clone_from(&record.agent);
            starter.state_keys = core.state_keys(store, &key.thread, spec)?;
            let begun = saved.begin(&mut input, &starter)?;
            let may_be_undelivered = record.calls_back && record.next_offset == 0;
            if may_be_undelivered && store.attachment(&key, Attachment::Handover)?.is_none() {
                undelivered = Some(input);
            }
            begun
        }
    };
    let thread = if record.agent.is_some() { store.thread(&key.thread)? } else { None };
    let mut settings = core.settings(record, spec);
    settings.agent_thread_id =
        thread.and_then(|thread| core.agent_thread_id(&record.tenant, &thread));
    let mut prepared = Prepared::new(begun, settings, record);
    let pipeline = &mut prepared.pipeline;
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
    pipeline.restore_resume_state(
        store.attachment(&key, Attachment::ResumeState)?.as_deref(),
        record.next_offset,
    )?;
    Ok(Rebuilt { recorder: Recorder::new(prepared, record, core.limits.max_findings), undelivered })
}
