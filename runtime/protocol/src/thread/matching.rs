//! Finding which stored message each message of an input is a copy of.
//!
//! Clients do not send back exactly what they were sent. Some merge the messages of one answer, give
//! tool results ids of their own, write JSON again in their own way, or keep no ids at all.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;

use super::outline::{identity_of, is_instruction, media_of, plain_json};
use crate::types::{Message, Role, ToolCall};

/// A message of the input that the stored path has too.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Match {
    /// The stored message's position.
    pub at: usize,
    pub likeness: Likeness,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    /// It says what the stored one says, perhaps in another form.
    Same,
    /// The client has missed its end.
    CutShort,
    /// It says something else.
    Changed,
}

/// Whether clients may hold a message and still not send it back, or send it anew each time.
pub(super) fn is_optional(message: &Message) -> bool {
    is_instruction(message) || matches!(message.role, Role::Reasoning | Role::Activity)
}

/// The match of each message in `sent`. No stored message is matched twice.
pub(super) fn match_messages(held: &[Message], sent: &[Message]) -> Vec<Option<Match>> {
    let mut matcher = Matcher::new(held);
    // Ids are sure, so they are used up before anything is guessed.
    let mut places: Vec<Option<usize>> = sent.iter().map(|one| matcher.by_id(one)).collect();
    let last_answer = sent.iter().rposition(|message| message.role == Role::Assistant);
    let leading_instructions = sent.iter().take_while(|message| is_instruction(message)).count();
    let has_ids = sent.iter().zip(&places).any(|(one, place)| place.is_some() && !is_optional(one));
    let window = if has_ids { None } else { start_of_window(held, &sent[leading_instructions..]) };
    let mut next = 0;
    for (index, (message, place)) in sent.iter().zip(&mut places).enumerate() {
        if index == leading_instructions {
            next = next.max(window.unwrap_or(0));
        }
        let may_be_old = match message.role {
            // A user may well say the same thing again.
            Role::User => Some(index) < last_answer,
            _ => !is_instruction(message) || index < leading_instructions,
        };
        if place.is_none() && may_be_old {
            *place = matcher.by_call(message).or_else(|| matcher.by_content(message, next));
        }
        next = next.max(place.map_or(0, |at| at + 1));
    }
    let matched = |(index, at): (usize, Option<usize>)| {
        let is_last = index + 1 == sent.len();
        at.map(|at| Match { at, likeness: matcher.likeness(at, &sent[index], is_last) })
    };
    places.into_iter().enumerate().map(matched).collect()
}

/// Where in `held` the messages of a client begin that has no ids and sends only the newest ones.
/// Its first question and the answer to that must both be there.
fn start_of_window(held: &[Message], sent: &[Message]) -> Option<usize> {
    let first = sent.iter().position(|message| message.role == Role::User)?;
    let mut turn = sent[first + 1..].iter().take_while(|message| message.role != Role::User);
    let answer = turn.find(|one| one.role == Role::Assistant && !one.text().is_empty())?;
    let questions = || (0..held.len()).filter(|&at| held[at].role == Role::User);
    let fits =
        |&at: &usize| held[at].text() == sent[first].text() && says_from(held, at + 1, answer);
    let at = questions().next().filter(fits).or_else(|| questions().rfind(fits))?;
    // The window may begin with the answer before.
    Some(if first == 0 { at } else { turn_around(held, at.checked_sub(1)?).start })
}

