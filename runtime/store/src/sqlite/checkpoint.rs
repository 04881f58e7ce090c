//! Copies the WAL into the database. This replaces SQLite's own checkpoints, which ignore a failed
//! sync, and which would hold up the commit that makes one due.

use parking_lot::MutexGuard;
use rusqlite::Connection;

use super::error::{WriteError, is_blocked};
use super::transaction::Transaction;

/// A checkpoint is due once the database lacks this many of the WAL's pages, or 2 MB.
const DUE_PAGES: i64 = 500;
/// SQLite begins the WAL anew only if nothing was added to it during a checkpoint. Once the WAL has
/// this many pages, writes wait so that nothing is.
const MAX_PAGES: i64 = 4 * DUE_PAGES;

/// A connection that makes checkpoints, and nothing else.
pub(super) struct Checkpointer(pub Connection);

struct WalPages {
    all: i64,
    copied: i64,
}

impl Checkpointer {
    /// Makes a checkpoint if one is due. `transaction` must not be open. It is usually unlocked
    /// meanwhile.
    pub fn work(&self, transaction: &mut MutexGuard<'_, Transaction>) -> Result<(), WriteError> {
        let Ok(pages) = checkpoint(&self.0, "NOOP") else { return Ok(()) };
        if pages.all - pages.copied < DUE_PAGES {
            return Ok(());
        }
        let copy = || checkpoint(&self.0, "PASSIVE");
        let copied =
            if pages.all < MAX_PAGES { MutexGuard::unlocked(transaction, copy) } else { copy() };
        match copied {
            Err(error) if !is_blocked(&error) => Err(WriteError::Broken(error.into())),
            // One that is only blocked has harmed nothing, and a later one makes up for it.
            Err(_) => Ok(()),
            // A transaction that began before the checkpoint ended would add to the old WAL.
            Ok(_) => transaction.roll_back(),
        }
    }
}

/// No transaction may be open on `connection`.
pub(super) fn is_due(connection: &Connection) -> bool {
    checkpoint(connection, "NOOP").is_ok_and(|pages| pages.all - pages.copied >= DUE_PAGES)
}

fn checkpoint(connection: &Connection, mode: &str) -> rusqlite::Result<WalPages> {
    let mut pragma = connection.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
    pragma.query_one([], |row| Ok(WalPages { all: row.get(1)?, copied: row.get(2)? }))
}
