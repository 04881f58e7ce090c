//! Importing an exported thread.
//!
//! Its runs are replayed, so what is stored is valid, and the thread's messages follow from them as
//! they did the first time.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use runbus_protocol::{Ending, Finding, RunInput, Starter};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::export::{FORMAT_VERSION, Line};
use super::{Hub, Prepared, delete, start};
use crate::core::Core;
use crate::error::HubError;
use crate::registry::Turn;
use crate::run::{Pending, Recorder};
use runbus_store::{NewRun, RunKey, Store, StoreError, ThreadKey, Write};
use runbus_store::{RunRecord, RunStatus, ThreadChange, ThreadRecord};

/// An import waits for its commits after this many.
const WRITES_IN_FLIGHT: usize = 512;

/// The kind of setting that marks a thread whose import has not been finished.
const UNFINISHED: &str = "import";

fn mark(thread: &ThreadKey, is_unfinished: bool) -> Write {
    let key = serde_json::json!([thread.tenant, thread.thread_id]).to_string();
    Write::Setting { kind: UNFINISHED, key, value: is_unfinished.then(|| "{}".into()) }
}

async fn discard(core: &Core, thread: &ThreadKey, turn: &Turn) -> Result<(), HubError> {
    start::end_all(&core.registry.on_thread(thread), &Ending::Cancelled).await?;
    core.write_in(turn, Write::DeleteThread(thread.clone())).await?;
    core.write_in(turn, mark(thread, false)).await
}

/// Deletes what a process that is gone had half imported.
pub(crate) async fn discard_unfinished(core: &Arc<Core>) -> Result<(), HubError> {
    let marks = || core.read(|store| store.settings(UNFINISHED));
    for (key, _) in marks().await? {
        let (tenant, thread_id): (String, String) =
            serde_json::from_str(&key).map_err(StoreError::new)?;
        let thread = ThreadKey::new(tenant, thread_id);
        // An import that is under way has the turn, here or on another node.
        if !core.registry.is_turn_taken(&thread)
            && let Ok(turn) = core.turn(&thread).await
            && marks().await?.iter().any(|(marked, _)| *marked == key)
        {
            discard(core, &thread, &turn).await?;
        }
    }
    Ok(())
}

impl Hub {
    /// Begins to import what [`Self::export_thread`] wrote, under its own id or as `thread_id`.
    pub fn importer(&self, thread_id: Option<String>) -> Importer {
        Importer {
            hub: self.clone(),
            thread_id,
            thread: None,
            run: None,
            lines_read: 0,
            writes: Vec::new(),
            is_complete: false,
        }
    }
}

/// An import in progress. Unless it is finished, it leaves nothing behind.
pub struct Importer {
    hub: Hub,
    thread_id: Option<String>,
    thread: Option<Target>,
    run: Option<ImportedRun>,
    lines_read: u64,
    writes: Vec<Write>,
    is_complete: bool,
}

/// The thread being imported. Dropped before it is kept, it is deleted again.
struct Target {
    core: Arc<Core>,
    key: ThreadKey,
    record: ThreadRecord,
    turn: Option<Turn>,
    term: u64,
}

struct ImportedRun {
    record: RunRecord,
    ended_at: Timestamp,
    input: Option<RunInput>,
    findings: Vec<Finding>,
    /// Made at the first event, with the time of the events that it has not flushed.
    recorder: Option<(Recorder, Timestamp)>,
}

impl Importer {
    /// Takes the next lines of the export.
    pub async fn send(&mut self, lines: &[Bytes]) -> Result<(), HubError> {
        for line in lines {
            self.lines_read += 1;
            Box::pin(self.take(line)).await.map_err(|error| match error {
                HubError::InvalidInput(problem) => {
                    HubError::InvalidInput(format!("line {}: {problem}", self.lines_read))
                }
                other => other,
            })?;
        }
        self.commit().await
    }

    /// Keeps the thread, if the export was whole.
    pub async fn finish(mut self) -> Result<ThreadRecord, HubError> {
        let Some(target) = self.thread.as_mut().filter(|_| self.is_complete) else {
            return Err(invalid("the export is cut off: it has no end line"));
        };
        let change = ThreadChange {
            name: target.record.name.clone(),
            archived: Some(target.record.archived),
        };
        let record = self.hub.change_thread(&target.key.thread_id, change).await.map_err(
            |error| match error {
                HubError::UnknownThread => invalid("the export has no run"),
                other => other,
            },
        )?;
        if let Some(turn) = &target.turn {
            target.core.write_in(turn, mark(&target.key, false)).await?;
        }
        target.turn = None;
        Ok(record)
    }

