//! Which event may follow which: the ordering rules of the official client.
//!
//! [`Verifier::check`] and [`Verifier::record`] are separate steps, so that repair can check an
//! event, change it and check it again.
//!
//! This file tracks the run and its open items. `owners` tracks which subagent each message and
//! call belongs to, and `error` words a broken rule.

mod error;
mod owners;

use std::borrow::Cow;
use std::collections::BTreeSet;

pub(crate) use error::OrderError;
use foldhash::HashMap;
use owners::{IdKind, Owner, id_kind};
use serde::{Deserialize, Serialize};

use crate::event::{EventType, EventView, OpenKind, Verb, Violation};
use crate::json;

/// What one remembered id costs beyond its own bytes.
const ENTRY_BYTES: usize = 64;

/// Checks the order of one stream of well-formed events, whose chunks have been expanded.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Verifier {
    phase: Phase,
    /// The thread id and run id of the newest `RUN_STARTED`.
    run: Option<(String, String)>,
    /// The open items by id, with one map for each [`OpenKind`]. A step's key includes its owner.
    open: [HashMap<String, OpenItem>; 6],
    /// How many items the run has opened.
    opened: u64,
    /// The owner of each id, with one map for each [`IdKind`]. An entry stays until the run ends.
    owners: [HashMap<String, Owner>; 4],
    ended_subagents: BTreeSet<String>,
    bytes: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Unstarted,
    Active,
    Finished,
    Failed,
}

/// An item that has been opened and not closed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OpenItem {
    pub item: OpenKind,
    /// The id as JSON, exactly as its producer spelled it.
    pub id_json: String,
    pub tag: Owner,
    /// The item's position among those that the run has opened.
    pub order: u64,
}

impl OpenItem {
    pub fn id(&self) -> Cow<'_, str> {
        json::unquote(&self.id_json).unwrap_or_default()
    }
}

impl Verifier {
    /// Accepts the next event. If the event is refused, the verifier stays as it was.
    pub fn accept(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        self.check(event).map_err(|error| self.describe(error, event))?;
        self.record(event);
        Ok(())
    }

    /// Whether the stream may end here: its newest run has a terminal event.
    pub fn is_complete(&self) -> bool {
        matches!(self.phase, Phase::Finished | Phase::Failed)
    }

    /// Says which rule `event` would break, without changing the verifier.
    pub(crate) fn check(&self, event: &EventView<'_>) -> Result<(), OrderError> {
        // Clients drop an unknown event before they look at the order.
        let Some(kind) = event.kind() else { return Ok(()) };
        match (self.phase, kind) {
            (Phase::Active, EventType::RunStarted) => Err(OrderError::AlreadyStarted),
            (_, EventType::RunStarted) => Ok(()),
            (Phase::Failed, _) => Err(OrderError::AfterError),
            (_, EventType::RunError) => Ok(()),
            (Phase::Unstarted, _) => Err(OrderError::NotStarted),
            (Phase::Finished, _) => Err(OrderError::AfterFinish),
            (_, EventType::RunFinished) if self.open.iter().any(|open| !open.is_empty()) => {
                Err(OrderError::StillOpen)
            }
            (_, EventType::ActivityDelta) => {
                self.check_owner(event, &[IdKind::Activity], "messageId")
            }
            (_, EventType::ReasoningEncryptedValue) => match event.text("subtype").as_deref() {
                Some("tool-call") => self.check_owner(event, &[IdKind::ToolCall], "entityId"),
                _ => self.check_owner(event, &[IdKind::Message, IdKind::Reasoning], "entityId"),
            },
            _ => self.check_item(event),
        }
    }

    fn check_item(&self, event: &EventView<'_>) -> Result<(), OrderError> {
        let Some((verb, item)) = event.acts_on() else { return Ok(()) };
        let id = event.item_id();
        match (verb, self.open[item as usize].contains_key(&*key(event, item, id))) {
            (Verb::Open, true) => return Err(OrderError::AlreadyOpen(item)),
            (Verb::Continue | Verb::Close | Verb::Chunk, false) => {
                return Err(OrderError::NotOpen(item));
            }
            _ => {}
        }
        match (verb, item) {
            (Verb::Open, OpenKind::ToolCall) => self.check_call_start(event, id),
            (Verb::Open, OpenKind::Subagent) if self.ended_subagents.contains(id) => {
                Err(OrderError::SubagentEnded)
            }
            (Verb::Open, OpenKind::Subagent) => match event.text("parentSubagentRunId") {
                Some(parent)
                    if !self.is_open(item, &parent) && !self.ended_subagents.contains(&*parent) =>
                {
                    Err(OrderError::WrongOwner("parentSubagentRunId"))
                }
                _ => Ok(()),
            },
            _ => id_kind(item)
                .map_or(Ok(()), |id_kind| self.check_owner(event, &[id_kind], item.id_field())),
        }
    }

