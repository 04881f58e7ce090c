//! Finding a run's batches in a table that has no index.
//!
//! An index on the log would dirty one page for every live run in every commit. So the places of a
//! run's newest batches are kept in memory, and written as one extent when there are many, when the
//! run is closed, or when they grow old. After a restart, the end of the log is read to find the rest.
//!
//! A batch leaves memory only after its extent is committed. A reader who looks in memory first
//! and in the database second therefore misses none.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use rusqlite::{Connection, params};
use uuid::Uuid;

/// An extent is written at up to this many batches, or this many bytes of them.
const EXTENT_BATCHES: usize = 240;
const EXTENT_BYTES: u64 = 4 << 20;

/// What is in no extent yet, for each run whose log is open.
pub(super) type Recent = Arc<Mutex<HashMap<Uuid, OpenRun>>>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub last_seq: i64,
    pub batch: i64,
}

/// What one more batch changes about its run.
#[derive(Debug, Clone, Copy)]
pub(super) struct Added {
    pub entry: Entry,
    pub next_offset: i64,
    pub bytes: u64,
}

#[derive(Debug, Clone)]
pub(super) struct OpenRun {
    pub no: i64,
    pub tenant: Arc<str>,
    pub entries: Vec<Entry>,
    /// Of the frames in `entries`.
    pub bytes: u64,
    pub last_seq: i64,
    pub next_offset: i64,
    /// `last_seq` as the run's row has it.
    pub indexed_seq: i64,
}

impl OpenRun {
    pub fn new(no: i64, tenant: Arc<str>, last_seq: i64, next_offset: i64) -> Self {
        Self {
            no,
            tenant,
            entries: Vec::new(),
            bytes: 0,
            last_seq,
            next_offset,
            indexed_seq: last_seq,
        }
    }

    pub fn add(&mut self, Added { entry, next_offset, bytes }: Added) {
        self.entries.push(entry);
        (self.last_seq, self.next_offset) = (entry.last_seq, next_offset);
        self.bytes += bytes;
    }

    pub fn is_full(&self) -> bool {
        // Runs that keep step would otherwise all write their extents in the same few commits.
        let head_start = self.no as usize % (EXTENT_BATCHES / 4);
        self.entries.len() + head_start >= EXTENT_BATCHES || self.bytes >= EXTENT_BYTES
    }

    /// Writes the extent and brings the run's row up to date.
    pub fn write_extent(&self, connection: &Connection) -> rusqlite::Result<()> {
        if let Some(last) = self.entries.last() {
            let entries: Vec<u8> = self
                .entries
                .iter()
                .flat_map(|entry| [entry.last_seq, entry.batch])
                .flat_map(i64::to_le_bytes)
                .collect();
            let mut insert =
                connection.prepare_cached("INSERT INTO extents VALUES (?, ?, ?, ?)")?;
            insert.execute(params![self.no, last.last_seq, last.batch, entries])?;
            let mut update = connection.prepare_cached(
                "UPDATE runs SET last_seq = ?, next_offset = ?, bytes = bytes + ? WHERE no = ?",
            )?;
            update.execute([self.last_seq, self.next_offset, self.bytes.cast_signed(), self.no])?;
        }
        Ok(())
    }

    /// The run as it is once its extent has been committed.
    pub fn indexed(&self) -> Self {
        Self::new(self.no, self.tenant.clone(), self.last_seq, self.next_offset)
    }

    /// Keeps only what has been added since it was `written`, whose extent has been committed.
    pub fn forget(&mut self, written: &Self) {
        self.entries.drain(..written.entries.len());
        (self.bytes, self.indexed_seq) = (self.bytes - written.bytes, written.last_seq);
    }
}

pub(super) fn decode(entries: &[u8]) -> impl Iterator<Item = Entry> {
    let (pairs, _) = entries.as_chunks::<8>().0.as_chunks::<2>();
    pairs.iter().map(|&[last_seq, batch]| Entry {
        last_seq: i64::from_le_bytes(last_seq),
        batch: i64::from_le_bytes(batch),
    })
}

/// Rebuilds what the last process had in memory.
pub(super) fn load(
    connection: &Connection,
    indexed_through: i64,
) -> rusqlite::Result<HashMap<Uuid, OpenRun>> {
    let mut open = connection.prepare(
        "SELECT id, no, tenant, last_seq, next_offset, (SELECT coalesce(max(last_batch), 0) FROM extents WHERE run = runs.no)
         FROM runs WHERE ended_at IS NULL",
    )?;
    let mut by_number: HashMap<i64, (Uuid, OpenRun, i64)> = HashMap::default();
    let mut rows = open.query([])?;
    while let Some(row) = rows.next()? {
        let run = OpenRun::new(row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
        by_number.insert(run.no, (Uuid::from_bytes(row.get(0)?), run, row.get(5)?));
    }

    let mut log_end = connection.prepare(
        "SELECT run, last_seq, no, next_offset, bytes FROM batches WHERE no > ? ORDER BY no",
    )?;
    let mut rows = log_end.query([indexed_through])?;
    while let Some(row) = rows.next()? {
        let entry = Entry { last_seq: row.get(1)?, batch: row.get(2)? };
        if let Some((_, run, _)) =
            by_number.get_mut(&row.get(0)?).filter(|(.., last_indexed)| entry.batch > *last_indexed)
        {
            let bytes = row.get::<_, i64>(4)?.cast_unsigned();
            run.add(Added { entry, next_offset: row.get(3)?, bytes });
        }
    }
    Ok(by_number.into_values().map(|(id, run, _)| (id, run)).collect())
}
