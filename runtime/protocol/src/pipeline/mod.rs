//! The pipeline turns whatever an agent sends into a stream that the official client accepts.
//!
//! [`Pipeline::push`] takes an item, which is the text of one event or hook, through four stages:
//!
//! | Stage | Job | Helped by |
//! | --- | --- | --- |
//! | 1. `intake` | Parses the item, expands hooks, 0.x shapes and chunks, and checks fields | `syntax`, `chunks` |
//! | 2. `order` | Checks the event against the verifier, and repairs the order | `runs`, `calls`, `renames` |
//! | 3. `content` | Applies the event to the conversation, and keeps what a client would lose | `duplicate_ids`, `open_items` |
//! | 4. `flags` | Reports what is valid but looks wrong | |
//!
//! An event that a stage adds or changes enters stage 2 like any other. So the verifier has passed
//! everything that is recorded, and a clean stream runs no repair code at all.
//!
//! | File | Job |
//! | --- | --- |
//! | `settings` | What a pipeline is told about its run |
//! | `fast_path` | Letting a delta skip the stages that the delta before it has passed |
//! | `ending` | Ending a stream that did not end itself |
//! | `usage` | Counting tokens that no terminal event reports |
//! | `evidence` | Completing findings with what was sent, and what became of it |
//! | `large_values` | Sending photos as links, where an event would be too large |
//! | `opening` | What a run's beginning changes for a follower, or for a client that is behind |
//! | `interject` | Adding a user's message to a running stream |
//! | `stray` | Reporting a program's output that was not accepted as an item |
//! | `catch_up`, `snapshot_writer` | Summing up a stream for a viewer who joins late |
//! | `resume` | Rebuilding a pipeline from what was stored |
//! | `review` | Listing everything that is wrong with a saved stream |

mod calls;
mod catch_up;
mod chunks;
mod content;
mod duplicate_ids;
mod ending;
mod evidence;
mod fast_path;
mod flags;
mod intake;
mod interject;
mod large_values;
mod open_items;
mod opening;
mod order;
mod renames;
mod resume;
mod review;
mod runs;
mod settings;
mod snapshot_writer;
mod stray;
mod syntax;
mod usage;

pub use ending::{Ending, Terminal};
use fast_path::DeltaFastPath;
pub use opening::Opening;
use resume::ResumeState;
pub use resume::StoredResumeState;
pub use review::{Problem, Review};
pub use settings::{Settings, Validation};
pub use snapshot_writer::Audience;

use crate::event::{Action, Code, EventView, Finding, Limits, Violation};
use crate::json;
use crate::pieces::{Piece, Pieces};
use crate::reduce::{Conversation, Transcript};
use crate::types::TokenUsage;
use crate::verify::Verifier;
use crate::wire::sse;

/// Expansion and repair add to a stream, and some repairs repeat earlier content. Over time, the
/// output may be at most this many times the size of the input.
const MAX_GROWTH: usize = 32;
/// The output may run ahead of [`MAX_GROWTH`] by this many events of the largest size.
const MAX_BURST_EVENTS: usize = 8;
/// About what the pipeline's small parts hold together, such as its settings and its resume state.
const BASE_BYTES: usize = 2048;

/// Why an item was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The item is neither an event nor a hook. Nothing has changed, and the run goes on.
    #[error(transparent)]
    BadItem(Violation),
    /// The item broke a rule, and the run has been ended with `RUN_ERROR`.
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
    /// The large values to which the frames have links for the first time.
    pub values: Vec<Piece>,
}

/// Validates, repairs, numbers and frames the events of one run.
#[derive(Debug)]
pub struct Pipeline {
    settings: Settings,
    resume_state: ResumeState,
    verifier: Verifier,
    conversation: Conversation,
    /// The large values that have been sent as links.
    values: Pieces,
    fast_path: Option<Box<DeltaFastPath>>,
    output: Output,
    last_seq: u64,
    items_taken: u64,
    /// The bytes of output beyond what [`MAX_GROWTH`] allows for the items so far.
    excess_bytes: usize,
    /// The newest event, if it is a terminal event.
    terminal: Option<Terminal>,
    usage: Vec<TokenUsage>,
    /// The tokens that the agent has used and that no terminal event has reported yet.
    unreported_usage: Vec<TokenUsage>,
    /// Whether the requested run has had its terminal event.
    has_terminal_event: bool,
    /// Whether the stream has been ended, so that later items are refused.
    is_ended: bool,
    /// Whether the current event was made from a hook. Such events are repaired even in strict
    /// mode, since the hub chose their order.
    is_in_hook: bool,
    /// How many repairs the current event is nested in.
    depth: u8,
}

