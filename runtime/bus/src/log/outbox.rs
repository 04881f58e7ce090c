//! What a run has produced and the log writer has not yet taken.
//!
//! The run's actor adds to the outbox without waiting, and the writer takes all of it at once. So a
//! run has at most one entry in the writer's queue, and one row in a commit, however fast it is.

use jiff::Timestamp;
use parking_lot::Mutex;
use runbus_protocol::TreeChange;
use runbus_protocol::pieces::Piece;
use runbus_protocol::sse::Frames;
use runbus_store::{Append, Batch, Changes, RunKey};
use tokio::sync::oneshot;

use super::RecentThread;
use super::backlog::{RECORD_BYTES, size_of_changes};
use crate::memory::Reservation;

#[derive(Default)]
pub(super) struct Outbox(Mutex<Content>);

#[derive(Default)]
struct Content {
    waiting: Option<Box<Uncommitted>>,
    /// Once the store has refused an append, whatever follows from it is dropped.
    is_refused: bool,
    is_refusal_new: bool,
}

/// What a run wants stored, and who waits for that.
#[derive(Default)]
pub(crate) struct Uncommitted {
    pub frames: Vec<u8>,
    /// The frames as they are stored, if that is not as viewers get them.
    pub packed_frames: Option<Vec<u8>>,
    pub last_seq: u64,
    pub next_offset: u64,
    pub at: Timestamp,
    pub changes: Option<Box<Changes>>,
    /// The thread as it stands after these changes, if they close the run's log.
    pub thread: Option<Box<RecentThread>>,
    /// Whether there is anything to store. If not, the waiters only wait for earlier commits.
    pub has_append: bool,
    /// Whether this is the last that this process writes of a run whose log stays open, as at
    /// shutdown.
    pub detaches: bool,
    /// Whether this follows from what the store has, and not from what the run's actor has sent.
    pub is_rebuilt: bool,
    /// How much of the run's budget the commit frees.
    pub cost: u32,
    /// This counts the frames until no viewer has them, and the rest until the commit.
    pub memory: Option<Reservation>,
    /// These are signalled after the commit, and dropped if it will never be made.
    pub waiters: Vec<oneshot::Sender<()>>,
}

/// An answer that its receiver gets only after a commit, so that it never tells of what may be
/// lost.
pub(crate) struct DurableReply<T> {
    answer: oneshot::Sender<T>,
    committed: oneshot::Sender<()>,
}

/// The receiving end of a [`DurableReply`].
pub(crate) struct PendingReply<T> {
    answer: oneshot::Receiver<T>,
    committed: oneshot::Receiver<()>,
}

impl Outbox {
    /// Adds `next`. Says whether the outbox was empty, in which case the writer must be told.
    pub fn add(&self, next: Box<Uncommitted>) -> bool {
        let mut content = self.0.lock();
        if content.is_refused && !next.is_rebuilt {
            return false;
        }
        match &mut content.waiting {
            Some(waiting) => {
                waiting.absorb(*next);
                false
            }
            empty => {
                *empty = Some(next);
                true
            }
        }
    }

    pub fn take(&self) -> Option<Box<Uncommitted>> {
        self.0.lock().waiting.take()
    }

    /// If the outbox has far more than `bytes` of pieces, this takes about that much of the first.
    /// Nothing refers to them until the rest is committed, so they can be stored ahead of it.
    pub fn take_pieces(&self, bytes: usize) -> Option<TreeChange> {
        let mut content = self.0.lock();
        let tree = &mut content.waiting.as_mut()?.changes.as_mut()?.tree;
        let all = tree.iter().flat_map(|change| &change.pieces);
        if all.map(|piece| piece.text.len()).sum::<usize>() <= 2 * bytes {
            return None;
        }
        let pieces = &mut tree.iter_mut().find(|change| !change.pieces.is_empty())?.pieces;
        let mut taken = 0;
        let is_enough = |piece: &Piece| {
            taken += piece.text.len() + RECORD_BYTES;
            taken >= bytes
        };
        let count = pieces.iter().position(is_enough).map_or(pieces.len(), |last| last + 1);
        Some(TreeChange { pieces: pieces.drain(..count).collect(), ..TreeChange::default() })
    }

    /// About how many bytes the outbox would add to a commit.
    pub fn bytes(&self) -> usize {
        self.0.lock().waiting.as_ref().map_or(0, |waiting| waiting.stored_bytes())
    }

