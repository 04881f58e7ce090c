//! Cutting output into JSON objects and the text around them.
//!
//! A brace opens an object only for as long as what follows could be JSON. So a stray brace or quote
//! in log text is given up at once, and holds back nothing that comes later.

use bytes::{Bytes, BytesMut};

/// Text with no line end is handed on once there is this much of it.
const MAX_TEXT_BYTES: usize = 64 << 10;

pub(super) enum Cut {
    /// It runs up to an object or through a line end, and includes objects that were given up.
    Text(Bytes),
    /// Its brackets and quotes balance. It may still not be JSON.
    Object(Bytes),
    /// The start of an object that has passed the limit. The rest comes as text.
    Overlong(Bytes),
}

#[derive(Debug)]
pub(super) struct Cutter {
    held: BytesMut,
    /// The object with which `held` ends.
    open: Option<Open>,
    max_object_bytes: usize,
}

impl Cutter {
    pub fn new(max_object_bytes: usize) -> Self {
        Self { held: BytesMut::new(), open: None, max_object_bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// The cuts that `bytes` complete.
    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<Cut> {
        let mut cuts = Vec::new();
        while !bytes.is_empty() {
            let used = match self.open.take() {
                Some(open) => self.extend_object(open, bytes, &mut cuts),
                None => self.extend_text(bytes, &mut cuts),
            };
            bytes = &bytes[used..];
        }
        cuts
    }

    /// What is left, as text.
    pub fn finish(&mut self) -> Bytes {
        self.open = None;
        self.take_held()
    }

    fn extend_text(&mut self, bytes: &[u8], cuts: &mut Vec<Cut>) -> usize {
        if self.held.len() >= MAX_TEXT_BYTES {
            cuts.push(Cut::Text(self.take_held()));
        }
        let used = memchr::memchr2(b'{', b'\n', bytes).map_or(bytes.len(), |at| at + 1);
        self.held.extend_from_slice(&bytes[..used]);
        match bytes[used - 1] {
            b'{' => self.open = Some(Open::at(self.held.len() - 1)),
            b'\n' => cuts.push(Cut::Text(self.held.split().freeze())),
            _ => {}
        }
        used
    }

    fn extend_object(&mut self, mut open: Open, bytes: &[u8], cuts: &mut Vec<Cut>) -> usize {
        let used = bytes.iter().take_while(|&&byte| open.accept(byte)).count();
        self.held.extend_from_slice(&bytes[..used]);
        let is_overlong = self.held.len() - open.start > self.max_object_bytes;
        if is_overlong || open.depth == 0 {
            cuts.push(Cut::Text(self.held.split_to(open.start).freeze()));
            let object = self.take_held();
            cuts.push(if is_overlong { Cut::Overlong(object) } else { Cut::Object(object) });
        } else if used == bytes.len() {
            self.open = Some(open);
        } else if let Some(start) = self.last_opening().filter(|&start| start > open.start) {
            // An object that runs into an unclosed string seems to close it, as in `{"a":"cut{"hook"`.
            // Only these last few bytes are ever read twice.
            cuts.push(Cut::Text(self.held.split_to(start).freeze()));
            let opening = self.held.split();
            cuts.extend(self.push(&opening));
        }
        used
    }

    /// Where the brace is, if `held` ends with one, or with one and the quote of a first key.
    fn last_opening(&self) -> Option<usize> {
        let before_key = self.held.strip_suffix(b"\"").unwrap_or(&self.held).trim_ascii_end();
        before_key.strip_suffix(b"{").map(<[u8]>::len)
    }

    /// Leaves no room behind, so that one large object does not keep its memory.
    fn take_held(&mut self) -> Bytes {
        std::mem::take(&mut self.held).freeze()
    }
}

/// An object that has not closed yet.
#[derive(Debug)]
struct Open {
    start: usize,
    depth: usize,
    place: Place,
    is_after_line_end: bool,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    BeforeFirstKey,
    BeforeValue,
    InString,
    InEscape,
    /// In a number, or a word such as `true` or Python's `NaN`.
    InWord,
    AfterValue,
}

impl Open {
    fn at(start: usize) -> Self {
        Self { start, depth: 1, place: Place::BeforeFirstKey, is_after_line_end: false }
    }

    /// Takes `byte`, if it can be the object's next.
    fn accept(&mut self, byte: u8) -> bool {
        use Place::*;
        self.place = match (self.place, byte) {
            _ if self.depth == 0 => return false,
            (InString | InEscape, b'\n') => return false,
            (InString, b'"') => AfterValue,
            (InString, b'\\') => InEscape,
            (InString | InEscape, _) => InString,
            (InWord, _) if byte.is_ascii_whitespace() => AfterValue,
            (place, _) if byte.is_ascii_whitespace() => place,
            // An inner object is indented, so one that begins a line is the next item.
            (_, b'{') if self.is_after_line_end => return false,
            (BeforeValue, b'{' | b'[') => {
                self.depth += 1;
                if byte == b'{' { BeforeFirstKey } else { BeforeValue }
            }
            (_, b'}' | b']') => {
                self.depth -= 1;
                AfterValue
            }
            (BeforeFirstKey | BeforeValue, b'"') => InString,
            (InWord | AfterValue, b',') | (AfterValue, b':') => BeforeValue,
            (BeforeValue | InWord, _) if byte.is_ascii_alphanumeric() || b"+-.".contains(&byte) => {
                InWord
            }
            _ => return false,
        };
        self.is_after_line_end = byte == b'\n';
        true
    }
}
