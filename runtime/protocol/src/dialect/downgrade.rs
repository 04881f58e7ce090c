//! A valid 1.0 stream, as `@ag-ui/client` 0.0.54 can read it.
//!
//! That client refuses what it does not know, and appends where 1.0 replaces. So newer material is
//! left out, and so is whatever the viewer holds already. Nothing is invented or reordered.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::input::RunInput;
use crate::json::{self, Object};
use crate::kind::{EventType, Item, Verb};
use crate::shape;
use crate::view::EventView;

const AFTER_ERROR: &str = "events after RUN_ERROR";
const CANCELLED: &str = "the cancelled outcome, sent as RUN_ERROR";
const CHANGED_CALL: &str = "a change to a tool call or result that was sent before";
const MEDIA: &str = "media in tool results, or behind a file handle";
const SUBAGENTS: &str = "subagents' starts, ends and steps";
const UNKNOWN_EVENTS: &str = "events of unknown types";

/// Translates one viewer's stream, whose chunks have been expanded.
///
/// It may begin in mid-stream. It then knows of earlier calls only from the input.
#[derive(Debug, Default)]
pub struct Downgrade {
    calls: HashMap<String, Call>,
    /// The content of each result that the viewer holds, by message id and call id.
    results: HashMap<(String, String), String>,
    has_failed: bool,
    losses: Vec<&'static str>,
}

/// A tool call as the viewer holds it.
#[derive(Debug, Default)]
struct Call {
    arguments: String,
    /// How many bytes of `arguments` have been streamed since the newest start event.
    streamed: usize,
    /// Whether its events are being passed on, once that is known.
    is_passed: Option<bool>,
}

impl Downgrade {
    /// For the viewer who sent `input`, and so holds its messages.
    pub fn new(input: &RunInput) -> Self {
        let mut downgrade = Self::default();
        json::objects(input.fields.get("messages")).for_each(|message| downgrade.hold(&message));
        downgrade
    }

