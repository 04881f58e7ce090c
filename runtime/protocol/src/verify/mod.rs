//! Which event may follow which: the ordering rules of the official client.
//!
//! Checking and recording are apart, so that repair can ask, change its mind and ask again.

use std::borrow::Cow;
use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::event::{Code, EventType, EventView, Item, Verb, Violation, excerpt};
use crate::json;
use crate::types::{Message, Role};

/// What one remembered id costs beyond its own bytes.
const ENTRY_BYTES: usize = 64;

/// Follows one stream of well-formed events, whose chunks have been expanded.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Verifier {
    phase: Phase,
    /// The ids in the newest `RUN_STARTED`.
    run: Option<(String, String)>,
    /// Indexed by [`Item`]. A step's key includes its owner.
    open: [HashMap<String, Open>; 6],
    opened: u64,
    /// Indexed by [`Owned`]. An owner outlasts its item's end, up to the end of the run.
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

/// A subagent's id, or `None` for the run's own agent.
type Owner = Option<String>;

#[derive(Debug, Clone, Copy)]
enum Owned {
    Message,
    ToolCall,
    Reasoning,
    Activity,
}

/// An item that has been opened and not closed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Open {
    pub item: Item,
    /// The id as JSON, exactly as its producer spelled it.
    pub id_json: String,
    pub tag: Owner,
    /// Larger for what was opened later.
    pub order: u64,
}

impl Open {
    pub fn id(&self) -> Cow<'_, str> {
        json::unquote(&self.id_json).unwrap_or_default()
    }
}

/// The rule that an event would break.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Misstep {
    NotStarted,
    AlreadyStarted,
    AfterFinish,
    AfterError,
    AlreadyOpen(Item),
    NotOpen(Item),
    StillOpen,
    SubagentEnded,
    /// This field contradicts what is known of the item's owner.
    WrongOwner(&'static str),
}

impl Verifier {
    /// Takes the next event, or refuses it and stays as it was.
    pub fn accept(&mut self, event: &EventView<'_>) -> Result<(), Violation> {
        self.check(event).map_err(|misstep| self.describe(misstep, event))?;
        self.record(event);
        Ok(())
    }

    /// Whether the stream may end here: its newest run has a terminal event.
    pub fn is_complete(&self) -> bool {
        matches!(self.phase, Phase::Finished | Phase::Failed)
    }

    pub(crate) fn check(&self, event: &EventView<'_>) -> Result<(), Misstep> {
        // Clients drop an unknown event before they look at the order.
        let Some(kind) = event.kind() else { return Ok(()) };
        match (self.phase, kind) {
            (Phase::Active, EventType::RunStarted) => Err(Misstep::AlreadyStarted),
            (_, EventType::RunStarted) => Ok(()),
            (Phase::Failed, _) => Err(Misstep::AfterError),
            (_, EventType::RunError) => Ok(()),
            (Phase::Unstarted, _) => Err(Misstep::NotStarted),
            (Phase::Finished, _) => Err(Misstep::AfterFinish),
            (_, EventType::RunFinished) if self.open.iter().any(|open| !open.is_empty()) => {
                Err(Misstep::StillOpen)
            }
            (_, EventType::ActivityDelta) => {
                self.check_owner(event, &[Owned::Activity], "messageId")
            }
            (_, EventType::ReasoningEncryptedValue) => match event.text("subtype").as_deref() {
                Some("tool-call") => self.check_owner(event, &[Owned::ToolCall], "entityId"),
                _ => self.check_owner(event, &[Owned::Message, Owned::Reasoning], "entityId"),
            },
            _ => event
                .item()
                .map_or(Ok(()), |(verb, item, id)| self.check_item(event, verb, item, &id)),
        }
    }

    fn check_item(
        &self,
        event: &EventView<'_>,
        verb: Verb,
        item: Item,
        id: &str,
    ) -> Result<(), Misstep> {
        match (verb, self.open[item as usize].contains_key(&*key(event, item, id))) {
            (Verb::Open, true) => return Err(Misstep::AlreadyOpen(item)),
            (Verb::Continue | Verb::Close | Verb::Chunk, false) => {
                return Err(Misstep::NotOpen(item));
            }
            _ => {}
        }
        match (verb, item) {
            (Verb::Open, Item::ToolCall) => self.check_call_start(event, id),
            (Verb::Open, Item::Subagent) if self.ended_subagents.contains(id) => {
                Err(Misstep::SubagentEnded)
            }
            (Verb::Open, Item::Subagent) => match event.text("parentSubagentRunId") {
                Some(parent)
                    if !self.is_open(item, &parent) && !self.ended_subagents.contains(&*parent) =>
                {
                    Err(Misstep::WrongOwner("parentSubagentRunId"))
                }
                _ => Ok(()),
            },
            _ => owned(item)
                .map_or(Ok(()), |owned| self.check_owner(event, &[owned], item.id_field())),
        }
    }

