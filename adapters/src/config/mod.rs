//! How a kind of agent is set up from the config file.
//!
//! Each kind has a struct for its own keys of an `[agents.NAME]` table, which implements
//! `Deserialize` and [`AgentTable`]. The `runbus` command lists those structs in
//! `bin/config/kinds.rs`. It reads the keys that all kinds share, and refuses any key that the
//! struct does not have.

pub mod any_case;
pub mod secrets;

use std::path::{Path, PathBuf};

use runbus_bus::AgentSpec;

/// The keys that only one kind of agent has.
pub trait AgentTable {
    /// Makes the agent. The error is shown to the operator with the table's line, so it should not
    /// repeat a value that may be a secret.
    fn build(&self, context: &BuildContext<'_>) -> anyhow::Result<AgentSpec>;

    /// The secrets that the keys hold or name. The hub keeps them from the programs of every agent.
    fn secrets(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What an agent may need to know beyond its own keys.
pub struct BuildContext<'c> {
    /// The directory of the config file.
    pub directory: &'c Path,
    /// Every secret that the hub knows of.
    pub secrets: &'c [&'c str],
    /// The URL at which agents reach the hub.
    pub hub_url: &'c str,
    /// The agent's `max_concurrent_runs`, which is one of the shared keys.
    pub max_concurrent_runs: Option<usize>,
}

impl BuildContext<'_> {
    /// Resolves a path that the config file gives. A relative one starts from the file's directory.
    pub fn path(&self, path: &Path) -> PathBuf {
        self.directory.join(path)
    }

    /// The program that the keys `command`, `env` and `directory` describe, or `None` if `command`
    /// is empty. It inherits no secret, except those that `env` hands to it.
    #[cfg(unix)]
    pub fn program(
        &self,
        command: &[String],
        env: &std::collections::BTreeMap<String, String>,
        directory: Option<&Path>,
    ) -> Option<crate::program::Program> {
        let (path, arguments) = command.split_first()?;
        let mut program = crate::program::Program::new(path, arguments);
        for secret in self.secrets {
            program = program.secret(secret);
        }
        for (name, value) in env {
            program = program.env(name, value);
        }
        if let Some(directory) = directory {
            program = program.directory(self.path(directory));
        }
        Some(program)
    }
}
