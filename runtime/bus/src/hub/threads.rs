//! Reads, lists, searches and changes threads.

use runbus_protocol::Transcript;
use runbus_protocol::types::Value;
use runbus_store::{Filter, Page, Project, Store, StoreError, ThreadChange, ThreadRecord, Totals};
use serde::Serialize;
use uuid::Uuid;

use super::Hub;
use crate::cluster::NodeRequest;
use crate::error::HubError;
use crate::history::{FoundThread, saved_thread, search};

/// A thread with its messages, state and pending interrupts, as a client would hold them now.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ThreadView {
    /// What lists show.
    #[serde(flatten)]
    pub record: ThreadRecord,
    /// What it holds.
    #[serde(flatten)]
    pub transcript: Transcript,
    /// The value of the last of the transcript's `custom_interrupts`, which is the one that
    /// CopilotKit shows.
    #[serde(rename = "customInterrupt", skip_serializing_if = "Option::is_none")]
    pub custom_interrupt: Option<Value>,
}

impl Hub {
    /// A thread's record alone.
    pub async fn thread_record(&self, thread_id: &str) -> Result<ThreadRecord, HubError> {
        self.parts.threads.reachable_record(&self.caller, &self.caller.thread_key(thread_id)).await
    }

    /// A thread as it stands, with what its live run has made durable.
    pub async fn thread(&self, thread_id: &str) -> Result<ThreadView, HubError> {
        let record = self.thread_record(thread_id).await?;
        let live = self.parts.router.read_live(&self.caller, thread_id, false).await?;
        let key = self.caller.thread_key(thread_id);
        let mut transcript = match live {
            Some(live) => Transcript::from_json(&String::from_utf8_lossy(&live.content))
                .map_err(StoreError::new)?,
            None => self
                .parts
                .reader
                .read_long(move |store| saved_thread(store, &key))
                .await?
                .into_transcript(),
        };
        let state_keys = self.visible_state_keys(&self.caller.thread_key(thread_id)).await?;
        let spec = self.parts.agents.of_run(record.agent.as_deref());
        spec.redaction(&self.caller, Uuid::nil(), state_keys.as_ref()).transcript(&mut transcript);
        let custom_interrupt =
            transcript.custom_interrupts.last().and_then(|event| event.get("value").cloned());
        Ok(ThreadView { record, transcript, custom_interrupt })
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

    /// A page of the threads that have `text`, in any letter case, in their id, their name, a
    /// message or a tool call. A short page may still have a cursor. Empty text finds every thread.
    pub async fn search_threads(
        &self,
        filter: Filter,
        text: &str,
    ) -> Result<Page<FoundThread>, HubError> {
        let wanted = text.trim().to_lowercase();
        self.list(filter, move |store, tenant, filter| search(store, tenant, filter, &wanted)).await
    }

    /// Renames, archives or brings back a thread.
    pub async fn change_thread(
        &self,
        thread_id: &str,
        change: ThreadChange,
    ) -> Result<ThreadRecord, HubError> {
        self.parts.threads.change(&self.caller, &self.caller.thread_key(thread_id), change).await
    }

    /// The projects that hold the caller's threads.
    pub async fn projects(&self) -> Result<Vec<Project>, HubError> {
        let caller = self.caller.clone();
        self.parts
            .reader
            .read_long(move |store| store.projects(&caller.tenant, caller.user.as_deref()))
            .await
    }

    /// What the caller's tenant has stored, over all its users.
    pub async fn totals(&self) -> Result<Totals, HubError> {
        let tenant = self.caller.tenant.clone();
        self.parts.reader.read(move |store| store.totals(&tenant)).await
    }

    /// Calls `list` with `filter` narrowed to what the caller can reach.
    pub(super) async fn list<T: Send + 'static>(
        &self,
        mut filter: Filter,
        list: impl FnOnce(&dyn Store, &str, &Filter) -> Result<Page<T>, StoreError> + Send + 'static,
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
        self.parts.reader.read_long(move |store| list(store, &tenant, &filter)).await
    }
}
