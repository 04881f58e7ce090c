//! A thread as NDJSON, out of one hub and into another.
//!
//! Each line is an object with one key. In order: `thread`; then for each ended run, oldest first,
//! `run`, its `input` if it has one, its `finding`s and its `event`s; then `end`, which shows that
//! nothing was cut off. An import replays the runs, so what it stores is valid, and the thread's
//! messages follow from them as they did the first time.

use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use runbus_protocol::{Ending, Finding, History, RunInput};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Hub, threads};
use crate::core::Core;
use crate::error::HubError;
use crate::record::{Filter, RunRecord, RunStatus, ThreadChange, ThreadRecord};
use crate::registry::Turn;
use crate::run::{Pending, Recorder};
use crate::store::{NewRun, RunKey, ThreadKey, Write};

const FORMAT_VERSION: u32 = 1;
const EVENTS_PER_READ: usize = 4096;
/// An import waits for its commits after this many.
const WRITES_IN_FLIGHT: usize = 512;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line<'l> {
    Thread { version: u32, record: ThreadRecord },
    Run(Box<RunRecord>),
    Input(#[serde(borrow)] &'l RawValue),
    Finding(Finding),
    Event { at: Timestamp, event: &'l RawValue },
    End {},
}

fn encode<'l>(lines: impl IntoIterator<Item = Line<'l>>) -> Bytes {
    let mut text = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut text, &line)
            .expect("lines have string keys, and a Vec takes every write");
        text.push(b'\n');
    }
    text.into()
}

impl Hub {
    /// The thread's ended runs as NDJSON, a bounded piece at a time.
    ///
    /// Without `with_hidden_events`, it lacks the raw events that an agent hides from viewers.
    pub async fn export_thread(
        &self,
        thread_id: &str,
        with_hidden_events: bool,
    ) -> Result<impl Stream<Item = Result<Bytes, HubError>> + use<>, HubError> {
        let record = self.thread_record(thread_id).await?;
        let mut filter = Filter {
            thread_id: Some(thread_id.to_owned()),
            limit: Some(usize::MAX),
            ..Filter::default()
        };
        let mut runs = Vec::new();
        loop {
            let page = self.runs(filter.clone()).await?;
            runs.extend(page.entries.into_iter().filter(|run| run.status.has_ended()));
            filter.cursor = page.next_cursor;
            if filter.cursor.is_none() {
                break;
            }
        }
        let hub = self.clone();
        let runs = stream::iter(runs.into_iter().rev())
            .then(move |run| hub.clone().export_run(run, with_hidden_events))
            .try_flatten();
        let only = |line| stream::iter([Ok(encode([line]))]);
        Ok(only(Line::Thread { version: FORMAT_VERSION, record })
            .chain(runs)
            .chain(only(Line::End {})))
    }

    async fn export_run(
        self,
        run: RunRecord,
        with_hidden_events: bool,
    ) -> Result<impl Stream<Item = Result<Bytes, HubError>>, HubError> {
        let (input, findings) = (self.input(&run).await?, self.findings(&run).await?);
        let input =
            input.as_deref().and_then(|input| serde_json::from_str(input).ok()).map(Line::Input);
        let head = encode(
            [Line::Run(Box::new(run.clone()))]
                .into_iter()
                .chain(input)
                .chain(findings.into_iter().map(Line::Finding)),
        );
        let events = stream::try_unfold((self, run, 0), move |(hub, run, after)| async move {
            let (events, last_seq) =
                hub.stored_events(&run, after, EVENTS_PER_READ, with_hidden_events).await?;
            let lines = encode(
                events.iter().map(|stored| Line::Event { at: stored.at, event: &stored.event }),
            );
            Ok((last_seq > after).then_some((lines, (hub, run, last_seq))))
        });
        Ok(stream::iter([Ok(head)]).chain(events))
    }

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
        let (turn, thread) = (core.registry.turn(&key).await, key.clone());
        core.check_open()?;
        if core.read(move |store| store.thread(&thread)).await?.is_some() {
            return Err(HubError::ThreadExists);
        }
        self.thread = Some(Target { core, key, record, turn: Some(turn) });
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
            let (recorder, new) = run.prepare(target).await?;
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
            run.recorder.as_mut().filter(|(recorder, _)| recorder.pipeline.may_end())
        else {
            return Err(invalid("the run before this line has no terminal event"));
        };
        recorder.pipeline.end(Ending::Complete);
        self.writes.extend(run.flush(run.ended_at));
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), HubError> {
        let Some(Target { core, key, .. }) = &self.thread else { return Ok(()) };
        if let Some(run) = &mut self.run
            && let Some(&(_, at)) = run.recorder.as_ref()
        {
            self.writes.extend(run.flush(at));
        }
        core.tenants.get(&key.tenant).check_storage()?;
        futures::future::try_join_all(self.writes.drain(..).map(|write| core.writer.write(write)))
            .await
            .map_err(|_| core.unavailable())?;
        threads::recount_storage(core, &key.tenant).await
    }
}

impl ImportedRun {
    async fn prepare(&mut self, target: &Target) -> Result<(Recorder, NewRun), HubError> {
        let (core, key) = (target.core.clone(), target.key.clone());
        let mut baseline = target.core.read(move |store| core.transcript(store, &key)).await?;
        if let Some(input) = &mut self.input {
            baseline = baseline.continue_with(input, History::Replace)?;
        }
        let mut settings =
            runbus_protocol::Settings::new(&self.record.thread_id, &self.record.run_id);
        (settings.limits, settings.validation) =
            (target.core.limits.of_stream(), runbus_protocol::Validation::Strict);
        // Its events name the thread as it was called when they were exported.
        settings.agent_thread_id =
            Some(target.record.thread_id.clone()).filter(|old| *old != self.record.thread_id);
        let pipeline =
            runbus_protocol::Pipeline::new(settings, baseline, &self.record.id.to_string());
        self.record.status = RunStatus::Running;
        let answers = self.input.as_ref().map(RunInput::answered_interrupts).unwrap_or_default();
        let new = NewRun {
            record: self.record.clone(),
            input: self.input.as_ref().map(RunInput::to_json),
            answers,
        };
        Ok((Recorder::new(pipeline, &self.record, Vec::new(), 0), new))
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
            if core.write(Write::DeleteThread(key.clone())).await.is_ok() {
                let _ = threads::recount_storage(&core, &key.tenant).await;
            }
            drop(turn);
        });
    }
}

fn invalid(problem: &str) -> HubError {
    HubError::InvalidInput(problem.to_owned())
}
