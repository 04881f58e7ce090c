//! Every route, with who may call it. A route that is not in this table does not exist, and none
//! is reached except through its rule.

mod admin;
mod agents;
mod console;
mod copilotkit;
mod feed;
mod filter;
mod home_assistant;
mod openapi;
mod operations;
mod overview;
mod publish;
mod relay;
mod runs;
mod sign_in;
mod snapshot;
mod threads;
mod workers;

use std::sync::OnceLock;

use actix_web::HttpResponse;
use futures::future::LocalBoxFuture;
use openapi::Payload::{self, Events, File, Json, Lines, Nothing, Samples, Text};
use openapi::{AgUi, Describe, of};
pub(crate) use relay::Connect;
use runbus_bus::{RunRecord, ThreadChange, ThreadRecord, Totals};

use crate::auth::Access::{self, Anyone, Feed, Operator, Scoped, Watch};
use crate::auth::{Scope, TenantSettings, ticket};
use crate::call::Call;
use crate::error::ApiError;
use crate::session::StreamQuery;

type Answer = Result<HttpResponse, ApiError>;

pub(crate) struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub access: Access,
    pub handler: fn(Call) -> LocalBoxFuture<'static, Answer>,
    summary: &'static str,
    queries: &'static [Describe],
    /// Where the names of its query parameters are kept, once they have been worked out.
    query_names: fn() -> &'static OnceLock<Vec<String>>,
    body: Payload,
    reply: Payload,
}

impl Route {
    pub fn streams_events(&self) -> bool {
        matches!(self.reply, Events)
    }

    pub fn takes_body(&self) -> bool {
        !matches!(self.body, Nothing)
    }

    /// Whether it is part of runbus's own API, which is [strict](crate::strict). Every other route
    /// speaks a protocol of other people's, or is a file.
    pub fn is_own(&self) -> bool {
        self.path.starts_with("/v1/")
    }

    /// The query parameters that it applies, which are those that its description gives.
    pub fn query_names(&self) -> &'static [String] {
        (self.query_names)().get_or_init(|| openapi::query_names(self))
    }

    /// What its handler reads of the query, and what the stream and the gate read.
    fn queries(&self) -> impl Iterator<Item = Describe> {
        let of_stream = self.streams_events().then_some(of::<StreamQuery> as Describe);
        let of_gate = (self.access == Watch).then_some(of::<ticket::Query> as Describe);
        self.queries.iter().copied().chain(of_stream).chain(of_gate)
    }
}

const RUN: Access = Scoped(&[Scope::Run]);
const READ: Access = Scoped(&[Scope::Read]);
const PUBLISH: Access = Scoped(&[Scope::Publish]);
const WORKER: Access = Scoped(&[Scope::Worker]);
const ADMIN: Access = Scoped(&[Scope::Admin]);
const RUN_OR_READ: Access = Scoped(&[Scope::Run, Scope::Read]);
const RUN_OR_PUBLISH: Access = Scoped(&[Scope::Run, Scope::Publish]);
const RUN_OR_ADMIN: Access = Scoped(&[Scope::Run, Scope::Admin]);

macro_rules! routes {
    ($($method:ident $path:literal $access:ident $handler:path, $summary:literal, $(?$query:ty,)* $body:expr => $reply:expr;)*) => {
        /// Routes with one path stand together. Paths are tried in order, so the busiest come first.
        pub(crate) static ROUTES: &[Route] = &[$(Route {
            method: stringify!($method),
            path: $path,
            access: $access,
            handler: |call| Box::pin($handler(call)),
            summary: $summary,
            queries: &[$(of::<$query>),*],
            query_names: || {
                static NAMES: OnceLock<Vec<String>> = OnceLock::new();
                &NAMES
            },
            body: $body,
            reply: $reply,
        },)*];
    };
}

