//! Values as columns hold them.

use std::borrow::Cow;

use crate::{Batch, StoreError};
use crate::{RunRecord, RunStatus, ThreadRecord};
use jiff::Timestamp;
use tokio_postgres::Row;

use crate::packing::unpack;

/// Anyone's text, as a `text` column can hold it. A NUL would fail the commit of every run that shares it.
pub(super) fn text(text: &str) -> Cow<'_, str> {
    match text.contains(['\0', '\u{1}']) {
        true => text.replace('\u{1}', "\u{1}1").replace('\0', "\u{1}0").into(),
        false => text.into(),
    }
}

pub(super) fn some_text(given: &Option<String>) -> Option<Cow<'_, str>> {
    given.as_deref().map(text)
}

pub(super) fn texts(given: &[String]) -> Vec<Cow<'_, str>> {
    given.iter().map(|one| text(one)).collect()
}

pub(super) fn json_text(value: &impl serde::Serialize) -> String {
    serde_json::json!(value).to_string()
}

/// Typed reads of a row whose columns our own query has chosen.
pub(super) trait Columns {
    fn some_text(&self, column: &str) -> Option<String>;
    fn number(&self, column: &str) -> Option<u64>;

    fn text(&self, column: &str) -> String {
        self.some_text(column).unwrap_or_default()
    }

    fn count(&self, column: &str) -> u64 {
        self.number(column).unwrap_or(0)
    }

    fn time(&self, column: &str) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.number(column)?.cast_signed()).ok()
    }

    fn json<T: serde::de::DeserializeOwned>(&self, column: &str) -> Result<T, StoreError> {
        serde_json::from_str(&self.text(column)).map_err(StoreError::new)
    }
}

impl Columns for Row {
    fn some_text(&self, column: &str) -> Option<String> {
        let stored: &str = self.get::<_, Option<&str>>(column)?;
        Some(stored.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}"))
    }

    fn number(&self, column: &str) -> Option<u64> {
        self.get::<_, Option<i64>>(column).map(i64::cast_unsigned)
    }
}

pub(super) fn document(row: &Row) -> Result<String, StoreError> {
    String::from_utf8(row.get("json")).map_err(StoreError::new)
}

pub(super) fn batch(row: &Row) -> Result<Batch, StoreError> {
    let frames = unpack(row.get("frames"), row.count("bytes") as u32).map_err(StoreError::new)?;
    Ok(Batch::new(frames, row.count("last_seq"), row.time("at").unwrap_or_default()))
}

pub(super) fn run(row: &Row) -> Result<RunRecord, StoreError> {
    let mut run = RunRecord::default();
    (run.id, run.tenant) = (row.get("id"), row.text("tenant"));
    (run.thread_id, run.run_id) = (row.text("thread_id"), row.text("run_id"));
    (run.agent, run.user, run.project) =
        (row.some_text("agent"), row.some_text("owner"), row.some_text("project"));
    (run.status, run.error, run.usage) = (status(row)?, row.json("error")?, row.json("usage")?);
    (run.last_seq, run.next_offset) = (row.count("last_seq"), row.count("next_offset"));
    (run.finding_count, run.skipped, run.calls_back) =
        (row.count("finding_count"), row.get("skipped"), row.get("calls_back"));
    (run.created_at, run.ended_at) =
        (row.time("created_at").unwrap_or_default(), row.time("ended_at"));
    (run.fingerprint, run.last_request) = (row.number("fingerprint"), row.number("last_request"));
    Ok(run)
}

pub(super) fn thread(row: &Row) -> Result<ThreadRecord, StoreError> {
    let mut thread = ThreadRecord::default();
    (thread.thread_id, thread.name) = (row.text("thread_id"), row.some_text("name"));
    (thread.agent, thread.user, thread.project) =
        (row.some_text("agent"), row.some_text("owner"), row.some_text("project"));
    (thread.status, thread.archived) = (status(row)?, row.get("archived"));
    thread.created_at = row.time("created_at").unwrap_or_default();
    thread.updated_at = row.time("updated_at").unwrap_or_default();
    thread.agent_thread_id = row.some_text("agent_thread_id");
    Ok(thread)
}

fn status(row: &Row) -> Result<RunStatus, StoreError> {
    RunStatus::from_word(row.get("status"))
        .ok_or_else(|| StoreError::new("a stored status is unknown"))
}
