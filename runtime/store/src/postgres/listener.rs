//! Hears wakeups on a connection of its own, and connects again whenever that is lost or silent.
//!
//! A direct connection uses `LISTEN`. Through a pooler that would be left on a backend which other
//! programs get next, so there the listener polls the tables.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::{Notification, Row};
use uuid::Uuid;

use super::error::QueryError;
use super::link::{Link, Part};
use super::pool::unless;
use super::silence::PATIENCE;
use super::statement::{Statement, sql};
use super::watchdog::Watchdog;
use crate::cluster::{NodeId, Wakeup};

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// A connection that only listens owes no answer, so it is asked for one this often.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// The pause between polls is short for a while after one has found something.
const BUSY_PAUSE: Duration = Duration::from_millis(10);
const IDLE_PAUSE: Duration = Duration::from_millis(50);
const STAYS_BUSY: Duration = Duration::from_secs(2);

/// Each node's announcements after the given positions, and whether this node has a message.
const POLL: &str = "SELECT nodes.id, number, ids, nodes.id = $1 AND EXISTS (SELECT FROM letters WHERE node = $1) AS has_message
    FROM nodes LEFT JOIN LATERAL (
        SELECT number, ids FROM announcements
        WHERE node = nodes.id AND number > coalesce(($3::bigint[])[array_position($2::bigint[], nodes.id)], 0) ORDER BY number
    ) AS next ON true ORDER BY nodes.id, number";

pub(super) struct Listener {
    pub watchdog: Arc<Watchdog>,
    pub node: Arc<AtomicI64>,
    pub on_wakeup: Arc<dyn Fn(Wakeup) + Send + Sync>,
}

impl Listener {
    pub async fn run(self) {
        loop {
            let Err(error) = self.connect_and_hear().await;
            tracing::debug!(cause = %error, "the connection for wakeups was lost");
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn connect_and_hear(&self) -> Result<Infallible, QueryError> {
        let on_wakeup = self.on_wakeup.clone();
        let on_notification = Arc::new(move |it: Notification| on_wakeup(read(&it)));
        let mut link = self.watchdog.connector.connect(Some(on_notification)).await?;
        if link.is_pooled { self.poll(&mut link).await } else { self.listen(&mut link).await }
    }

    async fn listen(&self, link: &mut Link) -> Result<Infallible, QueryError> {
        let silence = self.watchdog.silence(link, PATIENCE);
        unless(silence, link.run_script("LISTEN runbus_runs; LISTEN runbus_letters")).await?;
        (self.on_wakeup)(Wakeup::Missed);
        loop {
            let _ = tokio::time::timeout(PING_INTERVAL, link.closed()).await;
            self.query(link, sql!("SELECT")).await?;
        }
    }

    async fn poll(&self, link: &mut Link) -> Result<Infallible, QueryError> {
        let mut polling_as = None;
        let mut positions = HashMap::new();
        let mut last_found = Instant::now();
        loop {
            let node = self.node.load(Relaxed);
            if polling_as.replace(node) != Some(node) {
                let enrol = "UPDATE nodes SET is_polling = true
                    WHERE id = $1 AND set_config('synchronous_commit', 'off', true) = 'off'";
                self.query(link, sql!(enrol, node)).await?;
                (self.on_wakeup)(Wakeup::Missed);
            }
            let (nodes, numbers): (Vec<NodeId>, Vec<i64>) = positions.iter().unzip();
            let rows = self.query(link, sql!(POLL, node, nodes, numbers)).await?;
            for wakeup in advance(&mut positions, &rows) {
                last_found = Instant::now();
                (self.on_wakeup)(wakeup);
            }
            sleep(if last_found.elapsed() < STAYS_BUSY { BUSY_PAUSE } else { IDLE_PAUSE }).await;
        }
    }

    async fn query(
        &self,
        link: &mut Link,
        statement: Statement<'_>,
    ) -> Result<Vec<Row>, QueryError> {
        let silence = self.watchdog.silence(link, PATIENCE);
        unless(silence, link.send(&[statement], Part::Whole)).await
    }
}

fn read(notification: &Notification) -> Wakeup {
    let payload = notification.payload();
    match notification.channel() {
        "runbus_letters" => Wakeup::Message(payload.parse::<NodeId>().unwrap_or_default()),
        _ => Wakeup::Runs(payload.split(' ').flat_map(Uuid::try_parse).collect()),
    }
}

/// Moves `positions` past the rows of a poll, and gives the wakeups that those hold.
fn advance(positions: &mut HashMap<NodeId, i64>, rows: &[Row]) -> Vec<Wakeup> {
    let before = std::mem::take(positions);
    let mut ids = Vec::new();
    let mut has_gap = false;
    let mut message = None;
    for row in rows {
        let node = row.get("id");
        let position = positions.entry(node).or_insert(before.get(&node).copied().unwrap_or(0));
        if let Some(number) = row.get("number") {
            has_gap |= number != *position + 1;
            *position = number;
            ids.extend(row.get::<_, Vec<Uuid>>("ids"));
        }
        if row.get("has_message") {
            message = Some(Wakeup::Message(node));
        }
    }
    // A node's announcements go with its lease, whether or not they have been read.
    has_gap |= before.keys().any(|node| !positions.contains_key(node));
    let runs = (!ids.is_empty()).then_some(Wakeup::Runs(ids));
    runs.into_iter().chain(message).chain(has_gap.then_some(Wakeup::Missed)).collect()
}
