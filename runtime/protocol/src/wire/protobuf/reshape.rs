//! The messages that are laid out differently from their JSON. An outcome's fields sit in the event
//! itself, content has one field for each of its forms, and a `type` picks the arm of a `oneof`.

use super::malformed;
use crate::event::Violation;
use crate::json::{self, Object};

type Reshaped = Result<Option<Object<'static>>, Violation>;

/// Moves an object's members to the fields of its message, and back. `None` drops the object.
pub(super) trait Reshape {
    fn to_wire<'a>(json: &'a Object<'_>) -> Option<Object<'a>>;
    fn to_json(wire: Object<'static>) -> Reshaped;
}

pub(super) struct RunOutcome;
pub(super) struct SubagentOutcome;
pub(super) struct MessageContent;
pub(super) struct ResultContent;
pub(super) struct PatchOp;
pub(super) struct PartArm;
pub(super) struct SourceArm;

/// Each outcome's word and the list that goes with it.
type Lists = [(&'static str, &'static str)];

const RUN_LISTS: &Lists = &[("interrupt", "interrupts"), ("success", "pendingToolCallIds")];
const SUBAGENT_LISTS: &Lists = &[("suspended", "interruptIds")];

impl Reshape for RunOutcome {
    fn to_wire<'a>(json: &'a Object<'_>) -> Option<Object<'a>> {
        Some(flatten_outcome(json, RUN_LISTS))
    }

    fn to_json(wire: Object<'static>) -> Reshaped {
        Ok(Some(nest_outcome(wire, RUN_LISTS)))
    }
}

impl Reshape for SubagentOutcome {
    fn to_wire<'a>(json: &'a Object<'_>) -> Option<Object<'a>> {
        Some(flatten_outcome(json, SUBAGENT_LISTS))
    }

