//! Hooks: what an agent says when it would rather not think about ids and pairing.
//!
//! [`Hooks`] opens, names and closes things, so that any sequence of hooks gives a valid run.
//! This file holds steps, subagents and endings; `text`, `calls` and `values` hold the rest.

mod calls;
mod text;
mod values;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::event::ids::Ids;
use crate::event::{Code, EventType, Item, Violation, excerpt};
use crate::json::{self, Object};
use crate::reduce::Conversation;
use crate::types::hook::is_known;
use crate::verify::Verifier;

/// How deep subagents may nest.
const MAX_DEPTH: usize = 64;
/// How many calls one agent may be streaming at once.
const MAX_OPEN_CALLS: usize = 1024;

/// What hooks have opened, innermost scope last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hooks {
    own: Scope,
    subagents: Vec<Scope>,
    /// For an id that the agent has used again, the ids that those calls were given instead.
    call_aliases: BTreeMap<String, VecDeque<String>>,
}

/// What is open for the run's own agent, or for one subagent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Scope {
    subagent: Option<String>,
    message: Option<(Item, String)>,
    /// The step's name, as JSON.
    step: Option<String>,
    /// The assistant message that the next call joins, until a result or new text comes between.
    carrier: Option<String>,
    /// The calls whose arguments are being streamed, oldest first.
    open_calls: Vec<String>,
    /// From an activity's own id, or else its type, to its message's id.
    activities: BTreeMap<String, String>,
}

/// What hooks need to know of the run.
pub(crate) struct Run<'r> {
    pub thread_id: &'r str,
    pub run_id: &'r str,
    pub ids: &'r mut Ids,
    pub conversation: &'r Conversation,
    pub verifier: &'r Verifier,
    pub cut_off_calls: &'r [String],
    pub max_event_bytes: usize,
}

impl Hooks {
    /// The events that `hook` stands for. A hook that is refused changes nothing.
    pub fn expand(&mut self, hook: &Object<'_>, run: Run<'_>) -> Result<Vec<String>, Violation> {
        let mut expansion =
            Expansion { hooks: self, hook, run, events: Vec::new(), has_failed: false };
        let name = hook.text("hook").unwrap_or_default();
        expansion.expand(&name.to_ascii_lowercase()).map_err(|problem| {
            Violation::new(Code::InvalidHook, format!("the hook {} {problem}", excerpt(&name)))
        })?;
        Ok(expansion.events)
    }

    fn scopes(&mut self) -> impl Iterator<Item = &mut Scope> {
        std::iter::once(&mut self.own).chain(&mut self.subagents)
    }
}

struct Expansion<'e, 'r> {
    hooks: &'e mut Hooks,
    hook: &'e Object<'e>,
    run: Run<'r>,
    events: Vec<String>,
    /// Nothing may follow a `RUN_ERROR`.
    has_failed: bool,
}

impl<'e> Expansion<'e, '_> {
    fn expand(&mut self, name: &str) -> Result<(), String> {
        match name {
            // A hook that is missing from the list must fail everywhere, and not only for programs.
            _ if !is_known(name) => return Err("is not known".into()),
            "text" => self.say(Item::Text, self.string("delta")?),
            "reasoning" => self.say(Item::Reasoning, self.string("delta")?),
            "text_end" if self.hook.present("text").is_some() => {
                self.end_text_as(self.string("text")?)
            }
            "text_end" => self.end_message(),
            "tool_call" => self.whole_call(self.string("name")?),
            "tool_call_start" if self.scope().open_calls.len() >= MAX_OPEN_CALLS => {
                return Err(format!("passes the limit of {MAX_OPEN_CALLS} open calls"));
            }
            "tool_call_start" => self.start_streamed_call(self.string("name")?),
            "tool_args" => self.add_arguments(self.string("delta")?),
            "tool_call_end" => self.end_meant_call(),
            "tool_result" => self.tool_result(),
            "step" => self.step(self.string("name")?),
            "step_end" => self.end_step(),
            "state" => self.state(self.hook.get("state").ok_or("needs a state")?),
            "activity" => {
                let content = self.hook.get("content").filter(|json| json.starts_with('{'));
                self.activity(
                    self.string("name")?,
                    content.ok_or("needs an object as its content")?,
                )
            }
            "custom" => self.custom(self.string("name")?),
            "subagent" if self.hooks.subagents.len() >= MAX_DEPTH => {
                return Err(format!("nests deeper than the limit of {MAX_DEPTH}"));
            }
            "subagent" => self.subagent(self.string("name")?),
            "subagent_end" if self.hook.present("error").is_some() => {
                let error = Object::event(EventType::SubagentError);
                self.end_subagent(error.with("message", self.string("error")?))
            }
            "subagent_end" => self.end_subagent(
                Object::event(EventType::SubagentFinished).with_copies(self.hook, &["result"]),
            ),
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
        let subagent = self.scope().subagent.as_deref().map(json::quote);
        self.push(subagent.into_iter().fold(event, |event, id| event.with("subagentRunId", id)));
    }

    fn push(&mut self, event: Object<'_>) {
        if !self.has_failed {
            self.events.push(event.to_json());
        }
    }

    fn fail(&mut self, error: Object<'_>) {
        *self.hooks = Hooks::default();
        self.push(error);
        self.has_failed = true;
    }

    fn custom(&mut self, name: &str) {
        let value = self.hook.get("value").unwrap_or("null");
        self.emit(Object::event(EventType::Custom).with("name", name).with("value", value));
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

    fn subagent(&mut self, name: &str) {
        self.end_message();
        let id = self.run.ids.fresh();
        let started = Object::event(EventType::SubagentStarted)
            .with_text("subagentRunId", &id)
            .with("name", name)
            .with_some_text("parentSubagentRunId", self.scope().subagent.as_deref())
            .with_some_text("parentToolCallId", self.own_pending_calls().last());
        self.push(started);
        self.scope().carrier = None;
        self.hooks.subagents.push(Scope { subagent: Some(id), ..Scope::default() });
    }

    fn end_subagent(&mut self, last_event: Object<'_>) {
        if !self.hooks.subagents.is_empty() {
            self.close_scope();
            self.emit(last_event);
            self.hooks.subagents.pop();
        }
    }

    fn close_scope(&mut self) {
        self.end_message();
        self.end_open_calls();
        self.end_step();
    }

    fn finish(&mut self, outcome: Object<'_>, subagent_end: &Object<'_>) {
        while !self.hooks.subagents.is_empty() {
            self.end_subagent(subagent_end.clone());
        }
        self.close_scope();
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
        self.finish(success, &Object::event(EventType::SubagentFinished));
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
        let suspended =
            Object::event(EventType::SubagentFinished).with("outcome", r#"{"type":"suspended"}"#);
        self.finish(outcome, &suspended);
    }

    fn error(&mut self, message: &str) {
        self.fail(
            Object::event(EventType::RunError)
                .with("message", message)
                .with_copies(self.hook, &["code", "usage"]),
        );
    }
}
