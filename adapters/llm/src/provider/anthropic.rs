//! Anthropic's Messages.

use runbus_protocol::types::{Json, Map, Message, Role, TokenUsage, Value};
use serde_json::json;

use super::finish::Finish;
use super::wire::{self, Body, Decoder, Model, Progress, text};
use super::{Delta, Request};
use crate::declaration::plain_letters;
use crate::image;

pub(super) const VERSION: &str = "2023-06-01";
/// The API demands a limit. Claude's thinking counts toward it, and every Claude takes this much.
const CLAUDE_MAX_TOKENS: u32 = 32_000;
/// Other models may have a window that is no larger than Claude's limit.
const OTHER_MAX_TOKENS: u32 = 8192;
const THINKING_TYPES: [&str; 2] = ["thinking", "redacted_thinking"];

/// `cache_control` marks where a beginning of the request ends that is to be cached.
pub(super) fn body(request: &Request, model: Model<'_>, cache_control: Option<&Value>) -> Body {
    let tools = request.tools.iter().map(|tool| {
        let declared = json!({"name": tool.name, "description": tool.description});
        wire::with(declared, "input_schema", tool.parameters.clone().unwrap_or_default())
    });
    let is_claude = model.name.to_lowercase().contains("claude");
    let default_limit = if is_claude { CLAUDE_MAX_TOKENS } else { OTHER_MAX_TOKENS };
    let settings = json!({
        "model": model.name,
        "system": system(request, cache_control),
        "tool_choice": request.forced_tool.as_ref().map(|name| json!({"type": "tool", "name": name})),
        "temperature": request.temperature,
        "max_tokens": request.max_output_tokens.unwrap_or(default_limit),
        "cache_control": cache_control,
        "stream": true,
    });
    let messages = messages(request, model, cache_control);
    Body { settings, messages: ("messages", messages), tools: wire::array(tools) }
}

/// The standing instructions are cached by themselves, with the tools, for all threads to share.
fn system(request: &Request, cache_control: Option<&Value>) -> Option<Value> {
    let instructions = Some(&*request.instructions).filter(|text| !text.is_empty())?;
    let standing_bytes = request.reuse.as_ref().map_or(0, |reuse| reuse.instruction_bytes);
    let Some(mark) = cache_control.filter(|_| standing_bytes > 0) else {
        return Some(instructions.into());
    };
    let (standing, context) = instructions.split_at(standing_bytes);
    let mut blocks = vec![json!({"type": "text", "text": standing, "cache_control": mark})];
    if !context.is_empty() {
        blocks.push(json!({"type": "text", "text": context}));
    }
    Some(blocks.into())
}

/// What is ahead of the state is cached by itself, for when the state has changed.
fn messages(request: &Request, model: Model<'_>, cache_control: Option<&Value>) -> Json {
    let before_state = request.reuse.as_ref().and_then(|reuse| reuse.messages_before_state);
    let numbered: Vec<_> = (1..).zip(&request.messages).collect();
    // Results are the user's, and all those of one reply must be in one message.
    let is_model = |message: &Message| message.role == Role::Assistant;
    let groups = numbered.chunk_by(|(_, one), (_, next)| is_model(one) == is_model(next));
    wire::array(groups.map(|group| {
        let content = group.iter().flat_map(|&(count, message)| {
            let mut blocks = blocks(message, model);
            if let Some(mark) = cache_control.filter(|_| before_state == Some(count))
                && let Some(last) = blocks.iter_mut().rfind(|block| !is_thinking(block))
            {
                last.set_member("cache_control", mark.clone());
            }
            blocks
        });
        let role = if is_model(group[0].1) { "assistant" } else { "user" };
        wire::with(json!({"role": role}), "content", wire::array(content))
    }))
}

fn is_thinking(block: &Json) -> bool {
    block.member("type").is_some_and(|kind| THINKING_TYPES.contains(&text(&kind)))
}

fn plain_id(id: &str) -> String {
    plain_letters(id).collect()
}

fn blocks(message: &Message, model: Model<'_>) -> Vec<Json> {
    let said = message.text();
    let text_block = |text: &str| json!({"type": "text", "text": text});
    match message.role {
        Role::Tool => vec![
            json!({
                "type": "tool_result",
                "tool_use_id": message.tool_call_id.as_deref().map(plain_id),
                "content": said,
                "is_error": message.error.is_some(),
            })
            .into(),
        ],
        Role::Assistant => {
            let said = (!said.trim().is_empty()).then(|| text_block(&said).into());
            let calls = message.calls().iter().map(|call| {
                let input =
                    serde_json::from_str(&call.function.arguments).ok().filter(Json::is_object);
                let id = plain_id(&call.id);
                let name = &call.function.name;
                let block = json!({"type": "tool_use", "id": id, "name": name});
                wire::with(block, "input", input.unwrap_or_else(|| json!({}).into()))
            });
            let blocks = said.into_iter().chain(calls).collect();
            wire::with_kept(&model.kept_with(message), blocks, &THINKING_TYPES)
        }
        _ => match wire::user_content(message, text_block, image_block) {
            Value::Array(blocks) => blocks.into_iter().map(Json::from).collect(),
            _ => vec![text_block(&said).into()],
        },
    }
}