    fn check_call_start(&self, event: &EventView<'_>, id: &str) -> Result<(), Misstep> {
        self.check_owner(event, &[Owned::Message], "parentMessageId")?;
        self.check_owner(event, &[Owned::ToolCall], "toolCallId")?;
        match (self.parent_owner(event), self.owners[Owned::ToolCall as usize].get(id)) {
            (Some(inherited), Some(known)) if inherited != known => {
                Err(Misstep::WrongOwner("parentMessageId"))
            }
            _ => Ok(()),
        }
    }

    /// A tagged event must name the owner of the item in `id_field`. An untagged one always passes.
    fn check_owner(
        &self,
        event: &EventView<'_>,
        among: &[Owned],
        id_field: &str,
    ) -> Result<(), Misstep> {
        let Some(tag) = event.tag() else { return Ok(()) };
        let Some(id) = event.text(id_field) else { return Ok(()) };
        match among.iter().find_map(|&owned| self.owners[owned as usize].get(&*id)) {
            Some(owner) if owner.as_deref() != Some(&*tag) => {
                Err(Misstep::WrongOwner("subagentRunId"))
            }
            _ => Ok(()),
        }
    }

    fn parent_owner(&self, call_start: &EventView<'_>) -> Option<&Owner> {
        self.owners[Owned::Message as usize].get(&*call_start.text("parentMessageId")?)
    }

