//! Turns the deltas of one reply into events and messages. It does no I/O.
//!
//! Clients act on a call's end. So no call ends here until the whole reply has come and the call
//! has been decided on, and a call that will not run gets its result ahead of its end.

use std::collections::HashSet;

use indexmap::IndexMap;
use runbus_protocol::types::*;

use crate::arguments::Arguments;
use crate::error::Error;
use crate::history::{MAX_CALL_ID_BYTES, REFUSED_MARK};
use crate::provider::{Delta, MAX_CALLS};
use crate::text::fresh_id;

/// The limit on a reply's text, reasoning and arguments together, which is some two million tokens.
const MAX_REPLY_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Reply {
    /// The assistant message, which holds the text and the calls.
    id: String,
    text: String,
    /// Each reasoning message's id and text.
    reasoning: Vec<(String, String)>,
    is_reasoning: bool,
    /// The calls that have not ended, by the provider's index for each.
    drafts: IndexMap<usize, Draft>,
    calls: Vec<ToolCall>,
    /// Whether clients have been told of the assistant message.
    is_shown: bool,
    opaque: Option<String>,
    bytes: usize,
    /// The ids of the thread's calls. Some servers count from 0 in every reply.
    taken_ids: HashSet<String>,
    /// The tools whose calls are not shown until they have been decided on.
    guarded: HashSet<String>,
    events: Vec<Event>,
    pub is_cut_off: bool,
    pub usage: Option<TokenUsage>,
}

/// A call that has not ended.
#[derive(Default)]
pub(super) struct Draft {
    pub id: String,
    pub name: String,
    pub arguments: Arguments,
    is_id_final: bool,
    /// How many bytes of its arguments clients have been sent, or `None` before its
    /// `TOOL_CALL_START`.
    shown: Option<usize>,
}

impl Reply {
    pub fn new(taken_ids: HashSet<String>, guarded: HashSet<String>) -> Self {
        Self { id: fresh_id(), taken_ids, guarded, ..Self::default() }
    }

