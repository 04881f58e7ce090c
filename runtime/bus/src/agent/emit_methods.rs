//! A method for each hook and each event.
//!
//! The event methods take the required fields. For optional ones, build the event and `emit` it.

use runbus_protocol::types::*;
use runbus_protocol::{EventType, Hook};
use serde::Serialize;

use super::{Emit, Emitter, Item};

impl Item {
    fn of(value: &impl Serialize) -> Self {
        Self(
            serde_json::to_vec(value)
                .expect("events and hooks have string keys and no failing parts"),
        )
    }

    /// Nearly all events are deltas, and this writes one in half the time of [`Self::of`].
    fn of_delta(kind: EventType, id_key: &str, id: String, delta: String) -> Self {
        let mut json = Vec::with_capacity(id.len() + delta.len() + 80);
        for part in ["{\"type\":\"", kind.as_str(), "\",\"", id_key] {
            json.extend_from_slice(part.as_bytes());
        }
        for (before, text) in [("\":", id), (",\"delta\":", delta)] {
            json.extend_from_slice(before.as_bytes());
            serde_json::to_writer(&mut json, &text).expect("a string is always JSON");
        }
        json.push(b'}');
        Self(json)
    }
}

impl From<Event> for Item {
    fn from(event: Event) -> Self {
        Self::of(&event)
    }
}

impl From<Hook> for Item {
    fn from(hook: Hook) -> Self {
        Self::of(&hook)
    }
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        Self::of(&value)
    }
}

/// Hooks. The hub opens, names and closes things.
impl Emitter {
    /// Adds to the answer.
    pub fn text(&self, delta: impl Into<String>) -> Emit<'_> {
        self.emit(Hook::Text { delta: delta.into() })
    }

    /// Adds to the reasoning.
    pub fn reasoning(&self, delta: impl Into<String>) -> Emit<'_> {
        self.emit(Hook::Reasoning { delta: delta.into() })
    }

    /// Closes the open message, so that further text begins another.
    pub fn text_end(&self) -> Emit<'_> {
        self.emit(Hook::TextEnd)
    }

    /// Calls a tool. Left without a result, the call is the application's to answer.
    pub fn tool_call(&self, name: impl Into<String>, args: Value) -> Emit<'_> {
        self.emit(Hook::ToolCall { name: name.into(), args, id: None })
    }

    /// Answers the oldest unanswered call.
    pub fn tool_result(&self, content: impl Into<String>) -> Emit<'_> {
        self.emit(Hook::ToolResult { content: content.into(), id: None })
    }

    /// Starts a step, ending the one before.
    pub fn step(&self, name: impl Into<String>) -> Emit<'_> {
        self.emit(Hook::Step { name: name.into() })
    }

    /// Gives the whole state. Viewers get a patch where that is smaller.
    pub fn state(&self, state: impl Into<Json>) -> Emit<'_> {
        self.emit(Hook::State { state: state.into() })
    }

    /// Ends the run with a question for a person. The answer comes in the next run's `resume`.
    pub fn interrupt(&self, reason: impl Into<String>, message: impl Into<String>) -> Emit<'_> {
        self.emit(Hook::Interrupt {
            reason: reason.into(),
            message: Some(message.into()),
            id: None,
        })
    }
}

macro_rules! event_helpers {
    ($($event:ident $method:ident($($field:ident: $type:ty),*) $(=> $built:expr)?;)*) => {
        /// Events, for an agent that names and pairs things itself.
        impl Emitter {$(
            #[doc = concat!("Emits a [`", stringify!($event), "`].")]
            pub fn $method(&self, $($field: impl Into<$type>),*) -> Emit<'_> {
                self.emit(event_helpers!(@build $event($($field),*) $($built)?))
            }
        )*}

        $(impl From<$event> for Item {
            fn from(event: $event) -> Self {
                Event::from(event).into()
            }
        })*
    };
    (@build $event:ident($($field:ident),*)) => { $event::new($($field),*) };
    (@build $event:ident($($field:ident),*) $built:expr) => { $built };
}

event_helpers! {
    RunStarted run_started(thread_id: String, run_id: String);
    RunFinished run_finished(thread_id: String, run_id: String);
    RunError run_error(message: String);
    StepStarted step_started(step_name: String);
    StepFinished step_finished(step_name: String);
    TextMessageStart text_message_start(message_id: String)
        => TextMessageStart::new(message_id).with_role(Role::Assistant);
    TextMessageContent text_message_content(message_id: String, delta: String)
        => Item::of_delta(EventType::TextMessageContent, "messageId", message_id.into(), delta.into());
    TextMessageEnd text_message_end(message_id: String);
    TextMessageChunk text_message_chunk(message_id: String, delta: String)
        => TextMessageChunk::new().with_message_id(message_id).with_delta(delta);
    ToolCallStart tool_call_start(tool_call_id: String, tool_call_name: String);
    ToolCallArgs tool_call_args(tool_call_id: String, delta: String)
        => Item::of_delta(EventType::ToolCallArgs, "toolCallId", tool_call_id.into(), delta.into());
    ToolCallEnd tool_call_end(tool_call_id: String);
    ToolCallChunk tool_call_chunk(tool_call_id: String, name: String, delta: String)
        => ToolCallChunk::new().with_tool_call_id(tool_call_id).with_tool_call_name(name).with_delta(delta);
    ToolCallResult tool_call_result(message_id: String, tool_call_id: String, content: Content);
    ReasoningStart reasoning_start(message_id: String);
    ReasoningEnd reasoning_end(message_id: String);
    ReasoningMessageStart reasoning_message_start(message_id: String)
        => ReasoningMessageStart::new(message_id, Role::Reasoning);
    ReasoningMessageContent reasoning_message_content(message_id: String, delta: String)
        => Item::of_delta(EventType::ReasoningMessageContent, "messageId", message_id.into(), delta.into());
    ReasoningMessageEnd reasoning_message_end(message_id: String);
    ReasoningMessageChunk reasoning_message_chunk(message_id: String, delta: String)
        => ReasoningMessageChunk::new().with_message_id(message_id).with_delta(delta);
    ReasoningEncryptedValue reasoning_encrypted_value(subtype: EncryptedSubtype, entity_id: String, value: String);
    StateSnapshot state_snapshot(snapshot: Value);
    StateDelta state_delta(delta: Vec<PatchOperation>);
    MessagesSnapshot messages_snapshot(messages: Vec<Message>);
    ActivitySnapshot activity_snapshot(message_id: String, activity_type: String, content: Map);
    ActivityDelta activity_delta(message_id: String, activity_type: String, patch: Vec<PatchOperation>);
    SubagentStarted subagent_started(subagent_run_id: String, name: String);
    SubagentFinished subagent_finished(subagent_run_id: String);
    SubagentError subagent_error(subagent_run_id: String, message: String);
    Raw raw(event: Value);
    Custom custom(name: String, value: Value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delta_is_written_as_its_event_would_be() {
        let [id, delta] = ["a \"b\"", "line\n\\ é"];
        let written =
            Item::of_delta(EventType::ToolCallArgs, "toolCallId", id.into(), delta.into());
        assert_eq!(written.0, Item::from(ToolCallArgs::new(id, delta)).0);
    }
}
