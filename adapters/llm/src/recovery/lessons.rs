//! What earlier requests have shown of a thread.

use std::collections::HashSet;

use super::omissions::{Omissions, Part};
use super::suspects::Suspect;
use crate::error::Rejection;
use crate::history::{self, Exchange};

/// A reply that is refused once it has begun cannot be asked for again. After this many in a row,
/// the cause may be in an earlier turn.
const MAX_REFUSALS_IN_A_ROW: u32 = 3;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Lessons {
    pub(super) omissions: Omissions,
    /// What the last request worked without, perhaps by chance. If the next one does too, it stays
    /// out.
    guessed: HashSet<Part>,
    /// Whether the last request was rejected for good.
    has_failed: bool,
    /// How many replies in a row were refused after they had begun.
    refusals_in_a_row: u32,
}

impl Lessons {
    /// The memory that this holds.
    pub fn heap_bytes(&self) -> usize {
        (self.omissions.parts.capacity() + self.guessed.capacity()) * size_of::<Part>()
    }

    /// Takes a `rejection` of `exchanges` that no attempt got past.
    pub fn note_failure(&mut self, rejection: Rejection, exchanges: &[Exchange]) {
        self.has_failed = true;
        // The other rejections may be the operator's fault or the server's, and the message good.
        if matches!(rejection, Rejection::TooLong | Rejection::TooLarge | Rejection::Filtered) {
            self.omissions.parts.extend(Suspect::NewestTurn.parts_in(exchanges));
        }
    }

    /// Takes the refusal of a reply to `exchanges` that had begun.
    pub fn note_late_refusal(&mut self, exchanges: &[Exchange]) {
        self.refusals_in_a_row += 1;
        self.omissions.parts.extend(Suspect::Unanswered.parts_in(exchanges));
        self.note_failure(Rejection::Filtered, exchanges);
    }

    /// Takes a reply to a request that left out `omissions`, and `guessed` besides.
    pub(super) fn note_success(&mut self, mut omissions: Omissions, guessed: HashSet<Part>) {
        omissions.parts.extend(guessed.intersection(&self.guessed));
        let guessed = guessed.difference(&self.guessed).copied().collect();
        *self = Self { omissions, guessed, ..Self::default() };
    }

    /// Whether the thread was in trouble before its newest request.
    pub(super) fn has_failed_before(&self, exchanges: &[Exchange]) -> bool {
        let newest_question = history::newest_question(exchanges);
        let turn_before = newest_question.and_then(|at| at.checked_sub(1));
        self.has_failed
            || !self.guessed.is_empty()
            || turn_before.is_some_and(|at| !history::is_answered(exchanges, at))
    }

    /// Whether the next request should go without the earlier turns from its first attempt on.
    pub(super) fn doubts_earlier_turns(&self) -> bool {
        let is_refused_again = self.refusals_in_a_row > 0 && !self.guessed.is_empty();
        is_refused_again || self.refusals_in_a_row >= MAX_REFUSALS_IN_A_ROW
    }
}
