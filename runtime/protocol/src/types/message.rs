//! Messages, their content and their tool calls.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::read_content::AnyPart;
use super::{Json, JsonMap};

record! {
    /// One entry of a conversation. Its role decides which optional fields it has.
    Message(id: String, role: Role) {
        content with_content: Content,
        name with_name: String,
        tool_calls with_tool_calls: Vec<ToolCall>,
        tool_call_id with_tool_call_id: String,
        error with_error: String,
        activity_type with_activity_type: String,
        encrypted_value with_encrypted_value: String,
        encrypted_value_type with_encrypted_value_type: String,
        subagent_run_id with_subagent_run_id: String,
        metadata with_metadata: JsonMap,
    }
}

impl Message {
    /// What a person said.
    pub fn user(id: impl Into<String>, content: impl Into<Content>) -> Self {
        Self::new(id, Role::User).with_content(content)
    }

    /// What the agent said.
    pub fn assistant(id: impl Into<String>, text: impl Into<String>) -> Self {
        Self::new(id, Role::Assistant).with_content(text.into())
    }

    /// The result of a tool call.
    pub fn tool(
        id: impl Into<String>,
        tool_call_id: impl Into<String>,
        content: impl Into<Content>,
    ) -> Self {
        Self::new(id, Role::Tool).with_tool_call_id(tool_call_id).with_content(content)
    }

    /// The message's text; empty if it has none.
    pub fn text(&self) -> Cow<'_, str> {
        self.content.as_ref().map(Content::text).unwrap_or_default()
    }

    /// Empties an activity's content if it is not an object. A patch can leave any value there, but
    /// clients refuse a list of messages that holds one.
    pub(crate) fn servable(mut message: Cow<'_, Self>) -> Cow<'_, Self> {
        if message.role == Role::Activity
            && !matches!(&message.content, Some(Content::Activity(json)) if json.is_object())
        {
            message.to_mut().content = Some(Content::Activity(Json::empty_object()));
        }
        message
    }

    /// The tool calls that the message makes.
    pub fn calls(&self) -> &[ToolCall] {
        self.tool_calls.as_deref().unwrap_or_default()
    }
}

/// Who or what a message is from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    Developer,
    System,
    Assistant,
    User,
    Tool,
    Reasoning,
    Activity,
}

/// What a message holds.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Content {
    Text(String),
    /// Text and media, in a user's or a tool's message.
    Parts(Vec<ContentPart>),
    /// An activity's object.
    Activity(Json),
}

impl Content {
    /// The text, or the text parts joined with nothing in place of the others.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Parts(parts) => {
                parts.iter().filter_map(ContentPart::text).collect::<String>().into()
            }
            Self::Activity(_) => "".into(),
        }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Vec<ContentPart>> for Content {
    fn from(parts: Vec<ContentPart>) -> Self {
        Self::Parts(parts)
    }
}

/// One piece of multimodal content.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", try_from = "AnyPart")]
#[non_exhaustive]
pub enum ContentPart {
    Text(TextPart),
    Image(MediaPart),
    Audio(MediaPart),
    Video(MediaPart),
    Document(MediaPart),
}

impl ContentPart {
    /// The text of a text part.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(part) => Some(&part.text),
            _ => None,
        }
    }
}

record! {
    /// Text among other parts.
    TextPart(text: String) { id with_id: String, metadata with_metadata: Json }
}

record! {
    /// An image, a sound, a video or a document.
    MediaPart(source: Source) { id with_id: String, metadata with_metadata: Json }
}

/// Where a media part's bytes are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Source {
    Data(DataSource),
    Url(UrlSource),
    File(FileSource),
}

record! {
    /// Bytes given inline, as base64.
    DataSource(value: String, mime_type: String) {}
}

record! {
    /// Bytes at a URL.
    UrlSource(value: String) { mime_type with_mime_type: String }
}

record! {
    /// A model provider's handle for a file. It is never fetched or parsed.
    FileSource(value: String) { provider with_provider: String, mime_type with_mime_type: String }
}

record! {
    /// An assistant's request to run a tool.
    ToolCall(id: String, r#type: String, function: FunctionCall) {
        encrypted_value with_encrypted_value: String,
        encrypted_value_type with_encrypted_value_type: String,
        metadata with_metadata: JsonMap,
    }
}

impl ToolCall {
    /// A call of the function `name`, with `arguments` as JSON text.
    pub fn function(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self::new(id, "function", FunctionCall::new(name, arguments))
    }
}

record! {
    /// The tool's name, and its arguments as text that need not be valid JSON.
    FunctionCall(name: String, arguments: String) {}
}
