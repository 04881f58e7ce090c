//! Hooks: what an agent says when it would rather not think about ids and pairing.
//!
//! [`Hooks`] opens, names and closes things, so that any sequence of hooks gives a valid run.

use serde::{Deserialize, Serialize};

use crate::finding::{Code, Violation, excerpt};
use crate::ids::Ids;
use crate::json::{self, Object};
use crate::kind::{EventType, Item};
use crate::reduce::Conversation;
use crate::types::Value;
use crate::verify::Verifier;

/// How deep subagents may nest.
const MAX_DEPTH: usize = 64;

/// One thing that an agent did. On the wire it is `{"hook": "text", "delta": "Hi"}`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "hook", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line covers its fields")]
pub enum Hook {
    /// Continues the open text message, or closes any reasoning and starts one.
    Text { delta: String },
    /// Continues the open reasoning, or closes any text message and starts some.
    Reasoning { delta: String },
    /// Closes the open message.
    TextEnd,
    /// A whole call. It closes an open message.
    ToolCall { name: String, args: Value, id: Option<String> },
    /// Answers the call `id`, or else the oldest unanswered one.
    ToolResult { content: String, id: Option<String> },
    /// Starts a step, ending the one before.
    Step { name: String },
    /// Ends the step.
    StepEnd,
    /// The whole state. Viewers get a patch where that is smaller.
    State { state: Value },
    /// What follows belongs to this subagent, up to its `SubagentEnd`.
    Subagent { name: String },
    /// Ends the innermost subagent.
    SubagentEnd,
    /// Ends the run as a success.
    Done,
    /// Ends the run with a question for a person.
    Interrupt { reason: String, message: Option<String>, id: Option<String> },
    /// Ends the run as a failure. Viewers see the message.
    Error { message: String },
}

/// What hooks have opened, innermost scope last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hooks {
    own: Scope,
    subagents: Vec<Scope>,
}

/// What is open for the run's own agent, or for one subagent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Scope {
    subagent: Option<String>,
    message: Option<(Item, String)>,
    /// The step's name, as JSON.
    step: Option<String>,
    /// The assistant message that the next call joins, until a result or new text comes between.
    carrier: Option<String>,
}

/// What hooks need to know of the run.
pub(crate) struct Run<'r> {
    pub thread_id: &'r str,
    pub run_id: &'r str,
    pub ids: &'r mut Ids,
    pub conversation: &'r Conversation,
    pub verifier: &'r Verifier,
}

impl Hooks {
    /// The events that `hook` stands for. A hook that is refused changes nothing.
    pub fn expand(&mut self, hook: &Object<'_>, run: Run<'_>) -> Result<Vec<String>, Violation> {
        let mut expansion = Expansion { hooks: self, hook, run, events: Vec::new() };
        let name = hook.text("hook").unwrap_or_default();
        expansion.expand(&name.to_ascii_lowercase()).map_err(|problem| {
            Violation::new(Code::InvalidHook, format!("the hook {} {problem}", excerpt(&name)))
        })?;
        Ok(expansion.events)
    }
}

struct Expansion<'e, 'r> {
    hooks: &'e mut Hooks,
    hook: &'e Object<'e>,
    run: Run<'r>,
    events: Vec<String>,
}

