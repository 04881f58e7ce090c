//! What a program prints, sorted into its events and hooks and its other text.
//!
//! An item may stand beside others on a line, behind text, or on several lines. Log text that quotes
//! an item is not one. Whatever looks like an item and is not taken as one is reported as a [`Stray`].
//! The time is linear in the output, however that is cut into chunks.
//!
//! | File | Job |
//! | --- | --- |
//! | `cutter` | Where an object begins and ends |
//! | `likeness` | Whether an object or a text is meant as an item |
//! | `quotes` | The items that the program's input holds |

mod cutter;
mod likeness;
mod quotes;

use bytes::Bytes;
use cutter::{Cut, Cutter};
use likeness::Likeness;
use quotes::Quotes;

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
    /// Its `hook` is none that exists.
    UnknownHook,
    /// It is part of log text, or repeats the program's input.
    InLogText,
}

/// Sorts one program's output. It holds at most one event and 64 KiB of text.
#[derive(Debug)]
pub struct Printed {
    cutter: Cutter,
    quotes: Quotes,
    max_event_bytes: usize,
    line: u64,
    lead: Lead,
    /// Whether the last thing printed, white space aside, was not an item.
    follows_text: bool,
}

/// What stands ahead of the next byte on its line.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Lead {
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
            cutter: Cutter::new(max_event_bytes),
            quotes: Quotes::default(),
            max_event_bytes,
            line: 1,
            lead: Lead::Nothing,
            follows_text: false,
        }
    }

    /// Takes note of JSON that the program is given, whose strings it may repeat in its log text.
    pub fn note_input(&mut self, json: &str) {
        self.quotes.add_strings_of(json);
    }

    /// Adds what `chunk` completes to `pieces`. What is ahead of an overlong item is added too.
    pub fn push(&mut self, chunk: &Bytes, pieces: &mut Vec<Piece>) -> Result<(), Violation> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            let line = &chunk[start..=end];
            start = end + 1;
            // Nearly every line is one item behind another, and needs no cutting.
            let item = line.trim_ascii_end();
            if self.cutter.is_empty() && !self.follows_text && is_one_item(item) {
                pieces.push(Piece::Item(chunk.slice_ref(item)));
                self.line += 1;
            } else {
                self.cut(line, pieces)?;
            }
        }
        self.cut(&chunk[start..], pieces)
    }

    /// Adds what is left at the end of the output.
    pub fn finish(&mut self, pieces: &mut Vec<Piece>) {
        let rest = self.cutter.finish();
        self.take_text(rest, pieces);
    }

    fn cut(&mut self, bytes: &[u8], pieces: &mut Vec<Piece>) -> Result<(), Violation> {
        for cut in self.cutter.push(bytes) {
            match cut {
                Cut::Object(object) => self.take_object(object, pieces),
                Cut::Overlong(start) if likeness::begins_as_item(&start) => {
                    return Err(Violation::too_large("an event", self.max_event_bytes));
                }
                Cut::Text(text) | Cut::Overlong(text) => self.take_text(text, pieces),
            }
        }
        Ok(())
    }

    fn take_object(&mut self, object: Bytes, pieces: &mut Vec<Piece>) {
        let begins_line = self.lead == Lead::Nothing;
        let flaw = match likeness::of_object(&object) {
            Likeness::NotJson => return self.take_text(object, pieces),
            Likeness::Other => None,
            Likeness::Probable | Likeness::UnknownHook if !begins_line => Some(Flaw::InLogText),
            Likeness::UnknownHook => Some(Flaw::UnknownHook),
            Likeness::Item | Likeness::Probable if self.is_quoted(&object) => Some(Flaw::InLogText),
            Likeness::Item | Likeness::Probable => {
                self.count_lines(&object);
                self.lead = Lead::Nothing;
                self.follows_text = false;
                return pieces.push(Piece::Item(object));
            }
        };
        self.pass_on(object, flaw, pieces);
    }

    fn is_quoted(&self, item: &[u8]) -> bool {
        match self.lead {
            Lead::Nothing => self.follows_text && self.quotes.holds_behind_text(item),
            Lead::Text => self.quotes.holds(item),
            Lead::Label => true,
        }
    }

    fn take_text(&mut self, text: Bytes, pieces: &mut Vec<Piece>) {
        let flaw = if self.lead == Lead::Nothing && likeness::begins_as_item(&text) {
            Some(Flaw::NotJson)
        } else {
            likeness::mentions_item(&text).then_some(Flaw::InLogText)
        };
        self.pass_on(text, flaw, pieces);
    }

    fn pass_on(&mut self, text: Bytes, flaw: Option<Flaw>, pieces: &mut Vec<Piece>) {
        pieces.extend(flaw.map(|flaw| Piece::Stray(Stray { line: self.line, flaw })));
        self.count_lines(&text);
        self.lead = self.lead.after(&text);
        self.follows_text |= !is_blank(&text);
        pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
    }

    fn count_lines(&mut self, bytes: &[u8]) {
        self.line += memchr::memchr_iter(b'\n', bytes).count() as u64;
    }
}

impl Lead {
    fn after(self, text: &[u8]) -> Self {
        match memchr::memrchr2(b'\n', b'\r', text) {
            Some(end) => Self::Nothing.after(&text[end + 1..]),
            None if is_blank(text) => self,
            None if is_label(text) => Self::Label,
            None => Self::Text,
        }
    }
}

/// A whole log line that another thread's item runs into must not count. So a closing quote, a row
/// of `=` and a colon with no space behind it do not.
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

/// `line` has no line end, which the quick reader of JSON would give up on.
fn is_one_item(line: &[u8]) -> bool {
    line.starts_with(b"{") && likeness::of_object(line) == Likeness::Item
}
