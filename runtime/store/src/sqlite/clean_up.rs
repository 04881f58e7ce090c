//! Gives back the space of deleted runs, in steps that are short enough to fit between commits.

use rusqlite::{Connection, OptionalExtension};

use super::index;

/// One step removes whole extents until it has removed this many rows, or frees this many pages.
const STEP_ROWS: usize = 16;
const STEP_PAGES: u32 = 256;

/// Removes some batches of deleted runs or, once there are none, shrinks the file. Returns whether
/// more is due.
pub(super) fn step(connection: &Connection) -> rusqlite::Result<bool> {
    let delete = |sql, key: i64| connection.prepare_cached(sql)?.execute([key]);
    let mut oldest = connection.prepare_cached(
        "SELECT deleted_runs.run, extents.rowid, entries FROM deleted_runs LEFT JOIN extents USING (run) LIMIT 1",
    )?;
    let mut rows = 0;
    while rows < STEP_ROWS {
        let next = oldest.query_row([], |row| {
            let extent = row.get::<_, Option<i64>>(1)?.zip(row.get::<_, Option<Vec<u8>>>(2)?);
            Ok((row.get(0)?, extent))
        });
        match next.optional()? {
            Some((_, Some((extent, entries)))) => {
                for entry in index::decode(&entries) {
                    rows += delete("DELETE FROM batches WHERE no = ?", entry.batch)?;
                }
                delete("DELETE FROM extents WHERE rowid = ?", extent)?;
            }
            Some((run, None)) => rows += delete("DELETE FROM deleted_runs WHERE run = ?", run)?,
            None => return free_pages(connection),
        }
    }
    Ok(true)
}

/// Shrinks the file by one step, and returns whether it has more free pages.
pub(super) fn free_pages(connection: &Connection) -> rusqlite::Result<bool> {
    connection.pragma(None, "incremental_vacuum", STEP_PAGES, |_| Ok(()))?;
    connection.pragma_query_value(None, "freelist_count", |row| Ok(row.get::<_, i64>(0)? > 0))
}
