//! Works out, from a base URL as people paste it, the URL to post to and the header for the key.

use reqwest::Url;

use super::wire::Format;

const AZURE_DOMAINS: [&str; 5] = [
    ".openai.azure.com",
    ".services.ai.azure.com",
    ".cognitiveservices.azure.com",
    ".openai.azure.us",
    ".openai.azure.cn",
];
/// The default `api-version` of each of the two kinds of Azure URL that need one.
const DEPLOYMENTS_VERSION: &str = "2024-10-21";
const INFERENCE_VERSION: &str = "2024-05-01-preview";

/// The API that a server offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's chat completions, as Ollama, LM Studio, vLLM and llama.cpp have them too.
    OpenAi,
    /// OpenAI's Responses.
    OpenAiResponses,
    /// Anthropic's Messages.
    Anthropic,
    /// Azure OpenAI or Foundry: chat completions, unless the URL names another API.
    Azure,
}

#[derive(Debug, Clone)]
pub(super) struct Endpoint {
    pub url: Url,
    pub format: Format,
    pub is_azure: bool,
}

impl Endpoint {
    pub fn new(api: Api, mut url: Url, model: &str) -> Self {
        let host = url.host_str().unwrap_or_default();
        let is_azure =
            api == Api::Azure || AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain));
        let path = url.path().trim_end_matches('/').to_owned();
        let (base, named) = [Format::Chat, Format::Responses, Format::Anthropic]
            .into_iter()
            .find_map(|format| Some((path.strip_suffix(format.path())?, Some(format))))
            .unwrap_or((&path, None));
        let format = match api {
            Api::OpenAi if !is_azure => Format::Chat,
            Api::OpenAiResponses => Format::Responses,
            Api::Anthropic => Format::Anthropic,
            _ if base.trim_end_matches("/v1").ends_with("/anthropic") => Format::Anthropic,
            _ => named.unwrap_or(Format::Chat),
        };
        let base = match format {
            _ if is_azure => azure_base(base, format, &mut url, model),
            // Anthropic's own clients take a base without the version.
            Format::Anthropic if named.is_none() && !base.ends_with("/v1") => format!("{base}/v1"),
            _ if path.is_empty() => "/v1".into(),
            _ => base.to_owned(),
        };
        url.set_path(&(base + format.path()));
        Self { url, format, is_azure }
    }

    /// The header for a key, and what goes ahead of the key there.
    pub fn key_header(&self) -> (&'static str, &'static str) {
        match self.format {
            Format::Anthropic => ("x-api-key", ""),
            _ if self.is_azure => ("api-key", ""),
            _ => ("authorization", "Bearer "),
        }
    }

    /// Whether the server is OpenAI's own, or Azure's copy of it.
    pub fn is_openai(&self) -> bool {
        self.url.host_str().is_some_and(|host| host.ends_with(".openai.com"))
            || (self.is_azure && self.url.path().contains("/openai/"))
    }

    /// The Azure deployment that the URL names, in place of the body's `model`.
    pub fn deployment(&self) -> Option<&str> {
        self.url.path().split_once("/openai/deployments/")?.1.split('/').next()
    }

    /// The same server's Responses.
    pub fn responses(&self) -> Self {
        let mut url = self.url.clone();
        let base = self.url.path().trim_end_matches(self.format.path());
        if self.is_azure {
            // Azure's dated versions of chat completions have no Responses.
            let others = self.url.query_pairs().filter(|(name, _)| name != "api-version");
            url.query_pairs_mut().clear().extend_pairs(others);
            if url.query() == Some("") {
                url.set_query(None);
            }
            let base =
                azure_base(base.trim_end_matches("/models"), Format::Responses, &mut url, "");
            url.set_path(&(base + Format::Responses.path()));
        } else {
            url.set_path(&format!("{base}{}", Format::Responses.path()));
        }
        Self { url, format: Format::Responses, is_azure: self.is_azure }
    }

    pub fn provider_name(&self) -> &'static str {
        match self.format {
            _ if self.is_azure => "azure",
            Format::Anthropic => "anthropic",
            Format::Chat | Format::Responses => "openai",
        }
    }
}

