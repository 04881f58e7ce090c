//! A thread between runs, and how the next run's input continues it.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::sparse;
use crate::event::{Code, Violation};
use crate::input::RunInput;
use crate::json;
use crate::types::{Interrupt, Json, JsonMap, Message, ResumeEntry, ResumeStatus, Role};

/// A thread as a client holds it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Transcript {
    /// The conversation, activity messages included.
    pub messages: Vec<Message>,
    /// The state that agent and application share.
    pub state: Json,
    /// What the agent is waiting to have answered.
    pub interrupts: Vec<Interrupt>,
    /// The newest run's `CUSTOM` events named `on_interrupt`. This is how LangGraph asks a question
    /// by default, and CopilotKit shows the question until another run starts.
    #[serde(default, rename = "customInterrupts", skip_serializing_if = "Vec::is_empty")]
    pub custom_interrupts: Vec<JsonMap>,
}

/// How the messages in a run's input are to be read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum History {
    /// The input has the path that the client holds. The hub works out whether that is the next
    /// turn, an edit, a regeneration, or the view of a client that has missed something.
    #[default]
    Auto,
    /// The input is the path that the client means, whatever it lacks. What it leaves out stays on
    /// a branch.
    Replace,
    /// The input has only what is new or changed. The agent is given the whole conversation.
    Merge,
    /// The input has only the client's own side: what its user said and what its tools returned.
    /// The agent is given the whole conversation, in which the calls and interrupts that the client
    /// left unanswered are marked as abandoned.
    Sparse,
}

impl History {
    /// Whether the input has the whole conversation, at the latest once it has been read.
    pub(crate) fn has_whole_path(self) -> bool {
        matches!(self, Self::Auto | Self::Replace)
    }
}

impl Default for Transcript {
    fn default() -> Self {
        Self {
            messages: Vec::new(),
            state: Json::empty_object(),
            interrupts: Vec::new(),
            custom_interrupts: Vec::new(),
        }
    }
}

impl Transcript {
    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(json: &str) -> Result<Self, Violation> {
        json::decode(json).map_err(|error| {
            Violation::new(Code::InvalidJson, format!("not a transcript: {error}"))
        })
    }

    /// Writes `{"messages": [...], "state": ..., "interrupts": [...]}`.
    pub fn to_json(&self) -> String {
        json::encode(self)
    }

    /// Returns the thread as it stands when a run with `input` begins.
    ///
    /// If `input` has only part of the history, it is given the whole. Calling this again with the
    /// resulting input and [`History::Replace`] returns the same thread.
    pub fn continue_with(self, input: &mut RunInput, history: History) -> Result<Self, Violation> {
        let sent = input.messages()?;
        Ok(self.continue_with_messages(input, sent, history))
    }

    /// Does the same as [`Self::continue_with`], for a caller that has already read the
    /// messages that `input` has `sent`.
    pub(crate) fn continue_with_messages(
        mut self,
        input: &mut RunInput,
        sent: Vec<Message>,
        history: History,
    ) -> Self {
        let answered = input.answered_interrupts();
        let awaiting_approval: HashSet<String> =
            self.interrupts.iter().filter_map(|interrupt| interrupt.tool_call_id.clone()).collect();
        self.interrupts.retain(|interrupt| !answered.contains(&interrupt.id));
        self.custom_interrupts.clear();
        let sent_state = input.state();
        if history.has_whole_path() {
            self.messages = with_unsent(self.messages, sent);
            self.state = sent_state;
            return self;
        }
        self.messages = match history {
            History::Sparse => {
                abandon(std::mem::take(&mut self.interrupts), input);
                sparse::restore(self.messages, sent, &awaiting_approval)
            }
            _ => merged(self.messages, sent, answered.is_empty()),
        };
        if !sent_state.node().is_empty_object() {
            self.state = sent_state;
        }
        let whole = self.messages.iter().map(|message| Message::servable(Cow::Borrowed(message)));
        input.set("messages", &whole.collect::<Vec<_>>());
        input.set_json("state", self.state.text().into());
        self
    }
}

/// Adds an answer to `input` that cancels each of `interrupts`.
fn abandon(interrupts: Vec<Interrupt>, input: &mut RunInput) {
    if interrupts.is_empty() {
        return;
    }
    let sent = input.get("resume").and_then(json::elements).unwrap_or_default();
    let cancel = |passed: Interrupt| ResumeEntry::new(passed.id, ResumeStatus::Cancelled);
    let cancels = interrupts.into_iter().map(|passed| Cow::Owned(json::encode(&cancel(passed))));
    input.set_json("resume", json::array(sent.into_iter().map(Cow::Borrowed).chain(cancels)));
}

/// Builds the JSON object of a [`Transcript`] from borrowed parts, without its messages.
pub(crate) fn state_object<'s>(
    state: &'s Json,
    interrupts: &[Interrupt],
    custom_interrupts: &[JsonMap],
) -> json::Object<'s> {
    json::Object::default()
        .with("state", state.text())
        .with("interrupts", json::encode(interrupts))
        .with("customInterrupts", json::encode(custom_interrupts))
}

/// Puts the held activities and reasoning back into `sent`, since clients never send the first and
/// some leave out the second. Each goes after the message that it followed.
///
/// One is dropped if that message is gone, or if the user's message before it is to be answered anew.
fn with_unsent(held: Vec<Message>, sent: Vec<Message>) -> Vec<Message> {
    let sent_ids: HashSet<&str> = sent.iter().map(|message| &*message.id).collect();
    let may_be_unsent =
        |message: &Message| matches!(message.role, Role::Activity | Role::Reasoning);
    let first_message = held.iter().find(|message| !may_be_unsent(message));
    let is_same_thread =
        first_message.map_or(!sent.is_empty(), |first| sent_ids.contains(&*first.id));
    let mut unsent_after: HashMap<Option<String>, Vec<Message>> = HashMap::default();
    let mut anchor = None;
    for message in held {
        if may_be_unsent(&message) && !sent_ids.contains(&*message.id) {
            unsent_after.entry(anchor.clone()).or_default().push(message);
        } else {
            anchor = Some(message.id);
        }
    }
    if let Some(last) = sent.last().filter(|last| last.role == Role::User)
        && let Some(unsent) = unsent_after.get_mut(&Some(last.id.clone()))
    {
        unsent.retain(|message| message.role == Role::Activity);
    }
    if unsent_after.is_empty() {
        return sent;
    }
    let mut messages = unsent_after.remove(&None).filter(|_| is_same_thread).unwrap_or_default();
    for message in sent {
        let unsent = unsent_after.remove(&Some(message.id.clone()));
        messages.push(message);
        messages.extend(unsent.unwrap_or_default());
    }
    messages
}

/// Adds `sent` to `held`. A message with a known id replaces the held one.
///
/// If `sent` has nothing new and ends with a known user message, the client wants that answer
/// regenerated, so the messages after it are removed.
fn merged(mut held: Vec<Message>, sent: Vec<Message>, may_regenerate: bool) -> Vec<Message> {
    let by_id: HashMap<String, usize> =
        held.iter().enumerate().map(|(at, message)| (message.id.clone(), at)).collect();
    let known = held.len();
    let mut last_replaced = None;
    for message in sent {
        last_replaced = by_id.get(&message.id).copied();
        match last_replaced {
            Some(at) => held[at] = message,
            None => held.push(message),
        }
    }
    if let Some(at) = last_replaced
        .filter(|&at| may_regenerate && held.len() == known && held[at].role == Role::User)
    {
        held.truncate(at + 1);
    }
    held
}
