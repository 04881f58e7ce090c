//! Ids that the hub makes: for things that a producer left unnamed, and for two things under one id.
//!
//! The second of two things gets an id from which the producer's own can be read back. So an agent
//! that keeps memory is given the ids that it knows, and nothing has to be stored for that.

use serde::{Deserialize, Serialize};

use super::Item;

/// Stands between a producer's id and what the hub adds. Providers take only such characters in ids.
pub(crate) const MARK: &str = "-runbus-";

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

/// The id of a thread's `nth` call under the producer's `id`, counted from 1.
pub(crate) fn nth_call_id(id: &str, nth: u32) -> String {
    if nth == 1 { id.to_owned() } else { format!("{id}{MARK}{nth}") }
}

/// Reads back what [`nth_call_id`] was given.
pub(crate) fn split_call_id(id: &str) -> (&str, u32) {
    let split = id.rsplit_once(MARK).and_then(|(own, nth)| Some((own, nth.parse().ok()?)));
    split.filter(|(_, nth)| *nth > 1).unwrap_or((id, 1))
}

/// The id of text or reasoning that came under the `id` of another kind of message.
pub(crate) fn second_message_id(id: &str, item: Item) -> String {
    format!("{id}{MARK}{}", if item == Item::Reasoning { "reasoning" } else { "text" })
}

/// Reads back what [`second_message_id`] was given, if `id` is one of those.
pub(crate) fn split_message_id(id: &str) -> Option<(&str, Item)> {
    match id.rsplit_once(MARK)? {
        (own, "text") => Some((own, Item::Text)),
        (own, "reasoning") => Some((own, Item::Reasoning)),
        _ => None,
    }
}

/// The id of the result which tells an agent that the call `call_id` was cut off.
pub(crate) fn cut_off_result_id(call_id: &str) -> String {
    // A hash, so that it is within the limit on ids whatever the call's own length.
    format!("{:016x}{CUT_OFF}", xxhash_rust::xxh3::xxh3_64(call_id.as_bytes()))
}

pub(crate) fn is_cut_off_result_id(id: &str) -> bool {
    id.ends_with(CUT_OFF)
}

const CUT_OFF: &str = "-runbus-cut-off";
