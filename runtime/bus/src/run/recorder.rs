//! The rules of one run, with no actor and no I/O: which items to take, and what to store because
//! of them.

use bytes::Bytes;
use jiff::Timestamp;
use runbus_protocol::pieces::Linker;
use runbus_protocol::printed::Stray;
use runbus_protocol::sse::Frames;
use runbus_protocol::types::TokenUsage;
use runbus_protocol::{
    Action, Audience, Continuation, Ending, Event, Keeper, Message, Pipeline, Refusal, SavedThread,
    StoredResumeState, TreeChange,
};
use runbus_store::{
    Attachment, Close, MAX_DOCUMENT_BYTES, RunFailure, RunRecord, RunState, RunStatus,
};

use super::deadlines::Stage;
use super::{Beginning, Prepared, PublishedPart};
use crate::error::HubError;
use crate::log::{RecentThread, ThreadSummary, Uncommitted};
use crate::spans::{RunSpans, Span};

/// The error code by which an agent says that it did not take a run up.
pub(crate) const AGENT_UNAVAILABLE: &str = "agent_unavailable";

/// The frames between two checkpoints weigh at least this much, and this many times the earlier
/// one. Tokens compress to a ninth, so checkpoints add about a seventh to what is written.
const MIN_CHECKPOINT_GAP: usize = 1 << 20;
const CHECKPOINT_GAP_FACTOR: usize = 64;

/// Lists repeat a run's record, so it keeps only this much of a terminal event. The log has all of
/// it.
const MAX_RECORD_TEXT_BYTES: usize = 2048;
const MAX_USAGE_ENTRIES: usize = 256;

pub(crate) struct Recorder {
    pipeline: Pipeline,
    continuation: Continuation,
    keeper: Keeper,
    adds_messages: bool,
    summary: Option<Box<ThreadSummary>>,
    /// What the store was last told.
    state: RunState,
    stored_offset: u64,
    /// Only a published run can go on after a restart, so only it stores its resume state.
    stored_resume_state: Option<StoredResumeState>,
    findings_left: u64,
    bytes_until_checkpoint: usize,
    /// Steering messages that came before the run's stream could show them.
    unshown_steering: Vec<Message>,
    has_begun: bool,
    /// The digest of the publisher's request that ended the run.
    last_request: Option<u64>,
    /// This is present once a run that is being traced has been flushed.
    spans: Option<Box<RunSpans>>,
}

/// An ending for which the hub is responsible.
pub(crate) fn failure(code: &str, message: &str) -> Ending {
    Ending::Failed { code: code.into(), message: message.into() }
}

impl Recorder {
    /// A recorder for the run that is stored as `record`. The pipeline must be at the run's last
    /// event.
    pub fn new(prepared: Prepared, record: &RunRecord, max_findings: u64) -> Self {
        Self {
            pipeline: prepared.pipeline,
            continuation: prepared.continuation,
            keeper: prepared.keeper,
            adds_messages: prepared.adds_messages,
            summary: prepared.summary,
            state: RunState {
                status: record.status,
                error: record.error.clone(),
                usage: record.usage.clone(),
            },
            stored_offset: record.next_offset,
            stored_resume_state: record.is_published().then(StoredResumeState::default),
            findings_left: max_findings.saturating_sub(record.finding_count),
            bytes_until_checkpoint: MIN_CHECKPOINT_GAP,
            unshown_steering: Vec::new(),
            has_begun: record.status != RunStatus::Queued,
            last_request: None,
            spans: None,
        }
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// About the memory that it holds of the thread.
    pub(super) fn held_bytes(&self) -> usize {
        let of_spans = self.spans.as_ref().map_or(0, |spans| spans.held_bytes());
        self.pipeline.held_bytes() + self.keeper.kept_bytes() + of_spans
    }

    /// The run's status, error and usage as of the last flush.
    pub fn state(&self) -> &RunState {
        &self.state
    }

    /// Whether the run has left its thread's queue, or was never in it.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// Whether the agent has said that it did not take the run up.
    pub fn was_refused(&self) -> bool {
        self.state.error.as_ref().and_then(|error| error.code.as_deref()) == Some(AGENT_UNAVAILABLE)
    }

    pub(super) fn stage(&self) -> Stage {
        if self.pipeline.has_terminal_event() {
            Stage::AfterTerminal
        } else if self.pipeline.is_at_terminal_event() {
            Stage::AtForeignTerminal
        } else if self.has_begun {
            Stage::Streaming
        } else {
            Stage::Queued
        }
    }

    /// The path that the run would leave if it were cancelled now. A queued run leaves none.
    pub(super) fn thread_if_cancelled(&self) -> Option<SavedThread> {
        let closing = self.has_begun.then(|| self.continuation.close(&self.pipeline, false))?;
        closing.to_saved().ok()
    }

    /// Frames that bring a new viewer up to the run's last event.
    pub fn catch_up(
        &self,
        limits: &runbus_protocol::Limits,
        linker: &Linker,
        holds_other_path: bool,
    ) -> Frames {
        let audience = Audience::new(limits, Some(linker)).with_values_of(&self.keeper.packer);
        self.pipeline.catch_up(audience.holding_other_path(holds_other_path))
    }

    pub(super) fn begin(
        &mut self,
        prepared: Prepared,
        beginning: Beginning,
        uncommitted: &mut Uncommitted,
    ) {
        self.pipeline = prepared.pipeline;
        self.continuation = prepared.continuation;
        self.keeper = prepared.keeper;
        self.adds_messages = prepared.adds_messages;
        self.has_begun = true;
        uncommitted.changes().agent_thread_id = Some(self.pipeline.given_thread_id().to_owned());
        beginning.add_to(uncommitted);
    }

    /// Makes room for the frames of items that weigh `bytes`.
    pub(super) fn reserve(&mut self, bytes: usize) {
        self.pipeline.reserve(bytes);
    }

    /// Takes one item. If the pipeline refuses it, the run has ended, which is all that an agent is
    /// told.
    pub fn take(&mut self, item: &[u8]) -> Result<(), Refusal> {
        let taken = self.pipeline.push(item);
        self.show_steering();
        taken
    }

    pub(super) fn take_lines(&mut self, lines: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines).chain([lines.len()]) {
            let _ = self.take(&lines[start..end]);
            start = end + 1;
        }
    }

