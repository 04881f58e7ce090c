//! Reading one run or one thread. Every query names the tenant.

use crate::{Attachment, Batch, RunKey, RunSelector, ThreadKey};
use crate::{RunRecord, RunStatus, ThreadRecord, Totals};
use jiff::Timestamp;
use runbus_protocol::Finding;
use runbus_protocol::sse::Frames;
use rusqlite::types::{FromSqlError, Type};
use rusqlite::{Connection, OptionalExtension, Row, ToSql, params};
use uuid::Uuid;

use super::index::{self, Entry, Recent};
use super::journal::Waiting;
use crate::columns::attachment_kind;
use crate::packing::unpack;

const THREAD: &str = "(SELECT no FROM threads WHERE tenant = ?1 AND thread_id = ?2)";
const RUN: &str = "(SELECT no FROM runs WHERE tenant = ?1 AND id = ?2)";

pub(super) fn batches(
    connection: &Connection,
    recent: &Recent,
    waiting: &Waiting,
    run: &RunKey,
    after: u64,
    max_bytes: usize,
) -> rusqlite::Result<Vec<Batch>> {
    let mut reached = i64::try_from(after).unwrap_or(i64::MAX);
    let in_memory = recent
        .lock()
        .get(&run.id)
        .filter(|open| open.tenant == run.thread.tenant)
        .map(|open| open.entries.clone());
    // Ahead of the snapshot, which then has whatever has been folded meanwhile.
    let waiting: Vec<_> = (waiting.lock().iter())
        .filter(|(id, row)| *id == run.id && row.last_seq > reached)
        .map(|(_, row)| row.clone())
        .collect();

    let snapshot = connection.unchecked_transaction()?;
    let mut extents = snapshot.prepare_cached(&format!("SELECT entries FROM extents WHERE run = {RUN} AND last_seq > ?3 ORDER BY last_seq, last_batch"))?;
    let extents = extents
        .query_map(params![run.thread.tenant, run.id.as_bytes(), reached], |row| {
            Ok(index::decode(row.get_ref(0)?.as_blob()?).collect::<Vec<Entry>>())
        })?;
    let mut select =
        snapshot.prepare_cached("SELECT at, frames, bytes FROM batches WHERE no = ?")?;
    let (mut batches, mut bytes) = (Vec::new(), 0);
    for entries in extents.chain(in_memory.map(Ok)) {
        // What was in memory may be in an extent by now, and a batch may hold no event.
        for Entry { last_seq, batch } in entries? {
            if last_seq <= reached {
                continue;
            }
            let read =
                |row: &Row<'_>| unpacked(row.get(0)?, row.get_ref(1)?.as_blob()?, row.get(2)?);
            let found = match waiting.binary_search_by_key(&batch, |row| row.no) {
                Ok(at) => unpacked(waiting[at].at, &waiting[at].frames, waiting[at].bytes),
                Err(_) => select.query_row([batch], read),
            };
            let Some((at, frames)) = found.optional()? else { return Ok(batches) };
            (reached, bytes) = (last_seq, bytes + frames.bytes().len());
            batches.push(Batch::new(frames, last_seq.cast_unsigned(), at));
            if bytes >= max_bytes {
                return Ok(batches);
            }
        }
    }
    Ok(batches)
}

fn unpacked(at: i64, stored: &[u8], bytes: i64) -> rusqlite::Result<(Timestamp, Frames)> {
    let frames = unpack(stored, bytes as u32).map_err(|error| FromSqlError::Other(error.into()))?;
    Ok((time(at)?, frames))
}

pub(super) fn run(
    connection: &Connection,
    recent: &Recent,
    thread: &ThreadKey,
    selector: RunSelector<'_>,
) -> rusqlite::Result<Option<RunRecord>> {
    let newest = |condition: &str, value: &dyn ToSql| {
        let mut select = connection.prepare_cached(&format!(
            "SELECT * FROM runs WHERE thread = {THREAD} AND {condition} LIMIT 1"
        ))?;
        select.query_row(params![thread.tenant, thread.thread_id, value], run_record).optional()
    };
    let find = || match selector {
        RunSelector::Id(id) => match Uuid::try_parse(id)
            .ok()
            .map(|id| newest("id = ?3", id.as_bytes()))
            .transpose()?
            .flatten()
        {
            None => newest("run_id = ?3 ORDER BY no DESC", &id),
            found => Ok(found),
        },
        RunSelector::Fingerprint(digest) => {
            newest("fingerprint = ?3 ORDER BY created_at DESC, no DESC", &digest.cast_signed())
        }
    };
    let Some(mut run) = find()? else { return Ok(None) };
    // An open run that is no longer in memory has been closed since its row was read.
    if add_recent(&mut run, recent) { Ok(Some(run)) } else { find() }
}

/// Brings an open run's counts up to date. Says whether they are now.
pub(super) fn add_recent(run: &mut RunRecord, recent: &Recent) -> bool {
    if run.ended_at.is_some() {
        return true;
    }
    let Some((last_seq, next_offset)) =
        recent.lock().get(&run.id).map(|open| (open.last_seq, open.next_offset))
    else {
        return false;
    };
    run.last_seq = run.last_seq.max(last_seq.cast_unsigned());
    run.next_offset = run.next_offset.max(next_offset.cast_unsigned());
    true
}

pub(super) fn open_runs(
    connection: &Connection,
    recent: &Recent,
) -> rusqlite::Result<Vec<RunRecord>> {
    let mut select = connection.prepare("SELECT * FROM runs WHERE ended_at IS NULL ORDER BY no")?;
    let mut runs = select.query_map([], run_record)?.collect::<rusqlite::Result<Vec<_>>>()?;
    runs.retain_mut(|run| add_recent(run, recent));
    Ok(runs)
}

