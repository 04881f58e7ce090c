//! `bulk` and `chat` on two nodes that share PostgreSQL, against one node on SQLite.
//!
//! Publishers alternate between the nodes, and each run's viewer is on the node that its publisher is not.

use super::Setup;
use super::streams::Streams;
use crate::commands::bench::report::{Figure, Row};
use crate::commands::bench::server::Server;

pub async fn measure(setup: &Setup<'_>, bulk: Streams, chat: Streams) -> anyhow::Result<Vec<Row>> {
    let url = setup.settings.postgres()?;
    let config = format!("store = {}", toml::Value::from(url.replace("${", "$${")));
    let token = runbus::server::new_token();
    let node = || Server::hub(setup.data_directory()?, &config, &token);
    let (single, one, other) = (setup.start_hub("").await?, node()?, node()?);

    let mut rows = Vec::new();
    // On a small machine `chat` leaves the database no CPU, and its delay is then that of a backlog.
    let light = Streams { runs: chat.runs / 4, ..chat };
    let cases = [
        ("bulk", bulk, Figure::DeliveriesPerSecond),
        ("chat", chat, Figure::P99Ms),
        ("light", light, Figure::P99Ms),
    ];
    for (name, streams, figure) in cases {
        // The database may hold an earlier round's threads.
        let [single, one, other] = [&single, &one, &other].map(|node| node.target.in_new_project());
        let alone = streams.measure(&single, name).await?;
        let shared = streams.measure_across(&[&one, &other], name).await?.against(&alone, figure);
        rows.push(alone.named(format!("cluster/{name}-sqlite")));
        rows.push(shared.named(format!("cluster/{name}-two-nodes")));
    }
    // Nodes that were killed would be expelled in the middle of the next round.
    tokio::try_join!(one.shut_down(), other.shut_down())?;
    Ok(rows)
}