    /// Records an event that has passed [`Self::check`].
    pub(crate) fn record(&mut self, event: &EventView<'_>) {
        let Some(kind) = event.kind() else { return };
        let text = |name| event.text(name).unwrap_or_default();
        match kind {
            EventType::RunStarted => {
                let run = Some((text("threadId").into_owned(), text("runId").into_owned()));
                *self = Self { phase: Phase::Active, run, ..Self::default() };
                let input = event.field("input").and_then(|input| json::Object::parse(input).ok());
                self.learn_owners(input.as_ref().and_then(|input| input.get("messages")), false);
            }
            EventType::RunFinished => self.phase = Phase::Finished,
            EventType::RunError => self.phase = Phase::Failed,
            EventType::MessagesSnapshot => self.learn_owners(event.field("messages"), true),
            EventType::ToolCallResult => {
                self.set_owner(IdKind::Message, &text("messageId"), event.subagent_run_id(), true)
            }
            EventType::ActivitySnapshot => {
                let replaces = event.field("replace") != Some("false");
                self.set_owner(
                    IdKind::Activity,
                    &text("messageId"),
                    event.subagent_run_id(),
                    replaces,
                );
            }
            _ => match kind.acts_on() {
                Some((Verb::Open, item)) => self.record_open(event, item, event.item_id()),
                Some((Verb::Close, item)) => self.record_close(event, item, event.item_id()),
                _ => {}
            },
        }
    }

    fn record_open(&mut self, event: &EventView<'_>, item: OpenKind, id: &str) {
        let tag = event.subagent_run_id().map(Cow::into_owned);
        if let Some(id_kind) = id_kind(item) {
            let inherited = || {
                self.parent_owner(event).filter(|_| item == OpenKind::ToolCall).cloned().flatten()
            };
            self.set_owner(id_kind, id, tag.clone().or_else(inherited).map(Cow::Owned), false);
        }
        self.opened += 1;
        self.bytes += id.len() + ENTRY_BYTES;
        let id_json = event.field(item.id_field()).unwrap_or("\"\"").to_owned();
        let open = OpenItem { item, id_json, tag, order: self.opened };
        self.open[item as usize].insert(key(event, item, id).into_owned(), open);
    }

    fn record_close(&mut self, event: &EventView<'_>, item: OpenKind, id: &str) {
        self.open[item as usize].remove(&*key(event, item, id));
        if item == OpenKind::Subagent {
            self.ended_subagents.insert(id.to_owned());
        } else {
            self.bytes = self.bytes.saturating_sub(id.len() + ENTRY_BYTES);
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    /// The thread id and run id of the newest `RUN_STARTED`.
    pub(crate) fn run(&self) -> Option<(&str, &str)> {
        self.run.as_ref().map(|(thread, run)| (&**thread, &**run))
    }

    /// Whether an item is open. This cannot find a step, whose key includes its owner.
    pub(crate) fn is_open(&self, item: OpenKind, id: &str) -> bool {
        self.open[item as usize].contains_key(id)
    }

    /// Returns an open item. This cannot find a step, whose key includes its owner.
    pub(crate) fn open(&self, item: OpenKind, id: &str) -> Option<&OpenItem> {
        self.open[item as usize].get(id)
    }

    pub(crate) fn open_of(&self, item: OpenKind) -> impl ExactSizeIterator<Item = &OpenItem> {
        self.open[item as usize].values()
    }

    /// Everything that is open, oldest first.
    pub(crate) fn open_items(&self) -> Vec<&OpenItem> {
        let mut open: Vec<_> = self.open.iter().flat_map(HashMap::values).collect();
        open.sort_unstable_by_key(|open| open.order);
        open
    }

    /// Roughly the memory that the run's ids take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

/// The key of an open item. Two subagents may each have a step of the same name.
fn key<'i>(event: &EventView<'_>, item: OpenKind, id: &'i str) -> Cow<'i, str> {
    match item {
        OpenKind::Step => json::encode(&(event.subagent_run_id(), id)).into(),
        _ => id.into(),
    }
}
