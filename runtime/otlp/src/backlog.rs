//! Counts the spans that wait and those that are lost. The library logs a full queue only once, and
//! a failed export every time, so this logs both at one steady rate instead.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;

const LOG_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Backlog {
    /// The collector's scheme, host and port.
    collector: String,
    capacity: usize,
    waiting: AtomicUsize,
    losses: Mutex<Losses>,
}

#[derive(Debug, Default)]
struct Losses {
    total: usize,
    logged_at: Option<Instant>,
}

impl Backlog {
    pub fn new(collector: String, capacity: usize) -> Self {
        Self { collector, capacity, waiting: AtomicUsize::new(0), losses: Mutex::default() }
    }

    /// Whether the queue has room for one more span. If it has none, that span counts as lost.
    pub fn admit(&self) -> bool {
        let has_room = self.waiting.fetch_add(1, Ordering::AcqRel) < self.capacity;
        if !has_room {
            self.waiting.fetch_sub(1, Ordering::AcqRel);
            self.lose(1, &"the queue is full, since the collector takes them too slowly");
        }
        has_room
    }

    fn lose(&self, count: usize, cause: &dyn Display) {
        let Some(total) = self.losses.lock().add(count, Instant::now()) else { return };
        tracing::warn!(collector = self.collector, total, %cause, "spans were lost");
    }
}

impl Losses {
    /// Gives the total so far if it is time to log that.
    fn add(&mut self, count: usize, now: Instant) -> Option<usize> {
        self.total += count;
        if self.logged_at.is_some_and(|at| now < at + LOG_INTERVAL) {
            return None;
        }
        self.logged_at = Some(now);
        Some(self.total)
    }
}

/// Posts each batch through `sender`, and tells the backlog what became of it.
#[derive(Debug)]
pub(crate) struct CountedSender {
    pub sender: opentelemetry_otlp::SpanExporter,
    pub backlog: Arc<Backlog>,
}

impl SpanExporter for CountedSender {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len();
        self.backlog.waiting.fetch_sub(count, Ordering::AcqRel);
        if let Err(error) = self.sender.export(batch).await {
            self.backlog.lose(count, &error);
        }
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.sender.set_resource(resource);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losses_are_logged_at_once_and_then_each_minute_with_their_total() {
        let start = Instant::now();
        let mut losses = Losses::default();
        let logged = [0, 1, 59, 60, 61].map(|at| losses.add(2, start + Duration::from_secs(at)));
        assert_eq!(logged, [Some(2), None, None, Some(8), None]);
    }
}
