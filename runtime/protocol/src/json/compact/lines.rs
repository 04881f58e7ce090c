//! A list of texts that have no line breaks. Neighbours share one allocation, so that a line of two
//! bytes does not cost forty.

use std::ops::Range;

use super::block_bytes;

/// A group takes no further line at its end once it has this many lines or bytes. Finding or
/// changing a line goes through its whole group.
const GROUP_LINES: usize = 32;
const GROUP_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Lines {
    /// No group is empty.
    groups: Vec<Group>,
    len: usize,
    /// The memory that the groups' texts take.
    text_heap: usize,
}

#[derive(Debug, Clone)]
struct Group {
    /// The position of the group's first line in the whole list.
    first: usize,
    /// Each line ends with a line break.
    text: String,
}

impl Lines {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn heap_bytes(&self) -> usize {
        block_bytes(self.groups.capacity() * size_of::<Group>()) + self.text_heap
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().flat_map(|group| group.text.split_terminator('\n'))
    }

    pub fn get(&self, at: usize) -> &str {
        let (group, line) = self.locate(at);
        &self.groups[group].text[line]
    }

    /// Replaces all of a line but its first `kept` bytes.
    pub fn replace_end(&mut self, at: usize, kept: usize, end: &str) {
        let (group, line) = self.locate(at);
        self.splice(group, line.start + kept..line.end, end);
    }

    /// Adds the line that consists of `start` and `end`.
    pub fn push(&mut self, start: &str, end: &str) {
        let length = start.len() + end.len() + 1;
        let has_room = |last: &Group| {
            self.len - last.first < GROUP_LINES && last.text.len() + length <= GROUP_BYTES
        };
        if !self.groups.last().is_some_and(has_room) {
            self.begin_group();
        }
        self.change_text(self.groups.len() - 1, |text| {
            text.reserve(length.max(64_usize.saturating_sub(text.len())));
            text.extend([start, end, "\n"]);
        });
        self.len += 1;
    }

    /// Puts the line that consists of `start` and `end` before the one that is now at `at`.
    pub fn insert(&mut self, at: usize, start: &str, end: &str) {
        if at == self.len {
            return self.push(start, end);
        }
        let (group, next) = self.locate(at);
        self.splice(group, next.start..next.start, &[start, end, "\n"].concat());
        self.len += 1;
        for later in &mut self.groups[group + 1..] {
            later.first += 1;
        }
        let end = self.groups.get(group + 1).map_or(self.len, |next| next.first);
        if end - self.groups[group].first >= 2 * GROUP_LINES {
            self.split_before(end - GROUP_LINES);
        }
    }

    pub fn remove(&mut self, at: usize) {
        let (group, line) = self.locate(at);
        self.splice(group, line.start..line.end + 1, "");
        self.len -= 1;
        for later in &mut self.groups[group + 1..] {
            later.first -= 1;
        }
        if self.groups[group].text.is_empty() {
            self.text_heap -= block_bytes(self.groups.remove(group).text.capacity());
        }
    }

    /// Gives back the room that was kept for further lines.
    pub fn shrink(&mut self) {
        self.shrink_last_group();
        self.groups.shrink_to_fit();
    }

    /// Returns the index of a line's group, and the line's place in that group's text.
    fn locate(&self, at: usize) -> (usize, Range<usize>) {
        let index = self.groups.partition_point(|group| group.first <= at) - 1;
        let Group { first, text } = &self.groups[index];
        let mut line = 0..0;
        let mut next = 0;
        for end in memchr::memchr_iter(b'\n', text.as_bytes()).take(at - first + 1) {
            line = next..end;
            next = end + 1;
        }
        (index, line)
    }

    fn splice(&mut self, group: usize, old: Range<usize>, new: &str) {
        self.change_text(group, |text| {
            text.reserve_exact(new.len().saturating_sub(old.len()));
            text.replace_range(old, new);
            if text.capacity() > 2 * text.len() + 64 {
                text.shrink_to_fit();
            }
        });
    }

    fn begin_group(&mut self) {
        self.shrink_last_group();
        // Most lists have only one group, so the first gets no spare capacity.
        if self.groups.is_empty() {
            self.groups.reserve_exact(1);
        }
        self.groups.push(Group { first: self.len, text: String::new() });
    }

    fn shrink_last_group(&mut self) {
        if let Some(last) = self.groups.len().checked_sub(1) {
            self.change_text(last, String::shrink_to_fit);
        }
    }

    fn split_before(&mut self, at: usize) {
        let (group, line) = self.locate(at);
        let text = self.groups[group].text.split_off(line.start);
        self.text_heap += block_bytes(text.capacity());
        self.change_text(group, String::shrink_to_fit);
        self.groups.insert(group + 1, Group { first: at, text });
    }

    fn change_text(&mut self, group: usize, change: impl FnOnce(&mut String)) {
        let text = &mut self.groups[group].text;
        self.text_heap -= block_bytes(text.capacity());
        change(text);
        self.text_heap += block_bytes(text.capacity());
    }
}

impl Clone for Lines {
    /// The copies of the texts have no spare capacity, so their memory is counted anew.
    fn clone(&self) -> Self {
        let groups = self.groups.clone();
        let text_heap = groups.iter().map(|group| block_bytes(group.text.capacity())).sum();
        Self { groups, len: self.len, text_heap }
    }
}
