//! What the console needs from the command: a link that signs in, and an agent for any URL.

use std::io::IsTerminal;

use runbus::server::Directory;
use runbus::{AgentSpec, UpstreamAgent};

use crate::admin_token::AdminToken;

/// The console's URL, with a code that signs in. A hub that others can reach gives that code to a
/// terminal only, since they may read its log.
pub fn link(
    hub_url: &str,
    is_local: bool,
    directory: &Directory,
    token: Option<&AdminToken>,
) -> String {
    let console = format!("{}/console", hub_url.trim_end_matches('/'));
    match token.filter(|_| is_local || std::io::stdout().is_terminal()) {
        Some(token) => format!("{console}#code={}", directory.sign_in_code(&token.value)),
        None => console,
    }
}

/// An agent for an endpoint whose URL the operator has typed into the console.
pub fn connect(url: &str, key: Option<&str>) -> Result<AgentSpec, String> {
    let agent = UpstreamAgent::new(url).and_then(|agent| match key {
        Some(key) => agent.header("authorization", &format!("Bearer {key}")),
        None => Ok(agent),
    });
    agent.map(Into::into).map_err(|error| error.to_string())
}
