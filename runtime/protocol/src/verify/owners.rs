//! Which subagent each message, tool call and activity belongs to.
//!
//! An event's `subagentRunId` is called its tag. Whoever first sends an id owns it until the run
//! ends, and clients reject an event whose tag names someone else.

use std::borrow::Cow;

use super::{ENTRY_BYTES, OpenItem, OrderError, Verifier};
use crate::event::{EventView, OpenKind};
use crate::json;
use crate::types::{Message, Role};

/// A subagent's id, or `None` for the run's own agent.
pub(super) type Owner = Option<String>;

/// The kinds of id that can have an owner. The same id may be used once in each kind.
#[derive(Debug, Clone, Copy)]
pub(super) enum IdKind {
    Message,
    ToolCall,
    Reasoning,
    Activity,
}

pub(super) fn id_kind(item: OpenKind) -> Option<IdKind> {
    match item {
        OpenKind::Text => Some(IdKind::Message),
        OpenKind::ToolCall => Some(IdKind::ToolCall),
        OpenKind::Reasoning | OpenKind::Span => Some(IdKind::Reasoning),
        OpenKind::Step | OpenKind::Subagent => None,
    }
}

impl Verifier {
    pub(super) fn check_call_start(
        &self,
        event: &EventView<'_>,
        id: &str,
    ) -> Result<(), OrderError> {
        self.check_owner(event, &[IdKind::Message], "parentMessageId")?;
        self.check_owner(event, &[IdKind::ToolCall], "toolCallId")?;
        match (self.parent_owner(event), self.owners[IdKind::ToolCall as usize].get(id)) {
            (Some(inherited), Some(known)) if inherited != known => {
                Err(OrderError::WrongOwner("parentMessageId"))
            }
            _ => Ok(()),
        }
    }

    /// A tagged event must name the owner of the item in `id_field`. An untagged one always passes.
    pub(super) fn check_owner(
        &self,
        event: &EventView<'_>,
        id_kinds: &[IdKind],
        id_field: &str,
    ) -> Result<(), OrderError> {
        let Some(tag) = event.subagent_run_id() else { return Ok(()) };
        let Some(id) = event.text(id_field) else { return Ok(()) };
        match id_kinds.iter().find_map(|&id_kind| self.owners[id_kind as usize].get(&*id)) {
            Some(owner) if owner.as_deref() != Some(&*tag) => {
                Err(OrderError::WrongOwner("subagentRunId"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn parent_owner(&self, call_start: &EventView<'_>) -> Option<&Owner> {
        self.owners[IdKind::Message as usize].get(&*call_start.text("parentMessageId")?)
    }

    /// Records the owners that a JSON array of messages declares.
    pub(super) fn learn_owners(&mut self, messages: Option<&str>, overwrite: bool) {
        for message in json::objects(messages) {
            let id_kind = match message.text("role").as_deref() {
                Some("reasoning") => IdKind::Reasoning,
                Some("activity") => IdKind::Activity,
                Some("assistant" | "user" | "tool" | "system" | "developer") => IdKind::Message,
                _ => continue,
            };
            let tag = || message.text("subagentRunId");
            self.set_owner(id_kind, &message.text("id").unwrap_or_default(), tag(), overwrite);
            for call in json::objects(message.get("toolCalls")) {
                self.set_owner(
                    IdKind::ToolCall,
                    &call.text("id").unwrap_or_default(),
                    tag(),
                    overwrite,
                );
            }
        }
    }

    pub(super) fn set_owner(
        &mut self,
        id_kind: IdKind,
        id: &str,
        owner: Option<Cow<'_, str>>,
        overwrite: bool,
    ) {
        let owners = &mut self.owners[id_kind as usize];
        let is_new = !owners.contains_key(id);
        if is_new || overwrite {
            owners.insert(id.to_owned(), owner.map(Cow::into_owned));
        }
        if is_new {
            self.bytes += id.len() + ENTRY_BYTES;
        }
    }

    /// The tag that further events of an open item may carry.
    pub(crate) fn tag_of<'s>(&'s self, open: &'s OpenItem) -> Option<&'s str> {
        match id_kind(open.item) {
            Some(_) => self.owner_of(open.item, &open.id()),
            None => open.tag.as_deref(),
        }
    }

    pub(crate) fn owner_of(&self, item: OpenKind, id: &str) -> Option<&str> {
        self.owners[id_kind(item)? as usize].get(id)?.as_deref()
    }

    /// Whether a snapshot with `message` would leave each subagent what it owns.
    pub(crate) fn agrees_with(&self, message: &Message) -> bool {
        let agrees = |id_kind: IdKind, id: &str| match self.owners[id_kind as usize].get(id) {
            Some(owner @ Some(_)) => *owner == message.subagent_run_id,
            _ => true,
        };
        let id_kind = match message.role {
            Role::Reasoning => IdKind::Reasoning,
            Role::Activity => IdKind::Activity,
            _ => IdKind::Message,
        };
        agrees(id_kind, &message.id)
            && message.calls().iter().all(|call| agrees(IdKind::ToolCall, &call.id))
    }
}
