//! The runs of an export. One that is live is exported as a Stop would leave it, so that its turn is
//! there and the imported thread can go on. The run itself is not touched.
//!
//! It is rebuilt from the store, as after a restart, so it may be live on any node.

use jiff::Timestamp;
use runbus_protocol::sse::Frames;
use runbus_protocol::{Ending, StoredThread};
use runbus_store::{RunRecord, RunState, RunStatus, Store};

use super::Threads;
use crate::error::HubError;
use crate::history::FrozenThread;
use crate::log::Uncommitted;
use crate::run::{Prepared, Recorder};

/// A run that has ended, if only in the export.
pub(crate) struct ExportedRun {
    pub record: RunRecord,
    /// How many of its events are to be read from the store.
    pub stored_events: u64,
    /// The events that follow those, and end a run that is live.
    pub ending: Frames,
}

impl Threads {
    /// Takes the runs of `thread`, and adds the messages and the state of a live one to it.
    pub fn runs_for_export(
        &self,
        store: &dyn Store,
        thread: &mut FrozenThread,
    ) -> Result<Vec<ExportedRun>, HubError> {
        let runs =
            std::mem::take(&mut thread.runs).into_iter().map(|record| match record.ended_at {
                Some(_) => Ok(ExportedRun {
                    stored_events: record.last_seq,
                    record,
                    ending: Frames::default(),
                }),
                None => self.as_if_stopped(store, thread, record),
            });
        runs.collect()
    }

    fn as_if_stopped(
        &self,
        store: &dyn Store,
        thread: &mut FrozenThread,
        mut record: RunRecord,
    ) -> Result<ExportedRun, HubError> {
        let spec = self.preparer.agents().of_run(record.agent.as_deref());
        let mut recorder = if record.status == RunStatus::Queued {
            let settings = spec.pipeline_settings(&record, self.preparer.limits());
            Recorder::new(Prepared::blank(Vec::new(), settings, &record), &record, 0)
        } else {
            thread
                .read(store, |rows| {
                    let stored = StoredThread::load(rows, thread.head())?;
                    self.preparer.replay_on(store, stored, &record, &spec)
                })?
                .recorder
        };
        let stored_events = recorder.pipeline().last_seq();
        let now = Timestamp::now();
        let mut stopped = Uncommitted::default();
        recorder.end(Ending::Cancelled);
        recorder.flush(&mut stopped, now);

        let changes = std::mem::take(stopped.changes());
        for change in changes.tree {
            thread.apply(change);
        }
        let RunState { status, error, usage } = recorder.state().clone();
        record = RunRecord { status, error, usage, ended_at: Some(now), ..record };
        record.last_seq = stopped.last_seq;
        record.skipped = changes.close.is_some_and(|close| close.is_skipped);
        let ending = Frames::from_written(std::mem::take(&mut stopped.frames));
        Ok(ExportedRun { record, stored_events, ending })
    }
}
