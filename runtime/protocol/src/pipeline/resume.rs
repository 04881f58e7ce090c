//! Carrying a stream on in another process.
//!
//! Most of a pipeline's state follows from the events that it recorded, and a checkpoint only saves
//! reading them all. The rest is the carry, which must be stored with the events that changed it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Pipeline;
use crate::event::ids::Ids;
use crate::event::legacy::Thinking;
use crate::event::{Code, EventView, Item, Limits, Violation};
use crate::expand::ChunkExpander;
use crate::expand::hooks::Hooks;
use crate::json;
use crate::reduce::Conversation;
use crate::verify::Verifier;
use crate::wire::sse::Frames;

/// Raise this when the verifier's or the reducer's fields change. Older checkpoints are then ignored.
const CHECKPOINT_VERSION: u32 = 2;

/// What the recorded events do not show. This is a stored format: fields may be added, not changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Carry {
    pub ids: Ids,
    pub lanes: ChunkExpander,
    pub thinking: Thinking,
    pub hooks: Hooks,
    /// The item that a chunk with no id and no lane most likely continues.
    pub last_chunked: Option<(Item, String)>,
    /// Chunked calls that have left their lane with partial arguments, and are still open.
    pub parked_calls: BTreeSet<String>,
    /// Open calls that were announced a second time, whose arguments may come again.
    pub repeated_calls: BTreeSet<String>,
    /// From the producer's id to the one that clients were given.
    pub renamed_messages: BTreeMap<String, String>,
    pub renamed_reasoning: BTreeMap<String, String>,
    pub renamed_activities: BTreeMap<String, String>,
    pub renamed_calls: BTreeMap<String, String>,
    /// The `RUN_FINISHED` that a run reopened for late content is to end with.
    pub owed_finish: Option<String>,
    /// Runs that the producer started inside the active one, and has not finished.
    pub inner_runs: BTreeSet<String>,
    /// The finish of such a run, while it is the producer's newest event.
    pub inner_finish: Option<String>,
    pub is_opened_by_hub: bool,
}

impl Carry {
    pub fn new(id_seed: &str) -> Self {
        Self { ids: Ids::new(id_seed), ..Self::default() }
    }

    /// The renamed messages of one kind. An activity is no item.
    pub fn renames_of(&mut self, item: Option<Item>) -> &mut BTreeMap<String, String> {
        match item {
            Some(Item::Reasoning) => &mut self.renamed_reasoning,
            Some(_) => &mut self.renamed_messages,
            None => &mut self.renamed_activities,
        }
    }

    /// Forgets what a terminal event makes moot.
    pub fn forget_run(&mut self) {
        self.hooks = Hooks::default();
        self.parked_calls.clear();
        self.repeated_calls.clear();
        self.owed_finish = None;
        self.inner_runs.clear();
        self.inner_finish = None;
        self.is_opened_by_hub = false;
    }
}

#[derive(Serialize, Deserialize)]
struct Checkpoint<V, C> {
    version: u32,
    last_seq: u64,
    verifier: V,
    conversation: C,
}

impl Pipeline {
    /// What the recorded events do not show, as JSON, unless `stored` says the same already.
    pub fn resume_state_if_changed(&self, stored: &mut StoredResumeState) -> Option<String> {
        if stored.0.as_deref() == Some(&self.carry) {
            return None;
        }
        stored.0 = Some(Box::new(self.carry.clone()));
        Some(json::encode(&self.carry))
    }

    /// What the events so far add up to, so that a restart need not read them. Only for an active run.
    pub fn checkpoint(&self) -> Option<String> {
        let Self { last_seq, verifier, conversation, .. } = self;
        let checkpoint =
            Checkpoint { version: CHECKPOINT_VERSION, last_seq: *last_seq, verifier, conversation };
        (!self.is_at_terminal_event()).then(|| json::encode(&checkpoint))
    }

    /// Begins a new pipeline from a checkpoint. One that cannot be read is ignored, at the price of
    /// replaying more: [`Self::last_seq`] says from where.
    pub fn restore_checkpoint(&mut self, checkpoint: &str) {
        if let Ok(checkpoint) = json::decode::<Checkpoint<Verifier, Conversation>>(checkpoint)
            && checkpoint.version == CHECKPOINT_VERSION
        {
            (self.last_seq, self.verifier, self.conversation) =
                (checkpoint.last_seq, checkpoint.verifier, checkpoint.conversation);
            self.conversation.set_limits(self.settings.limits);
        }
    }

    /// Takes events that were recorded before, and records nothing.
    pub fn replay(&mut self, frames: &Frames) -> Result<(), Violation> {
        self.conversation.set_limits(Limits::LOOSEST);
        for frame in frames.iter() {
            let event = EventView::parse(frame.json)?;
            // What a client skipped the first time, it skips now.
            let _ = self.conversation.apply(&event);
            self.track_ending(&event);
            self.verifier.record(&event);
            self.last_seq += 1;
        }
        self.conversation.set_limits(self.settings.limits);
        Ok(())
    }

    /// Completes a replay with the stored carry and the producer's position.
    pub fn restore_resume_state(
        &mut self,
        carry: Option<&str>,
        items_taken: u64,
    ) -> Result<(), Violation> {
        if let Some(carry) = carry {
            let unreadable = |error| {
                Violation::new(Code::InvalidJson, format!("the run's stored state: {error}"))
            };
            self.carry = json::decode(carry).map_err(unreadable)?;
        }
        self.items_taken = items_taken;
        // Only the carry tells a producer's new run from one that was opened again.
        self.has_terminal_event &= self.is_at_terminal_event();
        Ok(())
    }
}

/// The carry as it was last handed out by [`Pipeline::resume_state_if_changed`].
#[derive(Debug, Default)]
pub struct StoredResumeState(Option<Box<Carry>>);
