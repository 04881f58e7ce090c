//! Reading one run or one thread. Every query names the tenant.

use jiff::Timestamp;
use runbus_protocol::Finding;
use rusqlite::{Connection, OptionalExtension, ToSql, Transaction, params};
use uuid::Uuid;

use super::index::{self, Entry, OpenRuns};
use super::rows;
use super::staging::Staging;
use crate::columns::{attachment_kind, digests_from_bytes};
use crate::{Attachment, Batch, RunKey, RunRecord, RunSelector, ThreadKey, ThreadRecord, Totals};

/// Subqueries for the row of a thread or a run, whose key is in the first two parameters.
pub(super) const THREAD: &str = "(SELECT no FROM threads WHERE tenant = ?1 AND thread_id = ?2)";
pub(super) const RUN: &str = "(SELECT no FROM runs WHERE tenant = ?1 AND id = ?2)";

/// Has all queries see the same commits, for as long as the result is held.
pub(super) fn snapshot(connection: &Connection) -> rusqlite::Result<Option<Transaction<'_>>> {
    connection.is_autocommit().then(|| connection.unchecked_transaction()).transpose()
}

pub(super) fn batches(
    connection: &Connection,
    Staging { open_runs, unflushed, .. }: &Staging,
    run: &RunKey,
    after: u64,
    max_bytes: usize,
) -> rusqlite::Result<Vec<Batch>> {
    let mut reached = i64::try_from(after).unwrap_or(i64::MAX);
    let in_memory = open_runs
        .lock()
        .get(&run.id)
        .filter(|open| open.tenant == run.thread.tenant)
        .map(|open| open.entries.clone());
    // Memory is read before the database, so that a row that is flushed meanwhile is in one of
    // them.
    let unflushed: Vec<_> = (unflushed.lock().batches.iter())
        .filter(|row| row.run_id == run.id && row.last_seq > reached)
        .cloned()
        .collect();

    let _snapshot = snapshot(connection)?;
    let mut extents = connection.prepare_cached(&format!("SELECT entries FROM extents WHERE run = {RUN} AND last_seq > ?3 ORDER BY last_seq, last_batch"))?;
    let extents = extents
        .query_map(params![run.thread.tenant, run.id.as_bytes(), reached], |row| {
            Ok(index::decode(row.get_ref(0)?.as_blob()?).collect::<Vec<Entry>>())
        })?;
    let mut select =
        connection.prepare_cached("SELECT at, frames, bytes FROM batches WHERE no = ?")?;
    let mut batches = Vec::new();
    let mut bytes = 0;
    for entries in extents.chain(in_memory.map(Ok)) {
        for Entry { last_seq, batch: no } in entries? {
            // An entry that was in memory may be in an extent by now, and a batch may hold no
            // event.
            if last_seq <= reached {
                continue;
            }
            let found = match unflushed.binary_search_by_key(&no, |row| row.no) {
                Ok(position) => {
                    let row = &unflushed[position];
                    rows::batch(last_seq, row.at, &row.frames, row.bytes)
                }
                Err(_) => select.query_row([no], |row| {
                    rows::batch(last_seq, row.get(0)?, row.get_ref(1)?.as_blob()?, row.get(2)?)
                }),
            };
            let Some(batch) = found.optional()? else { return Ok(batches) };
            reached = last_seq;
            bytes += batch.frames.bytes().len();
            batches.push(batch);
            if bytes >= max_bytes {
                return Ok(batches);
            }
        }
    }
    Ok(batches)
}

pub(super) fn run(
    connection: &Connection,
    open_runs: &OpenRuns,
    thread: &ThreadKey,
    selector: RunSelector<'_>,
) -> rusqlite::Result<Option<RunRecord>> {
    let newest = |condition: &str, value: &dyn ToSql| {
        let mut select = connection.prepare_cached(&format!(
            "SELECT * FROM runs WHERE thread = {THREAD} AND {condition} LIMIT 1"
        ))?;
        select.query_row(params![thread.tenant, thread.thread_id, value], rows::run).optional()
    };
    let find = || match selector {
        RunSelector::Id(id) => {
            if let Ok(hub_id) = Uuid::try_parse(id)
                && let Some(run) = newest("id = ?3", hub_id.as_bytes())?
            {
                return Ok(Some(run));
            }
            newest("run_id = ?3 ORDER BY no DESC", &id)
        }
        RunSelector::Fingerprint(digest) => {
            newest("fingerprint = ?3 ORDER BY created_at DESC, no DESC", &digest.cast_signed())
        }
    };
    let Some(mut run) = find()? else { return Ok(None) };
    if add_unindexed(&mut run, open_runs) { Ok(Some(run)) } else { find() }
}

