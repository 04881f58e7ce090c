//! What one node can ask of another.
//!
//! A cluster is upgraded one node at a time, so this JSON passes between different versions. Its
//! names must stay as they are, and a new field needs a default.

use bytes::Bytes;
use jiff::Timestamp;
use runbus_protocol::{History, Message};
use runbus_store::RunKey;
use runbus_store::cluster::NodeId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::As;
use serde_with::base64::Base64;
use uuid::Uuid;

use crate::caller::Caller;
use crate::error::HubError;
use crate::run::PublishedPart;
use crate::thread::ThreadError;

/// The JSON of a request's result, or why there is none.
pub(super) type Outcome = Result<Box<RawValue>, ThreadError>;

pub(super) fn read_outcome<T: DeserializeOwned>(outcome: Outcome) -> Result<T, ThreadError> {
    Ok(serde_json::from_str(outcome?.get()).map_err(HubError::unavailable)?)
}

/// A request or its answer, which have the same `id`.
#[derive(Serialize, Deserialize)]
pub(super) enum NodeMessage {
    #[serde(rename = "errand")]
    Request {
        #[serde(rename = "ticket")]
        id: Uuid,
        from: NodeId,
        caller: Caller,
        #[serde(flatten)]
        request: Box<NodeRequest>,
    },
    #[serde(rename = "answer")]
    Answer {
        #[serde(rename = "ticket")]
        id: Uuid,
        /// An [`Outcome`]. It is read later, so that one from a newer version fails its request at
        /// once.
        outcome: Box<RawValue>,
    },
}

/// `serve.rs` shows what each request does and what it answers.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "name", content = "errand", rename_all = "snake_case")]
pub(crate) enum NodeRequest {
    StartRun(StartRun),
    FindWorker {
        agent: String,
    },
    #[serde(rename = "make_way")]
    FreeThread(FreeThread),
    CreateRun {
        thread_id: String,
        run_id: String,
        project: Option<String>,
    },
    #[serde(rename = "deliver")]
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
    #[serde(rename = "look")]
    ReadLiveThread {
        thread_id: String,
        as_frames: bool,
    },
    DeleteThread {
        thread_id: String,
        created_at: Timestamp,
    },
    /// These runs have viewers on the node that sends this.
    Watching(Vec<RunKey>),
    ReloadSettings(()),
    #[serde(rename = "open_tunnel")]
    ConnectWorker(WorkerHello),
    /// One message from a forwarded worker.
    #[serde(rename = "say")]
    Forward(Uuid, Blob),
    /// Asks for the next messages for a forwarded worker.
    #[serde(rename = "hear")]
    Poll(Uuid),
    #[serde(rename = "hang_up")]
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

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StartRun {
    pub agent: String,
    pub id: Uuid,
    pub body: Blob,
    pub project: Option<String>,
    pub headers: Vec<(String, String)>,
    pub resume_after: Option<u64>,
    pub history: Option<History>,
}

/// What a thread's owner needs in order to check a start that will be made on another node.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FreeThread {
    pub agent: String,
    pub thread_id: String,
    /// The start's input. A node of the last release neither sends nor reads this, and uses
    /// `answers`.
    pub body: Option<Blob>,
    pub answers: Vec<String>,
    pub history: Option<History>,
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
    use serde_json::{Value, json};

    use super::*;

    const ID: &str = "0195f0a0-0000-7000-8000-000000000001";

    fn read(message: &Value) -> NodeMessage {
        serde_json::from_str(&message.to_string()).unwrap()
    }

    fn request(name: &str, body: &Value) -> Value {
        let caller = json!({"tenant": "acme", "user": "ada"});
        json!({"errand": {"ticket": ID, "from": 7, "caller": caller, "name": name, "errand": body}})
    }

    #[test]
    fn the_last_releases_requests_are_read_and_written_unchanged() {
        let run = json!({"thread": {"tenant": "acme", "thread_id": "t"}, "id": ID});
        let requests = json!({
            "start_run": {
                "agent": "a", "id": ID, "body": "e30=", "project": null, "headers": [["x", "y"]],
                "resume_after": 3, "history": "sparse",
            },
            "find_worker": {"agent": "a"},
            "create_run": {"thread_id": "t", "run_id": "r", "project": "p"},
            "deliver": {"run": run, "items": ["e30="], "offset": 0, "digest": u64::MAX, "is_last": true},
            "cancel_run": {"thread_id": "t", "run_id": "r"},
            "cancel_thread": {"thread_id": "t", "run_id": null},
            "steer_run": {"thread_id": "t", "run_id": "r", "message": {"id": "m", "role": "user", "content": "Hi"}},
            "look": {"thread_id": "t", "as_frames": true},
            "delete_thread": {"thread_id": "t", "created_at": "2026-01-01T00:00:00Z"},
            "watching": [run],
            "reload_settings": null,
            "open_tunnel": {"agent": "a", "serves": ["acme"], "hello": "e30="},
            "say": [ID, "e30="],
            "hear": ID,
            "hang_up": {"id": ID, "is_leaving": false},
        });
        for (name, body) in requests.as_object().unwrap() {
            let message = request(name, body);
            assert_eq!(json!(read(&message)), message);
        }
    }

    #[test]
    fn a_request_may_lack_new_fields_and_may_be_of_an_unknown_kind() {
        let kind_of = |name, body| match read(&request(name, &body)) {
            NodeMessage::Request { request, .. } => *request,
            NodeMessage::Answer { .. } => panic!("a request was read as an answer"),
        };
        let old = json!({"agent": "a", "thread_id": "t", "answers": [], "supersedes": true, "max_concurrent_runs": null});
        assert!(matches!(kind_of("make_way", old), NodeRequest::FreeThread(_)));
        assert!(matches!(kind_of("newer", json!({"a": 1})), NodeRequest::Unknown { .. }));
    }

    #[test]
    fn the_last_releases_answers_are_read_and_written_unchanged() {
        let away = json!({"Unavailable": {"cause": "gone", "passes": true}});
        for outcome in [
            json!({"Ok": [ID, 0]}),
            json!({"Err": {"Elsewhere": 7}}),
            json!({"Err": "ThreadBusy"}),
            json!({"Err": away}),
        ] {
            let message = json!({"answer": {"ticket": ID, "outcome": outcome}});
            assert_eq!(json!(read(&message)), message);
            assert_eq!(
                json!(serde_json::from_str::<Outcome>(&outcome.to_string()).unwrap()),
                outcome
            );
        }
    }
}
