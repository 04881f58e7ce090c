//! The standard AG-UI endpoint, and what agents say of themselves.

use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::http::header;
use bytes::Bytes;
use runbus_bus::{AgentSpec, HubError, RunRequest, StartedRun};
use runbus_protocol::types::{AgentCapabilities, TransportCapabilities};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use crate::call::Call;
use crate::error::ApiError;
use crate::session::{self, Profile};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Query {
    /// The project to put the thread in. The header `X-Runbus-Project` does the same.
    pub project: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct List {
    pub agents: Vec<Listed>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Listed {
    pub name: String,
    description: String,
    steerable: bool,
    #[schemars(with = "serde_json::Value")]
    capabilities: AgentCapabilities,
}

pub(super) async fn run_default(mut call: Call) -> Answer {
    let body = call.body().await?;
    Ok(stream(&call, start(&call, "default", body).await?))
}

pub(super) async fn run(mut call: Call) -> Answer {
    let (agent, body) = (call.path::<String>()?, call.body().await?);
    Ok(stream(&call, start(&call, &agent, body).await?))
}

pub(super) async fn capabilities(call: Call) -> Answer {
    Ok(HttpResponse::Ok().json(declared(&*usable(&call, &call.path::<String>()?)?)))
}

pub(super) async fn list(call: Call) -> Answer {
    Ok(HttpResponse::Ok().json(runnable(&call)))
}

pub(super) fn runnable(call: &Call) -> List {
    let listed = |(name, spec): (Arc<str>, Arc<AgentSpec>)| Listed {
        name: name.to_string(),
        description: spec.description.clone(),
        steerable: spec.is_steerable(),
        capabilities: declared(&spec),
    };
    List {
        agents: call
            .hub
            .agents()
            .into_iter()
            .filter(|(name, _)| call.principal.may_run(name))
            .map(listed)
            .collect(),
    }
}

pub(super) async fn start(call: &Call, agent: &str, body: Bytes) -> Result<StartedRun, ApiError> {
    Ok(call.hub.start_run(agent, request(call, agent, body)?).await?)
}

/// What the call asks of `agent`, if it may run that.
pub(super) fn request(call: &Call, agent: &str, body: Bytes) -> Result<RunRequest, ApiError> {
    let spec = usable(call, agent)?;
    let mut request = RunRequest::from_json(body);
    request.project = project(call, call.query::<Query>()?.project);
    request.resume_after = call.last_event_id()?;
    request.headers = spec
        .forward_headers
        .iter()
        .filter_map(|name| Some((name.clone(), call.header(name)?.to_owned())))
        .collect();
    Ok(request)
}

pub(super) fn stream(call: &Call, run: StartedRun) -> HttpResponse {
    let mut response = HttpResponse::Ok();
    response.insert_header((header::CONTENT_LOCATION, call.run_location(&run.thread_id, run.id)));
    session::respond(call, response, run.subscription, Profile::negotiate(call, Some(&run.input)))
}

/// The project that the query names, or else the header. CopilotKit can set only headers.
pub(super) fn project(call: &Call, in_query: Option<String>) -> Option<String> {
    in_query.or_else(|| {
        let header = call.request.headers().get("x-runbus-project")?;
        Some(percent_encoding::percent_decode(header.as_bytes()).decode_utf8_lossy().into_owned())
    })
}

pub(super) fn usable(call: &Call, agent: &str) -> Result<Arc<AgentSpec>, ApiError> {
    let spec = call.hub.agent(agent)?;
    if !call.principal.may_see(agent) {
        return Err(HubError::UnknownAgent(agent.to_owned()).into());
    }
    if !call.principal.may_run(agent) {
        return Err(ApiError::forbidden(format!(
            "this credential may not run the agent {agent:?}"
        )));
    }
    Ok(spec)
}

/// What the agent declares, with the transport that the hub gives it.
fn declared(spec: &AgentSpec) -> AgentCapabilities {
    let mut capabilities = spec.capabilities.clone();
    capabilities.transport.get_or_insert_with(|| {
        TransportCapabilities::new()
            .with_streaming(true)
            .with_http_binary(true)
            .with_resumable(true)
    });
    capabilities
}
