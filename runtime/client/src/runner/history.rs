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

/// Adds a message at the end. A tool's result goes after its call instead, as model providers
/// demand.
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

/// Returns the calls that a run has left for the application to answer, in order.
///
/// Such a call has no result, and the run `named` it or it came with a snapshot. It came with a
/// snapshot if it was not `known` before and follows the user's newest message.
pub(super) fn pending_calls(
    messages: &[Message],
    named: &HashSet<String>,
    known: &HashSet<String>,
) -> Vec<ToolCall> {
    let mut seen: HashSet<&str> =
        messages.iter().filter_map(|message| message.tool_call_id.as_deref()).collect();
    let last_user = messages.iter().rposition(|message| message.role == Role::User);
    let calls = messages.iter().enumerate().flat_map(|(at, message)| {
        let is_new = move |call: &ToolCall| Some(at) > last_user && !known.contains(&call.id);
        message.calls().iter().filter(move |call| named.contains(&call.id) || is_new(call))
    });
    calls.filter(|call| seen.insert(&call.id)).cloned().collect()
}

pub(super) fn call_ids(messages: &[Message]) -> HashSet<String> {
    messages.iter().flat_map(Message::calls).map(|call| call.id.clone()).collect()
}
