//! Writing a conversation as events, none of them larger than a client takes.

use std::borrow::Cow;

use super::calls::call_event;
use crate::event::{EventType, Limits, PROTOCOL_VERSION};
use crate::json::{self, Object, surrogates};
use crate::reduce::Transcript;
use crate::types::{Content, Event, Interrupt, Map, Message, Outcome, Role, RunFinished, Value};
use crate::wire::sse::{self, Frames};

/// Makes a snapshot remove the activities that it does not list.
const SPEAKS_FOR_ACTIVITIES: &str = r#"{"@ag-ui/client":{"authoritativeActivityTypes":null}}"#;

/// A message with its JSON.
type Encoded<'m> = (String, Cow<'m, Message>);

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
        out.begin(self.messages.iter().map(Cow::Borrowed), &self.state, false);
        out.ask(&self.custom_interrupts);
        out.end(&self.interrupts, ending);
        out.into_frames()
    }
}

/// Frames with no ids.
pub(super) struct Restatement<'r> {
    thread_id: &'r str,
    run_id: &'r str,
    /// The most that one event's messages may weigh.
    budget: usize,
    frames: Vec<u8>,
}

impl<'r> Restatement<'r> {
    pub fn new(thread_id: &'r str, run_id: &'r str, limits: &Limits) -> Self {
        // The rest is for the fields around the messages, which hold four ids at most.
        let around = limits.max_event_bytes / 16 + 2 * (thread_id.len() + run_id.len()) + 256;
        let budget = limits.max_event_bytes.saturating_sub(around);
        Self { thread_id, run_id, budget, frames: Vec::new() }
    }

    pub fn into_frames(self) -> Frames {
        Frames::from_written(self.frames)
    }

    pub fn emit(&mut self, event: Object<'_>) {
        self.repeat(&event.to_json());
    }

    /// Writes an event just as it was recorded.
    pub fn repeat(&mut self, json: &str) {
        sse::write_frame(&mut self.frames, None, json);
    }

    fn with_ids(&self, object: Object<'static>, run_id: &str) -> Object<'static> {
        object.with_text("threadId", self.thread_id).with_text("runId", run_id)
    }

    fn boundary(&self, kind: EventType, run_id: &str) -> Object<'static> {
        self.with_ids(Object::event(kind), run_id)
    }

    /// Opens the run, with the viewer holding `messages` and `state`. If the messages are too large
    /// for one snapshot, or `stand_apart`, made-up runs bring them first.
    pub fn begin<'m>(
        &mut self,
        messages: impl Iterator<Item = Cow<'m, Message>>,
        state: &Value,
        stand_apart: bool,
    ) {
        let encode = |message: Cow<'m, Message>| {
            let message = Message::servable(message);
            (json::encode(&*message), message)
        };
        let messages: Vec<Encoded<'m>> = messages.map(encode).collect();
        let (first, rest) = messages.split_at(self.fitting(&messages));
        let is_inline = rest.is_empty() && !stand_apart;
        if !is_inline {
            self.first_run(first, rest);
            self.further_runs(rest);
        }
        self.emit(
            self.boundary(EventType::RunStarted, self.run_id)
                .with_text("protocolVersion", PROTOCOL_VERSION),
        );
        if is_inline {
            self.emit(snapshot(listed(first)));
        }
        self.emit(Object::event(EventType::StateSnapshot).with("snapshot", json::encode(state)));
    }

    /// How many of `messages` go into one event.
    fn fitting(&self, messages: &[Encoded<'_>]) -> usize {
        let mut weight = 0;
        let fits = |(json, _): &&Encoded<'_>| {
            weight += json.len() + 1;
            weight <= self.budget
        };
        messages.iter().take_while(fits).count()
    }

    /// A run that leaves the viewer with `first`, and with no stale copy of any of the `rest`.
    fn first_run(&mut self, first: &[Encoded<'_>], rest: &[Encoded<'_>]) {
        let run_id = format!("{}-history", self.run_id);
        self.emit(self.boundary(EventType::RunStarted, &run_id));
        let is_reasoning = |(_, message): &&Encoded<'_>| message.role == Role::Reasoning;
        // Only a snapshot with reasoning removes reasoning. Its one message then has to change its
        // role, so that it can be removed in turn.
        if let (None, Some((_, reasoning))) =
            (first.iter().find(is_reasoning), rest.iter().find(is_reasoning))
        {
            for role in [Role::Reasoning, Role::Assistant] {
                self.emit(snapshot(json::encode(&[
                    Message::new(&reasoning.id, role).with_content("")
                ])));
            }
        }
        self.emit(snapshot(listed(first)).with("metadata", SPEAKS_FOR_ACTIVITIES));
        self.emit(self.boundary(EventType::RunFinished, &run_id));
    }

    /// Runs whose inputs add `messages` to what the viewer holds.
    fn further_runs(&mut self, mut messages: &[Encoded<'_>]) {
        while let Some((_, next)) = messages.first() {
            let fitting = self.fitting(messages);
            let (group, rest) = messages.split_at(fitting.max(1));
            let listed = if fitting == 0 { json::encode(&[emptied(next)]) } else { listed(group) };
            let run_id = format!("{}-history-{}", self.run_id, rest.len());
            let input = self.with_ids(Object::default(), &run_id).with("messages", listed);
            self.emit(self.boundary(EventType::RunStarted, &run_id).with("input", input.to_json()));
            if fitting == 0 {
                self.refill(next);
            }
            self.emit(self.boundary(EventType::RunFinished, &run_id));
            messages = rest;
        }
    }

    /// Streams the text and arguments of a message that was sent [`emptied`].
    fn refill(&mut self, message: &Message) {
        if !message.text().is_empty() {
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
    pub fn stream(&mut self, content: &Object<'_>, mut text: &str, mut half: Option<u16>) {
        while !text.is_empty() || half.is_some() {
            let (piece, rest) = text.split_at(text.ceil_char_boundary((self.budget / 8).max(1)));
            let delta = surrogates::restore(json::quote(piece), half.take_if(|_| rest.is_empty()));
            self.emit(content.clone().with("delta", delta));
            text = rest;
        }
    }

    /// Restates [`Transcript::custom_interrupts`], inside the open run.
    pub fn ask(&mut self, custom_interrupts: &[Map]) {
        for event in custom_interrupts {
            self.repeat(&json::encode(event));
        }
    }

    pub fn end(&mut self, interrupts: &[Interrupt], ending: Option<&Event>) {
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
            let mut finished = self.boundary(EventType::RunFinished, self.run_id);
            if let Some(outcome) = outcome {
                finished.set("outcome", json::encode(&outcome));
            }
            if let Some(Event::RunFinished(RunFinished { result: Some(result), .. })) = ending {
                finished.set("result", json::encode(result));
            }
            self.emit(finished);
        }
        if let Some(error) = error {
            self.repeat(&error.to_json());
        }
    }
}

fn snapshot(messages: String) -> Object<'static> {
    Object::event(EventType::MessagesSnapshot).with("messages", messages)
}

fn listed(messages: &[Encoded<'_>]) -> String {
    json::array(messages.iter().map(|(json, _)| json))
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