fn azure_base(base: &str, format: Format, url: &mut Url, model: &str) -> String {
    let has_version = url.query_pairs().any(|(name, _)| name == "api-version");
    let mut needs_version = |version| {
        if !has_version {
            url.query_pairs_mut().append_pair("api-version", version);
        }
        base.to_owned()
    };
    // A project's models are its resource's, which is what a key is for.
    let resource = base.split_once("/api/projects/").map_or(base, |(resource, _)| resource);
    let resource = ["/openai", "/anthropic"]
        .iter()
        .find_map(|part| Some(resource.split_once(part)?.0))
        .unwrap_or(resource);
    match format {
        Format::Anthropic => format!("{resource}/anthropic/v1"),
        Format::Chat if base.contains("/openai/deployments/") => needs_version(DEPLOYMENTS_VERSION),
        Format::Chat if base.ends_with("/models") => needs_version(INFERENCE_VERSION),
        _ if !has_version || base.ends_with("/v1") => format!("{resource}/openai/v1"),
        Format::Chat => format!("{resource}/openai/deployments/{model}"),
        Format::Responses => format!("{resource}/openai"),
    }
}

#[cfg(test)]
mod tests {
    use super::Api::*;
    use super::*;

    fn resolved(api: Api, host: &str, path: &str) -> (String, &'static str) {
        let endpoint =
            Endpoint::new(api, Url::parse(&format!("https://{host}{path}")).unwrap(), "m");
        (endpoint.url.as_str().split_once(host).unwrap().1.to_owned(), endpoint.key_header().0)
    }

    #[test]
    fn a_base_url_may_be_short_or_whole() {
        for (api, given, path) in [
            (OpenAi, "", "/v1/chat/completions"),
            (OpenAi, "/v1/", "/v1/chat/completions"),
            (OpenAi, "/chat/completions", "/chat/completions"),
            (OpenAi, "/v1beta/openai?a=b", "/v1beta/openai/chat/completions?a=b"),
            (OpenAiResponses, "/v1/chat/completions", "/v1/responses"),
            (Anthropic, "", "/v1/messages"),
            (Anthropic, "/v1", "/v1/messages"),
            (Anthropic, "/anthropic", "/anthropic/v1/messages"),
        ] {
            let header = if api == Anthropic { "x-api-key" } else { "authorization" };
            assert_eq!(resolved(api, "models.test", given), (path.into(), header));
        }
    }

    #[test]
    fn chat_completions_lead_to_the_same_servers_responses() {
        for (api, given, path) in [
            (OpenAi, "/gateway/v1?team=a", "/gateway/v1/responses?team=a"),
            (Azure, "", "/openai/v1/responses"),
            (Azure, "/models", "/openai/v1/responses"),
            (Azure, "/openai/deployments/d?api-version=1&team=a", "/openai/v1/responses?team=a"),
        ] {
            let url = Url::parse(&format!("https://models.test{given}")).unwrap();
            let responses = Endpoint::new(api, url, "m").responses();
            assert_eq!(responses.url.as_str(), format!("https://models.test{path}"));
        }
    }

    #[test]
    fn azure_and_foundry_urls_are_recognised() {
        let whole = "/openai/deployments/d/chat/completions?api-version=1";
        for (api, given, path) in [
            (OpenAi, "/", "/openai/v1/chat/completions"),
            (Azure, "/openai/v1/", "/openai/v1/chat/completions"),
            (Azure, "/api/projects/p", "/openai/v1/chat/completions"),
            (Azure, whole, whole),
            (Azure, "?api-version=1", "/openai/deployments/m/chat/completions?api-version=1"),
            (
                Azure,
                "/openai/deployments/d",
                "/openai/deployments/d/chat/completions?api-version=2024-10-21",
            ),
            (Azure, "/models", "/models/chat/completions?api-version=2024-05-01-preview"),
            (Azure, "/openai/responses?api-version=1", "/openai/responses?api-version=1"),
            (Azure, "/api/projects/p/openai/v1/responses", "/openai/v1/responses"),
            (OpenAiResponses, "", "/openai/v1/responses"),
            (Azure, "/anthropic", "/anthropic/v1/messages"),
            (Azure, "/anthropic/v1/messages", "/anthropic/v1/messages"),
            (Anthropic, "", "/anthropic/v1/messages"),
            (OpenAi, "/anthropic/v1/messages", "/anthropic/v1/messages"),
            (OpenAi, "/openai/responses?api-version=1", "/openai/responses?api-version=1"),
        ] {
            let header = if path.ends_with("messages") { "x-api-key" } else { "api-key" };
            for host in ["r.openai.azure.com", "r.services.ai.azure.com"] {
                assert_eq!(resolved(api, host, given), (path.into(), header));
            }
        }
    }
}
