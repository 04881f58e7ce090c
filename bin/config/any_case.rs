//! A setting whose value is one of a few words, in any letter case.

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};

/// For `#[serde(with = "any_case")]`, on an enum whose words are in lower case.
pub fn deserialize<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    parse(&String::deserialize(from)?)
}

/// The error has `word` as it was written, in which form a secret can be masked.
pub fn parse<T: DeserializeOwned, E: serde::de::Error>(word: &str) -> Result<T, E> {
    let exactly = |word: &str| T::deserialize(IntoDeserializer::<E>::into_deserializer(word));
    exactly(&word.trim().to_ascii_lowercase()).or_else(|_| exactly(word))
}
