//! The spans that follow from a run's events: its own, its subagents' and its tool calls'.
//!
//! They need nothing of the agent but its events, so they are the same for every kind of agent. A
//! span is given out when it ends.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use runbus_protocol::sse::Frames;
use runbus_protocol::{EventType, EventView, Pipeline, SpanKind, SpanStatus, Tracer};
use runbus_store::{RunKey, RunState, RunStatus, TraceContext};

use super::content::{add_within_limit, last_turn};
use super::context::{new_span_id, span_id_of_call};
use super::names;
use super::span::{ServerAddress, Span};

/// The provider of a remote agent that names none.
const UNNAMED_PROVIDER: &str = "ag-ui";
/// The most calls whose content is held at once.
const MAX_OPEN_CALLS: usize = 256;
/// Most events begin like one of these, and no span depends on them.
const UNREAD_EVENTS: [&str; 4] = [
    r#"{"type":"TEXT_MESSAGE_"#,
    r#"{"type":"REASONING_"#,
    r#"{"type":"STATE_"#,
    r#"{"type":"RAW""#,
];

/// What a run's spans say about it beside its events.
pub(crate) struct RunFacts {
    pub key: RunKey,
    pub user: Option<Box<str>>,
    pub agent: Option<Box<str>>,
    pub created_at: Timestamp,
    pub trace: TraceContext,
}

/// What they say about its agent.
#[derive(Default)]
pub(crate) struct AgentFacts {
    pub is_remote: bool,
    pub server: Option<ServerAddress>,
    pub traces_itself: bool,
}

pub(crate) struct RunSpans {
    run: RunFacts,
    agent: AgentFacts,
    captures_content: bool,
    tracer: Tracer,
    /// One for each of the tracer's spans.
    children: Vec<Child>,
    /// The content of the calls that have not been given out, by their ids.
    content: HashMap<String, CallContent>,
    /// How many calls have had each id.
    calls_by_id: HashMap<String, usize>,
    terminal_at: Option<Timestamp>,
}

struct Child {
    /// The id of its span, or of the nearest one around it that is given out.
    id: String,
    is_given_out: bool,
}

#[derive(Default)]
struct CallContent {
    arguments: String,
    result: String,
}

impl RunSpans {
    pub fn new(run: RunFacts, agent: AgentFacts, captures_content: bool) -> Self {
        Self {
            tracer: Tracer::new(Some(run.created_at)),
            run,
            agent,
            captures_content,
            children: Vec::new(),
            content: HashMap::new(),
            calls_by_id: HashMap::new(),
            terminal_at: None,
        }
    }

    /// About the memory that it holds.
    pub fn held_bytes(&self) -> usize {
        2 * self.tracer.held_bytes()
    }

    /// Takes the run's new `frames`, and gives the spans that they end.
    pub fn add(&mut self, frames: &[u8], pipeline: &Pipeline, now: Timestamp) -> Vec<Span> {
        for frame in Frames::from_written(frames.to_vec()).iter() {
            let is_unread = UNREAD_EVENTS.iter().any(|start| frame.json.starts_with(start));
            if !is_unread && let Ok(event) = EventView::parse(frame.json) {
                self.add_event(&event, now);
            }
        }
        if self.tracer.has_unnamed_calls() {
            self.tracer.name_calls(pipeline.conversation().messages());
        }
        let changed = self.tracer.take_changes(None).spans;
        changed.iter().filter_map(|changed| self.take_change(changed, now)).collect()
    }

    /// The run's own span, once its log has been closed in this `state`.
    pub fn finish(self, state: &RunState, pipeline: &Pipeline, now: Timestamp) -> Span {
        let RunFacts { key, agent, created_at, trace, .. } = &self.run;
        let agent = agent.as_deref();
        let mut span = self.new_span(self.own_id(), names::INVOKE_AGENT, agent.unwrap_or_default());
        span.parent_id.clone_from(&trace.parent_id);
        span.is_parent_remote = trace.parent_id.is_some();
        span.link.clone_from(&trace.resumes);
        span.is_client = self.agent.is_remote;
        span.start = *created_at;
        span.end = self.terminal_at.unwrap_or(now).max(span.start);
        span.set(names::AGENT, agent);
        span.set(names::CONVERSATION, &*key.thread.thread_id);
        span.set(names::RUN_STATUS, state.status.as_str());
        let provider = state.usage.iter().find_map(|usage| usage.provider.as_deref());
        let provider = provider.or(self.agent.is_remote.then_some(UNNAMED_PROVIDER));
        span.set(names::PROVIDER, provider.map(names::provider));
        span.set_server(self.agent.server.as_ref());
        if !self.agent.traces_itself {
            span.set_usage(&state.usage);
        }
        if state.status == RunStatus::Failed {
            span.fail(state.error.as_ref().and_then(|error| error.code.as_deref()));
        }
        if self.captures_content {
            let [input, output] = last_turn(pipeline.conversation().messages(), state.status);
            span.set(names::INPUT_MESSAGES, input);
            span.set(names::OUTPUT_MESSAGES, output);
        }
        span
    }

