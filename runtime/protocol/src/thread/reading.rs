//! What an input means for the stored conversation, under [`History::Auto`](crate::History::Auto).
//!
//! A client sends the path that it holds, and does not say why that differs from the stored one.
//! It may have edited a message, or it may have slept through part of the conversation. This is the
//! one function that decides. `docs/history.md` has its rules as a table.

use foldhash::HashSet;

use super::matching::{Likeness, Match, held_by_client, is_optional, match_messages};
use super::outline::is_instruction;
use crate::types::{Message, Role};

/// What is known of a client, beside its messages.
#[derive(Debug, Clone, Default)]
pub(super) struct Client<'c> {
    pub view: View,
    /// Whether the input answers a question, and so cannot mean to go back.
    pub has_answers: bool,
    /// The ids of messages that the thread has only on other branches.
    pub ids_elsewhere: HashSet<&'c str>,
    /// The ids of results that the client holds in a form that the thread has since replaced.
    pub replaced_results: HashSet<&'c str>,
}

/// How much of the thread a client has been shown.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum View {
    #[default]
    Unknown,
    /// All of it, so the input is the path that the client means.
    Current,
    /// Where the input lacks something, the client has missed it.
    Behind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    /// The input goes on from the head.
    Next,
    /// The input has none of the stored messages, or only the newest.
    WithoutHistory,
    /// The client has missed something.
    Behind,
    /// The client has edited a message, or wants an answer again.
    Branched,
}

/// One message of the path that a run begins from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Entry {
    /// The stored message at this position.
    Held(usize),
    /// The input's message at this position.
    Sent(usize),
}

#[derive(Debug)]
pub(super) struct Reading {
    pub verdict: Verdict,
    pub path: Vec<Entry>,
    /// The position of the last stored message that the client has, whole or in part.
    pub last_known: Option<usize>,
    /// Whether the input has all of `path` that an agent needs, and nothing else.
    pub is_complete: bool,
}

/// An input beside the stored path.
struct Comparison<'c> {
    held: &'c [Message],
    sent: &'c [Message],
    client: &'c Client<'c>,
    matches: Vec<Option<Match>>,
    /// For each stored message, whether the client lacks it and ought to have sent it.
    is_missed: Vec<bool>,
    /// The last message that shows where the client is, by its position in `sent`.
    last_anchor: Option<usize>,
    last_known: Option<usize>,
    /// The last message in `sent` that the thread has only on another branch.
    last_left_behind: Option<usize>,
}

/// Reads the messages that a client has `sent` against those that are `held`.
pub(super) fn read_input(held: &[Message], sent: &[Message], client: &Client<'_>) -> Reading {
    let matches = match_messages(held, sent);
    let is_held = held_by_client(held, sent, &matches);
    let is_missed = held.iter().zip(&is_held).map(|(one, &has)| !has && !is_optional(one));
    let is_anchor = |index: &usize| matches[*index].is_some() && !is_optional(&sent[*index]);
    let comparison = Comparison {
        held,
        sent,
        client,
        is_missed: is_missed.collect(),
        last_anchor: (0..sent.len()).rfind(is_anchor),
        last_known: (0..held.len()).rfind(|&at| is_held[at] && !is_optional(&held[at])),
        last_left_behind: sent.iter().rposition(|one| client.ids_elsewhere.contains(&*one.id)),
        matches,
    };
    comparison.read()
}

