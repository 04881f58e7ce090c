//! The config file. An unknown key is an error that names its line.

mod agent;
mod any_case;
mod llm;
mod replay;
pub mod secrets;
mod variables;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use ipnet::IpNet;
use runbus::server::{Secret, TenantSettings, WebhookSettings};
use runbus::{AgentSpec, Limits, Listener, Validation, Webhook};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub store: Option<String>,
    pub public_url: Option<String>,
    cors_origins: Origins,
    trusted_proxies: Vec<String>,
    pub limits: Limits,
    pub publish: Publish,
    pub tenants: BTreeMap<String, TenantSettings>,
    agents: BTreeMap<String, Spanned<agent::AgentConfig>>,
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
    /// The values of the variables that it names.
    secrets: Vec<String>,
}

impl Source {
    /// An error that names a line and does not quote it, since it may hold a secret.
    fn error_at(&self, offset: Option<usize>, problem: impl std::fmt::Display) -> anyhow::Error {
        let line = offset.map(|offset| {
            format!(
                ", line {}",
                self.text.as_bytes()[..offset].split(|&byte| byte == b'\n').count()
            )
        });
        let problem = self
            .secrets
            .iter()
            .filter(|secret| secret.len() > 3)
            .fold(problem.to_string(), |text, secret| text.replace(secret, "[secret]"));
        anyhow!("{}{}: {problem}", self.path.display(), line.unwrap_or_default())
    }
}

/// serde's "invalid type: string \"TEXT\", expected ...", less the text.
fn without_text(message: &str) -> String {
    match (message.split_once(": string \""), message.rsplit_once("\", expected")) {
        (Some((problem, _)), Some((_, wanted))) => {
            format!("{problem}: this text, expected{wanted}")
        }
        _ => message.to_owned(),
    }
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        let mut source = Source { path: path.to_owned(), text: text.clone(), secrets: Vec::new() };
        let located = |source: &Source, error: toml::de::Error| {
            source.error_at(error.span().map(|span| span.start), without_text(error.message()))
        };
        let mut table = DeTable::parse(&text).map_err(|error| located(&source, error))?;
        let expanded = variables::expand(table.get_mut(), &mut source.secrets);
        expanded.map_err(|(offset, problem)| source.error_at(Some(offset), problem))?;
        llm::gather_keys(table.get_mut());
        let mut config = Self::deserialize(Deserializer::from(table))
            .map_err(|error| located(&source, error))?;
        // A relative path means the same wherever the hub is started from.
        config.data_dir = config.data_dir.map(|data_dir| path.with_file_name("").join(data_dir));
        source.secrets.extend(config.agents.values().flat_map(|agent| agent.get_ref().secrets()));
        let webhooks = config.tenants.values().flat_map(|tenant| &tenant.webhook);
        let urls = webhooks.map(|webhook| webhook.url.expose()).chain(config.store.as_deref());
        source.secrets.extend(urls.flat_map(secrets::of_url));
        config.source = source;
        Ok(config)
    }

    /// The configured agents. Their processes are kept from `secrets`.
    pub fn agents(
        &self,
        secrets: &[&str],
        hub_url: &str,
    ) -> anyhow::Result<BTreeMap<String, AgentSpec>> {
        let build = |(name, agent): (&String, &Spanned<agent::AgentConfig>)| {
            let built = agent.get_ref().build(name, self.source.path.parent(), secrets, hub_url);
            Ok((
                name.clone(),
                built.map_err(|error| {
                    self.source.error_at(Some(agent.span().start), format!("agent {name}: {error}"))
                })?,
            ))
        };
        self.agents.iter().map(build).collect()
    }

    /// The webhook of each tenant that has one.
    pub fn listeners(&self) -> anyhow::Result<Vec<(String, Arc<dyn Listener>)>> {
        let webhooks =
            self.tenants.iter().filter_map(|(name, tenant)| Some((name, tenant.webhook.as_ref()?)));
        let build = |(name, settings): (&String, &WebhookSettings)| {
            let webhook =
                Webhook::new(settings.url.expose(), settings.secret.expose()).map_err(|error| {
                    self.source.error_at(None, format!("the webhook of tenant {name}: {error}"))
                })?;
            Ok((name.clone(), Arc::new(webhook) as Arc<dyn Listener>))
        };
        webhooks.map(build).collect()
    }

    /// Every secret that the file holds or names.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let of_tenants = self.tenants.values().flat_map(|tenant| {
            let webhook = tenant.webhook.iter().flat_map(|webhook| [&webhook.url, &webhook.secret]);
            tenant.token.iter().chain(tenant.jwt.iter().flat_map(|jwt| &jwt.secret)).chain(webhook)
        });
        self.source.secrets.iter().map(String::as_str).chain(of_tenants.map(Secret::expose))
    }

    /// The allowed origins, as browsers spell them.
    pub fn cors_origins(&self, in_place: &[String]) -> anyhow::Result<Vec<String>> {
        let listed = match &self.cors_origins {
            _ if !in_place.is_empty() => in_place,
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
