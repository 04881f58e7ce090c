//! Every bound that a hub enforces, with its default.

use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::Duration;

use runbus_store::ThreadPosition;
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::error::HubError;

/// The bounds of a hub. This is the `[limits]` table of the config file.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Runs that have not had their terminal event, queued ones included.
    pub max_concurrent_runs: usize,
    /// Run starts for a tenant that has no figure of its own.
    pub max_run_starts_per_minute: NonZeroU32,
    /// Wrong credentials from one address.
    pub max_failed_logins_per_minute: u32,
    /// Requests from one address. By default there is no limit.
    pub max_requests_per_address_per_minute: Option<u32>,
    /// A request's body. A streamed NDJSON body is limited per line instead. Unless this is set, the
    /// limit is 16 MiB, and a run's input may be as large as a thread.
    pub max_body_bytes: Option<usize>,
    /// One event.
    pub max_event_bytes: usize,
    /// A thread's state.
    pub max_state_bytes: usize,
    /// A thread's messages. The default is lowered to an eighth of the memory budget.
    pub max_thread_bytes: usize,
    /// Levels of JSON arrays and objects. More than 256 counts as 256.
    pub max_nesting: usize,
    /// Any id, and the name of a project or a user.
    pub max_id_bytes: usize,
    /// What a run's producer may have sent that is not yet durable. Past it, the producer waits.
    pub max_queue_bytes: u32,
    /// What request bodies, live runs, reads and commits may hold in memory together. Unless this is
    /// set, it is half of what the process's cgroup or its machine has.
    pub max_memory_bytes: Option<usize>,
    /// Findings stored for one run. Further ones are only counted.
    pub max_findings: u64,
    /// How long a producer may send nothing before its run is ended.
    #[serde(with = "humantime_serde")]
    pub producer_timeout: Duration,
    /// How long a viewer may accept no byte before it is dropped.
    #[serde(with = "humantime_serde")]
    pub viewer_timeout: Duration,
    /// How long a viewer's stream is silent before it gets a comment.
    #[serde(with = "humantime_serde")]
    pub keep_alive_interval: Duration,
    /// How long runs get to finish at shutdown.
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,
    /// Threads that have not changed for this long are deleted. By default none is.
    #[serde(with = "humantime_serde")]
    pub retention: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        let stream = runbus_protocol::Limits::default();
        Self {
            max_concurrent_runs: 10_000,
            max_run_starts_per_minute: const { NonZeroU32::new(60_000).unwrap() },
            max_failed_logins_per_minute: 100,
            max_requests_per_address_per_minute: None,
            max_body_bytes: None,
            max_event_bytes: stream.max_event_bytes,
            max_state_bytes: stream.max_state_bytes,
            max_thread_bytes: stream.max_thread_bytes,
            max_nesting: stream.max_nesting,
            max_id_bytes: stream.max_id_bytes,
            // 2M events/s x 120 B x two commits of 2 ms, rounded up.
            max_queue_bytes: 1 << 20,
            max_memory_bytes: None,
            max_findings: 1000,
            producer_timeout: Duration::from_mins(10),
            viewer_timeout: Duration::from_mins(5),
            keep_alive_interval: Duration::from_secs(15),
            shutdown_timeout: Duration::from_secs(30),
            retention: None,
        }
    }
}

impl Limits {
    /// The size of a request's body, unless that is a run's input.
    pub fn body_bytes(&self) -> usize {
        self.max_body_bytes.unwrap_or(16 << 20)
    }

    /// The size of a run's input. A client sends the whole thread, so by default any thread fits.
    pub fn input_bytes(&self) -> usize {
        self.max_body_bytes.unwrap_or(self.body_bytes().saturating_add(self.max_thread_bytes))
    }

    /// The hub's memory budget. Where the system does not say how much it has, that is 1 GiB.
    pub fn memory_bytes(&self) -> usize {
        static OF_PROCESS: LazyLock<Option<usize>> = LazyLock::new(memory_of_process);
        self.max_memory_bytes.or_else(|| Some((*OF_PROCESS)? / 2)).unwrap_or(1 << 30)
    }

    /// Lowers the default size of a thread to what the memory budget can work on.
    pub(crate) fn fitted_to_memory(mut self) -> Self {
        if self.max_thread_bytes == Self::default().max_thread_bytes {
            self.max_thread_bytes = self.max_thread_bytes.min(self.memory_bytes() / 8);
        }
        self
    }

    /// About how large the path to a thread's head is. The thread's other branches count too, since
    /// its record does not tell them apart.
    pub(crate) fn path_bytes(&self, thread: &ThreadPosition) -> usize {
        let stored = usize::try_from(thread.stored_bytes).unwrap_or(usize::MAX);
        stored.min(self.max_thread_bytes.saturating_add(self.max_state_bytes))
    }

    /// The size of one event as an attached agent sends it. Agents repeat the thread in their
    /// snapshots, and its large values become links only after that.
    pub(crate) fn item_bytes(&self) -> usize {
        self.max_event_bytes.max(self.max_thread_bytes)
    }

