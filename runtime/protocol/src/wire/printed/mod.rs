//! Sorting a program's output into items (its events and hooks) and other text.
//!
//! An item may share a line with other items, follow text, or span several lines. Log text that
//! quotes an item is not an item. Output that looks like an item and is not accepted as one is
//! reported as a [`Stray`]. Sorting takes linear time, however the output is cut into chunks.
//!
//! | File | Job |
//! | --- | --- |
//! | `splitter` | Finding where each JSON object begins and ends |
//! | `classify` | Deciding whether an object or a text is meant as an item |
//! | `quoted_items` | Remembering the items that are quoted in the program's input |

mod classify;
mod quoted_items;
mod splitter;

use bytes::Bytes;
use classify::Class;
use quoted_items::QuotedItems;
use splitter::{Segment, Splitter};

use crate::event::Violation;
use crate::json::without_bom;

/// One part of a program's output.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    /// An event or a hook.
    Item(Bytes),
    /// Other output, with its line ends. A line may come in several pieces.
    Text(Bytes),
    /// The text that follows looks like an item.
    Stray(Stray),
}

/// Output that looks like an event or a hook, and was not taken as one.
///
/// It holds none of that output, since viewers can read findings and must not read the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stray {
    /// The line of the output on which it begins, from 1.
    pub line: u64,
    /// Why it was not taken.
    pub flaw: Flaw,
}

/// Why output was not taken as an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flaw {
    /// It begins as an item does, and is not JSON.
    NotJson,
    /// Its `hook` names no known hook.
    UnknownHook,
    /// It is part of log text, or repeats the program's input.
    InLogText,
}

/// Sorts one program's output. It holds at most one event and 64 KiB of text.
#[derive(Debug)]
pub struct Printed {
    splitter: Splitter,
    quoted_items: QuotedItems,
    max_event_bytes: usize,
    line: u64,
    line_prefix: LinePrefix,
    /// Whether the last thing printed, white space aside, was not an item.
    follows_text: bool,
}

/// What has been printed on the current line so far.
#[derive(Debug, Clone, Copy, PartialEq)]
enum LinePrefix {
    /// Only white space, or an item.
    Nothing,
    Text,
    /// Text that introduces a value, such as `sending: ` or `event=`.
    Label,
}

impl Printed {
    /// A reader that refuses an item longer than `max_event_bytes`.
    pub fn new(max_event_bytes: usize) -> Self {
        Self {
            splitter: Splitter::new(max_event_bytes),
            quoted_items: QuotedItems::default(),
            max_event_bytes,
            line: 1,
            line_prefix: LinePrefix::Nothing,
            follows_text: false,
        }
    }

    /// Remembers JSON that the program is given. The program may repeat its strings in log text,
    /// and items inside them must not be accepted.
    pub fn note_input(&mut self, json: &str) {
        self.quoted_items.add_strings_of(json);
    }

