//! The journal: where a commit is made durable, with one write and one sync.
//!
//! SQLite would write five pages for a commit of events, and forty for one that starts or ends a
//! run. So commits wait here until a *flush* gives SQLite many at once, which then share their pages.
//!
//! The time between two flushes is an *epoch*. The file has one half for even epochs and one for
//! odd epochs, so that one half can fill while the other is flushed. A half is a series of records,
//! one for each commit. All numbers are little-endian and have 64 bits:
//!
//! ```text
//! record = XXH3(body, seed = epoch)  length of body  body
//! body   = for each row: no  run  last_seq  next_offset  at  bytes  length of frames  frames
//! ```
//!
//! A row is one of the table `batches`. But if its `run` is 0, it has the commit's
//! [statements](super::statements) in the place of frames.
//!
//! A half ends at the first record whose hash is wrong. The column `meta.epoch` holds the oldest
//! epoch that has not been flushed. Since the epoch seeds the hash, a record is valid for exactly
//! as long as the database lacks its rows.

use std::error::Error;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rusqlite::{Connection, params};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::error::WriteError;
use super::statements;
use crate::compression::compress;
use crate::write::{Append, Batch};

pub(super) const FILE: &str = "runbus.journal";
/// The file never grows, so that a sync has only the new bytes to write.
const HALF_BYTES: usize = 512 << 10;
const PAGE_BYTES: usize = 4096;
/// A flush is due at this many bytes or rows. A start or an end waits for a flush that is under
/// way, so these keep one to a few milliseconds.
const FLUSH_BYTES: usize = 256 << 10;
const FLUSH_ROWS: usize = 2048;
const RECORD_HEAD_BYTES: usize = 2 * 8;
const ROW_HEAD_BYTES: usize = 7 * 8;
/// The `run` of a row that has statements.
const NO_RUN: i64 = 0;

/// A row of the journal, and of the table `batches`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct BatchRow {
    /// The hub's id for the run. Only memory has this.
    pub run_id: Uuid,
    pub no: i64,
    pub run: i64,
    pub last_seq: i64,
    pub next_offset: i64,
    pub at: i64,
    pub bytes: i64,
    pub frames: Vec<u8>,
}

pub(super) struct Journal {
    file: File,
    epoch: i64,
    /// How many bytes and rows this epoch has added.
    bytes: usize,
    rows: usize,
    /// How many bytes of each half may hold records, which is what `wipe` has to overwrite.
    written: [usize; 2],
    /// Whether the last record was not written whole. It may be valid all the same, so it must be
    /// overwritten before the other half gets the same rows.
    is_torn: bool,
    /// Whether the other half's flush is under way, or has failed.
    is_other_half_needed: bool,
}

impl BatchRow {
    /// The row `no` for an append to the run whose row is `run`.
    pub fn of(append: &Append, no: i64, run: i64) -> Self {
        let Append { run: key, batch: Batch { frames, last_seq, at }, next_offset, changes: _ } =
            append;
        let frames = frames.bytes();
        Self {
            run_id: key.id,
            no,
            run,
            last_seq: last_seq.cast_signed(),
            next_offset: next_offset.cast_signed(),
            at: at.as_millisecond(),
            bytes: frames.len() as i64,
            frames: compress(frames).into_owned(),
        }
    }

    pub fn of_statements(no: i64, statements: Vec<u8>) -> Self {
        Self { no, run: NO_RUN, frames: statements, ..Self::default() }
    }

    pub fn insert(&self, connection: &Connection) -> rusqlite::Result<()> {
        let Self { run_id: _, no, run, last_seq, next_offset, at, bytes, frames } = self;
        let mut insert =
            connection.prepare_cached("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?)")?;
        insert.execute(params![no, run, last_seq, next_offset, at, bytes, frames]).map(drop)
    }
}

impl Journal {
    /// Opens an empty journal in `directory`. What was there must have been [recovered](recover).
    pub fn open(directory: &Path, connection: &Connection) -> Result<Self, Box<dyn Error>> {
        let path = directory.join(FILE);
        let mut journal = Self {
            file: File::options().write(true).create(true).truncate(false).open(path)?,
            epoch: oldest_unflushed_epoch(connection)?,
            bytes: 0,
            rows: 0,
            written: [HALF_BYTES; 2],
            is_torn: false,
            is_other_half_needed: false,
        };
        journal.wipe()?;
        File::open(directory)?.sync_all()?;
        Ok(journal)
    }

    /// About how many bytes this epoch can still take.
    pub fn room(&self) -> usize {
        HALF_BYTES - self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && !self.is_torn && !self.is_other_half_needed
    }