    /// Refuses figures under which nothing would work. A 0 is often meant as "no limit".
    pub(crate) fn check(&self) -> Result<(), HubError> {
        let millis = |time: Duration| usize::try_from(time.as_millis()).unwrap_or(usize::MAX);
        let least = [
            ("max_concurrent_runs", self.max_concurrent_runs, 1),
            ("max_failed_logins_per_minute", self.max_failed_logins_per_minute as usize, 1),
            (
                "max_requests_per_address_per_minute",
                self.max_requests_per_address_per_minute.unwrap_or(1) as usize,
                1,
            ),
            ("max_body_bytes", self.body_bytes(), 1),
            ("max_event_bytes", self.max_event_bytes, 256),
            ("max_state_bytes", self.max_state_bytes, 2),
            ("max_thread_bytes", self.max_thread_bytes, 1024),
            ("max_nesting", self.max_nesting, 4),
            // The ids that the hub makes up must fit.
            ("max_id_bytes", self.max_id_bytes, 64),
            ("max_queue_bytes", self.max_queue_bytes as usize, 1),
            ("max_memory_bytes", self.max_memory_bytes.unwrap_or(usize::MAX), 16 << 20),
            ("producer_timeout, in milliseconds,", millis(self.producer_timeout), 1),
            ("viewer_timeout, in milliseconds,", millis(self.viewer_timeout), 1),
            ("keep_alive_interval, in milliseconds,", millis(self.keep_alive_interval), 1),
            ("retention, in milliseconds,", self.retention.map_or(1, millis), 1),
        ];
        match least.into_iter().find(|(_, value, least)| value < least) {
            Some((name, _, least)) => {
                Err(HubError::InvalidInput(format!("the limit {name} must be at least {least}")))
            }
            None => Ok(()),
        }
    }

    /// Refuses an id or a name that is empty, too long, or would be changed by a URL.
    pub(crate) fn check_id(&self, what: &str, id: &str) -> Result<(), HubError> {
        let problem = if matches!(id, "." | "..") {
            format!("must not be {id:?}, which a URL cannot hold")
        } else if id.contains(char::is_control) {
            // URL builders drop tabs and line ends, and so would name something else.
            "must not have a control character".to_owned()
        } else if id.is_empty() || id.len() > self.max_id_bytes {
            format!("must have from 1 to {} bytes", self.max_id_bytes)
        } else {
            return Ok(());
        };
        Err(HubError::InvalidInput(format!("{what} {problem}")))
    }

    /// The limits that concern one stream of events.
    pub fn of_stream(&self) -> runbus_protocol::Limits {
        let mut limits = runbus_protocol::Limits::default();
        limits.max_event_bytes = self.max_event_bytes;
        limits.max_state_bytes = self.max_state_bytes;
        limits.max_thread_bytes = self.max_thread_bytes;
        limits.max_nesting = self.max_nesting;
        limits.max_id_bytes = self.max_id_bytes;
        limits
    }
}

/// The memory that this process may use, by its cgroup or else by its machine.
fn memory_of_process() -> Option<usize> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let own = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let of_cgroup = system.process(own).and_then(Process::cgroup_limits);
    let bytes = of_cgroup.map_or(system.total_memory(), |limits| limits.total_memory);
    usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)
}

/// One tenant's limits. Where it has no figure, only the hub's limits apply.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct TenantLimits {
    /// Runs that have not had their terminal event.
    pub max_concurrent_runs: Option<usize>,
    /// Run starts in a minute.
    pub max_run_starts_per_minute: Option<NonZeroU32>,
    /// Open streams.
    pub max_viewers: Option<usize>,
    /// The events and inputs that it has stored.
    pub max_stored_bytes: Option<u64>,
    /// The tokens of its runs that end within one day, in UTC.
    pub max_tokens_per_day: Option<u64>,
    /// The limits of each of its users who has none of their own.
    pub each_user: UserLimits,
}

/// One user's limits. They count the runs on that user's threads, whoever has started them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct UserLimits {
    /// The most runs that the user may have going at once.
    #[serde(alias = "max_concurrent_runs")]
    pub max_concurrent_runs: Option<usize>,
    /// The most runs that the user may start in a minute.
    #[serde(alias = "max_run_starts_per_minute")]
    pub max_run_starts_per_minute: Option<NonZeroU32>,
    /// The most bytes of events and inputs that the user may store.
    #[serde(alias = "max_stored_bytes")]
    pub max_stored_bytes: Option<u64>,
    /// The tokens after which the user can start no more runs on that day, in UTC.
    #[serde(alias = "max_tokens_per_day")]
    pub max_tokens_per_day: Option<u64>,
}

impl UserLimits {
    /// These limits, with those of `defaults` where they have none.
    #[must_use]
    pub fn or(self, defaults: Self) -> Self {
        Self {
            max_concurrent_runs: self.max_concurrent_runs.or(defaults.max_concurrent_runs),
            max_run_starts_per_minute: self
                .max_run_starts_per_minute
                .or(defaults.max_run_starts_per_minute),
            max_stored_bytes: self.max_stored_bytes.or(defaults.max_stored_bytes),
            max_tokens_per_day: self.max_tokens_per_day.or(defaults.max_tokens_per_day),
        }
    }
}
