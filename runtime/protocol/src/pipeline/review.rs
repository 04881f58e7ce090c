//! Reviewing a saved stream, as `runbus check` does.
//!
//! The stream goes through the same pipeline as in a hub. The review adds what a hub lets pass
//! without a finding, but a client that reads the agent directly would not.

use foldhash::HashSet;
use serde::Serialize;

use super::{Ending, Pipeline, Settings};
use crate::event::{Action, Code, EventType, EventView, Finding};
use crate::reduce::Transcript;
use crate::types::{Json, RunAgentInput};
use crate::wire::capture::{Capture, CapturedItem, Format};
use crate::wire::sse::Frames;

/// What is wrong with a [`Capture`], and what a hub would make of it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Review {
    /// The problems, in the order of the stream.
    pub problems: Vec<Problem>,
    /// The stream as a hub would serve it.
    pub repaired: Frames,
    /// How many items were checked. Checking stops at an item that has no safe repair.
    pub checked: usize,
}

/// One thing that is wrong with a stream.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The line of the capture, from 1.
    pub line: Option<usize>,
    /// The position of the item among the capture's items, from 1.
    pub event: Option<usize>,
    /// Whether clients reject the stream because of it.
    pub violation: bool,
    /// The stable name of this kind of problem.
    pub code: &'static str,
    /// What is wrong.
    pub message: String,
    /// What the stream's author should change.
    pub advice: &'static str,
    /// What a hub does about it.
    pub action: Action,
}

impl Review {
    /// Reviews a stream from a file, as the answer to `input` if that is known.
    pub fn of_file(capture: &Capture, input: Option<&RunAgentInput>) -> Self {
        Self::new(capture, input, false)
    }

    /// Reviews the body of an agent's HTTP response. Unlike a file, it must be SSE or protobuf, and
    /// must have no hooks. `cut_off_by` says why the response broke off, if it did.
    pub fn of_response(
        capture: &Capture,
        input: Option<&RunAgentInput>,
        cut_off_by: Option<String>,
    ) -> Self {
        let mut review = Self::new(capture, input, true);
        let problems = &mut review.problems;
        if !matches!(capture.format, Format::Sse | Format::Protobuf) {
            let advice =
                "Answer with text/event-stream: `data: `, an event's JSON and a blank line.";
            problems.push(Problem::error("not_sse", "the answer has no SSE frame", advice));
        }
        if capture.has_carriage_returns {
            let message = "lines end in CRLF, which runbus reads and the official client does not";
            let problem = Problem::warning("line_ends", message, "End each line with LF alone.");
            problems.push(Problem { action: Action::Repaired, ..problem });
        }
        if let Some(cause) = cut_off_by {
            let code = Code::Truncated.as_str();
            let advice = "End the response cleanly, straight after RUN_FINISHED or RUN_ERROR.";
            match problems.iter_mut().find(|problem| problem.code == code) {
                // The transport knows better than the pipeline why the stream was cut off.
                Some(truncated) => truncated.message = cause,
                None => problems.push(Problem::error(code, cause, advice)),
            }
        }
        review
    }

    fn new(capture: &Capture, input: Option<&RunAgentInput>, are_hooks_errors: bool) -> Self {
        let items = &capture.items;
        let first_hook = objects(items)
            .find(|(_, item)| item.field("hook").is_some() && item.field("type").is_none());
        let mut pipeline = new_pipeline(items, input, first_hook.is_some());
        let refused = items.iter().position(|item| pipeline.push(&item.json).is_err());
        pipeline.end(capture.unreadable.clone().map_or(Ending::Complete, Ending::Unreadable));
        let output = pipeline.take_output();
        let checked = refused.map_or(items.len(), |index| index + 1);

        let findings = output.findings.into_iter();
        let mut problems: Vec<_> = findings.map(|finding| Problem::of(finding, items)).collect();
        problems.extend(unknown_types(&items[..checked], &problems));
        if let Some((position, _)) = first_hook {
            let advice = "Serve this agent through runbus, or send AG-UI events.";
            let hook = Problem::warning("hooks", "this is a hook, which only runbus reads", advice);
            problems.push(Problem { violation: are_hooks_errors, ..hook }.at(position, items));
        }
        for &line in &capture.ignored_lines {
            let advice =
                "Begin each line of an event with `data:`, in lower case and with no indent.";
            let ignored = Problem::warning("ignored_line", "clients pass over this line", advice);
            problems.push(Problem { line: Some(line), ..ignored });
        }
        problems.sort_by_key(|problem| (problem.line, problem.event));
        Self { problems, repaired: Frames::from_written(output.frames), checked }
    }
}