/// For each stored message, whether the client has it, if only as a part of a merged message.
pub(super) fn held_by_client(
    held: &[Message],
    sent: &[Message],
    matches: &[Option<Match>],
) -> Vec<bool> {
    let mut is_held = vec![false; held.len()];
    for found in matches.iter().flatten() {
        is_held[found.at] = true;
    }
    for (copy, found) in sent.iter().zip(matches) {
        let Some(found) = found.filter(|_| copy.role == Role::Assistant) else { continue };
        // The parts of a merged message stand next to each other.
        let text = LazyCell::new(|| without_spaces(&copy.text()));
        let has_call = |call: &ToolCall| copy.calls().iter().any(|own| own.id == call.id);
        let mut take_parts = |neighbours: &mut dyn Iterator<Item = usize>| {
            let in_turn = neighbours.take_while(|&at| held[at].role != Role::User);
            for at in in_turn.filter(|&at| held[at].role == Role::Assistant) {
                let is_part = !is_held[at]
                    && held[at].calls().iter().all(has_call)
                    && text.contains(&without_spaces(&held[at].text()));
                if !is_part {
                    break;
                }
                is_held[at] = true;
            }
        };
        take_parts(&mut (0..found.at).rev());
        take_parts(&mut (found.at + 1..held.len()));
    }
    is_held
}

struct Matcher<'h> {
    held: &'h [Message],
    is_taken: Vec<bool>,
    by_identity: Places<u64>,
    by_call: Places<&'h str>,
    by_answered_call: Places<&'h str>,
    /// The turn that was last needed.
    turn: Turn<'h>,
}

/// All that the agent has said between two messages of the user's.
#[derive(Default)]
struct Turn<'h> {
    range: Range<usize>,
    text: String,
    calls: HashMap<&'h str, &'h ToolCall>,
}

impl<'h> Turn<'h> {
    fn around(held: &'h [Message], at: usize) -> Self {
        let range = turn_around(held, at);
        let answers = || held[range.clone()].iter().filter(|one| one.role == Role::Assistant);
        let text = answers().map(|one| without_spaces(&one.text())).collect();
        let calls = answers().flat_map(Message::calls).map(|call| (&*call.id, call)).collect();
        Self { range, text, calls }
    }
}

/// The positions of the stored messages that have each key, in order.
struct Places<K>(HashMap<K, VecDeque<usize>>);

impl<K: Hash + Eq> Places<K> {
    fn new(entries: impl Iterator<Item = (K, usize)>) -> Self {
        let mut places: HashMap<K, VecDeque<usize>> = HashMap::default();
        for (key, at) in entries {
            places.entry(key).or_default().push_back(at);
        }
        Self(places)
    }
}

/// Takes the first of `places` that has not been taken.
fn take_first(places: Option<&mut VecDeque<usize>>, is_taken: &mut [bool]) -> Option<usize> {
    let places = places?;
    let at = std::iter::from_fn(|| places.pop_front()).find(|&at| !is_taken[at])?;
    is_taken[at] = true;
    Some(at)
}

impl<'h> Matcher<'h> {
    fn new(held: &'h [Message]) -> Self {
        let numbered = || held.iter().zip(0..);
        let calls = numbered()
            .flat_map(|(message, at)| message.calls().iter().map(move |call| (&*call.id, at)));
        let results =
            numbered().filter_map(|(message, at)| Some((message.tool_call_id.as_deref()?, at)));
        Self {
            held,
            is_taken: vec![false; held.len()],
            by_identity: Places::new(numbered().map(|(message, at)| (identity_of(message), at))),
            by_call: Places::new(calls),
            by_answered_call: Places::new(results),
            turn: Turn::default(),
        }
    }

    fn by_id(&mut self, message: &Message) -> Option<usize> {
        take_first(self.by_identity.0.get_mut(&identity_of(message)), &mut self.is_taken)
    }

    fn by_call(&mut self, message: &Message) -> Option<usize> {
        let places = match &message.tool_call_id {
            Some(call_id) => self.by_answered_call.0.get_mut(&**call_id),
            None => self.by_call.0.get_mut(&*message.calls().first()?.id),
        };
        take_first(places, &mut self.is_taken)
    }

    /// Matches `message` with the next stored one of its role, if that says the same. `next` is the
    /// position after the last match.
    fn by_content(&mut self, message: &Message, next: usize) -> Option<usize> {
        let mut ahead = self.held.iter().enumerate().skip(next);
        let (at, stored) = ahead.find(|(_, stored)| {
            stored.role == message.role && !(stored.text().is_empty() && stored.role != Role::User)
                || stored.role == Role::User
        })?;
        let is_copy = !self.is_taken[at]
            && stored.role == message.role
            && message.tool_call_id.is_none()
            && match message.role {
                Role::User => stored.text() == message.text(),
                _ if is_instruction(message) => true,
                _ => !message.text().is_empty() && says_from(self.held, at, message),
            };
        self.is_taken[at] |= is_copy;
        is_copy.then_some(at)
    }

