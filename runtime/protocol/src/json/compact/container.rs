//! The members of an array or an object, each as one line of canonical text.
//!
//! An array's line is a value, and an object's is `"key":value`. A large value is kept as a node of
//! its own, and its line has `#` and that node's number in its place. A member is named by its
//! *position*, which is the number of its line.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use json_patch::jsonptr::Token;
use slab::Slab;

use super::lines::Lines;
use super::{Node, block_bytes};
use crate::json::scan::{Extent, quoted_len};
use crate::json::{quote, unquote};

/// A value of up to this many bytes stays in its line. A container takes about as much again.
pub(super) const SMALL_BYTES: usize = 256;
/// An object with more members than this gets an index, and is not searched line by line.
const UNINDEXED_MEMBERS: usize = 32;

#[derive(Debug, Clone, Default)]
pub(crate) struct Container {
    is_object: bool,
    lines: Lines,
    large: Slab<Node>,
    index: Option<Box<Index>>,
    /// The length of the members' JSON, with a comma after each.
    member_bytes: usize,
    /// The memory that the nodes in `large` hold.
    large_heap: usize,
    /// No member nests deeper than this. Removing a member does not lower it.
    member_depth: usize,
}

/// The positions of an object's members by key. So that those stay valid, a member that is removed
/// leaves an empty line.
#[derive(Debug, Clone)]
struct Index {
    hasher: RandomState,
    positions: HashTable<u32>,
}

impl Container {
    pub fn array() -> Self {
        Self::default()
    }

    pub fn object() -> Self {
        Self { is_object: true, ..Self::default() }
    }

    /// Reads the array or object with which the canonical `text` begins, and returns what follows
    /// it too. The large values in it are opened in the same pass.
    pub(super) fn read(text: &str) -> (Self, &str) {
        let mut container = Self { is_object: text.starts_with('{'), ..Self::default() };
        let mut rest = &text[1..];
        while !rest.starts_with([']', '}']) {
            let (label, value) = container.split(rest.strip_prefix(',').unwrap_or(rest));
            let line_end = match Extent::of(value, SMALL_BYTES) {
                Some(Extent { bytes, depth }) if bytes <= SMALL_BYTES => {
                    rest = &value[bytes..];
                    container.count_value(bytes, depth);
                    Cow::Borrowed(&value[..bytes])
                }
                Some(long_string) => {
                    rest = &value[long_string.bytes..];
                    let mut string = Node::from_canonical(value[..long_string.bytes].to_owned());
                    Cow::Owned(container.hold(&mut string).into_owned())
                }
                None => {
                    let (inner, after) = Self::read(value);
                    rest = after;
                    Cow::Owned(container.hold(&mut inner.into()).into_owned())
                }
            };
            container.member_bytes += label.len() + 1;
            container.lines.push(label, &line_end);
        }
        container.lines.shrink();
        container.large.shrink_to_fit();
        container.build_index();
        (container, &rest[1..])
    }

    pub fn is_object(&self) -> bool {
        self.is_object
    }

    /// The position after the last member. For an array, that is its length.
    pub fn end(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.member_bytes == 0
    }

    /// The length of the container's JSON.
    pub fn bytes(&self) -> usize {
        self.member_bytes.max(1) + 1
    }

    pub(super) fn depth_bound(&self) -> usize {
        self.member_depth + 1
    }

    pub(super) fn heap_bytes(&self) -> usize {
        // A hash table has a byte beside each slot, and keeps an eighth of its slots free.
        let index = |index: &Index| 64 + index.positions.capacity() * 6;
        self.lines.heap_bytes()
            + block_bytes(self.large.capacity() * (size_of::<Node>() + size_of::<usize>()))
            + self.large_heap
            + self.index.as_deref().map_or(0, index)
    }

    /// The position of the member that a step of a JSON Pointer names.
    pub fn position(&self, token: &Token<'_>) -> Option<usize> {
        if self.is_object {
            self.find(&token.decoded())
        } else {
            token.to_index().ok()?.for_len(self.end()).ok()
        }
    }

