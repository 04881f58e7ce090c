//! One run of an import. Its events are replayed through a strict pipeline, so what is stored is
//! valid, and the thread's messages follow from them as they did the first time.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::{Ending, Finding, Pipeline, RunInput, Settings, Starter, Validation};
use runbus_store::{NewRun, RunKey, RunRecord, RunStatus, ThreadKey, ThreadRecord, Write};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Preparer, new_record};
use crate::caller::Caller;
use crate::error::HubError;
use crate::limits::Limits;
use crate::log::Uncommitted;
use crate::run::{Prepared, Recorder};

pub(super) struct ImportedRun {
    record: RunRecord,
    /// The id by which the run's events name the thread.
    exported_thread_id: String,
    ended_at: Timestamp,
    input: Option<RunInput>,
    findings: Vec<Finding>,
    /// This is made at the first event, since the input comes before that.
    recorder: Option<Recorder>,
    /// When the events that have not been flushed first reached a hub.
    at: Timestamp,
}

pub(super) fn invalid(problem: impl Into<String>) -> HubError {
    HubError::InvalidInput(problem.into())
}

impl ImportedRun {
    pub fn new(
        exported: RunRecord,
        exported_thread: &ThreadRecord,
        thread: &ThreadKey,
        caller: &Caller,
        limits: &Limits,
    ) -> Result<Self, HubError> {
        let mut record =
            new_record(caller, &thread.thread_id, &exported.run_id, exported.project, limits)?;
        record.user = record.user.or_else(|| exported_thread.user.clone());
        record.agent = exported.agent;
        record.created_at = exported.created_at;
        // A run that never leaves the queue leaves its thread as it was.
        record.status = if exported.skipped { RunStatus::Queued } else { RunStatus::Running };
        for name in record.user.iter().chain(&record.agent) {
            limits.check_id("the name of a user or an agent", name)?;
        }
        Ok(Self {
            record,
            exported_thread_id: exported_thread.thread_id.clone(),
            ended_at: exported.ended_at.unwrap_or(exported.created_at),
            input: None,
            findings: Vec::new(),
            recorder: None,
            at: exported.created_at,
        })
    }

    pub fn has_events(&self) -> bool {
        self.recorder.is_some()
    }

    pub fn set_input(&mut self, json: &RawValue, limits: &Limits) -> Result<(), HubError> {
        let id_seed = self.record.id.to_string();
        let mut input = RunInput::parse(json.get().as_bytes(), &id_seed, &limits.of_stream())?;
        input.set("threadId", &self.record.thread_id);
        self.input = Some(input);
        Ok(())
    }

    pub fn add_finding(&mut self, finding: Finding, limits: &Limits) {
        if (self.findings.len() as u64) < limits.max_findings {
            self.findings.push(finding);
        }
    }

    pub async fn add_event(
        &mut self,
        at: Timestamp,
        event: &RawValue,
        preparer: &Arc<Preparer>,
        caller: &Caller,
        writes: &mut Vec<Write>,
    ) -> Result<(), HubError> {
        // Events that were committed together stay together, and so keep their time.
        if at != self.at {
            self.flush(writes);
            self.at = at;
        }
        let recorder = match &mut self.recorder {
            Some(recorder) => recorder,
            None => {
                let (recorder, run) = self.prepare(preparer, caller).await?;
                writes.push(Write::CreateRun(Box::new(run)));
                self.recorder.insert(recorder)
            }
        };
        recorder.take(event.get().as_bytes()).map_err(|refusal| invalid(refusal.to_string()))
    }

    pub fn end(mut self, writes: &mut Vec<Write>) -> Result<(), HubError> {
        self.flush(writes);
        match &mut self.recorder {
            Some(recorder) if recorder.pipeline().is_at_terminal_event() => {
                recorder.end(Ending::Complete)
            }
            _ => return Err(invalid("the run before this line has no terminal event")),
        }
        self.at = self.ended_at;
        self.flush(writes);
        Ok(())
    }

    /// Adds the append for the events taken so far to `writes`.
    pub fn flush(&mut self, writes: &mut Vec<Write>) {
        let Some(recorder) = &mut self.recorder else { return };
        let mut uncommitted = Uncommitted::default();
        recorder.flush(&mut uncommitted, self.at);
        // The findings that count are those of the run as it first came in, and not those of this
        // replay.
        if uncommitted.changes.is_some() || !self.findings.is_empty() {
            let changes = uncommitted.changes();
            changes.finding_count = self.findings.len() as u64;
            changes.findings = std::mem::take(&mut self.findings);
        }
        writes.extend(uncommitted.take_append(&RunKey::from(&self.record)).map(Write::Append));
    }

    async fn prepare(
        &mut self,
        preparer: &Arc<Preparer>,
        caller: &Caller,
    ) -> Result<(Recorder, NewRun), HubError> {
        let record = self.record.clone();
        let importer = caller.clone();
        let loading = preparer.read(move |preparer, store| {
            let spec = preparer.agents().of_run(record.agent.as_deref());
            preparer.load(store, &importer, record, &spec)
        });
        let mut thread = *loading.await?;
        let mut starter = Starter::default();
        if caller.is_end_user() {
            // An end user may have written anything: the agent's questions, its state, and the time
            // from which the id of another's thread was derived.
            thread.new_agent_thread_id = thread.is_new.then(|| Uuid::new_v4().to_string());
        } else {
            starter.agent.clone_from(&self.record.agent);
            starter.state_keys = thread.state_keys;
        }
        let (baseline, continuation) = match &mut self.input {
            Some(input) => thread.saved.begin(input, &starter)?,
            None => thread.saved.begin_published(),
        };
        let mut settings = Settings::new(&self.record.thread_id, &self.record.run_id);
        settings.limits = preparer.limits().of_stream();
        settings.validation = Validation::Strict;
        if self.exported_thread_id != self.record.thread_id {
            settings.agent_thread_id = Some(self.exported_thread_id.clone());
        }
        let run = NewRun {
            record: self.record.clone(),
            input: self.input.as_ref().map(RunInput::to_json),
            answers: continuation.answers().to_vec(),
            agent_thread_id: thread.new_agent_thread_id,
        };
        let pipeline = Pipeline::new(settings, baseline, &self.record.id.to_string());
        Ok((Recorder::new(Prepared { pipeline, continuation }, &self.record, 0), run))
    }
}
