//! The keys of an agent of the kind `llm`, and the agent that they make.

mod guardrail;
mod mcp;

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use runbus_adapters::config::{AgentTable, BuildContext, any_case, secrets};
use runbus_bus::AgentSpec;
use runbus_protocol::types::Map;
use serde::Deserialize;

use self::guardrail::Guardrail;
use self::mcp::McpTable;
use crate::agent::LlmAgent;
use crate::provider::{Api, HttpProvider};

/// The keys of `kind = "llm"` in the config file.
#[derive(Deserialize)]
pub struct Table {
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
    prompt_caching: Option<bool>,
    max_turns: Option<NonZeroU32>,
    max_retries: Option<u32>,
    #[serde(default, with = "humantime_serde")]
    tool_timeout: Option<Duration>,
    #[serde(default)]
    mcp: BTreeMap<String, McpTable>,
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

impl AgentTable for Table {
    fn secrets(&self) -> Vec<String> {
        let key = self.key_variable().and_then(|name| std::env::var(name).ok());
        key.into_iter()
            .flat_map(|key| [key.trim().to_owned(), key])
            .chain(self.base_url.iter().flat_map(|url| secrets::of_url(url)))
            .chain(secrets::of_headers(&self.headers))
            .chain(self.mcp.values().flat_map(McpTable::secrets))
            .collect()
    }

    fn build(&self, context: &BuildContext<'_>) -> anyhow::Result<AgentSpec> {
        ensure!(!self.model.trim().is_empty(), "model is empty");
        ensure!(
            self.temperature
                .is_none_or(|temperature| temperature.is_finite() && temperature >= 0.0),
            "temperature must be 0 or more"
        );
        let mut agent = LlmAgent::new(self.provider(context.secrets)?)
            .system_prompt(&self.system_prompt)
            .summarise(self.summarise);
        agent.temperature = self.temperature;
        agent.max_output_tokens = self.max_output_tokens.map(u32::from);
        agent.max_input_tokens = self.max_input_tokens.map(u32::from);
        agent.sees_images = self.images.unwrap_or(agent.sees_images);
        agent.max_turns = self.max_turns.map_or(agent.max_turns, u32::from);
        agent.max_retries = self.max_retries.unwrap_or(agent.max_retries);
        agent.tool_timeout = self.tool_timeout.unwrap_or(agent.tool_timeout);
        for (name, server) in &self.mcp {
            let server = server.build(name, context);
            agent = agent.mcp(server.map_err(|error| anyhow!("the MCP server {name}: {error}"))?);
        }
        for guardrail in &self.guardrails {
            agent = guardrail.clone().add_to(agent)?;
        }
        let capabilities = agent.capabilities();
        let mut spec = AgentSpec::new(agent);
        spec.capabilities = capabilities;
        Ok(spec)
    }
}

impl Table {
    /// The variable that holds the API key. A provider's usual variable is read only for that
    /// provider's own URL, so that its key goes to no other server.
    fn key_variable(&self) -> Option<&str> {
        let usual = self.provider.defaults().filter(|_| self.base_url.is_none());
        self.api_key_env.as_deref().or(usual.map(|(_, variable)| variable))
    }

    fn provider(&self, secrets: &[&str]) -> anyhow::Result<HttpProvider> {
        let url = self.base_url.as_deref().or(self.provider.defaults().map(|(url, _)| url));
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
        if let Some(asks) = self.prompt_caching {
            provider = provider.prompt_caching(asks);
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

    /// The provider's own URL, and the variable that usually holds its key.
    fn defaults(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Openai | Self::OpenaiResponses => {
                Some(("https://api.openai.com/v1", "OPENAI_API_KEY"))
            }
            Self::Anthropic => Some(("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY")),
            Self::Azure => None,
        }
    }
}
