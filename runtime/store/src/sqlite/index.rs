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

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use rusqlite::{Connection, params};
use uuid::Uuid;

use super::journal::BatchRow;
use super::statements::Statements;

/// A run's extent is written once it lists about this many batches, or they hold this many bytes.
const EXTENT_BATCHES: usize = 240;
const EXTENT_BYTES: u64 = 4 << 20;

/// The runs whose logs are open, by id. The writer changes this, and readers look at it.
pub(super) type OpenRuns = Mutex<HashMap<Uuid, OpenRun>>;

/// Where one batch is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub last_seq: i64,
    /// The batch's `no` in the table `batches`.
    pub batch: i64,
}

/// What one commit changes in [`OpenRuns`]. Readers must not see that before it is durable.
#[derive(Default)]
pub(super) struct IndexChanges {
    pub created: HashMap<Uuid, OpenRun>,
    pub batches: Vec<BatchRow>,
    pub closed: HashSet<Uuid>,
}

/// What has been appended to a run since its last extent.
#[derive(Debug, Clone)]
pub(super) struct OpenRun {
    pub id: Uuid,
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
    /// Whether the run has had its last extent, and is only here until that has been flushed.
    pub is_closed: bool,
}

impl IndexChanges {
    /// The `no` of a run, if the commit has left its log open so far.
    pub fn number_of_open(&self, id: Uuid, open_runs: &OpenRuns) -> Option<i64> {
        let open_runs = open_runs.lock();
        let run = self.created.get(&id).or_else(|| open_runs.get(&id))?;
        (!run.is_closed && !self.closed.contains(&id)).then_some(run.no)
    }

    /// Closes a run if it is open, and gives it with all of its batches that are in no extent.
    pub fn close(&mut self, id: Uuid, open_runs: &OpenRuns) -> Option<OpenRun> {
        self.number_of_open(id, open_runs)?;
        self.closed.insert(id);
        let created = self.created.get(&id).cloned();
        let mut run = created.or_else(|| open_runs.lock().get(&id).cloned())?;
        for row in self.batches.iter().filter(|row| row.run_id == id) {
            run.add(row);
        }
        Some(run)
    }

    /// A closed run stays as it was before the commit. That is what a reader must see who finds it
    /// still open in the database.
    pub fn apply_to(&self, open_runs: &mut HashMap<Uuid, OpenRun>) {
        open_runs.extend(self.created.iter().map(|(id, run)| (*id, run.clone())));
        for id in &self.closed {
            open_runs.entry(*id).and_modify(|run| run.is_closed = true);
        }
        for row in &self.batches {
            if let Some(run) = open_runs.get_mut(&row.run_id).filter(|run| !run.is_closed) {
                run.add(row);
            }
        }
    }
}

impl OpenRun {
    pub fn new(id: Uuid, no: i64, tenant: Arc<str>, last_seq: i64, next_offset: i64) -> Self {
        Self {
            id,
            no,
            tenant,
            entries: Vec::new(),
            bytes: 0,
            last_seq,
            next_offset,
            indexed_seq: last_seq,
            is_closed: false,
        }
    }

    fn add(&mut self, row: &BatchRow) {
        self.entries.push(Entry { last_seq: row.last_seq, batch: row.no });
        self.last_seq = row.last_seq;
        self.next_offset = row.next_offset;
        self.bytes += row.bytes.cast_unsigned();
    }

    /// Whether a batch with this `no` or a lower one is in no extent.
    pub fn has_batch_by(&self, no: i64) -> bool {
        self.entries.first().is_some_and(|entry| entry.batch <= no)
    }

    /// Whether the run is due for an extent.
    pub fn is_full(&self) -> bool {
        // Runs that grow at the same pace would otherwise all write their extents in the same few
        // commits.
        let head_start = self.no as usize % (EXTENT_BATCHES / 4);
        self.entries.len() + head_start >= EXTENT_BATCHES || self.bytes >= EXTENT_BYTES
    }

    /// Writes the extent and brings the run's row up to date.
    pub fn write_extent(&self, statements: &mut Statements<'_>) -> rusqlite::Result<()> {
        let Some(last) = self.entries.last() else { return Ok(()) };
        let numbers = self.entries.iter().flat_map(|entry| [entry.last_seq, entry.batch]);
        let entries: Vec<u8> = numbers.flat_map(i64::to_le_bytes).collect();
        statements.execute(
            "INSERT INTO extents VALUES (?, ?, ?, ?)",
            params![self.no, last.last_seq, last.batch, entries],
        )?;
        statements.execute(
            "UPDATE runs SET last_seq = ?, next_offset = ?, bytes = bytes + ? WHERE no = ?",
            params![self.last_seq, self.next_offset, self.bytes.cast_signed(), self.no],
        )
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

/// Rebuilds what the last process had in memory.
pub(super) fn load(connection: &Connection) -> rusqlite::Result<HashMap<Uuid, OpenRun>> {
    struct Loading {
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
        let run = OpenRun::new(id, row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
        by_number.insert(run.no, Loading { run, last_indexed_batch: row.get(5)? });
    }

    let mut log_end = connection.prepare(
        "SELECT no, run, last_seq, next_offset, bytes FROM batches WHERE no > (SELECT indexed_through FROM meta) ORDER BY no",
    )?;
    let mut rows = log_end.query([])?;
    while let Some(row) = rows.next()? {
        let no = row.get(0)?;
        if let Some(loading) = by_number.get_mut(&row.get(1)?)
            && no > loading.last_indexed_batch
        {
            loading.run.add(&BatchRow {
                no,
                last_seq: row.get(2)?,
                next_offset: row.get(3)?,
                bytes: row.get(4)?,
                ..BatchRow::default()
            });
        }
    }
    Ok(by_number.into_values().map(|loading| (loading.run.id, loading.run)).collect())
}
