//! `bulk` and `chat` on two nodes that share PostgreSQL, against one node on SQLite.
//!
//! Publishers alternate between the nodes, and each run's viewer is on the node that its publisher
//! is not.

use super::Setup;
use super::streams::Streams;
use crate::report::{Figure, Row};

pub async fn measure(setup: &Setup<'_>, bulk: Streams, chat: Streams) -> anyhow::Result<Vec<Row>> {
    let url = setup.settings.postgres()?;
    let config = format!("store = {}", toml::Value::from(url.replace("${", "$${")));
    let token = runbus_server::new_token();
    let node = || setup.launch(&config, &token)?.hub();
    let single = setup.start_hub("").await?;
    let mut one = node()?;
    let mut other = node()?;

    let mut rows = Vec::new();
    // On a small machine `chat` leaves the database no CPU, and its delay is then that of a
    // backlog.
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
        let shared =
            streams.measure_across(&[&one, &other], name).await?.with_ratio_to(&alone, figure);
        rows.push(alone.named(format!("cluster/{name}-sqlite")));
        rows.push(shared.named(format!("cluster/{name}-two-nodes")));
    }
    // The nodes leave in order. If they were killed, the next round would have to expel them.
    tokio::try_join!(one.shut_down(), other.shut_down())?;
    Ok(rows)
}
