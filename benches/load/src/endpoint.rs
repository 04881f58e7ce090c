//! Load on any AG-UI endpoint: runs are posted, and each stream is verified as a client would.
//!
//! A run that fails is counted by its cause, since failing under load is a result. The causes are
//! worded here, so nothing that the server says reaches a report.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use runbus_client::{Error, HttpAgent, ItemsError, default_limits, items};
use runbus_protocol::{EventType, EventView, Message, Reader, RunAgentInput, Violation};
use uuid::Uuid;

use crate::progress;
use crate::report::{Figure, Row};

/// The default limits on runs at once. A fixed rate needs room for the runs that pile up.
const CONCURRENCY: u16 = 10;
const CONCURRENCY_AT_A_RATE: u16 = 1000;

/// The load for an AG-UI endpoint.
pub struct EndpointLoad {
    /// The number of runs in a round.
    pub runs: u32,
    /// The most runs that are under way at once.
    pub concurrency: Option<u16>,
    /// The runs to start each second. With no rate, a run starts as soon as there is room.
    pub rate: Option<f64>,
    /// What each run says to the agent.
    pub message: String,
}

/// A valid run, with its times from when it was due.
#[derive(Default)]
struct Timing {
    events: usize,
    first_event: Option<Duration>,
    first_text: Option<Duration>,
    whole: Duration,
}

/// Why a run failed. The text may quote the server.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum Failure {
    #[error(transparent)]
    Request(Error),
    #[error("its connection broke")]
    Broken,
    #[error(transparent)]
    Invalid(#[from] Violation),
    #[error("its stream stopped before the run had ended")]
    Truncated,
    #[error("it ended with {0:.300}")]
    RunError(String),
}

impl EndpointLoad {
    /// Makes one run that is not timed, to show that the endpoint works.
    pub async fn probe(&self, agent: &HttpAgent) -> Result<(), Failure> {
        self.run(agent, Instant::now()).await.map(drop)
    }

    pub(crate) async fn measure(&self, agent: &HttpAgent) -> Vec<Row> {
        let usual = if self.rate.is_some() { CONCURRENCY_AT_A_RATE } else { CONCURRENCY };
        let started = Instant::now();
        let due = futures::stream::iter(0..self.runs).then(async |number| {
            let due = started + Duration::from_secs_f64(f64::from(number) / self.rate?);
            // Timers round up to a millisecond, which a run that is late already must not wait for.
            if due > Instant::now() {
                tokio::time::sleep_until(due.into()).await;
            }
            Some(due)
        });
        let runs = due.map(|due| self.run(agent, due.unwrap_or_else(Instant::now)));
        let mut runs =
            std::pin::pin!(runs.buffer_unordered(self.concurrency.unwrap_or(usual).into()));
        let mut valid = Vec::new();
        let mut causes = BTreeMap::<String, usize>::new();
        while let Some(run) = runs.next().await {
            match run {
                Ok(timing) => valid.push(timing),
                Err(failure) => *causes.entry(failure.cause()).or_default() += 1,
            }
        }
        let elapsed = started.elapsed();
        let events = valid.iter().map(|run| run.events).sum();

        let row = |case: &str, delay: fn(&Timing) -> Option<Duration>| {
            let delays: Vec<Duration> = valid.iter().filter_map(delay).collect();
            Row::new(format!("endpoint/{case}"), delays.len()).with_delays(&delays)
        };
        let whole = row("run", |run| Some(run.whole))
            .with_rate(Figure::DeliveriesPerSecond, events, elapsed)
            .with_rate(Figure::RunsPerSecond, valid.len(), elapsed);
        let failure = |(cause, count)| format!("{count} of {} runs failed: {cause}", self.runs);
        vec![
            row("first-event", |run| run.first_event),
            row("first-text", |run| run.first_text),
            Row { checked: events, failures: causes.into_iter().map(failure).collect(), ..whole },
        ]
    }

    async fn run(&self, agent: &HttpAgent, due: Instant) -> Result<Timing, Failure> {
        let fresh_id = || Uuid::new_v4().to_string();
        let question = Message::user(fresh_id(), &*self.message);
        let input = RunAgentInput::new(fresh_id(), fresh_id(), [question]);
        let response = agent.post(input).await.map_err(Failure::Request)?;
        let limits = default_limits();
        let mut reads = std::pin::pin!(items(response, limits.max_event_bytes));
        let mut reader = Reader::new(limits, "");
        let mut timing = Timing::default();
        let mut error = None;
        while let Some(frames) = reads.try_next().await? {
            let came = due.elapsed();
            let mut note = |event: &EventView<'_>| {
                match event.kind() {
                    Some(EventType::TextMessageContent) => {
                        _ = timing.first_text.get_or_insert(came)
                    }
                    // An endpoint may replay earlier runs, whose failures are not this one's.
                    Some(EventType::RunStarted) => error = None,
                    Some(EventType::RunError) => error = Some(event.json().to_owned()),
                    _ => {}
                }
                Ok(())
            };
            for frame in &frames {
                reader.read(&String::from_utf8_lossy(frame), &mut note)?;
            }
            timing.first_event.get_or_insert(came);
            timing.events += frames.len();
            progress::count(frames.len());
        }
        match error {
            Some(event) => Err(Failure::RunError(event)),
            None if !reader.is_complete() => Err(Failure::Truncated),
            None => Ok(Timing { whole: due.elapsed(), ..timing }),
        }
    }
}

impl Failure {
    fn cause(&self) -> String {
        match self {
            Self::Request(error) => {
                error.status().map_or("no answer".into(), |status| format!("HTTP {status}"))
            }
            Self::Broken => "a broken connection".into(),
            Self::Invalid(violation) => format!("an invalid stream ({})", violation.code.as_str()),
            Self::Truncated => "a stream that stopped early".into(),
            Self::RunError(_) => "RUN_ERROR".into(),
        }
    }
}

impl From<ItemsError> for Failure {
    fn from(error: ItemsError) -> Self {
        match error {
            ItemsError::Violation(violation) => Self::Invalid(violation),
            _ => Self::Broken,
        }
    }
}
