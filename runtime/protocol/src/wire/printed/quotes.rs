//! The items that the strings of a program's input hold.
//!
//! A program that logs a user's message must not thereby send the events that the user wrote in it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use super::cutter::{Cut, Cutter};
use super::likeness::{self, Likeness};
use crate::json;

/// For each item's digest, whether a string holds it behind other text. The input bounds their number.
#[derive(Debug, Default)]
pub(super) struct Quotes(HashMap<u64, bool>);

impl Quotes {
    pub fn add_strings_of(&mut self, json: &str) {
        let may_hold_brace = |literal: &&str| literal.contains('{') || literal.contains("\\u007");
        for text in literals(json).filter(may_hold_brace).filter_map(json::unquote) {
            self.add_items_of(text.as_bytes());
        }
    }

    pub fn holds(&self, item: &[u8]) -> bool {
        !self.0.is_empty() && self.0.contains_key(&digest(item))
    }

    /// Whether a string could put `item` at the start of a line, though it is printed behind a label.
    pub fn holds_behind_text(&self, item: &[u8]) -> bool {
        !self.0.is_empty() && self.0.get(&digest(item)) == Some(&true)
    }

    fn add_items_of(&mut self, text: &[u8]) {
        let mut cutter = Cutter::new(text.len());
        let mut is_behind_text = false;
        // Small parts keep the list of cuts short.
        for cut in text.chunks(4096).flat_map(|part| cutter.push(part)) {
            let (Cut::Text(bytes) | Cut::Object(bytes) | Cut::Overlong(bytes)) = &cut;
            if let Cut::Object(object) = &cut
                && let Likeness::Item | Likeness::Probable = likeness::of_object(object)
            {
                *self.0.entry(digest(object)).or_default() |= is_behind_text;
            }
            is_behind_text |= !bytes.is_empty();
        }
    }
}

/// Only letters and digits count, since a log may fold white space, double backslashes or change case.
fn digest(item: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for byte in item.iter().filter(|byte| byte.is_ascii_alphanumeric()) {
        hasher.write_u8(byte.to_ascii_lowercase());
    }
    hasher.finish()
}

/// The strings of `json`, with their quotes.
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
