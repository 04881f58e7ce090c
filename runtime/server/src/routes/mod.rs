//! runbus's own API and the console. The table below lists every route with who may call it, and
//! names the file that holds its handler.
//!
//! `table` defines the form of such a table, which [frontends](crate::frontends) use too.

pub(crate) mod agents;
mod approvals;
mod console;
mod feed;
mod filter;
pub(crate) mod headers;
pub(crate) mod in_pieces;
mod messages;
mod operations;
mod overview;
mod publish;
mod runs;
mod sign_in;
mod snapshot;
pub(crate) mod table;
mod tenants;
mod threads;
mod tokens;
mod usage;
mod users;
mod values;
mod workers;

use runbus_bus::{MessageQuery, RunRecord, ThreadChange, ThreadRecord, ThreadView, Totals};
use runbus_protocol::types::AgentCapabilities;
use runbus_protocol::{Message, RunAgentInput, RunInput, Trace};
use schemars::SchemaGenerator;
use table::Payload::{self, Events, JsonOr, Nothing, Other, Refusal};
use table::{
    ADMIN, PUBLISH, Patch, READ, READ_OR_ADMIN, RUN, RUN_OR_ADMIN, RUN_OR_PUBLISH, RUN_OR_READ,
    WORKER, json, json_events, routes,
};
pub(crate) use table::{Reply, Route, RouteTable};

use crate::auth::Access::{Anyone, Operator, PublishOrCallback, ReadOrTicket};
use crate::auth::ticket::Ticket;
use crate::error::ApiError;
use crate::tenants::{TenantSettings, UserSettings};

pub(crate) const OWN: RouteTable = RouteTable { routes: ROUTES, error_body: ApiError::body };

const EXPORT: Payload = Payload::Lines(runbus_bus::export_line_schema);

