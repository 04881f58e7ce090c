//! Putting a stream through the hub's own pipeline, and noting what that passes in silence.

use std::collections::HashSet;

use runbus_protocol::sse::Frames;
use runbus_protocol::{
    Ending, EventType, EventView, Pipeline, RunAgentInput, Settings, Transcript,
};
use serde_json::Value;

use super::capture::{Capture, Item};
use super::report::Remark;

pub struct Review {
    pub remarks: Vec<Remark>,
    pub mended: Frames,
    /// The number of items up to the one that ended the run, or else of all.
    pub checked: usize,
}

/// Reviews `capture`, as the answer to `input` if that is known. Hooks are fine in a file, but
/// not in what `is_served` as AG-UI.
pub fn review(capture: &Capture, input: Option<&RunAgentInput>, is_served: bool) -> Review {
    let items = &capture.items;
    let mut settings = match input {
        Some(input) => Settings::new(&input.thread_id, &input.run_id),
        None => settings_in(items),
    };
    let first_hook =
        views(items).find(|(_, item)| item.field("hook").is_some() && item.field("type").is_none());
    settings.opens_run = first_hook.is_some();
    let mut baseline = Transcript::default();
    baseline.messages = input.map(|input| input.messages.clone()).unwrap_or_default();
    let state = input.map_or_else(|| echoed_state(items), |input| input.state.clone());
    baseline.state = state.unwrap_or(baseline.state);

    let mut pipeline = Pipeline::new(settings, baseline, "mended");
    let refused = items.iter().position(|item| pipeline.push(&item.json).is_err());
    pipeline.end(capture.unreadable.clone().map_or(Ending::Complete, Ending::Unreadable));
    let output = pipeline.take_output();
    let checked = refused.map_or(items.len(), |index| index + 1);

    let mut remarks: Vec<_> =
        output.findings.into_iter().map(|found| Remark::of(found, items)).collect();
    remarks.extend(unknown_types(&items[..checked], &remarks));
    remarks.extend(first_hook.map(|(event, _)| {
        let advice = "Serve this agent through runbus, or send AG-UI events.";
        let remark = if is_served { Remark::error } else { Remark::warning };
        remark("hooks", "this is a hook, which only runbus reads", advice).at(event, items)
    }));
    remarks.extend(capture.ignored_lines.iter().map(|&line| {
        let advice = "Begin each line of an event with `data:`, in lower case and with no indent.";
        Remark {
            line: Some(line),
            ..Remark::warning("ignored_line", "clients pass over this line", advice)
        }
    }));
    remarks.sort_by_key(|remark| (remark.line, remark.event));
    Review { remarks, mended: Frames::from_written(output.frames), checked }
}

/// The items that are JSON objects, with their places from 1.
fn views(items: &[Item]) -> impl DoubleEndedIterator<Item = (usize, EventView<'_>)> {
    items.iter().enumerate().filter_map(|(index, item)| {
        Some((index + 1, EventView::parse(str::from_utf8(&item.json).ok()?).ok()?))
    })
}

/// The run that was asked for is a stream's last.
fn settings_in(items: &[Item]) -> Settings {
    let last = |names: [&str; 2]| {
        views(items).rev().find_map(|(_, event)| {
            names.iter().find_map(|name| Some(event.text(name)?.into_owned()))
        })
    };
    Settings::new(
        last(["threadId", "thread_id"]).unwrap_or_else(|| "thread".into()),
        last(["runId", "run_id"]).unwrap_or_else(|| "run".into()),
    )
}

/// The state that the client held, if the stream's first run repeats its input.
fn echoed_state(items: &[Item]) -> Option<Value> {
    let (_, started) =
        views(items).find(|(_, event)| event.kind() == Some(EventType::RunStarted))?;
    serde_json::from_str(EventView::parse(started.field("input")?).ok()?.field("state")?).ok()
}

/// A hub passes an unknown type on, but it is more often a slip than an event of a later version.
fn unknown_types(items: &[Item], remarks: &[Remark]) -> Vec<Remark> {
    let explained: HashSet<_> = remarks.iter().filter_map(|remark| remark.event).collect();
    let mut named = HashSet::new();
    let unknown =
        views(items).filter(|(at, event)| event.kind().is_none() && !explained.contains(at));
    let remark = |(at, event): (usize, EventView<'_>)| {
        let name = event.text("type").filter(|name| !name.starts_with("THINKING_"))?;
        let message = format!("clients drop every event of the type {:?}", format!("{name:.80}"));
        let advice = "Check the type's spelling, and send events of your own as CUSTOM.";
        named
            .insert(name.into_owned())
            .then(|| Remark::warning("unknown_type", message, advice).at(at, items))
    };
    unknown.filter_map(remark).collect()
}