impl Comparison<'_> {
    fn read(&self) -> Reading {
        let edited: Vec<bool> = (0..self.sent.len()).map(|index| self.is_edited(index)).collect();
        let goes_back = edited.contains(&true) || self.asks_again() || self.leaves_on_purpose();
        let path = self.path(&edited, goes_back);

        let is_kept = |entry: &Entry| matches!(*entry, Entry::Held(at) if self.is_missed[at]);
        let kept_missed = path.iter().filter(|entry| is_kept(entry)).count();
        let first_known = self.matches.iter().flatten().map(|found| found.at);
        let first_known = first_known.filter(|&at| !is_optional(&self.held[at])).min();
        let missed_at_start = self.is_missed[..first_known.unwrap_or(self.held.len())].iter();
        let missed_at_start = missed_at_start.filter(|&&is_missed| is_missed).count();
        let is_outdated = |index: usize| match self.matches[index] {
            Some(found) => found.likeness != Likeness::Same && !edited[index],
            None => self.is_left_behind(index),
        };
        let has_outdated = (0..self.sent.len()).any(is_outdated) || self.is_out_of_order();
        let drops_some = || {
            let kept = path.iter().filter(|entry| matches!(entry, Entry::Held(_))).count();
            let replaced = (0..self.sent.len()).filter(|&index| self.replaces_instruction(index));
            kept + replaced.count() < self.held.len()
        };
        let verdict = match kept_missed {
            _ if drops_some() => Verdict::Branched,
            _ if has_outdated || kept_missed > missed_at_start => Verdict::Behind,
            0 => Verdict::Next,
            _ => Verdict::WithoutHistory,
        };
        let is_complete = kept_missed == 0 && !has_outdated;
        Reading { verdict, path, last_known: self.last_known, is_complete }
    }

    /// Whether the client has turns in the wrong order. It puts what a snapshot adds at the end,
    /// even if that was said earlier.
    fn is_out_of_order(&self) -> bool {
        let places = self.matches.iter().flatten().map(|found| found.at);
        !places.filter(|&at| self.held[at].role == Role::User).is_sorted()
    }

    /// The position in `held` after which the client has nothing.
    fn end_of_known(&self) -> usize {
        self.last_known.map_or(0, |at| at + 1)
    }

    fn first_missed_at_end(&self) -> Option<&Message> {
        let at = (self.end_of_known()..self.held.len()).find(|&at| self.is_missed[at])?;
        Some(&self.held[at])
    }

    /// Whether the client has changed a stored message. If it is behind, it may only have missed
    /// that the agent did, or that another tab did: it then still holds the old answer.
    fn is_edited(&self, index: usize) -> bool {
        let is_behind = || self.client.view == View::Behind && self.first_missed_at_end().is_some();
        let has_old_answer = || Some(index) < self.last_left_behind;
        self.matches[index].is_some_and(|found| found.likeness == Likeness::Changed)
            && !self.client.replaced_results.contains(&*self.sent[index].id)
            && (!is_behind() || (self.sent[index].role == Role::User && !has_old_answer()))
    }

    /// Whether the input ends at a stored message of the user's. So does every input of a client
    /// that was answered only with activities, which it never sends back.
    fn asks_again(&self) -> bool {
        let last = self.sent.iter().rposition(|message| !is_instruction(message));
        let ends_there = |index: usize| last == Some(index) && self.sent[index].role == Role::User;
        let is_activity = |message: &Message| message.role == Role::Activity;
        let has_only_activities = self.first_missed_at_end().is_none()
            && self.held[self.end_of_known()..].iter().any(is_activity);
        !self.client.has_answers && !has_only_activities && self.last_anchor.is_some_and(ends_there)
    }

    /// Whether the input leaves the stored path because its user has written another message in
    /// the place of a stored one.
    fn leaves_on_purpose(&self) -> bool {
        let after_anchor = &self.sent[self.last_anchor.map_or(0, |index| index + 1)..];
        let first_new = after_anchor.iter().find(|message| !is_optional(message));
        let anchor = self.last_anchor.and_then(|index| self.matches[index]);
        let is_users = |message: &Message| message.role == Role::User;
        match self.client.view {
            _ if self.client.has_answers => false,
            View::Current => {
                first_new.is_some() || (anchor.is_some() && self.first_missed_at_end().is_some())
            }
            View::Behind => false,
            View::Unknown => {
                anchor.is_some_and(|anchor| anchor.likeness == Likeness::Same)
                    && first_new.is_some_and(is_users)
                    && self.first_missed_at_end().is_some_and(is_users)
            }
        }
    }

    /// Whether a message that the path lacks is not new, but from a branch that the thread has left.
    fn is_left_behind(&self, index: usize) -> bool {
        self.client.view != View::Current
            && self.client.ids_elsewhere.contains(&*self.sent[index].id)
    }

    fn replaces_instruction(&self, index: usize) -> bool {
        self.matches[index].is_some() && is_instruction(&self.sent[index])
    }

    /// Puts the two lists together. Stored messages keep their order, and new ones go after the
    /// stored message that they follow in the input.
    fn path(&self, edited: &[bool], goes_back: bool) -> Vec<Entry> {
        let end = if goes_back { self.end_of_kept() } else { self.held.len() };
        let mut entries: Vec<Option<Entry>> = (0..end).map(|at| self.entry_for(at)).collect();
        let mut inserted: Vec<Vec<Entry>> = vec![Vec::new(); end + 1];
        let mut next = 0;
        for (index, found) in self.matches.iter().enumerate() {
            let is_at_end = Some(index) > self.last_anchor;
            match found {
                Some(found) if found.at < end => {
                    if edited[index] || self.replaces_instruction(index) {
                        entries[found.at] = Some(Entry::Sent(index));
                    }
                    next = next.max(found.at + 1);
                }
                Some(_) => {}
                None if self.is_left_behind(index) => {}
                None => inserted[if is_at_end { end } else { next }].push(Entry::Sent(index)),
            }
        }
        let stored = entries.into_iter().chain([None]);
        inserted.into_iter().zip(stored).flat_map(|(new, one)| new.into_iter().chain(one)).collect()
    }

    /// How many stored messages stay when the client goes back: those that it has, and what belongs
    /// to the last answer among them.
    fn end_of_kept(&self) -> usize {
        let Some(last) = self.last_known else {
            return self.held.iter().take_while(|message| is_instruction(message)).count();
        };
        let belongs = |message: &&Message| {
            self.held[last].role != Role::User
                && (is_optional(message) || message.role == Role::Tool)
        };
        last + 1 + self.held[last + 1..].iter().take_while(belongs).count()
    }

    /// A client that has seen everything has left a message out on purpose. A result stays with its
    /// call all the same, since models refuse a call that has none.
    fn entry_for(&self, at: usize) -> Option<Entry> {
        let is_result_of_kept_call = || {
            let call_id = self.held[at].tool_call_id.as_deref()?;
            let makes_it =
                |message: &Message| message.calls().iter().any(|call| call.id == call_id);
            Some(!self.is_missed[self.held[..at].iter().rposition(makes_it)?])
        };
        let is_removed = self.client.view == View::Current
            && !self.client.has_answers
            && !self.sent.is_empty()
            && self.is_missed[at]
            && is_result_of_kept_call() != Some(true);
        (!is_removed).then_some(Entry::Held(at))
    }
}
