//! What stderr shows while a round is under way.

use std::convert::Infallible;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::commands::terminal::aside;

/// How often the line is written again on a terminal, and how often a log gets another.
const REDRAW_INTERVAL: Duration = Duration::from_millis(500);
const LOG_INTERVAL: Duration = Duration::from_secs(30);

static CHECKED: AtomicUsize = AtomicUsize::new(0);

/// Counts events that have been checked.
pub fn count(events: usize) {
    CHECKED.fetch_add(events, Ordering::Relaxed);
}

/// Shows how the round called `title` is getting on, until it is dropped.
pub async fn show(title: &str) -> Infallible {
    CHECKED.store(0, Ordering::Relaxed);
    let started = Instant::now();
    let line = || {
        let (seconds, checked) = (started.elapsed().as_secs(), CHECKED.load(Ordering::Relaxed));
        format!("{title}: {seconds} s, {checked} events checked")
    };
    if !std::io::stderr().is_terminal() {
        aside(&format!("{title}\n"));
        loop {
            tokio::time::sleep(LOG_INTERVAL).await;
            aside(&format!("{}\n", line()));
        }
    }
    let _last = OnDrop(|| aside(&format!("\r{}\n", line())));
    loop {
        aside(&format!("\r{}", line()));
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
