//! A run's events with their times of arrival, and what they change about its record, its findings
//! and its trace.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use runbus_bus::{Hub, HubError, RunRecord, StoredEvent};
use runbus_protocol::Trace;
use schemars::JsonSchema;
use serde::Serialize;

use super::Watch;
use super::outlet::Outlet;
use crate::routes::runs::{self, AdvisedFinding};

/// Events are gathered for this long, since each message costs a read of the store.
const GATHERING: Duration = Duration::from_millis(50);

/// What is new about a watched run.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FeedRun")]
pub(super) struct Update<'u> {
    key: &'u str,
    after: String,
    run: &'u RunRecord,
    events: Vec<StoredEvent>,
    /// In the first message this is the whole trace, and after that what has changed.
    trace: Trace,
    /// All of them, in the first message and whenever there are more.
    #[serde(skip_serializing_if = "Option::is_none")]
    findings: Option<Vec<AdvisedFinding>>,
}

pub(super) async fn send(
    hub: &Hub,
    watch: &Watch,
    run_id: &str,
    with_hidden_events: bool,
    outlet: &Outlet,
) -> Result<(), HubError> {
    let after = watch.after.unwrap_or(0);
    let mut run = hub.run(&watch.thread_id, run_id).await?;
    let id = run.id.to_string();
    // The subscription only tells when there is more, since its frames have no times.
    let mut subscription = hub.subscribe(&watch.thread_id, &id, after).await?;
    let mut tracer = hub.tracer(&run, with_hidden_events);
    tracer.read_through(&run, after).await?;
    let mut sent_findings = None;
    loop {
        let events = tracer.read_page(&run, run.last_seq).await?;
        // Past the limit, the only finding that is still stored is the one that ends the run.
        let stored = (run.finding_count.min(hub.limits().max_findings), run.status);
        let mut findings = None;
        if sent_findings.replace(stored) != Some(stored) {
            findings = Some(runs::findings(hub, &run).await?);
        }
        let after = tracer.position().to_string();
        let trace = tracer.take_changes(&run);
        outlet.send(&Update { key: &watch.key, after, run: &run, events, trace, findings }).await?;
        if tracer.position() < run.last_seq {
            continue;
        }
        if run.ended_at.is_some() {
            return Ok(());
        }
        while subscription.position() <= tracer.position()
            && subscription.next().await.transpose()?.is_some()
        {}
        tokio::time::sleep(GATHERING).await;
        run = hub.run(&watch.thread_id, &id).await?;
    }
}

pub(super) async fn wait_for_end(hub: &Hub, thread_id: &str, run_id: &str) -> Result<(), HubError> {
    let run = hub.run(thread_id, run_id).await?;
    let subscription = hub.subscribe(thread_id, &run.id.to_string(), run.last_seq).await?;
    subscription.try_for_each(async |_| Ok(())).await
}
