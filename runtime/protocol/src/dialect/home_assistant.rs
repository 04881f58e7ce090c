//! A run as Home Assistant's AG-UI integration may be shown it.
//!
//! That client executes every call whose end it sees, speaks all text as one string when the stream
//! is over, and ignores the rest. Whose a call is, and whether it counts, is known only at the run's
//! end. So everything is held until then, which costs the listener nothing.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use crate::input::RunInput;
use crate::json::{self, Object};
use crate::kind::{EventType, Item, Verb};
use crate::reduce::CUSTOM_INTERRUPT;
use crate::types::{Event, Message, Outcome, Role};
use crate::view::EventView;

/// Its HTTP library fails on a line of 512 KiB, and escapes can make text six times as long.
const PIECE_BYTES: usize = 16 << 10;

const FAILED: &str = "Sorry, the agent could not answer.";
const CANCELLED: &str = "The request was cancelled.";
const INTERRUPTED: &str = "The agent needs an approval, which cannot be given here.";

/// Takes a run's events, and gives the few that Home Assistant gets.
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
    /// By message. Like arguments, text is kept as the inside of a JSON string, so that a character
    /// that was cut in two comes together again.
    texts: IndexMap<String, String>,
    /// By id, the name and arguments of each unanswered call.
    calls: IndexMap<String, (String, String)>,
    /// The answer with which the newest snapshot ends, for an agent that streams none.
    snapshot_answer: Option<String>,
    /// Whether it has asked for approval as LangGraph does, ahead of a plain finish.
    has_asked: bool,
    terminal: Option<Event>,
}

impl HomeAssistant {
    /// For the run that `input`, as Home Assistant sent it, asks for.
    pub fn new(input: &RunInput) -> Self {
        let name = |tool: Object<'_>| tool.text("name").map(String::from);
        Self {
            thread_id: input.thread_id().into(),
            run_id: input.run_id().into(),
            tools: json::objects(input.fields.get("tools")).filter_map(name).collect(),
            run: Run::default(),
        }
    }

    /// Takes the next event of a valid stream.
    pub fn take(&mut self, event: &EventView<'_>) {
        let run = &mut self.run;
        let delta = event.field("delta").map_or("", inside);
        match (event.item(), event.kind()) {
            (Some((Verb::Open, Item::Text, id)), _) => {
                let role = event.text("role");
                if event.tag().is_none() && role.is_none_or(|role| role == "assistant") {
                    run.texts.entry(id.into()).or_default();
                }
            }
            (Some((Verb::Continue, Item::Text, id)), _) => {
                run.texts.get_mut(&*id).into_iter().for_each(|text| text.push_str(delta));
            }
            (Some((Verb::Open, Item::ToolCall, id)), _) => {
                let name = event.text("toolCallName").filter(|name| self.tools.contains(&**name));
                run.calls.extend(name.map(|name| (id.into(), (name.into(), String::new()))));
            }
            (Some((Verb::Continue, Item::ToolCall, id)), _) => {
                run.calls.get_mut(&*id).into_iter().for_each(|call| call.1.push_str(delta));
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
                    run.restate(&snapshot.messages);
                }
            }
            (_, Some(kind)) if kind.is_terminal() => {
                run.terminal = Event::from_json(event.json()).ok()
            }
            _ => {}
        }
    }

    /// The JSON of each event to send, once the stream has ended.
    pub fn finish(mut self) -> Vec<String> {
        let (mut run, mut calls) = (std::mem::take(&mut self.run), Vec::new());
        let mut said: Vec<String> = run.texts.values().map(|text| unescaped(text)).collect();
        said.retain(|text| !text.trim().is_empty());
        said.extend(run.snapshot_answer.take().filter(|text| said.is_empty() && !text.is_empty()));

        let mut ending = self.boundary(EventType::RunFinished);
        match run.terminal.take() {
            Some(Event::RunFinished(finished)) => match finished.outcome {
                Some(Outcome::Interrupt { .. }) => said.push(INTERRUPTED.into()),
                Some(Outcome::Cancelled) => {
                    said.push(CANCELLED.into());
                    ending = error(Some("abort"), "the run was cancelled");
                }
                _ if run.has_asked => said.push(INTERRUPTED.into()),
                Some(Outcome::Success { pending_tool_call_ids: listed }) if !listed.is_empty() => {
                    calls.extend(run.calls.into_iter().filter(|(id, _)| listed.contains(id)));
                }
                _ => calls.extend(run.calls),
            },
            other => {
                said.push(FAILED.into());
                ending = match other {
                    Some(Event::RunError(failed)) => error(failed.code.as_deref(), &failed.message),
                    _ => error(Some("stream_truncated"), "the run has no ending"),
                };
            }
        }

        let calls: Vec<Vec<String>> =
            calls.iter().map(|(id, call)| call_events(id, call)).collect();
        said.extend(calls.iter().any(Vec::is_empty).then(|| FAILED.into()));
        let calls = calls.concat();
        // What the next request is answered with is spoken right behind this.
        let text = said.join(" ") + if calls.is_empty() || said.is_empty() { "" } else { " " };
        let started = self.boundary(EventType::RunStarted).to_json();
        [vec![started], text_events(&text), calls, vec![ending.to_json()]].concat()
    }

    /// A whole stream for a request that could not be taken. The listener would hear nothing of a status.
    pub fn refusal(code: &str, message: &str) -> Vec<String> {
        let mut nobody =
            Self { thread_id: "refused".into(), run_id: "refused".into(), ..Self::default() };
        nobody.run.terminal = Event::from_json(&error(Some(code), message).to_json()).ok();
        nobody.finish()
    }

    fn boundary(&self, kind: EventType) -> Object<'static> {
        Object::event(kind).with_text("threadId", &self.thread_id).with_text("runId", &self.run_id)
    }
}

impl Run {
    /// Takes a snapshot's word on what was said, and on which calls the agent has answered itself.
    fn restate(&mut self, messages: &[Message]) {
        let turn = messages.rsplit(|message| message.role == Role::User).next().unwrap_or_default();
        let by_id: HashMap<&str, &Message> =
            turn.iter().map(|message| (&*message.id, message)).collect();
        for (id, text) in &mut self.texts {
            if let Some(message) = by_id.get(&**id) {
                *text = inside(&json::quote(&message.text())).into();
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
    if text.is_empty() { Vec::new() } else { streamed(Item::Text, start, "speech", text) }
}

/// Nothing for arguments that it would read as `{}`, and run all the same.
fn call_events(id: &str, (name, arguments): &(String, String)) -> Vec<String> {
    let arguments = if arguments.is_empty() { "{}".into() } else { unescaped(arguments) };
    let start = Object::event(EventType::ToolCallStart).with_text("toolCallName", name);
    Object::parse(&arguments)
        .map_or(Vec::new(), |_| streamed(Item::ToolCall, start, id, &arguments))
}

/// `start`, `content` in pieces, and the item's end.
fn streamed(item: Item, start: Object<'_>, id: &str, mut content: &str) -> Vec<String> {
    let mut events = vec![start];
    while let Some(kind) = item.content().filter(|_| !content.is_empty()) {
        let piece;
        (piece, content) = content.split_at(content.floor_char_boundary(PIECE_BYTES));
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

fn inside(string: &str) -> &str {
    string.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default()
}

fn unescaped(inside: &str) -> String {
    json::unquote(&format!("\"{inside}\"")).unwrap_or_default().into()
}
