//! Turns values into columns, and rows into records.

use std::borrow::Cow;

use jiff::Timestamp;
use runbus_protocol::{Head, NodeId};
use tokio_postgres::Row;

use crate::compression::decompress;
use crate::{
    Batch, Project, RunRecord, RunStatus, StoreError, ThreadPosition, ThreadRecord, Totals,
};

/// Escapes text for a `text` column. PostgreSQL refuses a NUL, which would fail every run in the
/// same commit.
pub(super) fn text(text: &str) -> Cow<'_, str> {
    if text.contains(['\0', '\u{1}']) {
        text.replace('\u{1}', "\u{1}1").replace('\0', "\u{1}0").into()
    } else {
        text.into()
    }
}

/// Reverses [`text`].
pub(super) fn unescaped(stored: &str) -> String {
    stored.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}")
}

pub(super) fn optional_text(given: &Option<String>) -> Option<Cow<'_, str>> {
    given.as_deref().map(text)
}

pub(super) fn texts(given: &[String]) -> Vec<Cow<'_, str>> {
    given.iter().map(|one| text(one)).collect()
}

pub(super) fn json_text(value: &impl serde::Serialize) -> String {
    serde_json::json!(value).to_string()
}

/// Typed reads of a row's columns. They panic on a wrong name or type, which only our query can
/// cause.
pub(super) trait Columns {
    fn optional_text(&self, column: &str) -> Option<String>;
    fn number(&self, column: &str) -> Option<u64>;

    fn text(&self, column: &str) -> String {
        self.optional_text(column).unwrap_or_default()
    }

    fn count(&self, column: &str) -> u64 {
        self.number(column).unwrap_or(0)
    }

    fn node(&self, column: &str) -> NodeId {
        self.count(column) as NodeId
    }

    fn time(&self, column: &str) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.number(column)?.cast_signed()).ok()
    }

    fn json<T: serde::de::DeserializeOwned>(&self, column: &str) -> Result<T, StoreError> {
        serde_json::from_str(&self.text(column)).map_err(StoreError::new)
    }
}

impl Columns for Row {
    fn optional_text(&self, column: &str) -> Option<String> {
        self.get::<_, Option<&str>>(column).map(unescaped)
    }

    fn number(&self, column: &str) -> Option<u64> {
        self.get::<_, Option<i64>>(column).map(i64::cast_unsigned)
    }
}

pub(super) fn document(row: &Row) -> Result<String, StoreError> {
    String::from_utf8(row.get("json")).map_err(StoreError::new)
}

pub(super) fn batch(row: &Row) -> Result<Batch, StoreError> {
    let frames =
        decompress(row.get("frames"), row.count("bytes") as u32).map_err(StoreError::new)?;
    Ok(Batch { frames, last_seq: row.count("last_seq"), at: row.time("at").unwrap_or_default() })
}

pub(super) fn run(row: &Row) -> Result<RunRecord, StoreError> {
    Ok(RunRecord {
        id: row.get("id"),
        tenant: row.text("tenant"),
        thread_id: row.text("thread_id"),
        run_id: row.text("run_id"),
        agent: row.optional_text("agent"),
        user: row.optional_text("owner"),
        project: row.optional_text("project"),
        agent_thread_id: row.optional_text("agent_thread_id"),
        trace: row.optional_text("trace").map(|_| row.json("trace")).transpose()?,
        status: status(row)?,
        error: row.json("error")?,
        skipped: row.get("skipped"),
        usage: row.json("usage")?,
        last_seq: row.count("last_seq"),
        next_offset: row.count("next_offset"),
        finding_count: row.count("finding_count"),
        created_at: row.time("created_at").unwrap_or_default(),
        ended_at: row.time("ended_at"),
        calls_back: row.get("calls_back"),
        fingerprint: row.number("fingerprint"),
        last_request: row.number("last_request"),
    })
}

pub(super) fn thread(row: &Row) -> Result<ThreadRecord, StoreError> {
    let list = |column| row.get::<_, Vec<&str>>(column).into_iter().map(unescaped);
    Ok(ThreadRecord {
        thread_id: row.text("thread_id"),
        name: row.optional_text("name").or(row.optional_text("title")),
        metadata: list("metadata_keys").zip(list("metadata_values")).collect(),
        agent: row.optional_text("agent"),
        user: row.optional_text("owner"),
        project: row.optional_text("project"),
        status: status(row)?,
        archived: row.get("archived"),
        created_at: row.time("created_at").unwrap_or_default(),
        updated_at: row.time("updated_at").unwrap_or_default(),
        agent_thread_id: row.optional_text("agent_thread_id"),
        position: ThreadPosition {
            head: Head {
                node: row.node("head"),
                state_node: row.node("state_node"),
                is_asking: row.get("is_asking"),
            },
            last_closed_run: row.count("last_closed_run"),
            switches: row.count("switches"),
            switched_after: row.count("switched_after"),
            stored_bytes: row.count("bytes"),
        },
    })
}

pub(super) fn project(row: &Row) -> Result<Project, StoreError> {
    Ok(Project {
        name: row.text("project"),
        threads: row.count("threads"),
        updated_at: row.time("updated_at").unwrap_or_default(),
    })
}

pub(super) fn totals(row: &Row) -> Result<Totals, StoreError> {
    Ok(Totals {
        threads: row.count("threads"),
        runs: row.count("runs"),
        events: row.count("events"),
        stored_bytes: row.count("bytes"),
        input_tokens: row.count("input_tokens"),
        output_tokens: row.count("output_tokens"),
    })
}

fn status(row: &Row) -> Result<RunStatus, StoreError> {
    RunStatus::from_word(row.get("status"))
        .ok_or_else(|| StoreError::new("a stored status is unknown"))
}
