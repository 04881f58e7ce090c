//! The rules of one run, with no actor and no I/O: what to take, and what to store because of it.

use bytes::Bytes;
use jiff::Timestamp;
use runbus_protocol::{
    Closing, Continuation, Ending, Event, Message, Pipeline, Refusal, StoredResumeState,
};

use super::{Pending, Publish, failure};
use crate::agent::AgentError;
use crate::error::HubError;
use crate::hub::Prepared;
use runbus_store::{Attachment, Close, MAX_DOCUMENT_BYTES, RunState};
use runbus_store::{RunFailure, RunRecord, RunStatus};

/// Frames between checkpoints: at least this many bytes, and at least this many times the last
/// checkpoint's. Tokens pack to a ninth, so checkpoints add about a seventh to what is written.
const MIN_CHECKPOINT_GAP: usize = 1 << 20;
const CHECKPOINT_GAP_FACTOR: usize = 64;

/// What a record, which lists repeat, keeps of a terminal event. The log has all of it.
const MAX_RECORD_TEXT_BYTES: usize = 2048;
const MAX_USAGE_ENTRIES: usize = 256;

pub(crate) struct Recorder {
    pub pipeline: Pipeline,
    pub continuation: Continuation,
    /// What the store was last told.
    standing: RunState,
    stored_offset: u64,
    /// Only a published run can carry on after a restart, so only it stores its carry.
    stored_carry: Option<StoredResumeState>,
    findings_left: u64,
    bytes_until_checkpoint: usize,
    /// Steering that came before the run's stream could show it.
    unshown: Vec<Message>,
    has_begun: bool,
    /// The digest of the publisher's request that ended the run.
    last_request: Option<u64>,
}