    /// Takes an event that [`Self::check`] has passed.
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
                self.set_owner(Owned::Message, &text("messageId"), event.tag(), true)
            }
            EventType::ActivitySnapshot => {
                let replaces = event.field("replace") != Some("false");
                self.set_owner(Owned::Activity, &text("messageId"), event.tag(), replaces);
            }
            _ => match kind.acts_on() {
                Some((Verb::Open, item)) => self.record_open(event, item, &text(item.id_field())),
                Some((Verb::Close, item)) => self.record_close(event, item, &text(item.id_field())),
                _ => {}
            },
        }
    }

    fn record_open(&mut self, event: &EventView<'_>, item: Item, id: &str) {
        let tag = event.tag().map(Cow::into_owned);
        if let Some(owned) = owned(item) {
            let inherited =
                || self.parent_owner(event).filter(|_| item == Item::ToolCall).cloned().flatten();
            self.set_owner(owned, id, tag.clone().or_else(inherited).map(Cow::Owned), false);
        }
        self.opened += 1;
        self.bytes += id.len() + ENTRY_BYTES;
        let id_json = event.field(item.id_field()).unwrap_or("\"\"").to_owned();
        let open = Open { item, id_json, tag, order: self.opened };
        self.open[item as usize].insert(key(event, item, id).into_owned(), open);
    }

    fn record_close(&mut self, event: &EventView<'_>, item: Item, id: &str) {
        self.open[item as usize].remove(&*key(event, item, id));
        if item == Item::Subagent {
            self.ended_subagents.insert(id.to_owned());
        } else {
            self.bytes = self.bytes.saturating_sub(id.len() + ENTRY_BYTES);
        }
    }

    fn learn_owners(&mut self, messages: Option<&str>, overwrite: bool) {
        for message in json::objects(messages) {
            let owned = match message.text("role").as_deref() {
                Some("reasoning") => Owned::Reasoning,
                Some("activity") => Owned::Activity,
                Some("assistant" | "user" | "tool" | "system" | "developer") => Owned::Message,
                _ => continue,
            };
            let tag = || message.text("subagentRunId");
            self.set_owner(owned, &message.text("id").unwrap_or_default(), tag(), overwrite);
            for call in json::objects(message.get("toolCalls")) {
                self.set_owner(
                    Owned::ToolCall,
                    &call.text("id").unwrap_or_default(),
                    tag(),
                    overwrite,
                );
            }
        }
    }

    fn set_owner(&mut self, owned: Owned, id: &str, owner: Option<Cow<'_, str>>, overwrite: bool) {
        let owners = &mut self.owners[owned as usize];
        let is_new = !owners.contains_key(id);
        if is_new || overwrite {
            owners.insert(id.to_owned(), owner.map(Cow::into_owned));
        }
        if is_new {
            self.bytes += id.len() + ENTRY_BYTES;
        }
    }

    pub(crate) fn describe(&self, misstep: Misstep, event: &EventView<'_>) -> Violation {
        let id = excerpt(&event.item().map(|(.., id)| id).unwrap_or_default());
        let (code, problem) = match misstep {
            Misstep::NotStarted => (Code::RunNotStarted, "came before RUN_STARTED".into()),
            Misstep::AlreadyStarted => {
                (Code::RunAlreadyStarted, "came while a run was active".into())
            }
            Misstep::AfterFinish => (Code::AfterRunEnded, "came after RUN_FINISHED".into()),
            Misstep::AfterError => (Code::AfterRunEnded, "came after RUN_ERROR".into()),
            Misstep::AlreadyOpen(item) => {
                (Code::AlreadyOpen, format!("came while {item} {id} was open already"))
            }
            Misstep::NotOpen(item) => {
                (Code::NotOpen, format!("came while {item} {id} was not open"))
            }
            Misstep::SubagentEnded => {
                (Code::AlreadyOpen, format!("came after subagent {id} had ended"))
            }
            Misstep::WrongOwner(field) => {
                (Code::WrongOwner, format!("has a {field} that contradicts earlier events"))
            }
            Misstep::StillOpen => {
                let open = self.open_items();
                let named = open
                    .iter()
                    .take(3)
                    .map(|open| format!("{} {}", open.item, excerpt(&open.id())));
                (
                    Code::StillOpen,
                    format!("came with {} still open", named.collect::<Vec<_>>().join(", ")),
                )
            }
        };
        Violation::new(code, format!("{} {problem}", event.name()))
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    /// The thread id and run id of the newest `RUN_STARTED`.
    pub(crate) fn run(&self) -> Option<(&str, &str)> {
        self.run.as_ref().map(|(thread, run)| (&**thread, &**run))
    }

    /// Not for steps, which are known by owner and name together.
    pub(crate) fn is_open(&self, item: Item, id: &str) -> bool {
        self.open[item as usize].contains_key(id)
    }

    /// Not for steps either.
    pub(crate) fn open(&self, item: Item, id: &str) -> Option<&Open> {
        self.open[item as usize].get(id)
    }

    pub(crate) fn open_of(&self, item: Item) -> impl ExactSizeIterator<Item = &Open> {
        self.open[item as usize].values()
    }

    /// Everything that is open, oldest first.
    pub(crate) fn open_items(&self) -> Vec<&Open> {
        let mut open: Vec<&Open> = self.open.iter().flat_map(HashMap::values).collect();
        open.sort_unstable_by_key(|open| open.order);
        open
    }

    /// The tag that further events of an open item may carry.
    pub(crate) fn tag_of<'s>(&'s self, open: &'s Open) -> Option<&'s str> {
        match owned(open.item) {
            Some(_) => self.owner_of(open.item, &open.id()),
            None => open.tag.as_deref(),
        }
    }

    pub(crate) fn owner_of(&self, item: Item, id: &str) -> Option<&str> {
        self.owners[owned(item)? as usize].get(id)?.as_deref()
    }

    /// Whether a snapshot with `message` would leave each subagent what it owns.
    pub(crate) fn agrees_with(&self, message: &Message) -> bool {
        let agrees = |owned: Owned, id: &str| match self.owners[owned as usize].get(id) {
            Some(owner @ Some(_)) => *owner == message.subagent_run_id,
            _ => true,
        };
        let owned = match message.role {
            Role::Reasoning => Owned::Reasoning,
            Role::Activity => Owned::Activity,
            _ => Owned::Message,
        };
        agrees(owned, &message.id)
            && message.calls().iter().all(|call| agrees(Owned::ToolCall, &call.id))
    }

    /// Roughly the memory that the run's ids take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

fn owned(item: Item) -> Option<Owned> {
    match item {
        Item::Text => Some(Owned::Message),
        Item::ToolCall => Some(Owned::ToolCall),
        Item::Reasoning | Item::Span => Some(Owned::Reasoning),
        Item::Step | Item::Subagent => None,
    }
}

fn key<'i>(event: &EventView<'_>, item: Item, id: &'i str) -> Cow<'i, str> {
    match item {
        Item::Step => json::encode(&(event.tag(), id)).into(),
        _ => id.into(),
    }
}
