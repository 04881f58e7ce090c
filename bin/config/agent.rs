//! One `[agents.NAME]` table, and the agent that it makes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use runbus::protocol::types::AgentCapabilities;
use runbus::server::Secret;
use runbus::{
    AgentSpec, EndUserAccess, History, OnBusyThread, OnDisconnect, StdioAgent, UpstreamAgent,
    Validation, Webhook, WebhookAgent,
};
use serde::Deserialize;

use super::{any_case, secrets};

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Upstream,
    Stdio,
    Webhook,
    Worker,
    Replay,
    Llm,
    Echo,
}

/// The keys that an agent of any kind may have.
pub const COMMON_KEYS: [&str; 12] = [
    "kind",
    "description",
    "capabilities",
    "validation",
    "history",
    "on_busy_thread",
    "on_disconnect",
    "disconnect_grace",
    "timeout",
    "max_concurrent_runs",
    "hide_raw_events",
    "end_users",
];

/// The keys of every kind stand in one struct, since only so does a wrong key's error name its line.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentConfig {
    #[serde(with = "any_case")]
    kind: Kind,
    description: Option<String>,
    capabilities: Option<AgentCapabilities>,
    #[serde(default, with = "any_case")]
    validation: Validation,
    #[serde(default, with = "any_case")]
    history: History,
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

    url: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    forward_headers: Option<Vec<String>>,

    command: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    directory: Option<PathBuf>,

    secret: Option<Secret>,
    #[serde(default, with = "humantime_serde")]
    retry_for: Option<Duration>,

    #[serde(default, with = "humantime_serde")]
    reconnect_grace: Option<Duration>,

    file: Option<PathBuf>,
    speed: Option<f64>,

    /// Made by [`super::llm::gather_keys`].
    llm: Option<super::llm::LlmConfig>,
}

impl AgentConfig {
    /// `base` is the config file's directory, and `hub_url` where agents reach the hub.
    pub fn build(
        &self,
        name: &str,
        base: Option<&Path>,
        secrets: &[&str],
        hub_url: &str,
    ) -> anyhow::Result<AgentSpec> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        ensure!(
            (1..=64).contains(&name.len()) && name.bytes().all(is_plain),
            "a name has 1 to 64 letters, digits, dots, hyphens and underscores"
        );
        self.check_keys()?;
        let mut spec = match self.kind {
            Kind::Upstream => self.upstream()?,
            Kind::Stdio => self.stdio(base, secrets)?,
            Kind::Webhook => self.webhook(hub_url)?,
            Kind::Worker => AgentSpec::worker(),
            Kind::Replay => super::replay::agent(self.file.as_deref(), self.speed, base)?,
            Kind::Llm => self.llm.as_ref().context("it needs a model")?.build(base, secrets)?,
            Kind::Echo => runbus::demo::echo(),
        };
        spec.description = self.description.clone().unwrap_or(spec.description);
        spec.capabilities = self.capabilities.clone().unwrap_or(spec.capabilities);
        spec.disconnect_grace = self.disconnect_grace.unwrap_or(spec.disconnect_grace);
        spec.reconnect_grace = self.reconnect_grace.unwrap_or(spec.reconnect_grace);
        spec.timeout = self.timeout.or(spec.timeout);
        spec.max_concurrent_runs = self.max_concurrent_runs.or(spec.max_concurrent_runs);
        (spec.validation, spec.history, spec.hide_raw_events) =
            (self.validation, self.history, self.hide_raw_events);
        (spec.on_busy_thread, spec.on_disconnect) = (self.on_busy_thread, self.on_disconnect);
        spec.end_users = self.end_users.clone();
        Ok(spec)
    }

    /// The secrets that its keys hold or name.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        (self.secret.iter().map(|secret| secret.expose().to_owned()))
            .chain(self.url.iter().flat_map(|url| secrets::of_url(url)))
            .chain(self.headers.iter().flat_map(secrets::of_headers))
            .chain(self.env.iter().flat_map(secrets::of_variables))
            .chain(self.llm.iter().flat_map(super::llm::LlmConfig::secrets))
    }

    fn check_keys(&self) -> anyhow::Result<()> {
        use Kind::*;
        let keys: &[(&str, bool, &[Kind])] = &[
            ("url", self.url.is_some(), &[Upstream, Webhook]),
            ("headers", self.headers.is_some(), &[Upstream]),
            ("forward_headers", self.forward_headers.is_some(), &[Upstream]),
            ("llm", self.llm.is_some(), &[Llm]),
            ("command", self.command.is_some(), &[Stdio]),
            ("env", self.env.is_some(), &[Stdio]),
            ("directory", self.directory.is_some(), &[Stdio]),
            ("secret", self.secret.is_some(), &[Webhook]),
            ("retry_for", self.retry_for.is_some(), &[Webhook]),
            ("reconnect_grace", self.reconnect_grace.is_some(), &[Worker]),
            ("file", self.file.is_some(), &[Replay]),
            ("speed", self.speed.is_some(), &[Replay]),
        ];
        match keys.iter().find(|(_, is_set, kinds)| *is_set && !kinds.contains(&self.kind)) {
            Some((key, _, kinds)) => {
                let kinds: Vec<String> = kinds.iter().map(|kind| format!("{kind:?}")).collect();
                bail!("{key} is for agents of the kind {}", kinds.join(" or ").to_lowercase())
            }
            None => Ok(()),
        }
    }

    fn webhook(&self, hub_url: &str) -> anyhow::Result<AgentSpec> {
        let url = self.url.as_deref().context("a webhook agent needs a url")?;
        let webhook = Webhook::new(url, self.secret.as_ref().map_or("", Secret::expose))?;
        let agent = WebhookAgent::new(webhook, hub_url).context("public_url")?;
        Ok(self.retry_for.into_iter().fold(agent, WebhookAgent::retry_for).into())
    }

    fn upstream(&self) -> anyhow::Result<AgentSpec> {
        let agent =
            UpstreamAgent::new(self.url.as_deref().context("an upstream agent needs a url")?)?;
        let mut spec = AgentSpec::new(
            self.headers
                .iter()
                .flatten()
                .try_fold(agent, |agent, (name, value)| agent.header(name, value))?,
        );
        spec.forward_headers = self.forward_headers.clone().unwrap_or_default();
        Ok(spec)
    }

    fn stdio(&self, base: Option<&Path>, secrets: &[&str]) -> anyhow::Result<AgentSpec> {
        let (program, arguments) = self
            .command
            .as_deref()
            .and_then(<[String]>::split_first)
            .context("a stdio agent needs a command")?;
        let agent = secrets
            .iter()
            .fold(StdioAgent::new(program, arguments), |agent, secret| agent.secret(secret));
        let agent =
            self.env.iter().flatten().fold(agent, |agent, (name, value)| agent.env(name, value));
        let agent = self.max_concurrent_runs.into_iter().fold(agent, StdioAgent::max_processes);
        let directory =
            self.directory.as_ref().map(|directory| base.unwrap_or(Path::new("")).join(directory));
        Ok(directory.into_iter().fold(agent, StdioAgent::directory).into())
    }
}
