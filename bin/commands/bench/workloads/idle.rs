//! `idle`: how much the hub's resident memory grows for each silent run with its connected viewer.
//!
//! Each run has said one token. After the measurement all runs end, which shows that they were live.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::Setup;
use crate::commands::bench::client::{Publisher, Viewer};
use crate::commands::bench::report::Row;
use crate::commands::bench::script::{OPENERS, Script};

const RUNS: usize = 5000;
/// The events that a run has had when it falls silent.
const SAID: usize = OPENERS + 1;

pub async fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let script = |run| Arc::new(Script::of_tokens(format!("idle-{run}"), 2));
    let scripts: Vec<Arc<Script>> = (0..setup.scaled(RUNS)).map(script).collect();
    let limits = format!("limits.max_concurrent_runs = {}\n", scripts.len());
    Ok(vec![published(setup, &limits, &scripts).await?, upstream(setup, &limits, &scripts).await?])
}

/// Runs that have no agent.
async fn published(setup: &Setup, limits: &str, scripts: &[Arc<Script>]) -> anyhow::Result<Row> {
    let hub = setup.start_hub(limits)?;
    let before = hub.resident_bytes().await?;
    let (mut publisher, mut viewers) = (Publisher::connect(&hub.target).await?, Vec::new());
    for script in scripts {
        publisher.publish(script, 0..SAID).await?;
        let mut viewer = Viewer::watch(&hub.target, script).await?;
        viewer.read_until(SAID).await?;
        viewers.push(viewer);
    }
    let growth = hub.resident_bytes().await? - before;

    let mut checked = 0;
    for (script, viewer) in scripts.iter().zip(viewers) {
        publisher.publish(script, SAID..script.len()).await?;
        checked += viewer.finish().await?;
    }
    Ok(row("idle/published", checked, growth / scripts.len() as f64))
}

/// Runs that each have an upstream agent attached, and so a second connection. The bench plays it.
async fn upstream(setup: &Setup, limits: &str, scripts: &[Arc<Script>]) -> anyhow::Result<Row> {
    const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let hub = setup
        .start_hub(&format!("{limits}agents.default = {{ kind = 'upstream', url = '{url}' }}"))?;
    let before = hub.resident_bytes().await?;
    let mut runs = Vec::new();
    for script in scripts {
        let mut viewer = Viewer::start(&hub.target, script).await?;
        let (mut agent, _) = listener.accept().await?;
        // An answer may not come before its request has begun.
        agent.read_u8().await?;
        let (said, unsaid) = script.frames().split_at(script.bytes_of(SAID));
        agent.write_all(&[HEAD, said].concat()).await?;
        viewer.read_until(SAID).await?;
        runs.push((viewer, agent, unsaid));
    }
    let growth = hub.resident_bytes().await? - before;

    let mut checked = 0;
    for (viewer, mut agent, unsaid) in runs {
        agent.write_all(unsaid).await?;
        agent.shutdown().await?;
        checked += viewer.finish().await?;
    }
    Ok(row("idle/upstream", checked, growth / scripts.len() as f64))
}

fn row(name: &str, checked: usize, bytes_per_run: f64) -> Row {
    Row { kib_per_run: Some(bytes_per_run / 1024.0), ..Row::new(name, checked) }
}