impl Recorder {
    /// For a run that is stored as `record`, with `pipeline` at its last event.
    pub fn new(
        Prepared { pipeline, continuation }: Prepared,
        record: &RunRecord,
        max_findings: u64,
    ) -> Self {
        Self {
            pipeline,
            continuation,
            standing: RunState {
                status: record.status,
                error: record.error.clone(),
                usage: record.usage.clone(),
            },
            stored_offset: record.next_offset,
            stored_carry: record.is_published().then(StoredResumeState::default),
            findings_left: max_findings.saturating_sub(record.finding_count),
            bytes_until_checkpoint: MIN_CHECKPOINT_GAP,
            unshown: Vec::new(),
            has_begun: record.status != RunStatus::Queued,
            last_request: None,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// Takes a queued run out of the queue, with the thread as it now stands.
    pub fn begin(&mut self, prepared: Prepared) {
        Prepared { pipeline: self.pipeline, continuation: self.continuation } = prepared;
        self.has_begun = true;
    }

    /// Takes an agent's item. One that is refused has ended the run, which is all the answer it needs.
    pub fn take(&mut self, item: &[u8]) {
        let _ = self.pipeline.push(item);
        self.show_steering();
    }

    /// Takes an agent's items, which have a line end between them.
    pub fn take_lines(&mut self, items: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', items).chain([items.len()]) {
            self.take(&items[start..end]);
            start = end + 1;
        }
    }

    /// Takes those of a worker's items that are new. A gap ends the run.
    pub fn take_counted(&mut self, items: &[Bytes], offset: u64, ending: Option<Ending>) {
        match self.untaken(items, offset) {
            Ok(new) => new.iter().for_each(|item| self.take(item)),
            Err(gap) => self.pipeline.end(failure("protocol_violation", &gap.to_string())),
        }
        ending.into_iter().for_each(|ending| self.pipeline.end(ending));
    }

    /// What is new of `items`, which come after `offset` others.
    fn untaken<'i>(&self, items: &'i [Bytes], offset: u64) -> Result<&'i [Bytes], HubError> {
        let taken = self.pipeline.items_taken();
        let repeated = taken.checked_sub(offset).ok_or(HubError::OffsetGap { offset, taken })?;
        Ok(items.get(usize::try_from(repeated).unwrap_or(usize::MAX)..).unwrap_or_default())
    }

    /// Takes those of a publisher's items that are new. The run ends if they leave it finished.
    pub fn publish(&mut self, publish: &Publish) -> Result<(), HubError> {
        let &Publish { ref items, offset, digest, is_last, .. } = publish;
        let mut new = self.untaken(items, offset.unwrap_or(self.pipeline.items_taken()))?.iter();
        let verdict =
            new.try_for_each(|item| self.pipeline.push(item)).map_err(|refusal| match refusal {
                Refusal::BadItem(violation) => HubError::InvalidInput(format!(
                    "the item at offset {}: {violation}",
                    self.pipeline.items_taken()
                )),
                Refusal::Violation(violation) => HubError::ProtocolViolation(violation),
                _ => HubError::RunEnded,
            });
        if self.pipeline.is_at_terminal_event() && (is_last || self.pipeline.has_terminal_event()) {
            self.last_request = verdict.is_ok().then_some(digest);
            self.pipeline.end(Ending::Complete);
        }
        verdict
    }

    /// Puts a user's steering message into the stream, as soon as a run is active there.
    pub fn steer(&mut self, message: Message) {
        self.unshown.push(message);
    }

    pub fn unshown_steering(&self) -> usize {
        self.unshown.len()
    }

    fn show_steering(&mut self) {
        self.unshown.retain(|message| !self.pipeline.interject(message));
    }

    /// Moves everything new into `pending`, and closes the log there if the stream has ended.
    pub fn flush(&mut self, pending: &mut Pending, now: Timestamp) {
        self.show_steering();
        let output = self.pipeline.take_output();
        (pending.last_seq, pending.next_offset, pending.at) =
            (self.pipeline.last_seq(), self.pipeline.items_taken(), now);
        pending.is_news |= !output.frames.is_empty() || pending.next_offset != self.stored_offset;
        self.stored_offset = pending.next_offset;
        self.bytes_until_checkpoint =
            self.bytes_until_checkpoint.saturating_sub(output.frames.len());
        pending.frames = output.frames;

        if !output.findings.is_empty() {
            let changes = pending.changes();
            changes.finding_count = output.findings.len() as u64;
            changes.findings = output.findings;
            changes.findings.truncate(usize::try_from(self.findings_left).unwrap_or(usize::MAX));
            self.findings_left -= changes.findings.len() as u64;
        }
        let standing = standing_of(&self.pipeline, self.has_begun);
        if standing != self.standing {
            self.standing = standing.clone();
            pending.changes().state = Some(standing);
        }
        if self.pipeline.is_ended() {
            pending.changes().close = Some(self.close(now));
        } else {
            self.attach_resume_point(pending);
        }
    }

    fn attach_resume_point(&mut self, pending: &mut Pending) {
        if let Some(carry) = self
            .stored_carry
            .as_mut()
            .and_then(|stored| self.pipeline.resume_state_if_changed(stored))
        {
            pending.changes().attachments.push((Attachment::ResumeState, carry));
        }
        if self.bytes_until_checkpoint == 0
            && let Some(checkpoint) = self.pipeline.checkpoint()
        {
            self.bytes_until_checkpoint =
                MIN_CHECKPOINT_GAP.max(CHECKPOINT_GAP_FACTOR * checkpoint.len());
            if checkpoint.len() <= MAX_DOCUMENT_BYTES {
                pending.changes().attachments.push((Attachment::Checkpoint, checkpoint));
            }
        }
    }

    fn close(&self, now: Timestamp) -> Close {
        let close = Close {
            at: now,
            last_request: self.last_request,
            is_skipped: true,
            ..Close::default()
        };
        if !self.has_begun {
            return Close { unanswered: self.continuation.answers().to_vec(), ..close };
        }
        let code = self.standing.error.as_ref().and_then(|error| error.code.as_deref());
        let Closing { json, unanswered, is_skipped, .. } =
            self.continuation.close(&self.pipeline, code == Some(AgentError::UNAVAILABLE));
        // Only a thread full of escapes is so large. Its run is in the log, and the thread stays as it was.
        if json.len() > MAX_DOCUMENT_BYTES {
            return Close { unanswered, ..close };
        }
        Close { transcript: Some(json), unanswered, is_skipped, ..close }
    }
}

/// What a run's record should say, now that its stream is where `pipeline` has it.
pub(crate) fn standing_of(pipeline: &Pipeline, has_begun: bool) -> RunState {
    let Some(terminal) = pipeline.terminal().filter(|_| pipeline.has_terminal_event()) else {
        return RunState {
            status: if has_begun { RunStatus::Running } else { RunStatus::Queued },
            ..RunState::default()
        };
    };
    let error = match &*terminal.event {
        Event::RunError(error) => Some(RunFailure {
            code: error.code.as_deref().map(brief),
            message: brief(&error.message),
        }),
        _ => None,
    };
    let mut usage: Vec<_> = pipeline.usage().iter().take(MAX_USAGE_ENTRIES).cloned().collect();
    for name in usage.iter_mut().flat_map(|entry| [&mut entry.provider, &mut entry.model]) {
        *name = name.as_deref().map(brief);
    }
    RunState { status: RunStatus::after(&terminal.event), error, usage }
}

fn brief(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_RECORD_TEXT_BYTES)].to_owned()
}
