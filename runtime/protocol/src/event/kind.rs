//! The 31 event types, and the part that each plays in a run.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::json::Object;

macro_rules! event_types {
    ($($kind:ident $name:literal,)*) => {
        /// The `type` of an event.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum EventType {
            $(#[doc = concat!("`", $name, "`")] $kind,)*
        }

        impl EventType {
            /// Every type of AG-UI 1.0.
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            /// The name on the wire.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            /// The type with exactly this name on the wire.
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$kind),)* _ => None }
            }
        }
    };
}

event_types! {
    RunStarted "RUN_STARTED",
    RunFinished "RUN_FINISHED",
    RunError "RUN_ERROR",
    StepStarted "STEP_STARTED",
    StepFinished "STEP_FINISHED",
    TextMessageStart "TEXT_MESSAGE_START",
    TextMessageContent "TEXT_MESSAGE_CONTENT",
    TextMessageEnd "TEXT_MESSAGE_END",
    TextMessageChunk "TEXT_MESSAGE_CHUNK",
    ToolCallStart "TOOL_CALL_START",
    ToolCallArgs "TOOL_CALL_ARGS",
    ToolCallEnd "TOOL_CALL_END",
    ToolCallChunk "TOOL_CALL_CHUNK",
    ToolCallResult "TOOL_CALL_RESULT",
    ReasoningStart "REASONING_START",
    ReasoningEnd "REASONING_END",
    ReasoningMessageStart "REASONING_MESSAGE_START",
    ReasoningMessageContent "REASONING_MESSAGE_CONTENT",
    ReasoningMessageEnd "REASONING_MESSAGE_END",
    ReasoningMessageChunk "REASONING_MESSAGE_CHUNK",
    ReasoningEncryptedValue "REASONING_ENCRYPTED_VALUE",
    StateSnapshot "STATE_SNAPSHOT",
    StateDelta "STATE_DELTA",
    MessagesSnapshot "MESSAGES_SNAPSHOT",
    ActivitySnapshot "ACTIVITY_SNAPSHOT",
    ActivityDelta "ACTIVITY_DELTA",
    SubagentStarted "SUBAGENT_STARTED",
    SubagentFinished "SUBAGENT_FINISHED",
    SubagentError "SUBAGENT_ERROR",
    Raw "RAW",
    Custom "CUSTOM",
}

impl fmt::Display for EventType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// A kind of open item: something that a run opens with one event and must close with another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OpenKind {
    Text,
    ToolCall,
    Reasoning,
    /// A reasoning span, which groups reasoning messages.
    Span,
    Step,
    Subagent,
}

/// What an event does to its item.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Open,
    Continue,
    Close,
    /// A `*_CHUNK` event, which opens or continues its item as needed.
    Chunk,
}

impl EventType {
    /// Whether this type ends a run.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::RunFinished | Self::RunError)
    }

    /// What events of this type do, and to which kind of item.
    pub(crate) fn acts_on(self) -> Option<(Verb, OpenKind)> {
        Some(match self {
            Self::TextMessageStart => (Verb::Open, OpenKind::Text),
            Self::TextMessageContent => (Verb::Continue, OpenKind::Text),
            Self::TextMessageEnd => (Verb::Close, OpenKind::Text),
            Self::TextMessageChunk => (Verb::Chunk, OpenKind::Text),
            Self::ToolCallStart => (Verb::Open, OpenKind::ToolCall),
            Self::ToolCallArgs => (Verb::Continue, OpenKind::ToolCall),
            Self::ToolCallEnd => (Verb::Close, OpenKind::ToolCall),
            Self::ToolCallChunk => (Verb::Chunk, OpenKind::ToolCall),
            Self::ReasoningMessageStart => (Verb::Open, OpenKind::Reasoning),
            Self::ReasoningMessageContent => (Verb::Continue, OpenKind::Reasoning),
            Self::ReasoningMessageEnd => (Verb::Close, OpenKind::Reasoning),
            Self::ReasoningMessageChunk => (Verb::Chunk, OpenKind::Reasoning),
            Self::ReasoningStart => (Verb::Open, OpenKind::Span),
            Self::ReasoningEnd => (Verb::Close, OpenKind::Span),
            Self::StepStarted => (Verb::Open, OpenKind::Step),
            Self::StepFinished => (Verb::Close, OpenKind::Step),
            Self::SubagentStarted => (Verb::Open, OpenKind::Subagent),
            Self::SubagentFinished | Self::SubagentError => (Verb::Close, OpenKind::Subagent),
            _ => return None,
        })
    }
}

impl OpenKind {
    /// The field that names an item of this kind.
    pub fn id_field(self) -> &'static str {
        match self {
            Self::Text | Self::Reasoning | Self::Span => "messageId",
            Self::ToolCall => "toolCallId",
            Self::Step => "stepName",
            Self::Subagent => "subagentRunId",
        }
    }

    pub fn opener(self) -> EventType {
        match self {
            Self::Text => EventType::TextMessageStart,
            Self::ToolCall => EventType::ToolCallStart,
            Self::Reasoning => EventType::ReasoningMessageStart,
            Self::Span => EventType::ReasoningStart,
            Self::Step => EventType::StepStarted,
            Self::Subagent => EventType::SubagentStarted,
        }
    }

    /// The event that carries deltas, for the three kinds that have them.
    pub fn content(self) -> Option<EventType> {
        match self {
            Self::Text => Some(EventType::TextMessageContent),
            Self::ToolCall => Some(EventType::ToolCallArgs),
            Self::Reasoning => Some(EventType::ReasoningMessageContent),
            Self::Span | Self::Step | Self::Subagent => None,
        }
    }

    pub fn closer(self) -> EventType {
        match self {
            Self::Text => EventType::TextMessageEnd,
            Self::ToolCall => EventType::ToolCallEnd,
            Self::Reasoning => EventType::ReasoningMessageEnd,
            Self::Span => EventType::ReasoningEnd,
            Self::Step => EventType::StepFinished,
            Self::Subagent => EventType::SubagentFinished,
        }
    }
}

impl fmt::Display for OpenKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Text => "text message",
            Self::ToolCall => "tool call",
            Self::Reasoning => "reasoning message",
            Self::Span => "reasoning span",
            Self::Step => "step",
            Self::Subagent => "subagent",
        })
    }
}

impl Object<'_> {
    /// Begins an event about the tool call `id`.
    pub fn call_event(kind: EventType, id: &str) -> Self {
        Self::event(kind).with_text("toolCallId", id)
    }

    /// Begins an event about the message `id`.
    pub fn message_event(kind: EventType, id: &str) -> Self {
        Self::event(kind).with_text("messageId", id)
    }

    /// Begins a `RUN_STARTED` or a `RUN_FINISHED`.
    pub fn run_event(kind: EventType, thread_id: &str, run_id: &str) -> Self {
        Self::event(kind).with_text("threadId", thread_id).with_text("runId", run_id)
    }

    /// Begins an event, with `type` as its only field.
    pub fn event(kind: EventType) -> Self {
        Self::default().with_text("type", kind.as_str())
    }
}
