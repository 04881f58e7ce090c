//! What stderr shows while a round is under way.

use std::convert::Infallible;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use runbus_load::{Output, checked_events};

use crate::commands::terminal::aside;

/// How often the line is drawn again on a terminal, and how often a log gets another line.
const REDRAW_INTERVAL: Duration = Duration::from_millis(500);
const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub struct Stderr;

impl Output for Stderr {
    async fn show_round(&self, title: &str) -> Infallible {
        let started = Instant::now();
        let line = || {
            format!(
                "{title}: {} s, {} events checked",
                started.elapsed().as_secs(),
                checked_events()
            )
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

    fn warn(&self, problem: &str) {
        aside(&format!("runbus: {problem}\n"));
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
