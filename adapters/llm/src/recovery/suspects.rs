//! Which parts of a conversation may be the cause of a rejection.

use runbus_protocol::types::{MediaPart, Role};

use super::omissions::Part;
use crate::error::Rejection;
use crate::history::{self, Exchange};
use crate::image;

/// Several images or messages are tried in this many pieces before they are tried together.
const PIECES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Suspect {
    /// What the provider wanted back with its replies.
    Reasoning,
    UnusualImages,
    /// Images that the model has taken before. A link may have expired, or they may be too many.
    AnsweredImages,
    UnansweredImages,
    /// The user's messages and tools' results that no reply follows, except the newest message.
    Unanswered,
    /// All results, with their images.
    Results,
    OlderHalf,
    EarlierTurns,
    /// The user's newest message and the results that follow it. Its calls stay, so that the model
    /// knows that it has made them. This is only ever left out of later requests.
    NewestTurn,
}

impl Suspect {
    /// The suspects after a `rejection`, with the one that costs the model least to lose first.
    ///
    /// The newest message is the likeliest cause, and then nothing helps. So text that the model has
    /// taken before is suspected only if the thread `has_failed_before`.
    pub fn all_for(rejection: Rejection, has_failed_before: bool) -> Vec<Self> {
        use Suspect::*;
        let (likely, unlikely): (&[_], &[_]) = match rejection {
            Rejection::TooLong => (&[], &[]),
            Rejection::TooLarge | Rejection::Crashed => (&[AnsweredImages, UnansweredImages], &[]),
            Rejection::Filtered => (&[Unanswered], &[Results, EarlierTurns]),
            Rejection::StaleReasoning | Rejection::Invalid => (
                &[UnusualImages, Reasoning, AnsweredImages, UnansweredImages, Unanswered],
                &[Results, OlderHalf, EarlierTurns],
            ),
        };
        if has_failed_before { [likely, unlikely].concat() } else { likely.to_vec() }
    }

    /// The sets of parts to try without, smallest first. A reply ends the search, so what is to be
    /// narrowed down must be narrowed before the whole is tried.
    pub fn trials_in(self, exchanges: &[Exchange]) -> Vec<Vec<Part>> {
        let parts = self.parts_in(exchanges);
        let is_narrowed =
            matches!(self, Self::AnsweredImages | Self::UnansweredImages | Self::Unanswered);
        let pieces = if is_narrowed { PIECES } else { 1 };
        let mut trials: Vec<_> =
            parts.chunks(parts.len().div_ceil(pieces).max(1)).map(<[Part]>::to_vec).collect();
        if trials.len() > 1 {
            trials.push(parts);
        }
        trials
    }

    /// Whether the model has taken it before, and would miss much without it.
    pub fn is_history(self) -> bool {
        matches!(self, Self::Results | Self::OlderHalf | Self::EarlierTurns)
    }

    pub fn parts_in(self, exchanges: &[Exchange]) -> Vec<Part> {
        let question = history::newest_question(exchanges).unwrap_or(0);
        let begins_turn = |at: &usize| history::is_question(&exchanges[*at]);
        let middle = (question.div_ceil(2)..question).find(begins_turn).unwrap_or(question);
        let mut parts = Vec::new();
        for (at, exchange) in exchanges.iter().enumerate() {
            let is_answered = history::is_answered(exchanges, at);
            let is_question = history::is_question(exchange);
            let whole = || Part::exchange(exchange);
            match self {
                Self::Reasoning if exchange[0].encrypted_value.is_some() => {
                    parts.push(Part::reasoning(&exchange[0]));
                }
                Self::UnusualImages => parts.extend(images(exchange, image::is_unusual)),
                Self::AnsweredImages => parts.extend(images(exchange, |_| is_answered)),
                Self::UnansweredImages => parts.extend(images(exchange, |_| !is_answered)),
                Self::Unanswered if !is_answered && !is_question => parts.extend(results(exchange)),
                Self::Unanswered if !is_answered && at < question => parts.push(whole()),
                Self::Results if !is_question => parts.extend(results(exchange)),
                Self::OlderHalf if at < middle => parts.push(whole()),
                Self::EarlierTurns if at < question => parts.push(whole()),
                Self::NewestTurn if at == question && is_question => parts.push(whole()),
                Self::NewestTurn if at > question => parts.extend(results(exchange)),
                _ => {}
            }
        }
        parts
    }

    /// Its name in the event `runbus.left_out`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reasoning => "reasoning",
            Self::UnusualImages => "images of unusual types",
            Self::AnsweredImages => "earlier images",
            Self::UnansweredImages => "new images",
            Self::Unanswered => "unanswered messages",
            Self::Results => "tool results",
            Self::OlderHalf => "the older half",
            Self::EarlierTurns => "earlier turns",
            Self::NewestTurn => "the newest turn",
        }
    }
}

fn images(exchange: &Exchange, is_suspect: impl Fn(&MediaPart) -> bool) -> Vec<Part> {
    let suspects = exchange.iter().flat_map(history::images).filter(|image| is_suspect(image));
    suspects.map(|image| Part::image(&exchange[0].id, image)).collect()
}

fn results(exchange: &Exchange) -> impl Iterator<Item = Part> {
    let results = exchange.iter().filter(|message| message.role == Role::Tool);
    results.map(Part::result).chain(images(exchange, |_| true))
}
