//! OpenAI's chat completions, and the many ways in which other servers speak them.

use runbus_protocol::types::{Map, Message, Role, Value};
use serde_json::json;

use super::adjustments::{Adjustment, Adjustments};
use super::chat_calls::Calls;
use super::finish::Finish;
use super::wire::{self, Body, Decoder, Model, Progress, list, text};
use super::{Delta, Request};

const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// OpenRouter's signed reasoning.
const DETAILS_FIELD: &str = "reasoning_details";
/// Gemini takes this in place of the signature of a call that it did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";
/// A model may well say a piece this short twice and no more, as in "11" or "haha".
const MAX_DOUBLED_BYTES: usize = 4;

pub(super) fn body(request: &Request, model: Model<'_>, adjustments: &Adjustments) -> Body {
    let system = (!request.instructions.is_empty())
        .then(|| json!({"role": "system", "content": request.instructions}));
    let messages = request.messages.iter().enumerate().flat_map(|(at, sent)| {
        let follows_result = at > 0 && request.messages[at - 1].role == Role::Tool;
        let needs_reply = follows_result
            && sent.role == Role::User
            && adjustments.has(Adjustment::ReplyToResults);
        let reply = needs_reply.then(|| json!({"role": "assistant", "content": "…"}));
        reply.into_iter().chain([message(sent, model, adjustments)])
    });
    let tools = request.tools.iter().map(|tool| {
        let function = json!({"name": tool.name, "description": tool.description});
        let function =
            wire::with(function, "parameters", tool.parameters.clone().unwrap_or_default());
        wire::with(json!({"type": "function"}), "function", function)
    });
    // OpenAI's reasoning models refuse `max_tokens`, and Ollama knows nothing else.
    let is_renamed = adjustments.has(Adjustment::UseMaxCompletionTokens);
    let limit_field = if is_renamed { "max_completion_tokens" } else { "max_tokens" };
    let forced = |name| json!({"type": "function", "function": {"name": name}});
    let settings = json!({
        "model": model.name,
        "tool_choice": request.forced_tool.as_ref().map(forced),
        "temperature": request.temperature,
        limit_field: request.max_output_tokens,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    let messages = wire::array(system.into_iter().chain(messages));
    Body { settings, messages: ("messages", messages), tools: wire::array(tools) }
}

fn message(message: &Message, model: Model<'_>, adjustments: &Adjustments) -> Value {
    match message.role {
        Role::Tool => {
            json!({"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text()})
        }
        Role::Assistant => assistant(message, &model.kept_with(message), adjustments),
        _ => {
            let text = |text: &str| json!({"type": "text", "text": text});
            let image = |url| json!({"type": "image_url", "image_url": {"url": url}});
            json!({"role": "user", "content": wire::user_content(message, text, image)})
        }
    }
}

fn assistant(message: &Message, kept: &Value, adjustments: &Adjustments) -> Value {
    let said = message.content.as_ref().map(|content| content.text());
    let mut written = json!({"role": "assistant", "content": said});
    let calls = message.calls().iter().enumerate().map(|(at, call)| {
        let function = json!({"name": call.function.name, "arguments": call.function.arguments});
        let mut call = json!({"id": call.id, "type": "function", "function": function});
        if let extra @ Value::Object(_) = &kept["calls"][at] {
            call["extra_content"] = extra.clone();
        } else if at == 0 && adjustments.has(Adjustment::FillSignatures) {
            call["extra_content"] = json!({"google": {"thought_signature": NO_SIGNATURE}});
        }
        call
    });
    if !message.calls().is_empty() {
        written["tool_calls"] = calls.collect();
    }
    if adjustments.has(Adjustment::FillReasoning) {
        // Kimi takes an empty one for a missing one.
        written["reasoning_content"] = " ".into();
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
    /// Whether the request had tools. DeepSeek then wants the reasoning of every reply back.
    has_tools: bool,
    finish: Finish,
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
    pub fn new(request: &Request) -> Self {
        Self { has_tools: !request.tools.is_empty(), ..Self::default() }
    }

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
        if !text(&content["refusal"]).is_empty() {
            self.finish = Finish::Refused;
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
    fn take(&mut self, chunk: &Value, out: &mut Vec<Delta>) -> Progress {
        let choice = &chunk["choices"][0];
        let reason = text(&choice["finish_reason"]);
        let has_reason = !matches!(&*reason.to_ascii_lowercase(), "" | "null" | "none");
        if has_reason {
            self.finish.take(reason);
        }
        self.is_finished |=
            has_reason || chunk["object"] == "chat.completion" && choice["delta"].is_null();
        let overlap = if self.is_finished { Overlap::MayRepeat } else { Overlap::Continues };
        let earlier = out.len();
        self.take_content(&choice["delta"], overlap, out);
        self.take_content(&choice["message"], Overlap::Restates, out);
        self.trusts_finish_reason |= !self.is_finished && out.len() > earlier;
        out.extend(wire::openai_usage(&chunk["usage"], "prompt_tokens", "completion_tokens"));
        match (self.is_finished, self.trusts_finish_reason || self.finish != Finish::Whole) {
            (false, _) => Progress::Going,
            (true, false) => Progress::MayBeWhole,
            (true, true) => Progress::Finished,
        }
    }

    fn finish(&self) -> &Finish {
        &self.finish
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
        let is_wanted = self.has_tools || !extras.is_empty();
        (is_wanted && !kept.is_empty()).then(|| kept.into())
    }
}
