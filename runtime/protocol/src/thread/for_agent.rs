//! Preparing the history for the agent: it gets the ids that it gave, and a result for every call.
//!
//! Models refuse a call that has no result or only half its arguments, and would do so on every
//! later turn. Clients do not get these changes, so their copy stays the same as the stored thread.

use foldhash::HashSet;

use crate::event::ids;
use crate::input::RunInput;
use crate::json::{self, Object};
use crate::types::Message;

const CUT_OFF: &str = "This call was cut off and has no result. It may not have taken effect.";

pub(super) fn restore_history(input: &mut RunInput, cut_off_calls: &[String]) {
    let sent = input.get("messages").unwrap_or("[]");
    if cut_off_calls.is_empty() && !json::contains(sent, ids::SEPARATOR) {
        return;
    }
    let cut_off: HashSet<&str> = cut_off_calls.iter().map(String::as_str).collect();
    let sent: Vec<Object<'_>> = json::objects(Some(sent)).collect();
    let answered: HashSet<_> =
        sent.iter().filter_map(|message| message.text("toolCallId")).collect();
    let mut messages = Vec::new();
    let mut added_results = Vec::new();
    for message in &sent {
        // Results go straight after their calls, and the real ones come before those that the hub
        // adds.
        if !matches!(message.text("role").as_deref(), Some("tool" | "activity")) {
            messages.append(&mut added_results);
        }
        let mut calls = Vec::new();
        for call in json::objects(message.get("toolCalls")) {
            let id = call.text("id").unwrap_or_default().into_owned();
            let is_cut_off = cut_off.contains(&*id);
            if is_cut_off && !answered.contains(&*id) {
                let result =
                    Message::tool(ids::cut_off_result_id(&id), ids::split_call_id(&id).0, CUT_OFF);
                added_results.push(json::encode(&result));
            }
            let call = if is_cut_off { with_whole_arguments(call) } else { call };
            calls.push(with_agents_call_id(call, "id").to_json());
        }
        let mut message =
            with_agents_call_id(with_agents_message_id(message.clone()), "toolCallId");
        if !calls.is_empty() {
            message.set("toolCalls", json::array(calls));
        }
        messages.push(message.to_json());
    }
    messages.append(&mut added_results);
    input.set_json("messages", json::array(messages));
}

/// Replaces incomplete arguments with `{}`. Closing half a value would invent another, such as 40
/// for 4000.
fn with_whole_arguments(call: Object<'_>) -> Object<'_> {
    let function = Object::parse(call.get("function").unwrap_or("{}")).unwrap_or_default();
    if function.text("arguments").is_some_and(|arguments| json::is_whole(&arguments)) {
        return call;
    }
    let function = function.with_text("arguments", "{}").to_json();
    call.with("function", function)
}

fn with_agents_call_id<'o>(object: Object<'o>, field: &'static str) -> Object<'o> {
    let id = object.text(field).unwrap_or_default().into_owned();
    match ids::split_call_id(&id) {
        (agents_id, 2..) => object.with_text(field, agents_id),
        _ => object,
    }
}

fn with_agents_message_id(message: Object<'_>) -> Object<'_> {
    let id = message.text("id").unwrap_or_default().into_owned();
    match ids::split_message_id(&id) {
        Some((agents_id, _)) => message.with_text("id", agents_id),
        None => message,
    }
}