    /// The position of an object's member.
    pub fn find(&self, key: &str) -> Option<usize> {
        self.find_label(&label_of(key)).filter(|_| self.is_object)
    }

    /// The value of an object's member.
    pub fn get(&self, key: &str) -> Option<Node> {
        self.find(key).map(|at| self.value(at))
    }

    pub fn value(&self, at: usize) -> Node {
        self.node_of(self.split(self.lines.get(at)).1)
    }

    /// Each member's key and value, in order. The keys of an array are empty.
    pub fn members(&self) -> impl Iterator<Item = (Cow<'_, str>, Node)> {
        self.lines.iter().filter(|line| !line.is_empty()).map(|line| {
            let (label, value) = self.split(line);
            (unquote(label.trim_end_matches(':')).unwrap_or_default(), self.node_of(value))
        })
    }

    /// Lets `change` edit or replace the value at a position.
    pub fn update<T>(&mut self, at: usize, change: impl FnOnce(&mut Node) -> T) -> T {
        let (label_bytes, mut value) = self.release(at);
        let result = change(&mut value);
        let line_end = self.hold(&mut value);
        self.lines.replace_end(at, label_bytes, &line_end);
        result
    }

    /// Lets `change` edit each value that `is_wanted`.
    pub fn update_where(
        &mut self,
        is_wanted: impl Fn(&Node) -> bool,
        mut change: impl FnMut(&mut Node),
    ) {
        let lines = self.lines.iter().enumerate().filter(|(_, line)| !line.is_empty());
        let wanted = lines.filter(|(_, line)| is_wanted(&self.node_of(self.split(line).1)));
        for at in wanted.map(|(at, _)| at).collect::<Vec<_>>() {
            self.update(at, &mut change);
        }
    }

    /// Sets an object's member, and returns the value that it had.
    pub fn set(&mut self, key: &str, value: Node) -> Option<Node> {
        match self.find(key) {
            Some(at) => Some(self.update(at, |old| std::mem::replace(old, value))),
            None => {
                self.insert(self.end(), key, value);
                None
            }
        }
    }

    /// Adds a member at a position. An array ignores `key`, and an object must not have it yet. In
    /// an indexed object the member goes last, unless another has been removed from that position.
    pub fn insert(&mut self, at: usize, key: &str, mut value: Node) {
        let label = if self.is_object { label_of(key) } else { String::new() };
        self.member_bytes += label.len() + 1;
        let line_end = self.hold(&mut value);
        let Some(index) = &mut self.index else {
            self.lines.insert(at.min(self.lines.len()), &label, &line_end);
            return self.build_index();
        };
        let lines = &mut self.lines;
        if at < lines.len() && lines.get(at).is_empty() {
            lines.replace_end(at, 0, &[&*label, &line_end].concat());
            index.add(&label, at, lines);
        } else {
            lines.push(&label, &line_end);
            index.add(&label, lines.len() - 1, lines);
        }
    }

    pub fn remove(&mut self, at: usize) -> Node {
        let (label_bytes, value) = self.release(at);
        self.member_bytes -= label_bytes + 1;
        let Some(index) = &mut self.index else {
            self.lines.remove(at);
            return value;
        };
        index.remove(&self.lines.get(at)[..label_bytes], at);
        self.lines.replace_end(at, 0, "");
        if index.positions.len() < self.lines.len() / 2 {
            self.drop_empty_lines();
        }
        value
    }

    pub(super) fn write(&self, out: &mut String) {
        out.push(if self.is_object { '{' } else { '[' });
        for (nth, line) in self.lines.iter().filter(|line| !line.is_empty()).enumerate() {
            if nth > 0 {
                out.push(',');
            }
            let (label, value) = self.split(line);
            out.push_str(label);
            match large_number(value) {
                Some(number) => self.large[number].write(out),
                None => out.push_str(value),
            }
        }
        out.push(if self.is_object { '}' } else { ']' });
    }

