//! `runs`: short published runs, each on a new thread, many at once.
//!
//! A run is begun, watched, and then published to its end in a second request. Its delay is all of
//! that.

use std::time::Instant;

use tokio::task::JoinSet;

use super::gather;
use crate::client::{Publisher, Viewer};
use crate::meter::Meter;
use crate::report::{Figure, Row};
use crate::script::{CLOSERS, OPENERS};
use crate::target::Target;

/// The number of clients. Each makes one run after another over the same two connections.
const CONCURRENCY: usize = 64;

#[derive(Clone, Copy)]
pub struct ShortRuns {
    pub runs: usize,
    /// The tokens of each run.
    pub tokens: usize,
}

impl ShortRuns {
    pub async fn measure(self, target: &Target, name: &'static str) -> anyhow::Result<Row> {
        let client = |target: Target, first: usize| async move {
            let mut publisher = Publisher::connect(&target).await?;
            let mut connection = target.connect().await?;
            let mut delays = Vec::new();
            for run in (first..self.runs).step_by(CONCURRENCY) {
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
        let clients = (0..CONCURRENCY.min(self.runs)).map(|first| client(target.clone(), first));
        let delays = gather(JoinSet::from_iter(clients)).await?.concat();
        let elapsed = meter.elapsed();
        let row = meter.stop(name, delays.len() * (OPENERS + self.tokens + CLOSERS)).await;
        Ok(row.with_rate(Figure::RunsPerSecond, delays.len(), elapsed).with_delays(&delays))
    }
}
