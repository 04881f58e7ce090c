//! Which workload meets which server when, and what ends a round early.

use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::peer::Peer;
use super::progress;
use super::report::{self, Row};
use super::target::Target;
use super::workloads::{Settings, Setup, Subject, Workload};
use crate::commands::terminal::aside;

/// What a hub that the bench starts promises, to set beside what its peers do.
const GUARANTEE: &str =
    "Synced before it answers or shows; resumes; verifies and repairs AG-UI; auth";

pub struct Rounds {
    repeat: usize,
    timeout: Duration,
    signals: [Signal; 3],
}

impl Rounds {
    pub fn new(repeat: usize, timeout: Duration) -> std::io::Result<Self> {
        let signals = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ];
        Ok(Self { repeat, timeout, signals })
    }

    /// The medians of `workload` on the hub, which is `named` or else new each round, and on its peers.
    pub async fn race(
        &mut self,
        workload: Workload,
        settings: &Settings,
        named: Option<&Target>,
        peers: &[Peer],
    ) -> anyhow::Result<Vec<Row>> {
        let own = (!peers.is_empty()).then_some(GUARANTEE);
        let peers = peers.iter().filter(|peer| peer.workloads.contains(&workload));
        let entrants: Vec<Option<&Peer>> = [None].into_iter().chain(peers.map(Some)).collect();
        let mut results = vec![Vec::new(); entrants.len()];
        for round in 0..self.repeat {
            // No server always goes first.
            for entrant in (round..round + entrants.len()).map(|turn| turn % entrants.len()) {
                let (server, guarantee, subject) = match (entrants[entrant], named) {
                    (Some(peer), _) => (&*peer.name, Some(&*peer.guarantee), Subject::Peer(peer)),
                    (None, Some(hub)) => ("runbus", None, Subject::Named(hub.in_new_project())),
                    (None, None) => ("runbus", own, Subject::Own),
                };
                let (name, setup) =
                    (format!("{workload} on {server}"), Setup { settings, subject });
                let lasting =
                    if workload == Workload::Soak { settings.duration } else { Duration::ZERO };
                let rows = self.one(&name, round, lasting, workload.measure(&setup)).await;
                if let Subject::Named(hub) = &setup.subject {
                    self.tidy(hub).await;
                }
                let rows = rows?.into_iter().map(|row| Row {
                    server: server.into(),
                    guarantee: guarantee.map(Into::into),
                    ..row
                });
                results[entrant].push(rows.collect());
            }
        }
        let mut rows = report::medians(&results[0]);
        for rounds in &results[1..] {
            for (index, row) in report::medians(rounds).into_iter().enumerate() {
                rows.push(row.behind(&rows[index], workload.prize()));
            }
        }
        Ok(rows)
    }

    /// The medians of whatever `measure` gives.
    pub async fn repeat(
        &mut self,
        name: &str,
        mut measure: impl AsyncFnMut() -> anyhow::Result<Vec<Row>>,
    ) -> anyhow::Result<Vec<Row>> {
        let mut results = Vec::new();
        for round in 0..self.repeat {
            results.push(self.one(name, round, Duration::ZERO, measure()).await?);
        }
        Ok(report::medians(&results))
    }

    async fn one(
        &mut self,
        name: &str,
        round: usize,
        lasting: Duration,
        work: impl Future<Output = anyhow::Result<Vec<Row>>>,
    ) -> anyhow::Result<Vec<Row>> {
        let title = format!("{name}, round {} of {}", round + 1, self.repeat);
        tokio::select! {
            biased;
            never = progress::show(&title) => match never {},
            rows = self.bound(lasting, work) => rows.with_context(|| format!("{name} failed")),
        }
    }

    async fn tidy(&mut self, hub: &Target) {
        if self.bound(Duration::ZERO, hub.delete_project()).await.is_err() {
            let project = hub.project.as_deref().unwrap_or_default();
            aside(&format!(
                "runbus: any threads of this round are still in the project {project}\n"
            ));
        }
    }

    /// Gives `work` the timeout on top of what it is meant to last. Dropping it is what ends its
    /// servers and removes their data.
    async fn bound<T>(
        &mut self,
        lasting: Duration,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let signals = self.signals.iter_mut().map(|signal| Box::pin(signal.recv()));
        tokio::select! {
            biased;
            _ = futures::future::select_all(signals) => Err(anyhow!("stopped by a signal")),
            done = tokio::time::timeout(self.timeout.saturating_add(lasting), work) => {
                done.unwrap_or_else(|_| Err(anyhow!("it took longer than --timeout allows")))
            }
        }
    }
}
