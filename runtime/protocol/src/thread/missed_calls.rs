//! Completing the calls of which a client has missed the end. The official client misses it when
//! its Stop button hangs up.
//!
//! The run goes on in the hub, so the stored thread has the rest. Without it, the client would send
//! half a call on every later turn, and models would refuse each one.

use foldhash::{HashMap, HashSet};

use crate::json;
use crate::types::{Message, Role, ToolCall};

#[derive(Default)]
pub(super) struct Missed {
    /// Whether the thread had anything to add.
    pub has_added: bool,
    /// The calls that came with half their arguments, and have no result in the thread either.
    pub cut_off_calls: Vec<String>,
}

/// Gives the unanswered calls in the earlier turns of `sent` the arguments and results that `held`
/// has.
pub(super) fn complete(sent: &mut Vec<Message>, held: &[Message]) -> Missed {
    let mut missed = Missed::default();
    let unanswered: HashSet<String> = unanswered_in_earlier_turns(sent).map(Into::into).collect();
    if unanswered.is_empty() {
        return missed;
    }
    let held_calls: HashMap<&str, &ToolCall> =
        held.iter().flat_map(Message::calls).map(|call| (&*call.id, call)).collect();
    let held_results: HashMap<&str, &Message> =
        held.iter().filter_map(|held| Some((held.tool_call_id.as_deref()?, held))).collect();
    for mut message in std::mem::take(sent) {
        let mut results = Vec::new();
        let calls = message.tool_calls.iter_mut().flatten();
        for call in calls.filter(|call| unanswered.contains(&call.id)) {
            let whole = held_calls.get(&*call.id).filter(|held| is_start_of(call, held));
            match whole.and(held_results.get(&*call.id)).zip(whole) {
                Some((&result, whole)) => {
                    call.clone_from(whole);
                    results.push(result.clone());
                    missed.has_added = true;
                }
                None if is_half(call, whole.copied()) => missed.cut_off_calls.push(call.id.clone()),
                None => {}
            }
        }
        sent.push(message);
        sent.append(&mut results);
    }
    missed
}

/// The ids of the calls that have no result, though the user has spoken since.
pub(super) fn unanswered_in_earlier_turns(messages: &[Message]) -> impl Iterator<Item = &str> {
    let turn = messages.iter().rposition(|message| message.role == Role::User).unwrap_or(0);
    let answered: HashSet<&str> =
        messages.iter().filter_map(|message| message.tool_call_id.as_deref()).collect();
    let calls = messages[..turn].iter().flat_map(Message::calls);
    calls.map(|call| &*call.id).filter(move |id| !answered.contains(id))
}

fn is_start_of(sent: &ToolCall, held: &ToolCall) -> bool {
    sent.function.name == held.function.name
        && held.function.arguments.starts_with(&sent.function.arguments)
}

/// Whether the call's arguments are cut off. Empty arguments are not, since some agents send none
/// for a tool that takes none.
fn is_half(sent: &ToolCall, held: Option<&ToolCall>) -> bool {
    let arguments = &held.unwrap_or(sent).function.arguments;
    !arguments.is_empty() && !json::is_whole(&sent.function.arguments)
}
