//! A thread as its newest closed run left it.

use runbus_protocol::sse::Frames;
use runbus_protocol::types::{Outcome, RunError, RunFinished};
use runbus_protocol::{Audience, Event, SavedThread, StoredThread};
use runbus_store::{InStore, RunRecord, RunStatus, Store, StoreError, ThreadKey, ThreadPosition};

use super::runs::newest_run;

/// What a viewer is sent who joins a thread that has no live run.
pub(crate) struct IdleThread {
    pub frames: Frames,
    pub newest_run: RunRecord,
    /// Where the thread stood.
    pub position: ThreadPosition,
}

pub(crate) fn saved_thread(
    store: &dyn Store,
    thread: &ThreadKey,
) -> Result<SavedThread, StoreError> {
    let position = store.thread(thread)?.unwrap_or_default().position;
    StoredThread::load_path(&InStore::new(store, thread), position.head)
}

/// Gives `None` if the thread is not idle after all, since a run has begun on it.
pub(crate) fn snapshot_of_idle_thread(
    store: &dyn Store,
    thread: &ThreadKey,
    restates_failure: bool,
    audience: Audience<'_>,
) -> Result<Option<IdleThread>, StoreError> {
    // Each read is of a moment of its own, so the position is read between two of the newest run.
    let newest_before = newest_run(store, thread)?;
    let position = store.thread(thread)?.unwrap_or_default().position;
    if newest_before.as_ref().is_some_and(|run| run.ended_at.is_none()) {
        return Ok(None);
    }
    let newest_run = newest_run(store, thread)?.unwrap_or_default();
    if newest_run.id != newest_before.unwrap_or_default().id {
        return Ok(None);
    }
    let saved = StoredThread::load_path(&InStore::new(store, thread), position.head)?;
    // After a switch, the newest run has ended on another branch.
    let has_switched = position.switches > 0 && position.switched_after == position.last_closed_run;
    let terminal = if has_switched { None } else { terminal_event(store, &newest_run)? };
    let terminal =
        terminal.filter(|event| restates_failure || !matches!(event, Event::RunError(_)));
    let transcript = saved.into_transcript_for_join();
    let frames =
        transcript.to_frames(&thread.thread_id, &newest_run.run_id, terminal.as_ref(), audience);
    Ok(Some(IdleThread { frames, newest_run, position }))
}

fn terminal_event(store: &dyn Store, run: &RunRecord) -> Result<Option<Event>, StoreError> {
    if let Some(failure) = &run.error {
        let mut error = RunError::new(&failure.message);
        error.code.clone_from(&failure.code);
        return Ok(Some(error.into()));
    }
    if run.status == RunStatus::Cancelled {
        let finished = RunFinished::new(&run.thread_id, &run.run_id);
        return Ok(Some(finished.with_outcome(Outcome::Cancelled).into()));
    }
    // Only the log has the run's result, and the calls that it left to the application.
    let newest =
        store.events(&run.into(), run.last_seq.saturating_sub(1), 1)?.pop().unwrap_or_default();
    let last = newest.frames.iter().last().and_then(|frame| Event::from_json(frame.json).ok());
    Ok(last.filter(|event| matches!(event, Event::RunFinished(_))))
}
