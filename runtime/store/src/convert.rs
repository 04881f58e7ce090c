//! Gives a tree to each thread that was stored before there were trees.
//!
//! Such a thread has only its newest messages, and each of its runs has the whole input that it
//! began with. Going through the runs in order brings back the turns that were overwritten, as
//! branches. A thread is converted in one commit, which also takes it off the list of those to do,
//! so the work can be stopped at any point.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use runbus_protocol::pieces::Packer;
use runbus_protocol::types::Role;
use runbus_protocol::{
    Conversation, EventView, Head, History, Limits, RunInput, SavedThread, StoredThread,
    ThreadRows, Transcript, TreeChange,
};

use crate::contract::Store;
use crate::error::StoreError;
use crate::keys::{RunKey, ThreadKey};
use crate::records::{RunRecord, RunStatus};
use crate::unpacked::InStore;
use crate::write::{Attachment, ConvertedThread, Write};

/// A commit holds this many threads, or fewer once it has this many bytes.
pub(crate) const THREADS_PER_COMMIT: u32 = 256;
const COMMIT_BYTES: usize = 8 << 20;
const READ_BYTES: usize = 4 << 20;
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

/// The parts of a store that only a conversion uses.
pub(crate) trait OldThreads {
    /// How many threads have no tree.
    fn count(&mut self) -> Result<u64, StoreError>;

    /// Up to [`THREADS_PER_COMMIT`] of them.
    fn next(&mut self) -> Result<Vec<ThreadKey>, StoreError>;

    /// The JSON of a thread as its newest closed run left it.
    fn transcript(&mut self, thread: &ThreadKey) -> Result<Option<String>, StoreError>;

    fn commit(&mut self, writes: &[Write]) -> Result<(), StoreError>;
}

pub(crate) fn convert_all(store: &dyn Store, old: &mut dyn OldThreads) -> Result<(), StoreError> {
    let total = old.count()?;
    if total == 0 {
        return Ok(());
    }
    tracing::info!(threads = total, "rebuilding stored threads as trees; it is safe to stop this");
    let mut done = 0;
    let mut reported = Instant::now();
    loop {
        let mut writes = Vec::new();
        let mut bytes = 0;
        for thread in old.next()? {
            let converted = convert(store, &thread, old.transcript(&thread)?)?;
            bytes += converted.changes.iter().map(TreeChange::bytes).sum::<usize>();
            writes.push(Write::ConvertThread(Box::new(converted)));
            if bytes >= COMMIT_BYTES || reported.elapsed() >= REPORT_INTERVAL {
                break;
            }
        }
        if writes.is_empty() {
            tracing::info!(threads = done, "every thread has been rebuilt");
            return Ok(());
        }
        old.commit(&writes)?;
        done += writes.len();
        if reported.elapsed() >= REPORT_INTERVAL {
            tracing::info!(done, total, "rebuilding stored threads");
            reported = Instant::now();
        }
    }
}

/// One thread on its way to having a tree.
struct Conversion<'s> {
    store: &'s dyn Store,
    tree: StoredThread,
    packer: Packer,
    converted: ConvertedThread,
    /// The ids of the thread's newest messages.
    newest_ids: HashSet<String>,
}

fn convert(
    store: &dyn Store,
    thread: &ThreadKey,
    transcript: Option<String>,
) -> Result<ConvertedThread, StoreError> {
    let mut runs = store.all_runs(thread)?;
    runs.reverse();
    let last_kept = runs.iter().rposition(|run| run.ended_at.is_some() && !run.skipped);
    let status = store.thread(thread)?.map(|record| record.status);
    let read = |json| SavedThread::from_json(json, || Ok::<_, StoreError>(was_cut_off(status)));
    let newest = match transcript.as_deref() {
        Some(json) => unless_damaged(read(json), thread)?,
        None => Some(SavedThread::default()),
    };
    let mut conversion = Conversion {
        store,
        tree: StoredThread::default(),
        packer: Packer::new(InStore::new(store, thread).key(), []),
        converted: ConvertedThread {
            thread: thread.clone(),
            changes: Vec::new(),
            inputs: Vec::new(),
        },
        newest_ids: newest
            .iter()
            .flat_map(SavedThread::messages)
            .map(|one| one.id.clone())
            .collect(),
    };
    for (at, run) in runs.iter().enumerate().filter(|(_, run)| run.ended_at.is_some()) {
        let is_in_transcript = newest.is_some() && Some(at) == last_kept;
        unless_damaged(conversion.add_closed_run(run, is_in_transcript), thread)?;
    }
    let rebuilt = || conversion.tree.saved().clone();
    let newest = newest.unwrap_or_else(rebuilt);
    conversion.set_path(newest);
    if let Some(run) =
        runs.iter().find(|run| run.ended_at.is_none() && run.status != RunStatus::Queued)
    {
        unless_damaged(conversion.add_open_run(run), thread)?;
    }
    Ok(conversion.converted)
}

