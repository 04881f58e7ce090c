//! Cutting pieces out of JSON text.
//!
//! Long strings, arrays and objects become pieces, from the inside out. A list of messages grows at
//! its end, so an array's elements are also gathered into groups from its start, and those groups
//! into larger ones. A list that is repeated with one more message then adds only a few hundred
//! bytes, however long it is.

use std::sync::Arc;

use foldhash::HashSet;

use super::base64_runs::{MIN_VALUE_BYTES, Spelling, large_values};
use super::id::split_between_references;
use super::{Piece, PieceId, PieceKey};
use crate::json;

/// A piece costs about 100 bytes for its row, its index entry and its reference.
pub(super) const MIN_STRING_BYTES: usize = 256;
const MIN_GROUP_BYTES: usize = 512;
/// A longer text is stored in parts, so that no piece makes for a long commit.
const MAX_PIECE_BYTES: usize = 32 << 10;
/// A group has 22 references, so these levels are enough for gigabytes.
const GROUP_LEVELS: usize = 6;
/// Shorter events are stored as they are. Few of them repeat anything, and a commit that adds no
/// piece is faster.
const MIN_FRAME_BYTES: usize = 4096;

/// Packs the texts of one thread, and collects the pieces that the thread does not have yet.
#[derive(Debug, Default)]
pub struct Packer {
    key: PieceKey,
    known: HashSet<PieceId>,
    new: Vec<Piece>,
}

/// A list that has been packed up to its closing bracket, from where a longer one can go on.
#[derive(Debug)]
pub(crate) struct PackedList {
    json: Arc<String>,
    out: String,
    open: Vec<Container>,
}

/// An array or an object whose end has not been reached. The positions are in the output.
#[derive(Debug, Clone)]
struct Container {
    start: usize,
    /// Where an array's unfinished group begins on each level. Level 0 holds the elements.
    groups: Option<[usize; GROUP_LEVELS]>,
}

/// One pass over one JSON text.
struct Pass<'p> {
    packer: &'p mut Packer,
    adds_pieces: bool,
    out: &'p mut String,
}

impl Packer {
    /// A packer for a thread that has the pieces `stored`.
    pub fn new(key: PieceKey, stored: impl IntoIterator<Item = PieceId>) -> Self {
        Self { key, known: stored.into_iter().collect(), new: Vec::new() }
    }

    /// The key of the thread.
    pub fn key(&self) -> PieceKey {
        self.key
    }

    /// Whether the thread has this piece, or will once the new pieces are stored.
    pub fn has(&self, id: PieceId) -> bool {
        self.known.contains(&id)
    }

    /// Adds a piece, unless the thread has it.
    pub fn add(&mut self, piece: Piece) {
        self.add_text(piece.id, &piece.text);
    }

    fn add_text(&mut self, id: PieceId, text: &str) {
        if self.known.insert(id) {
            let is_long = text.len() > MAX_PIECE_BYTES;
            let text = if is_long { self.add_parts(text).into() } else { text.into() };
            self.new.push(Piece { id, text });
        }
    }

    /// Adds `text` in parts, and gives the references that stand for it.
    fn add_parts(&mut self, mut text: &str) -> String {
        let mut references = String::new();
        while !text.is_empty() {
            let (part, rest) = split_between_references(text, MAX_PIECE_BYTES);
            let id = self.key.id_of(part);
            self.add_text(id, part);
            id.write_reference(&mut references);
            text = rest;
        }
        references
    }

    /// Hands over the new pieces. They must be stored in this order, and no later than the texts that
    /// refer to them.
    pub fn take_new(&mut self) -> Vec<Piece> {
        std::mem::take(&mut self.new)
    }

    /// Returns `json` in its packed form.
    pub fn pack(&mut self, json: &str) -> String {
        // An object or a string is written whole before it is cut out.
        let mut out = String::with_capacity(json.len());
        Pass { packer: self, adds_pieces: true, out: &mut out }.pack(json);
        out.shrink_to_fit();
        out
    }

    /// The same for the value of a member, which may be repeated whole.
    pub(crate) fn pack_member(&mut self, json: &str) -> String {
        let mut out = String::new();
        let mut parent = vec![Container { start: 0, groups: None }];
        Pass { packer: self, adds_pieces: true, out: &mut out }.go_on(json, &mut parent);
        out
    }

    /// The same for a list of objects. What it shares with the `last` one is not packed again.
    pub(crate) fn pack_growing_list(
        &mut self,
        list: &Arc<String>,
        last: &mut Option<PackedList>,
    ) -> String {
        let Some(unclosed) = list.strip_suffix(']') else { return self.pack_member(list) };
        let (mut out, mut open, rest) =
            match last.take().filter(|last| json::added_to(&last.json, list).is_some()) {
                Some(last) => (last.out, last.open, &unclosed[last.json.len() - 1..]),
                None => (String::new(), vec![Container { start: 0, groups: None }], unclosed),
            };
        Pass { packer: self, adds_pieces: true, out: &mut out }.go_on(rest, &mut open);
        *last = Some(PackedList { json: list.clone(), out: out.clone(), open: open.clone() });
        Pass { packer: self, adds_pieces: true, out: &mut out }.go_on("]", &mut open);
        out
    }

