//! OpenAI's chat completions, and the many ways in which other servers speak them.

use runbus_protocol::types::{Map, Message, Role, Value};
use serde_json::json;

use super::chat_calls::Calls;
use super::wire::{self, Body, Decoder, Model, Progress, list, text};
use super::{Delta, Request};
use crate::error::Error;

const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// OpenRouter's signed reasoning.
const DETAILS_FIELD: &str = "reasoning_details";
/// A model may well say a piece this short twice and no more, as in "11" or "haha".
const MAX_DOUBLED_BYTES: usize = 4;

pub(super) fn body(request: &Request, model: Model<'_>, limit_field: &str) -> Body {
    let system = (!request.instructions.is_empty())
        .then(|| json!({"role": "system", "content": request.instructions}));
    let messages = request.messages.iter().map(|sent| message(sent, model));
    let tools = request.tools.iter().map(|tool| {
        let function = json!({"name": tool.name, "description": tool.description});
        let function =
            wire::with(function, "parameters", tool.parameters.clone().unwrap_or_default());
        wire::with(json!({"type": "function"}), "function", function)
    });
    let settings = json!({
        "model": model.name,
        "temperature": request.temperature,
        limit_field: request.max_output_tokens,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    let messages = wire::array(system.into_iter().chain(messages));
    Body { settings, messages: ("messages", messages), tools: wire::array(tools) }
}

fn message(message: &Message, model: Model<'_>) -> Value {
    match message.role {
        Role::Tool => {
            json!({"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text()})
        }
        Role::Assistant => assistant(message, &model.kept_with(message)),
        _ => {
            let text = |text: &str| json!({"type": "text", "text": text});
            let image = |url| json!({"type": "image_url", "image_url": {"url": url}});
            json!({"role": "user", "content": wire::user_content(message, text, image)})
        }
    }
}

fn assistant(message: &Message, kept: &Value) -> Value {
    let said = message.content.as_ref().map(|content| content.text());
    let mut written = json!({"role": "assistant", "content": said});
    let calls = message.calls().iter().enumerate().map(|(at, call)| {
        let function = json!({"name": call.function.name, "arguments": call.function.arguments});
        let mut call = json!({"id": call.id, "type": "function", "function": function});
        if let extra @ Value::Object(_) = &kept["calls"][at] {
            call["extra_content"] = extra.clone();
        }
        call
    });
    if !message.calls().is_empty() {
        written["tool_calls"] = calls.collect();
    }
    for field in REASONING_FIELDS.into_iter().chain([DETAILS_FIELD]) {
        if let Some(value) = kept.get(field) {
            written[field] = value.clone();
        }
    }
    written
}

#[derive(Default)]
pub(super) struct Reader {
    text: Streamed,
    reasoning: Streamed,
    /// A server that needs its reasoning back wants it under the name that it used.
    reasoning_field: Option<&'static str>,
    details: Vec<Value>,
    calls: Calls,
    is_finished: bool,
    /// Whether content came ahead of any `finish_reason`. Some servers put one on every chunk.
    trusts_finish_reason: bool,
}

/// Text that a last chunk may say again.
#[derive(Default)]
struct Streamed {
    so_far: String,
    pieces: usize,
}

/// Whether a chunk's content is new, or may repeat what came before it.
#[derive(Clone, Copy, PartialEq)]
enum Overlap {
    Continues,
    /// It comes with the `finish_reason` or later.
    MayRepeat,
    /// It is a `message`, and not a `delta`.
    Restates,
}

impl Streamed {
    /// What is new in `piece`.
    fn add(&mut self, piece: &str, overlap: Overlap) -> Option<String> {
        let is_clearly_repeated = self.pieces > 1 || self.so_far.len() > MAX_DOUBLED_BYTES;
        let new = match overlap {
            Overlap::Restates => piece.strip_prefix(&self.so_far)?,
            Overlap::MayRepeat if is_clearly_repeated => {
                piece.strip_prefix(&self.so_far).unwrap_or(piece)
            }
            _ => piece,
        };
        self.so_far += new;
        self.pieces += usize::from(!new.is_empty());
        (!new.is_empty()).then(|| new.to_owned())
    }
}

impl Reader {
    fn take_content(&mut self, content: &Value, overlap: Overlap, out: &mut Vec<Delta>) {
        let reasoning =
            REASONING_FIELDS.into_iter().find(|field| !text(&content[field]).is_empty());
        if let Some(field) = reasoning {
            self.reasoning_field = Some(field);
            out.extend(self.reasoning.add(text(&content[field]), overlap).map(Delta::Reasoning));
        }
        if overlap != Overlap::Restates || self.details.is_empty() {
            for detail in list(&content[DETAILS_FIELD]) {
                self.add_detail(detail);
            }
        }
        // Mistral's content is a list of parts.
        let parts = list(&content["content"]);
        for thought in parts.iter().flat_map(|part| list(&part["thinking"])) {
            out.extend(self.reasoning.add(text(&thought["text"]), overlap).map(Delta::Reasoning));
        }
        let said = [&content["content"], &content["refusal"]];
        let said: String =
            said.into_iter().chain(parts.iter().map(|part| &part["text"])).map(text).collect();
        out.extend(self.text.add(&said, overlap).map(Delta::Text));
        self.calls.take(list(&content["tool_calls"]), overlap != Overlap::Continues, out);
    }

    /// A signature holds only for its whole text, so the pieces of one detail are joined.
    fn add_detail(&mut self, detail: &Value) {
        let continues = |last: &&mut Value| {
            matches!(text(&detail["type"]), "reasoning.text" | "reasoning.summary")
                && ["type", "index"].iter().all(|key| last[key] == detail[key])
                && text(&last["signature"]).is_empty()
        };
        let Some(last) = self.details.last_mut().filter(continues) else {
            return self.details.push(detail.clone());
        };
        for (key, value) in detail.as_object().into_iter().flatten() {
            match (&**key, &mut last[key]) {
                ("text" | "summary", Value::String(so_far)) => *so_far += text(value),
                (_, held) if !value.is_null() => *held = value.clone(),
                _ => {}
            }
        }
    }
}

impl Decoder for Reader {
    fn take(&mut self, chunk: &Value, out: &mut Vec<Delta>) -> Result<Progress, Error> {
        let choice = &chunk["choices"][0];
        // Beyond these cases the reason is often wrong, so the calls alone say whether tools run.
        let reason = text(&choice["finish_reason"]).to_ascii_lowercase();
        self.is_finished |= !matches!(&*reason, "" | "null")
            || chunk["object"] == "chat.completion" && choice["delta"].is_null();
        let overlap = if self.is_finished { Overlap::MayRepeat } else { Overlap::Continues };
        let earlier = out.len();
        self.take_content(&choice["delta"], overlap, out);
        self.take_content(&choice["message"], Overlap::Restates, out);
        self.trusts_finish_reason |= !self.is_finished && out.len() > earlier;
        out.extend(wire::openai_usage(&chunk["usage"], "prompt_tokens", "completion_tokens"));
        match &*reason {
            "length" | "max_tokens" | "model_length" => out.push(Delta::CutOff),
            "content_filter" => return Err(wire::refused()),
            _ => {}
        }
        Ok(match (self.is_finished, self.trusts_finish_reason) {
            (false, _) => Progress::Going,
            (true, false) => Progress::MayBeWhole,
            (true, true) => Progress::Finished,
        })
    }

    fn kept(&mut self) -> Option<Value> {
        let mut kept = Map::new();
        let extras = self.calls.extras();
        if let Some(field) = self.reasoning_field {
            kept.insert(field.into(), self.reasoning.so_far.as_str().into());
        }
        if !self.details.is_empty() {
            kept.insert(DETAILS_FIELD.into(), std::mem::take(&mut self.details).into());
        }
        if extras.iter().any(Value::is_object) {
            kept.insert("calls".into(), extras.as_slice().into());
        }
        (!extras.is_empty() && !kept.is_empty()).then(|| kept.into())
    }
}
