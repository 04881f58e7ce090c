//! Telling nodes that there is something to read, by `NOTIFY`. They also poll, so a lost hint only delays.
//!
//! A notification takes a lock on the whole server until its commit, so none is sent within a commit
//! that waits for the disk.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::{NodeId, Wakeup};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_postgres::AsyncMessage;
use uuid::Uuid;

use super::address::Address;
use super::pool::{Fault, Pool, sql};

/// A payload has fewer than 8,000 bytes, and an id takes 33.
const IDS_PER_HINT: usize = 240;
/// What is committed meanwhile shares the next hint. With the reads that it causes, a hint costs the
/// database about as much as a commit.
const MIN_GAP: Duration = Duration::from_millis(4);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// The runs that have grown since the last hint went out.
#[derive(Default)]
pub(super) struct Grown {
    runs: Mutex<HashSet<Uuid>>,
    changed: Notify,
}

impl Grown {
    pub fn add(&self, runs: impl Iterator<Item = Uuid>) {
        self.runs.lock().extend(runs);
        self.changed.notify_one();
    }

    pub async fn announce(self: Arc<Self>, pool: Arc<Pool>) {
        loop {
            self.changed.notified().await;
            let gap = tokio::time::sleep(MIN_GAP);
            let ids: Vec<String> =
                self.runs.lock().drain().map(|id| id.simple().to_string()).collect();
            let payloads: Vec<String> = ids.chunks(IDS_PER_HINT).map(|ids| ids.join(" ")).collect();
            if !payloads.is_empty() {
                let notify = sql!("SELECT pg_notify('runbus_runs', unnest($1::text[]))", payloads);
                let _ = pool.query(super::BEAT_PATIENCE, notify).await;
                gap.await;
            }
        }
    }
}

/// Listens on a connection of its own, and connects again whenever that is lost.
pub(super) async fn listen(address: Address, take: Box<dyn Fn(Wakeup) + Send + Sync>) {
    loop {
        if let Err(fault) = listen_once(&address, &take).await {
            tracing::debug!(cause = %fault, "the connection for notifications was lost");
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn listen_once(address: &Address, take: &(impl Fn(Wakeup) + Sync)) -> Result<(), Fault> {
    let (client, mut connection) = address.config.connect(address.tls.clone()).await?;
    let subscribing = async {
        client.batch_execute("LISTEN runbus_runs; LISTEN runbus_letters").await?;
        take(Wakeup::Missed);
        std::future::pending().await
    };
    let reading = async {
        while let Some(message) =
            std::future::poll_fn(|context| connection.poll_message(context)).await
        {
            let AsyncMessage::Notification(notification) = message? else { continue };
            let payload = notification.payload();
            take(match notification.channel() {
                "runbus_letters" => Wakeup::Message(payload.parse::<NodeId>().unwrap_or_default()),
                _ => Wakeup::Runs(payload.split(' ').flat_map(Uuid::try_parse).collect()),
            });
        }
        Ok(())
    };
    tokio::select! { result = subscribing => result, result = reading => result }
}
