//! Restating a thread for a viewer who has not seen its events.
//!
//! The cost follows the conversation's size, not the number of events that built it. A viewer may
//! hold stale text, so closed items go in a snapshot, which replaces, and an open item goes there
//! hollow and is then streamed whole.

use std::borrow::Cow;

use super::Pipeline;
use super::order::call_event;
use crate::json::{self, Object};
use crate::kind::{EventType, Item};
use crate::limits::Limits;
use crate::reduce::Transcript;
use crate::sse::{self, Frames};
use crate::types::{Content, Event, Interrupt, Map, Message, Outcome, Role, Value};
use crate::verify::{Open, Phase};
use crate::{PROTOCOL_VERSION, surrogates};

impl Pipeline {
    /// Frames that bring a new viewer to [`Self::last_seq`], from where the recorded events go on.
    pub fn catch_up(&self) -> Frames {
        let (thread_id, run_id) =
            self.verifier.run().unwrap_or((&self.settings.thread_id, &self.settings.run_id));
        let is_active = self.verifier.phase() == Phase::Active;
        let run_id = if self.verifier.phase() == Phase::Unstarted {
            format!("{run_id}-history").into()
        } else {
            Cow::from(run_id)
        };
        let mut out = Restatement::new(thread_id, &run_id, &self.settings.limits);
        let messages = self.conversation.messages().map(|message| match is_active {
            true => self.hollowed(message),
            false => Cow::Borrowed(message),
        });
        out.begin(messages, self.conversation.state());
        if !is_active {
            out.end(
                self.conversation.interrupts(),
                self.terminal.as_ref().map(|terminal| &*terminal.event),
            );
            return out.into_frames();
        }
        // A subagent that has ended can still be named as a parent.
        for id in self.verifier.ended_subagents() {
            let event = |kind| Object::event(kind).with_text("subagentRunId", id);
            out.emit(event(EventType::SubagentStarted).with_text("name", ""));
            out.emit(event(EventType::SubagentFinished));
        }
        for open in self.verifier.open_items() {
            self.reopen(open, &mut out);
        }
        out.into_frames()
    }

    /// `message` without the text and arguments that are about to be streamed.
    fn hollowed<'m>(&self, message: &'m Message) -> Cow<'m, Message> {
        let mut message = Cow::Borrowed(message);
        let is_meant =
            |held: Option<&Message>| held.is_some_and(|held| std::ptr::eq(held, &*message));
        let is_open = [Item::Text, Item::Reasoning]
            .into_iter()
            .any(|item| self.verifier.is_open(item, &message.id));
        let has_open_text = is_open
            && is_meant(self.conversation.message(&message.id))
            && matches!(message.content, Some(Content::Text(_)));
        let is_open_call = |id: &str| {
            self.verifier.is_open(Item::ToolCall, id)
                && !self.conversation.is_restating(id)
                && is_meant(self.conversation.call(id).map(|(holder, _)| holder))
        };
        let open_calls: Vec<usize> = (0..message.calls().len())
            .filter(|&at| is_open_call(&message.calls()[at].id))
            .collect();
        if has_open_text {
            message.to_mut().content = Some("".into());
        }
        for at in open_calls.into_iter().rev() {
            let Some(calls) = &mut message.to_mut().tool_calls else { continue };
            // Leaving it out suits 0.x clients too, which would otherwise list it twice.
            if self.start_restores(&calls[at].id, at) {
                calls.pop();
            } else {
                calls[at].function.arguments.clear();
            }
        }
        message
    }

    /// Whether a start event alone puts the call back as it was, at position `at` of its message.
    fn start_restores(&self, call_id: &str, at: usize) -> bool {
        self.conversation.call(call_id).is_some_and(|(holder, call)| {
            at + 1 == holder.calls().len()
                && (&call.metadata, &call.encrypted_value) == (&None, &None)
                && !holder.id.is_empty()
                && self
                    .conversation
                    .message(&holder.id)
                    .is_some_and(|first| std::ptr::eq(first, holder))
        })
    }

    fn reopen(&self, open: &Open, out: &mut Restatement<'_>) {
        let id = open.id();
        let event = |kind| Object::event(kind).with(open.item.id_field(), open.id_json.clone());
        let opener = event(open.item.opener());
        let (opener, so_far) = match open.item {
            Item::Text | Item::Reasoning => {
                let held = self.conversation.message(&id);
                let text = held.and_then(|held| match &held.content {
                    Some(Content::Text(text)) => Some(&**text),
                    _ => None,
                });
                let role = if open.item == Item::Reasoning { Some("reasoning") } else { None };
                (opener.with_some_text("role", role), text)
            }
            Item::ToolCall => {
                let held = self.conversation.call(&id);
                let opener = opener
                    .with_text("toolCallName", held.map_or("", |(_, call)| &call.function.name))
                    .with_some_text("parentMessageId", held.map(|(holder, _)| &*holder.id));
                (opener, self.arguments(&id).filter(|_| !self.conversation.is_restating(&id)))
            }
            Item::Subagent => {
                (opener.with_text("name", open.name.as_deref().unwrap_or_default()), None)
            }
            Item::Span | Item::Step => (opener, None),
        };
        // The snapshot has told the viewer who owns each message and call.
        let tag =
            self.verifier.tag_of(open).filter(|_| matches!(open.item, Item::Span | Item::Step));
        out.emit(opener.with_some_text("subagentRunId", tag));
        if let (Some(kind), Some(text)) = (open.item.content(), so_far) {
            out.stream(&event(kind), text, self.conversation.half_character(&id));
        }
    }
}

