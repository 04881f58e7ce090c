//! The keys of an agent of the kind `llm`, and the agent that they make.

mod guardrail;
mod mcp;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use runbus::AgentSpec;
use runbus::llm::{Api, HttpProvider, LlmAgent};
use runbus::protocol::types::Map;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use self::guardrail::Guardrail;
use self::mcp::McpConfig;
use super::agent::{COMMON_KEYS, Kind};
use super::{any_case, secrets};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LlmConfig {
    #[serde(default, with = "any_case")]
    provider: ProviderName,
    model: String,
    base_url: Option<String>,
    api_key_env: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    extra_body: Map,
    #[serde(default)]
    system_prompt: String,
    temperature: Option<f64>,
    max_output_tokens: Option<NonZeroU32>,
    max_input_tokens: Option<NonZeroU32>,
    #[serde(default, alias = "summarize")]
    summarise: bool,
    images: Option<bool>,
    max_turns: Option<NonZeroU32>,
    max_retries: Option<u32>,
    #[serde(default, with = "humantime_serde")]
    tool_timeout: Option<Duration>,
    #[serde(default)]
    mcp: BTreeMap<String, McpConfig>,
    #[serde(default)]
    guardrails: Vec<Guardrail>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum ProviderName {
    #[default]
    Openai,
    OpenaiResponses,
    Anthropic,
    Azure,
}

/// Moves each such agent's own keys into a table `llm`, where a wrong one still names its line.
pub fn gather_keys(file: &mut DeTable<'_>) {
    let Some(DeValue::Table(agents)) = file.get_mut("agents").map(Spanned::get_mut) else { return };
    for (_, agent) in agents.iter_mut() {
        let span = agent.span();
        if let DeValue::Table(keys) = agent.get_mut()
            && let Some(kind) = keys.get("kind").and_then(|kind| kind.get_ref().as_str())
            // With a misspelt kind, the error must be about that and not about these keys.
            && any_case::parse::<_, toml::de::Error>(kind).ok().is_none_or(|kind: Kind| kind == Kind::Llm)
        {
            let mut own = DeTable::new();
            for (key, value) in std::mem::take(keys) {
                let table =
                    if COMMON_KEYS.contains(&&**key.get_ref()) { &mut *keys } else { &mut own };
                table.insert(key, value);
            }
            let name = Spanned::new(span.clone(), "llm".into());
            keys.insert(name, Spanned::new(span, DeValue::Table(own)));
        }
    }
}

impl LlmConfig {
    /// The key, and the secrets of the URL, the headers and the MCP servers.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        (self.key_variable().and_then(|name| std::env::var(name).ok()).into_iter())
            .flat_map(|key| [key.trim().to_owned(), key])
            .chain(self.base_url.iter().flat_map(|url| secrets::of_url(url)))
            .chain(secrets::of_headers(&self.headers))
            .chain(self.mcp.values().flat_map(McpConfig::secrets))
    }

    pub fn build(&self, base: Option<&Path>, secrets: &[&str]) -> anyhow::Result<AgentSpec> {
        ensure!(!self.model.trim().is_empty(), "model is empty");
        ensure!(
            self.temperature
                .is_none_or(|temperature| temperature.is_finite() && temperature >= 0.0),
            "temperature must be 0 or more"
        );
        ensure!(
            !self.summarise || self.max_input_tokens.is_some(),
            "summarise needs max_input_tokens"
        );
        let mut agent = LlmAgent::new(self.provider(secrets)?)
            .system_prompt(&self.system_prompt)
            .summarise(self.summarise);
        agent = self.temperature.into_iter().fold(agent, LlmAgent::temperature);
        agent = self
            .max_output_tokens
            .map(u32::from)
            .into_iter()
            .fold(agent, LlmAgent::max_output_tokens);
        agent = self
            .max_input_tokens
            .map(u32::from)
            .into_iter()
            .fold(agent, LlmAgent::max_input_tokens);
        agent = self.images.into_iter().fold(agent, LlmAgent::images);
        agent = self.max_turns.map(u32::from).into_iter().fold(agent, LlmAgent::max_turns);
        agent = self.max_retries.into_iter().fold(agent, LlmAgent::max_retries);
        agent = self.tool_timeout.into_iter().fold(agent, LlmAgent::tool_timeout);
        for (name, server) in &self.mcp {
            let server = server.build(name, base, secrets);
            agent = agent.mcp(server.map_err(|error| anyhow!("the MCP server {name}: {error}"))?);
        }
        agent =
            self.guardrails.iter().cloned().try_fold(agent, |agent, rule| rule.add_to(agent))?;
        let capabilities = agent.capabilities();
        let mut spec = AgentSpec::new(agent);
        spec.capabilities = capabilities;
        Ok(spec)
    }

    /// The provider's usual variable is read only for the provider's own URL.
    fn key_variable(&self) -> Option<&str> {
        let usual = self.provider.home().filter(|_| self.base_url.is_none());
        self.api_key_env.as_deref().or(usual.map(|(_, variable)| variable))
    }

    fn provider(&self, secrets: &[&str]) -> anyhow::Result<HttpProvider> {
        let url = self.base_url.as_deref().or(self.provider.home().map(|(url, _)| url));
        let url = url.context("the provider azure needs a base_url")?;
        let mut provider = HttpProvider::new(self.provider.api(), url, self.model.trim())
            .map_err(|error| anyhow!("base_url: {error}"))?;
        if let Some(name) = self.key_variable() {
            // A key that was pasted in place of the name must not be shown.
            let is_name = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
            match std::env::var(name) {
                Ok(key) if !key.trim().is_empty() => provider = provider.api_key(&key)?,
                _ if is_name => bail!("the environment variable {name} is not set"),
                _ => bail!("api_key_env must be the name of an environment variable that is set"),
            }
        }
        for (name, value) in &self.headers {
            provider = provider.header(name, value)?;
        }
        for (name, value) in &self.extra_body {
            provider = provider.extra_body(name, value.clone());
        }
        Ok(secrets.iter().copied().fold(provider, HttpProvider::secret))
    }
}

impl ProviderName {
    fn api(self) -> Api {
        match self {
            Self::Openai => Api::OpenAi,
            Self::OpenaiResponses => Api::OpenAiResponses,
            Self::Anthropic => Api::Anthropic,
            Self::Azure => Api::Azure,
        }
    }

    /// Its own URL, and the variable that usually holds its key.
    fn home(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Openai | Self::OpenaiResponses => {
                Some(("https://api.openai.com/v1", "OPENAI_API_KEY"))
            }
            Self::Anthropic => Some(("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY")),
            Self::Azure => None,
        }
    }
}
