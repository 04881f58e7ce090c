//! Replacing the producer's ids in an event with those that clients know.
//!
//! They differ for the messages and calls that `duplicate_ids` has renamed, and for a thread that
//! the agent knows under another id. Each function here returns `None` if nothing has to change.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Pipeline;
use crate::event::{EventType, EventView, OpenKind, ids};
use crate::json::{self, Object};
use crate::types::Role;

impl Pipeline {
    /// Reads the renames of the thread's earlier runs back from the ids in the conversation.
    pub(super) fn learn_renames(&mut self) {
        for message in self.conversation.messages() {
            if let Some((producers_id, item)) = ids::split_message_id(&message.id) {
                self.resume_state
                    .renames_of(Some(item))
                    .insert(producers_id.to_owned(), message.id.clone());
            }
            for call in message.calls() {
                if let (producers_id, 2..) = ids::split_call_id(&call.id) {
                    self.resume_state
                        .renamed_calls
                        .insert(producers_id.to_owned(), call.id.clone());
                }
            }
        }
    }

    /// Returns the clients' id of the newest call that the producer has started under `id`.
    pub(super) fn client_call_id<'s>(&'s self, id: &'s str) -> &'s str {
        self.resume_state.renamed_calls.get(id).map_or(id, String::as_str)
    }

