//! Making a whole history of a client's own side of it. Models refuse a result that lacks its call,
//! and a call that lacks its result.

use foldhash::{HashMap, HashSet};

use crate::types::{Message, Role, ToolCall};

const NOT_RUN: &str = "Error: this call was not run";

/// `held`, with what is new in `sent`. Each call gets a result, unless it is `awaiting_approval`.
pub(super) fn restore(
    held: Vec<Message>,
    sent: Vec<Message>,
    awaiting_approval: &HashSet<String>,
) -> Vec<Message> {
    let known: HashSet<String> = held.iter().map(|message| message.id.clone()).collect();
    let mut calls: HashMap<String, (ToolCall, usize)> = HashMap::default();
    for message in &held {
        for call in message.calls() {
            calls.entry(call.id.clone()).or_insert_with(|| (call.clone(), 0));
        }
        if let Some((_, results)) = message.tool_call_id.as_ref().and_then(|id| calls.get_mut(id)) {
            *results += 1;
        }
    }

    let (mut first_results, mut added) = (HashMap::default(), Vec::new());
    let mut times_sent: HashMap<String, usize> = HashMap::default();
    for message in sent {
        let Some(call_id) = message.tool_call_id.clone() else {
            added.extend(Some(message).filter(|message| !known.contains(&message.id)));
            continue;
        };
        let Some((call, results)) = calls.get(&call_id) else { continue };
        let nth = times_sent.entry(call_id.clone()).and_modify(|nth| *nth += 1).or_insert(1);
        if *nth > *results && *nth == 1 {
            first_results.insert(call_id, message);
        } else if *nth > *results {
            // The agent has used the id again, and the thread holds both calls as one.
            let caller = Message::new(format!("{}-call", message.id), Role::Assistant);
            added.extend([caller.with_tool_calls(vec![call.clone()]), message]);
        }
    }

    let (mut whole, mut owed) = (Vec::new(), Vec::new());
    for message in held {
        // Results stand right behind their calls, and those that are held come first.
        if message.role != Role::Tool {
            whole.append(&mut owed);
        }
        let unanswered = message.calls().iter().filter(|call| calls[&call.id].1 == 0);
        owed.extend(unanswered.filter_map(|call| {
            let not_run = || Message::tool(format!("{}-not-run", call.id), &call.id, NOT_RUN);
            (first_results.remove(&call.id))
                .or_else(|| (!awaiting_approval.contains(&call.id)).then(not_run))
        }));
        whole.push(message);
    }
    [whole, owed, added].into_iter().flatten().collect()
}