    pub fn take(&mut self, delta: Delta) -> Result<(), Error> {
        self.bytes += delta.content_bytes();
        if self.bytes > MAX_REPLY_BYTES {
            return Err(Error::model(format!("the reply is longer than {MAX_REPLY_BYTES} bytes")));
        }
        match delta {
            Delta::Text(text) if !text.is_empty() => self.add_text(text),
            Delta::Reasoning(text) if !text.is_empty() => self.add_reasoning(text),
            Delta::Text(_) | Delta::Reasoning(_) => {}
            Delta::Call { index, id, name, arguments } => {
                self.add_to_call(index, id, name, &arguments)
            }
            Delta::Opaque(opaque) => self.opaque = Some(opaque),
            Delta::Usage(usage) => self.usage = Some(usage),
            Delta::CutOff => self.is_cut_off = true,
        }
        if self.drafts.len() > MAX_CALLS {
            return Err(Error::model(format!("the reply has more than {MAX_CALLS} tool calls")));
        }
        Ok(())
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    pub fn has_calls(&self) -> bool {
        !self.drafts.is_empty()
    }

    /// Whether the model has said anything yet.
    pub fn has_begun(&self) -> bool {
        self.has_calls() || !self.text.is_empty() || !self.reasoning.is_empty()
    }

    /// The event that marks what clients hold of the reply as refused, so that no later request
    /// has it.
    pub fn refusal_mark(&self) -> Option<Event> {
        let is_held = self.is_shown || self.drafts.values().any(|draft| draft.shown.is_some());
        let mark = ReasoningEncryptedValue::new(EncryptedSubtype::Message, &self.id, REFUSED_MARK);
        is_held.then(|| mark.into())
    }

    /// The text of each message.
    pub fn said(&self) -> Vec<String> {
        let all = self.reasoning.iter().map(|(_, text)| text).chain([&self.text]);
        all.filter(|text| !text.is_empty()).cloned().collect()
    }

    /// Ends the text and the reasoning, once the last delta has come.
    pub fn end_messages(&mut self) {
        self.end_reasoning();
        if !self.text.is_empty() {
            self.emit(TextMessageEnd::new(&self.id));
        }
    }

    /// The calls, each to be given to [`Self::end_call`].
    pub fn take_drafts(&mut self) -> Vec<Draft> {
        let mut drafts: Vec<_> = std::mem::take(&mut self.drafts).into_values().collect();
        for draft in &mut drafts {
            draft.fix_id(&mut self.taken_ids);
        }
        drafts
    }

    /// Ends a call with its final `arguments`. `refusal` is the result of one that will not run.
    ///
    /// Returns whether clients know of the call. They never learn of a guarded one that is refused.
    pub fn end_call(
        &mut self,
        mut draft: Draft,
        arguments: &str,
        refusal: Option<&Message>,
    ) -> bool {
        self.calls.push(ToolCall::function(&draft.id, &draft.name, arguments));
        if refusal.is_some() && self.guarded.contains(&draft.name) {
            return false;
        }
        self.is_shown = true;
        draft.show(Some(arguments), &self.id, &mut self.events);
        self.events.extend(refusal.map(result_event));
        self.emit(ToolCallEnd::new(draft.id));
        true
    }

    /// The reply's last events, and its messages.
    pub fn finish(mut self) -> (Vec<Event>, Vec<Message>) {
        if let Some(opaque) = self.opaque.clone().filter(|_| self.is_shown) {
            self.emit(ReasoningEncryptedValue::new(EncryptedSubtype::Message, &self.id, opaque));
        }
        let reasoning = |(id, text)| Message::new(id, Role::Reasoning).with_content(text);
        let mut messages: Vec<_> = self.reasoning.into_iter().map(reasoning).collect();
        if !self.text.is_empty() || !self.calls.is_empty() {
            let mut message = Message::new(self.id, Role::Assistant);
            message.content = (!self.text.is_empty()).then(|| self.text.into());
            message.tool_calls = (!self.calls.is_empty()).then_some(self.calls);
            message.encrypted_value = self.opaque;
            messages.push(message);
        }
        (self.events, messages)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn emit(&mut self, event: impl Into<Event>) {
        self.events.push(event.into());
    }

    fn add_text(&mut self, text: String) {
        self.end_reasoning();
        if self.text.is_empty() {
            self.is_shown = true;
            self.emit(TextMessageStart::new(&self.id).with_role(Role::Assistant));
        }
        self.text += &text;
        self.emit(TextMessageContent::new(&self.id, text));
    }

    fn add_reasoning(&mut self, text: String) {
        if !std::mem::replace(&mut self.is_reasoning, true) {
            let id = fresh_id();
            self.emit(ReasoningStart::new(&id));
            self.emit(ReasoningMessageStart::new(&id, Role::Reasoning));
            self.reasoning.push((id, String::new()));
        }
        if let Some((id, so_far)) = self.reasoning.last_mut() {
            *so_far += &text;
            self.events.push(ReasoningMessageContent::new(&*id, text).into());
        }
    }

    fn end_reasoning(&mut self) {
        if std::mem::take(&mut self.is_reasoning)
            && let Some((id, _)) = self.reasoning.last()
        {
            self.events.extend([ReasoningMessageEnd::new(id).into(), ReasoningEnd::new(id).into()]);
        }
    }

    fn add_to_call(&mut self, index: usize, id: String, name: String, arguments: &str) {
        self.end_reasoning();
        let draft = self.drafts.entry(index).or_default();
        if draft.id.is_empty() {
            draft.id = id;
        }
        if draft.name.is_empty() {
            draft.name = name;
        }
        draft.arguments.push(arguments);
        if !draft.name.is_empty() && !self.guarded.contains(&draft.name) {
            draft.fix_id(&mut self.taken_ids);
            draft.show(None, &self.id, &mut self.events);
        }
    }
}

impl Draft {
    /// Keeps the provider's id only if it names this call alone.
    fn fix_id(&mut self, taken: &mut HashSet<String>) {
        if std::mem::replace(&mut self.is_id_final, true) {
            return;
        }
        if !(1..=MAX_CALL_ID_BYTES).contains(&self.id.len()) || !taken.insert(self.id.clone()) {
            self.id = format!("call_{}", uuid::Uuid::new_v4().simple());
        }
    }

    /// Tells clients what they lack of the `whole` arguments, or else of those that are certain.
    fn show(&mut self, whole: Option<&str>, parent: &str, events: &mut Vec<Event>) {
        if self.shown.is_none() {
            events.push(
                ToolCallStart::new(&self.id, &self.name).with_parent_message_id(parent).into(),
            );
        }
        let arguments = whole.unwrap_or(self.arguments.certain());
        let new = &arguments[self.shown.replace(arguments.len()).unwrap_or(0)..];
        if !new.is_empty() {
            events.push(ToolCallArgs::new(&self.id, new).into());
        }
    }
}

/// The event that makes the tool message `result`.
pub(super) fn result_event(result: &Message) -> Event {
    let call_id = result.tool_call_id.clone().unwrap_or_default();
    let content = result.content.clone().unwrap_or("".into());
    ToolCallResult::new(&result.id, call_id, content).with_role(Role::Tool).into()
}
