//! `tenants`: a quiet tenant's delay alone, and then beside a tenant that publishes all it can.
//!
//! No limit is set on either. The flood has a thread of its own, so that the quiet tenant does not
//! wait for it inside the bench.

use std::time::Instant;

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Setup, Streams, gather};
use crate::commands::bench::client::{Publisher, Viewer};
use crate::commands::bench::report::{Figure, Row};
use crate::commands::bench::script::OPENERS;
use crate::commands::bench::target::Target;
use crate::commands::remote::block_on;

const QUIET_RUNS: usize = 20;
const QUIET_REQUESTS: usize = 150;
/// Runs at once. Each is followed by another until the quiet tenant is done.
const FLOOD_RUNS: usize = 64;
const FLOOD_REQUESTS: usize = 100;
const FLOOD_BATCH: usize = 64;

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let [quiet, loud] = [(); 2].map(|()| runbus::server::new_token());
    let config = format!("tenants.quiet.token = '{quiet}'\ntenants.loud.token = '{loud}'");
    let hub = setup.start_hub(&config).await?;
    let [quiet, loud] = [quiet, loud].map(|token| hub.target.with_token(&token));
    let requests = setup.scaled(QUIET_REQUESTS);
    let chat = Streams { is_paced: true, ..Streams::unpaced(QUIET_RUNS, 1, 1, requests) };

    let alone = chat.measure(&quiet, "alone").await?;

    let (stop, (report, flooded)) = (CancellationToken::new(), oneshot::channel());
    let flood = flood(loud, FLOOD_BATCH * setup.scaled(FLOOD_REQUESTS), stop.clone());
    std::thread::spawn(move || drop(report.send(block_on(flood))));
    let chatting = async {
        let _stop = stop.drop_guard();
        chat.measure(&quiet, "beside").await
    };
    let (beside, flood) = tokio::try_join!(chatting, async { flooded.await? })?;

    let mut beside = beside.against(&alone, Figure::P99Ms);
    // That time is mostly the flood's.
    beside.figures.retain(|figure, _| !matches!(figure, Figure::ServerCpuUs | Figure::LoadCpuUs));
    let rows =
        [alone, beside, flood].map(|row| Row { name: format!("tenants/{}", row.name), ..row });
    Ok(rows.into())
}

async fn flood(target: Target, tokens: usize, stop: CancellationToken) -> anyhow::Result<Row> {
    let lane = |lane| {
        let (target, stop) = (target.clone(), stop.clone());
        async move {
            let (mut publisher, mut checked) = (Publisher::connect(&target).await?, 0);
            for run in 0_usize.. {
                let script = target.script(format!("{lane}-{run}"), tokens);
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
    let checked = gather(JoinSet::from_iter((0..FLOOD_RUNS).map(lane))).await?.into_iter().sum();
    Ok(Row::new("flood", checked).with_rate(
        Figure::DeliveriesPerSecond,
        checked,
        started.elapsed(),
    ))
}
