//! Choosing what the next attempt at a request leaves out.
//!
//! Each suspect is left out alone, so that no more is lost than must be, and at last all of them
//! together.

use std::collections::HashSet;

use super::omissions::{Omissions, Part};
use super::suspects::Suspect;
use crate::budget::Size;
use crate::error::Rejection;
use crate::history::Exchange;

/// The most attempts at one request. Twelve of them take a conversation to a 2,000th of its size.
const MAX_ATTEMPTS: usize = 24;
/// A reply that is refused once it has begun cannot be asked for again. After this many in a row,
/// the cause is taken to be in an earlier turn.
const MAX_REFUSALS_IN_A_ROW: u32 = 3;

pub(crate) struct Search {
    /// What was left out before the search began.
    before: Omissions,
    /// That, and what the model has said that it does not take.
    certain: Omissions,
    /// What the next attempt leaves out.
    next: Omissions,
    /// The suspects that have been left out, each with its parts.
    tried: Vec<(Suspect, Vec<Part>)>,
    /// Whether the next attempt leaves out all that have been tried, and not only the last.
    is_last_resort: bool,
    attempts: usize,
}

impl Search {
    pub fn new(known: Omissions) -> Self {
        Self {
            before: known.clone(),
            certain: known.clone(),
            next: known,
            tried: Vec::new(),
            is_last_resort: false,
            attempts: 1,
        }
    }

    /// `exchanges` as the next attempt has them, before they are trimmed to [`Self::max_bytes`].
    pub fn applied_to(&self, exchanges: Vec<Exchange>) -> Vec<Exchange> {
        self.next.applied_to(exchanges)
    }

    pub fn max_bytes(&self) -> Option<usize> {
        self.next.max_bytes
    }

    /// Takes the `rejection` of a request of the size `sent`. Returns whether to try again.
    pub fn advance(&mut self, rejection: Rejection, sent: Size, exchanges: Vec<Exchange>) -> bool {
        let suspects = Suspect::all_for(rejection, &exchanges);
        let exchanges = self.certain.applied_to(exchanges);
        let has_changed = match rejection {
            Rejection::TooLong => self.shrink(sent),
            Rejection::TooLarge => self.try_next(&suspects, &exchanges) || self.shrink(sent),
            Rejection::StaleReasoning => {
                self.drop_reasoning(&exchanges) || self.try_next(&suspects, &exchanges)
            }
            Rejection::Filtered | Rejection::Invalid => self.try_next(&suspects, &exchanges),
        };
        self.next = self.certain.clone();
        let suspected: Vec<_> = self.left_out().flat_map(|(_, parts)| parts).copied().collect();
        self.next.parts.extend(suspected);
        self.attempts += 1;
        has_changed && self.attempts <= MAX_ATTEMPTS
    }

    /// What the last attempt left out that was not left out before, for the log.
    pub fn findings(&self) -> Vec<&'static str> {
        let has_dropped_reasoning = self.certain.parts.len() > self.before.parts.len();
        let has_shrunk = self.certain.max_bytes != self.before.max_bytes;
        let certain = [
            has_dropped_reasoning.then_some(Suspect::Reasoning.name()),
            has_shrunk.then_some("the oldest messages"),
        ];
        certain.into_iter().flatten().chain(self.left_out().map(|(it, _)| it.name())).collect()
    }

    /// What later requests leave out, now that the model has answered `exchanges`.
    pub fn after_success(mut self, exchanges: impl FnOnce() -> Vec<Exchange>) -> Omissions {
        if !self.next.parts.is_empty() {
            // A message that was refused once has been asked again, and is now a part of the thread.
            for part in Suspect::NewestTurn.parts_in(&exchanges()) {
                self.next.parts.remove(&part);
            }
        }
        self.next
    }

    /// What later requests leave out, now that no attempt got a reply.
    pub fn after_failure(mut self, rejection: Rejection, exchanges: &[Exchange]) -> Omissions {
        // An invalid request may be the operator's fault, and then the message is good.
        if matches!(rejection, Rejection::TooLong | Rejection::TooLarge | Rejection::Filtered) {
            self.before.parts.extend(Suspect::NewestTurn.parts_in(exchanges));
        }
        self.before
    }

    /// What later requests leave out, now that a reply was stopped after it had begun.
    pub fn after_cut_off(
        mut self,
        rejection: Rejection,
        sent: Size,
        exchanges: &[Exchange],
        refusals_in_a_row: u32,
    ) -> Omissions {
        if rejection == Rejection::TooLong {
            self.shrink(sent);
            self.next.max_bytes = self.certain.max_bytes;
        }
        if rejection == Rejection::Filtered {
            let earlier = match refusals_in_a_row {
                ..MAX_REFUSALS_IN_A_ROW => Suspect::Unanswered,
                _ => Suspect::EarlierTurns,
            };
            self.next.parts.extend(earlier.parts_in(exchanges));
            self.next.parts.extend(Suspect::NewestTurn.parts_in(exchanges));
        }
        self.next
    }

    fn left_out(&self) -> impl Iterator<Item = &(Suspect, Vec<Part>)> {
        let skipped = if self.is_last_resort { 0 } else { self.tried.len().saturating_sub(1) };
        self.tried.iter().skip(skipped)
    }

    /// A thread that has just outgrown the window needs little taken off, and an imported one much.
    fn shrink(&mut self, sent: Size) -> bool {
        let is_first = self.certain.max_bytes == self.before.max_bytes;
        let smaller = if is_first { sent.bytes / 4 * 3 } else { sent.bytes / 2 };
        let smaller = smaller.max(sent.least);
        if smaller < sent.bytes {
            self.certain.max_bytes = Some(smaller);
        }
        smaller < sent.bytes
    }

    /// Claude's reasoning forms a chain, so one stale piece takes all later ones with it. What the
    /// model makes from now on is valid again.
    fn drop_reasoning(&mut self, exchanges: &[Exchange]) -> bool {
        let parts = Suspect::Reasoning.parts_in(exchanges);
        self.certain.parts.extend(&parts);
        !parts.is_empty()
    }

    fn try_next(&mut self, suspects: &[Suspect], exchanges: &[Exchange]) -> bool {
        for &suspect in suspects {
            let parts = suspect.parts_in(exchanges);
            if !parts.is_empty() && self.tried.iter().all(|(_, tried)| *tried != parts) {
                self.tried.push((suspect, parts));
                return true;
            }
        }
        let all: HashSet<_> = self.tried.iter().flat_map(|(_, parts)| parts).collect();
        let is_untried = self.tried.iter().all(|(_, parts)| parts.len() < all.len());
        let is_new = !self.is_last_resort && !all.is_empty() && is_untried;
        self.is_last_resort |= is_new;
        is_new
    }
}
