//! Hooks for tool calls and their results.
//!
//! Clients run a tool when its call ends, so a call whose arguments are incomplete is never ended:
//! the run fails instead. Clients also overwrite a call whose id comes again, so a new call under a
//! used id is given another id.

use super::Expansion;
use crate::event::{EventType, OpenKind, excerpt};
use crate::json::{self, Object};

impl Expansion<'_, '_> {
    pub(super) fn whole_call(&mut self, name: &str) {
        let arguments = match self.hook.present("args") {
            None => json::quote("{}"),
            Some(args) if json::unquote(args).is_some_and(|text| json::is_whole(&text)) => {
                args.to_owned()
            }
            Some(args) => json::quote(args),
        };
        let id = self.start_call(name);
        self.emit(Object::call_event(EventType::ToolCallArgs, &id).with("delta", arguments));
        self.emit(Object::call_event(EventType::ToolCallEnd, &id));
    }

    pub(super) fn start_streamed_call(&mut self, name: &str) {
        let id = self.start_call(name);
        self.scope().open_calls.push(id);
    }

    pub(super) fn add_arguments(&mut self, delta: &str) {
        match self.addressed_call() {
            _ if delta == "\"\"" => {}
            Some(id) => {
                self.emit(Object::call_event(EventType::ToolCallArgs, &id).with("delta", delta))
            }
            None => self.emit_orphan("runbus.tool_args", delta),
        }
    }

    pub(super) fn end_addressed_call(&mut self) {
        if let Some(id) = self.addressed_call() {
            self.end_call(&id, true);
        }
    }

    /// Ends the calls that the current scope has left open. A call with no arguments counts as cut
    /// off.
    pub(super) fn end_open_calls(&mut self) {
        while let Some(id) = self.scope().open_calls.first().cloned() {
            self.end_call(&id, false);
        }
    }

    pub(super) fn tool_result(&mut self) {
        let content = match self.hook.present("content") {
            Some(text) if text.starts_with('"') => text.to_owned(),
            other => json::quote(other.unwrap_or_default()),
        };
        // A tool message with no call would break the thread's next request to a model.
        let Some(call) = self.call_to_answer() else {
            return self.emit_orphan("runbus.tool_result", &content);
        };
        self.end_call(&call, true);
        let result = Object::call_event(EventType::ToolCallResult, &call)
            .with_text("messageId", &self.run.ids.fresh())
            .with("content", content);
        self.emit(result.with_text("role", "tool"));
        self.scope().call_parent = None;
    }

    /// The unanswered calls of the current scope, oldest first.
    pub(super) fn own_pending_calls(&self) -> impl Iterator<Item = &str> {
        let subagent = self.hooks.subagents.last().and_then(|scope| scope.subagent.as_deref());
        self.run
            .conversation
            .pending_calls()
            .filter(move |id| self.run.verifier.owner_of(OpenKind::ToolCall, id) == subagent)
    }

    fn start_call(&mut self, name: &str) -> String {
        self.end_message();
        let id = match self.given_id() {
            Some(given) if self.is_free(&given, name) => given,
            given => {
                let id = self.run.ids.fresh();
                if let Some(given) = given {
                    self.hooks.call_aliases.entry(given).or_default().push_back(id.clone());
                }
                id
            }
        };
        let call_parent = self.scope().call_parent.take().unwrap_or_else(|| self.run.ids.fresh());
        let start = Object::call_event(EventType::ToolCallStart, &id).with("toolCallName", name);
        self.emit(start.with_text("parentMessageId", &call_parent));
        self.scope().call_parent = Some(call_parent);
        id
    }

    /// Whether a new call may keep the agent's `id`. It may if the id is unused, or if this is the
    /// same call that an earlier run left waiting for approval.
    fn is_free(&self, id: &str, name: &str) -> bool {
        let conversation = self.run.conversation;
        let Some((_, held)) = conversation.call(id) else { return true };
        conversation.is_answered(id).is_none()
            && json::unquote(name).is_some_and(|name| held.function.name == name)
            && !conversation.has_result(id)
            && !self.run.cut_off_calls.iter().any(|cut_off| cut_off == id)
    }

    /// Ends a streamed call, or fails the run if its arguments are incomplete. With `may_be_empty`,
    /// a call that has no arguments is given `{}`.
    fn end_call(&mut self, id: &str, may_be_empty: bool) {
        let Some((subagent, calls, at)) = self.hooks.scopes().find_map(|scope| {
            let at = scope.open_calls.iter().position(|open| open == id)?;
            Some((scope.subagent.clone(), &mut scope.open_calls, at))
        }) else {
            return;
        };
        calls.remove(at);
        let event = |kind| {
            Object::call_event(kind, id).with_some_text("subagentRunId", subagent.as_deref())
        };
        // An agent may mix hooks with events, and one of its events may have ended the call
        // already.
        let held = self.run.conversation.call(id);
        let Some((_, call)) = held.filter(|_| self.run.verifier.is_open(OpenKind::ToolCall, id))
        else {
            return;
        };
        if may_be_empty && call.function.arguments.is_empty() {
            self.push(event(EventType::ToolCallArgs).with_text("delta", "{}"));
        } else if !json::is_whole(&call.function.arguments) {
            let name = excerpt(&call.function.name);
            let message = format!("the arguments of a call of {name} are not whole JSON");
            let error = Object::event(EventType::RunError).with_text("message", &message);
            return self.fail(error.with_text("code", "incomplete_arguments"));
        }
        self.push(event(EventType::ToolCallEnd));
    }

    /// Finds the open call that the hook addresses: the newest in the current scope that matches
    /// the hook's `id`, if it has one.
    fn addressed_call(&self) -> Option<String> {
        let given = self.given_id();
        let aliases = given.as_ref().and_then(|given| self.hooks.call_aliases.get(given));
        let is_addressed = |id: &&String| {
            given.as_ref().is_none_or(|given| given == *id)
                || aliases.is_some_and(|aliases| aliases.contains(id))
        };
        let scope = self.hooks.subagents.last().unwrap_or(&self.hooks.own);
        scope.open_calls.iter().rfind(is_addressed).cloned()
    }

    /// Finds the call that a result answers. Of several calls under one id, the oldest is answered
    /// first.
    fn call_to_answer(&mut self) -> Option<String> {
        let conversation = self.run.conversation;
        let Some(given) = self.given_id() else {
            return self
                .own_pending_calls()
                .chain(conversation.pending_calls())
                .next()
                .map(Into::into);
        };
        let is_pending = |id: &str| conversation.is_answered(id) == Some(false);
        if !is_pending(&given)
            && let Some(mut aliases) = self.hooks.call_aliases.remove(&given)
            && let Some(alias) =
                std::iter::from_fn(|| aliases.pop_front()).find(|id| is_pending(id))
        {
            if !aliases.is_empty() {
                self.hooks.call_aliases.insert(given, aliases);
            }
            return Some(alias);
        }
        conversation.call(&given).map(|_| given)
    }

    /// Sends a value that belongs to no call as a `CUSTOM` event, so that it is not lost.
    fn emit_orphan(&mut self, name: &str, value: &str) {
        self.emit(Object::event(EventType::Custom).with_text("name", name).with("value", value));
    }
}