    /// Returns `event` with the ids that clients know.
    pub(super) fn with_client_ids<'e>(&mut self, event: &EventView<'e>) -> Option<Object<'e>> {
        use EventType::*;
        let resume_state = &self.resume_state;
        let messages = &resume_state.renamed_messages;
        let calls = &resume_state.renamed_calls;
        let fields = &event.fields;
        match event.kind()? {
            RunStarted => self.with_client_thread(event),
            RunFinished => {
                let changed = self.with_client_thread(event);
                let held = changed.as_ref().unwrap_or(fields);
                self.with_pending_calls(held)
                    .or_else(|| self.with_interrupt_calls(held))
                    .or(changed)
            }
            MessagesSnapshot => self.snapshot_with_client_ids(fields),
            ActivitySnapshot | ActivityDelta => {
                renamed(fields, "messageId", &resume_state.renamed_activities)
            }
            kind @ (ToolCallStart | SubagentStarted) => {
                let call = if kind == ToolCallStart { "toolCallId" } else { "parentToolCallId" };
                let changed = renamed(fields, call, calls);
                renamed(changed.as_ref().unwrap_or(fields), "parentMessageId", messages).or(changed)
            }
            ToolCallArgs | ToolCallEnd => renamed(fields, "toolCallId", calls),
            ToolCallResult => self.with_answered_call(fields),
            ReasoningEncryptedValue => match &*event.text("subtype")? {
                "message" => self.with_encrypted_message(fields),
                _ => renamed(fields, "entityId", calls),
            },
            kind => match kind.acts_on()? {
                (_, OpenKind::Text) => renamed(fields, "messageId", messages),
                (_, OpenKind::Reasoning) => {
                    renamed(fields, "messageId", &resume_state.renamed_reasoning)
                }
                _ => None,
            },
        }
    }

    /// Points a result at the oldest unanswered call among those that came under its id.
    fn with_answered_call<'e>(&self, result: &Object<'e>) -> Option<Object<'e>> {
        let producers_id = result.text("toolCallId")?;
        let newest = self.resume_state.renamed_calls.get(&*producers_id)?;
        let oldest =
            self.conversation.pending_calls().find(|id| ids::split_call_id(id).0 == producers_id);
        let answered = oldest.unwrap_or(newest);
        (answered != producers_id).then(|| result.clone().with_text("toolCallId", answered))
    }

    /// Points an encrypted value at its message. If reasoning and an answer shared an id, it
    /// belongs to the reasoning.
    fn with_encrypted_message<'e>(&self, encrypted: &Object<'e>) -> Option<Object<'e>> {
        let held = self.conversation.message(&encrypted.text("entityId")?);
        if held.is_some_and(|held| held.role == Role::Reasoning) {
            return None;
        }
        renamed(encrypted, "entityId", &self.resume_state.renamed_reasoning)
            .or_else(|| renamed(encrypted, "entityId", &self.resume_state.renamed_messages))
    }

    /// Renames the messages and calls in a snapshot. Calls under one id are numbered in order, and
    /// each result goes with the call before it.
    fn snapshot_with_client_ids<'e>(&mut self, snapshot: &Object<'e>) -> Option<Object<'e>> {
        let resume_state = &self.resume_state;
        let renames = [
            &resume_state.renamed_calls,
            &resume_state.renamed_messages,
            &resume_state.renamed_reasoning,
        ];
        if renames.into_iter().all(BTreeMap::is_empty) {
            return None;
        }
        let mut counts: HashMap<String, u32> = HashMap::default();
        let mut newest = BTreeMap::new();
        let mut is_changed = false;
        let mut messages = Vec::new();
        for mut message in json::objects(snapshot.get("messages")) {
            let mut calls = Vec::new();
            let mut has_new_call_id = false;
            for mut call in json::objects(message.get("toolCalls")) {
                let producers_id = call.text("id").unwrap_or_default().into_owned();
                if resume_state
                    .renamed_calls
                    .get(&producers_id)
                    .is_some_and(|id| ids::split_call_id(id).0 == producers_id)
                {
                    let nth =
                        counts.entry(producers_id.clone()).and_modify(|nth| *nth += 1).or_insert(1);
                    let id = ids::nth_call_id(&producers_id, *nth);
                    has_new_call_id |= id != producers_id;
                    call.set("id", json::quote(&id));
                    newest.insert(producers_id, id);
                }
                calls.push(call.to_json());
            }
            if has_new_call_id {
                message.set("toolCalls", json::array(calls));
            }
            let changed = match message.text("role").as_deref() {
                Some("assistant") => renamed(&message, "id", &resume_state.renamed_messages),
                Some("reasoning") => renamed(&message, "id", &resume_state.renamed_reasoning),
                Some("tool") => renamed(&message, "toolCallId", &newest),
                _ => None,
            };
            is_changed |= has_new_call_id || changed.is_some();
            messages.push(changed.unwrap_or(message).to_json());
        }
        // A snapshot that leaves out old calls changes the numbers of the rest, so later events
        // must use the new numbers.
        for (producers_id, id) in newest {
            if !self.verifier.is_open(OpenKind::ToolCall, self.client_call_id(&producers_id)) {
                self.resume_state.renamed_calls.insert(producers_id, id);
            }
        }
        is_changed.then(|| snapshot.clone().with("messages", json::array(messages)))
    }

    /// Renames the calls that the interrupts of a `RUN_FINISHED` ask about.
    fn with_interrupt_calls<'e>(&self, finished: &Object<'e>) -> Option<Object<'e>> {
        let outcome = Object::parse(finished.get("outcome")?).ok()?;
        let mut is_changed = false;
        let mut interrupts = Vec::new();
        for interrupt in json::objects(outcome.get("interrupts")) {
            let changed = renamed(&interrupt, "toolCallId", &self.resume_state.renamed_calls);
            is_changed |= changed.is_some();
            interrupts.push(changed.unwrap_or(interrupt).to_json());
        }
        let outcome = outcome.clone().with("interrupts", json::array(interrupts));
        is_changed.then(|| finished.clone().with("outcome", outcome.to_json()))
    }

    /// Rebuilds the pending calls of a `RUN_FINISHED` from the stream, if the list names a renamed
    /// call.
    fn with_pending_calls<'e>(&self, finished: &Object<'e>) -> Option<Object<'e>> {
        let outcome = Object::parse(finished.get("outcome")?).ok()?;
        let listed = json::elements(outcome.get("pendingToolCallIds")?)?;
        let is_renamed = |id: Cow<'_, str>| self.resume_state.renamed_calls.contains_key(&*id);
        listed.into_iter().filter_map(json::unquote).any(is_renamed).then(|| {
            let pending = json::array(self.conversation.pending_calls().map(json::quote));
            finished.clone().with("outcome", outcome.with("pendingToolCallIds", pending).to_json())
        })
    }

    /// Removes what only the agent was meant to see, from an event and from the input that it
    /// echoes.
    fn with_client_thread<'e>(&self, event: &EventView<'e>) -> Option<Object<'e>> {
        let changed = self.without_agent_fields(&event.fields);
        let input = event.field("input").and_then(|input| Object::parse(input).ok());
        let restored = input.and_then(|input| {
            let named = self.without_agent_fields(&input);
            without_cut_off_results(named.as_ref().unwrap_or(&input)).or(named)
        });
        match restored {
            Some(input) => {
                Some(changed.unwrap_or_else(|| event.edit()).with("input", input.to_json()))
            }
            None => changed,
        }
    }

    /// Puts the clients' thread id in place of the agent's, and removes `runbus`, which says who
    /// called.
    fn without_agent_fields<'e>(&self, fields: &Object<'e>) -> Option<Object<'e>> {
        let alias = self.settings.agent_thread_id.as_deref();
        if alias.is_some() && fields.text("threadId").as_deref() == alias {
            let named = fields.clone().with_text("threadId", &self.settings.thread_id);
            return Some(named.without("runbus"));
        }
        fields.get("runbus").map(|_| fields.clone().without("runbus"))
    }
}

/// Removes the results that the hub gave the agent for cut-off calls. Clients would put them at the
/// end of the conversation, apart from their calls.
fn without_cut_off_results<'e>(input: &Object<'e>) -> Option<Object<'e>> {
    let messages = input.get("messages").filter(|messages| messages.contains(ids::SEPARATOR))?;
    let is_kept =
        |message: &Object<'_>| !ids::is_cut_off_result_id(&message.text("id").unwrap_or_default());
    let kept = json::objects(Some(messages)).filter(is_kept).map(|message| message.to_json());
    Some(input.clone().with("messages", json::array(kept)))
}

fn renamed<'e>(
    fields: &Object<'e>,
    name: &'static str,
    renames: &BTreeMap<String, String>,
) -> Option<Object<'e>> {
    if renames.is_empty() {
        return None;
    }
    let old = fields.text(name)?;
    let new = renames.get(&*old).filter(|new| **new != old)?;
    Some(fields.clone().with_text(name, new))
}
