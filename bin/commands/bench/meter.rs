//! The clock around a workload's timed part, and what the servers and the load used meanwhile.

use std::time::{Duration, Instant};

use super::connection::Target;
use super::process::Process;
use super::report::Row;

const MIB: f64 = (1 << 20) as f64;

pub struct Meter {
    servers: Vec<Target>,
    server_cpu: Option<Duration>,
    load_cpu: Option<Duration>,
    started: Instant,
}

impl Meter {
    pub async fn start(servers: &[&Target]) -> Self {
        let servers: Vec<Target> = servers.iter().copied().cloned().collect();
        let server_cpu = cpu_of(&servers).await;
        Self { servers, server_cpu, load_cpu: Process::this().cpu(), started: Instant::now() }
    }

    /// The rate and the cost of the `deliveries` that were made since the start.
    pub async fn stop(self, name: &str, deliveries: usize) -> Row {
        let elapsed = self.started.elapsed();
        let micros_each = |before: Option<Duration>, after: Option<Duration>| {
            Some(after?.checked_sub(before?)?.as_secs_f64() * 1e6 / deliveries as f64)
        };
        let peaks = self.servers.iter().map(|server| Some(server.process?.peak_bytes()? / MIB));
        Row {
            load_cpu_us: micros_each(self.load_cpu, Process::this().cpu()),
            server_cpu_us: micros_each(self.server_cpu, cpu_of(&self.servers).await),
            memory_mib: peaks.sum(),
            ..Row::new(name, deliveries).with_rate(deliveries, elapsed)
        }
    }
}

async fn cpu_of(servers: &[Target]) -> Option<Duration> {
    servers.iter().map(|server| server.process?.cpu()).sum()
}
