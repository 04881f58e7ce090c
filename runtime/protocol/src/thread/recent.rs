//! What a run hands to the next one on its thread, which then neither reads the store nor works
//! through the messages that both inputs begin with.
//!
//! All of it can be worked out again from the store and the input, with the same result.

use std::sync::Arc;

use super::graft::Grafter;
use super::{Closing, Keeper, NodeRow, StoredThread, TreeChange};
use crate::event::Violation;
use crate::input::RunInput;
use crate::json;
use crate::pieces::{PackedList, Packer};
use crate::types::Message;

/// About the memory that a node takes beside its text, in its row, the tree and the path.
const NODE_BYTES: usize = 256;

/// What a live run keeps of its thread only for the sake of the next run.
#[derive(Debug, Default)]
pub(super) struct Kept {
    pub rows: Vec<NodeRow>,
    pub row_bytes: usize,
    pub input: LastInput,
}

/// What the last run has worked out already.
#[derive(Debug, Default)]
pub(super) struct Shortcuts {
    pub grafter: Grafter,
    pub packer: Packer,
    pub input: LastInput,
}

/// The messages of the last run's input.
#[derive(Debug, Default)]
pub(super) struct LastInput {
    /// This is present if they are the very first messages of the path.
    pub on_path: Option<SentMessages>,
    pub packed: Option<PackedList>,
}

#[derive(Debug)]
pub(super) struct SentMessages {
    pub json: Arc<String>,
    pub count: usize,
}

impl Kept {
    pub fn new(rows: Vec<NodeRow>, input: LastInput) -> Self {
        let sizes = rows.iter().map(|row| NODE_BYTES + row.message_id.len() + row.message.len());
        Self { row_bytes: sizes.sum(), rows, input }
    }
}

impl StoredThread {
    /// The same as [`RunInput::messages`].
    pub(super) fn messages_in(&self, input: &RunInput) -> Result<Vec<Message>, Violation> {
        let last = self.shortcuts.as_ref().and_then(|shortcuts| shortcuts.input.on_path.as_ref());
        let list = input.get("messages").unwrap_or_default();
        let added = last.and_then(|last| Some((last.count, json::added_to(&last.json, list)?)));
        let Some((count, added)) = added else { return input.messages() };
        let added = RunInput::read_messages(&["[", added].concat())?;
        let mut messages = Vec::with_capacity(count + added.len());
        messages.extend_from_slice(&self.saved.messages()[..count]);
        messages.extend(added);
        Ok(messages)
    }
}

impl Keeper {
    /// Returns `input` in its packed form.
    pub fn pack_input(&mut self, input: &RunInput) -> String {
        let mut packed_list = self.kept.as_mut().and_then(|kept| kept.input.packed.take());
        let packed = input.to_json_with(|name, json| match name {
            "messages" => self.packer.pack_growing_list(json, &mut packed_list),
            _ => self.packer.pack_member(json),
        });
        if let Some(kept) = &mut self.kept {
            kept.input.packed = packed_list;
        }
        packed
    }

    /// About the memory that is kept for the next run, beside the run's input.
    pub fn kept_bytes(&self) -> usize {
        self.kept.as_ref().map_or(0, |kept| kept.row_bytes)
    }

    /// The thread as it will be read once `change` is stored, which [`Self::close`] has made from
    /// `closing`. Returns `None` unless the run was begun with
    /// [`keeps_thread`](super::Starter::keeps_thread).
    pub fn leave(&mut self, closing: &Closing<'_>, change: &TreeChange) -> Option<StoredThread> {
        let Kept { rows, input, .. } = *self.kept.take()?;
        let shortcuts =
            Shortcuts { grafter: self.grafter.clone(), packer: self.packer.once_stored(), input };
        let mut thread = StoredThread {
            tree: self.grafter.tree.clone(),
            rows,
            head: change.head?,
            path: self.grafter.path().collect(),
            saved: closing.to_saved().ok()?,
            is_trial: false,
            shortcuts: Some(Box::new(shortcuts)),
        };
        change.apply_to(&mut thread.rows);
        Some(thread)
    }
}
