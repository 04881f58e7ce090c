//! `overload`: a quiet tenant's delays alone, and then beside each of the heavy loads.
//!
//! Each load gets a hub of its own, with the memory budget that a cap of 1 GiB gives by default. The
//! load has an OS thread of its own, so that the quiet tenant does not wait for it inside the load
//! tester.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use strum::VariantArray;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Setup;
use super::heavy_loads::HeavyLoad;
use crate::meter::peak_mib;
use crate::pace::Pace;
use crate::report::{Figure, MIB, Row};
use crate::target::Target;

const CAP_MIB: usize = 1024;
/// Each of the quiet tenant's clients makes this many requests, at 50 a second.
const QUIET_REQUESTS: usize = 500;

const QUESTION: &str = r#"{"messages":[{"role":"user","content":"Is anyone there?"}]}"#;
const WORD: &str = r#"{"hook":"text","delta":"word "}"#;

/// What the quiet tenant has waited for.
struct Quiet {
    /// From the start of a run of the echo agent to its end.
    turns: Row,
    /// For one event to be acknowledged.
    events: Row,
}

pub async fn measure(setup: &Setup<'_>) -> anyhow::Result<Vec<Row>> {
    let quiet_token = runbus_server::new_token();
    let loud_token = runbus_server::new_token();
    let config = format!(
        "limits.max_memory_bytes = {}\n\
         tenants.quiet.token = '{quiet_token}'\ntenants.loud.token = '{loud_token}'",
        CAP_MIB / 2 * MIB as usize,
    );
    // A finding is a line in the hub's log, which would bury the report.
    let config = config + "\nlimits.max_findings = 0";
    let requests = setup.scaled(QUIET_REQUESTS);
    let start_hub = || {
        // Earlier writes, and the removal of the last hub's files, must not slow down its syncs.
        rustix::fs::sync();
        setup.start_hub(&config)
    };
    let hub = start_hub().await?;
    let alone = Quiet::measure(&hub.target.with_token(&quiet_token), requests, "alone").await?;
    drop(hub);

    let mut turns = vec![alone.turns.clone()];
    let mut events = vec![alone.events.clone()];
    let mut loads = Vec::new();
    for load in HeavyLoad::VARIANTS {
        let hub = start_hub().await?;
        let prepared = load.prepare(setup, hub.target.with_token(&loud_token)).await?;
        let stop = CancellationToken::new();
        let (report, served) = oneshot::channel();
        let loading = prepared.run(stop.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let started = Instant::now();
        std::thread::spawn(move || drop(report.send(runtime.block_on(loading))));
        let quiet = async {
            let _stop = stop.drop_guard();
            Quiet::measure(&hub.target.with_token(&quiet_token), requests, load.into()).await
        };
        let (beside, served) = tokio::try_join!(quiet, async { served.await? })?;

        hub.target.connect().await?.request("GET", "/health", b"").await?;
        let peak = peak_mib(&[&hub.target]).await;
        let mut row = Row::new(format!("overload/load/{}", <&str>::from(load)), served)
            .with_rate(Figure::RunsPerSecond, served, started.elapsed())
            .with(Figure::MemoryMib, peak);
        if peak > Some(CAP_MIB as f64) {
            row.failures.push(format!("the hub took more than {CAP_MIB} MiB"));
        }
        loads.push(row);
        turns.push(beside.turns.with_ratio_to(&alone.turns, Figure::P99Ms));
        events.push(beside.events.with_ratio_to(&alone.events, Figure::P99Ms));
    }
    Ok([turns, events, loads].concat())
}

impl Quiet {
    async fn measure(target: &Target, requests: usize, case: &str) -> anyhow::Result<Self> {
        let pace = Pace::start(4, requests);
        let turns = |client| delays(target, &pace, client, requests, "/".into(), QUESTION);
        let events = |client| {
            let path = format!("/v1/threads/quiet{client}/runs/run/events");
            delays(target, &pace, client, requests, path, WORD)
        };
        let all = tokio::try_join!(turns(0), events(1), turns(2), events(3))?;
        let row = |kind, delays: Vec<Duration>| {
            Row::new(format!("overload/{kind}/{case}"), delays.len()).with_delays(&delays)
        };
        Ok(Self {
            turns: row("turn", [all.0, all.2].concat()),
            events: row("event", [all.1, all.3].concat()),
        })
    }
}

/// Posts `body` at the `pace` of one `client`. Each delay counts from when its request was due.
async fn delays(
    target: &Target,
    pace: &Arc<Pace>,
    client: usize,
    requests: usize,
    path: String,
    body: &str,
) -> anyhow::Result<Vec<Duration>> {
    let mut connection = target.connect().await?;
    let mut delays = Vec::new();
    for request in 0..requests {
        pace.wait_for_next(client).await;
        let reply = connection.request("POST", &path, body.as_bytes()).await?;
        delays.push(pace.due(client, request).elapsed());
        let expected = match body {
            QUESTION => "RUN_FINISHED".to_owned(),
            _ => format!(r#""nextOffset":{}"#, request + 1),
        };
        let reply = String::from_utf8_lossy(&reply);
        ensure!(reply.contains(&expected), "the quiet tenant got {reply:.300}");
    }
    Ok(delays)
}
