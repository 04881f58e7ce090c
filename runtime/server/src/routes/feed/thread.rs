//! A thread's events, as a follower gets them, and its record whenever that changes.

use std::time::Duration;

use futures::StreamExt;
use memchr::memmem;
use runbus_bus::{Follow, Hub, HubError, Subscription};
use tokio::sync::Notify;

use super::Watch;
use super::notice::{FramesFollow, ThreadChanged};
use super::outlet::Outlet;

/// A thread can be renamed or archived, and a run can be queued or closed, without any event.
const RECORD_PERIOD: Duration = Duration::from_secs(1);

/// Fails when the thread has been deleted, and never ends otherwise.
pub(super) async fn send(hub: &Hub, watch: &Watch, outlet: &Outlet) -> Result<(), HubError> {
    let follow = Follow { after: watch.after, ..Follow::default() };
    let subscription = hub.follow_thread(&watch.thread_id, follow).await?;
    let run_changed = Notify::new();
    tokio::select! {
        sent = send_events(subscription, &watch.key, &run_changed, outlet) => sent,
        sent = send_records(hub, watch, &run_changed, outlet) => sent,
    }
}

async fn send_events(
    mut subscription: Subscription,
    key: &str,
    run_changed: &Notify,
    outlet: &Outlet,
) -> Result<(), HubError> {
    while let Some(frames) = subscription.next().await.transpose()? {
        let Some(last) = frames.iter().last() else { continue };
        let after = last.seq.map(|id| id.to_string());
        let may_begin_or_end = memmem::find(frames.bytes(), b"\"RUN_").is_some();
        let message = FramesFollow { key, frames: frames.iter().count(), after };
        outlet.send_with(&message, frames).await?;
        if may_begin_or_end {
            run_changed.notify_one();
        }
    }
    Err(HubError::UnknownThread)
}

async fn send_records(
    hub: &Hub,
    watch: &Watch,
    run_changed: &Notify,
    outlet: &Outlet,
) -> Result<(), HubError> {
    let mut sent = None;
    loop {
        let record = hub.thread_record(&watch.thread_id).await?;
        if sent.as_ref() != Some(&record) {
            outlet.send(&ThreadChanged { key: &watch.key, thread: &record }).await?;
            sent = Some(record);
        }
        tokio::select! {
            () = run_changed.notified() => {}
            () = tokio::time::sleep(RECORD_PERIOD) => {}
        }
    }
}
