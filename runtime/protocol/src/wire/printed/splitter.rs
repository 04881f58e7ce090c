//! Splitting output into JSON objects and the text around them.
//!
//! A brace opens an object only for as long as what follows could be JSON. An unmatched brace or
//! quote in log text is therefore given up at once, and does not delay later output.

use bytes::{Bytes, BytesMut};

/// Text with no line end is handed on once there is this much of it.
const MAX_TEXT_BYTES: usize = 64 << 10;

pub(super) enum Segment {
    /// Text that runs up to an object or through a line end. It includes objects that were given
    /// up.
    Text(Bytes),
    /// An object whose brackets and quotes balance. It may still not be valid JSON.
    Object(Bytes),
    /// The start of an object that has passed the limit. The rest comes as text.
    Overlong(Bytes),
}

#[derive(Debug)]
pub(super) struct Splitter {
    buffer: BytesMut,
    /// The object with which `buffer` ends.
    open: Option<OpenObject>,
    max_object_bytes: usize,
}

impl Splitter {
    pub fn new(max_object_bytes: usize) -> Self {
        Self { buffer: BytesMut::new(), open: None, max_object_bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Returns the segments that `bytes` complete.
    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<Segment> {
        let mut segments = Vec::new();
        while !bytes.is_empty() {
            let used = match self.open.take() {
                Some(open) => self.extend_object(open, bytes, &mut segments),
                None => self.extend_text(bytes, &mut segments),
            };
            bytes = &bytes[used..];
        }
        segments
    }

    /// Returns the rest of the output as text.
    pub fn finish(&mut self) -> Bytes {
        self.open = None;
        self.take_buffer()
    }

    fn extend_text(&mut self, bytes: &[u8], segments: &mut Vec<Segment>) -> usize {
        if self.buffer.len() >= MAX_TEXT_BYTES {
            segments.push(Segment::Text(self.take_buffer()));
        }
        let used = memchr::memchr2(b'{', b'\n', bytes).map_or(bytes.len(), |at| at + 1);
        self.buffer.extend_from_slice(&bytes[..used]);
        match bytes[used - 1] {
            b'{' => self.open = Some(OpenObject::at(self.buffer.len() - 1)),
            b'\n' => segments.push(Segment::Text(self.buffer.split().freeze())),
            _ => {}
        }
        used
    }

    fn extend_object(
        &mut self,
        mut open: OpenObject,
        bytes: &[u8],
        segments: &mut Vec<Segment>,
    ) -> usize {
        let used = bytes.iter().take_while(|&&byte| open.accept(byte)).count();
        self.buffer.extend_from_slice(&bytes[..used]);
        let is_overlong = self.buffer.len() - open.start > self.max_object_bytes;
        if is_overlong || open.depth == 0 {
            segments.push(Segment::Text(self.buffer.split_to(open.start).freeze()));
            let object = self.take_buffer();
            segments.push(if is_overlong {
                Segment::Overlong(object)
            } else {
                Segment::Object(object)
            });
        } else if used == bytes.len() {
            self.open = Some(open);
        } else if let Some(start) = self.last_opening().filter(|&start| start > open.start) {
            // When an object is printed into an unclosed string, as in `{"a":"cut{"hook"`, its
            // first quote seems to close that string. So splitting starts again at its brace. Only
            // these few bytes are ever read twice.
            segments.push(Segment::Text(self.buffer.split_to(start).freeze()));
            let opening = self.buffer.split();
            segments.extend(self.push(&opening));
        }
        used
    }

    /// Returns the position of the brace, if the buffer ends with `{` or `{"`.
    fn last_opening(&self) -> Option<usize> {
        let before_key = self.buffer.strip_suffix(b"\"").unwrap_or(&self.buffer).trim_ascii_end();
        before_key.strip_suffix(b"{").map(<[u8]>::len)
    }

    /// Takes the buffer's capacity too, so that one large object does not keep its memory
    /// allocated.
    fn take_buffer(&mut self) -> Bytes {
        std::mem::take(&mut self.buffer).freeze()
    }
}

/// An object that has not closed yet.
#[derive(Debug)]
struct OpenObject {
    start: usize,
    depth: usize,
    position: Position,
    is_after_line_end: bool,
}

#[derive(Debug, Clone, Copy)]
enum Position {
    BeforeFirstKey,
    BeforeValue,
    InString,
    InEscape,
    /// In a number, or a word such as `true` or Python's `NaN`.
    InWord,
    AfterValue,
}

impl OpenObject {
    fn at(start: usize) -> Self {
        Self { start, depth: 1, position: Position::BeforeFirstKey, is_after_line_end: false }
    }

    /// Advances over `byte`. Returns `false` if the object cannot continue with that byte.
    fn accept(&mut self, byte: u8) -> bool {
        use Position::*;
        self.position = match (self.position, byte) {
            _ if self.depth == 0 => return false,
            (InString | InEscape, b'\n') => return false,
            (InString, b'"') => AfterValue,
            (InString, b'\\') => InEscape,
            (InString | InEscape, _) => InString,
            (InWord, _) if byte.is_ascii_whitespace() => AfterValue,
            (position, _) if byte.is_ascii_whitespace() => position,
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
