//! One `[agents.NAME]` table, and the agent that it makes.
//!
//! The keys that all kinds share and the kind's own keys are read separately. serde's `flatten`
//! could read them together, but it forgets the line of each key, which an error must name.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use runbus::protocol::types::AgentCapabilities;
use runbus::{AgentSpec, EndUserAccess, History, OnBusyThread, OnDisconnect, Validation};
use runbus_adapters::config::{AgentTable, BuildContext, any_case};
use serde::Deserialize;
use serde_aux::serde_introspection::serde_introspect;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::kinds::{KINDS, Kind};
use super::problem::Problem;

pub struct AgentConfig {
    /// The table's position in the file, in bytes.
    pub offset: usize,
    shared: SharedKeys,
    own: Box<dyn AgentTable>,
}

/// The keys that an agent of any kind may have.
#[derive(Deserialize)]
struct SharedKeys {
    kind: Spanned<String>,
    description: Option<String>,
    capabilities: Option<AgentCapabilities>,
    #[serde(default, with = "any_case")]
    validation: Validation,
    #[serde(default, with = "any_case")]
    history: History,
    #[serde(default)]
    thread_per_branch: bool,
    #[serde(default, with = "any_case")]
    on_busy_thread: OnBusyThread,
    #[serde(default, with = "any_case")]
    on_disconnect: OnDisconnect,
    #[serde(default, with = "humantime_serde")]
    disconnect_grace: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
    max_concurrent_runs: Option<usize>,
    #[serde(default)]
    hide_raw_events: bool,
    #[serde(default)]
    end_users: EndUserAccess,
    #[serde(default)]
    traces_itself: bool,
}

impl AgentConfig {
    pub fn read(name: &str, table: Spanned<DeTable<'_>>) -> Result<Self, Problem> {
        let shared = SharedKeys::deserialize(Deserializer::from(table.clone()))?;
        let kind = find_kind(&shared.kind)?;
        let mut own = DeTable::new();
        for (key, value) in table.get_ref().clone() {
            let word: &str = key.get_ref();
            if (kind.keys)().contains(&word) {
                own.insert(key, value);
            } else if !serde_introspect::<SharedKeys>().contains(&word) {
                return Err(Problem::at(key.span().start, unknown_key(word, name, kind)));
            }
        }
        let own = (kind.read)(Spanned::new(table.span(), own).into())?;
        Ok(Self { offset: table.span().start, shared, own })
    }

    /// `directory` is that of the config file, and `hub_url` is where agents reach the hub.
    pub fn build(
        &self,
        name: &str,
        directory: &Path,
        secrets: &[&str],
        hub_url: &str,
    ) -> anyhow::Result<AgentSpec> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        ensure!(
            (1..=64).contains(&name.len()) && name.bytes().all(is_plain),
            "a name has 1 to 64 letters, digits, dots, hyphens and underscores"
        );
        let shared = &self.shared;
        let max_concurrent_runs = shared.max_concurrent_runs;
        let mut spec =
            self.own.build(&BuildContext { directory, secrets, hub_url, max_concurrent_runs })?;
        spec.description = shared.description.clone().unwrap_or(spec.description);
        spec.capabilities = shared.capabilities.clone().unwrap_or(spec.capabilities);
        spec.validation = shared.validation;
        spec.history = shared.history;
        spec.thread_per_branch = shared.thread_per_branch;
        spec.on_busy_thread = shared.on_busy_thread;
        spec.on_disconnect = shared.on_disconnect;
        spec.disconnect_grace = shared.disconnect_grace.unwrap_or(spec.disconnect_grace);
        spec.timeout = shared.timeout.or(spec.timeout);
        spec.max_concurrent_runs = max_concurrent_runs.or(spec.max_concurrent_runs);
        spec.hide_raw_events = shared.hide_raw_events;
        spec.end_users = shared.end_users.clone();
        spec.traces_itself = shared.traces_itself;
        Ok(spec)
    }

    /// The secrets that its keys hold or name.
    pub fn secrets(&self) -> Vec<String> {
        self.own.secrets()
    }
}

fn find_kind(word: &Spanned<String>) -> Result<&'static Kind, Problem> {
    let found = KINDS.iter().find(|kind| kind.name.eq_ignore_ascii_case(word.get_ref().trim()));
    found.ok_or_else(|| {
        let names: Vec<&str> = KINDS.iter().map(|kind| kind.name).collect();
        let message = format!("unknown variant `{word}`, expected one of `{}`", names.join("`, `"));
        Problem::at(word.span().start, message)
    })
}

/// Says which other kinds have `key` or, if none has it, which keys an agent of this `kind` may
/// have.
fn unknown_key(key: &str, agent: &str, kind: &Kind) -> String {
    let others = KINDS.iter().filter(|other| (other.keys)().contains(&key));
    let others: Vec<&str> = others.map(|other| other.name).collect();
    if others.is_empty() {
        let known = [(kind.keys)(), serde_introspect::<SharedKeys>()].concat();
        format!("unknown field `{key}`, expected one of `{}`", known.join("`, `"))
    } else {
        let others = others.join(" or ");
        format!("unknown field `{key}` in agent {agent}: {key} is for agents of the kind {others}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kind_has_a_key_that_is_also_a_shared_one() {
        for kind in KINDS {
            for key in (kind.keys)() {
                assert!(!serde_introspect::<SharedKeys>().contains(key), "{}: {key}", kind.name);
            }
        }
    }
}
