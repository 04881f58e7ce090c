//! Leaving out what one reader of a run may not see. The log keeps all of it.
//!
//! A stream that was valid stays valid, and its events keep their sequence numbers.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::StateKeys;
use crate::event::{EventType, EventView, Finding};
use crate::json::{Container, Object};
use crate::reduce::{HOOK_ERROR, Transcript};
use crate::wire::sse::{self, Frames};

/// `CUSTOM` events with such a name are the hub's own, and for debugging.
const DEBUG_PREFIX: &str = "runbus.";
/// These events have the debug prefix too, but are shown, since they hold what the user's own page
/// recorded.
const RECORDINGS: [&str; 3] = ["runbus.screenshot", "runbus.dom", "runbus.omitted"];
/// The spellings of `rawEvent`. Strict validation passes the second one on as an unknown field.
const RAW_FIELDS: [&str; 2] = ["rawEvent", "raw_event"];
/// The members of an error event that cannot hold the error's text.
const PLAIN_ERROR_FIELDS: [&str; 5] = ["type", "code", "timestamp", "usage", "subagentRunId"];

/// Every event that could need redacting contains one of these strings, so most frames are never
/// parsed. The last string catches a name whose letters are escaped.
static NEEDLES: LazyLock<[Finder<'static>; 7]> = LazyLock::new(|| {
    ["\"RAW\"", "\"raw", DEBUG_PREFIX, "rror\"", "ERROR\"", "RUN_STARTED", "\\u00"].map(Finder::new)
});
static STATE_NEEDLE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("STATE_"));

/// What is hidden from one reader of one run. The default hides nothing.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Redaction {
    /// Whether `RAW` events, `rawEvent` and the hub's own debug events are left out.
    pub hides_debug_events: bool,
    /// The run's id, if the text of errors is hidden. The sentence that replaces the text names the
    /// run.
    pub hides_error_text_of: Option<String>,
    /// The keys of the state that are shown, if not all.
    pub state_keys: Option<StateKeys>,
}

impl Redaction {
    /// Whether the reader sees everything.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns `frames` as the reader gets them. Usually they are unchanged, and readers share the
    /// bytes.
    pub fn frames(&self, frames: Frames) -> Frames {
        if !self.may_change(frames.bytes()) {
            return frames;
        }
        let shown: Vec<_> =
            frames.iter().map(|frame| (frame.seq, self.event(frame.json))).collect();
        if shown.iter().all(|(_, json)| matches!(json, Some(Cow::Borrowed(_)))) {
            return frames;
        }
        let mut written = Vec::new();
        for (seq, json) in shown {
            if let Some(json) = json {
                sse::write_frame(&mut written, seq, &json);
            }
        }
        Frames::from_written(written)
    }

    /// Returns one event's JSON as the reader gets it, or `None` if the event is hidden.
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

    /// Removes from `transcript` what the reader may not see.
    pub fn transcript(&self, transcript: &mut Transcript) {
        if let Some(keys) = &self.state_keys {
            transcript.state = keys.part_of(&transcript.state).into();
        }
        if self.hides_debug_events {
            for event in &mut transcript.custom_interrupts {
                let members = event.0.node().object().unwrap_or_default();
                let shown = members.members().filter(|(name, _)| !RAW_FIELDS.contains(&&**name));
                event.0 = shown.collect::<Container>().into();
            }
        }
    }

    /// Replaces a finding's message with general advice if error text is hidden, since the message
    /// quotes what the agent sent. The item itself could hold anything that is hidden.
    pub fn finding(&self, finding: &mut Finding) {
        finding.sent.take_if(|_| !self.is_empty());
        if self.hides_error_text_of.is_some() {
            finding.message = finding.code.advice().into();
        }
    }

    /// Returns the sentence that replaces the text of an error with this code, or `None` if the
    /// reader may see the text.
    pub fn error_sentence(&self, code: Option<&str>) -> Option<String> {
        let run = self.hides_error_text_of.as_ref()?;
        Some(match code.filter(|code| Self::is_plain_code(code)) {
            Some(code) => format!("Something went wrong in the run {run} ({code})."),
            None => format!("Something went wrong in the run {run}."),
        })
    }

    /// Whether an error's `code` is safe to show. Repair turns a `code` that is an object into JSON
    /// text, and that can contain the error's message.
    pub fn is_plain_code(code: &str) -> bool {
        !code.starts_with(['{', '['])
    }

    fn hides_custom(&self, name: &str) -> bool {
        let is_debug = name.starts_with(DEBUG_PREFIX) && !RECORDINGS.contains(&name);
        (is_debug && self.hides_debug_events)
            || (name == HOOK_ERROR && self.hides_error_text_of.is_some())
    }

    fn may_change(&self, text: &[u8]) -> bool {
        let has = |needle: &Finder<'_>| needle.find(text).is_some();
        !self.is_empty()
            && (NEEDLES.iter().any(has) || (self.state_keys.is_some() && has(&STATE_NEEDLE)))
    }
}

/// Whether `event`, whose type is unknown, is an error as other protocols write one.
fn is_foreign_error(event: &EventView<'_>) -> bool {
    event.text("type").is_some_and(|name| name.to_ascii_lowercase().ends_with("error"))
}
