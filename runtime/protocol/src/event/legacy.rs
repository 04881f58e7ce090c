//! Shapes of AG-UI 0.x, translated to 1.0 on the way in.

use std::borrow::Cow;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::ids::IdGenerator;
use super::{EventType, EventView};
use crate::json::{self, Object};

/// Translates the `THINKING_*` events of 0.x. They have no ids, so this remembers the ids that it
/// has made up for the open span and the open message.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ThinkingTranslator {
    span: Option<String>,
    message: Option<String>,
}

impl ThinkingTranslator {
    /// Returns the `REASONING_*` event that `event` stands for, if it is a `THINKING_*` event.
    pub fn translate(&mut self, event: &EventView<'_>, ids: &mut IdGenerator) -> Option<String> {
        let mut fresh = || ids.fresh();
        let (kind, id) = match &*event.text("type")? {
            "THINKING_START" => (EventType::ReasoningStart, self.span.insert(fresh()).clone()),
            "THINKING_END" => (EventType::ReasoningEnd, self.span.take().unwrap_or_else(fresh)),
            "THINKING_TEXT_MESSAGE_START" => {
                (EventType::ReasoningMessageStart, self.message.insert(fresh()).clone())
            }
            "THINKING_TEXT_MESSAGE_CONTENT" => {
                (EventType::ReasoningMessageContent, self.message.get_or_insert_with(fresh).clone())
            }
            "THINKING_TEXT_MESSAGE_END" => {
                (EventType::ReasoningMessageEnd, self.message.take().unwrap_or_else(fresh))
            }
            _ => return None,
        };
        let mut translated =
            event.edit().with_text("type", kind.as_str()).with_text("messageId", &id);
        match kind {
            EventType::ReasoningMessageStart => translated.set("role", "\"reasoning\""),
            // A span has no title in 1.0.
            EventType::ReasoningStart => translated.remove("title"),
            _ => {}
        }
        Some(translated.to_json())
    }
}

/// Upgrades a `RUN_FINISHED` from the draft on interrupts, in which the outcome was one word and
/// the interrupts stood beside it.
pub(crate) fn upgrade_draft_interrupt(event: &EventView<'_>) -> Option<String> {
    if event.kind()? != EventType::RunFinished || event.text("outcome")? != "interrupt" {
        return None;
    }
    let name = ["interrupts", "interrupt"].into_iter().find(|name| event.field(name).is_some())?;
    let outcome =
        Object::default().with_text("type", "interrupt").with("interrupts", event.field(name)?);
    Some(event.edit().without(name).with("outcome", outcome.to_json()).to_json())
}

/// Rewrites each `binary` part in a list of content parts as a media part. Returns `None` if the
/// list has no such part.
pub(crate) fn upgrade_parts(list: &str) -> Option<String> {
    if !list.contains("\"binary\"") {
        return None;
    }
    // Producers that serve both versions send each attachment in both forms. Only one is kept.
    let mut modern = HashSet::default();
    for (source, filename) in json::objects(Some(list)).filter_map(|part| identity(&part)) {
        modern.extend([(source.clone(), None), (source, filename)]);
    }
    let mut upgraded_any = false;
    let mut parts: Vec<Cow<'_, str>> = Vec::new();
    for text in json::elements(list)? {
        let part = Object::parse(text).unwrap_or_default();
        let Some(media) = media_part(&part) else {
            parts.push(text.into());
            continue;
        };
        upgraded_any = true;
        if !identity(&media).is_some_and(|identity| modern.contains(&identity)) {
            parts.push(media.to_json().into());
        }
    }
    upgraded_any.then(|| json::array(parts))
}

fn media_part<'a>(binary: &'a Object<'_>) -> Option<Object<'a>> {
    let mime_type =
        binary.text("mimeType").filter(|_| binary.text("type").as_deref() == Some("binary"))?;
    let filled = |name| binary.present(name).filter(|value| *value != "\"\"");
    let (source_type, value) =
        ["data", "url"].into_iter().find_map(|name| Some((name, filled(name)?)))?;
    let kind = mime_type
        .split_once('/')
        .map(|(kind, _)| kind)
        .filter(|kind| ["image", "audio", "video"].contains(kind));
    let source = Object::default()
        .with_text("type", source_type)
        .with("value", value)
        .with_text("mimeType", &mime_type);
    let mut part = Object::default()
        .with_text("type", kind.unwrap_or("document"))
        .with("source", source.to_json());
    if let Some(filename) = filled("filename") {
        part.set("metadata", Object::default().with("filename", filename).to_json());
    }
    Some(part)
}

/// Returns what identifies an attachment: its kind and source, and its file name.
fn identity(part: &Object<'_>) -> Option<([String; 4], Option<String>)> {
    let source = Object::parse(part.get("source")?).ok()?;
    let metadata =
        part.get("metadata").and_then(|metadata| Object::parse(metadata).ok()).unwrap_or_default();
    let key =
        [part.text("type")?, source.text("type")?, source.text("value")?, source.text("mimeType")?];
    Some((key.map(Cow::into_owned), metadata.text("filename").map(Cow::into_owned)))
}
