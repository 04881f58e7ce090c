//! Finding threads by what was said in them.
//!
//! There is no index: a search reads threads newest first, and each page reads a bounded share.

use runbus_protocol::types::Role;
use runbus_protocol::{Limits, Message, RunInput, Transcript};
use runbus_store::{Attachment, Filter, Page, Store, StoreError, ThreadKey, ThreadRecord};
use serde::Serialize;

use super::runs::newest_run;

/// A page ends, however few it has found, once it has read this many threads or bytes.
const MAX_THREADS_READ: usize = 2000;
const MAX_BYTES_READ: usize = 32 << 20;
const THREADS_PER_READ: usize = 16;
const EXCERPT_BYTES: usize = 200;
/// How much of an excerpt comes before the match.
const LEAD_BYTES: usize = 40;

/// A thread in a list.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FoundThread {
    /// The thread.
    #[serde(flatten)]
    pub record: ThreadRecord,
    /// In a search: the words around the match, or else how the conversation begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
}

impl From<ThreadRecord> for FoundThread {
    fn from(record: ThreadRecord) -> Self {
        Self { record, excerpt: None }
    }
}

/// A page of the threads that contain `wanted`, which is in lower case.
pub(crate) fn search(
    store: &dyn Store,
    tenant: &str,
    filter: &Filter,
    wanted: &str,
) -> Result<Page<FoundThread>, StoreError> {
    let size = filter.page_size();
    let mut filter = filter.clone();
    let mut entries = Vec::new();
    let mut threads_read = 0;
    let mut bytes_read = 0;
    loop {
        filter.limit = Some(THREADS_PER_READ.min(size - entries.len()));
        let page = store.threads(tenant, &filter)?;
        for record in page.entries {
            let (messages, bytes) =
                messages_of(store, &ThreadKey::new(tenant, &*record.thread_id))?;
            threads_read += 1;
            bytes_read += bytes;
            entries.extend(matched(record, &messages, wanted));
        }
        filter.cursor = page.next_cursor;
        let has_read_enough = threads_read >= MAX_THREADS_READ || bytes_read >= MAX_BYTES_READ;
        if filter.cursor.is_none() || entries.len() == size || has_read_enough {
            return Ok(Page { entries, next_cursor: filter.cursor });
        }
    }
}

/// The messages as the newest closed run left them, or else as the first began, and the bytes read.
fn messages_of(store: &dyn Store, thread: &ThreadKey) -> Result<(Vec<Message>, usize), StoreError> {
    if let Some(json) = store.transcript(thread)? {
        return Ok((Transcript::from_json(&json).map_err(StoreError::new)?.messages, json.len()));
    }
    let Some(run) = newest_run(store, thread)? else {
        return Ok(Default::default());
    };
    let Some(json) = store.attachment(&(&run).into(), Attachment::Input)? else {
        return Ok(Default::default());
    };
    let input = RunInput::parse(json.as_bytes(), "", &Limits::LOOSEST);
    Ok((input.and_then(|input| input.to_typed()).map_err(StoreError::new)?.messages, json.len()))
}

fn matched(record: ThreadRecord, messages: &[Message], wanted: &str) -> Option<FoundThread> {
    let labels = [&record.thread_id].into_iter().chain(&record.name);
    let excerpt = if labels.into_iter().any(|label| label.to_lowercase().contains(wanted)) {
        let spoken_by = |role| {
            messages.iter().find(|message| message.role == role && !message.text().is_empty())
        };
        let opening = spoken_by(Role::User).or_else(|| spoken_by(Role::Assistant));
        opening.map(|message| excerpt(&message.text(), 0))
    } else {
        Some(messages.iter().find_map(|message| {
            let calls = message.calls().iter().map(|call| &call.function);
            let mut in_calls = calls.flat_map(|function| [&function.name, &function.arguments]);
            excerpt_around(&message.text(), wanted)
                .or_else(|| in_calls.find_map(|text| excerpt_around(text, wanted)))
        })?)
    };
    Some(FoundThread { record, excerpt })
}

fn excerpt_around(text: &str, wanted: &str) -> Option<String> {
    let in_lower_case = text.to_lowercase().find(wanted)?;
    // A letter may have another length in lower case.
    let mut passed = 0;
    let (at, _) = text.char_indices().find(|(_, letter)| {
        passed += letter.to_lowercase().map(char::len_utf8).sum::<usize>();
        passed > in_lower_case
    })?;
    Some(excerpt(text, at.saturating_sub(LEAD_BYTES)))
}

fn excerpt(text: &str, from: usize) -> String {
    let start = text.floor_char_boundary(from);
    let end = text.floor_char_boundary(from + EXCERPT_BYTES);
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", dots(start > 0), &text[start..end], dots(end < text.len()))
}
