//! `replay`: several viewers at once read a long run that has ended, from its first event.

use futures::future::try_join_all;

use super::Setup;
use crate::client::{Publisher, Viewer};
use crate::meter::Meter;
use crate::report::Row;

const TOKENS: usize = 500_000;
const VIEWERS: usize = 8;
/// Events in a request, while the run is written.
const BATCH: usize = 1000;

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Row> {
    let hub = setup.start_hub("").await?;
    let servers = [&hub.target];
    let script = hub.target.script("replay", setup.scaled(TOKENS));
    let mut publisher = Publisher::connect(&hub.target).await?;
    publisher.publish_in_batches(&script, 0..script.len(), BATCH).await?;

    let meter = Meter::start(&servers);
    let replay = async |_| Viewer::watch(&hub.target, &script).await?.finish().await;
    let checked = try_join_all((0..VIEWERS).map(replay)).await?;
    Ok(meter.stop("replay", checked.iter().sum()).await)
}
