//! Turns rows into records.

use jiff::Timestamp;
use runbus_protocol::Head;
use rusqlite::types::{FromSqlError, Type, ValueRef};
use rusqlite::{Result, Row};
use uuid::Uuid;

use crate::compression::decompress;
use crate::{Batch, Project, RunRecord, RunStatus, ThreadPosition, ThreadRecord, Totals};

/// What [`thread`] reads, for a query of the table `threads`.
pub(super) const THREAD_COLUMNS: &str = "*, (SELECT json_group_array(json_array(key, value)) FROM thread_metadata WHERE thread = no) AS metadata";

/// Takes the columns one by one, because a batch's row may come from the table or from the journal.
pub(super) fn batch(last_seq: i64, at: i64, frames: &[u8], bytes: i64) -> Result<Batch> {
    let frames =
        decompress(frames, bytes as u32).map_err(|error| FromSqlError::Other(error.into()))?;
    Ok(Batch { frames, last_seq: last_seq.cast_unsigned(), at: time(at)? })
}

pub(super) fn run(row: &Row<'_>) -> Result<RunRecord> {
    Ok(RunRecord {
        id: Uuid::from_bytes(row.get("id")?),
        tenant: row.get("tenant")?,
        thread_id: row.get("thread_id")?,
        run_id: row.get("run_id")?,
        agent: row.get("agent")?,
        user: row.get("user")?,
        project: row.get("project")?,
        agent_thread_id: row.get("agent_thread_id")?,
        trace: if row.get_ref("trace")? == ValueRef::Null { None } else { json(row, "trace")? },
        status: status(row)?,
        error: json(row, "error")?,
        skipped: row.get("skipped")?,
        usage: json(row, "usage")?,
        last_seq: count(row, "last_seq")?,
        next_offset: count(row, "next_offset")?,
        finding_count: count(row, "finding_count")?,
        created_at: time(row.get("created_at")?)?,
        ended_at: row.get::<_, Option<i64>>("ended_at")?.map(time).transpose()?,
        calls_back: row.get("calls_back")?,
        fingerprint: row.get::<_, Option<i64>>("fingerprint")?.map(i64::cast_unsigned),
        last_request: row.get::<_, Option<i64>>("last_request")?.map(i64::cast_unsigned),
    })
}

pub(super) fn thread(row: &Row<'_>) -> Result<ThreadRecord> {
    Ok(ThreadRecord {
        thread_id: row.get("thread_id")?,
        name: row.get::<_, Option<String>>("name")?.or(row.get("title")?),
        // It comes as pairs, since `json_group_object` cuts a key at a NUL.
        metadata: json::<Vec<(String, String)>>(row, "metadata")?.into_iter().collect(),
        agent: row.get("agent")?,
        user: row.get("user")?,
        project: row.get("project")?,
        status: status(row)?,
        archived: row.get("archived")?,
        created_at: time(row.get("created_at")?)?,
        updated_at: time(row.get("updated_at")?)?,
        agent_thread_id: row.get("agent_thread_id")?,
        position: ThreadPosition {
            head: Head {
                node: row.get("head")?,
                state_node: row.get("state_node")?,
                is_asking: row.get("is_asking")?,
            },
            last_closed_run: count(row, "last_closed_run")?,
            switches: count(row, "switches")?,
            switched_after: count(row, "switched_after")?,
            stored_bytes: count(row, "bytes")?,
        },
    })
}

pub(super) fn project(row: &Row<'_>) -> Result<Project> {
    Ok(Project {
        name: row.get("project")?,
        threads: count(row, "threads")?,
        updated_at: time(row.get("updated_at")?)?,
    })
}

pub(super) fn totals(row: &Row<'_>) -> Result<Totals> {
    Ok(Totals {
        threads: count(row, "threads")?,
        runs: count(row, "runs")?,
        events: count(row, "events")?,
        stored_bytes: count(row, "bytes")?,
        input_tokens: count(row, "input_tokens")?,
        output_tokens: count(row, "output_tokens")?,
    })
}

pub(super) fn json<T: serde::de::DeserializeOwned>(row: &Row<'_>, column: &str) -> Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

pub(super) fn count(row: &Row<'_>, column: &str) -> Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn time(milliseconds: i64) -> Result<Timestamp> {
    Timestamp::from_millisecond(milliseconds)
        .map_err(|_| FromSqlError::OutOfRange(milliseconds).into())
}

fn status(row: &Row<'_>) -> Result<RunStatus> {
    RunStatus::from_word(row.get_ref("status")?.as_str()?)
        .ok_or_else(|| FromSqlError::InvalidType.into())
}
