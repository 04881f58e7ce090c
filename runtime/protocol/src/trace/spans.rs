//! The spans of a run so far: finding them, opening and closing them, and which have changed.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Span, SpanKind, SpanStatus};

/// A run's later spans are left out.
const MAX_SPANS: usize = 100_000;
/// Ids and names are cut to this length.
const MAX_TEXT_BYTES: usize = 256;

/// An event's place in its run.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Moment {
    pub seq: u64,
    pub time: i64,
}

/// What tells a span from the others that are open.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    kind: SpanKind,
    /// The subagent of a step, or the server of an MCP request. Each of those has ids of its own.
    scope: String,
    id: String,
}

#[derive(Debug, Default)]
pub(super) struct Spans {
    all: Vec<Span>,
    newest: HashMap<Key, usize>,
    open: BTreeSet<usize>,
    changed: BTreeSet<usize>,
    text_bytes: usize,
}

impl Key {
    pub fn new(kind: SpanKind, id: &str) -> Self {
        Self::within("", kind, id)
    }

    pub fn within(scope: &str, kind: SpanKind, id: &str) -> Self {
        Self { kind, scope: shortened(scope), id: shortened(id) }
    }
}

impl Spans {
    pub fn get(&self, index: usize) -> &Span {
        &self.all[index]
    }

    pub fn edit(&mut self, index: usize) -> &mut Span {
        self.changed.insert(index);
        &mut self.all[index]
    }

    /// The index of the newest span that has this key.
    pub fn find(&self, key: &Key) -> Option<usize> {
        self.newest.get(key).copied()
    }

    pub fn find_open(&self, key: &Key) -> Option<usize> {
        self.find(key).filter(|index| self.open.contains(index))
    }

    pub fn all_open(&self) -> Vec<usize> {
        self.open.iter().copied().collect()
    }

    pub fn is_full(&self) -> bool {
        self.all.len() == MAX_SPANS
    }

    /// Returns the new span's index, unless there is no room for it.
    pub fn open(
        &mut self,
        key: Key,
        name: &str,
        parent: Option<usize>,
        at: Moment,
    ) -> Option<usize> {
        if self.is_full() {
            self.newest.remove(&key);
            return None;
        }
        let index = self.all.len();
        let name = shortened(name);
        self.text_bytes += key.scope.len() + 2 * key.id.len() + name.len();
        self.all.push(Span {
            index,
            parent,
            kind: key.kind,
            id: key.id.clone(),
            name,
            status: SpanStatus::Running,
            start: at.time,
            end: None,
            arguments_end: None,
            first_seq: at.seq,
            last_seq: None,
        });
        self.newest.insert(key, index);
        self.open.insert(index);
        self.changed.insert(index);
        Some(index)
    }

    /// A span that has failed stays so.
    pub fn close(&mut self, index: usize, status: SpanStatus, at: Moment) {
        self.open.remove(&index);
        let span = self.edit(index);
        span.end = Some(at.time.max(span.start));
        span.last_seq = Some(at.seq);
        if span.status != SpanStatus::Failed {
            span.status = status;
        }
    }

    pub fn take_changed(&mut self) -> Vec<Span> {
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(|index| self.all[index].clone()).collect()
    }

    pub fn held_bytes(&self) -> usize {
        self.all.capacity() * (size_of::<Span>() + 2 * size_of::<Key>()) + self.text_bytes
    }
}

pub(super) fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}
