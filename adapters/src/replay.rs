//! An agent that answers with a recording, so that a frontend can be tested with no model.
//!
//! It keeps no memory. A frontend sends back the ids that it was given, and those say how far
//! through the recording its conversation is.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use jiff::Timestamp;
use runbus_bus::{Agent, AgentError, AgentRun, AgentSpec, RunRecord};
use runbus_protocol::types::{Outcome, Role};
use runbus_protocol::{Event, EventType, EventView, RunAgentInput};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::config::{AgentTable, BuildContext};

/// A recording's file is limited, since all of it is held in memory.
const MAX_FILE_BYTES: u64 = 1 << 30;
/// No pause is longer, whatever the recording did meanwhile.
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// The custom events in which a browser records the page. The agent never sent them.
const CAPTURES: [&str; 2] = ["runbus.screenshot", "runbus.dom"];

/// The keys of `kind = "replay"`.
#[derive(Deserialize)]
pub struct Table {
    file: Option<PathBuf>,
    speed: Option<f64>,
}

impl AgentTable for Table {
    fn build(&self, context: &BuildContext<'_>) -> anyhow::Result<AgentSpec> {
        let file =
            self.file.as_deref().context("a replay agent needs a file: a thread's export")?;
        let file = context.path(file);
        let agent = read(&file).map_err(|error| anyhow!("{}: {error}", file.display()))?;
        let mut spec = AgentSpec::new(agent.speed(self.speed.unwrap_or(1.0))?);
        spec.description = "Answers with a recording".into();
        Ok(spec)
    }
}

fn read(file: &Path) -> anyhow::Result<ReplayAgent> {
    let bytes = file.metadata()?.len();
    ensure!(bytes <= MAX_FILE_BYTES, "a recording is limited to {MAX_FILE_BYTES} bytes");
    Ok(ReplayAgent::from_export(&std::fs::read_to_string(file)?)?)
}

/// Serves the runs of an exported thread, one for each turn of a conversation.
pub struct ReplayAgent {
    recording: Arc<Recording>,
    speed: f64,
}

/// Why a [`ReplayAgent`] cannot be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum ReplayError {
    #[error("line {line} is not part of an exported thread: {problem}")]
    Line { line: usize, problem: String },
    #[error("the export is cut off: it has no end line")]
    CutOff,
    #[error("the export has no run")]
    Empty,
    #[error("the speed must be a positive number, or 0 for no pauses")]
    Speed,
}

#[derive(Default)]
struct Recording {
    runs: Vec<Vec<Recorded>>,
    /// For each message, call and interrupt, the first run that sent it.
    run_by_id: HashMap<String, usize>,
}

struct Recorded {
    at_millisecond: i64,
    json: Bytes,
    /// Whether it is `RUN_STARTED` or `RUN_FINISHED`, whose ids must be replaced.
    is_boundary: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line<'l> {
    Thread(IgnoredAny),
    Repeats(IgnoredAny),
    Node(IgnoredAny),
    Path(IgnoredAny),
    Head(IgnoredAny),
    Run(Box<RunRecord>),
    Input(IgnoredAny),
    Finding(IgnoredAny),
    Event {
        at: Timestamp,
        #[serde(borrow)]
        event: &'l RawValue,
    },
    End {},
}

impl ReplayAgent {
    /// An agent for what [`runbus_bus::Hub::export_thread`] wrote. It keeps the recorded pace.
    pub fn from_export(export: &str) -> Result<Self, ReplayError> {
        let mut recording = Recording::default();
        let mut is_in_run = false;
        let lines = export.trim_start_matches('\u{feff}').lines().zip(1..);
        for (text, line) in lines.filter(|(text, _)| !text.trim().is_empty()) {
            let unreadable = |problem: String| ReplayError::Line { line, problem };
            match serde_json::from_str(text).map_err(|error| unreadable(error.to_string()))? {
                Line::Run(record) => {
                    is_in_run = !record.skipped;
                    if is_in_run {
                        recording.runs.push(Vec::new());
                    }
                }
                Line::Event { at, event } if is_in_run => {
                    let event = EventView::parse(event.get());
                    recording.add(at, &event.map_err(|violation| unreadable(violation.message))?);
                }
                Line::End {} if recording.runs.is_empty() => return Err(ReplayError::Empty),
                Line::End {} => return Ok(Self { recording: Arc::new(recording), speed: 1.0 }),
                _ => {}
            }
        }
        Err(ReplayError::CutOff)
    }

    /// Plays this many times as fast as it was recorded. With 0 it makes no pauses.
    pub fn speed(self, speed: f64) -> Result<Self, ReplayError> {
        if speed >= 0.0 { Ok(Self { speed, ..self }) } else { Err(ReplayError::Speed) }
    }
}