    fn to_json(wire: Object<'static>) -> Reshaped {
        Ok(Some(nest_outcome(wire, SUBAGENT_LISTS)))
    }
}

fn flatten_outcome<'a>(json: &'a Object<'_>, lists: &Lists) -> Object<'a> {
    let outcome = json.get("outcome").and_then(|text| Object::parse(text).ok()).unwrap_or_default();
    let word = outcome.text("type").unwrap_or_default();
    let mut wire = json.clone().with_text("outcome", &word);
    for (owner, list) in lists {
        wire.remove(list);
        if let Some(elements) = outcome.get(list).filter(|_| word == *owner) {
            wire.set(list, elements.to_owned());
        }
    }
    wire
}

fn nest_outcome(mut wire: Object<'static>, lists: &Lists) -> Object<'static> {
    let word = wire.text("outcome").unwrap_or_default().into_owned();
    let mut outcome = Object::default().with_text("type", &word);
    for (_, list) in lists {
        if let Some(elements) = take(&mut wire, list) {
            outcome.set(list, elements);
        }
    }
    if word.is_empty() { wire.without("outcome") } else { wire.with("outcome", outcome.to_json()) }
}

impl Reshape for MessageContent {
    fn to_wire<'a>(json: &'a Object<'_>) -> Option<Object<'a>> {
        let wire = json.clone().without("contentParts").without("activityContent");
        Some(match json.get("content") {
            Some(parts) if parts.starts_with('[') => wire.with("contentParts", parts),
            Some(object) if object.starts_with('{') => wire.with("activityContent", object),
            _ => wire,
        })
    }

    fn to_json(mut wire: Object<'static>) -> Reshaped {
        let text = take(&mut wire, "content");
        let parts = take(&mut wire, "contentParts");
        let activity = take(&mut wire, "activityContent");
        let role = wire.text("role").unwrap_or_default();
        let content = match (&*role, text, parts, activity) {
            (_, Some(_), Some(_), _) => return Err(malformed("content is both text and parts")),
            ("user" | "tool", text, parts, None) => text.or(parts).or_else(|| Some("[]".into())),
            ("developer" | "system" | "assistant" | "reasoning", text, None, None) => text,
            ("activity", None, None, activity) => activity,
            (
                "user" | "tool" | "developer" | "system" | "assistant" | "reasoning" | "activity",
                ..,
            ) => {
                return Err(malformed(format_args!(
                    "the role {role} has the wrong kind of content"
                )));
            }
            (_, text, parts, activity) => text.or(parts).or(activity),
        };
        if let Some(content) = content {
            wire.set("content", content);
        }
        Ok(Some(wire))
    }
}

impl Reshape for ResultContent {
    fn to_wire<'a>(json: &'a Object<'_>) -> Option<Object<'a>> {
        MessageContent::to_wire(json)
    }

    fn to_json(mut wire: Object<'static>) -> Reshaped {
        match (wire.get("content").is_some(), take(&mut wire, "contentParts")) {
            (true, Some(_)) => Err(malformed("content is both text and parts")),
            (true, None) => Ok(Some(wire)),
            (false, parts) => Ok(Some(wire.with("content", parts.unwrap_or_else(|| "[]".into())))),
        }
    }
}

/// The patch operations, in the order of the enum `JsonPatchOperationType`.
const OPS: [&str; 6] = ["add", "remove", "replace", "move", "copy", "test"];

impl Reshape for PatchOp {
    fn to_wire<'a>(json: &'a Object<'_>) -> Option<Object<'a>> {
        let op = json.text("op")?;
        let number = OPS.iter().position(|known| *known == op)?;
        Some(json.clone().with("op", number.to_string()))
    }

    /// An unknown operation is handed on under its number, for the consumer to strip.
    fn to_json(wire: Object<'static>) -> Reshaped {
        let number = wire.get("op").unwrap_or_default();
        let known = number.parse().ok().and_then(|number: usize| OPS.get(number));
        let op = json::quote(known.unwrap_or(&number));
        Ok(Some(wire.with("op", op)))
    }
}

const PARTS: &[&str] = &["text", "image", "audio", "video", "document"];
const SOURCES: &[&str] = &["data", "url", "file"];

impl Reshape for PartArm {
    fn to_wire<'a>(json: &'a Object<'_>) -> Option<Object<'a>> {
        // A media part with an unknown kind of source is dropped as a whole.
        if arm_named(json, PARTS)? != "text" {
            arm_named(&Object::parse(json.get("source")?).ok()?, SOURCES)?;
        }
        into_arm(json, PARTS)
    }

    fn to_json(wire: Object<'static>) -> Reshaped {
        let part = out_of_arm(&wire, "a content part")?;
        Ok(part.filter(|part| part.get("text").or(part.get("source")).is_some()))
    }
}

impl Reshape for SourceArm {
    fn to_wire<'a>(json: &'a Object<'_>) -> Option<Object<'a>> {
        into_arm(json, SOURCES)
    }

    fn to_json(wire: Object<'static>) -> Reshaped {
        out_of_arm(&wire, "a source")
    }
}

fn arm_named(json: &Object<'_>, arms: &[&'static str]) -> Option<&'static str> {
    let name = json.text("type")?;
    arms.iter().copied().find(|arm| *arm == name)
}

fn into_arm(json: &Object<'_>, arms: &[&'static str]) -> Option<Object<'static>> {
    Some(Object::default().with(arm_named(json, arms)?, json.to_json()))
}

fn out_of_arm(wire: &Object<'_>, what: &str) -> Reshaped {
    if wire.len() > 1 {
        return Err(malformed(format_args!("{what} is of two kinds")));
    }
    Ok(wire.iter().next().and_then(|(arm, json)| {
        Some(Object::parse(json).ok()?.with_text("type", arm).into_owned())
    }))
}

fn take(object: &mut Object<'_>, name: &str) -> Option<String> {
    let json = object.get(name)?.to_owned();
    object.remove(name);
    Some(json)
}