pub(super) fn attachment(
    connection: &Connection,
    run: &RunKey,
    which: Attachment,
) -> rusqlite::Result<Option<String>> {
    let mut select = connection
        .prepare_cached(&format!("SELECT json FROM attachments WHERE run = {RUN} AND kind = ?3"))?;
    select
        .query_row(params![run.thread.tenant, run.id.as_bytes(), attachment_kind(which)], |row| {
            row.get(0)
        })
        .optional()
}

pub(super) fn findings(connection: &Connection, run: &RunKey) -> rusqlite::Result<Vec<Finding>> {
    let mut select = connection
        .prepare_cached(&format!("SELECT json FROM findings WHERE run = {RUN} ORDER BY rowid"))?;
    select
        .query_map(params![run.thread.tenant, run.id.as_bytes()], |row| json(row, "json"))?
        .collect()
}

pub(super) fn thread(
    connection: &Connection,
    thread: &ThreadKey,
) -> rusqlite::Result<Option<ThreadRecord>> {
    let mut select =
        connection.prepare_cached("SELECT * FROM threads WHERE tenant = ? AND thread_id = ?")?;
    select.query_row([&thread.tenant, &thread.thread_id], thread_record).optional()
}

pub(super) fn transcript(
    connection: &Connection,
    thread: &ThreadKey,
) -> rusqlite::Result<Option<String>> {
    let mut select = connection
        .prepare_cached(&format!("SELECT json FROM transcripts WHERE thread = {THREAD}"))?;
    select.query_row([&thread.tenant, &thread.thread_id], |row| row.get(0)).optional()
}

pub(super) fn is_retired(connection: &Connection, thread: &ThreadKey) -> rusqlite::Result<bool> {
    let mut select =
        connection.prepare_cached("SELECT 1 FROM retired_thread_ids WHERE digest = ?")?;
    select.exists([thread.retired_id()])
}

pub(super) fn is_answered(
    connection: &Connection,
    thread: &ThreadKey,
    interrupt_id: &str,
) -> rusqlite::Result<bool> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT 1 FROM answers WHERE thread = {THREAD} AND interrupt_id = ?3"
    ))?;
    select.exists(params![thread.tenant, thread.thread_id, interrupt_id])
}

/// An extent that is written between the two looks is left out once.
pub(super) fn totals(
    connection: &Connection,
    recent: &Recent,
    tenant: &str,
) -> rusqlite::Result<Totals> {
    let mut totals = Totals::default();
    let mut select = connection.prepare_cached("SELECT * FROM totals WHERE tenant = ?")?;
    if let Some(row) = select.query([tenant])?.next()? {
        (totals.threads, totals.runs) = (count(row, "threads")?, count(row, "runs")?);
        (totals.events, totals.stored_bytes) = (count(row, "events")?, count(row, "bytes")?);
        (totals.input_tokens, totals.output_tokens) =
            (count(row, "input_tokens")?, count(row, "output_tokens")?);
    }
    for open in recent.lock().values().filter(|open| *open.tenant == *tenant) {
        totals.events += (open.last_seq - open.indexed_seq).cast_unsigned();
        totals.stored_bytes += open.bytes;
    }
    Ok(totals)
}

pub(super) fn run_record(row: &Row<'_>) -> rusqlite::Result<RunRecord> {
    let mut run = RunRecord::default();
    run.id = Uuid::from_bytes(row.get("id")?);
    (run.tenant, run.thread_id, run.run_id) =
        (row.get("tenant")?, row.get("thread_id")?, row.get("run_id")?);
    (run.agent, run.user, run.project) = (row.get("agent")?, row.get("user")?, row.get("project")?);
    (run.status, run.error, run.usage) = (status(row)?, json(row, "error")?, json(row, "usage")?);
    (run.last_seq, run.next_offset) = (count(row, "last_seq")?, count(row, "next_offset")?);
    (run.finding_count, run.skipped) = (count(row, "finding_count")?, row.get("skipped")?);
    run.created_at = time(row.get("created_at")?)?;
    run.ended_at = row.get::<_, Option<i64>>("ended_at")?.map(time).transpose()?;
    run.fingerprint = row.get::<_, Option<i64>>("fingerprint")?.map(i64::cast_unsigned);
    run.last_request = row.get::<_, Option<i64>>("last_request")?.map(i64::cast_unsigned);
    run.calls_back = row.get("calls_back")?;
    Ok(run)
}

pub(super) fn thread_record(row: &Row<'_>) -> rusqlite::Result<ThreadRecord> {
    let mut thread = ThreadRecord::default();
    (thread.thread_id, thread.name) = (row.get("thread_id")?, row.get("name")?);
    (thread.agent, thread.user, thread.project) =
        (row.get("agent")?, row.get("user")?, row.get("project")?);
    (thread.status, thread.archived) = (status(row)?, row.get("archived")?);
    (thread.created_at, thread.updated_at) =
        (time(row.get("created_at")?)?, time(row.get("updated_at")?)?);
    thread.agent_thread_id = row.get("agent_thread_id")?;
    Ok(thread)
}

pub(super) fn count(row: &Row<'_>, column: &str) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

pub(super) fn time(milliseconds: i64) -> rusqlite::Result<Timestamp> {
    Timestamp::from_millisecond(milliseconds)
        .map_err(|_| FromSqlError::OutOfRange(milliseconds).into())
}

fn status(row: &Row<'_>) -> rusqlite::Result<RunStatus> {
    RunStatus::from_word(row.get_ref("status")?.as_str()?)
        .ok_or_else(|| FromSqlError::InvalidType.into())
}

fn json<T: serde::de::DeserializeOwned>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}
