//! `idle`: how much the hub's resident memory grows for each silent run with its connected viewer.
//!
//! Each run has said one token. After the measurement all runs end, which shows that they were live.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::Setup;
use crate::commands::bench::client::{Publisher, Viewer};
use crate::commands::bench::connection::Target;
use crate::commands::bench::report::Row;
use crate::commands::bench::script::{OPENERS, Script};
use crate::commands::bench::server::Server;

const RUNS: usize = 5000;
/// The events that a run has had when it falls silent.
const SAID: usize = OPENERS + 1;

/// What says the runs' events.
enum Producer {
    /// The runs have no agent.
    Publisher(Publisher),
    /// Each run has an upstream agent attached, and so a second connection. The bench plays it.
    Upstream(TcpListener),
}

struct IdleRun {
    script: Arc<Script>,
    viewer: Viewer,
    agent: Option<TcpStream>,
}

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let (runs, agent) = (setup.scaled(RUNS), TcpListener::bind("127.0.0.1:0").await?);
    let config = format!(
        "limits.max_concurrent_runs = {runs}
        agents.default = {{ kind = 'upstream', url = 'http://{}/' }}",
        agent.local_addr()?
    );
    let published = {
        let hub = setup.start_hub(&config).await?;
        let producer = Producer::Publisher(Publisher::connect(&hub.target).await?);
        producer.measure("idle/published", &hub, runs).await?
    };
    let hub = setup.start_hub(&config).await?;
    Ok(vec![published, Producer::Upstream(agent).measure("idle/upstream", &hub, runs).await?])
}

impl Producer {
    async fn measure(mut self, name: &str, hub: &Server, count: usize) -> anyhow::Result<Row> {
        // The first run pages the hub's code in, which is no run's own cost.
        let first = self.begin(&hub.target, "first".into()).await?;
        self.finish(first).await?;

        let (before, mut runs) = (hub.resident_bytes().await?, Vec::new());
        for number in 0..count {
            runs.push(self.begin(&hub.target, format!("idle-{number}")).await?);
        }
        let kib_per_run = (hub.resident_bytes().await? - before) / 1024.0 / count as f64;

        let mut checked = 0;
        for run in runs {
            checked += self.finish(run).await?;
        }
        Ok(Row { kib_per_run: Some(kib_per_run), ..Row::new(name, checked) })
    }

    async fn begin(&mut self, target: &Target, thread: String) -> anyhow::Result<IdleRun> {
        const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";
        let script = Arc::new(Script::of_tokens(target.dialect, thread, 2));
        let (mut viewer, agent) = match self {
            Self::Publisher(publisher) => {
                publisher.publish(&script, 0..SAID).await?;
                (Viewer::watch(target, &script).await?, None)
            }
            Self::Upstream(listener) => {
                let viewer = Viewer::start(target, &script).await?;
                let (mut agent, _) = listener.accept().await?;
                // An answer may not come before its request has begun.
                agent.read_u8().await?;
                let said = &script.frames()[..script.bytes_of(SAID)];
                agent.write_all(&[HEAD, said].concat()).await?;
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
            agent.write_all(&run.script.frames()[run.script.bytes_of(SAID)..]).await?;
            agent.shutdown().await?;
        }
        run.viewer.finish().await
    }
}
