//! Rebuilding a whole history from a client that sends only its own side: user messages and tool
//! results.
//!
//! Models refuse a result that lacks its call and a call that lacks its result, so the history must
//! have neither.

use foldhash::{HashMap, HashSet};

use crate::types::{Message, Role, ToolCall};

const NOT_RUN: &str = "Error: this call was not run";

/// Adds the new messages in `sent` to `held`. Every call gets a result, unless it is
/// `awaiting_approval`.
pub(super) fn restore(
    held: Vec<Message>,
    sent: Vec<Message>,
    awaiting_approval: &HashSet<String>,
) -> Vec<Message> {
    let known: HashSet<String> = held.iter().map(|message| message.id.clone()).collect();
    // This maps each call's id to the call, and to how many of its results the client may send
    // again.
    let mut calls: HashMap<String, (ToolCall, usize)> = HashMap::default();
    let answered: HashSet<String> =
        held.iter().filter_map(|message| message.tool_call_id.clone()).collect();
    for message in &held {
        for call in message.calls() {
            calls.entry(call.id.clone()).or_insert_with(|| (call.clone(), 0));
        }
        let call_id = message.tool_call_id.as_ref().filter(|id| message.id != not_run_id(id));
        if let Some((_, results)) = call_id.and_then(|id| calls.get_mut(id)) {
            *results += 1;
        }
    }

    let mut first_results = HashMap::default();
    let mut added = Vec::new();
    let mut times_sent: HashMap<String, usize> = HashMap::default();
    for message in sent {
        let Some(call_id) = message.tool_call_id.clone() else {
            if !known.contains(&message.id) {
                added.push(message);
            }
            continue;
        };
        let Some((call, results)) = calls.get(&call_id) else { continue };
        let nth = times_sent.entry(call_id.clone()).and_modify(|nth| *nth += 1).or_insert(1);
        if *nth == 1 && !answered.contains(&call_id) {
            first_results.insert(call_id, message);
        } else if *nth > *results {
            // The agent reused this call id, and the thread has only one call under it. The extra
            // result gets a copy of that call.
            let caller = Message::new(format!("{}-call", message.id), Role::Assistant);
            added.extend([caller.with_tool_calls(vec![call.clone()]), message]);
        }
    }

    let mut whole = Vec::new();
    let mut new_results = Vec::new();
    for message in held {
        // Results go straight after their calls, and the stored results come before the new ones.
        if message.role != Role::Tool {
            whole.append(&mut new_results);
        }
        let unanswered = message.calls().iter().filter(|call| !answered.contains(&call.id));
        for call in unanswered {
            if let Some(result) = first_results.remove(&call.id) {
                new_results.push(result);
            } else if !awaiting_approval.contains(&call.id) {
                new_results.push(Message::tool(not_run_id(&call.id), &call.id, NOT_RUN));
            }
        }
        whole.push(message);
    }
    [whole, new_results, added].into_iter().flatten().collect()
}

fn not_run_id(call_id: &str) -> String {
    format!("{call_id}-not-run")
}
