//! How much goes into one commit.
//!
//! Large commits are the fastest way to write much, and every tenant waits for the one that is under
//! way. So while several tenants are writing, a commit takes only about as much as can be written in
//! the time that the smallest commit takes. That is little on a fast disk, and much over a network.

use std::sync::Arc;
use std::time::Duration;

/// A commit takes nothing further once it holds this much, which is a few milliseconds of writing.
pub(super) const MAX_COMMIT_BYTES: usize = 1 << 20;
/// No commit is held to less than this. Large writes are divided into parts of this size.
pub(crate) const MIN_COMMIT_BYTES: usize = 32 << 10;
/// About what either store writes in a microsecond, beyond what every commit costs.
const BYTES_PER_MICROSECOND: usize = 48;
/// Tenants count as writing together for this many commits after two have followed each other.
const SHARED_COMMITS: u32 = 4096;

#[derive(Default)]
pub(super) struct CommitSize {
    last_tenant: Option<Arc<str>>,
    shared_commits_left: u32,
    /// About the shortest time that a small commit has taken of late.
    small_commit_time: Duration,
}

impl CommitSize {
    pub fn bytes(&self) -> usize {
        if self.shared_commits_left == 0 { MAX_COMMIT_BYTES } else { self.shared_bytes() }
    }

    /// The size while several tenants are writing.
    pub fn shared_bytes(&self) -> usize {
        let bytes = self.small_commit_time.as_micros() as usize * BYTES_PER_MICROSECOND;
        bytes.clamp(MIN_COMMIT_BYTES, MAX_COMMIT_BYTES)
    }

    pub fn note_write(&mut self, tenant: &Arc<str>) {
        // The hub's own writes have a tenant with no name, and nobody waits for them.
        if !tenant.is_empty()
            && self.last_tenant.as_ref() != Some(tenant)
            && self.last_tenant.replace(tenant.clone()).is_some()
        {
            self.shared_commits_left = SHARED_COMMITS;
        }
    }

    pub fn note_commit(&mut self, bytes: usize, time: Duration) {
        self.shared_commits_left = self.shared_commits_left.saturating_sub(1);
        if bytes == 0 || bytes > MIN_COMMIT_BYTES / 4 {
            return;
        }
        // The time falls at once and rises slowly, since a busy machine makes many commits late.
        self.small_commit_time = match self.small_commit_time {
            Duration::ZERO => time,
            before => time.min(before + before / 256),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared_by(tenants: [&str; 2]) -> CommitSize {
        let mut size = CommitSize::default();
        for tenant in tenants {
            size.note_write(&tenant.into());
        }
        size
    }

    #[test]
    fn commits_are_small_only_while_several_tenants_write() {
        assert_eq!(shared_by(["", "alone"]).bytes(), MAX_COMMIT_BYTES);
        let mut size = shared_by(["one", "other"]);
        assert_eq!(size.bytes(), MIN_COMMIT_BYTES);
        for _ in 0..SHARED_COMMITS {
            size.note_commit(0, Duration::ZERO);
        }
        assert_eq!(size.bytes(), MAX_COMMIT_BYTES);
    }

    #[test]
    fn a_slow_store_gets_larger_commits_and_one_late_or_large_commit_changes_little() {
        let mut size = shared_by(["one", "other"]);
        size.note_commit(100, Duration::from_millis(5));
        assert_eq!(size.bytes(), 240_000);
        size.note_commit(100, Duration::from_secs(5));
        size.note_commit(MAX_COMMIT_BYTES, Duration::from_secs(5));
        assert!((240_000..242_000).contains(&size.bytes()));
        size.note_commit(100, Duration::from_micros(300));
        assert_eq!(size.bytes(), MIN_COMMIT_BYTES);
    }
}
