//! The items that are quoted in the strings of a program's input.
//!
//! A user can write an event into a message. If the program logs that message, the hub must not
//! accept the event as the program's own.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use super::classify::{self, Class};
use super::splitter::{Segment, Splitter};
use crate::json;

/// Maps each quoted item's digest to whether other text comes before it in its string. The size of
/// the input bounds this map.
#[derive(Debug, Default)]
pub(super) struct QuotedItems(HashMap<u64, bool>);

impl QuotedItems {
    pub fn add_strings_of(&mut self, json: &str) {
        let may_hold_brace = |literal: &&str| literal.contains('{') || literal.contains("\\u007");
        for text in literals(json).filter(may_hold_brace).filter_map(json::unquote) {
            self.add_items_of(text.as_bytes());
        }
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        !self.0.is_empty() && self.0.contains_key(&digest(item))
    }

    /// Whether `item` is quoted after other text. Such an item can land at the start of a line even
    /// though the program printed a label before the string.
    pub fn contains_after_text(&self, item: &[u8]) -> bool {
        !self.0.is_empty() && self.0.get(&digest(item)) == Some(&true)
    }

    fn add_items_of(&mut self, text: &[u8]) {
        let mut splitter = Splitter::new(text.len());
        let mut is_behind_text = false;
        // Pushing small parts keeps the list of segments short.
        for segment in text.chunks(4096).flat_map(|part| splitter.push(part)) {
            let (Segment::Text(bytes) | Segment::Object(bytes) | Segment::Overlong(bytes)) =
                &segment;
            if let Segment::Object(object) = &segment
                && let Class::Item | Class::Probable = classify::of_object(object)
            {
                *self.0.entry(digest(object)).or_default() |= is_behind_text;
            }
            is_behind_text |= !bytes.is_empty();
        }
    }
}

/// Hashes only an item's letters and digits, since a logger may fold white space, double
/// backslashes or change case.
fn digest(item: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for byte in item.iter().filter(|byte| byte.is_ascii_alphanumeric()) {
        hasher.write_u8(byte.to_ascii_lowercase());
    }
    hasher.finish()
}

/// Iterates over the string literals of `json`, with their quotes.
fn literals(json: &str) -> impl Iterator<Item = &str> {
    let mut start = None;
    let mut escaped = None;
    memchr::memchr2_iter(b'"', b'\\', json.as_bytes()).filter_map(move |at| {
        match (json.as_bytes()[at], start) {
            _ if escaped == Some(at) => {}
            (b'\\', _) => escaped = Some(at + 1),
            (_, None) => start = Some(at),
            (_, Some(_)) => return start.take().map(|start| &json[start..=at]),
        }
        None
    })
}
