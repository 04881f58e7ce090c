//! The format in which a thread moves between hubs. It is NDJSON, and each line is an object with
//! one key.
//!
//! The lines are, in order: `thread`; then for each run, oldest first, `run`, its `input` if
//! it has one, its `finding`s and its `event`s; then each `node`, each `path`, and the `head`; then
//! `end`, which shows that nothing was cut off.
//!
//! Version 1 has no `repeats`, `node`, `path` or `head`. Its tree is rebuilt from its runs.

use bytes::Bytes;
use jiff::Timestamp;
use runbus_protocol::pieces::Link;
use runbus_protocol::sse::Frames;
use runbus_protocol::{
    Finding, Limits, NodeId, NodeRow, Redaction, RunInput, SavedThread, ThreadRows,
};
use runbus_store::{RunRecord, StoreError, ThreadRecord};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::pages::unpacked;
use super::{FrozenRows, MessageNode, StoredEvent};

pub(crate) const FORMAT_VERSION: u32 = 2;
const NODES_PER_PAGE: usize = 1000;

/// One line of an exported thread.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "ExportLine"))]
#[serde(rename_all = "lowercase", rename_all_fields = "camelCase")]
pub(crate) enum Line<'l> {
    Thread {
        version: u32,
        record: Box<ThreadRecord>,
    },
    Run(Box<RunRecord>),
    /// The next input begins with this many messages of the one before it, and leaves them out.
    Repeats(usize),
    Input(
        #[serde(borrow)]
        #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::RunAgentInput"))]
        &'l RawValue,
    ),
    Finding(Finding),
    Event {
        #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::schema::Time"))]
        at: Timestamp,
        #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::Event"))]
        event: &'l RawValue,
    },
    Node(Box<MessageNode>),
    /// The state and the questions of the path that ends at `node`.
    Path {
        node: NodeId,
        #[cfg_attr(feature = "schema", schemars(with = "runbus_protocol::types::JsonMap"))]
        value: &'l RawValue,
    },
    Head {
        node: NodeId,
        state_node: NodeId,
    },
    End {},
}

/// Gives the JSON Schema of one line of an export.
#[cfg(feature = "schema")]
pub fn export_line_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    generator.subschema_for::<Line<'_>>()
}

pub(crate) fn encode<'l>(lines: impl IntoIterator<Item = Line<'l>>) -> Bytes {
    let mut text = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut text, &line)
            .expect("lines have string keys, and a Vec takes every write");
        text.push(b'\n');
    }
    text.into()
}

/// Writes a thread's inputs so that the history which each repeats stands only once.
#[derive(Default)]
pub(crate) struct Inputs {
    previous: Option<RunInput>,
}

impl Inputs {
    pub fn lines_for(&mut self, json: &str) -> Result<Bytes, StoreError> {
        let whole = RunInput::parse(json.as_bytes(), "", &Limits::LOOSEST)?;
        let mut rest = whole.clone();
        let repeats =
            self.previous.as_ref().map_or(0, |previous| rest.remove_repeated_messages(previous));
        self.previous = Some(whole);
        let rest = raw(rest.to_json())?;
        Ok(encode(
            (repeats > 0).then_some(Line::Repeats(repeats)).into_iter().chain([Line::Input(&rest)]),
        ))
    }
}

/// An export must be whole without its hub, so the events get the values that their links stand for.
pub(crate) fn event_lines(
    rows: &FrozenRows<'_>,
    mut events: Vec<StoredEvent>,
    max_event_bytes: usize,
) -> Result<Bytes, StoreError> {
    for stored in &mut events {
        let values = rows.linked_values(stored.event.get())?;
        if values.bytes() > 0
            && let Ok(restored) = Link::restore(stored.event.get(), &values, max_event_bytes)
        {
            stored.event = raw(restored)?;
        }
    }
    Ok(encode(events.iter().map(|stored| Line::Event { at: stored.at, event: &stored.event })))
}

/// The events that end a live run in the export alone.
pub(crate) fn ending_lines(
    ending: &Frames,
    at: Timestamp,
    redaction: &Redaction,
) -> Result<Bytes, StoreError> {
    let shown = ending.iter().filter_map(|frame| redaction.event(frame.json));
    let events = shown.map(|json| raw(json.into_owned())).collect::<Result<Vec<_>, _>>()?;
    Ok(encode(events.iter().map(|event| Line::Event { at, event })))
}

/// The lines of as many of the first `nodes` as fill a page, and how many that is.
pub(crate) fn node_lines(
    rows: &FrozenRows<'_>,
    nodes: &[NodeRow],
) -> Result<(Bytes, usize), StoreError> {
    let page = unpacked(rows, &nodes[..nodes.len().min(NODES_PER_PAGE)])?;
    let count = page.len();
    Ok((encode(page.into_iter().map(|node| Line::Node(Box::new(node)))), count))
}

/// The hub's notes hold what a redaction hides, so they are only for a reader who sees everything.
pub(crate) fn state_line(
    rows: &FrozenRows<'_>,
    node: NodeId,
    redaction: &Redaction,
) -> Result<Bytes, StoreError> {
    let Some(packed) = rows.state(node)? else { return Ok(Bytes::new()) };
    let mut json = rows.unpack(&packed)?;
    if !redaction.is_empty() {
        let mut transcript = SavedThread::from_export(&json, true)?.into_transcript();
        redaction.transcript(&mut transcript);
        json = transcript.to_json();
    }
    Ok(encode([Line::Path { node, value: &raw(json)? }]))
}

fn raw(json: String) -> Result<Box<RawValue>, StoreError> {
    RawValue::from_string(json).map_err(StoreError::new)
}
