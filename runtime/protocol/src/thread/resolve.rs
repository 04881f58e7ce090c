//! Applying the reading of an input: choosing the path and the state that its run begins from, and
//! giving the input whatever its client lacks.

use foldhash::{HashMap, HashSet};

use super::matching::is_optional;
use super::reading::{Client, Entry, Reading, Verdict, View, read_input};
use super::stored::read_state;
use super::{NodeId, Starter, StoredThread, ThreadRows, missed_calls};
use crate::input::RunInput;
use crate::json::{self, Container, Form, Node};
use crate::reduce::move_results_to_calls;
use crate::types::Message;

/// What an input has been found to mean.
pub(super) struct Resolved {
    pub verdict: Verdict,
    /// The path that the run begins from.
    pub messages: Vec<Message>,
    /// How many of those the client has, from the first on.
    pub known_prefix: usize,
    /// How many of them are the stored path's own, from the first on.
    pub unchanged: usize,
    /// The input's messages, unless it has been given others.
    pub sent: Option<Vec<Message>>,
}

impl StoredThread {
    /// Reads `input`, and leaves this thread at the branch and the state from which it goes on.
    pub(super) fn resolve<R: ThreadRows>(
        &mut self,
        store: &R,
        input: &mut RunInput,
        starter: &Starter,
    ) -> Result<Resolved, R::Error> {
        let mut sent = self.messages_in(input)?;
        let view = self.view_of(starter);
        let has_answers = !input.answer_ids().is_empty();
        if view != View::Behind && !has_answers {
            self.go_to_branch_of(store, &sent)?;
        }
        let mut ids_elsewhere = self.ids_elsewhere(store, &sent)?;
        if view == View::Behind {
            ids_elsewhere.extend(self.renamed_elsewhere(store, &sent)?);
        }
        let replaced_results = self.replaced_results(store, &sent)?;
        let client = Client { view, has_answers, ids_elsewhere, replaced_results };
        let reading = read_input(self.saved.messages(), &sent, &client);
        let verdict = reading.verdict;
        let messages = self.messages_of(&reading, &sent);
        if !reading.is_complete {
            complete(input, &sent, &messages);
        }
        match verdict {
            Verdict::Next => {}
            Verdict::Branched if has_answers => {}
            Verdict::Branched => self.take_state_before_fork(store, &reading)?,
            Verdict::Behind | Verdict::WithoutHistory => {
                let state = self.merged_state(store, input.state().node(), &reading)?;
                input.set_json("state", state.text().into());
            }
        }
        let sent_ids = sent.iter().map(|message| &message.id);
        let known_prefix = sent_ids.zip(&messages).take_while(|(id, one)| **id == one.id).count();
        // A client that has only half of a call can never answer it.
        let missed = missed_calls::complete(&mut sent, &messages);
        self.saved.notes.cut_off_calls.extend(missed.cut_off_calls);
        let pairs = self.saved.messages().iter().zip(&messages);
        let unchanged = pairs.take_while(|(held, one)| held == one).count();
        let sent = (reading.is_complete && !missed.has_added).then_some(sent);
        Ok(Resolved { verdict, messages, known_prefix, unchanged, sent })
    }

    fn view_of(&self, starter: &Starter) -> View {
        let Some(seen) = starter.seen.as_deref().filter(|_| !starter.has_waited) else {
            let is_behind = starter.has_waited || starter.hides_branches;
            return if is_behind { View::Behind } else { View::Unknown };
        };
        // Not every page shows reasoning, activities or tool results as messages of their own.
        for held in self.saved.messages().iter().rev() {
            if held.id == seen {
                return View::Current;
            }
            if !is_optional(held) && held.tool_call_id.is_none() {
                break;
            }
        }
        View::Behind
    }

