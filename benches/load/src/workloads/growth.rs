//! `growth`: the hub's CPU time for each delivery at ten times a size, against at that size.
//!
//! A ratio near 1, or below it, means that the cost of an event does not grow with that size.

use super::runs::ShortRuns;
use super::streams::Streams;
use super::{MANY_STARTS, Setup};
use crate::report::{Figure, Row};

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for size in ["runs", "viewers", "length", "history"] {
        let base = measure_case(setup, size, 1).await?.named(format!("growth/{size}/1x"));
        let grown = measure_case(setup, size, 10).await?.named(format!("growth/{size}/10x"));
        let grown = grown.with_ratio_to(&base, Figure::ServerCpuUs);
        rows.extend([base, grown]);
    }
    Ok(rows)
}

/// Measures `times` the base of one `size`, on a hub of its own.
async fn measure_case(setup: &Setup<'_>, size: &str, times: usize) -> anyhow::Result<Row> {
    let hub = setup.start_hub(MANY_STARTS).await?;
    let streams = match size {
        "runs" => Streams::unpaced(setup.scaled(100) * times, 1, 16, 100),
        "viewers" => Streams::unpaced(1, setup.scaled(100) * times, 64, 250),
        "length" => Streams::unpaced(4, 1, 64, setup.scaled(1000) * times),
        _ => {
            let runs = |runs| ShortRuns { runs, tokens: 200 };
            runs(setup.scaled(1000) * times).measure(&hub.target, "old").await?;
            return runs(setup.scaled(2000)).measure(&hub.target, "new").await;
        }
    };
    streams.measure(&hub.target, size).await
}
