//! Tells nodes by `NOTIFY` that there is something to read. They also poll, or are told that wakeups
//! may have been missed, so a lost one only delays.
//!
//! A notification holds a lock on the whole server until its transaction commits. So none is sent
//! within a commit that waits for the disk.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_postgres::AsyncMessage;
use uuid::Uuid;

use super::address::Address;
use super::error::QueryError;
use super::pool::{Pool, sql};
use crate::cluster::{NodeId, Wakeup};

/// A payload has fewer than 8,000 bytes, and an id takes 33.
const IDS_PER_NOTIFICATION: usize = 240;
/// The shortest time between two announcements. One costs the database about as much as a commit,
/// counting the reads that it causes, so commits that are close together share one.
const MIN_GAP: Duration = Duration::from_millis(4);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// Collects the runs that have new events and the threads that have new runs, and announces them to every node.
#[derive(Default)]
pub(super) struct Announcer {
    runs: Mutex<HashSet<Uuid>>,
    changed: Notify,
}

impl Announcer {
    pub fn add(&self, runs: impl Iterator<Item = Uuid>) {
        self.runs.lock().extend(runs);
        self.changed.notify_one();
    }

    pub async fn run(self: Arc<Self>, pool: Arc<Pool>) {
        loop {
            self.changed.notified().await;
            let gap = tokio::time::sleep(MIN_GAP);
            let due = std::mem::take(&mut *self.runs.lock());
            let ids: Vec<String> = due.iter().map(|id| id.simple().to_string()).collect();
            let payloads: Vec<String> =
                ids.chunks(IDS_PER_NOTIFICATION).map(|ids| ids.join(" ")).collect();
            if !payloads.is_empty() {
                let notify = sql!("SELECT pg_notify('runbus_runs', unnest($1::text[]))", payloads);
                // A follower of an idle thread does not poll, so an announcement must not be lost.
                if pool.query(super::SHORT_TIMEOUT, notify).await.is_err() {
                    tokio::time::sleep(RECONNECT_PAUSE).await;
                    self.add(due.into_iter());
                }
                gap.await;
            }
        }
    }
}

/// Listens on a connection of its own, and connects again whenever that is lost.
pub(super) async fn listen(address: Address, on_wakeup: Box<dyn Fn(Wakeup) + Send + Sync>) {
    loop {
        if let Err(error) = listen_once(&address, &on_wakeup).await {
            tracing::debug!(cause = %error, "the connection for notifications was lost");
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn listen_once(
    address: &Address,
    on_wakeup: &(impl Fn(Wakeup) + Sync),
) -> Result<(), QueryError> {
    let (client, mut connection) = address.config.connect(address.tls.clone()).await?;
    let subscribing = async {
        client.batch_execute("LISTEN runbus_runs; LISTEN runbus_letters").await?;
        on_wakeup(Wakeup::Missed);
        std::future::pending().await
    };
    let reading = async {
        while let Some(message) =
            std::future::poll_fn(|context| connection.poll_message(context)).await
        {
            let AsyncMessage::Notification(notification) = message? else { continue };
            let payload = notification.payload();
            on_wakeup(match notification.channel() {
                "runbus_letters" => Wakeup::Message(payload.parse::<NodeId>().unwrap_or_default()),
                _ => Wakeup::Runs(payload.split(' ').flat_map(Uuid::try_parse).collect()),
            });
        }
        Ok(())
    };
    tokio::select! { result = subscribing => result, result = reading => result }
}
