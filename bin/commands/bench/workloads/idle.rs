//! `idle`: how much the hub's resident memory grows for each silent run with its connected viewer.
//!
//! Each run has said one token. After the measurement all runs end, which shows that they were live.

use std::sync::Arc;

use super::Setup;
use crate::commands::bench::client::{Publisher, Viewer};
use crate::commands::bench::report::{Figure, Row};
use crate::commands::bench::script::{OPENERS, Script};
use crate::commands::bench::target::Target;
use crate::commands::bench::upstream::{Answer, Upstream};

const RUNS: usize = 5000;
/// The events that a run has had when it falls silent.
pub const SAID: usize = OPENERS + 1;

/// What says the runs' events.
enum Producer {
    /// The runs have no agent.
    Publisher(Publisher),
    /// Each run has an upstream agent attached, and so a second connection. The bench plays it.
    Upstream(Upstream),
}

struct IdleRun {
    script: Arc<Script>,
    viewer: Viewer,
    agent: Option<Answer>,
}

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let (runs, agent) = (setup.scaled(RUNS), Upstream::bind().await?);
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

        let (before, mut runs) = (hub.resident_bytes().await, Vec::new());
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
                publisher.publish(&script, 0..SAID).await?;
                (Viewer::watch(target, &script).await?, None)
            }
            Self::Upstream(upstream) => {
                let viewer = Viewer::start(target, "/", &script).await?;
                let mut agent = upstream.accept().await?;
                agent.say(&script, 0..SAID).await?;
                (viewer, Some(agent))
            }
        };
        viewer.read_until(SAID).await?;
        Ok(IdleRun { script, viewer, agent })
    }

    /// Says the rest of the run, and gives the number of its events.
    async fn finish(&mut self, mut run: IdleRun) -> anyhow::Result<usize> {
        if let Self::Publisher(publisher) = self {
            publisher.publish(&run.script, SAID..run.script.len()).await?;
        }
        if let Some(agent) = &mut run.agent {
            agent.say(&run.script, SAID..run.script.len()).await?;
        }
        run.viewer.finish().await
    }
}
