//! Hooks for steps, subagents and the end of the run.

use super::{Expansion, Scope};
use crate::event::EventType;
use crate::json::{self, Object};

impl Expansion<'_, '_> {
    pub(super) fn step(&mut self, name: &str) {
        self.end_step();
        self.emit(Object::event(EventType::StepStarted).with("stepName", name));
        self.scope().step = Some(name.to_owned());
    }

    pub(super) fn end_step(&mut self) {
        if let Some(name) = self.scope().step.take() {
            self.emit(Object::event(EventType::StepFinished).with("stepName", name));
        }
    }

    pub(super) fn subagent(&mut self, name: &str) {
        self.end_message();
        let id = self.run.ids.fresh();
        let started = Object::event(EventType::SubagentStarted)
            .with_text("subagentRunId", &id)
            .with("name", name)
            .with_some_text("parentSubagentRunId", self.scope().subagent.as_deref())
            .with_some_text("parentToolCallId", self.own_pending_calls().last());
        self.push(started);
        self.scope().call_parent = None;
        self.hooks.subagents.push(Scope { subagent: Some(id), ..Scope::default() });
    }

    pub(super) fn end_subagent(&mut self, last_event: Object<'_>) {
        if !self.hooks.subagents.is_empty() {
            self.close_scope();
            self.emit(last_event);
            self.hooks.subagents.pop();
        }
    }

    fn close_scope(&mut self) {
        self.end_message();
        self.end_open_calls();
        self.end_step();
    }

    /// Closes everything that is open, ends each subagent with `subagent_end`, and finishes the
    /// run.
    fn finish(&mut self, outcome: Object<'_>, subagent_end: &Object<'_>) {
        while !self.hooks.subagents.is_empty() {
            self.end_subagent(subagent_end.clone());
        }
        self.close_scope();
        let finished =
            Object::run_event(EventType::RunFinished, self.run.thread_id, self.run.run_id)
                .with("outcome", outcome.to_json());
        self.emit(finished.with_copies(self.hook, &["result", "usage"]));
    }

    pub(super) fn done(&mut self) {
        let mut success = Object::default().with_text("type", "success");
        let pending: Vec<&str> = self.run.conversation.pending_calls().collect();
        if !pending.is_empty() {
            success.set("pendingToolCallIds", json::encode(&pending));
        }
        self.finish(success, &Object::event(EventType::SubagentFinished));
    }

    pub(super) fn interrupt(&mut self, reason: &str) {
        let id = self.given_id().unwrap_or_else(|| self.run.ids.fresh());
        let details = ["message", "toolCallId", "responseSchema", "expiresAt", "metadata"];
        let interrupt = Object::default()
            .with_text("id", &id)
            .with("reason", reason)
            .with_copies(self.hook, &details);
        let outcome = Object::default()
            .with_text("type", "interrupt")
            .with("interrupts", json::array([interrupt.to_json()]));
        let suspended =
            Object::event(EventType::SubagentFinished).with("outcome", r#"{"type":"suspended"}"#);
        self.finish(outcome, &suspended);
    }

    pub(super) fn error(&mut self, message: &str) {
        self.fail(
            Object::event(EventType::RunError)
                .with("message", message)
                .with_copies(self.hook, &["code", "usage"]),
        );
    }
}