    /// What the viewer is sent for `event`, if anything.
    pub fn translate<'a>(&mut self, event: &EventView<'a>) -> Option<Cow<'a, str>> {
        use EventType::*;
        let Some(kind) = event.kind() else { return self.drop_event(UNKNOWN_EVENTS) };
        if self.has_failed {
            return self.drop_event(AFTER_ERROR);
        }
        self.has_failed = kind == RunError;
        match kind {
            SubagentStarted | SubagentFinished | SubagentError => self.drop_event(SUBAGENTS),
            // 0.x knows a step by its name alone, and two owners may use one name at once.
            StepStarted | StepFinished if event.tag().is_some() => self.drop_event(SUBAGENTS),
            ToolCallStart | ToolCallArgs | ToolCallEnd => self.call_event(event),
            StateDelta | ActivityDelta => shape::strip(event).ok(),
            RunStarted => self.rewritten(event, Self::run_started),
            RunFinished => self.rewritten(event, Self::run_finished),
            MessagesSnapshot => self.rewritten(event, Self::snapshot),
            ToolCallResult if self.holds_result(event) => None,
            ToolCallResult => self.rewritten(event, Self::flatten_content),
            _ => Some(event.json().into()),
        }
    }

    /// What this viewer has not been given, each kind named once. The specification wants it logged.
    pub fn losses(&self) -> &[&'static str] {
        &self.losses
    }

    fn lose(&mut self, what: &'static str) {
        if !self.losses.contains(&what) {
            self.losses.push(what);
        }
    }

    fn drop_event<'a>(&mut self, loss: &'static str) -> Option<Cow<'a, str>> {
        self.lose(loss);
        None
    }

    /// `event` without unknown material, and as `rewrite` gives it if that changes anything.
    fn rewritten<'a>(
        &mut self,
        event: &EventView<'a>,
        rewrite: fn(&mut Self, &Object<'_>) -> Option<String>,
    ) -> Option<Cow<'a, str>> {
        let known = shape::strip(event).ok()?;
        let changed = rewrite(self, &Object::parse(&known).ok()?);
        Some(changed.map_or(known, Cow::Owned))
    }

    /// A call that the viewer holds whole is not announced again. One that it holds in part is, and
    /// only the rest of the arguments follows.
    fn call_event<'a>(&mut self, event: &EventView<'a>) -> Option<Cow<'a, str>> {
        let (verb, Item::ToolCall, id) = event.item()? else { return None };
        if verb == Verb::Open {
            let call = self.calls.entry(id.into_owned()).or_default();
            let is_passed = !json::is_whole(&call.arguments);
            (call.streamed, call.is_passed) = (0, Some(is_passed));
            return shape::strip(event).ok().filter(|_| is_passed);
        }
        let Some(call) = self.calls.get_mut(&*id) else { return Some(event.json().into()) };
        let is_passed = *call.is_passed.get_or_insert_with(|| !json::is_whole(&call.arguments));
        if verb == Verb::Close {
            return is_passed.then(|| event.json().into());
        }
        let delta = event.text("delta").unwrap_or_default();
        let held = call.arguments.as_bytes().get(call.streamed..).unwrap_or_default();
        let (repeated, new) = delta.split_at(delta.ceil_char_boundary(held.len()));
        let is_faithful = held.starts_with(repeated.as_bytes()) && (is_passed || new.is_empty());
        call.streamed += delta.len();
        if is_passed {
            call.arguments.push_str(new);
        }
        if !is_faithful {
            self.lose(CHANGED_CALL);
        }
        match (is_passed, repeated.is_empty()) {
            (false, _) => None,
            (true, true) => Some(event.json().into()),
            (true, false) => Some(event.edit().with_text("delta", new).to_json().into()),
        }
    }

    /// Whether the viewer has this result already. From here on it has.
    fn holds_result(&mut self, result: &EventView<'_>) -> bool {
        let (key, content) = result_entry(&result.fields, "messageId");
        match self.results.get(&key) {
            None => return self.results.insert(key, content).is_some(),
            Some(held) if *held == content => {}
            Some(_) => self.lose(CHANGED_CALL),
        }
        true
    }

    fn hold(&mut self, message: &Object<'_>) {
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
            self.lose(CANCELLED);
            // What that client makes of its own `abortRun()`.
            let error = Object::event(EventType::RunError)
                .with_text("message", "the run was cancelled")
                .with_text("code", "abort");
            return Some(
                error.with_copies(finished, &["timestamp", "metadata", "usage"]).to_json(),
            );
        }
        // The stream itself shows which calls are pending.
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

    /// Notes that the viewer gets the `messages` of `holder`. Gives them anew if any has to change.
    fn messages(&mut self, holder: &Object<'_>) -> Option<String> {
        let mut messages: Vec<Cow<'_, str>> = Vec::new();
        for json in json::elements(holder.get("messages")?)? {
            let message = Object::parse(json).ok()?;
            self.hold(&message);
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

    /// `result` with its parts' text joined into one string, if it has parts.
    fn flatten_content(&mut self, result: &Object<'_>) -> Option<String> {
        let parts = result.get("content").filter(|content| content.starts_with('['))?;
        let mut joined = String::from('"');
        for part in json::objects(Some(parts)) {
            match part.get("text").and_then(|text| text.strip_prefix('"')?.strip_suffix('"')) {
                Some(text) => joined.push_str(text),
                None => self.lose(MEDIA),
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
        files.first()?;
        self.lose(MEDIA);
        Some(message.clone().with("content", json::array(others)).to_json())
    }
}

fn result_entry(result: &Object<'_>, id_field: &str) -> ((String, String), String) {
    let text = |name| result.text(name).unwrap_or_default().into_owned();
    let content = result.text("content").or(result.get("content").map(Cow::Borrowed));
    ((text(id_field), text("toolCallId")), content.unwrap_or_default().into_owned())
}