pub(super) fn run_number(connection: &Connection, run: &RunKey) -> rusqlite::Result<Option<u64>> {
    let mut select = connection.prepare_cached(&format!("SELECT {RUN}"))?;
    let number: Option<i64> =
        select.query_one(params![run.thread.tenant, run.id.as_bytes()], |row| row.get(0))?;
    Ok(number.map(i64::cast_unsigned))
}

pub(super) fn next_run(
    connection: &Connection,
    open_runs: &OpenRuns,
    thread: &ThreadKey,
    after: u64,
) -> rusqlite::Result<Option<(u64, RunRecord)>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT * FROM runs WHERE no = (SELECT min(no) FROM runs INDEXED BY runs_by_thread WHERE thread = {THREAD} AND no > ?3)"
    ))?;
    let mut find = || {
        let values = params![thread.tenant, thread.thread_id, after.cast_signed()];
        select.query_row(values, |row| Ok((rows::count(row, "no")?, rows::run(row)?))).optional()
    };
    let Some((number, mut run)) = find()? else { return Ok(None) };
    if add_unindexed(&mut run, open_runs) { Ok(Some((number, run))) } else { find() }
}

/// Adds to an open run's counts the batches that are in no extent yet. Returns false if the run has
/// been closed or deleted since its row was read, which leaves the record out of date.
pub(super) fn add_unindexed(run: &mut RunRecord, open_runs: &OpenRuns) -> bool {
    if run.ended_at.is_some() {
        return true;
    }
    let open_runs = open_runs.lock();
    let Some(open) = open_runs.get(&run.id) else { return false };
    run.last_seq = run.last_seq.max(open.last_seq.cast_unsigned());
    run.next_offset = run.next_offset.max(open.next_offset.cast_unsigned());
    true
}

pub(super) fn open_runs(
    connection: &Connection,
    open_runs: &OpenRuns,
) -> rusqlite::Result<Vec<RunRecord>> {
    let mut select = connection.prepare("SELECT * FROM runs WHERE ended_at IS NULL ORDER BY no")?;
    let mut runs = select.query_map([], rows::run)?.collect::<rusqlite::Result<Vec<_>>>()?;
    runs.retain_mut(|run| add_unindexed(run, open_runs));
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
        .query_map(params![run.thread.tenant, run.id.as_bytes()], |row| rows::json(row, "json"))?
        .collect()
}

pub(super) fn thread(
    connection: &Connection,
    thread: &ThreadKey,
) -> rusqlite::Result<Option<ThreadRecord>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {} FROM threads WHERE tenant = ? AND thread_id = ?",
        rows::THREAD_COLUMNS
    ))?;
    select.query_row([&thread.tenant, &thread.thread_id], rows::thread).optional()
}

/// About what the thread's messages, states and large values weigh.
pub(super) fn thread_bytes(connection: &Connection, thread: &ThreadKey) -> rusqlite::Result<i64> {
    let mut select = connection
        .prepare_cached("SELECT bytes FROM threads WHERE tenant = ? AND thread_id = ?")?;
    select.query_one([&thread.tenant, &thread.thread_id], |row| row.get(0))
}

pub(super) fn numbered_thread(
    connection: &Connection,
    tenant: &str,
    number: i64,
) -> rusqlite::Result<Option<ThreadRecord>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {} FROM threads WHERE no = ? AND tenant = ?",
        rows::THREAD_COLUMNS
    ))?;
    select.query_row(params![number, tenant], rows::thread).optional()
}

pub(super) fn deleted_messages(
    connection: &Connection,
    digest: i64,
    since: Timestamp,
) -> rusqlite::Result<Vec<u64>> {
    let mut select = connection.prepare_cached(
        "SELECT message_digests FROM tombstones INDEXED BY tombstones_by_digest WHERE digest = ? AND at > ?",
    )?;
    let lists = select.query_map([digest, since.as_millisecond()], |row| {
        Ok(digests_from_bytes(row.get_ref(0)?.as_blob()?))
    })?;
    Ok(lists.collect::<rusqlite::Result<Vec<_>>>()?.concat())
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

/// The totals are those of the table, plus what is in no extent yet. If an extent is written
/// between the two reads, this one answer leaves its batches out.
pub(super) fn totals(
    connection: &Connection,
    open_runs: &OpenRuns,
    tenant: &str,
) -> rusqlite::Result<Totals> {
    let mut select = connection.prepare_cached("SELECT * FROM totals WHERE tenant = ?")?;
    let mut totals = select.query_row([tenant], rows::totals).optional()?.unwrap_or_default();
    for open in open_runs.lock().values().filter(|open| !open.is_closed && *open.tenant == *tenant)
    {
        totals.events += (open.last_seq - open.indexed_seq).cast_unsigned();
        totals.stored_bytes += open.bytes;
    }
    Ok(totals)
}