    pub(super) fn take_all(&mut self, items: &[Bytes]) {
        for item in items {
            let _ = self.take(item);
        }
    }

    pub(super) fn take_stray(&mut self, stray: Stray) {
        self.pipeline.note_stray(stray);
    }

    pub(super) fn take_usage(&mut self, usage: &[TokenUsage]) {
        self.pipeline.set_usage_so_far(shortened_usage(usage));
    }

    /// Takes those of a worker's items that are new. A gap ends the run.
    pub(super) fn take_from_worker(
        &mut self,
        items: &[Bytes],
        offset: u64,
        ending: Option<Ending>,
    ) {
        match self.new_among(items, offset) {
            Ok(new) => self.take_all(new),
            Err(gap) => self.end(failure("protocol_violation", &gap.to_string())),
        }
        if let Some(ending) = ending {
            self.end(ending);
        }
    }

    /// Takes those of a publisher's items that are new. The run ends if they leave it finished.
    pub(super) fn take_from_publisher(&mut self, part: &PublishedPart) -> Result<(), HubError> {
        let new =
            self.new_among(&part.items, part.offset.unwrap_or(self.pipeline.items_taken()))?;
        let verdict = match new.iter().try_for_each(|item| self.pipeline.push(item)) {
            Ok(()) => Ok(()),
            Err(Refusal::BadItem(violation)) => {
                let offset = self.pipeline.items_taken();
                Err(HubError::InvalidInput(format!("the item at offset {offset}: {violation}")))
            }
            Err(Refusal::Violation(violation)) => Err(HubError::ProtocolViolation(violation)),
            Err(_) => Err(HubError::RunEnded),
        };
        let is_last_event = part.is_last || self.pipeline.has_terminal_event();
        if self.pipeline.is_at_terminal_event() && is_last_event {
            self.last_request = verdict.is_ok().then_some(part.digest);
            self.end(Ending::Complete);
        }
        verdict
    }

