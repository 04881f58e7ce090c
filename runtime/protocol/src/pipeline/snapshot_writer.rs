//! Writing a whole conversation as a few events, none of them larger than a client accepts.

use std::borrow::Cow;

use crate::event::{EventType, Limits, PROTOCOL_VERSION};
use crate::json::{self, Object, surrogates};
use crate::reduce::Transcript;
use crate::types::{Content, Event, Interrupt, Map, Message, Outcome, Role, RunFinished, Value};
use crate::wire::sse::{self, Frames};

/// Makes a snapshot remove the activities that it does not list.
const LISTS_ALL_ACTIVITIES: &str = r#"{"@ag-ui/client":{"authoritativeActivityTypes":null}}"#;

/// A message with its JSON.
type Encoded<'m> = (String, Cow<'m, Message>);

impl Transcript {
    /// Writes the thread as the snapshots of one run. The run ends as `ending` does, or as a
    /// success if there is none. Pending interrupts are included either way.
    pub fn to_frames(
        &self,
        thread_id: &str,
        run_id: &str,
        ending: Option<&Event>,
        limits: &Limits,
    ) -> Frames {
        let mut out = SnapshotWriter::new(thread_id, run_id, limits);
        out.begin(self.messages.iter().map(Cow::Borrowed), &self.state, false);
        out.emit_custom_interrupts(&self.custom_interrupts);
        out.end(&self.interrupts, ending);
        out.into_frames()
    }
}

/// Writes the frames of a snapshot. They have no sequence numbers, since they are not in the log.
pub(super) struct SnapshotWriter<'r> {
    thread_id: &'r str,
    run_id: &'r str,
    /// The most bytes that the messages of one event may take.
    budget: usize,
    frames: Vec<u8>,
}

impl<'r> SnapshotWriter<'r> {
    pub fn new(thread_id: &'r str, run_id: &'r str, limits: &Limits) -> Self {
        // This leaves room for the fields around the messages, which hold four ids at most.
        let overhead = limits.max_event_bytes / 16 + 2 * (thread_id.len() + run_id.len()) + 256;
        let budget = limits.max_event_bytes.saturating_sub(overhead);
        Self { thread_id, run_id, budget, frames: Vec::new() }
    }

    pub fn into_frames(self) -> Frames {
        Frames::from_written(self.frames)
    }

    pub fn emit(&mut self, event: Object<'_>) {
        self.emit_json(&event.to_json());
    }

    /// Writes an event just as it was recorded.
    pub fn emit_json(&mut self, json: &str) {
        sse::write_frame(&mut self.frames, None, json);
    }