/// Paths are tried in order, so the busiest come first.
const ROUTES: &[Route] = routes! {
    POST "/v1/threads/{threadId}/runs/{runId}/events" PublishOrCallback publish::publish,
        runs.publishEvents "Publishes events or hooks, and creates the run if need be",
        ?publish::Query, +NEW_RUN, +RUN_URL,
        publish::ITEMS => 200 json::<publish::Receipt>(), 409 Refusal;
    GET "/v1/threads/{threadId}/runs/{runId}/events" ReadOrTicket runs::watch,
        runs.watchRun "Replays a run exactly, then follows it; 204 at an ended run's last id",
        ?runs::WatchQuery, +RESUME, Nothing => 200 Events, 204 Nothing, 409 Refusal;
    POST "/" RUN agents::run,
        runs.startDefaultRun "Starts a run of the agent `default` and streams it",
        ?agents::Query, +NEW_RUN, +SEEN, +RESUME, +RUN_URL,
        json::<RunInput>() => 200 Events, 409 Refusal;
    GET "/" Anyone console::redirect_from_root,
        console.redirectFromRoot "Redirects to the console",
        +REDIRECT, Nothing => 302 Nothing;
    POST "/agents/{agent}" RUN agents::run,
        runs.startRun "Starts a run and streams it",
        ?agents::Query, +NEW_RUN, +SEEN, +RESUME, +RUN_URL,
        json::<RunInput>() => 200 Events, 409 Refusal;
    GET "/agents/{agent}/capabilities" RUN_OR_READ agents::capabilities,
        agents.getCapabilities "Says what an agent can do",
        Nothing => 200 json::<AgentCapabilities>();
    GET "/v1/agents" RUN_OR_READ agents::list,
        agents.listAgents "Lists the agents that the caller may run",
        Nothing => 200 json::<agents::List>();
    GET "/v1/workers/{agent}" WORKER workers::connect,
        agents.connectWorker "Opens the WebSocket over which a worker serves an agent's runs",
        Nothing => 101 Nothing;

    GET "/v1/threads/{threadId}/runs/{runId}" READ runs::get,
        runs.getRun "Gives a run's record and findings",
        Nothing => 200 json::<runs::Details>();
    GET "/v1/threads/{threadId}/runs/{runId}/log" READ runs::log,
        runs.getRunLog "Gives a page of a run's stored events",
        ?runs::LogQuery, Nothing => 200 json::<runs::Log>();
    GET "/v1/threads/{threadId}/runs/{runId}/input" READ runs::input,
        runs.getRunInput "Gives the input that a run began with, or null",
        Nothing => 200 json::<Option<RunAgentInput>>();
    GET "/v1/threads/{threadId}/runs/{runId}/snapshot" READ snapshot::get,
        runs.getRunSnapshot "Gives the thread's messages, state and interrupts at any event of a run",
        ?snapshot::Query, Nothing => 200 json::<snapshot::Snapshot>(), 409 Refusal;
    GET "/v1/threads/{threadId}/runs/{runId}/trace" READ runs::trace,
        runs.getRunTrace "Gives the spans of a run's messages, calls, steps and subagents, and its events' times",
        Nothing => 200 json::<Trace>();
    GET "/v1/threads/{threadId}/runs/{runId}/approvals" READ approvals::of_run,
        approvals.listRunApprovals "Gives the questions that a run answered, and those that it asked",
        Nothing => 200 json::<approvals::List>();
    POST "/v1/threads/{threadId}/runs/{runId}/cancel" RUN_OR_PUBLISH runs::cancel,
        runs.cancelRun "Stops a run",
        Nothing => 200 json::<RunRecord>();
    POST "/v1/threads/{threadId}/runs/{runId}/steer" RUN runs::steer,
        runs.steerRun "Hands a running agent a user's message",
        json::<runs::Steering>() => 200 json::<Message>(), 409 Refusal;
    GET "/v1/runs" READ runs::list,
        runs.listRuns "Lists runs, newest first",
        ?filter::Query, ?runs::ListQuery, Nothing => 200 json::<runs::List>();

    GET "/v1/threads" READ threads::list,
        threads.listThreads "Lists threads, the most recently updated first",
        ?filter::Query, ?threads::ListQuery, Nothing => 200 json::<threads::List>();
    POST "/v1/threads" PUBLISH threads::import,
        threads.importThread "Imports an exported thread",
        ?threads::ImportQuery, EXPORT => 201 json::<ThreadRecord>(), 409 Refusal;
    GET "/v1/threads/{threadId}" READ threads::get,
        threads.getThread "Gives a thread's record, with its messages, state and interrupts as a client would hold them",
        Nothing => 200 json::<ThreadView>();
    PATCH "/v1/threads/{threadId}" RUN_OR_ADMIN threads::change,
        threads.changeThread "Sets a thread's name, its metadata, whether it is archived, or its head",
        json::<ThreadChange>() => 200 json::<ThreadRecord>(), 409 Refusal;
    DELETE "/v1/threads/{threadId}" RUN_OR_ADMIN threads::delete,
        threads.deleteThread "Cancels what runs on a thread, and deletes it",
        Nothing => 204 Nothing;
    GET "/v1/threads/{threadId}/events" ReadOrTicket threads::join,
        threads.watchThread "Streams a thread as snapshots, then its live run, and with follow=true every later run",
        ?threads::JoinQuery, +RESUME, +RUN_URL, Nothing => 200 Events, 409 Refusal;
    GET "/v1/threads/{threadId}/messages" READ messages::path,
        threads.listMessages "Gives a page of one path of a thread, with each message's siblings",
        ?MessageQuery, Nothing => 200 json::<messages::Path>();
    GET "/v1/threads/{threadId}/nodes" READ messages::nodes,
        threads.listNodes "Gives a page of the messages of all of a thread's branches",
        ?messages::NodesQuery, Nothing => 200 json::<messages::Nodes>();
    GET "/v1/values/{label}/{id}" Anyone values::get,
        threads.getValue "Gives a large value that an event carries as a link; the link is the credential",
        Nothing => 200 Other(&["*/*"]), 400 Refusal, 404 Refusal, 503 Refusal;
    GET "/v1/threads/{threadId}/export" READ threads::export,
        threads.exportThread "Exports a thread's ended runs and its tree",
        Nothing => 200 EXPORT;
    POST "/v1/threads/{threadId}/ticket" READ threads::ticket,
        threads.createTicket "Trades the caller's credential for a short-lived ticket that watches this thread",
        Nothing => 200 json::<Ticket>();
    GET "/v1/approvals" READ approvals::list,
        approvals.listApprovals "Lists the questions that wait for an answer, or those that no longer do, newest first",
        ?approvals::Query, Nothing => 200 json::<approvals::List>();
    GET "/v1/projects" READ threads::projects,
        projects.listProjects "Lists projects",
        Nothing => 200 json::<threads::Projects>();
    DELETE "/v1/projects/{project}" ADMIN threads::delete_project,
        projects.deleteProject "Deletes a project with its threads",
        Nothing => 204 Nothing;
    GET "/v1/totals" READ threads::totals,
        usage.getTotals "Gives what the tenant has stored and the tokens that it has used; not for users",
        Nothing => 200 json::<Totals>();
    GET "/v1/overview" READ overview::get,
        usage.getOverview "Gives the caller's runs, events, errors and tokens over a period",
        ?overview::Query, Nothing => 200 json::<overview::Overview>();
    GET "/v1/feed" READ feed::open,
        console.watchFigures "Streams what the caller has in use, once a second",
        Nothing => 200 json_events::<feed::Figures>();
    POST "/v1/feed" READ feed::open,
        console.watchFeed "Streams the same, and what happens on several threads and runs",
        json::<feed::Watches>() => 200 json_events::<feed::Message>();
    POST "/v1/relay" Operator agents::run_url,
        runs.relayRun "Starts a run of the AG-UI endpoint that a header names",
        ?agents::Query, +NEW_RUN, +SEEN, +RESUME, +RUN_URL,
        +UPSTREAM, json::<RunInput>() => 200 Events, 409 Refusal;

    GET "/v1/usage" READ_OR_ADMIN usage::get,
        usage.getUsage "Adds up runs and tokens by user, agent, model, day or tenant",
        ?usage::Query,
        Nothing => 200 JsonOr(SchemaGenerator::subschema_for::<usage::UsageReport>, usage::CSV), 404 Refusal;
    GET "/v1/users" READ_OR_ADMIN users::list,
        users.listUsers "Lists the tenant's users, by name",
        ?users::ListQuery, Nothing => 200 json::<users::UserList>();
    GET "/v1/users/{user}" READ_OR_ADMIN users::get,
        users.getUser "Gives a user's limits, and what they have stored and used today",
        Nothing => 200 json::<users::User>();
    PUT "/v1/users/{user}" ADMIN users::put,
        users.putUser "Replaces a user's settings",
        json::<UserSettings>() => 200 json::<users::User>(), 409 Refusal;
    PATCH "/v1/users/{user}" ADMIN users::patch,
        users.changeUser "Blocks a user, or changes some of their limits; null removes one",
        json::<Patch<UserSettings>>() => 200 json::<users::User>(), 409 Refusal;
    DELETE "/v1/users/{user}" ADMIN users::erase,
        users.eraseUser "Erases a user's threads, and their name in the usage ledger",
        Nothing => 200 json::<users::Erasure>();

    GET "/v1/tokens" ADMIN tokens::list,
        tokens.listTokens "Lists the tenant's tokens, or for the operator everyone's",
        Nothing => 200 json::<tokens::List>();
    POST "/v1/tokens" ADMIN tokens::create,
        tokens.createToken "Makes a token, which is shown this once",
        json::<tokens::NewToken>() => 201 json::<tokens::Created>(), 409 Refusal;
    DELETE "/v1/tokens/{id}" ADMIN tokens::revoke,
        tokens.revokeToken "Revokes a token",
        Nothing => 204 Nothing;
    GET "/v1/tenants" Operator tenants::list,
        tenants.listTenants "Lists tenants",
        Nothing => 200 json::<tenants::List>();
    GET "/v1/tenants/{tenant}" Operator tenants::get,
        tenants.getTenant "Gives a tenant's settings and totals",
        Nothing => 200 json::<tenants::Details>();
    PUT "/v1/tenants/{tenant}" Operator tenants::put,
        tenants.putTenant "Creates a tenant, or replaces its settings",
        json::<TenantSettings>() => 200 json::<tenants::Details>(), 409 Refusal;
    PATCH "/v1/tenants/{tenant}" Operator tenants::patch,
        tenants.changeTenant "Changes some of a tenant's settings; null removes one",
        json::<Patch<TenantSettings>>() => 200 json::<tenants::Details>(), 409 Refusal;
    DELETE "/v1/tenants/{tenant}" Operator tenants::erase,
        tenants.eraseTenant "Erases a tenant with its tokens and threads",
        Nothing => 204 Nothing, 409 Refusal;

    GET "/v1/session" READ sign_in::identity,
        sessions.getIdentity "Says who the caller is",
        Nothing => 200 json::<sign_in::Identity>();
    POST "/v1/session" READ sign_in::with_credential,
        sessions.signIn "Trades the caller's credential for a short-lived cookie and its key",
        +COOKIE, Nothing => 200 json::<sign_in::Session>();
    DELETE "/v1/session" READ sign_in::sign_out,
        sessions.signOut "Ends the session, and removes its cookie",
        +COOKIE, Nothing => 204 Nothing;
    POST "/v1/session/link" Anyone sign_in::with_link,
        sessions.signInWithLink "Trades a link's code for a cookie and its key, once",
        +COOKIE, json::<sign_in::Link>() => 200 json::<sign_in::Session>(),
        401 Refusal, 403 Refusal, 503 Refusal;
    GET "/console" Anyone console::page,
        console.getConsole "The console",
        Nothing => 200 Other(&["text/html"]);
    GET "/console/" Anyone console::redirect_to_page,
        console.redirectToConsole "Redirects to the console",
        +REDIRECT, Nothing => 308 Nothing;
    GET "/console/{folder}/{file}" Anyone console::file,
        console.getConsoleFile "One of the console's files",
        Nothing => 200 Other(&["text/javascript", "text/css", "text/html", "image/svg+xml"]),
        404 Refusal;

    GET "/health" Anyone operations::health,
        operations.getHealth "Liveness; 503 once a write has failed",
        Nothing => 200 json::<operations::Health>(), 503 json::<operations::Health>();
    GET "/ready" Anyone operations::ready,
        operations.getReadiness "Readiness; 503 also while the hub is draining",
        Nothing => 200 json::<operations::Health>(), 503 json::<operations::Health>();
    GET "/metrics" Operator operations::metrics,
        operations.getMetrics "Prometheus metrics",
        Nothing => 200 Other(&["application/openmetrics-text"]);
};
