//! `runs`: short published runs, each on a new thread, many at once.
//!
//! A run is begun, watched, and then said to its end in a second request. Its delay is all of that.

use std::time::Instant;

use tokio::task::JoinSet;

use super::gather;
use crate::commands::bench::client::{Publisher, Viewer};
use crate::commands::bench::meter::Meter;
use crate::commands::bench::report::{Figure, Row};
use crate::commands::bench::script::{CLOSERS, OPENERS};
use crate::commands::bench::target::Target;

/// Runs at once. Each lane keeps its two connections.
const LANES: usize = 64;

#[derive(Clone, Copy)]
pub struct ShortRuns {
    pub runs: usize,
    /// For each run.
    pub tokens: usize,
}

impl ShortRuns {
    pub async fn measure(self, target: &Target, name: &'static str) -> anyhow::Result<Row> {
        let lane = |target: Target, first: usize| async move {
            let mut publisher = Publisher::connect(&target).await?;
            let (mut connection, mut delays) = (target.connect().await?, Vec::new());
            for run in (first..self.runs).step_by(LANES) {
                let script = target.script(format_args!("{name}-{run}"), self.tokens);
                let started = Instant::now();
                publisher.publish(&script, 0..OPENERS).await?;
                let mut viewer = Viewer::watch_over(connection, &script).await?;
                tokio::try_join!(
                    publisher.publish(&script, OPENERS..script.len()),
                    viewer.finish()
                )?;
                delays.push(started.elapsed());
                connection = viewer.into_connection();
            }
            anyhow::Ok(delays)
        };
        let servers = [target];
        let meter = Meter::start(&servers);
        let lanes = (0..LANES.min(self.runs)).map(|first| lane(target.clone(), first));
        let delays = gather(JoinSet::from_iter(lanes)).await?.concat();
        let elapsed = meter.elapsed();
        let row = meter.stop(name, delays.len() * (OPENERS + self.tokens + CLOSERS)).await;
        Ok(row.with_rate(Figure::RunsPerSecond, delays.len(), elapsed).with_delays(&delays))
    }
}