    pub fn is_flush_due(&self) -> bool {
        self.bytes >= FLUSH_BYTES || self.rows >= FLUSH_ROWS
    }

    /// Returns once all of `rows` are durable. If they do not fit, it gives `false` at once.
    pub fn add<'r>(
        &mut self,
        rows: impl Iterator<Item = &'r BatchRow> + Clone,
    ) -> Result<bool, WriteError> {
        let sizes = rows.clone().map(|row| ROW_HEAD_BYTES + row.frames.len());
        let bytes = RECORD_HEAD_BYTES + sizes.sum::<usize>();
        if bytes > self.room() {
            return Ok(false);
        }
        let half = half(self.epoch);
        self.written[half] = self.written[half].max(self.bytes + bytes);
        self.is_torn = true;
        self.write(&encode(rows.clone(), bytes, self.epoch), half, self.bytes)?;
        self.is_torn = false;
        self.sync()?;
        self.bytes += bytes;
        self.rows += rows.count();
        Ok(true)
    }

    pub fn next_epoch(&self) -> i64 {
        self.epoch.wrapping_add(1)
    }

    /// Whether the other half may take records before this one has been flushed. A restart would
    /// read it only after a record of this one.
    pub fn may_switch_halves(&self) -> bool {
        self.bytes > 0 && !self.is_torn && !self.is_other_half_needed
    }

    /// Continues in the other half, and gives the new epoch.
    pub fn switch_halves(&mut self) -> i64 {
        self.epoch = self.next_epoch();
        self.bytes = 0;
        self.rows = 0;
        self.is_torn = false;
        self.is_other_half_needed = true;
        self.epoch
    }

    /// Notes that all epochs before this one have been flushed.
    pub fn free_other_half(&mut self) {
        self.is_other_half_needed = false;
    }

    /// Overwrites every record, since records may hold deleted events. All must have been flushed.
    pub fn wipe(&mut self) -> Result<(), WriteError> {
        if self.written == [0; 2] {
            return Ok(());
        }
        for (half, bytes) in self.written.into_iter().enumerate() {
            // After one long write, Linux would cache the half as one unit, and count all of it as
            // written at every commit.
            for start in (0..bytes).step_by(PAGE_BYTES) {
                self.write(&[0; PAGE_BYTES], half, start)?;
            }
        }
        self.written = [0; 2];
        self.sync()
    }

    fn write(&self, bytes: &[u8], half: usize, start: usize) -> Result<(), WriteError> {
        let offset = half * HALF_BYTES + start;
        self.file.write_all_at(bytes, offset as u64).map_err(WriteError::of_write)
    }

    fn sync(&self) -> Result<(), WriteError> {
        self.file.sync_data().map_err(WriteError::of_sync)
    }
}

/// Flushes what the last process left in the journal in `directory`. Its statements are for the
/// tables as they were then, so this comes before any migration.
pub(super) fn recover(directory: &Path, connection: &mut Connection) -> Result<(), Box<dyn Error>> {
    let records = match std::fs::read(directory.join(FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        records => records?,
    };
    let epoch = oldest_unflushed_epoch(connection)?;
    let rows = unflushed_rows(&records, epoch);
    if rows.is_empty() {
        return Ok(());
    }
    let transaction = connection.transaction()?;
    for row in rows {
        match row.run {
            NO_RUN => statements::replay(&transaction, &row.frames)?,
            _ => row.insert(&transaction)?,
        }
    }
    note_flushed_before(&transaction, epoch.wrapping_add(2))?;
    Ok(transaction.commit()?)
}

pub(super) fn note_flushed_before(transaction: &Connection, epoch: i64) -> rusqlite::Result<()> {
    transaction.prepare_cached("UPDATE meta SET epoch = ?")?.execute([epoch]).map(drop)
}

fn oldest_unflushed_epoch(connection: &Connection) -> rusqlite::Result<i64> {
    connection.query_one("SELECT epoch FROM meta", [], |row| row.get(0))
}

fn half(epoch: i64) -> usize {
    usize::from(epoch % 2 != 0)
}

/// The rows of `epoch`, and those of the next epoch, which began while `epoch` was being flushed.
fn unflushed_rows(file: &[u8], epoch: i64) -> Vec<BatchRow> {
    let of = |epoch| decode(file.chunks(HALF_BYTES).nth(half(epoch)).unwrap_or_default(), epoch);
    let mut rows = of(epoch);
    let later = of(epoch.wrapping_add(1));
    // A backup reads the halves at two moments, so it may lack the end of the older half.
    if rows.last().map(|row| row.no + 1) == later.first().map(|row| row.no) {
        rows.extend(later);
    }
    rows
}

/// The record of `rows`, which takes about this many `bytes`.
fn encode<'r>(rows: impl IntoIterator<Item = &'r BatchRow>, bytes: usize, epoch: i64) -> Vec<u8> {
    let mut record = Vec::with_capacity(bytes);
    record.resize(RECORD_HEAD_BYTES, 0);
    for &BatchRow { run_id: _, no, run, last_seq, next_offset, at, bytes, ref frames } in rows {
        let numbers = [no, run, last_seq, next_offset, at, bytes, frames.len() as i64];
        record.extend_from_slice(numbers.map(i64::to_le_bytes).as_flattened());
        record.extend_from_slice(frames);
    }
    let (head, body) = record.split_at_mut(RECORD_HEAD_BYTES);
    head.copy_from_slice(
        [hash(body, epoch), body.len() as i64].map(i64::to_le_bytes).as_flattened(),
    );
    record
}

