//! What a hub counts, and the log lines that go with it.

use std::fmt::{Debug, Display};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use runbus_protocol::Finding;
use runbus_store::{RunKey, RunStatus};

type ByLabel = Family<[(&'static str, &'static str); 1], Counter>;

pub(crate) struct Telemetry {
    registry: Registry,
    runs_started: Counter,
    runs_ended: ByLabel,
    runs_compacted: Counter,
    events: Counter,
    commit_seconds: Histogram,
    store_reopenings: Counter,
    findings: ByLabel,
    refusals: ByLabel,
    notices: ByLabel,
    remote_batches: Counter,
    active_runs: Gauge,
    viewers: Gauge,
    queued_bytes: Gauge,
    max_viewer_lag: Gauge,
    memory_budget: Gauge,
    memory_reserved: Gauge,
}

/// The values that are measured only when someone asks for the metrics.
#[derive(Debug, Default)]
pub(crate) struct Levels {
    pub active_runs: usize,
    pub viewers: usize,
    pub queued_bytes: usize,
    pub max_viewer_lag: u64,
    pub memory_budget: usize,
    pub memory_reserved: usize,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Telemetry {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("runbus");
        let all = &mut registry;
        // The buckets go from 0.1 ms to 3.3 s.
        let commit_seconds = Histogram::new(exponential_buckets(0.0001, 2.0, 16));
        let help = "Time of one group commit, with its sync";
        all.register("commit_seconds", help, commit_seconds.clone());
        Self {
            commit_seconds,
            runs_started: add(all, "runs_started", "Runs admitted"),
            runs_ended: add(all, "runs_ended", "Runs closed, by status"),
            runs_compacted: add(
                all,
                "runs_compacted",
                "Closed runs whose logs need no more compacting",
            ),
            store_reopenings: add(all, "store_reopenings", "Recoveries from a failed commit"),
            events: add(all, "events", "Events made durable"),
            findings: add(all, "findings", "Stored repairs, flags and refusals, by code"),
            refusals: add(all, "refusals", "Requests refused, by error code"),
            notices: add(all, "notices", "Webhook notices delivered or lost, and failed attempts"),
            remote_batches: add(all, "mirrored_batches", "Batches read of other nodes' runs"),
            active_runs: add(all, "runs_active", "Runs whose log is open"),
            viewers: add(all, "viewers", "Open streams"),
            queued_bytes: add(all, "queue_bytes", "Bytes from producers that are not yet durable"),
            max_viewer_lag: add(all, "viewer_lag_events", "How far the slowest viewer is behind"),
            memory_budget: add(all, "memory_budget_bytes", "The hub's memory budget"),
            memory_reserved: add(all, "memory_reserved_bytes", "How much of it is in use"),
            registry,
        }
    }

    pub fn run_started(&self, run: &RunKey, agent: Option<&str>) {
        self.runs_started.inc();
        tracing::debug!(run = %run.id, tenant = &*run.thread.tenant, thread = &*run.thread.thread_id, agent, "run started");
    }

    pub fn run_ended(&self, run: &RunKey, status: RunStatus, events: u64) {
        let status = status.as_str();
        self.runs_ended.get_or_create(&[("status", status)]).inc();
        tracing::info!(run = %run.id, tenant = &*run.thread.tenant, thread = &*run.thread.thread_id, status, events, "run ended");
    }

    pub fn runs_compacted(&self, count: usize) {
        self.runs_compacted.inc_by(count as u64);
    }

    pub fn finding_stored(&self, run: &RunKey, finding: &Finding) {
        self.findings.get_or_create(&[("code", finding.code.as_str())]).inc();
        tracing::warn!(run = %run.id, seq = finding.seq, code = %finding.code, action = ?finding.action, "{}", finding.message);
    }

    pub fn commit_made(&self, took: Duration) {
        self.commit_seconds.observe(took.as_secs_f64());
    }

    pub fn store_reopened(&self) {
        self.store_reopenings.inc();
    }

    pub fn events_committed(&self, count: u64) {
        self.events.inc_by(count);
    }

    pub fn remote_batches_read(&self, count: usize) {
        self.remote_batches.inc_by(count as u64);
    }

    pub fn request_refused(&self, code: &'static str) {
        self.refusals.get_or_create(&[("code", code)]).inc();
    }

    pub fn notice_delivered(&self) {
        self.notices.get_or_create(&[("result", "delivered")]).inc();
    }

    pub fn notice_failed(&self, notice: &str, to: &impl Debug, cause: &impl Display) {
        self.notices.get_or_create(&[("result", "failed")]).inc();
        tracing::warn!(notice, ?to, %cause, "a notice did not arrive");
    }

    pub fn notice_lost(&self, notice: &str, to: &impl Debug, reason: &str) {
        self.notices.get_or_create(&[("result", "lost")]).inc();
        tracing::error!(notice, ?to, "gave a notice up: {reason}");
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn encode(&self, levels: &Levels) -> String {
        self.active_runs.set(levels.active_runs as i64);
        self.viewers.set(levels.viewers as i64);
        self.queued_bytes.set(levels.queued_bytes as i64);
        self.max_viewer_lag.set(levels.max_viewer_lag as i64);
        self.memory_budget.set(levels.memory_budget as i64);
        self.memory_reserved.set(levels.memory_reserved as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a String takes every write");
        text
    }
}
