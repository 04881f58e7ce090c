//! The rules that a conversation must keep before it is sent again.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use crate::types::{Interrupt, ResumeEntry, ResumeStatus, Role, ToolCall};
use crate::{Message, ResumeError};

/// Every pending interrupt needs an entry, and an expired one may only be cancelled.
pub(super) fn check_resume(
    pending: &[Interrupt],
    entries: &[ResumeEntry],
    now: Timestamp,
) -> Result<(), ResumeError> {
    let answers: HashMap<_, _> =
        entries.iter().map(|entry| (&entry.interrupt_id, entry.status)).collect();
    for interrupt @ Interrupt { id, .. } in pending {
        match answers.get(id) {
            None => return Err(ResumeError::Unanswered(id.clone())),
            Some(ResumeStatus::Resolved) if interrupt.has_expired(now) => {
                return Err(ResumeError::Expired(id.clone()));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Adds a message at the end, but a tool's result behind its call, where model providers demand it.
pub(super) fn append(messages: &mut Vec<Message>, message: Message) {
    let holder = message.tool_call_id.as_ref().and_then(|id| {
        messages.iter().rposition(|held| held.calls().iter().any(|call| call.id == *id))
    });
    let after_results = holder.map(|holder| {
        let followers = messages[holder + 1..].iter();
        holder
            + 1
            + followers.take_while(|held| matches!(held.role, Role::Tool | Role::Activity)).count()
    });
    messages.insert(after_results.unwrap_or(messages.len()), message);
}

/// The calls that a run has left for the application, in order.
///
/// They have no result, and either the run `named` them, or they came with a snapshot: they were
/// not `known` before, and follow the last thing that the user said.
pub(super) fn pending_calls(
    messages: &[Message],
    named: &HashSet<String>,
    known: &HashSet<String>,
) -> Vec<ToolCall> {
    let mut settled: HashSet<&str> =
        messages.iter().filter_map(|message| message.tool_call_id.as_deref()).collect();
    let last_user = messages.iter().rposition(|message| message.role == Role::User);
    let calls = messages.iter().enumerate().flat_map(|(at, message)| {
        let is_new = move |call: &ToolCall| Some(at) > last_user && !known.contains(&call.id);
        message.calls().iter().filter(move |call| named.contains(&call.id) || is_new(call))
    });
    calls.filter(|call| settled.insert(&call.id)).cloned().collect()
}

pub(super) fn call_ids(messages: &[Message]) -> HashSet<String> {
    messages.iter().flat_map(Message::calls).map(|call| call.id.clone()).collect()
}
