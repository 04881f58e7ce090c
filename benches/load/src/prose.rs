//! Made-up text that is as hard to compress and to index as real text.
//!
//! Its words are random letters, and the one of rank `n` comes about `1 / n` as often as the first.
//! So a few words are everywhere, and most are rare.

use fastrand::Rng;

const VOCABULARY: f64 = 50_000.0;

pub struct Prose(Rng);

impl Prose {
    pub fn with_seed(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    /// Whole words, each with a space after it, until there are `bytes` of them.
    pub fn text(&mut self, bytes: usize) -> String {
        let mut text = String::new();
        while text.len() < bytes {
            text += &word(VOCABULARY.powf(self.0.f64()) as u64);
            text.push(' ');
        }
        text
    }
}

/// The word of this rank, counted from 1. Common words are shorter.
pub fn word(rank: u64) -> String {
    let mut letters = Rng::with_seed(rank);
    let length = 2 + rank.ilog(5) as usize;
    std::iter::repeat_with(|| letters.lowercase()).take(length).collect()
}