    async fn take(&mut self, line: &[u8]) -> Result<(), HubError> {
        let line = serde_json::from_slice(line)
            .map_err(|error| invalid(&format!("not a line of an export: {error}")))?;
        match (line, &mut self.run) {
            _ if self.is_complete => return Err(invalid("something follows the end line")),
            (Line::Thread { version: FORMAT_VERSION, record }, _) if self.thread.is_none() => {
                self.begin_thread(record).await?
            }
            (Line::Thread { version, .. }, _) if self.thread.is_none() => {
                return Err(invalid(&format!(
                    "this hub reads version {FORMAT_VERSION} of the format, not {version}"
                )));
            }
            (Line::Run(record), _) => self.begin_run(*record).await?,
            (Line::Input(input), Some(run @ ImportedRun { recorder: None, .. })) => {
                let mut input = RunInput::parse(
                    input.get().as_bytes(),
                    &run.record.id.to_string(),
                    &self.hub.limits().of_stream(),
                )?;
                input.set("threadId", &run.record.thread_id);
                run.input = Some(input);
            }
            (Line::Finding(finding), Some(run))
                if (run.findings.len() as u64) < self.hub.limits().max_findings =>
            {
                run.findings.push(finding)
            }
            (Line::Finding(_), Some(_)) => {}
            (Line::Event { at, event }, Some(_)) => self.take_event(at, event).await?,
            (Line::End {}, _) => {
                self.end_run()?;
                self.is_complete = true;
            }
            _ => return Err(invalid("this line is out of order")),
        }
        Ok(())
    }

    async fn begin_thread(&mut self, record: ThreadRecord) -> Result<(), HubError> {
        let core = self.hub.core().clone();
        let key = self.hub.thread_key(self.thread_id.as_deref().unwrap_or(&record.thread_id));
        self.hub.check_id("a thread id", &key.thread_id)?;
        let (turn, thread) = match core.turn(&key).await {
            Err(HubError::Elsewhere(_)) if self.hub.thread_record(&key.thread_id).await.is_ok() => {
                return Err(HubError::ThreadExists);
            }
            turn => (turn?, key.clone()),
        };
        core.check_open()?;
        if core.read(move |store| store.thread(&thread)).await?.is_some() {
            return Err(HubError::ThreadExists);
        }
        self.writes.push(mark(&key, true));
        self.thread = Some(Target { core, key, record, term: turn.term, turn: Some(turn) });
        Ok(())
    }

    async fn begin_run(&mut self, exported: RunRecord) -> Result<(), HubError> {
        self.end_run()?;
        // The next run begins from what this one has stored.
        self.commit().await?;
        let target =
            self.thread.as_ref().ok_or_else(|| invalid("an export begins with its thread"))?;
        let mut record = self.hub.new_record(
            Uuid::now_v7(),
            &target.key.thread_id,
            &exported.run_id,
            exported.project,
        )?;
        record.user = record.user.or_else(|| target.record.user.clone());
        for name in record.user.iter().chain(&exported.agent) {
            self.hub.check_id("the name of a user or an agent", name)?;
        }
        (record.agent, record.created_at) = (exported.agent, exported.created_at);
        // A run that never leaves the queue leaves its thread as it was.
        record.status = if exported.skipped { RunStatus::Queued } else { RunStatus::Running };
        let ended_at = exported.ended_at.unwrap_or(exported.created_at);
        self.run = Some(ImportedRun {
            record,
            ended_at,
            input: None,
            findings: Vec::new(),
            recorder: None,
        });
        Ok(())
    }

    async fn take_event(&mut self, at: Timestamp, event: &RawValue) -> Result<(), HubError> {
        let (Some(run), Some(target)) = (&mut self.run, &self.thread) else { return Ok(()) };
        if run.recorder.is_none() {
            let (recorder, new) = run.prepare(&self.hub, target).await?;
            self.writes.push(Write::CreateRun(Box::new(new)));
            run.recorder = Some((recorder, at));
        }
        if run.recorder.as_ref().is_some_and(|(_, unflushed_at)| *unflushed_at != at) {
            self.writes.extend(run.flush(at));
        }
        if let Some((recorder, _)) = &mut run.recorder {
            recorder
                .pipeline
                .push(event.get().as_bytes())
                .map_err(|refusal| invalid(&refusal.to_string()))?;
        }
        if self.writes.len() >= WRITES_IN_FLIGHT { self.commit().await } else { Ok(()) }
    }

