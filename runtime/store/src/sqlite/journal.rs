//! The journal: where a commit of nothing but events is made durable, with one write and one sync.
//!
//! SQLite would write about five pages for it, in twice as many system calls. So such rows wait here,
//! on disk and in memory, until they are *folded* into the table `batches`.
//!
//! The time between two folds is an *epoch*. The file has a half for the even ones and a half for the
//! odd, so that one can fill while the other is folded. A half is a series of records, one for each
//! commit, and all numbers are little-endian and 64 bits:
//!
//! ```text
//! record = XXH3(body, seed = epoch)  length of body  body
//! body   = for each row: no  run  last_seq  next_offset  at  bytes  length of frames  frames
//! ```
//!
//! It ends at the first record whose hash is wrong. `meta.epoch` is the oldest epoch that has not been
//! folded, so records count for exactly as long as the table lacks their rows.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::Append;
use parking_lot::Mutex;
use rusqlite::{Connection, params};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::index::{Added, Entry};
use crate::packing::pack;

pub(super) const FILE: &str = "runbus.journal";
/// The file never grows, so that a sync has only the new bytes to write.
const HALF_BYTES: usize = 512 << 10;
/// A fold is due at this much. Any other write waits for one, so it is kept to a few milliseconds.
const FOLD_BYTES: usize = 128 << 10;
const FOLD_ROWS: usize = 512;
const RECORD_HEAD_BYTES: usize = 2 * 8;
const ROW_HEAD_BYTES: usize = 7 * 8;

/// The rows that wait, each with its run's id. One leaves only after its fold is committed.
pub(super) type Waiting = Arc<Mutex<Vec<(Uuid, Arc<Row>)>>>;

/// A row of the table `batches`.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Row {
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
    /// What this epoch has added.
    bytes: usize,
    rows: usize,
    /// How far each half may hold records.
    written: [usize; 2],
}

impl Row {
    pub fn of(Append { batch, next_offset, .. }: &Append, no: i64, run: i64) -> Self {
        let frames = batch.frames.bytes();
        Self {
            no,
            run,
            last_seq: batch.last_seq.cast_signed(),
            next_offset: next_offset.cast_signed(),
            at: batch.at.as_millisecond(),
            bytes: frames.len() as i64,
            frames: pack(frames).into_owned(),
        }
    }

    pub fn added(&self) -> Added {
        let entry = Entry { last_seq: self.last_seq, batch: self.no };
        Added { entry, next_offset: self.next_offset, bytes: self.bytes.cast_unsigned() }
    }

    pub fn insert(&self, connection: &Connection) -> rusqlite::Result<()> {
        let Self { no, run, last_seq, next_offset, at, bytes, frames } = self;
        let mut insert =
            connection.prepare_cached("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?)")?;
        insert.execute(params![no, run, last_seq, next_offset, at, bytes, frames]).map(drop)
    }
}

impl Journal {
    /// Opens the journal in `directory`, and folds what the last process left there.
    pub fn open(directory: &Path, connection: &mut Connection) -> Result<Self, super::Fault> {
        let path = directory.join(FILE);
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut epoch = connection.query_one("SELECT epoch FROM meta", [], |row| row.get(0))?;
        let mut records = Vec::new();
        file.read_to_end(&mut records)?;
        let rows = unfolded(&records, epoch);
        if !rows.is_empty() {
            epoch = epoch.wrapping_add(2);
            let transaction = connection.transaction()?;
            fold(&transaction, &rows, epoch)?;
            transaction.commit()?;
        }
        let mut journal = Self { file, epoch, bytes: 0, rows: 0, written: [HALF_BYTES; 2] };
        journal.wipe()?;
        File::open(directory)?.sync_all()?;
        Ok(journal)
    }

    /// Whether this epoch can take `appends`, however little they pack.
    pub fn has_room(&self, appends: &[&Append]) -> bool {
        let size = |append: &&Append| ROW_HEAD_BYTES + append.batch.frames.bytes().len();
        self.bytes + RECORD_HEAD_BYTES + appends.iter().map(size).sum::<usize>() <= HALF_BYTES
    }

    pub fn is_due(&self) -> bool {
        self.bytes >= FOLD_BYTES || self.rows >= FOLD_ROWS
    }

