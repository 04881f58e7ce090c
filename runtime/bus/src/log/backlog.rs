//! Which of the waiting writes go into the next commit.
//!
//! Each tenant has a queue, and a commit takes from these queues in rotation until it is full. A
//! write that would fill a commit by itself gets one of its own, and the small writes that have come
//! meanwhile go before the next such. So a tenant that floods the hub delays the others by one
//! commit at most.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use runbus_protocol::TreeChange;
use runbus_store::{Changes, Write};

/// About the bytes that take as long to write as one term of the search index.
pub(crate) const TERM_BYTES: usize = 128;
/// About what a run's or a thread's record, or a finding, weighs when it is stored.
pub(crate) const RECORD_BYTES: usize = 256;

pub(super) trait Weighed {
    /// About how many bytes this adds to a commit.
    fn bytes(&self) -> usize;
}

pub(super) struct Backlog<T> {
    /// No queue is empty. The first is the next to have its turn.
    by_tenant: IndexMap<Arc<str>, VecDeque<T>>,
    /// Whether the last commit has passed over a large write.
    is_large_due: bool,
}

impl<T: Weighed> Backlog<T> {
    pub fn new() -> Self {
        Self { by_tenant: IndexMap::new(), is_large_due: false }
    }

    pub fn push(&mut self, tenant: Arc<str>, entry: T) {
        self.by_tenant.entry(tenant).or_default().push_back(entry);
    }

    pub fn is_empty(&self) -> bool {
        self.by_tenant.is_empty()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.by_tenant.drain(..).flat_map(|(_, queue)| queue)
    }

    /// Passes the entries of one commit to `add`. The commit is `full` at that many bytes.
    pub fn fill_commit(&mut self, full: usize, mut add: impl FnMut(T)) {
        if std::mem::take(&mut self.is_large_due) && self.take_large(full, &mut add) {
            return;
        }
        if !self.take_small(full, &mut add) {
            self.is_large_due = false;
            self.take_large(full, &mut add);
        }
    }

    /// Takes one large entry, of the tenant whose turn it is, and says whether there was any.
    fn take_large(&mut self, full: usize, add: &mut impl FnMut(T)) -> bool {
        let is_large = |queue: &VecDeque<T>| queue[0].bytes() >= full;
        let Some(turn) = self.by_tenant.values().position(is_large) else { return false };
        if let Some((tenant, mut queue)) = self.by_tenant.shift_remove_index(turn) {
            queue.pop_front().into_iter().for_each(add);
            if !queue.is_empty() {
                self.by_tenant.insert(tenant, queue);
            }
        }
        true
    }

    /// Takes small entries in rotation until the commit is full, and says whether there were any.
    fn take_small(&mut self, full: usize, add: &mut impl FnMut(T)) -> bool {
        let mut bytes = 0;
        let mut taken = 0;
        loop {
            let taken_before = taken;
            self.by_tenant.retain(|_, queue| {
                let size = queue[0].bytes();
                if size < full {
                    queue.pop_front().into_iter().for_each(&mut *add);
                    bytes += size;
                    taken += 1;
                } else {
                    self.is_large_due = true;
                }
                !queue.is_empty()
            });
            if bytes >= full || taken == taken_before {
                return taken > 0;
            }
        }
    }
}

/// About how many bytes `write` adds to a commit.
pub(super) fn size_of_write(write: &Write) -> usize {
    let content = match write {
        Write::KeepAgentThreads(_, threads) => threads.len() * RECORD_BYTES,
        Write::EraseUser(erasure) => erasure.agent_threads.len() * RECORD_BYTES,
        Write::CreateRun(run) => run.bytes(),
        Write::ChangeTree(_, change) => change.bytes(),
        Write::ConvertThread(converted) => converted.changes.iter().map(TreeChange::bytes).sum(),
        Write::Index(entries) => {
            entries.iter().map(|entry| (1 + entry.terms.len()) * TERM_BYTES).sum()
        }
        Write::Compact(compactions) => compactions
            .iter()
            .flat_map(|step| &step.segment)
            .map(|segment| segment.data.len())
            .sum(),
        Write::Append(append) => {
            append.batch.frames.bytes().len() + append.changes.as_deref().map_or(0, size_of_changes)
        }
        Write::Setting { value, .. } => value.as_ref().map_or(0, String::len),
        Write::ChangeThread(..)
        | Write::DeleteThread(..)
        | Write::ReleaseThread(_)
        | Write::ForgetNotice(_)
        | Write::Scrub => 0,
    };
    RECORD_BYTES + content
}

pub(super) fn size_of_changes(changes: &Changes) -> usize {
    let attachments: usize = changes.attachments.iter().map(|(_, json)| json.len()).sum();
    let tree: usize = changes.tree.iter().map(TreeChange::bytes).sum();
    attachments + tree + changes.findings.len() * RECORD_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: usize = 1000;

    /// A number that names the entry, and its size.
    impl Weighed for (u32, usize) {
        fn bytes(&self) -> usize {
            self.1
        }
    }

    fn next_commit(backlog: &mut Backlog<(u32, usize)>) -> Vec<u32> {
        let mut commit = Vec::new();
        backlog.fill_commit(FULL, |(number, _)| commit.push(number));
        commit
    }

    #[test]
    fn a_flood_keeps_its_order_and_delays_no_other_tenant() {
        let mut backlog = Backlog::new();
        for number in 0..5 {
            backlog.push("flood".into(), (number, FULL / 2));
        }
        backlog.push("quiet".into(), (100, 1));
        let commits = [(); 3].map(|()| next_commit(&mut backlog));
        assert_eq!(commits, [vec![0, 100, 1], vec![2, 3], vec![4]]);
        assert!(backlog.is_empty());
    }

    #[test]
    fn large_writes_go_alone_and_take_turns_with_each_other_and_with_small_ones() {
        let mut backlog = Backlog::new();
        for (tenant, number) in [("a", 1), ("a", 2), ("b", 3)] {
            backlog.push(tenant.into(), (number, 20 * FULL));
        }
        let mut commits = Vec::new();
        for number in 100..106 {
            backlog.push("quiet".into(), (number, 1));
            commits.push(next_commit(&mut backlog));
        }
        assert_eq!(commits, [vec![100], vec![1], vec![101, 102], vec![3], vec![103, 104], vec![2]]);
    }
}
