//! CopilotKit's `runtimeUrl`, as separate routes and as one route that takes envelopes.

use actix_web::HttpResponse;
use bytes::Bytes;
use futures::StreamExt;
use percent_encoding::percent_decode_str;
use runbus_bus::{Filter, HubError, ThreadChange, ThreadRecord};
use runbus_protocol::types::RunError;
use runbus_protocol::{Event, Message, RunInput, sse};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Answer, ROUTES, agents};
use crate::call::{Call, parse_json, parse_query};
use crate::error::ApiError;
use crate::session::{self, Profile};

/// The project of the threads that suggestions are made on.
const SUGGESTIONS: &str = "copilotkit-suggestions";

#[derive(Deserialize, JsonSchema)]
pub(super) struct Envelope {
    /// `info`, `agent/run`, `agent/connect`, `agent/suggest`, `agent/stop` or `resource/request`.
    method: String,
    #[serde(default)]
    params: Params,
    #[schemars(with = "Option<Value>")]
    body: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    agent_id: String,
    thread_id: String,
    path: String,
    http_method: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListQuery {
    agent_id: Option<String>,
    #[serde(default)]
    include_archived: bool,
    limit: Option<usize>,
    cursor: Option<String>,
}

/// A call as it would be made to its own route.
struct Request {
    method: String,
    /// Below `/copilotkit`, decoded.
    segments: Vec<String>,
    query: String,
    body: Bytes,
}

pub(super) async fn route(mut call: Call) -> Answer {
    let body = call.body().await?;
    let request = &call.request;
    let request = Request {
        method: request.method().to_string(),
        segments: segments(call.split_path().1).split_off(1),
        query: request.query_string().into(),
        body,
    };
    serve(&call, request).await
}

pub(super) async fn single_route(mut call: Call) -> Answer {
    let Envelope { method, params, body } = call.json().await?;
    let (path, query) = params.path.split_once('?').unwrap_or((&params.path, ""));
    let (method, segments) = match method.split_once('/') {
        None if method == "info" => ("GET", vec![method]),
        Some(("agent", "stop")) => {
            ("POST", vec!["agent".into(), params.agent_id, "stop".into(), params.thread_id])
        }
        Some(("agent", "run")) if body.as_deref().is_some_and(asks_for_suggestions) => {
            ("POST", vec!["agent".into(), params.agent_id, "suggest".into()])
        }
        Some(("agent", verb)) => ("POST", vec!["agent".into(), params.agent_id, verb.into()]),
        Some(("resource", "request")) => (&*params.http_method, segments(path)),
        _ => return Err(unknown_call()),
    };
    let matches = |pattern: &str| {
        let pattern: Vec<&str> = pattern
            .strip_prefix("/copilotkit/")
            .into_iter()
            .flat_map(|rest| rest.split('/'))
            .collect();
        pattern.len() == segments.len()
            && pattern
                .iter()
                .zip(&segments)
                .all(|(wanted, given)| wanted.starts_with('{') || wanted == given)
    };
    let route = ROUTES
        .iter()
        .find(|route| route.method == method && matches(route.path))
        .ok_or_else(unknown_call)?;
    call.principal.require(route.access)?;
    let body = body.map(|body| body.get().to_owned()).unwrap_or_default().into();
    serve(&call, Request { method: method.into(), segments, query: query.into(), body }).await
}

/// In single-route mode the client asks for suggestions with a run that forces its own tool.
fn asks_for_suggestions(input: &RawValue) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Input {
        forwarded_props: Value,
    }
    serde_json::from_str::<Input>(input.get()).is_ok_and(|input| {
        input.forwarded_props["toolChoice"]["function"]["name"] == "copilotkitSuggest"
    })
}

fn segments(path: &str) -> Vec<String> {
    path.split('/')
        .skip(1)
        .map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned())
        .collect()
}

fn unknown_call() -> ApiError {
    ApiError::not_found("unknown_route", "the hub does not have this part of CopilotKit's runtime")
}

