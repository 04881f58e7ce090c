//! Expanding hooks into events. A hook, such as `{"hook":"text","delta":"Hi"}`, needs no ids and no
//! pairing.
//!
//! [`HookExpander`] opens, names and closes things, so that any sequence of hooks gives a valid
//! run.
//!
//! | File | Hooks |
//! | --- | --- |
//! | `text` | Text and reasoning |
//! | `calls` | Tool calls and their results |
//! | `values` | State and activities |
//! | `lifecycle` | Steps, subagents and the end of the run |

mod calls;
mod lifecycle;
mod text;
mod values;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::event::ids::IdGenerator;
use crate::event::{Code, EventType, OpenKind, Violation, excerpt};
use crate::json::{self, Object};
use crate::reduce::Conversation;
use crate::types::hook::is_known;
use crate::verify::Verifier;

/// How deep subagents may nest.
const MAX_DEPTH: usize = 64;
/// How many calls one agent may be streaming at once.
const MAX_OPEN_CALLS: usize = 1024;

/// Remembers what hooks have opened. It is part of the resume state, so its stored form must not
/// change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HookExpander {
    own: Scope,
    /// The subagents that are running, innermost last.
    subagents: Vec<Scope>,
    /// For an id that the agent has used again, the ids that those calls were given instead.
    call_aliases: BTreeMap<String, VecDeque<String>>,
}

/// What is open for the run's own agent, or for one subagent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Scope {
    subagent: Option<String>,
    message: Option<(OpenKind, String)>,
    /// The step's name, as JSON.
    step: Option<String>,
    /// The assistant message that the next call joins, until a result or new text comes between.
    #[serde(rename = "carrier")]
    call_parent: Option<String>,
    /// The calls whose arguments are being streamed, oldest first.
    open_calls: Vec<String>,
    /// Maps an activity's own id, or else its type, to the id of its message.
    activities: BTreeMap<String, String>,
}

/// What hooks need to know of the run.
pub(crate) struct RunContext<'r> {
    pub thread_id: &'r str,
    pub run_id: &'r str,
    pub ids: &'r mut IdGenerator,
    pub conversation: &'r Conversation,
    pub verifier: &'r Verifier,
    pub cut_off_calls: &'r [String],
    pub max_event_bytes: usize,
}

impl HookExpander {
    /// Returns the events that `hook` stands for. A hook that is refused changes nothing.
    pub fn expand(
        &mut self,
        hook: &Object<'_>,
        run: RunContext<'_>,
    ) -> Result<Vec<String>, Violation> {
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

/// The expansion of one hook, with the events that it has made so far.
struct Expansion<'e, 'r> {
    hooks: &'e mut HookExpander,
    hook: &'e Object<'e>,
    run: RunContext<'r>,
    events: Vec<String>,
    /// Whether a `RUN_ERROR` has been made, which no event may follow.
    has_failed: bool,
}

impl<'e> Expansion<'e, '_> {
    fn expand(&mut self, name: &str) -> Result<(), String> {
        match name {
            // Checking the list first means that a hook which was added only here fails in every
            // test, and not only in a program's output.
            _ if !is_known(name) => return Err("is not known".into()),
            "text" => self.add_text(OpenKind::Text, self.string("delta")?),
            "reasoning" => self.add_text(OpenKind::Reasoning, self.string("delta")?),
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
            "tool_call_end" => self.end_addressed_call(),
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

    /// Returns the hook's field `name`, which must be a string, as JSON text.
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
    fn emit(&mut self, mut event: Object<'_>) {
        let subagent = self.scope().subagent.as_deref().map(json::quote);
        if let Some(id) = subagent {
            event.set("subagentRunId", id);
        }
        self.push(event);
    }

    fn push(&mut self, event: Object<'_>) {
        if !self.has_failed {
            self.events.push(event.to_json());
        }
    }

    fn fail(&mut self, error: Object<'_>) {
        *self.hooks = HookExpander::default();
        self.push(error);
        self.has_failed = true;
    }

    fn custom(&mut self, name: &str) {
        let value = self.hook.get("value").unwrap_or("null");
        self.emit(Object::event(EventType::Custom).with("name", name).with("value", value));
    }
}
