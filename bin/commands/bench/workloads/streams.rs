//! Published runs with live viewers: `batches`, `bulk`, `posts`, `fanout` and `chat`.
//!
//! The clock starts once every viewer is connected, and stops when the last has seen its run end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::gather;
use crate::commands::bench::client::{Publisher, Viewer};
use crate::commands::bench::connection::Target;
use crate::commands::bench::pace::Pace;
use crate::commands::bench::report::Row;
use crate::commands::bench::script::{CLOSERS, OPENERS, Script};

#[derive(Clone, Copy)]
pub struct Streams {
    pub runs: usize,
    /// For each run.
    pub viewers: usize,
    /// Events in a request.
    pub batch: usize,
    /// For each run.
    pub requests: usize,
    /// Whether requests keep to a [`Pace`]. If not, each follows the answer to the one before.
    pub is_paced: bool,
}

/// A run's place in the pace, if there is one.
type Place = Option<(Arc<Pace>, usize)>;

impl Streams {
    /// `name` also sets these runs' threads apart from any others on the hub.
    pub async fn measure(self, target: &Target, name: &str) -> anyhow::Result<Row> {
        self.measure_across(&[target], name).await
    }

    /// Runs are published to each of `nodes` in turn, and watched from the next.
    pub async fn measure_across(self, nodes: &[&Target], name: &str) -> anyhow::Result<Row> {
        let mut runs = Vec::new();
        for run in 0..self.runs {
            let (target, watched) = (nodes[run % nodes.len()], nodes[(run + 1) % nodes.len()]);
            let script = Script::of_tokens(format!("{name}-{run}"), self.requests * self.batch);
            let (script, mut publisher) = (Arc::new(script), Publisher::connect(target).await?);
            publisher.publish(&script, 0..OPENERS).await?;
            let mut viewers = Vec::new();
            for _ in 0..self.viewers {
                let mut viewer = Viewer::watch(watched, &script).await?;
                viewer.read_until(OPENERS).await?;
                viewers.push(viewer);
            }
            runs.push((script, publisher, viewers));
        }

        let started = Instant::now();
        let pace = self.is_paced.then(|| Pace::start(self.runs, self.requests));
        let (mut publishing, mut viewing) = (JoinSet::new(), JoinSet::new());
        for (run, (script, publisher, viewers)) in runs.into_iter().enumerate() {
            let place = pace.clone().map(|pace| (pace, run));
            for viewer in viewers {
                viewing.spawn(self.view(viewer, place.clone()));
            }
            publishing.spawn(self.publish(publisher, script, place));
        }
        let (_, viewed) = tokio::try_join!(gather(publishing), gather(viewing))?;
        let elapsed = started.elapsed();

        let (counts, delays): (Vec<usize>, Vec<Vec<Duration>>) = viewed.into_iter().unzip();
        let checked: usize = counts.iter().sum();
        let row = Row::new(name, checked).with_rate(checked - OPENERS * counts.len(), elapsed);
        Ok(row.with_delays(&delays.concat()))
    }

    /// The number of events that come before those of `request`.
    fn before(self, request: usize) -> usize {
        OPENERS + request * self.batch
    }

    async fn publish(
        self,
        mut publisher: Publisher,
        script: Arc<Script>,
        place: Place,
    ) -> anyhow::Result<()> {
        for request in 0..self.requests {
            if let Some((pace, run)) = &place {
                pace.turn(*run).await;
            }
            publisher.publish(&script, self.before(request)..self.before(request + 1)).await?;
        }
        publisher.publish(&script, script.len() - CLOSERS..script.len()).await
    }

    /// Gives the number of events, and how long after it was due each paced request had come.
    async fn view(
        self,
        mut viewer: Viewer,
        place: Place,
    ) -> anyhow::Result<(usize, Vec<Duration>)> {
        let mut delays = Vec::new();
        if let Some((pace, run)) = place {
            for request in 0..self.requests {
                viewer.read_until(self.before(request + 1)).await?;
                delays.push(pace.due(run, request).elapsed());
            }
        }
        Ok((viewer.finish().await?, delays))
    }
}
