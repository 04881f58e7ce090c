//! Changes to a thread that add no run: its labels, and its head.

use std::collections::BTreeMap;
use std::sync::Arc;

use runbus_protocol::{NodeId, StoredThread};
use runbus_store::{InStore, ThreadChange, ThreadKey, ThreadRecord, Write};

use super::actor::Command;
use super::busy_thread::BusyThread;
use super::{ThreadError, Threads};
use crate::caller::Caller;
use crate::error::HubError;
use crate::log::LongRead;

const MAX_NAME_BYTES: usize = 1024;
const MAX_METADATA_KEYS: usize = 32;
const MAX_METADATA_KEY_BYTES: usize = 64;
const MAX_METADATA_VALUE_BYTES: usize = 1024;

/// Fails if `change` would give `thread` a name or metadata that is too large.
pub(crate) fn check_labels(change: &ThreadChange, thread: &ThreadRecord) -> Result<(), HubError> {
    let no_metadata = BTreeMap::new();
    let changed = change.metadata.as_ref().unwrap_or(&no_metadata);
    let kept = thread.metadata.keys().filter(|key| !changed.contains_key(*key));
    let problem = if change.name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
        format!("a thread's name is limited to {MAX_NAME_BYTES} bytes")
    } else if changed.keys().any(|key| key.is_empty() || key.len() > MAX_METADATA_KEY_BYTES) {
        format!("a key of the metadata must have from 1 to {MAX_METADATA_KEY_BYTES} bytes")
    } else if changed.values().flatten().any(|value| value.len() > MAX_METADATA_VALUE_BYTES) {
        format!("a value of the metadata is limited to {MAX_METADATA_VALUE_BYTES} bytes")
    } else if changed.len() > 2 * MAX_METADATA_KEYS
        || (!changed.is_empty()
            && kept.count() + changed.values().flatten().count() > MAX_METADATA_KEYS)
    {
        format!("a thread's metadata is limited to {MAX_METADATA_KEYS} keys")
    } else {
        return Ok(());
    };
    Err(HubError::InvalidInput(problem))
}

impl Threads {
    /// Sets a thread's name, its metadata, or whether it is archived. No run depends on those, so
    /// this needs no actor.
    pub async fn change_labels(
        &self,
        caller: &Caller,
        thread: &ThreadKey,
        change: ThreadChange,
    ) -> Result<ThreadRecord, HubError> {
        check_labels(&change, &self.reachable_record(caller, thread).await?)?;
        self.writer
            .write(&thread.tenant, Write::ChangeThread(thread.clone(), change), None)
            .await?;
        self.reachable_record(caller, thread).await
    }

    /// Moves a thread's head to the newest leaf under `node`.
    pub async fn switch_branch(
        self: &Arc<Self>,
        caller: &Caller,
        thread: &ThreadKey,
        node: NodeId,
    ) -> Result<(), ThreadError> {
        self.ask(thread, |reply| Command::SwitchBranch(caller.clone(), node, reply)).await
    }
}

impl BusyThread {
    pub async fn switch_branch(
        &mut self,
        caller: &Caller,
        node: NodeId,
    ) -> Result<(), ThreadError> {
        let epoch = self.claim().await?;
        if !self.busy_runs(caller).await?.is_empty() {
            return Err(HubError::ThreadBusy.into());
        }
        let position = self.threads.reachable_record(caller, &self.key).await?.position;
        let head = position.head;
        let bytes = self.threads.preparer.limits().path_bytes(&position);
        let _room =
            self.threads.launcher.tenants().get(&self.key.tenant).room_to_read(bytes).await?;
        let thread = self.key.clone();
        let planning =
            self.threads.reader.read_long(&self.key.tenant, LongRead::Whole(bytes), move |store| {
                let rows = InStore::new(store, &thread);
                StoredThread::load(&rows, head)?.switch_to(&rows, node)
            });
        let change = planning.await?.ok_or(HubError::UnknownNode(node))?;
        if change.head != Some(head) {
            let write = Write::ChangeTree(self.key.clone(), Box::new(change));
            self.threads.writer.write(&self.key.tenant, write, Some(epoch)).await?;
        }
        Ok(())
    }
}
