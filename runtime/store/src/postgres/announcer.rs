//! Tells nodes that there is something to read: by `NOTIFY`, and through a table if any of them is
//! behind a pooler. They also poll, or are told that wakeups may have been missed, so a lost one
//! only delays.
//!
//! A notification holds a lock on the whole server until its transaction commits. So none is sent
//! within a commit that waits for the disk.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use super::pool::Pool;
use super::statement::{Statement, sql};
use crate::cluster::NodeId;

/// A payload has fewer than 8,000 bytes, and an id takes 33.
const IDS_PER_NOTIFICATION: usize = 240;
/// The shortest time between two announcements. One costs the database about as much as a commit,
/// counting the reads that it causes, so commits that are close together share one.
const MIN_GAP: Duration = Duration::from_millis(4);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The table keeps this many of a node's announcements, which is a second's worth or more.
const KEPT: i64 = 256;

const NOTIFY: &str = "SELECT pg_notify('runbus_runs', unnest($1::text[]))";

/// Collects the runs that have new events and the threads that have new runs, and announces them to
/// every node.
#[derive(Default)]
pub(super) struct Announcer {
    runs: Mutex<HashSet<Uuid>>,
    has_pollers: AtomicBool,
    changed: Notify,
}

impl Announcer {
    pub fn add(&self, runs: impl Iterator<Item = Uuid>) {
        self.runs.lock().extend(runs);
        self.changed.notify_one();
    }

    /// Notes whether any node polls for announcements.
    pub fn set_has_pollers(&self, has_pollers: bool) {
        let had_pollers = self.has_pollers.swap(has_pollers, Relaxed);
        if has_pollers && !had_pollers {
            // The number of this announcement shows a poller whether it has missed earlier ones.
            self.add([Uuid::nil()].into_iter());
        }
    }

    pub async fn run(self: Arc<Self>, pool: Arc<Pool>, node: Arc<AtomicI64>) {
        let mut number = 0;
        loop {
            self.changed.notified().await;
            let gap = tokio::time::sleep(MIN_GAP);
            let due = Vec::from_iter(std::mem::take(&mut *self.runs.lock()));
            if due.is_empty() {
                continue;
            }
            number += 1;
            let announcement = if self.has_pollers.load(Relaxed) {
                notify_and_record(&due, node.load(Relaxed), number)
            } else {
                sql!(NOTIFY, payloads(&due))
            };
            // A follower of an idle thread does not poll, so an announcement must not be lost.
            if pool.query(super::SHORT_TIMEOUT, announcement).await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
                self.add(due.into_iter());
            }
            gap.await;
        }
    }
}

fn payloads(ids: &[Uuid]) -> Vec<String> {
    let ids: Vec<String> = ids.iter().map(|id| id.simple().to_string()).collect();
    ids.chunks(IDS_PER_NOTIFICATION).map(|ids| ids.join(" ")).collect()
}

/// Old rows are removed 16 at a time. The lower bound keeps that from passing all earlier ones.
fn notify_and_record(ids: &[Uuid], node: NodeId, number: i64) -> Statement<'_> {
    let query = format!(
        "WITH added AS (INSERT INTO announcements VALUES ($2, $3, $4) ON CONFLICT DO NOTHING), removed AS (
             DELETE FROM announcements WHERE $3 % 16 = 0 AND node = $2 AND number BETWEEN $3 - 2 * {KEPT} AND $3 - {KEPT}
         ) {NOTIFY}"
    );
    sql!(query, payloads(ids), node, number, ids)
}
