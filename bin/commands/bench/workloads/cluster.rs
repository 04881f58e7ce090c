//! `bulk` and `chat` on two nodes that share PostgreSQL, against one node on SQLite.
//!
//! Publishers alternate between the nodes, and each run's viewer is on the node that its publisher is not.

use anyhow::Context;

use super::Setup;
use super::streams::Streams;
use crate::commands::bench::report::Row;
use crate::commands::bench::server::Server;

pub async fn measure(setup: &Setup<'_>, bulk: Streams, chat: Streams) -> anyhow::Result<Vec<Row>> {
    let url =
        setup.postgres.as_deref().context("give the URL of a scratch database with --postgres")?;
    let config = format!("store = {}", toml::Value::from(url.replace("${", "$${")));
    let token = runbus::server::new_token();
    let node = || Server::hub(setup.data_directory()?, &config, &token);
    let (single, one, other) = (setup.start_hub("").await?, node()?, node()?);

    let mut rows = Vec::new();
    let figures: [fn(&Row) -> Option<f64>; 2] = [|row| row.deliveries_per_second, |row| row.p99_ms];
    for ((name, streams), figure) in [("bulk", bulk), ("chat", chat)].into_iter().zip(figures) {
        // The database may hold an earlier round's threads.
        let threads = format!("{name}-{}", uuid::Uuid::new_v4().as_fields().0);
        let alone = streams.measure(&single.target, &threads).await?;
        let shared = streams
            .measure_across(&[&one.target, &other.target], &threads)
            .await?
            .against(&alone, figure);
        rows.push(Row { name: format!("cluster/{name}-sqlite"), ..alone });
        rows.push(Row { name: format!("cluster/{name}-two-nodes"), ..shared });
    }
    Ok(rows)
}