    fn run_event(&self, kind: EventType, run_id: &str) -> Object<'static> {
        Object::run_event(kind, self.thread_id, run_id)
    }

    /// Starts the run, and gives the viewer `messages` and `state`. If the messages are too large
    /// for one snapshot, or `needs_own_run` is set, they are sent in made-up runs before this one.
    pub fn begin<'m>(
        &mut self,
        messages: impl Iterator<Item = Cow<'m, Message>>,
        state: &Value,
        needs_own_run: bool,
    ) {
        let encode = |message: Cow<'m, Message>| {
            let message = Message::servable(message);
            (json::encode(&*message), message)
        };
        let messages: Vec<Encoded<'m>> = messages.map(encode).collect();
        let (first, rest) = messages.split_at(self.count_fitting(&messages));
        let is_inline = rest.is_empty() && !needs_own_run;
        if !is_inline {
            self.first_run(first, rest);
            self.further_runs(rest);
        }
        self.emit(
            self.run_event(EventType::RunStarted, self.run_id)
                .with_text("protocolVersion", PROTOCOL_VERSION),
        );
        if is_inline {
            self.emit(snapshot(listed(first)));
        }
        self.emit(Object::event(EventType::StateSnapshot).with("snapshot", json::encode(state)));
    }

    /// How many of `messages` go into one event.
    fn count_fitting(&self, messages: &[Encoded<'_>]) -> usize {
        let mut bytes = 0;
        let fits = |(json, _): &&Encoded<'_>| {
            bytes += json.len() + 1;
            bytes <= self.budget
        };
        messages.iter().take_while(fits).count()
    }

    /// Writes a run that leaves the viewer with the messages `first`, and with no outdated copy of
    /// any of the `rest`.
    fn first_run(&mut self, first: &[Encoded<'_>], rest: &[Encoded<'_>]) {
        let run_id = format!("{}-history", self.run_id);
        self.emit(self.run_event(EventType::RunStarted, &run_id));
        let is_reasoning = |(_, message): &&Encoded<'_>| message.role == Role::Reasoning;
        // Clients remove reasoning only for a snapshot that has some. So this sends one reasoning
        // message, and then changes its role so that the next snapshot removes it too.
        if let (None, Some((_, reasoning))) =
            (first.iter().find(is_reasoning), rest.iter().find(is_reasoning))
        {
            for role in [Role::Reasoning, Role::Assistant] {
                self.emit(snapshot(json::encode(&[
                    Message::new(&reasoning.id, role).with_content("")
                ])));
            }
        }
        self.emit(snapshot(listed(first)).with("metadata", LISTS_ALL_ACTIVITIES));
        self.emit(self.run_event(EventType::RunFinished, &run_id));
    }

    /// Writes runs whose inputs add `messages` to what the viewer holds.
    fn further_runs(&mut self, mut messages: &[Encoded<'_>]) {
        while let Some((_, next)) = messages.first() {
            let count = self.count_fitting(messages);
            let (group, rest) = messages.split_at(count.max(1));
            let listed = if count == 0 { json::encode(&[emptied(next)]) } else { listed(group) };
            let run_id = format!("{}-history-{}", self.run_id, rest.len());
            let input = Object::default()
                .with_text("threadId", self.thread_id)
                .with_text("runId", &run_id)
                .with("messages", listed);
            self.emit(
                self.run_event(EventType::RunStarted, &run_id).with("input", input.to_json()),
            );
            if count == 0 {
                self.stream_content(next);
            }
            self.emit(self.run_event(EventType::RunFinished, &run_id));
            messages = rest;
        }
    }

    /// Streams the text and arguments of a message that was sent [`emptied`].
    fn stream_content(&mut self, message: &Message) {
        if !message.text().is_empty() {
            let event = |kind| Object::message_event(kind, &message.id);
            self.emit(event(EventType::TextMessageStart));
            self.stream(&event(EventType::TextMessageContent), &message.text(), None);
            self.emit(event(EventType::TextMessageEnd));
        }
        for call in message.calls() {
            self.emit(
                Object::call_event(EventType::ToolCallStart, &call.id)
                    .with_text("toolCallName", &call.function.name),
            );
            self.stream(
                &Object::call_event(EventType::ToolCallArgs, &call.id),
                &call.function.arguments,
                None,
            );
            self.emit(Object::call_event(EventType::ToolCallEnd, &call.id));
        }
    }

    /// Sends `text` in as few deltas as fit, with `half` of a surrogate pair at the end. A piece is
    /// an eighth of the budget, since escaping can make it six times longer.
    pub fn stream(&mut self, content: &Object<'_>, mut text: &str, mut half: Option<u16>) {
        while !text.is_empty() || half.is_some() {
            let (piece, rest) = text.split_at(text.ceil_char_boundary((self.budget / 8).max(1)));
            let delta = surrogates::restore(json::quote(piece), half.take_if(|_| rest.is_empty()));
            self.emit(content.clone().with("delta", delta));
            text = rest;
        }
    }

    /// Writes [`Transcript::custom_interrupts`] inside the open run.
    pub fn emit_custom_interrupts(&mut self, custom_interrupts: &[Map]) {
        for event in custom_interrupts {
            self.emit_json(&json::encode(event));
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
            let mut finished = self.run_event(EventType::RunFinished, self.run_id);
            if let Some(outcome) = outcome {
                finished.set("outcome", json::encode(&outcome));
            }
            if let Some(Event::RunFinished(RunFinished { result: Some(result), .. })) = ending {
                finished.set("result", json::encode(result));
            }
            self.emit(finished);
        }
        if let Some(error) = error {
            self.emit_json(&error.to_json());
        }
    }
}

fn snapshot(messages: String) -> Object<'static> {
    Object::event(EventType::MessagesSnapshot).with("messages", messages)
}

fn listed(messages: &[Encoded<'_>]) -> String {
    json::array(messages.iter().map(|(json, _)| json))
}

/// Returns a message without the text and arguments that can be streamed later. Media that is too
/// large for one event is left out for good.
fn emptied(message: &Message) -> Message {
    let mut emptied = message.clone();
    emptied.content = emptied.content.map(|content| match content {
        Content::Activity(_) => Content::Activity(Map::new().into()),
        _ => "".into(),
    });
    for call in emptied.tool_calls.iter_mut().flatten() {
        call.function.arguments.clear();
    }
    emptied
}
