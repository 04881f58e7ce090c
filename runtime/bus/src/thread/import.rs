//! Importing an exported thread, line by line. `history/export.rs` describes the lines and their
//! order.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use runbus_store::{RunRecord, ThreadChange, ThreadKey, ThreadRecord, Write};

use super::actor::Command;
use super::delete::ImportLock;
use super::imported_run::{ImportedRun, invalid};
use super::{ThreadError, Threads};
use crate::caller::Caller;
use crate::error::HubError;
use crate::history::export::{FORMAT_VERSION, Line};
use crate::viewer::ViewerContext;

/// An import waits for its commits after this many writes.
const WRITES_IN_FLIGHT: usize = 512;

/// An import in progress. Unless it is finished, it leaves nothing behind.
pub struct Importer {
    threads: Arc<Threads>,
    caller: Caller,
    /// The id to give the thread, if not the one that it was exported with.
    thread_id: Option<String>,
    target: Option<Target>,
    run: Option<ImportedRun>,
    lines_read: u64,
    writes: Vec<Write>,
    has_end_line: bool,
    /// The hub stops when nobody holds this any more.
    _hub: Arc<ViewerContext>,
}

/// The thread that is being imported.
struct Target {
    key: ThreadKey,
    exported: ThreadRecord,
    lock: ImportLock,
}

impl Importer {
    pub(crate) fn new(
        threads: Arc<Threads>,
        caller: Caller,
        thread_id: Option<String>,
        hub: Arc<ViewerContext>,
    ) -> Self {
        Self {
            threads,
            caller,
            thread_id,
            target: None,
            run: None,
            lines_read: 0,
            writes: Vec::new(),
            has_end_line: false,
            _hub: hub,
        }
    }

    /// Takes the next lines of the export.
    pub async fn send(&mut self, lines: &[Bytes]) -> Result<(), HubError> {
        for line in lines {
            self.lines_read += 1;
            Box::pin(self.take(line)).await.map_err(|error| match error {
                HubError::InvalidInput(problem) => {
                    invalid(format!("line {}: {problem}", self.lines_read))
                }
                other => other,
            })?;
        }
        self.commit().await
    }

    /// Keeps the thread, if the export was whole.
    pub async fn finish(self) -> Result<ThreadRecord, HubError> {
        let Some(Target { key, exported, lock }) = self.target.filter(|_| self.has_end_line) else {
            return Err(invalid("the export is cut off: it has no end line"));
        };
        let threads = self.threads;
        let change = ThreadChange { name: exported.name, archived: Some(exported.archived) };
        let record =
            threads.change(&self.caller, &key, change).await.map_err(|error| match error {
                HubError::UnknownThread => invalid("the export has no run"),
                other => other,
            })?;
        lock.finish(&threads, &key).await?;
        Ok(record)
    }

    async fn take(&mut self, line: &[u8]) -> Result<(), HubError> {
        let line = serde_json::from_slice(line)
            .map_err(|error| invalid(format!("not a line of an export: {error}")))?;
        if self.has_end_line {
            return Err(invalid("something follows the end line"));
        }
        let preparer = &self.threads.preparer;
        match (line, &mut self.run) {
            (Line::Thread { version, record }, _) if self.target.is_none() => {
                self.begin_thread(version, record).await?;
            }
            (Line::Run(record), _) => self.begin_run(*record).await?,
            (Line::Input(input), Some(run)) if !run.has_events() => {
                run.set_input(input, preparer.limits())?
            }
            (Line::Finding(finding), Some(run)) => run.add_finding(finding, preparer.limits()),
            (Line::Event { at, event }, Some(run)) => {
                run.add_event(at, event, preparer, &self.caller, &mut self.writes).await?;
            }
            (Line::End {}, _) => {
                self.end_run()?;
                self.has_end_line = true;
            }
            _ => return Err(invalid("this line is out of order")),
        }
        if self.writes.len() >= WRITES_IN_FLIGHT {
            self.commit().await?;
        }
        Ok(())
    }

    async fn begin_thread(&mut self, version: u32, exported: ThreadRecord) -> Result<(), HubError> {
        if version != FORMAT_VERSION {
            let problem =
                format!("this hub reads version {FORMAT_VERSION} of the format, not {version}");
            return Err(invalid(problem));
        }
        let key = self.caller.thread_key(self.thread_id.as_deref().unwrap_or(&exported.thread_id));
        self.threads.preparer.limits().check_id("a thread id", &key.thread_id)?;
        let lock = match self.threads.ask(&key, Command::Import).await {
            Err(ThreadError::Redirect(_)) if self.threads.record(&key).await?.is_some() => {
                return Err(HubError::ThreadExists);
            }
            lock => lock?,
        };
        self.target = Some(Target { key, exported, lock });
        Ok(())
    }

    async fn begin_run(&mut self, exported: RunRecord) -> Result<(), HubError> {
        self.end_run()?;
        // The next run begins from the thread that this one has stored.
        self.commit().await?;
        let target =
            self.target.as_ref().ok_or_else(|| invalid("an export begins with its thread"))?;
        let limits = self.threads.preparer.limits();
        self.run =
            Some(ImportedRun::new(exported, &target.exported, &target.key, &self.caller, limits)?);
        Ok(())
    }

    fn end_run(&mut self) -> Result<(), HubError> {
        self.run.take().map_or(Ok(()), |run| run.end(&mut self.writes))
    }

    async fn commit(&mut self) -> Result<(), HubError> {
        let Some(Target { key, lock, .. }) = &self.target else { return Ok(()) };
        if let Some(run) = &mut self.run {
            run.flush(&mut self.writes);
        }
        let writer = &self.threads.writer;
        writer.check_accepts_runs()?;
        self.threads.launcher.tenants().get(&key.tenant).check_storage()?;
        let write = |write| writer.write(&key.tenant, write, Some(lock.lease_epoch()));
        try_join_all(self.writes.drain(..).map(write)).await?;
        self.threads.recount_storage(&key.tenant).await
    }
}