    fn add_event(&mut self, event: &EventView<'_>, now: Timestamp) {
        use EventType::*;
        let Some(kind) = event.kind() else { return };
        if matches!(kind, RunFinished | RunError) {
            self.terminal_at = Some(now);
        }
        if self.agent.traces_itself {
            return;
        }
        if self.captures_content && matches!(kind, ToolCallArgs | ToolCallResult) {
            self.add_content(event);
        }
        let is_of_call = matches!(kind, ToolCallStart | ToolCallEnd | ToolCallResult | Custom);
        let is_of_agent = matches!(
            kind,
            RunFinished | RunError | SubagentStarted | SubagentFinished | SubagentError
        );
        if is_of_call || is_of_agent {
            // Spans have no use for the events' numbers.
            self.tracer.add(1, now, event);
        }
    }

    fn add_content(&mut self, event: &EventView<'_>) {
        let id = event.text("toolCallId").unwrap_or_default();
        if self.content.len() < MAX_OPEN_CALLS || self.content.contains_key(&*id) {
            let content = self.content.entry(id.into_owned()).or_default();
            add_within_limit(&mut content.arguments, &event.text("delta").unwrap_or_default());
            let result = event.text("content").or(event.field("content").map(Into::into));
            add_within_limit(&mut content.result, &result.unwrap_or_default());
        }
    }

    /// Gives the span for one of the tracer's, if that has just ended.
    fn take_change(&mut self, changed: &runbus_protocol::Span, now: Timestamp) -> Option<Span> {
        let parent = changed.parent.and_then(|index| self.children.get(index));
        let parent_id = parent.map_or_else(|| self.own_id(), |parent| parent.id.clone());
        if changed.index == self.children.len() {
            let child = self.new_child(changed, &parent_id);
            self.children.push(child);
        }
        let end = changed.end?;
        let child = self.children.get_mut(changed.index).filter(|child| !child.is_given_out)?;
        child.is_given_out = true;
        let id = child.id.clone();

        let mut span = self.child_span(id, changed);
        let at = |time| (self.run.created_at + SignedDuration::from_millis(time)).min(now);
        span.parent_id = Some(parent_id);
        span.start = at(changed.arguments_end.unwrap_or(changed.start).min(end));
        span.end = at(end);
        span.set(names::STATUS, serde_json::json!(changed.status));
        if changed.status == SpanStatus::Failed {
            span.fail(None);
        }
        Some(span)
    }

    fn new_child(&mut self, changed: &runbus_protocol::Span, parent_id: &str) -> Child {
        let id = match changed.kind {
            SpanKind::Subagent => new_span_id(),
            SpanKind::Tool => {
                let calls = self.calls_by_id.entry(changed.id.clone()).or_default();
                *calls += 1;
                if *calls == 1 {
                    span_id_of_call(&self.own_id(), &changed.id)
                } else {
                    new_span_id()
                }
            }
            _ => return Child { id: parent_id.to_owned(), is_given_out: true },
        };
        Child { id, is_given_out: false }
    }

    fn child_span(&mut self, id: String, changed: &runbus_protocol::Span) -> Span {
        if changed.kind == SpanKind::Subagent {
            let mut span = self.new_span(id, names::INVOKE_AGENT, &changed.name);
            span.set(names::AGENT, &*changed.name);
            return span;
        }
        let mut span = self.new_span(id, names::EXECUTE_TOOL, &changed.name);
        span.set(names::TOOL, &*changed.name);
        span.set(names::TOOL_CALL, &*changed.id);
        span.set(names::TOOL_TYPE, "function");
        if let Some(CallContent { arguments, result }) = self.content.remove(&changed.id) {
            span.set(names::TOOL_ARGUMENTS, Some(arguments).filter(|text| !text.is_empty()));
            span.set(names::TOOL_RESULT, Some(result).filter(|text| !text.is_empty()));
        }
        span
    }

    fn new_span(&self, id: String, operation: &'static str, subject: &str) -> Span {
        self.run.new_span(id, operation, subject)
    }

    fn own_id(&self) -> String {
        self.run.trace.span_id.clone().unwrap_or_default()
    }
}

impl RunFacts {
    /// A span with the attributes by which backends group all of a run's spans.
    pub(super) fn new_span(&self, id: String, operation: &'static str, subject: &str) -> Span {
        let mut span = Span::new(&self.trace, id, operation, subject);
        span.set(names::TENANT, &*self.key.thread.tenant);
        span.set(names::SESSION, &*self.key.thread.thread_id);
        span.set(names::RUN_ID, self.key.id.to_string());
        span.set(names::USER, self.user.as_deref());
        span
    }
}
