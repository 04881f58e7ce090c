//! Putting the ids that clients know into events, where those are not the producer's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Pipeline;
use crate::event::{EventType, EventView, Item, ids};
use crate::json::{self, Object};
use crate::types::Role;

impl Pipeline {
    /// Takes up what earlier runs of the thread have renamed.
    pub(super) fn learn_renames(&mut self) {
        for message in self.conversation.messages() {
            if let Some((own, item)) = ids::split_message_id(&message.id) {
                self.carry.renames_of(Some(item)).insert(own.to_owned(), message.id.clone());
            }
            for call in message.calls() {
                if let (own, 2..) = ids::split_call_id(&call.id) {
                    self.carry.renamed_calls.insert(own.to_owned(), call.id.clone());
                }
            }
        }
    }

    /// The newest call that the producer has started under `id`.
    pub(super) fn client_call_id<'s>(&'s self, id: &'s str) -> &'s str {
        self.carry.renamed_calls.get(id).map_or(id, String::as_str)
    }

    /// `event` with the ids that clients know, if they differ from the producer's.
    pub(super) fn with_client_ids<'e>(&mut self, event: &EventView<'e>) -> Option<Object<'e>> {
        use EventType::*;
        let carry = &self.carry;
        let (messages, calls) = (&carry.renamed_messages, &carry.renamed_calls);
        let fields = &event.fields;
        match event.kind()? {
            RunStarted => self.with_client_thread(event),
            RunFinished => {
                let changed = self.with_client_thread(event);
                let held = changed.as_ref().unwrap_or(fields);
                self.with_pending_calls(held).or_else(|| self.with_asked_calls(held)).or(changed)
            }
            MessagesSnapshot => self.snapshot_with_client_ids(fields),
            ActivitySnapshot | ActivityDelta => {
                renamed(fields, "messageId", &carry.renamed_activities)
            }
            kind @ (ToolCallStart | SubagentStarted) => {
                let call = if kind == ToolCallStart { "toolCallId" } else { "parentToolCallId" };
                let changed = renamed(fields, call, calls);
                renamed(changed.as_ref().unwrap_or(fields), "parentMessageId", messages).or(changed)
            }
            ToolCallArgs | ToolCallEnd => renamed(fields, "toolCallId", calls),
            ToolCallResult => self.with_answered_call(fields),
            ReasoningEncryptedValue => match &*event.text("subtype")? {
                "message" => self.with_signed_message(fields),
                _ => renamed(fields, "entityId", calls),
            },
            kind => match kind.acts_on()? {
                (_, Item::Text) => renamed(fields, "messageId", messages),
                (_, Item::Reasoning) => renamed(fields, "messageId", &carry.renamed_reasoning),
                _ => None,
            },
        }
    }

    /// Of the calls that came under one id, the oldest that has no result is answered first.
    fn with_answered_call<'e>(&self, result: &Object<'e>) -> Option<Object<'e>> {
        let own = result.text("toolCallId")?;
        let newest = self.carry.renamed_calls.get(&*own)?;
        let oldest = self.conversation.pending_calls().find(|id| ids::split_call_id(id).0 == own);
        let answered = oldest.unwrap_or(newest);
        (answered != own).then(|| result.clone().with_text("toolCallId", answered))
    }

    /// Of reasoning and an answer under one id, an encrypted value is the reasoning's.
    fn with_signed_message<'e>(&self, encrypted: &Object<'e>) -> Option<Object<'e>> {
        let held = self.conversation.message(&encrypted.text("entityId")?);
        if held.is_some_and(|held| held.role == Role::Reasoning) {
            return None;
        }
        renamed(encrypted, "entityId", &self.carry.renamed_reasoning)
            .or_else(|| renamed(encrypted, "entityId", &self.carry.renamed_messages))
    }

    /// A snapshot whose calls under one id are numbered in order, each result going with the call
    /// before it, and whose renamed messages have their new ids.
    fn snapshot_with_client_ids<'e>(&mut self, snapshot: &Object<'e>) -> Option<Object<'e>> {
        let carry = &self.carry;
        let renames = [&carry.renamed_calls, &carry.renamed_messages, &carry.renamed_reasoning];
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
                let own = call.text("id").unwrap_or_default().into_owned();
                if carry.renamed_calls.get(&own).is_some_and(|id| ids::split_call_id(id).0 == own) {
                    let nth = counts.entry(own.clone()).and_modify(|nth| *nth += 1).or_insert(1);
                    let id = ids::nth_call_id(&own, *nth);
                    has_new_call_id |= id != own;
                    call.set("id", json::quote(&id));
                    newest.insert(own, id);
                }
                calls.push(call.to_json());
            }
            if has_new_call_id {
                message.set("toolCalls", json::array(calls));
            }
            let changed = match message.text("role").as_deref() {
                Some("assistant") => renamed(&message, "id", &carry.renamed_messages),
                Some("reasoning") => renamed(&message, "id", &carry.renamed_reasoning),
                Some("tool") => renamed(&message, "toolCallId", &newest),
                _ => None,
            };
            is_changed |= has_new_call_id || changed.is_some();
            messages.push(changed.unwrap_or(message).to_json());
        }
        // A snapshot that leaves old calls out numbers the others anew.
        for (own, id) in newest {
            if !self.verifier.is_open(Item::ToolCall, self.client_call_id(&own)) {
                self.carry.renamed_calls.insert(own, id);
            }
        }
        is_changed.then(|| snapshot.clone().with("messages", json::array(messages)))
    }

    /// A finish whose interrupts ask about a renamed call, with that call's new id.
    fn with_asked_calls<'e>(&self, finished: &Object<'e>) -> Option<Object<'e>> {
        let outcome = Object::parse(finished.get("outcome")?).ok()?;
        let mut is_changed = false;
        let mut interrupts = Vec::new();
        for interrupt in json::objects(outcome.get("interrupts")) {
            let changed = renamed(&interrupt, "toolCallId", &self.carry.renamed_calls);
            is_changed |= changed.is_some();
            interrupts.push(changed.unwrap_or(interrupt).to_json());
        }
        let outcome = outcome.clone().with("interrupts", json::array(interrupts));
        is_changed.then(|| finished.clone().with("outcome", outcome.to_json()))
    }

    /// A finish whose list of pending calls names a renamed one, with the list as the stream shows it.
    fn with_pending_calls<'e>(&self, finished: &Object<'e>) -> Option<Object<'e>> {
        let outcome = Object::parse(finished.get("outcome")?).ok()?;
        let listed = json::elements(outcome.get("pendingToolCallIds")?)?;
        let is_renamed = |id: Cow<'_, str>| self.carry.renamed_calls.contains_key(&*id);
        listed.into_iter().filter_map(json::unquote).any(is_renamed).then(|| {
            let pending = json::array(self.conversation.pending_calls().map(json::quote));
            finished.clone().with("outcome", outcome.with("pendingToolCallIds", pending).to_json())
        })
    }

    /// Takes back what only the agent was meant to see, from an event and from an input that it echoes.
    fn with_client_thread<'e>(&self, event: &EventView<'e>) -> Option<Object<'e>> {
        let changed = self.with_client_names(&event.fields);
        let input = event.field("input").and_then(|input| Object::parse(input).ok());
        let restored = input.and_then(|input| {
            let named = self.with_client_names(&input);
            without_cut_off_results(named.as_ref().unwrap_or(&input)).or(named)
        });
        match restored {
            Some(input) => {
                Some(changed.unwrap_or_else(|| event.edit()).with("input", input.to_json()))
            }
            None => changed,
        }
    }

    /// `fields` without the agent's name for the thread, and without who called.
    fn with_client_names<'e>(&self, fields: &Object<'e>) -> Option<Object<'e>> {
        let alias = self.settings.agent_thread_id.as_deref();
        if alias.is_some() && fields.text("threadId").as_deref() == alias {
            let named = fields.clone().with_text("threadId", &self.settings.thread_id);
            return Some(named.without("runbus"));
        }
        fields.get("runbus").map(|_| fields.clone().without("runbus"))
    }
}

/// Clients would put the results that the hub gave the agent last, apart from their calls.
fn without_cut_off_results<'e>(input: &Object<'e>) -> Option<Object<'e>> {
    let messages = input.get("messages").filter(|messages| messages.contains(ids::MARK))?;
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
