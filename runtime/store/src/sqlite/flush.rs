//! Moving the journal's rows into the table `batches`, and the thread that does so beside the commits.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use foldhash::HashSet;
use parking_lot::Mutex;
use rusqlite::Connection;
use uuid::Uuid;

use super::Fault;
use super::index::{OpenRun, Recent};
use super::journal::{self, Row, Waiting};

/// All that waited at one moment.
pub(super) struct Fold {
    rows: Vec<(Uuid, Arc<Row>)>,
    /// Those of their runs that are due for an extent, as they then were.
    pub full: Vec<(Uuid, OpenRun)>,
    next_epoch: i64,
}

impl Fold {
    pub fn of(waiting: &Waiting, recent: &Recent, next_epoch: i64) -> Option<Self> {
        let rows = waiting.lock().clone();
        let (runs, recent): (HashSet<Uuid>, _) =
            (rows.iter().map(|(id, _)| *id).collect(), recent.lock());
        let if_full = |id| Some((id, recent.get(&id).filter(|run| run.is_full())?.clone()));
        let full = runs.into_iter().filter_map(if_full).collect();
        (!rows.is_empty()).then_some(Self { rows, full, next_epoch })
    }

    pub fn write(&self, transaction: &Connection) -> rusqlite::Result<()> {
        journal::fold(transaction, self.rows.iter().map(|(_, row)| &**row), self.next_epoch)?;
        self.full.iter().try_for_each(|(_, run)| run.write_extent(transaction))
    }

    /// Takes out of memory what has been committed, and leaves what has come since.
    pub fn forget(self, waiting: &Waiting, recent: &Recent) {
        waiting.lock().drain(..self.rows.len());
        let mut recent = recent.lock();
        for (id, written) in self.full {
            recent.entry(id).and_modify(|run| run.forget(&written));
        }
    }
}

/// A thread that commits one fold at a time. After a failure, it is never free again.
pub(super) struct Folder {
    /// The connection comes with each, so that the thread never keeps the database open.
    folds: Sender<(Fold, Arc<Mutex<Connection>>)>,
    results: Receiver<rusqlite::Result<()>>,
    is_busy: bool,
}

impl Folder {
    pub fn start(waiting: Waiting, recent: Recent) -> std::io::Result<Self> {
        let (folds, queue) = mpsc::channel::<(Fold, Arc<Mutex<Connection>>)>();
        let (report, results) = mpsc::channel();
        let commit = move |(fold, connection): (Fold, Arc<Mutex<Connection>>)| {
            let mut connection = connection.lock();
            let transaction = connection.transaction()?;
            fold.write(&transaction)?;
            transaction.commit()?;
            fold.forget(&waiting, &recent);
            Ok(())
        };
        std::thread::Builder::new().name("runbus-folder".into()).spawn(move || {
            for result in queue.into_iter().map(commit) {
                let has_failed = result.is_err();
                if report.send(result).is_err() || has_failed {
                    break;
                }
            }
        })?;
        Ok(Self { folds, results, is_busy: false })
    }

    /// It must be free.
    pub fn begin(&mut self, fold: Fold, connection: &Arc<Mutex<Connection>>) {
        self.is_busy = true;
        // If the thread has gone, the lack of a result says so.
        let _ = self.folds.send((fold, connection.clone()));
    }

    pub fn is_free(&mut self) -> Result<bool, Fault> {
        match self.results.try_recv() {
            Err(TryRecvError::Empty) => {}
            result => self.take(result.ok())?,
        }
        Ok(!self.is_busy)
    }

    /// Returns once it is free.
    pub fn wait(&mut self) -> Result<(), Fault> {
        if self.is_busy { self.take(self.results.recv().ok()) } else { Ok(()) }
    }

    fn take(&mut self, result: Option<rusqlite::Result<()>>) -> Result<(), Fault> {
        result.ok_or("a fold of the journal has failed")??;
        self.is_busy = false;
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}
