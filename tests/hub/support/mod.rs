//! What the tests share: a hub process, a scripted agent, a viewer, and event builders.

pub mod events;
mod process;
mod upstream;
mod viewer;

use std::time::{Duration, Instant};

pub use process::{HubProcess, Reply, TOKEN, runbus};
pub use upstream::{Call, Upstream};
pub use viewer::{Seen, Viewer};

/// How long a test waits for something that should happen. It bounds a failure, and times nothing.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Asks `probe` until it says yes.
pub async fn eventually(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !probe().await {
        assert!(Instant::now() < deadline, "it never came to pass that {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
