//! Repairing text that is not a JSON object, where its meaning is plain.

use std::borrow::Cow;

use crate::event::Code;
use crate::json;

/// What to use in place of unreadable text, and the finding to record for it.
pub(crate) struct RepairedText {
    /// The items that the text stood for. Each may need repairs of its own.
    pub items: Vec<String>,
    pub code: Code,
    pub message: &'static str,
}

pub(crate) fn repair(text: &str) -> Option<RepairedText> {
    let repaired = |items, code, message| Some(RepairedText { items, code, message });
    let text = text.trim();
    if ["", "[DONE]", "DONE", "null", "ping", "keep-alive", "keepalive"].contains(&text)
        || text.starts_with(':') && !text.contains("data:")
    {
        return repaired(
            Vec::new(),
            Code::NotAnEvent,
            "dropped a keep-alive or end marker sent as data",
        );
    }
    if ["data:", "event:", "id:", ":"].iter().any(|field| text.starts_with(field))
        && text.lines().any(|line| line.starts_with("data:"))
    {
        let payloads = text.lines().filter_map(|line| line.strip_prefix("data:"));
        let items = payloads.map(|payload| payload.trim().to_owned()).collect();
        return repaired(items, Code::InvalidJson, "unwrapped an SSE frame sent inside another");
    }
    if let Some(inner) = json::unquote(text).filter(|_| json::is_whole(text)) {
        let items = vec![inner.into_owned()];
        return repaired(items, Code::InvalidJson, "unwrapped an event that was encoded twice");
    }
    if let Some(elements) = json::elements(text) {
        let items = elements.into_iter().map(str::to_owned).collect();
        return repaired(items, Code::InvalidJson, "unwrapped events sent as one array");
    }
    if let Ok(values) = json::values(text)
        && values.len() > 1
    {
        let items = values.into_iter().map(str::to_owned).collect();
        return repaired(items, Code::InvalidJson, "parted events that were sent in one frame");
    }
    match json::replace_non_finite(text, |_| "null".into()) {
        Cow::Owned(text) => {
            repaired(vec![text], Code::InvalidJson, "wrote null for a bare NaN or Infinity")
        }
        Cow::Borrowed(_) => None,
    }
}
