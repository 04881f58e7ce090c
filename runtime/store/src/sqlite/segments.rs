//! The segments of closed runs, and the runs that still need theirs.

use rusqlite::{Connection, OptionalExtension, Result, params};
use uuid::Uuid;

use super::read::RUN;
use super::{clean_up, index, rows};
use crate::{Compaction, RunKey, Segment, ThreadKey, Uncompacted};

pub(super) fn uncompacted(connection: &Connection, limit: u32) -> Result<Vec<Uncompacted>> {
    let mut select = connection.prepare_cached(
        "SELECT tenant, thread_id, id, after, last_seq FROM uncompacted CROSS JOIN runs ON no = run ORDER BY run LIMIT ?",
    )?;
    let found = select.query_map([limit], |row| {
        let thread = ThreadKey::new(row.get::<_, String>(0)?, row.get::<_, String>(1)?);
        Ok(Uncompacted {
            run: RunKey { thread, id: Uuid::from_bytes(row.get(2)?) },
            after: rows::count(row, "after")?,
            last_seq: rows::count(row, "last_seq")?,
        })
    })?;
    found.collect()
}

pub(super) fn first_after(
    connection: &Connection,
    run: &RunKey,
    after: u64,
) -> Result<Option<Segment>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT last_seq, data FROM segments WHERE run = {RUN} AND last_seq > ?3 ORDER BY last_seq LIMIT 1"
    ))?;
    let values =
        params![run.thread.tenant, run.id.as_bytes(), i64::try_from(after).unwrap_or(i64::MAX)];
    let segment = select.query_row(values, |row| {
        Ok(Segment { last_seq: rows::count(row, "last_seq")?, data: row.get("data")? })
    });
    segment.optional()
}

pub(super) fn compact(connection: &Connection, compactions: &[Compaction]) -> Result<()> {
    for compaction in compactions {
        let Compaction { found: Uncompacted { run, after, last_seq: _ }, segment } = compaction;
        let mut take = connection.prepare_cached(&format!(
            "DELETE FROM uncompacted WHERE run = {RUN} AND after = ?3 RETURNING run"
        ))?;
        let values = params![run.thread.tenant, run.id.as_bytes(), after.cast_signed()];
        let taken = take.query_one(values, |row| row.get::<_, i64>(0)).optional()?;
        let (Some(run), Some(Segment { last_seq, data })) = (taken, segment) else { continue };
        let last_seq = last_seq.cast_signed();
        let mut insert = connection.prepare_cached("INSERT INTO segments VALUES (?, ?, ?)")?;
        insert.execute(params![run, last_seq, data])?;
        remove_batches(connection, run, last_seq)?;
        if !compaction.is_last() {
            let mut insert = connection.prepare_cached("INSERT INTO uncompacted VALUES (?, ?)")?;
            insert.execute([run, last_seq])?;
        }
    }
    clean_up::free_pages(connection).map(drop)
}

/// Removes a run's batches up to a sequence number, and the extents that list no others.
fn remove_batches(connection: &Connection, run: i64, through: i64) -> Result<()> {
    let mut select = connection.prepare_cached(
        "SELECT last_seq, entries FROM extents WHERE run = ? ORDER BY last_seq, last_batch",
    )?;
    let mut delete = connection.prepare_cached("DELETE FROM batches WHERE no = ?")?;
    let mut extents = select.query([run])?;
    while let Some(extent) = extents.next()? {
        let entries = index::decode(extent.get_ref(1)?.as_blob()?);
        for entry in entries.filter(|entry| entry.last_seq <= through) {
            delete.execute([entry.batch])?;
        }
        if extent.get::<_, i64>(0)? > through {
            break;
        }
    }
    drop(extents);
    let mut delete =
        connection.prepare_cached("DELETE FROM extents WHERE run = ? AND last_seq <= ?")?;
    delete.execute([run, through]).map(drop)
}
