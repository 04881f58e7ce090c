//! Giving back the space of deleted runs, in steps short enough to fit between commits.

use rusqlite::{Connection, OptionalExtension};

use super::index;

/// One step removes whole extents until it has removed this many rows, or frees this many pages.
const STEP_ROWS: usize = 16;
const STEP_PAGES: u32 = 256;

/// Removes some batches of deleted runs, and gives some free pages back. Says whether more is due.
pub(super) fn collect(connection: &Connection) -> rusqlite::Result<bool> {
    let mut oldest = connection.prepare_cached(
        "SELECT deleted_runs.run, extents.rowid, entries FROM deleted_runs LEFT JOIN extents USING (run) LIMIT 1",
    )?;
    let mut rows = 0;
    while rows < STEP_ROWS {
        let row = oldest.query_row([], |row| {
            Ok((
                row.get::<_, i64>(0)?,
                row.get::<_, Option<i64>>(1)?,
                row.get::<_, Option<Vec<u8>>>(2)?,
            ))
        });
        match row.optional()? {
            Some((_, Some(extent), Some(entries))) => {
                for entry in index::decode(&entries) {
                    rows += connection
                        .prepare_cached("DELETE FROM batches WHERE no = ?")?
                        .execute([entry.batch])?;
                }
                connection
                    .prepare_cached("DELETE FROM extents WHERE rowid = ?")?
                    .execute([extent])?;
            }
            Some((run, ..)) => {
                rows += connection
                    .prepare_cached("DELETE FROM deleted_runs WHERE run = ?")?
                    .execute([run])?
            }
            None => {
                connection.pragma(None, "incremental_vacuum", STEP_PAGES, |_| Ok(()))?;
                return connection.pragma_query_value(None, "freelist_count", |row| {
                    Ok(row.get::<_, i64>(0)? > 0)
                });
            }
        }
    }
    Ok(true)
}
