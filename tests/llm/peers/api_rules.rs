//! The rules that OpenAI and Anthropic publish for every request, whatever the model.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use runbus::llm::Api;
use serde_json::Value;

use super::Request;

type Verdict = Result<(), &'static str>;

pub fn check(request: &Request) -> Verdict {
    check_tools(&request.body)?;
    check_calls(request)?;
    if request.api() == Api::Anthropic {
        check_messages(request)?;
    }
    Ok(())
}

fn ensure(holds: bool, complaint: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(complaint) }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `value` and all that it holds.
fn within(value: &Value) -> Vec<&Value> {
    let members = value.as_object().into_iter().flat_map(|object| object.values());
    [value].into_iter().chain(members.chain(list(value)).flat_map(within)).collect()
}

fn is_plain(name: &Value) -> bool {
    let is_allowed = |letter: u8| letter.is_ascii_alphanumeric() || b"-_".contains(&letter);
    name.as_str().is_some_and(|name| (1..=64).contains(&name.len()) && name.bytes().all(is_allowed))
}

fn check_tools(body: &Value) -> Verdict {
    let mut names = HashSet::new();
    for tool in list(&body["tools"]) {
        let tool = tool.get("function").unwrap_or(tool);
        let schema = tool.get("input_schema").unwrap_or(&tool["parameters"]);
        ensure(is_plain(&tool["name"]), "a tool's name does not match the pattern")?;
        ensure(names.insert(tool["name"].to_string()), "tool names must be unique")?;
        let is_combined = ["anyOf", "oneOf", "allOf", "enum", "not"].map(|key| schema.get(key));
        ensure(
            schema["type"] == "object" && is_combined.iter().all(Option::is_none),
            "a schema must be of the type object, with no oneOf, allOf or anyOf at the top level",
        )?;
        let lacks_items = |part: &&Value| part["type"] == "array" && part.get("items").is_none();
        ensure(!within(schema).iter().any(lacks_items), "array schema missing items")?;
    }
    ensure(body.get("tool_choice").is_none() || !names.is_empty(), "tool_choice needs tools")
}

fn check_calls(request: &Request) -> Verdict {
    let mut called = Vec::new();
    let mut answered = Vec::new();
    for part in request.messages().iter().flat_map(within) {
        match part["type"].as_str().or(part["role"].as_str()).unwrap_or_default() {
            "function" | "tool_use" => called.push(&part["id"]),
            "function_call" => called.push(&part["call_id"]),
            "tool" => answered.push(&part["tool_call_id"]),
            "tool_result" => answered.push(&part["tool_use_id"]),
            "function_call_output" => answered.push(&part["call_id"]),
            _ => {}
        }
    }
    let ids: HashSet<_> = called.iter().filter_map(|id| id.as_str()).collect();
    ensure(called == answered, "each call must be followed by its result")?;
    ensure(ids.len() == called.len(), "call ids must be unique")?;
    ensure(ids.iter().all(|id| (1..=40).contains(&id.len())), "a call's id has a wrong length")
}

fn check_messages(request: &Request) -> Verdict {
    let ends = [request.messages().first(), request.messages().last()];
    let are_users = ends.iter().all(|end| end.is_some_and(|end| end["role"] == "user"));
    ensure(are_users, "the conversation must begin and end with a user message")?;
    ensure(request.body["max_tokens"].is_u64(), "max_tokens: Field required")?;
    let marked = within(&request.body).into_iter().filter(|it| it.get("cache_control").is_some());
    ensure(marked.count() <= 4, "a maximum of 4 blocks may be marked for the cache")?;
    let blocks = request.messages().iter().flat_map(|message| list(&message["content"]));
    for block in blocks.chain(list(&request.body["system"])) {
        match block["type"].as_str().unwrap() {
            "text" => {
                ensure(block["text"].as_str().unwrap().trim() != "", "text must not be blank")?
            }
            "tool_use" => ensure(is_plain(&block["id"]), "id does not match the pattern")?,
            "thinking" => {
                ensure(block.get("cache_control").is_none(), "thinking cannot be marked")?
            }
            "image" if block["source"]["type"] == "base64" => check_image(&block["source"])?,
            _ => {}
        }
    }
    Ok(())
}

fn check_image(source: &Value) -> Verdict {
    let media_type = source["media_type"].as_str().unwrap();
    let is_taken = ["image/jpeg", "image/png", "image/gif", "image/webp"].contains(&media_type);
    ensure(is_taken, "media_type: Input should be one of four")?;
    let bytes =
        BASE64_STANDARD.decode(source["data"].as_str().unwrap()).or(Err("invalid base64"))?;
    ensure(
        bytes.starts_with(&[0xff, 0xd8, 0xff]) == (media_type == "image/jpeg"),
        "Image does not match the provided media type",
    )
}
