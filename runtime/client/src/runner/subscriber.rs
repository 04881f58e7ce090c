//! Watching a runner's runs as they stream.

use runbus_protocol::{Conversation, Skipped};

use super::RunResult;
use crate::types::{ReasoningMessageEnd, TextMessageEnd, ToolCall, Value};
use crate::{Error, Event, Message, RunAgentInput};

/// Callbacks that a [`Runner`](crate::Runner) calls, in order, on the task that awaits it. None
/// should block. To change a run, use [middleware](crate::Runner::with_middleware).
#[allow(unused_variables, reason = "the names document the arguments")]
pub trait Subscriber: Send + Sync + 'static {
    /// A run is about to be asked for. The tool loop may ask for several.
    fn on_input(&self, input: &RunAgentInput) {}

    /// An event has been applied to `conversation`. This is called before the event's more specific
    /// callback.
    fn on_event(&self, event: &Event, conversation: &Conversation) {}

    /// Text has been added to `message`.
    fn on_text(&self, message: &Message, delta: &str) {}

    /// Reasoning has been added to `message`.
    fn on_reasoning(&self, message: &Message, delta: &str) {}

    /// A streamed text or reasoning message is complete.
    fn on_message(&self, message: &Message) {}

    /// A call's arguments are complete.
    fn on_tool_call(&self, call: &ToolCall) {}

    /// A call has been answered, by the agent or by one of the runner's tools.
    fn on_tool_result(&self, result: &Message) {}

    /// The state has been replaced or patched.
    fn on_state(&self, state: &Value) {}

    /// A valid event had no effect, such as a patch that does not apply. The run goes on.
    fn on_skipped(&self, event: &Event, reason: &Skipped) {}

    /// The runner is about to return this.
    fn on_end(&self, result: Result<&RunResult, &Error>) {}
}

/// A closure as a subscriber.
pub(super) struct OnEvent<F>(pub F);

impl<F: Fn(&Event) + Send + Sync + 'static> Subscriber for OnEvent<F> {
    fn on_event(&self, event: &Event, _: &Conversation) {
        (self.0)(event);
    }
}

/// Calls the callbacks that `event` leads to.
pub(super) fn notify(
    subscriber: &dyn Subscriber,
    event: &Event,
    conversation: &Conversation,
    skipped: Option<&Skipped>,
) {
    subscriber.on_event(event, conversation);
    if let Some(reason) = skipped {
        return subscriber.on_skipped(event, reason);
    }
    match event {
        Event::TextMessageContent(content)
            if let Some(message) = conversation.message(&content.message_id) =>
        {
            subscriber.on_text(message, &content.delta);
        }
        Event::ReasoningMessageContent(content)
            if let Some(message) = conversation.message(&content.message_id) =>
        {
            subscriber.on_reasoning(message, &content.delta);
        }
        Event::TextMessageEnd(TextMessageEnd { message_id, .. })
        | Event::ReasoningMessageEnd(ReasoningMessageEnd { message_id, .. })
            if let Some(message) = conversation.message(message_id) =>
        {
            subscriber.on_message(message);
        }
        Event::ToolCallEnd(end) if let Some((_, call)) = conversation.call(&end.tool_call_id) => {
            subscriber.on_tool_call(call);
        }
        // Some agents give several results one id, so this one cannot be looked up.
        Event::ToolCallResult(result) => {
            let mut message =
                Message::tool(&result.message_id, &result.tool_call_id, result.content.clone());
            message.subagent_run_id.clone_from(&result.subagent_run_id);
            message.metadata = result.metadata.clone().map(Into::into);
            subscriber.on_tool_result(&message);
        }
        Event::StateSnapshot(_) | Event::StateDelta(_) => subscriber.on_state(conversation.state()),
        _ => {}
    }
}
