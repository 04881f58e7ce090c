//! Detecting an answer from a tab that shows an earlier question than the pending one.
//!
//! Agents reuse interrupt ids, and LangGraph's questions have none. So only the history that comes
//! with an answer shows which question its user saw.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::SavedThread;
use super::questions::Questions;
use crate::event::Limits;
use crate::json::{self, Form};
use crate::types::{Message, Role, ToolCall};

/// How many fingerprints of earlier questions a thread keeps.
const MAX_FINGERPRINTS: usize = 256;

/// Hashes of what a tab shows beside a question: the user's newest message, and each call that
/// waits.
///
/// They are stored, so the way they are computed must not change.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Fingerprints(Vec<u64>);

impl Fingerprints {
    pub fn of<'m>(
        messages: impl Iterator<Item = &'m Message>,
        waiting: impl Iterator<Item = &'m ToolCall>,
    ) -> Self {
        let asked = messages.filter(|message| message.role == Role::User).last();
        let asked = asked.map(|message| json::encode(&(&message.id, message.text())));
        let calls = waiting.map(|call| {
            // Some clients parse the arguments and write them again, so key order and white space
            // must not count.
            let arguments = Some(&call.function.arguments)
                .filter(|arguments| !json::nests_deeper(arguments, Limits::NESTING_CEILING))
                .and_then(|arguments| json::canonical(arguments, Form::Sorted).ok());
            let arguments = arguments.unwrap_or_else(|| "null".into());
            json::array([json::quote(&call.id), json::quote(&call.function.name), arguments])
        });
        Self(asked.into_iter().chain(calls).map(|text| xxh3_64(text.as_bytes())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds `newer`, and forgets the oldest past the limit.
    pub fn add(&mut self, newer: &Self) {
        self.0.retain(|fingerprint| !newer.0.contains(fingerprint));
        self.0.extend(&newer.0);
        self.0.drain(..self.0.len().saturating_sub(MAX_FINGERPRINTS));
    }
}

impl SavedThread {
    /// Whether `sent` is the history of a tab that has not seen the `pending` questions.
    pub(super) fn is_stale(&self, sent: &[Message], pending: Option<&Questions>) -> bool {
        let held = &self.transcript.messages;
        let Some(pending) = pending else { return is_behind(sent, held) };
        let sent = up_to(pending, sent);
        let held = up_to(pending, held);
        let waiting: HashSet<&str> = pending.calls().map(|call| &*call.id).collect();
        let calls = sent.iter().flat_map(Message::calls).filter(|call| waiting.contains(&*call.id));
        let current: HashSet<&u64> = pending.fingerprints.0.iter().collect();
        let is_of_earlier = |fingerprint| {
            !current.contains(fingerprint) && self.notes.fingerprints.0.contains(fingerprint)
        };
        Fingerprints::of(sent.iter(), calls).0.iter().any(is_of_earlier) || is_behind(sent, held)
    }
}

/// Returns `messages` without those that were added after `questions` were asked.
fn up_to<'m>(questions: &Questions, messages: &'m [Message]) -> &'m [Message] {
    let is_last = |message: &Message| Some(&message.id) == questions.last_message_id.as_ref();
    messages.iter().rposition(is_last).map_or(messages, |last| &messages[..=last])
}

/// Whether `sent` has some of what the agent said in `held`, but not the last of it.
fn is_behind(sent: &[Message], held: &[Message]) -> bool {
    let has_content = |message: &&Message| {
        message.role == Role::Assistant
            && (!message.calls().is_empty() || !message.text().is_empty())
    };
    let sent: Vec<&Message> = sent.iter().filter(has_content).collect();
    let message_ids: HashSet<&str> = sent.iter().map(|message| &*message.id).collect();
    let call_ids: HashSet<&str> =
        sent.iter().flat_map(|message| message.calls()).map(|call| &*call.id).collect();
    // Some clients merge the messages of one answer, so a call counts in whichever message it is.
    let is_sent = |message: &Message| match message.calls().last() {
        Some(call) => call_ids.contains(&*call.id),
        None => message_ids.contains(&*message.id),
    };
    let said: Vec<&Message> = held.iter().filter(has_content).collect();
    let Some((newest, earlier)) = said.split_last() else { return false };
    let has_its_text = newest.calls().is_empty()
        && sent.last().is_some_and(|last| last.text().ends_with(&*newest.text()));
    !is_sent(newest) && !has_its_text && earlier.iter().any(|message| is_sent(message))
}
