//! The addresses to which a tenant that is made through the API may have its webhook.

use reqwest::Url;

/// A list of URLs, each of which allows itself and whatever lies under its path. A host that begins
/// with `*.` stands for all hosts under that domain.
#[derive(Debug, Clone, Default)]
pub struct AllowedAddresses(Vec<Url>);

impl AllowedAddresses {
    /// Reads the list. The error names the first entry that is wrong.
    pub fn parse(entries: &[String]) -> Result<Self, String> {
        let parse = |entry: &String| {
            let is_plain = |url: &Url| url.query().is_none() && url.username().is_empty();
            runbus_client::http_url(entry.trim()).filter(is_plain).ok_or_else(|| {
                format!(
                    "{entry:?} must look like https://hooks.example.com/ or https://*.example.com/"
                )
            })
        };
        entries.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// Whether a webhook may post to `url`.
    pub fn allows(&self, url: &str) -> bool {
        let url = runbus_client::http_url(url);
        url.is_some_and(|url| self.0.iter().any(|allowed| covers(allowed, &url)))
    }
}

fn covers(allowed: &Url, url: &Url) -> bool {
    let is_host_allowed = match allowed.host_str().and_then(|host| host.strip_prefix("*.")) {
        Some(domain) => url.domain().is_some_and(|host| host.ends_with(&format!(".{domain}"))),
        None => allowed.host() == url.host(),
    };
    let below = url.path().strip_prefix(allowed.path().trim_end_matches('/'));
    allowed.scheme() == url.scheme()
        && is_host_allowed
        && allowed.port_or_known_default() == url.port_or_known_default()
        && below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
        && !below.is_some_and(may_lead_upwards)
}

/// Some servers take `..%2f` or `..;/` for `../`, although the standard for URLs does not.
fn may_lead_upwards(path: &str) -> bool {
    path.to_ascii_lowercase().replace("%2e", ".").contains("..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_allows_its_own_origin_and_path_and_nothing_that_only_looks_like_them() {
        let entries = ["https://hooks.example.com/in", "HTTPS://*.example.org"].map(String::from);
        let allowed = AllowedAddresses::parse(&entries).unwrap();
        for url in [
            "https://hooks.example.com/in",
            "https://Hooks.example.com:443/in/a?b",
            "https://a.b.example.org/x",
        ] {
            assert!(allowed.allows(url), "{url}");
        }
        for url in [
            "http://hooks.example.com/in",
            "https://hooks.example.com:8443/in",
            "https://hooks.example.com/internal",
            "https://hooks.example.com/in/../out",
            "https://hooks.example.com/in/%2E.%2fout",
            "https://hooks.example.com/in/..;/out",
            "https://hooks.example.com.example.net/in",
            "https://hooks.example.com@example.net/in",
            "https://badexample.org/",
            "https://example.org/",
        ] {
            assert!(!allowed.allows(url), "{url}");
        }
        assert!(!AllowedAddresses::default().allows("https://hooks.example.com/in"));
        assert!(AllowedAddresses::parse(&["hooks.example.com".into()]).is_err());
    }
}
