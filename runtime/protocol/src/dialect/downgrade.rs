//! A valid 1.0 stream, as `@ag-ui/client` 0.0.54 can read it.
//!
//! That client refuses what it does not know, and appends where 1.0 replaces. So this dialect
//! leaves out what 1.0 added, and whatever the viewer already holds. It invents and reorders
//! nothing.

use std::borrow::Cow;

use bytes::Bytes;
use foldhash::HashMap;

use super::Dialect;
use crate::event::{EventType, EventView, OpenKind, Verb, shape};
use crate::input::RunInput;
use crate::json::{self, Object};
use crate::wire::sse::{self, Frames};

// These name the kinds of loss, for the log.
const AFTER_ERROR: &str = "events after RUN_ERROR";
const CANCELLED: &str = "the cancelled outcome, sent as RUN_ERROR";
const CHANGED_CALL: &str = "a change to a tool call or result that was sent before";
const MEDIA: &str = "media in tool results, or behind a file handle";
const SUBAGENTS: &str = "subagents' starts, ends and steps";
const UNKNOWN_EVENTS: &str = "events of unknown types";

/// Translates one viewer's stream to AG-UI 0.x. The stream's chunks must have been expanded.
///
/// The stream may begin in the middle of a run. Earlier calls are then known only from the input.
#[derive(Debug, Default)]
pub struct Downgrade {
    calls: HashMap<String, HeldCall>,
    /// The content of each result that the viewer holds, by message id and call id.
    results: HashMap<(String, String), String>,
    has_failed: bool,
    losses: Vec<&'static str>,
}

/// A tool call as the viewer holds it.
#[derive(Debug, Default)]
struct HeldCall {
    arguments: String,
    /// How many bytes of `arguments` have been streamed since the newest start event.
    streamed: usize,
    /// Whether the viewer is sent the call's events. This is `None` until the first one comes.
    is_forwarded: Option<bool>,
}

impl Downgrade {
    /// Makes the dialect for a viewer who sent `input`, and who therefore holds its messages.
    pub fn new(input: &RunInput) -> Self {
        let mut downgrade = Self::default();
        for message in json::objects(input.get("messages")) {
            downgrade.note_message(&message);
        }
        downgrade
    }

