//! Expanding `*_CHUNK` events into start, content and end events, as the official client does.
//!
//! The run's own agent and each subagent stream at most one chunked item at a time. That item is
//! kept in the agent's *lane*, and is ended when the same agent sends something else.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::event::{Code, EventType, EventView, OpenKind, Verb, Violation, shape};
use crate::json::Object;

/// How many subagents may stream chunks at once. Lanes are searched one by one, so their number is
/// bounded.
const MAX_LANES: usize = 1024;

/// Turns chunks into plain events, and ends a chunked item when another event interrupts it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ChunkExpander {
    lanes: Vec<Lane>,
}

/// The chunked item that one agent is streaming.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Lane {
    owner: Option<String>,
    item: OpenKind,
    id: String,
    /// The opener's values for [`opener_fields`], which later chunks may only repeat.
    opened_with: Vec<Option<String>>,
}

/// Why a chunk cannot be expanded.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum BadChunk {
    /// The chunk begins an item, and lacks this field.
    Lacks(&'static str),
    /// This field differs from that of the item which the chunk continues.
    Contradicts(&'static str),
    /// The chunk has no id, and could continue the item of more than one subagent.
    Ambiguous,
    TooManyLanes,
}

impl BadChunk {
    pub fn describe(self, chunk: &EventView<'_>) -> Violation {
        let (code, problem) = match self {
            Self::Lacks(field) => {
                (Code::InvalidChunk, format!("begins an item and has no {field}"))
            }
            Self::Contradicts(field) => {
                (Code::InvalidChunk, format!("changes the {field} of the item it continues"))
            }
            Self::Ambiguous => {
                (Code::InvalidChunk, "has no id, and several subagents are streaming".into())
            }
            Self::TooManyLanes => (
                Code::LimitExceeded,
                format!("is past the limit of {MAX_LANES} chunking subagents"),
            ),
        };
        Violation::new(code, format!("{} {problem}", chunk.name()))
    }
}

impl ChunkExpander {
    /// Returns the events that `event` stands for, in order. An event that is not a chunk comes
    /// last, unchanged, after the end events that it causes.
    pub fn expand<'a>(&mut self, event: &EventView<'a>) -> Result<Vec<Cow<'a, str>>, Violation> {
        let owned = |events: Vec<String>| events.into_iter().map(Cow::Owned);
        Ok(match event.acts_on() {
            Some((Verb::Chunk, item)) => {
                owned(self.chunk(event, item).map_err(|bad| bad.describe(event))?).collect()
            }
            _ => owned(self.ends_before(event)).chain([event.json().into()]).collect(),
        })
    }

    /// Ends the chunked items that `event`, which is not a chunk, interrupts. Returns their end
    /// events.
    pub(crate) fn ends_before(&mut self, event: &EventView<'_>) -> Vec<String> {
        use EventType::*;
        if self.lanes.is_empty() {
            return Vec::new();
        }
        match event.kind() {
            None
            | Some(
                Raw | ActivitySnapshot | ActivityDelta | ReasoningEncryptedValue | SubagentStarted,
            ) => Vec::new(),
            Some(RunStarted | RunFinished | RunError | MessagesSnapshot) => {
                self.end_where(|_| true)
            }
            Some(_) => {
                self.end_where(|lane| lane.owner.as_deref() == event.subagent_run_id().as_deref())
            }
        }
    }

    /// Expands one chunk event.
    pub(crate) fn chunk(
        &mut self,
        chunk: &EventView<'_>,
        item: OpenKind,
    ) -> Result<Vec<String>, BadChunk> {
        let id = chunk.text(item.id_field());
        let owner = self.owner_for(item, id.as_deref(), chunk.subagent_run_id().as_deref())?;
        let continued = self.lanes.iter().find(|lane| {
            lane.owner == owner && lane.item == item && id.as_deref().is_none_or(|id| id == lane.id)
        });
        if let Some(lane) = continued {
            lane.check_repeats(chunk)?;
            return Ok(lane.content(chunk, true).into_iter().collect());
        }

        let id = id.ok_or(BadChunk::Lacks(item.id_field()))?.into_owned();
        if item == OpenKind::ToolCall && chunk.field("toolCallName").is_none() {
            return Err(BadChunk::Lacks("toolCallName"));
        }
        let mut events = self.end_where(|lane| lane.owner == owner);
        if self.lanes.len() >= MAX_LANES {
            return Err(BadChunk::TooManyLanes);
        }
        let value = |&(name, default): &(&str, Option<&str>)| {
            chunk.text(name).map(Cow::into_owned).or(default.map(str::to_owned))
        };
        let lane =
            Lane { owner, item, id, opened_with: opener_fields(item).iter().map(value).collect() };
        events.push(lane.start(chunk));
        events.extend(lane.content(chunk, false));
        self.lanes.push(lane);
        Ok(events)
    }

    /// Decides whose lane a chunk belongs in. `None` is the run's own agent.
    fn owner_for(
        &self,
        item: OpenKind,
        id: Option<&str>,
        tag: Option<&str>,
    ) -> Result<Option<String>, BadChunk> {
        let of_kind = || self.lanes.iter().filter(move |lane| lane.item == item);
        match (of_kind().find(|lane| Some(&*lane.id) == id), tag) {
            (Some(lane), Some(_)) if lane.owner.as_deref() != tag => {
                Err(BadChunk::Contradicts("subagentRunId"))
            }
            (Some(lane), _) => Ok(lane.owner.clone()),
            (None, Some(tag)) => Ok(Some(tag.to_owned())),
            (None, None) if id.is_some() || of_kind().any(|lane| lane.owner.is_none()) => Ok(None),
            (None, None) if of_kind().count() > 1 => Err(BadChunk::Ambiguous),
            (None, None) => Ok(of_kind().next().and_then(|lane| lane.owner.clone())),
        }
    }

    fn end_where(&mut self, ends: impl Fn(&Lane) -> bool) -> Vec<String> {
        self.lanes
            .extract_if(.., |lane| ends(lane))
            .map(|lane| lane.event(lane.item.closer()).to_json())
            .collect()
    }
}