    /// Adds what `chunk` completes to `pieces`. If an item is too long, the pieces before it are
    /// still added.
    pub fn push(&mut self, chunk: &Bytes, pieces: &mut Vec<Piece>) -> Result<(), Violation> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            let line = &chunk[start..=end];
            start = end + 1;
            // Nearly every line is a single item that follows another item, and needs no splitting.
            let item = line.trim_ascii_end();
            if self.splitter.is_empty() && !self.follows_text && is_one_item(item) {
                pieces.push(Piece::Item(chunk.slice_ref(item)));
                self.line += 1;
            } else {
                self.split(line, pieces)?;
            }
        }
        self.split(&chunk[start..], pieces)
    }

    /// Adds what is left at the end of the output.
    pub fn finish(&mut self, pieces: &mut Vec<Piece>) {
        let rest = self.splitter.finish();
        self.take_text(rest, pieces);
    }

    fn split(&mut self, bytes: &[u8], pieces: &mut Vec<Piece>) -> Result<(), Violation> {
        for segment in self.splitter.push(bytes) {
            match segment {
                Segment::Object(object) => self.take_object(object, pieces),
                Segment::Overlong(start) if classify::begins_as_item(&start) => {
                    return Err(Violation::too_large("an event", self.max_event_bytes));
                }
                Segment::Text(text) | Segment::Overlong(text) => self.take_text(text, pieces),
            }
        }
        Ok(())
    }

    fn take_object(&mut self, object: Bytes, pieces: &mut Vec<Piece>) {
        let begins_line = self.line_prefix == LinePrefix::Nothing;
        let flaw = match classify::of_object(&object) {
            Class::NotJson => return self.take_text(object, pieces),
            Class::Other => None,
            Class::Probable | Class::UnknownHook if !begins_line => Some(Flaw::InLogText),
            Class::UnknownHook => Some(Flaw::UnknownHook),
            Class::Item | Class::Probable if self.is_quoted(&object) => Some(Flaw::InLogText),
            Class::Item | Class::Probable => {
                self.count_lines(&object);
                self.line_prefix = LinePrefix::Nothing;
                self.follows_text = false;
                return pieces.push(Piece::Item(object));
            }
        };
        self.push_text(object, flaw, pieces);
    }

    fn is_quoted(&self, item: &[u8]) -> bool {
        match self.line_prefix {
            LinePrefix::Nothing => self.follows_text && self.quoted_items.contains_after_text(item),
            LinePrefix::Text => self.quoted_items.contains(item),
            LinePrefix::Label => true,
        }
    }

    fn take_text(&mut self, text: Bytes, pieces: &mut Vec<Piece>) {
        let flaw = if self.line_prefix == LinePrefix::Nothing && classify::begins_as_item(&text) {
            Some(Flaw::NotJson)
        } else {
            classify::mentions_item(&text).then_some(Flaw::InLogText)
        };
        self.push_text(text, flaw, pieces);
    }

    fn push_text(&mut self, text: Bytes, flaw: Option<Flaw>, pieces: &mut Vec<Piece>) {
        if let Some(flaw) = flaw {
            pieces.push(Piece::Stray(Stray { line: self.line, flaw }));
        }
        self.count_lines(&text);
        self.line_prefix = self.line_prefix.after(&text);
        self.follows_text |= !is_blank(&text);
        if !text.is_empty() {
            pieces.push(Piece::Text(text));
        }
    }

    fn count_lines(&mut self, bytes: &[u8]) {
        self.line += memchr::memchr_iter(b'\n', bytes).count() as u64;
    }
}

impl LinePrefix {
    fn after(self, text: &[u8]) -> Self {
        match memchr::memrchr2(b'\n', b'\r', text) {
            Some(end) => Self::Nothing.after(&text[end + 1..]),
            None if is_blank(text) => self,
            None if is_label(text) => Self::Label,
            None => Self::Text,
        }
    }
}

/// Whether `text` ends as a label does, such as `sending: `. Another OS thread may print a real
/// item straight after a whole log line, so a closing quote, a row of `=` and a colon with no space
/// after it do not count.
fn is_label(text: &[u8]) -> bool {
    match text {
        [b'"' | b'\'' | b'`'] => true,
        [.., b' ' | b'=' | b':' | b'(' | b'[', b'"' | b'\'' | b'`'] => true,
        [.., b':' | b',' | b'=', b' '] | [.., b'"', b':'] | [.., b'[' | b'('] | [b','] => true,
        [.., last_of_name, b'='] => last_of_name.is_ascii_alphanumeric(),
        _ => false,
    }
}

fn is_blank(text: &[u8]) -> bool {
    without_bom(text).trim_ascii().is_empty()
}

/// Whether `line` is exactly one item. Pass it without its line end, which the fast JSON parser
/// does not accept.
fn is_one_item(line: &[u8]) -> bool {
    line.starts_with(b"{") && classify::of_object(line) == Class::Item
}
