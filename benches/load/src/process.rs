//! What a process on this machine uses. It is read from `/proc`, so only Linux has the figures.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// The load tester's own process.
    pub fn this() -> Self {
        Self(std::process::id())
    }

    /// The user and system time of all its OS threads, without that of its children.
    pub fn cpu(self) -> Option<Duration> {
        let ticks = self.stat(14)? + self.stat(15)?;
        Some(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
    }

    pub fn resident_bytes(self) -> Option<f64> {
        self.status_bytes("VmRSS:")
    }

    /// The most memory that has been resident at once.
    pub fn peak_bytes(self) -> Option<f64> {
        self.status_bytes("VmHWM:")
    }

    pub fn descriptors(self) -> Option<usize> {
        Some(std::fs::read_dir(format!("/proc/{}/fd", self.0)).ok()?.count())
    }

    /// Counts its children, and the other processes in its working directory, which finds orphans.
    pub fn descendants(self) -> Option<usize> {
        let directory = |process: Self| std::fs::read_link(format!("/proc/{}/cwd", process.0)).ok();
        let own = directory(self)?;
        let entries = std::fs::read_dir("/proc").ok()?;
        let ids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_descendant = |other: &Self| {
            other.stat(4) == Some(self.0.into()) || directory(*other).as_ref() == Some(&own)
        };
        Some(ids.filter(|id| *id != self.0).map(Self).filter(is_descendant).count())
    }

    /// A field of `stat`, by its number in proc(5). The second is a name, which may hold anything.
    fn stat(self, field: usize) -> Option<u64> {
        self.read("stat")?.rsplit_once(") ")?.1.split(' ').nth(field - 3)?.parse().ok()
    }

    fn status_bytes(self, key: &str) -> Option<f64> {
        let status = self.read("status")?;
        let kib: f64 = status.split_once(key)?.1.split_whitespace().next()?.parse().ok()?;
        Some(kib * 1024.0)
    }

    fn read(self, file: &str) -> Option<String> {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.0)).ok()
    }
}
