//! A setting whose value is one of a few words, in any letter case.

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};

/// Reads an enum whose words are in lower case. Use it as `#[serde(with = "any_case")]`.
pub fn deserialize<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    let word = String::deserialize(from)?;
    let exactly = |word: &str| T::deserialize(word.into_deserializer());
    // The second try only makes the error quote the word as it was written, since a secret can be
    // masked only in that form.
    exactly(&word.trim().to_ascii_lowercase()).or_else(|_| exactly(&word))
}
