//! Load on any AG-UI endpoint: runs are posted, and each stream is verified as a client would.
//!
//! A run that fails is counted by its cause, since failing under load is a result. The causes are
//! the bench's own words, so nothing that the server says reaches a report.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, TryStreamExt};
use runbus_client::{Error, HttpAgent, ItemsError, default_limits, items};
use runbus_protocol::{EventType, EventView, Message, Reader, RunAgentInput, Violation};

use super::progress;
use super::report::{Figure, Row};
use crate::commands::remote::{Remote, fresh_id};
use crate::commands::terminal::printable;

/// Runs at once, unless the user says. A rate needs room for the runs that pile up.
const CONCURRENCY: u16 = 10;
const CONCURRENCY_AT_A_RATE: u16 = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "With --endpoint")]
pub struct Load {
    /// Runs in a round. One more goes first, and is not timed
    #[arg(long, default_value_t = 100, value_name = "N", requires = "endpoint", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    runs: u32,
    /// The most runs under way at once [default: 10, or 1000 with --rate]
    #[arg(long, value_name = "N", requires = "endpoint", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    concurrency: Option<u16>,
    /// Runs to start each second, however the earlier ones fare
    #[arg(long, value_name = "N", requires = "endpoint", value_parser = parse_rate)]
    rate: Option<f64>,
    /// What each run says to the agent, on a thread of its own
    #[arg(long, short, default_value = "Hello", value_name = "TEXT", requires = "endpoint")]
    message: String,
}

/// A valid run, with its times from when it was due.
#[derive(Default)]
struct Timing {
    events: usize,
    first_event: Option<Duration>,
    first_text: Option<Duration>,
    whole: Duration,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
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

impl Load {
    /// Makes one run, which shows that the endpoint works, and gives the way to make more.
    pub async fn probe(&self, remote: &mut Remote) -> anyhow::Result<HttpAgent> {
        let probed = remote.ask(async |remote| {
            let agent = remote.agent()?;
            match self.run(&agent, Instant::now()).await {
                Err(Failure::Request(error)) => Err(error),
                ran => Ok(ran.map(|_| agent)),
            }
        });
        let probed = probed.await.map_err(|error| remote.explain(error));
        probed
            .and_then(|ran| ran.map_err(|failure| anyhow!(printable(&failure.to_string()))))
            .context("the first run failed")
    }

    pub async fn measure(&self, agent: &HttpAgent) -> Vec<Row> {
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
        let (mut valid, mut causes) = (Vec::new(), BTreeMap::<String, usize>::new());
        while let Some(run) = runs.next().await {
            match run {
                Ok(timing) => valid.push(timing),
                Err(failure) => *causes.entry(failure.cause()).or_default() += 1,
            }
        }
        let (elapsed, events) = (started.elapsed(), valid.iter().map(|run| run.events).sum());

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
        let question = Message::user(fresh_id(), &*self.message);
        let input = RunAgentInput::new(fresh_id(), fresh_id(), [question]);
        let response = agent.post(input).await.map_err(Failure::Request)?;
        let limits = default_limits();
        let mut reads = std::pin::pin!(items(response, limits.max_event_bytes));
        let (mut reader, mut timing, mut error) =
            (Reader::new(limits, ""), Timing::default(), None);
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

fn parse_rate(text: &str) -> anyhow::Result<f64> {
    let rate = text.parse()?;
    ensure!((0.01..=100_000.0).contains(&rate), "it must be from 0.01 to 100000");
    Ok(rate)
}