/// The rows of the whole records that `records` begins with.
fn decode(mut records: &[u8], epoch: i64) -> Vec<BatchRow> {
    let mut rows = Vec::new();
    while let Some(([expected, _], mut body)) = take(&mut records)
        && hash(body, epoch) == expected
    {
        while let Some(([no, run, last_seq, next_offset, at, bytes, _], frames)) = take(&mut body) {
            rows.push(BatchRow {
                run_id: Uuid::nil(),
                no,
                run,
                last_seq,
                next_offset,
                at,
                bytes,
                frames: frames.to_vec(),
            });
        }
    }
    rows
}

/// Takes `COUNT` numbers off the front of `bytes`, and then as many bytes as the last number says.
fn take<'b, const COUNT: usize>(bytes: &mut &'b [u8]) -> Option<([i64; COUNT], &'b [u8])> {
    let (numbers, _) = bytes.split_off(..8 * COUNT)?.as_chunks();
    let numbers: [i64; COUNT] = std::array::from_fn(|at| i64::from_le_bytes(numbers[at]));
    Some((numbers, bytes.split_off(..usize::try_from(*numbers.last()?).ok()?)?))
}

fn hash(body: &[u8], epoch: i64) -> i64 {
    xxh3_64_with_seed(body, epoch.cast_unsigned()).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(rows: &[BatchRow], epoch: i64) -> Vec<u8> {
        super::encode(rows, 0, epoch)
    }

    fn row(no: i64) -> BatchRow {
        let frames = vec![b'x'; no as usize];
        let run_id = Uuid::nil();
        BatchRow {
            run_id,
            no,
            run: 7,
            last_seq: 2 * no,
            next_offset: 3 * no,
            at: -1,
            bytes: no,
            frames,
        }
    }

    #[test]
    fn a_record_that_is_cut_or_damaged_anywhere_ends_the_journal_with_none_of_its_rows() {
        let first = encode(&[row(0), row(1)], 5);
        let second = encode(&[row(2), row(3)], 5);
        let whole = [&first[..], &second, &[0; 64]].concat();
        assert_eq!(decode(&whole, 5), [row(0), row(1), row(2), row(3)]);
        for at in first.len()..first.len() + second.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x80;
            assert_eq!(decode(&damaged, 5), [row(0), row(1)], "damaged at {at}");
            assert_eq!(decode(&whole[..at], 5), [row(0), row(1)], "cut at {at}");
        }
    }

    #[test]
    fn the_next_epoch_counts_only_if_it_follows_without_a_gap() {
        for epoch in [4, -3, i64::MAX] {
            let file = |older: &[BatchRow]| {
                let mut halves = [encode(older, epoch), encode(&[row(3)], epoch.wrapping_add(1))];
                for records in &mut halves {
                    records.resize(HALF_BYTES, 0);
                }
                halves.rotate_left(half(epoch));
                halves.concat()
            };
            assert_eq!(unflushed_rows(&file(&[row(1), row(2)]), epoch), [row(1), row(2), row(3)]);
            assert_eq!(unflushed_rows(&file(&[row(1), row(2)]), epoch.wrapping_add(1)), [row(3)]);
            assert_eq!(unflushed_rows(&file(&[row(1)]), epoch), [row(1)]);
            assert_eq!(unflushed_rows(&file(&[]), epoch), []);
        }
    }

    #[test]
    fn the_records_of_an_earlier_epoch_do_not_count() {
        let old = encode(&[row(1)], 5);
        let new = encode(&[row(2)], 6);
        assert_eq!(decode(&old, 6), []);
        assert_eq!(decode(&[new, old].concat(), 6), [row(2)]);
    }
}
