//! The config file. A wrong or unknown key is an error that names its line.
//!
//! | Module | Job |
//! | --- | --- |
//! | `problem` | A mistake in the file, and where it is |
//! | `variables` | Replacing `${NAME}` with the environment variable |
//! | `kinds` | The list of the kinds of agent. Each kind's own keys are beside its adapter |
//! | `agent` | One `[agents.NAME]` table |

mod agent;
mod kinds;
mod problem;
mod variables;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use ipnet::IpNet;
use runbus::server::{Secret, TenantSettings};
use runbus::{AgentSpec, Limits, Listener, Validation, Webhook};
use runbus_adapters::config::{any_case, secrets};
use runbus_adapters::webhook::AllowedAddresses;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use self::agent::AgentConfig;
use self::problem::Problem;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub store: Option<String>,
    pub public_url: Option<String>,
    cors_origins: Origins,
    trusted_proxies: Vec<String>,
    allowed_webhooks: Vec<String>,
    pub limits: Limits,
    pub publish: Publish,
    pub tenants: BTreeMap<String, TenantSettings>,
    /// serde only checks that each agent is a table. [`AgentConfig::read`] reads its keys.
    #[serde(rename = "agents")]
    _agent_tables: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
    #[serde(skip)]
    agents: BTreeMap<String, AgentConfig>,
    #[serde(skip)]
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Publish {
    #[serde(with = "any_case")]
    pub validation: Validation,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "\"*\" or a list of origins")]
enum Origins {
    One(String),
    List(Vec<String>),
}

impl Default for Origins {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

/// Where a config came from.
#[derive(Default)]
struct Source {
    path: PathBuf,
    text: String,
    /// The secrets that the file holds or names, which errors mask.
    secrets: Vec<String>,
}

impl Source {
    /// An error that names the file and the line, with every secret masked.
    fn error(&self, Problem { offset, mut message }: Problem) -> anyhow::Error {
        for secret in self.secrets.iter().filter(|secret| secret.len() > 3) {
            message = message.replace(secret, "[secret]");
        }
        let path = self.path.display();
        let Some(offset) = offset else { return anyhow!("{path}: {message}") };
        let line = self.text.as_bytes()[..offset].split(|&byte| byte == b'\n').count();
        anyhow!("{path}, line {line}: {message}")
    }
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        let mut source = Source { path: path.to_owned(), text, secrets: Vec::new() };
        let parsed = Self::parse(&source.text, &mut source.secrets);
        let mut config = parsed.map_err(|problem| source.error(problem))?;
        // A relative path means the same wherever the hub is started from.
        config.data_dir = config.data_dir.map(|data_dir| path.with_file_name("").join(data_dir));
        source.secrets.extend(config.agents.values().flat_map(AgentConfig::secrets));
        let webhooks = config.tenants.values().flat_map(|tenant| &tenant.webhook);
        let urls = webhooks.map(|webhook| webhook.url.expose()).chain(config.store.as_deref());
        source.secrets.extend(urls.flat_map(secrets::of_url));
        config.source = source;
        Ok(config)
    }

    /// Adds the values of the variables that `text` names to `secrets`, even if it then fails.
    fn parse(text: &str, secrets: &mut Vec<String>) -> Result<Self, Problem> {
        let mut file = DeTable::parse(text)?;
        variables::expand(file.get_mut(), secrets)?;
        let mut config = Self::deserialize(Deserializer::from(file.clone()))?;
        let agents = file.get_ref().get("agents").and_then(|agents| agents.get_ref().as_table());
        for (name, agent) in agents.into_iter().flatten() {
            let keys = agent.get_ref().as_table().cloned().unwrap_or_default();
            let agent = AgentConfig::read(name.get_ref(), Spanned::new(agent.span(), keys))?;
            config.agents.insert(name.to_string(), agent);
        }
        Ok(config)
    }

    /// Makes the configured agents. Their programs inherit none of `secrets`.
    pub fn agents(
        &self,
        secrets: &[&str],
        hub_url: &str,
    ) -> anyhow::Result<BTreeMap<String, AgentSpec>> {
        let directory = self.source.path.parent().unwrap_or(Path::new(""));
        let mut agents = BTreeMap::new();
        for (name, agent) in &self.agents {
            let spec = agent.build(name, directory, secrets, hub_url).map_err(|error| {
                self.source.error(Problem::at(agent.offset, format!("agent {name}: {error}")))
            })?;
            agents.insert(name.clone(), spec);
        }
        Ok(agents)
    }

    /// Makes the webhook of each tenant that has one.
    pub fn listeners(&self) -> anyhow::Result<Vec<(String, Arc<dyn Listener>)>> {
        let mut listeners: Vec<(String, Arc<dyn Listener>)> = Vec::new();
        for (name, tenant) in &self.tenants {
            let Some(settings) = &tenant.webhook else { continue };
            let secrets = settings.secrets.iter().map(Secret::expose);
            let webhook =
                Webhook::with_secrets(settings.url.expose(), secrets).map_err(|error| {
                    let message = format!("the webhook of tenant {name}: {error}");
                    self.source.error(Problem { offset: None, message })
                })?;
            listeners.push((name.clone(), Arc::new(webhook)));
        }
        Ok(listeners)
    }

    /// Where the tenants that are made through the API may have their webhooks.
    pub fn allowed_webhooks(&self) -> anyhow::Result<AllowedAddresses> {
        AllowedAddresses::parse(&self.allowed_webhooks).map_err(|problem| {
            self.source
                .error(Problem { offset: None, message: format!("allowed_webhooks: {problem}") })
        })
    }

    /// Every secret that the file holds or names.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let of_tenants = self.tenants.values().flat_map(|tenant| {
            let webhook = tenant.webhook.iter();
            let webhook = webhook.flat_map(|webhook| webhook.secrets.iter().chain([&webhook.url]));
            tenant
                .token
                .iter()
                .chain(tenant.jwt.iter().flat_map(|jwt| &jwt.secret).flatten())
                .chain(webhook)
        });
        self.source.secrets.iter().map(String::as_str).chain(of_tenants.map(Secret::expose))
    }

    /// The allowed origins, as browsers spell them. Any that are `from_flags` replace the file's.
    pub fn cors_origins(&self, from_flags: &[String]) -> anyhow::Result<Vec<String>> {
        let listed = match &self.cors_origins {
            _ if !from_flags.is_empty() => from_flags,
            Origins::One(origin) => std::slice::from_ref(origin),
            Origins::List(origins) => origins,
        };
        let spelled = |origin: &str| match reqwest::Url::parse(origin) {
            _ if origin == "*" => Ok(origin.to_owned()),
            Ok(url) if url.origin().is_tuple() && url.path() == "/" => {
                Ok(url.origin().ascii_serialization())
            }
            // An app's own scheme, such as tauri://localhost.
            Ok(url) if url.has_host() && url.path().is_empty() => Ok(origin.to_ascii_lowercase()),
            _ => bail!(
                "the CORS origin {origin:?} must look like https://app.example.com, with no path"
            ),
        };
        listed.iter().map(|origin| spelled(origin.trim())).collect()
    }

    pub fn trusted_proxies(&self) -> anyhow::Result<Vec<IpNet>> {
        let network = |text: &String| {
            let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            parsed.map_err(|_| {
                anyhow!("the trusted proxy {text:?} must be an address or a network in CIDR form")
            })
        };
        self.trusted_proxies.iter().map(network).collect()
    }
}