    fn end_run(&mut self) -> Result<(), HubError> {
        let Some(mut run) = self.run.take() else { return Ok(()) };
        self.writes.extend(run.flush(run.ended_at));
        let Some((recorder, _)) =
            run.recorder.as_mut().filter(|(recorder, _)| recorder.pipeline.is_at_terminal_event())
        else {
            return Err(invalid("the run before this line has no terminal event"));
        };
        recorder.pipeline.end(Ending::Complete);
        self.writes.extend(run.flush(run.ended_at));
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), HubError> {
        let Some(Target { core, key, term, .. }) = &self.thread else { return Ok(()) };
        if let Some(run) = &mut self.run
            && let Some(&(_, at)) = run.recorder.as_ref()
        {
            self.writes.extend(run.flush(at));
        }
        core.check_open()?;
        core.tenants.get(&key.tenant).check_storage()?;
        futures::future::try_join_all(
            self.writes.drain(..).map(|write| core.writer.write(write, Some(*term))),
        )
        .await
        .map_err(|_| core.unavailable())?;
        delete::recount_storage(core, &key.tenant).await
    }
}

impl ImportedRun {
    async fn prepare(
        &mut self,
        hub: &Hub,
        target: &Target,
    ) -> Result<(Recorder, NewRun), HubError> {
        let thread = hub.adopt_thread(&mut self.record.clone()).await?;
        let mut agent_thread_id = thread.new_agent_thread_id();
        let (core, key) = (target.core.clone(), target.key.clone());
        let spec = hub.spec_of(self.record.agent.as_deref());
        let read = move |store: &dyn Store| {
            let state_keys = core.state_keys(store, &key, spec.as_deref())?;
            Ok::<_, StoreError>((core.saved_thread(store, &key)?, state_keys))
        };
        let (saved, state_keys) = target.core.read(read).await?;
        let mut starter = Starter::default();
        if hub.is_end_user() {
            // An end user may have written anything: the agent's questions, its state, and the time
            // from which the id of another's thread was derived.
            agent_thread_id = thread.is_new.then(|| Uuid::new_v4().to_string());
        } else {
            starter.agent.clone_from(&self.record.agent);
            starter.state_keys = state_keys;
        }
        let (baseline, continuation) = match &mut self.input {
            Some(input) => saved.begin(input, &starter)?,
            None => saved.begin_published(),
        };
        let mut settings =
            runbus_protocol::Settings::new(&self.record.thread_id, &self.record.run_id);
        (settings.limits, settings.validation) =
            (target.core.limits.of_stream(), runbus_protocol::Validation::Strict);
        // Its events name the thread as it was called when they were exported.
        settings.agent_thread_id =
            Some(target.record.thread_id.clone()).filter(|old| *old != self.record.thread_id);
        let pipeline =
            runbus_protocol::Pipeline::new(settings, baseline, &self.record.id.to_string());
        let new = NewRun {
            record: self.record.clone(),
            input: self.input.as_ref().map(RunInput::to_json),
            answers: continuation.answers().to_vec(),
            agent_thread_id,
        };
        Ok((Recorder::new(Prepared { pipeline, continuation }, &self.record, 0), new))
    }

    /// The append for the events taken so far. Those that follow are from `next_at`.
    fn flush(&mut self, next_at: Timestamp) -> Option<Write> {
        let ((recorder, at), mut pending) = (self.recorder.as_mut()?, Pending::default());
        recorder.flush(&mut pending, std::mem::replace(at, next_at));
        // The findings that count are those of the run as it first came in.
        if pending.changes.is_some() || !self.findings.is_empty() {
            let changes = pending.changes();
            changes.finding_count = self.findings.len() as u64;
            changes.findings = std::mem::take(&mut self.findings);
        }
        pending.take_append(&RunKey::from(&self.record)).map(Write::Append)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let Some(turn) = self.turn.take() else { return };
        let (core, key) = (self.core.clone(), self.key.clone());
        self.core.runtime.spawn(async move {
            if discard(&core, &key, &turn).await.is_ok() {
                let _ = delete::recount_storage(&core, &key.tenant).await;
            }
            drop(turn);
        });
    }
}

fn invalid(problem: &str) -> HubError {
    HubError::InvalidInput(problem.to_owned())
}