    /// The part of `items` that the run has not taken, given that `offset` items came before them.
    fn new_among<'i>(&self, items: &'i [Bytes], offset: u64) -> Result<&'i [Bytes], HubError> {
        let taken = self.pipeline.items_taken();
        let repeated = taken.checked_sub(offset).ok_or(HubError::OffsetGap { offset, taken })?;
        Ok(items.get(usize::try_from(repeated).unwrap_or(usize::MAX)..).unwrap_or_default())
    }

    pub fn end(&mut self, ending: Ending) {
        self.pipeline.end(ending);
    }

    /// Puts a user's steering message into the stream, as soon as a run is active there.
    pub(super) fn steer(&mut self, message: Message) {
        self.unshown_steering.push(message);
    }

    pub(super) fn unshown_steering(&self) -> usize {
        self.unshown_steering.len()
    }

    fn show_steering(&mut self) {
        self.unshown_steering.retain(|message| !self.pipeline.interject(message));
    }

    /// Moves everything new into `uncommitted`, and closes the log there if the stream has ended.
    pub fn flush(&mut self, uncommitted: &mut Uncommitted, now: Timestamp) {
        self.show_steering();
        let output = self.pipeline.take_output();
        let offset = self.pipeline.items_taken();
        uncommitted.has_append |= !output.frames.is_empty() || offset != self.stored_offset;
        uncommitted.last_seq = self.pipeline.last_seq();
        uncommitted.next_offset = offset;
        uncommitted.at = now;
        for value in output.values {
            self.keeper.packer.add(value);
        }
        uncommitted.packed_frames = self.keeper.packer.pack_frames(&output.frames);
        uncommitted.frames = output.frames;
        self.stored_offset = offset;
        self.bytes_until_checkpoint =
            self.bytes_until_checkpoint.saturating_sub(uncommitted.frames.len());

        if !output.findings.is_empty() {
            let changes = uncommitted.changes();
            changes.finding_count = output.findings.len() as u64;
            changes.findings = output.findings;
            changes.findings.retain(|finding| {
                let has_room = self.findings_left > 0;
                self.findings_left = self.findings_left.saturating_sub(1);
                // The finding that ended the run is the one that its reader needs most.
                has_room || finding.action == Action::Refused
            });
        }
        let state = self.current_state();
        if state != self.state {
            self.state = state.clone();
            uncommitted.changes().state = Some(state);
        }
        if self.pipeline.is_ended() {
            self.close(uncommitted, now);
        } else {
            self.attach_resume_point(uncommitted);
        }
        let pieces = self.keeper.packer.take_new();
        if !pieces.is_empty() {
            let tree = &mut uncommitted.changes().tree;
            match tree.last_mut() {
                Some(change) => change.pieces.extend(pieces),
                None => tree.push(TreeChange { pieces, ..TreeChange::default() }),
            }
        }
    }

    /// The spans that end with what has just been `flushed`. The first call makes `new` spans.
    pub(super) fn take_spans(
        &mut self,
        flushed: &Uncommitted,
        new: impl FnOnce() -> Option<RunSpans>,
    ) -> Vec<Span> {
        let Some(mut spans) = self.spans.take().or_else(|| new().map(Box::new)) else {
            return Vec::new();
        };
        let mut ended = spans.add(&flushed.frames, &self.pipeline, flushed.at);
        if self.pipeline.is_ended() {
            ended.push(spans.finish(&self.state, &self.pipeline, flushed.at));
        } else {
            self.spans = Some(spans);
        }
        ended
    }

    fn attach_resume_point(&mut self, uncommitted: &mut Uncommitted) {
        if let Some(stored) = &mut self.stored_resume_state
            && let Some(changed) = self.pipeline.resume_state_if_changed(stored)
        {
            uncommitted.changes().attachments.push((Attachment::ResumeState, changed));
        }
        if self.bytes_until_checkpoint == 0
            && let Some(checkpoint) = self.pipeline.checkpoint()
        {
            self.bytes_until_checkpoint =
                MIN_CHECKPOINT_GAP.max(CHECKPOINT_GAP_FACTOR * checkpoint.len());
            let checkpoint = self.keeper.packer.pack_with_known_pieces(&checkpoint);
            if checkpoint.len() <= MAX_DOCUMENT_BYTES {
                uncommitted.changes().attachments.push((Attachment::Checkpoint, checkpoint));
            }
        }
    }

    fn close(&mut self, uncommitted: &mut Uncommitted, now: Timestamp) {
        let mut close = Close {
            at: now,
            last_request: self.last_request,
            has_begun: self.has_begun,
            ..Close::default()
        };
        if self.has_begun {
            let closing = self.continuation.close(&self.pipeline, self.was_refused());
            if self.adds_messages {
                let change = self.keeper.close(&self.pipeline, &closing);
                let bytes = self.held_bytes();
                uncommitted.thread = self.summary.take().and_then(|summary| {
                    let stored = self.keeper.leave(&closing, &change)?;
                    // The thread also keeps its last input, which is about as large.
                    let summary = ThreadSummary { bytes, ..*summary };
                    Some(Box::new(RecentThread { summary, stored, held_bytes: 2 * bytes }))
                });
                uncommitted.changes().tree.push(change);
            }
            close.unanswered = closing.unanswered;
            close.is_skipped = closing.is_skipped;
        } else {
            close.unanswered = self.continuation.answers().to_vec();
            close.is_skipped = true;
        }
        uncommitted.changes().close = Some(close);
    }

    /// What the run's record should say now.
    fn current_state(&self) -> RunState {
        let terminal = self.pipeline.terminal().filter(|_| self.pipeline.has_terminal_event());
        let Some(terminal) = terminal else {
            let status = if self.has_begun { RunStatus::Running } else { RunStatus::Queued };
            return RunState { status, ..RunState::default() };
        };
        let error = match &*terminal.event {
            Event::RunError(error) => Some(RunFailure {
                code: error.code.as_deref().map(shortened),
                message: shortened(&error.message),
            }),
            _ => None,
        };
        let usage = shortened_usage(self.pipeline.usage());
        RunState { status: RunStatus::after(&terminal.event), error, usage }
    }
}

fn shortened_usage(usage: &[TokenUsage]) -> Vec<TokenUsage> {
    let mut usage: Vec<_> = usage.iter().take(MAX_USAGE_ENTRIES).cloned().collect();
    for name in usage.iter_mut().flat_map(|entry| [&mut entry.provider, &mut entry.model]) {
        *name = name.as_deref().map(shortened);
    }
    usage
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_RECORD_TEXT_BYTES)].to_owned()
}
