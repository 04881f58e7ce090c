//! One run of an import. Its events are replayed through a strict pipeline, so what is stored is
//! valid. An export of version 1 has no tree, and its messages follow from its runs as they did the
//! first time.

use std::sync::Arc;

use jiff::Timestamp;
use runbus_protocol::{
    Action, Ending, Finding, History, RunInput, Settings, Starter, StoredThread, Validation,
};
use runbus_store::{
    InStore, MAX_DOCUMENT_BYTES, NewRun, RunKey, RunRecord, RunStatus, Store, ThreadKey,
    ThreadRecord,
};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::import_writes::ImportWrites;
use super::{Preparer, new_record};
use crate::caller::Caller;
use crate::error::HubError;
use crate::limits::Limits;
use crate::log::{MIN_COMMIT_BYTES, Uncommitted};
use crate::run::{Beginning, Prepared, Recorder};

/// What all runs of an import have in common.
pub(super) struct Source {
    pub caller: Caller,
    pub exported: ThreadRecord,
    /// Whether the export has its tree, to which its runs then add nothing.
    pub has_tree: bool,
    pub base_url: Arc<str>,
}

pub(super) struct ImportedRun {
    record: RunRecord,
    source: Arc<Source>,
    ended_at: Timestamp,
    input: Option<RunInput>,
    findings: Vec<Finding>,
    /// This is made at the first event, since the input comes before that.
    recorder: Option<Recorder>,
    /// When the events that have not been flushed first reached a hub.
    at: Timestamp,
    /// The size of those events.
    unflushed_bytes: usize,
}

pub(super) fn invalid(problem: impl Into<String>) -> HubError {
    HubError::InvalidInput(problem.into())
}

impl ImportedRun {
    pub fn new(
        exported: RunRecord,
        source: Arc<Source>,
        thread: &ThreadKey,
        limits: &Limits,
    ) -> Result<Self, HubError> {
        let mut record = new_record(
            &source.caller,
            &thread.thread_id,
            &exported.run_id,
            exported.project,
            limits,
        )?;
        record.user = record.user.or_else(|| source.exported.user.clone());
        record.agent = exported.agent;
        record.created_at = exported.created_at;
        // A run that never leaves the queue leaves its thread as it was.
        record.status = if exported.skipped { RunStatus::Queued } else { RunStatus::Running };
        for name in record.user.iter().chain(&record.agent) {
            limits.check_id("the name of a user or an agent", name)?;
        }
        Ok(Self {
            record,
            source,
            ended_at: exported.ended_at.unwrap_or(exported.created_at),
            input: None,
            findings: Vec::new(),
            recorder: None,
            at: exported.created_at,
            unflushed_bytes: 0,
        })
    }

    pub fn has_events(&self) -> bool {
        self.recorder.is_some()
    }

    /// Sets the input to `json` after the first `repeats` messages of the `previous` one, and makes
    /// it the previous one.
    pub fn set_input(
        &mut self,
        json: &RawValue,
        repeats: usize,
        previous: &mut Option<RunInput>,
        limits: &Limits,
    ) -> Result<(), HubError> {
        // A stored state has the large values that reached the hub as links.
        let mut stream_limits = limits.of_stream();
        stream_limits.max_state_bytes = limits.max_state_bytes.max(limits.max_thread_bytes);
        let mut input =
            RunInput::parse(json.get().as_bytes(), &self.record.id.to_string(), &stream_limits)?;
        if repeats > 0
            && !previous
                .as_ref()
                .is_some_and(|previous| input.restore_repeated_messages(previous, repeats))
        {
            return Err(invalid("the input repeats more messages than the one before it has"));
        }
        if input.size() > limits.max_thread_bytes.saturating_mul(2).min(MAX_DOCUMENT_BYTES) {
            return Err(HubError::TooLarge("an input is larger than a thread may be".into()));
        }
        input.set("threadId", &self.record.thread_id);
        *previous = Some(input.clone());
        self.input = Some(input);
        Ok(())
    }

    pub fn add_finding(&mut self, finding: Finding, limits: &Limits) {
        let has_ended_run = finding.action == Action::Refused;
        if (self.findings.len() as u64) < limits.max_findings.saturating_add(has_ended_run.into()) {
            self.findings.push(finding);
        }
    }

