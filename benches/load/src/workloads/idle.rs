//! `idle`: how much the hub's resident memory grows for each silent run with its connected viewer.
//!
//! Each run has had one token. After the measurement all runs end, which shows that they were live.

use std::sync::Arc;

use super::Setup;
use crate::client::{Publisher, Viewer};
use crate::report::{Figure, Row};
use crate::script::{OPENERS, Script};
use crate::target::Target;
use crate::upstream::{Answer, Upstream};

const RUNS: usize = 5000;
/// The events that a run has had when it falls silent.
pub const EVENTS_BEFORE_IDLE: usize = OPENERS + 1;

/// Where the runs' events come from.
enum Producer {
    /// The runs have no agent.
    Publisher(Publisher),
    /// Each run has an upstream agent attached, and so a second connection. The load tester plays
    /// that agent.
    Upstream(Upstream),
}

struct IdleRun {
    script: Arc<Script>,
    viewer: Viewer,
    agent: Option<Answer>,
}

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let runs = setup.scaled(RUNS);
    let agent = Upstream::bind().await?;
    let config = format!("limits.max_concurrent_runs = {runs}\n{}", agent.config("default")?);
    let published = {
        let hub = setup.start_hub(&config).await?;
        let producer = Producer::Publisher(Publisher::connect(&hub.target).await?);
        producer.measure("idle/published", &hub.target, runs).await?
    };
    let hub = setup.start_hub(&config).await?;
    Ok(vec![
        published,
        Producer::Upstream(agent).measure("idle/upstream", &hub.target, runs).await?,
    ])
}

impl Producer {
    async fn measure(mut self, name: &str, hub: &Target, count: usize) -> anyhow::Result<Row> {
        // The first run pages the hub's code in, which is no run's own cost.
        let first = self.begin(hub, "first".into()).await?;
        self.finish(first).await?;

        let before = hub.resident_bytes().await;
        let mut runs = Vec::new();
        for number in 0..count {
            runs.push(self.begin(hub, format!("idle-{number}")).await?);
        }
        let kib_each = hub.kib_each(before, count).await;

        let mut checked = 0;
        for run in runs {
            checked += self.finish(run).await?;
        }
        Ok(Row::new(name, checked).with(Figure::KibEach, kib_each))
    }

    async fn begin(&mut self, target: &Target, thread: String) -> anyhow::Result<IdleRun> {
        let script = target.script(thread, 2);
        let (mut viewer, agent) = match self {
            Self::Publisher(publisher) => {
                publisher.publish(&script, 0..EVENTS_BEFORE_IDLE).await?;
                (Viewer::watch(target, &script).await?, None)
            }
            Self::Upstream(upstream) => {
                let viewer = Viewer::start(target, "/", &script).await?;
                let mut agent = upstream.accept().await?;
                agent.send(&script, 0..EVENTS_BEFORE_IDLE).await?;
                (viewer, Some(agent))
            }
        };
        viewer.read_until(EVENTS_BEFORE_IDLE).await?;
        Ok(IdleRun { script, viewer, agent })
    }

    /// Sends the rest of the run, and gives the number of its events.
    async fn finish(&mut self, mut run: IdleRun) -> anyhow::Result<usize> {
        if let Self::Publisher(publisher) = self {
            publisher.publish(&run.script, EVENTS_BEFORE_IDLE..run.script.len()).await?;
        }
        if let Some(agent) = &mut run.agent {
            agent.send(&run.script, EVENTS_BEFORE_IDLE..run.script.len()).await?;
        }
        run.viewer.finish().await
    }
}