impl Lane {
    fn check_repeats(&self, chunk: &EventView<'_>) -> Result<(), BadChunk> {
        for ((name, _), first) in opener_fields(self.item).iter().zip(&self.opened_with) {
            if self.item != OpenKind::Reasoning
                && chunk.text(name).is_some_and(|again| first.as_deref() != Some(&*again))
            {
                return Err(BadChunk::Contradicts(name));
            }
        }
        Ok(())
    }

    fn event(&self, kind: EventType) -> Object<'static> {
        Object::event(kind)
            .with_text(self.item.id_field(), &self.id)
            .with_some_text("subagentRunId", self.owner.as_deref())
    }

    fn start(&self, chunk: &EventView<'_>) -> String {
        let mut start = self.event(self.item.opener());
        for ((name, default), value) in opener_fields(self.item).iter().zip(&self.opened_with) {
            // A reasoning message always has the role `reasoning`, whatever its chunk says.
            start = start.with_some_text(
                name,
                if self.item == OpenKind::Reasoning { *default } else { value.as_deref() },
            );
        }
        start.with_copies(&chunk.fields, &["timestamp", "metadata"]).to_json()
    }

    /// Makes the content event for `chunk`, with the chunk's unknown fields. Returns `None` if it
    /// would be empty.
    fn content(&self, chunk: &EventView<'_>, continues: bool) -> Option<String> {
        let is_unknown =
            |name: &str| chunk.kind().is_some_and(|kind| !shape::has_field(kind, name));
        let unknown_fields: Vec<&str> =
            chunk.fields.iter().map(|(name, _)| name).filter(|name| is_unknown(name)).collect();
        let has = |name| chunk.field(name).is_some();
        if !(has("delta")
            || has("rawEvent")
            || (continues && has("metadata"))
            || !unknown_fields.is_empty())
        {
            return None;
        }
        let content =
            self.event(self.item.content()?).with("delta", chunk.field("delta").unwrap_or("\"\""));
        let content = content.with_copies(&chunk.fields, &["timestamp", "metadata", "rawEvent"]);
        Some(content.with_copies(&chunk.fields, &unknown_fields).to_json())
    }
}

/// The fields that a first chunk gives its start event, with their defaults.
fn opener_fields(item: OpenKind) -> &'static [(&'static str, Option<&'static str>)] {
    match item {
        OpenKind::ToolCall => &[("toolCallName", None), ("parentMessageId", None)],
        OpenKind::Reasoning => &[("role", Some("reasoning"))],
        _ => &[("role", Some("assistant")), ("name", None)],
    }
}
