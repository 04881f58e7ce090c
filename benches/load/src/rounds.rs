//! Repeats a measurement on each server, and ends a round early on a timeout or on request.

use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::StreamExt;
use futures::stream::LocalBoxStream;
use runbus_client::HttpAgent;

use crate::endpoint::EndpointLoad;
use crate::progress::{self, Output};
use crate::report::{self, Row};
use crate::target::Target;
use crate::workloads::{Peer, Settings, Setup, Subject, Workload};

/// What a hub that a round starts promises for an event. A race shows it beside what the peers
/// promise.
const GUARANTEE: &str =
    "Synced before it answers or shows; resumes; verifies and repairs AG-UI; auth";

/// Runs each measurement several times, and gives the medians.
pub struct Rounds<O> {
    repeat: usize,
    watchdog: Watchdog,
    output: O,
}

struct Watchdog {
    timeout: Duration,
    stop_signals: LocalBoxStream<'static, ()>,
}

impl<O: Output> Rounds<O> {
    /// Makes `repeat` rounds of each measurement. A round fails if it takes longer than `timeout`,
    /// or if `stop_signals` yields an item.
    pub fn new(
        repeat: usize,
        timeout: Duration,
        stop_signals: LocalBoxStream<'static, ()>,
        output: O,
    ) -> Self {
        Self { repeat, watchdog: Watchdog { timeout, stop_signals }, output }
    }

    /// Measures `workload` on the hub, and on those `peers` that take it. Unless a hub is `named`,
    /// each round starts its own.
    pub async fn race(
        &mut self,
        workload: Workload,
        settings: &Settings,
        named: Option<&Target>,
        peers: &[Peer],
    ) -> anyhow::Result<Vec<Row>> {
        let own = (!peers.is_empty()).then_some(GUARANTEE);
        let peers = peers.iter().filter(|peer| peer.workloads.contains(&workload));
        let servers: Vec<Option<&Peer>> = [None].into_iter().chain(peers.map(Some)).collect();
        let extra_time =
            if workload == Workload::Soak { settings.soak_duration } else { Duration::ZERO };
        let mut results = vec![Vec::new(); servers.len()];
        for round in 0..self.repeat {
            // The order rotates, so that no server always goes first.
            for index in (round..round + servers.len()).map(|index| index % servers.len()) {
                let peer = servers[index];
                let server = peer.map_or("runbus", |peer| &peer.name);
                let (guarantee, subject) = match (peer, named) {
                    (Some(peer), _) => (Some(&*peer.guarantee), Subject::Peer(peer)),
                    (None, Some(hub)) => (None, Subject::Named(hub.in_new_project())),
                    (None, None) => (own, Subject::Own),
                };
                let name = format!("{workload} on {server}");
                let setup = Setup { settings, subject };
                let rows = self.run_round(&name, round, extra_time, workload.measure(&setup)).await;
                if let Subject::Named(hub) = &setup.subject {
                    self.clean_up(hub).await;
                }
                let rows = rows?.into_iter().map(|row| Row {
                    server: server.into(),
                    guarantee: guarantee.map(Into::into),
                    ..row
                });
                results[index].push(rows.collect());
            }
        }
        let mut rows = report::medians(&results[0]);
        for rounds in &results[1..] {
            for (index, row) in report::medians(rounds).into_iter().enumerate() {
                rows.push(row.with_lead_of(&rows[index], workload.ranking_figure()));
            }
        }
        Ok(rows)
    }

    /// Measures the endpoint that `agent` posts to. The report calls it `server`.
    pub async fn load_endpoint(
        &mut self,
        load: &EndpointLoad,
        agent: &HttpAgent,
        server: &str,
    ) -> anyhow::Result<Vec<Row>> {
        let mut results = Vec::new();
        for round in 0..self.repeat {
            let work = async { Ok(load.measure(agent).await) };
            results.push(self.run_round("endpoint", round, Duration::ZERO, work).await?);
        }
        let rows = report::medians(&results).into_iter();
        Ok(rows.map(|row| Row { server: server.into(), ..row }).collect())
    }

    async fn run_round(
        &mut self,
        name: &str,
        round: usize,
        extra_time: Duration,
        work: impl Future<Output = anyhow::Result<Vec<Row>>>,
    ) -> anyhow::Result<Vec<Row>> {
        let title = format!("{name}, round {} of {}", round + 1, self.repeat);
        progress::reset();
        let rows = tokio::select! {
            biased;
            never = self.output.show_round(&title) => match never {},
            rows = self.watchdog.watch(extra_time, work) => rows,
        };
        rows.with_context(|| format!("{name} failed"))
    }

    async fn clean_up(&mut self, hub: &Target) {
        if self.watchdog.watch(Duration::ZERO, hub.delete_project()).await.is_err() {
            let project = hub.project.as_deref().unwrap_or_default();
            self.output
                .warn(&format!("any threads of this round are still in the project {project}"));
        }
    }
}

impl Watchdog {
    /// Gives `work` the timeout plus `extra_time`. Dropping `work` ends its servers and removes
    /// their data.
    async fn watch<T>(
        &mut self,
        extra_time: Duration,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            Some(()) = self.stop_signals.next() => Err(anyhow!("stopped by a signal")),
            done = tokio::time::timeout(self.timeout.saturating_add(extra_time), work) => {
                done.unwrap_or_else(|_| Err(anyhow!("it took longer than --timeout allows")))
            }
        }
    }
}