/// One damaged record must not keep the hub from starting.
fn unless_damaged<T>(
    read: Result<T, StoreError>,
    thread: &ThreadKey,
) -> Result<Option<T>, StoreError> {
    match read {
        Err(error) if !error.is_transient() => {
            let thread = &*thread.thread_id;
            tracing::warn!(thread, %error, "a thread is rebuilt without one of its records");
            Ok(None)
        }
        read => read.map(Some),
    }
}

fn was_cut_off(status: Option<RunStatus>) -> bool {
    matches!(status, Some(RunStatus::Cancelled | RunStatus::Failed))
}

impl Conversion<'_> {
    /// The events of the thread's last run are not read, since the transcript has what they made.
    fn add_closed_run(&mut self, run: &RunRecord, is_last: bool) -> Result<(), StoreError> {
        let input = self.store.attachment(&run.into(), Attachment::Input)?;
        if let Some(input) = &input {
            self.converted.inputs.push((run.id, self.packer.pack(input)));
        }
        if run.skipped {
            return Ok(());
        }
        let baseline = self.baseline(input.as_deref())?;
        self.set_input_path(self.without_dropped_asides(baseline.clone()));
        if !is_last {
            let left = self.without_dropped_asides(self.replay(run, baseline)?);
            self.set_path(SavedThread::inferred(left, was_cut_off(Some(run.status))));
        }
        Ok(())
    }

    /// A run that is still open has its input's messages in the tree, as any run that has begun.
    fn add_open_run(&mut self, run: &RunRecord) -> Result<(), StoreError> {
        if let Some(input) = self.store.attachment(&run.into(), Attachment::Input)? {
            let before = self.converted.changes.last().and_then(|change| change.head);
            self.set_input_path(self.baseline(Some(&input))?);
            if let Some(head) =
                self.converted.changes.last_mut().and_then(|change| change.head.as_mut())
            {
                *head = Head { node: head.node, ..before.unwrap_or_default() };
            }
        }
        Ok(())
    }

    fn baseline(&self, input: Option<&str>) -> Result<Transcript, StoreError> {
        let before = self.tree.saved().clone().into_transcript();
        let Some(input) = input else { return Ok(before) };
        let mut input = RunInput::parse(input.as_bytes(), "", &Limits::LOOSEST)?;
        Ok(before.continue_with(&mut input, History::Replace)?)
    }

    fn replay(&self, run: &RunRecord, baseline: Transcript) -> Result<Transcript, StoreError> {
        let mut conversation = Conversation::new(baseline, Limits::LOOSEST);
        let mut reached = 0;
        while reached < run.last_seq {
            let batches = self.store.events(&RunKey::from(run), reached, READ_BYTES)?;
            let last = batches.last().ok_or_else(|| StoreError::new("events are missing"))?;
            reached = last.last_seq;
            for frame in batches.iter().flat_map(|batch| batch.frames.iter()) {
                // An event that clients skipped is skipped here too.
                let _ = conversation.apply(&EventView::parse(frame.json)?);
            }
        }
        Ok(conversation.into_transcript())
    }

    /// Reasoning and activities used to be dropped when a client did not send them back. With them,
    /// the earlier runs would make a second copy of the whole conversation.
    fn without_dropped_asides(&self, mut transcript: Transcript) -> Transcript {
        transcript.messages.retain(|message| {
            !matches!(message.role, Role::Reasoning | Role::Activity)
                || self.newest_ids.contains(&message.id)
        });
        transcript
    }

    fn set_path(&mut self, path: SavedThread) {
        self.converted.changes.push(self.tree.set_path(path, &mut self.packer));
    }

    /// A path has a state only where a run has ended.
    fn set_input_path(&mut self, path: Transcript) {
        let change = self.tree.set_path(SavedThread::inferred(path, false), &mut self.packer);
        self.converted.changes.push(TreeChange { states: Vec::new(), ..change });
    }
}
