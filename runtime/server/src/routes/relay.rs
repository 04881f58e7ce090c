//! A run against an AG-UI endpoint that is not configured. The hub then fetches what the caller
//! names, so the caller must be its operator.

use runbus_bus::{AgentSpec, RunRequest};

use super::{Answer, agents};
use crate::call::Call;
use crate::error::ApiError;

/// The agent in such a run's record. No configured agent can have this name, and the URL is not kept.
const AGENT: &str = "(url)";

/// Makes the agent for a URL and an optional bearer key, or says what is wrong with them.
pub(crate) type Connect = dyn Fn(&str, Option<&str>) -> Result<AgentSpec, String> + Send + Sync;

pub(super) async fn run(mut call: Call) -> Answer {
    call.principal.require(super::RUN)?;
    if call.principal.agents.is_some() {
        return Err(ApiError::forbidden("this credential may run only the agents that it names"));
    }
    let connect = call.api.connect.clone();
    let connect =
        connect.ok_or_else(|| ApiError::forbidden("this hub runs only its own agents"))?;
    let given = |name| call.header(name).map(str::trim).filter(|value| !value.is_empty());
    let url = given("x-runbus-upstream")
        .ok_or_else(|| ApiError::invalid("give the agent's URL in the header X-Runbus-Upstream"))?;
    let spec = connect(url, given("x-runbus-upstream-key")).map_err(ApiError::invalid)?;

    let mut request = RunRequest::from_json(call.body().await?);
    request.project = agents::project(&call, call.query::<agents::Query>()?.project);
    request.resume_after = call.last_event_id()?;
    Ok(agents::stream(&call, call.hub.start_run_of(AGENT, spec.into(), request).await?))
}
