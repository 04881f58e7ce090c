//! CopilotKit's `runtimeUrl`.
//!
//! Its client either calls a separate route for each operation, or posts every operation to one
//! route inside an envelope. Both forms are turned into an [`Operation`], and served alike.

mod replies;

use std::pin::Pin;

use actix_web::HttpResponse;
use actix_web::body::{BodyStream, MessageBody};
use bytes::Bytes;
use futures::stream;
use percent_encoding::percent_decode_str;
use replies::{Deleted, Info, Messages, State, Stopped, Thread, ThreadList};
use runbus_bus::{Filter, HubError, ThreadChange};
use runbus_protocol::schema::{Describe, any_of};
use runbus_protocol::types::RunError;
use runbus_protocol::{Event, History, RunInput, sse};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::error::ApiError;
use crate::request::{Request, parse};
use crate::routes::table::Payload::{Events, EventsOrJson, Nothing, Refusal};
use crate::routes::table::{READ, RUN, RUN_OR_READ, json, routes};
use crate::routes::{Reply, RouteTable, agents};
use crate::session;

pub(super) const ROUTES: RouteTable = RouteTable {
    error_body,
    routes: routes! {
        POST "/copilotkit" RUN_OR_READ single_route,
            copilotkit.copilotkitCall "Makes any of CopilotKit's other calls in an envelope, under that call's own rule",
            +NEW_RUN, +SEEN, +RESUME, +RUN_URL,
            json::<Envelope>() => 200 EventsOrJson(replies::any), 409 Refusal;
        GET "/copilotkit/info" RUN_OR_READ own_route,
            copilotkit.copilotkitGetInfo "Describes the runtime and its agents",
            Nothing => 200 json::<Info>();
        POST "/copilotkit/agent/{agent}/run" RUN own_route,
            copilotkit.copilotkitRun "Starts a run",
            +NEW_RUN, +SEEN, +RESUME, +RUN_URL, json::<RunInput>() => 200 Events, 409 Refusal;
        POST "/copilotkit/agent/{agent}/connect" READ own_route,
            copilotkit.copilotkitConnect "Joins a thread",
            json::<RunInput>() => 200 Events;
        POST "/copilotkit/agent/{agent}/suggest" RUN own_route,
            copilotkit.copilotkitSuggest "Starts a run that is not kept",
            +RUN_URL, json::<RunInput>() => 200 Events, 409 Refusal;
        POST "/copilotkit/agent/{agent}/stop/{threadId}" RUN own_route,
            copilotkit.copilotkitStop "Stops a run",
            json::<Stop>() => 200 json::<Stopped>();
        GET "/copilotkit/threads" READ own_route,
            copilotkit.copilotkitListThreads "Lists threads",
            ?ListQuery, Nothing => 200 json::<ThreadList<'_>>();
        PATCH "/copilotkit/threads/{threadId}" RUN own_route,
            copilotkit.copilotkitChangeThread "Renames a thread",
            json::<ThreadChange>() => 200 json::<Thread<'_>>(), 409 Refusal;
        DELETE "/copilotkit/threads/{threadId}" RUN own_route,
            copilotkit.copilotkitDeleteThread "Deletes a thread",
            Nothing => 200 json::<Deleted<'_>>();
        POST "/copilotkit/threads/{threadId}/archive" RUN own_route,
            copilotkit.copilotkitArchiveThread "Archives a thread",
            Nothing => 200 json::<Thread<'_>>();
        GET "/copilotkit/threads/{threadId}/messages" READ own_route,
            copilotkit.copilotkitGetMessages "Gives a thread's messages",
            Nothing => 200 json::<Messages>();
        GET "/copilotkit/threads/{threadId}/events" READ own_route,
            copilotkit.copilotkitGetEvents "Gives a thread as snapshots",
            Nothing => 200 json::<replies::Events>();
        GET "/copilotkit/threads/{threadId}/state" READ own_route,
            copilotkit.copilotkitGetState "Gives a thread's state",
            Nothing => 200 json::<State>();
    },
};