    fn likeness(&mut self, at: usize, copy: &Message, is_last: bool) -> Likeness {
        let stored = &self.held[at];
        match copy.role {
            _ if stored == copy => Likeness::Same,
            _ if stored.role != copy.role => Likeness::Changed,
            Role::User => {
                let media = media_of(copy);
                // Some pages send a photo only with the turn in which it was added.
                let has_same_media = media == media_of(stored) || (media.is_empty() && !is_last);
                if stored.text() == copy.text() && has_same_media {
                    Likeness::Same
                } else {
                    Likeness::Changed
                }
            }
            Role::Assistant => self.likeness_of_answer(at, copy),
            Role::Tool if plain_json(&stored.text()) == plain_json(&copy.text()) => Likeness::Same,
            // A result under another id is one that the client has made up for want of the real one.
            Role::Tool
                if stored.id != copy.id
                    || stored.text().starts_with(without_ellipsis(&copy.text())) =>
            {
                Likeness::CutShort
            }
            Role::Tool => Likeness::Changed,
            _ => Likeness::Same,
        }
    }

    fn likeness_of_answer(&mut self, at: usize, copy: &Message) -> Likeness {
        let stored = &self.held[at];
        if !self.turn.range.contains(&at) {
            self.turn = Turn::around(self.held, at);
        }
        let text = without_spaces(&copy.text());
        let own_text = without_spaces(&stored.text());
        let start = without_ellipsis(&text);
        let mut is_cut_short = own_text != text && own_text.len() > start.len();
        if !own_text.starts_with(start) && !self.turn.text.contains(&text) {
            return Likeness::Changed;
        }
        for call in copy.calls() {
            let own = stored.calls().iter().find(|whole| whole.id == call.id);
            let Some(whole) = own.or(self.turn.calls.get(&*call.id).copied()) else {
                return Likeness::Changed;
            };
            let arguments = &call.function.arguments;
            let whole_arguments = &whole.function.arguments;
            // A client that parses arguments writes `{}` for those that it could not read.
            let is_start = whole_arguments.starts_with(arguments) || arguments == "{}";
            match plain_json(arguments) == plain_json(whole_arguments) {
                _ if whole.function.name != call.function.name => return Likeness::Changed,
                true => {}
                false if is_start => is_cut_short |= !whole_arguments.is_empty(),
                false => return Likeness::Changed,
            }
        }
        is_cut_short |= copy.calls().len() < stored.calls().len();
        if is_cut_short { Likeness::CutShort } else { Likeness::Same }
    }
}

/// The positions of the messages around `at` that no user's message separates.
fn turn_around(held: &[Message], at: usize) -> Range<usize> {
    let is_users = |message: &Message| message.role == Role::User;
    let start = held[..at].iter().rposition(is_users).map_or(0, |user| user + 1);
    start..held[at..].iter().position(is_users).map_or(held.len(), |user| at + user)
}

/// Whether the messages of `copy`'s role, from `at` to the end of the turn, begin with its text.
fn says_from(held: &[Message], at: usize, copy: &Message) -> bool {
    let text = without_spaces(&copy.text());
    let turn = held[at..].iter().take_while(|message| message.role != Role::User);
    let mut rest = &*text;
    for part in turn.filter(|one| one.role == copy.role).map(|one| without_spaces(&one.text())) {
        match rest.strip_prefix(&part) {
            Some(after) if !after.is_empty() => rest = after,
            _ => return part.starts_with(rest),
        }
    }
    false
}

/// A page that shortens old messages to save tokens marks where it has cut them.
fn without_ellipsis(text: &str) -> &str {
    text.strip_suffix('…').or_else(|| text.strip_suffix("...")).unwrap_or(text)
}

/// Clients that merge messages put different things between them.
fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}
