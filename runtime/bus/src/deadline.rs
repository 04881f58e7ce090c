//! When a run has had its time. The supervisor asks; nothing here has a clock.

use std::time::{Duration, Instant};

use runbus_protocol::{Ending, Pipeline};

use crate::agent::{AgentSpec, OnDisconnect};
use crate::run::failure;

/// How long an agent's stream is still read after the requested run's terminal event.
const LINGER: Duration = Duration::from_secs(3);
/// How long a stream may stand silent at the terminal event of a run with another id. That is either
/// replayed history, or an agent that makes up its own ids and keeps its stream open.
const FOREIGN_TERMINAL_WAIT: Duration = Duration::from_secs(30);

/// The times that a run's deadlines follow from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Progress {
    /// `None` while the run is queued.
    began: Option<Instant>,
    /// The time that the run took before this process had it.
    pub taken_before: Duration,
    last_heard: Instant,
    pub has_heard: bool,
    pub settled: Option<Instant>,
    is_at_terminal: bool,
}

impl Progress {
    pub fn new(now: Instant) -> Self {
        Self {
            began: None,
            taken_before: Duration::ZERO,
            last_heard: now,
            has_heard: false,
            settled: None,
            is_at_terminal: false,
        }
    }

    pub fn begin(&mut self, now: Instant) {
        (self.began, self.last_heard) = (Some(now), now);
    }

    pub fn update(&mut self, now: Instant, has_heard: bool, pipeline: &Pipeline) {
        if has_heard {
            (self.last_heard, self.has_heard) = (now, true);
        }
        if pipeline.has_terminal_event() {
            self.settled.get_or_insert(now);
        }
        self.is_at_terminal = pipeline.is_at_terminal_event();
    }

    /// How the run must end, if it is overdue at `now`.
    pub fn overdue(
        &self,
        now: Instant,
        producer_timeout: Duration,
        spec: Option<&AgentSpec>,
        alone_since: impl FnOnce() -> Option<Instant>,
    ) -> Option<Ending> {
        let has_passed =
            |since: Instant, allowed: Duration| now.saturating_duration_since(since) >= allowed;
        if let Some(settled) = self.settled {
            return has_passed(settled, LINGER).then_some(Ending::Complete);
        }
        if let Some(spec) = spec.filter(|spec| spec.on_disconnect == OnDisconnect::Cancel)
            && alone_since().is_some_and(|since| has_passed(since, spec.disconnect_grace))
        {
            return Some(Ending::Cancelled);
        }
        let began = self.began?;
        if self.is_at_terminal
            && has_passed(self.last_heard, FOREIGN_TERMINAL_WAIT.min(producer_timeout))
        {
            return Some(Ending::Complete);
        }
        if has_passed(self.last_heard, producer_timeout) {
            return Some(failure(
                "producer_timeout",
                &format!("the agent sent nothing for {producer_timeout:?}"),
            ));
        }
        let timeout = spec?
            .timeout
            .filter(|&timeout| has_passed(began, timeout.saturating_sub(self.taken_before)))?;
        Some(failure("run_timeout", &format!("the run took longer than {timeout:?}")))
    }
}
