//! runbus's own API and the console. The table below lists every route with who may call it, and
//! names the file that holds its handler.
//!
//! `table` defines the form of such a table, which [frontends](crate::frontends) use too.

pub(crate) mod agents;
mod approvals;
mod console;
mod feed;
mod filter;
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

use runbus_bus::{MessageQuery, RunRecord, ThreadChange, ThreadRecord, Totals};
use runbus_protocol::sse;
use schemars::JsonSchema;
use table::Payload::{Events, JsonEvents, JsonOr, Nothing, Other};
use table::{
    ADMIN, EXTERNAL_JSON, NDJSON, PUBLISH, READ, READ_OR_ADMIN, RUN, RUN_OR_ADMIN, RUN_OR_PUBLISH,
    RUN_OR_READ, WORKER, json, routes,
};
pub(crate) use table::{Reply, Route, RouteTable};

use crate::auth::Access::{Anyone, Operator, PublishOrCallback, ReadOrTicket};
use crate::auth::ticket::Ticket;
use crate::error::ApiError;
use crate::tenants::{TenantSettings, UserSettings};

pub(crate) const OWN: RouteTable = RouteTable { routes: ROUTES, error_body: ApiError::body };

/// Paths are tried in order, so the busiest come first.
const ROUTES: &[Route] = routes! {
    POST "/v1/threads/{threadId}/runs/{runId}/events" PublishOrCallback publish::publish,
        "Publishes events or hooks, and creates the run if need be",
        ?publish::Query, NDJSON => json::<publish::Receipt>();
    GET "/v1/threads/{threadId}/runs/{runId}/events" ReadOrTicket runs::watch,
        "Replays a run exactly, then follows it; 204 at an ended run's last id",
        ?runs::WatchQuery, Nothing => Events;
    POST "/" RUN agents::run,
        "Starts a run of the agent `default` and streams it",
        ?agents::Query, EXTERNAL_JSON => Events;
    GET "/" Anyone console::redirect_from_root, "Redirects to the console", Nothing => Nothing;
    POST "/agents/{agent}" RUN agents::run,
        "Starts a run and streams it",
        ?agents::Query, EXTERNAL_JSON => Events;
    GET "/agents/{agent}/capabilities" RUN_OR_READ agents::capabilities,
        "Says what an agent can do",
        Nothing => EXTERNAL_JSON;
    GET "/v1/agents" RUN_OR_READ agents::list,
        "Lists the agents that the caller may run",
        Nothing => json::<agents::List>();
    GET "/v1/workers/{agent}" WORKER workers::connect,
        "Opens the WebSocket over which a worker serves an agent's runs",
        Nothing => Nothing;

    GET "/v1/threads/{threadId}/runs/{runId}" READ runs::get,
        "Gives a run's record and findings",
        Nothing => json::<runs::Details>();
    GET "/v1/threads/{threadId}/runs/{runId}/log" READ runs::log,
        "Gives a page of a run's stored events",
        ?runs::LogQuery, Nothing => json::<runs::Log>();
    GET "/v1/threads/{threadId}/runs/{runId}/input" READ runs::input,
        "Gives the input that a run began with, or null",
        Nothing => EXTERNAL_JSON;
    GET "/v1/threads/{threadId}/runs/{runId}/snapshot" READ snapshot::get,
        "Gives the thread's messages, state and interrupts at any event of a run",
        ?snapshot::Query, Nothing => json::<snapshot::Snapshot>();
    GET "/v1/threads/{threadId}/runs/{runId}/trace" READ runs::trace,
        "Gives the spans of a run's messages, calls, steps and subagents, and its events' times",
        Nothing => json::<runs::RunTrace>();
    GET "/v1/threads/{threadId}/runs/{runId}/approvals" READ approvals::of_run,
        "Gives the questions that a run answered, and those that it asked",
        Nothing => json::<approvals::List>();
    POST "/v1/threads/{threadId}/runs/{runId}/cancel" RUN_OR_PUBLISH runs::cancel,
        "Stops a run",
        Nothing => json::<RunRecord>();
    POST "/v1/threads/{threadId}/runs/{runId}/steer" RUN runs::steer,
        "Hands a running agent a user's message",
        json::<runs::Steering>() => EXTERNAL_JSON;
    GET "/v1/runs" READ runs::list,
        "Lists runs, newest first",
        ?filter::Query, ?runs::ListQuery, Nothing => json::<runs::List>();

    GET "/v1/threads" READ threads::list,
        "Lists threads, the most recently updated first",
        ?filter::Query, ?threads::ListQuery, Nothing => json::<threads::List>();
    POST "/v1/threads" PUBLISH threads::import,
        "Imports an exported thread",
        ?threads::ImportQuery, NDJSON => json::<ThreadRecord>();
    GET "/v1/threads/{threadId}" READ threads::get,
        "Gives a thread's record, with its messages, state and interrupts as a client would hold them",
        Nothing => json::<ThreadRecord>();
    PATCH "/v1/threads/{threadId}" RUN_OR_ADMIN threads::change,
        "Sets a thread's name, its metadata, whether it is archived, or its head",
        json::<ThreadChange>() => json::<ThreadRecord>();
    DELETE "/v1/threads/{threadId}" RUN_OR_ADMIN threads::delete,
        "Cancels what runs on a thread, and deletes it",
        Nothing => Nothing;
    GET "/v1/threads/{threadId}/events" ReadOrTicket threads::join,
        "Streams a thread as snapshots, then its live run, and with follow=true every later run",
        ?threads::JoinQuery, Nothing => Events;
    GET "/v1/threads/{threadId}/messages" READ messages::path,
        "Gives a page of one path of a thread, with each message's siblings",
        ?MessageQuery, Nothing => json::<messages::Path>();
    GET "/v1/threads/{threadId}/nodes" READ messages::nodes,
        "Gives a page of the messages of all of a thread's branches",
        ?messages::NodesQuery, Nothing => json::<messages::Nodes>();
    GET "/v1/values/{label}/{id}" Anyone values::get,
        "Gives a large value that an event carries as a link; the link is the credential",
        Nothing => Other("*/*");
    GET "/v1/threads/{threadId}/export" READ threads::export,
        "Exports a thread's ended runs and its tree",
        Nothing => NDJSON;
    POST "/v1/threads/{threadId}/ticket" READ threads::ticket,
        "Trades the caller's credential for a short-lived ticket that watches this thread",
        Nothing => json::<Ticket>();
    GET "/v1/approvals" READ approvals::list,
        "Lists the questions that wait for an answer, or those that no longer do, newest first",
        ?approvals::Query, Nothing => json::<approvals::List>();
    GET "/v1/projects" READ threads::projects,
        "Lists projects",
        Nothing => json::<threads::Projects>();
    DELETE "/v1/projects/{project}" ADMIN threads::delete_project,
        "Deletes a project with its threads",
        Nothing => Nothing;
    GET "/v1/totals" READ threads::totals,
        "Gives what the tenant has stored and the tokens that it has used; not for users",
        Nothing => json::<Totals>();
    GET "/v1/overview" READ overview::get,
        "Gives the caller's runs, events, errors and tokens over a period",
        ?overview::Query, Nothing => json::<overview::Overview>();
    GET "/v1/feed" READ feed::open,
        "Streams what the caller has in use, once a second",
        Nothing => JsonEvents(feed::Figures::json_schema);
    POST "/v1/feed" READ feed::open,
        "Streams the same, and what happens on several threads and runs",
        json::<feed::Watches>() => Other(sse::MEDIA_TYPE);
    POST "/v1/relay" Operator agents::run_url,
        "Starts a run of the AG-UI endpoint in the header X-Runbus-Upstream, with the key in X-Runbus-Upstream-Key",
        ?agents::Query, EXTERNAL_JSON => Events;

    GET "/v1/usage" READ_OR_ADMIN usage::get,
        "Adds up runs and tokens by user, agent, model, day or tenant",
        ?usage::Query, Nothing => JsonOr(usage::UsageReport::json_schema, usage::CSV);
    GET "/v1/users" READ_OR_ADMIN users::list,
        "Lists the tenant's users, by name",
        ?users::ListQuery, Nothing => json::<users::UserList>();
    GET "/v1/users/{user}" READ_OR_ADMIN users::get,
        "Gives a user's limits, and what they have stored and used today",
        Nothing => json::<users::User>();
    PUT "/v1/users/{user}" ADMIN users::put,
        "Replaces a user's settings",
        json::<UserSettings>() => json::<users::User>();
    PATCH "/v1/users/{user}" ADMIN users::patch,
        "Blocks a user, or changes some of their limits; null removes one",
        json::<UserSettings>() => json::<users::User>();
    DELETE "/v1/users/{user}" ADMIN users::erase,
        "Erases a user's threads, and their name in the usage ledger",
        Nothing => json::<users::Erasure>();

    GET "/v1/tokens" ADMIN tokens::list,
        "Lists the tenant's tokens, or for the operator everyone's",
        Nothing => json::<tokens::List>();
    POST "/v1/tokens" ADMIN tokens::create,
        "Makes a token, which is shown this once",
        json::<tokens::NewToken>() => json::<tokens::Created>();
    DELETE "/v1/tokens/{id}" ADMIN tokens::revoke,
        "Revokes a token",
        Nothing => Nothing;
    GET "/v1/tenants" Operator tenants::list,
        "Lists tenants",
        Nothing => json::<tenants::List>();
    GET "/v1/tenants/{tenant}" Operator tenants::get,
        "Gives a tenant's settings and totals",
        Nothing => json::<tenants::Details>();
    PUT "/v1/tenants/{tenant}" Operator tenants::put,
        "Creates a tenant, or replaces its settings",
        json::<TenantSettings>() => json::<tenants::Details>();
    PATCH "/v1/tenants/{tenant}" Operator tenants::patch,
        "Changes some of a tenant's settings; null removes one",
        json::<TenantSettings>() => json::<tenants::Details>();
    DELETE "/v1/tenants/{tenant}" Operator tenants::erase,
        "Erases a tenant with its tokens and threads",
        Nothing => Nothing;

    GET "/v1/session" READ sign_in::identity,
        "Says who the caller is",
        Nothing => json::<sign_in::Identity>();
    POST "/v1/session" READ sign_in::with_credential,
        "Trades the caller's credential for a short-lived cookie and its key",
        Nothing => json::<sign_in::Session>();
    DELETE "/v1/session" READ sign_in::sign_out,
        "Ends the session, and removes its cookie",
        Nothing => Nothing;
    POST "/v1/session/link" Anyone sign_in::with_link,
        "Trades a link's code for a cookie and its key, once",
        json::<sign_in::Link>() => json::<sign_in::Session>();
    GET "/console" Anyone console::page, "The console", Nothing => Other("text/html");
    GET "/console/" Anyone console::redirect_to_page, "Redirects to the console", Nothing => Nothing;
    GET "/console/{folder}/{file}" Anyone console::file, "One of the console's files", Nothing => Other("*/*");

    GET "/health" Anyone operations::health,
        "Liveness; 503 once a write has failed",
        Nothing => json::<operations::Health>();
    GET "/ready" Anyone operations::ready,
        "Readiness; 503 also while the hub is draining",
        Nothing => json::<operations::Health>();
    GET "/metrics" Operator operations::metrics,
        "Prometheus metrics",
        Nothing => Other("application/openmetrics-text");
};
