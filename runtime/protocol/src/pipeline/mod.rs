//! Whatever an agent sends, to a stream that the official client accepts.
//!
//! An item goes through these stages, one file each:
//!
//! 1. `intake`: text to an event with the right fields. Hooks, 0.x shapes and chunks are expanded.
//! 2. `order`: the verifier's rules, and what repair does about each. `calls` and `runs` hold the
//!    remedies that are particular to those.
//! 3. `content`: the reducer, and what repair does where a client would lose something.
//!    `twins` gives two things under one id two ids, and `renames` puts those into later events.
//! 4. `flags`: what is valid and still looks wrong.
//!
//! `ending` closes a stream that did not close itself, `catch_up` and `restate` sum one up for a
//! late viewer, and `resume` rebuilds a pipeline from what was stored.
//!
//! Whatever a stage adds or changes enters stage 2 like any other event. So nothing is recorded
//! that the verifier has not passed, and a clean stream meets no repair code at all. `streak` spares
//! a token the stages that the token before it has passed.

mod calls;
mod catch_up;
mod content;
mod ending;
mod flags;
mod intake;
mod interject;
mod order;
mod renames;
mod restate;
mod resume;
mod runs;
mod stray;
mod streak;
mod syntax;
mod twins;

pub use ending::{Ending, Terminal};
use resume::Carry;
pub use resume::StoredResumeState;
use serde::{Deserialize, Serialize};
use streak::Streak;

use crate::event::{Action, Code, EventView, Finding, Limits, Violation};
use crate::filter::StateKeys;
use crate::reduce::{Conversation, Transcript};
use crate::types::TokenUsage;
use crate::verify::Verifier;
use crate::wire::sse;

/// Expansion and repair add to a stream, and some repairs repeat what came before. Over time the
/// frames may weigh this many times the items, and at once this many events of the largest size.
const MAX_GROWTH: usize = 32;
const MAX_BURST_EVENTS: usize = 8;

/// What to do with a stream that breaks the protocol.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Validation {
    /// Make it valid with the least change, and record a finding.
    #[default]
    Repair,
    /// End the run with `RUN_ERROR`.
    Strict,
}

/// What a [`Pipeline`] is told about its run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The thread's id, as clients know it.
    pub thread_id: String,
    /// The id of the run that was asked for.
    pub run_id: String,
    /// The id under which the agent knows the thread, if that is another.
    pub agent_thread_id: Option<String>,
    /// Whether violations are mended or end the run.
    pub validation: Validation,
    /// The sizes past which the run is ended.
    pub limits: Limits,
    /// Whether the producer may leave `RUN_STARTED` out. If it does, a clean end is a success.
    pub opens_run: bool,
    /// Whether an unreadable item is handed back to the producer, and does not end the run.
    pub returns_bad_items: bool,
    /// Earlier runs' calls that the input's answers resume. The producer may announce them again.
    pub resumed_calls: Vec<String>,
    /// Earlier runs' calls that will never have a result. A call under one of these ids is a new one.
    pub cut_off_calls: Vec<String>,
    /// The calls that earlier turns have left to the application, and that have no result so far.
    pub passed_calls: Vec<String>,
    /// The keys of the state that end users see, if not all.
    pub state_keys: Option<StateKeys>,
}

impl Settings {
    /// Repair, with the default limits, for a producer that speaks AG-UI.
    pub fn new(thread_id: impl Into<String>, run_id: impl Into<String>) -> Self {
        Self {
            thread_id: thread_id.into(),
            run_id: run_id.into(),
            agent_thread_id: None,
            validation: Validation::default(),
            limits: Limits::default(),
            opens_run: false,
            returns_bad_items: false,
            resumed_calls: Vec::new(),
            cut_off_calls: Vec::new(),
            passed_calls: Vec::new(),
            state_keys: None,
        }
    }
}

/// Why an item was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// It is neither an event nor a hook. Nothing has changed, and the run goes on.
    #[error(transparent)]
    BadItem(Violation),
    /// It broke a rule, and the run has been ended with `RUN_ERROR`.
    #[error(transparent)]
    Violation(Violation),
    /// The stream had been ended before.
    #[error("the run has ended")]
    Ended,
}

/// What a pipeline has produced since it was last asked.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Output {
    /// Events as numbered SSE frames; see [`sse::Frames`].
    pub frames: Vec<u8>,
    /// Every repair, flag and refusal.
    pub findings: Vec<Finding>,
}

/// The state of one run's stream.
#[derive(Debug)]
pub struct Pipeline {
    settings: Settings,
    carry: Carry,
    verifier: Verifier,
    conversation: Conversation,
    streak: Option<Box<Streak>>,
    output: Output,
    last_seq: u64,
    items_taken: u64,
    /// The bytes of frames that the items so far have not paid for.
    excess_bytes: usize,
    /// The newest event, while that is a terminal one.
    terminal: Option<Terminal>,
    usage: Vec<TokenUsage>,
    /// Whether the requested run has had its terminal event.
    has_terminal_event: bool,
    is_ended: bool,
    /// Events made from hooks are always mended: their author had no say in their order.
    is_in_hook: bool,
    /// How many mends deep the event in hand is.
    depth: u8,
}

