//! `viewers`: how much the server's resident memory grows for each idle viewer of a few live runs.
//!
//! Each viewer has had one token. After the measurement the runs end, and every viewer must see
//! that.

use super::Setup;
use super::idle::EVENTS_BEFORE_IDLE;
use crate::client::{Publisher, Viewer};
use crate::report::{Figure, Row};

const RUNS: usize = 10;
const VIEWERS: usize = 9000;

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Row> {
    let hub = setup.start_hub("").await?;
    let target = &hub.target;
    let count = setup.scaled(VIEWERS);
    let scripts: Vec<_> = (0..RUNS).map(|run| target.script(format!("viewers-{run}"), 2)).collect();
    for script in &scripts {
        Publisher::connect(target).await?.publish(script, 0..EVENTS_BEFORE_IDLE).await?;
    }
    let mut viewers = Vec::new();
    let mut before = None;
    for script in scripts.iter().cycle().take(RUNS + count) {
        // Each run's first viewer pages the server's code in, which is no viewer's own cost.
        if viewers.len() == RUNS {
            before = target.resident_bytes().await;
        }
        let mut viewer = Viewer::watch(target, script).await?;
        viewer.read_until(EVENTS_BEFORE_IDLE).await?;
        viewers.push(viewer);
    }
    let kib_each = target.kib_each(before, count).await;

    for script in &scripts {
        Publisher::connect(target).await?.publish(script, EVENTS_BEFORE_IDLE..script.len()).await?;
    }
    let mut checked = 0;
    for viewer in &mut viewers {
        checked += viewer.finish().await?;
    }
    Ok(Row::new("viewers", checked).with(Figure::KibEach, kib_each))
}