impl Problem {
    fn of(finding: Finding, items: &[CapturedItem]) -> Self {
        let Finding { code, message, violation, action, item, .. } = finding;
        let problem = Self::warning(code.as_str(), message, code.advice());
        Self { violation, action, ..problem }.at(item as usize, items)
    }

    fn warning(code: &'static str, message: impl Into<String>, advice: &'static str) -> Self {
        Self {
            line: None,
            event: None,
            violation: false,
            code,
            message: message.into(),
            advice,
            action: Action::Flagged,
        }
    }

    fn error(code: &'static str, message: impl Into<String>, advice: &'static str) -> Self {
        Self { violation: true, ..Self::warning(code, message, advice) }
    }

    /// Points the problem at one of `items`, by its position from 1.
    fn at(self, position: usize, items: &[CapturedItem]) -> Self {
        let item = position.checked_sub(1).and_then(|index| items.get(index));
        Self { line: item.and_then(|item| item.line), event: item.map(|_| position), ..self }
    }
}

/// Makes the pipeline for the run that `input` asked for. With no input, the stream itself has to
/// say which run that was and what its client held.
fn new_pipeline(
    items: &[CapturedItem],
    input: Option<&RunAgentInput>,
    has_hooks: bool,
) -> Pipeline {
    let mut settings = match input {
        Some(input) => Settings::new(&input.thread_id, &input.run_id),
        None => Settings::new(
            last_text(items, ["threadId", "thread_id"]).unwrap_or_else(|| "thread".into()),
            last_text(items, ["runId", "run_id"]).unwrap_or_else(|| "run".into()),
        ),
    };
    settings.opens_run = has_hooks;
    let messages = input.map(|input| input.messages.clone()).unwrap_or_default();
    let mut baseline = Transcript { messages, ..Transcript::default() };
    if let Some(state) = input.map_or_else(|| echoed_state(items), |input| input.state.clone()) {
        baseline.state = state;
    }
    Pipeline::new(settings, baseline, "mended")
}

/// Iterates over the items that are JSON objects, each with its position from 1.
fn objects(items: &[CapturedItem]) -> impl DoubleEndedIterator<Item = (usize, EventView<'_>)> {
    items.iter().enumerate().filter_map(|(index, item)| {
        Some((index + 1, EventView::parse(str::from_utf8(&item.json).ok()?).ok()?))
    })
}

/// Returns the last value of a field in either spelling. Agents replay earlier runs first, so the
/// last ids are those of the requested run.
fn last_text(items: &[CapturedItem], names: [&str; 2]) -> Option<String> {
    objects(items)
        .rev()
        .find_map(|(_, event)| names.iter().find_map(|name| Some(event.text(name)?.into_owned())))
}

/// Returns the state that the client held, if the stream's first run repeats its input.
fn echoed_state(items: &[CapturedItem]) -> Option<Json> {
    let (_, started) =
        objects(items).find(|(_, event)| event.kind() == Some(EventType::RunStarted))?;
    serde_json::from_str(EventView::parse(started.field("input")?).ok()?.field("state")?).ok()
}

/// Warns once about each unknown event type that has no `known` problem already. A hub passes such
/// an event on, but it is more often a misspelling than an event of a later version.
fn unknown_types(items: &[CapturedItem], known: &[Problem]) -> Vec<Problem> {
    let explained: HashSet<_> = known.iter().filter_map(|problem| problem.event).collect();
    let mut reported = HashSet::default();
    let mut problems = Vec::new();
    for (position, event) in objects(items) {
        if event.kind().is_none()
            && !explained.contains(&position)
            && let Some(name) = event.text("type")
            && !name.starts_with("THINKING_")
            && reported.insert(name.to_string())
        {
            let message =
                format!("clients drop every event of the type {:?}", format!("{name:.80}"));
            let advice = "Check the type's spelling, and send events of your own as CUSTOM.";
            problems.push(Problem::warning("unknown_type", message, advice).at(position, items));
        }
    }
    problems
}