async fn serve(call: &Call, Request { method, segments, query, body }: Request) -> Answer {
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let reply = match (&*method, &*segments) {
        ("POST", ["agent", agent, "run"]) => return run(call, &resolve(call, agent), body).await,
        ("POST", ["agent", agent, "suggest"]) => {
            return suggest(call, &resolve(call, agent), &body).await;
        }
        ("POST", ["agent", _, "connect"]) => return connect(call, &body).await,
        ("POST", ["agent", _, "stop", thread]) => stop(call, thread, &body).await?,
        ("GET", ["info"]) => info(call),
        ("GET", ["threads"]) => list(call, parse_query(&query)?).await?,
        ("GET", ["threads", thread, "messages"]) => {
            json!({"messages": call.hub.thread(thread).await?.transcript.messages.iter().map(flattened).collect::<Vec<_>>()})
        }
        ("GET", ["threads", thread, "state"]) => {
            json!({"state": call.hub.thread(thread).await?.transcript.state})
        }
        ("GET", ["threads", thread, "events"]) => events(call, thread).await?,
        ("PATCH", ["threads", thread]) => {
            listed(&call.hub.change_thread(thread, parse_json(&body)?).await?, None)
        }
        ("POST", ["threads", thread, "archive"]) => {
            listed(&call.hub.change_thread(thread, archiving()).await?, None)
        }
        ("DELETE", ["threads", thread]) => call
            .hub
            .delete_thread(thread)
            .await
            .map(|()| json!({"threadId": thread, "deleted": true}))?,
        _ => return Err(unknown_call()),
    };
    Ok(HttpResponse::Ok().json(reply))
}

/// Components ask for `default` unless told otherwise. Where a caller has one agent, that is it.
fn resolve(call: &Call, agent: &str) -> String {
    match agents::runnable(call).agents.as_slice() {
        [only] if agent == "default" => only.name.clone(),
        _ => agent.to_owned(),
    }
}

fn info(call: &Call) -> Value {
    let mut agents: serde_json::Map<String, Value> = agents::runnable(call)
        .agents
        .into_iter()
        .map(|agent| (agent.name.clone(), json!(agent)))
        .collect();
    if let Some(aliased) = agents.get(&resolve(call, "default")) {
        agents.insert("default".into(), aliased.clone());
    }
    let threads =
        json!({"list": true, "inspect": true, "mutations": true, "realtimeMetadata": false});
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "mode": "sse",
        "telemetryDisabled": true,
        "suggestions": true,
        "agents": agents,
        "threadEndpoints": threads,
        "singleRoute": {"resourceOperations": true, "threadEndpoints": threads},
    })
}

async fn run(call: &Call, agent: &str, body: Bytes) -> Answer {
    match agents::start(call, agent, body).await {
        // CopilotKit's client knows a busy thread by this event.
        Err(error) if error.code == HubError::ThreadBusy.code() => {
            let mut frame = Vec::new();
            sse::write_frame(
                &mut frame,
                None,
                &Event::from(RunError::new(error.message).with_code("THREAD_ALREADY_RUNNING"))
                    .to_json(),
            );
            Ok(HttpResponse::Ok().content_type(sse::MEDIA_TYPE).body(frame))
        }
        started => Ok(agents::stream(call, started?)),
    }
}

/// A run on a thread of its own, which the page's list leaves out and which goes with its viewer.
async fn suggest(call: &Call, agent: &str, body: &[u8]) -> Answer {
    let mut input =
        RunInput::parse(body, &Uuid::now_v7().to_string(), &call.hub.limits().of_stream())
            .map_err(HubError::from)?;
    let thread_id = suggestions_thread(call, &input.thread_id(), &input.run_id());
    input.set("threadId", &thread_id);
    let mut request = agents::request(call, agent, input.to_json().into())?;
    request.project = Some(SUGGESTIONS.into());
    let (hub, agent) = (call.hub.clone(), agent.to_owned());
    let ((kept, is_dropped), (reply, started)) = (oneshot::channel::<()>(), oneshot::channel());
    // The client gives up on suggestions at each new message, even before their run has started.
    actix_web::rt::spawn(async move {
        let _ = reply.send(hub.start_run(&agent, request).await);
        let _ = is_dropped.await;
        let _ = hub.delete_thread(&thread_id).await;
    });
    let started = started.await.map_err(|_| HubError::ShuttingDown)??;
    Ok(agents::stream(call, started)
        .map_body(|_, body| session::Keeping(body, kept))
        .map_into_boxed_body())
}

