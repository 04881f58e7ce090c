//! Writing a whole conversation as a few events, none of them larger than a client accepts.

use std::borrow::Cow;

use crate::event::{EventType, Limits, PROTOCOL_VERSION};
use crate::json::{self, Node, Object, surrogates};
use crate::pieces::{Linker, Packer};
use crate::reduce::Transcript;
use crate::types::{Content, Event, Interrupt, Json, JsonMap, Message, Outcome, Role, RunFinished};
use crate::wire::sse::{self, Frames};

/// Makes a snapshot remove the activities that it does not list.
const LISTS_ALL_ACTIVITIES: &str = r#"{"@ag-ui/client":{"authoritativeActivityTypes":null}}"#;

/// A message with its JSON.
type Encoded<'m> = (String, Cow<'m, Message>);

/// The viewer for whom snapshots are written.
#[derive(Debug, Clone, Copy)]
pub struct Audience<'a> {
    limits: &'a Limits,
    linker: Option<&'a Linker>,
    stored: Option<&'a Packer>,
    holds_other_path: bool,
}

impl<'a> Audience<'a> {
    /// A viewer who takes events within `limits`, and gets links where that needs them.
    pub fn new(limits: &'a Limits, linker: Option<&'a Linker>) -> Self {
        Self { limits, linker, stored: None, holds_other_path: false }
    }

    /// Gives links only to values that `packer` has seen. A live run may hold others, which are not
    /// stored until it closes.
    #[must_use]
    pub fn with_values_of(self, packer: &'a Packer) -> Self {
        Self { stored: Some(packer), ..self }
    }

    /// Says whether the viewer may hold another branch, of which nothing must be left.
    #[must_use]
    pub fn holding_other_path(self, holds_other_path: bool) -> Self {
        Self { holds_other_path, ..self }
    }

    /// Returns the JSON of `value` with links in the place of its large values.
    fn linked(&self, mut value: Node) -> Option<String> {
        let is_stored = &mut |id, _: &str| self.stored.is_none_or(|packer| packer.has(id));
        self.linker?.link_node(&mut value, is_stored);
        Some(value.text().into())
    }
}

impl Transcript {
    /// Writes the thread as the snapshots of one run. The run ends as `ending` does, or as a
    /// success if there is none. Pending interrupts are included either way.
    pub fn to_frames(
        &self,
        thread_id: &str,
        run_id: &str,
        ending: Option<&Event>,
        audience: Audience<'_>,
    ) -> Frames {
        let mut out = SnapshotWriter::new(thread_id, run_id, audience);
        out.begin(self.messages.iter().map(Cow::Borrowed), &self.state, false);
        out.emit_custom_interrupts(&self.custom_interrupts);
        out.end(&self.interrupts, ending);
        out.into_frames()
    }
}

/// Writes the frames of a snapshot. They have no sequence numbers, since they are not in the log.
pub(super) struct SnapshotWriter<'r> {
    /// The trace of the run that is summed up, if it is in one.
    pub trace_id: Option<&'r str>,
    thread_id: &'r str,
    run_id: &'r str,
    audience: Audience<'r>,
    /// The most bytes that the messages of one event may take.
    budget: usize,
    frames: Vec<u8>,
}

impl<'r> SnapshotWriter<'r> {
    pub fn new(thread_id: &'r str, run_id: &'r str, audience: Audience<'r>) -> Self {
        let limits = audience.limits;
        // This leaves room for the fields around the messages, which hold four ids at most.
        let overhead = limits.max_event_bytes / 16 + 2 * (thread_id.len() + run_id.len()) + 256;
        let budget = limits.max_event_bytes.saturating_sub(overhead);
        Self { trace_id: None, thread_id, run_id, audience, budget, frames: Vec::new() }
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
        state: &Json,
        needs_own_run: bool,
    ) {
        let messages = self.encode(messages);
        let (first, rest) = messages.split_at(self.count_fitting(&messages));
        let is_inline = rest.is_empty() && !needs_own_run;
        if !is_inline {
            self.first_run(first, rest);
            self.further_runs(rest);
        }
        let started = self.run_event(EventType::RunStarted, self.run_id);
        let mut started = started.with_text("protocolVersion", PROTOCOL_VERSION);
        if let Some(trace_id) = self.trace_id {
            started.set("metadata", Object::default().with_text("traceId", trace_id).to_json());
        }
        self.emit(started);
        if is_inline && self.audience.holds_other_path {
            self.replace(first, first.len());
        } else if is_inline {
            self.emit(snapshot(listed(first)));
        }
        self.emit_state(state);
    }

