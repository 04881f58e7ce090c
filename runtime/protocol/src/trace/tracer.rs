//! What each event of a run does to its trace.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::clock::Clock;
use super::spans::{Key, Moment, Spans, shortened};
use super::{SpanKind, SpanStatus, Trace};
use crate::event::{EventType, EventView, OpenKind, Verb};
use crate::json::{self, Object};
use crate::types::Message;

/// A run's later events are left out.
const MAX_EVENTS: u64 = 1_000_000;
/// The name of the `CUSTOM` events in which the LLM agent records its MCP traffic.
const MCP_EVENT: &str = "runbus.mcp";

/// Works out the trace of one run from its stored events.
#[derive(Debug, Default)]
pub struct Tracer {
    clock: Clock,
    spans: Spans,
    /// Everything but the spans. Its `times` are those that have not been taken.
    summary: Trace,
    /// The event that is being added, and when it reached the hub.
    now: Moment,
    arrival: Timestamp,
    run: Option<usize>,
    /// The open steps of each subagent, and of the run itself under the empty id.
    open_steps: HashMap<String, BTreeSet<usize>>,
    /// Where the arguments ended, for each call that is waiting for its result.
    arguments_ended: HashMap<usize, Moment>,
    /// The spans that the newest events have closed, if those arrived together and did nothing else.
    just_closed: Vec<usize>,
    /// The calls that an earlier run made, and whose names are not known yet.
    unnamed_calls: Vec<usize>,
}

impl Tracer {
    /// Times count from `began_at`, or else from the run's first event.
    pub fn new(began_at: Option<Timestamp>) -> Self {
        Self { clock: Clock::new(began_at.map(Timestamp::as_millisecond)), ..Self::default() }
    }

    /// Adds the next event of a valid stream, which reached the hub at `arrival`.
    pub fn add(&mut self, seq: u64, arrival: Timestamp, event: &EventView<'_>) {
        if seq > MAX_EVENTS {
            self.summary.partial = true;
            return;
        }
        let timestamp = event.field("timestamp").and_then(|time| time.parse().ok());
        let time = self.clock.place(timestamp, arrival.as_millisecond());
        if self.now.seq == 0 || self.now.time != time {
            self.summary.times.push((seq, time));
        }
        self.summary.duration = self.summary.duration.max(time);
        self.now = Moment { seq, time };

        let is_ending = matches!(event.acts_on(), Some((Verb::Close, _)))
            || event.kind() == Some(EventType::RunFinished);
        if std::mem::replace(&mut self.arrival, arrival) != arrival || !is_ending {
            self.just_closed.clear();
        }
        match (event.acts_on(), event.kind()) {
            (Some((Verb::Open, item)), _) => self.open_item(item, event),
            (Some((Verb::Continue, item)), _) => self.note_delta(item, event),
            (Some((Verb::Close, item)), _) => self.close_item(item, event),
            (_, Some(EventType::ToolCallResult)) => self.answer_call(event),
            (_, Some(EventType::RunStarted)) => self.start_run(event),
            (_, Some(EventType::RunFinished | EventType::RunError)) => self.end_run(event),
            (_, Some(EventType::Custom)) => self.note_mcp_traffic(event),
            _ => {}
        }
    }

    /// Whether the run has had the result of a call that an earlier run made.
    pub fn has_unnamed_calls(&self) -> bool {
        !self.unnamed_calls.is_empty()
    }

