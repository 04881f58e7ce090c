//! When each request of a paced load is due.
//!
//! The timetable is fixed at the start, and delays count from it. So a hub that stalls is charged
//! for the requests that could not be sent meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

/// Each run makes 50 requests a second.
const PERIOD_MILLIS: usize = 20;

pub struct Pace {
    start: Instant,
    /// For each run, a permit for every request that has come due.
    due_requests: Vec<Semaphore>,
}

impl Pace {
    /// Starts the clock. It has an OS thread of its own, since tokio's timers are up to 2 ms late.
    pub fn start(runs: usize, requests: usize) -> Arc<Self> {
        let start = Instant::now() + Duration::from_millis(PERIOD_MILLIS as u64);
        let due_requests = (0..runs).map(|_| Semaphore::new(0)).collect();
        let pace = Arc::new(Self { start, due_requests });
        let clock = pace.clone();
        std::thread::spawn(move || {
            for request in 0..requests {
                for (run, permits) in clock.due_requests.iter().enumerate() {
                    let due = clock.due(run, request);
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                    permits.add_permits(1);
                }
            }
        });
        pace
    }

    /// The runs are spread evenly over the period's milliseconds.
    pub fn due(&self, run: usize, request: usize) -> Instant {
        let millis = request * PERIOD_MILLIS + run * PERIOD_MILLIS / self.due_requests.len();
        self.start + Duration::from_millis(millis as u64)
    }

    /// Returns once the run's next request is due.
    pub async fn wait_for_next(&self, run: usize) {
        self.due_requests[run].acquire().await.expect("the semaphore is never closed").forget();
    }
}
