//! Leaving out what one reader of a run may not see. The log keeps all of it.
//!
//! A stream that was valid stays valid, and its events keep their sequence numbers.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::StateKeys;
use crate::event::{EventType, EventView, Finding};
use crate::json::Object;
use crate::reduce::{HOOK_ERROR, Transcript};
use crate::wire::sse::{self, Frames};

/// `CUSTOM` events with such a name are the hub's own, and for debugging.
const DEBUG_PREFIX: &str = "runbus.";
/// These have the prefix too, but hold what the user's own page has recorded.
const RECORDINGS: [&str; 3] = ["runbus.screenshot", "runbus.dom", "runbus.omitted"];
/// Strict validation passes the second spelling on as an unknown field.
const RAW_FIELDS: [&str; 2] = ["rawEvent", "raw_event"];
/// The members of an error event that cannot hold the error's text.
const PLAIN_ERROR_FIELDS: [&str; 5] = ["type", "code", "timestamp", "usage", "subagentRunId"];

/// Every event that could need a change has one of these. The last finds a letter that is escaped.
static SIGNS: LazyLock<[Finder<'static>; 7]> = LazyLock::new(|| {
    ["\"RAW\"", "\"raw", DEBUG_PREFIX, "rror\"", "ERROR\"", "RUN_STARTED", "\\u00"].map(Finder::new)
});
static STATE_SIGN: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("STATE_"));

/// What is kept from one reader of one run. The default keeps nothing from them.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Redaction {
    /// Whether `RAW` events, `rawEvent` and the hub's own debug events are left out.
    pub hides_debug_events: bool,
    /// If the text of errors is left out: the run's id, which the sentence in its place names.
    pub hides_error_text_of: Option<String>,
    /// The keys of the state that are shown, if not all.
    pub state_keys: Option<StateKeys>,
}

impl Redaction {
    /// Whether the reader sees everything.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `frames` as the reader gets them. Mostly they are the same bytes, which readers share.
    pub fn frames(&self, frames: Frames) -> Frames {
        if !self.may_change(frames.bytes()) {
            return frames;
        }
        let mut written = Vec::new();
        for frame in frames.iter() {
            if let Some(json) = self.event(frame.json) {
                sse::write_frame(&mut written, frame.seq, &json);
            }
        }
        Frames::from_written(written)
    }

    /// The JSON of one event as the reader gets it, unless they do not.
    pub fn event<'j>(&self, json: &'j str) -> Option<Cow<'j, str>> {
        use EventType::*;
        if !self.may_change(json.as_bytes()) {
            return Some(json.into());
        }
        let event = EventView::parse(json).ok()?;
        let mut fields = event.edit();
        match (event.kind(), &self.state_keys) {
            (Some(Raw), _) if self.hides_debug_events => return None,
            (Some(Custom), _) if self.hides_custom(&event.text("name")?) => return None,
            (None, _) if self.hides_error_text_of.is_some() && is_foreign_error(&event) => {
                return None;
            }
            (Some(RunError | SubagentError), _)
                if let Some(sentence) = self.error_sentence(event.text("code").as_deref()) =>
            {
                fields.retain(|name| PLAIN_ERROR_FIELDS.contains(&name));
                if event.text("code").is_some_and(|code| !Self::is_plain_code(&code)) {
                    fields.remove("code");
                }
                fields = fields.with_text("message", &sentence);
            }
            (Some(StateSnapshot), Some(keys)) => {
                fields.set("snapshot", keys.part_of_json(event.field("snapshot").unwrap_or("{}")));
            }
            (Some(StateDelta), Some(keys)) => fields.set("delta", keys.part_of_patch(&event)?),
            (Some(RunStarted), Some(_)) if let Some(input) = event.field("input") => {
                fields.set("input", self.input(input).into_owned());
            }
            _ if self.hides_debug_events
                && RAW_FIELDS.iter().any(|raw| fields.get(raw).is_some()) => {}
            _ => return Some(json.into()),
        }
        if self.hides_debug_events {
            fields.retain(|name| !RAW_FIELDS.contains(&name));
        }
        Some(fields.to_json().into())
    }

    /// The JSON of a run's input as the reader gets it.
    pub fn input<'j>(&self, json: &'j str) -> Cow<'j, str> {
        let Some(keys) = &self.state_keys else { return json.into() };
        let input = Object::parse(json).unwrap_or_default();
        let state = keys.part_of_json(input.get("state").unwrap_or("{}"));
        input.with("state", state).to_json().into()
    }

    /// Leaves in `transcript` what the reader would hold.
    pub fn transcript(&self, transcript: &mut Transcript) {
        if let Some(keys) = &self.state_keys {
            transcript.state = keys.part_of(transcript.state.take()).into();
        }
        if self.hides_debug_events {
            for event in &mut transcript.custom_interrupts {
                event.retain(|name, _| !RAW_FIELDS.contains(&&**name));
            }
        }
    }

    /// Findings quote what the agent sent, so they count as the text of errors.
    pub fn finding(&self, finding: &mut Finding) {
        if self.hides_error_text_of.is_some() {
            finding.message = finding.code.advice().into();
        }
    }

    /// What the reader is told of an error with this code, unless they get its own text.
    pub fn error_sentence(&self, code: Option<&str>) -> Option<String> {
        let run = self.hides_error_text_of.as_ref()?;
        Some(match code.filter(|code| Self::is_plain_code(code)) {
            Some(code) => format!("Something went wrong in the run {run} ({code})."),
            None => format!("Something went wrong in the run {run}."),
        })
    }

    /// Repair writes a `code` that is an object as JSON, and that can hold the error's text.
    pub fn is_plain_code(code: &str) -> bool {
        !code.starts_with(['{', '['])
    }

    fn hides_custom(&self, name: &str) -> bool {
        let is_debug = name.starts_with(DEBUG_PREFIX) && !RECORDINGS.contains(&name);
        (is_debug && self.hides_debug_events)
            || (name == HOOK_ERROR && self.hides_error_text_of.is_some())
    }

    fn may_change(&self, text: &[u8]) -> bool {
        let has = |sign: &Finder<'_>| sign.find(text).is_some();
        !self.is_empty()
            && (SIGNS.iter().any(has) || (self.state_keys.is_some() && has(&STATE_SIGN)))
    }
}

/// Whether `event`, whose type is unknown, is an error as other protocols write one.
fn is_foreign_error(event: &EventView<'_>) -> bool {
    event.text("type").is_some_and(|name| name.to_ascii_lowercase().ends_with("error"))
}