/// The project of the temporary threads on which suggestions are made.
const SUGGESTIONS: &str = "copilotkit-suggestions";

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "CopilotKitEnvelope")]
struct Envelope {
    /// `info`, `agent/run`, `agent/connect`, `agent/suggest`, `agent/stop` or `resource/request`.
    method: String,
    #[serde(default)]
    params: Params,
    #[serde(default)]
    #[schemars(schema_with = "any_body")]
    body: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(rename = "CopilotKitParams")]
#[serde(default, rename_all = "camelCase")]
struct Params {
    agent_id: String,
    thread_id: String,
    path: String,
    http_method: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ListQuery {
    agent_id: Option<String>,
    #[serde(default)]
    include_archived: bool,
    limit: Option<usize>,
    cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "CopilotKitStop")]
struct Stop {
    /// The client's id for the run. By default, every run on the thread is stopped.
    run_id: Option<String>,
}

/// An operation, as it would be sent to its own route.
struct Operation<'a> {
    method: &'a str,
    /// The decoded segments of the path below `/copilotkit`.
    segments: Vec<String>,
    query: &'a str,
    body: Bytes,
}

fn any_body(generator: &mut SchemaGenerator) -> Schema {
    let choices: [Describe; 4] = [
        SchemaGenerator::subschema_for::<RunInput>,
        SchemaGenerator::subschema_for::<ThreadChange>,
        SchemaGenerator::subschema_for::<Stop>,
        SchemaGenerator::subschema_for::<()>,
    ];
    any_of(generator, "The body of the call that the envelope stands for.", &choices)
}

/// Repeats the message at the top of the body, which is the only place where the client looks.
fn error_body(error: &ApiError) -> Value {
    let mut body = error.body();
    body["message"] = json!(error.message);
    body
}

async fn own_route(mut request: Request) -> Reply {
    let body = request.input_bytes().await?;
    let (_, path) = request.split_path();
    let operation = Operation {
        method: request.http.method().as_str(),
        segments: segments(path).split_off(1),
        query: request.http.query_string(),
        body,
    };
    serve(&request, operation).await
}

async fn single_route(mut request: Request) -> Reply {
    let envelope = request.input_bytes().await?;
    let reading = request.hub.work_on(envelope.len(), move || parse::json(&envelope));
    let Envelope { method, params, body } = reading.await??;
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
        _ => return Err(unknown_operation()),
    };
    // The caller must meet the rule of the route that the envelope stands for.
    let mut routes = ROUTES.routes.iter();
    let route = routes.find(|route| route.method == method && matches(route.path, &segments));
    request.principal.require(route.ok_or_else(unknown_operation)?.access)?;
    let body = body.map(|body| body.get().to_owned()).unwrap_or_default().into();
    serve(&request, Operation { method, segments, query, body }).await
}

