//! Why a reply ended.

use super::Delta;
use crate::error::{Error, Rejection};
use crate::text::{mentions, start_of};

/// The reasons that servers give for a whole reply. They are often wrong about whether it has calls.
const WHOLE: [&str; 18] = [
    "stop",
    "end_turn",
    "stop_sequence",
    "tool_calls",
    "tool_call",
    "tool_use",
    "function_call",
    "eos",
    "eos_token",
    "end",
    "complete",
    "completed",
    "done",
    "finish",
    "finished",
    "normal",
    "unknown",
    "finish_reason_unspecified",
];
const CUT_OFF: [&str; 5] =
    ["length", "max_tokens", "max_output_tokens", "pause_turn", "incomplete"];
const WINDOW_FULL: [&str; 2] = ["model_length", "model_context_window_exceeded"];
/// Gemini adds a detail to its reason, as in `content_filter: RECITATION`, so these are parts.
const REFUSED: [&str; 10] = [
    "content_filter",
    "refusal",
    "safety",
    "recitation",
    "blocklist",
    "prohibited",
    "spii",
    "sensitive",
    "guardrail",
    "toxic",
];
const MAX_LOGGED_BYTES: usize = 200;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Finish {
    #[default]
    Whole,
    /// The reply has reached the output limit.
    CutOff,
    /// The conversation and the reply have filled the model's window.
    WindowFull,
    Refused,
    /// The server gave up, for this reason.
    Failed(String),
}

impl Finish {
    /// Takes a `reason` in any of the formats. One that is not known is no success, and no later
    /// reason makes it one.
    pub fn take(&mut self, reason: &str) {
        let reason = reason.trim().to_ascii_lowercase().replace('-', "_");
        if *self != Self::Whole || WHOLE.contains(&&*reason) {
            return;
        }
        *self = match &*reason {
            reason if CUT_OFF.contains(&reason) => Self::CutOff,
            reason if WINDOW_FULL.contains(&reason) => Self::WindowFull,
            reason if mentions(reason, &REFUSED) => Self::Refused,
            reason => Self::Failed(start_of(reason, MAX_LOGGED_BYTES).into()),
        };
    }

    /// The reply's last delta, if it needs one, or the error that it ends with.
    pub fn outcome(&self) -> Result<Option<Delta>, Error> {
        match self {
            Self::Whole => Ok(None),
            Self::CutOff => Ok(Some(Delta::CutOff)),
            Self::WindowFull => {
                Err(Error::new("output_limit", "the answer filled the model's window")
                    .with_rejection(Rejection::TooLong))
            }
            Self::Refused => Err(Error::rejected(Rejection::Filtered)),
            Self::Failed(reason) => Err(Error::model("the model could not finish its reply")
                .caused_by(format!("the finish reason was {reason:?}"))
                .retry_after(std::time::Duration::ZERO)),
        }
    }
}
