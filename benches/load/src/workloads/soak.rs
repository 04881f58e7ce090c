//! `soak`: whether a hub under churn ends with the memory, descriptors and children that it began
//! with.
//!
//! The first tenth of the time warms it up. After that, and at the end, the churn stops and the
//! hub is measured at rest.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::try_join_all;

use super::Setup;
use super::churn::Client;
use crate::process::Process;
use crate::report::{Figure, Figures, MIB, Row};
use crate::target::Target;

const SAMPLES: u32 = 200;
/// A hub is at rest once it has no child, and has closed nothing for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// How many such periods to wait before the hub is measured as it is.
const MAX_QUIET_PERIODS: usize = 15;

/// How much a hub may grow and not count as leaking. The allocator keeps some pages, caches fill,
/// and connections to an upstream are kept. A leak of 300 bytes or one descriptor a run passes
/// these in 15 minutes.
const SPARE_MIB: f64 = 10.0;
const SPARE_DESCRIPTORS: f64 = 8.0;

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let mut clients = Client::all().await?;
    let hub = setup.start_hub(&Client::config(&clients)?).await?;
    Client::install_program(&hub)?;
    let process = hub.target.process.context("it needs a hub of its own")?;
    sample(process).context("it reads /proc, which this system lacks")?;

    let warm_up = setup.settings.soak_duration / 10;
    let start = phase("soak/start", &hub.target, process, &mut clients, warm_up).await?;
    let end = phase("soak/end", &hub.target, process, &mut clients, warm_up * 9).await?;
    let end = Row { failures: leaks(&start, &end), ..end }.with_ratio_to(&start, Figure::MemoryMib);
    Ok(vec![Row { timeline: Vec::new(), ..start }, end])
}

/// Churns for `time`, and gives what the hub holds once it is at rest again.
async fn phase(
    name: &str,
    target: &Target,
    process: Process,
    clients: &mut [Client],
    time: Duration,
) -> anyhow::Result<Row> {
    let started = Instant::now();
    let mut timeline = Vec::new();
    let churn = try_join_all(clients.iter_mut().map(|client| client.churn(target, started + time)));
    let sampling = async {
        loop {
            let seconds = (Figure::Seconds, started.elapsed().as_secs_f64());
            timeline
                .extend(sample(process).map(|held| held.into_iter().chain([seconds]).collect()));
            tokio::time::sleep(time / SAMPLES).await;
        }
    };
    let counts = tokio::select! { counts = churn => counts?, never = sampling => never };
    let runs = counts.iter().map(|(runs, _)| runs).sum();
    let checked = counts.iter().map(|(_, checked)| checked).sum();
    let elapsed = started.elapsed();
    let figures = at_rest(process).await.context("the hub has gone")?;
    let row = Row { figures, timeline, ..Row::new(name, checked) };
    Ok(row.with_rate(Figure::RunsPerSecond, runs, elapsed))
}

async fn at_rest(process: Process) -> Option<Figures> {
    let mut held = sample(process)?;
    for _ in 0..MAX_QUIET_PERIODS {
        tokio::time::sleep(QUIET_PERIOD).await;
        let before = std::mem::replace(&mut held, sample(process)?);
        if held[&Figure::Children] == 0.0
            && held[&Figure::Descriptors] == before[&Figure::Descriptors]
        {
            break;
        }
    }
    Some(held)
}

fn sample(process: Process) -> Option<Figures> {
    Some(Figures::from([
        (Figure::MemoryMib, process.resident_bytes()? / MIB),
        (Figure::Descriptors, process.descriptors()? as f64),
        (Figure::Children, process.descendants()?.len() as f64),
    ]))
}

fn leaks(start: &Row, end: &Row) -> Vec<String> {
    let mut leaks = Vec::new();
    let mut check = |figure, what: &str, spare: f64| {
        if let (Some(before), Some(after)) = (start.get(figure), end.get(figure))
            && after > before + spare
        {
            leaks.push(format!("the hub went from {before:.0} to {after:.0} {what}"));
        }
    };
    check(Figure::MemoryMib, "MiB of memory", SPARE_MIB);
    check(Figure::Descriptors, "descriptors", SPARE_DESCRIPTORS);
    check(Figure::Children, "child processes", 0.0);
    leaks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_growth_past_the_allowance_is_a_leak() {
        let held = |mib: f64, descriptors: f64, children: f64| {
            let row = Row::default().with(Figure::MemoryMib, mib);
            row.with(Figure::Descriptors, descriptors).with(Figure::Children, children)
        };
        let start = held(30.0, 20.0, 0.0);
        assert!(leaks(&start, &held(40.0, 28.0, 0.0)).is_empty());
        let found = [
            "the hub went from 30 to 41 MiB of memory",
            "the hub went from 20 to 29 descriptors",
            "the hub went from 0 to 1 child processes",
        ];
        assert_eq!(leaks(&start, &held(41.0, 29.0, 1.0)), found);
    }
}
