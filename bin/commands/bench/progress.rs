//! What stderr shows while a round is under way.

use std::convert::Infallible;
use std::fmt::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use runbus_load::{Output, checked_events};

use crate::commands::terminal::aside;

/// How often the line is drawn again on a terminal, and how often a log gets another line.
const REDRAW_INTERVAL: Duration = Duration::from_millis(500);
const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub struct Stderr;

impl Output for Stderr {
    async fn show_round(&self, title: &str) -> Infallible {
        let style =
            ProgressStyle::with_template("{prefix}: {status}").expect("the template is valid");
        let style = style.with_key("status", |state: &ProgressState, out: &mut dyn Write| {
            let _ = out.write_str(&status(state.elapsed()));
        });
        let line = ProgressBar::no_length()
            .with_style(style)
            .with_prefix(title.to_owned())
            .with_finish(ProgressFinish::Abandon);
        // The line is hidden when stderr is not a terminal.
        if line.is_hidden() {
            aside(&format!("{title}\n"));
            loop {
                tokio::time::sleep(LOG_INTERVAL).await;
                aside(&format!("{title}: {}\n", status(line.elapsed())));
            }
        }
        loop {
            line.tick();
            tokio::time::sleep(REDRAW_INTERVAL).await;
        }
    }

    fn warn(&self, problem: &str) {
        aside(&format!("runbus: {problem}\n"));
    }
}

fn status(elapsed: Duration) -> String {
    format!("{} s, {} events checked", elapsed.as_secs(), checked_events())
}
