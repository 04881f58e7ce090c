//! What a run begins from, and what is stored when it does.

use runbus_protocol::{Begun, Continuation, Keeper, Pipeline, RunInput, Settings, TreeChange};
use runbus_store::{Attachment, NewRun, RunRecord};

use crate::log::{MIN_COMMIT_BYTES, ThreadSummary, Uncommitted};

/// What a run begins from: a pipeline that holds its thread, the notes that it passes to the next
/// run, and its hold on the thread's tree.
pub(crate) struct Prepared {
    pub pipeline: Pipeline,
    pub continuation: Continuation,
    pub keeper: Keeper,
    /// Whether the run's messages are to join the tree when it closes.
    pub adds_messages: bool,
    /// This is present if the run is to leave its thread in memory.
    pub summary: Option<Box<ThreadSummary>>,
}

/// What is stored when a run begins, packed.
pub(crate) struct Beginning {
    pub input: Option<String>,
    pub opening: Option<String>,
    pub tree: Option<TreeChange>,
}

impl Prepared {
    /// Takes what [`runbus_protocol::StoredThread::begin`] or `go_on` gives for `run`.
    pub fn new(begun: Begun, mut settings: Settings, run: &RunRecord) -> Self {
        let Begun { baseline, continuation, keeper, decision, known_prefix, .. } = begun;
        continuation.configure(&mut settings);
        settings.known_prefix = known_prefix;
        let mut pipeline = Pipeline::new(settings, baseline, &run.id.to_string());
        if let Some((code, message)) = decision {
            pipeline.note_decision(code, message);
        }
        Self { pipeline, continuation, keeper, adds_messages: true, summary: None }
    }

    /// For a run that knows nothing of its thread. `answers` are the interrupts that it has
    /// answered.
    pub fn blank(answers: Vec<String>, settings: Settings, run: &RunRecord) -> Self {
        let mut begun = Begun::default();
        begun.continuation = Continuation::unbegun(answers);
        Self { adds_messages: false, ..Self::new(begun, settings, run) }
    }
}

impl Beginning {
    /// Takes what is to be stored out of `begun`, whose `input` is complete by now. Followers need
    /// no opening for the run that makes their thread, since they join it afterwards.
    pub fn of(begun: &mut Begun, input: &RunInput, is_thread_new: bool) -> Self {
        let input = begun.keeper.pack_input(input);
        let packer = &mut begun.keeper.packer;
        let opening = std::mem::take(&mut begun.opening);
        Self {
            input: Some(input),
            opening: (!is_thread_new).then(|| packer.pack(&opening.to_json())),
            tree: Some(TreeChange {
                pieces: packer.take_new(),
                ..std::mem::take(&mut begun.change)
            }),
        }
    }

    /// Takes the beginning out of a run that would make for a long commit. The run then stores it as
    /// its first append, which the log writer can divide.
    ///
    /// Answers stay with their input, by which they are given back if the run fails at once.
    pub fn take_if_large(run: &mut NewRun) -> Option<Self> {
        let is_large = run.bytes() > 2 * MIN_COMMIT_BYTES && run.answers.is_empty();
        is_large.then(|| Self {
            input: run.input.take(),
            opening: run.opening.take(),
            tree: run.tree.take(),
        })
    }

    pub fn add_to(self, uncommitted: &mut Uncommitted) {
        let changes = uncommitted.changes();
        changes.attachments.extend(self.input.map(|input| (Attachment::Input, input)));
        changes.attachments.extend(self.opening.map(|opening| (Attachment::Opening, opening)));
        changes.tree.extend(self.tree);
    }
}
