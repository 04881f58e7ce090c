//! A run as Home Assistant's AG-UI integration may be shown it.
//!
//! That client executes every call whose end it sees, speaks all text as one string when the stream
//! is over, and ignores the rest. Only the end of a run shows whether a call is Home Assistant's to
//! execute. So this dialect holds everything back until then, which delays nothing that is spoken.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::Dialect;
use crate::event::{EventType, EventView, OpenKind, Verb};
use crate::input::RunInput;
use crate::json::{self, Object};
use crate::reduce::CUSTOM_INTERRUPT;
use crate::types::{Event, Message, Outcome, Role};
use crate::wire::sse::{self, Frames};

/// The most text in one event. Home Assistant's HTTP library fails on a line of 512 KiB, and JSON
/// escapes can make text six times as long.
const PIECE_BYTES: usize = 16 << 10;

const FAILED: &str = "Sorry, the agent could not answer.";
const CANCELLED: &str = "The request was cancelled.";
const INTERRUPTED: &str = "The agent needs an approval, which cannot be given here.";

/// Reads a whole run, and at its end sends the text to speak and the calls to execute.
#[derive(Debug, Default)]
pub struct HomeAssistant {
    thread_id: String,
    run_id: String,
    tools: HashSet<String>,
    run: Run,
}

/// What the stream's newest run has done. Runs before it are replayed history.
#[derive(Debug, Default)]
struct Run {
    id: String,
    /// The text of each message, by id. Text and arguments are kept with their JSON escapes, so
    /// that a surrogate pair that was split between two deltas is joined again.
    texts: IndexMap<String, String>,
    /// The unanswered calls of Home Assistant's tools, by id.
    calls: IndexMap<String, Call>,
    /// The answer with which the newest snapshot ends, for an agent that streams none.
    snapshot_answer: Option<String>,
    /// Whether the agent has asked for approval as LangGraph does: by a `CUSTOM` event, followed by
    /// an ordinary finish.
    has_asked: bool,
    terminal: Option<Event>,
}

#[derive(Debug)]
struct Call {
    name: String,
    arguments: String,
}

impl HomeAssistant {
    /// Makes the dialect for the run that Home Assistant asked for with `input`.
    pub fn new(input: &RunInput) -> Self {
        let name = |tool: Object<'_>| tool.text("name").map(String::from);
        Self {
            thread_id: input.thread_id().into(),
            run_id: input.run_id().into(),
            tools: json::objects(input.get("tools")).filter_map(name).collect(),
            run: Run::default(),
        }
    }

    /// Makes a whole stream that reports an error, for a request that started no run.
    pub fn refusal(code: &str, message: &str) -> Bytes {
        let run = Run {
            terminal: Event::from_json(&error(Some(code), message).to_json()).ok(),
            ..Run::default()
        };
        Self { thread_id: "refused".into(), run_id: "refused".into(), run, ..Self::default() }
            .finish()
    }

    fn record(&mut self, event: &EventView<'_>) {
        let run = &mut self.run;
        let delta = event.field("delta").map_or("", without_quotes);
        match (event.item(), event.kind()) {
            (Some((Verb::Open, OpenKind::Text, id)), _) => {
                let role = event.text("role");
                if event.subagent_run_id().is_none() && role.is_none_or(|role| role == "assistant")
                {
                    run.texts.entry(id.into()).or_default();
                }
            }
            (Some((Verb::Continue, OpenKind::Text, id)), _) => {
                if let Some(text) = run.texts.get_mut(&*id) {
                    text.push_str(delta);
                }
            }
            (Some((Verb::Open, OpenKind::ToolCall, id)), _) => {
                if let Some(name) = event.text("toolCallName")
                    && self.tools.contains(&*name)
                {
                    run.calls
                        .insert(id.into(), Call { name: name.into(), arguments: String::new() });
                }
            }
            (Some((Verb::Continue, OpenKind::ToolCall, id)), _) => {
                if let Some(call) = run.calls.get_mut(&*id) {
                    call.arguments.push_str(delta);
                }
            }
            (_, Some(EventType::ToolCallResult)) => {
                run.calls.shift_remove(&*event.text("toolCallId").unwrap_or_default());
            }
            (_, Some(EventType::RunStarted)) => match event.text("runId").unwrap_or_default() {
                id if id == run.id => run.terminal = None,
                id => *run = Run { id: id.into(), ..Run::default() },
            },
            (_, Some(EventType::Custom)) => {
                run.has_asked |= event.text("name").as_deref() == Some(CUSTOM_INTERRUPT);
            }
            (_, Some(EventType::MessagesSnapshot)) => {
                if let Ok(Event::MessagesSnapshot(snapshot)) = Event::from_json(event.json()) {
                    run.apply_snapshot(&snapshot.messages);
                }
            }
            (_, Some(kind)) if kind.is_terminal() => {
                run.terminal = Event::from_json(event.json()).ok()
            }
            _ => {}
        }
    }

