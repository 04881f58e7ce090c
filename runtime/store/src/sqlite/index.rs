//! Finding a run's batches in a table that has no index.
//!
//! An index on the log would dirty one page for every live run in every commit. So the row numbers
//! of a run's newest batches are kept in memory. They are written together, as one row of
//! `extents`, when there are many of them, when the run is closed, or when they grow old. After a
//! restart, the end of the log is read to find the batches that are in no extent.
//!
//! A batch's entry leaves memory only after its extent is committed. So a reader that looks in
//! memory first and in the database second misses none.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use rusqlite::{Connection, params};
use uuid::Uuid;

/// A run's extent is written once it lists about this many batches, or they hold this many bytes.
const EXTENT_BATCHES: usize = 240;
const EXTENT_BYTES: u64 = 4 << 20;

/// The runs whose logs are open, by id. The writer changes this, and readers look at it.
pub(super) type OpenRuns = Arc<Mutex<HashMap<Uuid, OpenRun>>>;

/// Where one batch is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub last_seq: i64,
    /// The batch's `no` in the table `batches`.
    pub batch: i64,
}

/// What one more batch changes about its run.
#[derive(Debug, Clone, Copy)]
pub(super) struct AddedBatch {
    pub entry: Entry,
    pub next_offset: i64,
    pub bytes: u64,
}

/// What has been appended to a run since its last extent.
#[derive(Debug, Clone)]
pub(super) struct OpenRun {
    /// The run's `no` in the table `runs`.
    pub no: i64,
    pub tenant: Arc<str>,
    pub entries: Vec<Entry>,
    /// The size of the batches in `entries`.
    pub bytes: u64,
    pub last_seq: i64,
    pub next_offset: i64,
    /// The `last_seq` in the run's row, which is that of its last extent.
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

    pub fn add(&mut self, AddedBatch { entry, next_offset, bytes }: AddedBatch) {
        self.entries.push(entry);
        self.last_seq = entry.last_seq;
        self.next_offset = next_offset;
        self.bytes += bytes;
    }

    /// Whether the run is due for an extent.
    pub fn is_full(&self) -> bool {
        // Runs that grow at the same pace would otherwise all write their extents in the same few
        // commits.
        let head_start = self.no as usize % (EXTENT_BATCHES / 4);
        self.entries.len() + head_start >= EXTENT_BATCHES || self.bytes >= EXTENT_BYTES
    }

    /// Writes the extent and brings the run's row up to date.
    pub fn write_extent(&self, connection: &Connection) -> rusqlite::Result<()> {
        let Some(last) = self.entries.last() else { return Ok(()) };
        let numbers = self.entries.iter().flat_map(|entry| [entry.last_seq, entry.batch]);
        let entries: Vec<u8> = numbers.flat_map(i64::to_le_bytes).collect();
        let mut insert = connection.prepare_cached("INSERT INTO extents VALUES (?, ?, ?, ?)")?;
        insert.execute(params![self.no, last.last_seq, last.batch, entries])?;
        let mut update = connection.prepare_cached(
            "UPDATE runs SET last_seq = ?, next_offset = ?, bytes = bytes + ? WHERE no = ?",
        )?;
        update.execute([self.last_seq, self.next_offset, self.bytes.cast_signed(), self.no])?;
        Ok(())
    }

    /// The run as it is once its extent has been committed.
    pub fn indexed(&self) -> Self {
        Self::new(self.no, self.tenant.clone(), self.last_seq, self.next_offset)
    }

    /// Forgets the entries of `written`, an earlier copy of this run whose extent has been
    /// committed.
    pub fn forget(&mut self, written: &Self) {
        self.entries.drain(..written.entries.len());
        self.bytes -= written.bytes;
        self.indexed_seq = written.last_seq;
    }
}

/// Reads the column `extents.entries`.
pub(super) fn decode(entries: &[u8]) -> impl Iterator<Item = Entry> {
    let (pairs, _) = entries.as_chunks::<8>().0.as_chunks::<2>();
    pairs.iter().map(|&[last_seq, batch]| Entry {
        last_seq: i64::from_le_bytes(last_seq),
        batch: i64::from_le_bytes(batch),
    })
}

/// Rebuilds what the last process had in memory. Every batch up to `indexed_through` is in an
/// extent.
pub(super) fn load(
    connection: &Connection,
    indexed_through: i64,
) -> rusqlite::Result<HashMap<Uuid, OpenRun>> {
    struct Loading {
        id: Uuid,
        run: OpenRun,
        last_indexed_batch: i64,
    }

    let mut open = connection.prepare(
        "SELECT id, no, tenant, last_seq, next_offset, (SELECT coalesce(max(last_batch), 0) FROM extents WHERE run = runs.no)
         FROM runs WHERE ended_at IS NULL",
    )?;
    let mut by_number: HashMap<i64, Loading> = HashMap::default();
    let mut rows = open.query([])?;
    while let Some(row) = rows.next()? {
        let id = Uuid::from_bytes(row.get(0)?);
        let run = OpenRun::new(row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
        by_number.insert(run.no, Loading { id, run, last_indexed_batch: row.get(5)? });
    }

    let mut log_end = connection.prepare(
        "SELECT run, last_seq, no, next_offset, bytes FROM batches WHERE no > ? ORDER BY no",
    )?;
    let mut rows = log_end.query([indexed_through])?;
    while let Some(row) = rows.next()? {
        let entry = Entry { last_seq: row.get(1)?, batch: row.get(2)? };
        if let Some(loading) = by_number.get_mut(&row.get(0)?)
            && entry.batch > loading.last_indexed_batch
        {
            let bytes = row.get::<_, i64>(4)?.cast_unsigned();
            loading.run.add(AddedBatch { entry, next_offset: row.get(3)?, bytes });
        }
    }
    Ok(by_number.into_values().map(|loading| (loading.id, loading.run)).collect())
}