/// In single-route mode the client asks for suggestions with a run that forces its own tool.
fn asks_for_suggestions(input: &RawValue) -> bool {
    // These read nothing but the one name, since a tree of the rest could be many times its size.
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Input {
        forwarded_props: Props,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Props {
        tool_choice: Choice,
    }
    #[derive(Deserialize)]
    struct Choice {
        function: Function,
    }
    #[derive(Deserialize)]
    struct Function {
        name: String,
    }
    serde_json::from_str::<Input>(input.get())
        .is_ok_and(|input| input.forwarded_props.tool_choice.function.name == "copilotkitSuggest")
}

fn segments(path: &str) -> Vec<String> {
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
    path.split('/').skip(1).map(decode).collect()
}

fn matches(pattern: &str, segments: &[String]) -> bool {
    let Some(pattern) = pattern.strip_prefix("/copilotkit/") else { return false };
    let mut pairs = pattern.split('/').zip(segments);
    pattern.split('/').count() == segments.len()
        && pairs.all(|(wanted, given)| wanted.starts_with('{') || wanted == given)
}

fn unknown_operation() -> ApiError {
    ApiError::not_found("unknown_route", "the hub does not have this part of CopilotKit's runtime")
}

async fn serve(request: &Request, operation: Operation<'_>) -> Reply {
    let Operation { method, segments, query, body } = operation;
    let hub = &request.hub;
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    match (method, &*segments) {
        ("POST", ["agent", agent, "run"]) => run(request, agent, body).await,
        ("POST", ["agent", agent, "suggest"]) => suggest(request, agent, &body).await,
        ("POST", ["agent", _, "connect"]) => connect(request, &body).await,
        ("POST", ["agent", _, "stop", thread]) => {
            Ok(HttpResponse::Ok().json(stop(request, thread, &body).await?))
        }
        ("GET", ["info"]) => Ok(HttpResponse::Ok().json(info(request))),
        ("GET", ["threads"]) => list(request, parse::query(query)?).await,
        ("GET", ["threads", thread, "messages"]) => {
            Ok(HttpResponse::Ok()
                .json(Messages::new(&hub.thread(thread).await?.transcript.messages)))
        }
        ("GET", ["threads", thread, "state"]) => {
            Ok(HttpResponse::Ok().json(State { state: hub.thread(thread).await?.transcript.state }))
        }
        ("GET", ["threads", thread, "events"]) => {
            let snapshot = request.linking_hub().join_thread(thread, true).await?.take_snapshot();
            let events = snapshot
                .iter()
                .flat_map(sse::Frames::iter)
                .filter_map(|frame| Event::from_json(frame.json).ok());
            Ok(HttpResponse::Ok().json(replies::Events { events: events.collect() }))
        }
        ("PATCH", ["threads", thread]) => {
            let changed = hub.change_thread(thread, parse::json(&body)?).await?;
            Ok(HttpResponse::Ok().json(Thread::new(&changed, None)))
        }
        ("POST", ["threads", thread, "archive"]) => {
            let change = ThreadChange { archived: Some(true), ..ThreadChange::default() };
            Ok(HttpResponse::Ok()
                .json(Thread::new(&hub.change_thread(thread, change).await?, None)))
        }
        ("DELETE", ["threads", thread_id]) => {
            hub.delete_thread(thread_id).await?;
            Ok(HttpResponse::Ok().json(Deleted { thread_id, deleted: true }))
        }
        _ => Err(unknown_operation()),
    }
}

/// CopilotKit's components ask for the agent `default` unless they are told otherwise. For a caller
/// who has only one agent, `default` means that one.
fn resolve_agent(request: &Request, agent: &str) -> String {
    match agents::runnable(request).as_slice() {
        [only] if agent == "default" => only.name.clone(),
        _ => agent.to_owned(),
    }
}

fn info(request: &Request) -> Info {
    let agents = agents::runnable(request);
    let mut agents: Map<_, _> =
        agents.iter().map(|agent| (agent.name.clone(), json!(agent))).collect();
    if let Some(default) = agents.get(&resolve_agent(request, "default")) {
        agents.insert("default".into(), default.clone());
    }
    Info::new(agents)
}

async fn run(request: &Request, agent: &str, body: Bytes) -> Reply {
    let agent = resolve_agent(request, agent);
    let mut run_request = agents::prepare(request, &agent, body)?;
    run_request.hides_branches = true;
    match request.linking_hub().start_run(&agent, run_request).await.map_err(ApiError::from) {
        // CopilotKit's client recognises a busy thread by this event, and not by a status.
        Err(error) if error.code == HubError::ThreadBusy.code() => {
            let busy = RunError::new(error.message).with_code("THREAD_ALREADY_RUNNING");
            let mut frame = Vec::new();
            sse::write_frame(&mut frame, None, &Event::from(busy).to_json());
            Ok(HttpResponse::Ok().content_type(sse::MEDIA_TYPE).body(frame))
        }
        started => Ok(agents::stream(request, started?)),
    }
}

/// Runs the agent on a temporary thread, which the page's list leaves out and which is deleted
/// when the response ends.
async fn suggest(request: &Request, agent: &str, body: &[u8]) -> Reply {
    let agent = resolve_agent(request, agent);
    let mut input = parse_input(request, body, &Uuid::now_v7().to_string())?;
    let thread_id = suggestions_thread(request, &input.thread_id(), &input.run_id());
    input.set("threadId", &thread_id);
    let mut run_request = agents::prepare(request, &agent, input.to_json().into())?;
    run_request.project = Some(SUGGESTIONS.into());
    run_request.history = Some(History::Replace);

    // The client hangs up on suggestions at each new message, even before their run has started.
    // So the run is started in a task of its own, which outlives this request to delete the thread.
    let hub = request.linking_hub();
    let (send_started, started) = oneshot::channel();
    let (guard, guard_dropped) = oneshot::channel::<()>();
    actix_web::rt::spawn(async move {
        let _ = send_started.send(hub.start_run(&agent, run_request).await);
        let _ = guard_dropped.await;
        let _ = hub.delete_thread(&thread_id).await;
    });
    let started = started.await.map_err(|_| HubError::ShuttingDown)??;
    let response = agents::stream(request, started).map_body(|_, mut body| {
        BodyStream::new(stream::poll_fn(move |context| {
            // Naming the guard moves it into the body, so that it is dropped with the body.
            let _guard = &guard;
            Pin::new(&mut body).poll_next(context)
        }))
    });
    Ok(response.map_into_boxed_body())
}

/// The id of the thread for a run's suggestions. It is never the client's own thread, which may
/// hold a conversation. It is derived from the client's ids, so that `stop` can find it.
fn suggestions_thread(request: &Request, thread_id: &str, run_id: &str) -> String {
    let purpose = json!([SUGGESTIONS, request.principal.caller.user.as_deref(), thread_id, run_id]);
    let key = request.hub.derive_key(&purpose.to_string());
    Uuid::new_v8(std::array::from_fn(|at| key[at])).to_string()
}

fn parse_input(request: &Request, body: &[u8], id_seed: &str) -> Result<RunInput, HubError> {
    Ok(RunInput::parse(body, id_seed, &request.hub.limits().of_stream())?)
}

async fn connect(request: &Request, body: &[u8]) -> Reply {
    let input = parse_input(request, body, "connect")?;
    let subscription = match request.linking_hub().join_thread(&input.thread_id(), true).await {
        // The client also connects to a thread that it has only just named, and expects no events.
        Err(HubError::UnknownThread) => {
            return Ok(HttpResponse::Ok().content_type(sse::MEDIA_TYPE).finish());
        }
        joined => joined?,
    };
    Ok(session::respond_as_ag_ui(request, HttpResponse::Ok(), subscription, Some(&input)))
}

async fn stop(request: &Request, thread_id: &str, body: &[u8]) -> Result<Stopped, ApiError> {
    let run_id = parse::json::<Option<Stop>>(body)?.and_then(|stop| stop.run_id);
    let run_id = run_id.as_deref();
    let mut is_stopped = request.hub.cancel_thread(thread_id, run_id).await?;
    if !is_stopped && let Some(run_id) = run_id {
        let suggestions = suggestions_thread(request, thread_id, run_id);
        is_stopped = request.hub.cancel_thread(&suggestions, None).await?;
    }
    let message = (!is_stopped).then_some("the thread has no such active run");
    Ok(Stopped { stopped: is_stopped, message })
}

async fn list(request: &Request, query: ListQuery) -> Reply {
    let filter = Filter {
        agent: query.agent_id.as_deref().map(|agent| resolve_agent(request, agent)),
        archived: if query.include_archived { None } else { Some(false) },
        limit: query.limit,
        cursor: query.cursor,
        ..Filter::default()
    };
    let page = request.hub.threads(filter).await?;
    let threads = (page.entries.iter())
        .filter(|thread| thread.project.as_deref() != Some(SUGGESTIONS))
        .map(|thread| Thread::new(thread, query.agent_id.as_deref()))
        .collect();
    Ok(HttpResponse::Ok().json(ThreadList { threads, next_cursor: page.next_cursor }))
}
