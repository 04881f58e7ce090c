//! A thread as its newest closed run left it.

use runbus_protocol::sse::Frames;
use runbus_protocol::types::{Outcome, RunError, RunFinished};
use runbus_protocol::{Event, Limits, SavedThread};
use runbus_store::{RunRecord, RunStatus, Store, StoreError, ThreadKey};

use super::runs::newest_run;

pub(crate) fn saved_thread(
    store: &dyn Store,
    thread: &ThreadKey,
) -> Result<SavedThread, StoreError> {
    let was_cut_off = || {
        let status = store.thread(thread)?.map(|thread| thread.status);
        Ok(matches!(status, Some(RunStatus::Cancelled | RunStatus::Failed)))
    };
    match store.transcript(thread)? {
        Some(json) => SavedThread::from_json(&json, was_cut_off),
        None => Ok(SavedThread::default()),
    }
}

/// The frames for a viewer who joins a thread that has no live run, and the thread's newest run.
pub(crate) fn snapshot_of_idle_thread(
    store: &dyn Store,
    thread: &ThreadKey,
    restates_failure: bool,
    limits: &Limits,
) -> Result<(Frames, RunRecord), StoreError> {
    let newest = newest_run(store, thread)?.unwrap_or_default();
    let terminal = terminal_event(store, &newest)?
        .filter(|event| restates_failure || !matches!(event, Event::RunError(_)));
    let transcript = saved_thread(store, thread)?.into_transcript_for_join();
    let frames = transcript.to_frames(&thread.thread_id, &newest.run_id, terminal.as_ref(), limits);
    Ok((frames, newest))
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
        store.read(&run.into(), run.last_seq.saturating_sub(1), 1)?.pop().unwrap_or_default();
    let last = newest.frames.iter().last().and_then(|frame| Event::from_json(frame.json).ok());
    Ok(last.filter(|event| matches!(event, Event::RunFinished(_))))
}