    /// Returns the JSON that the viewer is sent for `event`, if it is sent anything.
    pub fn translate<'a>(&mut self, event: &EventView<'a>) -> Option<Cow<'a, str>> {
        use EventType::*;
        let Some(kind) = event.kind() else { return self.drop_event(UNKNOWN_EVENTS) };
        if self.has_failed {
            return self.drop_event(AFTER_ERROR);
        }
        self.has_failed = kind == RunError;
        match kind {
            SubagentStarted | SubagentFinished | SubagentError => self.drop_event(SUBAGENTS),
            // 0.x identifies a step by its name alone, and a subagent may use the same name as its
            // parent.
            StepStarted | StepFinished if event.subagent_run_id().is_some() => {
                self.drop_event(SUBAGENTS)
            }
            ToolCallStart | ToolCallArgs | ToolCallEnd => self.call_event(event),
            StateDelta | ActivityDelta => shape::strip(event).ok(),
            RunStarted => self.rewritten(event, Self::run_started),
            RunFinished => self.rewritten(event, Self::run_finished),
            MessagesSnapshot => self.rewritten(event, Self::snapshot),
            ToolCallResult if self.is_repeated_result(event) => None,
            ToolCallResult => self.rewritten(event, Self::flatten_content),
            _ => Some(event.json().into()),
        }
    }

    fn note_loss(&mut self, what: &'static str) {
        if !self.losses.contains(&what) {
            self.losses.push(what);
        }
    }

    fn drop_event<'a>(&mut self, loss: &'static str) -> Option<Cow<'a, str>> {
        self.note_loss(loss);
        None
    }

    /// Strips unknown fields from `event`, and then applies `rewrite`, which returns `None` if it
    /// has nothing to change.
    fn rewritten<'a>(
        &mut self,
        event: &EventView<'a>,
        rewrite: fn(&mut Self, &Object<'_>) -> Option<String>,
    ) -> Option<Cow<'a, str>> {
        let known = shape::strip(event).ok()?;
        let changed = rewrite(self, &Object::parse(&known).ok()?);
        Some(changed.map_or(known, Cow::Owned))
    }

    /// A call that the viewer holds whole is not sent again. A call that it holds in part is
    /// started again, and followed by only the rest of its arguments.
    fn call_event<'a>(&mut self, event: &EventView<'a>) -> Option<Cow<'a, str>> {
        let (verb, OpenKind::ToolCall, id) = event.item()? else { return None };
        if verb == Verb::Open {
            let call = self.calls.entry(id.into_owned()).or_default();
            let is_forwarded = !json::is_whole(&call.arguments);
            call.streamed = 0;
            call.is_forwarded = Some(is_forwarded);
            return shape::strip(event).ok().filter(|_| is_forwarded);
        }
        let Some(call) = self.calls.get_mut(&*id) else { return Some(event.json().into()) };
        let is_forwarded =
            *call.is_forwarded.get_or_insert_with(|| !json::is_whole(&call.arguments));
        if verb == Verb::Close {
            return is_forwarded.then(|| event.json().into());
        }
        let delta = event.text("delta").unwrap_or_default();
        let held = call.arguments.as_bytes().get(call.streamed..).unwrap_or_default();
        let (repeated, new) = delta.split_at(delta.ceil_char_boundary(held.len()));
        let is_unchanged =
            held.starts_with(repeated.as_bytes()) && (is_forwarded || new.is_empty());
        call.streamed += delta.len();
        if is_forwarded {
            call.arguments.push_str(new);
        }
        if !is_unchanged {
            self.note_loss(CHANGED_CALL);
        }
        match (is_forwarded, repeated.is_empty()) {
            (false, _) => None,
            (true, true) => Some(event.json().into()),
            (true, false) => Some(event.edit().with_text("delta", new).to_json().into()),
        }
    }

    /// Says whether the viewer already holds this result, and notes that it does from now on.
    fn is_repeated_result(&mut self, result: &EventView<'_>) -> bool {
        let (key, content) = result_entry(&result.fields, "messageId");
        match self.results.get(&key) {
            None => {
                self.results.insert(key, content);
                return false;
            }
            Some(held) if *held == content => {}
            Some(_) => self.note_loss(CHANGED_CALL),
        }
        true
    }

    /// Notes that the viewer holds the calls or the result in `message`.
    fn note_message(&mut self, message: &Object<'_>) {
        for call in json::objects(message.get("toolCalls")) {
            let function = call.get("function").and_then(|function| Object::parse(function).ok());
            let function = function.unwrap_or_default();
            let held = self.calls.entry(call.text("id").unwrap_or_default().into()).or_default();
            if held.arguments.is_empty() {
                held.arguments = function.text("arguments").unwrap_or_default().into();
                held.streamed = held.arguments.len();
            }
        }
        if message.text("role").as_deref() == Some("tool") {
            let (key, content) = result_entry(message, "id");
            self.results.entry(key).or_insert(content);
        }
    }

    fn run_started(&mut self, started: &Object<'_>) -> Option<String> {
        let sent = Object::parse(started.get("input")?).ok()?;
        let mut input = sent.clone();
        if let Some(messages) = self.messages(&sent) {
            input.set("messages", messages);
        }
        for name in ["tools", "context"].into_iter().filter(|name| sent.get(name).is_none()) {
            input.set(name, "[]");
        }
        let is_changed = !input.iter().eq(sent.iter());
        is_changed.then(|| started.clone().with("input", input.to_json()).to_json())
    }

    fn run_finished(&mut self, finished: &Object<'_>) -> Option<String> {
        let outcome = Object::parse(finished.get("outcome")?).ok()?;
        if outcome.text("type")? == "cancelled" {
            self.has_failed = true;
            self.note_loss(CANCELLED);
            // This is the event that the 0.x client emits itself when `abortRun()` is called.
            let error = Object::event(EventType::RunError)
                .with_text("message", "the run was cancelled")
                .with_text("code", "abort");
            return Some(
                error.with_copies(finished, &["timestamp", "metadata", "usage"]).to_json(),
            );
        }
        // Dropping this field loses nothing, since the stream itself shows which calls are pending.
        outcome.get("pendingToolCallIds")?;
        let outcome = outcome.without("pendingToolCallIds").to_json();
        Some(finished.clone().with("outcome", outcome).to_json())
    }

    fn snapshot(&mut self, snapshot: &Object<'_>) -> Option<String> {
        self.results.clear();
        for call in self.calls.values_mut() {
            call.arguments.clear();
        }
        Some(snapshot.clone().with("messages", self.messages(snapshot)?).to_json())
    }

    /// Notes that the viewer gets the `messages` of `holder`. Returns their JSON if any has to
    /// change.
    fn messages(&mut self, holder: &Object<'_>) -> Option<String> {
        let mut messages: Vec<Cow<'_, str>> = Vec::new();
        for json in json::elements(holder.get("messages")?)? {
            let message = Object::parse(json).ok()?;
            self.note_message(&message);
            let changed = match message.text("role").as_deref() {
                Some("tool") => self.flatten_content(&message),
                Some("user") => self.without_file_parts(&message),
                _ => None,
            };
            messages.push(changed.map_or(json.into(), Cow::Owned));
        }
        let is_changed = messages.iter().any(|message| matches!(message, Cow::Owned(_)));
        is_changed.then(|| json::array(messages))
    }

    /// If the content of `result` is a list of parts, returns `result` with their text as one
    /// string.
    fn flatten_content(&mut self, result: &Object<'_>) -> Option<String> {
        let parts = result.get("content").filter(|content| content.starts_with('['))?;
        let mut joined = String::from('"');
        for part in json::objects(Some(parts)) {
            match part.get("text").and_then(|text| text.strip_prefix('"')?.strip_suffix('"')) {
                Some(text) => joined.push_str(text),
                None => self.note_loss(MEDIA),
            }
        }
        Some(result.clone().with("content", joined + "\"").to_json())
    }

    fn without_file_parts(&mut self, message: &Object<'_>) -> Option<String> {
        let source_type = |part: &str| {
            let part = Object::parse(part).ok()?;
            Object::parse(part.get("source")?).ok()?.text("type").map(Cow::into_owned)
        };
        let (files, others): (Vec<&str>, Vec<&str>) = json::elements(message.get("content")?)?
            .into_iter()
            .partition(|part| source_type(part).as_deref() == Some("file"));
        if files.is_empty() {
            return None;
        }
        self.note_loss(MEDIA);
        Some(message.clone().with("content", json::array(others)).to_json())
    }
}

impl Dialect for Downgrade {
    fn render(&mut self, frames: Frames) -> Bytes {
        let mut out = Vec::with_capacity(frames.bytes().len());
        for frame in frames.iter() {
            if let Ok(event) = EventView::parse(frame.json)
                && let Some(json) = self.translate(&event)
            {
                sse::write_frame(&mut out, frame.seq, &json);
            }
        }
        out.into()
    }

    fn losses(&self) -> &[&'static str] {
        &self.losses
    }
}

/// Returns the key and the value for a tool result in [`Downgrade::results`].
fn result_entry(result: &Object<'_>, id_field: &str) -> ((String, String), String) {
    let text = |name| result.text(name).unwrap_or_default().into_owned();
    let content = result.text("content").or(result.get("content").map(Cow::Borrowed));
    ((text(id_field), text("toolCallId")), content.unwrap_or_default().into_owned())
}