    /// Returns once all of `rows` are durable.
    pub fn add<'r>(&mut self, rows: impl ExactSizeIterator<Item = &'r Row>) -> io::Result<()> {
        let (count, half) = (rows.len(), half(self.epoch));
        let record = encode(rows, self.epoch);
        self.file.write_all_at(&record, (half * HALF_BYTES + self.bytes) as u64)?;
        self.file.sync_data()?;
        (self.bytes, self.rows) = (self.bytes + record.len(), self.rows + count);
        self.written[half] = self.written[half].max(self.bytes);
        Ok(())
    }

    pub fn next_epoch(&self) -> i64 {
        self.epoch.wrapping_add(1)
    }

    /// Goes on in the other half, whose fold must have been committed.
    pub fn turn(&mut self) {
        (self.epoch, self.bytes, self.rows) = (self.next_epoch(), 0, 0);
    }

    /// Overwrites every record, since they may hold what has been deleted. All must have been folded.
    pub fn wipe(&mut self) -> io::Result<()> {
        if self.written == [0; 2] {
            return Ok(());
        }
        for (half, bytes) in std::mem::take(&mut self.written).into_iter().enumerate() {
            self.file.write_all_at(&vec![0; bytes], (half * HALF_BYTES) as u64)?;
        }
        self.file.sync_data()
    }
}

/// Puts `rows`, which are all that came before `next_epoch`, into their table.
pub(super) fn fold<'r>(
    transaction: &Connection,
    rows: impl IntoIterator<Item = &'r Row>,
    next_epoch: i64,
) -> rusqlite::Result<()> {
    rows.into_iter().try_for_each(|row| row.insert(transaction))?;
    transaction.prepare_cached("UPDATE meta SET epoch = ?")?.execute([next_epoch]).map(drop)
}

fn half(epoch: i64) -> usize {
    usize::from(epoch % 2 != 0)
}

/// The rows in `file` of `epoch`, and of the one that began while that was being folded.
fn unfolded(file: &[u8], epoch: i64) -> Vec<Row> {
    let of = |epoch| decode(file.chunks(HALF_BYTES).nth(half(epoch)).unwrap_or_default(), epoch);
    let (mut rows, later) = (of(epoch), of(epoch.wrapping_add(1)));
    // A backup reads the halves at two moments, and may lack the end of the older.
    if rows.last().map(|row| row.no + 1) == later.first().map(|row| row.no) {
        rows.extend(later);
    }
    rows
}

fn encode<'r>(rows: impl IntoIterator<Item = &'r Row>, epoch: i64) -> Vec<u8> {
    let mut record = vec![0; RECORD_HEAD_BYTES];
    for &Row { no, run, last_seq, next_offset, at, bytes, ref frames } in rows {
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
fn decode(mut records: &[u8], epoch: i64) -> Vec<Row> {
    let mut rows = Vec::new();
    while let Some(([expected, _], mut body)) = take(&mut records)
        && hash(body, epoch) == expected
    {
        while let Some(([no, run, last_seq, next_offset, at, bytes, _], frames)) = take(&mut body) {
            rows.push(Row { no, run, last_seq, next_offset, at, bytes, frames: frames.to_vec() });
        }
    }
    rows
}

/// Takes some numbers off `bytes`, and then as many bytes as the last of them says.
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

    fn row(no: i64) -> Row {
        let frames = vec![b'x'; no as usize];
        Row { no, run: 7, last_seq: 2 * no, next_offset: 3 * no, at: -1, bytes: no, frames }
    }

    #[test]
    fn a_record_that_is_cut_or_damaged_anywhere_ends_the_journal_with_none_of_its_rows() {
        let (first, second) = (encode(&[row(0), row(1)], 5), encode(&[row(2), row(3)], 5));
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
            let file = |older: &[Row]| {
                let mut halves = [encode(older, epoch), encode(&[row(3)], epoch.wrapping_add(1))];
                halves.iter_mut().for_each(|records| records.resize(HALF_BYTES, 0));
                halves.rotate_left(half(epoch));
                halves.concat()
            };
            assert_eq!(unfolded(&file(&[row(1), row(2)]), epoch), [row(1), row(2), row(3)]);
            assert_eq!(unfolded(&file(&[row(1), row(2)]), epoch.wrapping_add(1)), [row(3)]);
            assert_eq!(unfolded(&file(&[row(1)]), epoch), [row(1)]);
            assert_eq!(unfolded(&file(&[]), epoch), []);
        }
    }

    #[test]
    fn the_records_of_an_earlier_epoch_do_not_count() {
        let (new, old) = (encode(&[row(2)], 6), encode(&[row(1)], 5));
        assert_eq!(decode(&old, 6), []);
        assert_eq!(decode(&[new, old].concat(), 6), [row(2)]);
    }
}
