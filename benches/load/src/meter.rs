//! The clock around a workload's timed part, and what the servers and the load used meanwhile.

use std::time::{Duration, Instant};

use crate::process::Process;
use crate::report::{Figure, MIB, Row};
use crate::target::Target;

pub struct Meter<'m> {
    servers: &'m [&'m Target],
    server_cpu: Option<Duration>,
    load_cpu: Option<Duration>,
    started: Instant,
}

impl<'m> Meter<'m> {
    pub fn start(servers: &'m [&'m Target]) -> Self {
        let server_cpu = cpu_of(servers);
        let load_cpu = Process::this().cpu();
        Self { servers, server_cpu, load_cpu, started: Instant::now() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// The rate and the cost of the `deliveries` that were made since the start.
    pub async fn stop(self, name: &str, deliveries: usize) -> Row {
        let micros_each = |before: Option<Duration>, after: Option<Duration>| {
            Some(after?.checked_sub(before?)?.as_secs_f64() * 1e6 / deliveries as f64)
        };
        Row::new(name, deliveries)
            .with_rate(Figure::DeliveriesPerSecond, deliveries, self.elapsed())
            .with(Figure::ServerCpuUs, micros_each(self.server_cpu, cpu_of(self.servers)))
            .with(Figure::LoadCpuUs, micros_each(self.load_cpu, Process::this().cpu()))
            .with(Figure::MemoryMib, peak_mib(self.servers).await)
    }
}

/// The servers' peak resident memory. Where the peak is not known, the current figure stands in.
pub async fn peak_mib(servers: &[&Target]) -> Option<f64> {
    let mut bytes = 0.0;
    for server in servers {
        bytes += match server.process.and_then(Process::peak_bytes) {
            Some(peak) => peak,
            None => server.resident_bytes().await?,
        };
    }
    Some(bytes / MIB)
}

fn cpu_of(servers: &[&Target]) -> Option<Duration> {
    servers.iter().map(|server| server.process?.cpu()).sum()
}