    /// Names such calls, from the messages that the run began with.
    pub fn name_calls<'m>(&mut self, earlier: impl IntoIterator<Item = &'m Message>) {
        let calls = earlier.into_iter().flat_map(Message::calls);
        let names: HashMap<&str, &str> =
            calls.map(|call| (&*call.id, &*call.function.name)).collect();
        for index in std::mem::take(&mut self.unnamed_calls) {
            let span = self.spans.edit(index);
            if let Some(name) = names.get(&*span.id) {
                span.name = shortened(name);
            }
        }
    }

    /// The spans and the times that are new or have changed since the last call, with the figures
    /// of the whole run. For a run that is still going, pass the time `now`.
    pub fn take_changes(&mut self, now: Option<Timestamp>) -> Trace {
        let so_far = now.map_or(0, |now| self.clock.time_at(now.as_millisecond()));
        Trace {
            spans: self.spans.take_changed(),
            times: std::mem::take(&mut self.summary.times),
            duration: self.summary.duration.max(so_far),
            first_token: self.summary.first_token,
            partial: self.summary.partial || self.spans.is_full(),
        }
    }

    /// Whether further events would be left out.
    pub fn is_full(&self) -> bool {
        self.summary.partial
    }

    /// About how much memory the tracer holds.
    pub fn held_bytes(&self) -> usize {
        self.spans.held_bytes() + self.summary.times.capacity() * size_of::<(u64, i64)>()
    }

    fn start_run(&mut self, event: &EventView<'_>) {
        let id = event.text("runId").unwrap_or_default();
        self.run = self.spans.open(Key::new(SpanKind::Run, &id), &id, None, self.now);
    }

    /// The span of this subagent, or else of the run.
    fn owner(&self, subagent: &str) -> Option<usize> {
        self.spans.find(&Key::new(SpanKind::Subagent, subagent)).or(self.run)
    }

    /// The span in which this subagent does something now. Events name no step, so that is a step
    /// only if no other is open.
    fn parent_for(&self, subagent: &str) -> Option<usize> {
        let steps = self.open_steps.get(subagent).filter(|steps| steps.len() == 1);
        steps.and_then(|steps| steps.first().copied()).or_else(|| self.owner(subagent))
    }

    fn find_call(&self, id: &str) -> Option<usize> {
        self.spans.find(&Key::new(SpanKind::Tool, id))
    }

    fn open_item(&mut self, item: OpenKind, event: &EventView<'_>) {
        // Some frameworks announce one call twice.
        let Some(key) = key_of(item, event).filter(|key| self.spans.find_open(key).is_none())
        else {
            return;
        };
        let text = |name| event.text(name).unwrap_or_default();
        let subagent = text("subagentRunId");
        let (name, parent) = match item {
            // Steps that run side by side look the same as steps in a step.
            OpenKind::Step => (text("stepName"), self.owner(&subagent)),
            OpenKind::Subagent => {
                let call = event.text("parentToolCallId").and_then(|id| self.find_call(&id));
                (text("name"), call.or_else(|| self.parent_for(&text("parentSubagentRunId"))))
            }
            OpenKind::ToolCall => (text("toolCallName"), self.parent_for(&subagent)),
            OpenKind::Text => {
                (event.text("role").unwrap_or("assistant".into()), self.parent_for(&subagent))
            }
            OpenKind::Reasoning | OpenKind::Span => {
                ("reasoning".into(), self.parent_for(&subagent))
            }
        };
        let index = self.spans.open(key, &name, parent, self.now);
        if let Some(step) = index.filter(|_| item == OpenKind::Step) {
            self.open_steps.entry(subagent.into_owned()).or_default().insert(step);
        }
    }

    fn note_delta(&mut self, item: OpenKind, event: &EventView<'_>) {
        if self.summary.first_token.is_some() {
            return;
        }
        let index = key_of(item, event).and_then(|key| self.spans.find(&key));
        let is_assistants = index.is_some_and(|index| self.spans.get(index).name == "assistant");
        if item != OpenKind::Text || is_assistants {
            self.summary.first_token = Some(self.now.time);
        }
    }

    fn close_item(&mut self, item: OpenKind, event: &EventView<'_>) {
        let Some(index) = key_of(item, event).and_then(|key| self.spans.find_open(&key)) else {
            return;
        };
        if item == OpenKind::ToolCall {
            self.arguments_ended.insert(index, self.now);
            self.spans.edit(index).arguments_end = Some(self.now.time);
            return;
        }
        if let Some(steps) = self.open_steps.get_mut(&*event.subagent_run_id().unwrap_or_default())
        {
            steps.remove(&index);
        }
        self.spans.close(index, status_after(event), self.now);
        self.just_closed.push(index);
    }

    fn answer_call(&mut self, event: &EventView<'_>) {
        let id = event.text("toolCallId").unwrap_or_default();
        if let Some(index) = self.find_call(&id).or_else(|| self.resume_call(&id, event)) {
            self.arguments_ended.remove(&index);
            self.spans.close(index, SpanStatus::Finished, self.now);
        }
    }

    /// Opens a span for a call of an earlier run. The call has been going since this run began.
    fn resume_call(&mut self, id: &str, result: &EventView<'_>) -> Option<usize> {
        let time = self.run.map_or(0, |run| self.spans.get(run).start);
        let parent = self.owner(&result.subagent_run_id().unwrap_or_default());
        let began = Moment { time, ..self.now };
        let index = self.spans.open(Key::new(SpanKind::Tool, id), id, parent, began)?;
        self.unnamed_calls.push(index);
        Some(index)
    }

    fn end_run(&mut self, event: &EventView<'_>) {
        let status = status_after(event);
        // The hub closes whatever is open just before it cancels a run.
        if status == SpanStatus::Cancelled {
            for index in std::mem::take(&mut self.just_closed) {
                self.spans.edit(index).status = status;
            }
        }
        let asked_about = calls_asked_about(event);
        let is_cut_off = matches!(status, SpanStatus::Cancelled | SpanStatus::Failed);
        // A late error belongs to the run that had finished.
        for index in self.spans.all_open().into_iter().chain(self.run) {
            let span = self.spans.get(index);
            if is_cut_off || span.kind == SpanKind::Run {
                self.spans.close(index, status, self.now);
                continue;
            }
            let is_asked_about = asked_about.contains(&span.id);
            let left_as =
                if is_asked_about { SpanStatus::Interrupted } else { SpanStatus::Unanswered };
            let ended = self.arguments_ended.get(&index).copied().unwrap_or(self.now);
            self.spans.close(index, left_as, ended);
        }
        self.arguments_ended.clear();
        self.open_steps.clear();
    }

    fn note_mcp_traffic(&mut self, event: &EventView<'_>) {
        let value =
            event.field("value").filter(|_| event.text("name").as_deref() == Some(MCP_EVENT));
        let Some(traffic) = value.and_then(|value| Object::parse_up_to(value, 64).ok()) else {
            return;
        };
        let json = |name| traffic.get(name).unwrap_or_default();
        let key = Key::within(json("server"), SpanKind::Mcp, json("id"));
        let is_reply = traffic.text("direction").as_deref() == Some("response");
        let call = traffic.text("toolCallId").and_then(|id| self.find_call(&id));
        let index = self.spans.find_open(&key).filter(|_| is_reply).or_else(|| {
            let method = traffic.text("method").unwrap_or("?".into());
            let parent =
                call.or_else(|| self.parent_for(&event.subagent_run_id().unwrap_or_default()));
            self.spans.open(key, &method, parent, self.now)
        });
        let Some(index) = index.filter(|_| is_reply) else { return };

        let result =
            Object::parse_some(json("result"), |name| name == "isError").unwrap_or_default();
        if traffic.present("error").is_none() && result.get("isError") != Some("true") {
            self.spans.close(index, SpanStatus::Finished, self.now);
            return;
        }
        self.spans.close(index, SpanStatus::Failed, self.now);
        let parent = self.spans.get(index).parent;
        if let Some(call) = parent.filter(|&parent| self.spans.get(parent).kind == SpanKind::Tool) {
            self.spans.edit(call).status = SpanStatus::Failed;
        }
    }
}