    pub fn refuse(&self) {
        let mut content = self.0.lock();
        content.waiting = None;
        content.is_refusal_new |= !content.is_refused;
        content.is_refused = true;
    }

    pub fn take_refusal(&self) -> bool {
        std::mem::take(&mut self.0.lock().is_refusal_new)
    }
}

impl Uncommitted {
    /// An empty one, for a run whose actor is gone.
    pub fn rebuilt() -> Box<Self> {
        Box::new(Self { is_rebuilt: true, ..Self::default() })
    }

    pub(super) fn held_bytes(&self) -> usize {
        let unpacked = if self.packed_frames.is_some() { self.frames.len() } else { 0 };
        unpacked + self.stored_bytes()
    }

    fn stored_bytes(&self) -> usize {
        let frames = self.packed_frames.as_ref().unwrap_or(&self.frames);
        frames.len() + self.changes.as_deref().map_or(0, size_of_changes)
    }

    pub fn changes(&mut self) -> &mut Changes {
        self.has_append = true;
        self.changes.get_or_insert_default()
    }

    /// A receiver that resolves after the commit, and fails if there will be none.
    pub fn committed(&mut self) -> oneshot::Receiver<()> {
        let (waiter, committed) = oneshot::channel();
        self.waiters.push(waiter);
        committed
    }

    /// Moves what is to be stored into an append, and leaves the rest. If the frames are stored
    /// packed, the rest includes the frames for viewers.
    pub fn take_append(&mut self, run: &RunKey) -> Option<Append> {
        if !self.has_append {
            return None;
        }
        let stored = self.packed_frames.take().unwrap_or_else(|| std::mem::take(&mut self.frames));
        let batch = Batch::new(Frames::from_written(stored), self.last_seq, self.at);
        let changes = self.changes.take();
        Some(Append { run: run.clone(), batch, next_offset: self.next_offset, changes })
    }

    fn absorb(&mut self, mut next: Self) {
        if self.packed_frames.is_some() || next.packed_frames.is_some() {
            let packed = self.packed_frames.get_or_insert_with(|| self.frames.clone());
            packed.extend(next.packed_frames.as_ref().unwrap_or(&next.frames));
        }
        self.frames.append(&mut next.frames);
        self.waiters.append(&mut next.waiters);
        self.cost += next.cost;
        match (&mut self.memory, next.memory) {
            (Some(memory), Some(more)) => memory.absorb(more),
            (memory @ None, more) => *memory = more,
            (Some(_), None) => {}
        }
        self.detaches |= next.detaches;
        self.thread = next.thread.or(self.thread.take());
        if next.has_append {
            if !self.has_append {
                self.at = next.at;
            }
            self.has_append = true;
            self.last_seq = next.last_seq;
            self.next_offset = next.next_offset;
        }
        let Some(next) = next.changes else { return };
        let Changes { findings, finding_count, attachments, tree, state, agent_thread_id, close } =
            *next;
        let changes = self.changes();
        changes.findings.extend(findings);
        changes.finding_count += finding_count;
        changes.attachments.retain(|(kind, _)| attachments.iter().all(|(newer, _)| newer != kind));
        changes.attachments.extend(attachments);
        changes.tree.extend(tree);
        changes.state = state.or(changes.state.take());
        changes.agent_thread_id = agent_thread_id.or(changes.agent_thread_id.take());
        changes.close = close.or(changes.close.take());
    }
}

impl<T> DurableReply<T> {
    pub fn channel() -> (Self, PendingReply<T>) {
        let (answer, answered) = oneshot::channel();
        let (waiter, committed) = oneshot::channel();
        (Self { answer, committed: waiter }, PendingReply { answer: answered, committed })
    }

    /// Has `answer` delivered once `uncommitted`, and all that came before it, is durable.
    pub fn send_after(self, uncommitted: &mut Uncommitted, answer: T) {
        let _ = self.answer.send(answer);
        uncommitted.waiters.push(self.committed);
    }
}

impl<T> PendingReply<T> {
    /// The answer, or `None` if none was given or its commit was never made. It is safe to cancel.
    pub async fn receive(&mut self) -> Option<T> {
        (&mut self.committed).await.ok()?;
        self.answer.try_recv().ok()
    }
}
