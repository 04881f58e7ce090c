//! Continuing a stream after a restart, or on another node.
//!
//! Most of a pipeline's state follows from the events that it recorded, and a checkpoint only saves
//! replaying them all. The rest is the resume state, which must be stored in the same commit as the
//! events that changed it.
//!
//! To resume, make a new pipeline and call [`Pipeline::restore_checkpoint`], [`Pipeline::replay`]
//! and [`Pipeline::restore_resume_state`], in that order.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Pipeline;
use crate::event::ids::IdGenerator;
use crate::event::legacy::ThinkingTranslator;
use crate::event::{Code, EventView, Limits, OpenKind, Violation};
use crate::expand::ChunkExpander;
use crate::expand::hooks::HookExpander;
use crate::json;
use crate::reduce::Conversation;
use crate::types::TokenUsage;
use crate::verify::Verifier;
use crate::wire::sse::Frames;

/// Raise this version when the verifier's or the reducer's fields change. Older checkpoints are
/// then ignored.
const CHECKPOINT_VERSION: u32 = 2;

/// The part of a pipeline's state that its recorded events do not show. It is stored, so fields may
/// be added but not changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ResumeState {
    pub ids: IdGenerator,
    #[serde(rename = "lanes")]
    pub chunks: ChunkExpander,
    pub thinking: ThinkingTranslator,
    pub hooks: HookExpander,
    /// The item that a chunk with no id and no lane most likely continues.
    pub last_chunked: Option<(OpenKind, String)>,
    /// Chunked calls that another event interrupted in the middle of their arguments. They are
    /// still open.
    #[serde(rename = "parked_calls")]
    pub incomplete_chunked_calls: BTreeSet<String>,
    /// Open calls that were announced a second time, whose arguments may come again.
    pub repeated_calls: BTreeSet<String>,
    /// These four map the producer's id to the one that clients were given.
    pub renamed_messages: BTreeMap<String, String>,
    pub renamed_reasoning: BTreeMap<String, String>,
    pub renamed_activities: BTreeMap<String, String>,
    pub renamed_calls: BTreeMap<String, String>,
    /// The `RUN_FINISHED` to repeat at the end of a run that was reopened for late content.
    #[serde(rename = "owed_finish")]
    pub deferred_finish: Option<String>,
    /// Runs that the producer started inside the active one, and has not finished.
    pub inner_runs: BTreeSet<String>,
    /// The `RUN_FINISHED` of an inner run, while it is the producer's newest event. If nothing
    /// follows, it finishes the outer run.
    pub inner_finish: Option<String>,
    /// Whether the hub made the active run's `RUN_STARTED`, because the producer sent none.
    pub is_opened_by_hub: bool,
    /// Whether the producer has started another run since the requested run's terminal event. In
    /// the log, that can look just like a run that the hub reopened for late content.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_started_again: bool,
}

impl ResumeState {
    pub fn new(id_seed: &str) -> Self {
        Self { ids: IdGenerator::new(id_seed), ..Self::default() }
    }

    /// Returns the renames of one kind of message. `None` means activities, which are not items.
    pub fn renames_of(&mut self, item: Option<OpenKind>) -> &mut BTreeMap<String, String> {
        match item {
            Some(OpenKind::Reasoning) => &mut self.renamed_reasoning,
            Some(_) => &mut self.renamed_messages,
            None => &mut self.renamed_activities,
        }
    }

    /// Forgets what no longer matters after a terminal event.
    pub fn forget_run(&mut self) {
        self.hooks = HookExpander::default();
        self.incomplete_chunked_calls.clear();
        self.repeated_calls.clear();
        self.deferred_finish = None;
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    usage_so_far: Vec<TokenUsage>,
}

impl Pipeline {
    /// Returns the resume state as JSON if it differs from `stored`, and updates `stored`.
    pub fn resume_state_if_changed(&self, stored: &mut StoredResumeState) -> Option<String> {
        if stored.0.as_deref() == Some(&self.resume_state) {
            return None;
        }
        stored.0 = Some(Box::new(self.resume_state.clone()));
        Some(json::encode(&self.resume_state))
    }

    /// Returns a checkpoint: what the events so far add up to, so that a restart need not replay
    /// them. There is none while the stream is at a terminal event.
    pub fn checkpoint(&self) -> Option<String> {
        let Self { last_seq, verifier, conversation, .. } = self;
        let checkpoint = Checkpoint {
            version: CHECKPOINT_VERSION,
            last_seq: *last_seq,
            verifier,
            conversation,
            usage_so_far: self.unreported_usage.clone(),
        };
        (!self.is_at_terminal_event()).then(|| json::encode(&checkpoint))
    }

    /// Starts a new pipeline from a checkpoint. An unreadable checkpoint is ignored, which only
    /// means more to replay. [`Self::last_seq`] says where the replay must begin.
    pub fn restore_checkpoint(&mut self, checkpoint: &str) {
        if let Ok(checkpoint) = json::decode::<Checkpoint<Verifier, Conversation>>(checkpoint)
            && checkpoint.version == CHECKPOINT_VERSION
        {
            self.last_seq = checkpoint.last_seq;
            self.unreported_usage = checkpoint.usage_so_far;
            self.verifier = checkpoint.verifier;
            self.conversation = checkpoint.conversation;
            self.conversation.restore(self.settings.limits);
        }
    }

    /// Applies events that were recorded before. They produce no output.
    pub fn replay(&mut self, frames: &Frames) -> Result<(), Violation> {
        self.conversation.set_limits(Limits::LOOSEST);
        for frame in frames.iter() {
            let event = EventView::parse(frame.json)?;
            // An event that was skipped when it was recorded is skipped again, which is no error.
            let _ = self.conversation.apply(&event);
            self.track_ending(&event);
            self.verifier.record(&event);
            self.last_seq += 1;
        }
        self.conversation.set_limits(self.settings.limits);
        Ok(())
    }

    /// Completes a replay with the stored resume state and the number of items that the producer
    /// had sent.
    pub fn restore_resume_state(
        &mut self,
        resume_state: Option<&str>,
        items_taken: u64,
    ) -> Result<(), Violation> {
        if let Some(resume_state) = resume_state {
            let unreadable = |error| {
                Violation::new(Code::InvalidJson, format!("the run's stored state: {error}"))
            };
            self.resume_state = json::decode(resume_state).map_err(unreadable)?;
        }
        self.items_taken = items_taken;
        // Earlier versions did not store `has_started_again`, so a run that is active counts as
        // well.
        if self.resume_state.has_started_again || !self.is_at_terminal_event() {
            self.has_terminal_event = false;
        }
        Ok(())
    }
}

/// The resume state as [`Pipeline::resume_state_if_changed`] last returned it.
#[derive(Debug, Default)]
pub struct StoredResumeState(Option<Box<ResumeState>>);