    pub async fn add_event(
        &mut self,
        at: Timestamp,
        event: &RawValue,
        preparer: &Arc<Preparer>,
        writes: &mut ImportWrites,
    ) -> Result<(), HubError> {
        // A batch has one time for all its events.
        if at != self.at || self.unflushed_bytes >= MIN_COMMIT_BYTES {
            self.flush(writes);
            self.at = at;
        }
        self.unflushed_bytes += event.get().len();
        let recorder = match &mut self.recorder {
            Some(recorder) => recorder,
            None => {
                let record = self.record.clone();
                let input = self.input.take();
                let source = self.source.clone();
                let tenant = record.tenant.as_str().into();
                let bytes = input.as_ref().map_or(0, RunInput::size);
                let preparing = preparer.read(&tenant, bytes, move |preparer, store| {
                    prepare(preparer, store, record, input, &source)
                });
                let (recorder, run) = *preparing.await?;
                writes.create_run(run);
                self.recorder.insert(recorder)
            }
        };
        recorder.take(event.get().as_bytes()).map_err(|refusal| invalid(refusal.to_string()))
    }

    pub fn end(mut self, writes: &mut ImportWrites) -> Result<(), HubError> {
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
    pub fn flush(&mut self, writes: &mut ImportWrites) {
        let Some(recorder) = &mut self.recorder else { return };
        self.unflushed_bytes = 0;
        let mut uncommitted = Uncommitted::default();
        recorder.flush(&mut uncommitted, self.at);
        // The findings that count are those of the run as it first came in, and not those of this
        // replay.
        if uncommitted.changes.is_some() || !self.findings.is_empty() {
            let changes = uncommitted.changes();
            changes.finding_count = self.findings.len() as u64;
            changes.findings = std::mem::take(&mut self.findings);
        }
        if let Some(append) = uncommitted.take_append(&RunKey::from(&self.record)) {
            writes.append(append);
        }
    }
}

fn prepare(
    preparer: &Preparer,
    store: &dyn Store,
    record: RunRecord,
    mut input: Option<RunInput>,
    source: &Source,
) -> Result<(Recorder, NewRun), HubError> {
    let key = RunKey::from(&record).thread;
    let rows = InStore::new(store, &key);
    let spec = preparer.agents().of_run(record.agent.as_deref());
    let mut thread = preparer.load(store, &source.caller, record.clone(), &spec)?;
    let mut starter = Starter::default();
    starter.history = History::Replace;
    starter.max_linked_bytes = preparer.limits().max_thread_bytes;
    if source.caller.is_end_user() {
        // An end user may have written anything: the agent's questions, its state, and the time
        // from which the id of another's thread was derived.
        thread.new_agent_thread_id = thread.is_new.then(|| Uuid::new_v4().to_string());
    } else {
        starter.agent.clone_from(&record.agent);
        starter.state_keys = thread.state_keys;
    }
    let adds_messages = !source.has_tree && record.status != RunStatus::Queued;
    let mut begun = match &mut input {
        Some(input) if adds_messages => {
            thread.stored.begin::<_, HubError>(&rows, input, &starter)?
        }
        None if adds_messages => thread.stored.go_on(&rows, None, &starter)?,
        input => StoredThread::default().go_on(&rows, input.as_mut(), &starter)?,
    };
    let beginning = input.map(|input| Beginning::of(&mut begun, &input, true));
    let (input, tree) =
        beginning.map_or((None, None), |beginning| (beginning.input, beginning.tree));
    let mut settings = Settings::new(&record.thread_id, &record.run_id);
    settings.limits = preparer.limits().of_stream();
    settings.validation = Validation::Strict;
    settings.linker = Some(Box::new(preparer.keys().linker(&key, &source.base_url)));
    if source.exported.thread_id != record.thread_id {
        settings.agent_thread_id = Some(source.exported.thread_id.clone());
    }
    let answers = begun.continuation.answers().to_vec();
    let prepared = Prepared { adds_messages, ..Prepared::new(begun, settings, &record) };
    let recorder = Recorder::new(prepared, &record, 0);
    let agent_thread_id = thread.new_agent_thread_id;
    Ok((recorder, NewRun { record, input, opening: None, tree, answers, agent_thread_id }))
}
