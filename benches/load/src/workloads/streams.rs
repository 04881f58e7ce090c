//! Published runs with live viewers: `batches`, `bulk`, `posts`, `fanout`, `chat` and `slow`.
//!
//! The clock starts once every viewer is connected, and stops when the last has seen its run end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::{Setup, gather};
use crate::client::{Publisher, Viewer};
use crate::meter::{Meter, peak_mib};
use crate::pace::Pace;
use crate::report::{Figure, Row};
use crate::script::{CLOSERS, OPENERS, Script};
use crate::target::Target;

#[derive(Clone, Copy)]
pub struct Streams {
    pub runs: usize,
    /// The viewers of each run.
    pub viewers: usize,
    /// Further viewers of each run, who read nothing until the clock has stopped, and then all of
    /// it.
    pub stalled: usize,
    /// Events in a request.
    pub batch: usize,
    /// The requests of each run.
    pub requests: usize,
    /// Whether requests keep to a [`Pace`]. If not, each follows the answer to the one before.
    pub is_paced: bool,
}

/// A run whose publisher and viewers are connected.
struct OpenRun {
    script: Arc<Script>,
    publisher: Publisher,
    viewers: Vec<Viewer>,
}

/// A run's number, and a time for each of its requests.
type Times = (usize, Vec<Instant>);

impl Streams {
    pub fn unpaced(runs: usize, viewers: usize, batch: usize, requests: usize) -> Self {
        Self { runs, viewers, stalled: 0, batch, requests, is_paced: false }
    }

    pub async fn on_a_hub(self, setup: &Setup<'_>, name: &str) -> anyhow::Result<Row> {
        self.measure(&setup.start_hub("").await?.target, name).await
    }

    /// `name` also sets these runs' threads apart from any others on the hub.
    pub async fn measure(self, target: &Target, name: &str) -> anyhow::Result<Row> {
        self.measure_across(&[target], name).await
    }

    /// Runs are published to each of `nodes` in rotation, and watched from the next.
    pub async fn measure_across(self, nodes: &[&Target], name: &str) -> anyhow::Result<Row> {
        // Writing scripts takes a while, in which a server may close connections that are idle.
        let script = |run| nodes[0].script(format!("{name}-{run}"), self.requests * self.batch);
        let scripts: Vec<Arc<Script>> = (0..self.runs).map(script).collect();
        let mut runs = Vec::new();
        let mut stalled = Vec::new();
        for (run, script) in scripts.into_iter().enumerate() {
            let target = nodes[run % nodes.len()];
            let watched = nodes[(run + 1) % nodes.len()];
            let mut publisher = Publisher::connect(target).await?;
            publisher.publish(&script, 0..OPENERS).await?;
            let mut viewers = Vec::new();
            for _ in 0..self.viewers + self.stalled {
                let mut viewer = Viewer::watch(watched, &script).await?;
                viewer.read_until(OPENERS).await?;
                viewers.push(viewer);
            }
            stalled.extend(viewers.drain(self.viewers..));
            runs.push(OpenRun { script, publisher, viewers });
        }

        let meter = Meter::start(nodes);
        let pace = if self.is_paced { Some(Pace::start(self.runs, self.requests)) } else { None };
        let mut publishing = JoinSet::new();
        let mut viewing = JoinSet::new();
        for (run, OpenRun { script, publisher, viewers }) in runs.into_iter().enumerate() {
            for viewer in viewers {
                viewing.spawn(self.view(viewer, run));
            }
            publishing.spawn(self.publish(publisher, script, run, pace.clone()));
        }
        let (mut due, arrivals) = tokio::try_join!(gather(publishing), gather(viewing))?;
        let viewers = arrivals.len();
        let timed = self.requests * self.batch + CLOSERS;
        let row = meter.stop(name, viewers * timed).await;
        let catch_up = |mut viewer: Viewer| async move { viewer.finish().await };
        let late: usize = gather(stalled.into_iter().map(catch_up).collect()).await?.iter().sum();
        let row = row.with(Figure::MemoryMib, peak_mib(nodes).await);

        due.sort_by_key(|(run, _)| *run);
        let pairs = arrivals.iter().flat_map(|(run, arrivals)| arrivals.iter().zip(&due[*run].1));
        let delays: Vec<Duration> = pairs.map(|(arrivals, due)| *arrivals - *due).collect();
        Ok(Row { checked: viewers * (OPENERS + timed) + late, ..row.with_delays(&delays) })
    }

    /// The number of events that come before those of `request`.
    fn events_before(self, request: usize) -> usize {
        OPENERS + request * self.batch
    }

    /// Publishes a run, and gives the time at which each request was due. With no pace, that is
    /// when it was sent.
    async fn publish(
        self,
        mut publisher: Publisher,
        script: Arc<Script>,
        run: usize,
        pace: Option<Arc<Pace>>,
    ) -> anyhow::Result<Times> {
        let mut due = Vec::with_capacity(self.requests);
        for request in 0..self.requests {
            if let Some(pace) = &pace {
                pace.wait_for_next(run).await;
            }
            due.push(pace.as_ref().map_or_else(Instant::now, |pace| pace.due(run, request)));
            publisher
                .publish(&script, self.events_before(request)..self.events_before(request + 1))
                .await?;
        }
        publisher.publish(&script, script.len() - CLOSERS..script.len()).await?;
        Ok((run, due))
    }

    /// Watches a run, and gives the time at which each request's events had come.
    async fn view(self, mut viewer: Viewer, run: usize) -> anyhow::Result<Times> {
        let mut arrivals = Vec::with_capacity(self.requests);
        for request in 0..self.requests {
            viewer.read_until(self.events_before(request + 1)).await?;
            arrivals.push(Instant::now());
        }
        viewer.finish().await?;
        Ok((run, arrivals))
    }
}