impl Transcript {
    /// The thread as the snapshots of one run, which ends as `ending` does, or else as a success.
    /// Pending interrupts are restated either way.
    pub fn to_frames(
        &self,
        thread_id: &str,
        run_id: &str,
        ending: Option<&Event>,
        limits: &Limits,
    ) -> Frames {
        let mut out = Restatement::new(thread_id, run_id, limits);
        out.begin(self.messages.iter().map(Cow::Borrowed), &self.state);
        out.end(&self.interrupts, ending);
        out.into_frames()
    }
}

/// Frames with no ids, none of them larger than a client takes.
struct Restatement<'r> {
    thread_id: &'r str,
    run_id: &'r str,
    /// The most that one event's messages may weigh.
    budget: usize,
    frames: Vec<u8>,
}

impl<'r> Restatement<'r> {
    fn new(thread_id: &'r str, run_id: &'r str, limits: &Limits) -> Self {
        let budget = limits.max_event_bytes - limits.max_event_bytes / 16;
        Self { thread_id, run_id, budget, frames: Vec::new() }
    }

    fn into_frames(self) -> Frames {
        Frames::from_written(self.frames)
    }

    fn emit(&mut self, event: Object<'_>) {
        sse::write_frame(&mut self.frames, None, &event.to_json());
    }

    fn with_ids(&self, object: Object<'static>, run_id: &str) -> Object<'static> {
        object.with_text("threadId", self.thread_id).with_text("runId", run_id)
    }

    fn boundary(&self, kind: EventType, run_id: &str) -> Object<'static> {
        self.with_ids(Object::event(kind), run_id)
    }

