//! Choosing what the next attempt at a request leaves out.
//!
//! Each suspect is left out alone, so that no more is lost than must be, and at last all of them
//! together.

use std::collections::HashSet;

use super::lessons::Lessons;
use super::omissions::{Omissions, Part};
use super::suspects::Suspect;
use crate::budget::Size;
use crate::error::Rejection;
use crate::history::{self, Exchange};

/// The most attempts at one request. It allows for every suspect, or for any length.
const MAX_ATTEMPTS: usize = 32;

pub(crate) struct Search {
    /// What was left out before, and what the model has since said that it does not take.
    certain: Omissions,
    trials: Vec<Trial>,
    /// Whether the next attempt leaves out the parts of all trials, and not only of the last.
    is_last_resort: bool,
    has_shrunk: bool,
    has_dropped_reasoning: bool,
    attempts: usize,
}

/// Parts that an attempt goes without.
struct Trial {
    suspect: Suspect,
    parts: Vec<Part>,
    /// Whether one success is too little to leave them out for good.
    is_guess: bool,
}

impl Search {
    /// `exchanges` is called only if the conversation is needed.
    pub fn new(lessons: &Lessons, exchanges: impl FnOnce() -> Vec<Exchange>) -> Self {
        let doubted = lessons.doubts_earlier_turns().then(|| {
            let suspect = Suspect::EarlierTurns;
            Trial { suspect, parts: suspect.parts_in(&exchanges()), is_guess: true }
        });
        Self {
            certain: lessons.omissions.clone(),
            trials: doubted.into_iter().collect(),
            is_last_resort: false,
            has_shrunk: false,
            has_dropped_reasoning: false,
            attempts: 1,
        }
    }

    /// `exchanges` as the next attempt has them, before they are trimmed to [`Self::max_bytes`].
    pub fn applied_to(&self, exchanges: Vec<Exchange>) -> Vec<Exchange> {
        let mut omissions = self.certain.clone();
        omissions.parts.extend(self.current().iter().flat_map(|trial| &trial.parts));
        omissions.applied_to(exchanges)
    }

    pub fn max_bytes(&self) -> Option<usize> {
        self.certain.max_bytes
    }

    /// Takes the `rejection` of a request of the size `sent`. Returns whether to try again.
    pub fn advance(
        &mut self,
        rejection: Rejection,
        sent: Size,
        exchanges: Vec<Exchange>,
        lessons: &Lessons,
    ) -> bool {
        let suspects = Suspect::all_for(rejection, lessons.has_failed_before(&exchanges));
        let exchanges = self.certain.applied_to(exchanges);
        let next = self.next_trial(&suspects, &exchanges, rejection);
        let goes_on = match rejection {
            Rejection::TooLong => self.shrink(sent),
            Rejection::TooLarge => self.begin(next) || self.shrink(sent),
            Rejection::StaleReasoning => self.drop_reasoning(&exchanges) || self.begin(next),
            // Gateways give this status to passing faults too, and no suspect must be blamed for one.
            Rejection::Invalid if self.attempts == 1 => next.is_some(),
            Rejection::Filtered | Rejection::Invalid | Rejection::Crashed => self.begin(next),
        };
        self.attempts += 1;
        goes_on && self.attempts <= MAX_ATTEMPTS
    }

    /// What the last attempt left out that was not left out before.
    pub fn left_out(&self) -> Vec<&'static str> {
        let certain = [
            self.has_dropped_reasoning.then_some(Suspect::Reasoning.name()),
            self.has_shrunk.then_some("the oldest messages"),
        ];
        let tried = self.current().iter().map(|trial| trial.suspect.name());
        let mut names: Vec<_> = certain.into_iter().flatten().chain(tried).collect();
        names.dedup();
        names
    }

    /// Tells `lessons` that the last attempt got a reply.
    pub fn conclude(self, lessons: &mut Lessons, exchanges: impl FnOnce() -> Vec<Exchange>) {
        let mut omissions = self.certain.clone();
        let mut guessed = HashSet::new();
        for trial in self.current() {
            let known = if trial.is_guess { &mut guessed } else { &mut omissions.parts };
            known.extend(&trial.parts);
        }
        // A message that was refused once may have been asked again, and is now a part of the thread.
        if !omissions.parts.is_empty()
            && let Some(question) = exchanges().iter().rfind(|it| history::is_question(it))
        {
            omissions.parts.remove(&Part::exchange(question));
        }
        lessons.note_success(omissions, guessed);
    }

    /// The trials whose parts the next attempt goes without.
    fn current(&self) -> &[Trial] {
        let skipped = if self.is_last_resort { 0 } else { self.trials.len().saturating_sub(1) };
        &self.trials[skipped..]
    }

    /// A thread that has just outgrown the window needs little taken off, and an imported one much.
    fn shrink(&mut self, sent: Size) -> bool {
        let smaller = if self.has_shrunk { sent.bytes / 2 } else { sent.bytes / 4 * 3 };
        let smaller = smaller.max(sent.least);
        if smaller >= sent.bytes {
            return false;
        }
        self.certain.max_bytes = Some(smaller);
        self.has_shrunk = true;
        true
    }

    /// Claude's reasoning forms a chain, so one stale piece takes all later ones with it. What the
    /// model makes from now on is valid again.
    fn drop_reasoning(&mut self, exchanges: &[Exchange]) -> bool {
        let parts = Suspect::Reasoning.parts_in(exchanges);
        self.certain.parts.extend(&parts);
        self.has_dropped_reasoning |= !parts.is_empty();
        !parts.is_empty()
    }

    fn next_trial(
        &self,
        suspects: &[Suspect],
        exchanges: &[Exchange],
        rejection: Rejection,
    ) -> Option<Trial> {
        let is_new = |parts: &Vec<Part>| self.trials.iter().all(|tried| tried.parts != *parts);
        suspects.iter().find_map(|&suspect| {
            let parts = suspect.trials_in(exchanges).into_iter().find(is_new)?;
            // A server that was down may have come back just then.
            let is_guess = suspect.is_history() || rejection == Rejection::Crashed;
            Some(Trial { suspect, parts, is_guess })
        })
    }

    /// Begins the `next` trial, or else the last resort. Returns whether there was one to begin.
    fn begin(&mut self, next: Option<Trial>) -> bool {
        if let Some(trial) = next {
            self.trials.push(trial);
            return true;
        }
        let all: HashSet<_> = self.trials.iter().flat_map(|trial| &trial.parts).collect();
        let is_untried = self.trials.iter().all(|trial| trial.parts.len() < all.len());
        let is_new = !self.is_last_resort && !all.is_empty() && is_untried;
        self.is_last_resort |= is_new;
        is_new
    }
}
