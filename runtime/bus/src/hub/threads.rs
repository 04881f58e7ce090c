//! Reads, lists, searches and changes threads.

use bytes::Bytes;
use runbus_protocol::types::Json;
use runbus_protocol::{NodeId, ROOT, Transcript};
use runbus_store::{Filter, Page, Project, Store, StoreError, ThreadChange, ThreadRecord, Totals};
use serde::Serialize;
use uuid::Uuid;

use super::Hub;
use crate::cluster::NodeRequest;
use crate::error::HubError;
use crate::history::{Listed, finished_page, finished_projects, saved_thread};
use crate::log::LongRead;
use crate::search::{FoundThread, search};
use crate::thread::{ThreadForm, check_labels};

/// A thread with its messages, state and pending interrupts, as a client would hold them now.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Thread"))]
#[non_exhaustive]
pub struct ThreadView {
    /// What lists show.
    #[serde(flatten)]
    pub record: ThreadRecord,
    /// The node of its last stored message, if it has any.
    pub head: Option<NodeId>,
    /// What it holds.
    #[serde(flatten)]
    pub transcript: Transcript,
    /// The value of the last of the transcript's `custom_interrupts`, which is the one that
    /// CopilotKit shows.
    #[serde(rename = "customInterrupt", skip_serializing_if = "Option::is_none")]
    pub custom_interrupt: Option<Json>,
}

impl Hub {
    /// A thread's record alone.
    pub async fn thread_record(&self, thread_id: &str) -> Result<ThreadRecord, HubError> {
        self.parts.threads.reachable_record(&self.caller, &self.caller.thread_key(thread_id)).await
    }

    /// A thread as it stands, with what its live run has made durable.
    pub async fn thread(&self, thread_id: &str) -> Result<ThreadView, HubError> {
        let record = self.thread_record(thread_id).await?;
        let _room = self.room_to_read(&record).await?;
        self.view_of(record).await
    }

    /// The JSON of [`Self::thread`]. Those who read a large thread at the same time share its bytes.
    pub async fn thread_json(&self, thread_id: &str) -> Result<Bytes, HubError> {
        let record = self.thread_record(thread_id).await?;
        let _room = self.room_to_read(&record).await?;
        let bytes = self.limits().path_bytes(&record.position);
        let view = self.view_of(record).await?;
        let shared_bytes = self.parts.shared_bytes.clone();
        let memory = self.tenant().memory().clone();
        let write =
            move || serde_json::to_vec(&view).map(|json| shared_bytes.share(&json, &memory));
        Ok(self.work_on(bytes, write).await?.map_err(StoreError::new)?)
    }

    async fn view_of(&self, record: ThreadRecord) -> Result<ThreadView, HubError> {
        let thread_id = &*record.thread_id;
        let live = self.parts.router.read_live(&self.caller, thread_id, ThreadForm::Json).await?;
        let key = self.caller.thread_key(thread_id);
        let mut transcript = match live {
            Some(live) => Transcript::from_json(&String::from_utf8_lossy(&live.content))
                .map_err(StoreError::new)?,
            None => self
                .read_long(self.whole(&record), move |store| saved_thread(store, &key))
                .await?
                .into_transcript(),
        };
        let state_keys = self.visible_state_keys(&self.caller.thread_key(thread_id)).await?;
        let spec = self.parts.agents.of_run(record.agent.as_deref());
        spec.redaction(&self.caller, Uuid::nil(), state_keys.as_ref()).transcript(&mut transcript);
        let custom_interrupt =
            transcript.custom_interrupts.last().and_then(|event| event.member("value"));
        let head = Some(record.position.head.node).filter(|&node| node != ROOT);
        Ok(ThreadView { record, head, transcript, custom_interrupt })
    }

    /// Cancels the thread's active and queued runs, or only those with the client's id `run_id`.
    /// Says whether there were any.
    pub async fn cancel_thread(
        &self,
        thread_id: &str,
        run_id: Option<&str>,
    ) -> Result<bool, HubError> {
        let request = NodeRequest::CancelThread {
            thread_id: thread_id.into(),
            run_id: run_id.map(Into::into),
        };
        self.parts.router.send(&self.caller, request).await
    }

    /// A page of threads, the most recently updated first.
    pub async fn threads(&self, filter: Filter) -> Result<Page<ThreadRecord>, HubError> {
        self.list(filter, |store, tenant, filter| store.threads(tenant, filter)).await
    }

    /// A page of the threads that have every word of `text`, in any order and letter case, in their
    /// id, their name, or the messages and tool calls of any branch. The most recently begun come
    /// first. A short page may still have a cursor. Empty text finds every thread.
    pub async fn search_threads(
        &self,
        filter: Filter,
        text: &str,
    ) -> Result<Page<FoundThread>, HubError> {
        let text = text.to_owned();
        let mut kind = LongRead::Page;
        if !text.trim().is_empty() {
            kind = LongRead::Search;
            self.parts.indexer.catch_up(&self.caller.tenant).await?;
        }
        self.list_as(kind, filter, move |store, tenant, filter| {
            search(store, tenant, filter, &text)
        })
        .await
    }

    /// Sets a thread's name, its metadata, whether it is archived, or its head. The head cannot be
    /// moved while a run is live.
    pub async fn change_thread(
        &self,
        thread_id: &str,
        change: ThreadChange,
    ) -> Result<ThreadRecord, HubError> {
        if let Some(node) = change.head {
            check_labels(&change, &self.thread_record(thread_id).await?)?;
            let request = NodeRequest::SwitchBranch { thread_id: thread_id.into(), node };
            self.parts.router.send::<()>(&self.caller, request).await?;
        }
        self.parts
            .threads
            .change_labels(&self.caller, &self.caller.thread_key(thread_id), change)
            .await
    }

    /// The projects that hold the caller's threads.
    pub async fn projects(&self) -> Result<Vec<Project>, HubError> {
        let caller = self.caller.clone();
        self.read_long(LongRead::Page, move |store| {
            finished_projects(store, &caller.tenant, caller.user.as_deref())
        })
        .await
    }

    /// What the caller's tenant has stored, over all its users.
    pub async fn totals(&self) -> Result<Totals, HubError> {
        let tenant = self.caller.tenant.clone();
        self.parts.reader.read(move |store| store.totals(&tenant)).await
    }

    /// Calls `list` with `filter` narrowed to what the caller can reach.
    pub(super) async fn list<T: Listed + Send + 'static, E: Into<HubError>>(
        &self,
        filter: Filter,
        list: impl Fn(&dyn Store, &str, &Filter) -> Result<Page<T>, E> + Send + 'static,
    ) -> Result<Page<T>, HubError> {
        self.list_as(LongRead::Page, filter, list).await
    }

    async fn list_as<T: Listed + Send + 'static, E: Into<HubError>>(
        &self,
        kind: LongRead,
        mut filter: Filter,
        list: impl Fn(&dyn Store, &str, &Filter) -> Result<Page<T>, E> + Send + 'static,
    ) -> Result<Page<T>, HubError> {
        if filter.cursor.is_some() && filter.position().is_none() {
            return Err(HubError::InvalidInput(
                "the cursor is not one that a list has given".into(),
            ));
        }
        if let Some(user) = self.caller.user.as_deref()
            && filter.user.get_or_insert_with(|| user.to_owned()) != user
        {
            return Ok(Page { entries: Vec::new(), next_cursor: None });
        }
        let tenant = self.caller.tenant.clone();
        self.read_long(kind, move |store| {
            finished_page(store, &tenant, filter, |filter| {
                list(store, &tenant, filter).map_err(Into::into)
            })
        })
        .await
    }
}
