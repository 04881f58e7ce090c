//! Which of the waiting writes go into the next commit.
//!
//! Each tenant has a queue, and a commit takes from these queues in rotation until it is full. So a
//! tenant that floods the hub delays the others by one commit at most.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use runbus_protocol::TreeChange;
use runbus_store::{Append, Write};

/// A commit takes nothing further once it holds this much, which is a few milliseconds of writing.
const COMMIT_BYTES: usize = 1 << 20;
/// About what a run's or a thread's record, or a finding, weighs when it is stored.
pub(crate) const RECORD_BYTES: usize = 256;

pub(super) struct Backlog<T> {
    by_tenant: IndexMap<Arc<str>, VecDeque<T>>,
}

impl<T> Backlog<T> {
    pub fn new() -> Self {
        Self { by_tenant: IndexMap::new() }
    }

    pub fn push(&mut self, tenant: Arc<str>, entry: T) {
        self.by_tenant.entry(tenant).or_default().push_back(entry);
    }

    pub fn is_empty(&self) -> bool {
        self.by_tenant.is_empty()
    }

    /// Passes the entries of one commit to `add`, which gives each one's size.
    pub fn fill_commit(&mut self, mut add: impl FnMut(T) -> usize) {
        let mut bytes = 0;
        while bytes < COMMIT_BYTES && !self.is_empty() {
            self.by_tenant.retain(|_, queue| {
                bytes += queue.pop_front().map_or(0, &mut add);
                !queue.is_empty()
            });
        }
    }
}

/// About how many bytes `write` adds to a commit.
pub(super) fn size_of_write(write: &Write) -> usize {
    let content = match write {
        Write::CreateRun(run) => run.bytes(),
        Write::ChangeTree(_, change) => change.bytes(),
        Write::ConvertThread(converted) => converted.changes.iter().map(TreeChange::bytes).sum(),
        Write::Index(entries) => {
            entries.iter().flat_map(|entry| &entry.terms).map(String::len).sum()
        }
        Write::Compact(compactions) => compactions
            .iter()
            .flat_map(|step| &step.segment)
            .map(|segment| segment.data.len())
            .sum(),
        Write::Append(append) => size_of_append(append),
        Write::Setting { value, .. } => value.as_ref().map_or(0, String::len),
        Write::ChangeThread(..)
        | Write::DeleteThread(..)
        | Write::ReleaseThread(_)
        | Write::ForgetNotice(_) => 0,
    };
    RECORD_BYTES + content
}

pub(super) fn size_of_append(append: &Append) -> usize {
    let mut bytes = append.batch.frames.bytes().len();
    if let Some(changes) = &append.changes {
        bytes += changes.attachments.iter().map(|(_, json)| json.len()).sum::<usize>();
        bytes += changes.tree.iter().map(TreeChange::bytes).sum::<usize>();
        bytes += changes.findings.len() * RECORD_BYTES;
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_its_order_and_delays_no_other_tenant() {
        let mut backlog = Backlog::new();
        for number in 0..5 {
            backlog.push("flood".into(), (number, COMMIT_BYTES / 2));
        }
        backlog.push("quiet".into(), (100, 1));
        let mut commits = Vec::new();
        while !backlog.is_empty() {
            let mut commit = Vec::new();
            backlog.fill_commit(|(number, bytes)| {
                commit.push(number);
                bytes
            });
            commits.push(commit);
        }
        assert_eq!(commits, [vec![0, 100, 1], vec![2, 3], vec![4]]);
    }
}