impl<'e> Expansion<'e, '_> {
    fn expand(&mut self, name: &str) -> Result<(), String> {
        match name {
            "text" => self.say(Item::Text, self.string("delta")?),
            "reasoning" => self.say(Item::Reasoning, self.string("delta")?),
            "text_end" => self.end_message(),
            "tool_call" => self.tool_call(self.string("name")?),
            "tool_result" => self.tool_result(),
            "step" => self.step(self.string("name")?),
            "step_end" => self.end_step(),
            "state" => self.state(self.hook.get("state").ok_or("needs a state")?),
            "subagent" if self.hooks.subagents.len() >= MAX_DEPTH => {
                return Err(format!("nests deeper than the limit of {MAX_DEPTH}"));
            }
            "subagent" => self.subagent(self.string("name")?),
            "subagent_end" => self.end_subagent(None),
            "done" => self.done(),
            "interrupt" => self.interrupt(self.string("reason")?),
            "error" => self.error(self.string("message")?),
            _ => return Err("is not known".into()),
        }
        Ok(())
    }

    fn string(&self, name: &str) -> Result<&'e str, String> {
        self.hook
            .get(name)
            .filter(|value| value.starts_with('"'))
            .ok_or_else(|| format!("needs a string as its {name}"))
    }

    /// The hook's own `id`, which may be a number.
    fn given_id(&self) -> Option<String> {
        let id = self.hook.present("id")?;
        Some(json::unquote(id).map_or_else(|| id.to_owned(), Into::into))
            .filter(|id| !id.is_empty())
    }

    fn scope(&mut self) -> &mut Scope {
        self.hooks.subagents.last_mut().unwrap_or(&mut self.hooks.own)
    }

    /// Adds an event that belongs to the current scope.
    fn emit(&mut self, event: Object<'_>) {
        let json =
            event.with_some_text("subagentRunId", self.scope().subagent.as_deref()).to_json();
        self.events.push(json);
    }

    fn emit_for(&mut self, kind: EventType, message_id: &str) {
        self.emit(Object::event(kind).with_text("messageId", message_id));
    }

    fn say(&mut self, item: Item, delta: &str) {
        let Some(content) = item.content().filter(|_| delta != "\"\"") else { return };
        let id = match &self.scope().message {
            Some((open, id)) if *open == item => id.clone(),
            _ => self.start_message(item),
        };
        self.emit(Object::event(content).with_text("messageId", &id).with("delta", delta));
    }

    fn start_message(&mut self, item: Item) -> String {
        self.end_message();
        let id = self.run.ids.fresh();
        if item == Item::Reasoning {
            self.emit_for(EventType::ReasoningStart, &id);
        }
        let role = if item == Item::Reasoning { "reasoning" } else { "assistant" };
        self.emit(Object::event(item.opener()).with_text("messageId", &id).with_text("role", role));
        self.scope().message = Some((item, id.clone()));
        self.scope().carrier = (item == Item::Text).then(|| id.clone());
        id
    }

    fn end_message(&mut self) {
        let Some((item, id)) = self.scope().message.take() else { return };
        self.emit_for(item.closer(), &id);
        if item == Item::Reasoning {
            self.emit_for(EventType::ReasoningEnd, &id);
        }
    }

    fn tool_call(&mut self, name: &str) {
        self.end_message();
        let id = self.given_id().unwrap_or_else(|| self.run.ids.fresh());
        let carrier = self.scope().carrier.take().unwrap_or_else(|| self.run.ids.fresh());
        let arguments = match self.hook.present("args") {
            None => json::quote("{}"),
            Some(args) if json::unquote(args).is_some_and(|text| json::is_whole(&text)) => {
                args.to_owned()
            }
            Some(args) => json::quote(args),
        };
        let event = |kind| Object::event(kind).with_text("toolCallId", &id);
        self.emit(
            event(EventType::ToolCallStart)
                .with("toolCallName", name)
                .with_text("parentMessageId", &carrier),
        );
        self.emit(event(EventType::ToolCallArgs).with("delta", arguments));
        self.emit(event(EventType::ToolCallEnd));
        self.scope().carrier = Some(carrier);
    }

    /// The unanswered calls of the current scope, oldest first.
    fn own_pending_calls(&self) -> impl Iterator<Item = &str> {
        let subagent = self.hooks.subagents.last().and_then(|scope| scope.subagent.as_deref());
        self.run
            .conversation
            .pending_calls()
            .filter(move |id| self.run.verifier.owner_of(Item::ToolCall, id) == subagent)
    }

    fn tool_result(&mut self) {
        let content = match self.hook.present("content") {
            Some(text) if text.starts_with('"') => text.to_owned(),
            other => json::quote(other.unwrap_or_default()),
        };
        let oldest = || {
            self.own_pending_calls()
                .chain(self.run.conversation.pending_calls())
                .next()
                .map(str::to_owned)
        };
        let event = match self.given_id().or_else(oldest) {
            Some(call) => Object::event(EventType::ToolCallResult)
                .with_text("messageId", &self.run.ids.fresh())
                .with_text("toolCallId", &call)
                .with("content", content)
                .with_text("role", "tool"),
            // A tool message with no call would break the thread's next request to a model.
            None => Object::event(EventType::Custom)
                .with_text("name", "runbus.tool_result")
                .with("value", content),
        };
        self.emit(event);
        self.scope().carrier = None;
    }

    fn step(&mut self, name: &str) {
        self.end_step();
        self.emit(Object::event(EventType::StepStarted).with("stepName", name));
        self.scope().step = Some(name.to_owned());
    }

    fn end_step(&mut self) {
        if let Some(name) = self.scope().step.take() {
            self.emit(Object::event(EventType::StepFinished).with("stepName", name));
        }
    }

    fn state(&mut self, state: &str) {
        // Not every viewer has the input's state, so a run's first word on it is a snapshot.
        let base = self.run.conversation.streamed_state();
        let patch = base
            .zip(json::decode::<Value>(state).ok())
            .map(|(base, next)| json_patch::diff(base, &next));
        match patch.map(|patch| json::encode(&patch)) {
            Some(patch) if patch == "[]" => {}
            Some(patch) if patch.len() < state.len() => {
                self.emit(Object::event(EventType::StateDelta).with("delta", patch))
            }
            _ => self.emit(Object::event(EventType::StateSnapshot).with("snapshot", state)),
        }
    }

    fn subagent(&mut self, name: &str) {
        self.end_message();
        let id = self.run.ids.fresh();
        let started = Object::event(EventType::SubagentStarted)
            .with_text("subagentRunId", &id)
            .with("name", name)
            .with_some_text("parentSubagentRunId", self.scope().subagent.as_deref())
            .with_some_text("parentToolCallId", self.own_pending_calls().last());
        self.events.push(started.to_json());
        self.scope().carrier = None;
        self.hooks.subagents.push(Scope { subagent: Some(id), ..Scope::default() });
    }

    fn end_subagent(&mut self, outcome: Option<&'static str>) {
        if self.hooks.subagents.is_empty() {
            return;
        }
        self.end_message();
        self.end_step();
        let finished = Object::event(EventType::SubagentFinished);
        self.emit(
            outcome.into_iter().fold(finished, |event, outcome| event.with("outcome", outcome)),
        );
        self.hooks.subagents.pop();
    }

    fn finish(&mut self, outcome: Object<'_>, subagent_outcome: Option<&'static str>) {
        while !self.hooks.subagents.is_empty() {
            self.end_subagent(subagent_outcome);
        }
        self.end_message();
        self.end_step();
        let finished = Object::event(EventType::RunFinished)
            .with_text("threadId", self.run.thread_id)
            .with_text("runId", self.run.run_id)
            .with("outcome", outcome.to_json());
        self.emit(finished.with_copies(self.hook, &["result", "usage"]));
    }

    fn done(&mut self) {
        let mut success = Object::default().with_text("type", "success");
        let pending: Vec<&str> = self.run.conversation.pending_calls().collect();
        if !pending.is_empty() {
            success.set("pendingToolCallIds", json::encode(&pending));
        }
        self.finish(success, None);
    }

    fn interrupt(&mut self, reason: &str) {
        let id = self.given_id().unwrap_or_else(|| self.run.ids.fresh());
        let details = ["message", "toolCallId", "responseSchema", "expiresAt", "metadata"];
        let interrupt = Object::default()
            .with_text("id", &id)
            .with("reason", reason)
            .with_copies(self.hook, &details);
        let outcome = Object::default()
            .with_text("type", "interrupt")
            .with("interrupts", json::array([interrupt.to_json()]));
        self.finish(outcome, Some(r#"{"type":"suspended"}"#));
    }

    fn error(&mut self, message: &str) {
        *self.hooks = Hooks::default();
        self.emit(
            Object::event(EventType::RunError)
                .with("message", message)
                .with_copies(self.hook, &["code", "usage"]),
        );
    }
}
