//! The standard AG-UI endpoint, and the lists of agents and their capabilities.
//!
//! Frontends start their runs through the functions here too, so the same rules hold for them.

use std::sync::Arc;

use actix_web::HttpResponse;
use bytes::Bytes;
use runbus_bus::{AgentSpec, HubError, RunRequest, StartedRun};
use runbus_protocol::types::{AgentCapabilities, TransportCapabilities};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::{RUN, Reply};
use crate::error::ApiError;
use crate::request::Request;
use crate::session;

/// The agent's name in the record of a run at `/v1/relay`. No configured agent can have this name,
/// and the URL itself is not stored.
const UNCONFIGURED_AGENT: &str = "(url)";

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Query {
    /// The project to put the thread in. The header `X-Runbus-Project` does the same.
    project: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AgentList")]
pub(super) struct List {
    agents: Vec<AgentInfo>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct AgentInfo {
    pub name: String,
    description: String,
    steerable: bool,
    capabilities: AgentCapabilities,
}

pub(super) async fn run(mut request: Request) -> Reply {
    // The route `/` has no parameter.
    let agent = if request.pattern == "/" { "default".into() } else { request.path::<String>()? };
    let body = request.input_bytes().await?;
    Ok(stream(&request, start(&request, &agent, body).await?))
}

/// Runs an AG-UI endpoint that is not in the config. The hub then fetches whatever URL the caller
/// names, which is why this route is the operator's alone.
pub(super) async fn run_url(mut request: Request) -> Reply {
    request.principal.require(RUN)?;
    if request.principal.agents.is_some() {
        return Err(ApiError::forbidden("this credential may run only the agents that it names"));
    }
    let Some(make_upstream) = &request.settings.make_upstream else {
        return Err(ApiError::forbidden("this hub runs only its own agents"));
    };
    let header = |name| request.header(name).map(str::trim).filter(|value| !value.is_empty());
    let url = header("x-runbus-upstream")
        .ok_or_else(|| ApiError::invalid("give the agent's URL in the header X-Runbus-Upstream"))?;
    let spec = make_upstream(url, header("x-runbus-upstream-key")).map_err(ApiError::invalid)?;
    let body = request.input_bytes().await?;
    let run_request = read_run_request(&request, body)?;
    let run =
        request.linking_hub().start_run_of(UNCONFIGURED_AGENT, spec.into(), run_request).await?;
    Ok(stream(&request, run))
}

pub(super) async fn capabilities(request: Request) -> Reply {
    let spec = find(&request, &request.path::<String>()?)?;
    Ok(HttpResponse::Ok().json(capabilities_of(&spec)))
}

pub(super) async fn list(request: Request) -> Reply {
    Ok(HttpResponse::Ok().json(List { agents: runnable(&request) }))
}

/// Lists the agents that the caller may run.
pub(crate) fn runnable(request: &Request) -> Vec<AgentInfo> {
    let mut agents = request.hub.agents();
    agents.retain(|(name, _)| request.principal.may_run(name));
    let describe = |(name, spec): (Arc<str>, Arc<AgentSpec>)| AgentInfo {
        name: name.to_string(),
        description: spec.description.clone(),
        steerable: spec.is_steerable(),
        capabilities: capabilities_of(&spec),
    };
    agents.into_iter().map(describe).collect()
}

/// Finds an agent, and fails unless the caller may run it.
pub(super) fn find(request: &Request, agent: &str) -> Result<Arc<AgentSpec>, ApiError> {
    let spec = request.hub.agent(agent)?;
    if !request.principal.may_see(agent) {
        return Err(HubError::UnknownAgent(agent.to_owned()).into());
    }
    if !request.principal.may_run(agent) {
        let message = format!("this credential may not run the agent {agent:?}");
        return Err(ApiError::forbidden(message));
    }
    Ok(spec)
}

/// Starts a run of `agent`. `input` is the JSON of an AG-UI `RunAgentInput`.
pub(crate) async fn start(
    request: &Request,
    agent: &str,
    input: Bytes,
) -> Result<StartedRun, ApiError> {
    Ok(request.linking_hub().start_run(agent, prepare(request, agent, input)?).await?)
}

/// Does the checks of [`start`], and returns the run's request for the caller to adjust and start.
pub(crate) fn prepare(
    request: &Request,
    agent: &str,
    input: Bytes,
) -> Result<RunRequest, ApiError> {
    let spec = find(request, agent)?;
    let mut run_request = read_run_request(request, input)?;
    let forwarded = |name: &String| Some((name.clone(), request.header(name)?.to_owned()));
    run_request.headers = spec.forward_headers.iter().filter_map(forwarded).collect();
    Ok(run_request)
}

/// Streams a run as AG-UI, in the form that the request asks for.
pub(crate) fn stream(request: &Request, run: StartedRun) -> HttpResponse {
    let reply = request.reply_for_run(&run.thread_id, run.id);
    session::respond_as_ag_ui(request, reply, run.subscription, Some(&run.input))
}

/// The project that the query names, or else the header, since CopilotKit can set only headers.
pub(super) fn project(request: &Request, in_query: Option<String>) -> Option<String> {
    in_query.or_else(|| request.decoded_header("x-runbus-project"))
}

fn read_run_request(request: &Request, input: Bytes) -> Result<RunRequest, ApiError> {
    let mut run_request =
        RunRequest::from_json(input).lending_os_thread(request.settings.owns_os_threads);
    run_request.project = project(request, request.query::<Query>()?.project);
    run_request.seen = request.decoded_header("x-runbus-seen").filter(|id| !id.is_empty());
    run_request.resume_after = request.last_event_id()?;
    Ok(run_request)
}

/// Returns the capabilities that the agent declares. If it declares no transport, it gets the
/// hub's.
fn capabilities_of(spec: &AgentSpec) -> AgentCapabilities {
    let mut capabilities = spec.capabilities.clone();
    capabilities.transport.get_or_insert_with(|| {
        TransportCapabilities::new()
            .with_streaming(true)
            .with_http_binary(true)
            .with_resumable(true)
    });
    capabilities
}
