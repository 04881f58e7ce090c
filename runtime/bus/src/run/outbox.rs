//! What a run has produced and the log writer has not yet taken.
//!
//! The actor adds to it without waiting, and the writer takes all of it at once. So a run has at
//! most one entry in the writer's queue, and one row in a commit, however fast it is.

use jiff::Timestamp;
use parking_lot::Mutex;
use runbus_protocol::sse::Frames;

use runbus_store::{Append, Batch, Changes, RunKey};

#[derive(Default)]
pub(crate) struct Outbox(Mutex<Option<Box<Pending>>>);

#[derive(Default)]
pub(crate) struct Pending {
    pub frames: Vec<u8>,
    pub last_seq: u64,
    pub next_offset: u64,
    pub at: Timestamp,
    pub changes: Option<Box<Changes>>,
    /// Whether there is anything to store. If not, this only waits for earlier commits.
    pub is_news: bool,
    /// The inbox permits to give back.
    pub permits: u32,
    /// Called once all of this is durable, and dropped uncalled if it never will be.
    pub replies: Vec<Box<dyn FnOnce() + Send>>,
}

impl Outbox {
    /// Adds `next`. Says whether the outbox was empty, in which case the writer must be told.
    pub fn add(&self, next: Box<Pending>) -> bool {
        match &mut *self.0.lock() {
            Some(pending) => {
                pending.absorb(*next);
                false
            }
            empty => {
                *empty = Some(next);
                true
            }
        }
    }

    pub fn take(&self) -> Option<Box<Pending>> {
        self.0.lock().take()
    }
}

impl Pending {
    pub fn changes(&mut self) -> &mut Changes {
        self.is_news = true;
        self.changes.get_or_insert_default()
    }

    /// Moves what is to be stored into an append, and leaves the permits and replies.
    pub fn take_append(&mut self, run: &RunKey) -> Option<Append> {
        let batch = Batch::new(
            Frames::from_written(std::mem::take(&mut self.frames)),
            self.last_seq,
            self.at,
        );
        self.is_news.then(|| Append {
            changes: self.changes.take(),
            ..Append::new(run.clone(), batch, self.next_offset)
        })
    }

    fn absorb(&mut self, mut next: Self) {
        self.frames.append(&mut next.frames);
        self.permits += next.permits;
        self.replies.append(&mut next.replies);
        if next.is_news {
            self.at = if self.is_news { self.at } else { next.at };
            (self.last_seq, self.next_offset, self.is_news) =
                (next.last_seq, next.next_offset, true);
        }
        let Some(next) = next.changes else { return };
        let changes = self.changes();
        changes.findings.extend(next.findings);
        changes.finding_count += next.finding_count;
        changes
            .attachments
            .retain(|(kind, _)| next.attachments.iter().all(|(newer, _)| newer != kind));
        changes.attachments.extend(next.attachments);
        changes.state = next.state.or(changes.state.take());
        changes.close = next.close.or(changes.close.take());
    }
}
