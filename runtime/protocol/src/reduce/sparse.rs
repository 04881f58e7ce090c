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
    // Each call, and how many results it has that the client can send again.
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

    let (mut first_results, mut added) = (HashMap::default(), Vec::new());
    let mut times_sent: HashMap<String, usize> = HashMap::default();
    for message in sent {
        let Some(call_id) = message.tool_call_id.clone() else {
            added.extend(Some(message).filter(|message| !known.contains(&message.id)));
            continue;
        };
        let Some((call, results)) = calls.get(&call_id) else { continue };
        let nth = times_sent.entry(call_id.clone()).and_modify(|nth| *nth += 1).or_insert(1);
        if *nth == 1 && !answered.contains(&call_id) {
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
        let unanswered = message.calls().iter().filter(|call| !answered.contains(&call.id));
        owed.extend(unanswered.filter_map(|call| {
            let not_run = || Message::tool(not_run_id(&call.id), &call.id, NOT_RUN);
            (first_results.remove(&call.id))
                .or_else(|| (!awaiting_approval.contains(&call.id)).then(not_run))
        }));
        whole.push(message);
    }
    [whole, owed, added].into_iter().flatten().collect()
}

fn not_run_id(call_id: &str) -> String {
    format!("{call_id}-not-run")
}
