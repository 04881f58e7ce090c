//! Ids for things that a producer left unnamed.

use serde::{Deserialize, Serialize};

/// Makes `SEED-1`, `SEED-2` and so on. The caller's seed is what makes them unique.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ids {
    seed: String,
    made: u64,
}

impl Ids {
    pub fn new(seed: &str) -> Self {
        Self { seed: seed.to_owned(), made: 0 }
    }

    pub fn fresh(&mut self) -> String {
        self.made += 1;
        format!("{}-{}", self.seed, self.made)
    }
}