impl Pipeline {
    /// Makes a pipeline for a client that already holds `baseline`. The ids that the pipeline makes
    /// up begin with `id_seed`.
    pub fn new(settings: Settings, baseline: Transcript, id_seed: &str) -> Self {
        let mut pipeline = Self {
            resume_state: ResumeState::new(id_seed),
            verifier: Verifier::default(),
            conversation: Conversation::new(baseline, settings.limits),
            values: Pieces::default(),
            settings,
            fast_path: None,
            output: Output::default(),
            last_seq: 0,
            items_taken: 0,
            excess_bytes: 0,
            terminal: None,
            usage: Vec::new(),
            unreported_usage: Vec::new(),
            has_terminal_event: false,
            is_ended: false,
            is_in_hook: false,
            depth: 0,
        };
        if pipeline.is_repairing() {
            pipeline.learn_renames();
        }
        pipeline.link_oversized_state();
        pipeline
    }

    /// Takes the text of one event or hook. Collect the result with [`Self::take_output`].
    pub fn push(&mut self, item: &[u8]) -> Result<(), Refusal> {
        if self.is_ended {
            return Err(Refusal::Ended);
        }
        let before = self.before();
        self.items_taken += 1;
        self.excess_bytes = self.excess_bytes.saturating_sub(MAX_GROWTH * item.len());
        let text = json::lossy_text(item);
        if self.try_fast_path(&text) {
            return Ok(());
        }
        self.fast_path = None;
        let result = match self.intake(&text) {
            Ok(()) => {
                if self.last_seq == before.seq + 1 && self.output.findings.len() == before.findings
                {
                    self.prepare_fast_path(&text, before.frame_bytes);
                }
                Ok(())
            }
            Err(violation)
                if self.settings.returns_bad_items
                    && is_unreadable(&violation)
                    && self.last_seq == before.seq =>
            {
                self.items_taken -= 1;
                self.output.findings.truncate(before.findings);
                Err(Refusal::BadItem(violation))
            }
            Err(violation) => {
                self.refuse(&violation);
                Err(Refusal::Violation(violation))
            }
        };
        self.complete_findings(before, Some(&text));
        result
    }

    /// Hands over the frames and findings made so far.
    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    /// Reserves memory for about this many bytes of frames.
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

    /// The memory that the pipeline holds for the thread's messages and state. The estimate is not
    /// below the truth and at most about twice it, and it takes constant time.
    pub fn held_bytes(&self) -> usize {
        // The verifier's tables double as they grow, and its own count leaves that out.
        let ids = 2 * self.verifier.bytes();
        BASE_BYTES + ids + self.conversation.heap_bytes() + self.values.bytes()
    }

    /// Consumes the pipeline, and returns what a client holds after its events.
    pub fn into_transcript(self) -> Transcript {
        self.conversation.into_transcript()
    }

    /// The id under which the agent knows the thread, if that is not the clients' own.
    pub fn agent_thread_id(&self) -> Option<&str> {
        self.settings.agent_thread_id.as_deref()
    }

    /// The thread id that the agent is given.
    pub fn given_thread_id(&self) -> &str {
        self.agent_thread_id().unwrap_or(&self.settings.thread_id)
    }

    /// Fails if the thread or the stream has grown past its limit.
    fn check_growth(&self) -> Result<(), Violation> {
        let Limits { max_thread_bytes, max_event_bytes, .. } = self.settings.limits;
        // The conversation may hold the very values that have gone out as links, so the two are not
        // added up.
        let bytes = self.conversation.bytes() + self.verifier.bytes();
        if bytes.max(self.values.bytes()) > max_thread_bytes {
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

    /// The thread id and run id of the newest `RUN_STARTED`, or else of the requested run.
    fn run_ids(&self) -> (&str, &str) {
        self.verifier.run().unwrap_or((&self.settings.thread_id, &self.settings.run_id))
    }

    fn is_repairing(&self) -> bool {
        self.settings.validation == Validation::Repair || self.is_in_hook
    }

    /// Makes `event` part of the stream. It has passed the verifier and the reducer.
    fn record(&mut self, event: &EventView<'_>) {
        self.fast_path = None;
        self.last_seq += 1;
        let traced = self.with_trace_id(event);
        let json = traced.as_deref().unwrap_or(event.json());
        self.excess_bytes += json.len();
        sse::write_frame(&mut self.output.frames, Some(self.last_seq), json);
        self.track_ending(event);
        self.verifier.record(event);
    }

    fn add_finding(&mut self, action: Action, violation: bool, code: Code, message: String) {
        self.output.findings.push(Finding {
            seq: self.last_seq + 1,
            item: self.items_taken,
            code,
            message,
            action,
            violation,
            sent: None,
            made: None,
            added: Vec::new(),
        });
    }

    /// Records that `violation` is about to be repaired. `repair` says how.
    fn report_repair(&mut self, violation: &Violation, repair: &str) {
        self.add_finding(Action::Repaired, true, violation.code, format!("{violation}; {repair}"));
    }

    /// Runs `step` as a repair inside the current one. Each repair removes a defect, so the limit
    /// on depth only guards against a bug.
    fn nested(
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

/// Returns the one element of `items`, or `None` if there is none or more than one.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
