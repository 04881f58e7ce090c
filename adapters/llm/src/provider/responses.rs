//! OpenAI's Responses, with nothing stored on the server: each request holds the whole
//! conversation.

use runbus_protocol::types::{Json, Map, Message, Role, Value};
use serde_json::json;

use super::finish::Finish;
use super::wire::{self, Body, Decoder, Model, Progress, list, text};
use super::{Delta, MAX_CALLS, Request};
use crate::arguments;

/// These models do not reason, and refuse a request that asks for their reasoning.
const PLAIN_MODELS: [&str; 3] = ["gpt-3", "gpt-4", "chatgpt"];
/// A reply may have several messages, such as a remark and then the answer. They become one.
const MESSAGE_BREAK: &str = "\n\n";

pub(super) fn body(request: &Request, model: Model<'_>) -> Body {
    let tools = request.tools.iter().map(|tool| {
        // Strict mode is the default here, and it refuses most schemas.
        let function = json!({
            "type": "function", "name": tool.name, "description": tool.description, "strict": false,
        });
        wire::with(function, "parameters", tool.parameters.clone().unwrap_or_default())
    });
    let reasons = !PLAIN_MODELS.iter().any(|family| model.name.starts_with(family));
    let settings = json!({
        "model": model.name,
        "instructions": Some(&request.instructions).filter(|text| !text.is_empty()),
        "tool_choice": request.forced_tool.as_ref().map(|name| json!({"type": "function", "name": name})),
        "temperature": request.temperature,
        "max_output_tokens": request.max_output_tokens,
        "include": reasons.then_some(["reasoning.encrypted_content"]),
        "store": false,
        "stream": true,
    });
    let input = wire::array(request.messages.iter().flat_map(|sent| items(sent, model)));
    Body { settings, messages: ("input", input), tools: wire::array(tools) }
}

/// The operator's `extra` members for chat completions, under the names that Responses has for them.
pub(super) fn from_chat_settings(extra: &Map) -> Map {
    let mut renamed = json!({});
    for (name, value) in extra {
        let place = match &**name {
            "reasoning_effort" => &mut renamed["reasoning"]["effort"],
            "verbosity" => &mut renamed["text"]["verbosity"],
            "max_tokens" | "max_completion_tokens" => &mut renamed["max_output_tokens"],
            "stream_options" | "seed" => continue,
            name => &mut renamed[name],
        };
        *place = value.clone();
    }
    serde_json::from_value(renamed).unwrap_or_default()
}

/// A reply's text as the messages that the model wrote, each with its phase.
fn messages(said: &str, kept: &Value) -> Vec<Value> {
    let message = |text: &str, phase: &Value| {
        let mut message = json!({"type": "message", "role": "assistant", "content": text});
        if phase.is_string() {
            message["phase"] = phase.clone();
        }
        message
    };
    let written: Vec<_> = list(kept).iter().filter(|kept| kept["phase"].is_string()).collect();
    let mut messages = Vec::new();
    let mut rest = said;
    for (at, kept) in written.iter().enumerate() {
        let bytes = kept["bytes"].as_u64().unwrap_or(0) as usize;
        let split = rest.split_at_checked(bytes).filter(|_| at + 1 < written.len());
        let Some((text, after)) = split else { break };
        // The text may have been edited since, and then its breaks are not known.
        let Some(after) = after.strip_prefix(MESSAGE_BREAK) else { break };
        messages.push(message(text, &kept["phase"]));
        rest = after;
    }
    if !rest.is_empty() {
        messages.push(message(rest, written.last().map_or(&Value::Null, |last| &last["phase"])));
    }
    messages
}

fn items(message: &Message, model: Model<'_>) -> Vec<Json> {
    let said = message.text();
    match message.role {
        Role::Tool => {
            let id = &message.tool_call_id;
            vec![json!({"type": "function_call_output", "call_id": id, "output": said}).into()]
        }
        Role::Assistant => {
            let kept = model.kept_with(message);
            let calls = message.calls().iter().map(|call| {
                json!({
                    "type": "function_call", "call_id": call.id,
                    "name": call.function.name, "arguments": call.function.arguments,
                })
            });
            let items = messages(&said, &kept).into_iter().chain(calls).map(Json::from);
            wire::with_kept(&kept, items.collect(), &["reasoning"])
        }
        _ => {
            let text = |text: &str| json!({"type": "input_text", "text": text});
            let image = |url| json!({"type": "input_image", "image_url": url, "detail": "auto"});
            let content = wire::user_content(message, text, image);
            vec![json!({"type": "message", "role": "user", "content": content}).into()]
        }
    }
}

/// Deltas are passed on as they come. The finished items then supply whatever never came as one.
#[derive(Default)]
pub(super) struct Reader {
    has_text: bool,
    /// Whether a message has begun after another.
    needs_break: bool,
    has_reasoning: bool,
    calls: Vec<Call>,
    finished_items: Vec<Value>,
    /// Reasoning items, and the phase and the length of each message. This is a stored format.
    kept: Vec<Value>,
    finish: Finish,
}

#[derive(Default)]
struct Call {
    /// What a delta may name it by: llama.cpp uses its `call_id`, and gives no `output_index`.
    ids: [String; 2],
    output_index: Option<u64>,
    arguments: String,
}

