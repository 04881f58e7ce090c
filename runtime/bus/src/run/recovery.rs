//! A run whose actor is gone, after a restart or a panic: rebuilding it from its log, and ending
//! it.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::sse::{self, Frames};
use runbus_protocol::{Ending, Pipeline, ThreadRows};
use runbus_store::{Attachment, InStore, RunKey, RunRecord, RunState, Store, StoreError};

use super::{Recorder, RunInfo, RunSpawner, failure};
use crate::log::{Budget, RunLog, Uncommitted};

const REPLAY_BYTES: usize = 4 << 20;

/// Brings `pipeline` from the beginning of the run `record` to its last stored event.
pub(crate) fn replay(
    store: &dyn Store,
    record: &RunRecord,
    pipeline: &mut Pipeline,
) -> Result<(), StoreError> {
    let key = RunKey::from(record);
    if let Some(checkpoint) = store.document(&key, Attachment::Checkpoint)? {
        pipeline.restore_checkpoint(&checkpoint);
    }
    while pipeline.last_seq() < record.last_seq {
        let reached = pipeline.last_seq();
        let batches = store.events(&key, reached, REPLAY_BYTES)?;
        if batches.is_empty() {
            return Err(StoreError::new(format!("its events after {reached} are missing")));
        }
        for batch in batches {
            pipeline.replay(&batch.frames.after(pipeline.last_seq()))?;
        }
    }
    let conversation = pipeline.conversation().to_json();
    pipeline.restore_values(InStore::new(store, &key.thread).linked_values(&conversation)?);
    let resume_state = store.attachment(&key, Attachment::ResumeState)?;
    Ok(pipeline.restore_resume_state(resume_state.as_deref(), record.next_offset)?)
}

impl RunSpawner {
    /// A log for a run that will only be ended, and so needs no actor and no room for items.
    pub fn log_for_ending(&self, record: &RunRecord, epoch: u64) -> Arc<RunLog> {
        self.open_log(record, epoch, Arc::new(Budget::new(0)))
    }

    /// Ends a run that has been rebuilt as `recorder`, and says whether that was committed.
    pub async fn end_rebuilt(
        &self,
        record: &RunRecord,
        log: &Arc<RunLog>,
        mut recorder: Recorder,
        ending: Ending,
    ) -> bool {
        let mut final_append = Uncommitted::rebuilt();
        recorder.end(ending);
        self.flush(&RunInfo::of(record), &mut recorder, &mut final_append);
        self.writer().append_and_wait(log, final_append).await
    }

    /// Ends a run of which only the record can be trusted, using a `blank` recorder that has seen
    /// no event. The thread stays as it was before the run.
    pub async fn end_damaged(
        &self,
        record: &RunRecord,
        log: &Arc<RunLog>,
        mut blank: Recorder,
    ) -> bool {
        let mut final_append = Uncommitted::rebuilt();
        blank.end(failure("internal_error", "the run's data could not be read or stored"));
        if record.status.has_ended() {
            blank.flush(&mut final_append, Timestamp::now());
            final_append.changes().state = None;
            let RunRecord { status, error, usage, .. } = record.clone();
            self.charge(
                &RunInfo::of(record),
                &RunState { status, error, usage },
                &mut final_append,
            );
        } else {
            self.flush(&RunInfo::of(record), &mut blank, &mut final_append);
        }
        // The blank recorder has written `RUN_STARTED` and `RUN_ERROR`. The log gets those that it
        // lacks, which is neither if the run has had its terminal event.
        let in_log_already =
            if record.status.has_ended() { 2 } else { usize::from(record.last_seq > 0) };
        let frames = Frames::from_written(std::mem::take(&mut final_append.frames));
        final_append.last_seq = record.last_seq;
        final_append.next_offset = record.next_offset;
        for frame in frames.iter().skip(in_log_already) {
            final_append.last_seq += 1;
            sse::write_frame(&mut final_append.frames, Some(final_append.last_seq), frame.json);
        }
        if let Some(close) = &mut final_append.changes().close {
            close.has_begun = false;
            close.is_skipped = true;
        }
        self.writer().append_and_wait(log, final_append).await
    }
}