impl Pipeline {
    /// A pipeline for a client that holds `baseline`. Ids that it has to make up begin with `id_seed`.
    pub fn new(settings: Settings, baseline: Transcript, id_seed: &str) -> Self {
        let mut pipeline = Self {
            carry: Carry::new(id_seed),
            verifier: Verifier::default(),
            conversation: Conversation::new(baseline, settings.limits),
            settings,
            streak: None,
            output: Output::default(),
            last_seq: 0,
            items_taken: 0,
            excess_bytes: 0,
            terminal: None,
            usage: Vec::new(),
            has_terminal_event: false,
            is_ended: false,
            is_in_hook: false,
            depth: 0,
        };
        if pipeline.repairs() {
            pipeline.learn_renames();
        }
        pipeline
    }

    /// Takes the text of one event or hook.
    pub fn push(&mut self, item: &[u8]) -> Result<(), Refusal> {
        if self.is_ended {
            return Err(Refusal::Ended);
        }
        let (seq_before, findings_before) = (self.last_seq, self.output.findings.len());
        self.items_taken += 1;
        self.excess_bytes = self.excess_bytes.saturating_sub(MAX_GROWTH * item.len());
        // Checking is several times faster than converting.
        let text = str::from_utf8(item).map_or_else(|_| String::from_utf8_lossy(item), Into::into);
        if self.follows_streak(&text) {
            return Ok(());
        }
        self.streak = None;
        let frame_at = self.output.frames.len();
        let taken = match self.intake(&text) {
            Ok(()) => {
                if self.last_seq == seq_before + 1 && self.output.findings.len() == findings_before
                {
                    self.begin_streak(&text, frame_at);
                }
                Ok(())
            }
            Err(violation)
                if self.settings.returns_bad_items
                    && is_unreadable(&violation)
                    && self.last_seq == seq_before =>
            {
                self.items_taken -= 1;
                self.output.findings.truncate(findings_before);
                Err(Refusal::BadItem(violation))
            }
            Err(violation) => {
                self.refuse(&violation);
                Err(Refusal::Violation(violation))
            }
        };
        self.anchor_findings(findings_before);
        taken
    }

    /// Hands over the frames and findings made so far.
    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    /// Makes room for frames that will hold about this many bytes of events.
    pub fn reserve(&mut self, bytes: usize) {
        self.output.frames.reserve(bytes);
    }

    /// The number of events recorded, which is also the newest one's sequence number.
    pub fn last_seq(&self) -> u64 {
        self.last_seq
    }

    /// The number of items that the producer has sent and need not send again.
    pub fn items_taken(&self) -> u64 {
        self.items_taken
    }

    /// What a client holds after the events so far.
    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    /// What a client holds, once the pipeline is done with.
    pub fn into_transcript(self) -> Transcript {
        self.conversation.into_transcript()
    }

    /// The id under which the agent knows the thread, if that is not the clients' own.
    pub fn agent_thread_id(&self) -> Option<&str> {
        self.settings.agent_thread_id.as_deref()
    }

    /// Fails if the thread or the stream has grown past its limit.
    fn check_growth(&self) -> Result<(), Violation> {
        let Limits { max_thread_bytes, max_event_bytes, .. } = self.settings.limits;
        if self.conversation.bytes() + self.verifier.bytes() > max_thread_bytes {
            return Err(Violation::too_large("the thread", max_thread_bytes));
        }
        if self.excess_bytes / MAX_BURST_EVENTS
            > max_event_bytes.max(Limits::default().max_event_bytes)
        {
            let message =
                format!("repairs would make the stream more than {MAX_GROWTH} times as long");
            return Err(Violation::new(Code::LimitExceeded, message));
        }
        Ok(())
    }

    fn repairs(&self) -> bool {
        self.settings.validation == Validation::Repair || self.is_in_hook
    }

    /// Makes `event` part of the stream. It has passed the verifier and the reducer.
    fn record(&mut self, event: &EventView<'_>) {
        self.streak = None;
        self.last_seq += 1;
        self.excess_bytes += event.json().len();
        sse::write_frame(&mut self.output.frames, Some(self.last_seq), event.json());
        self.track_ending(event);
        self.verifier.record(event);
    }

    fn note(&mut self, action: Action, violation: bool, code: Code, message: String) {
        let (seq, item) = (self.last_seq + 1, self.items_taken);
        self.output.findings.push(Finding { seq, item, code, message, action, violation });
    }

    /// Records that `violation` is about to be mended by `remedy`.
    fn note_mended(&mut self, violation: &Violation, remedy: &str) {
        self.note(Action::Repaired, true, violation.code, format!("{violation}; {remedy}"));
    }

    /// A finding names the event about to be recorded. If none was, it names the one before.
    fn anchor_findings(&mut self, from: usize) {
        for finding in self.output.findings.iter_mut().skip(from) {
            finding.seq = finding.seq.min(self.last_seq);
        }
    }

    /// Runs one more level of mending. Each mend removes a defect, so the limit is only a backstop.
    fn deeper(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        const MAX_DEPTH: u8 = 16;
        if self.depth == MAX_DEPTH {
            return Err(Violation::new(
                Code::LimitExceeded,
                format!("an event needs more than {MAX_DEPTH} repairs"),
            ));
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }
}

fn is_unreadable(violation: &Violation) -> bool {
    matches!(violation.code, Code::InvalidJson | Code::NotAnEvent | Code::InvalidHook)
}