    /// Starts the run with `started`, and adds `messages` to those that the viewer holds.
    pub fn start_with_added<'m>(
        &mut self,
        started: Object<'_>,
        messages: impl Iterator<Item = Cow<'m, Message>>,
    ) {
        let messages = self.encode(messages);
        let (earlier, inline) =
            if self.fit(&messages) { (&[][..], &messages[..]) } else { (&messages[..], &[][..]) };
        self.further_runs(earlier);
        self.emit(started.with("input", self.input(self.run_id, listed(inline))));
    }

    /// Starts the run with `started`, and leaves the viewer with exactly `messages`. It has the
    /// first `known` of them.
    pub fn start_with_path<'m>(
        &mut self,
        started: Object<'_>,
        messages: impl Iterator<Item = Cow<'m, Message>>,
        known: usize,
    ) {
        let messages = self.encode(messages);
        let (first, rest) = messages.split_at(self.count_fitting(&messages));
        if !rest.is_empty() {
            self.first_run(first, rest);
            self.further_runs(rest);
        }
        self.emit(started);
        if rest.is_empty() {
            self.replace(&messages, known);
        }
    }

    /// Leaves the viewer of an open run with exactly `messages`, unless no event can hold them.
    pub fn replace_if_fitting<'m>(
        &mut self,
        messages: impl Iterator<Item = Cow<'m, Message>>,
        known: usize,
    ) {
        let messages = self.encode(messages);
        if self.fit(&messages) {
            self.replace(&messages, known);
        }
    }

    /// Clients keep the messages that a snapshot lists where they are, and add the others at the
    /// end. So everything after the first `known` messages is removed before the rest is sent.
    fn replace(&mut self, messages: &[Encoded<'_>], known: usize) {
        let kept = &messages[..known.min(messages.len())];
        if !kept.iter().any(|(_, message)| message.role == Role::Reasoning) {
            self.remove_reasoning(kept, "runbus-placeholder");
        }
        self.emit(snapshot(listed(kept)).with("metadata", LISTS_ALL_ACTIVITIES));
        if kept.len() < messages.len() {
            self.emit(snapshot(listed(messages)));
        }
    }

    /// Clients remove reasoning only for a snapshot that has some. So this adds one reasoning
    /// message to `kept`, and then changes its role so that the next snapshot removes it too.
    fn remove_reasoning(&mut self, kept: &[Encoded<'_>], id: &str) {
        for role in [Role::Reasoning, Role::Assistant] {
            let placeholder = json::encode(&Message::new(id, role).with_content(""));
            self.emit(snapshot(json::array(
                kept.iter().map(|(json, _)| json).chain([&placeholder]),
            )));
        }
    }

    pub fn emit_state(&mut self, state: &Json) {
        let mut json = state.text();
        if json.len() > self.budget.min(self.audience.limits.max_state_bytes)
            && let Some(linked) = self.audience.linked(state.node())
        {
            json = linked.into();
        }
        self.emit(Object::event(EventType::StateSnapshot).with("snapshot", json));
    }

    /// Encodes `messages`, with links in the place of their large values unless they fit one event.
    fn encode<'m>(&self, messages: impl Iterator<Item = Cow<'m, Message>>) -> Vec<Encoded<'m>> {
        let mut room = Some(self.budget);
        let mut encoded: Vec<Encoded<'m>> = Vec::new();
        let link = |(json, message): &mut Encoded<'m>| {
            let linked = self.audience.linked(Node::from_canonical(json.clone()));
            if let Some(linked) = linked.filter(|linked| linked.len() < json.len())
                && let Ok(typed) = json::decode(&linked)
            {
                *json = linked;
                *message = Cow::Owned(typed);
            }
        };
        for message in messages.map(Message::servable) {
            let json = json::encode(&*message);
            let had_room = room.is_some();
            room = room.and_then(|room| room.checked_sub(json.len() + 1));
            encoded.push((json, message));
            if room.is_none() {
                let unlinked = if had_room { 0 } else { encoded.len() - 1 };
                for message in &mut encoded[unlinked..] {
                    link(message);
                }
            }
        }
        encoded
    }

    fn fit(&self, messages: &[Encoded<'_>]) -> bool {
        self.count_fitting(messages) == messages.len()
    }

    fn input(&self, run_id: &str, messages: String) -> String {
        let input = Object::default().with_text("threadId", self.thread_id);
        input.with_text("runId", run_id).with("messages", messages).to_json()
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
        if let (None, Some((_, reasoning))) =
            (first.iter().find(is_reasoning), rest.iter().find(is_reasoning))
        {
            self.remove_reasoning(&[], &reasoning.id);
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
            let input = self.input(&run_id, listed);
            self.emit(self.run_event(EventType::RunStarted, &run_id).with("input", input));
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
    pub fn emit_custom_interrupts(&mut self, custom_interrupts: &[JsonMap]) {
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
        Content::Activity(_) => Content::Activity(Json::empty_object()),
        _ => "".into(),
    });
    for call in emptied.tool_calls.iter_mut().flatten() {
        call.function.arguments.clear();
    }
    emptied
}