fn image_block(url: String) -> Value {
    let source = match image::in_data_url(&url) {
        Some((media_type, data)) => {
            json!({"type": "base64", "media_type": media_type, "data": data})
        }
        None => json!({"type": "url", "url": url}),
    };
    json!({"type": "image", "source": source})
}

#[derive(Default)]
pub(super) struct Reader {
    has_text: bool,
    /// The block's index of each call.
    calls: Vec<Option<u64>>,
    /// The thinking blocks, which must go back unchanged.
    kept: Vec<Value>,
    /// The newest of each count, since a chunk may have only some.
    counts: Map,
    thinking_tokens: Option<u64>,
    finish: Finish,
}

impl Reader {
    fn start_block(&mut self, block: &Value, index: Option<u64>, out: &mut Vec<Delta>) {
        let kind = text(&block["type"]);
        if THINKING_TYPES.contains(&kind) {
            out.push(Delta::Reasoning(text(&block["thinking"]).into()));
            let ahead = usize::from(self.has_text) + self.calls.len();
            self.kept.push(wire::kept_item(block.clone(), ahead));
        } else if kind == "tool_use" {
            // The input is `{}` here and follows as deltas, except from some proxies.
            let input = block["input"].as_object().filter(|input| !input.is_empty());
            out.push(Delta::Call {
                index: self.calls.len(),
                id: text(&block["id"]).into(),
                name: text(&block["name"]).into(),
                arguments: input.map(|input| json!(input).to_string()).unwrap_or_default(),
            });
            self.calls.push(index);
        } else {
            self.add_text(text(&block["text"]), out);
        }
    }

    fn continue_block(&mut self, delta: &Value, index: Option<u64>, out: &mut Vec<Delta>) {
        self.add_text(text(&delta["text"]), out);
        out.extend(delta["thinking"].as_str().map(|more| Delta::Reasoning(more.into())));
        for field in ["thinking", "signature"] {
            if let (Some(more), Some(kept)) = (delta[field].as_str(), self.kept.last_mut()) {
                match &mut kept["item"][field] {
                    Value::String(so_far) => *so_far += more,
                    unset => *unset = more.into(),
                }
            }
        }
        if let Some(more) = delta["partial_json"].as_str() {
            let call = self.calls.iter().rposition(|call| index.is_none() || *call == index);
            out.extend(call.map(|at| wire::more_arguments(at, more)));
        }
    }

    fn add_text(&mut self, said: &str, out: &mut Vec<Delta>) {
        self.has_text |= !said.trim().is_empty();
        if !said.is_empty() {
            out.push(Delta::Text(said.into()));
        }
    }

    fn take_usage(&mut self, counts: &Value, out: &mut Vec<Delta>) {
        let thinking_tokens = counts["output_tokens_details"]["thinking_tokens"].as_u64();
        self.thinking_tokens = thinking_tokens.or(self.thinking_tokens);
        let Some(counts) = counts.as_object() else { return };
        self.counts.extend(counts.clone().into_iter().filter(|(_, count)| count.is_u64()));
        let count = |name: &str| self.counts.get(name)?.as_u64();
        let mut usage = TokenUsage::new();
        usage.cached_input_tokens = count("cache_read_input_tokens");
        usage.cache_write_input_tokens = count("cache_creation_input_tokens");
        // Anthropic counts what is cached beside the input, and AG-UI as a part of it.
        let cached = usage.cached_input_tokens.into_iter().chain(usage.cache_write_input_tokens);
        usage.input_tokens =
            count("input_tokens").map(|input| cached.fold(input, u64::saturating_add));
        usage.output_tokens = count("output_tokens");
        usage.reasoning_tokens = self.thinking_tokens;
        out.push(Delta::Usage(usage));
    }
}

impl Decoder for Reader {
    fn take(&mut self, chunk: &Value, out: &mut Vec<Delta>) -> Progress {
        let index = chunk["index"].as_u64();
        match text(&chunk["type"]) {
            "message_start" => self.take_usage(&chunk["message"]["usage"], out),
            "content_block_start" => self.start_block(&chunk["content_block"], index, out),
            "content_block_delta" => self.continue_block(&chunk["delta"], index, out),
            "message_delta" => {
                self.take_usage(&chunk["usage"], out);
                let reason = text(&chunk["delta"]["stop_reason"]);
                if !reason.is_empty() {
                    self.finish.take(reason);
                    return Progress::Finished;
                }
            }
            "message_stop" => return Progress::Closed,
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
