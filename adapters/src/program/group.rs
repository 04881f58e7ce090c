//! A program's process group, which ends when it is dropped and when the hub dies.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Waits for the end of its input, and then ends its group as a cancel does.
///
/// The kernel closes that input however the hub dies. `PR_SET_PDEATHSIG` would reach only the
/// leader, only on Linux, and whenever the OS thread that started it ended.
const GUARD_SCRIPT: &str =
    "trap '' HUP INT TERM; read -r line; kill -s TERM 0; sleep 2; kill -s KILL 0";

/// A process and all that it has started. Dropping this kills them.
pub struct Group {
    pub(crate) leader: Child,
    id: Option<Pid>,
    /// As a member, the guard also keeps the group's id from being given to another process.
    _guard: Option<Child>,
}

impl Group {
    /// The group that `leader` was started in.
    pub(super) fn of(mut leader: Child) -> Self {
        let id = leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let guard = id.map(start_guard).transpose().unwrap_or_else(|error| {
            // On macOS a group cannot be joined once its last process has exited.
            if let Ok(None) = leader.try_wait() {
                tracing::warn!(%error, "/bin/sh did not start, so a program may outlive the hub");
            }
            None
        });
        Self { leader, id, _guard: guard }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(id) = self.id {
            // Signalling fails only if the group is empty already.
            let _ = kill_process_group(id, signal);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn start_guard(group: Pid) -> std::io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", GUARD_SCRIPT, "runbus-guard"])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(group.as_raw_nonzero().get())
        .spawn()
}