    /// Returns the JSON of each event to send, once the stream has ended.
    fn take_events(&mut self) -> Vec<String> {
        let run = std::mem::take(&mut self.run);
        let mut calls = Vec::new();
        let mut spoken: Vec<String> = run.texts.values().map(|text| unescaped(text)).collect();
        spoken.retain(|text| !text.trim().is_empty());
        if spoken.is_empty() {
            spoken.extend(run.snapshot_answer.filter(|text| !text.is_empty()));
        }

        let mut ending = self.boundary(EventType::RunFinished);
        match run.terminal {
            Some(Event::RunFinished(finished)) => match finished.outcome {
                Some(Outcome::Interrupt { .. }) => spoken.push(INTERRUPTED.into()),
                Some(Outcome::Cancelled) => {
                    spoken.push(CANCELLED.into());
                    ending = error(Some("abort"), "the run was cancelled");
                }
                _ if run.has_asked => spoken.push(INTERRUPTED.into()),
                Some(Outcome::Success { pending_tool_call_ids: listed }) if !listed.is_empty() => {
                    calls.extend(run.calls.into_iter().filter(|(id, _)| listed.contains(id)));
                }
                _ => calls.extend(run.calls),
            },
            other => {
                spoken.push(FAILED.into());
                ending = match other {
                    Some(Event::RunError(failed)) => error(failed.code.as_deref(), &failed.message),
                    _ => error(Some("stream_truncated"), "the run has no ending"),
                };
            }
        }

        let calls: Vec<Vec<String>> =
            calls.iter().map(|(id, call)| call_events(id, call)).collect();
        if calls.iter().any(Vec::is_empty) {
            spoken.push(FAILED.into());
        }
        let calls = calls.concat();
        // After the calls, Home Assistant appends the next answer to this text, so a space must
        // part them.
        let text = spoken.join(" ") + if calls.is_empty() || spoken.is_empty() { "" } else { " " };
        let started = self.boundary(EventType::RunStarted).to_json();
        [vec![started], text_events(&text), calls, vec![ending.to_json()]].concat()
    }

    fn boundary(&self, kind: EventType) -> Object<'static> {
        Object::event(kind).with_text("threadId", &self.thread_id).with_text("runId", &self.run_id)
    }
}

impl Dialect for HomeAssistant {
    fn render(&mut self, frames: Frames) -> Bytes {
        for event in frames.iter().filter_map(|frame| EventView::parse(frame.json).ok()) {
            self.record(&event);
        }
        Bytes::new()
    }

    fn finish(&mut self) -> Bytes {
        let mut out = Vec::new();
        for event in self.take_events() {
            sse::write_frame(&mut out, None, &event);
        }
        out.into()
    }
}

impl Run {
    /// Lets a snapshot correct the streamed text, and drops the calls that it shows as answered.
    fn apply_snapshot(&mut self, messages: &[Message]) {
        let turn = messages.rsplit(|message| message.role == Role::User).next().unwrap_or_default();
        let by_id: HashMap<&str, &Message> =
            turn.iter().map(|message| (&*message.id, message)).collect();
        for (id, text) in &mut self.texts {
            if let Some(message) = by_id.get(&**id) {
                *text = without_quotes(&json::quote(&message.text())).into();
            }
        }
        let answered: HashSet<&str> =
            turn.iter().filter_map(|message| message.tool_call_id.as_deref()).collect();
        self.calls.retain(|id, _| !answered.contains(&**id));
        let answer = turn
            .last()
            .filter(|last| last.role == Role::Assistant && last.subagent_run_id.is_none());
        self.snapshot_answer = answer.map(|answer| answer.text().into());
    }
}

fn text_events(text: &str) -> Vec<String> {
    let start = Object::event(EventType::TextMessageStart).with_text("role", "assistant");
    if text.is_empty() { Vec::new() } else { streamed(OpenKind::Text, start, "speech", text) }
}

/// Returns no events if the arguments are not a whole JSON object. Home Assistant would read them
/// as `{}`, and run the call all the same.
fn call_events(id: &str, Call { name, arguments }: &Call) -> Vec<String> {
    let arguments = if arguments.is_empty() { "{}".into() } else { unescaped(arguments) };
    let start = Object::event(EventType::ToolCallStart).with_text("toolCallName", name);
    Object::parse(&arguments)
        .map_or(Vec::new(), |_| streamed(OpenKind::ToolCall, start, id, &arguments))
}

/// Returns the events of one message or call: `start`, `content` in pieces, and the end.
fn streamed(item: OpenKind, start: Object<'_>, id: &str, mut content: &str) -> Vec<String> {
    let mut events = vec![start];
    while let Some(kind) = item.content().filter(|_| !content.is_empty()) {
        let (piece, rest) = content.split_at(content.floor_char_boundary(PIECE_BYTES));
        content = rest;
        events.push(Object::event(kind).with_text("delta", piece));
    }
    events.push(Object::event(item.closer()));
    events.into_iter().map(|event| event.with_text(item.id_field(), id).to_json()).collect()
}

fn error(code: Option<&str>, message: &str) -> Object<'static> {
    let brief = |text: &'_ str| text[..text.floor_char_boundary(PIECE_BYTES)].to_owned();
    let error = Object::event(EventType::RunError).with_text("message", &brief(message));
    error.with_some_text("code", code.map(brief).as_deref())
}

fn without_quotes(string: &str) -> &str {
    string.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default()
}

fn unescaped(escaped: &str) -> String {
    json::unquote(&format!("\"{escaped}\"")).unwrap_or_default().into()
}
