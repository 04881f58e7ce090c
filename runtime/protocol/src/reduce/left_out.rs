//! The messages that a `MESSAGES_SNAPSHOT` drops. Clients forget them, and a hub keeps them on a
//! branch.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::size::Size;
use crate::types::{Message, Role};

/// A message that a snapshot has dropped.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LeftOut {
    /// The message that it followed, with only its ids.
    pub after: Option<Message>,
    pub message: Message,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct LeftOutList {
    pub entries: Vec<LeftOut>,
    pub bytes: usize,
    #[serde(skip)]
    heap: usize,
}

impl LeftOutList {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds what `listed` drops of `held`, and forgets what it brings back.
    pub fn note_snapshot(&mut self, held: &[Message], listed: &[Message]) {
        let ids: HashSet<&str> = listed.iter().map(|message| &*message.id).collect();
        self.entries.retain(|entry| !ids.contains(&*entry.message.id));
        let is_dropped = |message: &Message| {
            !ids.contains(&*message.id) && !matches!(message.role, Role::Reasoning | Role::Activity)
        };
        if held.iter().any(is_dropped) {
            let said = Said::in_messages(listed);
            let mut after = None;
            for message in held.iter().filter(|one| !is_dropped(one) || !said.has(one)) {
                if is_dropped(message) {
                    self.entries.push(LeftOut { after, message: message.clone() });
                }
                let mut ids_only = Message::new(&message.id, message.role);
                ids_only.tool_call_id.clone_from(&message.tool_call_id);
                after = Some(ids_only);
            }
        }
        self.measure();
    }

    /// The memory that the list holds.
    pub fn heap_bytes(&self) -> usize {
        self.heap
    }

    pub fn measure(&mut self) {
        let messages = self.entries.iter().map(|entry| &entry.message);
        let predecessors = self.entries.iter().filter_map(|entry| entry.after.as_ref());
        let size: Size = messages.map(Size::of_message).sum();
        self.bytes = size.bytes;
        self.heap = (size + predecessors.map(Size::of_message).sum()).heap
            + Size::of_slots(&self.entries).heap;
    }
}

/// What the messages of a snapshot say. Frameworks give streamed messages other ids there, and
/// merge those of one answer, which drops nothing.
struct Said<'m> {
    texts: HashSet<(Role, std::borrow::Cow<'m, str>)>,
    calls: HashSet<&'m str>,
    answered_calls: HashSet<&'m str>,
    newest_answer: String,
}

impl<'m> Said<'m> {
    fn in_messages(messages: &'m [Message]) -> Self {
        let turn = messages.iter().rposition(|message| message.role == Role::User);
        let answer = messages[turn.map_or(0, |at| at + 1)..].iter();
        Self {
            texts: messages.iter().map(|message| (message.role, message.text())).collect(),
            calls: messages.iter().flat_map(Message::calls).map(|call| &*call.id).collect(),
            answered_calls: messages.iter().filter_map(|one| one.tool_call_id.as_deref()).collect(),
            newest_answer: answer.map(Message::text).collect(),
        }
    }

    fn has(&self, message: &Message) -> bool {
        if let Some(call_id) = &message.tool_call_id {
            return self.answered_calls.contains(&**call_id);
        }
        let text = message.text();
        message.calls().iter().all(|call| self.calls.contains(&*call.id))
            && ((message.role == Role::Assistant && self.newest_answer.contains(&*text))
                || self.texts.contains(&(message.role, text)))
    }
}
