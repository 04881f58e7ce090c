//! `tenants`: a quiet tenant's delay alone, and then beside a tenant that publishes all it can.
//!
//! No limit is set on either. The flood has an OS thread of its own, so that the quiet tenant does
//! not wait for it inside the load tester.

use std::time::Instant;

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Setup, Streams, gather};
use crate::client::{Publisher, Viewer};
use crate::report::{Figure, Row};
use crate::script::OPENERS;
use crate::target::Target;

const QUIET_RUNS: usize = 20;
const QUIET_REQUESTS: usize = 150;
/// The flood's runs at once. Each is followed by another until the quiet tenant is done.
const FLOOD_RUNS: usize = 64;
const FLOOD_REQUESTS: usize = 100;
const FLOOD_BATCH: usize = 64;

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let quiet = runbus_server::new_token();
    let loud = runbus_server::new_token();
    let config = format!("tenants.quiet.token = '{quiet}'\ntenants.loud.token = '{loud}'");
    let hub = setup.start_hub(&config).await?;
    let quiet = hub.target.with_token(&quiet);
    let loud = hub.target.with_token(&loud);
    let requests = setup.scaled(QUIET_REQUESTS);
    let chat = Streams { is_paced: true, ..Streams::unpaced(QUIET_RUNS, 1, 1, requests) };

    let alone = chat.measure(&quiet, "alone").await?;

    let stop = CancellationToken::new();
    let (report, flooded) = oneshot::channel();
    let flood = flood(loud, FLOOD_BATCH * setup.scaled(FLOOD_REQUESTS), stop.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || drop(report.send(runtime.block_on(flood))));
    let chatting = async {
        let _stop = stop.drop_guard();
        chat.measure(&quiet, "beside").await
    };
    let (beside, flood) = tokio::try_join!(chatting, async { flooded.await? })?;

    let mut beside = beside.with_ratio_to(&alone, Figure::P99Ms);
    // The CPU time was mostly spent on the flood, so it says nothing about the quiet tenant.
    beside.figures.retain(|figure, _| !matches!(figure, Figure::ServerCpuUs | Figure::LoadCpuUs));
    let rows =
        [alone, beside, flood].map(|row| Row { name: format!("tenants/{}", row.name), ..row });
    Ok(rows.into())
}

async fn flood(target: Target, tokens: usize, stop: CancellationToken) -> anyhow::Result<Row> {
    let client = |client| {
        let target = target.clone();
        let stop = stop.clone();
        async move {
            let mut publisher = Publisher::connect(&target).await?;
            let mut checked = 0;
            for run in 0_usize.. {
                let script = target.script(format!("{client}-{run}"), tokens);
                publisher.publish(&script, 0..OPENERS).await?;
                let mut viewer = Viewer::watch(&target, &script).await?;
                let rest =
                    publisher.publish_in_batches(&script, OPENERS..script.len(), FLOOD_BATCH);
                checked += tokio::try_join!(rest, viewer.finish())?.1;
                if stop.is_cancelled() {
                    break;
                }
            }
            anyhow::Ok(checked)
        }
    };
    let started = Instant::now();
    let checked = gather(JoinSet::from_iter((0..FLOOD_RUNS).map(client))).await?.into_iter().sum();
    Ok(Row::new("flood", checked).with_rate(
        Figure::DeliveriesPerSecond,
        checked,
        started.elapsed(),
    ))
}
