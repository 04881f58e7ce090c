//! Importing an exported thread, line by line. `history/export.rs` describes the lines and their
//! order.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use runbus_protocol::RunInput;
use runbus_store::{RunRecord, ThreadChange, ThreadKey, ThreadRecord, UserKey, Write};

use super::actor::Command;
use super::delete::ImportLock;
use super::import_writes::ImportWrites;
use super::imported_run::{ImportedRun, Source, invalid};
use super::imported_tree::ImportedTree;
use super::{ThreadError, Threads, check_labels};
use crate::caller::Caller;
use crate::error::HubError;
use crate::history::export::{FORMAT_VERSION, Line};
use crate::viewer::ViewerContext;

/// An import in progress. No one sees its thread until it is finished, and otherwise it leaves
/// nothing behind.
pub struct Importer {
    threads: Arc<Threads>,
    caller: Caller,
    /// The id to give the thread, if not the one that it was exported with.
    thread_id: Option<String>,
    base_url: Arc<str>,
    target: Option<Target>,
    run: Option<ImportedRun>,
    previous_input: Option<RunInput>,
    /// How many messages of that input the next one begins with.
    repeats: usize,
    tree: Option<ImportedTree>,
    lines_read: u64,
    writes: ImportWrites,
    has_end_line: bool,
    /// The hub stops when nobody holds this any more.
    _hub: Arc<ViewerContext>,
}

/// The thread that is being imported.
struct Target {
    key: ThreadKey,
    source: Arc<Source>,
    lock: ImportLock,
}

impl Importer {
    pub(crate) fn new(
        threads: Arc<Threads>,
        caller: Caller,
        thread_id: Option<String>,
        base_url: Arc<str>,
        hub: Arc<ViewerContext>,
    ) -> Self {
        Self {
            threads,
            caller,
            thread_id,
            target: None,
            base_url,
            run: None,
            previous_input: None,
            repeats: 0,
            tree: None,
            lines_read: 0,
            writes: ImportWrites::default(),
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
        let Some(Target { key, source, lock }) = self.target.filter(|_| self.has_end_line) else {
            return Err(invalid("the export is cut off: it has no end line"));
        };
        let threads = self.threads;
        let ThreadRecord { name, archived, metadata, .. } = source.exported.clone();
        let metadata = metadata.into_iter().map(|(key, value)| (key, Some(value))).collect();
        let change =
            ThreadChange { name, archived: Some(archived), metadata: Some(metadata), head: None };
        let read_record =
            async || threads.record(&key).await?.ok_or(invalid("the export has no run"));
        check_labels(&change, &read_record().await?)?;
        let labels = Write::ChangeThread(key.clone(), change);
        threads.writer.write(&key.tenant, labels, Some(lock.epoch())).await?;
        let record = read_record().await?;
        lock.finish(&threads, &key).await?;
        Ok(record)
    }

    async fn take(&mut self, line: &[u8]) -> Result<(), HubError> {
        self.writes.count_line(line);
        let line = serde_json::from_slice(line)
            .map_err(|error| invalid(format!("not a line of an export: {error}")))?;
        if self.has_end_line {
            return Err(invalid("something follows the end line"));
        }
        let preparer = &self.threads.preparer.clone();
        match (line, &mut self.run) {
            (Line::Thread { version, record }, _) if self.target.is_none() => {
                self.begin_thread(version, *record).await?;
            }
            (Line::Run(record), _) if self.tree.is_none() => self.begin_run(*record).await?,
            (Line::Repeats(count), Some(run)) if !run.has_events() => self.repeats = count,
            (Line::Input(input), Some(run)) if !run.has_events() => {
                let repeats = std::mem::take(&mut self.repeats);
                run.set_input(input, repeats, &mut self.previous_input, preparer.limits())?
            }
            (Line::Finding(finding), Some(run)) => run.add_finding(finding, preparer.limits()),
            (Line::Event { at, event }, Some(run)) => {
                run.add_event(at, event, preparer, &mut self.writes).await?;
            }
            (Line::Node(entry), _) => self.tree().await?.add_node(&entry, preparer.limits())?,
            (Line::Path { node, value }, _) => {
                let caller = self.caller.clone();
                self.tree().await?.add_path(node, value, &caller, preparer.limits())?;
            }
            (Line::Head { node, state_node }, _) => {
                self.tree().await?.set_head(node, state_node)?
            }
            (Line::End {}, _) => {
                self.end_run()?;
                let needs_head = self.target.as_ref().is_some_and(|target| target.source.has_tree);
                if needs_head && !self.tree.as_ref().is_some_and(|tree| tree.has_head) {
                    return Err(invalid("the export has no head line"));
                }
                self.has_end_line = true;
            }
            _ => return Err(invalid("this line is out of order")),
        }
        if self.writes.is_full() {
            self.commit().await?;
        }
        Ok(())
    }

    async fn begin_thread(&mut self, version: u32, exported: ThreadRecord) -> Result<(), HubError> {
        if !(1..=FORMAT_VERSION).contains(&version) {
            let problem =
                format!("this hub reads the format up to version {FORMAT_VERSION}, not {version}");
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
        let source = Source {
            caller: self.caller.clone(),
            exported,
            has_tree: version > 1,
            base_url: self.base_url.clone(),
        };
        self.target = Some(Target { key, source: Arc::new(source), lock });
        Ok(())
    }

    async fn begin_run(&mut self, exported: RunRecord) -> Result<(), HubError> {
        self.end_run()?;
        // The next run begins from the thread that this one has stored.
        self.commit().await?;
        let target =
            self.target.as_ref().ok_or_else(|| invalid("an export begins with its thread"))?;
        let limits = self.threads.preparer.limits();
        self.run = Some(ImportedRun::new(exported, target.source.clone(), &target.key, limits)?);
        Ok(())
    }

    /// The tree, which follows the last run and ends with its head.
    async fn tree(&mut self) -> Result<&mut ImportedTree, HubError> {
        let thread = match &self.target {
            Some(target) if target.source.has_tree => target.key.clone(),
            _ => return Err(invalid("this line is out of order")),
        };
        let tree = match self.tree.take() {
            Some(tree) if tree.has_head => {
                return Err(invalid("only the end line may follow the head"));
            }
            Some(tree) => tree,
            None => {
                self.end_run()?;
                self.commit().await?;
                ImportedTree::begin(&self.threads.reader, &thread).await?
            }
        };
        Ok(self.tree.insert(tree))
    }

    fn end_run(&mut self) -> Result<(), HubError> {
        self.run.take().map_or(Ok(()), |run| run.end(&mut self.writes))
    }

    async fn commit(&mut self) -> Result<(), HubError> {
        let Some(Target { key, source, lock }) = &self.target else { return Ok(()) };
        if let Some(run) = &mut self.run {
            run.flush(&mut self.writes);
        }
        if let Some(tree) = &mut self.tree {
            tree.flush(key, &mut self.writes);
        }
        let writer = &self.threads.writer;
        writer.check_accepts_runs()?;
        self.threads.launcher.tenants().get(&key.tenant).check_storage()?;
        if let Some(user) = self.caller.user.as_deref().or(source.exported.user.as_deref()) {
            let user =
                self.threads.launcher.tenants().users().get(UserKey::new(key.tenant.clone(), user));
            self.threads.budgets().check_storage(&user).await?;
        }
        let write = |write| writer.write(&key.tenant, write, Some(lock.epoch()));
        try_join_all(self.writes.take().into_iter().map(write)).await?;
        self.threads.recount_storage(&key.tenant).await
    }
}
