//! How far the current round has come.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A process runs one round at a time, so every viewer can count here and needs no handle.
static CHECKED: AtomicUsize = AtomicUsize::new(0);

/// Where the load tester prints while it works.
pub trait Output {
    /// Shows the progress of the round called `title`. The future is dropped when the round ends.
    fn show_round(&self, title: &str) -> impl Future<Output = Infallible>;

    /// Reports a problem that does not spoil the figures.
    fn warn(&self, problem: &str);
}

/// The number of events that the current round has checked so far.
pub fn checked_events() -> usize {
    CHECKED.load(Ordering::Relaxed)
}

pub(crate) fn count(events: usize) {
    CHECKED.fetch_add(events, Ordering::Relaxed);
}

pub(crate) fn reset() {
    CHECKED.store(0, Ordering::Relaxed);
}