impl Reader {
    fn add_call(&mut self, item: &Value, output_index: Option<u64>, out: &mut Vec<Delta>) {
        // The reply fails once it has too many.
        if self.calls.len() <= MAX_CALLS {
            let id = text(&item["call_id"]).to_owned();
            let name = text(&item["name"]).to_owned();
            let ids = [text(&item["id"]).to_owned(), id.clone()];
            out.push(Delta::Call { index: self.calls.len(), id, name, arguments: String::new() });
            self.calls.push(Call { ids, output_index, arguments: String::new() });
        }
    }

    fn add_arguments(&mut self, chunk: &Value, out: &mut Vec<Delta>) {
        let id = text(&chunk["item_id"]);
        let output_index = chunk["output_index"].as_u64();
        let has_id = |call: &Call| !id.is_empty() && call.ids.iter().any(|own| own == id);
        let has_index = |call: &Call| output_index.is_none() || call.output_index == output_index;
        let named =
            self.calls.iter().rposition(has_id).or_else(|| self.calls.iter().rposition(has_index));
        if let Some(at) = named {
            self.calls[at].arguments += text(&chunk["delta"]);
            out.push(wire::more_arguments(at, text(&chunk["delta"])));
        }
    }

    fn complete(&mut self, response: &Value, out: &mut Vec<Delta>) {
        let finished = std::mem::take(&mut self.finished_items);
        let items =
            Some(list(&response["output"])).filter(|items| !items.is_empty()).unwrap_or(&finished);
        let mut messages = 0;
        let mut calls = 0;
        for item in items {
            let parts = list(&item["summary"]).iter().chain(list(&item["content"]));
            let said: String =
                parts.flat_map(|part| [text(&part["text"]), text(&part["refusal"])]).collect();
            match text(&item["type"]) {
                "message" if !said.is_empty() => {
                    if list(&item["content"]).iter().any(|part| part["type"] == "refusal") {
                        self.finish = Finish::Refused;
                    }
                    if item["phase"].is_string() {
                        self.kept.push(json!({"phase": item["phase"], "bytes": said.len()}));
                    }
                    if !self.has_text {
                        let lead = if messages > 0 { MESSAGE_BREAK } else { "" };
                        out.push(Delta::Text(format!("{lead}{said}")));
                    }
                    messages += 1;
                }
                "reasoning" => {
                    if !self.has_reasoning {
                        out.push(Delta::Reasoning(said));
                    }
                    // With neither, the server would look the item up, and it has stored nothing.
                    if !text(&item["encrypted_content"]).is_empty()
                        || !list(&item["content"]).is_empty()
                    {
                        self.kept.push(wire::kept_item(item.clone(), messages + calls));
                    }
                }
                "function_call" => {
                    self.complete_call(calls, item, out);
                    calls += 1;
                }
                _ => {}
            }
        }
        out.extend(wire::openai_usage(&response["usage"], "input_tokens", "output_tokens"));
    }

    fn complete_call(&mut self, at: usize, item: &Value, out: &mut Vec<Delta>) {
        if at == self.calls.len() {
            self.add_call(item, None, out);
        }
        let whole = arguments::as_text(&item["arguments"]);
        let rest = self.calls.get(at).and_then(|call| whole.strip_prefix(&call.arguments));
        let id = text(&item["call_id"]).into();
        let name = text(&item["name"]).into();
        out.extend(rest.map(|rest| Delta::Call { index: at, id, name, arguments: rest.into() }));
    }
}

impl Decoder for Reader {
    fn take(&mut self, chunk: &Value, out: &mut Vec<Delta>) -> Progress {
        let delta = text(&chunk["delta"]);
        let response = &chunk["response"];
        match text(&chunk["type"]).trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" if !delta.is_empty() => {
                if std::mem::take(&mut self.needs_break) {
                    out.push(Delta::Text(MESSAGE_BREAK.into()));
                }
                self.has_text = true;
                out.push(Delta::Text(delta.into()));
            }
            "reasoning_text.delta" | "reasoning_summary_text.delta" => {
                self.has_reasoning |= !delta.is_empty();
                out.push(Delta::Reasoning(delta.into()));
            }
            "reasoning_summary_part.added" if chunk["summary_index"].as_u64() > Some(0) => {
                out.push(Delta::Reasoning("\n\n".into()));
            }
            "output_item.added" if chunk["item"]["type"] == "function_call" => {
                self.add_call(&chunk["item"], chunk["output_index"].as_u64(), out);
            }
            "output_item.added" if chunk["item"]["type"] == "message" => {
                self.needs_break = self.has_text;
            }
            "function_call_arguments.delta" => self.add_arguments(chunk, out),
            "output_item.done" => self.finished_items.push(chunk["item"].clone()),
            ending @ ("completed" | "incomplete" | "cancelled") => {
                self.complete(response, out);
                let reason = response["incomplete_details"]["reason"].as_str();
                for reason in reason.into_iter().chain(response["status"].as_str()).chain([ending])
                {
                    self.finish.take(reason);
                }
                return Progress::Closed;
            }
            _ => {}
        }
        Progress::Going
    }

    fn finish(&self) -> &Finish {
        &self.finish
    }

    fn kept(&mut self) -> Option<Value> {
        (!self.kept.is_empty()).then(|| std::mem::take(&mut self.kept).into())
    }
}