/// The key of the span that `event` acts on. A group of reasoning messages has no span.
fn key_of(item: OpenKind, event: &EventView<'_>) -> Option<Key> {
    let id = event.item_id();
    Some(match item {
        OpenKind::Text => Key::new(SpanKind::Message, id),
        OpenKind::Reasoning => Key::new(SpanKind::Reasoning, id),
        OpenKind::ToolCall => Key::new(SpanKind::Tool, id),
        OpenKind::Subagent => Key::new(SpanKind::Subagent, id),
        OpenKind::Step => {
            Key::within(&event.subagent_run_id().unwrap_or_default(), SpanKind::Step, id)
        }
        OpenKind::Span => return None,
    })
}

fn outcome_of<'e>(ending: &'e EventView<'_>) -> Object<'e> {
    let outcome = ending.field("outcome").unwrap_or("{}");
    Object::parse_some(outcome, |name| matches!(name, "type" | "interrupts")).unwrap_or_default()
}

/// The status of what `ending` ends.
fn status_after(ending: &EventView<'_>) -> SpanStatus {
    let is_cancelled = ending.text("code").as_deref() == Some("cancelled");
    match (ending.kind(), outcome_of(ending).text("type").as_deref()) {
        (Some(EventType::SubagentError), _) if is_cancelled => SpanStatus::Cancelled,
        (Some(EventType::SubagentError | EventType::RunError), _) => SpanStatus::Failed,
        (_, Some("cancelled")) => SpanStatus::Cancelled,
        (_, Some("interrupt" | "suspended")) => SpanStatus::Interrupted,
        _ => SpanStatus::Finished,
    }
}

/// The ids of the calls that the interrupts of a terminal event name.
fn calls_asked_about(terminal: &EventView<'_>) -> HashSet<String> {
    let outcome = outcome_of(terminal);
    let call_of = |interrupt: Object<'_>| Some(interrupt.text("toolCallId")?.into_owned());
    json::objects(outcome.get("interrupts")).filter_map(call_of).collect()
}
