//! What a hub counts, and the log lines that go with it.

use std::collections::HashSet;
use std::fmt::{Debug, Display};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use runbus_protocol::{Finding, Redaction};
use runbus_store::{Charge, RunKey, RunState, RunStatus};

use crate::caller::Caller;
use crate::refusal_log::RefusalLog;

type ByLabel = Family<[(&'static str, &'static str); 1], Counter>;
/// The labels are a tenant, an agent, and one more.
type ByTenant = Family<[(&'static str, String); 3], Counter>;

/// So many pairs of a tenant and an agent have figures of their own. Later ones share [`OTHER`].
const MAX_LABELLED_PAIRS: usize = 500;
/// No tenant or configured agent can have this name.
const OTHER: &str = "(other)";

pub(crate) struct Telemetry {
    registry: Registry,
    runs_started: Counter,
    runs_ended: ByLabel,
    tenant_runs: ByTenant,
    tokens: ByTenant,
    labelled_pairs: Mutex<HashSet<[String; 2]>>,
    runs_compacted: Counter,
    events: Counter,
    commit_seconds: Histogram,
    store_reopenings: Counter,
    findings: ByLabel,
    refusals: ByLabel,
    refusal_log: Mutex<RefusalLog>,
    notices: ByLabel,
    remote_batches: Counter,
    active_runs: Gauge,
    viewers: Gauge,
    queued_bytes: Gauge,
    max_viewer_lag: Gauge,
    memory_budget: Gauge,
    memory_reserved: Gauge,
}

/// A run whose log is being closed.
pub(crate) struct EndedRun<'r> {
    pub key: &'r RunKey,
    pub user: Option<&'r str>,
    pub agent: Option<&'r str>,
    pub trace_id: Option<&'r str>,
    pub state: &'r RunState,
    pub charges: &'r [Charge],
    pub events: u64,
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
        // An alert on a counter's increase misses its first count unless it has seen a zero.
        let runs_ended: ByLabel = add(all, "runs_ended", "Runs closed, by status");
        for status in
            [RunStatus::Finished, RunStatus::Interrupted, RunStatus::Cancelled, RunStatus::Failed]
        {
            runs_ended.get_or_create(&[("status", status.as_str())]).inc_by(0);
        }
        Self {
            commit_seconds,
            runs_ended,
            runs_started: add(all, "runs_started", "Runs admitted"),
            tenant_runs: add(all, "tenant_runs", "Runs closed, by tenant, agent and status"),
            tokens: add(all, "tokens", "Tokens that runs reported, by tenant, agent and kind"),
            labelled_pairs: Mutex::default(),
            runs_compacted: add(
                all,
                "runs_compacted",
                "Closed runs whose logs need no more compacting",
            ),
            store_reopenings: add(all, "store_reopenings", "Recoveries from a failed commit"),
            events: add(all, "events", "Events made durable"),
            findings: add(all, "findings", "Stored repairs, flags and refusals, by code"),
            refusals: add(all, "refusals", "Requests refused, by error code"),
            refusal_log: Mutex::default(),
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

    pub fn run_ended(&self, ended: &EndedRun<'_>) {
        let EndedRun { key, user, agent, trace_id: trace, state, charges, events } = *ended;
        let tenant = &*key.thread.tenant;
        let thread = &*key.thread.thread_id;
        let status = state.status.as_str();
        if state.status == RunStatus::Failed {
            // The error's message is left out, since an agent may have put a secret into it.
            let code = state.error.as_ref().and_then(|error| error.code.as_deref());
            let code = code.filter(|code| Redaction::is_plain_code(code));
            tracing::warn!(run = %key.id, tenant, user, agent, thread, status, code, trace, events, "run failed");
        } else {
            tracing::info!(run = %key.id, tenant, thread, status, events, "run ended");
        }

        self.runs_ended.get_or_create(&[("status", status)]).inc();
        let [tenant, agent] = self.labels_for(tenant, agent.unwrap_or_default());
        let labels = |name, value: &str| {
            [("tenant", tenant.clone()), ("agent", agent.clone()), (name, value.to_owned())]
        };
        self.tenant_runs.get_or_create(&labels("status", status)).inc();
        for Charge { counts, .. } in charges {
            for (kind, count) in [
                ("input", counts.input_tokens),
                ("output", counts.output_tokens),
                ("cached_input", counts.cached_input_tokens),
                ("reasoning", counts.reasoning_tokens),
            ] {
                if count > 0 {
                    self.tokens.get_or_create(&labels("kind", kind)).inc_by(count);
                }
            }
        }
    }

    fn labels_for(&self, tenant: &str, agent: &str) -> [String; 2] {
        let pair = [tenant, agent].map(str::to_owned);
        let mut labelled = self.labelled_pairs.lock();
        if !labelled.contains(&pair) {
            if labelled.len() >= MAX_LABELLED_PAIRS {
                return [OTHER.into(), OTHER.into()];
            }
            labelled.insert(pair.clone());
        }
        pair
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

    pub fn limit_met(&self, caller: &Caller, code: &'static str, message: &str) {
        if self.refusal_log.lock().is_first(caller, code, Instant::now()) {
            let user = caller.user.as_deref();
            tracing::info!(
                tenant = &*caller.tenant,
                user,
                code,
                reason = message,
                "refused at a limit"
            );
        }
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