    /// Splits a member into its *label*, which is its key with the colon, and the rest.
    fn split<'m>(&self, member: &'m str) -> (&'m str, &'m str) {
        member.split_at(if self.is_object { quoted_len(member) + 1 } else { 0 })
    }

    fn node_of(&self, line_end: &str) -> Node {
        match large_number(line_end) {
            Some(number) => self.large[number].clone(),
            None => Node::from_canonical(line_end.to_owned()),
        }
    }

    /// Counts `value` as a member's, and returns what its line is to end with. A large value is
    /// shared with the container, so the caller should drop it.
    fn hold<'v>(&mut self, value: &'v mut Node) -> Cow<'v, str> {
        self.count_value(value.bytes(), value.depth_bound());
        if value.bytes() <= SMALL_BYTES {
            return value.text();
        }
        value.settle();
        self.large_heap += value.heap_bytes();
        format!("#{}", self.large.insert(value.clone())).into()
    }

    fn count_value(&mut self, bytes: usize, depth: usize) {
        self.member_bytes += bytes;
        self.member_depth = self.member_depth.max(depth);
    }

    /// Reverses [`Self::hold`], and returns the length of the line's label with the value. The
    /// caller must then rewrite or remove the line.
    fn release(&mut self, at: usize) -> (usize, Node) {
        let (label, line_end) = self.split(self.lines.get(at));
        let value = match large_number(line_end) {
            Some(number) => {
                let value = self.large.remove(number);
                self.large_heap -= value.heap_bytes();
                value
            }
            None => Node::from_canonical(line_end.to_owned()),
        };
        self.member_bytes -= value.bytes();
        (label.len(), value)
    }

    fn find_label(&self, label: &str) -> Option<usize> {
        let Some(Index { hasher, positions }) = self.index.as_deref() else {
            return self.lines.iter().position(|line| line.starts_with(label));
        };
        let has_label = |&at: &u32| self.lines.get(at as usize).starts_with(label);
        positions.find(hasher.hash_one(label), has_label).map(|&at| at as usize)
    }

    /// Indexes an object that has no empty lines, if it is long enough.
    fn build_index(&mut self) {
        self.index = (self.is_object && self.end() > UNINDEXED_MEMBERS).then(|| {
            let positions = HashTable::with_capacity(self.end());
            let mut index = Index { hasher: RandomState::default(), positions };
            for (at, line) in self.lines.iter().enumerate() {
                index.add(self.split(line).0, at, &self.lines);
            }
            Box::new(index)
        });
    }

    fn drop_empty_lines(&mut self) {
        let old = std::mem::take(&mut self.lines);
        for line in old.iter().filter(|line| !line.is_empty()) {
            self.lines.push(line, "");
        }
        self.build_index();
    }
}

impl Index {
    fn add(&mut self, label: &str, at: usize, lines: &Lines) {
        let hash_at = |&at: &u32| {
            let line = lines.get(at as usize);
            self.hasher.hash_one(&line[..=quoted_len(line)])
        };
        self.positions.insert_unique(self.hasher.hash_one(label), at as u32, hash_at);
    }

    fn remove(&mut self, label: &str, at: usize) {
        let hash = self.hasher.hash_one(label);
        if let Ok(entry) = self.positions.find_entry(hash, |&held| held as usize == at) {
            entry.remove();
        }
    }
}

impl<K: AsRef<str>> FromIterator<(K, Node)> for Container {
    fn from_iter<I: IntoIterator<Item = (K, Node)>>(members: I) -> Self {
        let mut object = Self::object();
        for (key, value) in members {
            object.set(key.as_ref(), value);
        }
        object
    }
}

fn label_of(key: &str) -> String {
    quote(key) + ":"
}

fn large_number(line_end: &str) -> Option<usize> {
    line_end.strip_prefix('#')?.parse().ok()
}
