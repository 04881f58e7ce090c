//! What the wire formats share.
//!
//! Chunks are read as loose JSON: a member that is missing, null or of another type counts as
//! empty. A request's body is [`Json`], since a tree of a client's schemas or arguments could take
//! many times their size.

use indexmap::IndexMap;
use runbus_protocol::types::{Content, ContentPart, Json, Map, Message, Source, TokenUsage, Value};
use serde_json::json;

use super::Delta;
use super::finish::Finish;

/// Opaque data comes back through clients, and is read as a tree. No provider's has as many commas
/// and brackets as this, and more would let a short message take much memory.
const MAX_KEPT_VALUES: usize = 50_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Chat,
    Responses,
    Anthropic,
}

/// Reads one reply's chunks.
pub(super) trait Decoder: Send {
    fn take(&mut self, chunk: &Value, out: &mut Vec<Delta>) -> Progress;

    /// Why the reply ended, once it has.
    fn finish(&self) -> &Finish;

    /// The opaque data, such as signed reasoning, that the server wants sent back with the reply.
    fn kept(&mut self) -> Option<Value>;
}

/// A request's body, by its top-level members.
pub(super) struct Body {
    /// The members that are small.
    pub settings: Value,
    /// The key under which the format has the conversation, and the conversation.
    pub messages: (&'static str, Json),
    pub tools: Json,
}

/// What a chunk says about its reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Going,
    /// The reply is whole if the server ends it here.
    MayBeWhole,
    /// The reply is whole. Its usage may follow.
    Finished,
    /// Nothing follows.
    Closed,
}

/// The model that is asked. The opaque data of one model is never sent to another.
#[derive(Clone, Copy)]
pub(super) struct Model<'a> {
    pub name: &'a str,
    pub format: Format,
}

impl Format {
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
            Self::Anthropic => "/messages",
        }
    }
}

impl Body {
    /// Writes the body with the operator's `extra` members, which replace its own. Members that
    /// are null are left out, and so is an empty list of tools.
    pub fn into_text(self, extra: &Map) -> String {
        let Self { settings, messages, tools } = self;
        let settings = settings.as_object().into_iter().flatten();
        let as_json = |(key, value): (&String, &Value)| (key.clone(), Json::from(value.clone()));
        let mut members: IndexMap<String, Json> = settings.map(as_json).collect();
        members.insert(messages.0.into(), messages.1);
        members.extend((tools != json!([])).then(|| ("tools".into(), tools)));
        members.extend(extra.iter().map(as_json));
        let mut body = Json::from(json!({}));
        for (key, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
            body.set_member(&key, value);
        }
        body.text().into_owned()
    }
}

impl Model<'_> {
    /// Labels opaque data with the model that it came from. Threads hold the result, so it is a
    /// stored format.
    pub fn seal(self, kept: Value) -> String {
        json!({"api": self.format.path(), "model": self.name, "kept": kept}).to_string()
    }

    /// What this model wanted back with `message`, or null.
    pub fn kept_with(self, message: &Message) -> Value {
        let mut sealed = opened(message.encrypted_value.as_deref().unwrap_or_default());
        let is_own = sealed["api"] == self.format.path() && sealed["model"] == self.name;
        sealed.get_mut("kept").filter(|_| is_own).map(Value::take).unwrap_or_default()
    }
}

/// What is left of sealed opaque data without its reasoning: the phases of a reply on Responses.
pub(crate) fn without_reasoning(sealed: &str) -> Option<String> {
    let mut sealed = opened(sealed);
    let kept = sealed.get_mut("kept")?.as_array_mut()?;
    kept.retain(|kept| kept["phase"].is_string());
    (!kept.is_empty()).then(|| sealed.to_string())
}

fn opened(sealed: &str) -> Value {
    if sealed.matches([',', '[', '{']).count() > MAX_KEPT_VALUES {
        return Value::Null;
    }
    serde_json::from_str(sealed).unwrap_or_default()
}

