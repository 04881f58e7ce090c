//! Building the URLs of a runbus hub's routes from the URL of one of its agents.
//!
//! Every URL is built on the one that the user gave. So a hub may sit under a proxy's path prefix,
//! and no response can send the user's headers to another server.

use reqwest::header::CONTENT_LOCATION;
use reqwest::{Response, Url};

/// Appends path segments to `url`, escaping each.
pub(super) fn below(url: &Url, segments: &[&str]) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// The hub's root, if `agent` is `HUB/agents/NAME`.
fn hub_above(agent: &Url) -> Option<Url> {
    let (parent, _name) = agent.path().trim_end_matches('/').rsplit_once('/')?;
    let mut hub = agent.clone();
    hub.set_path(parent.strip_suffix("/agents")?);
    Some(hub)
}

/// Returns the URL under which `/v1` lies. The agent's query is dropped, since those routes refuse
/// parameters that they do not know.
fn root(agent: &Url) -> Url {
    let mut root = hub_above(agent).unwrap_or_else(|| agent.clone());
    root.set_query(None);
    root
}

pub(super) fn thread(agent: &Url, thread_id: &str) -> Url {
    below(&root(agent), &["v1", "threads", thread_id])
}

pub(super) fn capabilities(agent: &Url) -> Url {
    match agent.path() {
        "/" => below(agent, &["agents", "default", "capabilities"]),
        _ => below(agent, &["capabilities"]),
    }
}

/// The run that `response` streams, if it names one as a hub does.
pub(super) fn run_of(agent: &Url, response: &Response) -> Option<Url> {
    let location = agent.join(response.headers().get(CONTENT_LOCATION)?.to_str().ok()?).ok()?;
    let segments: Vec<&str> = location.path_segments()?.collect();
    let [.., "v1", "threads", thread, "runs", run] = segments[..] else { return None };
    let mut url = root(agent);
    let root = url.path().trim_end_matches('/');
    url.set_path(&format!("{root}/v1/threads/{thread}/runs/{run}"));
    Some(url)
}
