//! The journal: where a commit of nothing but events is made durable, with one write and one sync.
//!
//! SQLite would write about five pages for it, in twice as many system calls. So such rows wait here,
//! on disk and in memory, and the next transaction *folds* them into the table `batches`.
//!
//! The file is a series of records, one for each commit, and all numbers are little-endian and 64 bits:
//!
//! ```text
//! record = XXH3(body, seed = meta.epoch)  length of body  body
//! body   = for each row: no  run  last_seq  next_offset  at  bytes  length of frames  frames
//! ```
//!
//! It ends at the first record whose hash is wrong. A fold draws a new epoch in its transaction, so the
//! records count for exactly as long as the table lacks their rows.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use runbus_bus::store::Append;
use rusqlite::{Connection, params};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::packing::pack;

pub(super) const FILE: &str = "runbus.journal";
/// It never grows, so that a sync has only the new bytes to write.
const FILE_BYTES: usize = 512 << 10;
/// A fold is due at this much. Every run waits for one, so it is kept to a few milliseconds.
const FOLD_BYTES: usize = 128 << 10;
const FOLD_ROWS: usize = 512;
const RECORD_HEAD_BYTES: usize = 2 * 8;
const ROW_HEAD_BYTES: usize = 7 * 8;

/// The rows that wait, each with its run's id. One leaves only after its fold is committed.
pub(super) type Waiting = Arc<Mutex<Vec<(Uuid, Row)>>>;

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
    used: usize,
    /// Whether it may hold records of earlier epochs.
    has_old_records: bool,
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
        let rows = decode(&records, epoch);
        if !rows.is_empty() {
            let transaction = connection.transaction()?;
            epoch = fold(&transaction, &rows)?;
            transaction.commit()?;
        }
        let mut journal = Self { file, epoch, used: 0, has_old_records: true };
        journal.wipe()?;
        File::open(directory)?.sync_all()?;
        Ok(journal)
    }

    /// Whether `appends` may join the `waiting` rows, however little they pack.
    pub fn has_room(&self, waiting: usize, appends: &[&Append]) -> bool {
        let size = |append: &&Append| ROW_HEAD_BYTES + append.batch.frames.bytes().len();
        let most = RECORD_HEAD_BYTES + appends.iter().map(size).sum::<usize>();
        self.used < FOLD_BYTES && waiting < FOLD_ROWS && self.used + most <= FILE_BYTES
    }

    /// Returns once all of `rows` are durable.
    pub fn add<'r>(&mut self, rows: impl IntoIterator<Item = &'r Row>) -> io::Result<()> {
        let record = encode(rows, self.epoch);
        self.file.write_all_at(&record, self.used as u64)?;
        self.file.sync_data()?;
        self.used += record.len();
        Ok(())
    }

    /// Starts over, once the fold that drew `epoch` has been committed.
    pub fn restart(&mut self, epoch: i64) {
        (self.epoch, self.used, self.has_old_records) = (epoch, 0, true);
    }

    /// Overwrites the records of earlier epochs, which may hold what has been deleted since.
    pub fn wipe(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.has_old_records) {
            self.file.write_all_at(&vec![0; FILE_BYTES - self.used], self.used as u64)?;
            self.file.sync_data()?;
        }
        Ok(())
    }
}

/// Puts `rows` into their table, and gives the epoch that begins when that is committed.
pub(super) fn fold<'r>(
    connection: &Connection,
    rows: impl IntoIterator<Item = &'r Row>,
) -> rusqlite::Result<i64> {
    rows.into_iter().try_for_each(|row| row.insert(connection))?;
    let mut draw = connection.prepare_cached("UPDATE meta SET epoch = random() RETURNING epoch")?;
    draw.query_one([], |row| row.get(0))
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
    fn the_records_of_an_earlier_epoch_do_not_count() {
        let (new, old) = (encode(&[row(2)], 6), encode(&[row(1)], 5));
        assert_eq!(decode(&old, 6), []);
        assert_eq!(decode(&[new, old].concat(), 6), [row(2)]);
    }
}
