//! Ends the wait for an answer once its connection has fallen [silent](super::silence).

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::connector::Connector;
use super::error::QueryError;
use super::link::Link;
use super::silence::{CHECK_INTERVAL, Silence};
use super::socket::Traffic;
use super::statement::sql;

/// A server that does not answer a check in this time has given no sign.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// The backends of this node that wait for anything but their client.
const WORKING: &str = "SELECT application_name FROM pg_stat_activity
    WHERE starts_with(application_name, $1) AND wait_event_type IS DISTINCT FROM 'Client'";

pub(super) struct Watchdog {
    pub connector: Arc<Connector>,
    /// All connections share each check, so a node has one under way at most.
    last_check: Mutex<Option<Check>>,
}

struct Check {
    began: Instant,
    working: Vec<String>,
}

impl Watchdog {
    pub fn new(connector: Arc<Connector>) -> Arc<Self> {
        Arc::new(Self { connector, last_check: Mutex::default() })
    }

    /// Resolves when `link` has been silent for as long as `patience`, counted from now.
    pub fn silence<'w>(
        &'w self,
        link: &Link,
        patience: Duration,
    ) -> impl Future<Output = QueryError> + use<'w> {
        self.watch(link.name.text.clone(), link.traffic.clone(), patience)
    }

    async fn watch(&self, name: String, traffic: Traffic, patience: Duration) -> QueryError {
        let mut silence = Silence::new(patience, Instant::now());
        loop {
            sleep_until(silence.next_check()).await;
            silence.note_sign(traffic.last());
            let asked = Instant::now();
            if asked < silence.next_check() {
                continue;
            }
            if Box::pin(self.is_working(&name, asked)).await {
                silence.note_sign(Instant::now());
            }
            silence.note_sign(traffic.last());
            if silence.note_doubt(asked) {
                self.connector.names.suspect_all();
                return QueryError::Silent;
            }
        }
    }

    async fn is_working(&self, name: &str, asked: Instant) -> bool {
        let mut last_check = self.last_check.lock().await;
        if last_check.as_ref().is_none_or(|check| check.began + CHECK_INTERVAL / 2 < asked) {
            let began = Instant::now();
            let working = timeout(CHECK_TIMEOUT, self.working()).await.ok().and_then(Result::ok);
            *last_check = Some(Check { began, working: working.unwrap_or_default() });
        }
        last_check.iter().any(|check| check.working.iter().any(|working| working == name))
    }

    async fn working(&self) -> Result<Vec<String>, QueryError> {
        let mut link = self.connector.connect(None).await?;
        link.name.is_at_rest = false;
        let rows = link.query_plainly(&sql!(WORKING, &self.connector.names.node)).await?;
        link.name.is_at_rest = true;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}