    fn messages_of(&self, reading: &Reading, sent: &[Message]) -> Vec<Message> {
        let messages = reading.path.iter().map(|entry| match *entry {
            Entry::Held(at) => self.saved.messages()[at].clone(),
            Entry::Sent(at) => sent[at].clone(),
        });
        match reading.verdict {
            Verdict::Behind => move_results_to_calls(messages.collect()),
            _ => messages.collect(),
        }
    }

    /// Goes back to the questions and the notes as they were before the turn that is replaced.
    fn take_state_before_fork<R: ThreadRows>(
        &mut self,
        store: &R,
        reading: &Reading,
    ) -> Result<(), R::Error> {
        let is_in_place = |(at, entry): &(usize, &Entry)| **entry == Entry::Held(*at);
        let kept = reading.path.iter().enumerate().take_while(is_in_place).count();
        // If an answer is asked for again, a state at the user's message is the old answer's.
        let before = kept.min(reading.path.len().saturating_sub(1));
        let with_state = store.state_nodes()?.into_iter().collect();
        let mut saved = self.state_of_path(store, &self.path[..before], &with_state)?;
        saved.transcript.messages = std::mem::take(&mut self.saved.transcript.messages);
        self.saved = saved;
        Ok(())
    }

    /// The stored state, with the keys that the client has changed since it last saw the thread.
    fn merged_state<R: ThreadRows>(
        &self,
        store: &R,
        sent: Node,
        reading: &Reading,
    ) -> Result<Node, R::Error> {
        let mut seen = Vec::new();
        if let Some(at) = reading.last_known.filter(|_| reading.verdict == Verdict::Behind) {
            // A client that stopped in the middle of a run saw its first state or its last.
            let with_state: HashSet<NodeId> = store.state_nodes()?.into_iter().collect();
            let has_state = |node: &&NodeId| with_state.contains(node);
            let before = self.path[..at].iter().rfind(has_state);
            for &node in before.into_iter().chain(self.path[at..].iter().find(has_state)) {
                seen.push(read_state(store, node)?.transcript.state.node());
            }
        }
        Ok(merge_state(self.saved.transcript.state.node(), sent, &seen))
    }
}

fn merge_state(stored: Node, sent: Node, seen: &[Node]) -> Node {
    // A client that sends no state at all has not removed anything.
    if sent.is_empty_object() {
        return stored;
    }
    let (Some(held), Some(sent_members)) = (stored.object(), sent.object()) else {
        let is_unchanged = seen.iter().any(|seen| seen.equals(&sent, Form::JavaScript));
        return if is_unchanged { stored } else { sent };
    };
    let seen: Vec<_> = seen.iter().map(|seen| seen.object().unwrap_or_default()).collect();
    let was_seen = |key: &str| !seen.is_empty() && seen.iter().all(|seen| seen.find(key).is_some());
    let is_kept = |key: &str| sent_members.find(key).is_some() || !was_seen(key);
    let mut merged: Container = held.members().filter(|(key, _)| is_kept(key)).collect();
    for (key, value) in sent_members.members() {
        let mut seen_values = seen.iter().filter_map(|seen| seen.get(&key));
        if !seen_values.any(|seen| seen.equals(&value, Form::JavaScript)) {
            merged.set(&key, value);
        }
    }
    merged.into()
}

/// Gives `input` the whole of `messages`. Those that it had keep their bytes, and with them any
/// field that the hub does not know.
fn complete(input: &mut RunInput, sent: &[Message], messages: &[Message]) {
    let texts = input.message_texts();
    let as_sent: HashMap<&str, (&Message, &str)> =
        sent.iter().zip(texts).map(|(one, text)| (&*one.id, (one, text))).collect();
    let whole = json::array(messages.iter().map(|message| match as_sent.get(&*message.id) {
        Some((copy, text)) if *copy == message => (*text).to_owned(),
        _ => json::encode(&*Message::servable(std::borrow::Cow::Borrowed(message))),
    }));
    input.set_json("messages", whole);
}
