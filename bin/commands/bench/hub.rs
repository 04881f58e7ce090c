//! The hub under test: `runbus serve` as a child, on loopback, in a directory that goes with it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, anyhow};
use serde_json::Value;
use tempfile::TempDir;

use super::connection::Target;

const CONFIG_FILE: &str = "runbus.toml";

/// Dropping it ends the process, and then removes its data.
pub struct HubProcess {
    /// The hub, with its admin token.
    pub target: Target,
    _child: Owned,
    _directory: TempDir,
}

struct Owned(Child);

impl HubProcess {
    /// Starts a hub whose config file holds `config`. None of the caller's settings reaches it.
    pub fn start(directory: TempDir, config: &str, token: &str) -> anyhow::Result<Self> {
        std::fs::write(directory.path().join(CONFIG_FILE), config)?;
        let mut command = Command::new(std::env::current_exe()?);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"RUNBUS_") {
                command.env_remove(name);
            }
        }
        command
            .args(["bench", "--serve-for", &std::process::id().to_string()])
            .envs([("RUNBUS_TOKEN", token), ("RUNBUS_LOG", "warn"), ("NO_PROXY", "127.0.0.1")])
            .current_dir(&directory)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        let mut child = Owned(command.spawn().context("cannot start a hub")?);
        let banner = child.0.stdout.take().and_then(|out| BufReader::new(out).lines().next());
        let address = banner
            .and_then(|line| line.ok()?.split_once("http://")?.1.parse().ok())
            .context("the hub did not start")?;
        let target = Target { address, token: token.into() };
        Ok(Self { target, _child: child, _directory: directory })
    }

    /// The process's resident memory, as it reports it.
    pub async fn resident_bytes(&self) -> anyhow::Result<f64> {
        let health: Value = self.target.connect().await?.get_json("/health").await?;
        health["memoryBytes"].as_f64().context("the hub cannot see its memory on this system")
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Turns this process into `runbus serve`, which on Linux ends even if the bench is killed outright.
///
/// A process can ask for that only on its own behalf, and the request outlasts `exec`.
pub fn serve_for(bench: u32) -> anyhow::Error {
    #[cfg(target_os = "linux")]
    if let Err(error) =
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
    {
        return error.into();
    }
    if std::os::unix::process::parent_id() != bench {
        return anyhow!("the bench has gone");
    }
    let arguments = ["serve", "--config", CONFIG_FILE, "--listen", "127.0.0.1:0"];
    let become_hub = |program| Command::new(program).args(arguments).exec();
    std::env::current_exe().map_or_else(|error| error, become_hub).into()
}