/// Never the client's own thread, which may hold a conversation, but one that its `stop` can find.
fn suggestions_thread(call: &Call, thread_id: &str, run_id: &str) -> String {
    let purpose = json!([SUGGESTIONS, call.principal.caller.user.as_deref(), thread_id, run_id]);
    let key = call.hub.derive_key(&purpose.to_string());
    Uuid::new_v8(std::array::from_fn(|at| key[at])).to_string()
}

async fn connect(call: &Call, body: &[u8]) -> Answer {
    let input =
        RunInput::parse(body, "connect", &call.hub.limits().of_stream()).map_err(HubError::from)?;
    match call.hub.join_thread(&input.thread_id(), true).await {
        Err(HubError::UnknownThread) => {
            Ok(HttpResponse::Ok().content_type(sse::MEDIA_TYPE).finish())
        }
        joined => Ok(session::respond(
            call,
            HttpResponse::Ok(),
            joined?,
            Profile::negotiate(call, Some(&input)),
        )),
    }
}

async fn stop(call: &Call, thread_id: &str, body: &[u8]) -> Result<Value, ApiError> {
    let run_id = parse_json::<Value>(body)?["runId"].as_str().map(str::to_owned);
    let mut stopped = call.hub.cancel_thread(thread_id, run_id.as_deref()).await?;
    if let Some(run_id) = run_id.filter(|_| !stopped) {
        stopped =
            call.hub.cancel_thread(&suggestions_thread(call, thread_id, &run_id), None).await?;
    }
    Ok(match stopped {
        true => json!({"stopped": true}),
        false => json!({"stopped": false, "message": "the thread has no such active run"}),
    })
}

async fn list(call: &Call, query: ListQuery) -> Result<Value, ApiError> {
    let mut filter = Filter::default();
    filter.agent = query.agent_id.as_deref().map(|agent| resolve(call, agent));
    (filter.archived, filter.limit, filter.cursor) =
        ((!query.include_archived).then_some(false), query.limit, query.cursor);
    let page = call.hub.threads(filter).await?;
    let threads: Vec<Value> = page
        .entries
        .iter()
        .filter(|thread| thread.project.as_deref() != Some(SUGGESTIONS))
        .map(|thread| listed(thread, query.agent_id.as_deref()))
        .collect();
    Ok(json!({"threads": threads, "nextCursor": page.next_cursor}))
}

async fn events(call: &Call, thread_id: &str) -> Result<Value, ApiError> {
    let snapshot =
        call.hub.join_thread(thread_id, true).await?.next().await.transpose()?.unwrap_or_default();
    Ok(
        json!({"events": snapshot.iter().filter_map(|frame| Event::from_json(frame.json).ok()).collect::<Vec<_>>()}),
    )
}

fn archiving() -> ThreadChange {
    let mut change = ThreadChange::default();
    change.archived = Some(true);
    change
}

fn listed(thread: &ThreadRecord, agent_id: Option<&str>) -> Value {
    json!({
        "id": thread.thread_id,
        "name": thread.name,
        "agentId": agent_id.or(thread.agent.as_deref()),
        "archived": thread.archived,
        "createdAt": thread.created_at,
        "updatedAt": thread.updated_at,
    })
}

/// A message with its calls as `{id, name, args}`.
fn flattened(message: &Message) -> Value {
    let mut flattened = json!(message);
    if message.tool_calls.is_some() {
        let calls = message.calls().iter().map(|call| json!({"id": call.id, "name": call.function.name, "args": call.function.arguments}));
        flattened["toolCalls"] = calls.collect();
    }
    flattened
}
