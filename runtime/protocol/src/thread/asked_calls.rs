//! Making sure that an end user's approval runs the call that the agent asked about.
//!
//! An agent with no memory reads that call from the history, which the user could have written.

use foldhash::{HashMap, HashSet};

use super::questions::Questions;
use crate::event::ids;
use crate::types::{Message, Role, ToolCall};

/// Returns `sent` with exactly one copy of each call that waits for an answer, as it was when the
/// agent asked.
pub(super) fn with_calls_as_asked(mut sent: Vec<Message>, questions: &Questions) -> Vec<Message> {
    let mut unplaced: HashMap<&str, &ToolCall> =
        questions.calls().map(|call| (&*call.id, call)).collect();
    let asked_ids: HashSet<&str> = unplaced.keys().copied().collect();
    let agents_ids: HashSet<&str> = asked_ids.iter().map(|id| ids::split_call_id(id).0).collect();
    // Renamed calls reach the agent under one id. Of those, only finished calls may come before the
    // one that it asked about, or it might run the wrong one.
    let mut placed_agents_ids = HashSet::default();
    let mut later_results = HashSet::default();
    for message in sent.iter_mut().rev() {
        later_results.extend(message.tool_call_id.clone());
        let Some(calls) = &mut message.tool_calls else { continue };
        let mut placed_here = Vec::new();
        calls.retain_mut(|call| {
            let agents_id = ids::split_call_id(&call.id).0.to_owned();
            if let Some(asked) = unplaced.remove(&*call.id) {
                call.clone_from(asked);
                placed_here.push(agents_id);
                return true;
            }
            let is_over =
                placed_agents_ids.contains(&agents_id) && later_results.contains(&call.id);
            !agents_ids.contains(&*agents_id) || (is_over && !asked_ids.contains(&*call.id))
        });
        placed_agents_ids.extend(placed_here);
    }
    for holder in &questions.call_messages {
        let missing = holder.calls().iter().filter(|call| unplaced.contains_key(&*call.id));
        let missing: Vec<ToolCall> = missing.cloned().collect();
        match sent
            .iter_mut()
            .rfind(|message| message.id == holder.id && message.role == Role::Assistant)
        {
            _ if missing.is_empty() => {}
            Some(message) => message.tool_calls.get_or_insert_default().extend(missing),
            None => sent.push(holder.clone().with_tool_calls(missing)),
        }
    }
    sent
}
