//! What a hub counts, and the log lines that go with it.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use runbus_protocol::Pipeline;

use crate::notice::{Notice, Undelivered};
use crate::run::standing_of;
use runbus_store::{Changes, RunKey};

type ByLabel = Family<[(&'static str, &'static str); 1], Counter>;

pub(crate) struct Metrics {
    registry: Registry,
    runs_started: Counter,
    runs_ended: ByLabel,
    events: Counter,
    commit_seconds: Histogram,
    findings: ByLabel,
    refusals: ByLabel,
    notices: ByLabel,
    mirrored: Counter,
    gauges: [Gauge; 4],
}

/// What is measured only when someone asks.
#[derive(Debug, Default)]
pub(crate) struct Levels {
    pub active_runs: usize,
    pub viewers: usize,
    pub queued_bytes: usize,
    pub max_viewer_lag: u64,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            registry: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("runbus");
        let all = &mut registry;
        // From 0.1 ms to 3.3 s.
        let buckets = exponential_buckets(0.0001, 2.0, 16);
        Self {
            runs_started: add(all, "runs_started", "Runs admitted", Counter::default()),
            runs_ended: add(all, "runs_ended", "Runs closed, by status", Family::default()),
            events: add(all, "events", "Events made durable", Counter::default()),
            commit_seconds: add(
                all,
                "commit_seconds",
                "Time of one group commit, with its sync",
                Histogram::new(buckets),
            ),
            findings: add(
                all,
                "findings",
                "Stored repairs, flags and refusals, by code",
                Family::default(),
            ),
            refusals: add(all, "refusals", "Requests refused, by error code", Family::default()),
            notices: add(
                all,
                "notices",
                "Webhook notices delivered or lost, and attempts that failed",
                Family::default(),
            ),
            mirrored: add(
                all,
                "mirrored_batches",
                "Batches read to follow other nodes' runs",
                Counter::default(),
            ),
            gauges: [
                add(all, "runs_active", "Runs whose log is open", Gauge::default()),
                add(all, "viewers", "Open streams", Gauge::default()),
                add(
                    all,
                    "queue_bytes",
                    "Bytes accepted from producers and not yet durable",
                    Gauge::default(),
                ),
                add(
                    all,
                    "viewer_lag_events",
                    "How far the slowest viewer of a live run is behind",
                    Gauge::default(),
                ),
            ],
            registry,
        }
    }

    pub fn run_started(&self, run: &RunKey, agent: Option<&str>) {
        self.runs_started.inc();
        tracing::debug!(run = %run.id, tenant = &*run.thread.tenant, thread = &*run.thread.thread_id, agent, "run started");
    }

    /// Counts and logs a run's new findings, and its end.
    pub fn run_changed(&self, run: &RunKey, changes: &Changes, pipeline: &Pipeline) {
        for finding in &changes.findings {
            self.findings.get_or_create(&[("code", finding.code.as_str())]).inc();
            tracing::warn!(run = %run.id, seq = finding.seq, code = %finding.code, action = ?finding.action, "{}", finding.message);
        }
        if changes.close.is_some() {
            let status = standing_of(pipeline, true).status.as_str();
            self.runs_ended.get_or_create(&[("status", status)]).inc();
            let (tenant, thread) = (&*run.thread.tenant, &*run.thread.thread_id);
            tracing::info!(run = %run.id, tenant, thread, status, events = pipeline.last_seq(), "run ended");
        }
    }

    pub fn committed(&self, took: Duration) {
        self.commit_seconds.observe(took.as_secs_f64());
    }

    pub fn recorded(&self, events: u64) {
        self.events.inc_by(events);
    }

    pub fn mirrored(&self, batches: usize) {
        self.mirrored.inc_by(batches as u64);
    }

    pub fn refused(&self, code: &'static str) {
        self.refusals.get_or_create(&[("code", code)]).inc();
    }

    pub fn notice_delivered(&self) {
        self.notices.get_or_create(&[("result", "delivered")]).inc();
    }

    pub fn notice_failed(&self, notice: &Notice, cause: &Undelivered) {
        self.notices.get_or_create(&[("result", "failed")]).inc();
        tracing::warn!(notice = notice.id, to = ?notice.to, %cause, "a notice did not arrive");
    }

    pub fn notice_lost(&self, notice: &Notice, reason: &str) {
        self.notices.get_or_create(&[("result", "lost")]).inc();
        tracing::error!(notice = notice.id, to = ?notice.to, "gave a notice up: {reason}");
    }

    /// Everything, in the OpenMetrics text format.
    pub fn encode(&self, levels: &Levels) -> String {
        let values = [
            levels.active_runs as i64,
            levels.viewers as i64,
            levels.queued_bytes as i64,
            levels.max_viewer_lag as i64,
        ];
        for (gauge, value) in self.gauges.iter().zip(values) {
            gauge.set(value);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a String takes every write");
        text
    }
}
