//! What a process on this machine uses. It is read from `/proc`, so only Linux has the figures.

use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::{Io, Stat, Status};

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// The load tester's own process.
    pub fn this() -> Self {
        Self(std::process::id())
    }

    /// The user and system time of all its OS threads, without that of its children.
    pub fn cpu(self) -> Option<Duration> {
        let stat: Stat = self.read("stat")?;
        let ticks = stat.utime + stat.stime;
        Some(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
    }

    pub fn resident_bytes(self) -> Option<f64> {
        Some(self.read::<Status>("status")?.vmrss? as f64 * 1024.0)
    }

    /// The most memory that has been resident at once.
    pub fn peak_bytes(self) -> Option<f64> {
        Some(self.read::<Status>("status")?.vmhwm? as f64 * 1024.0)
    }

    /// The bytes that it has sent toward the disk, in whole pages.
    pub fn written_bytes(self) -> Option<f64> {
        Some(self.read::<Io>("io")?.write_bytes as f64)
    }

    pub fn descriptors(self) -> Option<usize> {
        Some(std::fs::read_dir(format!("/proc/{}/fd", self.0)).ok()?.count())
    }

    pub fn with_descendants(self) -> Option<Vec<Self>> {
        Some([vec![self], self.descendants()?].concat())
    }

    /// Its children, and the other processes in its working directory, which finds orphans.
    pub fn descendants(self) -> Option<Vec<Self>> {
        let directory = |process: Self| std::fs::read_link(format!("/proc/{}/cwd", process.0)).ok();
        let own = directory(self)?;
        let entries = std::fs::read_dir("/proc").ok()?;
        let ids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_descendant = |other: &Self| {
            other.read("stat").is_some_and(|stat: Stat| stat.ppid.cast_unsigned() == self.0)
                || directory(*other).as_ref() == Some(&own)
        };
        Some(ids.filter(|id| *id != self.0).map(Self).filter(is_descendant).collect())
    }

    fn read<T: FromRead>(self, file: &str) -> Option<T> {
        T::from_file(format!("/proc/{}/{file}", self.0)).ok()
    }
}