impl Agent for ReplayAgent {
    fn run(&self, run: AgentRun) -> LocalBoxFuture<'static, Result<(), AgentError>> {
        play(self.recording.clone(), self.speed, run).boxed_local()
    }

    fn speaks_ag_ui(&self) -> bool {
        true
    }
}

impl Recording {
    fn add(&mut self, at: Timestamp, event: &EventView<'_>) {
        let is_capture = event.kind() == Some(EventType::Custom)
            && event.text("name").is_some_and(|name| CAPTURES.contains(&&*name));
        if is_capture {
            return;
        }
        let index = self.runs.len() - 1;
        for id in ids_in(event) {
            self.run_by_id.entry(id).or_insert(index);
        }
        let own_time = event.field("timestamp").and_then(|time| time.parse().ok());
        self.runs[index].push(Recorded {
            at_millisecond: own_time.unwrap_or(at.as_millisecond()),
            json: event.without("timestamp").into_owned().into(),
            is_boundary: matches!(
                event.kind(),
                Some(EventType::RunStarted | EventType::RunFinished)
            ),
        });
    }

    /// The run after the last one whose ids `input` holds. A run may have sent no id, so each
    /// further message from the user moves on by one.
    fn answer_to(&self, input: &RunAgentInput) -> Option<&[Recorded]> {
        let after = |id: &String| self.run_by_id.get(id).map(|run| run + 1);
        let mut next = 0;
        let mut unanswered = 0_usize;
        for message in &input.messages {
            let ids = [&message.id].into_iter().chain(message.calls().iter().map(|call| &call.id));
            match ids.filter_map(after).max() {
                Some(run) => {
                    next = next.max(run);
                    unanswered = 0;
                }
                None => unanswered += usize::from(message.role == Role::User),
            }
        }
        let resumed = input.resume.iter().flatten().filter_map(|entry| after(&entry.interrupt_id));
        self.runs
            .get(resumed.fold(next + unanswered.saturating_sub(1), usize::max))
            .map(|run| &**run)
    }
}

/// The ids that a frontend will send back because of `event`.
fn ids_in(event: &EventView<'_>) -> Vec<String> {
    if !matches!(event.kind(), Some(EventType::MessagesSnapshot | EventType::RunFinished)) {
        let id = event.text("toolCallId").or_else(|| event.text("messageId"));
        return id.into_iter().map(Into::into).collect();
    }
    match Event::from_json(event.json()) {
        Ok(Event::MessagesSnapshot(snapshot)) => {
            snapshot.messages.into_iter().map(|message| message.id).collect()
        }
        Ok(Event::RunFinished(finished)) => match finished.outcome {
            Some(Outcome::Interrupt { interrupts }) => {
                interrupts.into_iter().map(|interrupt| interrupt.id).collect()
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

async fn play(recording: Arc<Recording>, speed: f64, run: AgentRun) -> Result<(), AgentError> {
    let input = run.input.to_typed()?;
    let events = recording.answer_to(&input).ok_or_else(|| {
        AgentError::new("recording_ended", "the recording has no more answers; start a new thread")
    })?;
    let mut last_at = events.first().map_or(0, |event| event.at_millisecond);
    for event in events {
        let recorded = event.at_millisecond.saturating_sub(last_at) as f64 / 1000.0;
        last_at = event.at_millisecond;
        if recorded > 0.0 && speed > 0.0 {
            let pause = (recorded / speed).min(MAX_PAUSE.as_secs_f64());
            tokio::time::sleep(Duration::from_secs_f64(pause)).await;
        }
        if event.is_boundary {
            run.emitter.emit(readdressed(&event.json, &input)?).await?;
        } else {
            run.emitter.emit_json(vec![event.json.clone()]).await?;
        }
    }
    Ok(())
}

/// A recorded start or finish, with the ids of `input`. The recorded input and deadlines belonged
/// to another run, and are dropped.
fn readdressed(boundary: &[u8], input: &RunAgentInput) -> Result<Event, AgentError> {
    let mut event = Event::from_json(str::from_utf8(boundary)?)?;

    match &mut event {
        Event::RunStarted(started) => {
            started.thread_id.clone_from(&input.thread_id);
            started.run_id.clone_from(&input.run_id);
            started.input = None;
            started.parent_run_id.clone_from(&input.parent_run_id);
        }
        Event::RunFinished(finished) => {
            finished.thread_id.clone_from(&input.thread_id);
            finished.run_id.clone_from(&input.run_id);
            if let Some(Outcome::Interrupt { interrupts }) = &mut finished.outcome {
                for interrupt in interrupts {
                    interrupt.expires_at = None;
                }
            }
        }
        _ => {}
    }
    Ok(event)
}
