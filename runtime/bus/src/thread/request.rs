//! What a start asks for: the request as a caller makes it, and the same once it has been read.

use std::sync::Arc;

use actix::{Arbiter, ArbiterHandle};
use bytes::Bytes;
use jiff::Timestamp;
use runbus_protocol::{History, Message, RunAgentInput, RunInput};
use runbus_store::{RunRecord, ThreadKey, TraceContext};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::agent::AgentSpec;
use crate::caller::Caller;
use crate::error::HubError;
use crate::limits::Limits;

/// What a run is asked to do. Make one from a message's text, a [`RunAgentInput`], or JSON.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RunRequest {
    pub(crate) body: Bytes,
    /// The project to put the thread in.
    pub project: Option<String>,
    /// Values for the agent's [`AgentSpec::forward_headers`].
    pub headers: Vec<(String, String)>,
    /// The last event that the client saw. If it has made this request before, it rejoins that run.
    pub resume_after: Option<u64>,
    /// How to read the request's messages, if not as the agent's [`AgentSpec::history`] says.
    pub history: Option<History>,
    /// The id of the newest message that the client has been shown. If that is the thread's newest,
    /// the request's messages are the path that the client means. Otherwise the client is behind.
    pub seen: Option<String>,
    /// Whether the client cannot show branches. Where its messages could be an edit or the view of
    /// a stale tab, they are then taken as the second.
    pub hides_branches: bool,
    /// The hub's URL as the client reaches it.
    pub(crate) base_url: Arc<str>,
    pub(crate) trace: Option<Box<TraceContext>>,
    pub(crate) arbiter: Option<ArbiterHandle>,
}

/// What a request says about its client, beside the input.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ClientHints {
    pub history: Option<History>,
    pub seen: Option<String>,
    pub hides_branches: bool,
    pub base_url: Arc<str>,
    pub trace: Option<Box<TraceContext>>,
}

impl RunRequest {
    /// A `RunAgentInput` as a client sent it. What may be left out is filled in.
    pub fn from_json(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// Puts the run's actors on the caller's actix arbiter, which saves the start and each event
    /// several hand-offs between OS threads. That arbiter must last until the hub has been drained.
    #[doc(hidden)]
    #[must_use]
    pub fn lending_os_thread(self, lends_os_thread: bool) -> Self {
        Self { arbiter: Arbiter::try_current().filter(|_| lends_os_thread), ..self }
    }

    pub(crate) fn hints(&self) -> ClientHints {
        let Self { history, seen, hides_branches, base_url, trace, .. } = self;
        ClientHints {
            history: *history,
            seen: seen.clone(),
            hides_branches: *hides_branches,
            base_url: base_url.clone(),
            trace: trace.clone(),
        }
    }

    pub(crate) fn with_hints(self, hints: ClientHints) -> Self {
        let ClientHints { history, seen, hides_branches, base_url, trace } = hints;
        Self { history, seen, hides_branches, base_url, trace, ..self }
    }
}

impl From<RunAgentInput> for RunRequest {
    fn from(input: RunAgentInput) -> Self {
        Self::from_json(serde_json::json!(input).to_string())
    }
}

impl From<&str> for RunRequest {
    /// One user message, on a new thread.
    fn from(text: &str) -> Self {
        RunAgentInput::new("", "", [Message::user("", text)]).into()
    }
}

/// A request that has been read, on its way to becoming a run.
#[derive(Clone)]
pub(crate) struct Start {
    pub caller: Caller,
    pub spec: Arc<AgentSpec>,
    pub record: RunRecord,
    /// The request's input, with what it left out filled in.
    pub input: RunInput,
    pub history: History,
    pub hints: ClientHints,
    pub headers: Vec<(String, String)>,
    pub resume_after: Option<u64>,
    /// The arbiter that the caller has lent to the run's actors.
    pub arbiter: Option<ArbiterHandle>,
}

impl Start {
    /// Reads `request` for the run `id`. Ids that the request leaves out are made from that id.
    pub fn read(
        caller: &Caller,
        agent: &str,
        spec: Arc<AgentSpec>,
        request: &RunRequest,
        id: Uuid,
        limits: &Limits,
    ) -> Result<Self, HubError> {
        let input = RunInput::parse(&request.body, &id.to_string(), &limits.of_stream())?;
        let asker = serde_json::json!([agent, caller.user]).to_string();
        let project = request.project.clone();
        let record = RunRecord {
            id,
            agent: Some(agent.to_owned()),
            trace: request.trace.clone(),
            calls_back: spec.source.calls_back(),
            fingerprint: Some(xxh3_64_with_seed(&request.body, xxh3_64(asker.as_bytes()))),
            ..new_record(caller, &input.thread_id(), &input.run_id(), project, limits)?
        };
        Ok(Self {
            caller: caller.clone(),
            history: request.history.unwrap_or(spec.history),
            hints: request.hints(),
            spec,
            record,
            input,
            headers: request.headers.clone(),
            resume_after: request.resume_after,
            arbiter: request.arbiter.clone(),
        })
    }

    pub fn thread(&self) -> ThreadKey {
        self.caller.thread_key(&self.record.thread_id)
    }

    pub fn agent(&self) -> &str {
        self.record.agent.as_deref().unwrap_or_default()
    }
}

/// The record of a new run of `caller` that has no agent, if its names are acceptable.
pub(crate) fn new_record(
    caller: &Caller,
    thread_id: &str,
    run_id: &str,
    project: Option<String>,
    limits: &Limits,
) -> Result<RunRecord, HubError> {
    limits.check_id("a thread id", thread_id)?;
    limits.check_id("a run id", run_id)?;
    if let Some(project) = &project {
        limits.check_id("a project's name", project)?;
    }
    if let Some(user) = &caller.user {
        limits.check_id("a user's name", user)?;
    }
    Ok(RunRecord {
        id: Uuid::now_v7(),
        tenant: caller.tenant.to_string(),
        thread_id: thread_id.to_owned(),
        run_id: run_id.to_owned(),
        user: caller.user.as_deref().map(str::to_owned),
        project,
        created_at: Timestamp::now(),
        ..RunRecord::default()
    })
}
