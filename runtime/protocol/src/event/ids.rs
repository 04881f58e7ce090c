//! Ids that the hub makes up: for what a producer left unnamed, and for two things under one id.
//!
//! The second of two things gets an id from which the producer's own id can be read back. An agent
//! that keeps memory can therefore be given the ids that it knows, with no table to store.

use serde::{Deserialize, Serialize};

use super::OpenKind;

/// Separates a producer's id from what the hub adds. Model providers accept only letters, digits,
/// `-` and `_` in ids.
pub(crate) const SEPARATOR: &str = "-runbus-";

/// Makes `SEED-1`, `SEED-2` and so on. The caller's seed is what makes them unique.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IdGenerator {
    seed: String,
    #[serde(rename = "made")]
    count: u64,
}

impl IdGenerator {
    pub fn new(seed: &str) -> Self {
        Self { seed: seed.to_owned(), count: 0 }
    }

    pub fn fresh(&mut self) -> String {
        self.count += 1;
        format!("{}-{}", self.seed, self.count)
    }
}

/// Makes the id of a thread's `nth` call under the producer's `id`, counted from 1.
pub(crate) fn nth_call_id(id: &str, nth: u32) -> String {
    if nth == 1 { id.to_owned() } else { format!("{id}{SEPARATOR}{nth}") }
}

/// Returns the producer's id and the number that [`nth_call_id`] was given.
pub(crate) fn split_call_id(id: &str) -> (&str, u32) {
    let split = id
        .rsplit_once(SEPARATOR)
        .and_then(|(producers_id, nth)| Some((producers_id, nth.parse().ok()?)));
    split.filter(|(_, nth)| *nth > 1).unwrap_or((id, 1))
}

/// Makes the id of text or reasoning that came under the `id` of another kind of message.
pub(crate) fn second_message_id(id: &str, item: OpenKind) -> String {
    format!("{id}{SEPARATOR}{}", if item == OpenKind::Reasoning { "reasoning" } else { "text" })
}

/// Returns the producer's id and the item that [`second_message_id`] was given, if it made `id`.
pub(crate) fn split_message_id(id: &str) -> Option<(&str, OpenKind)> {
    match id.rsplit_once(SEPARATOR)? {
        (producers_id, "text") => Some((producers_id, OpenKind::Text)),
        (producers_id, "reasoning") => Some((producers_id, OpenKind::Reasoning)),
        _ => None,
    }
}

/// Makes the id of the tool result that tells an agent that the call `call_id` was cut off.
pub(crate) fn cut_off_result_id(call_id: &str) -> String {
    // Hashing keeps the id within the length limit, however long the call's own id is.
    format!("{:016x}{CUT_OFF_SUFFIX}", xxhash_rust::xxh3::xxh3_64(call_id.as_bytes()))
}

pub(crate) fn is_cut_off_result_id(id: &str) -> bool {
    id.ends_with(CUT_OFF_SUFFIX)
}

const CUT_OFF_SUFFIX: &str = "-runbus-cut-off";