routes! {
    POST "/v1/threads/{threadId}/runs/{runId}/events" Feed publish::publish,
        "Publishes events or hooks, and creates the run if need be",
        ?publish::Query, Lines => Json(of::<publish::Receipt>);
    GET "/v1/threads/{threadId}/runs/{runId}/events" Watch runs::watch,
        "Replays a run exactly, then follows it; 204 at an ended run's last id",
        ?runs::WatchQuery, Nothing => Events;
    POST "/" RUN agents::run_default,
        "Starts a run of the agent `default` and streams it",
        ?agents::Query, Json(of::<AgUi>) => Events;
    POST "/agents/{agent}" RUN agents::run,
        "Starts a run and streams it",
        ?agents::Query, Json(of::<AgUi>) => Events;
    GET "/agents/{agent}/capabilities" RUN_OR_READ agents::capabilities,
        "Says what an agent can do",
        Nothing => Json(of::<AgUi>);
    GET "/v1/agents" RUN_OR_READ agents::list,
        "Lists the agents that the caller may run",
        Nothing => Json(of::<agents::List>);
    POST "/home-assistant/{agent}" RUN home_assistant::run,
        "Starts a run for Home Assistant, and gives what it may speak and execute",
        ?agents::Query, Json(of::<AgUi>) => Events;
    GET "/v1/workers/{agent}" WORKER workers::connect,
        "Opens the WebSocket over which a worker serves an agent's runs",
        Nothing => Nothing;

    GET "/v1/threads/{threadId}/runs/{runId}" READ runs::get,
        "Gives a run's record and findings",
        Nothing => Json(of::<runs::Details>);
    GET "/v1/threads/{threadId}/runs/{runId}/log" READ runs::log,
        "Gives a page of a run's stored events",
        ?runs::LogQuery, Nothing => Json(of::<runs::Log>);
    GET "/v1/threads/{threadId}/runs/{runId}/input" READ runs::input,
        "Gives the input that a run began with, or null",
        Nothing => Json(of::<AgUi>);
    GET "/v1/threads/{threadId}/runs/{runId}/snapshot" READ snapshot::get,
        "Gives the thread's messages, state and interrupts at any event of a run",
        ?snapshot::Query, Nothing => Json(of::<snapshot::Snapshot>);
    POST "/v1/threads/{threadId}/runs/{runId}/cancel" RUN_OR_PUBLISH runs::cancel,
        "Stops a run",
        Nothing => Json(of::<RunRecord>);
    POST "/v1/threads/{threadId}/runs/{runId}/steer" RUN runs::steer,
        "Hands a running agent a user's message",
        Json(of::<runs::Steering>) => Json(of::<AgUi>);
    GET "/v1/runs" READ runs::list,
        "Lists runs, newest first",
        ?filter::Query, ?runs::ListQuery, Nothing => Json(of::<runs::List>);

    GET "/v1/threads" READ threads::list,
        "Lists threads, the most recently updated first",
        ?filter::Query, ?threads::ListQuery, Nothing => Json(of::<threads::List>);
    POST "/v1/threads" PUBLISH threads::import,
        "Imports an exported thread",
        ?threads::ImportQuery, Lines => Json(of::<ThreadRecord>);
    GET "/v1/threads/{threadId}" READ threads::get,
        "Gives a thread's record, with its messages, state and interrupts as a client would hold them",
        Nothing => Json(of::<ThreadRecord>);
    PATCH "/v1/threads/{threadId}" RUN_OR_ADMIN threads::change,
        "Renames, archives or brings back a thread",
        Json(of::<ThreadChange>) => Json(of::<ThreadRecord>);
    DELETE "/v1/threads/{threadId}" RUN_OR_ADMIN threads::delete,
        "Cancels what runs on a thread, and deletes it",
        Nothing => Nothing;
    GET "/v1/threads/{threadId}/events" Watch threads::join,
        "Streams a thread as snapshots, then its live run",
        Nothing => Events;
    GET "/v1/threads/{threadId}/export" READ threads::export,
        "Exports a thread's ended runs",
        Nothing => Lines;
    POST "/v1/threads/{threadId}/ticket" READ threads::ticket,
        "Trades the caller's credential for a short-lived ticket that watches this thread",
        Nothing => Json(of::<threads::Ticket>);
    GET "/v1/projects" READ threads::projects,
        "Lists projects",
        Nothing => Json(of::<threads::Projects>);
    DELETE "/v1/projects/{project}" ADMIN threads::delete_project,
        "Deletes a project with its threads",
        Nothing => Nothing;
    GET "/v1/totals" READ threads::totals,
        "Gives what the tenant has stored and the tokens that it has used; not for users",
        Nothing => Json(of::<Totals>);
    GET "/v1/overview" READ overview::get,
        "Gives the caller's runs, events, errors and tokens over a period",
        ?overview::Query, Nothing => Json(of::<overview::Overview>);
    GET "/v1/feed" READ feed::watch,
        "Streams what the caller has in use, once a second",
        Nothing => Samples(of::<feed::Figures>);
    POST "/v1/relay" Operator relay::run,
        "Starts a run of the AG-UI endpoint in the header X-Runbus-Upstream, with the key in X-Runbus-Upstream-Key",
        ?agents::Query, Json(of::<AgUi>) => Events;

    POST "/copilotkit" RUN_OR_READ copilotkit::single_route,
        "CopilotKit's single-route mode: any of the calls below in an envelope, under that call's own rule",
        Json(of::<copilotkit::Envelope>) => Events;
    GET "/copilotkit/info" RUN_OR_READ copilotkit::route, "CopilotKit: the runtime and its agents", Nothing => Json(of::<AgUi>);
    POST "/copilotkit/agent/{agent}/run" RUN copilotkit::route, "CopilotKit: starts a run", Json(of::<AgUi>) => Events;
    POST "/copilotkit/agent/{agent}/connect" READ copilotkit::route, "CopilotKit: joins a thread", Json(of::<AgUi>) => Events;
    POST "/copilotkit/agent/{agent}/suggest" RUN copilotkit::route, "CopilotKit: a run that is not kept", Json(of::<AgUi>) => Events;
    POST "/copilotkit/agent/{agent}/stop/{threadId}" RUN copilotkit::route, "CopilotKit: stops a run", Nothing => Json(of::<AgUi>);
    GET "/copilotkit/threads" READ copilotkit::route, "CopilotKit: lists threads", ?copilotkit::ListQuery, Nothing => Json(of::<AgUi>);
    PATCH "/copilotkit/threads/{threadId}" RUN copilotkit::route, "CopilotKit: renames a thread", Json(of::<ThreadChange>) => Json(of::<AgUi>);
    DELETE "/copilotkit/threads/{threadId}" RUN copilotkit::route, "CopilotKit: deletes a thread", Nothing => Json(of::<AgUi>);
    POST "/copilotkit/threads/{threadId}/archive" RUN copilotkit::route, "CopilotKit: archives a thread", Nothing => Json(of::<AgUi>);
    GET "/copilotkit/threads/{threadId}/messages" READ copilotkit::route, "CopilotKit: a thread's messages", Nothing => Json(of::<AgUi>);
    GET "/copilotkit/threads/{threadId}/events" READ copilotkit::route, "CopilotKit: a thread as snapshots", Nothing => Json(of::<AgUi>);
    GET "/copilotkit/threads/{threadId}/state" READ copilotkit::route, "CopilotKit: a thread's state", Nothing => Json(of::<AgUi>);

    GET "/v1/tokens" ADMIN admin::tokens,
        "Lists the tenant's tokens, or for the operator everyone's",
        Nothing => Json(of::<admin::Tokens>);
    POST "/v1/tokens" ADMIN admin::create_token,
        "Makes a token, which is shown this once",
        Json(of::<admin::NewToken>) => Json(of::<admin::CreatedToken>);
    DELETE "/v1/tokens/{id}" ADMIN admin::revoke_token,
        "Revokes a token",
        Nothing => Nothing;
    GET "/v1/tenants" Operator admin::tenants,
        "Lists tenants",
        Nothing => Json(of::<admin::Tenants>);
    GET "/v1/tenants/{tenant}" Operator admin::tenant,
        "Gives a tenant's settings and totals",
        Nothing => Json(of::<admin::Tenant>);
    PUT "/v1/tenants/{tenant}" Operator admin::put_tenant,
        "Creates a tenant, or replaces its settings",
        Json(of::<TenantSettings>) => Json(of::<admin::Tenant>);
    PATCH "/v1/tenants/{tenant}" Operator admin::patch_tenant,
        "Changes some of a tenant's settings; null removes one",
        Json(of::<TenantSettings>) => Json(of::<admin::Tenant>);
    DELETE "/v1/tenants/{tenant}" Operator admin::erase_tenant,
        "Erases a tenant with its tokens and threads",
        Nothing => Nothing;

    GET "/v1/session" READ sign_in::identity,
        "Says who the caller is",
        Nothing => Json(of::<sign_in::Identity>);
    POST "/v1/session" READ sign_in::with_credential,
        "Trades the caller's credential for a short-lived cookie and its key",
        Nothing => Json(of::<sign_in::Session>);
    DELETE "/v1/session" READ sign_in::sign_out,
        "Ends the session, and removes its cookie",
        Nothing => Nothing;
    POST "/v1/session/link" Anyone sign_in::with_link,
        "Trades a link's code for a cookie and its key, once",
        Json(of::<sign_in::Link>) => Json(of::<sign_in::Session>);
    GET "/console" Anyone console::page, "The console", Nothing => File;
    GET "/console/" Anyone console::to_page, "Redirects to the console", Nothing => Nothing;
    GET "/console/{folder}/{file}" Anyone console::file, "One of the console's files", Nothing => File;

    GET "/health" Anyone operations::health,
        "Liveness; 503 once a write has failed",
        Nothing => Json(of::<operations::Health>);
    GET "/ready" Anyone operations::ready,
        "Readiness; 503 also while the hub is draining",
        Nothing => Json(of::<operations::Health>);
    GET "/metrics" Operator operations::metrics,
        "Prometheus metrics",
        Nothing => Text;
    GET "/openapi.json" RUN_OR_READ openapi::document,
        "This description",
        Nothing => Json(of::<AgUi>);
}