    /// The packer that the thread would get once the new pieces are stored.
    pub(crate) fn once_stored(&self) -> Self {
        Self { key: self.key, known: self.known.clone(), new: Vec::new() }
    }

    /// The same as [`Self::pack`] for a text that is soon thrown away, and so must leave no piece behind.
    pub fn pack_with_known_pieces(&mut self, json: &str) -> String {
        let mut out = String::new();
        Pass { packer: self, adds_pieces: false, out: &mut out }.pack(json);
        out
    }

    /// Packs the long events among SSE `frames`. Returns `None` if there is none.
    pub fn pack_frames(&mut self, frames: &[u8]) -> Option<Vec<u8>> {
        if !has_long_line(frames) {
            return None;
        }
        let mut out = String::new();
        for line in str::from_utf8(frames).ok()?.split_inclusive('\n') {
            if line.len() >= MIN_FRAME_BYTES {
                Pass { packer: self, adds_pieces: true, out: &mut out }.pack(line);
            } else {
                out.push_str(line);
            }
        }
        Some(out.into_bytes())
    }

    /// The id of the piece that holds `text`, if the thread has one or `may_add` it.
    fn piece_for(&mut self, text: &str, may_add: bool) -> Option<PieceId> {
        let id = self.key.id_of(text);
        if may_add {
            self.add_text(id, text);
        }
        self.has(id).then_some(id)
    }
}

/// This looks at only a few bytes in every [`MIN_FRAME_BYTES`], since it sees every event.
fn has_long_line(mut text: &[u8]) -> bool {
    while let Some(window) = text.get(..MIN_FRAME_BYTES) {
        match memchr::memrchr(b'\n', window) {
            Some(end) => text = &text[end + 1..],
            None => return true,
        }
    }
    false
}

impl Pass<'_> {
    fn pack(&mut self, json: &str) {
        self.go_on(json, &mut Vec::new());
    }

    /// Packs `json`, which begins within the `open` containers and outside of any string.
    fn go_on(&mut self, json: &str, open: &mut Vec<Container>) {
        let mut rest = json;
        let is_structure = |byte| matches!(byte, b'"' | b'[' | b'{' | b',' | b']' | b'}');
        while let Some(at) = rest.bytes().position(is_structure) {
            let (through, after) = rest.split_at(at + 1);
            self.out.push_str(through);
            rest = after;
            let end = self.out.len();
            match through.as_bytes()[at] {
                b'"' => rest = self.string(rest),
                b'[' => open.push(Container { start: end - 1, groups: Some([end; GROUP_LEVELS]) }),
                b'{' => open.push(Container { start: end - 1, groups: None }),
                b',' => {
                    if let Some(Container { groups: Some(groups), .. }) = open.last_mut() {
                        self.end_full_groups(groups);
                    }
                }
                _ => {
                    // The outermost value is never repeated whole.
                    if let Some(closed) = open.pop().filter(|_| !open.is_empty()) {
                        self.cut_if_long(closed.start, MIN_GROUP_BYTES);
                    }
                }
            }
        }
        self.out.push_str(rest);
    }

    /// Packs the string whose content begins `text`, and returns what follows its closing quote.
    fn string<'t>(&mut self, text: &'t str) -> &'t str {
        let (content, after) = text.split_at(string_len(text));
        let start = self.out.len();
        let mut copied = 0;
        if content.len() >= MIN_VALUE_BYTES {
            for value in large_values(content, Spelling::Escaped) {
                self.out.push_str(&content[copied..value.start]);
                copied = value.start;
                if let Some(id) = self.packer.piece_for(&content[value.clone()], self.adds_pieces) {
                    id.write_reference(self.out);
                    copied = value.end;
                }
            }
        }
        self.out.push_str(&content[copied..]);
        self.cut_if_long(start, MIN_STRING_BYTES);
        let (quote, after) = after.split_at(after.len().min(1));
        self.out.push_str(quote);
        after
    }

    fn end_full_groups(&mut self, groups: &mut [usize; GROUP_LEVELS]) {
        for level in 0..GROUP_LEVELS {
            if !self.cut_if_long(groups[level], MIN_GROUP_BYTES) {
                return;
            }
            groups[..=level].fill(self.out.len());
        }
    }

    /// Replaces the output from `start` on with a reference, if it is long enough. Says whether it
    /// is.
    fn cut_if_long(&mut self, start: usize, min_bytes: usize) -> bool {
        if self.out.len() - start < min_bytes {
            return false;
        }
        if let Some(id) = self.packer.piece_for(&self.out[start..], self.adds_pieces) {
            self.out.truncate(start);
            id.write_reference(self.out);
        }
        true
    }
}

/// The number of bytes before the quote that ends the string whose content begins `text`.
fn string_len(text: &str) -> usize {
    let bytes = text.as_bytes();
    let is_escaped = |&quote: &usize| {
        bytes[..quote].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
    };
    memchr::memchr_iter(b'"', bytes).find(|quote| !is_escaped(quote)).unwrap_or(text.len())
}
