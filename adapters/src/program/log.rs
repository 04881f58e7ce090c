//! A program's output in the hub's log, at a bounded rate.
//!
//! Writing the log blocks the OS thread, which other runs share. So what passes the budget is read,
//! counted and left out, except for the last few lines, which tend to say why a program failed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::secrets::{MAX_LOGGED_BYTES, Secrets};

const PERIOD: Duration = Duration::from_secs(10);
/// The budget of one pipe in each period, which is about a thousand lines.
const PIPE_BYTES: usize = 256 << 10;
/// The budget of all processes of one program in each period.
const PROGRAM_BYTES: usize = 8 * PIPE_BYTES;
/// What the log adds to a line: the time, the level and the run.
const LINE_OVERHEAD: usize = 128;
/// What is read of one line. It is more than is logged, so that no secret is cut before it is
/// masked.
const MAX_LINE_BYTES: usize = 64 << 10;
const LAST_LINES: usize = 20;
/// A flood is read at 100,000 lines a second, so that it cannot keep a processor busy.
const PAUSE_PER_LINE: Duration = Duration::from_micros(10);

/// Where logged output comes from.
#[derive(Clone)]
pub enum LogSource {
    /// The standard output of this run's agent.
    Stdout(String),
    /// The standard error of this run's agent.
    Stderr(String),
    /// The standard error of the MCP server of this name.
    Mcp(String),
}

/// The bytes that may still be logged in the current period.
struct Budget {
    per_period: usize,
    left: usize,
    renewed: Instant,
}

impl Budget {
    fn new(per_period: usize, now: Instant) -> Self {
        Self { per_period, left: per_period, renewed: now }
    }

    /// Once a line has been refused, so is every other in the period, which leaves one gap.
    fn spend(&mut self, line: &[u8], now: Instant) -> bool {
        if now.duration_since(self.renewed) >= PERIOD {
            *self = Self::new(self.per_period, now);
        }
        let left = self.left.checked_sub(line.len().min(MAX_LOGGED_BYTES) + LINE_OVERHEAD);
        self.left = left.unwrap_or(0);
        left.is_some()
    }
}

/// The budget that a program's processes share.
#[derive(Clone)]
pub(super) struct SharedBudget(Arc<Mutex<Budget>>);

impl SharedBudget {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Budget::new(PROGRAM_BYTES, Instant::now()))))
    }

    fn spend(&self, line: &[u8], now: Instant) -> bool {
        self.0.lock().spend(line, now)
    }
}

/// The log of one pipe. Dropping it writes what it still holds.
pub struct Log {
    source: LogSource,
    secrets: Secrets,
    own: Budget,
    shared: SharedBudget,
    line: Vec<u8>,
    /// The newest lines that found no room.
    last_lines: VecDeque<Vec<u8>>,
    lines_left_out: u64,
    bytes_left_out: u64,
    /// Each line that is not logged moves this forward by [`PAUSE_PER_LINE`]. Only a flood gets it
    /// ahead of the clock.
    paused_until: Instant,
}

impl Log {
    pub(super) fn new(source: LogSource, secrets: Secrets, shared: SharedBudget) -> Self {
        Self {
            source,
            secrets,
            own: Budget::new(PIPE_BYTES, Instant::now()),
            shared,
            line: Vec::new(),
            last_lines: VecDeque::new(),
            lines_left_out: 0,
            bytes_left_out: 0,
            paused_until: Instant::now(),
        }
    }

    /// Logs the lines that `text` completes.
    pub fn push(&mut self, text: &[u8]) {
        let now = Instant::now();
        for part in text.split_inclusive(|&byte| byte == b'\n') {
            let kept = part.len().min(MAX_LINE_BYTES - self.line.len());
            self.line.extend_from_slice(&part[..kept]);
            self.bytes_left_out += (part.len() - kept) as u64;
            if part.ends_with(b"\n") {
                self.end_line(now);
            }
        }
    }

    /// How long the pipe should now go unread. Pauses too short for a timer add up until they are
    /// long enough.
    pub fn pause(&self) -> Option<Duration> {
        let pause = self.paused_until.saturating_duration_since(Instant::now());
        (pause >= Duration::from_millis(5)).then_some(pause)
    }

    fn count_unlogged_line(&mut self, now: Instant) {
        self.paused_until = self.paused_until.max(now) + PAUSE_PER_LINE;
    }

    fn end_line(&mut self, now: Instant) {
        let line = std::mem::take(&mut self.line);
        if line.trim_ascii().is_empty() {
            return self.count_unlogged_line(now);
        }
        if self.own.spend(&line, now) && self.shared.spend(&line, now) {
            self.close_gap(now);
            return self.write(&line);
        }
        self.count_unlogged_line(now);
        self.last_lines.push_back(line);
        if self.last_lines.len() > LAST_LINES
            && let Some(oldest) = self.last_lines.pop_front()
        {
            self.leave_out(&oldest);
        }
    }

    /// Says how much was left out, and logs the lines that came last.
    fn close_gap(&mut self, now: Instant) {
        let (kept, refused): (Vec<_>, Vec<_>) =
            self.last_lines.drain(..).partition(|line| self.shared.spend(line, now));
        for line in &refused {
            self.leave_out(line);
        }
        if self.bytes_left_out > 0 {
            let (run, mcp) = match &self.source {
                LogSource::Stdout(run) | LogSource::Stderr(run) => (Some(run), None),
                LogSource::Mcp(name) => (None, Some(name)),
            };
            tracing::warn!(
                run = run.map(tracing::field::display),
                mcp,
                lines = std::mem::take(&mut self.lines_left_out),
                bytes = std::mem::take(&mut self.bytes_left_out),
                "some of a program's output was left out of the log"
            );
        }
        for line in &kept {
            self.write(line);
        }
    }

    fn leave_out(&mut self, line: &[u8]) {
        self.lines_left_out += 1;
        self.bytes_left_out += line.len() as u64;
    }

    fn write(&self, line: &[u8]) {
        let line = self.secrets.loggable(line.trim_ascii_end());
        match &self.source {
            LogSource::Stdout(run) => tracing::info!(%run, stdout = line),
            LogSource::Stderr(run) => tracing::info!(%run, stderr = line),
            LogSource::Mcp(name) => tracing::info!(mcp = name, stderr = line),
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let now = Instant::now();
        self.end_line(now);
        self.close_gap(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_that_come_as_a_flood_add_up_to_a_pause() {
        let mut log = Log::new(LogSource::Mcp("m".into()), Secrets::default(), SharedBudget::new());
        let began = log.paused_until;
        for millis in 0..1000 {
            log.end_line(began + Duration::from_millis(millis));
        }
        let last = began + Duration::from_millis(999);
        assert_eq!(log.paused_until, last + PAUSE_PER_LINE);
        for _ in 1..1000 {
            log.end_line(last);
        }
        assert_eq!(log.paused_until, last + 1000 * PAUSE_PER_LINE);
    }

    #[test]
    fn a_spent_budget_refuses_every_line_until_the_next_period() {
        let began = Instant::now();
        let mut budget = Budget::new(1000, began);
        assert!(budget.spend(&[b'x'; 500], began));
        assert!(!budget.spend(&[b'x'; 500], began));
        assert!(!budget.spend(b"short", began + PERIOD / 2));
        assert!(budget.spend(&[b'x'; 500], began + PERIOD));
    }
}
