//! OpenAI's Responses, with nothing stored on the server: each request holds the whole
//! conversation.

use runbus_protocol::types::{Json, Message, Role, Value};
use serde_json::json;

use super::wire::{self, Body, Decoder, Model, Progress, list, text};
use super::{Delta, MAX_CALLS, Request};
use crate::arguments;
use crate::error::Error;

/// These models do not reason, and refuse a request that asks for their reasoning.
const PLAIN_MODELS: [&str; 3] = ["gpt-3", "gpt-4", "chatgpt"];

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
        "temperature": request.temperature,
        "max_output_tokens": request.max_output_tokens,
        "include": reasons.then_some(["reasoning.encrypted_content"]),
        "store": false,
        "stream": true,
    });
    let input = wire::array(request.messages.iter().flat_map(|sent| items(sent, model)));
    Body { settings, messages: ("input", input), tools: wire::array(tools) }
}

fn items(message: &Message, model: Model<'_>) -> Vec<Json> {
    let said = message.text();
    match message.role {
        Role::Tool => {
            let id = &message.tool_call_id;
            vec![json!({"type": "function_call_output", "call_id": id, "output": said}).into()]
        }
        Role::Assistant => {
            let said = (!said.is_empty())
                .then(|| json!({"type": "message", "role": "assistant", "content": said}));
            let calls = message.calls().iter().map(|call| {
                json!({
                    "type": "function_call", "call_id": call.id,
                    "name": call.function.name, "arguments": call.function.arguments,
                })
            });
            model.with_kept(
                message,
                said.into_iter().chain(calls).map(Json::from).collect(),
                &["reasoning"],
            )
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
    has_reasoning: bool,
    calls: Vec<Call>,
    finished_items: Vec<Value>,
    kept: Vec<Value>,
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
        let mut has_text = false;
        let mut calls = 0;
        for item in items {
            let parts = list(&item["summary"]).iter().chain(list(&item["content"]));
            let said: String =
                parts.flat_map(|part| [text(&part["text"]), text(&part["refusal"])]).collect();
            match text(&item["type"]) {
                "message" => {
                    has_text |= !said.is_empty();
                    if !self.has_text {
                        out.push(Delta::Text(said));
                    }
                }
                "reasoning" => {
                    if !self.has_reasoning {
                        out.push(Delta::Reasoning(said));
                    }
                    // With neither, the server would look the item up, and it has stored nothing.
                    if !text(&item["encrypted_content"]).is_empty()
                        || !list(&item["content"]).is_empty()
                    {
                        self.kept.push(wire::kept_item(item.clone(), has_text, calls));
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
    fn take(&mut self, chunk: &Value, out: &mut Vec<Delta>) -> Result<Progress, Error> {
        let delta = text(&chunk["delta"]);
        let response = &chunk["response"];
        match text(&chunk["type"]).trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                self.has_text |= !delta.is_empty();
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
            "function_call_arguments.delta" => self.add_arguments(chunk, out),
            "output_item.done" => self.finished_items.push(chunk["item"].clone()),
            ending @ ("completed" | "incomplete") => {
                self.complete(response, out);
                if response["incomplete_details"]["reason"] == "content_filter" {
                    return Err(wire::refused());
                }
                if ending == "incomplete" || response["status"] == "incomplete" {
                    out.push(Delta::CutOff);
                }
                return Ok(Progress::Closed);
            }
            _ => {}
        }
        Ok(Progress::Going)
    }

    fn kept(&mut self) -> Option<Value> {
        let is_needed = !self.calls.is_empty() && !self.kept.is_empty();
        if is_needed { Some(std::mem::take(&mut self.kept).into()) } else { None }
    }
}
