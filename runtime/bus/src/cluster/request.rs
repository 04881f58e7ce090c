//! What one node can ask of another.
//!
//! Unless a release changes the store, a cluster is upgraded one node at a time. This JSON then
//! passes between different versions, so a new field needs a default.

use bytes::Bytes;
use jiff::Timestamp;
use runbus_protocol::Message;
use runbus_store::cluster::NodeId;
use runbus_store::{RunKey, ThreadKey, TraceContext};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::As;
use serde_with::base64::Base64;
use uuid::Uuid;

use crate::caller::Caller;
use crate::error::HubError;
use crate::run::PublishedPart;
use crate::thread::{ClientHints, ThreadError, ThreadForm};

/// The JSON of a request's result, or why there is none.
pub(super) type Outcome = Result<Box<RawValue>, ThreadError>;

pub(super) fn read_outcome<T: DeserializeOwned>(outcome: Outcome) -> Result<T, ThreadError> {
    Ok(serde_json::from_str(outcome?.get()).map_err(HubError::unavailable)?)
}

/// A request or its answer, which have the same `id`.
#[derive(Serialize, Deserialize)]
pub(super) enum NodeMessage {
    Request {
        id: Uuid,
        from: NodeId,
        caller: Caller,
        #[serde(flatten)]
        request: Box<NodeRequest>,
    },
    Answer {
        id: Uuid,
        /// An [`Outcome`]. It is read later, so that one from a newer version fails its request at
        /// once.
        outcome: Box<RawValue>,
    },
}

/// `serve.rs` shows what each request does and what it answers.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "name", content = "body", rename_all = "snake_case")]
pub(crate) enum NodeRequest {
    StartRun(StartRun),
    FindWorker {
        agent: String,
    },
    FreeThread(FreeThread),
    CreateRun {
        thread_id: String,
        run_id: String,
        project: Option<String>,
        #[serde(default)]
        trace: Option<Box<TraceContext>>,
    },
    Publish {
        run: RunKey,
        #[serde(flatten)]
        part: PublishedPart,
    },
    CancelRun {
        thread_id: String,
        run_id: String,
    },
    CancelThread {
        thread_id: String,
        run_id: Option<String>,
    },
    SteerRun {
        thread_id: String,
        run_id: String,
        message: Box<Message>,
    },
    ReadLiveThread {
        thread_id: String,
        form: ThreadForm,
    },
    SwitchBranch {
        thread_id: String,
        node: runbus_protocol::NodeId,
    },
    DeleteThread {
        thread_id: String,
        created_at: Timestamp,
        is_by_request: bool,
    },
    /// These runs have viewers on the node that sends this.
    Watching(Vec<RunKey>),
    ReloadSettings(()),
    ConnectWorker(WorkerHello),
    /// One message from a forwarded worker.
    Forward(Uuid, Blob),
    /// Asks for the next messages for a forwarded worker.
    Poll(Uuid),
    Disconnect {
        id: Uuid,
        is_leaving: bool,
    },
    /// A request from a newer version.
    #[serde(untagged)]
    Unknown {
        name: String,
    },
}

impl NodeRequest {
    /// The thread that the request is about, if whichever node owns that can serve it.
    pub(super) fn thread(&self, caller: &Caller) -> Option<ThreadKey> {
        match self {
            Self::Publish { run, .. } => Some(run.thread.clone()),
            Self::CreateRun { thread_id, .. }
            | Self::CancelRun { thread_id, .. }
            | Self::CancelThread { thread_id, .. }
            | Self::SteerRun { thread_id, .. }
            | Self::ReadLiveThread { thread_id, .. }
            | Self::SwitchBranch { thread_id, .. }
            | Self::DeleteThread { thread_id, .. } => Some(caller.thread_key(thread_id)),
            Self::StartRun(_)
            | Self::FindWorker { .. }
            | Self::FreeThread(_)
            | Self::Watching(_)
            | Self::ReloadSettings(())
            | Self::ConnectWorker(_)
            | Self::Forward(..)
            | Self::Poll(_)
            | Self::Disconnect { .. }
            | Self::Unknown { .. } => None,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StartRun {
    pub agent: String,
    pub id: Uuid,
    pub body: Blob,
    pub project: Option<String>,
    /// The JSON of the headers to forward, if there are any. They hold users' credentials, so they
    /// are sealed to the node that gets the request.
    pub sealed_headers: Option<Blob>,
    pub resume_after: Option<u64>,
    pub hints: ClientHints,
}

/// What a thread's owner needs in order to check a start that will be made on another node.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FreeThread {
    pub agent: String,
    pub body: Blob,
    pub hints: ClientHints,
    pub supersedes: bool,
    pub max_concurrent_runs: Option<usize>,
}

/// A worker's first message, with the agent and the tenants that its token grants.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WorkerHello {
    pub agent: String,
    pub serves: Option<Vec<String>>,
    #[serde(with = "As::<Base64>")]
    pub hello: Bytes,
}

/// Bytes that need not be text.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Blob(#[serde(with = "As::<Base64>")] pub Bytes);

/// The answer to `ReadLiveThread`: the run, its last event, and the thread's content.
pub(super) type LiveThreadAnswer = (Uuid, u64, Blob);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_of_an_unknown_kind_is_read_so_that_it_can_be_refused() {
        let caller = json!({"tenant": "acme", "user": null});
        let request = json!({"id": Uuid::nil(), "from": 7, "caller": caller, "name": "newer", "body": {"a": 1}});
        let message = serde_json::from_str(&json!({"Request": request}).to_string()).unwrap();
        let NodeMessage::Request { request, .. } = message else {
            panic!("it was read as an answer")
        };
        assert!(matches!(*request, NodeRequest::Unknown { name } if name == "newer"));
    }
}