/// A reply's text and calls, with each `kept` item of these `types` back where it was among them.
pub(super) fn with_kept(kept: &Value, mut items: Vec<Json>, types: &[&str]) -> Vec<Json> {
    let count = items.len();
    let kept = list(kept).iter().filter(|kept| types.contains(&text(&kept["item"]["type"])));
    for (inserted, kept) in kept.enumerate() {
        let ahead = kept["ahead"].as_u64().unwrap_or(0) as usize;
        items.insert(ahead.min(count) + inserted, kept["item"].clone().into());
    }
    items
}

/// An item for [`with_kept`], which came after this many texts and calls.
pub(super) fn kept_item(item: Value, ahead: usize) -> Value {
    json!({"ahead": ahead, "item": item})
}

/// `object` with one more member.
pub(super) fn with(object: impl Into<Json>, key: &str, value: impl Into<Json>) -> Json {
    let mut object = object.into();
    object.set_member(key, value);
    object
}

/// An array of `elements`, each of which is a tree only until it has been added.
pub(super) fn array(elements: impl IntoIterator<Item = impl Into<Json>>) -> Json {
    let mut array = Json::from(json!([]));
    for element in elements {
        array.push(element);
    }
    array
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// More of the arguments of a call that has been announced.
pub(super) fn more_arguments(index: usize, arguments: &str) -> Delta {
    Delta::Call { index, id: String::new(), name: String::new(), arguments: arguments.into() }
}

/// A user's content: plain text as it is, and parts as these functions write them.
pub(super) fn user_content(
    message: &Message,
    text: impl Fn(&str) -> Value,
    image: impl Fn(String) -> Value,
) -> Value {
    let Some(Content::Parts(parts)) = &message.content else { return message.text().into() };
    let write = |part: &ContentPart| match part {
        ContentPart::Image(media) => match &media.source {
            Source::Data(data) => {
                Some(image(format!("data:{};base64,{}", data.mime_type, data.value)))
            }
            Source::Url(url) => Some(image(url.value.clone())),
            _ => None,
        },
        other => other.text().map(&text),
    };
    parts.iter().filter_map(write).collect()
}

/// The usage of OpenAI's two formats, which differ in what they call the input and the output.
pub(super) fn openai_usage(counts: &Value, input: &str, output: &str) -> Option<Delta> {
    let detail = |of: &str, name: &str| counts[format!("{of}_details")][name].as_u64();
    let mut usage = TokenUsage::new();
    usage.input_tokens = counts[input].as_u64();
    usage.output_tokens = counts[output].as_u64();
    // DeepSeek and Kimi have names of their own.
    usage.cached_input_tokens = detail(input, "cached_tokens")
        .or(counts["prompt_cache_hit_tokens"].as_u64())
        .or(counts["cached_tokens"].as_u64());
    usage.cache_write_input_tokens = detail(input, "cache_write_tokens");
    usage.reasoning_tokens = detail(output, "reasoning_tokens");
    // Some servers count reasoning in the total only, and AG-UI has it as a part of the output.
    let beyond_input = counts["total_tokens"].as_u64().zip(usage.input_tokens);
    usage.output_tokens =
        usage.output_tokens.max(beyond_input.and_then(|(all, input)| all.checked_sub(input)));
    usage.input_tokens.or(usage.output_tokens).map(|_| Delta::Usage(usage))
}

/// The error that a chunk reports in spite of HTTP 200, in any of the formats.
pub(super) fn error_in(chunk: &Value) -> Option<&Value> {
    let is_error = matches!(text(&chunk["type"]), "error" | "response.failed")
        || chunk["object"] == "error"
        || chunk["choices"][0]["finish_reason"] == "error";
    [&chunk["error"], &chunk["response"]["error"], &chunk["choices"][0]["error"]]
        .into_iter()
        .find(|error| {
            !text(error).is_empty() || error.as_object().is_some_and(|error| !error.is_empty())
        })
        .or(is_error.then_some(chunk))
}