    fn begin<'m>(&mut self, messages: impl Iterator<Item = Cow<'m, Message>>, state: &Value) {
        let encode = |message: Cow<'m, Message>| {
            let message = servable(message);
            (json::encode(&*message), message)
        };
        let messages: Vec<(String, Cow<'m, Message>)> = messages.map(encode).collect();
        let fits = messages.iter().map(|(json, _)| json.len() + 1).sum::<usize>() <= self.budget;
        if !fits {
            self.earlier_runs(&messages);
        }
        self.emit(
            self.boundary(EventType::RunStarted, self.run_id)
                .with_text("protocolVersion", PROTOCOL_VERSION),
        );
        if fits {
            let messages = json::array(messages.iter().map(|(json, _)| json));
            self.emit(Object::event(EventType::MessagesSnapshot).with("messages", messages));
        }
        self.emit(Object::event(EventType::StateSnapshot).with("snapshot", json::encode(state)));
    }

    /// A history too large for one snapshot, as the inputs of several made-up runs.
    fn earlier_runs(&mut self, mut messages: &[(String, Cow<'_, Message>)]) {
        while let Some((_, first)) = messages.first() {
            let mut weight = 0;
            let count = messages.iter().take_while(|(json, _)| {
                weight += json.len() + 1;
                weight <= self.budget
            });
            let (group, rest) = messages.split_at(count.count().max(1));
            let is_oversize = group[0].0.len() >= self.budget;
            let listed = match is_oversize {
                true => json::array([json::encode(&emptied(first))]),
                false => json::array(group.iter().map(|(json, _)| json)),
            };
            let run_id = format!("{}-history-{}", self.run_id, rest.len());
            let input = self.with_ids(Object::default(), &run_id).with("messages", listed);
            self.emit(self.boundary(EventType::RunStarted, &run_id).with("input", input.to_json()));
            if is_oversize {
                self.refill(first);
            }
            self.emit(self.boundary(EventType::RunFinished, &run_id));
            messages = rest;
        }
    }

    /// Streams the text and arguments of a message that was sent [`emptied`].
    fn refill(&mut self, message: &Message) {
        if message.role != Role::Activity {
            let event = |kind| Object::event(kind).with_text("messageId", &message.id);
            self.emit(event(EventType::TextMessageStart));
            self.stream(&event(EventType::TextMessageContent), &message.text(), None);
            self.emit(event(EventType::TextMessageEnd));
        }
        for call in message.calls() {
            self.emit(
                call_event(EventType::ToolCallStart, &call.id)
                    .with_text("toolCallName", &call.function.name),
            );
            self.stream(
                &call_event(EventType::ToolCallArgs, &call.id),
                &call.function.arguments,
                None,
            );
            self.emit(call_event(EventType::ToolCallEnd, &call.id));
        }
    }

    /// Sends `text` in as few deltas as fit. Escaping can make a piece six times longer.
    fn stream(&mut self, content: &Object<'_>, mut text: &str, mut half: Option<u16>) {
        while !text.is_empty() || half.is_some() {
            let (piece, rest) = text.split_at(text.ceil_char_boundary((self.budget / 8).max(1)));
            let delta = surrogates::restore(json::quote(piece), half.take_if(|_| rest.is_empty()));
            self.emit(content.clone().with("delta", delta));
            text = rest;
        }
    }

    fn end(&mut self, interrupts: &[Interrupt], ending: Option<&Event>) {
        let outcome = match ending {
            _ if !interrupts.is_empty() => {
                Some(Outcome::Interrupt { interrupts: interrupts.to_vec() })
            }
            Some(Event::RunFinished(finished)) => finished
                .outcome
                .clone()
                .filter(|outcome| !matches!(outcome, Outcome::Interrupt { .. })),
            _ => None,
        };
        let error = ending.filter(|event| event.kind() == Some(EventType::RunError));
        if error.is_none() || outcome.is_some() {
            let finished = self.boundary(EventType::RunFinished, self.run_id);
            self.emit(
                outcome
                    .iter()
                    .fold(finished, |event, outcome| event.with("outcome", json::encode(outcome))),
            );
        }
        if let Some(error) = error {
            sse::write_frame(&mut self.frames, None, &error.to_json());
        }
    }
}

/// A patch can turn an activity's content into something that a snapshot may not hold.
fn servable(mut message: Cow<'_, Message>) -> Cow<'_, Message> {
    if message.role == Role::Activity
        && !matches!(message.content, Some(Content::Activity(Value::Object(_))))
    {
        message.to_mut().content = Some(Content::Activity(Map::new().into()));
    }
    message
}

/// A message too large for one event, without what can be streamed. Media that large is left out.
fn emptied(message: &Message) -> Message {
    let mut emptied = message.clone();
    emptied.content = emptied.content.map(|content| match content {
        Content::Activity(_) => Content::Activity(Map::new().into()),
        _ => "".into(),
    });
    emptied.tool_calls.iter_mut().flatten().for_each(|call| call.function.arguments.clear());
    emptied
}
